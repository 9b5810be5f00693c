"""The kernels of Laplace's approximation, for a loss whose rows read random effects.

With the parameters θ and the standard effects z, let f be the loss plus |z|²/2, and H its Hessian
in z. The marginal loss is f + log det(H)/2 where f is least in z. All its derivatives come from

    Ψ = f + tr(S H)/2 - λᵀ ∂f/∂z,

at S = H⁻¹ and at the λ that makes Ψ stationary in z (Skaug and Fournier, 2006). Ψ is a sum over
rows, and needs S only where H has entries. The kernels leave out the terms from |z|²/2.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import NamedTuple

from symgd.compiler.differentiate import forward
from symgd.compiler.differentiate.terms import Calculus, Layout, Place, Term
from symgd.compiler.graph.build import ROW, call, load, size
from symgd.compiler.graph.linear import plus, times
from symgd.compiler.graph.node import HALF, ONE, ZERO, Array, Node
from symgd.compiler.graph.walk import arrays_in
from symgd.compiler.graphs import Graphs
from symgd.compiler.loops.outputs import Result
from symgd.compiler.modes import Modes
from symgd.compiler.read.effects import standard_name
from symgd.compiler.read.formula import Formula
from symgd.compiler.read.tensor import Tensor

EFFECTS, ENTRIES = "#effects", "#entries"  # sizes: the side of H, and its stored entries
_INVERSE = Array("#inverse", (size(ENTRIES),))
_MULTIPLIERS = Array("#multipliers", (size(EFFECTS),))
_BY_EFFECT = Layout([_MULTIPLIERS.shape])


class Slot(NamedTuple):
    """A standard effect that each row reads: its array, and the column that picks the entry."""

    array: Array
    level: str

    def slope(self, roots: Sequence[Node]) -> list[Node]:
        """The derivatives in it, as if it were one number. Rows that interact must share it."""

        def direction(entry: Node) -> Node:
            return ONE if self.level in arrays_in(entry.args) else ZERO

        return forward.directional(roots, {self.array.name}, direction)


def slots_of(formula: Formula) -> tuple[Slot, ...]:
    """Each effect with each of its groupings."""
    return tuple(
        Slot(formula.data[standard_name(name)], level)
        for effects in formula.effects
        for name in effects.names
        for level in effects.level_names
    )


def pair_name(first: int, second: int) -> str:
    """The column that tells where two slots meet among the entries of H."""
    return f"#pair {first} {second}"


def standard_arrays(slots: Sequence[Slot]) -> tuple[Array, ...]:
    """The arrays that z is made of, in order."""
    return tuple(dict.fromkeys(slot.array for slot in slots))


@dataclass(frozen=True)
class LaplaceGraphs(Graphs):
    """A loss whose parameters are θ, z, S and λ."""

    slots: tuple[Slot, ...] = ()
    by_columns: bool = False

    @classmethod
    def of(cls, joint: Graphs, slots: tuple[Slot, ...], by_columns: bool) -> "LaplaceGraphs":
        """From the loss in θ and z."""
        return cls(
            (*joint.params, _INVERSE, _MULTIPLIERS), joint.outputs, (), ZERO, slots, by_columns
        )

    @functools.lru_cache(maxsize=32)  # noqa: B019 (equal graphs are meant to share their modes)
    def over_rows(self, columns: frozenset[str], sparse: frozenset[str], summed: bool) -> Modes:
        """The kernels' formulas."""
        plain = super().over_rows(columns, sparse, summed)
        modes = ColumnModes if self.by_columns else LaplaceModes
        return modes(self.params, plain.outputs, summed, (), plain.weight, self.slots)


