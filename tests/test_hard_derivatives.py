"""Formulas on which derivative tools commonly fail, with answers from mpmath at 50 digits."""

import json
from pathlib import Path

import numpy as np
import pytest
import sympy as sp

import symgd as sg

CASES = json.loads(Path(__file__).with_name("hard_derivatives.json").read_text())
SYMPY_ONLY = {"named_constants"}  # in text, pi is the only named constant
NOISE = 1e-100  # what the differences behind a reference Hessian leave of a 0


def as_sympy(case):
    return sp.sympify(case["expr"], locals={name: sp.Symbol(name) for name in case["variables"]})


def assert_right(formula, case, noise=0):
    f = sg.compile(formula, case["variables"])
    np.testing.assert_allclose(f(case["at"]), case["value"], rtol=1e-9)
    np.testing.assert_allclose(f.gradient(case["at"]), case["gradient"], rtol=1e-9)
    if "hessian" in case:
        np.testing.assert_allclose(f.hessian(case["at"]), case["hessian"], rtol=1e-7, atol=noise)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_from_sympy(case):
    assert_right(as_sympy(case), case)


@pytest.mark.parametrize(
    "case", [case for case in CASES if case["id"] not in SYMPY_ONLY], ids=lambda case: case["id"]
)
def test_from_text(case):
    assert_right(case["expr"], case)


def test_the_further_reference_cases(reference):
    for case in reference("hard_derivatives_2.json"):
        if case["id"] != "det_hessian_nearly_singular":  # its value is rounding: see test_edges.py
            assert_right(as_sympy(case), case, NOISE)
