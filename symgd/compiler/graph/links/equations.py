"""Links as equations between symbols, and as closed nodes of a graph."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from symgd.compiler.graph.build import ROW, extent, in_order, load, with_args
from symgd.compiler.graph.describe import describe
from symgd.compiler.graph.node import ZERO, Array, Node, make
from symgd.compiler.graph.operations import INTEGER, REAL, TRUTH
from symgd.compiler.graph.variables import holds_variable
from symgd.compiler.graph.walk import rewrite, substitute, topological
from symgd.errors import SymgdError

# What a row gets: the term of the row before or after it in its group, or 0 where there is none;
# a fold over its group; or one over those of its rows whose key is not above, or below, its own.
PREVIOUS, FOLLOWING = "prev", "next"
SUM, MAXIMUM = "sum", "max"
SUM_UP_TO, SUM_FROM, MAXIMUM_UP_TO = "cumsum", "reversed_cumsum", "cummax"
STEPS = (PREVIOUS, FOLLOWING)


class Link(NamedTuple):
    """How the symbol of an array over `axes` gets its value from other rows.

    Attributes
    ----------
    groups : a node that holds the keys; see `grouping`.
    shift : of a running sum, a number that rises with the order. Each term is multiplied by the
        exponential of the lower row's shift minus the higher row's, which keeps the sums in range.
    is_read : False where only the links of its own node are known to need it.
    """

    kind: str
    axes: tuple[Node, ...]
    groups: Node
    term: Node
    shift: Node = ZERO
    is_read: bool = True

    @property
    def roots(self) -> tuple[Node, Node, Node]:
        """The nodes that it holds."""
        return self.groups, self.term, self.shift

    def with_roots(self, groups: Node, term: Node, shift: Node) -> "Link":
        """The same link on other nodes."""
        return self._replace(groups=groups, term=term, shift=shift)

    def entries(self, value: Node) -> "Entry":
        """What gives the entries of an array that has the link's axes."""
        return lambda indices: substitute(value, dict(zip(self.axes, indices, strict=True)))

    def symbol(self, name: str, indices: Sequence[Node] | None = None) -> Node:
        """An entry of the symbol that stands for it; by default, that at its own axes."""
        rows = [ROW] * (ROW in self.groups.axes)
        array = Array(name, tuple(map(extent, self.axes)), by_row=bool(rows))
        return load(array, *rows, *(self.axes if indices is None else indices))


Links = dict[str, Link]  # by the names of their symbols
Entry = Callable[[Sequence[Node]], Node]  # of an array, at some indices


def grouping(by: Sequence[Node] = (), order: Node | None = None) -> Node:
    """The groups of rows that share all keys `by`; and within them, the ranks of an `order`."""
    return make("groups", (*by, *([order] if order else [])), order is not None)


def keys_of(groups: Node) -> tuple[Node, ...]:
    """The keys that the rows of one group share."""
    keys = tuple(key for key in groups.args if key is not ROW)
    return keys[:-1] if groups.attr else keys


def unordered(groups: Node) -> Node:
    """The same groups, without their order."""
    return make("groups", groups.args[:-1], False) if groups.attr else groups


def groupings_in(roots: Iterable[Node]) -> list[Node]:
    """The groupings under some roots. With none, each row stands alone."""
    return [node for node in topological(roots) if node.op == "groups"]


def links_of(node: Node) -> list[Link]:
    """The links of a closed node, each with its grouping, but with its term still closed."""
    inputs, links = node.attr
    return [link._replace(groups=node.args[inputs.index(link.groups)]) for link in links]


def links_in(roots: Iterable[Node]) -> list[Link]:
    """The same, of all closed nodes under some roots."""
    return [link for node in topological(roots) if node.op == "links" for link in links_of(node)]


def indices_of(symbol: Node) -> tuple[Node, ...]:
    """The indices of a load, but for the row."""
    return symbol.args[symbol.attr.by_row :]


def filled(roots: Iterable[Node], entries: Mapping[str, Entry]) -> list[Node]:
    """The roots with something else in place of the named symbols."""

    def fill(node: Node) -> Node | None:
        entry = entries.get(node.attr.name) if node.op == "load" else None
        return entry(indices_of(node)) if entry else None

    return rewrite(roots, fill)


