"""Logistic regression from the textbook formula, on unscaled data, with standard errors."""

import numpy as np
from sklearn.datasets import load_breast_cancer

import symgd as sg

features, benign = load_breast_cancer(return_X_y=True, as_frame=True)
features = features[["mean texture", "mean area", "mean smoothness"]]

model = sg.Likelihood("p = 1/(1 + exp(-(dot(w, x) + b))); y*log(p) + (1 - y)*log(1 - p)", "w b")
fit = model.fit({"x": features, "y": benign})
print(fit.summary())

accuracy = np.mean((fit.predict("p", {"x": features}) > 0.5) == benign)
print(f"Accuracy: {accuracy:.1%}")
assert accuracy > 0.9
