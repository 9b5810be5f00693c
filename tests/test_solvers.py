"""Solvers by problems: bounds, L1 terms, kinks, size, and honest verdicts."""

import numpy as np
import pytest
import scipy.optimize
import scipy.sparse
import sympy as sp
from sklearn import linear_model
from sklearn.datasets import load_breast_cancer, load_diabetes
from sklearn.svm import SVC
from solver_forms import each_form  # noqa: F401

import symgd as sg

SECOND_ORDER = ["auto", "newton", sg.Newton(matrix_free=True), "lbfgs"]
ENTROPY = "p = sigmoid(b + dot(w, x)); -y*log(p) - (1 - y)*log(1 - p)"
X, Y = load_diabetes(return_X_y=True)


@pytest.mark.parametrize("method", SECOND_ORDER)
@pytest.mark.parametrize(
    ("formula", "start", "answer"),
    [
        ("100*(b - a**2)**2 + (1 - a)**2", [-1.2, 1], [1, 1]),
        ("(a/1e9 - 2)**2 + (1e9*b - 3)**2 + a*b/10", [1e9, 1e-9], [7.4e9 / 3.99, 11.6e-9 / 3.99]),
        ("a - 2*log(a) + b - log(b)/100", [50, 50], [2, 0.01]),
        ("1e8 + cosh(a - 1) + (a - b)**2", [5, -5], [1, 1]),
    ],
)
def test_smooth_minima(method, formula, start, answer):
    fit = sg.compile(formula, "a b").minimize(start, method=method)
    assert (fit.converged, fit.critical_point) == (True, "minimum")
    np.testing.assert_allclose(fit.x, answer, rtol=1e-5)


@pytest.mark.parametrize("method", [*SECOND_ORDER, "gd"])
def test_bounds_give_non_negative_least_squares(method):
    fit = sg.LeastSquares("y - dot(w, x)", "w").fit(
        {"x": X, "y": Y}, bounds={"w": (0, None)}, method=method
    )
    expected = scipy.optimize.nnls(X, Y)[0]
    np.testing.assert_allclose(fit.x, expected, rtol=1e-5)
    assert list(np.isnan(fit.stderr["w"])) == list(expected == 0)
    assert "on a bound" in fit.summary()


def test_a_positive_symbol_bounds_itself_and_fixed_values_hold():
    y, m, c, s = *sp.symbols("y m c"), sp.Symbol("s", positive=True)
    fit = sg.Likelihood(-sp.log(s) - ((y - m - c) / s) ** 2 / 2, [m, s, c]).fit(
        {"y": Y}, fixed={c: 100}
    )
    assert fit.params == pytest.approx({"m": Y.mean() - 100, "s": Y.std(), "c": 100})
    assert fit.stderr == pytest.approx({"m": Y.std() / 442**0.5, "s": Y.std() / 884**0.5, "c": 0})


@pytest.mark.parametrize("method", [*SECOND_ORDER, "gd"])
@pytest.mark.parametrize(("alpha", "ratio"), [(0.5, 1), (0.01, 1), (0.02, 0.9), (10, 1)])
def test_lasso_and_elastic_net(method, alpha, ratio):
    penalty = "2*alpha*(ratio*norm1(w) + (1 - ratio)*dot(w, w)/2)"
    data = {"x": X * 10, "y": Y, "alpha": alpha * 10, "ratio": ratio}
    fit = sg.LeastSquares("y - b - dot(w, x)", "w b", penalty).fit(data, method=method)
    peer = linear_model.ElasticNet(alpha * 10, l1_ratio=ratio, tol=1e-14, max_iter=10**6).fit(
        X * 10, Y
    )
    np.testing.assert_allclose(fit.params["w"], peer.coef_, rtol=1e-4 if method == "gd" else 1e-5)


@pytest.mark.parametrize("columns", [120, 700])
def test_lasso_with_more_columns_than_rows(columns):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(60, columns))
    y = x[:, :5].sum(axis=1) + rng.normal(size=60)
    fit = sg.Loss("(y - dot(w, x))**2/2 + norm1(w)/10", "w").fit({"x": x, "y": y})
    peer = linear_model.Lasso(0.1, fit_intercept=False, tol=1e-14, max_iter=10**6).fit(x, y)
    assert list(fit.x == 0) == list(peer.coef_ == 0)
    np.testing.assert_allclose(fit.x, peer.coef_, atol=1e-6)


