"""Which nodes of a graph need a branch, about which points."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence

from symgd.compiler.graph.build import TRUE, either, in_order
from symgd.compiler.graph.families.functions import Function
from symgd.compiler.graph.node import ZERO, Node
from symgd.compiler.graph.operations import TRUTH
from symgd.compiler.graph.walk import topological
from symgd.compiler.stabilise.removable.branch import Branch, branch, everywhere, holds
from symgd.compiler.stabilise.removable.expansion import Expansion, Series
from symgd.compiler.stabilise.removable.flat_zeros import flat_zeros
from symgd.compiler.stabilise.removable.guards import unguarded
from symgd.compiler.stabilise.removable.points import (
    ROOT,
    Point,
    infinities,
    kink,
    must_not_vanish,
    solutions,
    users_among,
)
from symgd.compiler.stabilise.removable.quotients import moves
from symgd.compiler.stabilise.removable.taylor import NoSeriesError

SINGULARITY = "f(t)/t**n = its series in t, near a removable singularity t = 0"
FLAT_ZERO = "f(t) - g(t) = its series in t, near t = 0, where f and g touch"
KINK = "f(r) = its series in r**2, near r = 0, for a magnitude or a root r and f'(0) = 0"
GUARD = "c if t == 0 else f(t) = f(t), where c is the limit of f"
# How far above a point the formula is searched: in levels, and in nodes.
_HIGHEST, _LARGEST_REGION = 24, 200
# Nodes that may be searched in vain, as a constant and for each node, which keeps the pass linear.
_BUDGET, _BUDGET_PER_NODE = 3000, 2


class Search:
    """The branches of one graph.

    Parameters
    ----------
    used : where the identities that were needed are entered.
    refine : removes from the series about a point what is singular about others.
    """

    def __init__(
        self, roots: Sequence[Node], used: dict[str, None], refine: Callable[[Node, Point], Node]
    ) -> None:
        self.roots, self.used, self.refine = roots, used, refine
        self.positions = {node: position for position, node in enumerate(topological(roots))}
        self.users = users_among(list(self.positions))
        self.branches: dict[Node, list[Branch]] = {}
        self._seen: set[frozenset[tuple[Node, Node]]] = set()
        self._budget = _BUDGET + _BUDGET_PER_NODE * len(self.positions)

    def points(self, varies: Callable[[Node], bool]) -> Iterator[tuple[Point, Node | None]]:
        """Each point, with a node that must be 0 there. A root comes before its own zero."""
        order = topological(self.roots, lambda node: node.op == "frozen")
        roots: set[Node] = set()
        for node in order:
            if self._budget > 0 and (point := kink(node, self.users)):
                roots.add(node)
                yield point, None
        for node in must_not_vanish(order):
            for point in solutions(node, ZERO, self.users) if self._budget > 0 else ():
                if point.distance not in roots:
                    yield point, node
        for node, point in infinities(order, self.users):
            if self._budget > 0 and varies(node):
                yield point, None

    def visit(self, point: Point, zero: Node | None) -> None:
        """Find the branches about one point."""
        key = frozenset((point.given or point.respelled).items())
        if key in self._seen:
            return
        region = self._region(point)
        expansion, found = Expansion(point, set(region), self.positions), {}
        if zero is None or expansion.is_zero_at_point(zero):
            self._seen.add(key)
            found = self._outermost(self._branches(expansion, region), region)
        self._budget -= 0 if found else len(region)
        for node, each in found.items():
            self.branches.setdefault(node, []).append(each)

    def visit_sums(self) -> None:
        """Find the branches of sums with a flat zero, but for those inside another branch."""
        exposed = topological(self.roots, lambda n: n.op == "frozen" or n in self.branches)
        for node in reversed(exposed):
            if node not in self.branches and self._budget > 0:
                for point in flat_zeros(node, self.users):
                    with contextlib.suppress(NoSeriesError):
                        self._visit_sum(node, point)

    def _visit_sum(self, node: Node, point: Point) -> None:
        region = self._region(point)
        self._budget -= len(region)
        expansion = Expansion(point, set(region), self.positions)
        if expansion.is_zero_at_point(node) and not self._covering(expansion, node):
            unit = expansion.regular(node)
            assert unit is not None
            self.branches.setdefault(node, []).append(branch(expansion, unit, spared=1))
            self.used[FLAT_ZERO] = None

    def _region(self, point: Point) -> list[Node]:
        """The nodes just above a point, operands first. A sum over the point's axis ends it."""
        level = [node for node in (*point.given, *point.respelled) if node in self.positions]
        found, axes = dict.fromkeys(level), point.distance.axes

        def is_inside(node: Node) -> bool:
            bound = node.operation.bound_axes(node)
            return (
                node not in found and node.op not in ("frozen", "load") and axes.isdisjoint(bound)
            )

        for _ in range(_HIGHEST):
            above = (user for node in level for user in self.users[node][:_LARGEST_REGION])
            level = [*filter(is_inside, dict.fromkeys(above))][
                : max(_LARGEST_REGION - len(found), 0)
            ]
            found |= dict.fromkeys(level)
        return self._trimmed(sorted(found, key=self.positions.__getitem__))

    def _trimmed(self, region: list[Node]) -> list[Node]:
        """Without the end of a long sum, whose further terms know nothing of the point."""
        kept = dict.fromkeys(region)
        for node in reversed(region):
            goes_on = node.op == "add" and [arg.op for arg in node.args if arg in kept] == ["add"]
            if goes_on and not any(user in kept for user in self.users[node]):
                del kept[node]
        return list(kept)

    def _branches(self, expansion: Expansion, region: list[Node]) -> dict[Node, Branch]:
        found: dict[Node, Branch] = {}
        below: dict[Node, dict[Node, None]] = {}  # the conditions of the branches under a node
        for node in region:
            near = below[node] = {c: None for arg in node.args for c in below.get(arg, ())}
            with contextlib.suppress(NoSeriesError):
                if node.op == "select" and near:
                    conditions = (everywhere(c, in_order(c.axes - node.axes)) for c in near)
                    is_near = holds(functools.reduce(either, conditions))
                    if value := unguarded(expansion, node, is_near):
                        found[node], self.used[GUARD] = Branch(TRUE, value), None
                elif identity := _identity(expansion, node, bool(near)):
                    if (taken := self._covering(expansion, node)) is None:
                        taken = found[node] = self._branch(expansion, node)
                    self.used[identity] = near[taken.condition] = None
        return found

    def _branch(self, expansion: Expansion, node: Node) -> Branch:
        unit = expansion.regular(node)
        assert unit is not None
        found = branch(expansion, unit)
        return found._replace(value=self.refine(found.value, expansion.point))

    def _covering(self, expansion: Expansion, node: Node) -> Branch | None:
        """A branch of the node that is taken at this point too, as that for a*x = 0 is at x = 0."""
        for each in self.branches.get(node, ()):
            if each.condition is TRUE or all(map(expansion.is_zero_at_point, each.steps)):
                return each
        return None

    def _outermost(self, found: dict[Node, Branch], region: list[Node]) -> dict[Node, Branch]:
        """Without the branches that lie under one with the same steps, and so are never taken."""
        cover: dict[Node, frozenset[Node] | None] = {}
        kept = {}
        for node in reversed(region) if found else ():
            above = {cover.get(user) for user in self.users[node]}
            cover[node] = above.pop() if len(above) == 1 and node not in self.roots else None
            if node in found and cover[node] != found[node].steps:
                kept[node], cover[node] = found[node], found[node].steps or None
        return kept


