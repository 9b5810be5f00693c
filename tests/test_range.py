"""Formulas whose parts leave the floats while their values do not, against mpmath."""

import mpmath
import numpy as np
import precise
import pytest
from numpy.testing import assert_allclose

import symgd as sg


def assert_right(found, exact):
    """Each entry to the reference's tolerance, unless it is negligible beside the largest."""
    for got, wanted, rtol in zip(found, exact, (1e-9, 1e-9, 1e-7), strict=True):
        atol = 1e-13 * np.abs(wanted).max() + 1e-300
        assert_allclose(got, wanted, rtol=rtol, atol=atol, equal_nan=False)


@pytest.mark.parametrize("tail", ["lowergamma", "uppergamma"])
def test_the_incomplete_gamma_has_derivatives_in_its_shape(tail):
    text = f"log({tail}(a, x)/gamma(a))"
    f = sg.compile(text, "a x")
    for at in [
        (0.05, 0.01),
        (0.3, 1.4),
        (3.3, 2),
        (3.3, 4.3),
        (2.5, 900),
        (300.5, 2),
        (900.5, 910),
    ]:
        ends = (0, mpmath.inf) if tail == "lowergamma" else (mpmath.inf, 0)
        exact = precise.derivatives(lambda p, ends=ends: log_of_tail(*p, *ends), at, digits=110)
        assert_right((f(at), f.gradient(at), f.hessian(at)), exact)


def log_of_tail(a, x, own_end, other_end):
    """From the smaller tail, which needs no more digits."""

    def tail(end):
        return mpmath.gammainc(a, *sorted([x, end]), regularized=True)

    return mpmath.log(own) if (own := tail(own_end)) < 0.5 else mpmath.log1p(-tail(other_end))