def picks(node: Node, names: Iterable[str]) -> dict[str, Entry]:
    """The entries of a closed node's links, under some names."""

    def pick(position: int) -> Entry:
        return lambda indices: make("linked", (node, *indices), position)

    return {name: pick(position) for position, name in enumerate(names)}


def state_names(node: Node, stem: str = "#state") -> list[str]:
    """A name for each link of a closed node. The default ones are those that it uses itself."""
    return [f"{stem} {position}" for position in range(len(node.attr[1]))]


def opened(node: Node, names: Sequence[str]) -> Links:
    """The equations of a closed node, under the given names."""
    inputs, links = dict(zip(node.attr[0], node.args, strict=True)), node.attr[1]
    states = dict(zip(state_names(node), zip(names, links_of(node), strict=True), strict=True))

    def fill(part: Node) -> Node | None:
        if part.op != "load" or part in inputs:
            return inputs.get(part)
        name, link = states[part.attr.name]
        return link.symbol(name, part.args)

    roots = iter(rewrite([root for link in links for root in link.roots], fill))
    return {
        name: link.with_roots(next(roots), next(roots), next(roots))
        for name, link in zip(names, links, strict=True)
    }


def closed(links: Links) -> Node:
    """One node for some equations. Its names are its own, so that equal ones meet."""
    roots = [root for link in links.values() for root in link.roots]
    numbers = {name: position for position, name in enumerate(links)}
    inside = _inside(roots, numbers)
    done, inputs = dict[Node, Node](), dict[Node, Node]()
    for node in topological(roots, lambda part: part not in inside):
        if node not in inside:
            axes = in_order(node.axes - {ROW})
            array = Array(f"#input {len(inputs)}", tuple(map(extent, axes)), type=node.type)
            done[node] = inputs[node] = load(array, *axes)
        elif node.op == "load":
            array = Array(f"#state {numbers[node.attr.name]}", node.attr.shape)
            done[node] = load(array, *(done[index] for index in indices_of(node)))
        else:
            done[node] = with_args(node, tuple(done[arg] for arg in node.args))
            if node.operation.of_complex:  # a complex operand of the closed node is refused
                done[node] = node.operation.rewritten(done[node], node.operation.formula) or node
    body = tuple(link.with_roots(*(done[root] for root in link.roots)) for link in links.values())
    return make("links", tuple(inputs), (tuple(inputs.values()), body))


def _inside(roots: Sequence[Node], names: Collection[str]) -> set[Node]:
    """What holds the named symbols, and what costs nothing: numbers, indices and first rows.

    What holds the variable of an integral has no value outside it.
    """
    held, free = set[Node](), set[Node]()
    for node in topological(roots, lambda part: part.op == "links"):
        if node.op == "load" and node.attr.name in names:
            held.add(node)
        elif not held.isdisjoint(node.args):
            if node.op in ("load", "linked") or any(arg.type == "matrix" for arg in node.args):
                _require_own_operand(node, held)
            held.add(node)
        elif _is_free(node, free) or holds_variable(node):
            free.add(node)
    return held | free


def _require_own_operand(node: Node, held: Collection[Node]) -> None:
    if node.op in ("load", "linked") or node.args[0] not in held:
        raise SymgdError(
            f"The array in {describe(node, 1).partition('[')[0]}[...] is indexed by a value that "
            "the same recurrence carries. Write a branch for each entry in place of the index."
        )


def _is_free(node: Node, free: Collection[Node]) -> bool:
    if node.op in ("load", "groups", "linked"):
        return False
    if node.type == TRUTH and any(_tests_first_row(arg, free) for arg in (node, *node.args)):
        return True
    is_plain = all(arg in free and arg is not ROW for arg in node.args)
    return is_plain and (node.type in (INTEGER, TRUTH) or (node.type == REAL and not node.args))


def _tests_first_row(node: Node, free: Collection[Node]) -> bool:
    return node.op == "first_row" or (node in free and node.type == TRUTH)
