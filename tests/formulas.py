"""Hypothesis strategies for formulas, each with a point at which it is smooth and moderate."""

from dataclasses import dataclass, field

import numpy as np
import sympy as sp
from hypothesis import strategies as st

a, b, c, t = sp.symbols("a b c t", real=True)
n, m = sp.symbols("n m", integer=True, positive=True)
i, j = sp.symbols("i j", integer=True)
w, v, u = (sp.IndexedBase(name, shape=(n,)) for name in "wvu")
g = sp.IndexedBase("g", shape=(n,))
M = sp.IndexedBase("M", shape=(n, n))
x, p = (sp.MatrixSymbol(name, n, 1) for name in "xp")
y = sp.MatrixSymbol("y", m, 1)
A, B = (sp.MatrixSymbol(name, n, n) for name in "AB")
X = sp.MatrixSymbol("X", m, n)


@dataclass
class Case:
    """A formula, its parameters, and by name their values and those of the other symbols."""

    formula: object
    wrt: list
    at: dict = field(repr=False)
    data: dict = field(repr=False)


def case(formula, wrt, seed=0, sizes=None):
    """Draw values for a formula. `g` holds indices, and square matrices are well conditioned."""
    rng, sizes = np.random.default_rng(seed), sizes or {n: 3, m: 2}
    parts = formula if isinstance(formula, list) else [formula]
    arrays = {s for part in parts for s in part.atoms(sp.IndexedBase, sp.MatrixSymbol)}
    symbols = {s for part in parts for s in part.free_symbols if isinstance(s, sp.Symbol)}
    values = {}
    for symbol in sorted(
        [*(symbols - {*sizes}), *arrays, *wrt], key=lambda s: (s.name, s.is_Symbol)
    ):
        shape = [int(sp.S(k).subs(sizes)) for k in getattr(symbol, "shape", ()) if k != 1]
        value = rng.uniform(0.2, 1, shape) * rng.choice([-1, 1], shape)
        if symbol == g:
            value = rng.integers(shape[0], size=shape)
        elif len(shape) == 2 and symbol.shape[0] == symbol.shape[1]:
            value = value / 2 + 1.5 * np.eye(shape[0])
        values.setdefault(symbol.name, value[()])
    at = {symbol.name: values.pop(symbol.name) for symbol in wrt}
    return Case(formula, list(wrt), at, values | {size.name: k for size, k in sizes.items()})


_THIRD = sp.Rational(1, 3)
# Each is defined for all real operands, grows slowly, and has no kink at a simple number.
UNARY = [
    sp.sin,
    sp.cos,
    sp.tanh,
    sp.atan,
    sp.erf,
    sp.asinh,
    lambda z: -z,
    lambda z: z**2,
    lambda z: z / 3 + 1,
    lambda z: sp.exp(sp.sin(z)),
    lambda z: sp.exp(-(z**2)),
    lambda z: sp.log(1 + z**2),
    lambda z: sp.sqrt(2 + z**2),
    lambda z: sp.log(1 + sp.exp(z)),
    lambda z: 1 / (1 + sp.exp(-z)),
    lambda z: sp.log(1 - 1 / (1 + sp.exp(-z))),
    lambda z: sp.loggamma(1 + z**2, evaluate=False),
    lambda z: sp.Abs(z - _THIRD / 7, evaluate=False),
    lambda z: sp.Max(z, _THIRD / 11, evaluate=False),
]
BINARY = [
    lambda s, z: s + z,
    lambda s, z: s - z,
    lambda s, z: s * z,
    lambda s, z: s * z,
    lambda s, z: s / (2 + z**2),
    lambda s, z: (2 + sp.sin(s)) ** sp.cos(z),
    lambda s, z: sp.log(sp.exp(s) + sp.exp(z)),
    lambda s, z: sp.Min(s, z + _THIRD / 13, evaluate=False),
]
_BRANCH = [lambda s, z: sp.Piecewise((sp.log(t**2 + s**2), t > 0), (z, True))]


