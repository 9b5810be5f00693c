"""A formula and its derivatives in one scalar, which takes another value in each row."""

import functools
from typing import Any

import numpy as np

from symgd.compiler.differentiate.terms import Calculus
from symgd.compiler.graph.build import add_all
from symgd.compiler.graph.evaluate import Interpreter
from symgd.compiler.graph.node import ZERO, Array
from symgd.compiler.graphs import Graphs
from symgd.compiler.pipeline import graphs_of
from symgd.compiler.read.formula import Formula, Statement
from symgd.compiler.read.tensor import Tensor
from symgd.runtime.data.index_check import check_indices
from symgd.runtime.data.reading import read_dataset
from symgd.runtime.data.sizes import find_sizes
from symgd.runtime.evaluator import each_row


def pointwise(statement: Statement, variable: str, order: int, data: Any) -> np.ndarray:
    """Row k of the result is the kth derivative. The statement has `variable` among its data."""
    dataset = read_dataset(statement, data)
    sizes = find_sizes(dataset)
    check_indices(dataset, sizes)
    graphs = _derivatives(dataset.formula, variable, order)
    return each_row(graphs, dataset, sizes, np.empty(0)).reshape(order + 1, -1)


def at_one_point(statement: Statement, variable: str, order: int, data: Any) -> np.ndarray:
    """The same for plain numbers. High orders are large graphs, and far quicker to interpret."""
    dataset = read_dataset(statement, data)
    evaluate = Interpreter({**dataset.constants, **find_sizes(dataset)})
    outputs = _derivatives(dataset.formula, variable, order).outputs
    return np.array([evaluate(output.node) for output in outputs], float)


@functools.lru_cache(maxsize=64)
def _derivatives(formula: Formula, variable: str, order: int) -> Graphs:
    calculus = Calculus([formula.data.get(variable, Array(variable))])
    nodes = [graphs_of(formula).outputs[0].node]
    for _ in range(order):
        nodes.append(add_all(term.value for term in calculus.gradient(nodes[-1])))
    return Graphs((), tuple(map(Tensor, nodes)), (), ZERO)
