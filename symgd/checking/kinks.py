"""Where a formula may have no derivative."""

from symgd.compiler.graph.build import COMPARISONS
from symgd.compiler.graph.describe import describe
from symgd.compiler.graph.node import Node
from symgd.compiler.graph.operations import OPERATIONS
from symgd.compiler.graph.walk import dependents, topological
from symgd.compiler.read.formula import Formula

_MOST_LISTED = 20


def kinks(formula: Formula) -> tuple[str, ...]:
    """Each kink or jump in the parameters, in words."""
    names = [param.name for param in formula.params]
    active = dependents(formula.roots, names)
    order = topological(formula.roots)
    found = list(dict.fromkeys(kink for node in order if node in active and (kink := _kink(node))))
    if len(found) > _MOST_LISTED:
        found[_MOST_LISTED:] = [f"and {len(found) - _MOST_LISTED} more"]
    return tuple(found)


def _kink(node: Node) -> str:
    operands = [describe(arg) for arg in node.args] if _may_switch(node) else None
    if operands is None:
        return ""
    if node.op in COMPARISONS:
        return f"the branch on {describe(node)}, where {operands[0]} = {operands[1]}"
    if node.op in ("max", "min"):
        place = f"{operands[0]} = {operands[1]}"
    elif node.op == "maximum":
        place = "the greatest entries tie"
    elif node.op in ("floor", "mod"):
        stepped = node.args[0] / node.args[1] if node.op == "mod" else node.args[0]
        place = f"{describe(stepped)} is a whole number"
    elif node.op == "hypot":
        place = f"{operands[0]} = {operands[1]} = 0"
    elif node.op == "pow":
        place = f"{operands[0]} = 0"
    else:
        switch = OPERATIONS[node.op].switch
        assert switch is not None
        place = f"{describe(switch(*node.args))} = 0"
    return f"{describe(node)}, where {place}"


def _may_switch(node: Node) -> bool:
    if node.op == "pow":
        return _is_norm(node)
    if node.op == "hypot":
        return all(arg.op != "const" for arg in node.args)
    if node.op in OPERATIONS:
        return OPERATIONS[node.op].switch is not None
    return node.op == "maximum" or node.op in COMPARISONS


def _is_norm(power: Node) -> bool:
    """Whether the node is a root of a sum of squares, which has a kink where they all vanish."""
    base, exponent = power.args
    if exponent.op != "const" or not 0 < exponent.attr <= 0.5:
        return False

    def is_leaf(node: Node) -> bool:
        scaled = node.op == "mul" and node.args[0].op == "const"
        return node.op not in ("add", "sum") and not scaled

    order = topological([base], is_leaf)
    if any(node.op == "add" and node.args[0].op == "const" for node in order):
        return False
    leaves = (node for node in order if is_leaf(node) and node.op != "const")
    return all(n.op == "pow" and n.args[1].op == "const" and n.args[1].attr > 1 for n in leaves)
