"""Weibull lifetimes from a test that ended before every part had failed, with standard errors."""

import numpy as np

import symgd as sg

rng = np.random.default_rng(0)
hot = rng.integers(0, 2, 400)
lifetime = 900 * np.exp(-0.5 * hot) * rng.weibull(1.8, 400)
data = {"t": np.minimum(lifetime, 800), "failed": lifetime < 800, "hot": hot}

# A part that failed gives its density; one that did not, its chance of lasting so long.
model = sg.Likelihood(
    """
    scale = life*exp(effect*hot)
    survival = exp(-(t/scale)**shape)
    density = shape/scale * (t/scale)**(shape - 1) * survival
    log(density) if failed == 1 else log(survival)
    """,
    params="life shape effect",
)
fit = model.fit(data, {"life": 500, "shape": 1}, bounds={"life": (0, None), "shape": (0, None)})
print(fit.summary())

for name, truth in {"life": 900, "shape": 1.8, "effect": -0.5}.items():
    assert abs(fit.params[name] - truth) < 3 * fit.stderr[name]
