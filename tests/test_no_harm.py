"""No rewrite makes a right answer wrong: random formulas, typed and stabilised, against mpmath."""

import random

import numpy as np
import precise
import pytest
from interpreted import derivatives

FORMS = (
    "exp(A)|exp(-A)|log(A)|log(1 + A)|log(1 - A)|1 - A|1 + A|A - 1|1/A|sqrt(A)|A**2|A**3|A**1.5|"
    "tanh(A)|erf(A)|erfc(A)|cosh(A)|sinh(A)|sin(A)|cos(A)|gamma(1 + A**2)|1/(1 + exp(A))|A + B|"
    "A - B|A*B|A/B|(1 + A)**B|A*exp(B)|A*log(B)|A/(A + B)|A/(A + exp(B))|exp(A) + exp(B)|"
    "exp(A) - exp(B)|log(exp(A) + exp(B)) - A|exp(A)/(exp(A) + exp(B) + exp(z))|sqrt(A**2 + B**2)|"
    "sqrt(A**2 + B) - A|log(A + B) - log(A)|(A + B)**2 - A**2|1/A - 1/(A + B)|(exp(A*B) - 1)/B|"
    "loggamma(A + B) - loggamma(A)|(1 + A/B)**B|Piecewise((A, x > 0.5), (B, True))|Max(A, 0.25)|"
    "A - sin(A)|A*log(A/B) - A + B|B*tanh(A/B)|sin(A)/A|cos(sqrt(A**2 + B**2))"
)
LEAVES = ("x", "y", "z", "x", "y", "z", "2", "0.75")
COORDINATES = (0, 0, 1, -1, 0.7, -0.4, 1.6, -2.3, 3.1, 1e-3, -1e-6, 1e-9, 17.5, -26, 150, 1e6)
RIGHT, WRONG = 1e-13, (1e-9, 1e-8, 1e-6)  # of the value, the gradient and the Hessian
NOISE = 1e-50  # what mpmath's central differences leave of an exact 0


def formula(rng, depth):
    if not depth:
        return rng.choice(LEAVES)
    a, b = formula(rng, depth - 1), formula(rng, rng.randrange(depth))
    return rng.choice(FORMS.split("|")).replace("A", f"({a})").replace("B", f"({b})")


def exact_or_none(text, at):
    """None where mpmath finds a pole or a complex number."""
    try:
        return precise.of_text(text, at)
    except (ArithmeticError, TypeError, ValueError):
        return None


def harm(text, at):
    """For each order that is right as typed, the stabilised error over the error allowed."""
    typed = derivatives(text, at, as_typed=True)
    ordinary = all(np.all(np.abs(part) < 1e100) for part in typed)
    exact = exact_or_none(text, at) if ordinary else None
    if exact is None:
        return []
    found, sizes = derivatives(text, at), [np.max(np.abs(part)) for part in exact]
    # An order that nearly vanishes is held to the rounding of its neighbours.
    floors = 1e-14 * sizes[1] * max(map(abs, at.values())), 1e-14 * sizes[2], 1e-14 * sizes[1]
    ratios = []
    for k, size in enumerate(sizes):
        if np.max(np.abs(typed[k] - exact[k])) > RIGHT * size + NOISE:
            break
        allowed = WRONG[k] * size + floors[k] + NOISE
        ratios.append(np.max(np.abs(found[k] - exact[k])) / allowed)
    return ratios


def sample(seed, count):
    rng = random.Random(seed)
    for _ in range(count):
        text = formula(rng, rng.choice((2, 3)))
        text = f"log({text})" if rng.random() < 0.3 else text
        yield text, {name: float(rng.choice(COORDINATES)) for name in "xyz"}


@pytest.mark.parametrize("seed", range(2))
def test_what_is_right_as_typed_stays_right(seed):
    results = [(harm(text, at), text, at) for text, at in sample(seed, 100)]
    assert [result for result in results if not all(ratio < 1 for ratio in result[0])] == []
    assert sum(len(ratios) == 3 for ratios, _, _ in results) > 15
