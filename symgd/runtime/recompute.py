"""Compute again, in high precision, the rows whose results are not finite."""

import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from symgd import limits
from symgd.compiler.graph.build import extent
from symgd.compiler.graph.evaluate import Interpreter
from symgd.compiler.graph.node import Node
from symgd.compiler.graph.operations import MATRIX
from symgd.compiler.graph.origin import origin
from symgd.compiler.graph.walk import topological
from symgd.compiler.loops.form import ALL_ROWS, FIRST_ROW
from symgd.compiler.loops.outputs import Result
from symgd.compiler.loops.signature import DIRECTION
from symgd.compiler.modes import Modes
from symgd.errors import SymgdError
from symgd.runtime.data.points import split
from symgd.runtime.data.sizes import size_value
from symgd.runtime.data.values import is_sparse

Values = Mapping[str, Any]
_NUDGE = 1e-12  # rounding may have pushed an operand this far over the end of a domain
_FIRST_ORDER = ("gradient", "jacobian", "jvp", "vjp", "scores", "sparse_values jacobian")


def recomputed(evaluator: Any, mode: str, x: np.ndarray, v: Any, out: np.ndarray) -> np.ndarray:
    """A mode's sum over rows, with limits in place of what is not finite, where they exist."""
    if np.isnan(x).any() or any(map(is_sparse, evaluator.dataset.columns.values())):
        return out
    rows = _Rows(evaluator, mode, x, v)
    with np.errstate(all="ignore"):
        if rows.modes.iterates:
            if not (rows.modes.summed and out[0] == np.inf):  # a failed solve's loss
                rows.refuse_failure(mode, out)
            return out
        return rows.each(out) if mode == "each_row" else rows.summed(mode, out)


