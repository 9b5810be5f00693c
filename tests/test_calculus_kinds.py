"""One of each kind of formula, against the oracle or a known answer."""

import re
from pathlib import Path

import numpy as np
import oracle
import pytest
import sympy as sp
from agreement import all_agree, close
from formulas import A, B, M, X, a, b, case, g, i, j, m, n, p, v, w, x, y

import symgd as sg
from symgd.compiler.read.array_functions import array_functions
from symgd.compiler.read.functions import function_names

U, V = sp.MatrixSymbol("U", m, 2), sp.MatrixSymbol("V", n, 2)
H = sp.MatrixSymbol("H", m, m)
residual = X - U * V.T
whole = (i, 0, n - 1)
KINDS = {
    "log det": (sp.log(sp.det(A)), [A]),
    "det of a sum": (sp.det(A + x * x.T), [x]),
    "exp trace": (sp.exp(sp.Trace(A)), [A]),
    "trace plus one": (sp.Trace(A.T * B * A) + 1, [A]),
    "inverse": (sg.dot(p, A.I * p), [A]),
    "coefficients that depend on x": (sg.dot(x.applyfunc(sp.sin), x * x.T * A * x), [x]),
    "factorisation with a ridge": (
        sp.Trace(residual.T * residual) + a * sp.Trace(U.T * U),
        [U, V],
    ),
    "matrix-valued": (A * B * A, [A]),
    "nested sums": (sp.Sum(sp.exp(sp.Sum(M[i, j] * w[j], (j, 0, n - 1))), whole), [w]),
    "triangular sums": (sp.Sum(sp.sin(sp.Sum(w[j] * w[i - j], (j, 0, i))), whole), [w]),
    "shifted indices": (sp.Sum((w[i + 1] - w[i] ** 2) ** 2, (i, 0, n - 2)), [w]),
    "strided indices": (sp.Sum(w[2 * i] ** 3 * w[1], (i, 0, 1)), [w]),
    "guarded index": (sp.Sum(sp.Piecewise((w[i - 1] * w[i], i > 0), (a, True)), whole), [w, a]),
    "data indices": (sp.Sum((w[g[i]] * a - v[i]) ** 2, whole), [w, a]),
    "product": (sp.Product(w[i] + a, whole), [w, a]),
    "softmax": (sg.logsumexp(X * x + y) - (X * x + y)[1, 0], [X, y]),
    "hidden layers": (sg.dot(y, (H * sg.sigmoid(X * x)).applyfunc(sp.tanh)) ** 2, [H, y]),
}


@pytest.mark.parametrize("kind", KINDS)
def test_kind(kind):
    all_agree(case(*KINDS[kind]))


@pytest.mark.parametrize("point", [[0, 2, 4], [0, 0, 4], [0, 0, 0]])
def test_product_with_zeros(point):
    product = case(sp.Product(w[i], whole), [w])
    product.at["w"] = np.array(point, dtype=float)
    f, values = sg.compile(product.formula, w), product.at | product.data
    r, s, t = point
    for written, compiled, expected in [
        (sg.gradient, f.gradient, [s * t, r * t, r * s]),
        (sg.hessian, f.hessian, [0, t, s, t, 0, r, s, r, 0]),
    ]:
        assert compiled(point).ravel().tolist() == expected
        assert list(oracle.evaluate(written(product.formula, w), values).ravel()) == expected


_ONE_OPERAND = (
    "exp log sqrt sin cos tan cot sec csc asin acos atan acot sinh cosh tanh coth sech csch asinh "
    "atanh asech acsch sinc erf erfc gamma loggamma digamma trigamma factorial LambertW Ei Abs "
    "sign floor ceiling frac Heaviside"
)
z = a * b
CALLS = [
    *(getattr(sp, name)(z) for name in _ONE_OPERAND.split(" ")),
    *(f(z + 2) for f in (sp.acosh, sp.acoth, sp.asec, sp.acsc)),
    *(f(a, b) for f in (sp.atan2, sp.beta, sp.binomial, sp.Max, sp.Min, sp.Mod, sp.Pow)),
    *(f(sp.Rational(3, 2), z) for f in (sp.besselj, sp.bessely, sp.besseli, sp.besselk)),
    *(f(sp.Rational(7, 3), z) for f in (sp.lowergamma, sp.uppergamma)),
    sp.polygamma(2, z),
    sp.LambertW(-z / 2, -1),
]


@pytest.mark.parametrize("first", range(0, len(CALLS), 7))
def test_every_function(first):
    """A list keeps each function apart for slopes; a weighted sum saves compiling for the rest."""
    calls = CALLS[first : first + 7]
    for formula in (calls, sum(call * (k + 1) for k, call in enumerate(calls))):
        example = case(formula, [a, b])
        example.at.update(a=0.9, b=0.4)
        all_agree(example)


