"""Routines that are written in Python and compiled by numba: the solvers and the kernels' helpers.

Their machine code goes into the same cache as the kernels', so a warm start does not import numba.
For that they use none of numba's run-time support: no allocation, no exceptions.
"""

import functools
import importlib
import inspect
import os
import sys
from pathlib import Path
from typing import Any

from symgd.errors import SymgdError
from symgd.runtime import loader

_PACKAGE = Path(__file__).parent.parent
_SHARED = ("solvers/routines.py", "solvers/pointers.py")
# Python and the solvers must agree on the layout of these, so it may not change under a process.
_RECORDS = _PACKAGE / "solvers" / "state.py"
_RECORDS_AT_IMPORT = _RECORDS.read_bytes()


def address(module: str, name: str) -> int:
    """The address of a routine, as a C function from 64-bit integers to one."""
    with loader.lock:  # or two threads each load a copy, and the one that is not cached is freed
        return int(_load(module, name)["entry"])


@functools.cache
def _load(module: str, name: str) -> Any:
    folder = _PACKAGE.parent.joinpath(*module.split(".")[:-1])
    files = [*sorted(folder.glob("*.py")), *(_PACKAGE / file for file in _SHARED)]
    if _RECORDS.read_bytes() != _RECORDS_AT_IMPORT:
        raise SymgdError("symgd has been upgraded or edited while running. Restart Python.")
    identity = "".join([module, name, *(file.read_text("utf-8") for file in files)])
    return loader.load(identity, lambda: _compile_apart(module, name), ("entry",), thorough=True)


def _compile_apart(module: str, name: str) -> str:
    """Run numba in a process of its own, with its optimiser off.

    It would optimise each function again in every caller, which takes most of its time. The whole
    is optimised once afterwards. The user's own settings of numba also stay out of it this way.
    """
    import subprocess

    settings = {key: value for key, value in os.environ.items() if not key.startswith("NUMBA_")}
    settings |= {"NUMBA_OPT": "0", "PYTHONPATH": os.pathsep.join([str(_PACKAGE.parent), *sys.path])}
    command = [sys.executable, "-P", "-m", __name__, module, name]
    done = subprocess.run(command, env=settings, capture_output=True, encoding="utf-8", check=False)
    if done.returncode:
        cause = done.stderr.strip().rpartition("\n")[2]
        raise SymgdError(f"numba could not compile {module}.{name} ({cause}). Reinstall symgd.")
    return done.stdout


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


if __name__ == "__main__":
    sys.stdout.buffer.write(_compile(*sys.argv[1:]).encode())
