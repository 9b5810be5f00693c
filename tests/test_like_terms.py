"""Sums of like terms are rolled into loops, and give what they gave written out."""

import numpy as np
import pytest
from agreement import close
from scipy import optimize

import symgd as sg
from symgd.compiler.graph.evaluate import Interpreter
from symgd.compiler.graph.walk import topological
from symgd.compiler.pipeline import graphs_of
from symgd.compiler.read.formula import Statement
from symgd.compiler.rolling import rolled

random = np.random.default_rng(16)
K, X = range(9), np.linspace(0, 13, 80)
SCALARS = " ".join(f"x{k}" for k in K)
# The terms, the parameters, and how many numbers those are.
SUMS = {
    "constants": ([f"(a*exp(-b*{k}/7) - {k}.5)^2" for k in range(3, 12)], "a b", 2),
    "signs": (
        [f"{(-1) ** k * (k + 2)}*sin({(-1) ** (k // 2) * 3}*a + b/{k + 17})" for k in K], "a b", 2
    ),
    "a ring": ([f"exp(x{k}*x{(k + 1) % 9})/(2 + x{k}^2)" for k in K] + ["x3*x0^3"], SCALARS, 9),
    "entries": ([f"tanh(w[{k * k % 5}] - 2*w[{8 - k}])^2*c" for k in K], "c w[9]", 10),
    "in order": ([f"w[{k}]*exp(-(c - w[{k + 9}])^2)" for k in K], "c w[18]", 19),
    "apart": (
        [f"cos(a*x{k})*exp(x{k} - dot(v, v))" for k in K] + [f"log(2 + a^{k + 0.3})/3" for k in K],
        "v[2] x1 x0 x2 a x3 x4 x5 x6 x7 x8",
        12,
    ),
    "branches": ([f"(x{k}^3 if x{k} > {k + 3}/19 else sin(x{k})*x0)" for k in K], SCALARS, 9),
    "inner sums": ([f"sum(sin(w*{k + 3}))*exp(w[{k}]/3)" for k in K], "w[9]", 9),
}  # fmt: skip


def nodes_in(text, params, kind="function", columns=frozenset()):
    """How many nodes the formula has as it was typed, and as kernels have it."""
    formula = Statement(text, params, kind=kind).lower()
    modes = rolled(graphs_of(formula, kind).over_rows(columns, frozenset(), bool(columns)))
    return len(formula.nodes), len(topological([modes.outputs[0].node]))


def interpreted(text, params):
    formula = Statement(text, params).lower()
    shapes = [[int(length.attr) for length in param.shape] for param in formula.params]
    ends = np.cumsum([np.prod(shape, dtype=int) for shape in shapes])[:-1]

    def value(x):
        parts = zip(formula.params, np.split(x, ends), shapes, strict=True)
        return Interpreter({p.name: part.reshape(s) for p, part, s in parts})(formula.roots[0])

    return value


def differences(function, x, step=1e-5):
    return np.array([function(x + h) - function(x - h) for h in step * np.eye(len(x))]) / (2 * step)


@pytest.mark.parametrize("name", SUMS)
def test_a_rolled_sum_has_the_typed_value_and_derivatives(name):
    terms, params, size = SUMS[name]
    text, x = " + ".join(terms), random.uniform(0.1, 0.9, size)
    f, typed = sg.compile(text, params), interpreted(text, params)
    written_out, in_loops = nodes_in(text, params)
    assert in_loops < 0.6 * written_out
    value, gradient = f.value_and_gradient(x)
    close(value, typed(x))
    close(gradient, differences(typed, x), 1e-8)
    close(hessian := f.hessian(x), differences(f.gradient, x), 1e-8)
    if name == "a ring":
        close(f.hessian(x, sparse=True).toarray(), hessian)
        close(f._prepare(x, None)[0].run("diagonal", x)[1 + size :], hessian.diagonal())


def test_many_peaks_fit_as_scipy_has_them():
    def model(x, *p):
        return sum(a * np.exp(-((x - m) ** 2) / w) for a, m, w in np.reshape(p, (-1, 3)))

    truth = np.ravel([[1 + k % 3, 1 + 1.4 * k, 0.2] for k in K])
    y = model(X, *truth) + 0.01 * random.normal(size=len(X))
    text = "y ~ " + " + ".join(f"a{k}*exp(-(x - m{k})^2/w{k})" for k in K)
    params = " ".join(f"a{k} m{k} w{k}" for k in K)
    fit = sg.LeastSquares(text, params).fit({"x": X, "y": y}, truth + 0.05)
    expected, covariance = optimize.curve_fit(model, X, y, truth, xtol=1e-13, ftol=1e-13)
    assert nodes_in(text, params, "least squares", frozenset("xy"))[1] < 40
    close(fit.x, expected, 1e-7)
    close(list(fit.stderr.values()), covariance.diagonal() ** 0.5, 1e-5)


def test_thousands_of_nodes_are_stabilised_as_one_term():
    c = np.arange(2, 502)
    text = " + ".join(f"log(1 + exp({k}*a - b/{k}.5))" for k in c)
    f = sg.compile(text, "a b")
    assert len(topological(graphs_of(f.statement.lower()).roots)) < 100
    value, gradient = f.value_and_gradient([800, 1])
    close(value, np.sum(800 * c - 1 / (c + 0.5)))
    close(gradient, [c.sum(), -np.sum(1 / (c + 0.5))])


def test_a_rule_that_needs_the_constants_is_not_lost():
    c = np.arange(2, 422)
    f = sg.compile(" + ".join(f"sin(sqrt({k * k} + {k + 1}*a) - {k})" for k in c), "a")
    close(1e20 * f([1e-20]), np.sum((c + 1) / (2 * c)))


def test_zeros_in_the_data_are_guarded_in_a_rolled_sum():
    text = " + ".join(f"x{k}*exp(-(t/x{k})^b)" for k in K)
    f = sg.Loss(text, f"{SCALARS} b").bind({"t": [0.0]})
    assert f.gradient([*range(1, 10), 0.5]).tolist() == [1] * 9 + [0]


def test_the_numba_back_end_reads_the_lists():
    text, x = " + ".join(SUMS["a ring"][0] + SUMS["constants"][0]), random.uniform(size=11)
    f, g = (sg.compile(text, f"{SCALARS} a b", backend=name) for name in ("numba", "auto"))
    close(f.gradient(x), g.gradient(x))
