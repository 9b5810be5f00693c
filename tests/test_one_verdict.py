"""`fit` and `fit_many` say the same of the same problem."""

import warnings

import numpy as np
import pytest

import symgd as sg
from symgd.inference import predict

ROWS = {"x": [-2.0, -1, 1, 2], "y": [0.0, 0, 1, 1]}
SADDLE = sg.Loss("(y - a*b*x)**2", "a b")
MAXIMUM = sg.Loss("(a**2 - y - 1)**2", "a")
SEPARABLE = sg.Loss("log(1 + exp((1 - 2*y)*w*x))", "w")
PEAK = sg.LeastSquares("y - a*exp(-(x - m)**2)", "a m")


def both(loss, start, **options):
    """One fit, and three of the same problem."""
    with warnings.catch_warnings(action="ignore", category=sg.ConvergenceWarning):
        stack = {**ROWS, "y": np.tile(ROWS["y"], (3, 1))}
        return loss.fit(ROWS, start, **options), loss.fit_many(stack, start, **options)


@pytest.mark.parametrize(
    ("loss", "start", "method", "status"),
    [
        *[(SADDLE, [0, 0], method, "saddle") for method in ("newton", "lbfgs", "gd")],
        (sg.LeastSquares("y - a*b*x", "a b"), [0, 0], "lm", "saddle"),
        (MAXIMUM, [0], "lbfgs", "maximum"),
        (MAXIMUM, [0], "auto", "converged"),
        (SEPARABLE, [0], "auto", "no minimum"),
        (sg.Loss("(y - a - (x > c))**2", "a c"), [0, 0], "auto", "plateau"),
        (PEAK, [1, 1], "auto", "converged"),
    ],
)
def test_the_verdicts_agree(loss, start, method, status):
    one, many = both(loss, start, method=method)
    assert [one.status, *many.status] == [status] * 4
    assert list(many.iterations) == [one.iterations] * 3
    np.testing.assert_allclose(many.x, [one.x] * 3, rtol=1e-9)


def test_each_problem_gets_a_verdict_of_its_own():
    loss = sg.Loss("c*a**2 + (b - y)**2", "a b")
    data = {"y": np.ones((4, 2)), "c": np.array([[1.0], [-1], [0], [2]]) * [1, 1]}
    with pytest.warns(sg.ConvergenceWarning, match="2 of 4"):
        fits = loss.fit_many(data, [0, 0], method="lbfgs")
    assert list(fits.status) == ["converged", "saddle", "degenerate", "converged"]


def test_errors_are_as_accurate_for_many_as_for_one():
    t = np.arange(1990.0, 2021)
    y = np.random.default_rng(0).normal(size=(2, len(t)))
    cubic = sg.LeastSquares("y - a - b*t - c*t**2 - d*t**3", "a b c d")
    # The error of the leading coefficient does not depend on where t is measured from.
    design = np.vander(t - t.mean(), 4)
    variances = np.linalg.lstsq(design, y.T)[1] / (len(t) - 4)
    expected = np.sqrt(variances * np.linalg.inv(design.T @ design)[0, 0])
    np.testing.assert_allclose(cubic.fit_many({"t": t, "y": y}).stderr["d"], expected, rtol=1e-5)
    assert cubic.fit({"t": t, "y": y[0]}).stderr["d"] == pytest.approx(expected[0], rel=1e-5)


def test_predictions_use_the_back_end_of_the_loss(monkeypatch):
    fit = sg.LeastSquares("y - a*x", "a", backend="numba").fit(ROWS)
    seen, each_row = [], predict.each_row

    def noting(graphs, dataset, *rest, **options):
        seen.append(dataset.backend)
        return each_row(graphs, dataset, *rest, **options)

    monkeypatch.setattr(predict, "each_row", noting)
    np.testing.assert_allclose(fit.predict("a*x", {"x": [1.0, 2]}), [0.3, 0.6])
    assert seen == ["numba"]
