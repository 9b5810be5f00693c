"""The arithmetic of the chain rule: products and sums that keep `when` guards outermost."""

from collections.abc import Iterable

from symgd.compiler.graph import build
from symgd.compiler.graph.build import TRUE, anywhere, both, either, sum_over, when
from symgd.compiler.graph.node import ONE, ZERO, Node

_SPLIT_DEPTH = 8


def unguarded(node: Node) -> tuple[Node, Node]:
    """A node as (condition, value)."""
    return (node.args[0], node.args[1]) if node.op == "when" else (TRUE, node)


def times(a: Node, b: Node) -> Node:
    """a * b, which is 0 wherever either is guarded off, even if the other is NaN there."""
    if a.op != "when" and b.op != "when":
        return a * b
    (guard_a, a), (guard_b, b) = unguarded(a), unguarded(b)
    return when(both(guard_a, guard_b), a * b)


def plus(a: Node, b: Node) -> Node:
    """a + b, guarded off where both are."""
    if a is ZERO or b is ZERO:
        return a + b
    (guard_a, value_a), (guard_b, value_b) = unguarded(a), unguarded(b)
    if guard_a is guard_b:
        return when(guard_a, value_a + value_b)
    return when(either(guard_a, guard_b), a + b)


def accumulate(terms: dict[Node, Node], key: Node, value: Node) -> None:
    """Add to one of some terms, and drop it if that makes it 0."""
    value = plus(terms.get(key, ZERO), value)
    if value is ZERO:
        terms.pop(key, None)
    else:
        terms[key] = value


def total(node: Node, axes: Iterable[Node]) -> Node:
    """The sum over some axes, with the factors that do not vary taken outside."""
    for index in _innermost_first(axes) if axes else ():
        guard, value = unguarded(node)
        outside, inside = split(value, index)
        inside = when(guard, inside) if index in guard.axes else inside
        # The sum is dead only if every term is; `outside` may be NaN just then.
        node = when(anywhere(guard, index), outside * sum_over(inside, index))
    return node


def _innermost_first(axes: Iterable[Node]) -> list[Node]:
    """An axis whose length varies goes before what it varies with, and the rows go last."""
    last_first = build.in_order(axes)[::-1]  # the sort keeps this order among equals
    return sorted(last_first, key=lambda index: not build.extent(index).axes)


def split(node: Node, index: Node, depth: int = _SPLIT_DEPTH) -> tuple[Node, Node]:
    """A product as (what is the same along the axis, what varies)."""
    if index not in node.axes:
        return node, ONE
    if node.op == "neg":
        outside, inside = split(node.args[0], index, depth)
        return -outside, inside
    if node.op != "mul" or depth == 0:
        return ONE, node
    (outside_a, inside_a), (outside_b, inside_b) = (split(a, index, depth - 1) for a in node.args)
    return outside_a * outside_b, inside_a * inside_b
