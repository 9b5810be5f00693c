"""Fit a dose-response curve, and give its EC90 and its confidence band."""

import numpy as np

import symgd as sg

dose = np.repeat(np.logspace(-2, 2, 9), 3)
effect = 5 + 90 / (1 + (1.5 / dose) ** 1.2) + np.random.default_rng(0).normal(0, 5, 27)

hill = sg.LeastSquares("effect ~ low + (top - low)/(1 + (ec50/dose)**h)", "low top ec50 h")
fit = hill.fit({"dose": dose, "effect": effect}, [0, 100, 1, 1])
print(fit.summary())
print("EC90:", fit.estimate("ec50*9**(1/h)"))
fit.plot()[0].figure.savefig("dose_response.png")
