"""Compute once, before a fit, the costly parts of a loss that depend on the data alone."""

import functools
from dataclasses import replace as changed

import numpy as np

from symgd.compiler.graph.build import load
from symgd.compiler.graph.families.functions import is_routine
from symgd.compiler.graph.node import ZERO, Array, Node
from symgd.compiler.graph.walk import dependents, replace, topological
from symgd.compiler.graphs import Graphs
from symgd.compiler.read.tensor import Tensor
from symgd.runtime.data.dataset import Dataset
from symgd.runtime.data.sizes import Sizes
from symgd.runtime.evaluator import each_row


@functools.lru_cache(maxsize=64)
def _plan(graphs: Graphs, columns: frozenset[str]) -> tuple[Graphs, list[Node]]:
    """The graphs with a column in place of each such part, and those parts."""
    roots = graphs.roots
    by_row, moving = dependents(roots, columns), dependents(roots, {p.name for p in graphs.params})
    for node in topological(roots):  # what sees other rows changes with the rows that are taken
        moving.update([node] if node.op == "groups" or not moving.isdisjoint(node.args) else [])

    def is_fixed_number(node: Node) -> bool:
        return node not in moving and not node.axes and node.type in ("real", "integer")

    def is_costly(part: Node) -> bool:
        return any(n in by_row and is_routine(n) for n in topological([part]))

    parts = [n for n in topological(roots, is_fixed_number) if is_fixed_number(n) and is_costly(n)]
    stand_ins = {part: load(Array(f"#hoisted {number}")) for number, part in enumerate(parts)}
    return graphs.with_roots(replace(roots, stand_ins)), parts


def hoisted(
    graphs: Graphs, dataset: Dataset, sizes: Sizes, threads: int | None
) -> tuple[Graphs, Dataset]:
    """The same loss on more columns, such as loggamma(y + 1). A disk or a GPU gets none."""
    columns = frozenset(dataset.columns)
    lean, parts = _plan(graphs, columns)
    if not parts or dataset.stacked or dataset.is_on_disk or dataset.backend == "cuda":
        return graphs, dataset
    table = each_row(
        Graphs((), tuple(map(Tensor, parts)), (), ZERO), dataset, sizes, np.empty(0), threads
    )
    extra = {f"#hoisted {k}": row for k, row in enumerate(table.reshape(len(parts), -1))}
    return lean, changed(dataset, columns={**dataset.columns, **extra})
