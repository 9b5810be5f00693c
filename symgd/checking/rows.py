"""A formula whose rows see each other is checked on a few rows, as a function of whole columns."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from symgd.compiler.graph.build import ROW, ROW_COUNT, mul_all
from symgd.compiler.graph.evaluate import Interpreter
from symgd.compiler.graph.rows import by_rows
from symgd.compiler.read.formula import Formula
from symgd.compiler.read.tensor import Tensor


def with_rows(formula: Formula, given: Mapping[str, Any]) -> Formula:
    """The formula with an axis of rows. Data varies by row unless it is given without that axis."""
    columns = {
        name: replace(array, shape=(ROW_COUNT, *array.shape))
        for name, array in formula.data.items()
        if name not in given or np.ndim(given[name]) > len(array.shape)
    }
    roots = by_rows(formula.roots, columns)
    outputs = (
        Tensor(root, (ROW, *t.axes)) for root, t in zip(roots, formula.outputs, strict=False)
    )
    entries = tuple((by_rows([index], columns)[0], length) for index, length in formula.entries)
    return replace(
        formula, outputs=tuple(outputs), data={**formula.data, **columns}, entries=entries
    )


def by_output(table: Any, formula: Formula, sizes: Mapping[str, Any]) -> Any:
    """What a kernel gives one row after another, as one output after another."""
    widths = [int(Interpreter(sizes)(mul_all(output.shape[1:]))) for output in formula.outputs]
    places = np.arange(len(table)).reshape(-1, sum(widths))
    return table[np.concatenate([part.ravel() for part in np.split(places, np.cumsum(widths), 1)])]
