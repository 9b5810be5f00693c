"""The SymPy object for each name of a formula: the user's own, or a plain new one."""

from dataclasses import replace
from functools import reduce
from typing import Any

import sympy as sp

from symgd.compiler.graph.algebra import terms, tidy_index
from symgd.compiler.graph.build import call
from symgd.compiler.graph.indices import index_range, indexed_lengths
from symgd.compiler.graph.node import ONE, Array, Node
from symgd.compiler.graph.walk import topological
from symgd.compiler.read.builders import Vector
from symgd.compiler.read.formula import Formula


class Symbols:
    """Symbols by name.

    Attributes
    ----------
    params : the parameters, a shapeless IndexedBase with the least length that its indices need.
    order : the position of each symbol, parameters first.
    taken : the names of all symbols and sizes.
    aliases : by name, each size that was found equal to another length.
    implied : those least lengths, by the open size that each stands for.
    """

    def __init__(self, formula: Formula) -> None:
        self.known: dict[str, Any] = dict(formula.originals)
        self.order = {name: k for k, name in enumerate(formula.arrays)}
        used = set(topological(n for a in formula.arrays.values() for n in a.shape))
        sizes = [node.attr for node in (*used, *topological(formula.roots)) if node.op == "size"]
        self.taken = {*self.order, *self.known, *sizes}
        self.aliases = {
            a.attr: b for a, b in formula.equalities if a.op == "size" and a not in used
        }
        self.implied = _implied_lengths(formula)
        self.params = [
            replace(param, shape=tuple(self.implied.get(length, length) for length in param.shape))
            for param in formula.params
        ]

    def size(self, name: str) -> Any:
        """A size, as `vector` and `matrix` make it."""
        if name not in self.known:
            self.known[name] = sp.Symbol(name, integer=True, positive=True)
        return self.known[name]

    def array(self, name: str, shape: list[Any]) -> Any:
        """A scalar, a vector, a matrix or an array of more axes."""
        if name not in self.known:
            self.known[name] = _new_symbol(name, shape)
        return self.known[name]

    def is_indexed(self, array: Array) -> bool:
        """Whether an array has entries but no matrix notation."""
        return len(array.shape) > 2 or isinstance(self.known.get(array.name), sp.IndexedBase)


def _new_symbol(name: str, shape: list[Any]) -> Any:
    symbol = sp.Symbol(name)
    if len(shape) > 2:
        return sp.IndexedBase(symbol, shape=shape)
    if len(shape) == 2:
        return sp.MatrixSymbol(name, *shape)
    return Vector(name, shape[0], 1) if shape else symbol


def _implied_lengths(formula: Formula) -> dict[Node, Node]:
    shapeless = {
        name
        for name, symbol in formula.originals.items()
        if isinstance(symbol, sp.IndexedBase) and symbol.shape is None
    }
    needs: dict[Node, list[Node]] = {}
    for node in topological(formula.roots):
        if node.op == "load" and node.attr.name in shapeless:
            for index, length in indexed_lengths(node):
                bounds = index_range(index)
                needs.setdefault(length, []).append(tidy_index(bounds[1] + 1) if bounds else length)
    # An index that is read from data needs the whole length, whatever that is.
    return {
        length: _greatest(needed)
        for length, needed in needs.items()
        if length.op == "size" and length.attr.endswith(")") and length not in topological(needed)
    }


def _greatest(lengths: list[Node]) -> Node:
    kept: list[Node] = []
    for length in lengths:
        if not any(_covers(other, length) for other in kept):
            kept = [*(other for other in kept if not _covers(length, other)), length]
    return reduce(lambda a, b: call("max", a, b), kept)


def _covers(a: Node, b: Node) -> bool:
    """Whether a >= b, given that sizes are at least 1."""
    gap = terms(a - b)
    return all(gap[term] > 0 for term in gap if term is not ONE) and sum(gap.values()) >= 0
