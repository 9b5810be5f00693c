"""What is minimised, and within which bounds: its value, gradient and curvature at points."""

import copy
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from symgd.compiler.differentiate.reverse import gradient
from symgd.compiler.graph.build import mul_all
from symgd.compiler.graph.node import ZERO
from symgd.compiler.graphs import Graphs
from symgd.compiler.stabilise.signs import is_nonnegative
from symgd.errors import SymgdError
from symgd.fitting.curvature import Curvature
from symgd.fitting.dependence import absent, is_linear, is_polynomial, multiplied, reach, split_l1
from symgd.fitting.kinks import kink_distance, kink_scale, switches
from symgd.fitting.not_finite import find_culprit
from symgd.fitting.options import Options
from symgd.fitting.runs import Runs
from symgd.fitting.sharpening import Weak
from symgd.fitting.space import Space, Start, break_symmetry
from symgd.fitting.sparsity import AT_ONCE, IF_SLOW, is_sparse_within
from symgd.fitting.watcher import Watcher
from symgd.progress import Progress
from symgd.runtime.data.sizes import Sizes, size_value
from symgd.runtime.data.values import name_of
from symgd.runtime.problem import Problem
from symgd.solvers.launch import launch
from symgd.solvers.methods import LM, Newton
from symgd.solvers.task import MOST_DENSE, Task

MOST_SPECTRAL = 1000  # parameters; beyond this all the Hessian's eigenvalues cost too much
_SLACK, _BEST_ACCURACY = 100, 1e-6  # a first-order solver is held to 100 tol, and no closer
_REFIT_STEPS, _REFIT_TOL = 60, 1e-9  # a refit begins near its end, and must get there exactly
_MATRIX_ENTRIES = 2**21  # held at once, of the matrices of many problems: 16 MB


