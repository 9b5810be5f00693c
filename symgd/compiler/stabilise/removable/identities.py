"""Whether a formula is 0 for all values of its symbols, judged at fixed pseudo-random samples.

Each value carries a bound on its rounding error. A formula is 0 if it is within that bound at every
sample, and if at one of them nothing underflowed, saturated or was absorbed on the way.
"""

import functools
import math
from collections.abc import Callable, Sized
from typing import Any, NamedTuple

import numpy as np

from symgd.compiler.graph.build import COMPARISONS, extent, in_order
from symgd.compiler.graph.evaluate import Interpreter
from symgd.compiler.graph.node import ZERO, Node, const
from symgd.compiler.graph.operations import TRUTH, numpy_function
from symgd.compiler.stabilise.signs import Fact

ROUNDING = 2.0**-49  # of one operation, with room for a library's functions
_NUDGE = 2.0**-8  # a result that ignores this relative change of an operand has saturated
_SAMPLES, _AXIS_LENGTH = 96, 3
_PLACES = np.arange(_SAMPLES)
# Operations that may be evaluated without importing SciPy.
_STANDARD = {"erf": math.erf, "erfc": math.erfc, "gamma": math.gamma, "loggamma": math.lgamma}


class Sampled(NamedTuple):
    """Arrays with a dimension for each free axis, in order, and a last one for the samples."""

    value: Any
    error: Any = 0.0
    resolved: Any = True


def is_zero(node: Node) -> bool:
    """Whether the node is 0 wherever it is finite."""
    if node.op == "const":
        return node is ZERO
    value, _, resolved = sampled(node)
    return not np.any(value[np.isfinite(value)]) and bool(np.any((value == 0) & resolved))


def is_finite(node: Node) -> bool:
    """Whether the node is finite for some values of its symbols."""
    return bool(np.any(np.isfinite(sampled(node).value)))


def folded(node: Node) -> Node:
    """A formula in constants as one number, so that coefficients cancel as they are built.

    It is a whole number if it is one but for rounding.
    """
    if node.op == "const" or node.type == TRUTH or not _is_closed(node):
        return node
    value, error, resolved = (part[0] for part in sampled(node))
    if not np.isfinite(value) or not (value or resolved):
        return node  # later phases may yet keep it in range
    whole = np.round(value)
    return const(float(whole if resolved and abs(value - whole) <= error else value))


def plus(a: Node, b: Node) -> Node:
    """a + b, where constants that cancel but for their rounding, as in 0.1 + 0.2 - 0.3, give 0."""
    both = a + b
    is_rounded = a.op == b.op == "const" and float in (type(a.attr), type(b.attr))
    return ZERO if is_rounded and abs(both.attr) < ROUNDING * abs(a.attr) else both


def shape_over(axes: Sized) -> tuple[int, ...]:
    """The shape of the samples of a node with these axes."""
    return (*[_AXIS_LENGTH] * len(axes), _SAMPLES)


def _has_only_constants(node: Node) -> bool:
    operation = node.operation
    is_symbol = node.axes or operation.symbol(node) or operation.binds or operation.inert
    return not is_symbol and all(map(_is_closed, node.args))


_is_closed: Fact[bool] = Fact(lambda node: node.args, _has_only_constants)


def _uniform(key: int, *indices: Any) -> Any:
    """Numbers in [0, 1) that look random, and depend on the key, the indices and the sample."""
    angle = key % 1009 + key % 997 / 997 + 0.7548776662 * _PLACES
    for position, index in enumerate(indices):
        angle = angle + math.sqrt(position + 1.3) * index
    return 43758.5453 * np.sin(12.9898 * angle) % 1


def _symbol(key: int, positive: bool, *indices: Any) -> Sampled:
    """A quarter each of probabilities, of numbers above 1, of either sign, and of any size."""
    size, kind = _uniform(key, *indices), _PLACES % 4
    sign = 1 if positive else np.where(_uniform(key + 1, *indices) < 0.5, -1, 1)
    kinds = [0.1 + 0.8 * size, 1.1 + 2 * size, sign * 4 * size, sign * 10 ** (14 * size - 7)]
    return Sampled(np.choose(kind, kinds))


def formula_of(node: Node) -> Node | None:
    """The node in simpler operations, if no function computes it."""
    operation = node.operation
    if operation.rank or operation.binds or operation.inert or function_of(node):
        return None
    return operation.rewritten(node, operation.definition, operation.textbook, operation.formula)


def function_of(node: Node) -> Callable[..., Any] | None:
    """What computes a smooth node from the values of its operands."""
    operation = node.operation
    if operation.rank or operation.binds or operation.piecewise:
        return None
    if node.op in _STANDARD:
        return np.vectorize(functools.partial(_or_nan, _STANDARD[node.op]), otypes=[float])
    return operation.compute or (numpy_function(operation.numpy) if operation.numpy else None)


