"""One run of Uno's interior-point method, which follows Wächter and Biegler (2006)."""

import signal
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from symgd.errors import import_extra
from symgd.fitting.constrained.nlp import Nlp
from symgd.fitting.curvature import UNDERFLOW
from symgd.solvers.interrupt import Interrupts

_STEEPEST = 100.0  # a function's greatest slope at the start, once it is scaled
_SHALLOWEST_ROW, _SHALLOWEST_LOSS = 1e-2, 1.0
_NEARLY, _PATIENCE = 1e3, 3  # so near `tol` for so many iterations, the last digits are lost on it
_FOR_A_VERTEX = 1e-2  # of `tol`: without curvature, the verdict is slow to mend a wrong active set
_MOST_ITERATIONS = 2**31 - 1
_ONE_AT_A_TIME = threading.RLock()  # Uno has global state, its handler of Ctrl-C among it

Watch = Callable[[np.ndarray], None]


def library() -> Any:
    """The solver's module, or the refusal that says how to install it."""
    return import_extra("unopy", "constraints")


@dataclass(frozen=True)
class Settings:
    """How to run.

    Attributes
    ----------
    units : what each entry is measured in.
    barrier : the barrier's first weight.
    push : how far inside its bounds the start is moved, in those units.
    relaxation : how far the limits are widened. A loss is often undefined beyond them, but without
        it some constraints leave the method no interior.
    estimates_multipliers : whether to begin with least-squares multipliers, at the price of a
        factor of another pattern, or with zeros.
    """

    units: np.ndarray
    max_iter: int
    tol: float = 1e-8
    barrier: float = 0.1
    push: float = 1e-2
    relaxation: float = 0.0
    estimates_multipliers: bool = True


class Estimate(NamedTuple):
    """Where a run ended.

    Attributes
    ----------
    pushes : the bounds' multipliers: negative for a lower bound.
    row_ratios, bound_ratios : each multiplier over its slack, as the solver scaled them. The
        barrier keeps their product small, so a ratio far from 1 tells which is going to 0.
    """

    x: np.ndarray
    multipliers: np.ndarray
    pushes: np.ndarray
    row_ratios: np.ndarray
    bound_ratios: np.ndarray
    is_cut_short: bool = False


def inside(nlp: Nlp, x: np.ndarray, settings: Settings) -> np.ndarray:
    """The start as the method takes it: strictly inside the bounds."""
    room = nlp.upper - nlp.lower
    below, above = (
        settings.push
        * np.where(np.isinf(end), 0, np.minimum(room, np.maximum(abs(end), settings.units)))
        for end in (nlp.lower, nlp.upper)
    )
    return np.asarray(np.minimum(np.maximum(x, nlp.lower + below), nlp.upper - above))


def run(nlp: Nlp, x: np.ndarray, settings: Settings, watch: Watch) -> Estimate:
    """Search from x. `watch` sees each iterate after the start."""
    return _Run(nlp, inside(nlp, x, settings), settings, watch).solve()


