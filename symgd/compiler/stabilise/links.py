"""Stable forms where rows see other rows.

The other rules take each link for a symbol, since what holds on one row says nothing of the next.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

from symgd.compiler.graph.build import call, load
from symgd.compiler.graph.links import equations
from symgd.compiler.graph.links.equations import Entry, Link, Links, filled
from symgd.compiler.graph.links.knots import moving_names, roots_of, tied, untied, with_roots
from symgd.compiler.graph.node import Node
from symgd.compiler.graph.walk import substitute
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
    sums: dict[str, Entry] = {}
    for name, link in given.items():
        link = links[name] = link.with_roots(*filled(link.roots, sums))
        if link.kind in _GREATEST:
            sums[name] = _sum(name, link, links, used)
    moving = None if params is None else moving_names(links, params)
    result = rewrite([*filled(roots, sums), *roots_of(links)], moving)
    return tied(result[: len(roots)], with_roots(links, result[len(roots) :]))


def _sum(name: str, link: Link, links: Links, used: dict[str, None]) -> Entry:
    """A sum with its sign known, and with the largest exponent of its terms taken out."""
    value = _signed(link.symbol(name), link.term)
    if steepness(link.term) == STEEP:
        part, used[_IDENTITY] = summand(link.term), None
        largest = link._replace(kind=_GREATEST[link.kind], term=call("frozen", counted(part)))
        links[f"{name} shift"], shift = largest, shift_of(largest.symbol(f"{name} shift"))
        links[name] = link._replace(term=shifted(part, shift))
        if link.groups.attr:
            links[name] = links[name]._replace(shift=shift)
        value = call("exp", shift) * value
    return lambda indices: substitute(value, dict(zip(link.axes, indices, strict=True)))


def _signed(symbol: Node, term: Node) -> Node:
    """Every sum has at least one term."""
    sign = "positive" if is_positive(term) else "nonnegative" * is_nonnegative(term)
    return load(replace(symbol.attr, sign=sign), *symbol.args)
