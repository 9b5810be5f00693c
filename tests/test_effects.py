"""Random effects: the marginal likelihood, its derivatives and its minimum."""

import json
import os
from pathlib import Path

import laplace_oracle as oracle
import numpy as np
import pytest
from laplace_oracle import assert_is_fit_of, indicators, normal_loss
from scipy import linalg, optimize, special

import symgd as sg

REFERENCE = os.environ.get("SYMGD_REFERENCE_DATA")
CASES = json.loads(Path(REFERENCE, "grouped_fits.json").read_text()) if REFERENCE else []
SLOPES = "[u[g], v[g]] ~ normal([a, b], {}); y ~ normal(u[g] + v[g]*t, sigma)"
BY_CORRELATION = sg.Likelihood(
    SLOPES.format("[[s**2, rho*s*r], [r*s*rho, r**2]]"), "a b s r rho sigma", reduction="sum"
)
POISSON = sg.Likelihood("u[g] ~ normal(0, tau); y ~ poisson(exp(a + u[g]))", "a tau", None, "sum")


def likelihood(formula, params):
    return sg.Likelihood(formula, params, reduction="sum")


def poisson_rows(y):
    return lambda s: (np.exp(s) - y * s + special.gammaln(y + 1), np.exp(s) - y, np.exp(s))


@pytest.mark.parametrize(
    "case", [c for c in CASES if c["family"] == "random effects"], ids=lambda case: case["name"]
)
def test_reference_fit(case):
    names = {"np": np, "sm": pytest.importorskip("statsmodels.api")}
    exec(case["prepare"], names)
    data = {symbol: names[name] for symbol, name in case["data"].items()}
    fit = likelihood(case["formula"], case["params"]).fit(
        data, case["start"], bounds=case["bounds"]
    )
    errors = case["stderr"] or [*case["stderr_w"], np.nan]
    assert fit.converged and fit.loss == pytest.approx(case["total"], abs=1e-6)
    assert fit.history.loss[0] == pytest.approx(case.get("start_total", fit.history.loss[0]))
    assert (abs(fit.x - case["x"]) <= 1e-3 * np.nan_to_num(errors)).all()
    np.testing.assert_allclose(np.sqrt(fit.covariance().diagonal()), errors, rtol=1e-3)


def growth(seed, groups=12, spreads=(1.0, 0.5), rho=0.4):
    rng = np.random.default_rng(seed)
    g, t = np.repeat(np.arange(groups), 5), np.tile(np.arange(5.0) - 1, groups)
    u, v = (spreads * rng.multivariate_normal([0, 0], [[1, rho], [rho, 1]], groups)).T
    return {"g": g, "t": t, "y": 2 + u[g] + (v[g] - 1) * t + 0.7 * rng.normal(size=len(g))}


def growth_loss(data, a, b, covariance, sigma):
    g, t = data["g"], data["t"]
    design = np.column_stack([np.ones(len(t)), t])
    whole = (g[:, None] == g) * (design @ covariance @ design.T) + sigma**2 * np.eye(len(t))
    return normal_loss(data["y"] - a - b * t, whole)


def from_root(a, b, c):
    return np.array([[a * a, a * b], [a * b, b * b + c * c]])


@pytest.mark.parametrize(
    ("text", "params", "start", "matrix"),
    [
        (
            "[[s**2, rho*s*r], [r*s*rho, r**2]]",
            "s r rho",
            {},
            lambda s, r, rho: [[s * s, rho * s * r], [rho * s * r, r * r]],
        ),
        ("[[p, c], [c, q]]", "p c q", {}, lambda p, c, q: [[p, c], [c, q]]),
        ("[[p, 0], [c, q]] @ [[p, 0], [c, q]].T", "p c q", {}, from_root),
    ],
)
def test_correlated_effects_match_the_multivariate_normal(text, params, start, matrix):
    data = growth(0)
    fit = likelihood(SLOPES.format(text), f"a b {params} sigma").fit(data, start)
    assert_is_fit_of(fit, lambda x: growth_loss(data, *x[:2], np.array(matrix(*x[2:5])), x[5]))


