"""`check` passes what is right, and each of its tests fails on what is wrong."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import sympy as sp
from formulas import A, a, b, i, n, w, x

import symgd as sg
from symgd.api.function import Function
from symgd.compiler.graph.build import call
from symgd.compiler.graph.operations import OPERATIONS

HARD = json.loads(Path(__file__).with_name("hard_derivatives.json").read_text())
CROSS_ENTROPY = "p = 1/(1 + exp(-dot(w, x))); -y*log(p) - (1 - y)*log(1 - p)"


def failed(report):
    return {result.name for result in report.results if not result.ok}


@pytest.mark.parametrize("case", {c["expr"]: c for c in HARD}.values(), ids=lambda c: c["id"])
def test_no_false_alarm_on_hard_formulas(case):
    symbols = sp.symbols(case["variables"])
    report = sg.check(
        sp.sympify(case["expr"], dict(zip(case["variables"], symbols, strict=True))), symbols
    )
    assert report.ok, report


@pytest.mark.parametrize(
    ("formula", "wrt"),
    [
        ("s = W @ x + b; logsumexp(s) - s[y]", "W[2,p] b[2]"),
        ("[a*sin(b), exp(a - b)]", "a b"),
        ("log(a - 300) + sqrt(-b) + acos(c)", "a b c"),
        (sp.log(sp.det(A)), A),
        (sp.Sum((w[i + 1] - w[i] ** 2) ** 2, (i, 0, n - 2)), w),
    ],
)
def test_no_false_alarm_on_arrays_and_domains(formula, wrt):
    report = sg.check(formula, wrt)
    assert report.ok, report
    assert str(report).startswith("All 8 checks passed.")


def test_large_data_is_cut():
    data = {"X": np.random.default_rng(0).normal(size=(5000, 3)), "y": np.ones(5000)}
    report = sg.check("sum((X @ w - y)**2)", "w", data)
    assert report.ok
    assert "cut" in str(report)


def test_is_seeded():
    assert str(sg.check("a*b", "a b", gradient="[b, b]")) == str(
        sg.check("a*b", "a b", gradient="[b, b]")
    )


@pytest.mark.parametrize(
    ("formula", "wrt", "gradient"),
    [
        ("a*sin(b)", "a b", ["sin(b)", "a*cos(b)"]),
        (x.T * A * x, x, (A + A.T) * x),
        (A.T * x, x, A),
        (CROSS_ENTROPY, "w", "(1/(1 + exp(-dot(w, x))) - y)*x"),
        ([a * b, a], [a, b], sp.Matrix([[b, 1], [a, 0]])),
    ],
)
def test_right_gradient_passes(formula, wrt, gradient):
    report = sg.check(formula, wrt, gradient=gradient)
    assert report.ok, report


def test_wrong_gradient_fails_every_check_and_its_entry_is_named():
    report = sg.check("a*sin(b) + c**2", "a b c", gradient=["sin(b)", "-a*cos(b)", "2*c"])
    assert not report.ok
    assert len(failed(report)) == len(report.results)
    detail = report.results[0].detail
    assert "derivative in b" in detail
    assert "derivative in a" not in detail
    assert "derivative in c" not in detail


def test_wrong_entry_of_a_long_vector_is_named():
    report = sg.check("dot(w, w)", "w[40]", gradient="2*w + w*(w == w[31])")
    assert "derivative in w[31]" in report.results[0].detail


def test_small_error_is_caught():
    assert not sg.check("exp(a)", "a", gradient="1.0000001*exp(a)").ok


def test_error_only_in_a_tail():
    report = sg.check("abs(a - 20)", "a", gradient="-1")
    assert failed(report) == {"tails"}


def test_lost_digits_are_mentioned_but_are_no_failure():
    report = sg.check(
        "a**2", "a", gradient="2*a + sin(a + 1e12) - sin(a)*cos(1e12) - cos(a)*sin(1e12)"
    )
    assert report.ok, report
    assert "rounding or overflow" in str(report)


def test_wrong_rule_is_caught(monkeypatch):
    wrong = replace(OPERATIONS["tanh"], slopes=lambda u: call("cos", u))
    monkeypatch.setitem(OPERATIONS, "tanh", wrong)
    assert {"high-precision values", "Taylor remainder of order 2"} <= failed(
        sg.check("tanh(q*r)", "q r")
    )


def test_asymmetric_rule_is_caught(monkeypatch):
    wrong = replace(OPERATIONS["atan2"], slopes=lambda u, v: (v, -u))
    monkeypatch.setitem(OPERATIONS, "atan2", wrong)
    assert "Hessian symmetry" in failed(sg.check("atan2(q, r)", "q r"))


@pytest.mark.parametrize(
    ("method", "failures"),
    [
        (
            "gradient",
            {"linear rule", "quadratic rule", "chain rule", "Taylor remainder of order 2"},
        ),
        ("hvp", {"high-precision values", "Taylor remainder of order 3"}),
        ("hessian", {"high-precision values"}),
        ("jvp", {"high-precision values"}),
        ("vjp", {"high-precision values"}),
    ],
)
def test_wrong_kernel_is_caught(monkeypatch, method, failures):
    right = getattr(Function, method)
    monkeypatch.setattr(Function, method, lambda *args: 1.001 * right(*args))
    assert failures <= failed(sg.check("a*sin(b)", "a b"))


class WrongCube(sp.Function):
    _imp_ = staticmethod(lambda u: u**3)

    def fdiff(self, argindex=1):
        return 2 * self.args[0] ** 2


class RightCube(WrongCube):
    def fdiff(self, argindex=1):
        return 3 * self.args[0] ** 2


def test_users_derivative_rule():
    assert sg.check(RightCube(a * b), [a, b]).ok
    assert not sg.check(WrongCube(a * b), [a, b]).ok


def test_kinks():
    assert sg.check("abs(a - 1) + abs(t)*a", "a").kinks == ("abs(a - 1), where a - 1 = 0",)
    assert len(sg.check("max(a, 0) + (a if a > 2 else b) + sqrt(a**2 + b**2)", "a b").kinks) == 3
    assert sg.check("log(1 + exp(a)) + sqrt(1 + a**2)", "a").kinks == ()


@pytest.mark.parametrize(
    ("formula", "wrt"),
    [
        (CROSS_ENTROPY, "w"),
        ("norm(X @ w) + norm1(w) + max(0, 1 - dot(w, x))**2", "w"),
        ("a**2 + 2*a*b + b**2", "a b"),
        ("a*log(a) - sqrt(b)", "a b"),
    ],
)
def test_convexity_proved(formula, wrt):
    assert sg.check(formula, wrt).convexity.status == "proved"


@pytest.mark.parametrize(
    "formula", ["a**2 + 3*a*b + b**2", "a**3 + b**2", "lam*a**2 + b", "1/a + b"]
)
def test_convexity_refuted_by_a_true_witness(formula):
    convexity = sg.check(formula, "a b").convexity
    assert convexity.status == "refuted"
    first, second = convexity.witness
    middle = {name: (first[name] + second[name]) / 2 for name in first}
    ends = [float(sp.sympify(formula).subs(at)) for at in (first, middle, second)]
    assert ends[1] > (ends[0] + ends[2]) / 2


def test_convexity_unknown():
    assert sg.check("a**2/2 if abs(a) < 1 else abs(a) - 1/2", "a").convexity.status == "unknown"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"gradient": ["b"]}, "1 entries, but 2"),
        ({"gradient": ["b", "aa"]}, "'aa'"),
        ({"gradient": lambda at: at}, "not a Python function"),
        ({"data": [1, 2]}, "maps names"),
        ({"data": {"t": "soon"}}, "real numbers"),
        ({"data": {"t": -1.0}}, "no point"),
    ],
)
def test_refusals(arguments, message):
    with pytest.raises(sg.SymgdError, match=message):
        sg.check("a*b*log(t)", "a b", **arguments)


@pytest.mark.parametrize(
    ("formula", "at"),
    [
        ("abs(x) + max(x, y)", {"x": 0, "y": 0}),
        ("x**1.5 + y", {"x": 0, "y": 2}),
        ("(1 if x == 0 else 2)*y", {"x": 0, "y": 2}),
        ("(x - 0.1)**2 + (x - 0.2)**2 + (x + 0.3)**2 + 1e9*(3*y - 1)**2", {"x": 0, "y": 1 / 3}),
    ],
)
def test_kinks_jumps_and_optima_at_the_given_point_are_no_failure(formula, at):
    assert failed(sg.check(formula, "x y", at)) == set()


@pytest.mark.parametrize("wrong", [0.0, 2.0, np.nan])
def test_a_hessian_that_is_wrong_only_at_the_given_point_is_caught(monkeypatch, wrong):
    right = Function.hessian

    def hessian(self, at, data=None):
        return right(self, at, data) if at["x"] else np.array([[1, wrong], [wrong, 2]])

    monkeypatch.setattr(Function, "hessian", hessian)
    report = sg.check("exp(x) + x*y + y**2", "x y", {"x": 0, "y": 1})
    assert not report.ok
    assert f"the second derivative in x and y is {wrong:g}, not 1, at the given" in str(report)


def test_digits_lost_at_the_given_point_are_a_failure():
    rounded = "(gamma(x + 1) - x*gamma(x)) + 1e-13"
    assert sg.check("1e-13*x", "x", gradient=rounded).ok
    assert "not 1e-13, at the given" in str(sg.check("1e-13*x", "x", {"x": 6.3}, gradient=rounded))
