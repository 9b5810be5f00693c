"""Sums and products with limits, as reductions over axes that start at 0."""

import math
import operator
from functools import reduce

from symgd import limits
from symgd.compiler.graph.algebra import from_terms, terms, tidy_index
from symgd.compiler.graph.build import (
    FALSE,
    TRUE,
    both,
    extent,
    fresh_axis,
    le,
    lt,
    reduction,
    select,
)
from symgd.compiler.graph.describe import describe
from symgd.compiler.graph.families.reductions import Reduction
from symgd.compiler.graph.indices import indexed_lengths, reads_data
from symgd.compiler.graph.node import ONE, ZERO, Node, const
from symgd.compiler.graph.walk import rewrite, topological
from symgd.compiler.read.scope import Scope
from symgd.errors import SymgdError


def close_sum(
    scope: Scope, op: str, body: Node, placeholder: Node, first: Node, last: Node
) -> Node:
    """Reduce a body over the index that `placeholder` stands for, from first to last.

    As in SymPy, reversed limits take away the terms that lie between them.
    """
    if last.attr == math.inf:
        return _over(scope, op, body, placeholder, first, last)
    undo, count = operator.sub if op == "sum" else operator.truediv, tidy_index(last - first + 1)
    neutral = ZERO if op == "sum" else ONE
    if count.op == "const" and count.attr < 0:
        return undo(neutral, _over(scope, op, body, placeholder, last + 1, first - 1))
    ahead = _over(scope, op, body, placeholder, first, last)
    if not count.axes or ahead.op != op or extent(ahead.attr[0]) is not scope.length(count):
        return ahead  # its count is checked with the sizes, or multiplies equal terms
    between = tidy_index(last + 1), tidy_index(first - 1)
    exists = both(*(_is_inside(scope, body, placeholder, end) for end in between))
    if exists is FALSE:
        return ahead
    return undo(ahead, select(exists, _over(scope, op, body, placeholder, *between), neutral))


def _over(scope: Scope, op: str, body: Node, placeholder: Node, first: Node, last: Node) -> Node:
    length = scope.length(last - first + 1) if last.attr != math.inf else last
    if length.op == "const" and length.attr > limits.ARRAY_ENTRIES:
        raise SymgdError(
            f"A {op} has {describe(length)} terms; the limit is {limits.ARRAY_ENTRIES:,}."
        )
    index = fresh_axis(length, body.axes | first.axes)
    start = first if first.op == "const" else scope.length(first)
    return reduction(op, bind_index(scope, body, placeholder, start + index, (first, last)), index)


def _is_inside(scope: Scope, body: Node, placeholder: Node, value: Node) -> Node:
    """Where a term reads only entries that exist. Elsewhere reversed limits give no terms."""
    value = value if value.op == "const" else scope.length(value)
    margins = (
        tidy_index(scope.substitute(margin, {placeholder: value}))
        for node in topological([body])
        for index, length in indexed_lengths(node)
        if placeholder in index.axes <= body.axes and not reads_data(index)
        for margin in (index, length - 1 - index)
    )
    return reduce(both, (le(0, scope.resolved(margin)) for margin in margins), TRUE)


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
        if (longest := _at_least_zero(longest)) is ZERO:
            return const(operation.neutral)
        new = fresh_axis(scope.length(longest), node.args[0].axes)
        term = scope.substitute(node.args[0], {old: new})
        return reduction(node.op, select(lt(new, length), term, operation.neutral), new)

    return scope.substitute(rewrite([body], widen)[0], {placeholder: value})


def _at_least_zero(length: Node) -> Node:
    """A bound on a length that a size could make negative: its positive terms."""
    weights = terms(length)
    falls = any(weight < 0 for term, weight in weights.items() if term is not ONE)
    if any(term.axes for term in weights) or not (falls or weights.keys() <= {ONE}):
        return length
    return from_terms({term: weight for term, weight in weights.items() if weight > 0})
