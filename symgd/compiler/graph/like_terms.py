"""Find the terms of long sums that differ only in their numbers and parameters.

Twenty peaks, typed out, are one peak summed over an axis, and compile as quickly. What differs
among them becomes a `pick` from a list.
"""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from symgd.compiler.graph.build import add_all, axis, sum_over, with_args
from symgd.compiler.graph.families.lists import options_of, pick
from symgd.compiler.graph.families.reductions import Reduction
from symgd.compiler.graph.node import ONE, Array, Node, as_float, const, is_integer
from symgd.compiler.graph.operations import MATRIX
from symgd.compiler.graph.walk import topological

LEAST_TERMS = 9  # fewer compile in a second or two, and run faster written out
_LEAST_SAVED = 30  # operations; likewise
_MOST_REPEATED = 3  # times the operations that the terms have when they share what they can
_MOST_MULTIPLIED_POWER = 64
_LEVEL = "k#like"
_COMMUTING = ("add", "mul", "and", "or")
# Any operand of these, or of a function of one number, may be read from a list.
_OF_ANY_NUMBERS = {*_COMMUTING, "div", "lt", "le", "eq", "ne", "max", "min", "select", "when"}
_OF_ANY_NUMBERS |= {"load", "hypot", "atan2"}
_NUMBER = -1  # the shape of a constant that may differ

Column = tuple[Node, ...]  # the node at one place in each term


class Group(NamedTuple):
    """Like terms, and their sum over an axis."""

    terms: Column
    total: Node


class LikeTerms:
    """The long sums under some roots.

    Attributes
    ----------
    sums : for each sum that has like terms, all its terms and their groups.
    """

    def __init__(self, roots: Sequence[Node], params: Sequence[Array]) -> None:
        self.roots, self.order = roots, topological(roots)
        self.sums: dict[Node, tuple[list[Node], list[Group]]] = {}
        self._uses = Counter([*roots, *(arg for node in self.order for arg in node.args)])
        self._lengths: dict[Node, int] = {}
        for node in self.order:
            if node.op in ("add", "neg"):
                self._lengths[node] = sum(map(self._length, node.args))
        longest = max(self._lengths.values(), default=0)
        if longest >= LEAST_TERMS and all(map(is_plain, self.order)):
            self._shapes = _Shapes(self.order, params)
            self._search()

    def rolled(self) -> list[Node]:
        """The roots, with each group as a sum over an axis."""

        def parts(terms: list[Node], groups: list[Group]) -> list[Node]:
            totals = {group.terms[0]: group.total for group in groups}
            inside = {term for group in groups for term in group.terms}
            return [totals.pop(t, t) for t in terms if t in totals or t not in inside]

        return self._rebuilt(parts)

    def sampled(self) -> list[Node]:
        """The roots, with only a few terms of each group; and then two others alone."""

        def parts(terms: list[Node], groups: list[Group]) -> list[Node]:
            left_out = {term for group in groups for term in group.terms[2:-1]}
            return [term for term in terms if term not in left_out]

        alone = (g.terms[k] for _, groups in self.sums.values() for g in groups for k in (2, -2))
        return [*self._rebuilt(parts), *alone]

    def _length(self, node: Node) -> int:
        """How many terms an operand brings to a sum. One that is used again stays whole."""
        return self._lengths.get(node, 1) if self._uses[node] == 1 else 1

    def _search(self) -> None:
        """From the roots down, so that of two sums the outer one is rolled."""
        seen, stack = set[Node](), list(self.roots)
        while stack:
            if (node := stack.pop()) in seen:
                continue
            seen.add(node)
            if node.op != "add" or self._lengths.get(node, 0) < LEAST_TERMS:
                stack += node.args
                continue
            terms = self._terms(node)
            if groups := list(self._groups(terms)):
                self.sums[node] = terms, groups
            stack += set(terms).difference(*(group.terms for group in groups))
            stack += [group.total for group in groups]

    def _terms(self, total: Node) -> list[Node]:
        """A sum's terms, as they were typed: a short sum in brackets is one term."""
        terms, stack = [], [(total, False, True)]
        while stack:
            node, is_negated, is_open = stack.pop()
            if not is_open:
                terms.append(-node if is_negated else node)
            elif node.op == "neg":
                stack.append((node.args[0], not is_negated, self._length(node.args[0]) > 1))
            else:
                earlier, later = sorted(node.args, key=self._length, reverse=True)
                stack.append((later, is_negated, self._length(later) >= LEAST_TERMS))
                stack.append((earlier, is_negated, self._length(earlier) > 1))
        return terms

    def _groups(self, terms: Sequence[Node]) -> Iterator[Group]:
        alike: dict[int, list[Node]] = {}
        counts = Counter(terms)
        for term in (term for term in terms if counts[term] == 1):
            alike.setdefault(self._shapes.of[_unsigned(term)], []).append(term)
        for found in alike.values():
            members = tuple(sorted(found, key=lambda term: self._shapes.first[_unsigned(term)]))
            if len(members) >= LEAST_TERMS and (total := self._shapes.total(members)):
                yield Group(members, total)

    def _rebuilt(self, parts: Callable[[list[Node], list[Group]], list[Node]]) -> list[Node]:
        operands = {node: parts(*found) for node, found in self.sums.items()}
        done: dict[Node, Node] = {}
        stack = list(self.roots) if operands else []
        while stack:
            node = stack[-1]
            if waiting := [arg for arg in operands.get(node, node.args) if arg not in done]:
                stack += waiting
            elif stack.pop() not in done:
                new = tuple([done[arg] for arg in operands.get(node, node.args)])
                done[node] = add_all(new) if node in operands else with_args(node, new)
        return [done.get(root, root) for root in self.roots]


