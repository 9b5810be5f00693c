"""What the user stated, and the graph that it lowers to."""

import functools
import numbers
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from symgd.compiler.graph.algebra import tidy_index
from symgd.compiler.graph.build import as_number, mul_all
from symgd.compiler.graph.collector import uncollected
from symgd.compiler.graph.describe import describe
from symgd.compiler.graph.node import ONE, ZERO, Array, Node, const
from symgd.compiler.graph.walk import arrays_in, topological
from symgd.compiler.read.across_rows import check_groupings, where_observed, without_symbols
from symgd.compiler.read.complex_numbers import holds_complex, in_real_parts
from symgd.compiler.read.declarations import Declaration, declarations, is_sympy
from symgd.compiler.read.effects import Effects
from symgd.compiler.read.parser import check_operations
from symgd.compiler.read.ranks import array_operands, rank_candidates
from symgd.compiler.read.relations import Demands, relation_of
from symgd.compiler.read.scope import ACCURACY, Scope, open_size_names
from symgd.compiler.read.sources import items_of, names_under, source_of, text_of
from symgd.compiler.read.spreads import note_effects
from symgd.compiler.read.syntax import Program
from symgd.compiler.read.tensor import ShapeError, Tensor, Tensors
from symgd.compiler.read.text import TextReader
from symgd.errors import SymgdError, listing, suggestion

BACKENDS = ("auto", "numba", "cuda")
_ACCURACIES = 1e-13, 1e-2  # rounding would swamp the estimate of a smaller error


@dataclass(frozen=True, eq=False)
class Formula:
    """A formula as a graph.

    Attributes
    ----------
    outputs : its value: one scalar or array, or one for each item of a list.
    listed : whether it was given as a list.
    penalty : a scalar, `ZERO` if there is none.
    params : the parameters, in flat order.
    data : every other symbol but the sizes, by name.
    equalities : pairs of lengths that must be equal, each aliased size among them.
    entries : pairs of an index and the length that it must stay under.
    originals : the user's own SymPy object for each name that has one.
    demands : what densities and tables ask of the data and of the parameters.
    in_parts : whether the outputs are a complex prediction's real parts, then its imaginary ones.
    effects : the random effects, whose standard normal numbers and levels are among the `data`.
    has_equations : whether it reads the states of differential equations.
    """

    outputs: tuple[Tensor, ...]
    listed: bool
    penalty: Node
    params: tuple[Array, ...]
    data: Mapping[str, Array]
    equalities: tuple[tuple[Node, Node], ...]
    entries: tuple[tuple[Node, Node], ...]
    originals: Mapping[str, Any]
    demands: Demands = field(default_factory=Demands)
    in_parts: bool = False
    effects: tuple[Effects, ...] = ()
    has_equations: bool = False

    def __getstate__(self) -> dict[str, Any]:
        """Without `nodes`, each of which would be pickled with all that is under it."""
        return {name: value for name, value in vars(self).items() if name != "nodes"}

    @property
    def is_scalar(self) -> bool:
        """Whether the value is one number."""
        return not self.listed and not self.outputs[0].rank

    @property
    def roots(self) -> list[Node]:
        """The outputs' nodes, then the penalty."""
        return [*(output.node for output in self.outputs), self.penalty]

    @functools.cached_property
    def nodes(self) -> list[Node]:
        """All under the roots, operands first."""
        return topological(self.roots)

    @property
    def unknowns(self) -> set[str]:
        """The names of the parameters, and of the arrays of random effects."""
        return {param.name for param in self.params} | self.demands.standard

    @property
    def arrays(self) -> dict[str, Array]:
        """The parameters and the data, by name."""
        return {array.name: array for array in (*self.params, *self.data.values())}

    def equations(self) -> list[str]:
        """Its differential equations, as text."""
        if not self.has_equations:
            return []
        from symgd.compiler.graph.equations import statements

        return statements(self.roots)

    def outputs_from(self, roots: Iterable[Node]) -> list[Tensor]:
        """The outputs, given other forms of the `roots`."""
        return [Tensor(root, t.axes) for root, t in zip(roots, self.outputs, strict=False)]

    @property
    def shape(self) -> tuple[Node, ...]:
        """The shape of the value. The items of a list are laid end to end."""
        if not self.listed:
            return self.outputs[0].shape
        return (tidy_index(sum((mul_all(output.shape) for output in self.outputs), ZERO)),)


