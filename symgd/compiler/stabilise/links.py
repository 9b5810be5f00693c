"""Stable forms where rows see other rows.

The other rules take each link for a symbol, since what holds on one row says nothing of the next.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

from symgd.compiler.graph.build import call, load
from symgd.compiler.graph.links import equations
from symgd.compiler.graph.links.equations import Entry, Links, filled
from symgd.compiler.graph.links.knots import moving_names, roots_of, tied, untied, with_roots
from symgd.compiler.graph.node import ZERO, Node
from symgd.compiler.stabilise.log_space import (
    STEEP,
    counted,
    shift_of,
    shifted,
    steepness,
    summand,
)
from symgd.compiler.stabilise.signs import is_nonnegative, is_positive

Rewrite = Callable[[Sequence[Node], Collection[str] | None], list[Node]]
_GREATEST = {equations.SUM: equations.MAXIMUM, equations.SUM_UP_TO: equations.MAXIMUM_UP_TO}
_IDENTITY = "over rows, sum(w*exp(u)) = exp(m)*sum(w*exp(u - m)), with m = max(u)"


def across_rows(
    roots: Sequence[Node], params: Collection[str] | None, rewrite: Rewrite, used: dict[str, None]
) -> list[Node]:
    """Apply the rewrites to the roots and to the terms of their links."""
    roots, given = untied(roots)
    links: Links = {}
    sums, shifts = dict[str, Entry](), dict[str, Entry]()
    for name, link in given.items():
        link = links[name] = link.with_roots(*filled(link.roots, sums))
        if link.kind not in _GREATEST:
            continue
        value = _signed(link.symbol(name), link.term)
        if steepness(link.term) == STEEP:
            # As a symbol, the shift does not tell the rules that a quotient is in range already.
            shifts[f"{name} shift"] = link.entries(_take_out_largest(name, links))
            value, used[_IDENTITY] = call("exp", link.symbol(f"{name} shift")) * value, None
        sums[name] = link.entries(value)
    moving = None if params is None else moving_names(links, params)
    result = filled(rewrite([*filled(roots, sums), *roots_of(links)], moving), shifts)
    return tied(result[: len(roots)], with_roots(links, result[len(roots) :]))


def _take_out_largest(name: str, links: Links) -> Node:
    """Shift the exponents of a sum's terms by the largest, which is returned."""
    link = links[name]
    part = summand(link.term)
    largest = link._replace(kind=_GREATEST[link.kind], term=call("frozen", counted(part)))
    links[f"{name} largest"], shift = largest, shift_of(largest.symbol(f"{name} largest"))
    links[name] = link._replace(
        term=shifted(part, shift), shift=shift if link.groups.attr else ZERO
    )
    return shift


def _signed(symbol: Node, term: Node) -> Node:
    """Every sum has at least one term."""
    sign = "positive" if is_positive(term) else "nonnegative" * is_nonnegative(term)
    return load(replace(symbol.attr, sign=sign), *symbol.args)
