"""A system of differential equations, and the node that is one of its states at a time.

A system is closed: it reads only the time, its states and its inputs. What stands for the inputs
are operands of the node, so every pass treats the node as it does any function. A derivative of
the node is another such node, of the sensitivity equations, and can be differentiated again.
"""

import bisect
import functools
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from symgd.compiler.graph.build import axes_for, extent, load
from symgd.compiler.graph.describe import describe
from symgd.compiler.graph.families.matrices import Matrix
from symgd.compiler.graph.linear import accumulate, times, total
from symgd.compiler.graph.node import ZERO, Array, Node, make
from symgd.compiler.graph.operations import MATRIX, Operation, register
from symgd.compiler.graph.variables import holds_variable
from symgd.compiler.graph.walk import arrays_in, rewrite, substitute, topological
from symgd.errors import SymgdError

TIME = load(Array("#time"))
STATE = "#state "  # begins the name of each state's array
_SHOWN_DEPTH = 9  # of an equation in a report, past which it is cut off


class Jump(NamedTuple):
    """`state(time) += amount`, once for each value of `axes`. The amount has the state's too."""

    state: int
    time: Node
    amount: Node
    axes: tuple[Node, ...]


@dataclass(frozen=True)
class System:
    """Equations in `TIME`, the `states` and the `inputs`.

    Attributes
    ----------
    rates, initial : each state's slope in time and its value at `start`, over `axes_for` its shape.
    accuracy : the relative error that a solve may have.
    """

    states: tuple[Array, ...]
    inputs: tuple[Array, ...]
    rates: tuple[Node, ...]
    initial: tuple[Node, ...]
    start: Node
    jumps: tuple[Jump, ...]
    accuracy: float

    @property
    def roots(self) -> list[Node]:
        """All of its expressions."""
        jumps = (node for jump in self.jumps for node in (jump.time, jump.amount, *jump.axes))
        return [*self.rates, *self.initial, self.start, *jumps]

    @functools.cached_property
    def name(self) -> str:
        """A text that is the same for equal systems in every process, to order nodes by."""
        return f"{[root.digest for root in self.roots]} {self.accuracy}"

    @functools.cached_property
    def lengths(self) -> list[Node]:
        """The lengths of its arrays and sums."""
        inside = (n for node in topological(self.roots) for n in node.operation.lengths(node))
        shapes = (length for array in (*self.states, *self.inputs) for length in array.shape)
        return list(dict.fromkeys([*inside, *shapes]))

    def label(self, state: int) -> str:
        """A state's name as it was typed."""
        return self.states[state].name.removeprefix(STATE)


class Component(NamedTuple):
    """A state, differentiated in some inputs (by number, rising), and `in_time` times in time."""

    system: System
    state: int
    wrt: tuple[int, ...] = ()
    in_time: int = 0

    @property
    def shape(self) -> tuple[Node, ...]:
        """That of the state, followed by that of each input."""
        arrays = [self.system.states[self.state], *(self.system.inputs[k] for k in self.wrt)]
        return tuple(length for array in arrays for length in array.shape)


def solution(component: Component, time: Node, inputs: Iterable[Node], *indices: Node) -> Node:
    """An entry of a component at a time. An input that is an array is given by `input_array`."""
    return make("state", (time, *inputs, *indices), component)


def input_array(entry: Node, axes: Sequence[Node]) -> Node:
    """An expression at all values of some of its axes."""
    return make("array", (entry,), tuple(axes)) if axes else entry


def operands_of(node: Node) -> tuple[Node, tuple[Node, ...], tuple[Node, ...]]:
    """The time, the inputs and the indices of a `solution`."""
    count = 1 + len(node.attr.system.inputs)
    return node.args[0], node.args[1:count], node.args[count:]


def statements(roots: Iterable[Node]) -> list[str]:
    """The equations of the states under some roots, as they might have been typed."""
    states = (node for node in topological(roots) if node.op == "state")
    systems = dict.fromkeys((node.attr.system, operands_of(node)[1]) for node in states)
    return [line for system, inputs in systems for line in _statements(system, inputs)]


def _statements(system: System, inputs: Sequence[Node]) -> Iterator[str]:
    given = dict(zip(system.inputs, inputs, strict=True))

    def named(node: Node) -> Node | None:
        if node.op != "load":
            return None
        if (value := given.get(node.attr)) and node.args:
            return substitute(value.args[0], dict(zip(value.attr, node.args, strict=True)))
        name = "t" if node is TIME else node.attr.name.removeprefix(STATE)
        return value or load(Array(name, node.attr.shape), *node.args)

    def text(node: Node) -> str:
        return describe(rewrite([node], named)[0], _SHOWN_DEPTH)

    entries = [text(load(state, *axes_for(state.shape))) for state in system.states]
    for entry, rate, initial in zip(entries, system.rates, system.initial, strict=True):
        yield f"d{entry}/dt = {text(rate)}; {entry}({text(system.start)}) = {text(initial)}"
    for jump in system.jumps:
        yield f"{entries[jump.state]}({text(jump.time)}) += {text(jump.amount)}"


