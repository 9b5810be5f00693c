"""`y ~ model` and `y ~ density(...)`."""

import pickle

import numpy as np
import pytest
from scipy import stats

import symgd as sg

# The parameters, SciPy's distribution, and true values: one ordinary set, and one far from 1.
FAMILIES = {
    "normal": ("m, s", stats.norm, (2, 0.5), (1e6, 1e-3)),
    "lognormal": ("m, s", lambda m, s: stats.lognorm(s, scale=np.exp(m)), (1, 0.5), (-20, 5)),
    "student_t": ("nu, m, s", stats.t, (4, 1, 2), (1, -50, 0.01)),
    "exponential": ("r", lambda r: stats.expon(scale=1 / r), (2,), (1e-8,)),
    "gamma": ("a, r", lambda a, r: stats.gamma(a, scale=1 / r), (2, 3), (0.1, 1e5)),
    "beta": ("a, b", stats.beta, (2, 5), (500, 3000)),
    "weibull": ("k, s", lambda k, s: stats.weibull_min(k, scale=s), (1.5, 2), (20, 1e4)),
    "bernoulli": ("p", stats.bernoulli, (0.3,), (0.9813,)),
    "binomial": ("2000, p", lambda p: stats.binom(2000, p), (0.3,), (1e-3,)),
    "poisson": ("m", stats.poisson, (3,), (1e4,)),
    "negative_binomial": ("m, k", lambda m, k: stats.nbinom(k, k / (k + m)), (3, 2), (1e4, 0.5)),
}
TAILS = {"beta": [1e-300, 1 - 1e-16], "bernoulli": [0, 1], "binomial": [0, 2000]}
TAILS |= dict.fromkeys(("normal", "student_t"), (-1e100, 1e8))
TAILS |= dict.fromkeys(("poisson", "negative_binomial"), (0, 1e6))
T = np.linspace(0, 4, 20)
DECAY = {"t": T, "y": 3 * np.exp(-0.7 * T) + 0.01 * np.cos(9 * T)}


def likelihood(name):
    operands = FAMILIES[name][0]
    return sg.Likelihood(f"y ~ {name}({operands})", operands.removeprefix("2000,"))


def log_density(distribution, y):
    return (distribution.logpmf if hasattr(distribution.dist, "pmf") else distribution.logpdf)(y)


@pytest.mark.parametrize("name", FAMILIES)
def test_a_density_matches_scipy_into_its_tails(name):
    loss, (_, family, *truths) = likelihood(name), FAMILIES[name]
    for truth in truths:
        for y in [*family(*truth).rvs(3, random_state=0), *TAILS.get(name, [1e-100, 1e9])]:
            expected = log_density(family(*truth), y)
            found = -loss.bind({"y": [y]})(np.array(truth, float))
            assert found == pytest.approx(expected, rel=1e-11, abs=1e-10)


@pytest.mark.parametrize("name", FAMILIES)
def test_a_density_fits_its_own_samples_unaided(name):
    loss, (_, family, *truths) = likelihood(name), FAMILIES[name]
    for truth in truths:
        y = family(*truth).rvs(2000, random_state=1)
        fit = loss.fit({"y": y})
        assert fit.converged
        assert fit.loss <= -log_density(family(*truth), y).mean()
        assert np.all(abs(fit.x - truth) < 4 * np.array(list(fit.stderr.values())))


@pytest.mark.parametrize(
    ("model", "y", "expected"),
    [
        ("bernoulli(sigmoid(s))", 0, (-800, -1)),
        ("binomial(3, sigmoid(-s))", 3, (-2400, -3)),
        ("poisson(exp(-s))", 2, (-1600 - np.log(2), -2)),
        ("negative_binomial(exp(s), 1)", 0, (-800, -1)),
        ("negative_binomial(exp(-s), 1)", 2, (-1600, -2)),
        ("exponential(exp(-s))", 2, (-800, -1)),
        ("normal(0, exp(s))", 2, (-800 - np.log(2 * np.pi) / 2, -1)),
    ],
)
def test_a_link_does_not_overflow(model, y, expected):
    value, (slope,) = sg.compile(f"y ~ {model}", "s").value_and_gradient([800.0], {"y": y})
    assert (value, slope) == pytest.approx(expected, rel=1e-14)