class Objective:
    """`evaluator`, plus `l1` times the parameters' magnitudes, within `space`.

    Points come in stacks, each with the number of its problem. Here there is only problem 0;
    `SharedObjective` has many, and differs only in how kernels and solvers are called.

    Attributes
    ----------
    example : the problem that stands for all, where a choice is made for all.
    interruptions : the Ctrl-C that a solver caught, if any, after which no other is run.
    """

    is_shared, example = False, 0

    def __init__(
        self, problem: Problem, sizes: Sizes, options: Options, held_out: Problem | None = None
    ) -> None:
        self.problem, self.sizes, self.options = problem, sizes, options
        self.graphs, self.interruptions = problem.graphs, list[BaseException]()
        self.space = Space(problem.dataset, sizes, options)
        self.shapes, self.l1 = self.space.shapes, np.zeros(self.space.size)
        if not self.space.size:
            raise SymgdError("The parameters have no entries, so there is nothing to fit.")
        parts = split_l1(self.graphs)
        # Weights that come from the rows would differ from problem to problem.
        if parts and not (self.is_shared and parts[1].outputs[0].node is not ZERO):
            weights = self.alone(self.example).bind(parts[1], sizes).run("gradient", self.l1)[1:]
            if np.all((weights >= 0) & (weights < np.inf)):
                self.graphs, self.l1 = parts[0], weights
        self.has_l1 = self.graphs is not problem.graphs and bool(self.l1.any())
        self.evaluator = problem.bind(self.graphs, sizes, hoist=True)
        self.is_sum_of_squares = bool(self.graphs.residuals) and self.evaluator.penalty is None
        self.is_convex_quadratic = self.is_sum_of_squares and is_linear(self.graphs)
        self.has_switches = bool(switches(self.graphs))
        self.has_spectrum = self.space.size <= MOST_SPECTRAL
        self.most_matrices = _MATRIX_ENTRIES // self.space.size**2 if self.has_spectrum else 1
        self.accuracy = max(_SLACK * options.tol, _BEST_ACCURACY)
        self.watcher = Watcher(held_out, sizes, options)
        self._kinks: list[float | None] = [] if self.has_switches else [None]

    def alone(self, number: int) -> Problem:
        """One problem by itself."""
        return self.problem

    def counts(self, problems: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """What each problem's sum over rows is multiplied by, and its rows of some weight."""
        return np.array([self.evaluator.scale]), np.array([self.problem.counted_rows()])

    @cached_property
    def progress(self) -> Progress:
        """The bar that solvers move."""
        return Progress(self.options.progress, self.options.max_iter, " steps")

    def minimise(self, task: Task, runs: Runs, limits: np.ndarray) -> None:
        """Take each run on with a solver, for at most its limit of steps."""
        self.refuse_constraints()
        for number, limit in enumerate(limits.tolist()):
            own = task if limit == task.max_iter else replace(task, max_iter=limit)
            outcome = launch(own, runs.x[number], self.watcher.begin(), self.progress)
            self.watcher.conclude(outcome, task.tol)
            runs.record(number, outcome)
            if outcome.error:
                self.interruptions.append(outcome.error)
                break

    def refuse_constraints(self) -> None:
        """The solvers here keep to bounds only."""
        if self.problem.dataset.constraints:
            raise SymgdError(
                "This would fit again without the constraints. Use the standard errors and Wald "
                "intervals, which hold the active ones; or call fit with subject_to= in a loop."
            )

    def refit(self, x: np.ndarray, problems: np.ndarray, held: np.ndarray) -> np.ndarray:
        """The minima near these points, with some entries of each held as they are."""
        self.refuse_constraints()
        lower, upper = (np.where(held, x, side) for side in (self.space.lower, self.space.upper))
        is_sparse = self.is_sparse_within(self.step_matrix, IF_SLOW)
        is_factored = is_sparse or self.space.size <= MOST_DENSE
        method = LM() if self.graphs.residuals and is_factored else Newton()
        box = self.space.lower, self.space.upper, self.l1
        task = Task(
            self.evaluator,
            method,
            *box,
            _REFIT_STEPS,
            _REFIT_TOL,
            is_rough=True,
            is_sparse=is_sparse,
        )
        return self._minimise_within(task, x, problems, np.stack([lower, upper], axis=1))

    def _minimise_within(
        self, task: Task, x: np.ndarray, problems: np.ndarray, boxes: np.ndarray
    ) -> np.ndarray:
        for point, (lower, upper) in zip(x, boxes, strict=True):
            boxed = replace(task, lower=lower, upper=upper)
            outcome = launch(boxed, point, None, Progress(False, None, ""))
            if outcome.error:
                raise outcome.error
            point[:] = outcome.x
        return x

    @property
    def step_matrix(self) -> str:
        """The curvature that second-order steps are best taken from."""
        return "normal" if self.graphs.residuals else "hessian"

    @property
    def exact_matrix(self) -> str:
        """The curvature that verdicts are taken from. Of linear residuals, 2 JᵀJ is the Hessian."""
        return "normal" if self.is_convex_quadratic else "hessian"

    def is_sparse_within(self, matrix: str, gradients: float) -> bool:
        """Whether a large fit that factors this matrix costs no more than so many gradients."""
        if self.space.size <= MOST_DENSE or self.is_shared or self.problem.is_linked:
            return False
        return is_sparse_within(self.evaluator, matrix, gradients)

    def judges_by_factor(self, run: Runs) -> bool:
        """Whether a sparse factor suits the verdict on a run. It may cost as much as the search."""
        was_factored = run.plan[0] is not None and run.plan[0].task.is_sparse
        budget = np.inf if was_factored else max(AT_ONCE, 10 * int(run.iterations[0]))
        return len(run) == 1 and self.is_sparse_within(self.exact_matrix, budget)

    def with_graphs(self, graphs: Graphs, constants: dict[str, float]) -> Self:
        """A stand-in that is computed from other graphs, in the same parameters."""
        other = copy.copy(self)
        other.evaluator = self.problem.with_constants(constants).bind(graphs, self.sizes)
        return other

    def reached(self, problems: np.ndarray) -> np.ndarray:
        """The entries that each problem's data lets into the loss at all."""
        x = np.zeros((len(problems), self.space.size))
        return self.with_graphs(reach(self.graphs), {}).evaluate("gradient", x, problems)[1] != 0

    def run(
        self, mode: str, x: np.ndarray, problems: np.ndarray, v: Any = None, bare: bool = False
    ) -> np.ndarray:
        """A mode's result at each point. A `bare` one is the sum over rows, and nothing else."""
        run = self.evaluator.bare().run if bare else self.evaluator.run
        results = [run(mode, x[k], None if v is None else v[k]) for k in range(len(x))]
        return results[0][np.newaxis] if len(x) == 1 else np.array(results)

    def value(self, x: np.ndarray, problems: np.ndarray, wanted: Any = slice(None)) -> np.ndarray:
        """The loss at each point, moved within the bounds; NaN where it is not `wanted`."""
        loss, x = np.full(len(x), np.nan), self.space.clip(x[wanted])
        if len(x):
            loss[wanted] = self.evaluate("gradient", x, problems[wanted])[0]
        return loss

    def evaluate(
        self, mode: str, x: np.ndarray, problems: np.ndarray, v: Any = None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The loss, the gradient without the L1 terms, and the rest of a mode's result."""
        out, size = self.run(mode, x, problems, v), self.space.size
        loss = out[:, 0] + (abs(x) * self.l1).sum(axis=1) if self.has_l1 else out[:, 0]
        return loss, out[:, 1 : 1 + size], out[:, 1 + size :]

    def expand(
        self, mode: str, x: np.ndarray, problems: np.ndarray, v: Any = None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The loss, the gradient without the L1 terms, and a mode's matrix, at each point."""
        loss, gradient, matrices = self.evaluate(mode, x, problems, v)
        return loss, gradient, matrices.reshape(-1, self.space.size, self.space.size)

    def gauss_newton(self, normal: np.ndarray, free: np.ndarray, runs: Runs) -> Curvature:
        """The curvature of the matrices 2 JᵀJ, with the accuracy of J itself."""
        curvature = Curvature.of(normal, free)
        poor = curvature.is_ill_conditioned
        for part in curvature.parts(poor):
            part.refine(lambda v: self.expand("whitened", runs.x[poor], runs.problem[poor], v)[2])
        return curvature

    def sharpen(
        self, curvature: Curvature, x: np.ndarray, problems: np.ndarray, loss: np.ndarray
    ) -> None:
        """Give the curvature of Hessians the accuracy that `gauss_newton` has."""
        Weak(curvature, x, problems, loss).sharpen(partial(self.run, "hvp"))

    def descent(self, x: np.ndarray, gradient: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The subgradient of least length, and the entries that no bound and no L1 term holds."""
        lower, upper = self.space.lower, self.space.upper
        if not self.has_l1 and (inside := self.space.inside(x)).all():
            return gradient, inside
        at_zero = np.sign(gradient) * np.maximum(abs(gradient) - self.l1, 0)
        slope = np.where(x == 0, at_zero, gradient + self.l1 * np.sign(x))
        held = ((x <= lower) & (slope >= 0)) | ((x >= upper) & (slope <= 0)) | (lower == upper)
        held |= (x == 0) & (self.l1 > 0) & (slope == 0)
        return np.where(held, 0, slope), ~held

    def first_point(self, start: Start) -> np.ndarray:
        """The start, with the entries that took the default freed from any trap."""
        rng = partial(np.random.default_rng, self.options.seed)
        x, trapped = self.space.point(start, rng), multiplied(self.problem.graphs)
        if defaults := [name for name in start.defaults(self.shapes) if name in trapped]:
            slope = self.run("gradient", x[np.newaxis], np.array([self.example]))[0, 1:]
            return break_symmetry(self.space, x, slope, defaults, rng())
        return x

    def refuse_start(self, start: Start, x: np.ndarray) -> SymgdError:
        """The error for a first point at which the loss or its gradient is not finite."""
        defaults = start.defaults(self.shapes)
        zeros = f" ({', '.join(defaults[:8])} took the default)" if defaults else ""
        return SymgdError(
            f"{find_culprit(self.alone(self.example), self.sizes, x)} Give a start at which it is "
            f"finite{zeros}, or bounds; or check the data."
        )

    def kink_scale(self, x: np.ndarray) -> float | None:
        """The typical distance to a kink from the first point asked about; None if smooth."""
        if not self._kinks:
            search = partial(kink_scale, self.graphs, self.sizes, x)
            self._kinks.append(self.alone(self.example).first_finding(search))
        return self._kinks[0]

    def note_kink(self, scale: float) -> None:
        """Count the loss as kinked, since a fit has ended on the kink of a norm."""
        self._kinks[:] = [scale]

    def kink_distance(self, x: np.ndarray, number: int) -> float:
        """The typical distance from x to one problem's kinks."""
        search = partial(kink_distance, self.graphs, self.sizes, x)
        return self.alone(number).first_finding(search) or 0.0

    @property
    def is_polynomial(self) -> bool:
        """Whether the loss is a polynomial in the parameters, or is made of pieces that are."""
        return not self.problem.formula.effects and is_polynomial(self.graphs)

    def is_floor(self, loss: np.ndarray) -> np.ndarray:
        """Whether losses are 0, where the formula cannot be negative."""
        roots = self.graphs.outputs[0].node, self.graphs.penalty
        return np.asarray((loss == 0) & all(map(is_nonnegative, roots)))

    @property
    def residuals_in_a_row(self) -> int:
        """How many residuals each row has."""
        return sum(size_value(mul_all(r.shape), self.sizes) for r in self.graphs.residuals)

    @cached_property
    def immovable(self) -> list[str]:
        """The parameters, not fixed, that the formula holds only in conditions and steps."""
        if not self.has_switches:
            return []
        graphs, fixed = self.problem.graphs, map(name_of, self.options.fixed or ())
        slopes = gradient(graphs.outputs[0].node + graphs.penalty, self.shapes)
        others = {*(entry.attr.name for entry in slopes), *absent(graphs), *fixed}
        return [name for name in self.shapes if name not in others]