def _identity(expansion: Expansion, node: Node, has_branch_below: bool) -> str | None:
    """Why the node needs a branch, if it does."""
    unit, series = expansion.regular(node), expansion.series(node)
    if unit is None or series is None or node.type == TRUTH:
        return None
    if series.cancels:
        return SINGULARITY
    is_root, point = expansion.t is ROOT, expansion.point
    if not (is_root or has_branch_below) or node in point.given or node in point.respelled:
        return None
    operands = [each.unit for arg in node.args if (each := expansion.series(arg))]
    if has_branch_below and _loses_value(expansion, node, unit, operands):
        return SINGULARITY
    if _loses_slope(expansion, node, unit, [*filter(moves, operands)]):
        return KINK if is_root else SINGULARITY
    return None


def _loses_value(expansion: Expansion, node: Node, unit: Node, operands: list[Node]) -> bool:
    """As 1 - sin(x)/x and log(sin(x)/x) do."""
    can_cancel = node.op == "add" or isinstance(node.operation, Function)
    return can_cancel and expansion.vanishes(unit) and not any(map(expansion.vanishes, operands))


def _loses_slope(expansion: Expansion, node: Node, unit: Node, moving: list[Node]) -> bool:
    """Whether the slope in t is 0 at the point, although that of an operand is not."""
    is_linear = node.op in ("add", "neg", "mul", "sum", "select")
    if len(moving) < 2 and (is_linear or expansion.t is not ROOT):
        return False
    if not expansion.vanishes(expansion.quotient(unit)):
        return False
    if node.op == "pow" and expansion.leading(Series(unit)).order > 2:
        return False  # the chain rule is right for abs(x)**3
    return not all(expansion.vanishes(expansion.quotient(operand)) for operand in moving)
