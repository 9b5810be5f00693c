"""What a formula says of its sizes and indices, before there is any data."""

import functools
from dataclasses import dataclass

from symgd.compiler.differentiate.terms import Layout
from symgd.compiler.graph.build import reduction, with_args
from symgd.compiler.graph.indices import indexed_lengths
from symgd.compiler.graph.links.equations import groupings_in
from symgd.compiler.graph.node import ZERO, Node
from symgd.compiler.graph.walk import dependents, topological
from symgd.compiler.read.formula import Formula


@functools.lru_cache(maxsize=4096)
def size_names(node: Node) -> frozenset[str]:
    """The sizes that an expression holds."""
    return frozenset(part.attr for part in topological([node]) if part.op == "size")


def lengths_in(roots: list[Node]) -> list[Node]:
    """Every size, extent and array length under the roots."""
    found = (length for node in topological(roots) for length in node.operation.lengths(node))
    return list(dict.fromkeys(found))


@dataclass(frozen=True)
class Structure:
    """What a formula says about sizes.

    Attributes
    ----------
    lengths : all that must prove whole and not negative.
    entries : each index with the length that it must stay under, and the entry read, if any.
    """

    names: frozenset[str]
    lengths: list[Node]
    entries: list[tuple[Node, Node, Node | None]]
    layout: Layout


@functools.lru_cache(maxsize=64)
def structure(formula: Formula) -> Structure:
    """Gather a formula's lengths and indices."""
    lengths = lengths_in(formula.roots)
    lengths += [n for array in formula.arrays.values() for n in array.shape]
    lengths += [n for output in formula.outputs for n in output.shape]
    lengths += [n for pair in formula.equalities for n in pair]
    entries: list[tuple[Node, Node, Node | None]] = [
        (*pair, node) for node in formula.nodes for pair in indexed_lengths(node)
    ]
    entries += [(index, length, None) for index, length in formula.entries]
    lengths += [length for _, length, _ in entries]
    names = frozenset().union(*map(size_names, lengths))
    layout = Layout([param.shape for param in formula.params])
    return Structure(names, list(dict.fromkeys(lengths)), entries, layout)


@functools.lru_cache(maxsize=64)
def index_symbols(formula: Formula) -> frozenset[str]:
    """The symbols that are used as indices."""
    indices = [index for node in formula.nodes for index, _ in indexed_lengths(node)]
    indices += [index for index, _ in formula.entries]
    return frozenset(index.attr.name for index in indices if index.op == "load")


@functools.lru_cache(maxsize=64)
def sees_rows(formula: Formula) -> bool:
    """Whether a row sees other rows."""
    return bool(groupings_in(formula.roots))


@functools.lru_cache(maxsize=64)
def key_symbols(formula: Formula) -> frozenset[str]:
    """The symbols that are only keys, so that any values in the same order would do."""
    keys, others = set[str](), {root.attr.name for root in formula.roots if root.op == "load"}
    for node in topological(formula.roots) if sees_rows(formula) else ():
        read = (arg.attr.name for arg in node.args if arg.op == "load")
        (keys if node.op == "groups" else others).update(read)
    return frozenset(keys - others - index_symbols(formula))


@functools.lru_cache(maxsize=64)
def optional_symbols(formula: Formula) -> frozenset[str]:
    """The symbols that `missing` tests, and that may therefore hold NaN."""
    return frozenset(n.args[0].attr.name for n in topological(formula.roots) if n.op == "missing")


def where_used(fault: Node, entry: Node, formula: Formula) -> Node:
    """Carry a fault up to the formula's value, through the branches that are taken."""
    roots = formula.roots
    varying = dependents(roots, {param.name for param in formula.params})
    faults = {entry: fault}
    for node in topological(roots):
        inner = [faults.get(arg, ZERO) for arg in node.args]
        if node is entry or all(part is ZERO for part in inner):
            continue
        if node.operation.branches and node.args[0] not in varying:
            inner = [inner[0], with_args(node, (node.args[0], *inner[1:]))]
        faults[node] = sum(inner, ZERO)
        for axis in node.operation.bound_axes(node):
            faults[node] = reduction("sum", faults[node], axis)
    return sum((faults.get(root, ZERO) for root in roots), ZERO)
