"""First-order methods follow their textbook iterations, and say when they fail."""

import numpy as np
import pytest
import sympy as sp
from scipy.special import expit
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import symgd as sg

SQUARE = sg.compile("w**2", "w")
RNG = np.random.default_rng(0)
Y = np.repeat([0.0, 1.0], 150)
X = np.column_stack([Y[:, None] + RNG.normal(0, 0.5, (300, 2)), np.ones(300)])
DATA = {"x": X, "y": Y}


def entropy(score, y):
    p = 1 / (1 + sp.exp(-score))
    return -y * sp.log(p) - (1 - y) * sp.log(1 - p)


def notations():
    y, j, n = sp.symbols("y j n")
    w, x = sp.MatrixSymbol("w", n, 1), sp.MatrixSymbol("x", n, 1)
    u, v = sp.IndexedBase("w"), sp.IndexedBase("x")
    return [
        sg.Loss("p = 1/(1 + exp(-dot(w, x))); -y*log(p) - (1 - y)*log(1 - p)", "w"),
        sg.Loss(entropy(sg.dot(sg.vector("w"), sg.vector("x")), y), [sg.vector("w")]),
        sg.Loss(entropy((w.T * x)[0, 0], y), [w]),
        sg.Loss(entropy(sp.Sum(u[j] * v[j], (j, 0, n - 1)), y), [u]),
    ]


LOGISTIC = notations()[0]


def slope(w):
    return X.T @ (expit(X @ w) - Y) / 300


def test_descent_on_a_square():
    fit = SQUARE.minimize([-0.7], method=sg.GD(lr=0.1), max_iter=100, tol=0)
    assert fit.x[0] == pytest.approx(-0.7 * 0.8**100, rel=1e-13)
    assert fit.iterations == 100
    np.testing.assert_allclose(fit.history.loss, 0.49 * 0.64 ** np.arange(101), rtol=1e-13)


@pytest.mark.parametrize("loss", notations())
def test_logistic_descent_in_every_notation(loss):
    w = np.zeros(3)
    for _ in range(100):
        w -= 0.5 * slope(w)
    np.testing.assert_allclose(
        loss.fit(DATA, method=sg.GD(lr=0.5), max_iter=100, tol=0).x, w, rtol=1e-11
    )


@pytest.mark.parametrize("nesterov", [False, True])
@pytest.mark.parametrize("schedule", ["1/(1 + t/10)", 10 / (10 + sp.Symbol("t"))])
def test_momentum_with_a_schedule(nesterov, schedule):
    w, velocity = np.zeros(3), np.zeros(3)
    for t in range(40):
        step = -slope(w) / (1 + t / 10)
        velocity = 0.8 * velocity + step
        w = w + (0.8 * velocity + step if nesterov else velocity)
    fit = LOGISTIC.fit(DATA, method=sg.GD(schedule, 0.8, nesterov), max_iter=40, tol=0)
    np.testing.assert_allclose(fit.x, w, rtol=1e-11)


def test_adam_on_all_rows():
    w, mean, square = np.zeros((3, 3))
    for t in range(1, 31):
        mean, square = 0.9 * mean + 0.1 * slope(w), 0.999 * square + 0.001 * slope(w) ** 2
        w = w - 0.1 * mean / (1 - 0.9**t) / (np.sqrt(square / (1 - 0.999**t)) + 1e-8)
    fit = LOGISTIC.fit(DATA, method=sg.Adam(0.1, batch_size=None), max_iter=30, tol=0)
    np.testing.assert_allclose(fit.x, w, rtol=1e-7)


@pytest.mark.parametrize(
    "method", ["gd", sg.GD(lr=2), sg.GD(momentum=0.5), sg.GD(1, 0.9, nesterov=True)]
)
def test_descent_converges_to_the_minimum(method):
    fit = LOGISTIC.fit(DATA, method=method)
    assert (fit.converged, fit.critical_point) == (True, "minimum")
    np.testing.assert_allclose(fit.x, LOGISTIC.fit(DATA).x, rtol=1e-5)


def test_least_squares_by_descent_reaches_the_normal_equations():
    fit = sg.LeastSquares("y - dot(w, x)", "w").fit(DATA, method="gd")
    np.testing.assert_allclose(fit.x, np.linalg.solve(X.T @ X, X.T @ Y), rtol=1e-6)


def test_a_long_history_is_whole():
    fit = SQUARE.minimize([1], method=sg.GD(lr=1e-5), max_iter=10_000, tol=0)
    np.testing.assert_allclose(fit.history.loss, (1 - 2e-5) ** (2 * np.arange(10_001)), rtol=1e-10)


@pytest.mark.parametrize("settings", [{}, {"max_iter": 5}, {"max_iter": 100, "tol": 0}])
def test_divergence_returns_the_best_point(settings):
    with pytest.warns(sg.ConvergenceWarning, match="Lower the learning rate"):
        fit = SQUARE.minimize([1], method=sg.GD(lr=1.5), **settings)
    assert (fit.status, fit.converged, fit.loss, fit.x[0]) == ("diverged", False, 1, 1)