class _Rows:
    """The rows of an evaluator at one point, taken one at a time."""

    def __init__(self, evaluator: Any, mode: str, x: np.ndarray, v: Any) -> None:
        self.evaluator, self.x, self.v = evaluator, x, v
        columns, summed = frozenset(evaluator.dataset.columns), evaluator.program.modes.summed
        self.modes: Modes = evaluator.stated.over_rows(columns, frozenset(), summed)
        self.shared = {**evaluator.sizes, **split(x, evaluator.shapes)}
        self.shared |= {ALL_ROWS.attr: 1, FIRST_ROW.attr: 0}
        if v is not None:
            self.shared[DIRECTION] = v.reshape(len(x), -1) if mode == "whitened" else v.ravel()
        self.work_left: float = limits.PRECISE_OPERATIONS

    def summed(self, mode: str, out: np.ndarray) -> np.ndarray:
        """The result, or `out` as soon as one row proves to have none."""
        total, bad = np.zeros(len(out)), []
        for start, part, is_bad in self._ranges(mode, out):
            if not is_bad:
                total += part
                continue
            bad.append((self._values(start), part))
            if len(bad) > limits.PRECISE_ROWS or self._is_hopeless(bad[-1][0]):
                return out
        for values, part in bad:
            if (mended := self._mended(mode, values, part)) is part:
                return out
            total += mended
        return total

    def each(self, out: np.ndarray) -> np.ndarray:
        """Each output for every row, of which the first few bad ones are mended."""
        tables = self._tables(out)
        starts = np.cumsum([table.shape[1] for table in tables[:-1]], dtype=int)
        for row in _bad_rows(tables)[: limits.PRECISE_ROWS]:
            if not self._is_hopeless(values := self._values(row)):
                mended = self._mended("each_row", values, np.hstack([t[row] for t in tables]))
                for table, part in zip(tables, np.split(mended, starts), strict=True):
                    table[row] = part
        return out

    def refuse_failure(self, mode: str, out: np.ndarray) -> None:
        """Say why an integral or a root has no value, if that is what spoils the first bad row."""
        if mode == "each_row":
            row = _bad_rows(self._tables(out))[0]
        else:
            row = next((start for start, _, is_bad in self._ranges(mode, out) if is_bad), 0)
        run, dataset = Interpreter(self._values(row)), self.evaluator.dataset
        roots = [output.node for output in self.modes.outputs]
        roots += [output.value for output in _result(self.modes, mode).outputs]
        for root in (root for root in roots if not np.isfinite(run(root)).all()):
            node = origin(root, run)
            if failure := node.operation.failure(node, run):
                where = f" in row {dataset.first_row + row}" * bool(dataset.columns)
                raise SymgdError(f"There is no result{where}: {failure}.")

    def _tables(self, out: np.ndarray) -> list[np.ndarray]:
        """Views of each output's entries, by row."""
        layout, rows = self.modes.results, self.evaluator.rows
        starts = [rows * size_value(start, self.evaluator.sizes) for start in layout.starts[1:-1]]
        return [part.reshape(rows, -1) for part in np.split(out, starts)]

    def _ranges(self, mode: str, out: np.ndarray) -> Iterator[tuple[int, np.ndarray, bool]]:
        """Halve the rows into finite ranges and single bad rows: (first row, result, is bad)."""
        stack: list[tuple[int, int]] = [(0, self.evaluator.rows)]
        while stack:
            start, stop = stack.pop()
            is_whole = stop - start == self.evaluator.rows
            part = out if is_whole else self.evaluator.run_rows(mode, self.x, start, stop, self.v)
            is_bad = not np.isfinite(part).all()
            if is_bad and stop - start > 1:
                stack += [((start + stop) // 2, stop), (start, (start + stop) // 2)]
            else:
                yield start, part, is_bad

    def _values(self, row: int) -> Values:
        return {**self.evaluator.dataset.values_at([row]), **self.shared}

    def _is_hopeless(self, values: Values) -> bool:
        """Whether doubles already show a missing value, or a point well outside the domain."""
        data = (array.name for array in self.modes.signature.data)
        if any(np.isnan(values[name]).any() for name in data):
            return True
        roots = [output.node for output in self.modes.outputs]
        if _work(roots, values) > self.work_left:
            return True
        run = Interpreter(values)
        bad = (root for root in roots if not np.isfinite(run(root)).all())
        return any(_is_outside(origin(root, run), run) for root in bad)

    def _mended(self, mode: str, values: Values, part: np.ndarray) -> np.ndarray:
        """One row's result with each limit that exists; or `part` itself."""
        from symgd.runtime.approach import limit_of

        # Lower derivatives need limits too, since a jump has one slope on both its sides.
        first = "gradient" if self.evaluator.is_scalar else "jacobian"
        lower = [] if mode in ("value", "each_row") else ["value"]
        lower += [first] if lower and mode not in _FIRST_ORDER else []
        results = [_result(self.modes, name) for name in (*lower, mode)]
        self.work_left -= _work([o.value for result in results for o in result.outputs], values)
        if self.work_left < 0:
            return part
        found = limit_of(results, values, self.modes)
        return part if np.isnan(found).all() else np.where(np.isnan(found), part, found)


def _bad_rows(tables: Sequence[np.ndarray]) -> np.ndarray:
    return np.flatnonzero(~np.all([np.isfinite(table).all(axis=1) for table in tables], axis=0))


@functools.lru_cache(maxsize=32)
def _result(modes: Modes, mode: str) -> Result:
    method, *words = mode.split()
    result: Result = getattr(modes, method)(*words)
    return result


def _work(roots: Sequence[Node], values: Values) -> float:
    """The number of operations on numbers in one evaluation."""
    length = functools.cache(lambda axis: float(size_value(extent(axis), values)))
    nodes = topological(roots)  # eliminating a matrix takes one more loop than reading it
    loops = ([*n.axes, *n.attr, n.attr[0]] if n.type == MATRIX else n.axes for n in nodes)
    return sum(math.prod(map(length, axes)) for axes in loops)


def _is_outside(node: Node, run: Interpreter) -> bool:
    """Whether a node is NaN for finite operands, and stays so when they are nudged."""
    if node.operation.rank or node.operation.binds or not node.args or node.op == "load":
        return node.op == "const"  # a branch that has no value
    if node.operation.numpy.startswith("special."):
        return False  # SciPy's domain may be narrower than the function's
    outside = np.isnan(run(node))
    for value in run.operands(node):
        outside = outside & np.isfinite(value)
    for nudge in (_NUDGE, -_NUDGE):
        nudged = Interpreter(run.values)
        nudged.done = {arg: run(arg) + nudge for arg in node.args if arg.op != "const"}
        outside = outside & np.isnan(nudged(node))
    return bool(np.any(outside))
