"""Close differential equations into a `System`, whichever notation they came in."""

import math
from collections.abc import Iterator, Sequence
from functools import reduce
from typing import NamedTuple

from symgd import limits
from symgd.compiler.graph.build import (
    FALSE,
    TRUE,
    as_number,
    axes_for,
    axis,
    both,
    either,
    in_order,
    le,
    load,
    lt,
    ne,
    negate,
    select,
)
from symgd.compiler.graph.describe import describe
from symgd.compiler.graph.equations import (
    STATE,
    TIME,
    Component,
    Jump,
    System,
    input_array,
    solution,
)
from symgd.compiler.graph.indices import always_inside, clip_indices, indexed_lengths
from symgd.compiler.graph.node import ONE, Array, Node, const
from symgd.compiler.graph.operations import MATRIX, TRUTH
from symgd.compiler.graph.variables import holds_variable, is_continuous
from symgd.compiler.graph.walk import arrays_in, dependents, replace, rewrite, topological
from symgd.compiler.read.relations import Demands, Requirement
from symgd.compiler.read.scope import Scope
from symgd.compiler.read.tensor import ShapeError, Tensor, Tensors, tabulate, whole
from symgd.errors import SymgdError

_MOST_UNROLLED = 8  # entries of a vector state, each of which is then a state of its own
_WHEN = axis(ONE, "time#")  # stands in for a time, whose own axes a sum might capture


class _State(NamedTuple):
    """A state as it was stated: its value, and the symbols that make that up."""

    value: Tensor
    parts: list[Array]


class Equations:
    """The equations of one formula. They are stated, then closed, and then read at times."""

    def __init__(self, arrays: Tensors) -> None:
        self.arrays, self.scope = arrays, arrays.scope
        self._states: dict[str, _State] = {}
        self._rates: dict[Array, Node] = {}
        self._initial: dict[Array, Node] = {}
        self._jumps: list[tuple[Array, Node, Node, tuple[Node, ...]]] = []
        self._start: Node | None = None
        self._closed: tuple[System, list[Node]] | None = None

    def begin(self, name: str, start: Tensor, value: Tensor) -> Tensor:
        """Add a state, with its value at the start. It is returned as the rates read it."""
        if start.rank:
            raise ShapeError("needs one number for the initial time")
        if self._start not in (None, start.node):
            raise SymgdError(
                f"the other states start at {describe(self._start or start.node)}. Give all the "
                "initial values at one time."
            )
        declared, self._start = self.scope.arrays.get(name), as_number(start.node)
        self.scope.variables.add(name)
        shape = declared.shape if declared and declared.shape else value.shape
        if len(shape) == 1 and shape[0].op == "const" and 0 < shape[0].attr <= _MOST_UNROLLED:
            parts = [Array(f"{STATE}{name}[{k}]") for k in range(int(shape[0].attr))]
            state = self.arrays.stack([Tensor(load(part)) for part in parts])
        else:
            parts = [Array(STATE + name, shape)]
            state = whole(parts[0])
        self._states[name] = _State(state, parts)
        self._initial.update(self._by_part(name, value))
        return state

    def add_rate(self, name: str, rate: Tensor) -> None:
        """State a state's slope in time."""
        self._rates.update(self._by_part(name, rate))

    def add_jump(self, name: str, time: Tensor, amount: Tensor) -> None:
        """State a jump, or one at each entry of a vector of times."""
        has_own_axis = amount.rank > self._states[name].value.rank
        if time.rank > 1:
            raise ShapeError("needs a number or a vector for its times")
        if time.rank and has_own_axis:
            self.scope.equal(time.shape[0], amount.shape[0])
        lengths = time.shape or amount.shape[:has_own_axis]
        axes = tuple(axis(length, f"dose#{len(self._jumps)}") for length in lengths)
        if has_own_axis:
            amount = Tensor(
                self.scope.substitute(amount.node, {amount.axes[0]: axes[0]}), amount.axes[1:]
            )
        at = as_number(self.arrays.at(time, *axes[: time.rank]))
        self._jumps += [(part, at, x, axes) for part, x in self._by_part(name, amount).items()]

    def _by_part(self, name: str, value: Tensor) -> dict[Array, Node]:
        """A value in the shape of a state, for each of the state's symbols."""
        state, parts = self._states[name]
        if value.rank > state.rank:
            raise ShapeError(
                f"has more axes than the state {name}, whose shape is that of its initial value"
            )
        spread = self.arrays.elementwise(lambda _, x: as_number(x), state, value)
        if state.rank and not parts[0].shape:
            return {part: self.arrays.at(spread, const(k)) for k, part in enumerate(parts)}
        return {parts[0]: self.arrays.at(spread, *axes_for(parts[0].shape))}

    def close(self) -> None:
        """Make the system. What it reads of the rest of the formula becomes its inputs."""
        assert self._start is not None
        states = list(self._initial)
        if len(states) > limits.STATES:
            raise SymgdError(f"there are more than {limits.STATES:,} states. Use a vector of them.")
        roots = [*map(self._rates.__getitem__, states), *self._initial.values(), self._start]
        roots += [node for _, *nodes, _ in self._jumps for node in nodes]
        inputs = _Inputs(self.scope, {TIME.attr.name, *(state.name for state in states)})
        closed = iter(inputs.closed(roots))
        rates, initial = (tuple(next(closed) for _ in states) for _ in range(2))
        start = next(closed)
        jumps = (Jump(states.index(j[0]), next(closed), next(closed), j[3]) for j in self._jumps)
        parts = tuple(states), tuple(inputs.found.values()), rates, initial, start, tuple(jumps)
        self._closed = System(*parts, self.scope.accuracy), list(inputs.found)
        self.scope.starts[self._closed[0]] = self._start

    def at(self, subject: Tensor, time: Tensor) -> Tensor:
        """An expression in the states, at a time. The axes of an array of times come first."""
        assert self._closed is not None
        system, inputs = self._closed
        components = {array: Component(system, k) for k, array in enumerate(system.states)}

        def solved(node: Node) -> Node | None:
            if node.op == "load" and node.attr in components:
                return solution(components[node.attr], _WHEN, inputs, *node.args)
            return _WHEN if node is TIME else None

        (node,) = rewrite([subject.node], solved)

        def entry(*indices: Node) -> Node:
            when = as_number(self.arrays.at(time, *indices[: time.rank]))
            own = dict(zip(subject.axes, indices[time.rank :], strict=True))
            return self.scope.substitute(node, {_WHEN: when, **own})

        return tabulate((*time.shape, *subject.shape), entry)