def _sensitivity(node: Node, number: int, *entry: Node) -> Node:
    """The slope in one entry of an input."""
    component, (time, inputs, indices) = node.attr, operands_of(node)
    place = bisect.bisect(component.wrt, number)
    before, after = component.wrt[:place], component.wrt[place:]
    split = len(component._replace(wrt=before).shape)
    derived = component._replace(wrt=(*before, number, *after))
    return solution(derived, time, inputs, *indices[:split], *entry, *indices[split:])


class State(Operation):
    """The operation of a `solution`. `loops/equations` writes the loops that compute it."""

    iterates = True

    def lengths(self, node: Node) -> list[Node]:
        return list(node.attr.system.lengths)

    def indexed_lengths(self, node: Node) -> list[tuple[Node, Node]]:
        return list(zip(operands_of(node)[2], node.attr.shape, strict=True))

    def value(self, node: Node, run: Any) -> Any:
        from symgd.runtime.solves import interpreted  # only a kernel can solve

        return interpreted(node, run)

    def precise_value(self, node: Node, run: Any) -> Any:
        return run.in_floats(node)

    def failure(self, node: Node, run: Any) -> str:
        from symgd.runtime.solves import failure

        return failure(node, run)

    def partials(self, node: Node, active: Collection[Node]) -> Sequence[Node | None]:
        _refuse_moving_jumps(node, active)
        in_time = make("state", node.args, node.attr._replace(in_time=node.attr.in_time + 1))
        _, inputs, indices = operands_of(node)
        slopes = (ZERO if x.op == "array" else _sensitivity(node, k) for k, x in enumerate(inputs))
        return in_time, *slopes, *[None] * len(indices)

    def pull_back(self, node: Node, adjoint: Node, sweep: Any) -> None:
        sweep.chain(node, adjoint)
        for number, array in _arrays(node, sweep.active):
            entry = axes_for(map(extent, array.attr), node.axes | adjoint.axes | sweep.kept)
            share = times(adjoint, _sensitivity(node, number, *entry))
            share = total(share, node.axes - array.axes - sweep.kept)
            sweep.give(array, substitute(share, dict(zip(entry, array.attr, strict=True))))

    def push_forward(self, node: Node, sweep: Any) -> Any:
        result = sweep.chain(node)
        for number, array in _arrays(node, sweep.active):
            for entry, value in sweep.tangents[array].items():
                at = axes_for(map(extent, array.attr), node.axes | entry.axes | value.axes)
                renaming = dict(zip(array.attr, at, strict=True))
                entry, value = (substitute(part, renaming, sweep.memo) for part in (entry, value))
                value = times(value, _sensitivity(node, number, *at))
                for index in at:
                    entry, value = sweep.close(entry, value, index)
                accumulate(result, entry, value)
        return result

    def label(self, node: Node) -> str:
        return str(node.attr.system.label(node.attr.state))

    def text(self, node: Node, depth: int, context: int) -> str:
        component, (time, inputs, indices) = node.attr, operands_of(node)
        name, bracket, entry = self.label(node).partition("[")
        own = indices[: len(component.system.states[component.state].shape)]
        picked = f"[{', '.join(describe(index, 2) for index in own)}]" if own else bracket + entry
        name += "'" * component.in_time
        typed = f"{name}({describe(time, depth - 1)}){picked}"
        wrt = ", ".join(describe(inputs[number], 2) for number in component.wrt)
        return f"diff({typed}, {wrt})" if wrt else typed

    def spell(self, node: Node, speller: Any, *operands: Any) -> Any:
        component, (_, inputs, _) = node.attr, operands_of(node)
        name = self.label(node) + "'" * component.in_time
        name += "".join(f"_{{{describe(inputs[number], 2)}}}" for number in component.wrt)
        return speller.state(name, operands[0], *operands[1 + len(inputs) :])


class _Array(Matrix):
    def spell(self, node: Node, speller: Any, *operands: Any) -> Any:
        return operands[0]


def _refuse_moving_jumps(node: Node, active: Collection[Node]) -> None:
    """An integral over time does not know where its integrand jumps, so it would lose a term."""
    (time, inputs, _), system = operands_of(node), node.attr.system
    if holds_variable(time):
        is_shifted = bool(system.jumps) and any(
            part.op == "load" and part in active for part in topological([time])
        )
        timing = arrays_in(jump.time for jump in system.jumps)
        moved = (x for array, x in zip(system.inputs, inputs, strict=True) if array.name in timing)
        if any(x in active for x in (*moved, *[time] * is_shifted)):
            raise SymgdError(
                f"{describe(node)} jumps at a time that the parameters move, which an integral or "
                "a root cannot follow. For an integral, add a state whose rate is the integrand."
            )


def _arrays(node: Node, active: Collection[Node]) -> list[tuple[int, Node]]:
    inputs = enumerate(operands_of(node)[1])
    return [(number, each) for number, each in inputs if each.op == "array" and each in active]


register(
    State("state"),
    _Array(
        "array", type=MATRIX, binds=True, lower=lambda code, node, entry: entry, finite=True,
        exact=True, transparent=True,
    ),
)  # fmt: skip
