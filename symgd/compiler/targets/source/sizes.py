"""Which sizes the generated code works out for itself, and which it must be told."""

from collections.abc import Iterable, Sequence

from symgd.compiler.graph.algebra import tidy_index
from symgd.compiler.graph.build import ROW_COUNT, call, size
from symgd.compiler.graph.indices import index_range
from symgd.compiler.graph.node import HALF, ONE, TWO, ZERO, Node, make
from symgd.compiler.graph.walk import replace, topological
from symgd.compiler.structure import lengths_in, size_names, structure
from symgd.compiler.targets.source.subject import Subject

Fact = tuple[Node, Node]  # two lengths that are equal


class Sizes:
    """Solves, in symbols, what `data.sizes` solves in numbers.

    Parameters
    ----------
    measured : lengths, each with the size that stands for its value as read from an argument.

    Attributes
    ----------
    arguments : the sizes that the caller gives.
    derived : each other size, in the arguments and the sizes before it.
    equalities : what the formula's own shapes demand.
    """

    def __init__(self, subject: Subject, measured: Sequence[Fact] = ()) -> None:
        formula = subject.formula
        self.lengths = lengths_in(formula.roots)
        self.lengths += [n for array in (*formula.params, *subject.data) for n in array.shape]
        self.lengths += [n for output in formula.outputs for n in output.shape]
        self.lengths += [n for entry in formula.entries for n in lengths_in(list(entry))]
        self.lengths += [length for _, length in formula.entries]
        self._open = _sizes_in([*self.lengths, *[ROW_COUNT] * bool(subject.columns)])
        self.equalities = [pair for pair in formula.equalities if _sizes_in(pair) <= self._open]
        self.arguments: list[Node] = []
        self.derived: dict[Node, Node] = {}
        self._ties: dict[Node, Node] = {}
        self._solve([*measured, *self.equalities] if measured else [], _reaches(subject))
        self.derived |= self._ties

    def resolved(self, length: Node) -> Node:
        """A length in the arguments and what was measured, to see if it must hold anyway."""
        for name, value in reversed(self.derived.items()):
            length = replace([length], {name: value})[0]
        return tidy_index(length)

    def _solve(self, facts: list[Fact], reaches: dict[Node, Node]) -> None:
        # As in the kernels: a sum to n - 1 covers its array, and an array of open length is as
        # long as its indices need.
        covers = [(length, reach) for length, reach in reaches.items() if reach.op == "size"]
        while self._open:
            if any(map(self._settle, [*facts, *covers * bool(facts)])):
                continue
            ties = {n: r for n, r in reaches.items() if n in self._open and _is_unnamed(n)}
            ties = {n: r for n, r in ties.items() if _sizes_in([r]).isdisjoint(ties)}
            self._ties = {n: replace([r], ties)[0] for n, r in self._ties.items()} | ties
            self._open -= ties.keys()
            if not ties:
                self.arguments.append(min(self._open, key=_precedence))
                self._open.remove(self.arguments[-1])

    def _settle(self, fact: Fact) -> bool:
        gap = tidy_index(replace([fact[0] - fact[1]], self._ties)[0])
        unknown = _sizes_in([gap]) & self._open
        if len(unknown) != 1 or (root := _root(gap, *unknown)) is None:
            return False
        self._open -= unknown
        self.derived[unknown.pop()] = root
        return True


def _sizes_in(lengths: Iterable[Node]) -> set[Node]:
    return {size(name) for length in lengths for name in size_names(length)}


def _is_unnamed(length: Node) -> bool:
    return bool(length.attr.endswith(")"))


def _precedence(length: Node) -> tuple[bool, bool, str]:
    return length is not ROW_COUNT, _is_unnamed(length), length.attr


def _reaches(subject: Subject) -> dict[Node, Node]:
    """For each length, how far its indices reach, where one of them plainly reaches furthest."""
    needs: dict[Node, list[Node | None]] = {}
    for index, length, _ in structure(subject.formula).entries:
        bounds = index_range(index)
        reach = bounds and tidy_index(bounds[1] + 1)
        if reach and reach.op != "size" and (index, length) in subject.clipped:
            reach = None  # its branch may stop it short, as in w[i + 1] if i < n - 1
        needs.setdefault(length, []).append(reach)
    found = {}
    for length, reaches in needs.items():
        linear = [reach for reach in reaches if reach is not None and reach is not length]
        candidates = [reach for reach in linear if reach.op != "const"] or linear
        gaps = {tidy_index(reach - candidates[0]): reach for reach in candidates}
        if gaps and all(gap.op == "const" for gap in gaps):
            furthest = gaps[max(gaps, key=lambda gap: gap.attr)]
            if furthest.op != "const" or None not in reaches:
                found[length] = furthest
    return found


def _root(gap: Node, unknown: Node) -> Node | None:
    """The size at which a polynomial of degree 1 or 2 is 0. The generated code checks it."""
    match _coefficients(gap, unknown):
        case [constant, slope]:
            if slope.op == "neg" or (slope.op == "const" and slope.attr < 0):
                constant, slope = -constant, -slope
            rest = tidy_index(-constant)
            return rest if slope is ONE else make("quotient", (rest, slope))
        case [c, b, a] if a.op == "const" and a.attr > 0:
            return call("floor", (tidy_index(b * b - 4 * a * c) ** HALF - b) / (2 * a) + HALF)
    return None


def _coefficients(root: Node, unknown: Node) -> list[Node]:
    """A node as a polynomial in one size, the constant first; empty if it is none."""
    done: dict[Node, list[Node]] = {}
    for node in topological([root]):
        parts = [done[arg] for arg in node.args]
        if unknown.attr not in size_names(node):
            done[node] = [node]
        elif node is unknown:
            done[node] = [ZERO, ONE]
        elif node.op == "neg":
            done[node] = [-c for c in parts[0]]
        elif node.op == "add":
            done[node] = _collected(pair for part in parts for pair in enumerate(part))
        elif node.op == "mul" or (node.op == "pow" and node.args[1] is TWO):
            left, right = (list(enumerate(parts[k])) for k in (0, node.op == "mul"))
            done[node] = _collected((i + j, a * b) for i, a in left for j, b in right)
        else:
            return []
    return done[root]


def _collected(monomials: Iterable[tuple[int, Node]]) -> list[Node]:
    sums: dict[int, Node] = {}
    for degree, coefficient in monomials:
        sums[degree] = sums.get(degree, ZERO) + coefficient
    return [tidy_index(sums[degree]) for degree in sorted(sums)]
