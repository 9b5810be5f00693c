"""The calls by which a row sees other rows, as links. Text and SymPy both come here."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from symgd.compiler.graph.build import as_number, call, in_order, select
from symgd.compiler.graph.describe import describe
from symgd.compiler.graph.links import equations
from symgd.compiler.graph.links.equations import PREVIOUS, Link, grouping, groupings_in
from symgd.compiler.graph.links.knots import tied
from symgd.compiler.graph.node import ONE, ZERO, Node, const
from symgd.compiler.graph.variables import is_continuous
from symgd.compiler.graph.walk import arrays_in, topological
from symgd.compiler.read.scope import Scope, Table
from symgd.compiler.read.tensor import ShapeError, Tensor, Tensors
from symgd.errors import SymgdError

_MOST_SCALARS = 16  # entries of a state that are carried one by one, and so in registers
_OF_DATA = ("groups", "missing")
Fold = Callable[[str, Node], Node]  # a link of some kind, of a term

FOLDS: dict[str, Callable[[Fold, Node], Node]] = {
    "sum": lambda fold, x: fold(equations.SUM, x),
    "mean": lambda fold, x: fold(equations.SUM, x) / fold(equations.SUM, ONE),
    "logsumexp": lambda fold, x: call("log", fold(equations.SUM, call("exp", x))),
    "max": lambda fold, x: fold(equations.MAXIMUM, x),
    "min": lambda fold, x: -fold(equations.MAXIMUM, -x),
    "cumsum": lambda fold, x: fold(equations.SUM_UP_TO, x),
}


def groups_of(by: Sequence[Tensor], order: Tensor | None = None) -> Node:
    """The grouping by some keys, each of which must be one number for each row."""
    for key in (*by, *([order] if order else [])):
        if key.rank or key.node.axes:
            raise SymgdError("a key must be one value for each row. For several, write by=[a, b].")
    keys = sorted({as_number(key.node) for key in by}, key=lambda key: key.digest)
    return grouping(keys, as_number(order.node) if order else None)


def folded(scope: Scope, name: str, term: Tensor, groups: Node) -> Tensor:
    """One of the `FOLDS`, entry by entry."""

    def fold(kind: str, node: Node) -> Node:
        return _symbol(scope, Link(kind, in_order(node.axes), groups, node))

    return Tensor(FOLDS[name](fold, as_number(term.node)), term.axes, term.loose)


def _symbol(scope: Scope, link: Link) -> Node:
    return link.symbol(_entered(scope, link))


def _entered(scope: Scope, link: Link) -> str:
    if any(map(is_continuous, link.axes)):
        raise SymgdError(
            "a row cannot see other rows at each value of a variable. Take that part out of the "
            "integral, the root or the differential equation."
        )
    name = f"#link {len(scope.links)}"
    scope.links[name] = link
    return name


def missing(scope: Scope, value: Node) -> Node:
    """Whether the row lacks a value."""
    if value.op != "load" or value.attr.name.startswith("#"):
        raise SymgdError(f"missing tests a column of the data, not {describe(value)}.")
    scope.optional.add(value)
    return call("missing", value)


class Previous:
    """A call of `prev`. Its `value` can be used before `carry` says what it is the last one of.

    Parameters
    ----------
    outer : the axes of the indexed sums around the call that it varies with.
    """

    def __init__(
        self, arrays: Tensors, first: Tensor, groups: Node, outer: frozenset[Node] = frozenset()
    ) -> None:
        self.arrays, self.scope, self.first = arrays, arrays.scope, first
        self.outer = in_order(outer | first.node.axes.difference(first.axes))
        self.groups, self.entries = groups, dict[str, tuple[Node, ...]]()
        self.is_first = call("first_row", _symbol(self.scope, Link(PREVIOUS, (), groups, ONE)))
        lengths = [int(n.attr) if n.op == "const" else 0 for n in first.shape]
        if 0 < math.prod(lengths) <= _MOST_SCALARS:
            entries = itertools.product(*(map(const, range(n)) for n in lengths))
            items = [Tensor(self._state(at, ())) for at in entries]
            for n in reversed(lengths):
                items = [arrays.stack(items[k : k + n]) for k in range(0, len(items), n)]
            (self.value,) = items
        else:
            self.value = Tensor(self._state(first.axes, first.axes), first.axes)

    def _state(self, at: tuple[Node, ...], axes: tuple[Node, ...]) -> Node:
        link = Link(PREVIOUS, (*self.outer, *axes), self.groups, ZERO)
        self.entries[name := _entered(self.scope, link)] = at
        return select(self.is_first, as_number(self.arrays.at(self.first, *at)), link.symbol(name))

    def carry(self, term: Tensor) -> None:
        """Say what goes from each row to the next."""
        if term.rank > self.first.rank:
            raise ShapeError("has the shape of its first value, which has too few axes")
        if term.node.axes.difference(term.axes, self.outer):
            raise SymgdError(
                "a recurrence cannot be inside an indexed sum. Make its state a vector, in a step "
                "of its own."
            )
        spread = self.arrays.elementwise(lambda _, entry: as_number(entry), self.first, term)
        for name, at in self.entries.items():
            link = self.scope.links[name]
            self.scope.links[name] = link._replace(term=self.arrays.at(spread, *at))


def without_symbols(scope: Scope, results: Sequence[Tensor]) -> list[Tensor]:
    """The results with the scope's links tied into them; and so are its indices and tables."""
    others = [*(index for index, _ in scope.entries), *(n for t in scope.tables for n in t)]
    nodes = iter(tied([*(result.node for result in results), *others], scope.links))
    results = [Tensor(next(nodes), result.axes, result.loose) for result in results]
    scope.entries = {(next(nodes), length): None for _, length in scope.entries}
    scope.tables = {Table(next(nodes), next(nodes), next(nodes)): None for _ in scope.tables}
    return results


def check_groupings(roots: Sequence[Node], params: set[str]) -> None:
    """Refuse a key that moves with the parameters, and rows in the last root, the penalty."""
    if groupings_in(roots[-1:]):
        raise SymgdError("The penalty is added once, so it has no rows for prev or by= to see.")
    for node in topological(roots):
        moving = sorted(params.intersection(arrays_in([node]))) if node.op in _OF_DATA else ()
        if moving:
            raise SymgdError(
                f"{describe(node)} depends on the parameter {moving[0]!r}, but may hold only data."
            )


def where_observed(value: Tensor, response: Tensor, scope: Scope) -> Tensor:
    """What `y ~ ...` gives, or 0 on a row that lacks y, if the formula tests `missing(y)`."""
    if response.rank or response.node not in scope.optional:
        return value
    return replace(value, node=select(call("missing", response.node), 0, value.node))
