"""Exported code gives the kernels' numbers, in every language."""

import inspect
import json
from pathlib import Path

import formulas
import numpy as np
import pytest
import sympy as sp
from exported import (
    LANGUAGES,
    assert_agree,
    c_library,
    call_c,
    kernel_results,
    python_module,
    results,
)
from hypothesis import given, settings

import symgd as sg
from symgd.compiler.differentiate.terms import Layout, Place, Term
from symgd.compiler.graph.build import call, load
from symgd.compiler.graph.evaluate import Interpreter
from symgd.compiler.graph.node import Array
from symgd.compiler.graph.operations import OPERATIONS
from symgd.compiler.graph.rows import WEIGHT
from symgd.compiler.loops.lower import Target
from symgd.compiler.pipeline import source, subject_of
from symgd.compiler.read.formula import Statement
from symgd.compiler.targets.source import file, statements
from symgd.compiler.targets.source.subject import Routine

HARD = json.loads(Path(__file__).with_name("hard_derivatives.json").read_text())
TOLERANCES = {"value": 1e-9, "gradient": 1e-9, "hessian": 1e-7}
NEED_SCIPY = ("bessel", "LambertW", "Ei(")
RNG = np.random.default_rng(0)
X, Y, GROUPS = RNG.normal(size=(7, 3)), RNG.normal(size=7), np.array([0, 2, 1, 1, 0, 2, 2])
W, SQUARE = RNG.normal(size=3), RNG.normal(size=(3, 3)) + 3 * np.eye(3)


@pytest.mark.parametrize("case", HARD, ids=lambda case: case["id"])
def test_hard_cases(case):
    symbols = {name: sp.Symbol(name) for name in case["variables"]}
    f = sg.compile(sp.sympify(case["expr"], locals=symbols), case["variables"])
    at = dict(zip(symbols, case["at"], strict=True))
    shapes = {name: np.shape(case[name]) for name in TOLERANCES if name in case}
    for language in LANGUAGES:
        if language != "numpy" and any(name in case["expr"] for name in NEED_SCIPY):
            with pytest.raises(sg.SymgdError, match="has no function"):
                f.source(language)
            continue
        for name, actual in results(f, language, at, {}, shapes).items():
            np.testing.assert_allclose(actual, case[name], TOLERANCES[name], err_msg=language)


