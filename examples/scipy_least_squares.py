"""Fit a damped wave with scipy.optimize.least_squares and an exact Jacobian."""

import numpy as np
from scipy.optimize import least_squares

import symgd as sg

t = np.linspace(0, 10, 200)
y = 2 * np.exp(-0.3 * t) * np.cos(1.7 * t) + np.random.default_rng(0).normal(0, 0.05, t.size)

# t and y are arrays, so the formula is one too: a residual for each point.
residuals = sg.compile("y - a*exp(-k*t)*cos(omega*t)", "a k omega")
result = least_squares(residuals, [1, 0.1, 1.5], jac=residuals.jacobian, args=({"t": t, "y": y},))

print("a, k, omega =", result.x.round(3))
assert np.allclose(result.x, [2, 0.3, 1.7], atol=0.05)