def test_a_covariance_that_is_a_parameter_or_a_constant():
    data = growth(0)
    fit, other = likelihood(SLOPES.format("C"), "a b C sigma").fit(data), BY_CORRELATION.fit(data)
    expected = other.estimate("[[s**2, rho*s*r], [rho*s*r, r**2]].T")
    assert fit.converged and fit.statistics["aic"] == pytest.approx(other.statistics["aic"])
    np.testing.assert_allclose([fit.params["C"], fit.stderr["C"]], expected[:2], rtol=1e-6)
    given = likelihood(SLOPES.format("C"), "a b sigma").fit(data | {"C": expected.value})
    assert given.loss == pytest.approx(other.loss)
    with pytest.raises(sg.SymgdError, match="best covariance is singular"):
        likelihood(SLOPES.format("C"), "a b C sigma").fit(growth(0, 6, (0.3, 0.0)))


@pytest.mark.parametrize("seed", [0, 1, 2, 3, 4, 7, 28])
def test_singular_covariances_are_the_best_there_are(seed):
    data = growth(seed, 6, [(0.3, 0.0), (0.0, 0.1), (0.0, 0.0)][seed % 3])
    best = oracle.least(
        lambda x: growth_loss(data, *x[:2], from_root(*x[2:5]), x[5]),
        [[2, -1, 0.3, sign * 0.2, 0.2, 0.7] for sign in (1, -1)],
    )
    fit = BY_CORRELATION.fit(data)
    assert fit.converged and fit.loss == pytest.approx(best.fun, abs=1e-6)


def test_nested_and_crossed_effects_with_any_labels():
    rng = np.random.default_rng(1)
    school, room, rater = rng.integers(0, [[6], [3], [5]], (3, 90))
    designs = indicators(school), indicators(school, room), indicators(rater)
    y = sum(design @ rng.normal(size=design.shape[1]) for design in designs)
    y += school + rng.normal(size=90)
    data = {"y": y, "school": school * 10**9 - 7, "room": np.array(list("abc"))[room]}
    fit = likelihood(
        "u[school] ~ normal(m, a); v[school, room] ~ normal(u[school], b)\n"
        "w[rater] ~ normal(0, c); y ~ normal(v[school, room] + w[rater], sigma)",
        "m a b c sigma",
    ).fit(data | {"rater": rater / 2})

    def covariance(x):
        parts = (s**2 * design @ design.T for s, design in zip(x[1:4], designs, strict=True))
        return sum(parts) + x[4] ** 2 * np.eye(90)

    assert_is_fit_of(fit, lambda x: normal_loss(y - x[0], covariance(x)))
    assert fit.effects_levels["v"][:2] == [(-7, "a"), (-7, "b")]
    (m, a, b, *_), precision = fit.x, np.linalg.inv(covariance(fit.x))
    nest = (designs[1].T @ designs[0] > 0) * 1.0
    prior = a**2 * nest @ nest.T + b**2 * np.eye(len(nest))
    gain = prior @ designs[1].T @ precision
    np.testing.assert_allclose(fit.effects["v"], m + gain @ (y - m))
    variances = (prior - gain @ designs[1] @ prior).diagonal()
    np.testing.assert_allclose(fit.effects_stderr["v"], np.sqrt(variances))


def test_derivatives_with_weights_a_penalty_and_one_effect_read_twice():
    rng = np.random.default_rng(2)
    home, away = rng.integers(0, 7, (2, 40))  # some rows read one level twice
    y, weights = rng.poisson(2.0, 40), rng.integers(0, 3, 40)
    bound = sg.Likelihood(
        "u[home] ~ normal(0, exp(k)); y ~ poisson(exp(a + u[home] - c*u[away]))",
        "a c k",
        "k**2",
    ).bind({"home": home, "away": away, "y": y}, weights)

    def expected(x):
        def rows(s):
            return [weights * part for part in poisson_rows(y)(s)]

        design = np.eye(7)[home] - x[1] * np.eye(7)[away]
        total = oracle.laplace(rows, x[0], design, np.exp(2 * x[2]) * np.eye(7))
        return total / weights.sum() + x[2] ** 2

    x, v = np.array([0.3, 0.6, -0.4]), np.array([1.0, -2.0, 0.5])
    hessian = oracle.hessian(expected, x)
    assert bound(x) == pytest.approx(expected(x), rel=1e-13)
    np.testing.assert_allclose(bound.gradient(x), oracle.gradient(expected, x), rtol=1e-8)
    np.testing.assert_allclose(bound.hessian(x), hessian, rtol=1e-6, atol=1e-9)
    np.testing.assert_allclose(bound.hessian(x, sparse=True).toarray(), bound.hessian(x))
    np.testing.assert_allclose(bound.hvp(x, v), bound.hessian(x) @ v, rtol=1e-11)
    assert bound.jvp(x, v) == pytest.approx(bound.gradient(x) @ v)


