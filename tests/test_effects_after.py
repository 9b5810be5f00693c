"""What follows a fit with random effects, against the closed forms of a one-way layout."""

import json
import pickle

import laplace_oracle as oracle
import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

import symgd as sg
from symgd.cli import main
from symgd.plot.fits import curves_for

FORMULA = "u[farm] ~ normal(0, tau); m = a + b*x + u[farm]; y ~ normal(m, sigma)"
MODEL = sg.Likelihood(FORMULA, "a b tau sigma")
RNG = np.random.default_rng(0)
G, X = RNG.permutation(60) % 12, RNG.normal(size=60)
Y = 1 + 2 * X + RNG.normal(size=12)[G] + 0.8 * RNG.normal(size=60)
FARMS = np.array([f"farm {letter}" for letter in "abcdefghijkl"])
DATA = pd.DataFrame({"farm": FARMS[G], "x": X, "y": Y})


@pytest.fixture(scope="module")
def fit():
    return MODEL.fit(DATA)


def losses(p):
    """Minus each farm's log-likelihood."""
    covariance = p[2] ** 2 + p[3] ** 2 * np.eye(5)
    return np.array(
        [oracle.normal_loss((Y - p[0] - p[1] * X)[k == G], covariance) for k in range(12)]
    )


def posterior(p):
    """The effects' means, and their common variance."""
    variance = 1 / (5 / p[3] ** 2 + 1 / p[2] ** 2)
    return np.bincount(G, Y - p[0] - p[1] * X) * variance / p[3] ** 2, variance


def test_effects_predictions_and_residuals(fit):
    (a, b, *_), (means, variance) = fit.x, posterior(fit.x)
    assert fit.effects_levels == {"u": list(FARMS)}
    np.testing.assert_allclose(fit.effects["u"], means)
    np.testing.assert_allclose(fit.effects_stderr["u"], np.sqrt(variance))
    np.testing.assert_allclose(fit.residuals(), Y - a - b * X - means[G])
    new = {"farm": ["farm c", "elsewhere"], "x": [1.0, 2.0]}
    np.testing.assert_allclose(fit.predict("m", new), [a + b + means[2], a + 2 * b])
    assert fit.predict("u[farm]", {"farm": "farm b"}) == pytest.approx(means[1])
    assert fit.predict("a + b") == pytest.approx(a + b)
    assert "u (12 levels)" in fit.summary()
    with pytest.raises(sg.SymgdError, match="missing in row 1"):
        fit.predict("m", {"farm": ["farm a", None], "x": 0.0})


def test_estimates_carry_the_errors_of_effects_and_parameters(fit):
    found = fit.estimate("m", {"farm": ["farm c", "elsewhere"], "x": 1.0})
    slopes = oracle.gradient(lambda p: p[0] + p[1] + np.array([posterior(p)[0][2], 0]), fit.x)
    variances = (slopes.T @ fit.covariance() @ slopes).diagonal() + [posterior(fit.x)[1], 0]  # noqa: RUF005
    np.testing.assert_allclose(found.stderr, np.sqrt(variances))
    contrast = fit.estimate("u[farm] - u[other]", {"farm": "farm a", "other": "farm b"})
    slope = oracle.gradient(lambda p: np.subtract(*posterior(p)[0][:2]), fit.x)
    assert contrast.stderr**2 == pytest.approx(
        slope @ fit.covariance() @ slope + 2 * posterior(fit.x)[1]
    )


def test_a_level_of_another_type_is_not_taken_for_a_new_one():
    for known, retyped in ((G, ["0", "1"]), (G.astype(str), [0.0, 1.0])):
        fit = MODEL.fit(DATA.assign(farm=known))
        with pytest.raises(sg.SymgdError, match="Convert the column"):
            fit.predict("u[farm]", {"farm": retyped})
        assert fit.predict("u[farm]", {"farm": "new"}) == 0


def test_levels_are_compared_by_naming_them_in_the_data(fit):
    contrast = fit.estimate("u[farm] - u[other]", {"farm": "farm a", "other": "farm b"})
    assert contrast.value == pytest.approx(fit.effects["u"][0] - fit.effects["u"][1])
    with pytest.raises(sg.SymgdError, match="Pick a level there"):
        fit.estimate("u[north]")


def test_statistics_comparisons_and_profiles_are_marginal(fit):
    total, plain = losses(fit.x).sum(), sg.Likelihood("y ~ normal(a + b*x, s)", "a b s").fit(DATA)
    assert fit.statistics["aic"] == pytest.approx(2 * total + 8)
    gain = -total - plain.statistics["log_likelihood"]
    assert sg.compare(plain, fit).pvalue == pytest.approx(stats.chi2.sf(2 * gain, 1))
    assert plain.effects == plain.effects_stderr == plain.effects_levels == {}
    for tau in fit.confidence_intervals(method="profile")["tau"]:
        refit = optimize.minimize(lambda p, t=tau: losses([*p[:2], t, p[2]]).sum(), [1, 2, 1])
        assert 2 * (refit.fun - total) == pytest.approx(stats.chi2.ppf(0.95, 1), abs=1e-4)


