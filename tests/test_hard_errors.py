"""Standard errors where they are hard: offsets, idle entries, piecewise models and rounding."""

import math

import numpy as np
import pytest
import statsmodels.api as sm
from scipy import optimize, special

import symgd as sg

U = np.linspace(-1, 1, 120)
FAMILIES = {
    "y*s - log(1 + exp(s))": (sm.families.Binomial(), lambda r, s: r.binomial(1, special.expit(s))),
    "y*s - exp(s)": (sm.families.Poisson(), lambda rng, s: rng.poisson(np.exp(s))),
}


def errors(fit, kind=None):
    return np.sqrt(fit.covariance(kind).diagonal())


def polynomial(centre, width, degree):
    """Raw powers, the same centred, and the map of coefficients from these to those."""
    x, powers = centre + width * U, range(degree + 1)
    back = [[math.comb(k, j) * (-centre) ** (k - j) / width**k for k in powers] for j in powers]
    centred = np.vander((x - centre) / width, degree + 1, increasing=True)
    return np.vander(x, degree + 1, increasing=True), centred, np.array(back)


@pytest.mark.parametrize("density", FAMILIES)
@pytest.mark.parametrize("design", [(1.7e9, 300, 1), (1.7e9, 3, 1), (2010.0, 6, 3)])
def test_likelihoods_on_columns_with_offsets(density, design):
    (family, draw), (raw, centred, back) = FAMILIES[density], polynomial(*design)
    counts = draw(np.random.default_rng(1), np.tile(0.3 + 1.5 * U, (3, 1)))
    model = sg.Likelihood(f"s = dot(w, x); {density}", "w")
    many = model.fit_many({"x": raw, "y": counts})
    for k, y in enumerate(counts):
        fit, peer = model.fit({"x": raw, "y": y}), sm.GLM(y, centred, family)
        assert (fit.status, many.status[k], fit.critical_point) == ("converged",) * 2 + ("minimum",)
        for kind, name in (("sandwich", "HC0"), ("information", "nonrobust")):
            found = peer.fit(tol=1e-13, cov_type=name)
            wanted = np.sqrt((back @ found.cov_params() @ back.T).diagonal())
            np.testing.assert_allclose(errors(fit, kind), wanted, rtol=1e-5)
        np.testing.assert_allclose(many.stderr["w"][k], wanted, rtol=1e-5)
        assert abs(([fit.x, many.x[k]] - back @ found.params) / wanted).max() < 1e-5


@pytest.mark.parametrize(
    "loss",
    [
        sg.Loss("(y - dot(w, x))**2", "w"),
        sg.LeastSquares("y - dot(w, x)", "w"),
        sg.LeastSquares("y - dot(w, x)", "w c", penalty="(c - 1)**2"),
    ],
)
def test_a_cubic_in_calendar_years_has_a_sandwich(loss):
    (raw, centred, back), y = polynomial(2010.0, 10, 3), np.random.default_rng(2).normal(U**3)
    fit, peer = loss.fit({"x": raw, "y": y}), sm.OLS(y, centred).fit()
    wanted = np.sqrt((back @ peer.cov_HC0 @ back.T).diagonal())
    np.testing.assert_allclose(errors(fit, "sandwich")[:4], wanted, rtol=1e-6)
    assert abs((fit.x[:4] - back @ peer.params) / wanted).max() < 1e-6


def test_a_true_dependence_is_told_from_an_offset():
    rng = np.random.default_rng(3)
    z, y = rng.normal(size=120), rng.poisson(np.exp(U))
    model = sg.Likelihood("s = a + b*t + (c + d)*z; y*s - exp(s)", "a b c d")
    fit = model.fit({"t": 1.7e9 + 100 * U, "z": z, "y": y})
    peer = sm.Poisson(y, np.c_[U**0, 100 * U, z]).fit(disp=0)
    assert "'c', 'd': not identifiable" in fit.message
    assert fit.stderr["b"] == pytest.approx(peer.bse[1], rel=1e-5)
    assert np.isnan(errors(fit)).tolist() == [False, False, True, True]


def test_rounding_is_not_taken_for_curvature():
    rng = np.random.default_rng(4)
    data = {"x": rng.normal(size=30), "y": rng.integers(0, 3, (12, 30))}
    softmax = sg.Likelihood("s = a + b*x; s[y] - logsumexp(s)", "a[3] b[3]")
    product = sg.Loss("(y - c - a*b*x)**2", "a b c")
    for loss, start in ((softmax, None), (product, [1, 1, 1])):
        with pytest.warns(sg.ConvergenceWarning, match="degenerate"):
            fits = loss.fit_many(data, start)
        assert np.isnan(fits.stderr["a"]).all()


