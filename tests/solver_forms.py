"""Make the solvers run in a chosen form, whatever the cache holds."""

import functools
import math
import warnings

import pytest

from symgd.solvers import forms, run


def plain(module):
    """A solver as it is with an empty cache."""
    solver = forms.Solver(module, through_numba=False)
    solver.code = None
    return solver


@functools.cache
def solver_in(module, form):
    """The one solver of a form that all tests share."""
    if form == "plain":
        return plain(module)
    solver = forms.Solver(module, through_numba=form == "numba")
    with warnings.catch_warnings(action="error"):
        solver.compile()
    return solver


def use(form, monkeypatch):
    """Run every solver as "plain" Python, "compiled" apart, or through "numba" in this process."""
    monkeypatch.setattr(forms, "LONG_JOB", math.inf)
    monkeypatch.setattr(forms, "LONG_USE", math.inf)
    monkeypatch.setattr(run, "solver_for", lambda module, _: solver_in(module, form))


@pytest.fixture(params=["plain", "compiled"], autouse=True)
def each_form(request, monkeypatch):
    """A module that imports this runs each of its tests in both forms."""
    use(request.param, monkeypatch)
