"""What routines compiled by numba use in place of its run-time support."""

from collections.abc import Callable
from typing import Any, TypeVar

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

Routine = TypeVar("Routine", bound=Callable[..., Any])
_OPTIONS = {
    "_nrt": False,
    "error_model": "numpy",
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
}
_WORD = ir.IntType(64)


def routine(function: Routine) -> Routine:
    """Compile a function on first use."""
    compiled: Routine = numba.njit(**_OPTIONS)(function)  # type: ignore[call-overload]
    return compiled


def summing_routine(function: Routine) -> Routine:
    """Compile a function whose sums may be reordered, so that they vectorise."""
    compiled: Routine = numba.njit(fastmath={"reassoc", "contract"}, **_OPTIONS)(function)  # type: ignore[call-overload]
    return compiled


@intrinsic
def _view(context: Any, address: Any, shape: Any, kind: Any) -> Any:
    array_type = types.Array(kind.dtype, len(shape), "C")

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        array = context.make_array(array_type)(context, builder)
        lengths = cgutils.unpack_tuple(builder, args[1])
        strides = [_WORD(context.get_abi_sizeof(context.get_data_type(kind.dtype)))]
        for length in lengths[:0:-1]:
            strides.insert(0, builder.mul(strides[0], length))
        data = builder.inttoptr(args[0], array.data.type)
        context.populate_array(
            array, data=data, shape=lengths, strides=strides, itemsize=strides[-1], meminfo=None
        )
        return array._getvalue()

    return array_type(types.int64, types.UniTuple(types.int64, len(shape)), kind), build


@intrinsic
def _record(context: Any, address: Any, kind: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.inttoptr(args[0], context.get_value_type(kind.dtype))

    return kind.dtype(types.int64, kind), build


@intrinsic
def _address(context: Any, array: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.ptrtoint(context.make_array(array)(context, builder, args[0]).data, _WORD)

    return types.int64(array), build


@intrinsic
def _call(context: Any, address: Any, arguments: Any) -> Any:
    def call(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        words = cgutils.unpack_tuple(builder, args[1])
        kind = ir.FunctionType(ir.IntType(32), [_WORD] * len(words))
        return builder.call(builder.inttoptr(args[0], kind.as_pointer()), words)

    return types.int32(types.int64, types.UniTuple(types.int64, len(arguments))), call


view: Any = _view  # view(address, shape, dtype): the array that lies there
record: Any = _record  # record(address, dtype): the structure that lies there
address: Any = _address  # address(array)
call: Any = _call  # call(address, arguments): a C function from 64-bit integers to an int
