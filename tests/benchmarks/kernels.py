"""Value and gradient over data."""

import jax
import jax.numpy as jnp
import numba
import numpy as np
import pandas as pd
from jax.scipy import special as jsp
from scipy.special import expit, gammaln
from sklearn._loss import HalfBinomialLoss
from sklearn.linear_model._linear_loss import LinearModelLoss
from timing import race
from workloads import LOGISTIC, PEAK, PEAK_START, classes, jax_call, peak, peak_data

import symgd as sg


def ours(loss, data, at):
    objective = loss.bind(data)
    return lambda: objective.value_and_gradient(at)


def jax_logistic(w, x, y):
    s = x @ w
    return jnp.mean(jnp.logaddexp(0, s) - y * s)


def logistic_row(rows, columns):
    data, w = classes(rows, columns)
    x, y = data["x"], data["y"]
    scikit, flat = LinearModelLoss(HalfBinomialLoss(), fit_intercept=False), x.ravel()

    def by_hand():
        s = x @ w
        return np.mean(np.maximum(s, 0) + np.log1p(np.exp(-abs(s))) - y * s), (
            expit(s) - y
        ) @ x / rows

    peers = {
        "JAX": jax_call(jax_logistic, w, x, y),
        "scikit-learn": lambda: scikit.loss_gradient(w, x, y, n_threads=2),
        "NumPy": by_hand,
    }
    # BLAS's threaded dot product is the quickest way to touch every entry once.
    race(
        f"Logistic, {rows:,}×{columns}",
        ours(LOGISTIC, data, w),
        peers,
        floor=lambda: flat @ flat,
    )


def logistic():
    for shape in [(10**6, 5), (10**6, 20), (200_000, 100), (10**4, 20), (20_000, 1000)]:
        logistic_row(*shape)


def layouts():
    data, w = classes(10**6, 20)
    for name, x in {
        "float32": data["x"].astype(np.float32),
        "Fortran-ordered": np.asfortranarray(data["x"]),
        "a DataFrame": pd.DataFrame({k: x.copy() for k, x in enumerate(data["x"].T)}, copy=False),
    }.items():
        peers = {"JAX": jax_call(jax_logistic, w, np.asarray(x), data["y"])}
        race(f"Logistic, 1,000,000×20, {name}", ours(LOGISTIC, {**data, "x": x}, w), peers)


def scores():
    data, w = classes(10**6, 20)
    x, signs = data["x"], 2 * data["y"] - 1
    counts = np.random.default_rng(1).poisson(np.exp(x @ w)).astype(float)
    constant = gammaln(counts + 1).mean()  # the peer is given this for nothing

    def negative_binomial(theta, x, y):
        s, r = x @ theta[:-1], theta[-1]
        total = jnp.logaddexp(s, jnp.log(r))
        return constant - jnp.mean(
            jsp.gammaln(y + r) - jsp.gammaln(r) + r * (jnp.log(r) - total) + y * (s - total)
        )

    cases = {
        "Poisson": (
            sg.Loss("s = dot(w, x); exp(s) - y*s", "w"),
            counts,
            lambda w, x, y: jnp.mean(jnp.exp(s := x @ w) - y * s),
        ),
        "Probit": (
            sg.Loss("-log(normal_cdf(y*dot(w, x)))", "w"),
            signs,
            lambda w, x, y: -jnp.mean(jsp.log_ndtr(y * (x @ w))),
        ),
        "Pseudo-Huber": (
            sg.Loss("sqrt(1 + (y - dot(w, x))**2) - 1", "w"),
            counts,
            lambda w, x, y: jnp.mean(jnp.sqrt(1 + (y - x @ w) ** 2) - 1),
        ),
        "Cauchy": (
            sg.Loss("log(1 + (y - dot(w, x))**2)", "w"),
            counts,
            lambda w, x, y: jnp.mean(jnp.log1p((y - x @ w) ** 2)),
        ),
        "Negative binomial": (
            sg.Likelihood(
                "m = exp(dot(w, x)); loggamma(y + r) - loggamma(r) - loggamma(y + 1)"
                " + r*log(r/(r + m)) + y*log(m/(r + m))",
                "w r",
            ),
            counts,
            negative_binomial,
        ),
    }
    for name, (loss, y, peer) in cases.items():
        at = np.append(w, 2.5) if name == "Negative binomial" else w
        race(
            f"{name}, 1,000,000×20",
            ours(loss, {"x": x, "y": y}, at),
            {"JAX": jax_call(peer, at, x, y)},
        )


def peak_in_blocks(p, t, y):
    """JAX is several times quicker when it scans blocks that stay in the cache."""
    of_block = jax.value_and_grad(lambda p, t, y: jnp.sum((y - peak(t, *p, exp=jnp.exp)) ** 2))

    def add(total, block):
        return total + jnp.hstack(of_block(p, *block)), None

    return jax.lax.scan(add, jnp.zeros(5), (t, y))[0] / t.size


@numba.njit(parallel=True, fastmath=True)
def peak_by_hand(p, t, y):
    a, m, s, c = p
    value = by_a = by_m = by_s = by_c = 0.0
    for k in numba.prange(len(t)):
        u = (t[k] - m) / s
        bell = np.exp(-u * u / 2)
        miss = a * bell + c - y[k]
        value += miss * miss
        by_a += miss * bell
        by_m += miss * bell * u
        by_s += miss * bell * u * u
        by_c += miss
    return np.array([value, 2 * by_a, 2 * a / s * by_m, 2 * a / s * by_s, 2 * by_c]) / len(t)


def gaussian():
    data = peak_data(2 * 10**6)
    t, y, scan = data["t"], data["y"], jax.jit(peak_in_blocks)
    blocks = jax.device_put((PEAK_START, t.reshape(-1, 4000), y.reshape(-1, 4000)))
    peers = {
        "JAX in blocks": lambda: np.asarray(scan(*blocks)),
        "a threaded numba loop": lambda: peak_by_hand(PEAK_START, t, y),
    }
    race("Gaussian peak, 2,000,000 rows", ours(PEAK, data, PEAK_START), peers)


def softmax():
    rng = np.random.default_rng(0)
    x, y, w = rng.random((60_000, 784)), rng.integers(0, 10, 60_000), rng.normal(0, 0.05, 7840)

    def peer(w, x, y):
        s = x @ w.reshape(10, 784).T
        return jnp.mean(jsp.logsumexp(s, axis=1) - jnp.take_along_axis(s, y[:, None], 1)[:, 0])

    loss = sg.Loss("s = W @ x; logsumexp(s) - s[y]", "W[k,p]")
    race(
        "Softmax, 60,000×784, 10 classes",
        ours(loss, {"x": x, "y": y}, w),
        {"JAX": jax_call(peer, w, x, y)},
    )


def descent():
    data, _ = classes(300, 3)
    steps, method = 10_000, sg.GD(lr=0.02)

    @jax.jit
    def scan(x, y):
        def step(w, _):
            value, gradient = jax.value_and_grad(jax_logistic)(w, x, y)
            return w - 0.02 * gradient, value

        return jax.lax.scan(step, jnp.zeros(3), length=steps)

    on_device = jax.device_put((data["x"], data["y"]))
    peers = {"`jax.lax.scan`": lambda: jax.block_until_ready(scan(*on_device))[0]}
    race(
        "10,000 steps of descent, 300×3",
        lambda: LOGISTIC.fit(data, method=method, max_iter=steps, tol=0).x,
        peers,
    )
