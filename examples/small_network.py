"""Train a network with one hidden layer, stated as a formula, to read handwritten digits."""

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import symgd as sg

pixels, digits = load_digits(return_X_y=True)
x, x_test, y, y_test = train_test_split(pixels / 16, digits, random_state=0)

network = sg.Loss(
    "scores = V @ tanh(W @ x + b) + c; logsumexp(scores) - scores[y]",
    params="W[32,p] b[32] V[10,32] c[10]",
)
fit = network.fit({"x": x, "y": y}, method=sg.Adam(lr=0.01), max_iter=40, tol=0)

accuracy = np.mean(fit.predict("scores", {"x": x_test}).argmax(axis=1) == y_test)
print(f"Loss {fit.history.loss[0]:.3f} -> {fit.loss:.3f}; held-out accuracy {accuracy:.1%}")
assert accuracy > 0.95
