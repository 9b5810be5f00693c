"""How the parameters enter a formula: linearly, by their magnitudes, multiplied, or not at all."""

import functools
from collections.abc import Collection
from dataclasses import replace

from symgd.compiler.graph.build import with_args
from symgd.compiler.graph.node import ZERO, Node
from symgd.compiler.graph.walk import arrays_in, dependents, topological
from symgd.compiler.graphs import Graphs
from symgd.compiler.read.tensor import Tensor


@functools.lru_cache(maxsize=64)
def split_l1(graphs: Graphs) -> tuple[Graphs, Graphs] | None:
    """The graphs without their multiples of |parameter|, and those terms with the bars taken off.

    The gradient of the second is each entry's weight. Solvers treat those apart, for exact zeros.
    """
    names = {param.name for param in graphs.params}
    (loss, loss_l1), (penalty, penalty_l1) = (
        _split(root, names) for root in (graphs.outputs[0].node, graphs.penalty)
    )
    if loss_l1 is ZERO and penalty_l1 is ZERO:
        return None
    smooth = replace(graphs, outputs=(Tensor(loss),), penalty=penalty)
    return smooth, Graphs(graphs.params, (Tensor(loss_l1),), (), penalty_l1)


def _split(root: Node, names: Collection[str]) -> tuple[Node, Node]:
    varying = dependents([root], names)
    parts: dict[Node, tuple[Node, Node]] = {}
    for node in topological([root]):
        if node.op == "abs" and node.args[0].op == "load" and node in varying:
            parts[node] = ZERO, node.args[0]
        elif any(arg in parts for arg in node.args) and _is_linear(node, varying):
            kept = {arg: (arg, ZERO if node.op == "add" else arg) for arg in node.args}
            smooth, l1 = zip(*(parts.get(arg) or kept[arg] for arg in node.args), strict=True)
            parts[node] = with_args(node, smooth), with_args(node, l1)
    return parts.get(root, (root, ZERO))


@functools.lru_cache(maxsize=64)
def is_linear(graphs: Graphs) -> bool:
    """Whether the residuals are linear in the parameters, so that the first full step is right."""
    roots = [residual.node for residual in graphs.residuals]
    varying = dependents(roots, {param.name for param in graphs.params})
    return bool(roots) and all(node.op == "load" or _is_linear(node, varying) for node in varying)


@functools.lru_cache(maxsize=64)
def multiplied(graphs: Graphs) -> frozenset[str]:
    """The parameters that are multiplied by another, so that zeros can stop both from moving."""
    names, found = {param.name for param in graphs.params}, set[str]()
    uses: dict[Node, frozenset[str]] = {}
    for node in topological([graphs.outputs[0].node]):
        own = {node.attr.name} & names if node.op == "load" else set()
        uses[node] = frozenset(own).union(*(uses[arg] for arg in node.args))
        if node.op == "mul" and all(uses[arg] for arg in node.args):
            found |= uses[node]
    return frozenset(found)


@functools.lru_cache(maxsize=64)
def absent(graphs: Graphs) -> tuple[str, ...]:
    """The parameters that the formula does not hold."""
    present = arrays_in(graphs.roots)
    return tuple(param.name for param in graphs.params if param.name not in present)


def _is_linear(node: Node, varying: set[Node]) -> bool:
    if node.op == "mul":
        return not varying.issuperset(node.args)
    return node.op in ("add", "neg", "sum") or (node.op == "div" and node.args[1] not in varying)
