"""How the parameters enter a formula: linearly, by their magnitudes, multiplied, or not at all."""

import functools
from collections.abc import Collection
from dataclasses import replace

from symgd.compiler.differentiate.forward import directional
from symgd.compiler.graph import walk
from symgd.compiler.graph.build import add_all, in_order, indicator, load, ne, sum_over, with_args
from symgd.compiler.graph.links.equations import STEPS, links_in
from symgd.compiler.graph.node import ONE, ZERO, Array, Node, is_integer
from symgd.compiler.graph.walk import arrays_in, dependents, topological
from symgd.compiler.graphs import Graphs
from symgd.compiler.read.tensor import Tensor

_PREDICTOR = load(Array("#predictor"))
_MOST_PREDICTORS = 3  # that are tried, of the linear forms that hold every parameter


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
    return bool(roots) and is_linear_in(roots, {param.name for param in graphs.params})


def is_linear_in(roots: list[Node], names: Collection[str]) -> bool:
    """Whether some nodes are linear in the named symbols."""
    varying = dependents(roots, names)
    return all(node.op == "load" or _is_linear(node, varying) for node in varying)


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


@functools.lru_cache(maxsize=64)
def is_polynomial(graphs: Graphs) -> bool:
    """Whether the loss is a polynomial in the parameters, or is made of pieces that are."""
    roots = [graphs.outputs[0].node, graphs.penalty]
    varying = dependents(roots, {param.name for param in graphs.params})

    def keeps_degree_finite(node: Node) -> bool:
        if node.op == "pow":
            return is_integer(node.args[1]) and node.args[1].attr > 0
        exact = node.operation.exact or node.operation.branches or node.type == "truth"
        return exact or node.op in ("load", "mul") or _is_linear(node, varying)

    return all(map(keeps_degree_finite, varying))


@functools.lru_cache(maxsize=64)
def may_cancel(graphs: Graphs) -> bool:
    """Whether a row compares scores with each other: across rows, or along one of its arrays."""
    root = graphs.outputs[0].node
    if any(link.kind not in STEPS for link in links_in([root])):
        return True
    varying, scores = dependents([root], {param.name for param in graphs.params}), set[Node]()
    for node in (node for node in topological([root]) if node in varying):
        holds_score = not scores.isdisjoint(node.args)
        if node.op == "sum" and holds_score:
            return True
        if holds_score or node.op == "sum" or not (node.op == "load" or _is_linear(node, varying)):
            scores.add(node)
    return False


@functools.lru_cache(maxsize=64)
def reach(graphs: Graphs) -> Graphs:
    """A linear loss, whose slope is positive in just the entries that the data lets matter.

    A factor of 0 in the data shuts an entry out, as does an index or a branch that no row takes.
    """
    roots, names = [graphs.outputs[0].node, graphs.penalty], {p.name for p in graphs.params}
    varying, linear = dependents(roots, names), dict[Node, Node]()
    for node in (node for node in topological(roots) if node in varying):
        moving = [linear[arg] for arg in node.args if arg in varying]
        if node.op == "load" and node.attr.name in names:
            linear[node] = node
        elif node.op == "mul" and len(moving) == 1:
            (factor,) = (arg for arg in node.args if arg not in varying)
            linear[node] = indicator(ne(factor, 0)) * moving[0]
        elif node.op in ("select", "when") and node.args[0] not in varying:
            sides = tuple(linear.get(arg, ZERO) for arg in node.args[1:])
            linear[node] = with_args(node, (node.args[0], *sides))
        else:
            total = add_all(moving)
            linear[node] = sum_over(total, *in_order(total.axes - node.axes))
    loss, penalty = (linear.get(root, ZERO) for root in roots)
    return Graphs(graphs.params, (Tensor(loss),), (), penalty)


def curvature_in_predictor(graphs: Graphs) -> Node | None:
    """The second derivative of a row's loss in its linear predictor, if it has just one."""
    root, names = graphs.outputs[0].node, {param.name for param in graphs.params}
    varying, held = dependents([root], names), dict[Node, frozenset[str]]()
    for node in (node for node in topological([root]) if node in varying):
        moving = [arg for arg in node.args if arg in varying]
        if node.op == "load" and not moving:
            held[node] = frozenset([node.attr.name])
        elif _is_linear(node, varying) and all(arg in held for arg in moving):
            held[node] = frozenset().union(*(held[arg] for arg in moving))
    every = names.intersection(arrays_in([root]))
    predictors = [node for node, own in held.items() if own == every and not node.axes]
    for predictor in predictors[:_MOST_PREDICTORS]:
        outer = walk.replace([root], {predictor: _PREDICTOR})
        if not dependents(outer, names):
            for _ in range(2):
                outer = directional(outer, {_PREDICTOR.attr.name}, lambda entry: ONE)
            return walk.replace(outer, {_PREDICTOR: predictor})[0]
    return None


def _is_linear(node: Node, varying: set[Node]) -> bool:
    if node.op == "mul":
        return not varying.issuperset(node.args)
    return node.op in ("add", "neg", "sum") or (node.op == "div" and node.args[1] not in varying)
