"""Digests of what was fitted, by which two fits are known to be of the same data."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from symgd.compiler.graph.build import add_all, load, mul_all, sum_over
from symgd.compiler.graph.links.equations import groupings_in
from symgd.compiler.graph.node import ONE, Array, Node, const
from symgd.compiler.graph.rows import WEIGHT
from symgd.compiler.graph.walk import arrays_in
from symgd.compiler.read.noise import CLUSTER, SIGMA
from symgd.inference.response import in_blocks, is_data, response_of, row_ranges
from symgd.runtime.data.dataset import Dataset
from symgd.runtime.data.sizes import Sizes
from symgd.runtime.data.values import dense_rows, is_sparse
from symgd.runtime.problem import Problem

# The constants of the SplitMix64 generator, which scatters the bits of a word.
_STEP, _ROUNDS = 0x9E3779B97F4A7C15, ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB))


class Sample(NamedTuple):
    """Digests. `columns` are those of the response, or all if it is unknown, by name and shape."""

    response: str | None
    weights: str
    sigma: str | None
    columns: dict[str, str]

    def difference(self, other: "Sample") -> str | None:
        """What shows that the other sample is not this one, if anything does."""
        if self.response and other.response:
            if self.response != other.response:
                return "their responses differ"
        else:
            for name in sorted(self.columns.keys() & other.columns.keys()):
                if self.columns[name] != other.columns[name]:
                    return f"their values of {name.rpartition(' (')[0]!r} differ"
            if set(self.columns.values()).isdisjoint(other.columns.values()):
                return "they have no column in common"
        if self.sigma and other.sigma and self.sigma != other.sigma:
            return "their sigma differs"
        return "their weights differ in value or in kind" if self.weights != other.weights else None


def sample_of(problem: Problem, sizes: Sizes) -> Sample:
    """The digests of a problem's rows."""
    dataset, response = problem.dataset, _explained(problem)
    sign = -1 if problem.kind == "likelihood" else 1  # its weights are counts, not precisions
    weight = sign * load(Array(WEIGHT)) if WEIGHT in dataset.columns else ONE
    sigma = load(Array(SIGMA)) if SIGMA in dataset.formula.data else None
    names = [
        name
        for name, column in dataset.columns.items()
        if name not in (WEIGHT, SIGMA, CLUSTER)
        and not is_sparse(column)
        and (response is None or name in arrays_in([response]))
    ]
    parts = problem.findings(
        partial(_digests, (response or ONE, weight, sigma or ONE), names, sizes)
    )
    first, second, third, *others = (f"{word:016x}" for word in np.sum(parts, axis=0).tolist())
    keys = (f"{name} {dataset.entry_shape(name)}" for name in names)
    columns = dict(zip(keys, others, strict=True))
    return Sample(first if response else None, second, third if sigma else None, columns)


def _explained(problem: Problem) -> Node | None:
    """The response; or if several are stated, their sum with a factor for each place."""
    if found := response_of(problem):
        return found.node
    stated = problem.formula.demands.responses
    nodes = [response.node for response in stated]
    if not nodes or groupings_in(nodes) or not all(is_data(node, problem) for node in nodes):
        return None
    return add_all(
        sum_over(mul_all([const(k), each.node, *(axis + 1 for axis in each.axes)]), *each.axes)
        for k, each in enumerate(stated, 1)
    )


def _digests(nodes: tuple[Node, ...], names: list[str], sizes: Sizes, dataset: Dataset) -> Any:
    """Sums of words, which wrap around. So rows may be cut into chunks anywhere."""
    words = np.zeros(len(nodes) + len(names), np.uint64)
    for rows, values in in_blocks(nodes, sizes, dataset):
        words[: len(nodes)] += _each(values, dataset.first_row + rows.start)
    columns = {name: dataset.columns[name] for name in names}
    for rows in row_ranges(replace(dataset, columns=columns)):
        values = [dense_rows(column, rows) for column in columns.values()]
        words[len(nodes) :] += _each(values, dataset.first_row + rows.start)
    return words


def _each(blocks: list[np.ndarray], first_row: int) -> np.ndarray:
    return np.array([_digest(block, first_row) for block in blocks], np.uint64)


def _digest(block: np.ndarray, first_row: int) -> Any:
    first = first_row * block[0].size
    places = np.arange(first, first + block.size, dtype=np.uint64)
    words = (block.ravel() + 0.0).view(np.uint64) + places * np.uint64(_STEP)  # -0 becomes 0
    for shift, factor in _ROUNDS:
        words = (words ^ (words >> shift)) * np.uint64(factor)
    return (words ^ (words >> 31)).sum()
