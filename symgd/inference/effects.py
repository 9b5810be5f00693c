"""What a fit knows of its random effects: their most likely values, and how sure those are."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from symgd.compiler.graph.build import ROW
from symgd.compiler.graph.evaluate import Interpreter
from symgd.compiler.graph.indices import clip_indices
from symgd.compiler.graph.rows import by_rows
from symgd.compiler.graph.walk import arrays_in
from symgd.compiler.graphs import Graphs
from symgd.compiler.laplace import Slot, slots_of
from symgd.compiler.read.effects import Effects, standard_name
from symgd.compiler.read.tensor import Tensor
from symgd.errors import SymgdError
from symgd.runtime.data.dataset import Dataset
from symgd.runtime.data.points import spans, split
from symgd.runtime.data.values import dense_rows
from symgd.runtime.evaluator import Evaluator, each_row

if TYPE_CHECKING:
    from symgd.fitting.objective import Objective

Extras = dict[str, dict[str, Any]]
_MOST_SAVED = 10**6  # numbers that only `estimate` needs


@dataclass
class Posterior:
    """The normal approximation to the standard effects z, given the data and the parameters.

    Attributes
    ----------
    standard : the most likely z, by the names of its arrays.
    spread : "tangents", which is dz/dx with a row for each parameter; and the "rows", "columns"
        and "entries" of the lower triangle of the precision. It is empty if it was not saved.
    """

    standard: dict[str, np.ndarray]
    spread: dict[str, np.ndarray]

    @classmethod
    def of(cls, extras: Extras) -> "Posterior":
        """A fit's. One without random effects has an empty one."""
        return cls(extras.get("standard_effects", {}), extras.get("effects_spread", {}))

    def _positions(self, slots: Sequence[Slot], dataset: Dataset) -> np.ndarray:
        """Where in z each row reads each slot; -1 for a level that the fit has not seen."""
        places = spans({name: np.shape(z) for name, z in self.standard.items()})
        values, found = dataset.constants | dataset.columns, []
        for array, level in slots:
            at = places[array.name].start + np.broadcast_to(values[level], dataset.rows).astype(int)
            found.append(np.where(at < places[array.name].stop, at, -1))
        return np.array(found)

    def _variances(self, positions: np.ndarray, slopes: np.ndarray) -> np.ndarray:
        """Those of sums of effects. The first axis is that of the terms."""
        from scipy.sparse import coo_array

        from symgd.solvers.sparse.ldl import SparseFactor

        first, second = np.tril_indices(len(positions))
        pairs = np.sort([positions[first].ravel(), positions[second].ravel()], axis=0)[::-1].clip(0)
        # Zeros that are stored make the selected inverse reach the pairs that no row has had.
        stored = np.array([self.spread["rows"], self.spread["columns"]], int)
        entries = np.append(self.spread["entries"], np.zeros(pairs.shape[1]))
        precision = coo_array((entries, tuple(np.hstack([stored, pairs]))))
        covariances = SparseFactor(precision).selected_inverse()[tuple(pairs)]
        products = slopes[first] * slopes[second] * np.reshape(covariances, (len(first), -1, 1))
        return np.asarray(np.tensordot(2.0 - (first == second), products, 1))

    def carried(self, evaluator: Evaluator, x: np.ndarray) -> tuple[Any, Any]:
        """What the effects add to the Jacobians of a formula's values, and to their variances."""
        dataset, slots = evaluator.dataset, slots_of(evaluator.dataset.formula)
        if not slots or ((positions := self._positions(slots, dataset)) < 0).all():
            return 0.0, 0.0
        self._check(len(x))
        _refuse_mixed(evaluator, slots)
        slopes = np.array([_slopes(evaluator, slot, x) for slot in slots])
        slopes[positions < 0] = 0
        moves = np.einsum("sro,psr->rop", slopes, self.spread["tangents"][:, positions])
        return moves.reshape(-1, len(x)), self._variances(positions, slopes).ravel()

    def _check(self, parameters: int) -> None:
        size = sum(map(np.size, self.standard.values()))
        shapes = {name: np.shape(part) for name, part in self.spread.items()}
        lists = dict.fromkeys(("rows", "columns", "entries"), shapes.get("entries", ())[:1])
        if shapes != {"tangents": (parameters, size), **lists} or not all(
            np.array_equal(np.unique(self.spread[name]), range(size))
            for name in ("rows", "columns")
        ):
            raise SymgdError(
                "The saved fit does not hold the covariance of its random effects, which is left "
                "out if it is large. Use predict and effects_stderr, or fit again."
            )


