"""Fits and standard errors from a sparse factor, against closed forms and dense algebra."""

import graphs
import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from scipy.optimize import least_squares

import symgd as sg
from symgd.solvers.sparse.fill import foreseen_work
from symgd.solvers.sparse.ldl import SparseFactor

GROUPS = sg.LeastSquares("y - a[g] - b*x", "a b")
SLOPES = sg.LeastSquares("y - a[g] - b[g]*x", "a b")
POISSON = sg.Likelihood("s = c + a[g] + b*x; y*s - exp(s)", "a b c")
DATA = graphs.group_effects(6000)


def errors(fit):
    return np.hstack([np.ravel(each) for each in fit.stderr.values()])


def test_group_effects_have_errors_past_the_limit_of_a_covariance(tmp_path):
    fit = GROUPS.fit(DATA)
    assert (fit.status, fit.method, fit.critical_point) == ("converged", "lm", "minimum")
    assert_allclose(errors(fit), graphs.within_errors(DATA), rtol=1e-10)
    assert fit.statistics["dof"] == 30_000 - 6001
    fit.save(tmp_path / "fit.json")
    assert sg.load(tmp_path / "fit.json").summary() == fit.summary()
    with pytest.raises(sg.SymgdError, match="limited to 5,000 parameters"):
        fit.covariance()


def test_a_gauge_and_idle_entries_leave_the_other_errors_right():
    model, expected = sg.LeastSquares("y - c - a[g] - b*x", "a b c"), graphs.within_errors(DATA)
    fit = model.fit(DATA)
    assert fit.converged
    assert "not identifiable" in fit.message
    assert np.isnan([*fit.stderr["a"], fit.stderr["c"]]).all()
    assert_allclose(fit.stderr["b"], expected[-1], rtol=1e-10)
    gaps = errors(GROUPS.fit(DATA | {"g": 2 * DATA["g"]}))
    assert np.isnan(gaps[1:-1:2]).all()
    assert_allclose([*gaps[:-1:2], gaps[-1]], expected, rtol=1e-10)


def test_unix_times_need_no_centring():
    fit = GROUPS.fit(DATA | {"x": 1.7e9 + 100 * DATA["x"]})
    assert fit.critical_point == "minimum"
    assert_allclose(100 * fit.stderr["b"], graphs.within_errors(DATA)[-1], rtol=1e-6)


def test_a_slope_is_undetermined_just_in_groups_of_one_row():
    g, x, y = DATA["g"], DATA["x"].copy(), DATA["y"]
    x[g == 7] = 1 + 1e-6 * x[g == 7]  # and in one group it is all but so
    counts = np.bincount(g)
    u, v = (each - (np.bincount(g, each) / counts)[g] for each in (x, y))
    spread = np.where(counts > 1, np.bincount(g, u * u), np.nan)
    slopes = np.bincount(g, u * v) / spread
    noise = np.nansum((v - slopes[g] * u) ** 2) / np.maximum(counts - 2, 0).sum()
    fit = SLOPES.fit(DATA | {"x": x})
    assert_allclose(fit.params["b"][counts > 1], slopes[counts > 1], rtol=1e-6)
    assert_allclose(fit.stderr["b"], np.sqrt(noise / spread), rtol=1e-6)


def test_too_many_weak_directions_are_fitted_and_refused_errors():
    g, u = np.arange(9000) // 3, np.tile([-1.0, 0, 1], 3000)
    y = np.sin(np.arange(9000))
    fit = SLOPES.fit({"g": g, "x": 1.7e9 + 100 * u, "y": y})
    assert_allclose(100 * fit.params["b"], np.bincount(g, u * y) / 2, atol=1e-5)
    with pytest.raises(sg.SymgdError, match="limited to 5,000 parameters"):
        _ = fit.stderr


