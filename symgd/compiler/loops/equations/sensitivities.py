"""The derivatives of a system's states in its inputs, to any order, as more states."""

import functools
from collections.abc import Callable, Mapping, Sequence
from itertools import combinations

from symgd.compiler.differentiate.forward import directional
from symgd.compiler.graph.build import TRUE, axes_for, axis, both, eq, load, ne, when
from symgd.compiler.graph.equations import TIME
from symgd.compiler.graph.linear import plus, times
from symgd.compiler.graph.node import ONE, ZERO, Array, Node
from symgd.compiler.graph.walk import rewrite, substitute

Order = tuple[int, ...]  # the inputs that a derivative is taken in, by number, rising
Table = dict[Order, list[Node]]  # an expression for each derivative of each state
Reader = Callable[..., Node]  # gives an entry from its indices


def with_lower_orders(orders: Sequence[Order]) -> tuple[Order, ...]:
    """Some derivatives and all that their equations read, the lowest first."""
    parts = {part for o in orders for k in range(len(o) + 1) for part in combinations(o, k)}
    return tuple(sorted(parts, key=lambda order: (len(order), order)))


def reading(roots: Sequence[Node], readers: Mapping[str, Reader]) -> list[Node]:
    """Expressions in which the named arrays are read in other ways."""

    def read(node: Node) -> Node | None:
        reader = readers.get(node.attr.name) if node.op == "load" else None
        return reader and reader(*node.args)

    return rewrite(roots, read)


def entries_of(value: Node, axes: Sequence[Node]) -> Reader:
    """The reader of an expression, as an array over some axes."""
    return lambda *indices: substitute(value, dict(zip(axes, indices, strict=True)))


class Sensitivities:
    """The states of a system and their derivatives of some `orders`.

    Attributes
    ----------
    blocks : by the name of its array, the state and the order of each derivative.
    rates : their slopes in time.
    """

    def __init__(
        self,
        states: Sequence[Array],
        inputs: Sequence[Array],
        rates: Sequence[Node],
        orders: Sequence[Order],
    ) -> None:
        self.states, self.inputs, self.orders = states, inputs, orders
        every = [(state, order) for order in orders for state in range(len(states))]
        self.blocks = {self.array(*block).name: block for block in every}
        self.rates: Table = {(): list(rates)}
        for order in orders[1:]:
            self.rates[order] = self._derived(self.rates[order[:-1]], order)

    def array(self, state: int, order: Order) -> Array:
        """The symbol of a derivative. Its shape is the state's, then each input's."""
        base, lengths = self.states[state], [n for k in order for n in self.inputs[k].shape]
        return Array(f"{base.name} {order}", (*base.shape, *lengths)) if order else base

    def axes(self, state: int, order: Order) -> tuple[Node, ...]:
        """The axes that a derivative's expressions are over."""
        further = (a for k in range(len(order)) for a in self._last_axes(order[: k + 1]))
        return (*axes_for(self.states[state].shape), *further)

    def readers(self, table: Table) -> dict[str, Reader]:
        """The expressions of a table, in place of the derivatives that it has."""
        return {
            name: entries_of(table[order][state], self.axes(state, order))
            for name, (state, order) in self.blocks.items()
            if order in table
        }

    def in_time(self, roots: Sequence[Node]) -> list[Node]:
        """The slopes of some expressions as time passes and the states follow."""
        rates = self.readers(self.rates) | {TIME.attr.name: lambda: ONE}
        return directional(roots, rates, lambda entry: rates[entry.attr.name](*entry.args))

    def across(self, after: Sequence[Node], level: Node, modes: Mapping[str, Reader]) -> Table:
        """The derivatives just after an event, in terms of those just before it.

        The event comes when `level` passes a constant, at a time τ that the inputs may move. It
        sets the states to `after`, and the `modes` of the rates. Differentiating y⁺(τ) = E(τ, y⁻)
        in an input p gives ∂y⁺ = ∂E + ∂τ (dE/dt - f⁺), which has the same form again.
        """
        table: Table = {(): list(after)}
        (speed,) = self.in_time([level])
        for order in self.orders[1:]:
            lower = order[:-1]
            *table[order], push = self._derived([*table[lower], level], order)
            if push is not ZERO:
                delay = times(push, when(ne(speed, 0), -1 / speed))
                rates = reading(self.rates[lower], {**self.readers(table), **modes})
                parts = zip(table[order], self.in_time(table[lower]), rates, strict=True)
                table[order] = [plus(own, times(delay, old - new)) for own, old, new in parts]
        return table

    def _last_axes(self, order: Order) -> tuple[Node, ...]:
        shape = self.inputs[order[-1]].shape
        return tuple(axis(length, f"p#{len(order)}.{k}") for k, length in enumerate(shape))

    def _derived(self, roots: Sequence[Node], order: Order) -> list[Node]:
        """Expressions of the order before, differentiated in this one's last input."""
        number, axes = order[-1], self._last_axes(order)

        def direction(entry: Node) -> Node:
            if entry.attr.name not in self.blocks:
                return when(functools.reduce(both, map(eq, entry.args, axes), TRUE), ONE)
            state, lower = self.blocks[entry.attr.name]
            return load(self.array(state, (*lower, number)), *entry.args, *axes)

        return directional(roots, {*self.blocks, self.inputs[number].name}, direction)
