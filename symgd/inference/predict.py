"""Evaluate any formula for each row, at fitted parameters."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from symgd.compiler.pipeline import graphs_of
from symgd.compiler.read.declarations import Declaration
from symgd.compiler.read.formula import Statement
from symgd.compiler.read.parser import parse
from symgd.compiler.read.syntax import names_in
from symgd.errors import SymgdError
from symgd.inference.fit import Fit
from symgd.runtime.binding import uses_dask
from symgd.runtime.data.dataset import by_name
from symgd.runtime.data.index_check import check_indices
from symgd.runtime.data.missing import without_missing
from symgd.runtime.data.reading import read_dataset
from symgd.runtime.data.sizes import find_sizes, size_value
from symgd.runtime.evaluator import each_row


def predict(fit: Fit, formula: Any, data: Any) -> np.ndarray:
    """The formula's value for each row. The items of a list lie along the last axis."""
    if uses_dask(data):
        raise SymgdError(
            "predict returns every row, so it takes data in memory. Map it over the chunks."
        )
    evidence, about, shapes = fit.evidence, fit.evidence.description, fit.shapes
    given = {**about["constants"], **by_name(data)}
    params = [Declaration(name, ("",) * len(shape)) for name, shape in shapes.items()]
    formula = _with_steps(formula, about["steps"])
    statement = Statement(
        formula, params, per_row=True, backend=evidence.backend, kind="prediction"
    )
    dataset = without_missing(read_dataset(statement, given, labels=evidence.labels), "refuse")
    sizes = find_sizes(dataset, shapes)
    check_indices(dataset, sizes)
    graphs = graphs_of(dataset.formula)
    flat = each_row(graphs, dataset, sizes, np.ascontiguousarray(fit.x, float))
    outputs = graphs.outputs
    if dataset.formula.in_parts:
        outputs = outputs[: len(outputs) // 2]
        flat = np.column_stack(np.split(flat, 2)).view(complex).ravel()
    entry_shapes = [[size_value(length, sizes) for length in output.shape] for output in outputs]
    ends = np.cumsum([dataset.rows * math.prod(shape) for shape in entry_shapes])
    parts = [part.reshape(dataset.rows, -1) for part in np.split(flat, ends[:-1])]
    table = (
        np.hstack(parts)
        if dataset.formula.listed
        else parts[0].reshape(dataset.rows, *entry_shapes[0])
    )
    return table if dataset.columns else table[0]


def _with_steps(formula: Any, steps: Mapping[str, Any]) -> Any:
    """Put in front of a text those of the loss's named steps that it needs."""
    if isinstance(formula, list | tuple):
        return [_with_steps(item, steps) for item in formula]
    if not isinstance(formula, str):
        return formula
    program = parse(formula)
    needed = set(names_in(program.pieces)).difference(step.name for step in program.steps)
    chosen: list[str] = []
    for name, (text, names) in reversed(list(steps.items())):
        if name.rstrip("`") in needed:
            needed.update(names)
            chosen.insert(0, text)
    return "\n".join([*chosen, formula])