def expressions(leaves, size=5, binary=BINARY):
    """Functions of the leaves, with at most `size` of them."""

    def grow(parts):
        return st.one_of(
            st.builds(lambda f, z: f(z), st.sampled_from(UNARY), parts),
            st.builds(lambda f, s, z: f(s, z), st.sampled_from(binary), parts, parts),
        )

    return grow(st.recursive(leaves, grow, max_leaves=size))


def _of(*options):
    return st.sampled_from(options)


def _cases(formulas, *choices):
    return st.builds(case, formulas, _of(*choices), st.integers(0, 1000))


def _sums(leaves, *limits, size=3):
    """Sums, and now and then products of terms near 1."""
    reductions = _of(
        lambda z: sp.Sum(z, *limits),
        lambda z: sp.Sum(z, *limits),
        lambda z: sp.Product(1 + sp.sin(z) / 2, *limits),
    )
    return st.builds(lambda f, z: f(z), reductions, expressions(leaves, size))


def scalar_cases():
    """Formulas in scalars, alone or in a list."""
    formulas = expressions(_of(a, b, c, t), 6, BINARY + _BRANCH)
    return _cases(formulas | st.lists(formulas, min_size=2, max_size=3), [a, b, c], [b, a], [a])


def indexed_cases():
    """Plain, shifted, nested and triangular sums and products, and indices from data."""
    whole = (i, 0, n - 1)
    inner = _sums(_of(w[j], w[i], v[j], M[i, j], M[j, i]), (j, 0, n - 1), size=2)
    triangle = _sums(_of(w[j], w[i], v[i - j]), (j, 0, i), size=2)
    sums = st.one_of(
        _sums(_of(w[i], v[i], u[i], a, w[0], w[n - 1 - i], M[i, i]), whole),
        _sums(_of(w[i + 1], w[i], w[i - 1], v[i], a), (i, 1, n - 2)),
        _sums(_of(w[i + 1], w[i], v[i + 1]), (i, 0, n - 2)),
        _sums(_of(w[g[i]], w[i], u[i], a), whole),
        _sums(inner | _of(w[i]), whole, size=1),
        _sums(_of(w[i], w[j], v[j]), (j, i + 1, n - 1), (i, 0, n - 2), size=2),
        st.builds(lambda z: sp.Sum(sp.sin(z) * w[i], whole), triangle),
    )
    return _cases(sums | expressions(sums | _of(a, w[1]), 2), [w], [w, a], [v, w])


def _entrywise(f, matrix):
    entry = sp.Dummy("d", real=True)
    return matrix.applyfunc(sp.Lambda(entry, f(entry)))


def matrix_cases():
    """Products, element-wise functions, traces, inverses and determinants."""
    functions = _of(sp.tanh, sp.sin, lambda z: z**2, lambda z: 1 / (1 + sp.exp(-z)))
    regular = _of(A, A.T, A + B, A * B, A.T * A, A + x * x.T, A + a**2 * sp.Identity(n))
    squares = st.one_of(
        regular,
        regular.map(sp.Inverse),
        _of(B, X.T * X, x * p.T, sp.DiagMatrix(x), sp.HadamardProduct(A, B)),
        st.builds(_entrywise, functions, regular),
    )
    vectors = st.recursive(
        _of(x, x, p, X.T * y, X.T * (X * x - y)),
        lambda parts: st.one_of(
            st.builds(lambda s, z: s * z, squares, parts),
            st.builds(lambda s, z: s - 2 * a * z, parts, parts),
            st.builds(sp.HadamardProduct, parts, parts),
            st.builds(_entrywise, functions, parts),
        ),
        max_leaves=3,
    )
    element = sp.matrices.expressions.matexpr.MatrixElement
    scalars = st.one_of(
        st.builds(lambda s, z: element(s.T * z, 0, 0), vectors, vectors),
        st.builds(lambda s, z: sp.Trace(s * z), squares, squares),
        regular.map(lambda s: sp.log(sp.Determinant(s))),
        regular.map(sp.Determinant),
    )
    damped = scalars.map(lambda z: sp.asinh(z / 3))
    return _cases(scalars | expressions(damped, 1) | vectors, [x], [A], [x, a], [x, p])
