"""The table of operations agrees with SymPy, and an entry is all that a new operation needs."""

import subprocess
import sys

import mpmath
import numpy as np
import pytest
import sympy as sp
from exported import assert_agree, kernel_results
from numpy.testing import assert_allclose
from running_sums import CUMSUM

import symgd as sg
from symgd.compiler.graph.build import call, load
from symgd.compiler.graph.evaluate import Interpreter
from symgd.compiler.graph.families.functions import Function
from symgd.compiler.graph.node import Array, const
from symgd.compiler.graph.operations import CALLED, OPERATIONS, register
from symgd.compiler.graph.walk import topological
from symgd.compiler.read.formula import Statement
from symgd.compiler.targets.sympy.scalars import ScalarWriter
from symgd.compiler.targets.sympy.symbols import Symbols

a, b, c = sp.symbols("a b c", real=True)
POINTS = [(0.4, 0.7, -0.3), (1.6, 0.9, 1.2), (-0.6, 1.3, 0.8), (-0.2, -1.7, 2.5), (0.9, 0.057, 0.3)]
# Operands that are whole numbers, by position.
WHOLE = {"lambertw": {1: 0}} | {
    name: {0: 2} for name in ("polygamma", "sinc_derivative", "erfcx_derivative", "log1p_remainder")
}
# SymPy has no slope for these, so they are held against differences of SymPy's values.
STEPS = ("sign", "floor", "mod")
# These serve only in a tail, where test_range.py holds them against mpmath.
TAILS = ("lambertw_of_log", "gamma_moment", "gamma_tail")
# SymPy cannot differentiate these, so test_special_functions.py holds them against mpmath.
BEYOND_SYMPY = ("betainc", "betaincc", "voigt_profile")
SCALAR = [
    name
    for name, op in OPERATIONS.items()
    if isinstance(op, Function) and op.slopes and name not in TAILS + BEYOND_SYMPY
]


def real_value(expr, point):
    value = sp.N(expr.subs(dict(zip((a, b, c), map(sp.Rational, point), strict=True))), 25)
    return float(value) if value.is_real else np.nan


@pytest.mark.parametrize("name", [*SCALAR, "add", "neg", "mul", "div", "pow"])
def test_each_rule_is_sympys(name):
    entry = OPERATIONS[name]
    operands = [load(Array(letter)) for letter in "abc"[: entry.arity]]
    for position, whole in WHOLE.get(name, {}).items():
        operands[position] = const(whole)
    node = call(name, *operands)
    expr = ScalarWriter(Symbols(Statement(a + b + c, [a, b, c]).lower())).scalar(node)
    compared = 0
    for symbol, slope in zip((a, b, c), entry.partials(node, set(operands)), strict=False):
        for point in POINTS if slope is not None else ():
            run = Interpreter(dict(zip("abc", point, strict=True)))
            if not np.isfinite(run(node)) or np.isnan(value := real_value(expr, point)):
                continue
            if name in STEPS:
                step = sp.Rational(1, 2**20)
                expected = (expr.subs(symbol, symbol + step) - expr) / step
            else:
                expected = sp.diff(expr.doit(), symbol)
            assert_allclose(run(node), value, rtol=1e-12)
            assert_allclose(run(slope), real_value(expected, point), rtol=1e-11, equal_nan=False)
            compared += 1
    assert compared


@pytest.mark.parametrize(
    ("text", "of_matrix"),
    [
        ("sum(W)*prod(W)", lambda m: sum(m) * sp.prod(m)),
        ("max(W*W)", lambda m: sp.Max(*(entry**2 for entry in m))),
        ("det(W)", lambda m: m.det()),
        ("logdet(W)", lambda m: sp.log(m.det())),
        ("inv(W)[0, 1]", lambda m: m.inv()[0, 1]),
    ],
)
def test_rules_of_arrays_are_sympys(text, of_matrix):
    matrix, at = sp.Matrix(2, 2, sp.symbols("w:4", real=True)), [1.5, 0.4, -0.7, 0.9]
    f, expr, values = (
        sg.compile(text, "W[2,2]"),
        of_matrix(matrix),
        dict(zip(matrix, at, strict=False)),
    )
    gradient = [expr.diff(entry) for entry in matrix]
    hessian = [[slope.diff(entry).subs(values) for entry in matrix] for slope in gradient]
    assert_allclose(f.gradient(at), [float(g.subs(values)) for g in gradient], rtol=1e-13)
    assert_allclose(f.hessian(at), np.array(hessian, float), rtol=1e-13, atol=1e-15)


