"""The rules over axes, and at the singular points of densities and norms."""

import math

import mpmath
import numpy as np
import precise
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import symgd as sg

WEIGHTS = [0.25, 0.0, 0.75]


def exps(s):
    return [mpmath.exp(x) for x in s]


OVER_AN_AXIS = {
    "log(sum(exp(s)))": lambda s: mpmath.log(sum(exps(s))),
    "log(1 + sum(exp(s)))": lambda s: mpmath.log(1 + sum(exps(s))),
    "exp(s[1])/sum(exp(s))": lambda s: exps(s)[1] / sum(exps(s)),
    "-log(softmax(s)[1])": lambda s: -mpmath.log(exps(s)[1] / sum(exps(s))),
    "sum(s*exp(s))/sum(exp(s))": lambda s: mpmath.fdot(s, exps(s)) / sum(exps(s)),
    "log(dot(q, exp(s)))": lambda s: mpmath.log(mpmath.fdot(WEIGHTS, exps(s))),
    "log(prod(1/(1 + exp(s))))": lambda s: -mpmath.log(mpmath.fprod(1 + e for e in exps(s))),
}


@pytest.mark.parametrize("text", OVER_AN_AXIS)
def test_exponentials_over_an_axis(text):
    f, data = sg.compile(text, "s[n]"), {"q": WEIGHTS} if "q" in text else {}

    @settings(max_examples=settings().max_examples // 4)
    @given(st.sampled_from([-1000, 0, 1000]), st.tuples(*[st.integers(-400, 400)] * 3))
    def check(centre, offsets):
        at = [centre + offset / 10 for offset in offsets]
        value, gradient, hessian = precise.derivatives(OVER_AN_AXIS[text], at)
        assert_allclose(f(at, data), value, rtol=1e-12, atol=1e-15)
        assert_allclose(f.gradient(at, data), gradient, rtol=1e-9, atol=1e-12)
        assert_allclose(f.hessian(at, data), hessian, rtol=1e-7, atol=1e-12)

    check()


@pytest.mark.parametrize(
    ("text", "params"), [("logsumexp(s)", "s[3]"), ("logsumexp(a, b, c)", "a b c")]
)
def test_log_sum_exp_of_infinities(text, params):
    f = sg.compile(text, params)
    assert f([-math.inf] * 3) == -math.inf
    assert f([0, math.inf, 1]) == math.inf
    assert math.isnan(f([0, math.nan, 1]))
    assert_allclose(f.gradient([-math.inf, 2, 2]), [0, 0.5, 0.5])


@pytest.mark.parametrize(
    ("text", "params"),
    [("log(q*exp(a) + r*exp(b))", "q r a b"), ("log(dot(w, exp(s)))", "w[2] s[2]")],
)
def test_mixture_weights_may_be_zero_or_negative(text, params):
    f = sg.compile(text, params)
    assert_allclose(f.gradient([0, 1, -998, -1000]), [math.exp(2), 1, 0, 1], rtol=1e-14)
    assert f([0, 1, 1000, -1000]) == -1000
    assert_allclose(f.gradient([0, 1, 1000, -1000]), [math.inf, 1, 0, 1])
    assert_allclose(f([-1, 3, 1000, 1000]), 1000 + math.log(2), rtol=1e-15)
    assert math.isnan(f([-3, 1, 1000, 1000]))


@pytest.mark.parametrize(
    ("text", "params"), [("norm(v)", "v[n]"), ("sqrt(a**2 + b**2 + c**2)", "a b c")]
)
def test_norms_at_every_scale(text, params):
    f = sg.compile(text, params)
    assert (f([0, 0, 0]), *f.gradient([0, 0, 0])) == (0, 0, 0, 0)
    unit = np.array([2, -3, 6]) / 7

    @given(st.integers(-300, 300))
    def check(power):
        length = 10.0**power
        assert_allclose(f(length * unit), length, rtol=1e-14)
        assert_allclose(f.gradient(length * unit), unit, rtol=1e-14)

    check()
    for length in (3e-170, 1, 3e170):
        assert_allclose(f.hessian(length * unit) * length, np.eye(3) - np.outer(unit, unit), 1e-12)
    for axis in np.eye(3):
        assert_allclose(f.hessian(axis), np.eye(3) - np.outer(axis, axis))


def test_zero_log_zero():
    data = {"t": [0.0, 1, 2], "k": [0.0, 0, 3]}
    f = sg.compile("dot(t, a + 0*t) - dot(k, log(a*t))", "a")
    assert_allclose([f([2], data), *f.gradient([2], data)], [1.8411169166403281, 1.5], rtol=1e-15)


@pytest.mark.parametrize(
    ("text", "at", "k", "slope"),
    [
        ("log(m**k*exp(-m)/factorial(k))", 0, 0, -1),
        ("m**k*exp(-m)/factorial(k) - 1", 0, 0, -1),
        ("m**k*exp(-m)/factorial(k)", 0, 1, 1),
        ("log(binomial(5, k)*m**k*(1 - m)**(5 - k))", 0, 0, -5),
        ("log(binomial(5, k)*m**k*(1 - m)**(5 - k))", 1, 5, 5),
        ("k*log(m) + (1 - k)*log(1 - m)", 1, 1, 1),
        ("k*log(k*exp(m)) + m", 0, 0, 1),
    ],
)
def test_densities_at_the_edge_of_their_parameter(text, at, k, slope):
    f = sg.compile(text, "m")
    assert_allclose([f([at], {"k": k}), *f.gradient([at], {"k": k})], [0, slope], atol=1e-14)
    assert np.isfinite(f.hessian([at], {"k": k})).all()


def test_binomial_coefficients():
    f = sg.compile("binomial(n, k)", "n k")
    assert_allclose(f([1000, 3]), math.comb(1000, 3), rtol=1e-11)
    assert_allclose(f([0.5, 2]), -1 / 8, rtol=1e-14)
    assert f([3, 5]) == 0


def test_an_interval_may_be_open():
    f = sg.compile("log(normal_cdf((b - m)/s) - normal_cdf((a - m)/s))", "m s")
    value, gradient, _ = precise.of_text("log(erfc((50 - m)/s/sqrt(2))/2)", {"m": 1, "s": 1.25})
    data = {"a": 50, "b": math.inf}
    assert_allclose([f([1, 1.25], data), *f.gradient([1, 1.25], data)], [value, *gradient], 1e-12)


def test_log_of_a_long_product_keeps_its_domain():
    f, at = sg.compile("log(prod(v))", "v[n]"), np.full(400, -1e-3)
    assert_allclose(f(at), 400 * math.log(1e-3), rtol=1e-13)
    assert_allclose(f.gradient(at), 1 / at, rtol=1e-14)
    assert math.isnan(f(at[1:]))


@pytest.mark.parametrize("scale", [1e-200, 2, 1e200])
def test_log_determinant_keeps_its_domain(scale):
    f = sg.compile("log(det(A))", "A[3,3]")
    assert_allclose(f(scale * np.eye(3).ravel()), 3 * math.log(scale), rtol=1e-14)
    assert_allclose(f.gradient(scale * np.eye(3).ravel()), np.eye(3).ravel() / scale, rtol=1e-14)
    assert math.isnan(f(-scale * np.eye(3).ravel()))


def test_a_hand_stabilised_softplus_has_no_kink():
    f = sg.compile("max(z, 0) + log(1 + exp(-abs(z)))", "z")
    assert (f.gradient([0])[0], f.hessian([0])[0, 0]) == (0.5, 0.25)


def test_a_double_exponential_is_flat_where_it_underflows():
    f = sg.compile("a*exp(-b*exp(-t))", "a b t")
    assert not f.gradient([2, 3, -800]).any()
    assert not f.hessian([2, 3, -800]).any()
