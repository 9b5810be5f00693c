"""Tie equations into a graph, each recurrence as one node, and take them out again."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import TypeVar

from symgd.compiler.graph.build import with_args
from symgd.compiler.graph.families.functions import is_routine
from symgd.compiler.graph.links.equations import (
    STEPS,
    Entry,
    Links,
    closed,
    filled,
    groupings_in,
    opened,
    picks,
)
from symgd.compiler.graph.node import Node
from symgd.compiler.graph.walk import dependents, topological
from symgd.errors import SymgdError

T = TypeVar("T")
Needs = Mapping[str, Sequence[str]]
_LONGEST_LOOP = 300  # instructions in the recurrences that share one loop
_HIDDEN_WORK = 12  # and those that cost nothing, as a step mostly waits for the one before


def tied(roots: Sequence[Node], links: Links, merged: bool = False) -> list[Node]:
    """The roots with closed nodes in place of the links' symbols.

    Parameters
    ----------
    merged : whether several recurrences may share a node, and so a loop, in which the processor
        overlaps their steps.
    """
    if not links:
        return list(roots)
    needs = {name: _symbols(link.roots, links) for name, link in links.items()}
    wanted = _symbols(roots, links)
    parts = _recurrences(wanted, needs)
    for part in parts:
        _refuse_sums_in_circles(part, links, needs)
    if merged:
        parts = _merged(parts, links, needs)
        read = {*wanted, *(n for part in parts for m in part for n in needs[m] if n not in part)}
        links = {name: link._replace(is_read=name in read) for name, link in links.items()}
    entries: dict[str, Entry] = {}
    for part in parts:
        own = {name: links[name] for name in part}
        entries |= picks(closed(with_roots(own, filled(roots_of(own), entries))), part)
    return filled(roots, entries)


def untied(roots: Sequence[Node]) -> tuple[list[Node], Links]:
    """The roots with a symbol in place of each link, and the links, each after those it needs."""
    links: Links = {}
    if not groupings_in(roots):
        return list(roots), links
    names, done = dict[Node, list[str]](), dict[Node, Node]()
    for node in topological(roots):
        if node.op == "linked":
            name = names[node.args[0]][node.attr]
            done[node] = links[name].symbol(name, [done[index] for index in node.args[1:]])
            continue
        done[node] = with_args(node, tuple(done[arg] for arg in node.args))
        if node.op == "links":
            names[node] = [f"#link {len(links) + k}" for k in range(len(node.attr[1]))]
            links |= opened(done[node], names[node])
    return [done[root] for root in roots], links


def through_links(roots: Sequence[Node], change: Callable[[list[Node]], list[Node]]) -> list[Node]:
    """Rewrite some roots, and the terms of their links with them."""
    roots, links = untied(roots)
    changed = change([*roots, *roots_of(links)])
    return tied(changed[: len(roots)], with_roots(links, changed[len(roots) :]))


def moving_names(links: Links, params: Collection[str]) -> set[str]:
    """The parameters, and the links that depend on them."""
    names, count = set(params), -1
    while count < len(names):
        count, varying = len(names), dependents(roots_of(links), names)
        names.update(name for name, link in links.items() if link.term in varying)
    return names


def roots_of(links: Links) -> list[Node]:
    """The nodes that some links hold."""
    return [root for link in links.values() for root in link.roots]


def with_roots(links: Links, roots: Iterable[Node]) -> Links:
    """The same links after a rewrite of those nodes."""
    new = iter(roots)
    return {name: link.with_roots(next(new), next(new), next(new)) for name, link in links.items()}


def _symbols(roots: Iterable[Node], names: Collection[str]) -> list[str]:
    loads = (node.attr.name for node in _parts(roots) if node.op == "load")
    return list(dict.fromkeys(name for name in loads if name in names))


def _parts(roots: Iterable[Node]) -> list[Node]:
    return topological(roots, lambda node: node.op == "links")


def _recurrences(wanted: Sequence[str], needs: Needs) -> list[list[str]]:
    """The strongly connected components, each after those that it needs, by Kosaraju's method."""
    finished = list(depth_first(wanted, needs, set()))
    users: dict[str, list[str]] = {name: [] for name in finished}
    for name in finished:
        for need in needs[name]:
            users[need].append(name)
    seen, place = set[str](), {name: position for position, name in enumerate(needs)}
    parts = [list(depth_first([name], users, seen)) for name in reversed(finished)]
    return [sorted(part, key=place.__getitem__) for part in reversed(parts) if part]


def depth_first(starts: Sequence[T], edges: Mapping[T, Sequence[T]], seen: set[T]) -> Iterator[T]:
    """All that can be reached and has not been seen, each after what it leads to."""
    stack = [(name, False) for name in reversed(starts)]
    while stack:
        name, is_finished = stack.pop()
        if is_finished:
            yield name
        elif name not in seen:
            seen.add(name)
            stack += [(name, True), *((other, False) for other in edges[name])]


def _refuse_sums_in_circles(part: Sequence[str], links: Links, needs: Needs) -> None:
    if len(part) == 1 and part[0] not in needs[part[0]]:
        return
    for link in (links[name] for name in part):
        if link.kind not in STEPS or _symbols([link.groups], part):
            what = "a key" if link.kind in STEPS else f"a {link.kind} over rows"
            raise SymgdError(
                f"A recurrence goes through {what}, so a row would need rows that come after it. "
                "Take that part out of what prev carries from row to row."
            )


def _merged(parts: list[list[str]], links: Links, needs: Needs) -> list[list[str]]:
    """Put each recurrence into the last loop of its direction, where that is possible and pays."""
    loops: list[list[str]] = []
    places: dict[str, int] = {}
    latest: dict[str, int] = {}
    for part in parts:
        kind = links[part[0]].kind
        ready = max((places[n] for name in part for n in needs[name] if n in places), default=0)
        if (
            latest.get(kind, -1) >= ready
            and kind in STEPS
            and _fits(loops[latest[kind]], part, links)
        ):
            loops[latest[kind]] += part
        else:
            latest[kind] = len(loops)
            loops.append(list(part))
        places |= dict.fromkeys(part, latest[kind])
    return loops


def _fits(loop: list[str], part: list[str], links: Links) -> bool:
    """Whether one loop would be short, and take little away from what is computed in vectors."""
    first, second, joint = (_work(names, links) for names in (loop, part, loop + part))
    return joint <= _LONGEST_LOOP and joint <= first + second + _HIDDEN_WORK


def _work(names: Sequence[str], links: Links) -> int:
    """About how many instructions a step takes."""
    _, body = closed({name: links[name] for name in names}).attr
    steps = [n for n in topological(link.term for link in body) if n.args and n.op != "load"]
    return sum(_HIDDEN_WORK + 1 if node.axes or is_routine(node) else 1 for node in steps)
