"""0 and infinity in the data, limits where doubles give nothing, and singular matrices."""

import itertools

import interpreted
import mpmath
import numpy as np
import precise
import pytest
import sympy as sp
from exported import assert_agree
from numpy.testing import assert_allclose
from precise import derivatives, of_text
from sympy.combinatorics import Permutation

import symgd as sg
from symgd import limits
from symgd.checking.plain import Plain
from symgd.compiler.differentiate.held import with_held
from symgd.compiler.differentiate.terms import Calculus
from symgd.compiler.read.formula import Statement
from symgd.compiler.stabilise import stabilise

AT = {"a": 1.3, "b": 0.7, "c": 2.1}
# Parts that x = 0 holds at 0 or at infinity, and functions that are finite there.
ZEROS = ("a*x", "x/(a + b)", "(x/a)**b", "exp(b*log(x))", "exp(-a/x)", "sin(a*x)", "x*exp(b)")
INFINITIES = ("a/x", "b*(log(a) - log(x))", "(a/x)**b", "a - b*log(x)", "sqrt(a/x) + b")
OF_ZERO = ("sqrt({})", "({})**c", "({})**(1/3)", "exp(-c/({}))", "1/(1 + ({})**-c)")
OF_INFINITY = ("exp(-({}))", "c/(1 + {})", "erfc({})", "tanh({})", "1/(1 + exp({}))", "({})**-c")
AROUND = ("c*{} + a*b", "log(c + {})", "(a - {})**2", "exp(b*{})/c")


def held_formulas(count):
    pairs = [*itertools.product(OF_ZERO, ZEROS), *itertools.product(OF_INFINITY, INFINITIES)]
    rng = np.random.default_rng(0)
    for k in rng.permutation(len(pairs))[:count]:
        outer, inner = pairs[k]
        yield rng.choice(AROUND).format(f"({outer.format(inner)})"), outer, inner


def from_the_graph(text, at, data):
    """The value, gradient and Hessian that kernels and exports compute, with no high precision."""
    formula = Statement(text, list(at)).lower()
    (root,) = with_held(stabilise(formula.roots, set(at))[0][:1], list(at))
    calculus, run = Calculus(formula.params), Plain({**at, **data})
    gradient = run.dense(calculus.gradient(root), calculus.layout)
    hessian = run.dense(calculus.hessian(root, mirrored=False), calculus.layout, calculus.layout)
    return run(root), gradient, hessian


def assert_jets(got, expected):
    for actual, true in zip(got, expected, strict=True):
        assert_allclose(actual, true, rtol=1e-9, atol=1e-13)


def jet(f, *arguments):
    return f(*arguments), f.gradient(*arguments), f.hessian(*arguments)


@pytest.mark.parametrize(("text", "outer", "inner"), list(held_formulas(65)))
def test_what_a_zero_holds_constant_has_slope_zero(text, outer, inner):
    limit = "1" if "tanh" in outer else "0"
    expected = of_text(text.replace(outer.format(inner), limit), AT)
    assert_jets(from_the_graph(text + " + 0*a*b*c", AT, {"x": np.float64(0)}), expected)


def test_a_zero_dose_in_kernels_and_exports():
    text, rows = "(y - c/(1 + exp(b*(log(x) - log(a)))))**2", {"x": [0, 1.5], "y": [2.0, 1.0]}
    parts = of_text("(2 - c)**2", AT), of_text(text, AT, {"x": 1.5, "y": 1})
    expected = [first + second for first, second in zip(*parts, strict=True)]
    loss = sg.Loss(text, "a b c", reduction="sum")
    names = dict(zip(("value", "gradient", "hessian"), expected, strict=True))
    assert_agree(loss, AT, {name: np.array(column) for name, column in rows.items()}, names)
    bound = loss.bind(rows)
    assert_allclose(bound.hessian(AT), expected[2], rtol=1e-12)


def test_open_intervals_are_fitted_with_their_errors():
    lo, hi = np.array([0, 0, 1, 1, 2, 3, 3.0]), np.array([1, 1, 2, 2, 3, np.inf, np.inf])
    fit = sg.Likelihood("log(exp(-r*lo) - exp(-r*hi))", "r").fit({"lo": lo, "hi": hi}, [1])
    assert fit.converged  # a geometric distribution: 5 events and 10 survived steps
    assert_allclose([fit.x[0], fit.stderr["r"]], [np.log(1.5), 30**-0.5], rtol=1e-7)


