"""Graphs and terms in NumPy's arithmetic, with an estimate of what rounding does to them."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from symgd.compiler.differentiate.terms import Layout, Term
from symgd.compiler.graph.build import in_order
from symgd.compiler.graph.evaluate import Interpreter
from symgd.compiler.graph.indices import clip_indices, indexed_lengths
from symgd.compiler.graph.node import Node
from symgd.compiler.graph.walk import topological

# About 500 roundings: enough to cover any one function, far too little to cover a wrong formula.
_JOLT, _JOLT_OF_A_SOLVE = 1e-13, 1e-10


class Plain(Interpreter):
    """Adds terms up into arrays."""

    def dense(self, terms: Sequence[Term], *layouts: Layout) -> Any:
        """The array that the terms add up to, with one layout for each of its axes."""
        result = np.zeros([int(self(layout.size)) for layout in layouts])
        values = clip_indices([term.value for term in terms])
        with np.errstate(all="ignore"):
            for term, value in zip(terms, values, strict=True):
                axes = in_order(term.axes)
                positions = tuple(
                    # A place is out of range only in a branch that is not taken, which adds 0.
                    np.clip(self.spread(layout.position(place), axes), 0, n - 1).astype(np.intp)
                    for layout, place, n in zip(layouts, term.places, result.shape, strict=True)
                )
                np.add.at(result, positions, self.spread(value, axes))
        return result

    def left_the_floats(self) -> bool:
        """Whether anything computed so far overflowed or underflowed."""
        for node, value in self.done.items():
            size = np.abs(np.asarray(value, dtype=float))
            tiny = (size < 1e-290) & (node.operation.underflows | (size > 0))
            if node.op != "const" and np.any(tiny | (size == math.inf)):
                return True
        return False


class Jolted(Plain):
    """Errs a little in each operation, so that the result shows how far rounding can move it."""

    def __init__(self, values: Mapping[str, Any], rng: np.random.Generator) -> None:
        super().__init__(values)
        self.rng = rng
        self.exact: set[Node] = set()
        self.inexact: set[Node] = set()

    def __call__(self, root: Node) -> Any:
        order = topological([root], self.done.__contains__)
        indices = [index for node in order for index, _ in indexed_lengths(node)]
        self.exact.update(topological(indices, self.exact.__contains__))
        return super().__call__(root)

    def given(self, values: Mapping[str, Any]) -> Any:
        """An iteration would take the errors for its own, so only its result gets one."""
        return Plain({**self.values, **values})

    def compute(self, node: Node) -> Any:
        value = super().compute(node)
        if node.op == "load" or not self.inexact.isdisjoint(node.args):
            self.inexact.add(node)
        if node.operation.exact or node in self.exact or node not in self.inexact:
            return value
        jolt = _JOLT_OF_A_SOLVE if node.op == "state" else _JOLT
        return value * (1 + jolt * self.rng.standard_normal(np.shape(value)))
