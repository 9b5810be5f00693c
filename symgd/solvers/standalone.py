"""Compile a routine to code that runs without numba. All use of numba's private parts is here.

Those are the options that leave out its run-time support and its wrappers, the building of an
array without them, the reading of a record's field, and a compiled function's library, symbol and
calling convention. The code goes into the kernels' cache, from which a later process loads it in
milliseconds.
"""

import importlib
import inspect
import os
import re
import sys
import tempfile
from pathlib import Path
from typing import Any

from symgd.runtime import loader
from symgd.solvers.primitives import SOURCES, view

# With -S and -P the child's path is the standard library alone, which thus comes before all else.
_CHILD = f"import sys; sys.path += sys.argv[5:]; import {__name__} as m; m._write(*sys.argv[1:5])"
_EXPORTS = ("entry",)
_FIXED = "fixed_"  # begins the name of the function that a fixed field is read through


def load(module: str, name: str, may_compile: bool = True, **fixed: int) -> Any:
    """A routine as the export "entry", a C function from 64-bit integers to one.

    Given values for the fields that its module lists as `FIXED`, the code is for those alone.
    Raises LookupError if it is not in the cache and may not be compiled.
    """
    identity = f"{module} {name} {SOURCES}"

    def simplified() -> bytes:
        return str(loader.optimised(_compile_apart(module, name), _EXPORTS)).encode()

    def reader(declared: re.Match[str]) -> str:
        value = fixed.get(declared[1], "%field")
        return f"define i64 @{_FIXED}{declared[1]}(i64 %field) alwaysinline {{ ret i64 {value} }}"

    def source() -> str:
        if not may_compile:
            raise LookupError(module)
        # The text is kept as well, so that other values cost a second of LLVM and none of numba.
        text = loader.cached(f"text of {identity}", simplified).decode()
        return re.sub(rf"^declare i64 @{_FIXED}(\w+).*", reader, text, flags=re.M)

    loops: loader.Loops = "unrolled" if fixed else "vectorised"
    return loader.load(f"{identity} {fixed}", source, _EXPORTS, loops=loops)


def _compile_apart(module: str, name: str) -> str:
    """Run numba in a process of its own, with its optimiser off.

    It would optimise each function again in every caller, which takes most of its time. The whole
    is optimised once afterwards. The user's own settings of numba also stay out of it this way.
    """
    import subprocess

    settings = {k: v for k, v in os.environ.items() if not k.startswith(("NUMBA_", "PYTHONPATH"))}
    paths = map(str, [Path(__file__).parents[2], *sys.path])
    with tempfile.TemporaryDirectory() as folder:
        target = Path(folder, "routine.ll")
        done = subprocess.run(
            [sys.executable, "-S", "-P", "-c", _CHILD, module, name, SOURCES, target, *paths],
            env=settings | {"NUMBA_OPT": "0"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            check=False,
        )
        if done.returncode:
            causes = re.findall(r"^[\w.]*Error: .*", done.stderr.decode(errors="replace"), re.M)
            raise RuntimeError(causes[-1] if causes else f"exit status {done.returncode}")
        return target.read_text("utf-8")


def _write(module: str, name: str, sources: str, target: str) -> None:
    """Write numba's LLVM text for a routine, with an entry that hides its calling convention."""
    import numba

    from symgd.solvers import jit

    if sources != SOURCES:
        raise RuntimeError("symgd has been upgraded or edited while running")
    function = getattr(imported := importlib.import_module(module), name)
    _lower_view()
    for fields, names in getattr(imported, "FIXED", ()):
        for field in names:
            _lower_fixed(numba.from_dtype(fields), field)
    options: Any = {"_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    jit.register({}, **options)
    signature = (numba.int64,) * len(inspect.signature(function).parameters)
    compiled: Any = numba.njit(numba.int64(*signature), **options)(function).overloads[signature]
    arguments = ", ".join(f"i64 %a{k}" for k in range(len(signature)))
    text = f"""{compiled.library.get_llvm_str()}
define i64 @entry({arguments}) {{
  %result = alloca i64
  %exception = alloca ptr
  %status = call i32 @"{compiled.fndesc.mangled_name}"(ptr %result, ptr %exception, {arguments})
  %value = load i64, ptr %result
  ret i64 %value
}}"""
    Path(target).write_text(text, "utf-8")


def _lower_view() -> None:
    """`numba.carray` needs the run-time support, so `view` fills in an array's fields itself."""
    from numba import extending, types

    @extending.type_callable(view)
    def kind(context: Any) -> Any:
        return lambda address, shape, dtype=None: types.Array(
            types.float64 if dtype is None else dtype.dtype, len(shape), "C"
        )

    @extending.lower_builtin(view, types.VarArg(types.Any))
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        array = context.make_array(signature.return_type)(context, builder)
        size = context.get_abi_sizeof(context.get_data_type(signature.return_type.dtype))
        lengths = [builder.extract_value(args[1], k) for k in range(len(signature.args[1]))]
        strides = [context.get_constant(types.int64, size)]
        for length in lengths[:0:-1]:
            strides.insert(0, builder.mul(strides[0], length))
        data = builder.inttoptr(args[0], array.data.type)
        context.populate_array(
            array, data=data, shape=lengths, strides=strides, itemsize=strides[-1], meminfo=None
        )
        return array._getvalue()


def _lower_fixed(record: Any, field: str) -> None:
    """Pass each read of a field through a function, which `load` defines."""
    from llvmlite import binding, ir
    from numba import extending
    from numba.core import cgutils

    word, name = ir.IntType(64), _FIXED + field
    binding.add_symbol(name, 1)  # numba links the code, though it is never run here

    @extending.lower_getattr(record, field)
    def read(context: Any, builder: Any, kind: Any, value: Any) -> Any:
        reader = cgutils.get_or_insert_function(builder.module, ir.FunctionType(word, [word]), name)
        reader.attributes.add("readnone")
        reader.attributes.add("nounwind")
        place = cgutils.get_record_member(builder, value, kind.offset(field), word)
        return builder.call(reader, [builder.load(place)])
