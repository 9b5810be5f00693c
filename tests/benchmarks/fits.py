"""Whole fits, data checks included."""

import warnings

import jax
import jax.numpy as jnp
import numpy as np
import optimistix
import scipy.sparse
from glum import GeneralizedLinearRegressor
from scipy.optimize import curve_fit
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from timing import best_times, race, row, shown
from workloads import ENTROPY, LOGISTIC, PEAK, PEAK_START, classes, peak, peak_data, peak_jacobian

import symgd as sg


def loosest(make_peer, answer, accuracy=1e-6):
    """A peer at the loosest tolerance, and so the least time, that gives the accuracy."""
    for power in range(3, 14):
        peer = make_peer(10.0**-power)
        if abs(peer() - answer).max() <= accuracy * abs(answer).max():
            return peer
    raise AssertionError("a peer never reached the answer")


def scikit(x, y, solver, C=np.inf):
    return lambda tol: (
        lambda: (
            LogisticRegression(C=C, solver=solver, tol=tol, fit_intercept=False, max_iter=10**4)
            .fit(x, y)
            .coef_[0]
        )
    )


def logistic_fit():
    data, _ = classes(500_000, 20)
    x, y = data["x"], data["y"]
    answer = scikit(x, y, "newton-cholesky")(1e-13)()

    def glum(tol):
        model = GeneralizedLinearRegressor(
            family="binomial", alpha=0, fit_intercept=False, gradient_tol=tol
        )
        return lambda: model.fit(x, y).coef_

    makers = {
        "lbfgs": scikit(x, y, "lbfgs"),
        "newton-cholesky": scikit(x, y, "newton-cholesky"),
        "glum": glum,
    }
    peers = {name: loosest(maker, answer) for name, maker in makers.items()}
    race("Logistic fit, 500,000×20", lambda: LOGISTIC.fit(data).x, peers, 1e-6)


def peak_fit():
    data = peak_data(2 * 10**6)
    peers = {
        "`curve_fit`": lambda: curve_fit(peak, data["t"], data["y"], PEAK_START)[0],
        "with a Jacobian": lambda: curve_fit(
            peak, data["t"], data["y"], PEAK_START, jac=peak_jacobian
        )[0],
    }
    race(
        "Peak fit, 2,000,000 rows",
        lambda: PEAK.fit(data, PEAK_START).x,
        peers,
        1e-6,
        rounds=3,
    )


def many_fits():
    rng, t = np.random.default_rng(0), np.linspace(-5, 5, 64)
    truth = rng.uniform([2, -0.5, 0.7, 0], [4, 0.5, 1.3, 0.4], (20_000, 4))
    y = peak(t, *truth.T[:, :, None]) + rng.normal(0, 0.1, (20_000, 64))
    solver = optimistix.LevenbergMarquardt(rtol=1e-6, atol=1e-6)

    @jax.jit
    @jax.vmap
    def vmapped(y):
        return optimistix.least_squares(
            lambda p, y: y - peak(t, *p, exp=jnp.exp), solver, jnp.array(PEAK_START), y, throw=False
        ).value

    on_device = jax.device_put(y)
    peers = {
        "a `curve_fit` loop": lambda: abs(
            np.array([curve_fit(peak, t, one, PEAK_START, jac=peak_jacobian)[0] for one in y])
        ),
        "Optimistix": lambda: abs(np.asarray(vmapped(on_device))),
    }
    race(
        "20,000 peak fits of 64 points",
        lambda: abs(PEAK.fit_many({"t": t, "y": y}, PEAK_START).x),
        peers,
        1e-4,
        rounds=2,
    )


def sparse_fit():
    rng, n = np.random.default_rng(0), 100_000
    x = scipy.sparse.csr_array(
        (
            rng.normal(size=50 * n) / 50**0.5,
            rng.integers(0, n, 50 * n, np.int32),
            np.arange(0, 50 * n + 1, 50, np.int32),
        ),
        (n, n),
    )
    x.sum_duplicates()
    y = (x @ rng.normal(size=n) + rng.logistic(size=n) > 0).astype(float)
    loss = sg.Loss(ENTROPY, "w", "dot(w, w)/2", "sum")
    answer = scikit(x, y, "newton-cg", 1)(1e-14)()
    peers = {
        solver: loosest(scikit(x, y, solver, 1), answer)
        for solver in ("lbfgs", "newton-cg", "liblinear")
    }
    race(
        "Sparse L2 logistic fit, 100,000², 50 a row",
        lambda: loss.fit({"x": x, "y": y}).x,
        peers,
        1e-6,
        rounds=3,
    )


def network():
    x, y = load_digits(return_X_y=True)
    x, order = x / 16, np.random.default_rng(0).permutation(len(y))
    train, test = order[:1350], order[1350:]
    loss = sg.Loss(
        "s = V @ max(W @ x + b, 0) + c; logsumexp(s) - s[y]", "W[64,p] b[64] V[10,64] c[10]"
    )
    for batch in (32, 200):
        model = MLPClassifier(
            (64,), alpha=0, batch_size=batch, max_iter=100, n_iter_no_change=100, random_state=0
        )

        def ours(batch=batch):
            return loss.fit(
                {"x": x[train], "y": y[train]},
                method=sg.Adam(batch_size=batch),
                max_iter=100,
                tol=0,
            )

        with warnings.catch_warnings(action="ignore"):
            accuracy = (ours().predict("s", {"x": x[test]}).argmax(axis=1) == y[test]).mean()
            times = best_times(
                {"symgd": ours, "peer": lambda model=model: model.fit(x[train], y[train])}, 3
            )
        result = f"`MLPClassifier` {times['peer'] / times['symgd']:.1f}×; "
        result += f"accuracy {accuracy:.1%} against {model.score(x[test], y[test]):.1%}"
        row(
            f"An epoch of Adam on digits, 64 hidden units, batches of {batch}",
            shown(times["symgd"] / 100),
            result,
            "",
        )
