"""Integrals and roots, against closed forms and SciPy."""

import pickle

import mpmath as mp
import numpy as np
import pytest
import sympy as sp
from exported import assert_agree, kernel_results
from numpy.testing import assert_allclose
from scipy import integrate, optimize, special, stats

import symgd as sg

# The text, the same in closed form, and a point (a, b).
CLOSED = {
    "singular ends": ("integral(u**(a - 1)*(1 - u)**(b - 1), u, 0, 1)", mp.beta, (0.1, 0.2)),
    "a far scale": (
        "integral(u**(a - 1)*exp(-b*u), u, 0, inf)",
        lambda a, b: mp.gamma(a) / b**a,
        (30, 1e-6),
    ),
    "a narrow peak far out": (
        "integral(exp(-(log(u) - a)**2/(2*b**2)), u, 0, oo)",
        lambda a, b: mp.exp(a + b**2 / 2) * b * mp.sqrt(2 * mp.pi),
        (12, 0.01),
    ),
    "reversed limits": (
        "integral(cos(u), u, a, b**2)",
        lambda a, b: mp.sin(b**2) - mp.sin(a),
        (5, 1.2),
    ),
    "many waves": ("integral(cos(a*u), u, 0, b)", lambda a, b: mp.sin(a * b) / a, (50, 10)),
    "a moving kink": (
        "integral(max(a*exp(u) - b, 0)*exp(-u**2/2), u, -inf, inf)/sqrt(2*pi)",
        lambda a, b: a * mp.exp(0.5) * mp.ncdf(mp.log(a / b) + 1) - b * mp.ncdf(mp.log(a / b)),
        (1.1, 1.3),
    ),
    "two jumps at one place": (
        "integral((u < a) + 2*(u < b), u, 0, 2)**2",
        lambda a, b: (a + 2 * b) ** 2,
        (1, 1),
    ),
    "a jump at the limit": ("integral(b*u*(u < a), u, 0, a)", lambda a, b: b * a**2 / 2, (2, 3)),
    "a singular limit that moves": (
        "b*integral(1/sqrt(cos(u) - cos(a)), u, 0, a)",
        lambda a, b: b * mp.sqrt(2) * mp.ellipk(mp.sin(a / 2) ** 2),
        (1.1, 1.3),
    ),
    "a table": (
        "integral(interp(u, [0, 1, 3], [a, b, 0])**2, u, 0, 3)",
        lambda a, b: (a**2 + a * b + 3 * b**2) / 3,
        (0.5, 3),
    ),
    "a step that holds the variable": (
        "f = exp(-a*x); integral(f, x, 0, b)",
        lambda a, b: -mp.expm1(-a * b) / a,
        (0.5, 2),
    ),
    "a function whose variable is its caller's": (
        "F(x) = integral(a*u*x, u, 0, 1); integral(F(u), u, 0, b)",
        lambda a, b: a * b**2 / 4,
        (0.5, 2),
    ),
    "complex": (
        "abs(integral(exp(1j*a*u), u, 0, b))",
        lambda a, b: 2 * mp.sin(a * b / 2) / a,
        (0.5, 3),
    ),
    "an open bracket": (
        "find_root(u*exp(u) - a*b, u, -1, inf)",
        lambda a, b: mp.lambertw(a * b),
        (0.5, 3),
    ),
    "a tiny root": ("find_root(u**3 - a, u, -b, 10)*b", lambda a, b: b * mp.cbrt(a), (1e-30, 3)),
    "a quantile": (
        "find_root(integral(exp(-a*v), v, 0, u) - b, u, 0, 50)",
        lambda a, b: -mp.log(1 - a * b) / a,
        (0.5, 1.3),
    ),
    "a root in an integral": (
        "integral(find_root(v**2 - a*u, v, 0, 100), u, 1, b)",
        lambda a, b: 2 * mp.sqrt(a) * (b**1.5 - 1) / 3,
        (0.5, 3),
    ),
}


@pytest.mark.parametrize("name", CLOSED)
def test_value_gradient_and_hessian(name):
    text, exact, point = CLOSED[name]
    x, orders = np.array(point, float), [(0, 0), (1, 0), (0, 1), (2, 0), (1, 1), (0, 2)]
    with mp.workdps(40):  # in relative changes, so that the derivatives are of one size
        expected = [
            float(mp.diff(lambda r, s: exact(x[0] * (1 + r), x[1] * (1 + s)), (0, 0), order))
            for order in orders
        ]
    f = sg.compile(text, "a b")
    (value, gradient), hessian = f.value_and_gradient(x), f.hessian(x) * np.outer(x, x)
    actual = [value, *gradient * x, *hessian[np.triu_indices(2)]]
    assert_allclose(actual, expected, rtol=0, atol=1e-9 * np.abs(expected).max())