def test_sandwich_and_clusters_go_by_whole_groups(fit):
    scores, bread = oracle.gradient(losses, fit.x), fit.covariance()
    np.testing.assert_allclose(fit.covariance("sandwich"), bread @ scores @ scores.T @ bread, 1e-6)
    paired = scores.reshape(4, 6, 2).sum(axis=2)
    expected = bread @ paired @ paired.T @ bread * (6 / 5 * 59 / 56)
    np.testing.assert_allclose(MODEL.fit(DATA, cluster=G // 2).covariance(), expected, 1e-6)
    with pytest.raises(sg.SymgdError, match="Cluster by whole groups"):
        MODEL.fit(DATA, cluster=np.arange(60) % 7).covariance()


def test_the_bootstrap_draws_whole_groups(fit):
    rng, draws = np.random.default_rng(1), []
    for picks in rng.integers(12, size=(9, 12)):
        parts = [DATA[k == G].assign(farm=copy) for copy, k in enumerate(picks)]
        draws.append(MODEL.fit(pd.concat(parts, ignore_index=True)).params["tau"])
    found = fit.confidence_intervals(0.75, method="bootstrap", samples=9, seed=1)
    np.testing.assert_allclose(found["tau"], [min(draws), max(draws)], rtol=1e-6)


def test_validation_holds_out_whole_groups():
    fit = MODEL.fit(DATA, validation=0.25)
    held = ~np.isin(FARMS, fit.effects_levels["u"])
    assert held.sum() == 3 and len(fit.effects["u"]) == 9
    assert fit.validation_loss == pytest.approx(losses(fit.x)[held].sum() / 15)
    other = MODEL.fit(DATA[G < 8], validation=DATA[G >= 8])
    assert other.validation_loss == pytest.approx(losses(other.x)[8:].sum() / 20)
    with pytest.raises(sg.SymgdError, match="shares levels"):
        MODEL.fit(DATA[:40], validation=DATA[40:])


def test_each_level_is_drawn_with_its_own_effect(fit):
    third = curves_for(fit).series[2]
    expected = fit.estimate("m", {"farm": "farm c", "x": third.grid})
    assert third.label.endswith("farm c")
    np.testing.assert_allclose([third.curve, third.band[0]], [expected.value, expected.lower])


def test_missing_levels():
    holed = DATA.assign(farm=DATA.farm.where(G != 0), y=DATA.y.where(G != 5))
    with pytest.raises(sg.SymgdError, match="NaN or missing"):
        MODEL.fit(holed)
    fit, expected = MODEL.fit(holed, missing="drop"), MODEL.fit(holed.dropna())
    assert fit.dropped == 10 and fit.effects_levels == expected.effects_levels
    np.testing.assert_allclose(fit.effects["u"], expected.effects["u"])


def test_saved_fits_and_pickles(fit, tmp_path):
    fit.save(path := tmp_path / "fit.json")
    for copy in (sg.load(path), pickle.loads(pickle.dumps(fit))):
        assert copy.summary() == fit.summary() and copy.effects_levels == fit.effects_levels
        np.testing.assert_array_equal(copy.effects_stderr["u"], fit.effects_stderr["u"])
        np.testing.assert_allclose(copy.estimate("m", DATA), fit.estimate("m", DATA))
    assert pickle.loads(pickle.dumps(MODEL.bind(DATA)))(fit.x) == pytest.approx(fit.loss)
    document = json.loads(path.read_text())
    document["extras"]["effects_spread"]["rows"][0] = 99
    path.write_text(json.dumps(document))
    with pytest.raises(sg.SymgdError, match="does not hold the covariance"):
        sg.load(path).estimate("m", DATA)
    document["extras"]["effects"]["u"].pop()
    path.write_text(json.dumps(document))
    with pytest.raises(sg.SymgdError, match="damaged"):
        sg.load(path)


def test_the_command_line(fit, tmp_path, capsys):
    DATA.rename(columns={"farm": "site"}).to_csv(path := tmp_path / "farms.csv", index=False)
    options = ["--likelihood", FORMULA, "--params", "a,b,tau,sigma", "--columns", "farm=site"]
    assert main(["fit", str(path), *options, "--json"]) == 0
    document = json.loads(capsys.readouterr().out)
    assert document["effects_levels"] == fit.effects_levels
    np.testing.assert_allclose(document["effects"]["u"], fit.effects["u"])


def test_what_would_cut_a_group_is_refused():
    dask_array = pytest.importorskip("dask.array")
    crossed = sg.Likelihood(f"v[year] ~ normal(0, 1); {FORMULA[:-8]} + v[year], 1)", "a b tau")
    years = DATA.assign(year=np.arange(60) % 5)
    for call, words in [
        (lambda: MODEL.fit(DATA, method="sgd"), "would cut the groups"),
        (lambda: MODEL.fit_many(DATA, by=G % 2), "fit_many does not take"),
        (lambda: MODEL.fit({"farm": G, "x": X, "y": dask_array.from_array(Y)}), "may cut a group"),
        (lambda: MODEL.source("c"), "cannot be exported"),
        (lambda: MODEL.fit({**DATA, "farm": DATA.farm[::-1]}), "different orders"),
        (lambda: crossed.fit(years, validation=0.2), "which leaves one"),
    ]:
        with pytest.raises(sg.SymgdError, match=words):
            call()
