"""Conveniences that build plain SymPy expressions."""

from typing import Any

import sympy as sp
from sympy.matrices.expressions.matexpr import MatrixElement

from symgd.compiler.read.scope import open_size_names
from symgd.errors import SymgdError


class NoSuchEntry(SymgdError, IndexError):
    """A refusal that also ends a loop over the entries."""


class Vector(sp.MatrixSymbol):
    """A column that takes one index, symbolic or not."""

    def __getitem__(self, key: Any) -> Any:
        try:
            return super().__getitem__(key if isinstance(key, tuple) else (key, 0))
        except IndexError:
            raise NoSuchEntry(
                f"{self.name}[{key}] is outside the vector, which has {self.rows} entries. "
                f"Indices count from 0, so the last is {self.name}[{self.rows - 1}]."
            ) from None

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return vector, (self.name, self.rows)


def _length(given: Any, default: str) -> Any:
    if given is None or isinstance(given, str):
        return sp.Symbol(given or default, integer=True, positive=True)
    return given


def vector(name: str, size: Any = None) -> Any:
    """Make a vector symbol.

    Parameters
    ----------
    name : str
    size : int, str or Symbol, optional
        Its length. Left open, the length comes from the data or from `start`.

    Returns
    -------
    MatrixSymbol
        A column, whose entries are `v[j]`.
    """
    return Vector(name, _length(size, open_size_names(name, 1)[0]), 1)


vector.__module__ = "symgd"  # for pickles


def matrix(name: str, rows: Any = None, cols: Any = None) -> Any:
    """Make a matrix symbol.

    Parameters
    ----------
    name : str
    rows, cols : int, str or Symbol, optional
        Its shape. Left open, a length comes from the data or from `start`.

    Returns
    -------
    MatrixSymbol
    """
    return sp.MatrixSymbol(name, *map(_length, (rows, cols), open_size_names(name, 2)))


def _column(value: Any) -> Any:
    """A vector in any of SymPy's spellings, as a column."""
    if isinstance(value, sp.IndexedBase):
        length = value.shape[0] if value.shape else _length(None, f"len({value.name})")
        i, j = sp.Dummy("i"), sp.Dummy("j")
        return sp.FunctionMatrix(length, 1, sp.Lambda((i, j), value[i]))
    if isinstance(value, list | tuple):
        return sp.ImmutableMatrix([_expression(item) for item in value])
    if not getattr(value, "is_Matrix", False) or 1 not in value.shape:
        raise SymgdError(f"{value!r} is not a vector. Make one with sg.vector(name).")
    return value if value.cols == 1 else value.T


def _expression(value: Any) -> Any:
    try:
        return sp.sympify(value, strict=True)
    except sp.SympifyError:
        raise SymgdError(
            f"{value!r} is not a SymPy expression. In text, call the builder by its name."
        ) from None


def _total(function: Any, values: Any) -> Any:
    """The sum of a function over all entries of an array."""
    values = values if getattr(values, "is_Matrix", False) else _column(values)
    if isinstance(values, sp.MatrixBase):
        return sp.Add(*(function(entry) for entry in values))
    at = [0 if length == 1 else sp.Dummy("i", integer=True) for length in values.shape]
    spans = [(i, 0, length - 1) for i, length in zip(at, values.shape, strict=True) if length != 1]
    entry = function(MatrixElement(values, *at))
    return sp.Sum(entry, *spans) if spans else entry


def _entrywise(function: Any, value: Any) -> Any:
    if getattr(value, "is_Matrix", False):
        entry = sp.Dummy("d", real=True)
        return value.applyfunc(sp.Lambda(entry, function(entry)))
    return function(_expression(value))


def dot(a: Any, b: Any) -> Any:
    """Return the dot product of two vectors, as a scalar expression.

    Parameters
    ----------
    a, b : SymPy vectors of one length

    Returns
    -------
    Expr
    """
    a, b = _column(a), _column(b)
    if sp.S(a.rows - b.rows).is_Integer and a.rows != b.rows:
        raise SymgdError(f"dot needs vectors of one length, not {a.rows} and {b.rows}.")
    if isinstance(a, sp.MatrixBase) and isinstance(b, sp.MatrixBase):
        return a.dot(b)
    return MatrixElement(sp.MatMul(a.T, b), 0, 0)


def sigmoid(x: Any) -> Any:
    """Return 1/(1 + exp(-x)).

    Parameters
    ----------
    x : Expr or matrix expression, taken entry by entry

    Returns
    -------
    Expr or matrix expression
    """
    return _entrywise(lambda s: 1 / (1 + sp.exp(-s)), x)


def softplus(x: Any) -> Any:
    """Return log(1 + exp(x)).

    Parameters
    ----------
    x : Expr or matrix expression, taken entry by entry

    Returns
    -------
    Expr or matrix expression
    """
    return _entrywise(lambda s: sp.log(1 + sp.exp(s)), x)


