"""A fit says "converged" at a minimum, and nowhere else."""

import collections

import numpy as np
import pytest
from planted import outcome
from scipy import optimize, stats

import symgd as sg

pytestmark = pytest.mark.filterwarnings("ignore::symgd.ConvergenceWarning")
POISSON = sg.Likelihood("y*a[g] - exp(a[g])", "a")


def test_no_planted_problem_is_falsely_converged():
    tally = collections.Counter(map(outcome, [*range(200), 491, 751, 949]))
    assert tally["false"] == 0
    assert tally["missed"] <= tally["found"] / 50
    assert min(tally["found"], tally["declined"]) > 60


@pytest.mark.parametrize("origin", [-1000, 0, 300])
@pytest.mark.parametrize("gap", [-15, 12, 20])
@pytest.mark.parametrize("pull", [1700, -5000, 30000])
def test_a_narrow_well_beside_the_start_is_found_from_afar(origin, gap, pull):
    """The first step takes a and b far away together, to where the well has underflowed."""
    f = sg.compile(f"(a + b - {origin} - {pull})^2 - exp(-(a - {origin} - {gap})^2)", "a b")
    fit = f.minimize([origin, 0])
    assert fit.converged
    np.testing.assert_allclose(fit.x, [origin + gap, pull - gap], rtol=1e-6)


@pytest.mark.parametrize("seed", [2801, 3090, 5481, 6798])
def test_a_runaway_that_has_crossed_zero_is_not_taken_for_a_free_scale(seed):
    assert outcome(seed) == "declined"


@pytest.mark.parametrize("seed", range(12))
def test_a_free_scale_converges_however_much_it_shrinks(seed):
    rng = np.random.default_rng(seed)
    x, direction = rng.normal(size=(40, 3)), np.array([0.6, 0, -0.8])
    model = sg.Loss("(y - dot(w, x)/norm(w))^2", "w")
    data = {"x": x, "y": x @ direction + rng.normal(0, 0.05, 40)}
    fit = model.fit(data, rng.normal(size=3) / 10)
    assert fit.converged
    assert "not identifiable" in fit.message
    np.testing.assert_allclose(fit.x / np.linalg.norm(fit.x), direction, atol=0.03)


def test_the_parameter_that_runs_away_is_named():
    fit = POISSON.fit({"y": [2, 3, 0, 0, 4], "g": [0, 0, 1, 1, 2]})
    assert fit.status == "no minimum"
    assert "gone furthest is 'a[1]'" in fit.message


def test_parameters_that_run_away_together_are_brought_back():
    x = np.linspace(1, 10, 30)
    y = 500 - 40 * x**-1.5 + np.random.default_rng(0).normal(0, 0.3, 30)
    expected = optimize.curve_fit(lambda x, c, a, b: c + a * x**b, x, y, [500, -40, -1.5])[0]
    fit = sg.LeastSquares("y - c - a*x^b", "c a b").fit({"x": x, "y": y}, [1, 1, 1])
    assert fit.converged
    np.testing.assert_allclose(fit.x, expected, rtol=1e-5)


@pytest.mark.parametrize("formula", ["y - a*b*x", "y - exp(a + b)*x", "y - a*exp(b)*x"])
def test_a_level_valley_is_converged_and_named(formula):
    data = {"x": [1.0, 2, 3, 4], "y": [2.1, 3.9, 6.2, 7.9]}
    model = sg.LeastSquares(formula, "a b")
    fit = model.fit(data, [1, 1])
    assert fit.converged
    assert "not identifiable" in fit.message


@pytest.mark.parametrize("method", ["auto", "newton", "lbfgs"])
def test_a_separated_dummy_has_no_minimum(method):
    rng = np.random.default_rng(1)
    x, y = np.c_[np.ones(50), rng.normal(size=50), np.arange(50) < 3], rng.integers(2, size=50)
    y[:3] = 1
    model = sg.Likelihood("s = dot(w, x); y*s - log(1 + exp(s))", "w")
    assert model.fit({"x": x, "y": y}, method=method).status == "no minimum"


@pytest.mark.parametrize("groups", [12, 1200])
def test_one_empty_poisson_group_has_no_minimum(groups):
    g = np.repeat(np.arange(groups), 3)
    y = 1.0 + np.random.default_rng(0).poisson(4, len(g))
    fit = POISSON.fit({"g": g, "y": y})
    assert fit.converged
    np.testing.assert_allclose(np.exp(fit.x), y.reshape(-1, 3).mean(axis=1), rtol=1e-5)
    assert POISSON.fit({"g": g, "y": y * (g != 7)}).status == "no minimum"


def test_students_t_on_light_tails_is_not_converged():
    model = sg.Likelihood(
        "n = exp(u); loggamma((n + 1)/2) - loggamma(n/2) - u/2 - (n + 1)/2*log(1 + y^2/n)", "u"
    )
    assert not model.fit({"y": np.linspace(-1, 1, 40)}, [1]).converged


def test_a_zero_slope_on_a_bound_is_not_held_by_it():
    model = sg.Likelihood("v = 1 + tau**2; -(log(v) + y**2/v)/2", "tau")
    wide, narrow = ({"y": np.array([-3, -2, 2, 3]) * scale} for scale in (0.5, 0.1))
    for start in (0, 2):
        fits = [model.fit(data, [start], bounds={"tau": (0, None)}) for data in (wide, narrow)]
        assert all(fit.converged for fit in fits)
        np.testing.assert_allclose([fit.x[0] for fit in fits], [0.625**0.5, 0], atol=1e-6)


