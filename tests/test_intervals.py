"""Profile and bootstrap intervals, against closed forms, SciPy, statsmodels and MINOS."""

import pickle

import dask.array as da
import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, stats

import symgd as sg
from symgd.inference import profile

RNG = np.random.default_rng(3)
X = np.linspace(0, 4, 24)
Y, FALLING = 1 + 0.5 * X + RNG.normal(0, 0.4, 24), 3 * np.exp(-0.7 * X) + RNG.normal(0, 0.4, 24)
DATA, CHI2 = {"x": X, "y": Y}, stats.chi2.ppf(0.95, 1)
LINE, DECAY = (
    sg.LeastSquares("y ~ a + b*x", "a b"),
    sg.LeastSquares("m = a*exp(-k*x); y ~ m", "a k"),
)
MEAN, RATE = sg.LeastSquares("y - m", "m"), sg.Likelihood("n ~ poisson(m)", "m")


def ends(fit, method="profile", **how):
    return np.array([*fit.confidence_intervals(method=method, **how).values()])


def root(function, low, high):
    return optimize.brentq(function, low, high, xtol=1e-14)


def rest(shape, y):
    """The least sum of squares of y less a multiple of a shape."""
    return y @ y - (shape @ y) ** 2 / (shape @ shape)


@pytest.fixture(params=["solved", "searched"])
def either_way(request, monkeypatch):
    if request.param == "searched":
        monkeypatch.setattr(profile, "regular_ends", lambda *given: np.full(len(given[2]), np.nan))


@pytest.mark.parametrize("offset", [0, 1.7e9])
def test_the_profile_of_a_line_is_students(offset, either_way):
    fit, peer = LINE.fit({"x": X + offset, "y": Y}), sm.OLS(Y, sm.add_constant(X)).fit()
    expected = peer.t_test([[1, -offset], [0, 1]]).conf_int(0.1)
    assert_allclose(ends(fit, level=0.9), expected, rtol=1e-6)


@pytest.mark.parametrize("sigma", [None, 0.4])
def test_the_profile_of_a_decay(sigma, either_way):
    fit = DECAY.fit({"x": X, "y": FALLING}, [1, 1], sigma=sigma)
    least = rest(np.exp(-fit.x[1] * X), FALLING)
    most = least + (CHI2 * sigma**2 if sigma else least * stats.f.ppf(0.95, 1, 22) / 22)
    expected = [root(lambda k: rest(np.exp(-k * X), FALLING) - most, fit.x[1], k) for k in (0, 9)]
    assert_allclose(ends(fit)[1], expected, rtol=1e-6)


def test_profiles_as_in_minos():
    iminuit, fit = pytest.importorskip("iminuit"), DECAY.fit({"x": X, "y": FALLING}, sigma=0.4)
    peer = iminuit.Minuit(lambda a, k: np.sum((FALLING - a * np.exp(-k * X)) ** 2) / 0.16, 3, 1)
    peer.tol = 1e-4
    found = peer.migrad().minos(cl=0.95).merrors.values()
    assert_allclose(ends(fit), [(e.min + e.lower, e.min + e.upper) for e in found], rtol=1e-3)


def test_the_profile_of_a_normal_likelihood(either_way):
    fit, n, s = sg.Likelihood("y ~ normal(m, s)", "m s").fit({"y": Y[:5]}), 5, Y[:5].std()
    reach = s * np.sqrt(np.expm1(CHI2 / n))
    spreads = [
        root(lambda v: n * (2 * np.log(v / s) + (s / v) ** 2 - 1) - CHI2, s, v) for v in (1e-3, 9)
    ]
    assert_allclose(ends(fit), [Y[:5].mean() + reach * np.array([-1, 1]), spreads], rtol=1e-6)


def test_an_estimate_on_a_bound_has_one_side():
    assert_allclose(ends(RATE.fit({"n": np.zeros(7)})), [[0, CHI2 / 14]], rtol=1e-6)


def test_an_estimate_that_ran_away_has_one_side():
    with pytest.warns(sg.ConvergenceWarning):
        fit = sg.Likelihood("n ~ poisson(exp(m))", "m").fit({"n": np.zeros(7)})
    assert_allclose(ends(fit), [[-np.inf, np.log(CHI2 / 14)]], rtol=1e-6)


def test_a_profile_that_levels_off_has_no_end():
    x, y = np.arange(1.0, 7), np.array([1.0, 1.9, 2.9, 3.5, 4.6, 5.1])
    fit = sg.LeastSquares("y ~ v*x/(k + x)", "v k").fit({"x": x, "y": y}, [20, 20], sigma=0.3)
    most = rest(x / (fit.x[1] + x), y) + CHI2 * 0.09
    assert rest(x, y) < most
    lower = root(lambda k: rest(x / (k + x), y) - most, 0.1, fit.x[1])
    assert_allclose(ends(fit)[1], [lower, np.inf], rtol=1e-6)
    assert ends(fit)[0, 1] == np.inf


