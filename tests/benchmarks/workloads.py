"""Formulas and seeded data that several benchmarks share."""

import jax
import numpy as np

import symgd as sg

jax.config.update("jax_enable_x64", True)

ENTROPY = "p = 1/(1 + exp(-dot(w, x))); -y*log(p) - (1 - y)*log(1 - p)"
LOGISTIC = sg.Loss(ENTROPY, "w")
PEAK = sg.LeastSquares("y - (a*exp(-(t - m)**2/(2*s**2)) + c)", "a m s c")
PEAK_START = np.array([2.0, 0.0, 1.0, 0.0])


def classes(rows, columns):
    rng = np.random.default_rng(0)
    x, w = rng.standard_normal((rows, columns)), rng.standard_normal(columns) / columns**0.5
    return {"x": x, "y": (x @ w + rng.logistic(size=rows) > 0).astype(float)}, w


def peak(t, a, m, s, c, exp=np.exp):
    return a * exp(-((t - m) ** 2) / (2 * s**2)) + c


def peak_jacobian(t, a, m, s, c):
    u = (t - m) / s
    bell = np.exp(-u * u / 2)
    slope = a / s * bell * u
    return np.column_stack([bell, slope, slope * u, np.ones(len(t))])


def peak_data(rows):
    t = np.linspace(-5, 5, rows)
    return {"t": t, "y": peak(t, 3, 0.5, 0.8, 0.2) + np.random.default_rng(0).normal(0, 0.1, rows)}


def jax_call(function, at, *data):
    """Value and gradient, jitted, with everything on the device already."""
    jitted, arguments = jax.jit(jax.value_and_grad(function)), jax.device_put((at, *data))
    return lambda: jax.block_until_ready(jitted(*arguments))
