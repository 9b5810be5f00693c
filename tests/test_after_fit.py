"""Known errors, clusters, statistics, estimates and comparisons, against SciPy and statsmodels."""

import json
import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import stored
from numpy.testing import assert_allclose
from scipy import optimize, stats

import symgd as sg

RNG = np.random.default_rng(15)
X, Z = np.linspace(0, 4, 60), RNG.normal(size=60)
SD, GROUP = 0.05 + 0.03 * X, RNG.choice(["east", "north", "south"], 60)
FIRM, WEIGHTS = RNG.integers(0, 12, 60), RNG.integers(0, 4, 60).astype(float)
Y = 1 + 0.5 * X + 0.1 * Z + RNG.normal(0, 0.4, 60)
FALLING, COUNTS = 3 * np.exp(-0.7 * X) + RNG.normal(0, SD), RNG.poisson(np.exp(0.3 + 0.4 * X))
DATA = {"x": X, "z": Z, "y": Y, "g": GROUP, "n": COUNTS, "firm": FIRM}
DESIGN = np.c_[X**0, X]

LINE, PLANE = sg.LeastSquares("y ~ a + b*x", "a b"), sg.LeastSquares("y ~ a + b*x + c*z", "a b c")
DECAY = sg.LeastSquares("m = a*exp(-k*x); y ~ m", "a k")
POISSON = sg.Likelihood("m = exp(a + b*x); n ~ poisson(m)", "a b")
EFFECTS = sg.LeastSquares("y - a[g] - b*x", "a b")


def decay(x, a, k):
    return a * np.exp(-k * x)


def decay_slopes(x, a, k):
    return np.c_[decay(x, 1, k), -x * decay(x, a, k)]


def flat(by_name):
    return np.hstack(list(by_name.values()))


def assert_band(band, frame, rtol=1e-7):
    columns = ["mean", "mean_se", "mean_ci_lower", "mean_ci_upper"]
    assert_allclose(np.transpose(band), frame[columns], rtol=rtol)


@pytest.mark.parametrize("sigma", ["sd", SD, 0.1], ids=["name", "array", "number"])
def test_sigma_gives_absolute_errors(sigma):
    fit = DECAY.fit({"x": X, "y": FALLING, "sd": SD}, [1, 1], sigma=sigma)
    sd = SD if isinstance(sigma, str) else sigma * X**0
    x, covariance = optimize.curve_fit(
        decay, X, FALLING, [1, 1], sd, True, jac=decay_slopes, xtol=1e-14, ftol=1e-14
    )
    assert_allclose(fit.x, x, rtol=1e-6)
    assert_allclose(fit.covariance(), covariance, rtol=1e-6)
    residuals = FALLING - decay(X, *fit.x)
    chi2, density = np.sum((residuals / sd) ** 2), stats.norm.logpdf(residuals, 0, sd).sum()
    wanted = {"rows": 60, "dof": 58, "chi2": chi2, "reduced_chi2": chi2 / 58}
    wanted["r2"] = 1 - chi2 / sm.WLS(FALLING, X**0, sd**-2).fit().ssr
    wanted |= {"log_likelihood": density, "aic": 4 - 2 * density}
    assert fit.statistics == pytest.approx(wanted | {"bic": 2 * np.log(60) - 2 * density})
    assert_allclose(fit.residuals(), residuals, atol=1e-14)
    assert fit.confidence_intervals()["k"] == pytest.approx(
        stats.norm.interval(0.95, fit.x[1], fit.stderr["k"])
    )


def test_sigma_and_bands_on_unix_times(tmp_path):
    start = 1.7e9
    times = start + 5 * X
    fit = LINE.fit({"x": times, "y": Y}, sigma=SD)
    x, covariance = optimize.curve_fit(
        lambda t, a, b: a + b * t,
        times - start,
        Y,
        None,
        SD,
        True,
        jac=lambda t, *_: np.c_[t**0, t],
    )
    back, design = np.array([[1, -start], [0, 1]]), np.c_[X**0, times - start]
    assert_allclose(fit.x, back @ x, rtol=1e-6)
    assert_allclose(fit.covariance(), back @ covariance @ back.T, rtol=1e-6)
    fit.save(tmp_path / "fit.json")
    for each in (fit, sg.load(tmp_path / "fit.json")):
        errors = each.estimate("a + b*x", {"x": times}).stderr
        assert_allclose(errors**2, (design @ covariance * design).sum(axis=1), rtol=1e-6)


