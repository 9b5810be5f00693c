"""Graph to SymPy, entry by entry: sums, indices and branches."""

from collections.abc import Mapping
from fractions import Fraction
from itertools import count
from typing import Any

import sympy as sp
from sympy.matrices.expressions.matexpr import MatrixElement

from symgd.compiler.graph.algebra import terms, tidy_index
from symgd.compiler.graph.build import extent
from symgd.compiler.graph.indices import index_range, indexed_lengths
from symgd.compiler.graph.node import BINDERS, ONE, REDUCTIONS, Array, Node, Number, is_integer
from symgd.compiler.graph.operations import OPERATIONS
from symgd.compiler.graph.walk import topological
from symgd.compiler.read.symbolic_matrices import Maximum
from symgd.compiler.targets.sympy import forms
from symgd.compiler.targets.sympy.spelling import NAMED_IN_REPORTS, Speller
from symgd.compiler.targets.sympy.symbols import Symbols

# SymPy walks a shared part once for each use. Past this written length, it is not let to look.
MOST_EVALUATED = 600
Indices = frozenset[tuple[Node, Any]]


class ScalarWriter:
    """Writes nodes as SymPy scalars.

    Parameters
    ----------
    for_report : whether the result is only printed. Primitives such as sigmoid then keep their
        names, and indices are plain letters.
    """

    def __init__(self, symbols: Symbols, for_report: bool = False) -> None:
        self.symbols, self.for_report = symbols, for_report
        self.done: dict[tuple[Node, Indices], Any] = {}
        self.lengths: dict[Node, int] = {}
        self.depths: dict[Node, int] = {}
        self.branching: set[Node] = set()
        self.bound: dict[tuple[int, int], Any] = {}

    def scalar(self, root: Node, indices: Mapping[Node, Any] | None = None) -> Any:
        """A node, with the given expression for each of its free axes."""
        self.measure(root)
        first = _task(root, frozenset((indices or {}).items()))
        stack = [first]
        while stack:
            task = node, at = stack[-1]
            if task in self.done:
                stack.pop()
            elif (whole := self.shortcut(node)) is not None:
                self.done[task] = whole
            else:
                operands = self._operands(node, at)
                waiting = [operand for operand in operands if operand not in self.done]
                stack.extend(waiting)
                if not waiting:
                    self.done[task] = self._write(node, at, [self.done[o] for o in operands])
        return self.done[first]

    def shortcut(self, node: Node) -> Any:
        """A better spelling of a whole node, or None."""
        return None

    def measure(self, root: Node) -> int:
        """The written length of a node, up to a cap. It notes how deep each sum nests, too."""
        for node in topological([root], self.lengths.__contains__):
            if node in self.lengths:
                continue
            length = 1 + sum(self.lengths[arg] for arg in node.args)
            if node.op == "pow" and is_integer(node.args[1]) and node.args[0].op == "mul":
                length *= abs(int(node.args[1].attr))  # SymPy raises each factor
            self.lengths[node] = min(length, 100 * MOST_EVALUATED)
            depth = max((self.depths[arg] for arg in node.args), default=0)
            self.depths[node] = depth + (node.op in BINDERS)
            if node.op in ("select", "when") or not self.branching.isdisjoint(node.args):
                self.branching.add(node)
        return self.lengths[root]

    def index(self, letters: str, position: int) -> Any:
        """A new index, which can capture none of the user's symbols."""
        names = (letter + str(n or "") for n in count() for letter in letters)
        free = (name for name in names if name not in self.symbols.taken)
        name = next(name for k, name in enumerate(free) if k == position)
        return (sp.Symbol if self.for_report else sp.Dummy)(name, integer=True)

    def symbol(self, array: Array) -> Any:
        """The symbol of an array."""
        if array.name in self.symbols.known:
            return self.symbols.known[array.name]
        return self.symbols.array(array.name, [self.scalar(length) for length in array.shape])

    def _bound(self, binder: Node) -> list[Any]:
        """Indices go by depth, so that no sum shadows one around it."""
        keys = [(self.depths[binder] - 1, k) for k in range(len(binder.attr))]
        for depth, k in keys:
            if (depth, k) not in self.bound:
                self.bound[depth, k] = self.index("uv" if k else "klmpqr", depth)
        return [self.bound[key] for key in keys]

    def _operands(self, node: Node, at: Indices) -> list[tuple[Node, Indices]]:
        if node.op in BINDERS:
            at = frozenset(
                (dict(at) | dict(zip(node.attr, self._bound(node), strict=True))).items()
            )
        parts = terms(node) if node.op == "add" else node.args
        return [_task(part, at) for part in parts]

    def _write(self, node: Node, at: Indices, operands: list[Any]) -> Any:
        if node.op == "load":
            return self._entry(node, operands)
        if node.op != "add" and not node.args:
            return dict(at)[node] if node.op == "axis" else self._leaf(node)
        if node.op == "add":
            return self._add(terms(node), operands)
        spell = Speller(self.measure(node) <= MOST_EVALUATED)
        if node.op in REDUCTIONS:
            return self._reduction(node, operands[0], spell)
        if node.op == "matrix":
            side = self.scalar(extent(node.attr[0]))
            return forms.FunctionMatrix(side, side, sp.Lambda((*self._bound(node),), operands[0]))
        if node.args[0].op == "matrix":
            return _of_matrix(node.op, *operands)
        if node.op == "user":
            return spell(node.attr.function, *operands)
        if self.for_report and node.op in NAMED_IN_REPORTS:
            return spell(sp.Function(node.op), *operands)
        written = spell.operation(node.op, *operands)
        if written is None:
            formula = OPERATIONS[node.op].formula
            assert formula is not None
            return self.scalar(formula(*node.args), dict(at))
        return written

    def _leaf(self, node: Node) -> Any:
        if node.op == "size":
            implied = self.symbols.implied.get(node)
            return self.symbols.size(node.attr) if implied is None else self.scalar(implied)
        if node.op == "named":
            known = getattr(sp.S, node.attr[0].replace("pi", "Pi"), None)
            return known if isinstance(known, sp.NumberSymbol) else sp.Float(node.attr[1])
        return sp.S(node.attr) if node.op == "truth" else number(node.attr)

    def _add(self, weights: Mapping[Node, Number], operands: list[Any]) -> Any:
        small = [self.measure(term) <= MOST_EVALUATED for term in weights]
        scaled = [
            operand if weight == 1 else Speller(evaluate).mul(number(weight), operand)
            for weight, operand, evaluate in zip(weights.values(), operands, small, strict=True)
        ]
        return Speller(all(small)).add(*scaled)

    def _entry(self, node: Node, indices: list[Any]) -> Any:
        symbol = self.symbol(node.attr)
        if not indices:
            return symbol
        if not self.for_report:
            pairs = zip(indices, indexed_lengths(node), strict=True)
            indices = [self._kept_inside(written, *pair) for written, pair in pairs]
        if isinstance(symbol, sp.IndexedBase):
            return symbol[tuple(indices)]
        if len(indices) == 1:
            indices.insert(symbol.cols == 1, 0)
        return MatrixElement(symbol, *indices)

    def _kept_inside(self, written: Any, index: Node, length: Node) -> Any:
        """SymPy and NumPy read w[i + 1] even in a branch that is not taken at the last i."""
        bounds = index_range(index)
        if bounds is None or not index.axes:
            return written
        length = self.symbols.implied.get(length, length)
        excess = terms(tidy_index(bounds[1] + 1 - length))
        if not any(weight > 0 for weight in excess.values()) or _unrelated(excess, length):
            return written
        return sp.Min(written, self.scalar(length) - 1)

    def _reduction(self, node: Node, term: Any, spell: Speller) -> Any:
        (index,), length = self._bound(node), self.scalar(extent(node.attr[0]))
        if node.op == "maximum":
            return _maximum(term, index, length, self.for_report)
        module = forms if node in self.branching else sp
        kind = module.Sum if node.op == "sum" else module.Product
        limits = sp.Tuple(index, 0, length - 1)
        if spell.evaluate and node not in self.branching:
            return kind(term, limits)
        return forms.unevaluated(kind, term, limits)