def normal_cdf(x: Any) -> Any:
    """Return the standard normal distribution function.

    Parameters
    ----------
    x : Expr or matrix expression, taken entry by entry

    Returns
    -------
    Expr or matrix expression
    """
    return _entrywise(lambda s: sp.erfc(-s / sp.sqrt(2), evaluate=False) / 2, x)


def logsumexp(values: Any, *more: Any) -> Any:
    """Return the logarithm of the sum of the exponentials.

    Parameters
    ----------
    values, *more : one vector or list, or several scalars

    Returns
    -------
    Expr
    """
    return sp.log(_total(sp.exp, [values, *more] if more else values))


def norm1(values: Any) -> Any:
    """Return the sum of the absolute values.

    Parameters
    ----------
    values : vector, matrix or list

    Returns
    -------
    Expr
    """
    return _total(lambda entry: sp.Abs(entry, evaluate=False), values)


class FindRoot(sp.Expr):
    """The value of a variable, between two limits, at which an expression is zero."""

    is_commutative = True

    @property
    def bound_symbols(self) -> list[Any]:
        """The variable."""
        return [self.args[1]]

    @property
    def free_symbols(self) -> set[Any]:
        """The symbols of the limits, and those of the expression but the variable."""
        body, variable, lo, hi = self.args
        return {*(body.free_symbols - {variable}), *lo.free_symbols, *hi.free_symbols}

    def _eval_subs(self, old: Any, new: Any) -> Any:
        if old != self.args[1]:
            return None
        return FindRoot(*self.args[:2], *(end.subs(old, new) for end in self.args[2:]))

    def _eval_derivative(self, symbol: Any) -> Any:
        body, variable = self.args[:2]
        if symbol == variable:
            return sp.S.Zero
        return (-body.diff(symbol) / body.diff(variable)).subs(variable, self)

    def _eval_evalf(self, prec: int) -> Any:
        body, variable, *ends = self.args
        if self.free_symbols:
            return None
        settings = {"solver": "bisect", "maxsteps": prec + 2000, "prec": int(prec * 0.302) + 1}
        return sp.nsolve(body, variable, ends, **settings)

    def _sympystr(self, printer: Any) -> str:
        return f"find_root({', '.join(map(printer._print, self.args))})"

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return find_root, self.args


def find_root(expr: Any, variable: Any, lo: Any, hi: Any) -> Any:
    """Make the value of a variable, between two limits, at which an expression is zero.

    Parameters
    ----------
    expr : SymPy expression
        Its sign must differ at the two limits.
    variable : Symbol
    lo, hi : number or SymPy expression

    Returns
    -------
    SymPy expression
    """
    if not isinstance(variable, sp.Symbol):
        raise SymgdError(f"The variable of find_root must be a Symbol, not {variable!r}.")
    return FindRoot(_expression(expr), variable, _expression(lo), _expression(hi))


find_root.__module__ = "symgd"  # for pickles


class Previous(sp.Expr):
    """A number on the row before, of (what is carried, its first value, any keys)."""

    is_commutative = True

    def _sympystr(self, printer: Any) -> str:
        carried, first, *keys = map(printer._print, self.args)
        by = f", by=[{', '.join(keys)}]" if keys else ""
        return f"prev({carried}, {first}{by})"

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return prev, (*self.args[:2], self.args[2:])


class PreviousMatrix(sp.MatrixExpr):
    """The same of a matrix."""

    _sympystr, __reduce_ex__ = Previous._sympystr, Previous.__reduce_ex__

    @property
    def shape(self) -> Any:
        """That of the first value."""
        return self.args[1].shape

    def _entry(self, i: Any, j: Any, **_: Any) -> Any:
        return MatrixElement(self, i, j)


def prev(expr: Any, first: Any, by: Any = None) -> Any:
    """Return an expression's value on the row before.

    Parameters
    ----------
    expr : Expr or matrix expression
        It may hold any step of ``where=``, even the one that this is part of.
    first : Expr, matrix expression or list
        The value on the first row, which also gives the shape.
    by : Symbol or list of them, optional
        The columns whose values tell the groups. A row then follows the last one of its own group.

    Returns
    -------
    Expr or matrix expression

    Examples
    --------
    >>> h, x, a = sp.symbols("h x a")
    >>> sp.Eq(h, a * prev(h, 0) + x)
    Eq(h, a*prev(h, 0) + x)
    """
    keys = [] if by is None else by if isinstance(by, list | tuple) else [by]
    expr, first = (
        _expression(sp.ImmutableMatrix(each) if isinstance(each, list | tuple) else each)
        for each in (expr, first)
    )
    if getattr(expr, "shape", ()) != getattr(first, "shape", ()):
        raise SymgdError(f"prev needs a first value of the shape of {expr}, and {first} is not.")
    return (PreviousMatrix if first.is_Matrix else Previous)(expr, first, *map(_expression, keys))


prev.__module__ = "symgd"  # for pickles
