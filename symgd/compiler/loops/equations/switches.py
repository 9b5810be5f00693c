"""The places where a right-hand side changes its formula, or a state jumps.

A step must see one smooth formula. So each condition, and each `floor`, is replaced by a mode,
which is held during a step and changed between steps by an event.
"""

import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

from symgd.compiler.differentiate.forward import directional
from symgd.compiler.differentiate.partials import active_nodes
from symgd.compiler.graph.build import (
    both,
    call,
    extent,
    in_order,
    indicator,
    load,
    lt,
    ne,
    negate,
    select,
)
from symgd.compiler.graph.equations import TIME, Jump
from symgd.compiler.graph.node import ONE, ZERO, Array, Node
from symgd.compiler.graph.variables import holds_variable
from symgd.compiler.graph.walk import arrays_in, replace, rewrite, topological


class Switch(NamedTuple):
    """A mode, at each value of its axes.

    Attributes
    ----------
    mode : a load of what is held.
    value : what the mode stands for.
    level : the smooth expression that passes 0, or a whole number, at the event.
    due : when the mode next changes, or infinity; None if that can only be found by watching.
    changed : the mode after that.
    """

    mode: Node
    value: Node
    level: Node
    due: Node | None
    changed: Node
    jump: Jump | None = None


class Switches:
    """Finds the switches of a system. `found` has each after those that it reads."""

    def __init__(self, states: Collection[str]) -> None:
        self.states, self.moving = states, {*states, TIME.attr.name}
        self.found: list[Switch] = []
        self._modes: dict[Node, Node] = {}
        self._signs: set[Node] = set()

    def held(self, rates: Sequence[Node]) -> list[Node]:
        """The rates, with modes in place of all that switches."""
        self._signs = {node.args[0] for node in topological(rates) if node.op == "sign"}
        return rewrite(rewrite(rates, self._as_branch), self._hold)

    def add_jump(self, jump: Jump) -> None:
        """A jump is an event whose mode says that it is done."""
        mode = self._mode(jump.axes)
        due = select(ne(mode, 0), math.inf, jump.time)
        self.found.append(Switch(mode, ZERO, TIME - jump.time, due, ONE, jump))

    def _moves(self, node: Node) -> bool:
        """What switches inside an integral or a root is that node's own concern."""
        return not holds_variable(node) and node in active_nodes([node], self.moving)

    def _as_branch(self, node: Node) -> Node | None:
        """A function with a kink or a jump, in terms of `<` and `floor`."""
        match node.op, node.args:
            case "abs", [x] if self._moves(x):
                return select(lt(x, 0), -x, x)
            case "sign", [x] if self._moves(x):
                return indicator(lt(0, x)) - indicator(lt(x, 0))
            case "eq", [x, zero] if zero is ZERO and x in self._signs and self._moves(x):
                return both(negate(lt(0, x)), negate(lt(x, 0)))  # as in Heaviside's function
            case "max" | "min", [a, b] if self._moves(a - b):
                return select(lt(a, b), *((b, a) if node.op == "max" else (a, b)))
            case "mod", [a, b] if self._moves(a / b):
                return a - b * call("floor", a / b)
            case "le", [a, b] if self._moves(a - b):
                return negate(lt(b, a))
        return None

    def _hold(self, node: Node) -> Node | None:
        if node.op not in ("lt", "floor"):
            return None
        level = node.args[0] - node.args[1] if node.op == "lt" else node.args[0]
        if node not in self._modes and self._moves(level):
            self._modes[node] = self._mode(in_order(node.axes))
            self.found.append(self._switch(node, self._modes[node], level))
        mode = self._modes.get(node)
        return mode and (ne(mode, 0) if node.op == "lt" else mode)

    def _mode(self, axes: Sequence[Node]) -> Node:
        return load(Array(f"#mode {len(self.found)}", tuple(map(extent, axes))), *axes)

    def _switch(self, node: Node, mode: Node, level: Node) -> Switch:
        """The event of a level that is linear in time is known beforehand."""
        value = indicator(node) if node.op == "lt" else node
        (slope,) = directional([level], {TIME.attr.name}, lambda entry: ONE)
        if arrays_in([level]).keys() & self.states or TIME in topological([slope]):
            return Switch(mode, value, level, None, value)
        (at_zero,) = replace([level], {TIME: ZERO})
        if node.op == "lt":
            nears = lt(0, select(ne(mode, 0), slope, -slope))
            return Switch(mode, value, level, select(nears, -at_zero / slope, math.inf), 1 - mode)
        due = select(ne(slope, 0), (mode + indicator(lt(0, slope)) - at_zero) / slope, math.inf)
        return Switch(mode, value, level, due, mode + call("sign", slope))
