"""What the distribution of a random effect asks of the parameters and of the data."""

from symgd.compiler.graph.algebra import factors
from symgd.compiler.graph.node import HALF, Node
from symgd.compiler.graph.walk import topological
from symgd.compiler.read.cholesky import shared_factors
from symgd.compiler.read.densities import NONNEGATIVE, REAL, Domain
from symgd.compiler.read.effects import Effects, standard_name
from symgd.compiler.read.relations import Demands
from symgd.errors import SymgdError

_CORRELATION = Domain("from -1 to 1", "abs(x) > 1", (-1, 1))


def note_effects(effects: Effects, demands: Demands) -> None:
    """Bound the parameters that stand bare as spreads or as correlations, and check the data."""
    for name in set(effects.names).intersection(demands.params):
        raise SymgdError(
            f"{name!r} is a random effect, which is integrated out. Take it out of the parameters; "
            "its estimates are in fit.effects."
        )
    demands.standard.update(map(standard_name, effects.names))
    for value in effects.mean:
        _require(value, REAL, f"the mean of {effects.title}", demands)
    if effects.covariance:
        _note_covariance(effects, demands)
    else:
        spread = effects.root[0][0]
        _require(spread, NONNEGATIVE, f"the sd of {effects.title}", demands)
        _note_spread(spread, [], demands)
        for factor in _parameters(list(shared_factors(spread)), demands):
            demands.spreads.setdefault(factor, [])  # as in ratio*sigma, if the user bounds it at 0
        if spread.op == "pow" and spread.args[1] is HALF:
            demands.bound(spread.args[0], NONNEGATIVE)


def _require(value: Node, domain: Domain, role: str, demands: Demands) -> None:
    if not demands.is_fitted(value):
        demands.require(value, domain.excludes(value), domain, role)


def _parameters(roots: list[Node], demands: Demands) -> list[Node]:
    return [n for n in topological(roots) if n.op == "load" and n.attr.name in demands.params]


def _note_spread(spread: Node, partners: list[Node], demands: Demands) -> None:
    if spread in _parameters([spread], demands):
        demands.bound(spread, NONNEGATIVE)
        demands.spreads.setdefault(spread, []).extend(partners)


def _note_covariance(effects: Effects, demands: Demands) -> None:
    """A spread is a factor of the root's diagonal whose sign another parameter can make up for."""
    below = [entry for k, row in enumerate(effects.covariance) for entry in row[:k]]
    spreads = [base for row in effects.root for base in shared_factors(row[-1])]
    for spread in spreads:
        holding = [entry for entry in below if spread in topological([entry])]
        partners = [[p for p in _parameters([e], demands) if p not in spreads] for e in holding]
        if all(partners):
            _note_spread(spread, [p for some in partners for p in some], demands)
    variances = [row[k] for k, row in enumerate(effects.covariance)]
    for i, row in enumerate(effects.covariance):
        _require(variances[i], NONNEGATIVE, f"a variance of {effects.title}", demands)
        demands.bound(variances[i], NONNEGATIVE)
        for entry, other in zip(row[:i], variances, strict=False):
            left = factors(entry**2 / (variances[i] * other))
            if list(left.values()) == [2]:
                demands.bound(next(iter(left)), _CORRELATION)