@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["plain", "weighted"])
def test_a_line_as_in_statsmodels(weights):
    kept = X >= 0 if weights is None else weights > 0
    peer = sm.WLS(Y[kept], DESIGN[kept], 1 if weights is None else weights[kept]).fit()
    fit, rows = LINE.fit(DATA, weights=weights), kept.sum()
    wanted = {"rows": rows, "dof": peer.df_resid, "r2": peer.rsquared, "log_likelihood": peer.llf}
    noise = {"aic": peer.aic + 2, "bic": peer.bic + np.log(rows)}
    assert fit.statistics == pytest.approx(wanted | noise, rel=1e-10)
    assert_allclose(flat(fit.pvalues), peer.pvalues, rtol=1e-7)
    assert fit.correlation()[0, 1] == pytest.approx(peer.cov_params()[0, 1] / peer.bse.prod())
    assert_allclose(fit.residuals()[kept], peer.resid, atol=1e-12)
    band = fit.estimate("a + b*x", {"x": X}, level=0.9)
    assert_band(band, peer.get_prediction(DESIGN).summary_frame(0.1))


def test_a_count_model_as_in_statsmodels():
    fit = POISSON.fit(DATA, weights=WEIGHTS)
    peer = sm.GLM(COUNTS, DESIGN, sm.families.Poisson(), freq_weights=WEIGHTS).fit(tol=1e-13)
    wanted = {
        "dof": peer.df_resid,
        "log_likelihood": peer.llf,
        "aic": peer.aic,
        "bic": peer.bic_llf,
    }
    assert fit.statistics == pytest.approx(wanted | {"rows": np.count_nonzero(WEIGHTS)})
    assert_allclose(flat(fit.pvalues), peer.pvalues, rtol=1e-5)
    assert_allclose(fit.residuals(), peer.resid_response, atol=1e-7)
    wanted_errors = peer.get_prediction(DESIGN).se_mean
    assert_allclose(fit.estimate("m", {"x": X}).stderr, wanted_errors, rtol=1e-6)


@pytest.mark.parametrize("cluster", ["firm", GROUP, pd.Series(FIRM + 2**60)], ids=type)
def test_cluster_errors_as_in_statsmodels(cluster):
    groups = pd.factorize(FIRM if isinstance(cluster, str) else cluster)[0]
    peers = {LINE: sm.OLS(Y, DESIGN), POISSON: sm.GLM(COUNTS, DESIGN, sm.families.Poisson())}
    for loss, model in peers.items():
        fit = loss.fit(DATA, cluster=cluster)
        peer = model.fit(cov_type="cluster", cov_kwds={"groups": groups}, tol=1e-13)
        assert_allclose(fit.covariance(), peer.cov_params(), rtol=1e-6)
        assert_allclose(fit.pvalues["a"], peer.pvalues[0], rtol=1e-4)
        assert_allclose(fit.covariance("sandwich"), loss.fit(DATA).covariance("sandwich"))
        assert f"{groups.max() + 1} clusters" in pickle.loads(pickle.dumps(fit)).summary()


def test_sigma_and_clusters_follow_their_rows():
    holes = {**DATA, "y": np.where(X[7] == X, np.nan, Y)}
    labels = [None if row == 3 else f"firm {firm}" for row, firm in enumerate(FIRM)]
    kept = ~np.isin(range(60), (3, 7))
    fit = LINE.fit(holes, sigma=SD, cluster=labels, missing="drop")
    peer = sm.WLS(Y[kept], DESIGN[kept], SD[kept] ** -2)
    found = peer.fit(cov_type="cluster", cov_kwds={"groups": FIRM[kept]})
    assert_allclose(fit.covariance(), found.cov_params(), rtol=1e-8)
    held_out = {"x": X[:9], "y": Y[:9] + 1, "sd": SD[:9]}
    fit = LINE.fit({**DATA, "sd": SD}, sigma="sd", cluster="firm", validation=held_out)
    gaps = (held_out["y"] - DESIGN[:9] @ fit.x) / SD[:9]
    assert fit.validation_loss == pytest.approx(np.mean(gaps**2))


