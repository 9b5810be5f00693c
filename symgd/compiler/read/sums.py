"""Sums and products with limits, as reductions over axes that start at 0."""

from symgd import limits
from symgd.compiler.graph.algebra import terms
from symgd.compiler.graph.build import extent, fresh_axis, lt, reduction, select
from symgd.compiler.graph.describe import describe
from symgd.compiler.graph.families.reductions import Reduction
from symgd.compiler.graph.node import Node
from symgd.compiler.graph.walk import rewrite
from symgd.compiler.read.scope import Scope
from symgd.errors import SymgdError


def close_sum(
    scope: Scope, op: str, body: Node, placeholder: Node, first: Node, last: Node
) -> Node:
    """Reduce a body over the index that `placeholder` stands for, from first to last."""
    length = scope.length(last - first + 1) if last.attr != float("inf") else last
    if length.op == "const" and length.attr > limits.ARRAY_ENTRIES:
        raise SymgdError(
            f"A {op} has {describe(length)} terms; the limit is {limits.ARRAY_ENTRIES:,}."
        )
    index = fresh_axis(length, body.axes | first.axes)
    start = first if first.op == "const" else scope.length(first)
    return reduction(op, bind_index(scope, body, placeholder, start + index, (first, last)), index)


def bind_index(
    scope: Scope, body: Node, placeholder: Node, value: Node, span: tuple[Node, Node]
) -> Node:
    """Put a value, which stays within `span`, in a placeholder's place.

    An inner sum whose length depends on it runs over the longest length instead, masked.
    """

    def widen(node: Node) -> Node | None:
        operation = node.operation
        if not isinstance(operation, Reduction) or placeholder not in extent(node.attr[0]).axes:
            return None
        (old,) = node.attr
        length = extent(old)
        slopes = terms(length)
        if any(placeholder in term.axes for term in slopes if term is not placeholder):
            raise SymgdError(
                f"The length {describe(length)} of an inner sum must be linear in the outer index."
            )
        longest = scope.substitute(length, {placeholder: span[slopes[placeholder] > 0]})
        new = fresh_axis(scope.length(longest), node.args[0].axes)
        term = scope.substitute(node.args[0], {old: new})
        return reduction(node.op, select(lt(new, length), term, operation.neutral), new)

    return scope.substitute(rewrite([body], widen)[0], {placeholder: value})
