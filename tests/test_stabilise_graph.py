"""What holds for the pass as a whole: one graph for all spellings, one domain, linear work."""

import math

import numpy as np
import pytest
import sympy as sp
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import symgd as sg
from symgd.compiler.graph.build import call, load
from symgd.compiler.graph.evaluate import Interpreter
from symgd.compiler.graph.node import Array
from symgd.compiler.graph.operations import OPERATIONS
from symgd.compiler.graph.walk import topological
from symgd.compiler.read.formula import Statement
from symgd.compiler.stabilise import stabilise


def typed(formula):
    return Statement(formula, None).lower().outputs[0].node


def stable(formula):
    return stabilise([typed(formula)])[0][0]


@pytest.mark.parametrize(
    "spellings",
    [
        ["sigmoid(s)", "1/(1 + exp(-s))", "exp(s)/(exp(s) + 1)", "1 - 1/(1 + exp(s))"],
        ["sigmoid(s)", "(1 + exp(-s))**-1", "1/(1 + exp(s))*exp(s)", "1/(1 + 1/exp(s))"],
        ["-softplus(a + b)", "log(1 - 1/(1 + exp(-a - b)))", "-log(exp(a)*exp(b) + 1)"],
        ["-softplus(-s)", "log((1 + tanh(s/2))/2)", "log(exp(s)/(1 + exp(s)))"],
        ["softplus(s)", "Max(s, 0) + log(1 + exp(-Abs(s)))", "log(1 + exp(-Abs(s))) - Min(-s, 0)"],
        ["log(erfc(-z)/2)", "log((1 + erf(z))/2)", "log(1 - erfc(z)/2)"],
        ["log(exp(a) + exp(b) + exp(c))", "log(exp(c) + (exp(b) + exp(a)))"],
        ["s", "log(exp(s))"],
    ],
    ids=lambda spellings: spellings[1],
)
def test_spellings_meet(spellings):
    in_sympy = [sp.sympify(text) for text in spellings[1:]]
    assert {stable(formula) for formula in spellings + in_sympy} == {stable(spellings[0])}


def test_builders_meet_text():
    s, y = sp.symbols("s y")
    built = -y * sp.log(sg.sigmoid(s)) - (1 - y) * sp.log(1 - sg.sigmoid(s))
    assert stable(built) is typed("y*softplus(-s) + (1 - y)*softplus(s)")


def test_cross_entropy_has_one_score():
    root = stable("p = 1/(1 + exp(-b - dot(w, x))); -y*log(p) - (1 - y)*log(1 - p)")
    assert root is typed("s = b + dot(w, x); y*softplus(-s) + (1 - y)*softplus(s)")


@pytest.mark.parametrize(
    "text",
    [
        "(a + b) + (c - a*b)/3",
        "y - a*exp(-((t - m)/s)**2/2) - c",
        "log(a*b)",
        "sqrt(1 + r**2)",
        "1 - q + q*exp(-m)",
        "y - 1 + sigmoid(s)",
        "gamma(g)*g",
    ],
)
def test_other_formulas_stay_as_typed(text):
    assert stabilise([typed(text)]) == ([typed(text)], [])


_FORMS = (
    "exp(A)|exp(-A)|log(A)|log(1 + A)|1 - A|1 + A|A - 1|2 - A|1/A|-A|sqrt(A)|A**2|A**3|A**1.5|A**7|"
    "tanh(A)|erf(A)|erfc(A)|gamma(A + 0.01)|cosh(A)|sinh(A)|1/(1 + exp(A))|A + B|A - B|A*B|A/B|"
    "A**B|A*exp(B)|exp(A) + exp(B)|A*log(B)|sqrt(A**2 + B**2)|A if x > 0.5 else B"
)


def _apply(form, a, b):
    return form.replace("A", f"({a})").replace("B", f"({b})")


def formulas(depth):
    leaves = st.sampled_from(["x", "y", "z", "0.3"])
    if not depth:
        return leaves
    inner = formulas(depth - 1)
    return st.builds(_apply, st.sampled_from(_FORMS.split("|")), inner, inner | leaves)


@settings(max_examples=6 * settings().max_examples)
@given(formulas(3), st.booleans(), st.tuples(*[st.sampled_from([-2, -1.3, -0.4, 0.7, 1.6, 3])] * 3))
def test_values_and_domains_are_kept(text, logarithm, point):
    root = typed(f"log({text})" if logarithm else text)
    interpret = Interpreter(dict(zip("xyz", point, strict=True)))
    before = interpret(root)
    sizes = [abs(v) for node, v in interpret.done.items() if node.op not in ("const", "lt")]
    assume(not any(size < 1e-4 or size > 1e4 for size in sizes))  # so the typed form is accurate
    np.testing.assert_allclose(interpret(stabilise([root])[0][0]), before, rtol=1e-7)


@pytest.mark.parametrize(
    "name", ["logistic", "logistic_share", "scaled_exp", "log1p_scaled_exp", "times_or_zero"]
)
@pytest.mark.parametrize("others", [0.0, 1.0])
def test_primitives_pass_nan_on(name, others):
    names = "abc"[: OPERATIONS[name].arity]
    root = call(name, *(load(Array(each)) for each in names))
    assert math.isnan(Interpreter(dict.fromkeys(names, others) | {names[-1]: math.nan})(root))


def recurrence(step, count):
    steps = (f"s{k + 1} = " + step.replace("@", f"s{k}") for k in range(count))
    return "; ".join([*steps, f"log(s{count})"])


@pytest.mark.parametrize(
    ("step", "depth"),
    [
        ("r*@*(1 - @)", 1000),
        ("@ + exp(-h*log(@))", 300),
        ("(p*@ + q)*exp(-@**2)", 300),
        ("@ + sqrt(@**2 + x**2)", 300),
    ],
)
def test_deep_recurrences_stay_linear(step, depth):
    root = typed(recurrence(step, depth))
    assert len(topological(stabilise([root])[0])) < 5 * len(topological([root]))


def test_a_long_sum_of_exponentials():
    root = stable("log(" + " + ".join(f"exp(x + {k})" for k in range(1000)) + ")")
    expected = 999 - math.log1p(-1 / math.e)
    assert Interpreter({"x": 0.0})(root) == pytest.approx(expected, rel=1e-14)


def test_a_long_product():
    root = stable("log(" + "*".join(f"(x + {k})" for k in range(1000)) + ")")
    assert Interpreter({"x": 1.0})(root) == pytest.approx(math.lgamma(1001), rel=1e-13)
    assert math.isnan(Interpreter({"x": -0.5})(root))
