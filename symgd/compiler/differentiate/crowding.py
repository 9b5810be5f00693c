"""Foresee where forward mode would make a huge graph.

It gives each node a term for each entry that the node depends on. After n unrolled steps that each
read an entry of their own, that is n² terms.
"""

from collections.abc import Collection, Sequence

from symgd.compiler.differentiate.partials import active_nodes
from symgd.compiler.graph.build import ROW
from symgd.compiler.graph.links.equations import groupings_in
from symgd.compiler.graph.links.slopes import recurrences_in
from symgd.compiler.graph.node import Node

_MOST_TERMS = 10_000  # in all; so many compile in a few seconds
_VECTOR_GAIN = 8  # a loop over all entries does about this many in the time of one term
_MOST_CARRIED, _LONGEST_CARRIED = 40, 64  # states times entries; and entries, in one vector


def crowded_roots(roots: Sequence[Node], names: Collection[str]) -> set[Node]:
    """The roots that depend on so many entries that a loop over all of them is better."""
    reach: dict[Node, int] = {}  # a bit for each entry
    entries = terms = 0
    for node in active_nodes(roots, names):
        if node.op == "load":
            reach[node], entries = 1 << entries, entries + 1
            continue
        reach[node] = 0
        for arg in node.args:
            reach[node] |= reach.get(arg, 0)
        # A sum's terms are mostly those of its operands, as they are.
        counts = [reach.get(arg, 0).bit_count() for arg in node.args]
        terms += min(counts) if node.op == "add" else reach[node].bit_count()
    if terms <= _MOST_TERMS or _VECTOR_GAIN * terms < entries * len(reach):
        return set()
    return {root for root in roots if reach.get(root, 0).bit_count() > _VECTOR_GAIN}


def carries_many(roots: Sequence[Node], names: Collection[str], size: Node) -> bool:
    """Whether recurrences would carry so many tangents that a vector for each state is better.

    `size` counts all the entries, which must be few, as the vectors have a place for each.
    """
    if size.op != "const" or size.attr > _LONGEST_CARRIED or not groupings_in(roots):
        return False
    steps, entries = recurrences_in(set(active_nodes(roots, names)))
    return len(steps) * len(entries) > _MOST_CARRIED and not any(ROW in e.axes for e in entries)
