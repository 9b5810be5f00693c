"""Printed estimates keep the digits that their errors call for."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import symgd as sg
from symgd.inference.digits import to_precision


@given(st.floats(allow_nan=False, allow_infinity=False), st.floats(1e-20, 1e3))
def test_rounding_is_small_beside_the_error(value, share):
    error = abs(value) * share
    if 0 < error < math.inf:
        assert abs(float(to_precision(value, error)) - value) <= error / 19


@pytest.mark.parametrize(
    ("value", "error", "text"),
    [
        (2459000.0, 1.2e-4, "2459000.00000"),
        (-1700000123.4, 30.0, "-1700000123"),
        (2.00337835, 0.02, "2.003378"),
        (0.1, 1e-19, "0.1"),
        (2459000.04997, math.nan, "2459000.04997"),
        (6.02214076e23, 0.0, "6.02214076e+23"),
        (math.nan, 1.0, "-"),
        (-math.inf, 1.0, "-inf"),
    ],
)
def test_spellings(value, error, text):
    assert to_precision(value, error) == text


def test_wherever_a_fit_is_shown():
    data = {"y": 2459000.04997 + np.array([-2e-4, 0, 2e-4]), "g": [0, 0, 0]}
    for formula in ("y - m", "y - m[g]"):
        fit = sg.LeastSquares(formula, "m").fit(data)
        assert "2459000.04997" in repr(fit)
        for text in (fit.summary(), fit._repr_html_()):
            assert all(f"2459000.0{end}" in text for end in ("4947", "4997", "5047"))