@pytest.mark.parametrize(
    ("loss", "options", "words"),
    [
        (LINE, {"sigma": np.where(X[4] == X, 0, SD)}, "is 0 in row 4.*above 0"),
        (LINE, {"sigma": -1}, "above 0"),
        (LINE, {"sigma": np.where(X[4] == X, np.nan, SD)}, "sigma=.*row 4"),
        (LINE, {"sigma": SD[1:]}, "'sigma=' has 59"),
        (LINE, {"sigma": "zz"}, "no column 'zz'"),
        (LINE, {"sigma": SD, "weights": WEIGHTS}, "both"),
        (LINE, {"sigma": SD, "validation": DATA}, "its own sigma"),
        (POISSON, {"sigma": SD}, "for LeastSquares"),
        (LINE, {"cluster": X**0}, "one cluster"),
        (LINE, {"cluster": DESIGN}, "one label for each row"),
        (LINE, {"cluster": FIRM[1:]}, "'cluster=' has 59"),
        (LINE, {"cluster": np.where(X[4] == X, np.nan, FIRM)}, "cluster=.*row 4"),
        (EFFECTS, {"fixed": {"a[nort]": 0}}, r"Did you mean 'a\[north\]'"),
        (EFFECTS, {"start": {"a[north]": [0, 1]}}, "one number"),
        (EFFECTS, {"start": {"a[north]": 0}, "bounds": {"a[north]": (1, 2)}}, "outside"),
    ],
)
def test_bad_options_are_refused(loss, options, words):
    with pytest.raises(sg.SymgdError, match=words):
        loss.fit(DATA, **options)


def test_the_summary_s_names_work_in_options_and_estimates():
    dummies = np.c_[GROUP[:, None] == ["east", "north", "south"], X]
    fit = EFFECTS.fit(DATA, fixed={"a[north]": 0})
    assert_allclose(fit.x, np.insert(sm.OLS(Y, dummies[:, [0, 2, 3]]).fit().params, 1, 0))
    assert np.isnan(fit.pvalues["a"]).tolist() == [False, True, False]
    assert EFFECTS.fit(DATA, bounds={"a[south]": (5, None)}).params["a"][2] == 5
    assert EFFECTS.fit(DATA, {"a[south]": 7, "a": 2}, path=True).history.path[0, :3].tolist() == [
        2,
        2,
        7,
    ]
    fit, peer = EFFECTS.fit(DATA), sm.OLS(Y, dummies).fit()
    contrast = peer.t_test([-1, 0, 1, 0])
    wanted = [contrast.effect[0], contrast.sd.item(), *contrast.conf_int()[0]]
    assert_allclose(fit.estimate("a[south] - a[east]"), wanted)
    assert_allclose(fit.estimate("a[2] - a[0]"), wanted)
    assert_allclose(fit.estimate("a").stderr, peer.bse[:3])
    assert_band(fit.estimate("a[g] + b*x", DATA), peer.get_prediction(dummies).summary_frame())
    assert fit.statistics["r2"] == pytest.approx(peer.rsquared)


def test_a_number_that_labels_an_entry_is_not_its_position():
    fit = EFFECTS.fit({**DATA, "g": pd.Categorical(1 + FIRM % 3)})
    assert fit.estimate("a[1]").value == fit.x[0]
    with pytest.raises(sg.SymgdError, match=r"no a\[0\]"):
        fit.estimate("a[1] - a[0]")


def test_a_half_life_and_a_list():
    fit = DECAY.fit({"x": X, "y": FALLING}, [1, 1])
    (a, k), half_life = fit.x, fit.estimate("log(2)/k")
    assert half_life[:2] == pytest.approx((np.log(2) / k, np.log(2) / k**2 * fit.stderr["k"]))
    assert pickle.loads(pickle.dumps(half_life)) == half_life
    both, slopes = fit.estimate(["m", "k"], {"x": X}), decay_slopes(X, a, k)
    assert_allclose(both.value, fit.predict(["m", "k"], {"x": X}))
    assert_allclose(both.stderr[:, 0] ** 2, (slopes @ fit.covariance() * slopes).sum(axis=1))
    assert_allclose(both.stderr[:, 1], fit.stderr["k"])