class Statement:
    """A formula, its parameters and its penalty, as the user gave them.

    Parameters
    ----------
    per_row : whether this is one row's loss, where `X @ w` most likely means a dot product. It
        turns True once a function is found to have rows that see each other.
    scalar : whether the value must be one number.
    backend : what compiles its kernels; one of `BACKENDS`.
    accuracy : the relative error that its integrals and differential equations may have.
    kind : "function", "loss", "least squares", "likelihood" or "prediction", which says what `~`
        may mean, and whether the value may be complex; or "calculus", a function that is never
        computed and so may call unspecified ones.

    Attributes
    ----------
    dose_names : the open names in the jumps of differential equations, which may be vectors.
    relation : where the formula is one text that ends in `y ~ ...`, its two sides; else None.
    """

    @uncollected()
    def __init__(
        self,
        formula: Any,
        params: Any,
        penalty: Any = None,
        *,
        per_row: bool = False,
        scalar: bool = False,
        backend: str = "auto",
        accuracy: float = ACCURACY,
        kind: str = "function",
    ) -> None:
        if not (isinstance(backend, str) and backend in BACKENDS):
            raise SymgdError(
                f"backend must be one of {listing(BACKENDS)}, not {backend!r}."
                f"{suggestion(str(backend), BACKENDS)}"
            )
        self.formula, self.penalty, self.backend = formula, penalty, backend
        self.per_row, self.scalar, self.kind = per_row, scalar, kind
        self.accuracy = _checked_accuracy(accuracy)
        self.declared = [] if params is None else declarations(params)
        items = items_of(formula)
        self._listed = items is not None
        self._sources = [source_of(item) for item in ([formula] if items is None else items)]
        self._sources.append(source_of(0 if penalty is None else penalty))
        self._lowered: dict[tuple[frozenset[tuple[str, int]], frozenset[str]], Formula] = {}
        self._programs = [source for source in self._sources if isinstance(source, Program)]
        self.has_effects = any(program.effects for program in self._programs)
        self._check_effects()
        self._relations = [
            relation_of(source, kind) if isinstance(source, Program) else None
            for source in self._sources[:-1]
        ]
        self.relation = None if self._listed else self._relations[0]
        pieces = [piece for program in self._programs for piece in program.pieces]
        stepped = (text for program in self._programs for text in program.declarations)
        everything = [*self.declared, *(each for text in stepped for each in declarations(text))]
        self._shaped = [each for each in everything if each.lengths is not None]
        # The names in text whose number of axes data may tell.
        names = [*(p.text for p in pieces if p.kind == "name"), *(d.name for d in self._shaped)]
        self.open_names = set(names).difference(
            (piece.text for piece in pieces if piece.kind == "step"),
            (declaration.name for declaration in self.declared),
        )
        self.needs_arrays = any(
            array_operands(p) or p.kind in ("transpose", "jump") for p in pieces
        )
        self.has_equations = any(piece.kind == "rate" for piece in pieces)
        self.dose_names = self.open_names & names_under(p for p in pieces if p.kind == "jump")

    def _check_effects(self) -> None:
        in_penalty = isinstance(self._sources[-1], Program) and self._sources[-1].effects
        may_have = self.per_row and self.kind not in ("loss", "least squares")
        if in_penalty or (self.has_effects and not may_have):
            raise SymgdError(
                "A step with ~ is a random effect, which only the formula of a Likelihood may "
                "have. State the density of the response too, as in y ~ normal(m + u[g], sigma)."
            )

    def __reduce__(self) -> tuple[Any, ...]:
        restate = functools.partial(
            Statement,
            per_row=self.per_row,
            scalar=self.scalar,
            backend=self.backend,
            accuracy=self.accuracy,
            kind=self.kind,
        )
        return restate, (self.formula, self.declared or None, self.penalty)

    def text(self, penalty: bool = False) -> str:
        """The formula, or the penalty, as the user would recognise it."""
        sources = self._sources[-1:] if penalty else self._sources[:-1]
        texts = ", ".join(map(text_of, sources))
        return f"[{texts}]" if self._listed and not penalty else texts

    def symbol_names(self) -> set[str]:
        """The data that the SymPy parts of the formula use. Those of text are `open_names`."""
        return set(self.lower().data) if any(map(is_sympy, self._sources)) else set()

    def steps(self) -> dict[str, tuple[str, list[str]]]:
        """Each named step of the text: as it was typed, and the names that it uses."""
        found: dict[str, tuple[str, list[str]]] = {}
        for key, text, uses in (step for program in self._programs for step in program.steps):
            while key in found:  # a name that is assigned again; no name holds a backtick
                key += "`"
            found[key] = text, uses
        return found

    def lower(
        self, ranks: Mapping[str, int] | None = None, complex_names: frozenset[str] = frozenset()
    ) -> Formula:
        """The graph. `ranks` tells the number of axes of names that the text leaves open."""
        key = frozenset((ranks or {}).items()), complex_names
        if key not in self._lowered:
            self._lowered[key] = self._in_reals(self._first_that_fits(dict(key[0])), complex_names)
        return self._lowered[key]

    def _in_reals(self, formula: Formula, complex_names: frozenset[str]) -> Formula:
        nodes = formula.nodes
        check_operations(len(nodes))
        for node in nodes:
            if node.op == "user" and self.kind != "calculus":
                node.attr.require_values()
        if complex_names or holds_complex(nodes):
            formula = in_real_parts(formula, complex_names, self.kind)
            check_operations(len(formula.nodes))
        return formula

    @uncollected()
    def _first_that_fits(self, known: dict[str, int]) -> Formula:
        known |= {each.name: len(each.lengths or ()) for each in self._shaped}
        errors = []
        for ranks in rank_candidates(self._programs, known, capitals_are_matrices=not self.per_row):
            try:
                return self._settle(ranks)
            except ShapeError as error:
                errors.append(error)
        raise errors[0]

    def _settle(self, ranks: Mapping[str, int]) -> Formula:
        scope = Scope(self.accuracy, {declaration.name for declaration in self.declared})
        while True:
            formula = self._read(scope, ranks)
            if not scope.learnt:
                return formula
            scope.begin()

    def _read(self, scope: Scope, ranks: Mapping[str, int]) -> Formula:
        results = self._read_sources(scope, ranks)
        names = {declaration.name for declaration in self.declared}
        if scope.links and self.kind == "calculus":
            raise SymgdError(
                "Where rows see other rows, a derivative is no formula of one row. For its values, "
                "use sg.compile or a loss."
            )
        if scope.links:
            results, self.per_row = _with_links(scope, results, names), True
        penalty, demands = results.pop(), Demands(names)
        for effects in scope.effects:
            note_effects(effects, demands)
        for table in scope.tables:
            demands.tabulate(table)
        for position, (relation, parts) in enumerate(zip(self._relations, results, strict=True)):
            if relation and isinstance(parts, list):
                stated = relation.lower(parts, Tensors(scope), demands)
                results[position] = where_observed(stated, parts[0], scope)
        if isinstance(penalty, list) or penalty.rank:
            raise ShapeError(
                "The penalty must be one number. Sum it, as in sum(w**2) or dot(w, w)."
            )
        listed = self._listed or isinstance(results[0], list)
        outputs = [
            t for result in results for t in (result if isinstance(result, list) else [result])
        ]
        if self.scalar and (listed or outputs[0].rank):
            raise ShapeError(
                "The formula must be one number for each row, but it is an array. Sum it, or use "
                "LeastSquares for a list of residuals."
            )
        if self.kind in ("least squares", "likelihood"):
            _refuse_tests(outputs)
        if scope.starts:
            from symgd.compiler.read.systems import note_equations

            note_equations([t.node for t in outputs], scope, demands)
        params = tuple(_parameter(scope, d.name, ranks.get(d.name, 0)) for d in self.declared)
        if scope.variables:
            names |= scope.variables.difference(arrays_in(t.node for t in (*outputs, penalty)))
        return Formula(
            outputs=tuple(Tensor(as_number(t.node), t.axes) for t in outputs),
            listed=listed,
            penalty=as_number(penalty.node),
            params=params,
            data={name: array for name, array in scope.arrays.items() if name not in names},
            equalities=(*scope.aliases.items(), *scope.equalities),
            entries=tuple(scope.entries),
            originals=scope.originals,
            demands=demands,
            effects=tuple(scope.effects),
            has_equations=bool(scope.starts),
        )

    def _read_sources(self, scope: Scope, ranks: Mapping[str, int]) -> list[Tensor | list[Tensor]]:
        """SymPy goes first, as it knows shapes that text leaves open."""
        for declaration in self._shaped:
            _declare_from_text(scope, declaration)
        results: dict[int, Tensor | list[Tensor]] = {}
        symbols = [d.symbol for d in self.declared if d.symbol is not None]
        if symbols or any(map(is_sympy, self._sources)):
            from symgd.compiler.read.symbolic import SympyReader

            reader = SympyReader(scope)
            for symbol in symbols:
                scope.own(str(symbol.name), symbol)
                if getattr(symbol, "shape", None) is not None:
                    reader.declare(symbol)
            results = {k: reader.formula(s) for k, s in enumerate(self._sources) if is_sympy(s)}
        for position, source in enumerate(self._sources):
            if isinstance(source, Program):
                results[position] = TextReader(source, scope, ranks).read()
            elif isinstance(source, Node):
                results[position] = Tensor(source)
        return [results[position] for position in range(len(self._sources))]


