"""Constrained minima and multipliers against closed forms, and each way in which a search ends."""

import math
import os
import signal
import sys

import numpy as np
import pytest
import sympy as sp
from scipy.optimize import isotonic_regression, linprog

import symgd as sg

C = np.random.default_rng(0).normal(size=300)
ROOT = math.sqrt(0.5)


def minimum(formula, wrt, subject_to, start=None, data=None, **options):
    fit = sg.compile(formula, wrt).minimize(start, data, subject_to=subject_to, **options)
    assert fit.converged
    return fit


def failure(formula, wrt, subject_to, start=None, **options):
    with pytest.warns(sg.ConvergenceWarning):
        return sg.compile(formula, wrt).minimize(start, subject_to=subject_to, **options)


@pytest.mark.parametrize("file", ["constrained.json", "large_constrained.json"])
def test_reference_problems(reference, file):
    t = np.linspace(0, 1, 1501)
    for case in reference(file):
        start = {"x": t, "y": -2 * t * (1 - t)} if "prepare" in case else case["start"]
        problem = case["formula"], case["wrt"], case["subject_to"], start, case.get("data")
        loss = minimum(*problem, bounds=case["bounds"]).loss
        assert any(loss == pytest.approx(least, 1e-7, 1e-12) for least in case["f_star"]), case


def test_multipliers_are_those_of_ipopt():
    """Problem 71 of Hock and Schittkowski, with what IPOPT gives for it."""
    relations = ["prod(x) >= 25", "sum(x**2) == 40", "1 <= x <= 5"]
    fit = minimum("x[0]*x[3]*(x[0] + x[1] + x[2]) + x[2]", "x[4]", relations, [1, 5, 5, 1])
    assert fit.x == pytest.approx([1, 4.7429996, 3.8211500, 1.3794083], 1e-7)
    assert np.hstack(fit.multipliers) == pytest.approx(
        [-0.55229366, 0.16146857, -1.08787123, 0, 0, 0], 1e-7
    )


@pytest.mark.parametrize(
    ("relation", "x", "multiplier"),
    [
        ("x + y == 1", [0, 1], 2),
        ("1 == x + y", [0, 1], -2),
        ("x + y < 1", [0, 1], 2),
        ("x + y >= 5", [2, 3], -2),
        ("x + y <= 5", [1, 2], 0),
        ("x + y <= 3", [1, 2], 0),
        ("-1 <= (x + y) <= 1", [0, 1], 2),
        ("7 >= x + y >= 5", [2, 3], -2),
        ("s = x + y; s >= 5 and s <= 7", [2, 3], -2),
        ("2*x >= 4", [2, 2], -1),
        ("x == y == 0", [0, 0], (2, 6)),
        ("sum([x, y]) == 1", [0, 1], 2),
        ("u == 1", [2, 2], -2),
    ],
)
def test_forms_of_a_relation(relation, x, multiplier):
    fit = minimum("u = x - 1; u**2 + (y - 2)**2", "x y", relation)
    assert fit.x == pytest.approx(x, abs=1e-13)
    assert fit.multipliers == [pytest.approx(multiplier, abs=1e-13)]


def test_sympy_relations():
    x, y = sp.symbols("x y")
    fit = minimum(x + y, [x, y], [sp.And(x**2 + y**2 >= 0.5, x**2 + y**2 <= 1), sp.Eq(x, y)])
    assert [*fit.x, *fit.multipliers] == pytest.approx([-ROOT, -ROOT, ROOT, 0])
    w, a, b = (sp.MatrixSymbol(*each) for each in (("w", 3, 1), ("A", 2, 3), ("b", 2, 1)))
    data = {"A": C[:6].reshape(2, 3), "b": C[6:8]}
    fit = minimum((w.T * w)[0, 0], w, sp.Eq(a * w, b), data=data)
    assert fit.x == pytest.approx(np.linalg.pinv(data["A"]) @ data["b"])
    fit = minimum(x**2, [x, y], sp.Eq(sp.Matrix([x + y, y]), sp.Matrix([3, 1])))
    assert fit.x == pytest.approx([2, 1])


def test_a_linear_program_whose_size_only_the_constraints_tell():
    a = abs(C[:60].reshape(6, 10))
    fit = minimum("-sum(w)", "w", ["A @ w <= b", "w >= 0"], data={"A": a, "b": np.ones(6)})
    peer = linprog(-np.ones(10), a, np.ones(6))
    assert fit.x == pytest.approx(peer.x, abs=1e-12)
    assert fit.multipliers[0] == pytest.approx(-peer.ineqlin.marginals, abs=1e-12)
    assert fit.multipliers[1] == pytest.approx(-peer.lower.marginals, abs=1e-12)


def test_many_inequalities():
    data = {"c": C + np.linspace(0, 9, len(C))}
    fit = minimum("sum((w - c)**2)", "w[n]", "w[1:] >= w[:-1]", data=data)
    assert fit.x == pytest.approx(isotonic_regression(data["c"]).x, abs=1e-10)


