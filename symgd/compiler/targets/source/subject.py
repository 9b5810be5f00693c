"""What an exported file computes, and from which arguments, in any language."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from symgd.compiler.differentiate.held import unmarked
from symgd.compiler.differentiate.terms import Layout, Place, Term, values
from symgd.compiler.graph.build import ROW, ROW_COUNT, axes_for, indicator, load, lt, sum_over
from symgd.compiler.graph.linear import unguarded
from symgd.compiler.graph.node import ONE, ZERO, Array, Node
from symgd.compiler.graph.rows import WEIGHT
from symgd.compiler.graph.walk import topological
from symgd.compiler.graphs import Graphs
from symgd.compiler.loops.form import OUT
from symgd.compiler.loops.outputs import Output
from symgd.compiler.modes import Modes
from symgd.compiler.read.formula import Formula
from symgd.compiler.read.tensor import Tensor
from symgd.compiler.targets.source.unrolling import places, unrolled, with_signs_outside
from symgd.errors import SymgdError, listing, suggestion

TITLES = {"value": "value", "gradient": "gradient", "hessian": "Hessian", "jacobian": "Jacobian"}


@dataclass(frozen=True)
class Routine:
    """One function, whose result is `terms / divisor + penalty`.

    Attributes
    ----------
    layouts : one for each axis of the result, and so for each place of a term.
    """

    name: str
    summary: str
    layouts: tuple[Layout, ...]
    terms: list[Term]
    divisor: Node = ONE
    penalty: list[Term] = field(default_factory=list)

    @classmethod
    def scalar(cls, name: str, summary: str, value: Node) -> "Routine":
        """A function that gives one number."""
        return cls(name, summary, (), [Term((), value)])

    @property
    def shape(self) -> tuple[Node, ...]:
        """The shape of the result."""
        return tuple(layout.size for layout in self.layouts)

    @property
    def summands(self) -> list[Term]:
        """Terms that add up to the result."""
        if self.divisor is ONE:
            return [*self.terms, *self.penalty]
        return [*(Term(t.places, t.value / self.divisor) for t in self.terms), *self.penalty]

    def stages(self) -> list[list[Output]]:
        """What to write, in turn. Arrays are summed in the result, which is then divided."""
        out = Array(OUT, self.shape)

        def outputs(terms: Sequence[Term]) -> list[Output]:
            kept = (term for term in terms if term.value is not ZERO or not term.places)
            return [_output(load(out, *self.indices(term)), term) for term in kept]

        main = outputs(self.terms)
        if self.divisor is ONE or not any(output.axes for output in main):
            return [outputs(self.summands)]
        entry = load(out, *axes_for(self.shape))
        return [
            main,
            [Output(entry, entry / self.divisor, entry.axes, True)],
            outputs(self.penalty),
        ]

    def rewritten(self, rewrite: Callable[[list[Node]], list[Node]]) -> "Routine":
        """The same function, with its terms' values in another form."""
        values = rewrite([term.value for term in self.terms])
        return replace(self, terms=list(map(Term, (term.places for term in self.terms), values)))

    def indices(self, term: Term) -> list[Node]:
        """Where in the result a term goes."""
        return [a.position(place) for a, place in zip(self.layouts, term.places, strict=True)]