def test_a_model_is_its_residual():
    loss = sg.LeastSquares("e = exp(-k*t)\n(y) ~ (a*e) # a ~ b", "a k")
    relation, fit = loss.statement.relation, loss.fit(DECAY, [1, 1])
    assert (relation.response, relation.model, relation.density) == ("(y)", "(a*e)", None)
    assert np.array_equal(fit.x, sg.LeastSquares("y - a*exp(-k*t)", "a k").fit(DECAY, [1, 1]).x)
    assert fit.predict(relation.model, {"t": T}) == pytest.approx(fit.x[0] * np.exp(-fit.x[1] * T))


@pytest.mark.parametrize("model", ["a*exp(-k*t)", "a + k*t", "a/k*t", "1 - exp(-a*t) + sin(k*t)"])
def test_a_model_with_no_response_warns(model):
    with pytest.raises(sg.ConvergenceWarning, match=r"'a'.* no response.*y ~"):
        sg.LeastSquares(model, "a k").fit(DECAY)
    with pytest.raises(sg.ConvergenceWarning, match="no response"):
        sg.LeastSquares(model, "a k").fit_many(DECAY, by=T > 2)


def test_an_implicit_residual_does_not_warn():
    line = {"t": T, "y": 1 + 2 * T}
    fit = sg.LeastSquares("a*y + b*t + c", "a b c").fit(line, fixed={"a": 1})
    assert fit.x == pytest.approx([1, -2, -1])
    assert sg.LeastSquares("y*exp(k*t) - a", "a k").fit(DECAY, [3, 0.7]).converged


def test_the_names_of_densities_mean_what_they_did():
    assert sg.compile("~(normal > 0) + poisson*x", "x")([2.0], {"normal": -1, "poisson": 3}) == 7
    curve = sg.LeastSquares("y ~ beta(a, t) + 0", "a").bind({"y": [0.0], "t": [2.0]})
    same = sg.LeastSquares("y ~ beta(a, t)", "a").bind({"y": [0.0], "t": [2.0]})
    assert pickle.loads(pickle.dumps(same))([3.0]) == curve([3.0]) == pytest.approx(1 / 144)


def test_only_bare_entries_are_bounded():
    y, g = np.array([-3.0, -1, -10, 6]), [0, 0, 1, 1]
    fit = sg.Likelihood("y ~ normal(w[0], w[-1])", "w[2]").fit({"y": y})
    assert fit.x == pytest.approx([y.mean(), y.std()])
    fit = sg.Likelihood("y ~ normal(m, s[g])", "m s").fit({"y": y, "g": g})
    assert fit.x == pytest.approx([-2, 1, 8])
    with pytest.raises(sg.SymgdError, match="'s' starts outside its bounds"):
        likelihood("normal").fit({"y": y}, {"s": -1})
    assert np.isnan(likelihood("gamma").bind({"y": [1.0]})([-0.5, 1]))


def test_a_vector_of_responses_is_independent():
    y = np.array([[1, 20], [3, 10], [2, 0]])
    loss = sg.Likelihood("[u, v] ~ poisson(m)", "m[2]")
    assert loss.fit({"u": y[:, 0], "v": y[:, 1]}).x == pytest.approx([2, 10])
    with pytest.raises(sg.SymgdError, match=r"y\[.\] is -1 in row 2"):
        sg.Likelihood("y[:2] ~ poisson(m)", "m[2]").fit({"y": y - [0, 1]})


@pytest.mark.parametrize(
    ("model", "y", "words"),
    [
        ("poisson(a)", 1.5, "y is 1.5 in row 2, counting from 0, but .* whole number"),
        ("bernoulli(a)", 2, "y is 2 in row 2.* 0 or 1"),
        ("binomial(n, a)", 4, "y is 4 in row 2.* number of trials"),
        ("gamma(a, 1)", 0, "y is 0 in row 2.* above 0"),
        ("normal(a, 1)", np.inf, "y is inf in row 2"),
        ("normal(a, 3 - n)", 1, "is 0 in row 2.* the sd of normal"),
    ],
)
def test_data_outside_the_support_is_refused_by_row(model, y, words):
    loss, data = sg.Likelihood(f"y ~ {model}", "a"), {"y": np.array([np.nan, 1, y]), "n": [1, 2, 3]}
    with pytest.raises(sg.SymgdError, match=words):
        loss.fit(data, missing="drop")
    with pytest.raises(sg.SymgdError, match=words):
        loss.fit_many(data, by=[0, 1, 1])


