"""A kernel as a built-in function of Python's, which costs a tenth of a call through ctypes."""

import ctypes
from typing import Any

from symgd.compiler.targets.llvm.ir import Module, Value, Writer, integer

ENTRY = "on_arrays"
_FAST_CALL = 0x80  # METH_FASTCALL
IMPORTS = {
    name: ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value or 0
    for name in ("PyEval_SaveThread", "PyEval_RestoreThread", "PyBool_FromLong")
}


def write_entry(module: Module) -> None:
    """An entry for all rows that takes (frame, x, v, out) as arrays, and releases the GIL."""
    code = Writer(module)
    arrays = (code.slot(Value("%arguments", "ptr"), k, "ptr") for k in range(4))
    # The address of an array's data comes straight after the object's header.
    data = [code.load(code.offset(a, integer(object.__basicsize__), "i8"), "ptr") for a in arrays]
    arguments = [*data, integer(0), code.slot(data[0], 0), Value("null", "ptr"), integer(0)]
    thread = code.call("PyEval_SaveThread", [], "ptr")
    failed = code.call("kernel", arguments, "i32")
    code.call("PyEval_RestoreThread", [thread], "void")
    code.do(f"ret {code.call('PyBool_FromLong', [code.cast('zext', failed, 'i64')], 'ptr')}")
    code.finish(ENTRY, f"ptr @{ENTRY}(ptr %self, ptr %arguments, i64 %count) nounwind")


class _Definition(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


_NEW_FUNCTION = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
)(("PyCFunction_NewEx", ctypes.pythonapi))


def as_builtin(library: Any, *needs: Any) -> Any:
    """The entry of a loaded library, as a function that keeps the library and its needs alive."""
    definition = _Definition(b"kernel", library[ENTRY], _FAST_CALL, None)
    return _NEW_FUNCTION(ctypes.addressof(definition), (definition, library, needs), None)
