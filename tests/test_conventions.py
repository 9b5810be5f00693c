"""Values are SymPy's, wherever SymPy gives a real one."""

import numpy as np
import pytest
import sympy as sp
from exported import python_module
from numpy.testing import assert_allclose

import symgd as sg

i, j, k, n = sp.symbols("i j k n", integer=True)
x, v = sp.Symbol("x"), sp.IndexedBase("v")
ENTRIES = [0.5, 1.25, -2.0, 1.5, 0.75]


def test_acot_at_and_beside_zero():
    f = sg.compile("acot(x)", "x")
    for at, value in [(0.0, np.pi / 2), (-0.0, np.pi / 2), (-1e-200, -np.pi / 2)]:
        assert (f([at]), f.gradient([at]), f.hessian([at])) == pytest.approx((value, -1, 0))


def unrolled(expr):
    """A sum or product, written out term by term by the convention that SymPy documents."""
    if not isinstance(expr, sp.Sum | sp.Product):
        return expr.func(*map(unrolled, expr.args)) if expr.has(sp.Sum, sp.Product) else expr
    *inner, (index, first, last) = expr.limits
    term = expr.func(expr.function, *inner) if inner else expr.function
    between = range(first, last + 1) if first <= last else range(last + 1, first)
    parts, side = [unrolled(term.subs(index, m)) for m in between], 1 if first <= last else -1
    return side * sp.Add(*parts) if isinstance(expr, sp.Sum) else sp.Mul(*parts) ** side


@pytest.mark.parametrize(
    "expr",
    [
        sp.Sum(v[i] ** 2, (i, 4, 0)) + sp.Product(v[i], (i, 4, 1)) + sp.Sum(v[0], (i, 5, 1)),
        sp.Sum(v[i] * v[j], (j, 2, i), (i, 0, n - 1)),
        sp.Sum(sp.Product(v[j] + i, (j, i, 1)), (i, 0, n - 1)),
        sp.Sum(v[i], (j, 3, i), (i, 0, n - 1)),
        sp.Sum(v[i] * v[j] * v[k], (k, 1, j), (j, 3, i), (i, 0, n - 1)),
        sp.Sum(sp.Product(v[i] * v[k], (k, 0, j)), (j, 1, i), (i, 0, n - 2)),
    ],
    ids=str,
)
def test_limits_of_sums_and_products_in_the_numpy_export(expr):
    written, entries = unrolled(expr.subs(n, 5)), {v[m]: e for m, e in enumerate(ENTRIES)}
    module = python_module(sg.compile(expr, "v[n]" if expr.has(n) else "v[5]").source("numpy"))
    assert_allclose(module.value(ENTRIES), float(written.subs(entries)), rtol=1e-13)
    slopes = [float(written.diff(entry).subs(entries)) for entry in entries]
    assert_allclose(module.gradient(ENTRIES), slopes, rtol=1e-13)


def test_reversed_limits_in_a_kernel():
    assert sp.Sum(j, (j, 3, 0)).doit() == -3
    f = sg.compile(sp.Sum(x * j, (j, 3, i), (i, 0, n - 1)), x)
    assert [f([1], {"n": count}) for count in (3, 4, 5)] == [-5, -2, 5]


@pytest.mark.parametrize("wrt", ["v[n]", "v[5]", v])
def test_reversed_limits_give_nothing_where_their_entries_do_not_exist(wrt):
    pairs = sp.Sum(v[i] * v[j], (j, i + 2, n - 1), (i, 0, n - 1))
    f = sg.compile(pairs + sp.Sum(v[i] * v[j], (j, 0, i - 2), (i, 0, n - 1)), wrt)
    assert f({"v": ENTRIES}, {"n": 5}) == 2 * np.triu(np.outer(ENTRIES, ENTRIES), 2).sum()
