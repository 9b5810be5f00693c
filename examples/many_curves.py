"""Fit a dose-response curve to each of 2,000 compounds, in one call."""

import numpy as np

import symgd as sg

rng = np.random.default_rng(0)
dose = np.logspace(-2, 2, 12)
potency = 10 ** rng.uniform(-1, 1, 2000)
response = 100 * dose / (dose + potency[:, None]) + rng.normal(0, 2, (2000, 12))

hill = sg.LeastSquares("response - top/(1 + (ec50/dose)**slope)", "top ec50 slope")
# response has a leading axis of compounds, and dose is the same for all.
fits = hill.fit_many({"dose": dose, "response": response}, {"top": 100, "ec50": 1, "slope": 1})
print(fits.to_frame().head())

covered = np.mean(abs(fits.params["ec50"] - potency) < 2.26 * fits.stderr["ec50"])  # t, 9 degrees
print(f"{fits.converged.sum()} converged; 95% intervals hold the true EC50 for {covered:.1%}")
assert fits.converged.all() and 0.92 < covered < 0.98
