"""A rewrite rule, and the pass that applies a phase of them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from symgd.compiler.graph.node import Node
from symgd.compiler.graph.walk import rewrite

Rewrite = Callable[[Node], Node | None]
SUMS = ("add",)
PRODUCTS = ("mul", "div", "pow")


@dataclass(frozen=True)
class Rule:
    """An identity, the operations it starts from, and its rewrite: None where it does not fit."""

    identity: str
    ops: tuple[str, ...]
    apply: Rewrite


def rule(identity: str, *ops: str) -> Callable[[Rewrite], Rule]:
    """Make a rule of a function."""
    return lambda apply: Rule(identity, ops, apply)


def run_phase(roots: Sequence[Node], rules: Sequence[Rule], used: dict[str, None]) -> list[Node]:
    """Offer each node, from the leaves up, to each rule once and in order."""
    starts = {op for each in rules for op in each.ops}

    def visit(node: Node) -> Node:
        negated = False
        for each in rules if node.op in starts else ():
            result = each.apply(node) if node.op in each.ops else None
            if result is not None and result is not node:
                used[each.identity] = None
                # A sign moves outward as a node is built, and must not hide it from later rules.
                negated ^= result.op == "neg"
                node = -result if result.op == "neg" else result
        return -node if negated else node

    return rewrite(roots, visit)