@pytest.mark.parametrize(
    "formula",
    [
        "max(q*r, (q - 1)*r)",
        "q*r if r > 0 else (q - 1)*r",
        "r*(q - (r < 0))",
        "abs(r)/2 + (q - 1/2)*r",
        "q*max(r, 0) - (1 - q)*min(r, 0)",
    ],
)
def test_quantile_loss_however_spelt(formula):
    loss = sg.Loss(f"r = y - b - dot(w, x); {formula}", "w b")
    fit = loss.fit({"x": X, "y": Y, "q": 0.8})
    peer = linear_model.QuantileRegressor(quantile=0.8, alpha=0).fit(X, Y)
    assert fit.converged
    np.testing.assert_allclose(fit.x, [*peer.coef_, peer.intercept_], rtol=1e-6)
    with pytest.raises(sg.SymgdError, match="kinks"):
        _ = fit.stderr


def test_hinge_loss():
    signs, x = np.sign(Y - 140.5), X * 20
    loss = sg.Loss("max(0, 1 - y*(b + dot(w, x)))", "w b", "dot(w, w)/2", "sum")
    fit, peer = loss.fit({"x": x, "y": signs}), SVC(kernel="linear", tol=1e-9).fit(x, signs)
    assert fit.loss <= loss.bind({"x": x, "y": signs})(np.append(peer.coef_, peer.intercept_))
    np.testing.assert_allclose(fit.params["w"], peer.coef_[0], atol=1e-4)


@pytest.mark.parametrize(
    "formula",
    ["r**2/2 if abs(r) <= 30 else 30*(abs(r) - 15)", "m = min(abs(r), 30); m*(abs(r) - m/2)"],
)
def test_huber_loss_has_no_kink(formula):
    fit = sg.Loss(f"r = y - b - dot(w, x); {formula}", "w b").fit({"x": X, "y": Y})
    design = np.column_stack([X, np.ones(442)])
    np.testing.assert_allclose(design.T @ np.clip(Y - design @ fit.x, -30, 30), 0, atol=1e-7)
    assert np.isfinite(fit.stderr["b"])


@pytest.mark.parametrize("method", ["auto", "newton"])
def test_a_wide_sparse_fit(method):
    x = scipy.sparse.random_array((3000, 2000), density=0.005, rng=0, format="csr")
    y = np.random.default_rng(0).integers(0, 2, 3000)
    fit = sg.Loss(ENTROPY, "w b", "dot(w, w)/2", "sum").fit({"x": x, "y": y}, method=method)
    peer = linear_model.LogisticRegression(solver="newton-cg", tol=1e-12).fit(x, y)
    assert fit.converged
    np.testing.assert_allclose(fit.params["w"], peer.coef_[0], atol=1e-6)


def test_many_group_effects():
    rng = np.random.default_rng(0)
    g, t = np.repeat(np.arange(20_000), 4), rng.normal(size=80_000)
    y = rng.normal(size=20_000)[g] + 2 * t + rng.normal(size=80_000)
    fit = sg.LeastSquares("y - a[g] - b*t", "a b").fit({"y": y, "t": t, "g": g})
    t_within, y_within = (v - v.reshape(-1, 4).mean(axis=1)[g] for v in (t, y))
    assert fit.params["b"] == pytest.approx(t_within @ y_within / (t_within @ t_within), rel=1e-7)


def test_many_rows_begin_with_a_sample():
    rng = np.random.default_rng(0)
    data = {"x": (x := rng.normal(size=(80_000, 3))), "y": x[:, 0] + rng.logistic(size=80_000) > 0}
    loss = sg.Loss(ENTROPY, "w b")
    fit, plain = loss.fit(data), loss.fit(data, method="newton")
    assert fit.history.loss[0] == pytest.approx(np.log(2))
    assert fit.iterations <= plain.iterations
    np.testing.assert_allclose(fit.x, plain.x, atol=1e-8)


def separable(kind):
    if kind == "cancer":
        return dict(zip("xy", load_breast_cancer(return_X_y=True), strict=True))
    if kind == "wholly":
        return {"x": [[-2.0], [-1.0], [1.0], [2.0]], "y": [0, 0, 1, 1]}
    return {"x": [[0.0], [0.0], [0.0], [1.0], [1.0]], "y": [0, 1, 0, 1, 1]}


@pytest.mark.parametrize("method", ["auto", "newton", "lbfgs", "gd"])
@pytest.mark.parametrize("kind", ["cancer", "wholly", "in part"])
def test_separable_classes_never_converge(kind, method):
    words = "separable" if method in ("auto", "newton") or kind == "wholly" else "."
    with pytest.warns(sg.ConvergenceWarning, match=words):
        fit = sg.Loss(ENTROPY, "w b").fit(separable(kind), method=method)
    assert not fit.converged
    assert np.isfinite(fit.x).all()


@pytest.mark.parametrize("formula", ["a + b**2", "a**3 + b**2", "exp(-a) + b**2", "-a**2 + b**2"])
def test_no_minimum_is_never_converged(formula):
    with pytest.warns(sg.ConvergenceWarning):
        assert not sg.compile(formula, "a b").minimize([1, 1]).converged


