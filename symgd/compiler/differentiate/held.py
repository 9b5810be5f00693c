"""What the data makes constant has slope 0, even where the chain rule would give 0 times infinity.

A zero dose holds b*log(x) at minus infinity, and t = 0 holds k*t at 0, whatever b and k are. Each
such part is wrapped in a `held` node, whose derivative is guarded off just there.
"""

import math
from collections.abc import Collection, Sequence
from functools import reduce
from typing import NamedTuple

from symgd.compiler.differentiate.partials import active_nodes
from symgd.compiler.graph.algebra import terms
from symgd.compiler.graph.build import (
    FALSE,
    ROW,
    TRUE,
    anywhere,
    both,
    call,
    either,
    eq,
    indicator,
    load,
    negate,
    select,
    with_args,
)
from symgd.compiler.graph.families.reductions import Reduction
from symgd.compiler.graph.links.equations import Links, groupings_in
from symgd.compiler.graph.links.knots import (
    moving_names,
    roots_of,
    through_links,
    tied,
    untied,
    with_roots,
)
from symgd.compiler.graph.node import ZERO, Array, Node, const, is_integer
from symgd.compiler.graph.operations import INTEGER, REAL
from symgd.compiler.graph.walk import arrays_in, dependents, rewrite, topological

# What lies between a node and the result: only arithmetic, which infinity passes through; a
# function that may be finite at infinity; or one whose slope may also be infinite.
_ARITHMETIC, _SATURATING, _STEEP = range(3)
_FLAG = " moves"  # ends the name of the link that is 0 where another is held at 0


class Held(NamedTuple):
    """Where the data keeps a node from moving with the parameters: at all, at 0, at infinity."""

    still: Node
    zero: Node
    infinite: Node


_FREE = Held(FALSE, FALSE, FALSE)


def with_held(roots: Sequence[Node], names: Collection[str], products: bool = True) -> list[Node]:
    """The roots, with each part marked that data may hold constant in the named symbols.

    Without `products`, matrix products of data and parameters are left whole, and what
    multiplies one is taken to be finite.
    """
    keys = (key for groups in groupings_in(roots) for key in groups.args)
    if groupings_in(keys):  # untying would rename the columns that the runtime has numbered
        return _marked(roots, names, _Analysis(roots, names, products))
    roots, links = untied(roots)
    every, names = [*roots, *roots_of(links)], moving_names(links, names)
    analysis, flags = _with_flags(every, names, products, links)
    marked = _marked(every, names, analysis)
    return tied(marked[: len(roots)], with_roots(links, marked[len(roots) :]) | flags)


def _with_flags(
    roots: Sequence[Node], names: Collection[str], products: bool, links: Links
) -> tuple["_Analysis", Links]:
    """A link is held at 0 where all that reaches it is. A further link counts what is not."""
    flagged = [name for name in links if name in names]
    while True:
        analysis = _Analysis(roots, names, products, flagged)
        zeros = {name: analysis.of(links[name].term).zero for name in flagged}
        if FALSE not in zeros.values():
            break
        flagged = [name for name in flagged if zeros[name] is not FALSE]
    return analysis, {
        name + _FLAG: links[name]._replace(term=indicator(negate(zero)), shift=ZERO)
        for name, zero in zeros.items()
    }


def _marked(roots: Sequence[Node], names: Collection[str], analysis: "_Analysis") -> list[Node]:
    active = set(active_nodes(roots, names))
    order = topological(roots, lambda node: node not in active)
    above = _levels(order)
    guards = {node: analysis.guard(node, above[node], active) for node in order}
    outermost = {a for n in order if n in active for a in n.args if guards[a] is not guards[n]}
    done: dict[Node, Node] = {}
    for node in order:
        done[node] = node
        if node in active:
            rebuilt = with_args(node, tuple(done[arg] for arg in node.args))
            done[node] = select(analysis.indeterminate(node), math.nan, rebuilt)
        if node in outermost and guards[node] is not FALSE:
            done[node] = call("held", done[node], guards[node])
    return [done[root] for root in roots]


def unmarked(roots: Sequence[Node]) -> list[Node]:
    """Derivatives without the marks, which have by then done their work."""
    return through_links(
        roots, lambda nodes: rewrite(nodes, lambda n: n.args[0] if n.op == "held" else None)
    )


def _levels(order: list[Node]) -> dict[Node, int]:
    """For each node, the worst that lies between it and the result."""
    above = dict.fromkeys(order, _ARITHMETIC)
    for node in reversed(order):
        for position, arg in enumerate(node.args):
            above[arg] = max(above.get(arg, _ARITHMETIC), above[node], _level(node, position))
    return above


def _level(node: Node, position: int) -> int:
    operation = node.operation
    if node.op in ("mul", "neg", "abs") or operation.additive or (node.op, position) == ("div", 0):
        return _ARITHMETIC
    if not operation.is_finite(node):
        return _STEEP
    return _ARITHMETIC if _is_whole_power(node) else _SATURATING


