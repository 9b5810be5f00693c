"""SymPy's own classes, with the gaps filled that a user of our results would fall into."""

from typing import Any

import sympy as sp
from sympy.matrices.expressions.applyfunc import ElementwiseApplyFunction
from sympy.matrices.expressions.matexpr import MatrixElement

MOST_EXPLICIT_ENTRIES = 400


def is_small(*shape: Any) -> bool:
    """Whether a matrix of this shape is best written out."""
    return all(sp.S(n).is_Integer for n in shape) and sp.prod(shape) <= MOST_EXPLICIT_ENTRIES


def unevaluated(kind: Any, *args: Any) -> Any:
    """Build an expression without its constructor, which may walk each shared part many times."""
    expr = sp.Basic.__new__(kind, *args)
    if hasattr(kind, "is_commutative") and not isinstance(kind.is_commutative, bool | property):
        expr.is_commutative = True
    if issubclass(kind, sp.core.operations.LatticeOp):
        expr._argset = frozenset(args)
    hash(expr)  # cached now, so that no later call recurses to the bottom
    return expr


class _KeepsBranchesInside:
    """`piecewise_fold`, which `simplify` and `Sum` call, lifts a condition on the index out of
    its sum. It first asks `has(Piecewise)`, and leaves alone what says no."""

    def __new__(cls, term: Any, *limits: Any, **options: Any) -> Any:
        return unevaluated(cls, sp.S(term), *(sp.Tuple(*limit) for limit in limits))

    def has(self, *patterns: Any) -> bool:
        return patterns != (sp.Piecewise,) and sp.Basic.has(self, *patterns)


class Sum(_KeepsBranchesInside, sp.Sum):
    """A sum whose term branches on its index."""


class Product(_KeepsBranchesInside, sp.Product):
    """A product whose term branches on its index."""

    def _numpycode(self, printer: Any) -> str:
        loops = (
            "for {} in range({}, {} + 1)".format(*map(printer._print, limit))
            for limit in self.limits[::-1]
        )
        term = printer._print(self.function)
        return f"{printer._module_format('numpy.prod')}([{term} {' '.join(loops)}])"


class FunctionMatrix(sp.FunctionMatrix):
    """A matrix given by its general entry. A column takes one index, symbolic or not."""

    def __getitem__(self, key: Any) -> Any:
        single = self.cols == 1 and not isinstance(key, tuple | slice)
        return super().__getitem__((key, 0) if single else key)

    def doit(self, **hints: Any) -> Any:
        if is_small(*self.shape):
            return self.as_explicit().doit(**hints)
        return self

    def _eval_simplify(self, **options: Any) -> Any:
        return self if self.has(Sum, Product) else super()._eval_simplify(**options)

    def _eval_determinant(self) -> Any:
        return self.as_explicit().det() if is_small(*self.shape) else None

    def _numpycode(self, printer: Any) -> str:
        """SymPy's code passes whole arrays of floats as indices."""
        loops = [
            f"for {printer._print(index)} in range({printer._print(length)})"
            for index, length in zip(self.lamda.variables, self.shape, strict=True)
        ]
        entries = self.lamda.expr.atoms(sp.Indexed, MatrixElement)
        floors = {q for entry in entries for index in entry.args[1:] for q in index.atoms(sp.floor)}
        whole = {q: sp.Function("int")(q) for q in floors}
        entry = printer._print(self.lamda.expr.xreplace(whole))
        array = printer._module_format("numpy.array")
        return f"{array}([[{entry} {loops[1]}] {loops[0]}], dtype=float)"


class Entrywise(ElementwiseApplyFunction):
    """A function of each entry, which `lambdify` can compute."""

    def __new__(cls, function: Any, expr: Any) -> Any:
        # SymPy's constructor would hand a 1 by 1 matrix to the function whole.
        return sp.MatrixExpr.__new__(cls, function, expr)

    def _numpycode(self, printer: Any) -> str:
        (entry,) = map(printer._print, self.function.variables)
        return (
            f"(lambda {entry}: {printer._print(self.function.expr)})({printer._print(self.expr)})"
        )
