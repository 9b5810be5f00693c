"""Integrals and roots. Each binds a variable in its first operand, and has two limits."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from symgd.compiler.graph import leibniz
from symgd.compiler.graph.adaptive import Integrals, interpreted
from symgd.compiler.graph.bracketing import Root
from symgd.compiler.graph.build import in_order
from symgd.compiler.graph.describe import describe
from symgd.compiler.graph.evaluate import Interpreter
from symgd.compiler.graph.linear import times
from symgd.compiler.graph.node import ZERO, Node, make
from symgd.compiler.graph.operations import Operation, register
from symgd.compiler.graph.variables import at, continuum, varying_parts


@dataclass(frozen=True, eq=False, repr=False)
class Implicit(Operation):
    """A number that takes iteration to find. Its derivative does not follow the iteration."""

    shares_loops: bool = False  # whether those with the same limits can be found together
    arity: int = field(default=3, kw_only=True)
    binds: bool = field(default=True, kw_only=True)

    def linearised(self, node: Node, inner: Any) -> dict[Node, Node]:
        """The slope in each input of a `differentiate.forward.Inner`."""
        raise NotImplementedError

    def lengths(self, node: Node) -> list[Node]:
        return []

    def precise_value(self, node: Node, run: Any) -> Any:
        return run.in_floats(node)

    def pull_back(self, node: Node, adjoint: Node, sweep: Any) -> None:
        sweep.through(node, adjoint)

    def push_forward(self, node: Node, sweep: Any) -> Any:
        return sweep.through(node)

    def text(self, node: Node, depth: int, context: int) -> str:
        body, lo, hi = (describe(arg, max(depth - 1, 1)) for arg in node.args)
        return f"{self.name}({body}, {continuum(node.attr[0]).variable}, {lo}, {hi})"

    def spell(self, node: Node, speller: Any, *operands: Any) -> Any:
        body, lo, hi, (variable, *_) = operands
        return speller.implicit(self.name, body, variable, lo, hi)


class _Integral(Implicit):
    def value(self, node: Node, run: Interpreter) -> Any:
        return interpreted(node, run)

    def is_moved(self, node: Node, active: Collection[Node]) -> bool:
        """A jump in the integrand has no slope, but its place may."""
        parts = (node, *varying_parts(node.args[:1], node.attr[0]))
        return any(arg in active for part in parts if part.op != "frozen" for arg in part.args)

    def linearised(self, node: Node, inner: Any) -> dict[Node, Node]:
        return leibniz.linearised(node, inner)

    def failure(self, node: Node, run: Interpreter) -> str:
        lo, hi = _where_it_fails(node, run, *node.args[1:])
        if place := Integrals([node]).where_not_finite(run):
            return f"the integrand of {describe(node)} is not finite at {place}"
        return (
            f"{describe(node)} does not converge between {lo:g} and {hi:g}. It may be infinite, "
            "oscillate without end, or be too rough for the accuracy; split it, change its "
            "variable, or allow a larger accuracy="
        )


class _Root(Implicit):
    def value(self, node: Node, run: Interpreter) -> Any:
        return Root([node]).bisected(run)

    def linearised(self, node: Node, inner: Any) -> dict[Node, Node]:
        (index,), body = node.attr, node.args[0]
        scale = -1 / at(inner.in_variable(body), index, node)
        slopes = inner.in_inputs([body])[0].items()
        return {source: times(at(slope, index, node), scale) for source, slope in slopes}

    def failure(self, node: Node, run: Interpreter) -> str:
        values = (end.value for end in Root([node]).ends)
        lo, hi, f_lo, f_hi = _where_it_fails(node, run, *node.args[1:], *values)
        if np.sign(f_lo) * np.sign(f_hi) <= 0:
            return (
                f"{describe(node)} changes sign between {lo:g} and {hi:g} at a jump, a pole or a "
                "value that is not a number, and not at a root. Choose limits that leave it out"
            )
        return (
            f"{describe(node)} has no change of sign: it is {f_lo:g} at {lo:g} and {f_hi:g} at "
            f"{hi:g}. Choose limits at which the signs differ"
        )


def _where_it_fails(node: Node, run: Interpreter, *parts: Node) -> list[float]:
    """The values of some parts at the first entry of a node that is not finite."""
    position = np.argmin(np.isfinite(run(node)))
    return [np.ravel(run.spread(part, in_order(node.axes)))[position] for part in parts]


def _integral(body: Node, lo: Node, hi: Node, index: Node) -> Node:
    if index not in body.axes:
        return (hi - lo) * body
    return ZERO if lo is hi else make("integral", (body, lo, hi), (index,))


def _root(body: Node, lo: Node, hi: Node, index: Node) -> Node:
    return make("find_root", (body, lo, hi), (index,))


register(
    _Integral("integral", shares_loops=True, build=_integral, procedure=Integrals),
    _Root("find_root", build=_root, procedure=Root),
)
