"""Standard errors against statsmodels and closed forms; labels, predictions and saved fits."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import statsmodels.api as sm

import symgd as sg

RNG = np.random.default_rng(0)
X = np.column_stack([np.ones(200), RNG.normal(size=(200, 2))])
Y, COUNTS, WEIGHTS = (
    X @ [1, 2, 3] + RNG.normal(size=200),
    RNG.poisson(np.exp(X[:, 1] / 2)),
    RNG.integers(1, 4, 200),
)
T = np.arange(-2.0, 3)
LINE = {"x": T, "y": 1 + 2 * T + [-1 / 8, 1 / 4, 0, -1 / 4, 1 / 8]}


@pytest.mark.parametrize("reduction", ["mean", "sum"])
def test_weighted_errors_of_each_kind(reduction):
    squares = sg.LeastSquares("y - dot(w, x)", "w", reduction=reduction).fit(
        {"x": X, "y": Y}, weights=WEIGHTS
    )
    general = sg.Loss("(y - dot(w, x))**2", "w", reduction=reduction).fit(
        {"x": X, "y": Y}, weights=WEIGHTS
    )
    peer = sm.WLS(Y, X, WEIGHTS).fit()
    np.testing.assert_allclose(squares.covariance(), peer.cov_params(), rtol=1e-9)
    np.testing.assert_allclose(
        np.transpose(squares.confidence_intervals(0.9)["w"]), peer.conf_int(0.1)
    )
    np.testing.assert_allclose(squares.covariance("sandwich"), peer.cov_HC0, rtol=1e-9)
    np.testing.assert_allclose(general.covariance(), peer.cov_HC0, rtol=1e-9)
    density = "m = exp(dot(w, x)); log(m**y*exp(-m)/factorial(y))"
    poisson = sg.Likelihood(density, "w", reduction=reduction).fit(
        {"x": X, "y": COUNTS}, weights=WEIGHTS
    )
    peer = sm.GLM(COUNTS, X, sm.families.Poisson(), freq_weights=WEIGHTS).fit(tol=1e-13)
    np.testing.assert_allclose(poisson.stderr["w"], peer.bse, rtol=1e-7)
    assert poisson.loss == pytest.approx(-peer.llf / (WEIGHTS.sum() if reduction == "mean" else 1))


@pytest.mark.parametrize(("kind", "unit"), [(np.float64, 1), (np.float32, 1), (np.float64, 1e-17)])
def test_a_line_in_any_unit(kind, unit):
    fit = sg.LeastSquares("y - (a + b*x)", "a b").fit({"x": kind(T * unit), "y": kind(LINE["y"])})
    assert fit.params == pytest.approx({"a": 1, "b": 2 / unit}, rel=1e-13)
    assert fit.stderr == pytest.approx(
        {"a": 0.10206207261596575, "b": 0.072168783648703221 / unit}, rel=1e-13
    )


@pytest.mark.parametrize(
    "loss", [sg.LeastSquares("y - c - (a + b)*x", "a b c"), sg.Loss("(y - c - a*b*x)**2", "a b c")]
)
def test_parameters_that_are_not_identifiable_are_named(loss):
    fit = loss.fit(LINE)
    assert (fit.converged, fit.critical_point) == (True, "degenerate")
    assert fit.loss == pytest.approx(1 / 32)
    assert "'a', 'b': not identifiable" in fit.message
    assert list(np.isnan(list(fit.stderr.values()))) == [True, True, False]


def test_errors_are_refused_once_the_data_has_changed():
    y = Y.copy()
    fit = sg.LeastSquares("y - dot(w, x)", "w").fit({"x": X, "y": y})
    y[:] = Y[::-1]
    with pytest.raises(sg.SymgdError, match="changed in place"):
        _ = fit.stderr


@pytest.fixture(
    params=[lambda frame: frame, pl.from_pandas, pa.Table.from_pandas],
    ids=["pandas", "polars", "arrow"],
)
def convert(request):
    return request.param


@pytest.fixture
def firms():
    frame = pd.DataFrame({"age": X[:, 1], "<size>": X[:, 2], "firm": np.tile(["IBM", "Ford"], 100)})
    return frame.assign(y=Y + (frame["firm"] == "IBM"))


def fit_firms(firms, convert=lambda frame: frame):
    data = {
        "x": convert(firms[["age", "<size>"]]),
        "firm": firms["firm"],
        "y": firms["y"],
        "c": 1.0,
    }
    return sg.LeastSquares("m = c*a[firm] + dot(w, x); y - m", "a w").fit(data)


def test_columns_and_levels_label_the_estimates(firms, convert):
    fit = fit_firms(firms, convert)
    assert list(fit.to_frame().index) == ["a[Ford]", "a[IBM]", "w[age]", "w[<size>]"]
    assert "w[<size>]" in fit.summary()
    assert "w[&lt;size&gt;]" in fit._repr_html_()


def test_predict_matches_by_name(firms, convert):
    fit = fit_firms(firms)
    x = convert(pd.DataFrame({"other": [9.0], "<size>": [1.0], "age": [0.0]}))
    assert fit.predict("m", {"x": x, "firm": ["IBM"]}) == pytest.approx([fit.x[1] + fit.x[3]])
    with pytest.raises(sg.SymgdError, match="'Fiat', which the fit never saw"):
        fit.predict("m", {"x": x, "firm": ["Fiat"]})
    with pytest.raises(sg.SymgdError, match="lacks the columns 'age'"):
        fit.predict("m", {"x": convert(firms[["<size>"]]), "firm": firms["firm"]})


def test_whole_frames_categories_and_dropped_rows(firms, convert):
    firms["firm"] = pd.Categorical(firms["firm"].where(firms.index != 3), ["IBM", "Unused", "Ford"])
    fit = sg.LeastSquares("y - a[firm]", "a").fit(convert(firms), missing="drop")
    assert (fit.dropped, sorted(fit.names)) == (1, ["a[Ford]", "a[IBM]"])
    assert fit.to_frame()["estimate"]["a[Ford]"] == pytest.approx(
        firms["y"][firms["firm"] == "Ford"].mean()
    )


def test_saved_and_pickled_fits_are_whole(firms, tmp_path):
    fit, new = fit_firms(firms), {"x": firms[["<size>", "age"]], "firm": firms["firm"]}
    fit.covariance("sandwich")
    fit.save(tmp_path / "fit.json")
    assert [path.name for path in tmp_path.iterdir()] == ["fit.json"]
    for copy in (sg.load(tmp_path / "fit.json"), pickle.loads(pickle.dumps(fit))):
        assert (copy.summary(), copy.summary("sandwich")) == (
            fit.summary(),
            fit.summary("sandwich"),
        )
        np.testing.assert_array_equal(copy.history.loss, fit.history.loss)
        np.testing.assert_array_equal(copy.predict("m", new), fit.predict("m", new))


def test_a_fit_of_format_version_1_opens():
    fit = sg.load(Path(__file__).parent / "data" / "fit_version_1.json")
    assert fit.names == ["a[Ford]", "a[IBM]", "w[age]", "w[<size>]"]
    assert (fit.converged, fit.critical_point) == (True, "minimum")
    assert fit.predict("m", {"x": [[0, 0]], "firm": ["IBM"]}) == fit.x[1]
    assert np.isfinite(fit.stderr["w"]).all()


def test_a_newer_format_is_refused(firms, tmp_path):
    fit_firms(firms).save(path := tmp_path / "fit.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"version": 3}))
    with pytest.raises(sg.SymgdError, match="Upgrade symgd"):
        sg.load(path)


def test_columns_that_index_one_parameter_share_their_levels():
    games = {"home": ["A", "A", "B", "D"], "away": ["B", "C", "C", "A"], "lead": [1, 3, 2, None]}
    loss = sg.LeastSquares("lead - (a[home] - a[away])", "a")
    fit = loss.fit(games, fixed={"a": [np.nan, np.nan, 0]}, missing="drop")
    assert dict(zip(fit.names, fit.x, strict=True)) == pytest.approx(
        {"a[A]": 3, "a[B]": 2, "a[C]": 0}
    )


@pytest.mark.parametrize("formula", ["y - a[g] - g", "y - a[g] - c[g]", "y - a[g] - a[h]"])
def test_a_label_is_never_read_as_its_number(formula):
    with pytest.raises(sg.SymgdError, match="labels"):
        sg.LeastSquares(formula, "a").fit({"y": [1, 2], "g": ["u", "v"], "c": [5, 6], "h": [0, 1]})