@pytest.mark.parametrize("method", ["gd", "newton", "lbfgs"])
@pytest.mark.parametrize(
    ("formula", "kind"), [("a**2 - b**2 + b**4", "saddle"), ("cos(a) + cos(b)", "maximum")]
)
def test_other_critical_points_are_named_and_auto_leaves_them(method, formula, kind):
    f = sg.compile(formula, "a b")
    with pytest.warns(sg.ConvergenceWarning, match=kind):
        assert f.minimize([0, 0], method=method).critical_point == kind
    assert f.minimize([0, 0]).critical_point == "minimum"


def test_a_flat_minimum_is_degenerate():
    fit = sg.compile("a**4 + b**2", "a b").minimize([1, 1])
    assert (fit.converged, fit.critical_point) == (True, "degenerate")


def test_a_peak_far_from_the_data_is_not_a_fit():
    t = np.linspace(0, 10, 50)
    with pytest.warns(sg.ConvergenceWarning):
        fit = sg.LeastSquares("y - a*exp(-(t - m)**2)", "a m").fit(
            {"t": t, "y": np.exp(-((t - 5) ** 2))}, [1, 500]
        )
    assert not fit.converged


def test_the_iteration_limit_is_reported():
    with pytest.warns(sg.ConvergenceWarning, match="Raise max_iter"):
        fit = sg.compile("100*(b - a**2)**2 + (1 - a)**2", "a b").minimize([-1.2, 1], max_iter=3)
    assert (fit.iterations, fit.status, fit.critical_point) == (3, "iteration limit", None)


def test_zeros_do_not_trap_a_factorisation():
    target = np.outer([1, 2, 3], [1, -1])
    fit = sg.compile("sum((Y - U @ V)**2)", "U[3,1] V[1,2]").minimize(data={"Y": target})
    np.testing.assert_allclose(fit.params["U"] @ fit.params["V"], target, atol=1e-8)


def test_many_starts_report_the_distinct_minima():
    fit = sg.compile("(a**2 - 1)**2 + a/4", "a").minimize([2], starts=12)
    roots = np.sort(np.roots([4, 0, -4, 0.25]))
    np.testing.assert_allclose([optimum.x[0] for optimum in fit.optima], roots[[0, 2]])
    assert (fit.x[0], sum(optimum.starts for optimum in fit.optima)) == (fit.optima[0].x[0], 12)


T = np.linspace(0, 3, 40)


@pytest.mark.filterwarnings("ignore::symgd.ConvergenceWarning")
def test_a_dreadful_start_does_not_excuse_the_end():
    loss, data = sg.LeastSquares("y - a*exp(-k*t)", "a k"), {"t": T, "y": 2 * np.exp(-T)}
    fit = loss.fit(data, [1, -50])
    assert fit.loss == pytest.approx(loss.bind(data)(fit.x), abs=1e-20)
    assert fit.converged == (fit.loss < 1e-20)


@pytest.mark.parametrize(
    ("loss", "data", "start"),
    [
        (
            sg.Likelihood("s = a + b*t; y*s - exp(s)", "a b"),
            {"t": T > 1.5, "y": [0] * 20 + [1, 2] * 10},
            None,
        ),
        (
            sg.Loss(ENTROPY, "w b"),
            {"x": [[1.0], [1.0], [1.0], [0.0], [0.0]], "y": [0, 1, 0, 1, 1]},
            None,
        ),
        (sg.LeastSquares("y - V*t/(K + t)", "V K"), {"t": T, "y": T + T**2 / 20}, [1, 1]),
    ],
)
def test_parameters_that_run_off_together(loss, data, start):
    with pytest.warns(sg.ConvergenceWarning, match="no minimum"):
        loss.fit(data, start)


def test_a_fit_does_not_rest_on_top_of_a_kink():
    fit = sg.LeastSquares("y - abs(w)*t", "w").fit({"t": T, "y": T}, [0])
    assert abs(fit.x[0]) == pytest.approx(1)


def test_a_parameter_that_only_moves_a_jump_is_named():
    with pytest.warns(sg.ConvergenceWarning, match="'c' only in jumps"):
        sg.LeastSquares("y - (a if t < c else b)", "a b c").fit({"t": T, "y": T > 1.3}, {"c": 2.5})


@pytest.mark.parametrize("curve", ["1/(1 + (e/t)**h)", "1 - 1/(1 + (t/e)**h)"])
def test_a_dose_of_zero(curve):
    fit = sg.LeastSquares(f"y - ({curve})", "e h").fit(
        {"t": T, "y": T**0.7 / (2**0.7 + T**0.7)}, [1, 1]
    )
    np.testing.assert_allclose(fit.x, [2, 0.7])