@pytest.mark.parametrize(
    ("text", "spelt_out"),
    [
        (
            "expm1(a*b) + log1p(a) + log2(b) + log10(a) + exp2(b)",
            sp.exp(z) - 1 + sp.log(1 + a) + sp.log(b, 2) + sp.log(a, 10) + 2**b,
        ),
        (
            "cbrt(-a*b) + hypot(a, b) + root(a, 4) + xlogy(a, b)",
            -sp.cbrt(z) + sp.sqrt(a**2 + b**2) + sp.root(a, 4) + a * sp.log(b),
        ),
        (
            "softplus(a*b) + sigmoid(a) + logaddexp(a, b)",
            sg.softplus(z) + sg.sigmoid(a) + sg.logsumexp(a, b),
        ),
        ("erfcx(a*b) + normal_cdf(a)", sp.exp(z**2) * sp.erfc(z) + sg.normal_cdf(a)),
    ],
)
def test_functions_of_text(text, spelt_out):
    at = {"a": 0.9, "b": 0.4}
    value, jacobian, hessian = oracle.derivatives(spelt_out, at, {})
    f = sg.compile(text, "a b")
    close(f(at), value[0])
    close(f.gradient(at), jacobian[0])
    close(f.hessian(at), hessian)
    close(oracle.floats(oracle.evaluate(sg.hessian(text, "a b"), at)), hessian)


def test_the_manual_lists_every_function():
    page = (Path(__file__).parents[1] / "docs" / "calculus.md").read_text()
    listed = set(re.findall(r"`(\w+)", page.partition("## Functions")[2].partition("\n## ")[0]))
    assert {*function_names(), *array_functions(), "dot"} <= listed


class Cube(sp.Function):
    def fdiff(self, argindex=1):
        return 3 * self.args[0] ** 2

    def _eval_rewrite_as_Pow(self, x, **hints):
        return x**3


class NumericCube(sp.Function):
    _imp_ = staticmethod(lambda x: x**3)

    def fdiff(self, argindex=1):
        return 3 * self.args[0] ** 2


@pytest.mark.parametrize("cube", [Cube, NumericCube])
def test_users_function(cube):
    f = sg.compile(b * cube(a), [a, b])
    assert f([2, 5]) == 40
    assert f.gradient([2, 5]).tolist() == [60, 8]
    assert f.hessian([2, 5]).tolist() == [[60, 12], [12, 0]]
    assert sg.gradient(b * cube(a), a) == sp.Matrix([3 * a**2 * b])


def test_unknown_function_is_refused_by_name():
    with pytest.raises(sg.SymgdError, match="zeta"):
        sg.gradient(sp.zeta(a), a)


def test_odd_names():
    names = first, second, third = [sp.Symbol(name) for name in ("lambda", r"\sigma_{0}", "x'")]
    formula = first * second**2 + third
    value, gradient = sg.compile(formula, names).value_and_gradient([2, 3, 4])
    assert (value, gradient.tolist()) == (22, [9, 12, 1])
    assert sg.gradient(formula, names) == sp.Matrix([second**2, 2 * first * second, 1])


def test_symbol_named_as_a_function():
    shape = sp.Symbol("gamma")
    value, gradient = sg.compile(sp.gamma(shape) * shape, shape).value_and_gradient([2.5])
    close([value, *gradient], [3.3233509704478426, 3.6661766922443509], 1e-14)


@pytest.mark.parametrize("call", [sg.gradient, sg.compile, sg.check])
def test_two_symbols_of_one_name(call):
    with pytest.raises(sg.SymgdError, match="Two different symbols are named 'x'"):
        call(sp.Symbol("x", positive=True) ** 2, sp.Symbol("x"))


def test_differences_of_a_shapeless_array():
    shapeless = sp.IndexedBase("w")
    formula = sp.Sum((shapeless[i + 1] - shapeless[i]) ** 2, (i, 0, n - 2))
    value, gradient = sg.compile(formula, shapeless).value_and_gradient([1, 2, 4], {"n": 3})
    assert (value, gradient.tolist()) == (5, [-2, -2, 4])


def test_sum_of_thousands_of_terms():
    formula = " + ".join(f"(a - {k})**2" for k in range(1, 4001))
    value, gradient = sg.compile(formula, "a").value_and_gradient([0])
    assert (value, gradient.tolist()) == (21341334000, [-16004000])
    assert sg.gradient("(a - 1)**2 + (a - 2)**2", "a")[0] == 4 * sp.Symbol("a") - 6


def test_floats_keep_their_last_digit():
    slope = 0.1 + 0.2
    assert sg.compile(slope * a, a).gradient([1])[0] == slope
    assert sp.lambdify([], sg.gradient(slope * a, a))()[0, 0] == slope


@pytest.mark.parametrize(
    ("formula", "at", "data", "value", "gradient"),
    [
        ("sum(a*x**10)", {"a": 1}, {"x": np.array([100, 200])}, 1.025e23, [1.025e23]),
        (
            "sum(a*t - k*log(a*t))",
            {"a": 2},
            {"t": [0, 1, 2], "k": [0, 0, 3]},
            1.8411169166403281,
            [1.5],
        ),
        ("sum(a*x**b)", {"a": 2, "b": 0.5}, {"x": [0, 1, 4]}, 6, [3, 5.5451774444795625]),
    ],
)
def test_sums_over_data(formula, at, data, value, gradient):
    f = sg.compile(formula, list(at))
    close(f(at, data), value, 1e-14)
    close(f.gradient(at, data), gradient, 1e-14)


@pytest.mark.parametrize(
    ("formula", "expected"),
    [("max(a, b)", [0.5, 0.5]), ("min(a, b)", [0.5, 0.5]), ("abs(a - b)", [0, 0])],
)
def test_ties(formula, expected):
    assert sg.compile(formula, [a, b]).gradient([1, 1]).tolist() == expected
    assert [float(s) for s in sg.gradient(formula, [a, b]).subs({a: 1, b: 1})] == expected