class _Run:
    """Uno gets the entries that can move and the rows that they move, all of them scaled."""

    def __init__(self, nlp: Nlp, x: np.ndarray, settings: Settings, watch: Watch) -> None:
        self.nlp, self.x, self.settings, self.watch = nlp, x, settings, watch
        self.free, self.interrupts = nlp.lower < nlp.upper, Interrupts()
        self.units, self.seen = settings.units[self.free], x
        jacobian = nlp.jacobian(x)
        is_zero = nlp.is_linear[jacobian.rows] & (jacobian.values == 0)
        self.slopes = nlp.is_general[jacobian.rows] & self.free[jacobian.columns] & ~is_zero
        self.kept = np.bincount(jacobian.rows[self.slopes], minlength=jacobian.shape[0]) > 0
        jacobian = jacobian._replace(values=np.where(self.slopes, jacobian.values, 0))
        steepest = jacobian.scaled(np.ones(len(self.kept)), settings.units).row_maxima()
        least = np.maximum(steepest, abs(nlp.rows(x)))
        self.row_scales = _scale(steepest, least, _SHALLOWEST_ROW)
        hessian = nlp.hessian(x, np.zeros(len(self.kept)))
        steepest = abs(nlp.loss(x)[1] * settings.units)[self.free].max(initial=0)
        curved = abs(hessian.diagonal() * settings.units**2)[self.free].max(initial=0)
        self.scale = float(_scale(steepest, max(steepest, curved), _SHALLOWEST_LOSS))
        self.jacobian, self.hessian = jacobian, hessian
        has_limits = np.isfinite([nlp.lower, nlp.upper])[:, self.free].any()
        has_limits |= (self.kept & ~nlp.is_equality).any()
        self.tol = settings.tol * (_FOR_A_VERTEX if has_limits and not curved else 1)

    def solve(self) -> Estimate:
        nlp, count = self.nlp, len(self.kept)
        if not self.free.any():
            return Estimate(self.x, np.zeros(count), 0 * self.x, np.zeros(count), 0 * self.x)
        solver, model = self._solver(), self._model()
        with _ONE_AT_A_TIME, self.interrupts.deferred():
            result = solver.optimize(model)
            if result.optimization_status.name == "USER_INTERRUPTION":
                signal.raise_signal(signal.SIGINT)
        self.interrupts.check()
        x, multipliers = self._point(np.array(result.primal_solution)), np.zeros(count)
        multipliers[self.kept] = np.array(result.constraint_dual_solution)[: self.kept.sum()]
        x = nlp.clip(x if np.isfinite(x).all() else self.seen)
        self._see(x)
        multipliers, pushes = np.nan_to_num(multipliers, posinf=0, neginf=0), np.zeros(len(x))
        duals = result.lower_bound_dual_solution, result.upper_bound_dual_solution
        below, above = abs(np.nan_to_num(duals, posinf=0, neginf=0))[:, : len(self.units)]
        pushes[self.free], units = above - below, self.settings.units
        return Estimate(
            x,
            multipliers * self.row_scales / self.scale,
            pushes / units / self.scale,
            multipliers / np.maximum(-self.row_scales * nlp.rows(x), UNDERFLOW),
            abs(pushes) * units / np.where(pushes < 0, x - nlp.lower, nlp.upper - x),
            is_cut_short=result.optimization_status.name == "ITERATION_LIMIT",
        )

    def _solver(self) -> Any:
        solver, settings = library().UnoSolver(), self.settings
        solver.set_preset("ipopt")
        options = {
            "logger": "SILENT",
            "linear_solver": "MUMPS",
            "max_iterations": min(settings.max_iter, _MOST_ITERATIONS),
            "primal_tolerance": self.tol,
            "dual_tolerance": self.tol,
            "acceptable_tolerance": _NEARLY * self.tol,
            "acceptable_iteration_threshold": _PATIENCE,
            "use_function_scaling": False,
            "bound_relaxation_factor": settings.relaxation,
            "barrier_initial_parameter": settings.barrier,
            "barrier_push_variable_to_interior_k1": settings.push,
            "barrier_push_variable_to_interior_k2": settings.push,
        }
        if not settings.estimates_multipliers:
            options["least_square_multiplier_max_norm"] = 0.0
        for name, value in options.items():
            solver.set_option(name, value)
        solver.set_termination_callback(self._must_stop)
        return solver

    def _model(self) -> Any:
        uno, nlp, free = library(), self.nlp, self.free
        model = uno.Model(uno.PROBLEM_NONLINEAR, len(self.units), uno.ZERO_BASED_INDEXING)
        model.set_variables_lower_bounds((nlp.lower[free] / self.units).tolist())
        model.set_variables_upper_bounds((nlp.upper[free] / self.units).tolist())
        model.set_initial_primal_iterate((self.x[free] / self.units).tolist())
        model.set_objective(uno.MINIMIZE, self._guarded(self._loss), self._filling(self._gradient))
        model.set_lagrangian_sign_convention(uno.MULTIPLIER_POSITIVE)
        if self.kept.any():
            self._add_rows(model)
        self._add_hessian(model)
        return model

    def _add_rows(self, model: Any) -> None:
        nlp, kept, slopes = self.nlp, self.kept, np.flatnonzero(self.slopes)
        rows, columns = self.jacobian.rows[slopes], self.jacobian.columns[slopes]
        factors, scales = (
            self.row_scales[rows] * self.settings.units[columns],
            self.row_scales[kept],
        )
        model.set_constraints(
            len(scales),
            self._filling(lambda x: scales * nlp.rows(x)[kept]),
            np.where(nlp.is_equality[kept], 0.0, -np.inf).tolist(),
            [0.0] * len(scales),
            len(slopes),
            _renumbered(rows, kept),
            _renumbered(columns, self.free),
            self._filling(lambda x: factors * nlp.jacobian(x).values[slopes]),
        )

    def _add_hessian(self, model: Any) -> None:
        (rows, columns, *_), free, units = self.hessian, self.free, self.settings.units
        lower = np.flatnonzero((rows >= columns) & free[rows] & free[columns])
        rows, columns, multipliers = rows[lower], columns[lower], np.zeros(len(self.kept))
        factors, scales = units[rows] * units[columns], self.row_scales[self.kept]

        def entries(x: np.ndarray, weight: float, duals: np.ndarray) -> np.ndarray:
            multipliers[self.kept] = scales * duals[: len(scales)]
            values = self.nlp.hessian(x, multipliers, weight * self.scale).values
            return np.asarray(factors * values[lower])

        places = _renumbered(rows, free), _renumbered(columns, free)
        model.set_lagrangian_hessian(len(lower), "L", *places, self._filling(entries))

    def _point(self, scaled: np.ndarray) -> np.ndarray:
        x = self.x.copy()
        x[self.free] = scaled[: len(self.units)] * self.units
        return x

    def _loss(self, x: np.ndarray) -> float:
        return self.scale * self.nlp.loss(x)[0]

    def _gradient(self, x: np.ndarray) -> np.ndarray:
        return np.asarray(self.scale * self.units * self.nlp.loss(x)[1][self.free])

    def _guarded(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Uno takes any exception for a point outside the domain, so a real one is kept as well."""

        def call(scaled: np.ndarray, *others: Any) -> Any:
            try:
                result = function(self._point(scaled), *others)
            except Exception as error:
                self.interrupts.keep(error)
                raise
            if not np.isfinite(result).all():
                raise FloatingPointError
            return result

        return call

    def _filling(self, function: Callable[..., np.ndarray]) -> Callable[..., None]:
        """A callback that writes a function's result into its last argument."""
        guarded = self._guarded(function)

        def fill(*arguments: Any) -> None:
            values = guarded(*arguments[:-1])
            arguments[-1][: len(values)] = values

        return fill

    def _must_stop(self, scaled: np.ndarray, *_: Any) -> bool:
        try:
            if self.seen is self.x:
                _take_back_ctrl_c()
            self._see(self._point(scaled))
        except Exception as error:
            self.interrupts.keep(error)
        return self.interrupts.error is not None

    def _see(self, x: np.ndarray) -> None:
        if np.isfinite(x).all() and not np.array_equal(x, self.seen):
            self.seen = x
            self.watch(x)


def _take_back_ctrl_c() -> None:
    """Uno sets a handler of its own while it runs, and would lose a press in its last step."""
    handler = signal.getsignal(signal.SIGINT)
    if handler is not None and threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGINT, handler)


def _scale(steepest: Any, size: Any, least: float) -> np.ndarray:
    """What brings a steep function's slope down, or the size of a tiny one up to `least`."""
    factor = np.where(steepest > _STEEPEST, _STEEPEST / steepest, np.maximum(least / size, 1))
    return np.where(np.isfinite(factor) & (factor > 0), factor, 1.0)


def _renumbered(places: np.ndarray, kept: np.ndarray) -> list[int]:
    """Places, counted among those that are kept."""
    return list((np.cumsum(kept) - 1)[places].tolist())
