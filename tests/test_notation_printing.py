"""Printed derivatives look like a textbook's, and read back with the same meaning."""

import pickle

import numpy as np
import pytest
import sympy as sp
from agreement import close

import symgd as sg
from symgd.compiler.read.formula import Statement
from symgd.compiler.stabilise import stabilise
from symgd.compiler.targets.sympy.report import explain_derivatives, latex_of

ENTROPY = "y[n]; p = sigmoid(X@w); -mean(y*log(p) + (1 - y)*log(1 - p))"
random = np.random.default_rng(4)
# Square, so that a wrong product would still have a shape.
DATA = {
    name: random.uniform(0.5, 1.5, (3,) * rank)
    for name, rank in zip("XAywc", (2, 2, 1, 1, 0), strict=True)
}


def report(text, wrt, show=explain_derivatives):
    formula = Statement(text, wrt).lower()
    return show(formula, stabilise(formula.roots)[0], hessian=wrt != "A")


@pytest.mark.parametrize(
    ("text", "wrt"),
    [
        (ENTROPY, "w"),
        ("y[n]; mean(log(1 + exp(-y*(X@w))))", "w"),
        ("w.T@A@w*exp(1)", "w"),
        ("norm(X@w - c)^2 + c*dot(w, w)", "w"),
        ("logsumexp(X@w)", "w"),
        ("y[n]; sum(y*(X@w - y)^3/(1 + (X@w)^2))", "w"),
        ("dot(y, w)^3 - prod(w) + max(w^2)", "w"),
        ("sum(w[i]*w[j]^2 for i in range(n) for j in range(i))", "w[n]"),
        ("logdet(A@A.T + eye(len(A))) + dot(y, solve(A, w)) + trace(A@X)", "A"),
    ],
)
def test_a_report_reads_back(text, wrt):
    shown, name = report(text, wrt), wrt[0]
    lines = dict(line.strip().split(" = ", 1) for line in shown.splitlines() if " = " in line)
    steps = [shown.partition("arrays: ")[2].splitlines()[0]]
    for left, right in lines.items():
        if left[0] == "t":
            steps.append(f"{left.partition('[')[0]} = {by_entries(left, right)}")
    f, at = sg.compile(text, wrt), DATA[name]
    for left, right in lines.items():
        if left[0] != "t":
            expected = {"f": f, "df": f.gradient, "d2f": f.hessian}[left.partition("/")[0]]
            back = sg.compile("; ".join([*steps, by_entries(left, right)]), wrt)
            close(np.ravel(back(at, DATA)), np.ravel(expected(at, DATA)), 1e-10)


def by_entries(left, right):
    """An equation for a general entry, as an array."""
    for index in "ji":
        if any(f"{mark}{index}" in left for mark in ("[", ", ")):
            right = f"[{right} for {index} in range(3)]"
    return right


def test_the_logistic_gradient():
    assert "df/dw = X.T@(sigmoid(X@w) - y)/n" in report(ENTROPY, "w")
    gradient = sg.gradient(ENTROPY, "w")
    assert str(gradient).endswith(("X.T*(sigmoid(X*w) - y)", "X.T*(-y + sigmoid(X*w))"))
    assert r"\sigma" in sp.latex(gradient)
    for result in (gradient, sg.hessian(ENTROPY, "w")):
        for show in (str, sp.latex, sp.pretty):
            assert not any(word in show(result) for word in ("Lambda", "mapsto", "↦", "_d"))


def test_a_report_states_the_shapes():
    shown = report("norm(X@w - y)^2", "w[p]")
    assert "arrays: w[p], X[:, p]\n  scalars: y" in shown
    assert "y[n]" in shown
    assert r"w \in \mathbb{R}^{p}" in report("norm(X@w - y)^2", "w[p]", latex_of)
    assert "Shapes" not in report("x*y", "x")


def test_an_unspecified_function_shows_the_chain_rule():
    a, b, u = sp.symbols("a b u")
    g = sp.Function("g")

    def known(*x):
        return sp.sin(x[0]) * (x[-1] + 1) ** 3

    def value(expr):
        return np.array(expr.replace(g, known).doit().subs({a: 0.3, b: 0.7}), float)

    for formula in (g(a * b) * g(a), g(a, a * b) ** 2, g(g(b), a)):
        expected = sp.hessian(formula.replace(g, known), [a, b])
        close(value(sg.hessian(formula, [a, b])), value(expected))
        close(value(sg.jacobian(sg.gradient(formula, [a, b]), [a, b])), value(expected))

    w, x = sg.vector("w", "p"), sg.vector("x", "p")
    slope = sp.Subs(g(u).diff(u), u, sg.dot(w, x))
    gradient = sg.gradient(g(sg.dot(w, x)), w)
    assert gradient == sp.MatMul(slope, x) == pickle.loads(pickle.dumps(gradient))
    assert (2 * gradient).doit().has(sp.Derivative)
    assert "Derivative" in str(
        sg.gradient(sg.dot(x, (sg.matrix("A", "p", "p") * w).applyfunc(g)), w)
    )
    assert sg.hessian(g(sg.dot(w, x)), w).args[1:] == (x, x.T)


@pytest.mark.parametrize("call", [sg.compile, sg.Loss, sg.check])
def test_an_unspecified_function_cannot_be_computed(call):
    a = sp.Symbol("a")
    for formula in (sp.Function("l")(2 * a), sp.Function("l")(a).diff(a)):
        with pytest.raises(sg.SymgdError, match="function l does not say how it is computed"):
            call(formula, a)
