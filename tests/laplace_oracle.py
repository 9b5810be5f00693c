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


def laplace_by_group(losses, mean, covariance, start):
    """For a column of effects u in each group, whose analytic loss is an entry of `losses(u)`."""
    precision, u, size = np.linalg.inv(covariance), start, len(mean)
    circle = np.exp(2j * np.pi * np.arange(16) / 16)

    def whole(u):
        apart = u - mean[:, None]
        return losses(u) + (apart * (precision @ apart)).sum(axis=0) / 2

    def along(v):
        """Two derivatives, by Cauchy's integral."""
        series = np.fft.fft([whole(u + 0.1 * z * v[:, None]) for z in circle], axis=0).real / 16
        return series[1] / 0.1, 2 * series[2] / 0.01

    for _ in range(40):
        slope, own = np.transpose([along(v) for v in np.eye(size)], (1, 2, 0))
        hessian = own[..., None] * np.eye(size)
        for i, j in zip(*np.tril_indices(size, -1), strict=True):
            both = along(np.eye(size)[i] + np.eye(size)[j])[1]
            hessian[:, i, j] = hessian[:, j, i] = (both - own[:, i] - own[:, j]) / 2
        step = np.linalg.solve(hessian, slope[..., None])[..., 0].T
        if abs(step).max() < 1e-12:
            break
        u = u - np.clip(step, -0.3, 0.3)
    return (whole(u) + np.linalg.slogdet(hessian @ covariance)[1] / 2).sum()


def gradient(function, x, step=1e-3):
    """By differences of the fourth order. A function with several values gives a row for each x."""

    def along(move):
        near, far = (function(x + k * move) - function(x - k * move) for k in (1, 2))
        return (8 * near - far) / (12 * step)

    return np.array([along(move) for move in step * np.eye(len(x))])


def hessian(function, x, step=2e-3):
    """By second differences along each entry and each pair, extrapolated to the fourth order."""
    centre, moves = function(x), step * np.eye(len(x))

    def along(move):
        near, far = (function(x + k * move) + function(x - k * move) - 2 * centre for k in (1, 2))
        return (16 * near - far) / (12 * step**2)

    own = [along(move) for move in moves]
    matrix = np.diag(own)
    for i, j in zip(*np.tril_indices(len(x), -1), strict=True):
        matrix[i, j] = matrix[j, i] = (along(moves[i] + moves[j]) - own[i] - own[j]) / 2
    return matrix


def least(function, starts):
    """The lowest of the minima that BFGS finds."""
    return min((optimize.minimize(function, x) for x in starts), key=lambda found: found.fun)


def assert_is_fit_of(fit, function, accuracy=1e-7):
    """The fit has the function's value, is at its minimum, and has its curvature."""
    assert fit.converged and fit.critical_point == "minimum"
    assert abs(fit.loss - function(fit.x)) < accuracy
    errors, origin = np.sqrt(fit.covariance().diagonal()), np.zeros(len(fit.x))

    def in_errors(move):
        return function(fit.x + errors * move)

    assert abs(gradient(in_errors, origin)).max() < 1e-5
    variances = np.linalg.inv(hessian(in_errors, origin, 0.01)).diagonal()
    np.testing.assert_allclose(variances, 1, rtol=2e-5)