def test_bounds_cut_a_profile_and_hold_the_refits():
    free = LINE.fit(DATA, sigma=0.4)
    (a, b), top = free.x, free.x[1] + free.stderr["b"] / 2
    found = ends(LINE.fit(DATA, sigma=0.4, bounds={"b": (None, top)}))
    most = np.sum((Y - a - b * X) ** 2) + CHI2 * 0.16
    lower = root(lambda a: np.sum((Y - a - top * X) ** 2) - most, a - 9, a - free.stderr["a"])
    assert_allclose(found, [[lower, ends(free)[0, 1]], [ends(free)[1, 0], top]], rtol=1e-6)


def test_a_bound_lets_go_in_a_profile():
    fit = LINE.fit({"x": X, "y": 1 - 0.01 * X}, sigma=1, bounds={"b": (0, None)})
    most = np.sum((1 - 0.01 * X - fit.x[0]) ** 2) + CHI2
    lower = root(lambda a: rest(X, 1 - 0.01 * X - a) - most, -9, 0.9)
    assert_allclose(ends(fit)[0, 0], lower, rtol=1e-6)


def test_fixed_and_undetermined_entries_in_a_profile():
    fit = sg.LeastSquares("y - c - (a + b)*x", "a b c").fit(DATA)
    assert_allclose(ends(fit), [[-np.inf, np.inf]] * 2 + [ends(LINE.fit(DATA))[0]], rtol=1e-6)
    fit = LINE.fit(DATA, fixed={"a": 1})
    assert_allclose(ends(fit), ends(fit, "wald"), rtol=1e-7)
    assert_array_equal(ends(LINE.fit(DATA, fixed={"a": 1, "b": 2})), [[1, 1], [2, 2]])


def test_the_profile_of_a_kinked_likelihood():
    fit = sg.Likelihood("-abs(y - m)", "m").fit({"y": Y[:9]})
    most = abs(Y[:9] - fit.x).sum() + CHI2 / 2
    expected = [root(lambda m: abs(Y[:9] - m).sum() - most, fit.x[0], m) for m in (-9, 9)]
    assert_allclose(ends(fit), [expected], rtol=1e-4)


def test_a_profile_ends_at_the_edge_of_the_domain():
    fit = sg.compile("(sqrt(v) - 1)**2", "v").minimize([2.0])
    assert_allclose(ends(fit), [[0, (1 + np.sqrt(CHI2 / 2)) ** 2]], atol=1e-6)


def test_a_profile_that_finds_a_lower_loss_is_refused():
    fit = sg.compile("(v**2 - 1)**2 + v/3", "v").minimize([1.0])
    with pytest.raises(sg.SymgdError, match="lower with v = -"):
        ends(fit)


def test_rounding_is_not_taken_for_a_lower_loss():
    fit = DECAY.fit({"x": X, "y": 3 * np.exp(-0.7 * X) * (1 + 2e-16 * (-1) ** np.arange(24))})
    assert_allclose(ends(fit), [[3, 3], [0.7, 0.7]], rtol=1e-12)


def test_a_failed_refit_is_reported(monkeypatch):
    def stalling(*given, holding=profile.holding):
        run = holding(*given)
        run.status[:] = "stalled"
        return run

    monkeypatch.setattr(profile, "holding", stalling)
    with pytest.warns(sg.ConvergenceWarning, match="profile of 'm'"):
        assert_array_equal(ends(RATE.fit({"n": np.zeros(7)})), [[0, np.nan]])


def test_profiles_keep_to_constraints():
    fit = LINE.fit(DATA, subject_to="a + b == 1.5")
    assert_allclose(ends(fit), ends(fit, "wald"), rtol=1e-6)
    fit = LINE.fit(DATA, sigma=0.4)
    (a, b), most = fit.x, np.sum(fit.residuals() ** 2) + CHI2 * 0.16
    gap = a - b + 0.05  # so that this constraint binds only in the profile
    upper = root(lambda a: np.sum((Y - a - (a - gap) * X) ** 2) - most, a + 0.05, 9)
    found = ends(LINE.fit(DATA, sigma=0.4, subject_to=f"a - b <= {gap}"))
    assert_allclose(found[0], [ends(fit)[0, 0], upper], rtol=1e-6)


def picks(count, samples=399, seed=0):
    return np.random.default_rng(seed).integers(count, size=(samples, count))


def percentiles(draws):
    """The tenth from each end of 399."""
    return np.sort(np.reshape(draws, (399, -1)), axis=0)[[9, -10]].T


def test_the_bootstrap_refits_resampled_rows():
    fit = LINE.fit(DATA)
    expected = percentiles([np.polyfit(X[k], Y[k], 1)[::-1] for k in picks(24, seed=5)])
    found = ends(fit, "bootstrap", samples=399, seed=5)
    assert_allclose(found, expected, rtol=1e-7)
    assert_array_equal(ends(LINE.fit(DATA, threads=1), "bootstrap", samples=399, seed=5), found)
    assert not np.allclose(ends(fit, "bootstrap", samples=399), found)


