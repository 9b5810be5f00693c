"""Tests for the point itself, as in `log(x) if l == 0 else (x**l - 1)/l`.

Such a branch has the right value at the point, and the slope of a constant.
"""

from symgd.compiler.graph.build import COMPARISONS, FALSE, TRUE, both, either, negate
from symgd.compiler.graph.node import Node
from symgd.compiler.graph.walk import replace, topological
from symgd.compiler.stabilise.removable.expansion import Expansion
from symgd.compiler.stabilise.removable.identities import is_zero, plus
from symgd.compiler.stabilise.signs import is_nonnegative


def unguarded(expansion: Expansion, node: Node, near: Node) -> Node | None:
    """The branch, blind to the point wherever a series is `near`, if that has the same value."""
    logic = topological([node.args[0]], lambda part: part.op not in ("and", "or", "not"))
    at_point = {test: at for test in logic if (at := _truth_at_point(expansion, test))}
    if not at_point:
        return None
    elsewhere = {test: negate(at) for test, at in at_point.items()}
    guard, general = (expansion.regular(replace([node], side)[0]) for side in (at_point, elsewhere))
    if guard is None or general is None:
        return None
    if not is_zero(plus(expansion.at_point(guard), -expansion.at_point(general))):
        return None
    blind = {
        test: both(test, negate(near)) if at is TRUE else either(test, near)
        for test, at in at_point.items()
    }
    return replace([node], blind)[0]


def _truth_at_point(expansion: Expansion, test: Node) -> Node | None:
    """What a comparison gives at the point, if it gives the opposite everywhere near it."""
    if test.op not in COMPARISONS:
        return None
    a, b = test.args
    if test.op in ("lt", "le") and not is_nonnegative(b - a if test.op == "lt" else a - b):
        return None
    if not expansion.is_zero_at_point(a - b):
        return None
    return TRUE if test.op in ("eq", "le") else FALSE
