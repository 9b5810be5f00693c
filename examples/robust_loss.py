"""Calibrate a sensor that sometimes saturates, with a loss that outliers cannot pull off."""

import numpy as np

import symgd as sg

rng = np.random.default_rng(0)
load = np.linspace(0, 10, 200)
reading = 1 + 2 * load + rng.normal(0, 0.3, 200)
reading[rng.random(200) < 0.15] = 50
data = {"load": load, "reading": reading, "c": 1.0}  # residuals well over c count for little

plain = sg.LeastSquares("reading - zero - gain*load", "zero gain").fit(data)
cauchy = sg.Loss("r = reading - zero - gain*load; log(1 + (r/c)**2)", "zero gain")
robust = cauchy.fit(data, start=plain.params)

print("truth          zero = 1      gain = 2")
for name, fit in {"least squares": plain, "Cauchy": robust}.items():
    print(f"{name:14} zero = {fit.params['zero']:.3f}  gain = {fit.params['gain']:.3f}")
assert np.allclose(robust.x, [1, 2], atol=0.1)