NO_EFFECTS = Posterior({}, {})


def _refuse_mixed(evaluator: Evaluator, slots: Sequence[Slot]) -> None:
    from symgd.solvers.laplace.columns import mixing

    if mixed := mixing(evaluator.graphs, slots, evaluator.dataset, evaluator.sizes):
        raise SymgdError(
            f"estimate cannot follow the errors of random effects into rows that do not share "
            f"them, and here {mixed.reason}. Use predict."
        )


def _slopes(evaluator: Evaluator, slot: Slot, x: np.ndarray) -> np.ndarray:
    """The derivative in one effect, by row and flat output."""
    graphs, rows = evaluator.graphs, evaluator.rows
    slopes = slot.slope([output.node for output in graphs.outputs])
    tensors = (Tensor(node, t.axes) for node, t in zip(slopes, graphs.outputs, strict=True))
    parts = (
        each_row(
            Graphs(graphs.params, (t,), (), graphs.penalty), evaluator.dataset, evaluator.sizes, x
        )
        for t in tensors
    )
    return np.hstack([part.reshape(rows, -1) for part in parts])


def effects_of(objective: "Objective", x: np.ndarray) -> Extras:
    """The effects at a point, as a fit's extras. A level that has no row gets NaN."""
    marginal: Any = objective.evaluator
    with marginal.lock, np.errstate(all="ignore"):
        if (site := marginal.at(x)) is None:
            return {}
        tangents = np.array([site.tangent(unit) for unit in np.eye(len(x))])
    pattern, dataset = marginal.pattern, objective.problem.dataset
    spread = {"rows": pattern.rows, "columns": pattern.columns, "entries": site.entries}
    standard = {name: site.z[span] for name, span in pattern.spans.items()}
    posterior = Posterior(standard, spread | {"tangents": tangents})
    known = marginal.sizes | dataset.constants | standard | split(x, objective.shapes)
    values, errors = {}, {}
    for effects in dataset.formula.effects:
        for name in effects.names:
            values[name], errors[name] = _by_level(effects, name, dataset, known, posterior)
    return {
        "effects": values,
        "effects_stderr": errors,
        "standard_effects": standard,
        "effects_spread": posterior.spread,
    }


def _by_level(
    effects: Effects, name: str, dataset: Dataset, known: dict[str, Any], posterior: Posterior
) -> np.ndarray:
    """An effect and its standard deviation, each read in one row of each level."""
    found = np.full((2, len(known[standard_name(name)])), np.nan)
    for columns in effects.groupings:
        (node,) = by_rows(clip_indices([effects.values[name, columns]]), dataset.columns)
        read = arrays_in([node]).keys() & dataset.columns.keys()
        by_name = {each: dense_rows(dataset.columns[each], slice(None)) for each in read}
        run = Interpreter({**known, **by_name, "#rows": dataset.rows})
        rows = np.full(found.shape[1], -1)
        rows[dataset.columns[effects.level_name(columns)].astype(int)] = np.arange(dataset.rows)
        levels, rows = rows >= 0, rows[rows >= 0]
        slots = slots_of(dataset.formula)
        slopes = np.array([run.spread(slot.slope([node])[0], (ROW,))[rows] for slot in slots])
        positions = posterior._positions(slots, dataset)[:, rows]
        variances = posterior._variances(positions, slopes[..., np.newaxis])[:, 0]
        found[:, levels] = run.spread(node, (ROW,))[rows], np.sqrt(variances.clip(0))
    return found


def to_save(extras: Extras) -> Extras:
    """The extras, without a covariance of the effects that would swell the file."""
    is_large = sum(map(np.size, extras.get("effects_spread", {}).values())) > _MOST_SAVED
    return {key: part for key, part in extras.items() if key != "effects_spread" or not is_large}


def of_present_levels(extras: Extras, part: str) -> dict[str, np.ndarray]:
    """The "effects" or the "effects_stderr", of the levels that had rows."""
    effects = extras.get("effects", {})
    return {name: np.asarray(extras[part][name])[~np.isnan(effects[name])] for name in effects}


def check_saved(extras: Extras) -> None:
    """Refuse a file whose effects are not vectors that go together."""
    parts = (extras.get(part, {}) for part in ("effects", "effects_stderr", "standard_effects"))
    effects, errors, standard = ({n: np.shape(v) for n, v in part.items()} for part in parts)
    matches = errors == effects and standard == {standard_name(n): s for n, s in effects.items()}
    if not matches or any(len(shape) != 1 for shape in effects.values()):
        raise SymgdError("The saved fit is damaged: its 'effects' are malformed. Save it again.")
