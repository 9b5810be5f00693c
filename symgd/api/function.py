"""Compiled functions: a formula's value and derivatives at points."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from symgd import pickles
from symgd.api.model import Model, restated, with_where
from symgd.compiler.read.formula import Formula, Statement
from symgd.errors import SymgdError
from symgd.runtime.data import points
from symgd.runtime.data.dataset import Labels
from symgd.runtime.data.missing import without_missing
from symgd.runtime.data.reading import read_dataset
from symgd.runtime.evaluator import Evaluator
from symgd.runtime.problem import Problem

if TYPE_CHECKING:
    from symgd.inference.fit import Fit

_FLOAT = np.dtype(float)


def compile(
    formula: Any, wrt: Any, *, backend: str = "auto", accuracy: float = 1e-8, where: Any = None
) -> "Function":
    """Compile a formula and its derivatives.

    Parameters
    ----------
    formula : str, SymPy expression, or a list of them
        A list, or an expression that is an array, gives a vector-valued function.
    wrt : symbol, list of symbols or names, or str
        The variables, such as ``"a k"`` or ``"W[4,p] b[4]"``. Other symbols are data.
    backend : {"auto", "numba"}
        By default kernels are LLVM vector code. With "numba" they are generated Python, compiled
        by `numba.njit`.
    accuracy : float
        The relative error that integrals and differential equations may have.
    where : list of SymPy equations, optional
        Named steps, such as ``Eq(h, omega + beta*prev(h, 1))``, and differential equations.

    Returns
    -------
    Function
        Each of its kernels is compiled when it is first called.

    Examples
    --------
    >>> compile("x*sin(y)", "x y").gradient([2.0, 0.0])
    array([0., 2.])
    """
    return Function(Statement(with_where(formula, where), wrt, backend=backend, accuracy=accuracy))


class Function(Model):
    """A compiled function, from `compile` or `Loss.bind`.

    In every method, `at` is a flat array in the order of the variables (matrices by rows) or a
    mapping by name, and `data` maps the other symbols to their values.
    """

    def __init__(self, statement: Statement, bound: Problem | None = None) -> None:
        super().__init__(
            statement, *((bound.kind, bound.reduction) if bound else ("function", None))
        )
        self._bound = bound
        self._last: tuple[Any, tuple[int], Evaluator] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        if self._bound and not self._bound.is_local:  # good only while its cluster lasts
            return type(self), (self.statement, self._bound)
        binding = self._bound and self._saved_binding(self._bound)
        fields = {"statement": self._saved_statement(), "binding": binding}
        return pickles.reduced("Function", fields, through="Loss")

    @staticmethod
    def _saved_binding(problem: Problem) -> dict[str, Any]:
        """The data as it was read, in plain values. `pickles` passes the release's problems too."""
        dataset = problem.dataset
        sizes = {name: value for name, value in dataset.given.items() if _is_scalar(value)}
        columns = {
            name: np.column_stack(value.columns) if hasattr(value, "columns") else value
            for name, value in dataset.columns.items()
        }
        return {
            **{name: getattr(problem, name) for name in ("kind", "reduction", "threads")},
            "weights": columns.pop("#weight", None),
            "data": sizes | dataset.constants | columns,
            "labels": (dataset.labels.columns, dataset.labels.levels),
            "dropped": dataset.dropped,
        }

    @staticmethod
    def _restored(statement: dict[str, Any], binding: dict[str, Any] | None) -> "Function":
        if binding is None:
            return Function(Statement(**restated(statement)))
        kind = binding["kind"]
        scalar = kind != "least squares"
        stated = Statement(**restated(statement), per_row=True, scalar=scalar, kind=kind)
        dataset = read_dataset(stated, binding["data"], weights=binding["weights"])
        dataset = replace(dataset, labels=Labels(*binding["labels"]), dropped=binding["dropped"])
        problem = Problem(stated, kind, binding["reduction"], dataset, binding["threads"])
        return Function(stated, problem)

    def _problem(self, data: Any) -> Problem:
        if self._bound is None:
            dataset = read_dataset(self.statement, data)
            dataset = without_missing(dataset, "refuse") if dataset.columns else dataset
            return Problem(self.statement, self.kind, None, dataset)
        if data is not None:
            raise SymgdError("This objective has its data already. Call bind again for other data.")
        return self._bound

    def _prepare(self, at: Any, data: Any) -> tuple[Evaluator, np.ndarray]:
        """The evaluator for this data and size, and the flat point."""
        last = self._last
        if type(at) is not np.ndarray or at.dtype is not _FLOAT or not at.flags.c_contiguous:
            at = points.by_label(at, (declared.name for declared in self.statement.declared))
            if isinstance(at, Mapping):
                return self._prepare_named(at, data)
            at = points.as_floats("the point", at)
        if at.ndim != 1:
            at = at.reshape(-1)
        if last and at.shape == last[1] and (data is last[0] or _same_numbers(data, last[0])):
            return last[2], at
        problem = self._problem(data)
        evaluator = problem.evaluator(flat_length=len(at))
        # Arrays may be changed in place: those in `data`, and the indices of a bound objective.
        if _is_plain_numbers(data) or (data is None and not problem.indices.values):
            self._last = data and dict(data), at.shape, evaluator
        return evaluator, at

    def _prepare_named(self, at: Any, data: Any) -> tuple[Evaluator, np.ndarray]:
        problem = self._problem(data)
        named = points.named_point(at, problem.formula.params, "The point")
        points.complete(named, problem.formula.params, "The point")
        evaluator = problem.evaluator(points.shapes_of(named))
        return evaluator, points.fill(np.empty(evaluator.size), named, evaluator.shapes)

    def _scalar(self, method: str, at: Any, data: Any) -> tuple[Evaluator, np.ndarray]:
        evaluator, x = self._prepare(at, data)
        if not evaluator.is_scalar:
            raise SymgdError(f"{method} needs a function whose value is one number. Use jacobian.")
        return evaluator, x

    def __call__(self, at: Any, data: Any = None) -> Any:
        """Return the value: a float, or an array for a vector-valued function."""
        evaluator, x = self._prepare(at, data)
        return _as_value(evaluator, evaluator.run("value", x))

    def gradient(self, at: Any, data: Any = None) -> np.ndarray:
        """Return the gradient; for a vector-valued function, the transposed Jacobian."""
        evaluator, x = self._prepare(at, data)
        if evaluator.is_scalar:
            return evaluator.run("gradient", x)[1:]
        return evaluator.run("jacobian", x).reshape(evaluator.outputs, len(x)).T

    def value_and_gradient(self, at: Any, data: Any = None) -> tuple[float, np.ndarray]:
        """Return the value and the gradient, from one pass."""
        evaluator, x = self._scalar("value_and_gradient", at, data)
        out = evaluator.run("gradient", x)
        return out.item(0), out[1:]

    def jacobian(self, at: Any, data: Any = None, *, sparse: bool = False) -> Any:
        """Return the Jacobian, outputs by inputs: with `sparse`, as a SciPy `csr_array`."""
        evaluator, x = self._prepare(at, data)
        if sparse:
            return evaluator.sparse("jacobian", x, (evaluator.outputs, len(x)))
        return evaluator.run("jacobian", x).reshape(evaluator.outputs, len(x))

    def value_and_jacobian(self, at: Any, data: Any = None) -> tuple[Any, np.ndarray]:
        """Return the value and the Jacobian, from one pass."""
        evaluator, x = self._prepare(at, data)
        out, count = evaluator.run("value_and_jacobian", x), evaluator.outputs
        return _as_value(evaluator, out[:count]), out[count:].reshape(count, len(x))

    def hessian(self, at: Any, data: Any = None, *, sparse: bool = False) -> Any:
        """Return the Hessian: with `sparse`, as a SciPy `csr_array`."""
        evaluator, x = self._scalar("hessian", at, data)
        size = len(x)
        if sparse:
            return evaluator.sparse("hessian", x, (size, size))
        return evaluator.run("hessian", x)[1 + size :].reshape(size, size)

    def hvp(self, at: Any, v: Any, data: Any = None) -> np.ndarray:
        """Return the Hessian times the vector `v`, without forming the Hessian."""
        evaluator, x = self._scalar("hvp", at, data)
        return evaluator.run("hvp", x, _direction(v, evaluator))

    def jvp(self, at: Any, v: Any, data: Any = None) -> Any:
        """Return the Jacobian times `v`, in the shape of the value."""
        evaluator, x = self._prepare(at, data)
        return _as_value(evaluator, evaluator.run("jvp", x, _direction(v, evaluator)))

    def vjp(self, at: Any, v: Any, data: Any = None) -> np.ndarray:
        """Return `v`, which has an entry for each output, times the Jacobian."""
        evaluator, x = self._prepare(at, data)
        return evaluator.run("vjp", x, _vector(v, evaluator.outputs, "outputs"))

    def minimize(self, start: Any = None, data: Any = None, **options: Any) -> "Fit":
        """Find a minimum.

        Parameters
        ----------
        start : array, mapping or "random", optional
        data : mapping, optional
        **options
            As for `Loss.fit`.

        Returns
        -------
        Fit
        """
        from symgd.api.fitting import fit
        from symgd.fitting.options import read_options

        problem = self._problem(data)
        if self._bound is None and problem.is_linked:
            raise SymgdError("This function has a value for each row. To sum them, use Loss.")
        if self._bound is None and not problem.formula.is_scalar:
            raise SymgdError(
                "minimize needs one number. For a list of residuals, use LeastSquares."
            )
        return fit(problem, start, read_options(options))

    def _columns(self) -> frozenset[str] | None:
        return None if self._bound is None else frozenset(self._bound.dataset.columns)

    def _formula(self) -> Formula:
        return super()._formula() if self._bound is None else self._bound.formula


def _is_scalar(value: Any) -> bool:
    return np.isscalar(value) or getattr(value, "ndim", None) == 0


def _is_plain_numbers(data: Any) -> bool:
    return type(data) is dict and all(isinstance(value, float | int) for value in data.values())


def _same_numbers(data: Any, known: Any) -> bool:
    return _is_plain_numbers(data) and bool(data == known)


def _as_value(evaluator: Evaluator, out: np.ndarray) -> Any:
    return out.item(0) if evaluator.is_scalar else out.reshape(evaluator.value_shape)


def _direction(v: Any, evaluator: Evaluator) -> np.ndarray:
    if not isinstance(v, Mapping):
        return _vector(v, evaluator.size, "variables")
    named = points.named_point(v, evaluator.graphs.params, "v")
    return points.fill(np.zeros(evaluator.size), named, evaluator.shapes)


def _vector(v: Any, length: int, counted: str) -> np.ndarray:
    vector = points.as_floats("v", v).reshape(-1)
    if len(vector) != length:
        raise SymgdError(f"v has {len(vector)} entries, but the function has {length} {counted}.")
    return vector