def note_equations(roots: Sequence[Node], scope: Scope, demands: Demands) -> None:
    """Refuse a state that is also a parameter, and note what the equations ask of the data."""
    labels = (system.label(k) for system in scope.starts for k in range(len(system.states)))
    for name in {label.partition("[")[0] for label in labels}.intersection(demands.params):
        raise SymgdError(
            f"{name!r} is a state, so it cannot be a parameter. To fit its initial value, write "
            f"'{name}(0) = {name}0' and fit {name}0."
        )
    demands.requirements += _early_times(roots, scope, demands)


def _early_times(roots: Sequence[Node], scope: Scope, demands: Demands) -> Iterator[Requirement]:
    """That no state is asked for before the start, in branches that the data alone choose."""

    def is_known(node: Node) -> bool:
        return not demands.is_fitted(node) and all(map(_is_plain, topological([node])))

    reached = dict.fromkeys(roots, TRUE)
    for node in reversed(topological(roots)):
        here, is_branch = reached.get(node, FALSE), node.operation.branches
        for place, operand in enumerate(node.args):
            taken = TRUE
            if is_branch and place:
                taken = node.args[0] if place == 1 else negate(node.args[0])
                taken = taken if is_known(taken) else FALSE
            reached[operand] = either(reached.get(operand, FALSE), both(here, taken))
        if node.op == "state":
            time, start = node.args[0], scope.starts[node.attr.system]
            if (outside := both(here, lt(time, start))) is not FALSE and is_known(outside):
                rule = f"the states start at the initial time {describe(start)}"
                yield Requirement(time, outside, rule, "Start the equations earlier.")


def _is_plain(node: Node) -> bool:
    """Whether the data give a node its value on one row, with no iteration."""
    operation = node.operation
    if node.op == "axis":
        return not is_continuous(node)
    computed = operation.compute or operation.numpy or operation.formula or operation.branches
    return bool(computed or node.op == "load" or not node.args)