def test_a_maximum_is_seen_past_a_thousand_parameters():
    wells = sg.compile("sum((w**2 - 1)**2)", "w")
    assert wells.minimize(np.zeros(1100), method="lbfgs").critical_point == "maximum"
    assert wells.minimize(np.r_[0, np.ones(1100)], method="lbfgs").status == "saddle"
    fit = wells.minimize(np.zeros(1100))
    assert (fit.status, fit.critical_point) == ("converged", "minimum")
    np.testing.assert_allclose(abs(fit.x), 1, rtol=1e-6)


@pytest.mark.parametrize("formula", ["-exp(-(a - 50)^2) + b^2", "(a + b)^2 - exp(-(a - b - 30)^2)"])
def test_a_start_on_a_plateau_is_not_converged_there(formula):
    well = sg.compile(formula, "a b")
    assert well.minimize([0, 0], method="newton").status in ("plateau", "saddle")
    fit = well.minimize([0, 0])
    assert (fit.status, fit.loss) == ("converged", pytest.approx(-1))


def test_several_starts_prefer_a_minimum_to_a_spike():
    y = np.add.outer([-2, 2], stats.norm.ppf(np.linspace(0.05, 0.95, 15))).ravel()
    mixture = sg.Likelihood("log(exp(-((y - a)/s)^2/2)/s + exp(-((y - b)/t)^2/2)/t)", "a s b t")
    fit = mixture.fit({"y": y}, starts=[[y[0], 1e-3, 0, 2], [-2, 1, 2, 1]])
    assert fit.converged
    np.testing.assert_allclose(fit.x[[0, 2]], [-2, 2], atol=0.05)


@pytest.mark.parametrize("huge", [1e9, 1e15, -1e30])
def test_one_huge_value_leaves_the_median(huge):
    y = [1, 2, 3, 10, huge]
    fit = sg.Loss("abs(y - m)", "m").fit({"y": y})
    assert (fit.status, fit.x[0]) == ("converged", pytest.approx(np.median(y)))


def test_the_group_lasso_zeroes_a_group():
    # With an orthonormal design, each group's estimate is shrunk along itself.
    y = np.array([3.0, 4, 0.1, -0.2])
    model = sg.Loss(
        "(y - dot(u, p) - dot(v, q))^2", "u v", penalty="sqrt(dot(u, u))/2 + sqrt(dot(v, v))/2"
    )
    fit = model.fit({"p": np.eye(4)[:, :2], "q": np.eye(4)[:, 2:], "y": y})
    assert fit.converged
    np.testing.assert_allclose(fit.x, [2.4, 3.2, 0, 0], rtol=1e-6)


@pytest.mark.parametrize("start", [0, 0.3, 1, -5])
def test_the_lesser_of_two_bowls_is_minimised(start):
    fit = sg.compile("min((x - 1)**2, (x + 1)**2)", "x").minimize([start])
    assert (fit.status, abs(fit.x[0])) == ("converged", pytest.approx(1))


def test_an_ill_conditioned_minimum_is_converged_among_many():
    t = np.arange(1990.0, 2021)
    cubic = sg.LeastSquares("y - a - b*t - c*t**2 - d*t**3", "a b c d")
    fits = cubic.fit_many({"t": t, "y": np.random.default_rng(0).normal(size=(3, len(t)))})
    assert list(fits.status) == ["converged"] * 3


@pytest.mark.parametrize("method", ["lm", sg.Newton(matrix_free=False)])
def test_a_matrix_too_large_to_factor_is_refused(method):
    data = {"x": np.ones((2, 20_000)), "y": np.ones(2)}
    with pytest.raises(sg.SymgdError, match="5,000 parameters, not 20,000"):
        sg.LeastSquares("y - dot(w, x)", "w").fit(data, method=method)


def test_wide_rounding_does_not_lead_a_broken_line_astray():
    x = np.linspace(700, 1100, 25)
    y = 1 + 2e-4 * (x - 910) + 3e-4 * np.maximum(x - 910, 0)
    model = sg.LeastSquares("y - h - (p if x < b else q)*(x - b)", "b h p q")
    fit = model.fit({"x": x, "y": y}, [860, 1.1, 0, 1e-3])
    assert fit.converged
    np.testing.assert_allclose(fit.x, [910, 1, 2e-4, 5e-4], rtol=1e-6)


def test_a_ridge_proves_a_minimum_only_where_the_rows_are_convex(monkeypatch):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(40, 600)), np.arange(40) % 2
    entropy = "p = sigmoid(b + dot(w, x)); -y*log(p) - (1 - y)*log(1 - p)"
    logistic = sg.Loss(entropy, "w b", "dot(w, w)/10")
    assert not logistic.fit({"x": x, "y": 1 + 0 * y}).converged  # the intercept runs away
    wells = sg.Loss("(dot(w, x)^2 - 1)^2", "w", "dot(w, w)/10")
    assert wells.fit({"x": x}, np.zeros(600), method="lbfgs").status == "saddle"
    monkeypatch.delattr("symgd.fitting.site.Site.about")
    assert logistic.fit({"x": x, "y": y}).critical_point == "minimum"


def test_an_exact_fit_with_a_spare_term_is_no_saddle():
    x = np.linspace(1, 20, 25)
    model = sg.LeastSquares("y - a*exp(-k*x) - b*exp(-l*x)", "a k b l")
    fit = model.fit({"x": x, "y": 3 * np.exp(-0.3 * x)}, [1, 0.1, 1, 1])
    assert fit.loss < 1e-25
    assert fit.status not in ("saddle", "maximum")
