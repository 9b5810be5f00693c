"""Removable singularities, guards, false kinks and near values, against mpmath."""

import interpreted
import mpmath
import numpy as np
import precise
import pytest
from exported import LANGUAGES, results
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import symgd as sg

DIGITS = 250  # a third-order zero at ASIDE takes 90, and a second difference 60
ASIDE = 1e-30  # mpmath finds the limit this far from the point
# Smooth in @, with a slope at 0.
SMOOTH = (
    "exp(@)", "sin(@ + 1)", "log(2 + @)", "sqrt(4 + @)", "tanh(@)", "erf(@)", "(3 + @)**b",
    "b**@", "atan(@)", "1/(2 + @)", "gamma(2 + @)",
)  # fmt: skip
SIMPLE_ZEROS = ("@", "sin(@)", "1 - exp(-@)", "log(1 + @)", "b*@", "tanh(@/2)")
FLAT_ZEROS = (
    "@ - sin(@)", "log(1 + @) - @", "1 - (1 + @)*exp(-@)", "tan(@) - @", "cosh(@) - cos(@)",
    "(1 + @)**b - 1 - b*@", "log(1 + @) - @/(1 + @)", "sin(@) - @*cos(@)",
)  # fmt: skip
EVEN = (
    "cos(@)", "@**2", "sin(@)/@", "(1 + @)*exp(-@)", "(1 + @ + @**2/3)*exp(-@)", "erf(@)/@",
    "@*tanh(@)",
)  # fmt: skip
OF_LARGE = ("(1 + a/n)**n", "n*log(1 + a/n)", "n*(a**(1/n) - 1)", "n*tanh(a/n)", "(n/(n + a))**n")
DISTANCES = st.sampled_from([1e-12, 1e-7, 1e-4, 0.004, 0.015, 0.017, 0.09, 0.11, 0.3])
SIGNS = st.sampled_from([1, -1])


def of(form, operand):
    return f"({form})".replace("@", f"({operand})")


def assert_right(found, exact):
    """Each entry to the reference's tolerance, unless it is negligible beside the largest."""
    for got, wanted, rtol in zip(found, exact, (1e-9, 1e-9, 1e-7), strict=True):
        atol = 1e-13 * np.abs(wanted).max() + 1e3 * ASIDE
        assert_allclose(got, wanted, rtol=rtol, atol=atol, equal_nan=False)


def limit(text, at):
    code = compile(text, "<formula>", "eval")

    def aside(point):
        moved = (x + mpmath.sqrt(k + 2) * ASIDE for k, x in enumerate(point))
        return eval(code, precise.NAMES | dict(zip(at, moved, strict=True)))

    return precise.derivatives(aside, list(at.values()), DIGITS)


def assert_has_its_limit(text, **at):
    assert_right(interpreted.derivatives(text, at), limit(text, at))


@given(st.sampled_from(SMOOTH), st.sampled_from(SIMPLE_ZEROS), st.just(0) | DISTANCES, SIGNS)
def test_a_smooth_numerator_over_its_own_zero(top, bottom, distance, sign):
    text = f"({of(top, 'a*x')} - {of(top, '0*a')})/{of(bottom, 'x')}"
    assert_has_its_limit(text, x=sign * distance, a=1.3, b=2.5)


@given(st.sampled_from(SMOOTH), st.just(0) | DISTANCES, SIGNS)
def test_a_divided_difference(form, distance, sign):
    text = f"({of(form, 'x')} - {of(form, 'y')})/(x - y)"
    assert_has_its_limit(text, x=0.5 + sign * distance, y=0.5, b=2.5)


@given(st.sampled_from(FLAT_ZEROS), st.sampled_from(["x", "a*x", "x/a"]), DISTANCES, SIGNS)
def test_terms_that_touch(form, operand, distance, sign):
    assert_has_its_limit(of(form, operand), x=sign * distance, a=1.3, b=2.5)


@pytest.mark.parametrize("y", [1e-300, 2.0, 999.9999, 1000.0, 1015.0, 1016.0])
def test_a_deviance(y):
    text, at = "y*log(y/m) - y + m", {"m": 1000.0}
    assert_right(interpreted.derivatives(text, at, {"y": y}), precise.of_text(text, at, {"y": y}))


@given(st.sampled_from(OF_LARGE), st.sampled_from([3, 60, 200, 1e5, 1e12]))
def test_a_limit_at_infinity(text, n):
    at = {"n": float(n), "a": 1.7}
    found, exact = interpreted.derivatives(text, at), precise.of_text(text, at)
    for got, wanted in zip(found, exact, strict=True):
        assert_allclose(got, wanted, rtol=1e-8)


@given(
    st.sampled_from(EVEN),
    st.sampled_from(["abs(x - y)", "sqrt(x**2 + y**2)", "sqrt(x**2 + 3*y**2)/a"]),
    st.just(0) | DISTANCES,
)
def test_a_smooth_function_of_a_magnitude(form, magnitude, distance):
    assert_has_its_limit(of(form, magnitude), x=distance, y=-distance / 2, a=1.3)


@given(st.sampled_from(SMOOTH), st.sampled_from([1e-13, 1e-8, 1e-3, 0.5]), SIGNS)
def test_a_difference_of_near_values(form, step, sign):
    text = f"{of(form, 'x + d')} - {of(form, 'x')}"
    assert_has_its_limit(text, x=0.7, d=sign * step, b=2.5)


@pytest.mark.parametrize(
    "guarded",
    ["log(x) if l == 0 else {}", "{} if l != 0 else log(x)", "{} if abs(l) > 0 else log(x)"],
)
def test_a_guard_has_the_slopes_of_its_limit(guarded):
    text, at = "(x**l - 1)/l", {"x": 5.0, "l": 0.0}
    assert_right(interpreted.derivatives(guarded.format(text), at), limit(text, at))


def test_a_guard_with_another_value_is_kept():
    value, gradient, _ = interpreted.derivatives("7 if x == 0 else sin(x)/x", {"x": 0.0})
    assert (value, gradient[0]) == (7, 0)


@pytest.mark.parametrize("text", ["sin(x)/x**2", "(exp(x) - 1.000001)/x", "abs(x)/x"])
def test_a_pole_or_a_jump_is_not_removed(text):
    assert not np.isfinite(interpreted.derivatives(text, {"x": 0.0})[0])


def test_kernels_and_exports_have_the_series():
    text, at = "(5**x - 1)/x + cos(sqrt(x**2 + y**2))", {"x": 0.0, "y": 0.0}
    f, exact = sg.compile(text, "x y"), limit(text, at)
    assert_right((f(at), f.gradient(at), f.hessian(at)), exact)
    shapes = {"value": (), "gradient": (2,), "hessian": (2, 2)}
    for language in LANGUAGES:
        assert_right(results(f, language, at, {}, shapes).values(), exact)


def test_rows_near_the_point_among_others():
    x = np.r_[np.linspace(0.5, 3, 70), 0, 1e-9, np.linspace(0.5, 3, 70)]
    loss = sg.Loss("(1 - exp(-k*x))/(k*x)", "k", reduction="sum").bind({"x": x})
    rows = [limit(f"(1 - exp(-k*{row}))/(k*{row})", {"k": 1.0}) for row in np.maximum(x, 1e-40)]
    assert_right(
        (loss([1]), loss.gradient([1]), loss.hessian([1])), map(sum, zip(*rows, strict=True))
    )