@pytest.mark.parametrize(
    ("formula", "others", "least"),
    [
        ("h*sum(u**2)/2", ["x[0] == 0", "v[0] == 1", "x[n] == 0", "v[n] == -1", "x <= 1/9"], 4),
        ("-x[n]", ["x[0] == 0", "v[0] == 0", "v[n] == 0", "-1 <= u <= 1"], -0.25),
    ],
    ids=["touches along an arc", "bang-bang"],
)
def test_optimal_control(formula, others, least):
    """The least losses are those in continuous time; the first is Bryson and Denham's."""
    motion = ["x[1:] == x[:-1] + h*v[:-1] + h**2*u/2", "v[1:] == v[:-1] + h*u"]
    fit = minimum(formula, "x[601] v[601] u[600]", motion + others, data={"h": 1 / 600, "n": 600})
    assert fit.loss == pytest.approx(least, 1e-4)
    assert fit.critical_point == "minimum"


def test_a_large_saddle_is_left():
    c, start = np.linspace(1, 2, 500), np.eye(500)[250]
    assert minimum("sum(c*w**2)", "w[n]", "sum(w**2) == 1", start, {"c": c}).loss == pytest.approx(
        1
    )


def test_an_infinite_limit_holds_nothing():
    data = {"top": [1, np.inf]}
    for relation in ("w <= top", "w**2 <= top"):
        assert minimum("sum((w - 3)**2)", "w", relation, data=data).x == pytest.approx([1, 3])


def test_convex_kinks_are_met_exactly():
    shrunk = np.sign(C) * np.maximum(abs(C) - 1, 0)
    data = {"c": C, "t": abs(shrunk).sum()}
    ball = minimum("sum((w - c)**2)", "w[n]", "sum(abs(w)) <= t", data=data)
    lasso = minimum("sum((w - c)**2) + 2*sum(abs(w))", "w[n]", "sum(w) <= 1e3", data=data)
    for fit in (ball, lasso):
        assert fit.x == pytest.approx(shrunk, abs=1e-11)
        assert np.array_equal(fit.x == 0, shrunk == 0)
    assert ball.multipliers == [pytest.approx(2)]
    with pytest.raises(sg.SymgdError, match="An abs"):
        ball.covariance()
    assert minimum("-min(x, y)", "x y", "x + 2*y == 3").x == pytest.approx([1, 1])


@pytest.mark.parametrize(
    ("formula", "subject_to", "start", "loss"),
    [
        pytest.param("x + y", "x**2 + y**2 == 1", None, -2 * ROOT, id="no slope at the start"),
        pytest.param("x + y", "sqrt(x**2 + y**2) == 1", None, -2 * ROOT, id="NaN at the start"),
        pytest.param("x**2 + 2*y**2", "x**2 + y**2 == 1", [0, 1], 1, id="starts at a maximum"),
        pytest.param("-x*y", "x**2 + y**2 <= 1", None, -0.5, id="starts at a saddle"),
        pytest.param("x**2 - abs(x) + y**2", "y >= 1", None, 0.75, id="starts on a ridge"),
        pytest.param(
            "x**2 + y**2", ["y <= 9", "y + abs(x) >= 1"], None, 0.5, id="the edge has a ridge"
        ),
        pytest.param("x**3 + y**2", "x**2 <= 4", [1, 1], -8, id="nears an inflection"),
        pytest.param("x*y", ["x >= 0", "y >= 0"], None, 0, id="curves down only outside"),
        pytest.param("x**4 + y**6", "x + y <= 1", [1, 1], 0, id="no curvature"),
        pytest.param("x + y", ["1 <= x + y <= 1", "x >= y", "y >= x"], None, 1, id="no interior"),
        pytest.param("x + y", ["x + y == 1", "x - y == 2", "x*y == -0.75"], None, 1, id="too many"),
        pytest.param("x*y - y", ["x + y <= 0", "x >= 0", "y >= 0"], None, 0, id="one point"),
        pytest.param("x + y", ["x == 1", "y == 2"], None, 3, id="nothing moves"),
        pytest.param("1e-15*(x**2 + y**2)", "1e-12*(x + y) >= 2e-12", None, 2e-15, id="tiny"),
        pytest.param("(1e9*x)**2 + (y/1e9)**2", "1e9*x + y/1e9 >= 2", None, 2, id="units"),
    ],
)
def test_hard_minima(formula, subject_to, start, loss):
    assert minimum(formula, "x y", subject_to, start).loss == pytest.approx(loss, 1e-11, 1e-30)


def test_a_plateau_is_no_minimum():
    fit = failure("1 + exp(-x**2) + y**2", "x y", "y >= 1", [100, 2])
    assert fit.status == "plateau"
    assert "'x' has no effect" in fit.message


def test_a_valley_is_named():
    fit = minimum("x + y + z**2", "x y z", ["x + y >= 1", "x >= 0", "y >= 0"])
    assert fit.critical_point == "degenerate"
    assert "do not determine 'x', 'y':" in fit.message


