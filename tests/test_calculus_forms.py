"""The formulas that come back: what a person would write, and usable in SymPy."""

import pickle

import numpy as np
import oracle
import pytest
import sympy as sp
from agreement import close
from formulas import A, B, X, a, b, case, g, i, j, m, n, p, w, x, y

import symgd as sg
from symgd.compiler.read.formula import Statement
from symgd.compiler.stabilise import stabilise
from symgd.compiler.targets.sympy.report import explain_derivatives, latex_of

squares = (y - X * x).T * (y - X * x)


@pytest.mark.parametrize(
    ("derivative", "formula", "wrt", "expected"),
    [
        (sg.gradient, p.T * x, x, p),
        (sg.gradient, A.T * x, x, A),
        (sg.jacobian, A.T * x, x, A.T),
        (sg.gradient, x.T * A * x, x, (A + A.T) * x),
        (sg.hessian, x.T * A * x, x, A + A.T),
        (sg.gradient, squares, x, 2 * X.T * (X * x - y)),
        (sg.hessian, squares, x, 2 * X.T * X),
        (sg.hessian, p.T * x, x, sp.ZeroMatrix(n, n)),
        (sg.gradient, sp.log(sp.det(A)), A, A.I.T),
        (sg.gradient, sp.exp(sp.Trace(A)), A, sp.exp(sp.Trace(A)) * sp.Identity(n)),
        (sg.gradient, sp.Trace(A * B) + 1, A, B.T),
        (sg.gradient, p.T * A * x, A, p * x.T),
        (sg.gradient, b * sp.sin(a), [a, b], sp.Matrix([b * sp.cos(a), sp.sin(a)])),
        (sg.jacobian, [a * b, a], [a, b], sp.Matrix([[b, a], [1, 0]])),
    ],
)
def test_textbook_forms(derivative, formula, wrt, expected):
    assert derivative(formula, wrt) == expected


def test_cross_entropy():
    weights, row, label = sg.vector("w"), sg.vector("x"), sp.Symbol("y")
    chance = 1 / (1 + sp.exp(-sg.dot(weights, row)))
    loss = -label * sp.log(chance) - (1 - label) * sp.log(1 - chance)
    assert sg.gradient(loss, weights) == sp.MatMul(chance - label, row)


def test_text_gives_plain_symbols():
    k, t = sp.symbols("k t")
    assert sg.gradient("exp(-k*t) + sqrt(k)", "k")[0] == -t * sp.exp(-k * t) + 1 / (2 * sp.sqrt(k))
    assert str(sg.gradient("x.T @ A @ x", "x")) in ("(A + A.T)*x", "(A.T + A)*x")


def test_row_parameter_keeps_its_shape():
    row = sp.MatrixSymbol("r", 1, n)
    assert sg.gradient(row * x, row) == x.T


def test_indexed_result_takes_any_index():
    gradient = sg.gradient(sp.Sum(w[i] ** 2 * sp.Sum(w[j], (j, 0, n - 1)), (i, 0, n - 1)), w)
    expected = 2 * w[0] * (w[0] + w[1]) + w[0] ** 2 + w[1] ** 2
    for index in (i, j):  # the user's own summation indices are not captured
        assert sp.expand(gradient[index].subs({index: 0, n: 2}).doit() - expected.subs(n, 2)) == 0


def test_shapeless_array_is_as_long_as_its_indices_need():
    shapeless = sp.IndexedBase("w")
    assert sg.gradient(sp.Sum(shapeless[i + 1] ** 2, (i, 0, n - 1)), shapeless).shape == (n + 1, 1)
    assert list(sg.gradient(shapeless[0] * shapeless[2], shapeless)) == [
        shapeless[2],
        0,
        shapeless[0],
    ]


USED = [
    (squares, [x]),
    (sg.softplus(sg.dot(x, p) + a), [x, a]),
    (sg.dot(p, sg.sigmoid(A * x)), [x]),
    (sg.dot(p, A * A * x), [A]),
    (sp.Sum((x[i + 1, 0] - x[i, 0]) ** 2, (i, 0, n - 2)), [x]),
    (sp.Sum((w[g[i]] - a) ** 2, (i, 0, n - 1)), [w, a]),
    (sp.Sum(sp.exp(sp.Sum(w[j], (j, 0, i))), (i, 0, n - 1)), [w]),
    (sp.Product(w[i], (i, 0, n - 1)), [w]),
]


