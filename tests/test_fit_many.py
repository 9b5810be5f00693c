"""Many fits at once equal the same fits one by one."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import curve_fit
from solver_forms import each_form  # noqa: F401

import symgd as sg

DECAY = sg.LeastSquares("y - a*exp(-k*t)", "a k")
START = {"a": 1, "k": 0.5}


@pytest.fixture
def stack():
    rng = np.random.default_rng(0)
    t = np.linspace(0, 4, 21)
    a, k = rng.uniform(1, 3, (2, 40, 1))
    return {"t": t, "y": a * np.exp(-k * t) + rng.normal(0, 0.02, (40, 21))}


@pytest.fixture
def wells(stack):
    frame = pd.DataFrame({"t": np.tile(stack["t"], 40), "y": stack["y"].ravel()})
    frame["well"] = np.repeat([f"w{n:02}" for n in range(40)], 21)
    return frame.sample(frac=0.8, random_state=0)


def test_a_stack_matches_curve_fit(stack):
    fits = DECAY.fit_many(stack, START)
    assert fits.converged.all()
    for n in (0, 17, 39):
        x, covariance = curve_fit(
            lambda t, a, k: a * np.exp(-k * t),
            stack["t"],
            stack["y"][n],
            [1, 0.5],
            xtol=1e-14,
            ftol=1e-14,
        )
        np.testing.assert_allclose(fits.x[n], x, rtol=1e-7)
        np.testing.assert_allclose(
            [fits.stderr[name][n] for name in "ak"], np.sqrt(covariance.diagonal()), rtol=1e-5
        )


@pytest.mark.parametrize(
    "loss",
    [
        DECAY,
        sg.Loss("log(cosh(y - a*exp(-k*t)))", "a k", penalty="k**2/1000"),
        sg.Likelihood("-(y - a*exp(-k*t))**2/2", "a k", reduction="sum"),
    ],
)
def test_ragged_weighted_groups_match_single_fits(wells, loss):
    wells["w"] = 1 + wells["t"]
    fits = loss.fit_many(wells, START, by="well", weights="w")
    assert list(fits.to_frame().index) == sorted(set(wells["well"]))
    for n in (0, 23):
        fit = loss.fit(wells[wells["well"] == fits.groups[n]], START, weights="w")
        np.testing.assert_allclose(fits.x[n], fit.x, rtol=1e-7)
        assert fits.loss[n] == pytest.approx(fit.loss, rel=1e-9)
        assert fits.stderr["k"][n] == pytest.approx(fit.stderr["k"], rel=1e-6)


def test_one_bad_problem_fails_alone(stack):
    clean = DECAY.fit_many(stack, START)
    stack["y"][3, 5], stack["y"][7] = np.nan, np.inf
    with pytest.warns(sg.ConvergenceWarning, match="2 of 40"):
        fits = DECAY.fit_many(stack, START)
    assert list(fits.status[[3, 7]]) == ["missing values", "not finite at the start"]
    assert np.isnan(fits.stderr["a"][[3, 7]]).all()
    np.testing.assert_array_equal(fits.x[fits.converged], np.delete(clean.x, [3, 7], axis=0))


def test_dropped_rows_are_left_out_of_stacks_and_groups(stack):
    stack["y"][3, 5] = np.nan
    alone = DECAY.fit({"t": stack["t"], "y": stack["y"][3]}, START, missing="drop")
    long = {
        "t": np.tile(stack["t"], 40),
        "y": stack["y"].ravel(),
        "g": np.repeat(np.arange(40), 21),
    }
    for fits in (
        DECAY.fit_many(stack, START, missing="drop"),
        DECAY.fit_many(long, START, "g", missing="drop"),
    ):
        np.testing.assert_allclose(fits.x[3], alone.x, rtol=1e-7)
        assert fits.stderr["a"][3] == pytest.approx(alone.stderr["a"], rel=1e-6)


def test_a_group_too_small_is_not_called_converged():
    data = {"t": [0, 1, 2, 1], "y": [2.0, 1.1, 0.5, 1.0], "g": [0, 0, 0, 1]}
    with pytest.warns(sg.ConvergenceWarning):
        assert list(DECAY.fit_many(data, START, by="g").status) == ["converged", "degenerate"]


def test_starts_constants_and_bounds_by_problem():
    loss = sg.LeastSquares("y - c*a**2", "a")
    data = {"y": np.full((3, 4), 4.0), "c": np.array([[1.0], [4.0], [1.0]])}
    fits = loss.fit_many(data, {"a": [1, -3, 3]}, bounds={"a": (None, 1.5)})
    np.testing.assert_allclose(fits.params["a"], [1.5, -1, 1.5])
    assert np.isnan(fits.stderr["a"][0])


def test_kinked_losses_reach_the_median():
    y = np.random.default_rng(1).normal(size=(30, 15))
    fits = sg.Loss("abs(y - m)", "m").fit_many({"y": y})
    np.testing.assert_allclose(fits.params["m"], np.median(y, axis=1), atol=1e-8)
    with pytest.raises(sg.SymgdError, match="kinks"):
        _ = fits.stderr


def test_vector_parameters_and_thread_counts():
    rng = np.random.default_rng(2)
    data = {"x": rng.normal(size=(300, 12, 3)).astype(np.float32), "y": rng.normal(size=(300, 12))}
    one, three = (sg.LeastSquares("y - dot(w, x)", "w").fit_many(data, threads=n) for n in (1, 3))
    np.testing.assert_array_equal(one.x, three.x)
    np.testing.assert_allclose(
        one.x[9], np.linalg.lstsq(data["x"][9].astype(float), data["y"][9])[0]
    )
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(one)).stderr["w"], one.stderr["w"])


@pytest.mark.parametrize(
    ("data", "settings", "words"),
    [
        ({"t": [1, 2], "y": [1, 2]}, {}, "Nothing varies by problem"),
        ({"t": np.ones((2, 3)), "y": np.ones((4, 3))}, {}, "number of problems"),
        ({"t": [1, 2], "y": [1, 2], "well": [1, 1]}, {"by": "Well"}, "Did you mean 'well'"),
        ({"t": [1, 2], "y": np.ones((3, 2))}, {"start": {"a": [1, 2]}}, "2 values for 3"),
        ({"t": [1, 2], "y": np.ones((3, 2))}, {"starts": 3}, "no option 'starts'"),
    ],
)
def test_refusals(data, settings, words):
    with pytest.raises(sg.SymgdError, match=words):
        DECAY.fit_many(data, **settings)


def test_a_start_on_a_maximum_is_not_converged():
    loss = sg.LeastSquares("y - cos(a) - sin(a)*t", "a")
    data = {"t": [-1, 1], "y": np.full((2, 2), -5)}
    with pytest.warns(sg.ConvergenceWarning, match="2 of 2"):
        assert list(loss.fit_many(data, [0], method="lm").status) == ["maximum"] * 2
    np.testing.assert_allclose(loss.fit_many(data, [0]).loss, 16)  # "auto" steps off, to a = ±π
