"""The derivatives under test: ours, compiled, or the user's hand-written gradient."""

import contextlib
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from symgd.api.function import Function
from symgd.checking.plain import Plain
from symgd.checking.rows import by_output, with_rows
from symgd.checking.sampling import Sample
from symgd.compiler.differentiate.terms import Calculus, Layout, Term, values, weighted_sum
from symgd.compiler.graph.node import Array, Node
from symgd.compiler.read.formula import Formula, Statement
from symgd.compiler.read.tensor import Tensor
from symgd.compiler.stabilise import stabilise
from symgd.compiler.structure import key_symbols, structure
from symgd.errors import SymgdError, listing, suggestion
from symgd.runtime.data.categories import as_key
from symgd.runtime.data.complex_values import as_whole, in_parts
from symgd.runtime.data.reading import formula_for

_FINE = 1e-13  # the accuracy of differential equations
MOST_DENSE = 300


class Subject:
    """A formula and its claimed derivatives.

    Second derivatives are those of a weighted sum of the outputs, so that every formula has them.

    Attributes
    ----------
    given : the user's data, as arrays by name.
    stable : the outputs, stabilised as they are for the kernels.
    """

    written = False  # whether the derivatives are the user's

    def __init__(self, f: Any, wrt: Any, data: Any) -> None:
        if wrt is None:
            raise SymgdError("Say what to differentiate in, as in wrt='a b' or wrt=[a, b].")
        self.statement = Statement(f, wrt)
        if self.statement.has_equations:  # differences of their values need all the digits
            self.statement = Statement(f, wrt, accuracy=_FINE)
        arrays, self.complex_names = in_parts(self.statement, _arrays(data))
        whole = as_whole(arrays, self.complex_names)
        ranks = {name: _rank(whole[name]) for name in whole.keys() & self.statement.open_names}
        self.formula = self._lowered(ranks, whole)
        keys = {n: as_key(n, arrays[n]) for n in arrays.keys() & key_symbols(self.formula)}
        self.given = _used({**arrays, **keys}, self.formula)
        self.calculus = Calculus(self.formula.params)
        self.stable = _stabilised(self.formula)
        self.inputs = self.calculus.layout
        self.outputs = Layout([output.shape for output in self.stable])
        self.weights = Array("#weights", (self.outputs.size,))
        self.direction = Array("#direction", (self.inputs.size,))

    def _lowered(self, ranks: dict[str, int], given: Mapping[str, Any]) -> Formula:
        with contextlib.suppress(SymgdError):  # it may yet read with the data's ranks
            self.statement.lower()
        if not self.statement.per_row:
            return self.statement.lower(ranks, self.complex_names)
        if self.written:
            raise SymgdError("gradient= cannot be held against rows that see other rows.")
        return with_rows(formula_for(self.statement, given, False, self.complex_names), given)

    def by_output(self, table: Any, sample: Sample) -> Any:
        """What the kernels give for each entry of the value, in the order of the outputs."""
        return by_output(table, self.formula, sample) if self.statement.per_row else table

    @cached_property
    def compiled(self) -> Function:
        """The kernels."""
        return Function(self.statement)

    @cached_property
    def jacobian_terms(self) -> list[Term]:
        """Our Jacobian."""
        return self.calculus.jacobian(self.stable)

    @cached_property
    def weighted(self) -> Node:
        """The scalar that second derivatives are taken of."""
        return weighted_sum(self.stable, self.weights)

    @cached_property
    def hvp_terms(self) -> list[Term]:
        """Our Hessian times the direction."""
        return self.calculus.along(self.calculus.gradient(self.weighted), self.direction)

    @cached_property
    def hessian_terms(self) -> list[Term]:
        """Our Hessian, with each of its two triangles derived by itself."""
        return self.calculus.hessian(self.weighted, mirrored=False)

    def point(self, sample: Sample) -> Any:
        """The parameters of a sample, flat."""
        return np.concatenate([np.ravel(sample[param.name]) for param in self.formula.params])

    def moved(self, sample: Sample, point: Any) -> Sample:
        """The sample with other parameters."""
        result, start = dict(sample), 0
        for param in self.formula.params:
            old = np.asarray(sample[param.name])
            result[param.name] = point[start : start + old.size].reshape(old.shape)
            start += old.size
        return result

    def entry_names(self, sample: Sample) -> list[str]:
        """The name of each entry of the flat parameters."""
        return [
            param.name + (str(list(at)) if at else "")
            for param in self.formula.params
            for at in np.ndindex(np.shape(sample[param.name]))
        ]

    def arguments(self, sample: Sample) -> tuple[Any, dict[str, Any]]:
        """A sample as a kernel's `at` and `data`."""
        at = {param.name: sample[param.name] for param in self.formula.params}
        return at, {name: v for name, v in sample.items() if name not in at and name[0] != "#"}

    def value(self, sample: Sample) -> Any:
        """The kernel's outputs, flat."""
        return self.by_output(np.ravel(self.compiled(*self.arguments(sample))), sample)

    def jacobian(self, sample: Sample) -> Any:
        """The claimed Jacobian."""
        if self.written:
            return self.graph_jacobian(Plain(sample))
        if self.formula.is_scalar:
            return np.reshape(self.compiled.gradient(*self.arguments(sample)), (1, -1))
        return self.by_output(self.compiled.jacobian(*self.arguments(sample)), sample)

    def hvp(self, sample: Sample, direction: Any) -> Any:
        """The claimed Hessian times a direction."""
        if self.written or not self.formula.is_scalar:
            return self.graph_hvp(Plain(sample | {self.direction.name: direction}))
        at, data = self.arguments(sample)
        return sample[self.weights.name][0] * self.compiled.hvp(at, direction, data)

    def graph_jacobian(self, plain: Plain) -> Any:
        """The claimed Jacobian, from its graph."""
        return plain.dense(self.jacobian_terms, self.outputs, self.inputs)

    def graph_hvp(self, plain: Plain) -> Any:
        """The claimed Hessian times the sample's direction, from its graph."""
        return plain.dense(self.hvp_terms, self.inputs)

    def graph_value(self, plain: Plain) -> Any:
        """The stabilised outputs, from their graph."""
        return plain.dense(values(self.stable), self.outputs)


