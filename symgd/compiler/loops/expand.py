"""Rewrite a graph in the operations that a target has."""

from collections.abc import Collection, Sequence
from fractions import Fraction

from symgd.compiler.graph.build import with_args
from symgd.compiler.graph.node import HALF, ONE, Node, as_float, make
from symgd.compiler.graph.walk import topological
from symgd.errors import SymgdError

_MOST_MULTIPLIED_POWER = 64


def expand(roots: Sequence[Node], native: Collection[str]) -> list[Node]:
    """Replace each operation that has a formula by it, unless the target has it `native`."""
    done: dict[Node, Node] = {}

    def expanded(root: Node) -> Node:
        for node in topological([root], done.__contains__):
            if node not in done:
                done[node] = lowered(with_args(node, tuple(done[arg] for arg in node.args)))
                done.setdefault(done[node], done[node])
        return done[root]

    def lowered(node: Node) -> Node:
        if node.op == "const":
            _check_range(node)
        if node.op == "pow":
            return _power_by_products(*node.args) or node
        inline = node.op not in native or node.operation.rank or node.operation.inlined
        formula = node.operation.formula if inline else None
        return expanded(body) if (body := node.operation.rewritten(node, formula)) else node

    return [expanded(root) for root in roots]


def _check_range(constant: Node) -> None:
    if isinstance(constant.attr, Fraction) and abs(as_float(constant.attr)) == float("inf"):
        digits = round(0.30103 * abs(int(constant.attr)).bit_length())
        raise SymgdError(
            f"The formula holds a number of about {digits} digits, which no float can hold. "
            "Write it with its logarithm, or give the formula as text if SymPy made the number."
        )


def _power_by_products(base: Node, exponent: Node) -> Node | None:
    """A whole or half power, as squares, products and one square root."""
    if exponent.op != "const" or not abs(exponent.attr) <= _MOST_MULTIPLIED_POWER:
        return None
    halves = 2 * exponent.attr
    if halves != int(halves) or exponent is HALF or exponent.attr == 2:
        return None
    result, square, count = (base**HALF if halves % 2 else ONE), base, abs(int(halves)) // 2
    while count:
        if count % 2:
            result = square if result is ONE else make("mul", (result, square))
        square, count = square**2, count // 2
    return result if halves > 0 else 1 / result
