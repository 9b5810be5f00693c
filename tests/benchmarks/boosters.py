"""One round's gradients and curvatures for a booster."""

import jax
import numpy as np
from timing import race

from symgd.boosting import Objective

jax.config.update("jax_enable_x64", True)

FOCAL = "p = 1/(1 + exp(-s)); -y*(1 - p)**2*log(p) - (1 - y)*p**2*log(1 - p)"


def focal(s, y):
    """This spelling is twice as quick as one with `sigmoid`."""
    miss = jax.nn.softplus(z := (1 - 2 * y) * s)
    return jax.numpy.exp(2 * (z - miss)) * miss


def focal_objective(rows=10**6):
    rng, objective = np.random.default_rng(0), Objective(FOCAL)
    y, noise = (rng.random(rows) < 0.3).astype(float), rng.normal(size=rows)
    exact = jax.jit(jax.vmap(jax.value_and_grad(jax.grad(focal))))
    ones = np.ones(rows)

    def safe(s, y):
        """In NumPy, as XLA's maximum is several times slower."""
        slope, curvature = map(np.asarray, exact(s, y))
        return slope * (1 / max(curvature.max(), -curvature.min())), ones

    # Far on the wrong side the curvature is negative, and the greatest one stands in for it.
    for kind, spread, peer in [("exact", 0.3, exact), ("safe", 2, safe)]:
        s = spread * noise
        given = jax.device_put((s, y))
        peers = {"JAX": lambda peer=peer, given=given: jax.block_until_ready(peer(*given))}
        title = f"A booster's focal objective, {rows:,} rows, {kind} curvature"
        race(title, lambda s=s: objective(y, s), peers)
