"""Names for the parts that formulas share, and for the parts of a long one."""

from collections import Counter
from collections.abc import Collection, Sequence
from itertools import count

from symgd.compiler.graph.build import axis, extent, in_order, load, with_args
from symgd.compiler.graph.node import Array, Node
from symgd.compiler.graph.operations import INTEGER, REAL
from symgd.compiler.graph.walk import substitute, topological
from symgd.compiler.read.tensor import Tensor

_SHORTEST_SHARED = 12
_LONGEST_LINE = 90
# Above the levels of bound axes.
_STEP_LEVEL = 10_000


def name_steps(
    roots: Sequence[Node], taken: Collection[str]
) -> tuple[dict[str, Tensor], list[Node]]:
    """The steps by name, each before its first use, and the roots in terms of them."""
    order = topological(roots)
    uses = Counter([*(arg for node in order for arg in node.args), *roots])
    names = (name for k in count(1) if (name := f"t{k}") not in taken)
    arrays: dict[Tensor, Array] = {}
    done: dict[Node, Node] = {}
    lengths: dict[Node, int] = {}
    for node in order:
        done[node] = with_args(node, tuple(done[arg] for arg in node.args))
        lengths[node] = 1 if node.op == "load" else 1 + sum(lengths[arg] for arg in node.args)
        if deserves_a_name(lengths[node], uses[node]) and node.type in (REAL, INTEGER):
            axes = in_order(done[node].axes)
            step = _standard(done[node], axes)
            if step not in arrays:
                arrays[step] = Array(next(names), step.shape)
            done[node], lengths[node] = load(arrays[step], *axes), 1
    return {array.name: step for step, array in arrays.items()}, [done[root] for root in roots]


def deserves_a_name(length: int, uses: int) -> bool:
    """Whether a part of this written length is better shown as a step."""
    return length >= (_SHORTEST_SHARED if uses > 1 else _LONGEST_LINE)


def _standard(node: Node, axes: tuple[Node, ...]) -> Tensor:
    """The same array whatever its axes were called."""
    standard = tuple(axis(extent(index), _STEP_LEVEL + k) for k, index in enumerate(axes))
    return Tensor(substitute(node, dict(zip(axes, standard, strict=True))), standard)
