"""Routines that are written in Python and compiled by numba: the solvers and the kernels' helpers.

Their machine code goes into the same cache as the kernels', so a warm start does not import numba.
For that they use none of numba's run-time support: no allocation, no exceptions.
"""

import functools
import importlib
import inspect
from pathlib import Path
from typing import Any

from symgd.native import jit

_PACKAGE = Path(__file__).parent.parent
_SHARED = ("native/routines.py", "native/pointers.py")


def address(module: str, name: str) -> int:
    """The address of a routine, as a C function from 64-bit integers to one."""
    return int(_load(module, name)["entry"])


@functools.cache
def _load(module: str, name: str) -> Any:
    folder = _PACKAGE.parent.joinpath(*module.split(".")[:-1])
    files = [*sorted(folder.glob("*.py")), *(_PACKAGE / file for file in _SHARED)]
    identity = "".join([module, name, *(file.read_text("utf-8") for file in files)])
    return jit.load(identity, lambda: _compile(module, name), ("entry",))


def _compile(module: str, name: str) -> str:
    """numba's LLVM text for a routine, with an entry that hides numba's calling convention."""
    import numba

    routine = getattr(importlib.import_module(module), name)
    count = len(inspect.signature(routine.py_func).parameters)
    signature = (numba.int64,) * count
    routine.compile(numba.int64(*signature))
    compiled = routine.overloads[signature]
    arguments = ", ".join(f"i64 %a{k}" for k in range(count))
    return f"""{compiled.library.get_llvm_str()}
define i64 @entry({arguments}) {{
  %result = alloca i64
  %exception = alloca ptr
  %status = call i32 @"{compiled.fndesc.mangled_name}"(ptr %result, ptr %exception, {arguments})
  %value = load i64, ptr %result
  ret i64 %value
}}"""
