"""Percentile intervals from refits of resampled data. A sample is a count for each row."""

from collections import Counter
from collections.abc import Callable
from contextlib import closing
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from symgd.compiler.graph.rows import WEIGHT
from symgd.errors import SymgdError, listing
from symgd.fitting.refits import is_stackable, reweighted
from symgd.fitting.status import warn
from symgd.inference.clusters import whole_clusters
from symgd.inference.delta import check_level
from symgd.progress import Progress
from symgd.runtime.problem import Problem
from symgd.solvers.methods import check_count

if TYPE_CHECKING:
    from symgd.inference.computed import Computed

MOST_DRAWN = 2**26  # samples times parameters: 500 MB
_ENTRIES_AT_ONCE, _FEWEST_AT_ONCE = 2**20, 8  # weights and parameters; samples, for the threads
_LEAST_SHARE = 0.5  # of the refits, that must give an entry for it to have an interval

Draw = Callable[[np.random.Generator, int], np.ndarray]


def bootstrap(
    evidence: "Computed", level: float, kind: str, samples: int, seed: int, progress: bool | None
) -> np.ndarray:
    """The lower and upper ends."""
    objective, x = evidence.objective, evidence.run.x[0]
    _check(level, samples, seed, len(x))
    draw, rng = _resampling(objective.problem, kind), np.random.default_rng(seed)
    step = max(_ENTRIES_AT_ONCE // (objective.problem.dataset.rows + len(x)), _FEWEST_AT_ONCE)
    step = step if is_stackable(objective.problem) else _FEWEST_AT_ONCE
    draws, status = np.empty((samples, len(x))), np.empty(samples, object)
    with closing(Progress(progress, samples, " fits")) as bar:
        for first in range(0, samples, step):
            runs = reweighted(objective, draw(rng, min(step, samples - first)), x)
            part = slice(first, first + step)
            draws[part], status[part] = np.where(runs.named, np.nan, runs.x), runs.status
            bar.show(first + len(runs))
    _sort_out_failures(draws, status, evidence.names)
    return _percentiles(draws, level)


def _check(level: float, samples: int, seed: int, size: int) -> None:
    check_level(level)
    check_count("seed", seed, 0)
    check_count("samples", samples, round(2 / (1 - level)))
    if samples * size > MOST_DRAWN:
        raise SymgdError(
            f"A bootstrap is limited to {MOST_DRAWN:,} samples times parameters. Ask for at most "
            f"samples={MOST_DRAWN // size}."
        )


def _resampling(problem: Problem, kind: str) -> Draw:
    """What is drawn follows the covariance: clusters, groups, rows, or what weights count."""
    dataset = problem.dataset
    if problem.kind == "function":
        raise SymgdError("A function has no rows to resample. Use method='profile'.")
    if not problem.is_local:
        raise SymgdError("The bootstrap needs the data in this process. Compute the data first.")
    weights = dataset.columns.get(WEIGHT)
    units: np.ndarray | None
    if kind == "cluster":
        units = whole_clusters(problem)
    elif dependence := problem.dependence:
        dependence.require_several(
            "The bootstrap draws independent groups", "Use method='profile'."
        )
        units = dependence.units
    elif weights is not None and _are_counts(weights, problem, kind):
        return partial(_from_counts, np.asarray(weights, float))
    else:
        units = None if weights is None else np.arange(dataset.rows)
    count = dataset.rows
    if units is not None:  # a unit of no weight is not drawn
        weights = np.ones(count) if weights is None else np.asarray(weights, float)
        labels = np.unique(units[weights != 0])
        units, count = np.searchsorted(labels, units).clip(max=len(labels) - 1), len(labels)
    if count < 2:
        raise SymgdError("The bootstrap needs more than one row, or cluster, to draw from.")
    if units is None:
        return partial(_times_drawn, count)
    return lambda rng, samples: _times_drawn(count, rng, samples).take(units, axis=1) * weights


def _are_counts(weights: np.ndarray, problem: Problem, kind: str) -> bool:
    return problem.kind == "likelihood" and kind == "information" and not np.any(weights % 1)


def _from_counts(counts: np.ndarray, rng: np.random.Generator, samples: int) -> np.ndarray:
    return rng.multinomial(int(counts.sum()), counts / counts.sum(), samples).astype(float)


def _times_drawn(count: int, rng: np.random.Generator, samples: int) -> np.ndarray:
    """How often each of so many units comes up in as many draws, for each sample."""
    picks = rng.integers(count, size=(samples, count))
    picks += np.arange(0, picks.size, count)[:, None]
    return np.bincount(picks.ravel(), minlength=picks.size).reshape(picks.shape).astype(float)


def _sort_out_failures(draws: np.ndarray, status: np.ndarray, names: list[str]) -> None:
    """Make failed draws NaN, and say so. Leaving out those that ran away would hide a tail."""
    good, told = status == "converged", []
    if (lacking := np.isnan(draws[good])).any():
        unknown = listing([names[k] for k in np.flatnonzero(lacking.any(axis=0))])
        told += [f"{lacking.any(axis=1).sum():,} do not determine {unknown}"]
    if not good.all():
        least = np.fmin.reduce(draws[good], initial=np.inf)
        most = np.fmax.reduce(draws[good], initial=-np.inf)
        away = np.select([draws < least, draws > most], [-np.inf, np.inf], draws)
        ran_away = (status == "no minimum")[:, None] & good.any()
        draws[~good] = np.where(ran_away, away, np.nan)[~good]
        told += [f"{n:,} ended with {word!r}" for word, n in Counter(status[~good]).most_common()]
    if told:
        warn(
            f"Of {len(draws):,} bootstrap fits, {' and '.join(told)}. An estimate that ran away "
            "counts as infinite, and others are left out, which may narrow the intervals."
        )


def _percentiles(draws: np.ndarray, level: float) -> np.ndarray:
    """The k-th draw from each end, with k = (n + 1)(1 - level)/2. NaN sorts last."""
    counts, ordered = (draws == draws).sum(axis=0), np.sort(draws, axis=0)
    k = np.maximum(np.rint((counts + 1) * (1 - level) / 2).astype(int), 1)
    ends = np.take_along_axis(ordered, np.array([k - 1, counts - k]), axis=0)
    return np.where(counts >= _LEAST_SHARE * len(draws), ends, np.nan)
