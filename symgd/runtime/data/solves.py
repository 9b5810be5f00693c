"""Which rows share a solve of differential equations.

A kernel solves again wherever the columns in the equations change from one row to the next.
"""

import warnings
from collections.abc import Sequence

import numpy as np

from symgd.compiler.graph.build import load
from symgd.compiler.graph.describe import describe
from symgd.compiler.graph.equations import operands_of
from symgd.compiler.graph.node import Node
from symgd.compiler.graph.walk import arrays_in, topological
from symgd.errors import listing
from symgd.runtime.data.dataset import Dataset
from symgd.runtime.data.values import dense_rows

_NEARLY_ALL, _FEW_ROWS = 0.9, 4  # a share of the rows; and so few that no share tells anything
_SAMPLED_ROWS = 100_000


def _keys(roots: Sequence[Node], dataset: Dataset) -> list[str]:
    """The columns that the equations read."""
    inputs = (x for node in topological(roots) if node.op == "state" for x in operands_of(node)[1])
    return sorted(dataset.columns.keys() & arrays_in(inputs))


def _solve_numbers(keys: list[str], dataset: Dataset, rows: slice) -> np.ndarray:
    """A number for each row, which is the same for those that share a solve."""
    parts = [dense_rows(dataset.columns[name], rows) for name in keys]
    table = np.hstack([part.reshape(len(part), -1) for part in parts])
    is_new = np.append(True, (table[1:] != table[:-1]).any(axis=1))
    return np.unique(table[is_new], axis=0, return_inverse=True)[1].ravel()[np.cumsum(is_new) - 1]


def order_by_solve(roots: Sequence[Node], dataset: Dataset) -> np.ndarray | None:
    """An order in which the rows of each solve come together, unless they do so already."""
    if not (keys := _keys(roots, dataset)) or dataset.stacked or dataset.is_on_disk:
        return None
    numbers = _solve_numbers(keys, dataset, slice(None))
    is_together = np.count_nonzero(np.diff(numbers)) == numbers.max()
    return None if is_together else np.argsort(numbers, kind="stable")


def _jumps_when_read(state: Node) -> bool:
    """Whether a jump has the very time at which the state is read, and so comes too late."""
    (time, inputs, _), system = operands_of(state), state.attr.system
    same = [array for array, value in zip(system.inputs, inputs, strict=True) if value is time]
    return any(jump.time is load(array) for array in same for jump in system.jumps)


def warn_of_doses_by_row(dataset: Dataset) -> None:
    """In a table with a row for each event, the doses of other rows would silently be left out."""
    states = [node for node in dataset.formula.nodes if node.op == "state"]
    if dataset.rows > 1 and states and all(map(_jumps_when_read, states)):
        warnings.warn(
            f"The jump at {describe(states[0].args[0])} has no effect: a row sees only its own, "
            "which comes after its observation. List the doses apart from the rows, as in "
            "'when[m], amount[m]; G(when) += amount'.",
            stacklevel=5,
        )


def warn_of_a_solve_per_row(dataset: Dataset) -> None:
    """That is slow, and most often a covariate that was meant to vary in time."""
    if not (keys := _keys(dataset.formula.roots, dataset)) or dataset.rows < _FEW_ROWS:
        return
    numbers = _solve_numbers(keys, dataset, slice(_SAMPLED_ROWS))
    if numbers.max() + 1 >= _NEARLY_ALL * len(numbers):
        warnings.warn(
            f"Nearly every row gets a solve of its own, as the differential equations read "
            f"{listing(keys)}, which a solve holds constant. For a covariate that varies in time, "
            "write interp(t, times, values). For a list of doses, declare its arrays, as in "
            "'when[m], amount[m]'.",
            stacklevel=5,
        )
