"""Objectives against XGBoost's and LightGBM's own."""

import pickle

import lightgbm as lgb
import numpy as np
import pytest
import sympy as sp
import xgboost as xgb
from sklearn.base import clone
from sklearn.model_selection import KFold

from symgd import SymgdError
from symgd.boosting import Objective

SQUARED, LOGISTIC = "(y - s)**2 / 2", "log(1 + exp(s)) - y*s"
PSEUDO_HUBER = "d**2 * (sqrt(1 + ((y - s)/d)**2) - 1)"
PINBALL = "max(q*(y - s), (q - 1)*(y - s))"
XGB = {"n_estimators": 20, "max_depth": 3, "n_jobs": 1}
LGB = {"n_estimators": 20, "num_leaves": 8, "n_jobs": 1, "verbose": -1}
rng = np.random.default_rng(0)
X, WEIGHTS = rng.normal(size=(600, 4)), rng.uniform(0.2, 3, 600)
TRUTH = 5 + X[:, 0] + np.sin(2 * X[:, 1])
Y = TRUTH + rng.normal(0, 0.3, 600)
LABELS, COUNTS = (Y > 5.5).astype(int), rng.poisson(np.exp(TRUTH - 4))


def assert_same(ours, theirs):
    """Both libraries hold gradients in single precision."""
    np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(
    ("objective", "built_in"),
    [
        (Objective(SQUARED), {"objective": "reg:squarederror"}),
        (
            Objective(PSEUDO_HUBER, {"d": 2}),
            {"objective": "reg:pseudohubererror", "huber_slope": 2},
        ),
    ],
)
def test_as_the_objective_of_xgboost(objective, built_in):
    settings = {**XGB, "base_score": objective.start(Y, WEIGHTS)}
    expected = xgb.XGBRegressor(**settings, **built_in).fit(X, Y, sample_weight=WEIGHTS).predict(X)
    model = xgb.XGBRegressor(**settings, objective=objective).fit(X, Y, sample_weight=WEIGHTS)
    assert_same(model.predict(X), expected)
    data = xgb.DMatrix(X, Y, weight=WEIGHTS)
    assert_same(objective.train({"max_depth": 3, "nthread": 1}, data, 20).predict(data), expected)


def test_as_the_objective_of_lightgbm():
    built_in = lgb.LGBMRegressor(**LGB, boost_from_average=False).fit(X, Y, WEIGHTS)
    model = lgb.LGBMRegressor(**LGB, objective=Objective(SQUARED)).fit(X, Y, WEIGHTS)
    assert_same(model.predict(X), built_in.predict(X))


@pytest.mark.parametrize("model", [xgb.XGBRegressor(**XGB), lgb.LGBMRegressor(**LGB)])
def test_fit_starts_where_the_built_in_objective_does(model):
    before = model.get_params()
    fitted = Objective(SQUARED).fit(model, X, Y, WEIGHTS)
    assert model.get_params() == before
    assert_same(fitted.predict(X), clone(model).fit(X, Y, sample_weight=WEIGHTS).predict(X))
    assert_same(pickle.loads(pickle.dumps(fitted)).predict(X), fitted.predict(X))


def test_native_lightgbm_keeps_the_start_and_leaves_the_datasets_as_they_were():
    params, log = {"num_leaves": 8, "verbose": -1, "num_threads": 1}, {}
    data = lgb.Dataset(X[:400], Y[:400], weight=WEIGHTS[:400])
    held_out = data.create_valid(X[400:], Y[400:], weight=WEIGHTS[400:])
    objective, record = Objective(SQUARED), lgb.record_evaluation(log)
    booster = objective.train(params, data, 20, valid_sets=[held_out], callbacks=[record])
    scores = lgb.Booster(model_str=booster.model_to_string()).predict(X)
    assert_same(scores, lgb.train(params, data, 20).predict(X))
    assert data.get_init_score() is held_out.get_init_score() is None
    expected = np.average((Y - scores)[400:] ** 2 / 2, weights=WEIGHTS[400:])
    assert log["valid_0"].keys() == {"metric"}
    assert_same(log["valid_0"]["metric"][-1], expected)


@pytest.mark.filterwarnings("ignore:.*eval_set")
@pytest.mark.parametrize(
    ("model", "weights"),
    [
        (xgb.XGBRegressor(**XGB), {"sample_weight_eval_set": [WEIGHTS[400:]], "verbose": False}),
        (lgb.LGBMRegressor(**LGB), {"eval_sample_weight": [WEIGHTS[400:]]}),
    ],
)
def test_the_metric_is_the_weighted_loss(model, weights):
    held_out = [(X[400:], COUNTS[400:])]
    fitted = Objective("exp(s) - y*s").fit(
        model, X[:400], COUNTS[:400], eval_set=held_out, **weights
    )
    s = fitted.predict(X[400:])
    ((curve,),) = (metrics.values() for metrics in fitted.evals_result_.values())
    assert_same(curve[-1], np.average(np.exp(s) - COUNTS[400:] * s, weights=WEIGHTS[400:]))


