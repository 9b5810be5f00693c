"""Formulas on which derivative tools commonly fail, with answers from mpmath at 50 digits."""

import json
from pathlib import Path

import numpy as np
import pytest
import sympy as sp

import symgd as sg

CASES = json.loads(Path(__file__).with_name("hard_derivatives.json").read_text())
SYMPY_ONLY = {"named_constants"}  # in text, pi is the only named constant


def as_sympy(case):
    return sp.sympify(case["expr"], locals={name: sp.Symbol(name) for name in case["variables"]})


def assert_right(formula, case):
    f = sg.compile(formula, case["variables"])
    np.testing.assert_allclose(f(case["at"]), case["value"], rtol=1e-9)
    np.testing.assert_allclose(f.gradient(case["at"]), case["gradient"], rtol=1e-9)
    if "hessian" in case:
        np.testing.assert_allclose(f.hessian(case["at"]), case["hessian"], rtol=1e-7)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_from_sympy(case):
    assert_right(as_sympy(case), case)


@pytest.mark.parametrize(
    "case", [case for case in CASES if case["id"] not in SYMPY_ONLY], ids=lambda case: case["id"]
)
def test_from_text(case):
    assert_right(case["expr"], case)
