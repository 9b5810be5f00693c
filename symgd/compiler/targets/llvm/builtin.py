"""A kernel as a built-in function of Python's, which costs a tenth of a call through ctypes."""

import ctypes
from typing import Any

from symgd.compiler.targets.llvm.ir import Module, Value, Writer, integer

ENTRY = "on_arrays"
NO_MEMORY, NOT_FINITE = 1, 2  # what the entry returns, where it is not 0
_EXPONENT = 0x7FF << 52  # all these bits are set in infinity and NaN
_FAST_CALL = 0x80  # METH_FASTCALL
IMPORTS = {
    name: ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value or 0
    for name in ("PyEval_SaveThread", "PyEval_RestoreThread", "PyLong_FromSsize_t")
}


def write_entry(module: Module) -> None:
    """An entry for all rows that takes (frame, x, v, out) as arrays, and releases the GIL."""
    code = Writer(module)
    arrays = (code.slot(Value("%arguments", "ptr"), k, "ptr") for k in range(4))
    # After an object's header, an array has the address of its data, its rank and its shape.
    fields = [code.offset(array, integer(object.__basicsize__), "i8") for array in arrays]
    data = [code.slot(field, 0, "ptr") for field in fields]
    arguments = [*data, integer(0), code.slot(data[0], 0), Value("null", "ptr"), integer(0)]
    thread = code.call("PyEval_SaveThread", [], "ptr")
    failed = code.call("kernel", arguments, "i32")
    found = _scan(code, data[3], code.slot(code.slot(fields[3], 2, "ptr"), 0))
    status = code.select(
        code.binary("icmp ne", failed, Value("0", "i32")), integer(NO_MEMORY), found
    )
    code.call("PyEval_RestoreThread", [thread], "void")
    code.do(f"ret {code.call('PyLong_FromSsize_t', [status], 'ptr')}")
    code.finish(ENTRY, f"ptr @{ENTRY}(ptr %self, ptr %arguments, i64 %count) nounwind")


def _scan(code: Writer, array: Value, length: Value) -> Value:
    """`NOT_FINITE` or 0. Asking NumPy would take longer than a small kernel does."""
    found = code.variable("i64")
    code.store(integer(0), found)
    with code.loop(integer(0), length, integer(1)) as k:
        bits = code.binary("and", code.load(code.offset(array, k), "i64"), integer(_EXPONENT))
        with code.only_if(code.binary("icmp eq", bits, integer(_EXPONENT)), rarely=True):
            code.store(integer(NOT_FINITE), found)
    return code.load(found, "i64")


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
