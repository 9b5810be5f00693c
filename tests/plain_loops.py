"""Hold a loss whose rows see each other against a plain Python loop, by complex steps."""

import numpy as np
from agreement import close

import symgd as sg

_STEP, _WIDE_STEP = 1e-30, 1e-5


def columns(rows=45, seed=0):
    """Interleaved groups of unequal sizes, and times with ties."""
    rng = np.random.default_rng(seed)
    return {
        "y": rng.normal(size=rows),
        "z": rng.uniform(0.5, 2, rows),
        "x": rng.normal(size=(rows, 2)),
        "g": rng.choice(4, rows, p=[0.1, 0.2, 0.3, 0.4]),
        "s": np.arange(rows) % 3,
        "t": rng.integers(12, size=rows) / 2,
        "c": rng.integers(2, size=rows),
    }


def jacobian(function, at):
    """Exact to rounding, with the inputs along the last axis."""
    steps = at + 1j * _STEP * np.eye(len(at))
    return np.stack([np.imag(function(step)) / _STEP for step in steps], axis=-1)


def hessian(function, at):
    moves = _WIDE_STEP * np.eye(len(at))
    changes = [jacobian(function, at + move) - jacobian(function, at - move) for move in moves]
    return np.array(changes) / (2 * _WIDE_STEP)


def assert_derivatives(bound, each_row, at):
    """The sum of what the loop gives for each row, with its gradient and its Hessian."""
    at = np.asarray(at, float)

    def total(point):
        return np.sum(each_row(point))

    value, gradient = bound.value_and_gradient(at)
    close(value, np.real(total(at)), 1e-13)
    close(gradient, jacobian(total, at), 1e-12)
    close(bound.hessian(at), hessian(total, at), 1e-7)


def assert_reference(case):
    """A case of the reference fits, from its start and with default options."""
    import statsmodels.api as sm

    names = {"np": np, "sm": sm}
    exec(case["prepare"], names)
    data = {symbol: eval(text, names) for symbol, text in case["data"].items()}
    loss = getattr(sg, case["kind"])(case["formula"], case["params"], reduction="sum")
    bounds = {name: tuple(ends) for name, ends in case.get("bounds", {}).items()}
    fit = loss.fit(data, case["start"] or None, bounds=bounds or None)
    assert fit.status == "converged"
    np.testing.assert_allclose(fit.loss, case["total"], rtol=1e-6)
    assert np.all(abs(fit.x - case["x"]) <= 1e-3 * np.array(case["stderr"]))
    np.testing.assert_allclose(np.sqrt(np.diag(fit.covariance())), case["stderr"], rtol=1e-3)
