"""Graph to SymPy, entry by entry: sums, indices and branches."""

from collections.abc import Mapping
from itertools import count
from typing import Any

import sympy as sp
from sympy.matrices.expressions.matexpr import MatrixElement

from symgd.compiler.graph.algebra import terms, tidy_index
from symgd.compiler.graph.build import extent
from symgd.compiler.graph.indices import index_range, indexed_lengths
from symgd.compiler.graph.node import ONE, Array, Node, Number, is_integer
from symgd.compiler.graph.variables import continuum
from symgd.compiler.graph.walk import topological
from symgd.compiler.targets.sympy.spelling import Speller, number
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
        self.variables: dict[tuple[str, int], Any] = {}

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
            self.depths[node] = depth + node.operation.binds
            if node.operation.branches or not self.branching.isdisjoint(node.args):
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
        if binder.operation.procedure:
            return [self._variable(continuum(binder.attr[0]).variable, self.depths[binder])]
        keys = [
            (self.depths[binder] - 1, k) for k in range(len(binder.operation.bound_axes(binder)))
        ]
        for depth, k in keys:
            if (depth, k) not in self.bound:
                self.bound[depth, k] = self.index("uv" if k else "klmpqr", depth)
        return [self.bound[key] for key in keys]

    def _variable(self, name: str, depth: int) -> Any:
        if (name, depth) not in self.variables:
            taken = {*self.symbols.taken, *map(str, self.variables.values())}
            names = (f"{name}{n or ''}" for n in count())
            self.variables[name, depth] = sp.Symbol(
                next(n for n in names if n not in taken), real=True
            )
        return self.variables[name, depth]

    def _operands(self, node: Node, at: Indices) -> list[tuple[Node, Indices]]:
        if bound := node.operation.bound_axes(node):
            at = frozenset((dict(at) | dict(zip(bound, self._bound(node), strict=True))).items())
        parts = terms(node) if node.op == "add" else node.args
        return [_task(part, at) for part in parts]

    def _write(self, node: Node, at: Indices, operands: list[Any]) -> Any:
        if node in node.axes:
            return dict(at)[node]
        if node.op == "add":
            return self._add(terms(node), operands)
        operation = node.operation
        spell = Speller(self.measure(node) <= MOST_EVALUATED, self, node in self.branching)
        for axis, index in zip(operation.bound_axes(node), self._bound(node), strict=True):
            operands.append(sp.Tuple(index, 0, self.scalar(extent(axis)) - 1))
        if self.for_report and operation.reported:
            return spell(sp.Function(node.op), *operands)
        if (written := operation.spell(node, spell, *operands)) is not None:
            return written
        defined = operation.rewritten(
            node, operation.definition, operation.textbook, operation.formula
        )
        assert defined is not None
        return self.scalar(defined, dict(at))

    def size(self, node: Node) -> Any:
        """A size, or what the formula implies that it is."""
        implied = self.symbols.implied.get(node)
        return self.symbols.size(node.attr) if implied is None else self.scalar(implied)

    def _add(self, weights: Mapping[Node, Number], operands: list[Any]) -> Any:
        small = [self.measure(term) <= MOST_EVALUATED for term in weights]
        scaled = [
            operand if weight == 1 else Speller(evaluate)("Mul", number(weight), operand)
            for weight, operand, evaluate in zip(weights.values(), operands, small, strict=True)
        ]
        return scaled[0] if len(scaled) == 1 else Speller(all(small))("Add", *scaled)

    def entry(self, node: Node, indices: list[Any]) -> Any:
        """An entry of an array."""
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


def _unrelated(excess: Mapping[Node, Number], length: Node) -> bool:
    """Whether an index ends at one size and its array at another, as the user's own may."""
    return any(term is not ONE and excess.get(term, 0) < 0 for term in terms(length))


def _task(node: Node, at: Indices) -> tuple[Node, Indices]:
    return node, frozenset(pair for pair in at if pair[0] in node.axes)
