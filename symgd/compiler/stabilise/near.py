"""Branches to a second form of a node, taken only where its terms would cancel.

Everywhere else the node is computed as it was typed, so a second form can spoil no right answer
there. Both forms are the same function, so the switch between them is frozen.
"""

import functools
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from symgd.compiler.graph.build import TRUE, add_all, call, indicator, lt, ne, select, with_args
from symgd.compiler.graph.node import Node
from symgd.compiler.graph.walk import dependents, topological
from symgd.compiler.stabilise.constants import number
from symgd.compiler.stabilise.views import Terms, in_order, multiplicands, summands

GAIN = 16  # a second form is taken where its terms are this much smaller than those typed
# Later rules must find a sum's logarithm, and a product round it, in one piece.
_HOSTS = ("neg", "mul", "div", "pow", "log", "log1p")


class Near(NamedTuple):
    """A second form of a node, where to take it, and the identities that it rests on."""

    holds: Node
    value: Node
    identities: tuple[str, ...]


class Group(NamedTuple):
    """Some terms of a sum, and the second forms of their total, the best first."""

    terms: Terms
    forms: list[Near]


def branch(holds: Node, near: Node, typed: Node) -> Node:
    """Choose between two forms of one function."""
    return near if holds is TRUE else select(ne(call("frozen", indicator(holds)), 0), near, typed)


def is_better(size: Node, terms: Terms) -> Node:
    """Whether terms of this total size round less than those typed. NaN in either says no."""
    return lt(GAIN * size, add_all(number(abs(terms[t])) * call("abs", t) for t in in_order(terms)))


@dataclass
class Context:
    """What a node cannot tell by itself. Without `params`, every symbol counts as one."""

    roots: Sequence[Node]
    params: Collection[str] | None

    def varies(self, node: Node) -> bool:
        """Whether a node, even a new one, depends on the parameters."""
        return not self._varying.isdisjoint(topological([node], self._varying.__contains__))

    def is_shared(self, node: Node) -> bool:
        """Whether a node has more than one use."""
        return self._uses[node] > 1

    @functools.cached_property
    def _varying(self) -> set[Node]:
        names = {node.operation.symbol(node) or "" for node in topological(self.roots)}
        return dependents(self.roots, names if self.params is None else self.params)

    @functools.cached_property
    def _uses(self) -> Counter[Node]:
        return Counter(arg for node in topological(self.roots) for arg in node.args)


Finder = Callable[[Node, Context], list[Near]]


@dataclass(frozen=True)
class Search:
    """A phase that looks at whole sums and products, from the root down.

    Attributes
    ----------
    finders : each gives the second forms of a node, the best first. The first that has any wins.
    needs : operations of which a graph must hold one, if any are named.
    nested : whether to go on inside a node that has a second form.
    """

    identities: Sequence[str]
    finders: Sequence[Finder]
    needs: Collection[str] = ()
    nested: bool = True

    def run(
        self, roots: Sequence[Node], params: Collection[str] | None, used: dict[str, None]
    ) -> list[Node]:
        """Give each node its second forms, and enter their identities in `used`."""
        if self.needs and not any(node.op in self.needs for node in topological(roots)):
            return list(roots)
        found = self._forms(Context(roots, params))
        for forms in found.values():
            used.update((identity, None) for form in forms for identity in form.identities)
        return list(map(_Branching(found).rebuilt, roots)) if found else list(roots)

    def _forms(self, context: Context) -> dict[Node, list[Near]]:
        found, seen, stack = {}, set(context.roots), list(context.roots)
        while stack:
            node = stack.pop()
            if forms := next(filter(None, (find(node, context) for find in self.finders)), None):
                found[node] = forms
            if self.nested or not forms:
                parts = [part for part in _parts(node) if part not in seen]
                seen.update(parts)
                stack += parts
        return found


def _parts(node: Node) -> Collection[Node]:
    """What to look at next: whole terms or factors, and of a branch only what was typed."""
    for view in (summands(node), multiplicands(node).powers) if node.operation.rational else ():
        if node not in view:
            return view.keys()
    if node.op == "select" and any(arg.op == "frozen" for arg in node.args[0].args):
        return node.args[2:]
    return () if node.op == "frozen" else node.args


@dataclass
class _Branching:
    """Rebuilds a graph with its branches, each moved out of the products and logs round it."""

    forms: dict[Node, list[Near]]
    done: dict[Node, Node] = field(default_factory=dict)
    made: set[Node] = field(default_factory=set)

    def rebuilt(self, root: Node) -> Node:
        for node in topological([root], self.done.__contains__):
            if node not in self.done:
                self.done[node] = self._lifted(node, tuple(self.done[arg] for arg in node.args))
                self.done[node] = self._with_forms(self.done[node], self.forms.pop(node, []))
        return self.done[root]

    def _with_forms(self, node: Node, forms: list[Near]) -> Node:
        for form in reversed(forms):
            node = branch(self.rebuilt(form.holds), self.rebuilt(form.value), node)
            self.made.add(node)
        return node

    def _lifted(self, node: Node, args: tuple[Node, ...]) -> Node:
        """It recurses once for each form of one node."""
        branches = [arg for arg in args if arg in self.made and arg.op == "select"]
        if node.op not in _HOSTS or len(branches) != 1:
            return with_args(node, args)
        condition, *sides = branches[0].args
        near, typed = (tuple(side if a is branches[0] else a for a in args) for side in sides)
        result = select(condition, _in_lowest_terms(node, near), self._lifted(node, typed))
        self.made.add(result)
        return result


def _in_lowest_terms(node: Node, args: tuple[Node, ...]) -> Node:
    """A factor that is left above and below the line would make its own slopes cancel."""
    result = with_args(node, args)
    if node.op not in ("mul", "div"):
        return result
    first, second = (multiplicands(arg).powers.keys() for arg in args)
    return result if first.isdisjoint(second) else multiplicands(result).times()