@pytest.mark.parametrize("formula", [LOGISTIC, "log(1 + exp(-y*s))"])
def test_classifiers_with_either_coding_of_the_labels(formula):
    model = xgb.XGBClassifier(**XGB)
    ours = Objective(formula).fit(model, X, LABELS, WEIGHTS).predict_proba(X)
    assert_same(ours, model.fit(X, LABELS, sample_weight=WEIGHTS).predict_proba(X))
    model, names = lgb.LGBMClassifier(**LGB, class_weight={"a": 1, "b": 2}), np.array(["a", "b"])
    ours = Objective(formula).fit(model, X, names[LABELS], WEIGHTS).predict(X, raw_score=True)
    assert_same(ours, model.fit(X, names[LABELS], WEIGHTS).predict(X, raw_score=True))


def test_offsets_take_the_place_of_the_start():
    model, offsets = lgb.LGBMRegressor(**LGB), 2 * X[:, 0]
    ours = Objective(SQUARED).fit(model, X, Y, init_score=offsets).predict(X)
    assert_same(ours, model.fit(X, Y, init_score=offsets).predict(X))


def test_starting_scores():
    assert Objective("exp(s) - y*s").start(COUNTS, WEIGHTS) == pytest.approx(
        np.log(np.average(COUNTS, weights=WEIGHTS))
    )
    assert Objective("abs(y - s)").start(Y[:101]) == pytest.approx(np.median(Y[:101]))
    assert Objective("1 - exp(-(y - s)**2)").start([999, 1000, 1001, 0]) == pytest.approx(1000)


@pytest.mark.parametrize("unit", [1e-3, 1e4])
@pytest.mark.parametrize("least", [0, 5.5], ids=["continuous", "mostly zeros"])
@pytest.mark.parametrize(
    ("model", "built_in"),
    [
        (xgb.XGBRegressor(**XGB), {"objective": "reg:quantileerror", "quantile_alpha": 0.8}),
        (lgb.LGBMRegressor(**LGB), {"objective": "quantile", "alpha": 0.8}),
    ],
)
def test_zero_curvature_rivals_the_built_in_quantile_loss(model, built_in, least, unit):
    model, y = clone(model).set_params(n_estimators=80, learning_rate=0.2), np.maximum(Y - least, 0)
    objective = Objective(PINBALL, {"q": 0.8})
    ours, theirs = np.empty((2, len(y)))
    # Each row is held out once: on one fold, the ratio swings by a tenth with the last bits.
    for train, held in KFold(3).split(X):
        ours[held] = objective.fit(clone(model), X[train], y[train] * unit).predict(X[held]) / unit
        theirs[held] = clone(model).set_params(**built_in).fit(X[train], y[train]).predict(X[held])
    assert objective.metric(y, ours) < 1.2 * objective.metric(y, theirs)


@pytest.mark.parametrize("model", [xgb.XGBRegressor(**XGB), lgb.LGBMRegressor(**LGB)])
def test_negative_curvature_with_outliers(model):
    dirty = Y + 100 * (np.arange(600) % 10 == 0)
    model = clone(model).set_params(n_estimators=60, learning_rate=0.2)
    predicted = Objective("log(1 + (y - s)**2)").fit(model, X, dirty).predict(X)
    assert abs(predicted - TRUTH).max() < 1.5
    assert np.median(abs(predicted - TRUTH)) < 0.15


@pytest.mark.parametrize("formula", ["log(1 + (y - s)**2)", "sqrt(1 + (y - s)**2)"])
def test_steps_stay_bounded_where_the_loss_is_almost_flat(formula):
    model = lgb.LGBMRegressor(**LGB).set_params(n_estimators=80, learning_rate=0.3)
    predicted = Objective(formula, newton=False).fit(model, X, 100 * Y).predict(X) / 100
    assert np.mean(abs(predicted - TRUTH)) < np.std(TRUTH) / 2


@pytest.mark.parametrize("model", [xgb.XGBRegressor(**XGB), lgb.LGBMRegressor(**LGB)])
@pytest.mark.parametrize(
    "formula",
    [
        "sqrt(1 + (y - s)**2) - 1",
        "abs(y - s) - log(1 + abs(y - s))",
        "sqrt(1 + ((y - s)/1e4)**2)",
        "((y - s)/y)**2",
    ],
)
def test_the_default_learns_large_targets(model, formula):
    model = clone(model).set_params(n_estimators=40, learning_rate=0.2)
    predicted = Objective(formula).fit(model, X, 1e4 * Y).predict(X) / 1e4
    assert np.mean(abs(predicted - TRUTH)) < np.mean(abs(TRUTH - np.median(TRUTH))) / 3