@pytest.mark.parametrize(("formula", "wrt"), USED)
def test_results_work_in_sympy_and_in_symgd(formula, wrt):
    example = case(formula, wrt)
    values = example.at | example.data
    expected = oracle.derivatives(formula, example.at, example.data)[1].T
    result = sg.jacobian(formula, wrt).T
    close(np.ravel(sg.compile(result, wrt)(example.at, example.data)), expected.ravel())

    result = sg.gradient(formula, wrt).subs({n: 3, m: 2})
    arrays = list(result.atoms(sp.MatrixSymbol, sp.IndexedBase))
    numbers = [np.reshape(values[s.name], tuple(map(int, s.shape))) for s in arrays]
    computed = sp.lambdify([a, *arrays], result)(values.get("a"), *numbers)
    close(np.ravel(computed), expected.ravel())

    explicit = {
        s: (sp.ImmutableMatrix if s.is_Matrix else sp.Array)(number.tolist())
        for s, number in zip(arrays, numbers, strict=True)
    }
    filled = result.as_explicit().doit().subs(explicit).subs(a, values.get("a", 0)).doit()
    close([float(entry) for entry in filled], expected.ravel())


def test_flat_branch_does_not_leak_nan():
    assert sg.gradient(sp.sqrt(sp.Max(a, 0)), a).subs(a, -1)[0] == 0


def test_greatest_entry():
    result = sg.gradient("max(x**2)", "x")
    assert sg.compile(result, "x")([1, -3, 2]).tolist() == [0, -6, 0]


RECURRENCE = "; ".join(
    ["x0 = x", *(f"x{k + 1} = r*x{k}*(1 - sin(x{k}))" for k in range(28)), "x28"]
)


def test_deep_shared_formula_is_not_expanded():
    at = {"r": 1.3, "x": 0.4}
    written = oracle.floats(oracle.evaluate(sg.hessian(RECURRENCE, "r x")[0, 0], at))
    close(written, sg.compile(RECURRENCE, "r x").hessian(at)[0, 0])


def test_a_deep_shared_formula_prints_in_steps():
    recurrence, at = "x = a;" + "x = r*x*(1 - x);" * 30 + "x", {"r": 3.5, "a": 0.4}
    gradient, f = sg.gradient(recurrence, "r a"), sg.compile(recurrence, "r a")
    for show in (str, repr, sp.latex, sp.pretty):
        assert len(show(gradient)) < 100_000
    value, _, steps = str(pickle.loads(pickle.dumps(gradient[0])))[1:-1].partition(" where ")
    close(sg.compile(f"{steps}; {value}", "r a")(at), f.gradient(at)[0])


def test_a_recurrence_of_vectors_prints_in_steps():
    text = str(sg.gradient("x = a;" + "x = x + sin(x)/sum(x);" * 9 + "sum(x)", "a[n]"))
    assert " where t1" in text and len(text) < 100_000


@pytest.mark.parametrize(
    "term", ["+x*{}", "-x*{}", "+sin(x)*x"], ids=["sums", "differences", "calls"]
)
def test_too_many_operations_are_refused_before_parsing(term, monkeypatch):
    monkeypatch.delattr("symgd.compiler.read.parser._Parser")
    with pytest.raises(sg.SymgdError, match="more than 500,000 operations"):
        sg.compile("x" + "".join(map(term.format, range(170_000))), "x")


def test_hessian_needs_a_scalar():
    with pytest.raises(sg.SymgdError, match="one number"):
        sg.hessian([a, b], [a, b])


def shown(show, text, wrt, **options):
    formula = Statement(text, wrt, options.pop("penalty", None)).lower()
    return show(formula, stabilise(formula.roots)[0], **options)


def test_explanation_names_primitives():
    loss = "p = 1/(1 + exp(-dot(w, x))); -y*log(p) - (1 - y)*log(1 - p)"
    text = shown(explain_derivatives, loss, "w", penalty="lam*dot(w, w)")
    lines = dict(line.strip().split(" = ") for line in text.splitlines() if " = " in line)
    # Read back, as SymPy's versions print terms in different orders.
    assert sp.sympify(lines["df/dw"]) == sp.sympify("(sigmoid(dot(w, x)) - y)*x")
    assert sp.sympify(lines["penalty"]) == sp.sympify("lam*dot(w, w)")


def test_explanation_is_bounded():
    assert len(shown(explain_derivatives, RECURRENCE, "r x", hessian=True)) < 30_000
    huge = " + ".join(f"sin(a*{k})" for k in range(600))
    assert "too many to show" in shown(explain_derivatives, huge, "a")


def test_latex_escapes_names():
    latex = shown(latex_of, "`50% $ }`*sin(alpha_1)", "alpha_1")
    assert r"\text{50\% \$ \}}" in latex
    assert r"\frac{\partial f}{\partial \alpha_{1}}" in latex
