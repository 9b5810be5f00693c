"""Random problems whose minima are known, or known not to exist.

The loss is a sum of terms of one variable z each, and z is an invertible linear map of the
parameters in their own units and offsets. So a point is a minimum just if each z is at one of its
term's. Run this file with a count of problems for a tally of the verdicts.
"""

import collections
import sys
import warnings
from dataclasses import dataclass

import numpy as np

import symgd as sg

# Each term's formula, and its minima. Those without one fall for ever, or have only an inflection.
TERMS = {
    "bowl": ("z^2", [0]),
    "wells": ("(z^2 - 1)^2", [-1, 1]),
    "cone": ("sqrt(1 + z^2)", [0]),
    "poisson": ("exp(z) - z", [0]),
    "dip": ("-exp(-z^2)", [0]),
    "quartic": ("z^4", [0]),
    "decay": ("exp(-z)", []),
    "separated": ("log(1 + exp(z)) - z", []),
    "tail": ("1/(1 + z^2)", []),
    "inflection": ("z^3/(1 + z^2)", []),
}
WITH_MINIMUM = [name for name, (_, minima) in TERMS.items() if minima]
WITHOUT = [name for name in TERMS if name not in WITH_MINIMUM]
_BRANCHES = " else ".join(f"({text}) if kind == {k}" for k, (text, _) in enumerate(TERMS.values()))
LOSS = sg.Loss(f"z = (w[i] - oi)/ui + mix*(w[j] - oj)/uj; base + height*({_BRANCHES} else 0)", "w")
METHODS = ("auto", "auto", "newton", "lbfgs")
NEAR = {"quartic": 0.05}  # of z to a minimum; the flat floor of z⁴ is lost in rounding sooner
_NEAR = 1e-3


@dataclass
class Planted:
    """Term k has the variable z[k]. Parameters beyond the last term are idle."""

    terms: list[str]
    data: dict
    start: np.ndarray
    bounds: tuple[np.ndarray, np.ndarray]
    floors: np.ndarray  # each z's lower bound
    method: str

    @property
    def has_minimum(self):
        return all(map(len, map(self.minima, range(len(self.terms)))))

    def minima(self, k):
        """A bound is one too where the term rises from it. It is at 0, or at 1/2."""
        name, floor = self.terms[k], self.floors[k]
        falls = name in ("wells", "decay", "separated", "tail")
        inner = [z for z in TERMS[name][1] if z >= floor]
        return inner + [floor] * bool(floor > -np.inf and not falls)

    def is_minimum(self, w):
        d = self.data
        z = (w[d["i"]] - d["oi"]) / d["ui"] + d["mix"] * (w[d["j"]] - d["oj"]) / d["uj"]
        return all(
            any(abs(z[k] - least) <= NEAR.get(name, _NEAR) for least in self.minima(k))
            for k, name in enumerate(self.terms)
        )

    def fit(self):
        with warnings.catch_warnings(action="ignore", category=sg.ConvergenceWarning):
            return LOSS.fit(self.data, self.start, bounds={"w": self.bounds}, method=self.method)


def plant(seed):
    """One in 25 has over 1,000 parameters, and about two in five have no minimum."""
    rng = np.random.default_rng(seed)
    large = seed % 25 == 24
    count = rng.integers(1001, 1200) if large else rng.choice([1, 2, 3, 5, 12])
    size = count + rng.choice([0, 0, 1, 3])
    terms = list(rng.choice(WITH_MINIMUM[:4] if large else WITH_MINIMUM, count))
    if rng.random() < 0.4:
        terms[rng.integers(count)] = rng.choice(WITHOUT)
    units = 10 ** (rng.uniform(-6, 6, size) * rng.integers(2))
    offsets = units * rng.normal(size=size) * rng.choice([0, 1, 1e3])
    bounded = (rng.random(count) < 0.3) & (rng.random() < 0.4)
    floors = np.where(bounded, rng.choice([0, 0.5], count), -np.inf)
    i = np.arange(count)
    j = (rng.random(count) * i).astype(int)
    mix = rng.uniform(-0.9, 0.9, count) * (i > 0) * ~bounded * rng.integers(2)
    height = 10 ** rng.uniform(-6, 6)
    data = {"i": i, "j": j, "mix": mix, "kind": [list(TERMS).index(name) for name in terms]}
    data |= {"ui": units[i], "uj": units[j], "oi": offsets[i], "oj": offsets[j]}
    data |= {"height": height * 10 ** rng.uniform(-1, 1, count)}
    data |= {"base": np.full(count, height * rng.choice([0, 1, -100]))}
    lower = offsets + units * np.r_[floors, np.full(size - count, -np.inf)]
    # A start of no spread is on the maxima and the inflections, and a wide one is on plateaus.
    start = offsets + units * rng.normal(size=size) * rng.choice([0, 1, 1, 2 if large else 8])
    bounds = lower, np.full(size, np.inf)
    return Planted(terms, data, np.maximum(start, lower), bounds, floors, rng.choice(METHODS))


def outcome(seed):
    """A fit that denies the minimum it is at has "missed" it; one that ends short is "lost"."""
    problem = plant(seed)
    fit = problem.fit()
    if problem.is_minimum(fit.x):
        return "found" if fit.converged else "missed"
    if fit.converged:
        return "false"
    return "lost" if problem.has_minimum else "declined"


if __name__ == "__main__":
    print(collections.Counter(map(outcome, range(int(sys.argv[1])))))
