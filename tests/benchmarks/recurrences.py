"""GARCH and a Kalman filter, against the best of several forms of each in JAX.

XLA dispatches each operation of a scan's step by itself, unless a flag lets it compile the loop
whole. It reads its flags once, so these races run in a process of their own.
"""

import os
import subprocess
import sys
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from scipy.signal import lfilter
from timing import race

import symgd as sg

WHOLE_LOOPS = (
    "--xla_cpu_multi_thread_eigen=false "
    "--xla_backend_extra_options=xla_cpu_small_while_loop_byte_threshold=16777216"
)
LOG_2PI = np.log(2 * np.pi)
GARCH = "e = r - mu; h = w + a*prev(e**2, 1) + b*prev(h, 1); -(log(2*pi*h) + e**2/h)/2"
KALMAN = """
T = [[f1, f2], [1, 0]]
a = prev(T @ (a + K*v), [0, 0])
P = prev(T @ (P - F*outer(K, K)) @ T.T + [[q, 0], [0, 0]], [[10, 0], [0, 10]])
v = y - mu - a[0]; F = P[0, 0] + h; K = P[:, 0]/F
-(log(2*pi*F) + v**2/F)/2
"""


def garch():
    _alone("garch")


def kalman():
    _alone("kalman")


def _alone(name):
    environment = os.environ | {"XLA_FLAGS": WHOLE_LOOPS}
    subprocess.run([sys.executable, __file__, name], env=environment, check=True)


def jitted(total, at, column, forward=False):
    """The value and the gradient as one array, from one call on data that is in place."""

    def both(x, values):
        if forward:
            gradient, value = jax.jacfwd(lambda x: (total(x, values),) * 2, has_aux=True)(x)
        else:
            value, gradient = jax.value_and_grad(total)(x, values)
        return jnp.append(value, gradient)

    compiled, values = jax.jit(both), jnp.asarray(column)
    return lambda: np.asarray(compiled(at, values))


def garch_in_one_scan(x, r, unroll):
    def step(state, today):
        square, h, total = state
        h, square = x[1] + x[2] * square + x[3] * h, (today - x[0]) ** 2
        return (square, h, total + jnp.log(h) + square / h), None

    return (jax.lax.scan(step, (1.0, 1.0, 0.0), r, unroll=unroll)[0][2] + len(r) * LOG_2PI) / 2


def garch_with_vectors(x, r):
    squares = (r - x[0]) ** 2
    news = x[1] + x[2] * jnp.append(1.0, squares[:-1])
    _, h = jax.lax.scan(lambda last, new: (new + x[3] * last,) * 2, 1.0, news, unroll=4)
    return jnp.sum(LOG_2PI + jnp.log(h) + squares / h) / 2


def race_garch():
    r, variance = np.random.default_rng(0).standard_normal(100_000), 1.0
    for day in range(len(r)):
        r[day] *= variance**0.5
        variance = 0.05 + 0.1 * r[day] ** 2 + 0.85 * variance
    at = np.array([0.03, 0.06, 0.08, 0.86])
    bound = sg.Likelihood(GARCH, "mu w a b", reduction="sum").bind({"r": r})
    peers = {
        "JAX, with h alone in the scan": jitted(garch_with_vectors, at, r),
        "in one scan": jitted(partial(garch_in_one_scan, unroll=4), at, r),
        "in forward mode": jitted(partial(garch_in_one_scan, unroll=1), at, r, forward=True),
    }
    title = "GARCH value and gradient, 100,000 rows"
    race(title, partial(bound.value_and_gradient, at), peers)


def kalman_in_scalars(x, y):
    """It uses the symmetry of P and the zeros of T, which the formula leaves to symgd."""
    mu, f1, f2, q, h = x

    def step(state, seen):
        now, last, variance, covariance, last_variance, total = state
        error, spread = seen - mu - now, variance + h
        gain, last_gain = variance / spread, covariance / spread
        now, last = now + gain * error, last + last_gain * error
        last_variance -= last_gain * covariance
        variance, covariance = variance - gain * variance, covariance - gain * covariance
        upper, lower = f1 * variance + f2 * covariance, f1 * covariance + f2 * last_variance
        total += jnp.log(spread) + error**2 / spread
        return (
            f1 * now + f2 * last,
            now,
            f1 * upper + f2 * lower + q,
            upper,
            variance,
            total,
        ), None

    return (jax.lax.scan(step, (0.0, 0.0, 10.0, 0.0, 10.0, 0.0), y)[0][-1] + len(y) * LOG_2PI) / 2


def race_kalman():
    shocks, noise = np.random.default_rng(0).standard_normal((2, 10_000))
    y, at = (
        6 + lfilter([1], [1, -1.4, 0.7], shocks) + 0.7 * noise,
        np.array([5.9, 1.3, -0.6, 1.1, 0.4]),
    )
    bound = sg.Likelihood(KALMAN, "mu f1 f2 q h", reduction="sum").bind({"y": y})
    peers = {
        "JAX, in scalars": jitted(kalman_in_scalars, at, y),
        "in forward mode": jitted(kalman_in_scalars, at, y, forward=True),
    }
    title = "Kalman filter value and gradient, two states, 10,000 rows"
    race(title, partial(bound.value_and_gradient, at), peers)


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    {"garch": race_garch, "kalman": race_kalman}[sys.argv[1]]()
