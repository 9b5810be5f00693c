"""Removable singularities, guards at them and false kinks: near each, a branch to a series.

    points      where a divisor, a magnitude or a root may be 0, as a change of variable to t
    flat_zeros  where the terms of a sum touch, as in x - sin(x)
    expansion   each node as a Laurent series in t, which shows where poles cancel
    quotients   exact division by t, with `taylor` for the functions and `identities` to tell a 0
    branch      the series in the formula's own symbols, and the condition for taking it
    search      which nodes need one

Away from the point the formula stays as it was typed, for the later phases to rewrite.
"""

from collections.abc import Collection, Sequence

from symgd.compiler.graph.build import select, with_args
from symgd.compiler.graph.node import Node
from symgd.compiler.graph.walk import topological
from symgd.compiler.stabilise.log_space import steepness
from symgd.compiler.stabilise.near import Context
from symgd.compiler.stabilise.removable.branch import Branch, holds
from symgd.compiler.stabilise.removable.points import Point
from symgd.compiler.stabilise.removable.search import Search

_NESTING = 3  # singularities that are removed where they meet, as x = 0 and y = 0 do


def remove_singularities(
    roots: Sequence[Node],
    params: Collection[str] | None,
    used: dict[str, None],
    done: tuple[Node, ...] = (),
) -> list[Node]:
    """The roots with their branches. The identities that were needed are entered in `used`.

    Inside a branch, `done` holds the distances from the points that it is a series about.
    """

    def refine(value: Node, point: Point) -> Node:
        inside = (*done, point.distance)
        is_deep = len(inside) >= _NESTING
        return value if is_deep else remove_singularities([value], params, used, inside)[0]

    search = Search(roots, used, refine)
    for point, zero in search.points(Context(roots, params).varies):
        if point.distance not in done:
            search.visit(point, zero)
    if not done:
        search.visit_sums()
    return _rebuilt(roots, _widened(search)) if search.branches else list(roots)


def _widened(search: Search) -> dict[Node, list[Branch]]:
    """The branches, moved out of the products that later phases keep in range as a whole."""
    branches = dict(search.branches)
    for node, above in search.users.items():
        if node not in branches or len(above) != 1 or node in search.roots or node.op == "select":
            continue
        (user,) = above
        is_alone = all(other is node or other not in branches for other in (user, *user.args))
        if user.op in ("neg", "mul", "div") and steepness(node) and is_alone:
            branches[user] = [_inside(user, node, each) for each in branches.pop(node)]
    return branches


def _inside(user: Node, node: Node, branch: Branch) -> Branch:
    operands = tuple(branch.value if arg is node else arg for arg in user.args)
    return branch._replace(value=with_args(user, operands))


def _rebuilt(roots: Sequence[Node], branches: dict[Node, list[Branch]]) -> list[Node]:
    """The roots, with each branch in its place, also where a series uses the formula's nodes."""
    done: dict[Node, Node] = {}

    def rebuild(root: Node) -> Node:
        for node in topological([root], done.__contains__):
            if node not in done:
                done[node] = with_args(node, tuple(done[arg] for arg in node.args))
                for each in reversed(branches.get(node, ())):
                    condition, value = rebuild(each.condition), rebuild(each.value)
                    done[node] = select(holds(condition), value, done[node])
        return done[root]

    return [rebuild(root) for root in roots]
