"""A constrained fit has the errors and statistics of the same model with fewer parameters."""

import json
import pickle

import dask.array
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

import symgd as sg
from symgd import cli

RNG = np.random.default_rng(0)
X = RNG.normal(size=(60, 3))
Y = X @ [0.7, 0.5, -0.1] + RNG.normal(0, 0.2, 60)
DATA = {"x": X, "y": Y}
LINEAR = sg.LeastSquares("y ~ dot(w, x)", "w")
TO_ALL = np.array([[1, 0], [0, 1], [-1, -1]])  # w is this times two parameters, plus (0, 0, 1)


@pytest.mark.parametrize(("kind", "theirs"), [(None, "nonrobust"), ("sandwich", "HC0")])
@pytest.mark.parametrize("units", [1, 1e9])
def test_a_linear_constraint(kind, theirs, units):
    scales = np.array([units, 1, 1])
    data = {"x": X * scales, "y": Y, "A": np.array([scales, 2 * scales]), "b": [1, 2]}
    fit = LINEAR.fit(data, subject_to=["A @ w == b", "w[1] <= 5"])
    peer = sm.OLS(Y - X[:, 2], X @ TO_ALL).fit(cov_type=theirs)
    assert fit.x * scales == pytest.approx(TO_ALL @ peer.params + [0, 0, 1], 1e-11)
    expected = TO_ALL @ peer.cov_params() @ TO_ALL.T
    assert fit.covariance(kind) * np.outer(scales, scales) == pytest.approx(expected, 1e-10)
    assert [fit.statistics[name] for name in ("dof", "aic")] == pytest.approx([58, peer.aic + 2])


def test_active_inequalities_are_held():
    fit = LINEAR.fit(DATA, subject_to=["sum(w) == 1", "w >= 0"])
    peer = sm.OLS(Y - X[:, 1], X[:, 0] - X[:, 1]).fit()
    assert fit.x.tolist() == [pytest.approx(peer.params[0]), pytest.approx(1 - peer.params[0]), 0]
    assert fit.stderr["w"] == pytest.approx([*peer.bse, *peer.bse, 0])
    assert np.isnan(fit.pvalues["w"][2])
    assert fit.estimate("sum(w)").stderr == pytest.approx(0, abs=1e-15)
    assert "held by a constraint" in fit.summary()
    bounded = LINEAR.fit(DATA, subject_to="sum(w) == 1", bounds={"w": (0, None)})
    assert bounded.stderr["w"] == pytest.approx([*peer.bse, *peer.bse, np.nan], nan_ok=True)


def test_a_curved_constraint_adds_its_curvature():
    data = {"u": X[:, 0], "v": X[:, 1], "y": 2 * Y}
    on_circle = sg.Likelihood("y ~ normal(a*u + b*v, s)", "a b s")
    fit = on_circle.fit(data, subject_to="a**2 + b**2 == 1")
    by_angle = sg.Likelihood("y ~ normal(cos(t)*u + sin(t)*v, s)", "t s").fit(data)
    expected = by_angle.estimate("[cos(t), sin(t), s]")
    assert fit.x == pytest.approx(expected.value, 1e-7)
    assert list(fit.stderr.values()) == pytest.approx(expected.stderr, 1e-7)


def test_a_constraint_identifies_effects_by_their_labels():
    frame = pd.DataFrame({"g": ["north", "south", "west"] * 20, "y": Y})
    means, model = frame.groupby("g").y.mean().to_numpy(), sg.LeastSquares("y ~ m + a[g]", "m a")
    fit = model.fit(frame, subject_to="sum(a) == 0")
    assert fit.x == pytest.approx([means.mean(), *(means - means.mean())])
    assert np.isfinite(fit.covariance()).all()
    numbered = model.fit({"g": np.arange(60) % 3, "y": Y}, subject_to="sum(a) == 0")
    assert numbered.x == pytest.approx(fit.x)
    tied = model.fit(frame, subject_to=["a[north] == a[south]", "m == 0"])
    assert tied.x == pytest.approx([0, means[:2].mean(), means[:2].mean(), means[2]])
    assert sg.compare(tied, fit).parameters == [3, 4]


def test_other_ways_to_give_the_data():
    expected = LINEAR.fit(DATA, subject_to="sum(w) == 1").x
    chunks = {
        name: dask.array.from_array(value, (30, -1)[: value.ndim]) for name, value in DATA.items()
    }
    for fit in (
        LINEAR.bind({**DATA, "total": 1}).minimize(subject_to="sum(w) == total"),
        LINEAR.fit(DATA, sigma=0.2, subject_to="sum(w) == 1"),
        LINEAR.fit(chunks, subject_to="sum(w) == 1"),
    ):
        assert fit.x == pytest.approx(expected, 1e-10)


def test_a_constant_of_a_constraint_is_tuned():
    fit = LINEAR.fit(DATA, subject_to="dot(w, w) <= r", tune={"r": [0.1, 4]}, validation=0.3)
    assert fit.chosen == {"r": 4}
    assert len(fit.history.validation) == len(fit.history.loss)


def test_saved_fits_keep_their_constraints(tmp_path):
    fit = LINEAR.fit(DATA, subject_to=["sum(w) == 1", "w >= 0", "w[0] >= w[1] >= w[2] >= -1"])
    fit.save(tmp_path / "fit.json")
    for copy in (sg.load(tmp_path / "fit.json"), pickle.loads(pickle.dumps(fit))):
        assert repr(copy.multipliers) == repr(fit.multipliers)
        assert copy.summary() == fit.summary()
    assert "Subject to: sum(w) == 1  (multiplier" in fit.summary()


def test_what_would_ignore_the_constraints_is_refused():
    with pytest.raises(sg.SymgdError, match="fit_many takes no constraints"):
        LINEAR.fit_many(DATA, by=np.arange(60) % 2, subject_to="sum(w) == 1")
    with pytest.raises(sg.SymgdError, match="'x', which varies by row"):
        LINEAR.fit(DATA, subject_to="dot(w, x) >= 0")


def test_labels_in_another_order_are_refused():
    data = {"x": pd.DataFrame(X, columns=[*"abc"]), "y": Y, "cost": pd.Series([1, 2, 3], [*"cba"])}
    with pytest.raises(sg.SymgdError, match="different orders"):
        LINEAR.fit(data, subject_to="dot(cost, w) <= 1")


@pytest.mark.filterwarnings("default::symgd.ConvergenceWarning")
def test_the_command_line(tmp_path, capsys):
    pd.DataFrame({"u": X[:, 0], "v": X[:, 1], "y": Y}).to_csv(tmp_path / "d.csv", index=False)
    command = [
        "fit",
        str(tmp_path / "d.csv"),
        "--least-squares",
        "y ~ a*u + b*v",
        "--params",
        "a,b",
    ]
    command += ["--json", "--subject-to", "a + b == total", "--set", "total=1"]
    assert cli.main(command) == 0
    found, peer = json.loads(capsys.readouterr().out), sm.OLS(Y - X[:, 1], X[:, 0] - X[:, 1]).fit()
    assert [found["params"]["a"], found["stderr"]["b"]] == pytest.approx([*peer.params, *peer.bse])
    assert found["multipliers"] == [pytest.approx(2 * np.mean(peer.resid * X[:, 0]))]
    assert cli.main([*command, "--subject-to", "a + b >= 2"]) == 1
    assert json.loads(capsys.readouterr().out)["status"] == "infeasible"
