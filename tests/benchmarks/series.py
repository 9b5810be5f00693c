"""What a branch to a series costs, beside the kernel of the same formula without one."""

from unittest import mock

import numpy as np
from timing import race

import symgd as sg
from symgd.compiler import stabilise

ROWS = 200_000
MODELS = {
    "Box–Cox": ("a*(x**{k} - 1)/{k}", 0.5),
    "Box–Cox, every row in the series": ("a*(x**{k} - 1)/{k}", 1e-3),
    "A gate's rate, rows on both sides": ("a*(x - {k})/(1 - exp({k} - x))", 1.5),
    "A sphere's form factor": ("a*(sin({k}*x) - {k}*x*cos({k}*x))/({k}*x)**3", 2.0),
}


def series_branch():
    rng = np.random.default_rng(0)
    data = {"x": rng.uniform(0.1, 5, ROWS), "y": rng.normal(size=ROWS)}

    def kernel(model, name, at):
        loss = sg.Loss(f"(y - {model.format(k=name)})**2", ["a", name]).bind(data)
        loss.value_and_gradient(at)
        return lambda: loss.value_and_gradient(at)

    for title, (model, k) in MODELS.items():
        at = np.array([1.2, k])
        with mock.patch.object(stabilise, "remove_singularities", lambda roots, *_: list(roots)):
            naive = kernel(model, "naive", at)  # another name, so that nothing cached is shared
        peers = {"the naive kernel": naive}
        race(f"{title}, {ROWS:,} rows", kernel(model, "k", at), peers, 1e-6, rounds=3)
