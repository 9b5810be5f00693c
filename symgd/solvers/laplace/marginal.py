"""A likelihood with its random effects integrated out, as an objective like any other."""

import threading
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse

from symgd.compiler.graphs import Graphs
from symgd.compiler.laplace import EFFECTS, ENTRIES, LaplaceGraphs, Slot, slots_of, standard_arrays
from symgd.compiler.structure import sees_rows
from symgd.errors import SymgdError
from symgd.runtime.data.dataset import Dataset
from symgd.runtime.data.effect_levels import with_own_levels
from symgd.runtime.data.sizes import Sizes
from symgd.runtime.evaluator import Evaluator
from symgd.runtime.hoist import hoisted
from symgd.solvers.laplace.checks import check_effects
from symgd.solvers.laplace.columns import ByColumns, mixing
from symgd.solvers.laplace.newton import InnerNewton
from symgd.solvers.laplace.pattern import Pattern
from symgd.solvers.laplace.site import Laplace

# A variance that gives the slope at 0; and a change of the loss that leaves its curvature digits.
_NEAREST, _NUDGE = 1e-100, 1e-9
_CACHED_LEVELS = 500  # a kernel's eight tables for so many fit the first-level cache


class Marginal(Evaluator):
    """Where the most likely effects cannot be found, the loss is infinite, and solvers step back.

    It is not local, so solvers ask it for every result and never call a kernel themselves.
    With `copies`, it may keep data of its own, which suits many evaluations.
    """

    is_local = False

    def __init__(
        self,
        graphs: Graphs,
        dataset: Dataset,
        sizes: Sizes,
        scale: float,
        threads: int | None,
        copies: bool,
    ) -> None:
        slots = slots_of(dataset.formula)
        arrays, sizes = standard_arrays(slots), with_own_levels(sizes, dataset)
        super().__init__(graphs, dataset, sizes, scale, threads)
        check_effects(dataset, sizes)
        joint = replace(graphs, params=(*graphs.params, *arrays))
        self._first_levels = dataset.columns[slots[0].level]
        mixed = mixing(graphs, slots, dataset, sizes)
        if copies:
            joint, dataset = hoisted(joint, _in_order_of_levels(dataset, slots), sizes, threads)
        self.pattern = pattern = Pattern(slots, dataset, mixed)
        dataset = replace(dataset, columns=dataset.columns | pattern.pairs)
        entries = 2 * pattern.size + 1 if mixed else len(pattern.rows)  # see `ColumnModes`
        sizes = sizes | {EFFECTS: pattern.size, ENTRIES: entries}
        laplace = LaplaceGraphs.of(joint, slots, by_columns=bool(mixed))
        kernels = Evaluator(laplace, dataset, sizes, 1.0, threads)
        self.kernels = ByColumns(kernels, pattern) if mixed else kernels
        self.lock, self._seen = threading.RLock(), dict[str, Laplace]()

    def at(self, x: np.ndarray) -> Laplace | None:
        """The approximation at a point, if there is one. Hold the `lock` while it is in use."""
        found = InnerNewton(self.kernels, self.pattern, x).solve(self._guess(x))
        if found is None:
            return None
        site = self._seen["last"] = Laplace(self.kernels, self.pattern, x, *found)
        best = self._seen.get("best", site)
        if np.array_equal(best.x, x):
            site.tangents = best.tangents
        self._seen["best"] = best if best.loss < site.loss else site
        return site

    def _guess(self, x: np.ndarray) -> np.ndarray | None:
        """The effects at the nearer of the best point and the last, moved along their tangents."""

        def distance(site: Laplace) -> float:
            return float(np.nansum(abs(x - site.x) / (abs(x) + abs(site.x))))

        if not self._seen:
            return None
        site = min(self._seen["best"], self._seen["last"], key=distance)
        return site.z if site.tangents is None else site.z + (x - site.x) @ site.tangents

    def run(self, mode: str, x: np.ndarray, v: np.ndarray | None = None) -> np.ndarray:
        """A mode's result, laid out as a kernel's is."""
        with self.lock, np.errstate(all="ignore"):
            site = self.at(x) or _Nowhere(len(x))
            out = _result(mode, site, v)
            if np.isfinite(site.loss) and not np.isfinite(out).all():
                out = np.where(np.isfinite(out), out, _result(mode, self._beside(x, site), v))
        return self._completed(out, mode, x, v)

    def _beside(self, x: np.ndarray, site: "Laplace | _Nowhere") -> "Laplace | _Nowhere":
        """A point just above the entries that are 0 and have no slope there.

        The loss is smooth in a variance, though the square root that leads to it is not.
        """
        steep = (x == 0) & ~np.isfinite(site.gradient)
        if not steep.any() or not (nearest := self.at(np.where(steep, _NEAREST, x))):
            return _Nowhere(len(x))
        return self.at(np.where(steep, _NUDGE / abs(nearest.gradient), x)) or _Nowhere(len(x))

    def scores(self, x: np.ndarray, directions: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """The slopes along each column of a matrix, for each label that whole groups share."""
        effects, rows = np.unique(self._first_levels.astype(np.int64), return_index=True)
        units = np.unique(labels[rows], return_inverse=True)[1]
        with self.lock, np.errstate(all="ignore"):
            site = self.at(x)
            shares = (site.shares(v)[effects] if site else np.nan * effects for v in directions.T)
            return np.column_stack([np.bincount(units, share) for share in shares])

    def adapt(self, mode: str, x: np.ndarray) -> bool:
        """Nothing is left to take up: the kernels within have guarded themselves."""
        return False

    def sparse(self, matrix: str, x: np.ndarray, shape: tuple[int, int]) -> Any:
        """The "jacobian" or the "hessian", which is dense, as a SciPy sparse array."""
        return scipy.sparse.csr_array(self.run(matrix, x)[-shape[0] * shape[1] :].reshape(shape))


def _in_order_of_levels(dataset: Dataset, slots: tuple[Slot, ...]) -> Dataset:
    """The rows sorted by their most numerous effect, if to read those at random would be slow."""
    array, level = max(slots, key=lambda slot: len(dataset.constants[slot.array.name]))
    levels, is_few = dataset.columns[level], len(dataset.constants[array.name]) <= _CACHED_LEVELS
    if is_few or dataset.is_on_disk or sees_rows(dataset.formula) or (np.diff(levels) >= 0).all():
        return dataset
    # Sorting plain numbers is several times faster than a stable argsort.
    keys = np.sort(levels.astype(np.int64) * dataset.rows + np.arange(dataset.rows))
    return dataset.take(keys % dataset.rows)


class _Nowhere:
    """A point at which the effects could not be found."""

    loss = np.inf

    def __init__(self, size: int) -> None:
        self.gradient = np.full(size, np.nan)

    def hvp(self, v: np.ndarray) -> np.ndarray:
        return self.gradient

    def hessian(self) -> np.ndarray:
        return np.outer(self.gradient, self.gradient)


def _result(mode: str, site: Laplace | _Nowhere, v: Any) -> np.ndarray:
    return np.concatenate([np.ravel(part) for part in _parts(mode, site, v)])


def _parts(mode: str, site: Laplace | _Nowhere, v: Any) -> list[Any]:
    match mode:
        case "value":
            return [site.loss]
        case "gradient" | "value_and_jacobian":
            return [site.loss, site.gradient]
        case "hessian":
            return [site.loss, site.gradient, site.hessian()]
        case "diagonal":
            return [site.loss, site.gradient, site.hessian().diagonal()]
        case "hvp":
            return [site.hvp(v)]
        case "jacobian":
            return [site.gradient]
        case "jvp":
            return [site.gradient @ v]
        case "vjp":
            return [site.gradient * v]
    raise SymgdError("That takes each row alone, but random effects tie the rows together.")