def _unrelated(excess: Mapping[Node, Number], length: Node) -> bool:
    """Whether an index ends at one size and its array at another, as the user's own may."""
    return any(term is not ONE and excess.get(term, 0) < 0 for term in terms(length))


def _task(node: Node, at: Indices) -> tuple[Node, Indices]:
    return node, frozenset(pair for pair in at if pair[0] in node.axes)


def number(value: Number) -> Any:
    """A constant, with every digit of a float."""
    if isinstance(value, Fraction | int):
        return sp.Rational(value.numerator, value.denominator)
    if (16 * value).is_integer() and abs(value) < 2**20:  # the graph holds 1/2 as a float
        return sp.Rational(value)
    # Code printers show only as many digits as the Float claims.
    return sp.Float(value, 15 if float(f"{value:.15g}") == value else 17)


def _of_matrix(op: str, square: Any, *entry: Any) -> Any:
    if op == "inverse":
        return MatrixElement(sp.Inverse(square), *entry)
    determinant = sp.Determinant(square)
    return determinant if op == "det" else sp.log(sp.Abs(determinant, evaluate=False))


def _maximum(term: Any, index: Any, length: Any, for_report: bool) -> Any:
    if for_report:
        return sp.Function("max")(term, sp.Tuple(index, 0, length - 1))
    return Maximum(forms.FunctionMatrix(length, 1, sp.Lambda((index, sp.Dummy()), term)))
