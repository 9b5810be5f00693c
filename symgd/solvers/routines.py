"""The kernels' helpers that are written in Python."""

import functools

from symgd.runtime import loader
from symgd.solvers import standalone

_load = functools.cache(standalone.load)


def address(module: str, name: str) -> int:
    """The address of a routine, as a C function from 64-bit integers to one."""
    with loader.lock:  # or two threads each load a copy, and the one that is not cached is freed
        return int(_load(module, name)["entry"])
