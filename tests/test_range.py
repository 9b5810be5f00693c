"""Formulas whose parts leave the floats while their values do not, against mpmath."""

import interpreted
import mpmath
import numpy as np
import precise
import pytest
from exported import results
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import symgd as sg

DIGITS = 120  # a second difference takes 60, and nothing here cancels many more
# Each leaves the floats, upward or downward, where @ is large or small.
GROWING = ["@**k", "(2*@)**(k + 1)", "@**150", "besseli(1, @)", "Ei(@ + 1)", "@**k*exp(@/3)"]
DECAYING = ["@**-k", "besselk(0.5, @)", "uppergamma(2.5, @)", "@**3*exp(-@)"]
WHOLES = [
    "log(A)",
    "log(3*A + B)",
    "A/B",
    "A/(A + 2*B)",
    "(A + B)**(1/k)",
    "log(A*B)/k",
]


def assert_right(found, exact):
    """Each entry to the reference's tolerance, unless it is negligible beside the largest."""
    for got, wanted, rtol in zip(found, exact, (1e-9, 1e-9, 1e-7), strict=True):
        atol = 1e-11 * np.abs(wanted).max() + 1e-300
        assert_allclose(got, wanted, rtol=rtol, atol=atol, equal_nan=False)


@given(
    st.sampled_from(WHOLES),
    st.sampled_from(GROWING + DECAYING),
    st.sampled_from([0.002, 1.7, 400, 900]),
    st.floats(1.001, 1.01),
    st.sampled_from([2.5, 130.5, 250]),
)
def test_a_whole_is_right_whatever_its_parts_do(whole, part, x, ratio, k):
    a, b = (f"({part})".replace("@", name) for name in "xy")
    text, at = whole.replace("A", a).replace("B", b), {"x": x, "y": x * ratio, "k": k}
    exact = precise.of_text(text, at, digits=DIGITS)
    assert_right(interpreted.derivatives(text, at), exact)


@pytest.mark.parametrize("tail", ["lowergamma", "uppergamma"])
def test_the_incomplete_gamma_has_derivatives_in_its_shape(tail):
    f = sg.compile(f"log({tail}(a, x)/gamma(a))", "a x")
    ends = (0, mpmath.inf) if tail == "lowergamma" else (mpmath.inf, 0)
    for at in [
        (0.05, 0.01),
        (0.3, 1.4),
        (3.3, 2),
        (3.3, 4.3),
        (2.5, 900),
        (300.5, 2),
        (900.5, 910),
    ]:
        exact = precise.derivatives(lambda point: log_of_tail(*point, *ends), at, DIGITS)
        assert_right((f(at), f.gradient(at), f.hessian(at)), exact)


def log_of_tail(a, x, own_end, other_end):
    """From the smaller tail, which needs no more digits."""

    def tail(end):
        return mpmath.gammainc(a, *sorted([x, end]), regularized=True)

    return mpmath.log(own) if (own := tail(own_end)) < 0.5 else mpmath.log1p(-tail(other_end))


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("x**k/(a**k + x**k)", 0),
        ("1/(1 + (x/a)**k)", 1),
        ("x**k*exp(-a*x)", 0),
        ("log(1 + a*x**k)", 0),
        ("log(1 - exp(-(x/a)**-k))", 0),
    ],
)
def test_a_base_of_zero_in_the_data_is_flat(text, value):
    found, gradient, _ = interpreted.derivatives(text, {"a": 1.5, "k": 2.5}, {"x": 0})
    assert (found, gradient.tolist()) == (value, [0, 0])


def test_a_norm_over_an_axis():
    at = [300.0, -299.0, 1.0]
    f = sg.compile("sum(abs(w)**200)**(1/200)", "w[3]")
    exact = precise.derivatives(lambda w: mpmath.norm(w, 200), at, DIGITS)
    assert_right((f(at), f.gradient(at), f.hessian(at)), exact)


@pytest.mark.parametrize(
    ("text", "languages"),
    [
        ("x**k/(890**k + x**k) + log(1 + x**120)", ["numpy", "c"]),
        ("log(uppergamma(k, x)*besseli(0, x/2)) + LambertW(exp(x))", ["numpy"]),
    ],
)
def test_exports_keep_the_range(text, languages):
    at = {"x": 900.0, "k": 150.5}
    exact = precise.of_text(text, at, digits=DIGITS)
    shapes = {"value": (), "gradient": (2,), "hessian": (2, 2)}
    for language in languages:
        assert_right(results(sg.compile(text, "x k"), language, at, {}, shapes).values(), exact)
