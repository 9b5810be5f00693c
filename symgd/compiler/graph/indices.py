"""What can be known of an index expression before there is data."""

import functools
from collections.abc import Collection, Iterable

from symgd.compiler.graph.algebra import from_terms, terms, tidy_index
from symgd.compiler.graph.build import call, extent, with_args
from symgd.compiler.graph.describe import describe
from symgd.compiler.graph.node import ONE, ZERO, Node, const
from symgd.compiler.graph.walk import dependents, topological
from symgd.errors import SymgdError


def reads_data(node: Node) -> bool:
    """Whether the node depends on any symbol but sizes, or on the rows, as a count does."""
    return any(part.op in ("load", "groups") for part in topological([node]))


@functools.lru_cache(maxsize=1024)
def index_range(index: Node) -> tuple[Node, Node] | None:
    """The least and greatest value, in sizes, of an index that is linear in its axes."""
    least = greatest = ZERO
    for term, weight in terms(index).items():
        if term.op == "axis":
            reach = const(weight) * (extent(term) - 1)
            least, greatest = (least, greatest + reach) if weight > 0 else (least + reach, greatest)
        elif term.axes or reads_data(term):
            return None
        else:
            least, greatest = (bound + from_terms({term: weight}) for bound in (least, greatest))
    return tidy_index(least), tidy_index(greatest)


def indexed_lengths(node: Node) -> list[tuple[Node, Node]]:
    """Each index of an entry, the row aside, with the length that it must stay under."""
    return node.operation.indexed_lengths(node)


def always_inside(index: Node, length: Node) -> bool:
    """Whether the index is within the length whatever the sizes turn out to be."""
    bounds = index_range(index)
    if bounds is None:
        return False
    margins = (bounds[0], tidy_index(length - 1 - bounds[1]))
    return all(margin.op == "const" and margin.attr >= 0 for margin in margins)


def refuse_outside(roots: Iterable[Node]) -> None:
    """Refuse an index that leaves its array whatever the data, unless a branch guards it."""
    for node in topological(clip_indices(roots)):
        for index, length in indexed_lengths(node):
            least, greatest = index_range(index) or (ZERO, -ONE)
            margins = (least, tidy_index(length - 1 - greatest))
            if any(margin.op == "const" and margin.attr < 0 for margin in margins):
                raise SymgdError(
                    f"The index {describe(index)} of {describe(node)} reaches outside the array. "
                    "Indices count from 0, and the upper limit of a Sum is included."
                )


def clip_indices(roots: Iterable[Node], params: Collection[str] = ()) -> list[Node]:
    """Keep inside its array each index that checking the sizes alone cannot vouch for.

    Kernels compute both sides of a branch, so `w[i - 1] if i > 0 else 0` reads at i = 0 too; and
    a column of indices may be changed after it was checked.
    """
    roots = list(roots)
    order = topological(roots)
    # An index under a branch on the parameters must be in range on both sides, and is checked so.
    varying = dependents(roots, params)
    branches = (n for n in order if n.operation.branches and n.args[0] not in varying)
    guarded = set(topological(branches))
    done: dict[Node, Node] = {}
    for node in order:
        args = [done[arg] for arg in node.args]
        lengths = indexed_lengths(node)
        for position, (index, length) in enumerate(lengths, len(args) - len(lengths)):
            doubtful = node in guarded or index_range(index) is None
            if doubtful and index.op != "clip" and not always_inside(index, length):
                args[position] = call("clip", args[position], length)
        done[node] = with_args(node, tuple(args))
    return [done[root] for root in roots]
