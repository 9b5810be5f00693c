"""The densities that may follow `~`. Each is defined in the notation itself."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from symgd.compiler.graph.build import load
from symgd.compiler.graph.node import Array, Node
from symgd.compiler.graph.walk import replace
from symgd.compiler.read.parser import parse
from symgd.compiler.read.scope import Scope
from symgd.compiler.read.tensor import Tensor
from symgd.compiler.read.text import TextReader


@dataclass(frozen=True)
class Domain:
    """A set of numbers. `outside` is a condition on x, which does not hold for NaN."""

    words: str
    outside: str
    bounds: tuple[float, float] = (-math.inf, math.inf)

    def excludes(self, x: Node) -> Node:
        """The condition that a number is outside."""
        return _read(self.outside, {"x": x})


def _read(text: str, values: dict[str, Node]) -> Node:
    body = TextReader(parse(text), Scope(), {}).read()
    assert isinstance(body, Tensor)
    return replace([body.node], {load(Array(name)): value for name, value in values.items()})[0]


_INFINITE = "abs(x) > 1.7976931348623157e308"
_NOT_A_COUNT = f"x < 0 or floor(x) < x or {_INFINITE}"
REAL = Domain("finite", _INFINITE)
POSITIVE = Domain("above 0 and finite", f"x <= 0 or {_INFINITE}", (0, math.inf))
NONNEGATIVE = Domain("0 or more, and finite", f"x < 0 or {_INFINITE}", (0, math.inf))
PROBABILITY = Domain("from 0 to 1", "x < 0 or x > 1", (0, 1))
COUNT = Domain("a whole number, 0 or more", _NOT_A_COUNT, (0, math.inf))


@dataclass(frozen=True)
class Density:
    """A logarithm of a density or a probability, as a formula in x and the named `operands`.

    Residuals are taken from `mean`. `unsigned` lists what may not be negative, where loggamma would
    be finite all the same.
    """

    operands: dict[str, Domain]
    support: Domain
    logarithm: str
    mean: str
    unsigned: tuple[str, ...] = ()

    def at(self, text: str, x: Node, operands: Sequence[Node]) -> Node:
        """A formula in x and the operands, at these values of them."""
        return _read(text, {"x": x, **dict(zip(self.operands, operands, strict=True))})

    def residual(self, x: Node, *operands: Node) -> Node:
        """How far x is from the mean."""
        return x - self.at(self.mean, x, operands)


DENSITIES = {
    "normal": Density(
        {"mean": REAL, "sd": POSITIVE},
        REAL,
        "-((x - mean)/sd)**2/2 - log(sd) - log(2*pi)/2",
        "mean",
    ),
    "lognormal": Density(
        {"mu": REAL, "sigma": POSITIVE},
        POSITIVE,
        "-((log(x) - mu)/sigma)**2/2 - log(sigma) - log(x) - log(2*pi)/2",
        "exp(mu + sigma**2/2)",
    ),
    "student_t": Density(
        {"nu": POSITIVE, "loc": REAL, "scale": POSITIVE},
        REAL,
        "loggamma(nu/2 + 1/2) - loggamma(nu/2) - log(pi*nu)/2 - log(scale)"
        " - (nu + 1)/2*log1p(((x - loc)/scale)**2/nu)",
        "loc",
    ),
    "exponential": Density({"rate": POSITIVE}, NONNEGATIVE, "log(rate) - rate*x", "1/rate"),
    "gamma": Density(
        {"shape": POSITIVE, "rate": POSITIVE},
        POSITIVE,
        "shape*log(rate) - loggamma(shape) + (shape - 1)*log(x) - rate*x",
        "shape/rate",
        ("shape",),
    ),
    "beta": Density(
        {"a": POSITIVE, "b": POSITIVE},
        Domain("above 0 and below 1", "x <= 0 or x >= 1"),
        "loggamma(a + b) - loggamma(a) - loggamma(b) + (a - 1)*log(x) + (b - 1)*log1p(-x)",
        "a/(a + b)",
        ("a", "b"),
    ),
    "weibull": Density(
        {"shape": POSITIVE, "scale": POSITIVE},
        POSITIVE,
        "u = shape*(log(x) - log(scale)); log(shape) - log(x) + u - exp(u)",
        "scale*gamma(1 + 1/shape)",
    ),
    "bernoulli": Density(
        {"p": PROBABILITY},
        Domain("0 or 1", "x < 0 or 0 < x < 1 or x > 1"),
        "x*log(p) + (1 - x)*log(1 - p)",
        "p",
    ),
    "binomial": Density(
        {"n": COUNT, "p": PROBABILITY},
        Domain("a whole number from 0 to the number of trials", f"{_NOT_A_COUNT} or x > n"),
        "loggamma(n + 1) - loggamma(x + 1) - loggamma(n - x + 1) + x*log(p) + (n - x)*log(1 - p)",
        "n*p",
        ("n - x",),
    ),
    "poisson": Density(
        {"mean": NONNEGATIVE}, COUNT, "x*log(mean) - mean - loggamma(x + 1)", "mean"
    ),
    "negative_binomial": Density(
        {"mean": NONNEGATIVE, "size": POSITIVE},
        COUNT,
        "loggamma(x + size) - loggamma(size) - loggamma(x + 1)"
        " + x*log(mean/(mean + size)) - size*log(1 + mean/size)",
        "mean",
    ),
}
