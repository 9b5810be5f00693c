"""Each rule gives the value, gradient and Hessian of the formula as typed, out into the tails."""

import functools
import re
from pathlib import Path

import numpy as np
import precise
import pytest
import sympy as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from stable_cases import CASES

import symgd as sg
from symgd.compiler.read.formula import Statement
from symgd.compiler.stabilise import PHASES, stabilise
from symgd.compiler.stabilise.near import Search

IDENTITIES = [
    identity
    for phase in PHASES.values()
    for identity in (phase.identities if isinstance(phase, Search) else (r.identity for r in phase))
]
UNDERFLOW = 1e-300
each_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case.text[:60])


def within(span):
    """The ends of the span, any point of it, and points at each scale round 0."""
    if isinstance(span, range):
        return st.sampled_from([span[0], span[-1]]) | st.sampled_from(span)
    near = st.builds(lambda x, k: x * 10.0**k, st.floats(-1, 1), st.integers(-9, 2))
    anywhere = st.sampled_from(span) | st.floats(*span) | near
    return anywhere.map(lambda x: float(np.clip(round(x, 12), *span)))


def assert_accurate(found, exact, at, floor):
    """Relative accuracy, apart from what rounding the operands does to the exact answer."""
    value, gradient, hessian = map(np.abs, exact)
    reach = 1e-14 * np.maximum(np.abs(at), 1)
    allowed = [
        1e-10 * value + 1e-14 * np.abs(at) @ gradient + floor,
        1e-9 * gradient.max() + (hessian @ reach).max(),
        1e-7 * hessian.max() + 1e-14 * gradient.max(),
    ]
    for got, wanted, error in zip(found, exact, allowed, strict=True):
        np.testing.assert_allclose(got, wanted, rtol=0, atol=error + UNDERFLOW, equal_nan=False)


@functools.cache
def both_notations(text, names):
    return [sg.compile(formula, names) for formula in (text, sp.sympify(text))]


@each_case
@settings(max_examples=settings().max_examples // 4)
@given(draws=st.data())
def test_agrees_with_mpmath(case, draws):
    point = draws.draw(st.fixed_dictionaries({k: within(span) for k, span in case.spans.items()}))
    data = {name: value for name, value in point.items() if isinstance(case.spans[name], range)}
    params = {name: value for name, value in point.items() if name not in data}
    exact, at = precise.of_text(case.text, params, data), list(params.values())
    for f in both_notations(case.text, " ".join(params)):
        found = f(at, data), f.gradient(at, data), f.hessian(at, data)
        assert_accurate(found, exact, at, case.floor)


@each_case
def test_case_uses_its_rule(case):
    _, used = stabilise(Statement(case.text, None).lower().roots)
    assert any(identity.startswith(case.rule) for identity in used)


def test_every_rule_has_a_case():
    tested = tuple(case.rule for case in CASES)
    assert [identity for identity in IDENTITIES if not identity.startswith(tested)] == []


def test_the_manual_lists_every_rule_in_order():
    page = (Path(__file__).parents[1] / "docs" / "rewrites.md").read_text(encoding="utf-8")
    rules = page.partition("## Rules")[2].partition("\n## ")[0]
    listed = re.findall(r"^\| `([^`]+)`", rules, re.MULTILINE)
    assert [identity.replace(r"\|", "|") for identity in listed] == IDENTITIES