def test_only_what_the_data_determines_has_an_error():
    fit, peer = PLANE.fit({**DATA, "z": 2 * X}), sm.OLS(Y, DESIGN).fit()
    found = fit.estimate(["b + 2*c", "b", "b + c", "a"]).stderr
    assert_allclose(found, [peer.bse[1], np.nan, np.nan, peer.bse[0]])
    assert fit.statistics == pytest.approx(LINE.fit(DATA).statistics)
    assert np.isnan(PLANE.fit({**DATA, "z": 0 * X}).estimate("b + c").stderr)
    fit = PLANE.fit(DATA, fixed={"a": 0}, bounds={"c": (1, 2)})
    found = fit.estimate(["sqrt(a) + b", "c", "a"]).stderr
    assert_allclose(found, [fit.stderr["b"], np.nan, 0])
    assert fit.statistics["dof"] == 58


def test_statistics_that_do_not_apply_are_absent():
    ridge = sg.LeastSquares("y ~ a + b*x", "a b", "b**2").fit(DATA)
    assert list(ridge.statistics) == ["rows", "r2", "log_likelihood"]
    assert ridge.statistics["r2"] == pytest.approx(1 - np.mean(ridge.residuals() ** 2) / Y.var())
    assert "r2" not in sg.LeastSquares("y - z - a", "a").fit(DATA).statistics
    assert "r2" not in LINE.fit({"x": X, "y": 0.1 * X**0}).statistics
    assert sg.compile("(a - 1)**2", "a").minimize([0]).statistics == {}
    plain = sg.Loss("(y - a)**2", "a").fit(DATA)
    assert plain.statistics == {"rows": 60}
    with pytest.raises(sg.SymgdError, match="Residuals need"):
        plain.residuals()
    with pytest.raises(sg.SymgdError, match="Fit 2 has no AIC"):
        sg.compare(LINE.fit(DATA), ridge)


def test_the_summary_is_short():
    lines = LINE.fit({**DATA, "x": X + 10}, sigma=0.4).summary().splitlines()
    assert lines[5].split() == ["parameter", "estimate", "stderr", "lower", "upper", "pvalue"]
    assert [line.split()[0] for line in lines[9:]] == [
        "dof",
        "log_likelihood",
        "Strong",
        "Standard",
    ]
    assert "a and b -0.995" in lines[11]


def test_comparisons_as_in_statsmodels():
    small, large = sm.OLS(Y, DESIGN).fit(), sm.OLS(Y, np.c_[DESIGN, Z]).fit()
    table = sg.compare(LINE.fit(DATA), pickle.loads(pickle.dumps(PLANE.fit(DATA))))
    assert (table.statistic, table.pvalue) == pytest.approx(large.compare_f_test(small)[:2])
    assert (table.parameters, table.aic) == ([3, 4], pytest.approx([small.aic + 2, large.aic + 2]))
    assert "F(1, 57)" in str(table)
    assert str(pickle.loads(pickle.dumps(table))) == str(table)
    assert table.to_frame()["delta_aic"].min() == 0
    known = [loss.fit(DATA, sigma=0.4) for loss in (LINE, PLANE)]
    assert sg.compare(*known).pvalue == pytest.approx(
        stats.chi2.sf((small.ssr - large.ssr) / 0.16, 1)
    )
    counts = sg.compare(POISSON.fit(DATA, fixed={"b": 0}), POISSON.fit(DATA))
    assert counts.pvalue == pytest.approx(sm.Poisson(COUNTS, DESIGN).fit(disp=0).llr_pvalue)
    assert np.isnan(sg.compare(LINE.fit(DATA), LINE.fit({**DATA, "x": Z})).pvalue)


@pytest.mark.parametrize(
    ("data", "options", "words"),
    [
        ({"y": Y[::-1]}, {}, "responses differ"),
        ({"x": X[1:], "y": Y[1:], "z": Z[1:]}, {}, "60 and 59 rows"),
        ({}, {"weights": 1 + WEIGHTS}, "weights differ"),
    ],
)
def test_fits_of_different_data_are_not_compared(data, options, words):
    with pytest.raises(sg.SymgdError, match=words):
        sg.compare(LINE.fit(DATA), PLANE.fit(DATA | data, **options))