def _or_nan(function: Callable[[float], float], x: float) -> float:
    try:
        return function(x)
    except (ArithmeticError, ValueError):
        return math.nan


def aligned(node: Node, axes: tuple[Node, ...]) -> Sampled:
    """A node's samples, arranged to broadcast over more axes."""
    if not node.axes or len(axes) == len(node.axes):
        return sampled(node)
    shape = [_AXIS_LENGTH if axis in node.axes else 1 for axis in axes]
    return Sampled(*(part.reshape(*shape, _SAMPLES) for part in sampled(node)))


def _derive(node: Node) -> Sampled:
    shape = shape_over(node.axes)
    with np.errstate(all="ignore"):
        return Sampled(*(np.broadcast_to(part, shape) for part in _sample(node)))


def _sample(node: Node) -> Sampled:
    operation, axes = node.operation, in_order(node.axes)
    if node.type != TRUTH and not function_of(node) and _is_closed(node):
        value = np.float64(Interpreter({})(node))
        return Sampled(value, 0.0 if node.type == "integer" else ROUNDING * abs(value))
    if node.op == "size":
        return Sampled(4 + np.floor(1000 * _uniform(node.digest)))
    if node.op == "axis":
        return Sampled(_indices(axes)[axes.index(node)])
    if node.op == "sum":
        return _sum(node, axes)
    if formula := formula_of(node):
        return aligned(formula, axes)
    operands = [] if operation.binds else [aligned(arg, axes) for arg in node.args]
    if node.op == "load":
        key = int.from_bytes(node.attr.name.encode(errors="replace"))
        return _symbol(key, bool(node.attr.sign), *(index.value for index in operands))
    if node.op in COMPARISONS:
        return _comparison(node, axes)
    if operation.branches:
        condition, *sides = [*operands, Sampled(0.0)][:3]
        return Sampled(*(np.where(condition.value, *pair) for pair in zip(*sides, strict=True)))
    if node.op == "abs":
        return operands[0]._replace(value=abs(operands[0].value))
    if node.type == TRUTH:
        values = [operand.value for operand in operands]
        return Sampled(operation.compute(*values) if operation.compute else node.attr)
    if function := function_of(node):
        return _applied(node, function, operands)
    return _symbol(node.digest, False, *_indices(axes))  # steps and matrices count as symbols


def _indices(axes: tuple[Node, ...]) -> Any:
    return np.indices(shape_over(axes), float, sparse=True)[:-1]


def _comparison(node: Node, axes: tuple[Node, ...]) -> Sampled:
    """Which side is larger is drawn by chance, so that even narrow branches are visited."""
    a, b = node.args
    order = np.floor(3 * _uniform(a.digest + b.digest, *_indices(axes))) - 1
    return Sampled(COMPARISONS[node.op](order if a.digest < b.digest else -order, 0))


def _sum(node: Node, axes: tuple[Node, ...]) -> Sampled:
    """The mean of a few terms, times the true count."""
    (body,), (index,) = node.args, node.attr
    every = in_order({*axes, index})
    (value, error, resolved), along = aligned(body, every), every.index(index)
    count = aligned(extent(index), axes).value
    error = (error + ROUNDING * abs(value)).mean(along) * abs(count)
    return _snapped(value.mean(along) * count, error, resolved.all(along))


def _applied(node: Node, function: Callable[..., Any], operands: list[Sampled]) -> Sampled:
    values = [operand.value for operand in operands]
    value = function(*values)
    error, resolved = ROUNDING * abs(value), np.bool_(True)

    def moved(position: int, step: Any) -> Any:
        return function(*values[:position], values[position] + step, *values[position + 1 :])

    for position, operand in enumerate(operands):
        resolved = resolved & operand.resolved
        if operand.error.any():
            up, down = moved(position, operand.error), moved(position, -operand.error)
            error = error + np.fmax(abs(up - value), abs(down - value))
            value = np.where(np.fmax(abs(up), abs(down)) < abs(value) / 2, np.nan, value)  # a pole
    any_zero = functools.reduce(np.logical_or, [x == 0 for x in values])
    for position, x in enumerate(values):
        if node.op == "add" or node.args[position].op != "const" or len(values) == 1:
            felt = abs(moved(position, _NUDGE * x) - value) > 16 * error
            resolved = resolved & (felt | any_zero)
    return _snapped(value, error, resolved)


def _snapped(value: Any, error: Any, resolved: Any) -> Sampled:
    is_known = np.isfinite(value) & np.isfinite(error)
    return Sampled(np.where(is_known, value * (abs(value) > error), np.nan), error, resolved)


def _needs(node: Node) -> tuple[Node, ...]:
    if node.op in COMPARISONS:
        return ()
    formula = formula_of(node)
    return (formula,) if formula else node.args


sampled = Fact(_needs, _derive)