def test_slow_progress_in_one_direction_is_not_convergence():
    with pytest.warns(sg.ConvergenceWarning):
        fit = sg.compile("1e12*a**2 + (b - 1)**2", "a b").minimize(
            [1, 0], method=sg.GD(4e-13), max_iter=500
        )
    assert fit.critical_point is None


def test_seeds_decide_random_starts_and_shuffles():
    first, again, other = (
        LOGISTIC.fit(DATA, "random", method="sgd", max_iter=3, tol=0, seed=s) for s in (1, 1, 2)
    )
    np.testing.assert_array_equal(first.x, again.x)
    assert not np.array_equal(first.x, other.x)


def test_an_epoch_visits_each_row_once():
    y = np.arange(12.0)
    fit = sg.Loss("a*y", "a").fit({"y": y}, method=sg.SGD(lr=1, batch_size=4), max_iter=2, tol=0)
    assert fit.x[0] == pytest.approx(-2 * y.sum() / 4)


def test_a_network_learns_digits():
    x, y = load_digits(return_X_y=True)
    x_train, x_test, y_train, y_test = train_test_split(x / 16, y, random_state=0)
    loss = sg.Loss(
        "s = V @ max(W @ x + b, 0) + c; logsumexp(s) - s[y]", "W[64,p] b[64] V[10,64] c[10]"
    )
    fit = loss.fit({"x": x_train, "y": y_train}, method="adam", max_iter=60, tol=0)
    assert (fit.predict("s", {"x": x_test}).argmax(axis=1) == y_test).mean() >= 0.95


def test_validation_stops_early_at_the_least_held_out_loss():
    rng = np.random.default_rng(3)
    train, held = (
        {"x": (x := rng.normal(size=(n, 25))), "y": x[:, 0] + rng.normal(size=n)} for n in (30, 200)
    )
    loss = sg.LeastSquares("y - dot(w, x)", "w")
    fit = loss.fit(train, method=sg.GD(0.02), validation=held, path=True)
    assert (fit.status, fit.converged) == ("stopped early", False)
    assert (
        fit.validation_loss == fit.history.validation.min() == pytest.approx(loss.bind(held)(fit.x))
    )
    np.testing.assert_array_equal(fit.x, fit.history.path[-11])


def test_tuning_chooses_by_held_out_loss():
    rng = np.random.default_rng(3)
    train, held = (
        {"x": (x := rng.normal(size=(n, 25))), "y": x[:, 0] + rng.normal(size=n)} for n in (30, 200)
    )
    ridge = sg.LeastSquares("y - dot(w, x)", "w", penalty="lam*dot(w, w)")
    fit = ridge.fit(train, validation=held, tune={"lam": [1e-6, 1, 1e6]})
    assert fit.chosen == {"lam": 1}
    np.testing.assert_allclose(fit.x, ridge.fit({**train, "lam": 1}).x)
    rates = LOGISTIC.fit(
        DATA, method="gd", validation=0.3, tune={"lr": [1e-6, "1/(1 + t/50)"]}, max_iter=20, tol=0
    )
    assert rates.chosen == {"lr": "1/(1 + t/50)"}


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"method": "newtn"}, "Did you mean 'newton'"),
        ({"maxiter": 3}, "Did you mean 'max_iter'"),
        ({"lr": 0.1}, r"sg.GD\(lr=0.1\)"),
        ({"max_iter": -1}, "max_iter"),
        ({"method": "lm"}, "needs residuals"),
        ({"method": sg.GD("c/t")}, "only t"),
        ({"method": sg.GD("1/t")}, "inf at the first step"),
        ({"start": {"v": 1}}, "not a parameter"),
        ({"start": [1, 2]}, "2 entries"),
        ({"start": [1, 2, np.nan]}, r"'w\[2\]'"),
        ({"bounds": {"w": (1, 0)}}, "no value"),
        ({"bounds": {"w": (0, 1)}, "start": [0, 2, 0]}, r"'w\[1\]' starts outside"),
        ({"tune": {"lr": [1]}}, "needs validation"),
    ],
)
def test_bad_options_are_refused(settings, words):
    with pytest.raises(sg.SymgdError, match=words):
        LOGISTIC.fit(DATA, **settings)


def test_a_parameter_absent_from_the_formula():
    f = sg.compile("(a - 1)**2", "a b")
    assert list(f.gradient([0, 5])) == [-2, 0]
    with pytest.warns(sg.ConvergenceWarning, match="does not hold 'b'"):
        assert f.minimize([0, 5]).params == {"a": 1, "b": 5}


def test_held_out_data_is_read_as_the_training_data_is():
    held = {"y": [1.0, 3.0, np.nan], "w": [3, 1, 1]}
    fit = sg.LeastSquares("y - a", "a").fit(
        {"y": [1.0], "w": [2]}, weights="w", missing="drop", validation=held
    )
    assert fit.validation_loss == pytest.approx(1)