def test_written_densities_are_compared_by_their_columns():
    written = sg.Likelihood("s = a + b*x; n*s - exp(s) - loggamma(n + 1)", "a b")
    fit = written.fit(DATA)
    assert sg.compare(fit, POISSON.fit(DATA)).delta_aic == pytest.approx([0, 0], abs=1e-9)
    with pytest.raises(sg.SymgdError, match="values of 'n' differ"):
        sg.compare(written.fit({**DATA, "n": COUNTS[::-1]}, fixed={"b": 0}), fit)


def assert_each_as_alone(many, alone):
    for fits in (many, pickle.loads(pickle.dumps(many))):
        half_lives, bands = fits.estimate("log(2)/k"), fits.estimate("m", {"x": X[:4]})
        for k, fit in alone.items():
            assert {n: v[k] for n, v in fits.statistics.items()} == pytest.approx(fit.statistics)
            assert_allclose(np.array(half_lives)[:, k], fit.estimate("log(2)/k"), rtol=1e-6)
            assert_allclose(np.array(bands)[:, k], fit.estimate("m", {"x": X[:4]}), rtol=1e-6)


def test_each_of_a_stack_has_statistics_and_estimates():
    stack = np.array([FALLING, FALLING * np.nan, 2 * FALLING + SD])
    with pytest.warns(sg.ConvergenceWarning):
        many = DECAY.fit_many({"x": X, "y": stack}, [1, 1], sigma=SD)
    assert_each_as_alone(
        many, {k: DECAY.fit({"x": X, "y": stack[k]}, [1, 1], sigma=SD) for k in (0, 2)}
    )
    assert np.isnan([many.statistics["chi2"][1], many.estimate("log(2)/k").stderr[1]]).all()


def test_each_group_has_statistics_and_estimates():
    frame = pd.DataFrame({"x": X, "y": np.where(X[9] == X, np.nan, FALLING), "g": GROUP})
    many = DECAY.fit_many(frame, [1, 1], by="g", missing="drop")
    alone = [DECAY.fit(part.dropna(), [1, 1]) for _, part in frame.groupby("g")]
    assert_each_as_alone(many, dict(enumerate(alone)))


def test_dask_data_gives_the_same():
    frame = pd.DataFrame({"x": X, "y": FALLING, "sd": SD, "g": FIRM % 3})
    lazy, options = dd.from_pandas(frame, 3), {"start": [1, 1], "sigma": "sd"}
    there, here = DECAY.fit(lazy, **options), DECAY.fit(frame, **options)
    assert there.statistics == pytest.approx(here.statistics)
    assert sg.compare(there, here).test is None
    alone = [DECAY.fit(part, **options) for _, part in frame.groupby("g")]
    assert_each_as_alone(DECAY.fit_many(lazy, by="g", **options), dict(enumerate(alone)))
    with pytest.raises(sg.SymgdError, match="in this process"):
        DECAY.fit(lazy, cluster="g")


def test_a_saved_fit_keeps_its_statistics_and_estimates(tmp_path):
    fit = PLANE.fit({**DATA, "z": 2 * X}, sigma=SD, cluster="firm")
    fit.save(path := tmp_path / "fit.json")
    loaded = sg.load(path)
    assert json.loads(path.read_text())["version"] == 2
    assert (loaded.statistics, loaded.summary()) == (fit.statistics, fit.summary())
    np.testing.assert_array_equal(*(f.estimate(["b + 2*c", "b"]) for f in (loaded, fit)))
    with pytest.raises(sg.SymgdError, match="does not hold its data"):
        loaded.residuals()


def test_a_saved_fit_holds_optional_entries_by_name(tmp_path):
    LINE.fit(DATA).save(path := tmp_path / "fit.json")
    document, extras = json.loads(path.read_text()), {"more": {"z": 1.5, "a": [[1.0, "inf"]]}}
    path.write_text(json.dumps(document | {"extras": extras}))
    sg.load(path).save(path)
    assert json.loads(path.read_text())["extras"] == extras
    del document["extras"]
    path.write_text(json.dumps(document))
    assert sg.load(path).summary() == LINE.fit(DATA).summary()


