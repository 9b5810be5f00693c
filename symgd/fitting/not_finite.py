"""Say where a loss stops being finite: in which row, and in which sub-expression."""

import functools
import math
import re
from typing import Any

import numpy as np

from symgd.compiler.differentiate.partials import active_nodes, partials
from symgd.compiler.graph.build import CONDITIONS, ROW, extent, in_order
from symgd.compiler.graph.describe import describe
from symgd.compiler.graph.evaluate import Interpreter
from symgd.compiler.graph.links.equations import groupings_in
from symgd.compiler.graph.links.knots import tied, untied
from symgd.compiler.graph.node import ZERO, Node
from symgd.compiler.graph.origin import origin
from symgd.compiler.graph.rows import WEIGHT, by_rows
from symgd.compiler.graph.walk import arrays_in, topological
from symgd.compiler.graphs import Graphs
from symgd.compiler.read.tensor import Tensor
from symgd.runtime.data.dataset import Dataset
from symgd.runtime.data.points import split
from symgd.runtime.data.sizes import Sizes, size_value
from symgd.runtime.evaluator import Evaluator, each_row
from symgd.runtime.problem import Problem

# What can turn NaN into a number, and so hide a missing value.
_HIDES_NAN = (*CONDITIONS, "clip", "pow", "user", "hypot", "times_or_zero", "links", "missing")
_NO_EFFECTS = (
    "The loss is not finite at the start: the most likely random effects could not be found. The "
    "log-density must be smooth in them, and have a maximum."
)


def scanned(problem: Problem) -> Problem:
    """Look for missing values now, unless any would show as a loss that is not finite.

    Where they would, the search can wait until that happens, which saves a pass over the data.
    """
    if problem.unscanned and (
        WEIGHT in problem.dataset.columns
        or _may_hide_nan(problem.graphs, frozenset(problem.dataset.columns))
    ):
        problem.scan()
    return problem


@functools.lru_cache(maxsize=64)
def _may_hide_nan(graphs: Graphs, columns: frozenset[str]) -> bool:
    nodes = topological([graphs.outputs[0].node])
    hiding = (
        n for n in nodes if n.op in _HIDES_NAN and not (n.op == "pow" and n.args[1].op == "const")
    )
    return any(hiding) or not columns <= arrays_in(nodes).keys()


def find_culprit(problem: Problem, sizes: Sizes, x: np.ndarray) -> str:
    """Why the loss or its gradient is not finite at the start, in a sentence."""
    problem.scan()
    search = functools.partial(
        _culprit, problem.graphs, sizes, 1.0 if problem.reduction else None, x
    )
    overflow = "The loss is not finite at the start: its sum overflows."
    return problem.first_finding(search) or (_NO_EFFECTS if problem.formula.effects else overflow)


def _culprit(
    graphs: Graphs, sizes: Sizes, scale: float | None, x: np.ndarray, dataset: Dataset
) -> str | None:
    """A sentence that names the cause, or None if all is finite."""
    evaluator = Evaluator(graphs, dataset, sizes, scale)
    params = split(x, evaluator.shapes)
    if groupings_in(graphs.roots) and (cause := _among_rows(evaluator, x, params)):
        return cause
    row, root, what = _first_bad_row(evaluator, x), graphs.outputs[0].node, "loss"
    if row is None:
        if evaluator.penalty is None or np.isfinite(evaluator.penalty.run("gradient", x)).all():
            return None
        root, what = graphs.penalty, "penalty"
    values = {**dataset.values_at([row or 0]), **evaluator.sizes, **params}
    interpreter, (root,) = Interpreter(values), by_rows([root], dataset.columns)
    where = f", in row {dataset.first_row + row}" if dataset.columns and row is not None else ""
    if not np.isfinite(interpreter(root)).all():
        node = origin(root, interpreter)
        return f"The {what} is not finite at the start{where}: {_account(node, interpreter)}."
    steep = _steep_node(root, interpreter, params)
    cause = f": {describe(steep)} has no finite slope there" if steep else ""
    return f"The gradient of the {what} is not finite at the start{where}{cause}."


def _among_rows(evaluator: Evaluator, x: np.ndarray, params: dict[str, Any]) -> str | None:
    """Where rows see other rows, the trouble may begin on another row than it shows on."""
    if np.isfinite(evaluator.bare().run("gradient", x)).all():
        return None
    graphs, dataset, sizes = evaluator.graphs, evaluator.dataset, evaluator.sizes
    roots, links = untied(by_rows([graphs.outputs[0].node], dataset.columns))
    symbols = [link.symbol(name) for name, link in links.items()]
    outputs = map(Tensor, tied(symbols, links), (link.axes for link in links.values()))
    tables = each_row(Graphs(graphs.params, tuple(outputs), (), ZERO), dataset, sizes, x)
    values = {**dataset.values_at(slice(None)), **sizes, **params}
    for name, link in links.items():
        shape = dataset.rows, *(size_value(extent(axis), sizes) for axis in link.axes)
        values[name], tables = tables[: math.prod(shape)].reshape(shape), tables[math.prod(shape) :]
    every, causes = Interpreter(values), []
    for root in (*(link.term for link in links.values()), *roots):
        table = every.spread(root, in_order(root.axes | {ROW})).reshape(dataset.rows, -1)
        for row in np.flatnonzero(~np.isfinite(table).all(axis=1))[:1]:
            own = {name: values[name][row : row + 1] for name in (*dataset.columns, *links)}
            one = Interpreter({**values, **own, "#rows": 1})
            node = origin(root, one)
            is_echo = node.op == "load" and node.attr.name in links
            causes.append((is_echo, row, _account(node, one)))
    if not causes:
        return "The gradient of the loss is not finite at the start."
    _, row, account = min(causes)
    for name, link in links.items():
        account = re.sub(rf"{name}\b", f"{link.kind}(...)", account)
    return f"The loss is not finite at the start, in row {row}: {account}."


def _first_bad_row(evaluator: Evaluator, x: np.ndarray) -> int | None:
    def is_bad(start: int, stop: int) -> bool:
        return not np.isfinite(evaluator.run_rows("gradient", x, start, stop)).all()

    start, stop = 0, evaluator.rows
    while stop - start > 1:
        middle = (start + stop) // 2
        start, stop = (start, middle) if is_bad(start, middle) else (middle, stop)
    return start if is_bad(start, stop) else None


def _account(node: Node, interpreter: Interpreter) -> str:
    if failure := node.operation.failure(node, interpreter):
        return failure
    axes = in_order(node.axes)
    values = np.ravel(interpreter(node))
    position = int(np.argmin(np.isfinite(values)))
    inputs = [
        f"{describe(arg, 3)} = {np.ravel(interpreter.spread(arg, axes))[position]:g}"
        for arg in node.args
        if node.op != "load"
        and arg.op not in ("const", "matrix", *CONDITIONS)
        and arg.axes <= node.axes
    ]
    return f"{describe(node)} is {values[position]}" + (
        f", where {' and '.join(inputs)}" if inputs else ""
    )


def _steep_node(root: Node, interpreter: Interpreter, params: dict[str, Any]) -> Node | None:
    active = set(active_nodes([root], params))
    for node in topological([root]):
        elementwise = (
            node in active
            and node.args
            and node.op not in ("load", "matrix")
            and node.args[0].op != "matrix"
        )
        if elementwise and not all(
            np.isfinite(interpreter(slope)).all() for _, slope in partials(node, active)
        ):
            return node
    return None