def _with_links(scope: Scope, results: list[Any], params: set[str]) -> list[Any]:
    """The results, the last of which is the penalty, with what rows see of each other tied in."""
    flat = [t for result in results for t in (result if isinstance(result, list) else [result])]
    tensors = without_symbols(scope, flat)
    check_groupings([tensor.node for tensor in tensors], params)
    new = iter(tensors)
    return [[next(new) for _ in each] if isinstance(each, list) else next(new) for each in results]


def _refuse_tests(outputs: list[Tensor]) -> None:
    """Fitted as a residual, y == a*x would be 0 wherever it is false."""
    for node in (as_number(output.node) for output in outputs):
        if node.op == "select" and node.args[0].op == "eq" and node.args[1:] == (ONE, ZERO):
            raise SymgdError(
                f"{describe(node.args[0])} is a test, whose value is 1 or 0. State a model with ~ "
                "in place of ==, or write the residual as one side minus the other."
            )


def _checked_accuracy(accuracy: Any) -> float:
    least, most = _ACCURACIES
    if not (isinstance(accuracy, numbers.Real) and least <= float(accuracy) <= most):
        raise SymgdError(f"accuracy must be a number from {least:g} to {most:g}, not {accuracy!r}.")
    return float(accuracy)


def _declare_from_text(scope: Scope, declaration: Declaration) -> None:
    lengths = declaration.lengths or ()
    defaults = open_size_names(declaration.name, len(lengths))
    shape = [
        const(int(given)) if given.isdigit() else scope.size(given or default)
        for given, default in zip(lengths, defaults, strict=True)
    ]
    scope.array(declaration.name, shape)


def _parameter(scope: Scope, name: str, rank: int) -> Array:
    if name in scope.size_names:
        raise SymgdError(f"{name!r} is a size or the limit of a sum, so it cannot be a parameter.")
    if name == "pi" and name not in scope.arrays:
        raise SymgdError("pi is the constant 3.14159..., so it cannot be a parameter. Rename it.")
    return scope.arrays.get(name) or scope.array(name, scope.open_shape(name, rank))
