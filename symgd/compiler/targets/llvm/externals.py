"""Functions that kernels call out for: the C library's, SciPy's compiled ones, and Python's."""

import ctypes
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from symgd.compiler.graph.node import Node
from symgd.compiler.graph.operations import OPERATIONS, numpy_function
from symgd.compiler.loops.form import Delegated
from symgd.compiler.targets import dense
from symgd.compiler.targets.llvm.ir import Value, Writer, integer, real
from symgd.compiler.targets.routines import scipy_routine

_CALLBACK = ctypes.CFUNCTYPE(None, ctypes.POINTER(ctypes.c_double), ctypes.c_int64)


class Externals:
    """The outside symbols of one module. They are bound when it is loaded, so it can be cached."""

    def __init__(self) -> None:
        self.addresses: dict[str, int] = {}
        self._callbacks: dict[Any, tuple[str, Any]] = {}

    def call(self, code: Writer, node: Node, operands: Sequence[Value]) -> Value:
        """Write a call of an operation that has no vector form."""
        if node.op == "user":
            return self._through_python(code, node.attr, node.attr.compute, operands)
        if node.op == "libm" or OPERATIONS[node.op].libm:
            return _lane_by_lane(code, node.attr or OPERATIONS[node.op].libm, operands)
        name = OPERATIONS[node.op].numpy
        address = scipy_routine(name, len(operands))
        if address is None:
            return self._through_python(code, name, numpy_function(name), operands)
        self.addresses[name] = address
        return _lane_by_lane(code, name, operands, integer(1, "i32"))

    def delegate(self, statement: Delegated) -> str:
        """The name of the routine that may do a statement's work."""
        name = f"{statement.routine}.{len(self.addresses)}"
        self.addresses[name] = ctypes.cast(dense.callback(statement), ctypes.c_void_p).value or 0
        return name

    def _through_python(
        self, code: Writer, key: Any, function: Callable[..., Any], operands: Sequence[Value]
    ) -> Value:
        """Pass all lanes in one call, as a table whose last row is the result."""
        if key not in self._callbacks:
            name, callback = f"python.{len(self._callbacks)}", _callback(function, len(operands))
            self._callbacks[key] = name, callback
            self.addresses[name] = ctypes.cast(callback, ctypes.c_void_p).value or 0
        width = operands[0].width
        table = code.variable("double", width * (len(operands) + 1))
        for row, value in enumerate([*operands, code.widen(real(np.nan), width)]):
            last = code.offset(table, integer(row * width))
            code.store(value, last)
        code.call(self._callbacks[key][0], [table, integer(width)], "void")
        return code.load(last, "double", width)


def _callback(function: Callable[..., Any], arity: int) -> Any:
    def compute(pointer: Any, width: int) -> None:
        table = np.ctypeslib.as_array(pointer, (arity + 1, width))
        with np.errstate(all="ignore"):
            table[-1] = function(*table[:-1])

    return _CALLBACK(compute)


def _lane_by_lane(code: Writer, name: str, operands: Sequence[Value], *extra: Value) -> Value:
    width = operands[0].width
    if width == 1:
        return code.call(name, [*operands, *extra], "double")
    tables, result = [code.spill(operand) for operand in operands], code.variable("double", width)
    with code.loop(integer(0), integer(width), integer(1)) as lane:
        scalars = [code.load(code.offset(table, lane), "double") for table in tables]
        code.store(code.call(name, [*scalars, *extra], "double"), code.offset(result, lane))
    return code.load(result, "double", width)
