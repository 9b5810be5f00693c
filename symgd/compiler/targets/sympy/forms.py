"""SymPy's own classes, with the gaps filled that a user of our results would fall into."""

from typing import Any

import sympy as sp
from sympy.matrices.expressions.applyfunc import ElementwiseApplyFunction
from sympy.matrices.expressions.matexpr import MatrixElement
from sympy.printing.precedence import PRECEDENCE
from sympy.printing.pretty.stringpict import prettyForm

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


def entry_indices(entry: Any) -> list[Any]:
    """The indices of a `MatrixElement`, of which a vector's has one."""
    if entry.parent.cols == 1:
        return [entry.i]
    return [entry.j] if entry.parent.rows == 1 else [entry.i, entry.j]


class Operand(sp.Expr):
    """A matrix where a function of each entry has its variable. It only prints."""

    is_commutative = True

    @property
    def precedence(self) -> int:
        """How tightly it binds."""
        return int(PRECEDENCE["Atom" if self.args[0].is_symbol else "Add"])

    def sort_key(self, order: Any = None) -> Any:
        return sp.Symbol("operand").sort_key(order)

    def _sympystr(self, printer: Any) -> str:
        return str(printer._print(self.args[0]))

    _latex = _sympystr


def _with_operand(body: Any, variable: Any, operand: Operand) -> Any:
    """A substitution in which SymPy cannot look inside the matrix."""
    if body == variable or not body.has(variable):
        return operand if body == variable else body
    args = [_with_operand(arg, variable, operand) for arg in body.args]
    return body.func(*args) if isinstance(body, sp.Subs) else unevaluated(type(body), *args)


def _is_logistic(part: Any) -> bool:
    """Whether it is a negative power of 1 + exp(u)."""
    if not (part.is_Pow and part.exp.is_Integer and part.exp < 0):
        return False
    return bool(part.base.is_Add and isinstance(part.base - 1, sp.exp))


class Entrywise(ElementwiseApplyFunction):
    """A function of each entry, which prints as a call and which `lambdify` can compute."""

    def __new__(cls, function: Any, expr: Any) -> Any:
        # SymPy's constructor would hand a 1 by 1 matrix to the function whole.
        return sp.MatrixExpr.__new__(cls, function, expr)

    def applied(self, sigmoid: str = "sigmoid") -> Any:
        """The function's body at the matrix, for printing."""
        named = sp.Function(sigmoid)
        body = self.function.expr.replace(
            _is_logistic, lambda power: named(-(power.base - 1).args[0]) ** -power.exp
        )
        return _with_operand(body, self.function.variables[0], unevaluated(Operand, self.expr))

    def _sympystr(self, printer: Any) -> str:
        applied = self.applied()
        return ("%s" if isinstance(applied, sp.Function) else "each(%s)") % printer._print(applied)

    def _latex(self, printer: Any) -> str:
        applied = self.applied("sigma")
        is_call = isinstance(applied, sp.Function) and not isinstance(applied, sp.exp)
        return ("%s" if is_call else r"\left[%s\right]_\circ") % printer._print(applied)

    def _pretty(self, printer: Any) -> Any:
        return prettyForm(sp.sstr(self))

    def _numpycode(self, printer: Any) -> str:
        (entry,) = map(printer._print, self.function.variables)
        return (
            f"(lambda {entry}: {printer._print(self.function.expr)})({printer._print(self.expr)})"
        )