class _Inputs:
    """Takes out of some equations the largest parts that neither time nor the states move.

    Attributes
    ----------
    found : for each such part, the symbol that now stands for it.
    """

    def __init__(self, scope: Scope, moving: set[str]) -> None:
        self.scope, self.moving = scope, moving
        self.found: dict[Node, Array] = {}

    def closed(self, roots: Sequence[Node]) -> list[Node]:
        """The roots, in terms of the inputs."""
        roots = self._guarded(roots)
        moved = dependents(roots, self.moving)
        reading = dependents(roots, arrays_in(roots)) - moved

        def is_input(node: Node) -> bool:
            is_fixed = node in reading and node.type != MATRIX and not holds_variable(node)
            return is_fixed and not (node.axes and self._spreads_parameters(node))

        nodes = topological(roots, is_input)
        for node in nodes:
            _refuse(node, node in moved)
        parts = set(filter(is_input, nodes))
        inputs = {node: self._input(node) for node in nodes if _is_needed(node, parts)}
        return clip_indices(rewrite(replace(roots, inputs), self._whole_array))

    def _spreads_parameters(self, array: Node) -> bool:
        """Whether an array may have more entries, and so sensitivities, than its parameters."""
        loads = (node for node in topological([array]) if node.op == "load")
        fitted = [entry for entry in loads if entry.attr.name in self.scope.params]
        if not fitted or array.operation.binds or array.operation.rank:
            return False
        is_plain = all(index.op == "axis" or not index.axes for index in fitted[0].args)
        return not (len(fitted) == 1 and fitted[0].axes == array.axes and is_plain)

    def _input(self, part: Node) -> Node:
        axes = in_order(part.axes)
        if part.op == "load" and set(part.args) == part.axes and len(part.args) == len(axes):
            axes = part.args
        return self._entry(Tensor(as_number(part), axes), axes, part.type == TRUTH)

    def _whole_array(self, node: Node) -> Node | None:
        """A symbol that is left, as where its index moves, is an input as a whole."""
        if node.op != "load" or node.attr.name in self.moving or node.attr in self.found.values():
            return None
        axes = axes_for(node.attr.shape)
        return self._entry(Tensor(load(node.attr, *axes), axes), node.args)

    def _entry(self, array: Tensor, indices: Sequence[Node], is_truth: bool = False) -> Node:
        """An entry of an input. Arrays that differ only in the names of their axes are one."""
        axes = axes_for(array.shape)
        value = self.scope.substitute(array.node, dict(zip(array.axes, axes, strict=True)))
        new = Array(f"#input {len(self.found)}", array.shape)
        entry = load(self.found.setdefault(input_array(value, axes), new), *indices)
        return ne(entry, 0) if is_truth else entry

    def _guarded(self, roots: Sequence[Node]) -> list[Node]:
        """Make an entry NaN where its index is outside, which only a dead branch may then hide."""
        has_branches = any(node.operation.branches for node in topological(roots))

        def guard(node: Node) -> Node | None:
            moves = not self.moving.isdisjoint(arrays_in([node]))
            pairs = indexed_lengths(node) if moves or node.axes else []
            doubtful = [pair for pair in pairs if not always_inside(*pair)]
            for index, length in doubtful:
                if not has_branches and self.moving.isdisjoint(arrays_in([index])):
                    self.scope.inside(index, length)
            inside = (both(le(0, index), lt(index, length)) for index, length in doubtful)
            return select(reduce(both, inside, TRUE), node, math.nan)

        return rewrite(roots, lambda node: guard(node) if indexed_lengths(node) else None)


def _is_needed(node: Node, parts: set[Node]) -> bool:
    """Plain arithmetic on other inputs needs no sensitivities of its own."""
    if node not in parts:
        return False
    others = parts - {node}
    inside = (part for part in topological([node], others.__contains__) if part not in others)
    return not all(part.operation.rational or part.op == "const" for part in inside)


def _refuse(node: Node, moves: bool) -> None:
    if node.op == "imaginary":
        raise SymgdError("differential equations are real. Write a complex state as two real ones.")
    if moves and node.op == "maximum":
        raise SymgdError(
            "the greatest or least entry of an array of states has kinks that cannot be followed. "
            "Write max(a, b) or min(a, b) of single entries."
        )