def test_a_row_of_no_weight_may_be_outside():
    assert likelihood("poisson").fit({"y": [2, -1, 4]}, weights=[1, 0, 1]).x == pytest.approx([3])


def test_dask_checks_the_support_and_fits():
    da = pytest.importorskip("dask.array")
    y, loss = np.array([1.0, 2, np.nan, 3, 6]), likelihood("poisson")
    assert loss.fit({"y": da.from_array(y, 2)}, missing="drop").x == pytest.approx([3])
    with pytest.raises(sg.SymgdError, match="y is -3 in row 3"):
        loss.fit({"y": da.from_array(y * [1, 1, 1, -1, 1], 2)}, missing="drop")


def test_many_fits_of_a_pickled_density_on_numba():
    loss = pickle.loads(pickle.dumps(sg.Likelihood("y ~ exponential(r)", "r", backend="numba")))
    fits = loss.fit_many({"y": np.array([[1.0, 3], [0, 0.5]])})
    assert fits.x.ravel() == pytest.approx([0.5, 4])


@pytest.mark.parametrize("name", ["beta", "binomial"])
def test_check_takes_a_density(name):
    operands = FAMILIES[name][0]
    assert sg.check(f"y ~ {name}({operands})", operands.removeprefix("2000,")).ok


@pytest.mark.parametrize(
    ("kind", "formula", "words"),
    [
        (sg.LeastSquares, "y = a*exp(-t)", "state a model with ~"),
        (sg.LeastSquares, "2*y = a*t", "state a model with ~"),
        (sg.LeastSquares, "y ~ a*t; y", "only the last line"),
        (sg.LeastSquares, "y ~ normal(a, 1)", "Give it to Likelihood"),
        (sg.LeastSquares, "y ~ gamma(a, 1)", "Give it to Likelihood"),
        (sg.Loss, "y ~ a*t", "not a loss"),
        (sg.Likelihood, "y ~ a*t", "followed by a density"),
        (sg.Likelihood, "y ~ Normal(a, 1)", "Did you mean 'normal'"),
        (sg.Likelihood, "y ~ normal(a)", r"takes \(mean, sd\)"),
        (sg.Likelihood, "y ~ normal(a, -1)", "sd of normal must be above 0"),
        (sg.Likelihood, "a*y ~ normal(0, 1)", "Jacobian"),
        (sg.Likelihood, "y - a ~ exponential(1)", "must be data"),
    ],
)
def test_a_misplaced_model_is_explained(kind, formula, words):
    with pytest.raises(sg.SymgdError, match=words):
        kind(formula, "a")


def test_parameters_may_shift_a_response():
    fit = sg.Likelihood("e = y - a*x; e ~ normal(0, s)", "a s").fit({"x": [1, 1], "y": [1, 5]})
    assert fit.x == pytest.approx([3, 2])


def test_operands_may_be_named():
    loss = sg.Likelihood("y ~ normal(sd=s, mean=m)", "m s").bind({"y": T})
    assert loss([1, 2]) == pytest.approx(-stats.norm(1, 2).logpdf(T).mean())


def test_a_rate_times_an_exposure_needs_no_start():
    data = {"y": np.arange(20) % 7, "x": T + 1, "g": np.arange(20) // 10}
    counts = sg.Likelihood("y ~ poisson(a*x)", "a")
    assert counts.fit(data).x == pytest.approx(data["y"].sum() / data["x"].sum())
    by_group = np.bincount(data["g"], data["y"]) / np.bincount(data["g"], data["x"])
    assert counts.fit_many(data, by="g").params["a"] == pytest.approx(by_group)


def test_a_linear_probability_needs_no_start():
    data = {"y": [0, 0, 0, 1, 0, 1, 1, 1], "x": np.repeat([-1e6, 1e6], 4)}
    fit = sg.Likelihood("y ~ bernoulli(a + b*x)", "a b").fit(data)
    assert fit.x == pytest.approx([0.5, 0.25e-6])
