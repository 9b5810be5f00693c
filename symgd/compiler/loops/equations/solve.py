"""Gather the states of each system into one solve, and run that for each row and time."""

import functools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

from symgd.compiler.graph.build import (
    ROW,
    add_all,
    axis,
    both,
    either,
    eq,
    extent,
    in_order,
    indicator,
    le,
    load,
    lt,
    ne,
    select,
    sum_over,
    when,
)
from symgd.compiler.graph.equations import TIME, Component, System, operands_of, solution
from symgd.compiler.graph.node import ONE, ZERO, Node, const, make
from symgd.compiler.graph.operations import MATRIX, Operation, register
from symgd.compiler.graph.variables import holds_variable
from symgd.compiler.graph.walk import arrays_in, replace, rewrite, substitute, topological
from symgd.compiler.loops.equations.augmented import Augmented
from symgd.compiler.loops.equations.sensitivities import (
    Order,
    Reader,
    Sensitivities,
    entries_of,
    reading,
    with_lower_orders,
)
from symgd.compiler.loops.equations.sequential import Sequential
from symgd.compiler.loops.equations.trajectory import Trajectory
from symgd.compiler.loops.form import Buffer, capacity

_OWN_LOOPS = (axis(ONE, "solve"),)  # a node that binds an axis is lowered on its own
_STEPS_PER_ROW = {False: Fraction(1, 16), True: Fraction(1)}  # by whether the inputs vary by row
REPORT = ("status", "time", "state", "rate")  # of a solve that has ended


@dataclass(frozen=True)
class Plan:
    """What one solve computes.

    Attributes
    ----------
    varying : for each input, whether it may change while the function runs.
    reports : whether it gives the vectors of `REPORT`, in place of one for each time.
    """

    system: System
    orders: tuple[Order, ...]
    varying: tuple[bool, ...]
    reports: bool = False

    @property
    def name(self) -> str:
        """Its part in the digest of a node."""
        return f"{self.system.name} {self.orders} {self.reports}"

    @functools.cached_property
    def augmented(self) -> Augmented:
        """Its expressions."""
        return Augmented(self.system, self.orders)


def gathered(roots: Sequence[Node]) -> list[Node]:
    """The roots, with entries of solves in place of states. Inner solves go first.

    A state at the variable of an integral or a root is left for when that loop is written.
    """
    roots = rewrite(roots, _without_time_derivative)
    while groups := _ready(roots):
        roots = replace(roots, dict(pair for nodes in groups for pair in _solved(nodes)))
    return roots


def _ready(roots: Sequence[Node]) -> list[list[Node]]:
    """The states that need no other, grouped by the solve that they can share."""
    groups, waiting = defaultdict[Any, list[Node]](list), set[Node]()
    for node in topological(roots):
        if not waiting.isdisjoint(node.args):
            waiting.add(node)
        elif node.op == "state" and not holds_variable(node):
            waiting.add(node)
            time, inputs, _ = operands_of(node)
            groups[node.attr.system, inputs, time.axes].append(node)
    return list(groups.values())


def solve_of(nodes: Sequence[Node], times: Sequence[Node], reports: bool = False) -> Node:
    """The solve that some states of one system need."""
    system, inputs = nodes[0].attr.system, operands_of(nodes[0])[1]
    orders = with_lower_orders([node.attr.wrt for node in nodes])
    plan = Plan(system, orders, tuple(map(_may_change, inputs)), reports)
    return make("solve", (make("plan", attr=plan), *inputs, *times), _OWN_LOOPS)


def entry_of(solve: Node, number: int, component: Component, *indices: Node) -> Node:
    """An entry of a component, in one of the vectors that a solve gives."""
    return make("solved", (solve, *indices), (number, component.state, component.wrt))


def _solved(nodes: Sequence[Node]) -> Iterator[tuple[Node, Node]]:
    times = list(dict.fromkeys(node.args[0] for node in nodes))
    solve = solve_of(nodes, times)
    for node in nodes:
        yield node, entry_of(solve, times.index(node.args[0]), node.attr, *operands_of(node)[2])


def _may_change(value: Node) -> bool:
    """A buffer may be the variable of a loop around the solve."""
    return bool(value.axes) or any(isinstance(a, Buffer) for a in arrays_in([value]).values())


def _without_time_derivative(node: Node) -> Node | None:
    """The equations themselves give a slope in time, from the states at that time."""
    if node.op != "state" or not node.attr.in_time:
        return None
    (system, state, wrt, in_time), (time, inputs, indices) = node.attr, operands_of(node)
    blocks = Sensitivities(system.states, system.inputs, system.rates, with_lower_orders([wrt]))
    slope = blocks.rates[wrt][state]
    for _ in range(in_time - 1):
        (slope,) = blocks.in_time([slope])
    # Axes stand in for the operands at first, so that no sum in the slope captures one of theirs.
    outer = [axis(ONE, f"operand#{k}") for k in range(len(node.args) - len(indices))]
    readers: dict[str, Reader] = {TIME.attr.name: lambda: outer[0]}
    for name, block in blocks.blocks.items():
        readers[name] = functools.partial(solution, Component(system, *block), outer[0], outer[1:])
    for array, value, stand_in in zip(system.inputs, inputs, outer[1:], strict=True):
        own = (value.args[0], value.attr) if array.shape else (stand_in, ())
        readers[array.name] = entries_of(*own)
    axes = (*outer, *blocks.axes(state, wrt))
    return entries_of(reading([slope], readers)[0], axes)(time, *inputs, *indices)


