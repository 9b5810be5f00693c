"""Fit a logistic regression to generated points, from the textbook formula.

There are 300 points in two classes, centred at 0 and 1, with noise 0.5.
"""

import argparse

LOSS = "p = 1/(1 + exp(-dot(w, x))); -y*log(p) - (1 - y)*log(1 - p)"
_POINTS, _NOISE, _RATE, _STEPS = 300, 0.5, 1.0, 500
_SHOWN_STEPS = (0, 1, 2, 5, 10, 20, 50, 100, 200, _STEPS)


def configure(parser: argparse.ArgumentParser) -> None:
    """The command has no arguments."""


def run(options: argparse.Namespace) -> int:
    """Print the derived gradient, the falling loss and the accuracy."""
    import numpy as np

    import symgd as sg
    from symgd.compiler.pipeline import stabilised
    from symgd.compiler.targets.sympy.report import explain_derivatives

    labels = np.arange(_POINTS) % 2
    points = labels[:, None] + np.random.default_rng(0).normal(0, _NOISE, (_POINTS, 2))
    features = np.column_stack([points, np.ones(_POINTS)])
    loss = sg.Loss(LOSS, params="w")
    formula = loss.statement.lower()
    print(f"Logistic regression on {_POINTS} points. One row's loss, as typed:\n  {LOSS}\n")
    print(explain_derivatives(formula, stabilised(formula)[0]))
    print(f"\nGradient descent, with a learning rate of {_RATE:g}:", flush=True)
    fit = loss.fit({"x": features, "y": labels}, method=sg.GD(lr=_RATE), max_iter=_STEPS, tol=0)
    for step in _SHOWN_STEPS:
        print(f"  step {step:3}  loss {fit.history.loss[step]:.4f}")
    print(f"\nWeights:  {np.round(fit.x, 3)}")
    print(f"Accuracy: {np.mean((features @ fit.x > 0) == labels):.1%}")
    return 0