def test_lightgbm_with_too_few_rows_for_a_split():
    objective, median = Objective("abs(y - s)"), np.full(3, np.median(Y[:31]))
    assert_same(objective.fit(lgb.LGBMRegressor(**LGB), X[:31], Y[:31]).predict(X[:3]), median)
    booster = objective.train({"verbose": -1}, lgb.Dataset(X[:31], Y[:31]), 3)
    assert_same(booster.predict(X[:3]), median)


@pytest.mark.parametrize("formula", ["(y - sigmoid(s))**2", "max(0, 1 - y*s)"])
def test_classification_losses_without_positive_curvature(formula):
    scores = Objective(formula).fit(xgb.XGBRegressor(**XGB), X, LABELS).predict(X)
    assert np.mean((scores > 0) == LABELS) > 0.9
    assert abs(scores).max() < 10


def test_derivatives_of_a_sympy_formula_after_pickling():
    s, y, k = sp.symbols("s y k")
    objective = pickle.loads(pickle.dumps(Objective(sp.exp(k * s) - y * s, {k: 2})))
    gradient, curvature = objective([3.0, 1.0], [0.0, 1.0], [2.0, 0.5])
    np.testing.assert_allclose(gradient, [-2, np.e**2 - 0.5])
    np.testing.assert_allclose(curvature, [8, 2 * np.e**2])


def test_a_row_of_no_weight_may_have_any_loss():
    gradient, _ = Objective("(log(y) - s)**2")([0.0, 1.0], [1.0, 1.0], [0, 1])
    assert gradient.tolist() == [0, 2]


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: Objective("(y - pred)**2"), "lacks 's'"),
        (lambda: Objective(PINBALL), "constants={'q'"),
        (lambda: Objective(PINBALL, {"Q": 0.5}), "Did you mean 'q'"),
        (lambda: Objective("logsumexp(s) - s[y]"), "cannot be a vector"),
        (lambda: Objective("s - y*log(s)")([1.0, 2.0], [1.0, -1.0]), "not finite in row 1"),
        (lambda: Objective(LOGISTIC)([-1, 1], [0, 0]), "labels 0 and 1"),
        (lambda: Objective(LOGISTIC).start([1, 1]), "No single score"),
        (lambda: Objective(SQUARED)([1, 2], [0, 0], [1, -1]), "none negative"),
        (lambda: Objective(SQUARED)([1, np.nan], [0, 0]), "NaN in row 1"),
        (lambda: Objective(SQUARED)([0, 2], np.zeros((2, 3))), "several classes"),
        (lambda: Objective(SQUARED).fit(xgb.XGBRegressor, X, Y), "takes an estimator"),
        (lambda: Objective(SQUARED).fit(lgb.LGBMRegressor(**LGB), 0 * X, Y), "no feature"),
        (lambda: Objective(SQUARED).train({}, X), "DMatrix or a Dataset"),
        (lambda: Objective(SQUARED).fit(lgb.LGBMRegressor(linear_tree=True), X, Y), "linear"),
    ],
)
def test_refusals(call, words):
    with pytest.raises(SymgdError, match=words):
        call()


@pytest.mark.parametrize("weights", [None, WEIGHTS * (np.arange(600) % 7 > 0)])
@pytest.mark.parametrize(
    "formula",
    [
        "p = sigmoid(s); pt = p if y == 1 else 1 - p; -(1 - pt)**2*log(pt)",
        "(y - sigmoid(s))**2",
        "(0.05 + 0.9*y - sigmoid(s))**2",  # which has a best score for each label
        "log(1 + (y - s)**2)",
    ],
)
def test_labels_spare_the_search_only_where_it_would_find_nothing(monkeypatch, formula, weights):
    found = Objective(formula)(LABELS, 3 * X[:, 2], weights)
    monkeypatch.setattr("symgd.scores.steps.is_monotone", lambda *_: False)
    np.testing.assert_allclose(found, Objective(formula)(LABELS, 3 * X[:, 2], weights), rtol=1e-13)


@pytest.mark.parametrize("formula", [LOGISTIC, "(y - sigmoid(s))**2", "log(1 + (y - s)**2)"])
def test_chunks_of_rows_give_what_all_rows_at_once_do(monkeypatch, formula):
    rows = LABELS, 3 * X[:, 2], WEIGHTS * (np.arange(600) > 80)
    at_once = Objective(formula)(*rows)
    monkeypatch.setattr("symgd.scores.steps._CHUNK_ROWS", 70)
    np.testing.assert_allclose(Objective(formula)(*rows), at_once, rtol=1e-13)
