"""`term for i in range(n)`, as a reduction or as an array.

Every axis has one length, so a range that depends on an outer index, such as `range(i)`, runs over
all that it ever reaches, under a condition. `loops/bounds.py` makes that a loop's limit again.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import cast

from symgd import limits
from symgd.compiler.graph.algebra import tidy_index
from symgd.compiler.graph.build import (
    TRUE,
    as_number,
    axis,
    both,
    call,
    extent,
    fresh_axis,
    le,
    lt,
    mul_all,
    select,
)
from symgd.compiler.graph.describe import describe
from symgd.compiler.graph.families.reductions import Reduction
from symgd.compiler.graph.indices import index_range
from symgd.compiler.graph.node import ONE, ZERO, Node, const, is_integer
from symgd.compiler.graph.operations import OPERATIONS
from symgd.compiler.read.scope import Scope
from symgd.compiler.read.tensor import Tensor, Tensors, tabulate
from symgd.errors import SymgdError


@dataclass(frozen=True)
class Loop:
    """An index that has a `value` at each point of an axis where a condition holds.

    The axis has a name for its level, so that no axis of an array can be taken for it.
    """

    axis: Node
    value: Node
    condition: Node = TRUE

    def only_if(self, condition: Node) -> "Loop":
        """The same loop, with one more condition."""
        return replace(self, condition=both(self.condition, condition))


def loop_over(scope: Scope, label: str, ends: Sequence[Node]) -> Loop:
    """The loop over `range(*ends)`."""
    if len(ends) > 3:
        raise SymgdError("range takes (stop), (start, stop) or (start, stop, step).")
    start, stop, step = (ZERO, ends[0], ONE) if len(ends) == 1 else (*ends, ONE)[:3]
    if not is_integer(step) or step is ZERO:
        raise SymgdError(f"the step must be a whole number other than 0, not {describe(step)}.")
    start, stop = (end if is_integer(end) else scope.length(end) for end in (start, stop))
    distance, stride = tidy_index(stop - start if step.attr > 0 else start - stop), abs(step.attr)
    if not distance.axes:
        index = _axis(scope, _turns(distance, const(stride)), label)
        return Loop(index, start + step * index)
    least = _reach(start)[0]
    if step is ONE and least.op == "const" and least.attr >= 0:
        index = _axis(scope, _length_to(stop), label)
        after = lt(tidy_index(start - 1), index) if least.attr else le(start, index)
        before = lt(index, stop) if stop.axes else TRUE
        return Loop(index, index, before if start is ZERO else both(after, before))
    index = _axis(scope, _turns(_reach(distance)[1], const(stride)), label)
    return Loop(index, start + step * index, lt(stride * index, distance))


def _turns(distance: Node, stride: Node) -> Node:
    """How many strides begin within a distance."""
    if distance.op == "const":
        return const(max(-(-distance.attr // stride.attr), 0))
    return distance if stride is ONE else call("floor", (distance + (stride - 1)) / stride)


def _length_to(stop: Node) -> Node:
    """A length that covers `range(stop)`. That of `range(i)` is i's own, so pairs form a square."""
    return extent(stop) if stop.op == "axis" else _reach(stop)[1]


def _reach(end: Node) -> tuple[Node, Node]:
    if (bounds := index_range(end)) is None:
        raise SymgdError(f"the limit {describe(end)} must be linear in the outer indices.")
    return bounds


def _axis(scope: Scope, length: Node, label: str) -> Node:
    if length.op == "const" and length.attr > limits.ARRAY_ENTRIES:
        raise SymgdError(f"there are more than {limits.ARRAY_ENTRIES:,} terms, which is the limit.")
    return axis(scope.length(length), label)


@dataclass(frozen=True)
class Comprehension:
    """A term, which may be an array, at each turn of some loops."""

    arrays: Tensors
    loops: Sequence[Loop]
    term: Tensor

    def reduced(self, op: str, function: Callable[[Node], Node], all_entries: bool) -> Tensor:
        """A reduction of a function of the term: over the loops, or over its own axes too."""
        self._excuse_skipped_entries()
        term = Tensor(function(as_number(self.term.node)), self.term.axes, self.term.loose)
        term = self.arrays.reduce(op, term) if all_entries and term.rank else term
        node, neutral = term.node, cast(Reduction, OPERATIONS[op]).neutral
        for loop in reversed(self.loops):
            node = select(loop.condition, node, neutral)
            index = fresh_axis(extent(loop.axis), node.axes.union(term.axes))
            node = self.arrays.scope.substitute(node, {loop.axis: index})
            node = self.arrays.fold(op, node, index)
        return replace(term, node=node)

    def array(self) -> Tensor:
        """The terms in order, along a first axis."""
        if any(loop.condition is not TRUE for loop in self.loops):
            raise SymgdError(
                "An array needs a fixed length, so its loops can have no 'if' and no limit that "
                "depends on an index. Use 'term if condition else 0', or sum the terms."
            )
        lengths = [extent(loop.axis) for loop in self.loops]

        def entry(position: Node, *at: Node) -> Node:
            indices = {}
            for loop in reversed(self.loops[1:]):
                outer = call("floor", position / extent(loop.axis))
                indices[loop.axis], position = position - outer * extent(loop.axis), outer
            indices[self.loops[0].axis] = position
            return self.arrays.scope.substitute(self.arrays.at(self.term, *at), indices)

        return tabulate([mul_all(lengths), *self.term.shape], entry)

    def _excuse_skipped_entries(self) -> None:
        """An index of a computed array need only be in range on the turns that are taken."""
        entries = self.arrays.scope.entries
        for loop in (loop for loop in self.loops if loop.condition is not TRUE):
            for index, length in list(entries):
                if not index.axes.isdisjoint(each.axis for each in self.loops):
                    del entries[index, length]
                    entries[select(loop.condition, index, 0), length] = None
