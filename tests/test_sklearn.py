"""The estimators against scikit-learn's checks and its own models."""

import subprocess
import sys

import numpy as np
import pytest
import scipy.sparse
import sympy as sp
from scipy.special import expit, ndtr
from sklearn import linear_model
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from symgd import SymgdError
from symgd.sklearn import SymbolicClassifier, SymbolicRegressor

rng = np.random.default_rng(0)
X = rng.normal(size=(200, 5)) * (rng.random((200, 5)) < 0.6)
WEIGHTS, SCORE = rng.uniform(0.2, 3, 200), X @ [1, -0.5, 0, 0, 0.3] + 0.4
Y, COUNTS = SCORE + rng.normal(size=200), rng.poisson(np.exp(SCORE))
TWO, THREE = np.where(Y > 0, "yes", "no"), np.digitize(Y, [-0.3, 1])
TOTAL = WEIGHTS.sum()
EXACT = {"solver": "newton-cholesky", "tol": 1e-12}
either_format = pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])


def assert_same(ours, theirs):
    np.testing.assert_allclose(ours.coef_, theirs.coef_, atol=1e-7)
    np.testing.assert_allclose(ours.intercept_, theirs.intercept_, atol=1e-7)


@parametrize_with_checks([SymbolicRegressor(), SymbolicClassifier()])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@either_format
@pytest.mark.parametrize(
    ("ours", "theirs", "y"),
    [
        (SymbolicRegressor(l2=2 * 30 / TOTAL), linear_model.Ridge(30), Y),
        (
            SymbolicRegressor(fit_intercept=False),
            linear_model.LinearRegression(fit_intercept=False),
            Y,
        ),
        (
            SymbolicRegressor("exp(s) - y*s", l2=0.1),
            linear_model.PoissonRegressor(alpha=0.1, **EXACT),
            COUNTS,
        ),
        (
            SymbolicRegressor("(y - s)**2/2", l1=0.1, l2=0.1),
            linear_model.ElasticNet(0.2, tol=1e-13),
            Y,
        ),
    ],
    ids=["ridge", "no intercept", "poisson", "elastic net"],
)
def test_regressors(ours, theirs, y, form):
    assert_same(ours.fit(form(X), y, WEIGHTS), theirs.fit(X, y, WEIGHTS))
    np.testing.assert_allclose(ours.predict(form(X)), theirs.predict(X), rtol=1e-6, atol=1e-7)
    assert (ours.coef_ == 0).tolist() == (theirs.coef_ == 0).tolist()


@either_format
@pytest.mark.parametrize(
    ("loss", "y"),
    [(None, TWO), (None, THREE), ("p = 1/(1 + exp(-s)); -y*log(p) - (1 - y)*log(1 - p)", TWO)],
)
def test_logistic_regression(loss, y, form):
    ours = SymbolicClassifier(loss, l2=1 / TOTAL).fit(form(X), y, WEIGHTS)
    theirs = linear_model.LogisticRegression(**EXACT).fit(X, y, WEIGHTS)
    assert_same(ours, theirs)
    np.testing.assert_allclose(ours.predict_proba(form(X)), theirs.predict_proba(X), atol=1e-7)
    assert ours.predict(X).tolist() == theirs.predict(X).tolist()


def test_a_sympy_loss_with_a_constant():
    s, y, k = sp.symbols("s y k")
    ours = SymbolicRegressor(k * (y - s) ** 2, constants={k: 0.5}, l2=30 / 200).fit(X, Y)
    assert_same(ours, linear_model.Ridge(30).fit(X, Y))


@either_format
def test_collinear_features_get_the_shortest_coefficients(form):
    twice = np.column_stack([X, 2 * X[:, 0], np.ones(200)])
    assert_same(
        SymbolicRegressor().fit(form(twice), Y), linear_model.LinearRegression().fit(twice, Y)
    )


def test_quantile_regression():
    ours = SymbolicRegressor("max(q*(y - s), (q - 1)*(y - s))", constants={"q": 0.8}).fit(X, Y)
    assert_same(ours, linear_model.QuantileRegressor(quantile=0.8, alpha=0).fit(X, Y))


@pytest.mark.parametrize(
    ("loss", "negative", "chance"),
    [
        ("exp(-y*s)", -1, lambda s: expit(2 * s)),
        ("(y - s)**2", -1, lambda s: np.clip((s + 1) / 2, 0, 1)),
        ("(y - sigmoid(s))**2", 0, expit),
        ("p = normal_cdf(s); -y*log(p) - (1 - y)*log(1 - p)", 0, ndtr),
        ("3*y*softplus(-s) + (1 - y)*softplus(s)", 0, lambda s: expit(s - np.log(3))),
    ],
)
def test_the_coding_and_the_probabilities_follow_from_the_loss(loss, negative, chance):
    model = SymbolicClassifier(loss).fit(X, TWO)
    assert model.negative_label_ == negative
    assert model.score(X, TWO) > 0.65
    far = np.vstack([X, 1e4 * X[:9]])
    expected = chance(model.decision_function(far))
    np.testing.assert_allclose(model.predict_proba(far)[:, 1], expected, atol=1e-12)


