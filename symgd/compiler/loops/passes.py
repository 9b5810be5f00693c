"""Divide the work into passes over the rows, where a row needs what other rows give.

A sum over a group is gathered into a table in one pass, and read from it in later ones. A step from
row to row is made in a pass of its own direction, and kept for all rows if a later pass needs it.
Anything else is computed again in each pass that needs it, which costs less than keeping it.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import NamedTuple, cast

from symgd.compiler.graph.build import (
    ROW,
    ROW_COUNT,
    axis,
    call,
    eq,
    extent,
    in_order,
    indicator,
    load,
    lt,
    ne,
    when,
    with_args,
)
from symgd.compiler.graph.families.links import count_of
from symgd.compiler.graph.families.reductions import SUM, Reduction
from symgd.compiler.graph.links import equations
from symgd.compiler.graph.links.equations import Link, opened, state_names
from symgd.compiler.graph.links.knots import tied, untied
from symgd.compiler.graph.node import ONE, ZERO, Node, make
from symgd.compiler.graph.operations import OPERATIONS, Statements
from symgd.compiler.graph.walk import substitute, topological
from symgd.compiler.loops.form import ROWS_BEFORE, Buffer, Fill, Rank
from symgd.compiler.loops.outputs import Output
from symgd.compiler.loops.signature import numbers_of

_MAXIMUM = cast(Reduction, OPERATIONS["maximum"])
NewBuffer = Callable[[tuple[Node, ...]], Buffer]


class Running(NamedTuple):
    """A table by rank, to be accumulated in order. Each is a load whose first index is the rank.

    `groups` and `shifts` hold each rank's group and shift, if there are any.
    """

    table: Node
    fold: Reduction
    backwards: bool
    groups: Node | None
    shifts: Node | None

    def write(self, code: Statements) -> None:
        """Write the loop."""
        steps = self.table.attr.shape[0] - 1
        lower = axis(steps, "rank")
        if self.shifts:
            decay = code.keep(call("exp", _at(self.shifts, lower) - _at(self.shifts, lower + 1)))
        with code.in_order(steps) as step:
            rank = steps - 1 - step if self.backwards else step
            source, target = (rank + 1, rank) if self.backwards else (rank, rank + 1)
            carried, own = _at(self.table, source), _at(self.table, target)
            if self.shifts:
                carried = when(ne(carried, 0), carried * substitute(decay, {lower: rank}))
            total = call(self.fold.combine, own, carried)
            if self.groups:
                is_same = eq(_at(self.groups, source), _at(self.groups, target))
                total = call("select", is_same, total, own)
            code.assign({own: total})


def _at(entry: Node, first: Node) -> Node:
    return load(entry.attr, first, *entry.args[1:])


@dataclass
class Stage:
    """One pass, with the tables to set before it and those to accumulate or rank after it."""

    outputs: list[Output] = field(default_factory=list)
    backwards: bool = False
    fills: list[Fill] = field(default_factory=list)
    running: list[Running] = field(default_factory=list)
    ranks: list[Rank] = field(default_factory=list)


def passes(outputs: Sequence[Output], buffer: NewBuffer, numbers_groups: bool) -> list[Stage]:
    """The passes that write some outputs.

    Parameters
    ----------
    buffer : gives new memory of a shape.
    numbers_groups : whether they must number the groups too, as no runtime has done so.
    """
    roots = _roots(outputs)
    groupings = _outer_groupings(roots)
    if not groupings:
        return [Stage(list(outputs))]
    first: list[Stage] = []
    columns: dict[Node, Node] = {}
    for array, groups in (pair for each in groupings for pair in numbers_of(each).items()):
        if groups not in columns:
            own = numbers_groups and _numbered(groups.args[1:], first, buffer)
            columns[groups] = own or load(array, ROW)
    roots = tied(*untied(_with_columns(roots, columns)), merged=True)
    return first + _Planner(roots, buffer).stages(_with_roots(outputs, roots))


def _outer_groupings(roots: Sequence[Node]) -> list[Node]:
    """The groupings, but for those that only the keys of others need."""
    return [n for n in topological(roots, lambda part: part.op == "groups") if n.op == "groups"]


def _numbered(keys: Sequence[Node], stages: list[Stage], buffer: NewBuffer) -> Node:
    """Add the passes that rank the rows by some keys, of which the first counts most."""

    def ranked(value: Node) -> Node:
        place = load(buffer((ROW_COUNT,)), ROWS_BEFORE + ROW)
        stages.extend(passes([Output(place, value, place.axes, replaces=True)], buffer, True))
        stages[-1].ranks.append(Rank(place.attr, buffer((ROW_COUNT,))))
        return place

    return reduce(lambda a, b: ranked(a * ROW_COUNT + b), map(ranked, keys))


def _roots(outputs: Sequence[Output]) -> list[Node]:
    return [node for output in outputs for node in (output.place, output.value)]


def _with_roots(outputs: Sequence[Output], roots: Sequence[Node]) -> list[Output]:
    return [replace(o, place=roots[2 * k], value=roots[2 * k + 1]) for k, o in enumerate(outputs)]


def _with_columns(roots: Sequence[Node], columns: Mapping[Node, Node]) -> list[Node]:
    """Put the columns of group numbers in place of the keys: the groups', and then the ranks'."""
    done: dict[Node, Node] = {}
    for node in topological(roots, lambda part: part.op == "groups"):
        if node.op == "groups":
            done[node] = make(
                "groups", (ROW, *(columns[own] for own in numbers_of(node).values())), node.attr
            )
        else:
            done[node] = _by_position(node) or with_args(node, tuple(done[a] for a in node.args))
    return [done[root] for root in roots]


def _by_position(node: Node) -> Node | None:
    """Whether a row has one before or after it needs no steps, if all rows are one group."""
    if node.op != "linked" or [groups.args for groups in node.args[0].args] != [(ROW,)]:
        return None
    link, row = node.args[0].attr[1][node.attr], ROWS_BEFORE + ROW
    if link.term is not ONE or link.kind not in equations.STEPS:
        return None
    return indicator(lt(0, row) if link.kind == equations.PREVIOUS else lt(row + 1, ROW_COUNT))


class _Planner:
    """Passes of an even number go forwards, and those of an odd number may go backwards."""

    def __init__(self, roots: Sequence[Node], buffer: NewBuffer) -> None:
        self.buffer, self.first = buffer, dict[Node, int]()  # the first pass that can know a node
        for node in topological(roots):
            first = max((self.first[arg] for arg in node.args), default=0)
            if node.op == "links":
                kind = node.attr[1][0].kind
                is_odd = kind == equations.FOLLOWING
                first += first % 2 != is_odd if kind in equations.STEPS else 1
            self.first[node] = first
        self.plan = [Stage() for _ in range(1 + max(self.first.values()))]
        self.kept: dict[object, Node] = {}

    def stages(self, outputs: list[Output]) -> list[Stage]:
        """The last pass writes the outputs, and each asks earlier ones for what it needs."""
        self.plan[-1].outputs = outputs
        for number, stage in reversed(list(enumerate(self.plan))):
            stage.outputs = _with_roots(stage.outputs, self._within(_roots(stage.outputs), number))
        return [stage for stage in self.plan if stage.outputs]

    def _within(self, roots: Sequence[Node], number: int) -> list[Node]:
        """The roots as one pass computes them."""

        def is_earlier(node: Node) -> bool:
            is_step = node.op == "links" and node.attr[1][0].kind in equations.STEPS
            return node.op == "links" and not (is_step and self.first[node] == number)

        done: dict[Node, Node] = {}
        for node in topological(roots, is_earlier):
            if is_earlier(node):
                continue
            if node.op == "linked" and is_earlier(node.args[0]):
                whole, indices = self._kept(node.args[0], node.attr), node.args[1:]
                axes = node.args[0].attr[1][node.attr].axes
                done[node] = substitute(
                    whole, {a: done[i] for a, i in zip(axes, indices, strict=True)}
                )
            elif node.op == "groups":
                done[node] = node.args[-1]
            else:
                done[node] = with_args(node, tuple(done[arg] for arg in node.args))
            if node.op == "links":
                self.plan[number].backwards = node.attr[1][0].kind == equations.FOLLOWING
        return [done[root] for root in roots]

    def _kept(self, node: Node, position: int) -> Node:
        """A link at its own axes, as a later pass reads it."""
        if (node, position) not in self.kept:
            link, number = node.attr[1][position], self.first[node]
            if link.kind in equations.STEPS:
                value = make("linked", (node, *link.axes), position)
                self.kept[node, position] = self._tape(value, link.axes, self.plan[number])
            else:
                (link,) = opened(node, state_names(node)).values()
                self.kept[node, position] = self._table(link, self.plan[number - 1])
        return self.kept[node, position]

    def _tape(self, value: Node, axes: tuple[Node, ...], stage: Stage) -> Node:
        place = load(self.buffer((*map(extent, axes), ROW_COUNT)), *axes, ROWS_BEFORE + ROW)
        stage.outputs.append(Output(place, value, place.axes, replaces=True))
        return place

    def _table(self, link: Link, stage: Stage) -> Node:
        *columns, numbers = link.groups.args
        fold = _MAXIMUM if link.kind in (equations.MAXIMUM, equations.MAXIMUM_UP_TO) else SUM
        table = self._gathered(link.term, link.axes, numbers, fold, stage)
        if link.groups.attr:
            groups, shifts = (
                None if each in (ROW, ZERO) else self._by_rank(each, numbers, stage)
                for each in (columns[-1], link.shift)
            )
            backwards = link.kind == equations.SUM_FROM
            stage.running.append(Running(table, fold, backwards, groups, shifts))
        return table

    def _by_rank(self, value: Node, numbers: Node, stage: Stage) -> Node:
        """A table of what the rows of one rank share."""
        if (key := (value, numbers, id(stage))) not in self.kept:
            axes = in_order(value.axes - {ROW})
            self.kept[key] = self._gathered(value, axes, numbers, _MAXIMUM, stage)
        return self.kept[key]

    def _gathered(
        self, value: Node, axes: tuple[Node, ...], numbers: Node, fold: Reduction, stage: Stage
    ) -> Node:
        keyed = [] if numbers is ROW else [numbers]
        shape = *(count_of(column.attr) for column in keyed), *map(extent, axes)
        place = load(self.buffer(shape), *keyed, *axes)
        stage.fills.append(Fill(place.attr, fold.neutral))
        stage.outputs.append(Output(place, value, place.axes | {ROW}, fold=fold))
        return place