def test_a_root_of_zero_is_fitted_alone_and_in_many_fits():
    t, model = np.arange(1.0, 8), sg.LeastSquares("y - sqrt(D*(t - 1))", "D")
    y = np.sqrt(np.outer([3, 5], t - 1))
    assert_allclose(model.fit({"t": t, "y": y[0]}, [1]).x, [3])
    assert_allclose(model.fit_many({"t": t, "y": y}, [1]).x, [[3], [5]])


def test_a_parameter_at_zero_keeps_its_infinite_slope():
    assert sg.compile("sqrt(D*(t - 1))", "D").gradient([0], {"t": 2}) == np.inf


@pytest.mark.parametrize(
    ("text", "at", "value", "gradient", "hessian"),
    [
        ("1/gamma(x)", -1, 0, -1, 2 * (1 - np.euler_gamma)),
        ("x**-3*exp(-x**-2) + x", 0, 0, 1, 0),
    ],
)
def test_what_doubles_cannot_give_is_computed_again(text, at, value, gradient, hessian):
    assert_jets(jet(sg.compile(text, "x"), [at]), (value, [gradient], [[hessian]]))


@pytest.mark.parametrize(
    ("text", "at"),
    [("x/abs(x) + y", [0, 1]), ("x*y/(x**2 + y**2)", [0, 0]), ("x**2/y", [0, 0])],
)
def test_no_limit_is_made_up(text, at):
    assert np.isnan(sg.compile(text, "x y")(at))


def test_only_so_many_rows_are_computed_again():
    loss = sg.Loss("a*exp(-a/t)/t + a", "a")
    assert loss.bind({"t": np.zeros(3)})([2.0]) == 2
    assert np.isnan(loss.bind({"t": np.zeros(limits.PRECISE_ROWS + 1)})([2.0]))


def cofactor_determinant(entries, n):
    return mpmath.fsum(
        Permutation(order).signature()
        * mpmath.fprod(entries[n * i + j] for i, j in enumerate(order))
        for order in itertools.permutations(range(n))
    )


@pytest.mark.parametrize(("n", "rank"), [(n, rank) for n in (1, 2, 3) for rank in range(n + 1)])
def test_the_hessian_of_a_determinant_at_every_rank(n, rank):
    rng, f = np.random.default_rng(rank), sg.compile("det(A)", "A[n,n]")
    for factors in (rng.normal(size=(2, n, rank)), rng.integers(-2, 3, (2, n, rank))):
        at = {"A": 1.0 * factors[0] @ factors[1].T}
        expected = derivatives(lambda entries: cofactor_determinant(entries, n), at["A"].ravel())
        assert_jets(jet(f, at), expected)


def test_the_hessian_of_a_nearly_singular_determinant_in_exports():
    expected = {"hessian": np.fliplr(np.diag([1.0, -1, -1, 1]))}
    assert_agree(sg.compile("det(A)", "A[2,2]"), {"A": [[0.1, 0.3], [0.3, 0.9]]}, {}, expected)


@pytest.mark.parametrize("a", [0, -1, -2.5, "a"])
@pytest.mark.parametrize("x", [1e-8, 0.3, 40.0])
def test_the_upper_gamma_of_a_shape_that_is_not_positive(a, x):
    text, at = f"uppergamma({a}, x)", {"x": x, "a": -1.25}
    exact = precise.of_text(text, at, digits=110)
    for found, wanted in zip(interpreted.derivatives(text, at), exact, strict=True):
        assert_allclose(found, wanted, rtol=1e-10)


@pytest.mark.parametrize(("n", "k"), [(-2, 3), (-1, 0), (-3, 12), (-2, -1), (3, 5), (-0.5, 2)])
def test_binomial_coefficients_are_sympys(n, k):
    found = sg.compile(f"x*binomial({n}, {k})", "x")([1])
    assert_allclose(found, float(sp.binomial(n, k)), rtol=1e-13)