def test_arrays_of_parameters_inside_and_outside():
    rng = np.random.default_rng(0)
    X, w, c = rng.normal(size=(37, 2)), np.array([0.3, -0.2]), np.array([0.5, -1.0, 0.4])
    text = "integral(exp(u*dot(w, x))*sum(c[j]*u**j for j in range(3))**2, u, 0, 1)"
    f = sg.Loss(text, "w[2] c[3]", reduction="sum").bind({"x": X})
    u, weights = special.roots_sh_legendre(30)

    def gradient(p):  # by complex steps
        def total(q):
            return np.sum(np.exp(np.outer(X @ q[:2], u)) * np.polyval(q[:1:-1], u) ** 2 * weights)

        return np.array([total(p + 1e-30j * e).imag * 1e30 for e in np.eye(5)])

    p = np.r_[w, c]
    hessian = np.array([(gradient(p + e) - gradient(p - e)) / 2e-5 for e in 1e-5 * np.eye(5)])
    assert_allclose(f.gradient(p), gradient(p), rtol=1e-10)
    assert_allclose(f.hessian(p), hessian, rtol=1e-7)
    assert_allclose(f.hvp(p, p), hessian @ p, rtol=1e-7)


def test_limits_from_data_may_be_infinite_or_equal():
    lo = np.array([-np.inf, -1, 0.5, 2, -np.inf, 3] * 7)
    hi = np.array([0.3, 2, np.inf, 2, np.inf, -1] * 7)
    text = "integral(exp(-((u - m)/s)**2/2), u, lo, hi)/(s*sqrt(2*pi))"
    value, gradient = (
        sg.Loss(text, "m s", reduction="sum").bind({"lo": lo, "hi": hi}).value_and_gradient([1, 2])
    )
    normal = stats.norm(1, 2)
    assert_allclose(value, np.sum(normal.cdf(hi) - normal.cdf(lo)), rtol=1e-11)
    assert_allclose(gradient[0], np.sum(normal.pdf(lo) - normal.pdf(hi)), rtol=1e-10)


@pytest.fixture(scope="module")
def truncated():
    x = stats.truncexpon(4, scale=2.5).rvs(400, random_state=1)
    loss = sg.Likelihood("f = exp(-k*x); Z = integral(f, x, 0, 10); log(f/Z)", "k", accuracy=1e-10)
    return x, loss, loss.fit({"x": x})


def test_a_normalised_density_is_fitted(truncated):
    x, _, fit = truncated
    k = optimize.brentq(lambda k: 1 / k - 10 / np.expm1(10 * k) - x.mean(), 0.01, 5, xtol=1e-14)
    variance = 1 / k**2 - 100 * np.exp(10 * k) / np.expm1(10 * k) ** 2
    assert fit.converged
    assert_allclose(fit.x, k, rtol=1e-9)
    assert_allclose(fit.stderr["k"], (len(x) * variance) ** -0.5, rtol=1e-8)
    assert_allclose(fit.predict("Z", {}), -np.expm1(-10 * k) / k, rtol=1e-9)
    median = fit.estimate("find_root(integral(f, x, 0, m) - Z/2, m, 0, 10)")
    assert_allclose(median.value, stats.truncexpon(10 * k, scale=1 / k).median(), rtol=1e-8)


def test_an_integral_without_a_column_is_outside_the_pass(truncated):
    x, loss, _ = truncated
    loops = loss.bind({"x": x}).explain()
    assert loops.index("while") < (loops + "for each block").index("for each block")


def test_accuracy_is_kept_by_pickles_and_checked(truncated):
    assert pickle.loads(pickle.dumps(truncated[1])).statement.accuracy == 1e-10
    with pytest.raises(sg.SymgdError, match="accuracy must be a number from"):
        sg.compile("a", "a", accuracy=0)


def test_many_fits_of_an_implicit_model():
    t, k = np.linspace(0.1, 5, 20), np.array([0.5, 1.0, 2.0])
    y = special.lambertw(np.exp(1 - np.outer(k, t))).real  # Michaelis-Menten decay
    loss = sg.LeastSquares("y ~ find_root(log(u) + u - 1 + k*t, u, 0, 1)", "k")
    fits = loss.fit_many({"y": y, "t": np.tile(t, (3, 1))}, start={"k": 1.3})
    assert_allclose(fits.x[:, 0], k, rtol=1e-9)