class _Shapes:
    """Numbers nodes, so that those that differ only in signs, constants and parameters are equal.

    Attributes
    ----------
    of : each node's shape.
    first : the place of its first parameter or entry, by which like nodes are put in order.
    """

    def __init__(self, order: Sequence[Node], params: Sequence[Array]) -> None:
        self.of: dict[Node, int] = {}
        self._operands: dict[Node, Column] = {}  # in an order that like nodes agree on
        self._numbers: dict[Any, int] = {}
        self._runs = scalar_runs(params)
        self._places = {param.name: place for place, param in enumerate(params)}
        self.first: dict[Node, float] = {}
        for node in order:
            if node.op == "neg":
                self.of[node], self.first[node] = self.of[node.args[0]], self.first[node.args[0]]
            elif _is_opaque(node):
                self._note_leaf(node)
            else:
                self._note_operation(node)

    def _number(self, key: Any) -> int:
        return self._numbers.setdefault(key, len(self._numbers))

    def _note_leaf(self, node: Node) -> None:
        run = self._runs.get(node.attr.name) if node.op == "load" else None
        self.of[node] = self._number(node if run is None else run)
        self.first[node] = math.inf if run is None else self._places[node.attr.name]

    def _note_operation(self, node: Node) -> None:
        of, first, args = self.of, self.first, node.args
        shapes = [_NUMBER if a.op == "const" and _may_differ(a, node) else of[a] for a in args]
        if node.op in _COMMUTING and (shapes[1], first[args[1]]) < (shapes[0], first[args[0]]):
            shapes, args = shapes[::-1], args[::-1]
        self._operands[node], of[node] = args, self._number((node.op, node.attr, *shapes))
        is_entry = node.op == "load" and args[-1].op == "const"
        first[node] = int(args[-1].attr) if is_entry else min([first[arg] for arg in args])

    def total(self, terms: Column) -> Node | None:
        """Like terms as a sum over an axis, unless that saves little or repeats much."""
        axes = (axis(const(len(terms)), f"{_LEVEL}{depth}") for depth in itertools.count())
        index, done = next(a for a in axes if a not in terms[0].axes), dict[Column, Node]()
        stack, operations, distinct = [terms], 0, set[Node]()
        while stack:
            column = stack[-1]
            parts = self._parts(column)
            if waiting := [part for part in parts if part not in done]:
                stack += waiting
            elif stack.pop() not in done:
                done[column] = _merged(column, [done[part] for part in parts], index)
                if parts and column[0].op != "load":
                    operations += len(column)
                    distinct.update(column)
                if operations > _MOST_REPEATED * len(distinct) + _LEAST_SAVED * len(terms):
                    return None
        is_worth = _LEAST_SAVED <= operations <= _MOST_REPEATED * len(distinct)
        return sum_over(done[terms], index) if is_worth else None

    def _parts(self, column: Column) -> list[Column]:
        """The columns that this one is made from."""
        if column.count(column[0]) == len(column):
            return []
        if any(node.op == "neg" for node in column):
            return [tuple(map(_unsigned, column))]
        if column[0] not in self._operands:
            return []
        return list(zip(*map(self._operands.__getitem__, column), strict=True))


def _merged(column: Column, parts: list[Node], index: Node) -> Node:
    """The node that is each of a column in turn, from such nodes for its parts."""
    node = column[0]
    if not parts:
        return node if column.count(node) == len(column) else pick(index, column)
    signs = [_MINUS_ONE if each.op == "neg" else ONE for each in column]
    if _MINUS_ONE in signs:
        return pick(index, signs) * parts[0] if ONE in signs else -parts[0]
    if node.op == "load":
        parts = [_as_index(part, index) for part in parts]
    return with_args(node, tuple(parts))


_MINUS_ONE = const(-1)


def _unsigned(node: Node) -> Node:
    return node.args[0] if node.op == "neg" else node


def _is_opaque(node: Node) -> bool:
    """Whether a node is like no other: a leaf, a function of a matrix, or what was rolled."""
    is_rolled = node.op == "sum" and str(node.attr[0].attr[1]).startswith(_LEVEL)
    return is_rolled or not node.args or node.op == "pick" or node.operation.rank == 2


def _as_index(node: Node, index: Node) -> Node:
    is_listed = node.op == "pick" and all(map(is_integer, options_of(node)))
    return (is_listed and progression([int(n.attr) for n in node.attr], index)) or node


def progression(numbers: Sequence[int], index: Node) -> Node | None:
    """Whole numbers as a formula in their index, if they are evenly spaced."""
    start, step = numbers[0], numbers[1] - numbers[0]
    is_even = all(number == start + step * k for k, number in enumerate(numbers))
    return start + step * index if is_even else None


def scalar_runs(params: Sequence[Array]) -> Mapping[str, int]:
    """For each parameter that is one number, how many arrays precede it: its run's number."""
    runs, count = {}, 0
    for param in params:
        count += bool(param.shape)
        if not param.shape:
            runs[param.name] = count
    return runs


def _may_differ(constant: Node, user: Node) -> bool:
    """Rules look for a sum with 1, and a small power is computed by products."""
    size = abs(as_float(constant.attr))
    if user.op == "pow" and constant is user.args[1]:
        return size < math.inf and (size > _MOST_MULTIPLIED_POWER or not (2 * size).is_integer())
    is_free = user.op in _OF_ANY_NUMBERS or user.op == "pow" or len(user.args) == 1
    return is_free and size < math.inf and not (user.op == "add" and size == 1)


def is_plain(node: Node) -> bool:
    """Whether its operands may be rearranged. One with loops of its own may rely on their form."""
    operation = node.operation
    if isinstance(operation, Reduction) or node.type == MATRIX or operation.rank == 2:
        return True
    return not (operation.binds or operation.lower or operation.iterates)