def test_many_crossed_effects_have_the_exact_hessian():
    rng = np.random.default_rng(8)
    g, item = rng.integers(0, [[80], [75]], (2, 900))
    t, y = rng.normal(size=900), rng.poisson(2.0, 900)
    bound = likelihood(
        "w[item] ~ normal(0, r); [u[g], v[g]] ~ normal(0, s**2*[[1, 0.5], [0.5, 1]])\n"
        "y ~ poisson(exp(a + u[g] + v[g]*t + w[item]))",
        "a s r",
    ).bind({"g": g, "item": item, "t": t, "y": y})
    x = np.array([0.5, 0.3, 0.4])
    np.testing.assert_allclose(bound.hessian(x), oracle.gradient(bound.gradient, x), rtol=1e-7)
    design = np.hstack([indicators(g), indicators(g) * t[:, None], indicators(item)])
    covariance = linalg.block_diag(
        np.kron([[0.09, 0.045], [0.045, 0.09]], np.eye(80)), 0.16 * np.eye(75)
    )
    assert bound(x) == pytest.approx(oracle.laplace(poisson_rows(y), 0.5, design, covariance), 1e-9)


def test_an_effect_that_enters_nonlinearly_with_a_spread_by_level():
    rng = np.random.default_rng(3)
    g, t = np.repeat(np.arange(16), 5), np.tile([0.2, 0.5, 1, 2, 4], 16)
    y = 5 * np.exp(-np.exp(0.6 * rng.normal(size=16))[g] * t) + 0.2 * rng.normal(size=80)
    fit = likelihood(
        "k[g] ~ normal(m, tau[sex]); y ~ normal(a*exp(-exp(k[g])*t), sigma)", "a m tau sigma"
    ).fit({"g": g, "t": t, "y": y, "sex": g % 2})

    def expected(x):
        def rows(s):
            rate = np.exp(s) * t
            curve = x[0] * np.exp(-rate) / x[4]
            r, slope = curve - y / x[4], -rate * curve
            loss = r**2 / 2 + np.log(x[4] * np.sqrt(2 * np.pi))
            return loss, r * slope, slope**2 + r * slope * (1 - rate)

        offset = np.log(-np.log(np.clip(y[t == 1] / 5, 0.05, 0.9)))[g]  # to start near the mode
        covariance = np.diag(x[2:4][np.arange(16) % 2] ** 2)
        return oracle.laplace(rows, x[1], indicators(g), covariance, offset[::5] - x[1])

    assert_is_fit_of(fit, expected)