def test_sympy_forms():
    a, b, u, v = sp.symbols("a b u v")
    area = sp.Integral(sp.exp(-a * u * v), (v, 0, u), (u, 0, b))
    expected = integrate.dblquad(lambda v, u: np.exp(-u * v / 2), 0, 2, 0, lambda u: u)[0]
    assert_allclose(sg.compile(area, [a, b])([0.5, 2]), expected, rtol=1e-9)
    root = pickle.loads(pickle.dumps(sg.find_root(u**2 - a, u, 0, 10)))
    assert_allclose(sg.compile(root, [a]).gradient([4.0]), [0.25], rtol=1e-15)
    assert float(sg.gradient(root, [a])[0].subs(a, 4).evalf()) == pytest.approx(0.25)
    slopes = sg.gradient(sp.Integral(sp.exp(-a * u**2), (u, 0, b)), [a, b])
    assert slopes[1] == sp.exp(-a * b**2)
    moment = integrate.quad(lambda u: -(u**2) * np.exp(-(u**2)), 0, 2)[0]
    assert float(slopes[0].subs({a: 1, b: 2}).evalf()) == pytest.approx(moment)


def test_exports_agree_or_refuse():
    text = "(y - integral(exp(-a*u**2), u, 0, t) - find_root(v**3 + v - b*t, v, -9, 9))**2"
    data = {"t": np.linspace(0.1, 3, 5), "y": np.ones(5)}
    f = sg.Loss(text, "a b").bind(data)
    at = {"a": 0.7, "b": 1.2}
    assert_agree(f, at, data, kernel_results(f, at), ("c", "numba"))
    with pytest.raises(sg.SymgdError, match="'c' or 'numba'"):
        f.source("numpy")


def test_check_passes_right_derivatives_and_fails_wrong_ones():
    text = "integral(exp(-a*u), u, 0, b) + find_root(v**3 + v - a, v, -50, 50)"
    assert sg.check(text, "a b").ok
    wrong = ["integral(u*exp(-a*u), u, 0, b)", "exp(-a*b)"]
    assert not sg.check(text, "a b", gradient=wrong).ok


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("integral(a/u, u, 0, 1)", "does not converge between 0 and 1"),
        ("integral(exp(a*u)/exp(u/2)**2, u, 0, inf)", "does not converge between 0 and inf"),
        ("integral(sin(a*u), u, 0, inf)", "does not converge"),
        ("integral(sqrt(u - a), u, 0, 2)", "is not finite at u = 0.5"),
        ("find_root(u**2 + a, u, -1, 2)", "no change of sign: it is 2 at -1 and 5 at 2"),
        ("find_root(tan(a*u), u, 1, 2)", "at a jump, a pole"),
        ("integral(a, u, 0)", r"takes \(expression, variable, lower limit, upper limit\)"),
        ("find_root(a, u, 0, 1)", "does not depend on u"),
        ("w[3]; integral(a*w[floor(u)], u, 0, 3)", "is indexed by the variable"),
    ],
)
def test_failures_are_named(text, message):
    with pytest.raises(sg.SymgdError, match=message):
        sg.compile(text, "a")([1.0])


def test_a_jump_whose_place_has_no_formula_is_refused():
    with pytest.raises(sg.SymgdError, match="Split the integral there"):
        sg.compile("integral(u + sin(u) < a, u, 0, 2)", "a").gradient([1.0])


def test_a_bad_bracket_is_named_with_its_row():
    data = {"t": np.array([1.0, 2, 30, 3]), "y": np.ones(4)}
    loss = sg.LeastSquares("y ~ find_root(u**2 - a*t, u, 0, 5)", "a")
    with pytest.raises(sg.SymgdError, match=r"in row 2: find_root.* has no change of sign"):
        loss.fit(data, start={"a": 1})
    with pytest.raises(sg.SymgdError, match=r"in row 2: find_root.* has no change of sign"):
        loss.bind(data)([1.0])


def test_the_new_words_are_still_names():
    data = {"inf": 2.0, "integral": 3.0, "u": 5.0}
    assert sg.compile("a*inf + integral + u + integral(2*u, u, 0, 1)", "a")([1.0], data) == (
        pytest.approx(11)
    )


def test_an_explained_derivative_can_be_typed_back_in():
    f = sg.compile("find_root(u**3 + u - a, u, 0, 5) + integral(exp(-a*u**2), u, 0, 1)", "a")
    slope = f.explain().partition("df/da = ")[2].splitlines()[0]
    assert sg.compile(slope, "a")([2.0]) == pytest.approx(f.gradient([2.0])[0])
