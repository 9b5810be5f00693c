"""Comparisons, logic and branches."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from symgd.compiler.graph.build import (
    COMPARISONS,
    both,
    compare,
    either,
    is_frozen,
    negate,
    select,
    when,
)
from symgd.compiler.graph.describe import describe
from symgd.compiler.graph.evaluate import Interpreter
from symgd.compiler.graph.facts import Sign
from symgd.compiler.graph.families.arithmetic import Infix
from symgd.compiler.graph.node import ONE, ZERO, Node
from symgd.compiler.graph.operations import TRUTH, Operation, register


class Comparison(Infix):
    """A condition on two numbers."""

    def precise_value(self, node: Node, run: Any) -> Any:
        return np.asarray(np.frompyfunc(COMPARISONS[self.name], 2, 1)(*run.operands(node)), bool)

    def kink(self, node: Node) -> str:
        return " = ".join(map(describe, node.args))


class Branch(Operation):
    """One number where a condition holds, and elsewhere another, or 0 if there is no other."""

    def value(self, node: Node, run: Interpreter) -> Any:
        return np.where(*[*run.operands(node), run.number(0)][:3])[()]

    def partials(self, node: Node, active: Any) -> Sequence[Node | None]:
        condition = node.args[0]
        if is_frozen(condition) and node.args[1] is -node.args[-1]:  # no side is ever dead
            return None, select(condition, 1, -1), ZERO
        return None, when(condition, ONE), when(negate(condition), ONE)

    def sign_of(self, node: Node, signs: Sequence[Sign]) -> Sign:
        a, b = [*signs, (0, 0)][1:3]
        return min(a[0], b[0]), max(a[1], b[1])

    def text(self, node: Node, depth: int, context: int) -> str:
        if node.op == "select" and node.args[0].op == "first_row":  # as `prev` is read
            return describe(node.args[2], depth, context)
        return super().text(node, depth, context)

    def spell(self, node: Node, speller: Any, *operands: Any) -> Any:
        return speller.branch(*operands)


_CONDITION: Any = {"type": TRUTH, "inert": True, "finite": True, "exact": True}
_BRANCH: Any = {"branches": True, "piecewise": True, "additive": True, "exact": True}
register(
    *(
        Comparison(
            op, mark, 3, build=partial(compare, op), compute=test, sympy=op.title(), **_CONDITION
        )
        for (op, test), mark in zip(
            COMPARISONS.items(), (" < ", " <= ", " == ", " != "), strict=True
        )
    ),
    Infix("or", " or ", 1, build=either, compute=np.logical_or, sympy="Or", **_CONDITION),
    Infix("and", " and ", 2, build=both, compute=np.logical_and, sympy="And", **_CONDITION),
    Operation("not", build=negate, compute=np.logical_not, sympy="Not", **_CONDITION),
    # Marks a condition that holds on few rows, so that kernels skip what it guards when they can.
    Operation("rarely", formula=lambda condition: condition, transparent=True, **_CONDITION),
    Branch("select", build=select, finite=True, **_BRANCH),
    Branch("when", build=when, **_BRANCH),
)
