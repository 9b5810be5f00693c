"""Stochastic descent in small batches. JAX is handed symgd's shuffles, and so pays for none."""

import jax
import jax.numpy as jnp
import numpy as np
from timing import race

import symgd as sg
from symgd.solvers import descent
from symgd.solvers.primitives import structure

jax.config.update("jax_enable_x64", True)

BATCH, RATE = 32, 0.05


def shuffles(rows, epochs):
    """The rows of each batch, as a fit with the seed 0 takes them."""
    generator, order, orders = structure(descent.SETTINGS)(), list(range(rows)), []
    for _ in range(epochs):
        descent._shuffle(generator, order)
        orders.append(np.array(order))
    return np.reshape(orders, (-1, BATCH))


def race_epochs(title, loss, data, start, epochs, step):
    """JAX only steps. symgd also checks the data, and computes the loss after each epoch."""

    def train(params, data, batches):
        def on_rows(params, rows):
            return step(params, *(column[rows] for column in data)), None

        return jnp.hstack([param.ravel() for param in jax.lax.scan(on_rows, params, batches)[0]])

    columns = list(data.values())
    given = jax.device_put((list(start.values()), columns, shuffles(len(columns[0]), epochs)))
    jitted = jax.jit(train)

    def ours():
        method = sg.SGD(RATE, batch_size=BATCH)
        return loss.fit(data, start, method=method, max_iter=epochs, tol=0).x

    race(title, ours, {"JAX": lambda: np.asarray(jitted(*given))}, rounds=3)


def factorisation(rows=10**6, users=50_000, rank=16):
    rng = np.random.default_rng(0)
    start = {name: rng.normal(0, 0.3, (users, rank)) for name in "UV"}
    data = {name: rng.integers(0, users, rows) for name in "ui"} | {"r": rng.normal(size=rows)}

    def step(params, u, i, r):
        (U, V), (a, b) = params, (params[0][u], params[1][i])
        push = (2 * RATE / BATCH * (r - jnp.sum(a * b, axis=1)))[:, None]
        # Without the barrier, XLA copies a whole table so as to read it after it has changed.
        to_u, to_v = jax.lax.optimization_barrier((push * b, push * a))
        return [U.at[u].add(to_u), V.at[i].add(to_v)]

    loss = sg.Loss("(r - dot(U[u], V[i]))**2", f"U[{users},{rank}] V[{users},{rank}]")
    title = f"An epoch of SGD on `dot(U[u], V[i])`, {2 * users * rank:,} parameters, {rows:,} rows"
    race_epochs(title, loss, data, start, 1, step)


def deep_network(rows=1792, epochs=20):
    rng = np.random.default_rng(0)
    shapes = {"A": (64, 64), "a": 64, "B": (32, 64), "b": 32, "C": (10, 32), "c": 10}
    start = {name: rng.normal(0, 0.1, shape) for name, shape in shapes.items()}
    data = {"x": rng.random((rows, 64)), "y": rng.integers(0, 10, rows)}

    def mean(params, x, y):
        A, a, B, b, C, c = params
        s = jax.nn.relu(jax.nn.relu(x @ A.T + a) @ B.T + b) @ C.T + c
        return jnp.mean(jax.nn.logsumexp(s, axis=1) - jnp.take_along_axis(s, y[:, None], 1)[:, 0])

    def step(params, x, y):
        return [w - RATE * g for w, g in zip(params, jax.grad(mean)(params, x, y), strict=True)]

    loss = sg.Loss(
        "h = max(A @ x + a, 0); g = max(B @ h + b, 0); s = C @ g + c; logsumexp(s) - s[y]",
        "A[64,64] a[64] B[32,64] b[32] C[10,32] c[10]",
    )
    title = f"{epochs} epochs of SGD on a 64-64-32-10 network, {rows:,} rows"
    race_epochs(title, loss, data, start, epochs, step)