class _Solve:
    """Writes a solve at every point of its node's axes. Its readers call it for their entries."""

    def __init__(self, lowering: Any, node: Node, plan: Node, *operands: Node) -> None:
        self.plan: Plan = plan.attr
        self.code = code = Sequential(lowering)
        count, system = len(self.plan.varying), self.plan.augmented
        self.inputs: dict[str, Reader] = {
            array.name: functools.partial(load, code.array(*array.shape, first=0.0))
            for array in self.plan.system.inputs
        }
        self.trajectory = Trajectory(code, system, self.inputs)
        self.axes = in_order(node.axes if lowering.in_blocks else node.axes - {ROW})[::-1]
        self.times = operands[count:]
        vectors = len(REPORT) if self.plan.reports else len(self.times)
        self.result = code.array(vectors, system.length, *map(capacity, self.axes))
        given = zip(self.inputs.values(), node.args[1:], operands, strict=False)
        self.given = [(own(*(x.attr if x.op == "array" else ())), at) for own, x, at in given]
        self.turns = _STEPS_PER_ROW[any(self.plan.varying)]
        with self._points() as point:
            self._at(point)

    def __call__(self, node: Node, *indices: Node) -> Node:
        number, state, order = node.attr
        position = self.plan.augmented.position(state, order, *indices)
        return load(self.result, const(number), position, *self.axes)

    @contextmanager
    def _points(self) -> Iterator[dict[Node, Node]]:
        """Loops over the axes, the rows outermost. It gives the index of each."""
        code, point = self.code, dict[Node, Node]()
        with ExitStack() as loops:
            for index in reversed(self.axes):
                if index is ROW:
                    point[index] = loops.enter_context(self._rows())
                else:
                    point[index] = load(code.counter())
                    loops.enter_context(code.counting(point[index].attr, extent(index)))
            yield point

    @contextmanager
    def _rows(self) -> Iterator[Node]:
        code, row, rows = self.code, self.code.variable(), self.code.variable()
        code.total({rows: ONE}, [ROW])
        code.set({row: 0})
        with code.repeating(lt(row, rows)):
            yield row
            code.set({row: row + 1})

    def _at(self, point: dict[Node, Node]) -> None:
        """Solve for each time at one point, from the start if the inputs have changed."""
        code, trajectory, forgotten = self.code, self.trajectory, self.trajectory.forgotten
        # An array's own axis may have the name of the times' axis, and is not fixed by the point.
        given = [
            (own, substitute(value, {index: point[index] for index in point.keys() - own.axes}))
            for own, value in self.given
        ]
        changes = (
            _differences(*pair) for pair, may in zip(given, self.plan.varying, strict=True) if may
        )
        if (changed := add_all(changes)) is not ZERO:  # no time is then remembered
            count = code.variable()
            code.compute([(count, changed)])
            code.set({forgotten: select(eq(count, 0), forgotten, math.inf)})
        time, number = code.variable(), load(code.counter())
        with code.counting(number.attr, len(self.times)):
            picked = (when(eq(number, k), substitute(x, point)) for k, x in enumerate(self.times))
            value = add_all(picked) if self.times[1:] else substitute(self.times[0], point)
            code.set({time: select(lt(value, math.inf), value, math.nan)})
            with code.only_if(either(le(time, forgotten), eq(forgotten, math.inf))):
                code.compute(given)
                trajectory.begin()
            trajectory.advance(time, self.turns)
            self._give(time, number, [point[index] for index in self.axes])

    def _give(self, time: Node, number: Node, point: list[Node]) -> None:
        trajectory, steps = self.trajectory, self.trajectory.steps
        entry = axis(self.plan.augmented.length, "entry")
        if self.plan.reports:
            parts = trajectory.status, steps.time, steps.state(entry), steps.row(1, entry)
            vectors = {const(k): part for k, part in enumerate(parts)}
        else:
            trajectory.look_up(time)
            vectors = {number: load(steps.stage, entry)}
        self.code.each({load(self.result, k, entry, *point): x for k, x in vectors.items()})


def _differences(held: Node, value: Node) -> Node:
    """How many entries differ. NaN does not differ from NaN."""
    differs = both(ne(held, value), either(eq(held, held), eq(value, value)))
    return sum_over(indicator(differs), *held.args)


register(
    Operation("plan", type=MATRIX),
    Operation("solve", type=MATRIX, binds=True, lower=_Solve),
    Operation("solved", lower=lambda code, node, solve, *indices: solve(node, *indices)),
)
