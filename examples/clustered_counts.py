"""Fit counts from 40 clinics with cluster-robust errors, and test a term of the model."""

import numpy as np

import symgd as sg

rng = np.random.default_rng(0)
clinic, age, treated = np.arange(400) // 10, rng.uniform(2, 8, 400), rng.integers(0, 2, 400)
visits = rng.poisson(np.exp(0.2 * age - 0.3 * treated + rng.normal(0, 0.2, 40)[clinic]))
data = {"clinic": clinic, "age": age, "treated": treated, "visits": visits}

model = sg.Likelihood("visits ~ poisson(exp(a + b*age + c*treated))", "a b c")
fit = model.fit(data, cluster="clinic")
print(fit.summary())
print("Rate ratio:", fit.estimate("exp(c)"))
print(sg.compare(model.fit(data, cluster="clinic", fixed={"c": 0}), fit))
fit.plot()[0].figure.savefig("clustered_counts.png")
