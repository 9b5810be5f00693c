"""Write small fixed arrays out entry by entry, so that their zeros and ones fold away."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from symgd.compiler.graph.build import add_all, extent, with_args
from symgd.compiler.graph.node import Node, const
from symgd.compiler.graph.walk import Memo, rewrite, substitute, topological
from symgd.compiler.modes import Modes
from symgd.compiler.read.tensor import Tensor

_LONGEST_AXIS = 4  # as of points in space, quaternions and homogeneous matrices
_MOST_NODES = 3000


def unrolled(modes: Modes) -> Modes:
    """The same flat value, with no short axis in a sum or an output; if that stays small."""
    nodes = topological(output.node for output in modes.outputs)
    copies = (math.prod(extent(a).attr for a in node.axes if _is_short(a)) for node in nodes)
    if sum(copies) > _MOST_NODES or any(node.operation.iterates for node in nodes):
        return modes
    memo: Memo = {}

    def written_out(node: Node) -> Node | None:
        if node.op != "sum" or not _is_short(index := node.attr[0]):
            return None
        return add_all(substitute(node.args[0], {index: k}, memo) for k in _values(index))

    roots = rewrite([output.node for output in modes.outputs], written_out)
    tensors = (Tensor(root, t.axes) for root, t in zip(roots, modes.outputs, strict=True))
    return replace(modes, outputs=tuple(e for tensor in tensors for e in _entries(tensor, memo)))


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
