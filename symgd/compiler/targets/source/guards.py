"""What generated code tests before it reads an array: the sizes, and then the indices."""

from collections.abc import Iterator

from symgd.compiler.graph import build
from symgd.compiler.graph.algebra import from_terms, terms
from symgd.compiler.graph.build import both, call, eq, le, lt, ne
from symgd.compiler.graph.describe import describe
from symgd.compiler.graph.indices import clip_indices, index_range, indexed_lengths
from symgd.compiler.graph.node import ONE, ZERO, Node, Number, const
from symgd.compiler.graph.rows import by_rows
from symgd.compiler.graph.walk import arrays_in, topological
from symgd.compiler.structure import structure, where_used
from symgd.compiler.targets.source.sizes import Sizes
from symgd.compiler.targets.source.subject import Routine, Subject
from symgd.errors import SymgdError


def size_faults(subject: Subject, sizes: Sizes) -> list[Node]:
    """Conditions on the sizes, under any of which the formula has no meaning."""
    faults = [ne(a, b) for a, b in sizes.equalities if sizes.resolved(a - b) is not ZERO]
    faults += [ne(call("floor", n), n) for n in sizes.lengths if not _has_whole_weights(n)]
    least: dict[Node, Number] = {}
    for margin in dict.fromkeys(_margins(subject, sizes)):
        weights = terms(sizes.resolved(margin))
        if all(weight > 0 and _is_count(term, sizes) for term, weight in weights.items()):
            continue
        if weights.keys() == {ONE}:
            raise SymgdError(
                "An index of the formula lies outside its array. Indices count from 0, and the "
                "upper limit of a Sum is included."
            )
        weights = terms(margin)
        bound = -weights.pop(ONE, 0)
        least[from_terms(weights)] = max(bound, least.get(from_terms(weights), bound))
    return list(dict.fromkeys([*faults, *(lt(n, const(bound)) for n, bound in least.items())]))


def _is_count(term: Node, sizes: Sizes) -> bool:
    """Whether a term cannot be negative: 1, or a length that was read from an array."""
    return term is ONE or (term.op == "size" and term not in sizes.arguments)


def _has_whole_weights(node: Node) -> bool:
    return all(term.op != "div" and weight == int(weight) for term, weight in terms(node).items())


def _margins(subject: Subject, sizes: Sizes) -> Iterator[Node]:
    """Expressions in sizes, none of which may be negative."""
    yield from sizes.lengths
    entries = [pair for node in topological(subject.graphs.roots) for pair in indexed_lengths(node)]
    for index, length in (*entries, *subject.formula.entries):
        if index.op == "clip":
            yield length - 1
        elif bounds := index_range(index):
            yield from (bounds[0], length - 1 - bounds[1])


def index_test(subject: Subject) -> Routine | None:
    """A function that is 0 if all indices in use are in range, where sizes alone do not tell."""
    formula = subject.formula
    faults = []
    for index, length, entry in structure(formula).entries:
        is_linear = index_range(index) and _has_whole_weights(index)
        if is_linear and (index, length) not in subject.clipped:
            continue
        if not {param.name for param in formula.params}.isdisjoint(arrays_in([index])):
            raise SymgdError(
                f"The index {describe(index)} depends on a parameter, which it may not."
            )
        inside = both(le(0, index), lt(index, length))
        if not is_linear:
            inside = both(inside, eq(call("floor", index), index))
        fault = build.select(inside, 0, 1)
        faults.append(fault if entry is None else where_used(fault, entry, formula))
    lifted = by_rows(clip_indices(dict.fromkeys(faults)), subject.columns)
    count = build.add_all(build.sum_over(node, *build.in_order(node.axes)) for node in lifted)
    summary = "0 if every index in use is whole and within its array"
    return None if count is ZERO else Routine.scalar("bad_indices", summary, count)
