"""All the expressions that a solve needs, for the states and some of their derivatives."""

import functools
from collections.abc import Collection, Sequence

from symgd.compiler.differentiate import forward
from symgd.compiler.differentiate.partials import active_nodes
from symgd.compiler.differentiate.terms import Layout, Place
from symgd.compiler.graph.algebra import tidy_index
from symgd.compiler.graph.build import (
    add_all,
    axes_for,
    call,
    eq,
    load,
    ne,
    select,
    sum_over,
    when,
    with_args,
)
from symgd.compiler.graph.equations import TIME, System
from symgd.compiler.graph.linear import plus, times, total, unguarded
from symgd.compiler.graph.node import ONE, ZERO, Array, Node, is_integer
from symgd.compiler.graph.operations import REAL
from symgd.compiler.graph.walk import dependents, topological
from symgd.compiler.loops.cost import is_routine
from symgd.compiler.loops.equations.sensitivities import (
    Order,
    Reader,
    Sensitivities,
    Table,
    entries_of,
    reading,
)
from symgd.compiler.loops.equations.switches import Switch, Switches
from symgd.compiler.stabilise import stabilise

FIRED = load(Array("#fired"))  # the serial number of the switch whose event it is
ROUNDING = 2.0**-52
_NOISE = 16 * ROUNDING  # of an error estimate, as a share of the terms of a rate
Entries = list[tuple[Node, Node]]  # positions in the flat vector, each with its expression


@functools.lru_cache(maxsize=32)
def _smooth(system: System) -> tuple[list[Array], list[Node], list[Switch]]:
    """The states, their stable rates in terms of modes, and the switches.

    A watched level that holds the time becomes the rate of one more state. Steps are then short
    enough to follow it, even where the other states are at rest.
    """
    switches, states = Switches({state.name for state in system.states}), list(system.states)
    rates = switches.held(system.rates)
    for switch in switches.found:
        if switch.due is None and TIME in topological([switch.level]):
            states.append(Array(f"#level {len(states)}", switch.mode.attr.shape))
            rates.append(entries_of(switch.level, switch.mode.args)(*axes_for(states[-1].shape)))
    for jump in system.jumps:
        switches.add_jump(jump)
    return states, stabilise(rates)[0], switches.found