@pytest.mark.parametrize(
    ("faults", "others"),
    [
        (["x + y >= 3", "x**2 + y**2 <= 1"], ["x >= -5"]),
        (["x >= 1", "x <= 0"], ["y >= 0"]),
        (["x - y >= 1", "x - y <= 0"], []),
        (["x + y == 1", "x + y == 1.000001"], ["x - y <= 4"]),
        (["x**2 + 1 == 0"], ["y == 1"]),
    ],
)
def test_infeasible(faults, others):
    fit = failure("x + y", "x y", [*others, *faults])
    assert (fit.status, fit.critical_point, fit.optima) == ("infeasible", None, [])
    assert [text for text in (*faults, *others) if repr(text) in fit.message] == faults
    assert np.isnan([*fit.multipliers, *fit.stderr.values()]).all()


def test_infeasible_entries_and_bounds():
    fit = failure("sum(w**2)", "w[3]", "w >= [0, 2, 0]", bounds={"w": (0, 1)})
    assert "within the bounds meets 'w >= [0, 2, 0]' (at [1])" in fit.message


@pytest.mark.parametrize(
    ("formula", "subject_to"),
    [
        ("x + y", "x - y >= 1"),
        ("-x", "y == x**2"),
        ("-log(x)", ["x >= 1", "y == x"]),
        ("1 + exp(-x)", "x == y"),
        ("y**2 - x**2", "y >= 1"),
        ("log(x) + y**2", "0 <= x <= 1"),
    ],
)
def test_unbounded(formula, subject_to):
    fit = failure(formula, "x y", subject_to)
    assert fit.status == "no minimum"
    assert "unbounded" in fit.message


def test_starts_bounds_and_fixed_values():
    fit = minimum("x**2 + y**2", "x y", "x*y == 4", starts=12)
    assert sorted(optimum.x[0] for optimum in fit.optima) == pytest.approx([-2, 2])
    assert sum(optimum.starts for optimum in fit.optima) == 12
    assert minimum("x**2 + y**2", "x y", "x*y == 4", fixed={"x": 1}).x == pytest.approx([1, 4])
    bounded = minimum("x**2 + y**2", "x y", "x*y == 4", [1, 1], bounds={"x": (8, None)})
    assert bounded.x.tolist() == [8, pytest.approx(0.5)]


def test_history_progress_and_the_limit(capsys):
    fit = minimum("x + y", "x y", "x**2 + y**2 == 1", [3, 1], path=True, progress=True)
    assert "fitting" in capsys.readouterr().err
    assert fit.history.path[[0, -1]].tolist() == [[3, 1], fit.x.tolist()]
    assert fit.history.path.sum(axis=1) == pytest.approx(fit.history.loss)
    fit = failure("x + y", "x y", "x**2 + y**2 == 1", [3, 1], max_iter=2)
    assert (fit.status, fit.iterations) == ("iteration limit", 2)
    assert "does not meet 'x**2 + y**2 == 1'" in fit.message


@pytest.mark.skipif(sys.platform == "win32", reason="sends a POSIX signal")
def test_ctrl_c_keeps_the_progress(monkeypatch):
    def press(self, done, loss):
        if done == 2:
            os.kill(os.getpid(), signal.SIGINT)

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    with monkeypatch.context() as patch, pytest.raises(sg.Interrupted) as caught:
        patch.setattr("symgd.progress.Progress.show", press)
        minimum("x + y", "x y", "x**2 + y**2 == 1", [3, 1], starts=3)
    signal.signal(signal.SIGINT, before)
    fit = caught.value.fit
    assert (fit.status, fit.iterations) == ("interrupted", 2)
    assert minimum("x + y", "x y", "x**2 + y**2 == 1", fit.x).x == pytest.approx([-ROOT] * 2)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"subject_to": "x + y"}, r"'x \+ y' is not a constraint"),
        ({"subject_to": "x != y"}, "not a constraint"),
        ({"subject_to": "x > 1 or y > 1"}, "not a constraint"),
        ({"subject_to": "x + y = 1"}, "Write =="),
        ({"subject_to": [sp.Symbol("x") == 1]}, "sympy.Eq"),
        ({"subject_to": [lambda x: x]}, "not a function"),
        ({"subject_to": {"type": "eq"}}, "list of relations"),
        ({"subject_to": ["x >= 0", "x + z <= 1"]}, r"'x \+ z <= 1' is refused.*'z'"),
        ({"subject_to": "log(x) >= 1", "start": [-1, 1]}, r"'log\(x\) >= 1' is not finite"),
        ({"subject_to": "x >= 1", "method": "sgd"}, "'sgd' cannot keep to constraints"),
        ({"subject_to": "x >= 1", "tol": 0}, "tol=0"),
        ({"constraints": "x >= 1"}, "subject_to="),
    ],
)
def test_refusals(options, words):
    with pytest.raises(sg.SymgdError, match=words):
        sg.compile("x**2 + y**2", "x y").minimize(**options)


def test_an_index_outside_its_array_is_refused():
    with pytest.raises(sg.SymgdError, match="index"):
        minimum("sum(w**2)", "w[3]", "w[k] == 1", data={"k": np.array([0, 3])})


def test_without_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "unopy", None)
    with pytest.raises(sg.SymgdError, match=r"pip install '.\[constraints\]'"):
        minimum("x**2", "x", "x >= 1")
    assert minimum("x**2", "x", []).multipliers == []
