"""A short text for a node, for messages. It needs no SymPy and cuts deep formulas off."""

from fractions import Fraction

from symgd.compiler.graph.build import ROW
from symgd.compiler.graph.node import HALF, Node, as_float

_INFIX = {
    "or": (" or ", 1),
    "and": (" and ", 2),
    "lt": (" < ", 3),
    "le": (" <= ", 3),
    "eq": (" == ", 3),
    "ne": (" != ", 3),
    "add": (" + ", 4),
    "mul": ("*", 5),
    "div": ("/", 5),
    "pow": ("**", 7),
}


def describe(node: Node, depth: int = 6, context: int = 0) -> str:
    """The node as text, with "..." below `depth` levels."""
    if not node.args and node.op != "load":
        return _leaf(node)
    if node.op == "load":
        indices = [describe(index, max(depth, 2) - 1) for index in node.args if index is not ROW]
        return f"{node.attr.name}[{', '.join(indices)}]" if indices else str(node.attr.name)
    if depth == 0:
        return "..."
    if node.op in ("frozen", "clip", "matrix"):
        return describe(node.args[0], depth, context)
    if node.op == "pow" and node.args[1] is HALF:
        return f"sqrt({describe(node.args[0], depth - 1)})"
    if node.op == "neg":
        text, strength = "-" + describe(node.args[0], depth, 5), 4
    elif node.op in _INFIX:
        text, strength = _infix(node, depth)
    else:
        name = node.attr.name if node.op == "user" else node.op
        return f"{name}({', '.join(describe(arg, depth - 1) for arg in node.args)})"
    return f"({text})" if strength < context else text


def _infix(node: Node, depth: int) -> tuple[str, int]:
    sign, strength = _INFIX[node.op]
    left = describe(node.args[0], depth - 1, strength + (node.op == "pow"))
    right = describe(node.args[1], depth - 1, strength + (node.op in ("div", "pow")))
    if node.op == "add" and left.startswith("-"):
        left, right = right, left
    if node.op == "add" and right.startswith("-"):
        sign, right = " - ", right[1:]
    return left + sign + right, strength


def _leaf(node: Node) -> str:
    if node.op == "axis":
        level = node.attr[1]
        return "ijkl"[level % 4] if isinstance(level, int) else str(level).partition("#")[0]
    if node.op == "const":
        short = (
            isinstance(node.attr, Fraction) and max(map(abs, node.attr.as_integer_ratio())) < 1e9
        )
        return str(node.attr) if short else repr(as_float(node.attr))
    return str(node.attr[0] if node.op == "named" else node.attr)
