"""Constants, sizes, axes and loads. `node.py` makes some as it starts, so this builds no node."""

from __future__ import annotations

import math
from fractions import Fraction
from typing import TYPE_CHECKING, Any

import numpy as np

from symgd.compiler.graph.describe import describe
from symgd.compiler.graph.facts import ANY_SIGN, NONNEGATIVE, POSITIVE, Sign
from symgd.compiler.graph.operations import INTEGER, REAL, TRUTH, Operation, register

if TYPE_CHECKING:
    from symgd.compiler.graph.evaluate import Interpreter
    from symgd.compiler.graph.node import Node

_MPMATH_NAMES = {"pi": "pi", "GoldenRatio": "phi", "EulerGamma": "euler", "Catalan": "catalan"}
_DECLARED = {"": ANY_SIGN, "nonnegative": NONNEGATIVE, "positive": POSITIVE}


def as_float(value: Fraction | float) -> float:
    """The nearest double, infinite where the number is too large for one."""
    try:
        return float(value)
    except OverflowError:
        return math.inf if value > 0 else -math.inf


class Constant(Operation):
    """A number: a Fraction or a float."""

    def type_of(self, node: Node) -> str:
        whole = type(node.attr) is Fraction and node.attr.denominator == 1
        return INTEGER if whole and abs(node.attr.numerator) < 2**31 else REAL

    def value(self, node: Node, run: Interpreter) -> Any:
        return run.number(node.attr)

    def sign_of(self, node: Node, signs: Any) -> Sign:
        return POSITIVE if node.attr > 0 else (0, 0) if node.attr == 0 else ANY_SIGN

    def label(self, node: Node) -> str:
        short = type(node.attr) is Fraction and max(map(abs, node.attr.as_integer_ratio())) < 1e9
        return str(node.attr) if short else repr(as_float(node.attr))

    def spell(self, node: Node, speller: Any, *operands: Any) -> Any:
        return speller.number(node.attr)


class Named(Operation):
    """A constant such as pi, held as (SymPy's name, value)."""

    def value(self, node: Node, run: Interpreter) -> Any:
        return run.number(node.attr[1])

    def precise_value(self, node: Node, run: Any) -> Any:
        name = _MPMATH_NAMES.get(node.attr[0])
        return +getattr(run.mp, name) if name else self.value(node, run)

    def sign_of(self, node: Node, signs: Any) -> Sign:
        return POSITIVE if node.attr[1] > 0 else ANY_SIGN

    def label(self, node: Node) -> str:
        return str(node.attr[0])

    def spell(self, node: Node, speller: Any, *operands: Any) -> Any:
        return speller.named(*node.attr)


class Truth(Operation):
    """True or False."""

    def value(self, node: Node, run: Interpreter) -> Any:
        return np.bool_(node.attr)

    def spell(self, node: Node, speller: Any, *operands: Any) -> Any:
        return speller("And" if node.attr else "Or")  # of no conditions


class Size(Operation):
    """A whole number that comes with the data, held as its name."""

    def symbol(self, node: Node) -> str:
        return str(node.attr)

    def lengths(self, node: Node) -> list[Node]:
        return [node]

    def value(self, node: Node, run: Interpreter) -> Any:
        return run.number(run.values[node.attr])

    def spell(self, node: Node, speller: Any, *operands: Any) -> Any:
        return speller.writer.size(node)


class Axis(Operation):
    """An index, held as (extent, level)."""

    def free_axes(self, node: Node) -> frozenset[Node]:
        return frozenset([*node.attr[0].axes, node])

    def lengths(self, node: Node) -> list[Node]:
        return [] if node.attr[0].op == "continuum" else [node.attr[0]]

    def value(self, node: Node, run: Interpreter) -> Any:
        return np.arange(int(run(node.attr[0]))) * run.number(1)

    def label(self, node: Node) -> str:
        level = node.attr[1]
        return "ijkl"[level % 4] if isinstance(level, int) else str(level).partition("#")[0]


class Load(Operation):
    """An entry of an `Array`, whose indices are the operands. Derivatives start and end here."""

    def type_of(self, node: Node) -> str:
        return str(node.attr.type)

    def symbol(self, node: Node) -> Any:
        return node.attr.name

    def lengths(self, node: Node) -> Any:
        return node.attr.shape

    def indexed_lengths(self, node: Node) -> list[tuple[Node, Node]]:
        return list(zip(node.args[node.attr.by_row :], node.attr.shape, strict=True))

    def value(self, node: Node, run: Interpreter) -> Any:
        return run.entries(run.values[node.attr.name], node.args, node) * run.number(1)

    def pull_back(self, node: Node, adjoint: Node, sweep: Any) -> None:
        sweep.reach(node, adjoint)

    def push_forward(self, node: Node, sweep: Any) -> Any:
        return sweep.seed(node)

    def sign_of(self, node: Node, signs: Any) -> Sign:
        return _DECLARED[node.attr.sign]

    def text(self, node: Node, depth: int, context: int) -> str:
        indices = [describe(index, max(depth, 2) - 1) for index in node.args[node.attr.by_row :]]
        return f"{node.attr.name}[{', '.join(indices)}]" if indices else str(node.attr.name)

    def spell(self, node: Node, speller: Any, *operands: Any) -> Any:
        return speller.writer.entry(node, list(operands))


register(
    Constant("const", finite=True, exact=True),
    Named("named", finite=True, exact=True),
    Truth("truth", type=TRUTH, finite=True, exact=True),
    Size("size", type=INTEGER, finite=True, exact=True),
    Axis("axis", type=INTEGER, sign=NONNEGATIVE, finite=True, exact=True),
    Load("load", finite=True, exact=True),
)
