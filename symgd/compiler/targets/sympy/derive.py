"""Derivatives as the formula of their general entry, by the rules that people use."""

import math
from collections.abc import Collection, Sequence

from symgd.compiler.differentiate import reverse
from symgd.compiler.differentiate.forward import free_level
from symgd.compiler.differentiate.partials import partials
from symgd.compiler.graph import build
from symgd.compiler.graph.algebra import terms, tidy_index
from symgd.compiler.graph.build import TRUE, both, eq, extent, le, select, when
from symgd.compiler.graph.linear import total, unguarded
from symgd.compiler.graph.node import ONE, ZERO, Array, Node, const, make
from symgd.compiler.graph.walk import substitute, topological
from symgd.compiler.read.formula import Formula
from symgd.compiler.read.tensor import Tensor
from symgd.compiler.targets.sympy.tidy import SHARE, tidy
from symgd.errors import SymgdError

# Levels left free for the axes that differentiating binds.
_HEADROOM = 100
_BRANCH_LENGTH = 10


def readable_outputs(formula: Formula, stable_roots: Sequence[Node]) -> list[Tensor]:
    """The outputs and then the penalty, as typed or stabilised: whichever has the shorter slopes.

    Stabilising shortens cross-entropy and the logarithm of a density, but lengthens a norm.
    """
    forms = map(tidy, dict.fromkeys([tuple(stable_roots), tuple(formula.roots)]))
    candidates = [[*formula.outputs_from(roots), Tensor(roots[-1])] for roots in forms]
    if len(candidates) == 1:
        return candidates[0]
    return min(candidates, key=lambda outputs: _length_of_slopes(outputs, formula.params))


def _length_of_slopes(outputs: list[Tensor], params: Sequence[Array]) -> float:
    whole = build.add_all(build.sum_over(output.node, *output.axes) for output in outputs)
    try:
        order = topological(slope.node for slope in derivatives(Tensor(whole), params))
    except SymgdError:
        return math.inf
    return sum(_BRANCH_LENGTH if node.operation.branches else 1 for node in order)


def derivatives(output: Tensor, params: Sequence[Array]) -> list[Tensor]:
    """The derivative in each parameter, with the output's axes and then the parameter's."""
    level = free_level([output.node, *output.axes]) + _HEADROOM
    outer = _axes(output.shape, level)
    root = substitute(output.node, dict(zip(output.axes, outer, strict=True)))
    inner = {param.name: _axes(param.shape, level + len(outer)) for param in params}
    entries = dict.fromkeys(inner, ZERO)
    for entry, value in reverse.gradient(root, inner, outer, _readable_partials).items():
        name = entry.attr.name
        entries[name] += _gather(entry.args, value, inner[name], frozenset(outer))
    nodes = tidy(list(entries.values()))
    return [Tensor(node, outer + axes) for node, axes in zip(nodes, inner.values(), strict=True)]


def _axes(shape: Sequence[Node], level: int) -> tuple[Node, ...]:
    return tuple(build.axis(length, level + k) for k, length in enumerate(shape))


def _gather(
    indices: Sequence[Node], value: Node, targets: Sequence[Node], outer: frozenset[Node]
) -> Node:
    """What `result[indices] += value` adds at `targets`. Each index is solved for an axis."""
    loose = set().union(*(index.axes for index in indices)) - outer
    condition, waiting = TRUE, list(indices)
    for target in targets:
        index = waiting.pop(0)
        unknown = _solvable(index, loose)
        if unknown is None:
            condition = both(condition, eq(target, index))
            continue
        weight = const(terms(index)[unknown])
        solution = tidy_index((target - (index - weight * unknown)) * weight)
        loose.remove(unknown)
        condition, value, *waiting = (
            substitute(node, {unknown: solution}) for node in (condition, value, *waiting)
        )
        inside = both(le(0, solution), le(solution, tidy_index(extent(unknown) - 1)))
        condition = both(condition, inside)
    return total(when(condition, value), loose)


def _solvable(index: Node, loose: Collection[Node]) -> Node | None:
    """An axis that the index holds once, with a coefficient of 1 or -1."""
    weights = terms(index)
    for term, weight in weights.items():
        if term in loose and abs(weight) == 1 and sum(term in t.axes for t in weights) == 1:
            return term
    return None


def _readable_partials(node: Node, active: Collection[Node]) -> list[tuple[Node, Node]]:
    """The kernels' rules, without the guards that serve only at isolated singular points."""
    if node.op == "product":
        return [(node.args[0], _product_of_others(node))]
    if node.op in ("max", "min"):
        pairs = [pair for pair in (node.args, node.args[::-1]) if pair[0] in active]
        return [(a, _share(a, b) if node.op == "max" else _share(b, a)) for a, b in pairs]
    slopes = partials(node, active)
    guarded = any(slope.op == "when" for _, slope in slopes)
    if guarded and not any(part.operation.piecewise for part in topological([node])):
        return [(operand, unguarded(slope)[1]) for operand, slope in slopes]
    return slopes


def _share(larger: Node, smaller: Node) -> Node:
    return when(le(smaller, larger), make(SHARE, (larger, smaller)))


def _product_of_others(product: Node) -> Node:
    (term,), (index,) = product.args, product.attr
    other = build.fresh_axis(extent(index), term.axes)
    factor = select(eq(other, index), ONE, substitute(term, {index: other}))
    return build.reduction("product", factor, other)