@pytest.mark.parametrize("intercept", [0, 1])
@pytest.mark.parametrize("seed", range(6))
def test_entries_that_touch_no_row_leave_the_rank_alone(seed, intercept):
    rng = np.random.default_rng(seed)
    ids = np.repeat(np.sort(rng.choice(60, 4, replace=False)), 4)
    x, y = np.c_[rng.normal(size=16), np.zeros(16)], rng.normal(size=16)
    data = {"g": ids, "x": x, "y": y, "one": intercept}
    fit = sg.LeastSquares("y - a[g] - dot(w, x) - c*one", "a w c").fit(data)
    peer = sm.OLS(y, np.c_[x[:, 0], ids[:, None] == np.unique(ids)]).fit()
    for kind, wanted in ((None, peer.bse), ("information", peer.bse), ("sandwich", peer.HC0_se)):
        assert errors(fit, kind)[-3] == pytest.approx(wanted[0], rel=1e-9)
        assert np.isfinite(errors(fit, kind)).sum() == (1 if intercept else 5)


X = np.linspace(0, 10, 41)
PIECEWISE = {
    "a + b*min(x, c)": lambda a, b, c: a + b * np.minimum(X, c),
    "a + b*abs(x - c)": lambda a, b, c: a + b * abs(X - c),
    "a + (b*(x - c) if x > c else 0)": lambda a, b, c: a + b * np.maximum(X - c, 0),
    "a*exp(b*x) if x < c else a*exp(b*c)": lambda a, b, c: a * np.exp(b * np.minimum(X, c)),
}


@pytest.mark.parametrize("model", PIECEWISE)
def test_piecewise_models_have_errors(model):
    curve, start = PIECEWISE[model], [1.1, 0.35, 5.5]
    y = curve(1, 0.4, 6.12) + np.random.default_rng(5).normal(0, 0.03, (2, 41))
    loss = sg.LeastSquares(f"y - ({model})", "a b c")
    fit, many = loss.fit({"x": X, "y": y[0]}, start), loss.fit_many({"x": X, "y": y}, start)
    x, covariance = optimize.curve_fit(lambda _, *p: curve(*p), X, y[0], fit.x)
    np.testing.assert_allclose(fit.x, x, rtol=1e-6)
    np.testing.assert_allclose(errors(fit), np.sqrt(covariance.diagonal()), rtol=1e-5)
    assert many.stderr["c"][0] == pytest.approx(fit.stderr["c"], rel=1e-6)


def test_a_piecewise_likelihood_has_errors():
    y = np.random.default_rng(6).poisson(np.exp(5 + 0.4 * np.minimum(X, 6.12)))
    fit = sg.Likelihood("s = a + b*min(x, c); y*s - exp(s)", "a b c").fit(
        {"x": X, "y": y}, [5, 0.4, 6]
    )
    (_, b, c) = fit.x
    peer = sm.Poisson(y, np.c_[X**0, np.minimum(X, c), b * (c < X)]).fit(disp=0)
    np.testing.assert_allclose(errors(fit), peer.bse, rtol=1e-6)


@pytest.mark.parametrize(
    "fit",
    [
        lambda: sg.Loss("abs(y - m)", "m").fit({"y": [1, 2, 4, 8]}),
        lambda: sg.Loss("abs(y - m) + (y - m)**2", "m").fit({"y": [1, 2, 4, 8]}),
        lambda: sg.compile("abs(x - 1) + (x - 1.2)**2", "x").minimize([3]),
        lambda: sg.LeastSquares("y - abs(x - c)", "c").fit(
            {"x": [-1, 0, 1], "y": [1, -1, 1]}, [0.3]
        ),
    ],
    ids=["median", "between the loss's own kinks", "function", "break on a row"],
)
def test_kinks_that_the_hessian_misses_are_refused(fit):
    with pytest.raises(sg.SymgdError, match="kinks"):
        _ = fit().stderr


def test_rows_just_on_a_switch_count():
    huber = sg.Loss("d = abs(y - m); d**2/2 if d < 1 else d - 1/2", "m")
    assert huber.fit({"y": [-0.5, 0, 0, 0, 0.5]}).stderr["m"] == pytest.approx(0.5**0.5 / 5)


@pytest.mark.parametrize("noise", [0, 1e-7, 1e-4])
def test_rounding_in_the_loss_is_not_taken_for_changed_data(noise):
    y = 3e8 + 7e7 * np.exp(-X / 3) + np.random.default_rng(7).normal(0, noise, 41)
    loss = sg.LeastSquares("y - c - a*exp(-x/k)", "c a k")
    first = loss.fit({"x": X, "y": y}, [2e8, 5e7, 2])
    for start in ([3e8, 7e7, 3], first.x):
        assert loss.fit({"x": X, "y": y}, start).stderr["c"] < 1e-4
