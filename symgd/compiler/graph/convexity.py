"""Proofs of convexity, by the composition rules of disciplined convex programming."""

from collections.abc import Collection, Mapping
from functools import reduce
from typing import Any

import numpy as np

from symgd.compiler.graph.algebra import factors, terms
from symgd.compiler.graph.evaluate import Interpreter
from symgd.compiler.graph.facts import EVEN, FALLING, RISING, Sign, sign_of_product, sign_of_sum
from symgd.compiler.graph.node import ONE, Node
from symgd.compiler.graph.operations import MATRIX, TRUTH
from symgd.compiler.graph.walk import dependents, topological

# A curvature is the sign of the second derivative along any line.
AFFINE, CONVEX, CONCAVE, UNKNOWN = (0, 0), (0, 1), (-1, 0), (-1, 1)


class Shapes:
    """What is proved of each node where it is defined, given the values of some of the data."""

    def __init__(self, root: Node, params: Collection[str], known: Mapping[str, Any]) -> None:
        self.active = dependents([root], params)
        self.plain = Interpreter(known)
        self.curvatures: dict[Node, Sign] = {}
        self.signs: dict[Node, Sign] = {}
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
            self.curvatures[node] = self._curvature(node) if node in self.active else AFFINE
            self.signs[node] = self._sign(node)

    def is_convex(self, node: Node) -> bool:
        """Whether it is proved convex in the parameters."""
        return self.curvatures[node][0] >= 0

    def is_nonnegative(self, node: Node) -> bool:
        """Whether it is proved never to be below 0."""
        return self.signs[node][0] >= 0

    def _sign(self, node: Node) -> Sign:
        if node not in self.unknown and node.type != MATRIX:
            value = self.plain(node)
            return 0 if np.all(value >= 0) else -1, 0 if np.all(value <= 0) else 1
        least, greatest = node.operation.sign_of(node, [self.signs[arg] for arg in node.args])
        return 0 if node.op == "size" else min(least, 0), max(greatest, 0)

    def _curvature(self, node: Node) -> Sign:
        varying = [arg for arg in node.args if arg in self.active]
        operation, curvatures, signs = node.operation, self.curvatures, self.signs
        if operation.symbol(node):
            return UNKNOWN if varying else AFFINE
        if operation.additive and all(arg.type != TRUTH for arg in varying):
            return reduce(sign_of_sum, (curvatures[arg] for arg in varying))
        match node.op, node.args:
            case "neg", (operand,):
                return sign_of_product(curvatures[operand], (-1, -1))
            case "mul" | "div", (a, b) if b not in self.active:
                return sign_of_product(curvatures[a], signs[b])
            case "mul", (a, b) if a not in self.active:
                return sign_of_product(curvatures[b], signs[a])
            case "div", (a, b) if a not in self.active:
                return sign_of_product(self._power(b, -1), signs[a])
            case "mul", (a, b) if self._is_entropy(a, b) or self._is_entropy(b, a):
                return CONVEX
            case "pow", (base, k) if k.op == "const":
                return CONVEX if self._is_norm(base, k.attr) else self._power(base, k.attr)
            case "pow", (base, exponent) if base.op == "const" and base.attr > 0:
                return self._composed(1, RISING if base.attr > 1 else FALLING, [exponent])
            case "log", (operand,) if self._is_log_convex(operand):
                return CONVEX
            case "loggamma", (operand,) if self.is_nonnegative(operand):
                return self._composed(1, UNKNOWN, varying)
        return self._composed(*operation.curvature, varying) if operation.curvature else UNKNOWN

    def _composed(self, side: int, motion: Sign | None, operands: list[Node]) -> Sign:
        """f(u)'' = f'' u'^2 + f' u'', where `side` is the sign of f''."""
        result = CONVEX if side > 0 else CONCAVE
        for operand in operands:
            slope = motion or self.signs[operand]
            result = sign_of_sum(result, sign_of_product(slope, self.curvatures[operand]))
        return result

    def _power(self, base: Node, exponent: Any) -> Sign:
        whole = exponent == int(exponent)
        if whole and exponent > 0 and exponent % 2 == 0:
            return self._composed(1, EVEN, [base])
        if not self.is_nonnegative(base) and (whole or self.curvatures[base][1] > 0):
            return UNKNOWN  # the domain may not be convex
        if exponent < 0:
            return self._composed(1, FALLING, [base])
        motion = RISING if exponent < 1 or self.is_nonnegative(base) else UNKNOWN
        return self._composed(1 if exponent > 1 else -1, motion, [base])

    def _is_entropy(self, a: Node, b: Node) -> bool:
        """u log(u)."""
        return b.op == "log" and b.args[0] is a and self.curvatures[a] == AFFINE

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

    def _is_norm(self, base: Node, exponent: Any) -> bool:
        """A power, from 1/2 up, of a sum of squares of affine functions."""

        def is_square(term: Node) -> bool:
            varying = {f: n for f, n in factors(term).items() if f in self.active}
            squared = all(n == 2 and self.curvatures[f] == AFFINE for f, n in varying.items())
            return squared and len(varying) <= 1 and self.is_nonnegative(term)

        summands = self._summands(base) if exponent >= 0.5 else None
        return bool(summands and all(map(is_square, summands)))

    def _is_log_convex(self, node: Node) -> bool:
        """Whether the node is a sum of exponentials of convex functions."""
        summands = self._summands(node)
        return summands is not None and all(
            (term.op == "exp" and self.is_convex(term.args[0]))
            or (term not in self.active and self.is_nonnegative(term))
            for term in summands
        )