def test_a_likelihood_has_both_kinds_of_error_and_an_empty_group_no_minimum():
    data = graphs.group_effects(1001)
    g, x = data["g"], data["x"]
    data["y"] = y = 1.0 + np.random.default_rng(0).poisson(np.exp(1 + x / 5))
    fit = POISSON.fit(data, fixed={"c": 0})
    assert (fit.status, fit.method) == ("converged", "newton")
    design = scipy.sparse.hstack([scipy.sparse.eye_array(1001).tocsr()[g], x[:, None]]).tocsr()
    mean = np.exp(design @ fit.x[:-1])
    assert_allclose(design.T @ (y - mean), 0, atol=1e-6)
    inverse = np.linalg.inv((design.T * mean @ design).toarray())
    assert_allclose(errors(fit), [*np.sqrt(inverse.diagonal()), 0], rtol=1e-8)
    sandwich = ((design.T * (y - mean) ** 2 @ design) @ inverse * inverse).sum(axis=0)
    assert_allclose(fit.to_frame("sandwich").stderr[:-1] ** 2, sandwich, rtol=1e-5, atol=1e-12)
    assert_allclose(POISSON.fit(data).stderr["b"], fit.stderr["b"], rtol=1e-6)
    with pytest.warns(sg.ConvergenceWarning, match="no minimum"):
        POISSON.fit(data | {"y": y * (g != 5)})


def test_a_pose_graph_reaches_scipys_minimum_with_or_without_an_anchor():
    data, start, fixed = graphs.pose_graph(340)

    def residuals(free):
        return graphs.pose_residuals(np.append(np.zeros(3), free).reshape(-1, 3), data).ravel()

    fit = graphs.POSES.fit(data, start, fixed=fixed)
    assert (fit.status, fit.method) == ("converged", "lm")
    peer = least_squares(residuals, fit.x[3:], "3-point", max_nfev=1)
    inverse = np.linalg.inv(peer.jac.T @ peer.jac)
    assert_allclose(inverse @ peer.grad, 0, atol=1e-6)
    noise = 2 * peer.cost / (len(peer.fun) - len(peer.x))
    assert_allclose(errors(fit)[3:], np.sqrt(noise * inverse.diagonal()), rtol=1e-5)
    loose = graphs.POSES.fit(data, start)
    assert (loose.status, loose.loss) == ("converged", pytest.approx(fit.loss))
    assert np.isnan(errors(loose)).all()


def test_sparse_newton_meets_bounds_and_negative_curvature():
    chain = sg.compile("sum((w^2 - 1)^2) + sum((w[1:] - w[:-1])^2)", "w")
    fit = chain.minimize(np.linspace(0.01, 0.2, 6000), bounds={"w": (None, 0.9)})
    assert (fit.status, fit.method) == ("converged", "newton")
    assert_allclose(fit.x, 0.9)
    assert_allclose(chain.minimize(np.linspace(0.01, 0.2, 6000)).x, 1)


def test_a_factor_that_would_fill_in_is_not_begun():
    rng, model = np.random.default_rng(0), sg.LeastSquares("y - a[i] + a[j]", "a", "dot(a, a)/1e6")
    i, j = rng.integers(20_000, size=(2, 100_000))
    data = {"i": i, "j": j, "y": rng.normal(size=100_000)}
    assert model.fit(data).method == "lbfgs"
    with pytest.raises(sg.SymgdError, match="5,000 parameters, not 20,000"):
        model.fit(data, method="lm")


@pytest.mark.parametrize("shape", ["mesh", "nested", "random"])
def test_the_work_of_a_factor_is_foreseen(shape):
    k = np.arange(3600)
    ends = {
        "mesh": [(k, k // 60 * 60 + (k + 1) % 60), (k, (k + 60) % 3600)],
        "nested": [(k, k // 20), (k, k // 400)],
        "random": [(k, np.random.default_rng(seed).permutation(k)) for seed in range(2)],
    }
    rows, columns = np.hstack([(k, k), *ends[shape]])
    half = scipy.sparse.csr_array((np.ones(len(rows)), (rows, columns)))
    work = SparseFactor(half + half.T, 1e4).work
    assert work / 30 < foreseen_work(half + half.T, 0) < 30 * work
