"""Degrees of freedom that least squares loses besides its parameters."""

import functools
from collections.abc import Collection
from typing import TYPE_CHECKING

import numpy as np

from symgd.compiler.graph.build import TRUE, mul_all
from symgd.compiler.graph.links.equations import SUM, opened, state_names
from symgd.compiler.graph.links.knots import untied
from symgd.compiler.graph.node import ZERO, Node
from symgd.compiler.graph.rows import WEIGHT, by_rows
from symgd.compiler.graph.walk import arrays_in, dependents, replace, topological
from symgd.compiler.read.formula import Formula
from symgd.compiler.read.tensor import Tensor
from symgd.runtime.data.dataset import Dataset
from symgd.runtime.data.groups import group_numbers
from symgd.runtime.data.sizes import Sizes, size_value
from symgd.runtime.data.values import missing_rows

if TYPE_CHECKING:
    from symgd.fitting.objective import Objective


def means_taken_out(objective: "Objective", problems: np.ndarray) -> np.ndarray:
    """For each problem, how many group means its residuals lack. Each is as good as a parameter."""
    counts = np.zeros(len(problems), int)
    for residual, groupings in _demeaned(objective.problem.formula).items():
        for place, number in enumerate(problems):
            dataset = objective.alone(number).dataset
            counts[place] += _entries(residual, objective.sizes) * _rank(groupings, dataset)
    return counts


def unobserved(objective: "Objective", problems: np.ndarray) -> np.ndarray:
    """For each problem, how many of its rows' values are 0 only because `missing` holds there."""
    counts = np.zeros(len(problems), int)
    for output, names in _silenced(objective.problem.formula).items():
        for place, number in enumerate(problems):
            dataset = objective.alone(number).dataset
            lacking = np.zeros(dataset.rows, bool)
            for name in dataset.columns.keys() & names:
                lacking[missing_rows(dataset.columns[name])] = True
            counts[place] += _entries(output, objective.sizes) * _counted(lacking, dataset).sum()
    return counts


def _entries(output: Tensor, sizes: Sizes) -> int:
    return int(size_value(mul_all(output.shape), sizes))


def _counted(values: np.ndarray, dataset: Dataset) -> np.ndarray:
    return values[dataset.columns[WEIGHT] != 0] if WEIGHT in dataset.columns else values


@functools.lru_cache(maxsize=64)
def _silenced(formula: Formula) -> dict[Tensor, list[str]]:
    """The outputs that are 0 wherever one of some columns lacks its value."""
    tests = [n for n in topological(formula.roots) if n.op == "missing" and not n.axes]
    found = {
        output: [t.args[0].attr.name for t in tests if replace([output.node], {t: TRUE}) == [ZERO]]
        for output in formula.outputs
    }
    return {output: names for output, names in found.items() if names}


@functools.lru_cache(maxsize=64)
def _demeaned(formula: Formula) -> dict[Tensor, list[Node]]:
    """The residuals from which means are taken, each with the groupings of those."""
    params = {param.name for param in formula.params}
    found = {output: _subtracted_means(output.node, params) for output in formula.outputs}
    return {output: groupings for output, groupings in found.items() if groupings}


def _subtracted_means(residual: Node, params: set[str]) -> list[Node]:
    """In r - mean(r, by=g) the data alone weighs the mean; in y - b*mean(x, by=g) it is a term."""
    moving, stack, found = dependents([residual], params), [residual], dict[Node, None]()
    own, seen = arrays_in(untied([residual])[0]).keys(), set[Node]()
    while stack:
        if (node := stack.pop()) in seen:
            continue
        seen.add(node)
        if groups := _groups_of_mean(node, own):
            found[groups] = None
        elif node.op in ("add", "neg", "select"):
            stack += node.args
        elif node.op in ("mul", "div"):
            a, b = node.args
            stack += [a] * (b not in moving) + [b] * (node.op == "mul" and a not in moving)
    return list(found)


def _groups_of_mean(node: Node, own: Collection[str]) -> Node | None:
    """The grouping, if the node is a mean, weighted or not, of what the row itself holds."""
    if node.op != "div" or any(arg.op != "linked" for arg in node.args):
        return None
    above, below = (opened(arg.args[0], state_names(arg.args[0])).popitem()[1] for arg in node.args)
    is_mean = above.kind == below.kind == SUM and above.groups is below.groups
    averaged = arrays_in(untied([above.term])[0]).keys() - arrays_in([below.term]).keys()
    return above.groups if is_mean and not averaged.isdisjoint(own) else None


def _rank(groupings: list[Node], dataset: Dataset) -> int:
    """How many dummy variables would do the same. Of more than two groupings, an upper bound."""
    lifted = by_rows(groupings, dataset.columns)
    numbers = [_counted(group_numbers(each, dataset, {}), dataset) for each in lifted]
    numbers = [np.unique(each, return_inverse=True)[1] for each in numbers]
    shared = (
        max((_linked_sets(a, b) for a in numbers[:k]), default=0) for k, b in enumerate(numbers)
    )
    return sum(int(each.max()) + 1 for each in numbers) - sum(shared)


def _linked_sets(a: np.ndarray, b: np.ndarray) -> int:
    """The sets of groups that shared rows connect. In each, one dummy variable is redundant."""
    from scipy.sparse import coo_array, csgraph

    size = a.max() + b.max() + 2
    graph = coo_array((np.ones(len(a)), (a, a.max() + 1 + b)), shape=(size, size))
    return int(csgraph.connected_components(graph, directed=False)[0])
