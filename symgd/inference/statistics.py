"""Goodness of fit, for one fit or many. Here NaN marks a statistic that does not apply."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from symgd.compiler.graph.build import load
from symgd.compiler.graph.node import ONE, ZERO, Array, Node
from symgd.compiler.graph.rows import WEIGHT
from symgd.compiler.graph.walk import arrays_in
from symgd.compiler.read.noise import SIGMA
from symgd.fitting.many import SharedObjective
from symgd.fitting.objective import Objective
from symgd.fitting.runs import Runs
from symgd.inference.absorbed import means_taken_out, unobserved
from symgd.inference.response import in_blocks, response_of
from symgd.inference.unchanged import require_same_data
from symgd.runtime.data.dataset import Dataset
from symgd.runtime.data.sizes import Sizes
from symgd.runtime.data.values import dense_rows

NAMES = ("rows", "dof", "chi2", "reduced_chi2", "r2", "log_likelihood", "aic", "bic")
COUNTS = ("rows", "dof")
_LOG_2PI = math.log(2 * math.pi)
_NO_SCATTER = 1e-30  # of the response's square: what rounding leaves of a constant one's

Table = dict[str, np.ndarray]


def statistics_of_one(objective: Objective, run: Runs, fitted: float) -> dict[str, float]:
    """Those that apply to a fit that estimated so many parameters."""
    found = {name: float(v[0]) for name, v in _table(objective, run, np.array([fitted])).items()}
    return {name: as_stated(name, value) for name, value in found.items() if math.isfinite(value)}


def as_stated(name: str, value: float) -> float:
    """A whole count as an int."""
    return int(value) if name in COUNTS and value.is_integer() else value


def statistics_of_many(
    objective: SharedObjective, runs: Runs, ended: np.ndarray, regular: np.ndarray
) -> Table:
    """For each problem whose run `ended` at a minimum. Only a `regular` one has a known rank."""
    count, free = len(objective.usable), np.count_nonzero(~objective.space.fixed)
    table: Table = {}
    if ended.any():
        part = runs[ended]
        for name, values in _table(objective, part, np.where(regular[ended], free, np.nan)).items():
            table[name] = np.full(count, np.nan)
            table[name][part.problem] = np.where(np.isfinite(values), values, np.nan)
    table["rows"] = objective.problems.counted.astype(int)
    return table


@np.errstate(all="ignore")
def _table(objective: Objective, runs: Runs, fitted: np.ndarray) -> Table:
    scales, rows = objective.counts(runs.problem)
    table, kind = {"rows": rows.astype(float)}, objective.problem.kind
    if kind == "loss":
        return table
    require_same_data(objective, runs)
    total, is_penalised = runs.loss / scales, objective.problem.graphs.penalty is not ZERO
    if is_penalised:
        total = objective.run("gradient", runs.x, runs.problem, bare=True)[:, 0]
    if kind == "likelihood":  # whose weights count equal rows
        observed, noise = _moments(objective, ZERO, runs.problem)[0], 0
        observed -= unobserved(objective, runs.problem)
        table["log_likelihood"] = -total
    else:
        observed = rows * objective.residuals_in_a_row - unobserved(objective, runs.problem)
        fitted = fitted + means_taken_out(objective, runs.problem)
        table |= _of_squares(objective, runs.problem, total, observed)
        noise = int("chi2" not in table)
        if noise and not is_penalised:  # with no residual to spare, all that is left is rounding
            table["log_likelihood"][observed <= fitted] = np.nan
    if not is_penalised:  # a penalty leaves no plain count of the parameters
        table["dof"] = np.where(observed >= fitted, observed - fitted, np.nan)
        for name, price in (("aic", 2), ("bic", np.log(observed))):
            table[name] = price * (fitted + noise) - 2 * table["log_likelihood"]
        if "chi2" in table:
            table["reduced_chi2"] = total / table["dof"]
    return {name: table[name] for name in NAMES if name in table}


def _of_squares(
    objective: Objective, problems: np.ndarray, squares: np.ndarray, observed: np.ndarray
) -> Table:
    """The noise is normal, with the variance sigma², or one that is estimated over the weight."""
    found = response_of(objective.problem)
    response = None if found is None or found.is_weighted else found.node
    weight, total, _, logs = _moments(objective, response or ZERO, problems)
    constant = (objective.residuals_in_a_row * logs - observed * _LOG_2PI) / 2
    if SIGMA in objective.problem.formula.data:
        table = {"chi2": squares, "log_likelihood": constant - squares / 2}
    else:
        table = {"log_likelihood": constant - observed * (np.log(squares / observed) + 1) / 2}
    if response is not None:
        mean = total / weight
        _, rest, scatter, _ = _moments(objective, response, problems, mean)
        scatter -= rest**2 / weight
        varies = scatter > _NO_SCATTER * weight * mean**2
        table["r2"] = np.where(varies, 1 - squares / scatter, np.nan)
    return table


def _moments(
    objective: Objective, response: Node, problems: np.ndarray, about: np.ndarray | None = None
) -> np.ndarray:
    """Σw, Σwd, Σwd² and Σ log w for each problem, where d is the response less `about`."""
    dataset, precision = objective.problem.dataset, ONE
    if WEIGHT in dataset.columns:
        precision = load(Array(WEIGHT))
    if SIGMA in dataset.formula.data:
        precision = precision / load(Array(SIGMA)) ** 2
    nodes, centres = (response, precision), np.zeros(len(problems)) if about is None else about
    if not isinstance(objective, SharedObjective):
        parts = objective.problem.findings(partial(_sums, nodes, objective.sizes, centres, None))
        return np.asarray(np.sum(parts, axis=0))
    owners, dataset = _owners(objective, problems), _end_to_end(dataset, nodes)
    return _sums(nodes, objective.sizes, centres, owners, dataset)


@np.errstate(all="ignore")
def _sums(
    nodes: tuple[Node, Node],
    sizes: Sizes,
    centres: np.ndarray,
    owners: np.ndarray | None,
    dataset: Dataset,
) -> np.ndarray:
    sums = np.zeros((4, len(centres)))
    for rows, (response, weights) in in_blocks(nodes, sizes, dataset):
        owner = np.zeros(len(weights), int) if owners is None else owners[rows]
        counts = (weights > 0) & (owner >= 0) & (response == response)
        owner, weights = owner[counts], weights[counts]
        gaps = response[counts] - centres[owner]
        parts = weights, weights * gaps, weights * gaps**2, np.log(weights)
        sums += [np.bincount(owner, part, len(centres)) for part in parts]
    return sums


def _owners(objective: SharedObjective, problems: np.ndarray) -> np.ndarray:
    """For each row, the place of its problem among these; or -1."""
    every, rows = objective.problems, objective.problem.dataset.rows
    places = np.full(len(objective.usable), -1)
    places[problems] = np.arange(len(problems))
    if every.offsets is None:
        return np.repeat(places, rows)
    owners, in_order = np.full(rows, -1), np.repeat(places, np.diff(every.offsets))
    owners[slice(None) if every.order is None else every.order] = in_order
    return owners


def _end_to_end(dataset: Dataset, nodes: tuple[Node, Node]) -> Dataset:
    """What the nodes read of a stack of problems, as the rows of one after those of another."""
    if not dataset.stacked:
        return dataset
    count, columns = len(dataset.columns[min(dataset.stacked)]), {}
    for name in dataset.columns.keys() & arrays_in(nodes):
        shape = dataset.entry_shape(name)
        whole = np.broadcast_to(
            dense_rows(dataset.columns[name], slice(None)), (count, dataset.rows, *shape)
        )
        columns[name] = whole.reshape(-1, *shape)
    return replace(dataset, columns=columns, rows=count * dataset.rows, stacked=frozenset())