def test_a_spread_of_zero_is_on_its_bound_and_a_start_of_zero_is_left():
    g = np.arange(60) % 6
    even = POISSON.fit({"g": g, "y": np.arange(60) // 6 % 4})
    assert even.converged and even.params["tau"] == 0 and "on a bound" in even.summary()
    assert even.stderr["a"] == pytest.approx(1 / np.sqrt(78)) and np.isnan(even.stderr["tau"])
    assert not even.effects["u"].any() and not even.effects_stderr["u"].any()
    y = np.random.default_rng(4).poisson(np.exp(g / 3))
    fit = POISSON.fit({"g": g, "y": y}, {"tau": 0})
    rows = poisson_rows(y)
    assert_is_fit_of(
        fit, lambda x: oracle.laplace(rows, x[0], indicators(g), x[1] ** 2 * np.eye(6))
    )


def test_a_variance_of_zero_is_on_its_bound():
    y = np.arange(60) // 6 % 4
    fit = likelihood("u[g] ~ normal(m, sqrt(v)); y ~ normal(u[g], s)", "m v s").fit(
        {"g": np.arange(60) % 6, "y": y}
    )
    assert fit.converged and fit.params["v"] == 0 and fit.params["s"] == pytest.approx(y.std())
    assert fit.stderr["m"] == pytest.approx(y.std() / np.sqrt(60))


def test_large_counts_from_the_default_start():
    rng, g = np.random.default_rng(5), np.arange(60) % 20
    y = rng.poisson(np.exp(10 + 2 * rng.normal(size=20))[g])
    fit, logs = POISSON.fit({"g": g, "y": y}), np.log(np.bincount(g, y) / 3)
    assert fit.converged
    np.testing.assert_allclose(fit.x, [logs.mean(), logs.std()], rtol=1e-3)


def test_a_failed_search_is_an_infinite_loss_to_step_back_from():
    # The log-density rises for ever in the effect unless tau**2 * count < 1.
    loss = likelihood("u[g] ~ normal(0, tau); u[g]**2/2 - 30*(tau - 0.4)**2", "tau")
    data = {"g": np.arange(8) % 2}
    assert loss.bind(data)([0.6]) == np.inf and np.isnan(loss.bind(data).gradient([0.6]))
    best = optimize.minimize_scalar(
        lambda tau: np.log(1 - 4 * tau**2) + 240 * (tau - 0.4) ** 2, bounds=(0.3, 0.45)
    )
    assert loss.fit(data, [0.1]).x[0] == pytest.approx(best.x, abs=1e-5)
    with pytest.raises(sg.SymgdError, match="random effects could not be found"):
        loss.fit(data, [0.6])


def test_spreads_that_the_data_cannot_tell_apart_have_no_errors():
    y = np.random.default_rng(6).normal(3, 2, 40)
    fit = likelihood("u[g] ~ normal(m, tau); y ~ normal(u[g], sigma)", "m tau sigma").fit(
        {"g": np.arange(40), "y": y}
    )
    assert fit.converged and "not identifiable" in fit.message
    assert np.hypot(*fit.x[1:]) == pytest.approx(y.std())
    assert np.isnan([fit.stderr["tau"], fit.stderr["sigma"]]).all()
    assert fit.stderr["m"] == pytest.approx(y.std() / np.sqrt(40))


def test_threads_and_methods_agree():
    rng = np.random.default_rng(7)
    g = rng.integers(0, 600, 200_000)
    data = {"g": g, "y": rng.poisson(np.exp(rng.normal(size=600))[g])}
    one, two = (POISSON.fit(data, threads=count) for count in (1, 2))
    assert np.array_equal(one.x, two.x) and np.array_equal(one.effects["u"], two.effects["u"])
    unsorted = POISSON.bind(data)
    assert unsorted(one.x) == pytest.approx(one.loss, rel=1e-13)
    data["y"] += 1  # a bound objective reads its data in place
    assert unsorted(one.x) == pytest.approx(POISSON.bind(data)(one.x), rel=1e-13)
    few = {name: column[:500] for name, column in data.items()}
    np.testing.assert_allclose(POISSON.fit(few, method="lbfgs").x, POISSON.fit(few).x, atol=1e-5)


@pytest.mark.parametrize(
    ("formula", "words"),
    [
        ("u[g] ~ gamma(1, s); y ~ poisson(u[g])", "follows normal"),
        ("u[g] ~ normal(0, s); y ~ normal(u, 1)", "needs the columns"),
        ("u[g] ~ normal(0, s); y ~ normal(u[0], 1)", "names of columns"),
        ("k = g; u[k] ~ normal(0, s); y ~ normal(u[k], 1)", "names of columns"),
        ("u[g] ~ normal(0, s); y ~ normal(u[g, t], 1)", "as many indices"),
        ("m = u[g]; u[g] ~ normal(0, s); y ~ normal(m, 1)", "used before"),
        ("u[g] ~ normal(0, s); u[t] ~ normal(0, s); y ~ normal(u[g], 1)", "is taken"),
        ("s[g] ~ normal(0, 1); y ~ normal(s[g], 1)", "out of the parameters"),
        ("[u[g], v[t]] ~ normal(0, s*eye(2)); y ~ normal(u[g], 1)", "same indices"),
        ("[u[g], v[g]] ~ normal(0, s*eye(3)); y ~ normal(u[g], 1)", "do not fit"),
        ("[u[g], v[g]] ~ normal(0, [[1, s], [0, 1]]); y ~ normal(u[g], 1)", "not symmetric"),
        ("u[g] ~ normal([0, 0], s); y ~ normal(u[g], 1)", "must be numbers"),
        ("u[g] ~ normal(0, -1); y ~ normal(u[g], s)", "0 or more"),
        ("u[g] ~ normal(t, s); y ~ normal(u[g], 1)", "uses 't', which differs"),
        ("u[g] ~ normal(0, s); -abs(y - s - u[g])", "has kinks in the random effects"),
        ("u[h] ~ normal(0, s); y ~ normal(u[h], 1)", "needs the column 'h'"),
    ],
)
def test_mistakes_are_refused(formula, words):
    with pytest.raises(sg.SymgdError, match=words):
        likelihood(formula, "s").fit(growth(0))


def test_only_a_likelihood_has_effects():
    for make in (sg.LeastSquares, sg.Loss, sg.compile):
        with pytest.raises(sg.SymgdError, match="only the formula of a Likelihood"):
            make("u[g] ~ normal(0, s); y - u[g]", "s")
