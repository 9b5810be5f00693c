"""Any formula in the fitted parameters, with its standard error and its interval."""

import math
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from symgd import pickles
from symgd.compiler.pipeline import graphs_of
from symgd.compiler.structure import sees_rows
from symgd.errors import SymgdError, listing
from symgd.inference.delta import Uncertainty, quantile
from symgd.inference.digits import to_precision
from symgd.inference.effects import Posterior
from symgd.inference.predict import Fitted, shaped
from symgd.runtime.data.dataset import Dataset, by_name
from symgd.runtime.data.points import Shapes, spans
from symgd.runtime.data.sizes import Sizes
from symgd.runtime.evaluator import Evaluator

_ENTRIES_AT_ONCE = 2**20  # of Jacobians: 8 MB
_ENTRY = re.compile(r"(?<![\w`.])(\w+|`[^`]+`)\[([^\[\]]+)\]")
_WHOLE_NUMBER = re.compile(r"-?[0-9]+")


@pickles.result
class Estimate(NamedTuple):
    """A value, its standard error and the ends of its interval: floats, or arrays of one shape."""

    value: Any
    stderr: Any
    lower: Any
    upper: Any

    def __repr__(self) -> str:
        if np.ndim(self.value):
            return f"<Estimate of shape {self.value.shape}: value, stderr, lower, upper>"
        value, lower, upper = (to_precision(v, self.stderr) for v in (self.value, *self[2:]))
        return f"{value}, stderr {self.stderr:.4g}, from {lower} to {upper}"


def estimates(
    fitted: Fitted, x: np.ndarray, uncertainty: Uncertainty, formula: Any, data: Any, level: float
) -> Estimate:
    """The estimate at each of a stack of points."""
    formula = by_position(formula, fitted.shapes, fitted.names, by_name(data))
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


def by_position(formula: Any, shapes: Shapes, names: list[str], given: Mapping[str, Any]) -> Any:
    """Text with each name that the summary prints, such as a[north], as the entry's position."""
    if isinstance(formula, list | tuple):
        return [by_position(item, shapes, names, given) for item in formula]
    if not isinstance(formula, str):
        return formula

    def position(found: re.Match[str]) -> str:
        name, label = found[1].strip("`"), found[2].strip()
        if name not in shapes or label in given:
            return found[0]
        shape, own = shapes[name], names[spans(shapes)[name]]
        labels = [entry[len(name) + 1 : -1].replace(" ", "") for entry in own]
        if (label := label.replace(" ", "")) in labels:
            at = np.unravel_index(labels.index(label), shape)
            return f"{found[1]}[{', '.join(map(str, at))}]"
        is_numbered = labels != list(map(str, range(math.prod(shape))))
        if (
            is_numbered
            and _WHOLE_NUMBER.fullmatch(label)
            and any(map(_WHOLE_NUMBER.fullmatch, labels))
        ):
            raise SymgdError(f"There is no {found[0]}. The entries of {name!r} are {listing(own)}.")
        return found[0]

    return _ENTRY.sub(position, formula)