@pytest.mark.parametrize(
    "cases", [formulas.scalar_cases, formulas.indexed_cases, formulas.matrix_cases]
)
def test_generated_formulas(cases):
    @settings(max_examples=settings().max_examples // 5)
    @given(cases())
    def agree(case):
        f = sg.compile(case.formula, case.wrt)
        assert_agree(f, case.at, case.data, kernel_results(f, case.at, case.data))

    agree()


i, n, w = sp.Symbol("i", integer=True), sp.Symbol("n", integer=True), sp.IndexedBase("w")
A = sp.MatrixSymbol("A", n, n)
ARRAYS = {
    "chain": (sp.Sum(100 * (w[i + 1] - w[i] ** 2) ** 2, (i, 0, n - 2)), [w], {"w": Y}, {"n": 7}),
    "guarded index": (
        sp.Sum(sp.Piecewise((w[i - 1] * w[i], i > 0), (w[i] ** 3, True)) / (i + 1), (i, 0, n - 1)),
        [w],
        {"w": Y},
        {},
    ),
    "guarded last index": (
        sp.Sum(w[i] ** 2 * sp.Piecewise((w[i + 1], i < n - 1), (1, True)), (i, 0, n - 1)),
        [w],
        {"w": Y},
        {},
    ),
    "product with a zero": (sp.Product(w[i], (i, 0, n - 1)), [w], {"w": [2.0, 0.0, 3.0]}, {}),
    "determinant": (sp.Determinant(A) * sp.Trace(A), [A], {"A": SQUARE}, {}),
    "inverse": (sp.Trace(A.I) + sp.log(sp.Determinant(A)), [A], {"A": SQUARE}, {}),
    "softmax": (
        "logsumexp(W @ x + b) - (W @ x + b)[c]",
        "W[k,p] b[k]",
        {"W": X, "b": Y},
        {"x": W, "c": 2},
    ),
    "matrix value": ("tanh(A @ B)", "A[7,3]", {"A": X}, {"B": SQUARE}),
    "list of arrays": ("[a*v, dot(v, v), 1]", "a v[n]", {"a": 0.5, "v": W}, {}),
    "norms": ("sqrt(dot(v, v)) + norm1(v) + max(v)", "v[3]", {"v": W}, {}),
    "unused": ("3 + 0*c", "a b", {"a": 1.0, "b": 2.0}, {"c": 1.0}),
}


@pytest.mark.parametrize("name", ARRAYS)
def test_array_formulas(name):
    formula, wrt, at, data = ARRAYS[name]
    f = sg.compile(formula, wrt)
    assert_agree(f, at, data, kernel_results(f, at, data), jit=name == "inverse")


LOSSES = {
    "logistic": (
        lambda **options: sg.Loss(
            "log(1 + exp(-y*(dot(w, x) + a[g])))", "w a", penalty="lam*dot(w, w)", **options
        ),
        {"w": W, "a": W / 2},
        {"x": X, "y": np.sign(Y), "g": GROUPS, "lam": 0.3},
    ),
    "hinge": (
        lambda **options: sg.Loss("max(0, 1 - y*dot(w, x))**2", "w", **options),
        {"w": W},
        {"x": X, "y": np.sign(Y)},
    ),
    "curve": (
        lambda **options: sg.LeastSquares(["y - a*exp(-k*t)", "a - k*y"], "a k", **options),
        {"a": 1.5, "k": 0.3},
        {"y": Y, "t": X[:, 0]},
    ),
    "normal": (
        lambda **options: sg.Likelihood("-log(s) - (y - m)**2/(2*s**2)", "m s", **options),
        {"m": 0.2, "s": 1.3},
        {"y": Y},
    ),
}


@pytest.mark.parametrize("name", LOSSES)
@pytest.mark.parametrize(("reduction", "weighted"), [("mean", 0), ("mean", 1), ("sum", 1)])
def test_losses(name, reduction, weighted):
    make, at, data = LOSSES[name]
    loss, weights = make(reduction=reduction), (np.arange(7.0) if weighted else None)
    objective = loss.bind(data, weights=weights)
    expected = kernel_results(objective, at)
    if weighted:
        assert_agree(objective, at, data | {WEIGHT: weights}, expected)
    else:
        assert_agree(loss, at, data, expected, jit=name == "hinge")


@pytest.mark.parametrize("language", ["numpy", "numba"])
def test_a_loss_without_data_takes_constants_or_columns(language):
    loss = sg.Loss("(y - dot(w, x))**2/s", "w")
    module = python_module(loss.source(language), jit=False)
    for data in ({"x": X, "y": Y, "s": 2.0}, {"x": W, "y": Y, "s": 1 + Y**2}):
        np.testing.assert_allclose(module.gradient(W, **data), loss.bind(data).gradient(W))


def test_a_row_of_weight_zero_does_not_count():
    data, weights = {"x": np.abs(X), "y": np.array([-1.0, *np.abs(Y[1:])])}, np.arange(7.0)
    objective = sg.Loss("log(y)*dot(w, x)**2", "w").bind(data, weights=weights)
    expected = kernel_results(objective, {"w": W})
    assert np.isfinite(expected["hessian"]).all()
    assert_agree(objective, {"w": W}, data | {WEIGHT: weights}, expected)


def recurrence(depth):
    steps = [f"u{k + 1} = sin(u{k})*b + (u{k} if u{k} > a else a)/3" for k in range(depth)]
    return sg.Loss("; ".join(["u0 = dot(w, x)", *steps, f"(y - u{depth})**2"]), "a b w")


def test_long_formulas_are_cut_into_short_functions():
    functions = recurrence(60).source("numba").split("\ndef ")
    assert max(function.count("\n") for function in functions) < 300


def test_cutting_changes_no_result(monkeypatch):
    monkeypatch.setattr(
        file, "Target", lambda expand, **_: Target(expand, False, 4, 4, is_file=True)
    )
    monkeypatch.setattr(statements, "_LINES_IN_PART", 4)
    loss, at, data = recurrence(3), {"a": 0.1, "b": 0.9, "w": W}, {"x": X, "y": Y}
    assert "f_hessian_" in loss.source("c")
    assert_agree(loss, at, data, kernel_results(loss.bind(data), at), ["c", "numba"])


# These take conditions, indices or lists. They, and those with more than three operands, are
# tested through the formulas that use them.
NOT_OF_NUMBERS = ("seldom", "clip", "pick", "polynomial")


def _calls_of_the_table():
    """Each operation that a language without SciPy must have, at operands in its domain."""
    for name, operation in OPERATIONS.items():
        is_plain = operation.arity <= 3 and name not in NOT_OF_NUMBERS
        if is_plain and (operation.formula or operation.libm):
            operands = [load(Array(symbol)) for symbol in "abc"[: operation.arity]]
            if operation.formula and "order" in inspect.signature(operation.formula).parameters:
                operands[0] = 2
            yield call(name, *operands)


@pytest.mark.parametrize("language", LANGUAGES)
def test_every_operation_of_the_table(language):
    nodes = list(_calls_of_the_table())
    terms = [Term((Place(k, ()),), node) for k, node in enumerate(nodes)]
    subject = subject_of(Statement("a + b + c", "a b c").lower(), "function", None, None)
    subject.routines = lambda in_scalars: [
        Routine("value", "all", (Layout([()] * len(nodes)),), terms)
    ]
    text = source(subject, language, "f")
    if language == "c":
        library = c_library(text)
    else:
        module = python_module(text)
    for at in ([0.3, 0.7, 1.1], [-2.6, 1.5, -0.4], [12.5, -3.0, 40.0], [np.nan, 1.0, 1.0]):
        interpreter = Interpreter(dict(zip("abc", at, strict=True)))
        expected = [float(interpreter(node)) for node in nodes]
        point = np.array(at)
        actual = (
            call_c(library.f_value, len(nodes), point) if language == "c" else module.value(point)
        )
        for node, found, wanted in zip(nodes, actual, expected, strict=True):
            if at[0] > 0 or node.op != "erfcx_positive":
                np.testing.assert_allclose(found, wanted, rtol=1e-11, err_msg=f"{node.op} at {at}")