def test_the_hinge_has_no_probabilities():
    model = SymbolicClassifier("max(0, 1 - y*s)", l2=0.01)
    assert not hasattr(model, "predict_proba")
    assert model.fit(X, TWO).score(X, TWO) > 0.7


def test_a_scalar_loss_fits_one_class_against_the_rest():
    model = SymbolicClassifier("log(1 + exp(-y*s))").fit(X, THREE)
    alone = [SymbolicClassifier().fit(X, k == THREE).predict_proba(X)[:, 1] for k in range(3)]
    np.testing.assert_allclose(model.predict_proba(X), (alone / np.sum(alone, axis=0)).T)


def test_a_joint_loss_of_two_classes():
    joint = SymbolicClassifier("logsumexp(s) - s[y]", l2=0.2).fit(X, TWO)
    expected = SymbolicClassifier(l2=0.1).fit(X, TWO).predict_proba(X)
    np.testing.assert_allclose(joint.predict_proba(X), expected, atol=1e-7)


@pytest.mark.parametrize(
    ("loss", "link"),
    [("log(cosh(y - s))", "s"), ("y*exp(-s) + s", "exp(s)"), ("(log(1 + y) - s)**2", "exp(s) - 1")],
)
def test_the_link_follows_from_the_loss(loss, link):
    assert SymbolicRegressor(loss).fit(X, COUNTS + 1).link_ == link


def test_grid_search_in_two_processes():
    grid = {"symbolicregressor__l2": [100.0, 0.01]}
    search = GridSearchCV(
        make_pipeline(StandardScaler(), SymbolicRegressor()), grid, cv=2, n_jobs=2
    )
    ridge = make_pipeline(StandardScaler(), linear_model.Ridge(0.01 * 200 / 2)).fit(X, Y)
    np.testing.assert_allclose(search.fit(X, Y).predict(X), ridge.predict(X), atol=1e-7)


@pytest.mark.parametrize(
    ("model", "words"),
    [
        (SymbolicClassifier("log(1 + exp(y*s))"), "Check its signs"),
        (SymbolicClassifier("log(1 + exp(-y*s))", negative_label=0), "where y = 0,"),
        (SymbolicClassifier("(3 if y == 1 else 1)*(y - sigmoid(s))**2"), "negative_label=0 or"),
        (SymbolicClassifier(l2=-1), "l2 must be"),
        (SymbolicRegressor("(y - s**3)**2"), "link='s'"),
        (SymbolicRegressor(link="exp"), "formula in s alone"),
        (SymbolicRegressor("huber"), "lacks 's', 'y'"),
        (SymbolicRegressor(["y - s"]), "text or a SymPy"),
    ],
)
def test_refusals(model, words):
    with pytest.raises(SymgdError, match=words):
        model.fit(X, Y > 0)


def test_extras_are_loaded_late_and_named_when_missing():
    script = """
import sys, symgd, symgd.boosting, symgd.plot, symgd.cli
assert not {"sklearn", "xgboost", "lightgbm", "matplotlib", "pandas"} & sys.modules.keys()
sys.modules["sklearn"] = None
import symgd.sklearn
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "'sklearn' extra" in result.stderr


def test_a_grid_search_over_a_constant():
    X, y, constants = np.zeros((202, 1)), np.tile(np.arange(101.0), 2), {"q": 0.5, "c": 1.0}
    pinball = SymbolicRegressor("c*max(q*(y - s), (q - 1)*(y - s))", constants=constants, l2=1.0)
    search = GridSearchCV(
        make_pipeline(pinball),
        {"symbolicregressor__constants__q": [0.1, 0.8]},
        scoring=lambda model, X, y: model.predict(X).mean(),
        cv=2,
    ).fit(X, y)
    assert search.cv_results_["mean_test_score"] == pytest.approx([10, 80], rel=1e-6)
    assert search.best_estimator_[0].get_params()["constants__q"] == 0.8
    assert pinball.set_params(constants__q=0.2).constants == {"q": 0.2, "c": 1.0}
    assert constants == {"q": 0.5, "c": 1.0}
    with pytest.raises(SymgdError, match="Did you mean 'q'"):
        pinball.set_params(constants__Q=0.2).fit(X, y)