class Subject:
    """A function or a loss to export.

    Attributes
    ----------
    clipped : each index, with its length, that the sizes alone cannot vouch for.
    columns : the symbols that vary by row. Without data, all that the penalty does not use.
    is_unbound : whether that was assumed.
    is_by_row : whether it is a function whose rows see each other, with a value for each.
    data : the arguments after the point: by name, with the weights last.
    wanted : the names of the functions to write.
    in_entries : gives the same graphs, with a small array as a list of its entries.
    """

    def __init__(
        self,
        formula: Formula,
        kind: str,
        reduction: str | None,
        graphs: Graphs,
        columns: frozenset[str],
        is_unbound: bool,
        only: Any,
        in_entries: Callable[[], Graphs],
    ) -> None:
        self.formula, self.kind, self.reduction, self.graphs = formula, kind, reduction, graphs
        self.columns, self.is_loss, self.is_unbound = columns, kind != "function", is_unbound
        self.clipped = {n.args for n in topological(graphs.roots) if n.op == "clip"}
        arrays = [formula.data[name] for name in sorted(formula.data)]
        arrays += [Array(WEIGHT)] * (WEIGHT in columns)
        self.data = [replace(array, by_row=array.name in columns) for array in arrays]
        self.modes, self._in_entries = self._over_rows(graphs).guarded(products=False), in_entries
        self.is_by_row = bool(columns) and not self.is_loss
        is_scalar = self.is_loss or (formula.is_scalar and not self.is_by_row)
        self.wanted = _chosen(
            ["value", *(["gradient", "hessian"] if is_scalar else ["jacobian"])], only
        )

    def _over_rows(self, graphs: Graphs) -> Modes:
        return graphs.over_rows(self.columns, frozenset(), bool(self.columns) and self.is_loss)

    def routines(self, in_scalars: bool = False) -> list[Routine]:
        """The functions that are wanted. Code `in_scalars` has its small arrays written out."""
        if self.is_by_row:
            return [self._by_row(name).rewritten(unmarked) for name in self.wanted]
        modes = self.modes
        if in_scalars:
            modes = unrolled(self._over_rows(self._in_entries())).guarded(products=False)
        if self.is_loss or self.formula.is_scalar:
            # A Hessian that is written out grows as the square of its parameters.
            each = ((name, self.modes if name == "hessian" else modes) for name in self.wanted)
            return [self._of_scalar(*pair).rewritten(unmarked) for pair in each]
        makers = {"value": self._array_value, "jacobian": _jacobian}
        found = [makers[name](modes).rewritten(unmarked) for name in self.wanted]
        return [each.rewritten(with_signs_outside) for each in found] if in_scalars else found

    def _of_scalar(self, name: str, main: Modes) -> Routine:
        penalty = Modes(self.graphs.params, (Tensor(self.graphs.penalty),))
        divisor, summary = ONE, f"the {TITLES[name]}"
        if self.columns and self.reduction == "mean":
            divisor = ROW_COUNT if main.weight is ONE else sum_over(main.weight, ROW)
        if name == "value":
            value = main.totals[0].node / divisor
            return Routine.scalar(name, summary, value + self.graphs.penalty)
        order = 1 if name == "gradient" else 2
        terms, added = (m.slopes if order == 1 else m.curvatures for m in (main, penalty))
        terms = list(map(_without_idle_guard, terms))
        return Routine(name, summary, (main.inputs,) * order, terms, divisor, added)

    def _by_row(self, name: str) -> Routine:
        """Of a function whose rows see each other: each row's flat value, or its Jacobian."""
        modes, results = self.modes, self.modes.results
        terms = values(modes.outputs) if name == "value" else modes.entries("jacobian")
        placed = [
            Term((Place(0, (ROW, results.position(term.places[0]))), *term.places[1:]), term.value)
            for term in terms
        ]
        layouts = Layout([(ROW_COUNT, results.size)]), *[modes.inputs] * (name == "jacobian")
        return Routine(name, f"the {TITLES[name]}, one row after another", layouts, placed)

    def _array_value(self, modes: Modes) -> Routine:
        if self.formula.listed:
            return Routine("value", "the value", (modes.results,), values(modes.outputs))
        (output,) = self.modes.outputs
        layouts = tuple(Layout([(length,)]) for length in output.shape)
        parts = zip(places(output, modes.outputs[0].rank), modes.outputs, strict=True)
        terms = [
            Term(tuple(Place(0, (index,)) for index in (*place, *part.axes)), part.node)
            for place, part in parts
        ]
        return Routine("value", "the value", layouts, terms)


def _jacobian(modes: Modes) -> Routine:
    """Of numbers, it is in reverse if there are fewer of them than of entries to vary."""
    calculus, outputs = modes.calculus, modes.totals
    loads = (node for node in topological(t.node for t in outputs) if node.op == "load")
    entries = sum(node.attr.name in calculus.names for node in loads)
    terms = calculus.jacobian(outputs, entries)
    return Routine("jacobian", "the Jacobian", (modes.results, modes.inputs), terms)


def _chosen(names: list[str], only: Any) -> list[str]:
    if only is None:
        return names
    asked = list(only) if isinstance(only, list | tuple | set | frozenset) else [only]
    wrong = [name for name in asked if not (isinstance(name, str) and name in names)]
    if wrong or not asked:
        raise SymgdError(
            f"For this formula, only must list some of {listing(names)}, not {only!r}."
            f"{suggestion(str(wrong[0]), names) if wrong else ''}"
        )
    return [name for name in names if name in asked]


def full_shape(array: Array) -> tuple[Node, ...]:
    """A symbol's shape, with the rows."""
    return (ROW_COUNT, *array.shape) if array.by_row else array.shape


def split_scale(node: Node) -> tuple[Node, Node]:
    """A node as a constant factor and the rest."""
    if node.op == "neg":
        factor, rest = split_scale(node.args[0])
        return -factor, rest
    is_scaled = node.op == "mul" and node.args[0].op == "const"
    return (node.args[0], node.args[1]) if is_scaled else (ONE, node)


def _output(place: Node, term: Term) -> Output:
    """An array that is a sum is added up in the result itself, to spare it a buffer."""
    factor, total = split_scale(term.value)
    if not term.axes or total.op != "sum" or total.attr[0] in term.axes:
        return Output(place, term.value, term.axes)
    return Output(place, factor * total.args[0], term.axes.union(total.attr))


def _without_idle_guard(term: Term) -> Term:
    """A sum whose terms are all guarded off is 0 already, so a result need not count them."""
    guard, value = unguarded(term.value)
    total = split_scale(value)[1]
    if total.op != "sum":
        return term
    count = sum_over(indicator(unguarded(total.args[0])[0]), *total.attr)
    return Term(term.places, value) if guard is lt(0, count) else term
