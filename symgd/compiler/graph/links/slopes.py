"""Both derivative rules of a closed node of links. Each gives more links."""

from collections.abc import Collection, Sequence
from typing import Any

from symgd.compiler.graph.build import (
    ROW,
    TRUE,
    axis,
    both,
    call,
    eq,
    extent,
    in_order,
    indicator,
    load,
    negate,
    sum_over,
    when,
)
from symgd.compiler.graph.linear import accumulate, plus, times, total
from symgd.compiler.graph.links.equations import (
    FOLLOWING,
    MAXIMUM,
    PREVIOUS,
    STEPS,
    SUM,
    SUM_FROM,
    SUM_UP_TO,
    Link,
    Links,
    filled,
    indices_of,
    keys_of,
    links_of,
    opened,
    picks,
    state_names,
)
from symgd.compiler.graph.links.knots import roots_of, tied, with_roots
from symgd.compiler.graph.node import ONE, ZERO, Node, const, make
from symgd.compiler.graph.walk import rewrite, substitute, topological

Tangent = dict[Node, Node]  # by entry of a parameter
_TRANSPOSED = {PREVIOUS: FOLLOWING, SUM_UP_TO: SUM_FROM, SUM: SUM}
_TRANSPOSED |= {after: before for before, after in _TRANSPOSED.items()} | {MAXIMUM: SUM}
_MOST_CARRIED = 12  # states times parameters: up to here, tangents cost less than adjoints


def tangents(node: Node, sweep: Any) -> list[Tangent]:
    """Forward mode: each link's tangent, at its own axes.

    It is a link whose term is the slope of the term: through the operands, and through the states.
    """
    links = opened(node, names := state_names(node))
    terms = [link.term for link in links.values()]
    direct = [
        _carried(tangent, link, links, sweep.level)
        for tangent, link in zip(sweep.extended(terms), links.values(), strict=True)
    ]
    entries = list(dict.fromkeys(entry for tangent in direct for entry in tangent))
    further = [_further_axes(entry, direct, links) for entry in entries]

    def symbols(name: str, indices: Sequence[Node]) -> Tangent:
        """One state's tangents, by the entry's number, so that sums do not take it for an entry."""
        wide = (links[name]._replace(axes=links[name].axes + axes) for axes in further)
        return {
            const(k): w.symbol(f"{name} {k}", (*indices, *further[k])) for k, w in enumerate(wide)
        }

    fed_back = sweep.in_symbols(terms, names, lambda s: symbols(s.attr.name, indices_of(s)))
    equations: Links = {}
    for (name, link), own, back in zip(links.items(), direct, fed_back, strict=True):
        for k, entry in enumerate(entries):
            slope = plus(own.get(entry, ZERO), back.get(const(k), ZERO))
            wide = link._replace(axes=link.axes + further[k])
            equations[f"{name} {k}"] = _linearised(wide, slope, node)
    equations = with_roots(equations, filled(roots_of(equations), picks(node, names)))
    roots = [root for name, link in links.items() for root in symbols(name, link.axes).values()]
    found = iter(tied(roots, equations))
    return [{entry: next(found) for entry in entries} for _ in names]


def _linearised(link: Link, term: Node, node: Node) -> Link:
    if link.kind == MAXIMUM:
        return link._replace(kind=SUM, term=times(_share_of_tie(node), term))
    return link._replace(term=term)


def _share_of_tie(node: Node) -> Node:
    """The slope of a group's maximum in each of its terms."""
    (link,) = opened(node, state_names(node)).values()
    is_tied = eq(link.term, make("linked", (node, *link.axes), 0))
    return when(is_tied, 1 / _alone(link._replace(kind=SUM, term=indicator(is_tied))))


def _alone(link: Link) -> Node:
    """The value of a link that needs no other."""
    return tied([link.symbol("#alone")], {"#alone": link})[0]


def _further_axes(entry: Node, direct: Sequence[Tangent], links: Links) -> tuple[Node, ...]:
    """The axes along which there are several tangents: the entry's, and those of directions."""
    pairs = zip(direct, links.values(), strict=True)
    found = (
        tangent[entry].axes.difference(link.axes) for tangent, link in pairs if entry in tangent
    )
    return in_order(entry.axes.union(*found) - {ROW})


def _carried(tangent: Tangent, link: Link, links: Links, level: int) -> Tangent:
    """A term's tangent, in entries that mean the same to all the rows and states that it reaches.

    An index that the group fixes, as in rate[subject], stays. Any other becomes a whole axis.
    """
    keys = [keys_of(each.groups) for each in links.values()]
    result: Tangent = {}
    for entry, value in tangent.items():
        moved = {
            axis(entry.attr.shape[position], level + position): (position, index)
            for position, index in enumerate(entry.args)
            if index.axes and not all(_is_fixed_by(index, own) for own in keys)
        }
        if moved:
            indices = {new: index for new, (_, index) in moved.items()}
            value = _placed(value, indices, entry.axes - {ROW, *link.axes})
            at = dict(enumerate(entry.args)) | {p: new for new, (p, _) in moved.items()}
            entry = load(entry.attr, *at.values())
        accumulate(result, entry, value)
    return result