def test_what_the_release_stored_estimates_but_has_no_statistics(tmp_path):
    old = sg.load(stored.FOLDER / "fit_plain.json")
    old.save(tmp_path / "again.json")
    wanted = sg.LeastSquares(stored.CURVE, "a k").fit(stored.DECAY, [1, 1]).estimate("a/k")
    pickled = pickle.loads((stored.FOLDER / "fit_plain.pickle").read_bytes())
    for fit in (old, pickled, sg.load(tmp_path / "again.json")):
        assert_allclose(fit.estimate("a/k"), wanted, rtol=1e-6)
        with pytest.raises(sg.SymgdError, match="older symgd"):
            _ = fit.statistics
    with pytest.raises(sg.SymgdError, match="older symgd"):
        pickle.loads((stored.FOLDER / "many_stacked.pickle").read_bytes()).estimate("k")


def test_a_covariance_of_version_1_with_too_few_digits_gives_no_band(tmp_path):
    LINE.fit({"x": 1.7e9 + X, "y": Y}).save(path := tmp_path / "fit.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"version": 1}))
    with pytest.raises(sg.SymgdError, match="too few digits"):
        sg.load(path).estimate("a + b*x", {"x": 1.7e9})


def test_data_that_was_changed_gives_no_statistics():
    y = Y.copy()
    fit = LINE.fit({"x": X, "y": y})
    y += 1
    for ask in (lambda: fit.statistics, fit.residuals):
        with pytest.raises(sg.SymgdError, match="changed in place"):
            ask()


@pytest.mark.parametrize(
    "residual", ["(y - a - b*x)/0.1", "y/1000 - a - b*x", "a + b*x - 100*y", "(y - a - b*x)/c"]
)
def test_r2_does_not_depend_on_the_units_of_a_residual(residual):
    fit = sg.LeastSquares(residual, "a b").fit(DATA | {"c": 0.3})
    assert fit.statistics["r2"] == pytest.approx(sm.OLS(Y, DESIGN).fit().rsquared)
    with pytest.raises(sg.SymgdError, match="responses differ"):
        sg.compare(fit, PLANE.fit(DATA))


def test_residuals_over_a_column_are_compared_only_with_their_like():
    small = sg.LeastSquares("(y - a - b*x)/s", "a b").fit(DATA | {"s": SD})
    large = sg.LeastSquares("(y - a - b*x - c*z)/s", "a b c").fit(DATA | {"s": SD})
    expected = sm.WLS(Y, np.c_[DESIGN, Z], SD**-2).fit().pvalues[-1]
    assert sg.compare(small, large).pvalue == pytest.approx(expected)
    assert "r2" not in small.statistics
    with pytest.raises(sg.SymgdError, match="responses differ"):
        sg.compare(small, PLANE.fit(DATA))


def test_fits_of_several_responses_are_compared_only_with_their_like():
    small = sg.LeastSquares("[y, z] ~ [a, b]", "a b").fit(DATA)
    large = sg.LeastSquares("[y, z] ~ [a + c*x, b]", "a b c").fit(DATA)
    design = np.c_[np.repeat(np.eye(2), len(X), axis=0), np.r_[X, 0 * X]]
    expected = sm.OLS(np.r_[Y, Z], design).fit().pvalues[-1]
    assert sg.compare(small, large).pvalue == pytest.approx(expected)
    for other in (LINE, sg.LeastSquares("[exp(y), z] ~ [a, b]", "a b")):
        with pytest.raises(sg.SymgdError, match="responses differ"):
            sg.compare(large, other.fit(DATA))


def test_counts_are_not_compared_with_precisions():
    density = sg.Likelihood("y ~ normal(m, s)", "m s")
    with pytest.raises(sg.SymgdError, match="weights differ"):
        sg.compare(density.fit(DATA, weights=WEIGHTS), LINE.fit(DATA, weights=WEIGHTS))


def test_labels_that_look_like_other_things_name_their_entries():
    labels = np.array(["(0, 1]", "A B", "AB", "i", "x"])
    fit = EFFECTS.fit(DATA | {"g": labels[np.arange(len(X)) % 5]})
    a, b = fit.params.values()
    assert [fit.estimate(name).value for name in fit.names] == [*a, b]
    assert fit.estimate("sum(a[i] for i in range(5))").value == pytest.approx(a.sum())
    assert fit.estimate("a[x] + b*x", {"x": [0, 1]}).value == pytest.approx([a[4], a[4] + b])
