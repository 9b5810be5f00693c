"""Write small fixed arrays out entry by entry, so that their zeros and ones fold away."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from symgd.compiler.graph.build import add_all, extent, with_args
from symgd.compiler.graph.like_terms import is_plain
from symgd.compiler.graph.node import Node, const
from symgd.compiler.graph.walk import Memo, rewrite, substitute, topological
from symgd.compiler.modes import Modes
from symgd.compiler.read.formula import Formula
from symgd.compiler.read.tensor import Tensor

_LONGEST_AXIS = 4  # as of points in space, quaternions and homogeneous matrices
_MOST_NODES = 3000


def in_entries(formula: Formula) -> Formula:
    """The same flat value, with no short leading axis in an output.

    This comes before stabilising, whose rules then see each entry of a literal for what it is.
    """
    has_short = any(_is_short(index) for t in formula.outputs for index in t.axes[:1])
    if not (has_short and _stays_small(formula.nodes)):
        return formula
    memo: Memo = {}
    return replace(formula, outputs=tuple(e for t in formula.outputs for e in _entries(t, memo)))


def unrolled(modes: Modes) -> Modes:
    """The same value, with no sum over a short axis."""
    roots, memo = [output.node for output in modes.outputs], Memo()
    if not _stays_small(topological(roots)):
        return modes

    def written_out(node: Node) -> Node | None:
        if node.op != "sum" or not _is_short(index := node.attr[0]):
            return None
        return add_all(substitute(node.args[0], {index: k}, memo) for k in _values(index))

    axes = (output.axes for output in modes.outputs)
    return replace(modes, outputs=tuple(map(Tensor, rewrite(roots, written_out), axes)))


def _stays_small(nodes: Sequence[Node]) -> bool:
    copies = (math.prod(extent(a).attr for a in node.axes if _is_short(a)) for node in nodes)
    return all(map(is_plain, nodes)) and sum(copies) <= _MOST_NODES


def _is_short(index: Node) -> bool:
    return extent(index).op == "const" and 0 < extent(index).attr <= _LONGEST_AXIS


def _values(index: Node) -> list[Node]:
    return [const(k) for k in range(int(extent(index).attr))]


def places(tensor: Tensor, rank: int) -> Iterator[tuple[Node, ...]]:
    """The leading indices of each of an array's parts of some rank, in flat order."""
    return itertools.product(*map(_values, tensor.axes[: tensor.rank - rank]))


def _entries(tensor: Tensor, memo: Memo) -> Iterator[Tensor]:
    """An array's parts in flat order: along its leading axes, as far as those are short."""
    leading = list(itertools.takewhile(_is_short, tensor.axes))
    for place in places(tensor, tensor.rank - len(leading)):
        part = substitute(tensor.node, dict(zip(leading, place, strict=True)), memo)
        yield Tensor(part, tensor.axes[len(leading) :])


def with_signs_outside(roots: Sequence[Node]) -> list[Node]:
    """Make a - b and b - a one node and its negative, and so all the products that they enter.

    That may change the sign of a zero, so what any function or divisor reads is left as it is.
    """
    order = topological(roots)
    kept = set(topological(node for node in order if node.op not in ("add", "mul", "neg")))
    done: dict[Node, Node] = {}
    for node in order:
        done[node] = node if node in kept else with_args(node, tuple(done[a] for a in node.args))
        if node not in kept and done[node].op == "add":
            a, b = done[node].args
            leading = min(a, b, key=lambda each: (-each if each.op == "neg" else each).digest)
            done[node] = -(-a - b) if leading.op == "neg" else done[node]
    return [done[root] for root in roots]
