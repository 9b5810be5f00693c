"""Refuse random effects whose distribution the data leaves without a meaning."""

import numpy as np

from symgd.compiler.graph.build import ROW
from symgd.compiler.graph.evaluate import Interpreter
from symgd.compiler.graph.indices import clip_indices
from symgd.compiler.graph.rows import by_rows
from symgd.compiler.graph.walk import arrays_in
from symgd.compiler.read.effects import Effects
from symgd.errors import SymgdError
from symgd.runtime.data.dataset import Dataset
from symgd.runtime.data.sizes import Sizes, shapes_at
from symgd.runtime.data.values import dense_rows

_SYMMETRIC = 1e-12  # the share by which two mirrored entries may differ
_SAMPLE_ROWS = 16


def check_effects(dataset: Dataset, sizes: Sizes) -> None:
    """Each level must have one mean and one spread, and each covariance must be symmetric."""
    for effects in dataset.formula.effects:
        for name in sorted(dataset.columns.keys() & arrays_in(effects.operands)):
            if len(effects.groupings) > 1 or _varies_within(dataset, name, effects.level_names[0]):
                raise SymgdError(
                    f"The distribution of {effects.title} uses {name!r}, which differs between "
                    "rows that read the same effect. Move that part into the row's own formula."
                )
        is_tied = effects.mirrored(dataset.formula.demands.params)  # a fit ties its two halves
        if effects.covariance and not is_tied and not _is_symmetric(effects, dataset, sizes):
            raise SymgdError(
                f"The covariance of {effects.title} and its fellows is not symmetric. Build it "
                "from its free parameters, as in C = [[s**2, rho*s*t], [rho*s*t, t**2]], or as "
                "L @ L.T with L = [[a, 0], [b, c]]."
            )


def _varies_within(dataset: Dataset, name: str, level: str) -> bool:
    """Whether a column has several values among the rows of some level."""
    levels = dataset.columns[level].astype(np.int64)
    example = np.zeros(levels.max() + 1, np.int64)
    example[levels] = np.arange(dataset.rows)
    values = dense_rows(dataset.columns[name], slice(None))
    return not np.array_equal(values, values[example[levels]], equal_nan=True)


def _is_symmetric(effects: Effects, dataset: Dataset, sizes: Sizes) -> bool:
    """Whether it is so at random parameters, however its two halves are spelt."""
    rng, shapes = np.random.default_rng(0), shapes_at(dataset.formula.params, sizes)
    point = {name: rng.uniform(0.1, 0.9, shape) for name, shape in shapes.items()}
    run = Interpreter({**sizes, **dataset.values_at(slice(_SAMPLE_ROWS)), **point})
    rows = (by_rows(clip_indices(row), dataset.columns) for row in effects.covariance)
    matrix = np.array([[run.spread(entry, (ROW,)) for entry in row] for row in rows])
    return np.allclose(matrix, matrix.swapaxes(0, 1), _SYMMETRIC, 0, equal_nan=True)