def test_nodes_are_typed():
    formula = Statement("det(W) if sum(W[0]) > len(W[0]) - 1 else 0.5", "W[n,n]").lower()
    types = {node.op: node.type for node in topological(formula.roots)}
    kinds = ("det", "matrix", "lt", "add", "size", "sum")
    assert [types[op] for op in kinds] == ["real", "matrix", "truth", "integer", "integer", "real"]


def test_text_does_not_import_sympy():
    script = (
        "import sys, symgd\n"
        "symgd.compile('sin(a)*gamma(b) + erf(a)*besselj(1, b)', 'a b').hessian([1, 2])\n"
        "assert 'sympy' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("name", ["airyai", "erfi", "Si"])
def test_a_function_without_an_entry_takes_its_rule_from_sympy(name):
    exact = getattr(mpmath, name.lower())
    f = sg.compile(getattr(sp, name)(2 * a), a)
    expected = [float(mpmath.diff(lambda x: exact(2 * x), 0.3, order)) for order in range(3)]
    assert_allclose([f([0.3]), f.gradient([0.3])[0], f.hessian([0.3])[0, 0]], expected, rtol=1e-12)


@pytest.mark.parametrize("expr", [sp.DiracDelta(a), sp.hyper([1], [2], a), sp.totient(sp.floor(a))])
def test_a_function_without_values_is_refused(expr):
    with pytest.raises(sg.SymgdError, match="is not supported"):
        sg.compile(expr, a)


@pytest.mark.parametrize(
    "base", ["k*t", "k*(t + t**2)", "k*sin(t)", "1 - exp(-k*t)", "k*t + k**2*t", "tanh(k*t)/k"]
)
def test_a_power_that_the_data_holds_at_zero_is_flat(base):
    f, data = sg.compile(f"({base})**h + sqrt({base})", "k h"), {"t": 0.0}
    assert f.gradient([2, 0.3], data).tolist() == [0, 0]
    assert f.hessian([2, 0.3], data).tolist() == [[0, 0], [0, 0]]
    k, h, t = sp.symbols("k h t")
    expr = sp.sympify(f"({base})**h + sqrt({base})")
    expected = sp.hessian(expr, [k, h]).subs({k: 2, h: 0.3, t: 0.5})
    assert_allclose(f.hessian([2, 0.3], {"t": 0.5}), np.array(expected, float), rtol=1e-12)


def test_a_base_held_elsewhere_keeps_its_slope_and_a_free_one_its_pole():
    assert_allclose(sg.compile("(2 + k*t)**h", "k h").gradient([1, 1], {"t": 0}), [0, np.log(4)])
    assert sg.compile("sqrt(k*t + k)", "k").gradient([0], {"t": 1}).tolist() == [np.inf]
    assert not np.isfinite(sg.compile("sqrt(k*t + k)", "k").gradient([0], {"t": 0})).any()


@pytest.fixture
def table():
    """Take out again what a test registers."""
    before = [(each, dict(each)) for each in (OPERATIONS, CALLED)]
    yield
    for each, entries in before:
        each.clear()
        each.update(entries)


def assert_same_everywhere(new, old, wrt, at):
    """A formula with a new operation does all that one in the old operations does."""
    f, expected = sg.compile(new, wrt), kernel_results(sg.compile(old, wrt), at)
    for name, actual in kernel_results(f, at).items():
        assert_allclose(actual, expected[name], rtol=1e-12, err_msg=name)
    assert_agree(f, at, {}, expected)
    assert sg.check(new, wrt).ok
    assert "Gradient" in f.explain()


def test_a_new_scalar_function_is_one_entry(table):
    register(
        Function(
            "gudermannian",
            called=("gd",),
            formula=lambda x: 2 * call("atan", call("tanh", x / 2)),
            slopes=lambda x: 1 / call("cosh", x),
        )
    )
    assert_same_everywhere("b*gd(a*b)", "b*atan(sinh(a*b))", "a b", {"a": 0.7, "b": -1.3})
    (slope,) = sg.gradient("gd(a)", "a")
    assert slope == 1 / sp.cosh(sp.Symbol("a"))


def test_a_new_kind_of_node_is_one_file(table):
    register(CUMSUM)
    old = "w[0]**2*sin(w[0]**2) + w[1]**2*sin(w[0]**2 + w[1]**2) + w[2]**2*sin(sum(w**2))"
    new, at = "dot(w**2, sin(cumsum(w**2)))", {"w": np.array([0.3, -1.1, 0.8])}
    assert_same_everywhere(new, old, "w[3]", at)
    twice = sg.compile("cumsum(cumsum(w))", "w[n]")
    assert twice.jacobian(at).tolist() == [[1, 0, 0], [2, 1, 0], [3, 2, 1]]
