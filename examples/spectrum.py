"""Fit a line in a spectrum whose errors are known, and judge the fit by its χ²."""

import numpy as np

import symgd as sg

nm = np.linspace(650, 662, 80)
truth = 100 + 60 * np.exp(-(((nm - 656.3) / 0.8) ** 2) / 2)
error = np.sqrt(truth) / 2
flux = np.random.default_rng(0).normal(truth, error)

line = sg.LeastSquares("flux ~ base + a*exp(-((nm - centre)/w)**2/2)", "base a centre w")
fit = line.fit({"nm": nm, "flux": flux}, [100, 50, 656, 1], sigma=error)
print(fit.summary())
print("Area:", fit.estimate("a*w*sqrt(2*pi)"))
print("Width:", fit.confidence_intervals(method="profile")["w"])
fit.plot()[0].figure.savefig("spectrum.png")
