"""Proofs of convexity, by the composition rules of disciplined convex programming."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from symgd.compiler.graph.algebra import factors, terms
from symgd.compiler.graph.evaluate import Interpreter
from symgd.compiler.graph.facts import EVEN, FALLING, NEITHER, RISING
from symgd.compiler.graph.node import ONE, Node
from symgd.compiler.graph.operations import MATRIX, TRUTH
from symgd.compiler.graph.walk import dependents, topological


@dataclass(frozen=True)
class Shape:
    """What is proved of a node, wherever it is defined. Affine is both convex and concave."""

    convex: bool = False
    concave: bool = False
    nonnegative: bool = False
    nonpositive: bool = False

    @property
    def affine(self) -> bool:
        """Whether it is both convex and concave."""
        return self.convex and self.concave

    def __neg__(self) -> "Shape":
        return Shape(self.concave, self.convex, self.nonpositive, self.nonnegative)

    def __add__(self, other: "Shape") -> "Shape":
        return Shape(
            *(a and b for a, b in zip(vars(self).values(), vars(other).values(), strict=True))
        )


class Shapes:
    """The shape of each node in the parameters, given the values of some of the data."""

    def __init__(self, root: Node, params: Collection[str], known: Mapping[str, Any]) -> None:
        self.active = dependents([root], params)
        self.plain = Interpreter(known)
        self.shapes: dict[Node, Shape] = {}
        self.unknown: set[Node] = set()
        for node in topological([root]):
            name = node.operation.symbol(node)
            lengths = topological(index.attr[0] for index in node.axes)
            if (
                node in self.active
                or (name is not None and name not in known)
                or any(part.op == "size" and part.attr not in known for part in lengths)
                or not self.unknown.isdisjoint(node.args)
            ):
                self.unknown.add(node)
            self.shapes[node] = Shape(*self._curvature(node), *self._signs(node))

    def __getitem__(self, node: Node) -> Shape:
        return self.shapes[node]

    def _signs(self, node: Node) -> tuple[bool, bool]:
        if node not in self.unknown and node.type != MATRIX:
            value = self.plain(node)
            return bool(np.all(value >= 0)), bool(np.all(value <= 0))
        signs = [(self[arg].nonnegative - 1, 1 - self[arg].nonpositive) for arg in node.args]
        least, greatest = node.operation.sign_of(node, signs)
        return least >= 0 or node.op == "size", greatest <= 0

    def _curvature(self, node: Node) -> tuple[bool, bool]:
        if node not in self.active:
            return True, True
        shape = self._active_shape(node)
        return shape.convex, shape.concave

    def _active_shape(self, node: Node) -> Shape:
        varying = [arg for arg in node.args if arg in self.active]
        operation = node.operation
        if operation.symbol(node):
            return Shape(not varying, not varying)
        if operation.additive and all(arg.type != TRUTH for arg in varying):
            first, *rest = (self[arg] for arg in node.args if arg.type != TRUTH)
            return sum(rest, first)
        match node.op, node.args:
            case "neg", (operand,):
                return -self[operand]
            case "mul" | "div", (a, b) if b not in self.active:
                return _scaled(self[a], self[b])
            case "mul", (a, b) if a not in self.active:
                return _scaled(self[b], self[a])
            case "div", (a, b) if a not in self.active:
                return _scaled(self._power(b, -1), self[a])
            case "mul", (a, b):
                return self._entropy(a, b) or self._entropy(b, a) or Shape()
            case "pow", (base, exponent) if exponent.op == "const":
                return self._norm(base, exponent.attr) or self._power(base, exponent.attr)
            case "pow", (base, exponent) if base.op == "const" and base.attr > 0:
                return self._composed(1, RISING if base.attr > 1 else FALLING, [exponent])
            case "log", (operand,) if self._is_log_convex(operand):
                return Shape(convex=True)
            case "loggamma", (operand,) if self[operand].nonnegative:
                return self._composed(1, NEITHER, varying)
        return self._composed(*operation.curvature, varying) if operation.curvature else Shape()

    def _composed(self, curvature: int, motion: str, operands: list[Node]) -> Shape:
        def fits(inner: Shape) -> bool:
            rising = motion == RISING or (motion == EVEN and inner.nonnegative)
            falling = motion == FALLING or (motion == EVEN and inner.nonpositive)
            along, against = (inner.convex, inner.concave)[::curvature]
            return inner.affine or (rising and along) or (falling and against)

        proved = all(fits(self[operand]) for operand in operands)
        return Shape(proved and curvature > 0, proved and curvature < 0)

    def _power(self, base: Node, exponent: Any) -> Shape:
        whole = exponent == int(exponent)
        if whole and exponent > 0 and exponent % 2 == 0:
            return self._composed(1, EVEN, [base])
        if not self[base].nonnegative and (whole or not self[base].concave):
            return Shape()  # the domain may not be convex
        if exponent < 0:
            return self._composed(1, FALLING, [base])
        motion = RISING if exponent < 1 or self[base].nonnegative else NEITHER
        return self._composed(1 if exponent > 1 else -1, motion, [base])

    def _entropy(self, a: Node, b: Node) -> Shape | None:
        """u log(u)."""
        return Shape(convex=True) if b.op == "log" and b.args[0] is a and self[a].affine else None

    def _summands(self, node: Node) -> list[Node] | None:
        """The terms of nested sums, if none has a negative weight."""
        found, waiting = [], [node]
        while waiting:
            for term, weight in terms(waiting.pop()).items():
                if weight < 0:
                    return None
                if term.op == "sum":
                    waiting.append(term.args[0])
                elif term is not ONE:
                    found.append(term)
        return found

    def _norm(self, base: Node, exponent: Any) -> Shape | None:
        """A power, from 1/2 up, of a sum of squares of affine functions."""

        def is_square(term: Node) -> bool:
            varying = {f: n for f, n in factors(term).items() if f in self.active}
            squared = all(n == 2 and self[f].affine for f, n in varying.items())
            return squared and len(varying) <= 1 and self[term].nonnegative

        summands = self._summands(base) if exponent >= 0.5 else None
        return Shape(convex=True) if summands and all(map(is_square, summands)) else None

    def _is_log_convex(self, node: Node) -> bool:
        """Whether the node is a sum of exponentials of convex functions."""
        summands = self._summands(node)
        return summands is not None and all(
            (term.op == "exp" and self[term.args[0]].convex)
            or (term not in self.active and self[term].nonnegative)
            for term in summands
        )


def _scaled(shape: Shape, factor: Shape) -> Shape:
    if shape.affine or factor.nonnegative:
        return shape
    return -shape if factor.nonpositive else Shape()
