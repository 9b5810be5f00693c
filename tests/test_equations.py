"""Differential equations, against closed forms and SciPy."""

import json
import os
from pathlib import Path

import mpmath
import numpy as np
import pytest

import symgd as sg

REFERENCE = Path(os.environ.get("SYMGD_REFERENCE_DATA", "absent")) / "dynamic_fits.json"
CASES = json.loads(REFERENCE.read_text()) if REFERENCE.exists() else []


def assert_derivatives(text, names, point, exact, data=None, rtol=1e-7):
    """The value, gradient and Hessian of a loss against those of a function in mpmath."""
    evaluator = sg.Loss(text, names, reduction="sum").bind(data or {})._prepare(point, None)[0]
    found, size = evaluator.run("hessian", np.array(point, float)), len(point)
    units = np.eye(size, dtype=int)
    orders = [0 * units[0], *units, *(a + b for a in units for b in units)]
    with mpmath.workdps(30):
        wanted = np.array([mpmath.diff(exact, point, order.tolist()) for order in orders], float)
    for part in (slice(1), slice(1, 1 + size), slice(1 + size, None)):
        np.testing.assert_allclose(found[part], wanted[part], rtol, rtol * abs(wanted[part]).max())


@pytest.mark.parametrize(
    "case", [c for c in CASES if c["family"] == "ode"], ids=lambda c: c["name"]
)
def test_reference_fits_are_right_from_their_starts(case):
    names = {"np": np}
    exec(case["prepare"], names)
    data = {name: names[key] for name, key in case["data"].items()}
    loss = sg.LeastSquares(case["formula"], case["params"], reduction="sum")
    bounds = {name: tuple(pair) for name, pair in case.get("bounds", {}).items()}
    fit = loss.fit(data, case["start"], bounds=bounds)
    assert fit.converged
    assert fit.loss == pytest.approx(case["total"], rel=1e-6)
    assert abs((fit.x - case["x"]) / case["stderr"]).max() < 1e-3
    np.testing.assert_allclose(np.hstack(list(fit.stderr.values())), case["stderr"], 1e-3)


def test_doses_at_fitted_times_and_a_fitted_start():
    times, when, amounts = np.array([9, 0.5, 2.5, 4.5, 30]), np.array([1.0, 4, 4, 8]), [5, 2, 1, 3]

    def exact(ka, k, lag, start, share):
        def bateman(since):
            return ka * (mpmath.exp(-k * since) - mpmath.exp(-ka * since)) / (ka - k) * (since > 0)

        doses = [(start, 2), *((w + lag, share * a) for w, a in zip(when, amounts, strict=True))]
        return sum(sum(a * bateman(t - w) for w, a in doses) ** 2 for t in times)

    text = """when[m]; dG/dt = -ka*G; dA/dt = ka*G - k*A; G(start) = 2; A(start) = 0
              G(when + lag) += share*amounts; A(time)**2"""
    data = {"time": times, "when": when, "amounts": amounts}
    text = text.replace("when[m]", "when[m], amounts[m]")
    assert_derivatives(text, "ka k lag start share", [1.5, 0.2, 0.3, 0.1, 0.8], exact, data)