def test_the_bootstrap_of_a_median():
    fit = sg.Loss("abs(y - m)", "m").fit({"y": Y[:21]})
    expected = percentiles(np.median(Y[picks(21)], axis=1))
    assert_allclose(ends(fit, "bootstrap", samples=399), expected, rtol=1e-7)


def test_the_bootstrap_draws_whole_clusters():
    fit = MEAN.fit({"y": Y}, cluster=np.arange(24) // 3)
    expected = percentiles(Y.reshape(8, 3)[picks(8)].mean(axis=(1, 2)))
    assert_allclose(ends(fit, "bootstrap", samples=399), expected, rtol=1e-7)


def test_the_bootstrap_keeps_to_constraints():
    fit, u = LINE.fit(DATA, subject_to="a + b == 1.5"), X - 1
    slopes = [u[k] @ (Y[k] - 1.5) / (u[k] @ u[k]) for k in picks(24, 19)]
    found = ends(fit, "bootstrap", level=0.8, samples=19)
    assert_allclose(found[1], np.sort(slopes)[[1, -2]], rtol=1e-7)


def test_weights_follow_their_rows_in_the_bootstrap():
    fit, k = MEAN.fit({"y": Y}, weights=X), 1 + picks(23)  # the first row has no weight
    expected = percentiles(np.average(Y[k], axis=1, weights=X[k]))
    assert_allclose(ends(fit, "bootstrap", samples=399), expected, rtol=1e-7)


def test_the_bootstrap_draws_the_rows_that_weights_count():
    fit = RATE.fit({"n": [0, 1]}, weights=[700, 300])
    expected = stats.binom.ppf([0.025, 0.975], 1000, 0.3) / 1000
    assert_allclose(ends(fit, "bootstrap"), [expected], atol=0.003)


@pytest.mark.parametrize("loss", [sg.LeastSquares("y - m[g]", "m"), sg.Loss("abs(y - m[g])", "m")])
def test_a_sample_without_a_group_says_nothing_of_it(loss):
    fit = loss.fit({"y": Y, "g": ["rare"] * 2 + ["usual"] * 22})
    count = np.sum(picks(24).min(axis=1) > 1)
    with pytest.warns(sg.ConvergenceWarning, match=rf"{count} do not determine 'm\[rare\]'"):
        lower, upper = fit.confidence_intervals(method="bootstrap", samples=399)["m"]
    assert_allclose([lower[0], upper[0]], np.sort(Y[:2]), rtol=1e-7)


def test_estimates_that_run_away_make_an_end_infinite():
    counts = np.array([2, 1] + [0] * 8)
    fit, means = (
        sg.Likelihood("n ~ poisson(exp(m))", "m").fit({"n": counts}),
        counts[picks(10)].mean(1),
    )
    with pytest.warns(sg.ConvergenceWarning, match=f"{np.sum(means == 0)} ended with 'no minimum'"):
        found = ends(fit, "bootstrap", samples=399)
    assert_allclose(np.exp(found), percentiles(means), rtol=1e-7)
    assert found[0, 0] == -np.inf


@pytest.mark.parametrize(("method", "words"), [("profile", "4/4"), ("bootstrap", "399/399")])
def test_progress_is_shown(method, words, capsys):
    ends(LINE.fit(DATA), method, samples=399, progress=True)
    assert words in capsys.readouterr().err


def test_dask_data_has_profiles_and_no_bootstrap():
    fit = LINE.fit({name: da.from_array(column, 12) for name, column in DATA.items()})
    assert_allclose(ends(fit), ends(fit, "wald"), rtol=1e-7)
    with pytest.raises(sg.SymgdError, match="in this process"):
        ends(fit, "bootstrap")


@pytest.mark.parametrize(
    ("fit", "how", "words"),
    [
        (lambda: LINE.fit(DATA), {"method": "profil"}, "Did you mean 'profile'"),
        (lambda: LINE.fit(DATA), {"level": 95}, "between 0 and 1"),
        (lambda: LINE.fit(DATA), {"method": "bootstrap", "samples": 10}, "samples.*40"),
        (lambda: LINE.fit(DATA), {"method": "bootstrap", "samples": 10**9}, "limited"),
        (lambda: LINE.fit(DATA), {"method": "bootstrap", "kind": "cluster"}, "no clusters"),
        (lambda: LINE.fit(DATA, cluster=X // 1), {}, "cluster errors do not"),
        (lambda: LINE.fit(DATA, max_iter=0, tol=0), {}, "'steps done'"),
        (lambda: LINE.fit({"x": X[:2], "y": Y[:2]}), {}, "no scatter"),
        (lambda: sg.Loss("abs(y - m)", "m").fit(DATA), {}, "method='bootstrap'"),
        (lambda: sg.compile("v**2", "v").minimize([1.0]), {"method": "bootstrap"}, "no rows"),
        (lambda: pickle.loads(pickle.dumps(LINE.fit(DATA))), {}, "does not hold its data"),
    ],
)
def test_refusals(fit, how, words):
    with pytest.raises(sg.SymgdError, match=words):
        ends(fit(), **how)