@dataclass(frozen=True)
class LaplaceModes(Modes):
    """One method for each kernel. H's entries are its diagonal, then those below it.

    What is given "by effect" is summed at the first effect that each row reads.
    """

    slots: tuple[Slot, ...] = ()

    def _read(self) -> list[Node]:
        """The columns of positions too, some of which the loss itself does not hold."""
        return [*super()._read(), *self._positions, *self._pairs.values()]

    @cached_property
    def _positions(self) -> list[Node]:
        """Where each slot lies in z."""
        arrays = standard_arrays(self.slots)
        layout = Layout([array.shape for array in arrays])
        levels = (_index(slot.level, slot.array.shape[0]) for slot in self.slots)
        places = zip((arrays.index(slot.array) for slot in self.slots), levels, strict=True)
        return [layout.position(Place(block, (level,))) for block, level in places]

    @cached_property
    def _pairs(self) -> dict[tuple[int, int], Node]:
        pairs = combinations(range(len(self.slots)), 2)
        return {pair: _index(pair_name(*pair), size(ENTRIES)) for pair in pairs}

    @cached_property
    def _first(self) -> list[tuple[Node, Node]]:
        """A row's derivatives in z, each with its position."""
        slopes = (slot.slope([self.outputs[0].node])[0] for slot in self.slots)
        return list(zip(self._positions, slopes, strict=True))

    @cached_property
    def _second(self) -> list[tuple[Node, Node]]:
        """What multiplies each entry of S in a row's share of tr(S H)/2."""
        found = []
        for k, slot in enumerate(self.slots):
            *mixed, own = slot.slope([value for _, value in self._first[: k + 1]])
            found.append((self._positions[k], times(HALF, own)))
            found += [(self._pairs[j, k], value) for j, value in enumerate(mixed)]
        return found

    @cached_property
    def _lagrangian(self) -> Node:
        total = self.outputs[0].node
        for position, value in self._second:
            total = plus(total, times(load(_INVERSE, position), value))
        for position, value in self._first:
            total = plus(total, times(-load(_MULTIPLIERS, position), value))
        return total

    def _in(self, params: tuple[Array, ...]) -> Modes:
        return Modes(params, (Tensor(self._lagrangian),), True, (), self.weight)

    def _scattered(self, values: Sequence[tuple[Node, Node]]) -> list[Term]:
        return [Term((Place(0, (at,)),), self._weighted(value)) for at, value in values]

    def _along_parameters(self, terms: Sequence[Term]) -> Result:
        calculus = Calculus(self.params[: -2 - len(standard_arrays(self.slots))])
        return Result().dense(calculus.along(terms, self._direction(1)), _BY_EFFECT)

    def _slopes_in_effects(self) -> list[Term]:
        return self._scattered(self._first)

    def _half_curvatures(self) -> list[Term]:
        return self._scattered(self._second)

    def inner(self) -> Result:
        """The loss; the loss by effect; its gradient in z; and H, with half of its diagonal."""
        losses = self._scattered([(self._positions[0], self.outputs[0].node)])
        result = self.value().dense(losses, _BY_EFFECT).dense(self._slopes_in_effects(), _BY_EFFECT)
        return result.dense(self._half_curvatures(), Layout([_INVERSE.shape]))

    def gradient(self) -> Result:
        """Ψ, and its gradient in θ and z."""
        return self._in(self.params[:-2]).gradient()

    def hvp(self) -> Result:
        """The change of Ψ's gradient in θ, z and S along `v`, which moves λ as well."""
        varied = self._in(self.params[:-1])
        terms = self.calculus.along(varied.slopes, self._direction(1))
        return Result().dense(terms, varied.inputs)

    def coupling(self) -> Result:
        """The change of the loss's gradient in z, as θ moves along `v`."""
        return self._along_parameters(self._slopes_in_effects())

    def shares(self) -> Result:
        """The change of Ψ by effect, as θ moves along `v`."""
        return self._along_parameters(self._scattered([(self._positions[0], self._lagrangian)]))


@dataclass(frozen=True)
class ColumnModes(LaplaceModes):
    """For effects that pass between rows which do not share them, so that no row holds H's entries.

    In place of S come two vectors b and a and a number c. The kernels are then those of
    c f + bᵀ H a/2 - λᵀ ∂f/∂z, which adds up to Ψ as a picks each column of S in turn for b.
    """

    @cached_property
    def _pairs(self) -> dict[tuple[int, int], Node]:
        return {}

    @cached_property
    def _in_effects(self) -> Modes:
        return Modes(standard_arrays(self.slots), self.outputs, True, (), self.weight)

    def _along(self, roots: Sequence[Node], vector: Array, start: Node = ZERO) -> list[Node]:
        calculus = self._in_effects.calculus

        def direction(entry: Node) -> Node:
            return load(vector, start + calculus.layout.position(calculus.place(entry)))

        return forward.directional(roots, calculus.names, direction)

    @cached_property
    def _lagrangian(self) -> Node:
        loss = [self.outputs[0].node]
        (bend,) = self._along(self._along(loss, _INVERSE), _INVERSE, size(EFFECTS))
        total = plus(times(load(_INVERSE, 2 * size(EFFECTS)), *loss), times(HALF, bend))
        return plus(total, times(-ONE, *self._along(loss, _MULTIPLIERS)))

    def _slopes_in_effects(self) -> list[Term]:
        position = self._in_effects.inputs.position
        return [Term((Place(0, (position(*t.places),)),), t.value) for t in self._in_effects.slopes]

    def _half_curvatures(self) -> list[Term]:
        terms = self._slopes_in_effects()
        bends = self._along([term.value for term in terms], _INVERSE, size(EFFECTS))
        return [Term(t.places, times(HALF, bend)) for t, bend in zip(terms, bends, strict=True)]


def _index(column: str, length: Node) -> Node:
    return call("clip", load(Array(column, by_row=True), ROW), length)
