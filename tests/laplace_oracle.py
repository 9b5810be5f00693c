"""Marginal likelihoods of mixed models, by dense linear algebra alone."""

import numpy as np
from scipy import linalg, optimize


def indicators(*columns):
    """A column of 0 and 1 for each combination that is present, in sorted order."""
    levels = np.unique(np.column_stack(columns), axis=0, return_inverse=True)[1].ravel()
    return np.eye(levels.max() + 1)[levels]


def normal_loss(residuals, covariance):
    """Minus the log-density of a multivariate normal."""
    factor = linalg.cho_factor(covariance)
    squares = residuals @ linalg.cho_solve(factor, residuals)
    return squares / 2 + np.log(factor[0].diagonal()).sum() + len(residuals) * np.log(2 * np.pi) / 2


def laplace(row, offset, design, covariance, start=0.0):
    """For rows whose losses and two derivatives in s = offset + design @ u are `row(s)`."""
    precision, u = np.linalg.inv(covariance), np.zeros(len(covariance)) + start
    for _ in range(40):
        loss, slope, curvature = row(offset + design @ u)
        hessian = design.T @ (curvature[:, None] * design) + precision
        step = np.linalg.solve(hessian, design.T @ slope + precision @ u)
        if abs(step).max() < 1e-13:
            break
        u -= np.clip(step, -1, 1)
    return loss.sum() + u @ precision @ u / 2 + np.linalg.slogdet(hessian @ covariance)[1] / 2


def gradient(function, x, step=1e-3):
    """By differences of the fourth order. A function with several values gives a row for each x."""

    def along(move):
        near, far = (function(x + k * move) - function(x - k * move) for k in (1, 2))
        return (8 * near - far) / (12 * step)

    return np.array([along(move) for move in step * np.eye(len(x))])


def hessian(function, x, step=2e-3):
    return gradient(lambda point: gradient(function, point, step), x, step)


def least(function, starts):
    """The lowest of the minima that BFGS finds."""
    return min((optimize.minimize(function, x) for x in starts), key=lambda found: found.fun)


def assert_is_fit_of(fit, function, errors=True):
    """The fit has the function's value, is at its minimum, and has its curvature."""
    assert fit.converged and fit.critical_point == "minimum"
    assert abs(fit.loss - function(fit.x)) < 1e-7
    assert abs(gradient(function, fit.x) * np.sqrt(fit.covariance().diagonal())).max() < 1e-5
    if errors:
        expected = np.sqrt(np.linalg.inv(hessian(function, fit.x)).diagonal())
        np.testing.assert_allclose(np.sqrt(fit.covariance().diagonal()), expected, rtol=1e-5)
