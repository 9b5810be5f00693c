"""Any formula in the fitted parameters, with its standard error and its interval."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from symgd import pickles
from symgd.compiler.pipeline import graphs_of
from symgd.compiler.structure import sees_rows
from symgd.inference.delta import Uncertainty, quantile
from symgd.inference.digits import to_precision
from symgd.inference.effects import Posterior
from symgd.inference.entry_names import by_position
from symgd.inference.predict import Fitted, shaped
from symgd.inference.tables import text_table
from symgd.runtime.data.dataset import Dataset, by_name
from symgd.runtime.data.sizes import Sizes
from symgd.runtime.evaluator import Evaluator

_ENTRIES_AT_ONCE = 2**20  # of Jacobians: 8 MB
_MOST_SHOWN = 20  # rows of a band


@pickles.result
class Estimate(NamedTuple):
    """A value, its standard error and the ends of its interval: floats, or arrays of one shape."""

    value: Any
    stderr: Any
    lower: Any
    upper: Any

    def __repr__(self) -> str:
        if np.ndim(self.value) > 1:
            return f"<Estimate of shape {self.value.shape}: value, stderr, lower, upper>"
        if not np.ndim(self.value):
            return "{}, stderr {}, from {} to {}".format(*_cells(*self))
        rows = [[str(k), *_cells(*row)] for k, *row in zip(range(_MOST_SHOWN), *self, strict=False)]
        more = len(self.value) - len(rows)
        lines = text_table([["", *self._fields], *rows])
        return "\n".join([*lines, f"... {more:,} more"] if more else lines)


def _cells(value: float, stderr: float, lower: float, upper: float) -> list[str]:
    first, *ends = (to_precision(number, stderr) for number in (value, lower, upper))
    return [first, "-" if math.isnan(stderr) else f"{stderr:.4g}", *ends]


def estimates(
    fitted: Fitted, x: np.ndarray, uncertainty: Uncertainty, formula: Any, data: Any, level: float
) -> Estimate:
    """The estimate at each of a stack of points."""
    indices = fitted.levels.keys() & by_name(data).keys()
    formula = by_position(formula, fitted.shapes, fitted.names, indices)
    dataset, sizes = fitted.bind(formula, data)
    return estimates_on(dataset, sizes, x, uncertainty, level, fitted.effects)


def estimates_on(
    dataset: Dataset,
    sizes: Sizes,
    x: np.ndarray,
    uncertainty: Uncertainty,
    level: float,
    effects: Posterior,
) -> Estimate:
    """The estimate of a formula that is bound already."""
    reach = quantile(level, uncertainty.freedom)[:, None, None]
    blocks = [_of_rows(each, x, uncertainty, effects) for each in _evaluators(dataset, sizes)]
    values, errors = (np.concatenate(parts, axis=1) for parts in zip(*blocks, strict=True))
    tables = values, errors, values - reach * errors, values + reach * errors
    return Estimate(*(shaped(table, dataset, sizes) for table in tables))


def _evaluators(dataset: Dataset, sizes: Sizes) -> Iterator[Evaluator]:
    """One for each range of rows whose Jacobian takes little memory."""
    graphs = graphs_of(dataset.formula)
    whole = Evaluator(graphs, dataset, sizes)
    if sees_rows(dataset.formula):
        yield whole
        return
    step = max(1, _ENTRIES_AT_ONCE // max(whole.outputs * whole.size, 1))
    for first in range(0, dataset.rows, step):
        yield Evaluator(graphs, dataset.take(slice(first, first + step)), sizes)


def _of_rows(
    evaluator: Evaluator, x: np.ndarray, uncertainty: Uncertainty, effects: Posterior
) -> tuple[np.ndarray, np.ndarray]:
    """Values and errors, by point, row and output."""
    count, size = evaluator.rows * evaluator.outputs, evaluator.size
    values, errors = np.empty((2, len(x), count))
    moves, variances = effects.carried(evaluator, x[0])
    step = max(1, _ENTRIES_AT_ONCE // max(count * size, 1))
    for part in (slice(first, first + step) for first in range(0, len(x), step)):
        out = np.array([evaluator.run("each_jacobian", point) for point in x[part]])
        values[part] = out[:, :count]
        errors[part] = uncertainty[part].errors(out[:, count:].reshape(-1, count, size) + moves)
    errors = np.hypot(errors, np.sqrt(np.maximum(variances, 0)))
    errors[np.isnan(values)] = np.nan
    shape = len(x), evaluator.rows, evaluator.outputs
    return values.reshape(shape), errors.reshape(shape)
