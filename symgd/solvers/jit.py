"""Compile routines through numba's public interface. Importing this module imports numba."""

import contextlib
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, overload

from symgd.solvers import primitives

_intrinsic: Any = intrinsic  # whose functions are called without their first argument
_WORD = ir.IntType(64)
_registered: set[Callable[..., Any]] = set()


@_intrinsic
def _pointer(context: Any, address: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.inttoptr(args[0], ir.IntType(8).as_pointer())

    return types.voidptr(types.int64), build


@_intrinsic
def _call(context: Any, address: Any, arguments: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        words = [builder.extract_value(args[1], k) for k in range(len(arguments))]
        kind = ir.FunctionType(ir.IntType(32), [_WORD] * len(words))
        return builder.call(builder.inttoptr(args[0], kind.as_pointer()), words)

    return types.int32(types.int64, types.UniTuple(types.int64, len(arguments))), build


def _view(address: int, shape: tuple[int, ...], dtype: Any = np.float64) -> Any:
    return numba.carray(_pointer(address), shape, dtype)


def _call_address(address: int, arguments: tuple[int, ...]) -> Any:
    return _call(address, arguments)


def register(forms: dict[Any, Any], **options: Any) -> None:
    """Tell numba the compiled form of each routine imported so far, and these further ones."""
    settings: Any = {"error_model": "numpy", **options}
    forms = primitives.COMPILED_FORMS | {primitives.call: _call_address} | forms
    for function, form in forms.items():
        if function not in _registered:
            overload(function, settings, strict=False)(_always(form))
            _registered.add(function)


def _always(form: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *types: form


def compile_here(entry: Callable[[int], int]) -> Any:
    """A solver as a `numba.cfunc`, kept in numba's own cache where that can be used."""
    register({primitives.view: _view})

    def solver(run_address: int) -> int:
        return entry(run_address)

    # numba notices edits to this file alone, so the name that it caches under covers the others.
    solver.__qualname__ = f"{entry.__module__.rpartition('.')[2]}_{primitives.SOURCES[:16]}"
    with contextlib.suppress(Exception):  # a cache that is damaged or cannot be written
        return numba.cfunc("int64(int64)", cache=True)(solver)
    return numba.cfunc("int64(int64)")(solver)
