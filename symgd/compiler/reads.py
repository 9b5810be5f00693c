"""Which entries of the parameters a batch of rows reads, and how a penalty moves the others."""

from collections.abc import Collection, Sequence

from symgd.compiler.differentiate.terms import Calculus, Term
from symgd.compiler.graph.build import ROW, axes_for, axis, extent, in_order, load
from symgd.compiler.graph.node import Node
from symgd.compiler.graph.walk import dependents, substitute, topological
from symgd.compiler.loops.form import is_ragged
from symgd.compiler.loops.outputs import Result

# What an index may be made of, if it is to be computed apart from the rest of the formula.
_PLAIN = {"const", "size", "axis", "load", "add", "mul", "neg", "min", "max", "clip", "floor"}


def entries_read(root: Node, calculus: Calculus, data: Collection[str]) -> Result:
    """The flat position of each entry that the given rows read, with repeats and with extra 0s.

    Where `data` alone does not settle an index, the whole parameter counts as read.
    """

    def is_plain(part: Node) -> bool:
        return part.op in _PLAIN and (part.op != "load" or part.attr.name in data)

    entries = [n for n in topological([root]) if n.op == "load" and n.attr.name in calculus.names]
    whole = {entry.attr for entry in entries if not all(map(is_plain, topological(entry.args)))}
    entries = [
        load(entry.attr, *axes_for(entry.attr.shape)) if entry.attr in whole else entry
        for entry in entries
    ]
    positions = [
        (calculus.layout.position(calculus.place(entry)), in_order(entry.axes))
        for entry in dict.fromkeys(map(_on_standard_axes, entries))
    ]
    return Result().per_row(positions, of_batch=True)


def _on_standard_axes(entry: Node) -> Node:
    """Reads that differ only in the names of their axes become one."""
    own = [each for each in in_order(entry.axes) if each is not ROW and not is_ragged(each)]
    return substitute(entry, {each: axis(extent(each), k) for k, each in enumerate(own)})


def is_ridge(slopes: Sequence[Term], calculus: Calculus) -> bool:
    """Whether a gradient is, in each entry, a fixed multiple of that entry."""
    return all(_is_multiple_of_own_entry(term, calculus) for term in slopes)


def _is_multiple_of_own_entry(term: Term, calculus: Calculus) -> bool:
    moving, multiples = dependents([term.value], calculus.names), set[Node]()
    for node in filter(moving.__contains__, topological([term.value])):
        inner = [arg in multiples for arg in node.args if arg in moving]
        if node.op == "load":
            is_multiple = not inner and calculus.place(node) == term.places[0]
        elif node.op in ("add", "mul", "neg"):
            is_multiple = inner == [True] * (2 if node.op == "add" else 1)
        elif node.op in ("div", "when"):
            is_multiple = inner == [True] and node.args[node.op == "when"] in multiples
        else:
            is_multiple = False
        if is_multiple:
            multiples.add(node)
    return term.value in multiples