class Augmented:
    """A system with its sensitivities, as one flat vector.

    The vector is made of columns, one for each entry of each derivative. Each has an entry for
    every state, and their equations all have the states' own Jacobian.

    Attributes
    ----------
    height, width : the length of a column, and the number of columns.
    """

    def __init__(self, system: System, orders: Sequence[Order]) -> None:
        self.system, (states, rates, self.switches) = system, _smooth(system)
        self.blocks = Sensitivities(states, system.inputs, rates, orders)
        self._rows = Layout([state.shape for state in states])
        shapes = [tuple(n for k in order for n in system.inputs[k].shape) for order in orders]
        self._columns, self._serials = (
            Layout(shapes),
            Layout([s.mode.attr.shape for s in self.switches]),
        )
        self.height, self.width = self._rows.size, self._columns.size

    def position(self, state: int, order: Order, *indices: Node) -> Node:
        """Where an entry of a derivative lies in the flat vector."""
        rank = len(self.blocks.states[state].shape)
        column = self._columns.position(Place(self.blocks.orders.index(order), indices[rank:]))
        return column * self.height + self._rows.position(Place(state, indices[:rank]))

    def readers(self, vector: Reader) -> dict[str, Reader]:
        """Read all the states from a flat vector."""

        def reader(state: int, order: Order) -> Reader:
            return lambda *indices: vector(self.position(state, order, *indices))

        return {name: reader(*block) for name, block in self.blocks.blocks.items()}

    def _entries(self, table: Table) -> Entries:
        return [
            (self.position(state, order, *self.blocks.axes(state, order)), table[order][state])
            for state, order in self.blocks.blocks.values()
        ]

    @functools.cached_property
    def rates(self) -> Entries:
        """The slopes in time."""
        rates, names = self.blocks.rates, self.blocks.blocks
        if self.has_edge:
            rates = {k: _with_strong_zeros(x, names) if k else x for k, x in rates.items()}
        return self._entries(rates)

    @functools.cached_property
    def has_edge(self) -> bool:
        """Whether a rate's domain may end where a state is 0, as that of a Hill function does."""
        moved = dependents(self.system.rates, self.blocks.blocks)
        return any(
            (node.op == "pow" and node.args[0] in moved and not is_integer(node.args[1]))
            or node.op == "log"
            for node in moved
        )

    def noise(self, floors: Reader) -> Entries:
        """How far each rate may be moved by errors in what it reads.

        For a state that is rounding. A sensitivity also feels the error that the states are
        allowed, which may be all there is of it; and the `floors` under the errors of lower ones.
        """
        blocks, floor_of = self.blocks.blocks, self.readers(floors)

        def error(order: Order, entry: Node) -> Node:
            if entry is TIME or not order:
                return _NOISE * _size(entry)
            is_lower = blocks[entry.attr.name][1] not in ((), order)
            floor = floor_of[entry.attr.name](*entry.args) if is_lower else ZERO
            return self.system.accuracy * _size(entry) + floor

        names, rates = {*blocks, TIME.attr.name}, self.blocks.rates
        return self._entries(
            {k: _error_bounds(rates[k], names, functools.partial(error, k)) for k in rates}
        )

    @property
    def jacobian(self) -> list[tuple[Node, Node, Node]]:
        """The terms (row, column, value) of the slope of the states' rates in the states."""
        numbers = {state.name: number for number, state in enumerate(self.blocks.states)}
        axes = [self.blocks.axes(number, ()) for number in numbers.values()]
        level = forward.free_level([index for own in axes for index in own])
        return [
            (
                self.position(row, (), *axes[row]),
                self.position(numbers[at.attr.name], (), *at.args),
                x,
            )
            for row, slopes in enumerate(forward.jacobian(self.blocks.rates[()], numbers, level))
            for at, x in slopes.items()
        ]

    @property
    def may_pulse(self) -> bool:
        """Whether a rate may be level for long, and then rise by itself for a short time."""
        rates = self.blocks.rates[()]
        return any(
            (is_routine(node) or node.op == "div") and node.op not in ("sin", "cos")
            for node in dependents(rates, {TIME.attr.name}) - dependents(rates, self.blocks.blocks)
        )

    def serial(self, number: int) -> Node:
        """A number for each entry of a switch, which no other has."""
        return self._serials.position(Place(number, self.switches[number].mode.args))

    @property
    def _initial(self) -> list[Node]:
        levels = len(self.blocks.states) - len(self.system.states)
        return [*self.system.initial, *[ZERO] * levels]

    @property
    def first_states(self) -> Entries:
        """The vector at the start, once the modes are set."""
        return self._entries(self.blocks.across(self._initial, TIME - self.system.start, {}))

    @property
    def first_modes(self) -> list[Node]:
        """The modes at the start."""
        return self.live_modes(self.blocks.readers({(): self._initial}))

    def live_modes(self, readers: dict[str, Reader], held: Node | None = None) -> list[Node]:
        """What the modes stand for. With `held`, only the watched ones, and only where it fails."""
        found, readers = [], dict(readers)
        for switch in self.switches:
            (value,) = reading([switch.value], readers)
            if held is not None:
                value = switch.mode if switch.due else select(held, switch.mode, value)
            readers[switch.mode.attr.name] = entries_of(value, switch.mode.args)
            found.append(value)
        return found

    def _fires(self, number: int) -> Node:
        return eq(self.serial(number), FIRED)

    @functools.cached_property
    def _jumped(self) -> list[Node]:
        states = [load(s, *self.blocks.axes(k, ())) for k, s in enumerate(self.blocks.states)]
        for number, switch in enumerate(self.switches):
            if jump := switch.jump:
                states[jump.state] += sum_over(when(self._fires(number), jump.amount), *jump.axes)
        return states

    @property
    def next_modes(self) -> list[Node]:
        """The modes after an event: that which fires, and any whose level the event moves."""
        found, readers = [], self.blocks.readers({(): self._jumped})
        for number, switch in enumerate(self.switches):
            level, value = reading([switch.level, switch.value], readers)
            is_moved = level is not switch.level and not switch.jump
            kept = select(ne(level, switch.level), value, switch.mode) if is_moved else switch.mode
            found.append(select(self._fires(number), switch.changed, kept))
            readers[switch.mode.attr.name] = entries_of(found[-1], switch.mode.args)
        return found

    def next_states(self, modes: dict[str, Reader]) -> Entries:
        """The vector after an event, given the modes after it. Those that stay are left out."""
        level = ZERO
        for number, switch in enumerate(self.switches):
            level = plus(level, total(when(self._fires(number), switch.level), switch.mode.args))
        table = self.blocks.across(self._jumped, level, modes)
        blocks = self.blocks.blocks.values()
        before = (load(self.blocks.array(*block), *self.blocks.axes(*block)) for block in blocks)
        return [e for e, old in zip(self._entries(table), before, strict=True) if e[1] is not old]

    @property
    def length(self) -> Node:
        """The length of the flat vector."""
        return tidy_index(self.height * self.width)


def _error_bounds(roots: Sequence[Node], names: Collection[str], error: Reader) -> list[Node]:
    """The chain rule in absolute values, from an error in each entry of the named symbols."""
    bounds: dict[Node, Node] = {}
    for node in active_nodes(roots, names):
        slopes = zip(node.args, node.operation.partials(node, bounds), strict=False)
        passed = [times(_size(slope), bounds[x]) for x, slope in slopes if slope and x in bounds]
        if node.op == "load":
            bounds[node] = error(node)
        elif passed:
            bounds[node] = sum_over(add_all(passed), *node.operation.bound_axes(node))
        else:  # it has no plain slopes, as an integral or a function of a matrix has not
            bounds[node] = _NOISE * _size(node) if node.type == REAL else ZERO
    return [bounds.get(root, ZERO) for root in roots]


def _with_strong_zeros(roots: Sequence[Node], names: Collection[str]) -> list[Node]:
    """Make a product 0 where a factor among the named symbols is, even if another is infinite."""
    done: dict[Node, Node] = {}
    for node in topological(roots):
        operands = [done[arg] for arg in node.args]
        match node.op, operands:
            case "load", _ if node.attr.name in names:
                done[node] = when(ne(node, 0), node)
            case "mul", [a, b]:
                done[node] = times(a, b)
            case "add", [a, b]:
                done[node] = plus(a, b)
            case "neg", [a]:
                done[node] = times(a, -ONE)
            case "when" | "select" | "sum", _:
                done[node] = with_args(node, tuple(operands))
            case "div", [a, _]:
                guard, value = unguarded(a)
                done[node] = when(guard, value / node.args[1])
            case _:
                done[node] = node
    return [done[root] for root in roots]


def _size(node: Node) -> Node:
    if node.op == "when":
        return when(node.args[0], _size(node.args[1]))
    return (node if node.attr >= 0 else -node) if node.op == "const" else call("abs", node)