class _Analysis:
    def __init__(
        self,
        roots: Sequence[Node],
        names: Collection[str],
        products: bool,
        flagged: Collection[str] = (),
    ) -> None:
        self.flagged = flagged
        self.products, self.moving = products, dependents(roots, names)
        self.given = dependents(roots, arrays_in(roots).keys() - set(names))
        self.known: dict[Node, Held] = {}

    def guard(self, node: Node, level: int, active: Collection[Node]) -> Node:
        """Where one operand cuts another off from the result, and that could spoil a slope."""
        if node.op == "load" and node.attr.name in self.flagged and level == _STEEP:
            return self.of(node).still
        if node not in active or not _is_entrywise(node):
            return FALSE
        vanished = FALSE
        if node.op == "pow" and node.args[1] in active:  # its own slope is then 0*log(infinity)
            vanished = both(self.of(node.args[0]).infinite, eq(node, 0))
        if level == _ARITHMETIC:
            return vanished
        movers = [arg for arg in node.args if arg in active]
        parts = [_FREE if movers == [arg] else self.of(arg) for arg in node.args]
        held = self._absorbed(node, parts) if len(parts) > 1 else _FREE
        return held.still if level == _STEEP else either(held.infinite, vanished)

    def indeterminate(self, node: Node) -> Node:
        """Where a power is 1 only by convention, as (1 + a/n)**n is for an infinite n."""
        if node.op != "pow" or node.args[0] not in self.moving:
            return FALSE
        base, exponent = map(self.of, node.args)
        return both(both(base.still, eq(node.args[0], 1)), exponent.infinite)

    def of(self, root: Node) -> Held:
        for node in topological([root], self.known.__contains__):
            if node not in self.known:
                for group in (self.moving, self.given):  # a textbook form has nodes of its own
                    if not group.isdisjoint(node.args):
                        group.add(node)
                self.known[node] = self._derived(node)
        return self.known[root]

    def _derived(self, node: Node) -> Held:
        if node.type not in (REAL, INTEGER):
            return _FREE if node in self.moving else Held(TRUE, FALSE, FALSE)
        if node not in self.moving:
            is_known = node in self.given or node.op == "const"
            return _by_value(node, TRUE) if is_known else Held(TRUE, FALSE, FALSE)
        if node.op == "load" and node.attr.name in self.flagged:
            flag = Array(node.attr.name + _FLAG, node.attr.shape, by_row=node.attr.by_row)
            return _at(eq(load(flag, *node.args), 0), FALSE)
        parts = [self.known[arg] for arg in node.args]
        if isinstance(node.operation, Reduction):
            return _reduced(node, parts[0])
        if not _is_entrywise(node):
            return _FREE
        absorbed = self._absorbed(node, parts)
        if node.op == "neg" or _is_whole_power(node):
            return absorbed._replace(still=parts[0].still)
        still = reduce(both, (part.still for part in parts))
        own = _by_value(node, _taken(node, parts) if node.operation.branches else still)
        if node.operation.rational:  # only overflow could make it infinite in another way
            own = Held(still, own.zero if node.op == "add" else FALSE, FALSE)
        return Held(*map(either, own, absorbed))

    def _absorbed(self, node: Node, parts: list[Held]) -> Held:
        """Where one operand alone holds the node."""
        a, b = parts[0], parts[-1]
        if node.op == "mul" and not self.products and _is_product(node, self.moving):
            return _FREE
        if node.op == "mul" and not self.products and any(map(_is_predictor, node.args)):
            return _at(either(a.zero, b.zero), FALSE)
        if node.op in ("mul", "neg"):
            return _at(either(a.zero, b.zero), either(a.infinite, b.infinite))
        if node.op == "div":
            return _at(either(a.zero, b.infinite), either(a.infinite, b.zero))
        if node.op == "add":
            return _at(FALSE, either(a.infinite, b.infinite))
        if _is_whole_power(node):
            return _at(a.zero, a.infinite) if node.args[1].attr > 0 else _at(a.infinite, a.zero)
        if len(parts) == 1 or node.operation.branches:
            return _FREE
        if node.op == "pow":
            held = _at(*_by_value(node, _any(a.zero, a.infinite, b.infinite))[1:])
            return held._replace(still=_any(held.still, b.zero, both(a.still, eq(node.args[0], 1))))
        if textbook := node.operation.rewritten(node, node.operation.textbook):
            return _at(*_by_value(node, self.of(textbook).still)[1:])
        return _at(FALSE, _by_value(node, _any(*(part.infinite for part in parts))).infinite)


def _at(zero: Node, infinite: Node) -> Held:
    return Held(either(zero, infinite), zero, infinite)


def _is_entrywise(node: Node) -> bool:
    operation = node.operation
    return not (node.op == "load" or operation.binds or operation.rank or operation.inert)


def _by_value(node: Node, still: Node) -> Held:
    size = const(abs(node.attr)) if node.op == "const" else call("abs", node)
    infinite = eq(size, math.inf) if node.type == REAL else FALSE
    return Held(still, both(still, eq(node, 0)), both(still, infinite))


def _reduced(node: Node, term: Held) -> Held:
    (index,) = node.attr
    still = negate(anywhere(negate(term.still), index))
    infinite = anywhere(term.infinite, index) if node.op == "sum" else FALSE
    held = _by_value(node, still)
    return Held(either(still, infinite), held.zero, either(held.infinite, infinite))


def _taken(branch: Node, parts: list[Held]) -> Node:
    """Where the data picks a side that is still."""
    condition, other = branch.args[0], parts[2].still if parts[2:] else TRUE
    sides = either(both(condition, parts[1].still), both(negate(condition), other))
    return both(parts[0].still, sides)


def _is_whole_power(node: Node) -> bool:
    return node.op == "pow" and is_integer(node.args[1])


def _is_product(node: Node, moving: Collection[Node]) -> bool:
    """Whether it is a term of a product such as dot(w, x)."""
    a, b = node.args
    return (a in moving) != (b in moving) and bool((a.axes & b.axes) - {ROW})


def _is_predictor(node: Node) -> bool:
    """Whether it is a linear predictor such as dot(w, x) + b."""
    return any(term.op == "sum" for term in terms(node))


def _any(*conditions: Node) -> Node:
    return reduce(either, conditions)