class Written(Subject):
    """With a hand-written gradient. For a vector function that is the transposed Jacobian."""

    written = True

    def __init__(self, f: Any, wrt: Any, data: Any, gradient: Any) -> None:
        super().__init__(f, wrt, data)
        if callable(gradient) and not hasattr(gradient, "args") and not hasattr(gradient, "tolist"):
            raise SymgdError("gradient= takes a formula, as text or SymPy, not a Python function.")
        arrays = as_whole(self.formula.arrays, self.complex_names)
        ranks = {name: len(array.shape) for name, array in arrays.items()}
        items = gradient if isinstance(gradient, list | tuple) else [gradient]
        items = [x for item in items for x in (item if isinstance(item, list | tuple) else [item])]
        items = [x for item in items for x in (item if hasattr(item, "tolist") else [item])]
        self.claim = Statement(items, wrt).lower(ranks, self.complex_names)
        known = {*ranks, *structure(self.formula).names}
        if unknown := [name for name in self.claim.data if name not in known]:
            raise SymgdError(
                f"The gradient holds {listing(unknown)}, which the formula does not."
                + suggestion(unknown[0], [*self.formula.data, *self.calculus.names])
            )
        outputs = _stabilised(self.claim)
        self.layout, self.terms = Layout([output.shape for output in outputs]), values(outputs)
        self.slopes = self.calculus.along(self.terms, self.direction)

    def graph_jacobian(self, plain: Plain) -> Any:
        return self._shaped(self.terms, plain)

    def graph_hvp(self, plain: Plain) -> Any:
        return plain.values[self.weights.name] @ self._shaped(self.slopes, plain)

    def _shaped(self, terms: list[Term], plain: Plain) -> Any:
        """The terms' value, as outputs by inputs."""
        plain.values = self._with_own_sizes(plain)
        flat = plain.dense(terms, self.layout)
        inputs, outputs = int(plain(self.inputs.size)), int(plain(self.outputs.size))
        if flat.size != inputs * outputs:
            raise SymgdError(
                f"The gradient has {flat.size} entries, but {inputs * outputs} are needed: one for "
                "each entry of wrt, for each entry of the formula."
            )
        return flat.reshape(inputs, outputs).T

    def _with_own_sizes(self, plain: Plain) -> dict[str, Any]:
        """The gradient was read by itself, so its sizes may go by other names."""
        known = dict(plain.values)
        for old, new in self.formula.equalities:
            if old.op == "size":
                known.setdefault(old.attr, plain(new))
        shapes = [
            (length, actual)
            for array in self.claim.arrays.values()
            for length, actual in zip(array.shape, np.shape(known[array.name]), strict=True)
        ]
        for length, actual in shapes:
            if length.op == "size":
                known.setdefault(length.attr, actual)
        at = Plain(known)
        if any(at(length) != actual for length, actual in shapes):
            raise SymgdError(
                "The shapes in the gradient do not fit those in the formula. Look for a missing "
                "transpose, or a product in the wrong order."
            )
        return known


def _stabilised(formula: Formula) -> list[Tensor]:
    return formula.outputs_from(stabilise(formula.roots)[0])


def _arrays(data: Any) -> dict[str, Any]:
    if data is None:
        return {}
    if not (isinstance(data, Mapping) or hasattr(data, "columns")):
        raise SymgdError(f"data maps names to values. It cannot be a {type(data).__name__}.")
    keys = data if isinstance(data, Mapping) else data.columns
    return {str(getattr(key, "name", key)): data[key] for key in keys}


def _rank(value: Any) -> int:
    return len(value.shape) if hasattr(value, "shape") else int(np.ndim(np.asarray(value, object)))


def _used(arrays: Mapping[str, Any], formula: Formula) -> dict[str, Any]:
    """The values that the formula reads, as arrays of floats."""
    shapes = {name: array.shape for name, array in formula.arrays.items()}
    sizes = structure(formula).names
    used = {}
    for name in (name for name in arrays if name in shapes or name in sizes):
        value = arrays[name].toarray() if hasattr(arrays[name], "toarray") else arrays[name]
        try:
            value = np.asarray(value, dtype=float)
        except (TypeError, ValueError):
            raise SymgdError(f"{name!r} must hold real numbers to be checked with.") from None
        if name in sizes and (value.ndim or not value >= 1 or value % 1):
            raise SymgdError(f"The size {name!r} must be one whole number, 1 or more.")
        is_column = len(shapes.get(name, ())) == 1 and value.ndim == 2 and 1 in value.shape
        used[name] = value.ravel() if is_column else value
    return used