def _is_fixed_by(index: Node, keys: Sequence[Node]) -> bool:
    parts = topological([index], keys.__contains__)
    return not any(part.op == "axis" for part in parts)


def _placed(value: Node, indices: dict[Node, Node], summed: frozenset[Node]) -> Node:
    """The array over the keys of `indices`, to which the value adds at each point of `summed`."""
    spare = {new: axis(extent(new), f"k#{position}") for position, new in enumerate(indices)}
    renaming: dict[Node, Node] = {}
    is_there = TRUE
    for new, index in indices.items():
        if index in summed and index not in renaming and extent(index) is extent(new):
            renaming[index] = spare[new]
        else:
            is_there = both(is_there, eq(spare[new], index))
    value = total(substitute(when(is_there, value), renaming), summed.difference(renaming))
    return substitute(value, {temporary: new for new, temporary in spare.items()})


def goes_forward(node: Node, sweep: Any) -> bool:
    """Whether a gradient should come from a closed node's tangents, and not from its adjoints."""
    if ROW in sweep.kept and not sweep.sums_rows_later:
        return True  # an adjoint mixes the rows, whose gradients are wanted apart
    if node.attr[1][0].kind not in STEPS:
        return False
    steps, entries = recurrences_in(sweep.active)
    keys = [keys_of(link.groups) for link in steps]
    is_fixed = (
        _is_fixed_by(index, own) for entry in entries for index in entry.args for own in keys
    )
    return len(steps) * len(entries) <= _MOST_CARRIED and all(is_fixed)


def recurrences_in(active: Collection[Node]) -> tuple[list[Link], list[Node]]:
    """The steps among the nodes that parameters move, and the entries that move them."""
    nodes = [node for node in active if node.op == "links" and node.attr[1][0].kind in STEPS]
    steps = [link for node in nodes for link in links_of(node)]
    return steps, [part for part in topological(nodes) if part.op == "load" and part in active]


def pull_back_entry(node: Node, adjoint: Node, sweep: Any) -> None:
    """Reverse mode, for an entry of a link."""
    links, *indices = node.args
    if goes_forward(links, sweep):
        for entry, slope in sweep.tangent_of(node).items():
            sweep.reach(entry, total(times(adjoint, slope), node.axes - entry.axes - sweep.kept))
        return
    at = dict(zip(links.attr[1][node.attr].axes, indices, strict=True))
    shares = sweep.adjoints.setdefault(links, {})
    accumulate(shares, const(node.attr), _placed(adjoint, at, node.axes - {ROW}))


def pull_back(node: Node, shares: dict[Node, Node], sweep: Any) -> None:
    """Reverse mode: the adjoints of the terms are the transposed links of those of the symbols."""
    inputs, names = dict(zip(node.attr[0], node.args, strict=True)), state_names(node)
    links = dict(zip(names, node.attr[1], strict=True))
    transposed = {
        f"{name}'": link._replace(kind=_TRANSPOSED[link.kind], term=shares.get(const(k), ZERO))
        for k, (name, link) in enumerate(opened(node, names).items())
    }
    root = ZERO
    for (name, back), link in zip(transposed.items(), links.values(), strict=True):
        weight = times(_weight(back, node, link), back.symbol(name))
        root = root + sum_over(times(weight, link.term), *link.axes)
    moving = [own.attr.name for own, arg in inputs.items() if arg in sweep.active]
    slopes = sweep.in_symbols(root, [*names, *moving])
    # An adjoint's own factors hold no name of this node, so they pass through unchanged.
    values = filled(rewrite(slopes.values(), inputs.get), picks(node, names))
    given = []
    for entry, value in zip(slopes, values, strict=True):
        if entry in inputs:
            given.append((inputs[entry], value))
            continue
        back = transposed[name := f"{entry.attr.name}'"]
        at = dict(zip(back.axes, rewrite(entry.args, inputs.get), strict=True))
        transposed[name] = back._replace(term=plus(back.term, _placed(value, at, entry.axes)))
    for (operand, _), share in zip(given, tied([v for _, v in given], transposed), strict=True):
        sweep.give(operand, total(share, {ROW} - operand.axes - sweep.kept))


def _weight(back: Link, node: Node, link: Link) -> Node:
    """What a term's adjoint is multiplied by. A group's last term is dead, even if it is NaN."""
    if link.kind == MAXIMUM:
        return _share_of_tie(node)
    if link.kind not in STEPS:
        return ONE
    return when(negate(call("first_row", _alone(Link(back.kind, (), back.groups, ONE)))), ONE)
