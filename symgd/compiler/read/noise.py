"""What `sigma=` and `cluster=` add to a loss: symbols whose values travel with the other data."""

import functools
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from symgd.compiler.graph.build import load
from symgd.compiler.graph.node import Array
from symgd.compiler.read.densities import POSITIVE
from symgd.compiler.read.formula import Formula, Statement
from symgd.compiler.read.relations import Requirement
from symgd.compiler.read.tensor import Tensor

SIGMA, CLUSTER = "sigma=", "cluster="  # as messages show them


class _WithNoise(Statement):
    def __init__(self, plain: Statement, names: tuple[str, ...]) -> None:
        vars(self).update(vars(plain), _lowered={})
        self.plain, self.names = plain, names

    def __reduce__(self) -> tuple[Any, ...]:
        return with_noise, (self.plain, self.names)

    def symbol_names(self) -> set[str]:
        return self.plain.symbol_names().union(self.names)

    def lower(
        self, ranks: Mapping[str, int] | None = None, complex_names: frozenset[str] = frozenset()
    ) -> Formula:
        key = frozenset((ranks or {}).items()), complex_names
        if key not in self._lowered:
            formula = self.plain.lower(ranks, complex_names)
            formula = replace(formula, data={**formula.data, **{n: Array(n) for n in self.names}})
            self._lowered[key] = _standardised(formula) if SIGMA in self.names else formula
        return self._lowered[key]


@functools.lru_cache(maxsize=64)
def with_noise(plain: Statement, names: tuple[str, ...]) -> Statement:
    """The statement with these further symbols. Residuals are divided by `SIGMA`."""
    return _WithNoise(plain, names)


def _standardised(formula: Formula) -> Formula:
    sigma = load(Array(SIGMA))
    positive = Requirement(
        sigma,
        POSITIVE.excludes(sigma),
        f"a standard deviation must be {POSITIVE.words}",
        "Correct it, or leave the row out.",
    )
    required = [*formula.demands.requirements, positive]
    demands = replace(formula.demands, requirements=required, residuals=list(formula.outputs))
    outputs = tuple(Tensor(residual.node / sigma, residual.axes) for residual in formula.outputs)
    return replace(formula, outputs=outputs, demands=demands)
