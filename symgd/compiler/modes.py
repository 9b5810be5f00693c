"""What each kernel of a formula computes. Results are flat, with their parts end to end."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

from symgd.compiler.differentiate import forward
from symgd.compiler.differentiate.held import with_held
from symgd.compiler.differentiate.terms import (
    FLAT,
    Calculus,
    Layout,
    Place,
    Term,
    values,
    weighted_sum,
)
from symgd.compiler.graph import build
from symgd.compiler.graph.build import ROW, ROW_COUNT, TRUE, both, extent, when
from symgd.compiler.graph.families.links import count_of
from symgd.compiler.graph.linear import plus, times, total
from symgd.compiler.graph.links.equations import groupings_in
from symgd.compiler.graph.node import ONE, TWO, ZERO, Array, Node
from symgd.compiler.graph.walk import arrays_in, substitute, topological
from symgd.compiler.loops.form import Constants
from symgd.compiler.loops.outputs import Result
from symgd.compiler.loops.signature import DIRECTION, Signature, numbers_of
from symgd.compiler.loops.triplets import triplets
from symgd.compiler.read.tensor import Tensor
from symgd.compiler.structure import lengths_in, size_names


@dataclass(frozen=True)
class Modes:
    """One method for each kernel.

    Attributes
    ----------
    outputs : the value. With `summed`, it is one row's, and kernels give the sum over rows.
    residuals : for least squares, what the value is the sum of squares of.
    weight : a row's weight.
    """

    params: tuple[Array, ...]
    outputs: tuple[Tensor, ...]
    summed: bool = False
    residuals: tuple[Tensor, ...] = ()
    weight: Node = ONE

    @cached_property
    def calculus(self) -> Calculus:
        """Derivatives in the parameters."""
        return Calculus(self.params)

    @cached_property
    def inputs(self) -> Layout:
        """The flat order of the parameters."""
        return self.calculus.layout

    @cached_property
    def results(self) -> Layout:
        """The flat order of the value."""
        return Layout([output.shape for output in self.outputs])

    @cached_property
    def signature(self) -> Signature:
        """The sizes and symbols that the kernels read."""
        roots = self._read()
        lengths = [*lengths_in(roots), *(n for param in self.params for n in param.shape)]
        # The length of a sparse row is read from columns of its own.
        arrays, params = arrays_in([*roots, *lengths]), {param.name for param in self.params}
        sizes = frozenset().union(*map(size_names, lengths)) - {ROW_COUNT.attr}
        given = (arrays[name] for name in sorted(arrays) if name not in params)
        data = tuple(array for array in given if not isinstance(array, Constants))
        groups = tuple(groupings_in(roots))
        numbers = tuple({array: None for each in groups for array in numbers_of(each)})
        sizes |= {count_of(array).attr for array in numbers}
        return Signature(self.params, tuple(sorted(sizes)), data + numbers, groups)

    def _read(self) -> list[Node]:
        tensors = (*self.outputs, *self.residuals)
        return [*(n for t in tensors for n in (t.node, *t.axes)), self.weight]

    @cached_property
    def iterates(self) -> bool:
        """Whether any part of the value is iterated, which high precision cannot mend."""
        return any(n.operation.iterates for n in topological(t.node for t in self.outputs))

    @cached_property
    def totals(self) -> tuple[Tensor, ...]:
        """The value that kernels give."""
        if not self.summed:
            return self.outputs
        row = self._weighted(self.outputs[0].node)
        # `total` would guard the sum by a count over all rows, which no row can know in time.
        return (Tensor(build.sum_over(row, ROW) if row.op == "when" else total(row, [ROW])),)

    @cached_property
    def slopes(self) -> list[Term]:
        """The gradient's terms."""
        return self.calculus.gradient(self.totals[0].node)

    @cached_property
    def tangents(self) -> list[Term]:
        """The Jacobian's terms."""
        return self.calculus.jacobian(self.totals)

    @cached_property
    def curvatures(self) -> list[Term]:
        """The Hessian's terms."""
        return self._curvatures(self.calculus)

    @cached_property
    def _compact(self) -> Calculus:
        return Calculus(self.params, compact=True)

    def _curvatures(self, calculus: Calculus) -> list[Term]:
        if self.summed and self.calculus.picks_by_row(self.outputs[0].node):
            # An entry that the row picks must meet the sum over rows last.
            per_row = calculus.hessian(self._weighted(self.outputs[0].node), per_row=True)
            return [_of_all_rows(term) for term in per_row]
        return calculus.hessian(self.totals[0].node)

    @cached_property
    def weighted_curvatures(self) -> list[Term]:
        """The terms of the Hessian of `v` times the value."""
        weights = Array(DIRECTION, (self.results.size,))
        return self.calculus.hessian(weighted_sum(self.totals, weights))

    def guarded(self, products: bool = True) -> "Modes":
        """The same kernels, in which what the data holds at 0 or infinity has the slope 0."""
        tensors, count = (*self.outputs, *self.residuals), len(self.outputs)
        roots = with_held([tensor.node for tensor in tensors], self.calculus.names, products)
        new = tuple(Tensor(node, tensor.axes) for node, tensor in zip(roots, tensors, strict=True))
        return replace(self, outputs=new[:count], residuals=new[count:])

    def _weighted(self, node: Node) -> Node:
        """A row of weight 0 does not count, even if its loss is not finite."""
        return times(when(build.ne(self.weight, 0), self.weight), node)

    def result(self, mode: str) -> Result:
        """What a mode computes. A mode is the name of a method below, with its arguments."""
        method, *words = mode.split()
        result: Result = getattr(self, method)(*words)
        return result

    def value(self) -> Result:
        """The value. A loss whose differential equations cannot be solved is infinite."""
        terms = values(self.totals)
        if self.summed and any(node.op == "state" for node in topological([terms[0].value])):
            loss = terms[0].value
            terms = [Term(terms[0].places, build.select(build.eq(loss, loss), loss, math.inf))]
        return Result().dense(terms, self.results)

    def gradient(self) -> Result:
        """The value and the gradient."""
        return self.value().dense(self.slopes, self.inputs)

    def hessian(self) -> Result:
        """The value, the gradient and the Hessian."""
        return self.gradient().dense(self._curvatures(self._compact), self.inputs, self.inputs)

    def diagonal(self) -> Result:
        """The value, the gradient and the Hessian's diagonal."""
        curvatures = self._curvatures(self._compact)
        terms = [_on_diagonal(t) for t in curvatures if t.places[0].block == t.places[1].block]
        terms += [self._in_own_column(t) for t in curvatures if t.places[1].block == FLAT]
        return self.gradient().dense(terms, self.inputs)

    def hvp(self) -> Result:
        """The Hessian times `v`."""
        return Result().dense(self.calculus.along(self.slopes, self._direction(1)), self.inputs)

    def jacobian(self) -> Result:
        """The Jacobian."""
        return Result().dense(self._compact.jacobian(self.totals), self.results, self.inputs)

    def value_and_jacobian(self) -> Result:
        """The value and the Jacobian."""
        return self.value().dense(self._compact.jacobian(self.totals), self.results, self.inputs)

    def jvp(self) -> Result:
        """The Jacobian times `v`."""
        terms = self.calculus.along(values(self.totals), self._direction(1))
        return Result().dense(terms, self.results)

    def vjp(self) -> Result:
        """`v` times the Jacobian."""
        root = weighted_sum(self.totals, Array(DIRECTION, (self.results.size,)))
        return Result().dense(self.calculus.gradient(root), self.inputs)

    def normal(self) -> Result:
        """The value, the gradient and 2 JᵀJ: the Hessian but for the residuals' curvature."""
        if not self.residuals:
            return self.hessian()
        jacobian = self._compact.jacobian(self.residuals)
        products = self._gram(jacobian, self.residuals, TWO)
        return self.gradient().dense(products, self.inputs, self.inputs)

    def whitened(self) -> Result:
        """As `normal`, with J V in place of J, for the square matrix V in `v`.

        If V is near the inverse of J's triangular factor, J V is well conditioned, so its normal
        equations lose no digits; and unlike a QR factorisation they are still a sum over rows.
        """
        flat = Layout([(self.inputs.size,)])
        if not self.residuals:
            slopes = self._along_columns(values(self.totals))
            first, second = (
                [Term(t.places[1:], t.value) for t in terms]
                for terms in (slopes, self._along_columns(slopes))
            )
            return self.value().dense(first, flat).dense(second, flat, flat)
        jacobian = self._along_columns(values(self.residuals))
        gradient = [
            self._over_outputs(Term(t.places[1:], times(TWO * r.node, t.value)), r)
            for t, r in zip(jacobian, self.residuals, strict=True)
        ]
        result = self.value().dense(self._over_rows(gradient), flat)
        return result.dense(self._gram(jacobian, self.residuals, TWO), flat, flat)

    def scores(self) -> Result:
        """The sum over rows of the outer product of each row's weighted gradient with itself."""
        return Result().dense(self.square("scores"), self.inputs, self.inputs)

    def whitened_scores(self) -> Result:
        """As `scores`, with each gradient times the square matrix in `v`."""
        terms = self._gram(self._along_columns(values(self.outputs)), self.outputs, self.weight)
        return Result().dense(terms, *[Layout([(self.inputs.size,)])] * 2)

    def each_row(self) -> Result:
        """Each output for every row, one output after the other."""
        return Result().per_row([(output.node, (ROW, *output.axes)) for output in self.outputs])

    def entries_read(self) -> Result:
        """The flat positions of the parameters that the given rows read."""
        from symgd.compiler.reads import entries_read

        data = {array.name for array in self.signature.data}
        return entries_read(self.totals[0].node, self.calculus, data)

    def each_jacobian(self) -> Result:
        """The flat value for every row, and then its Jacobian for every row."""
        result = Result().dense_by_row(values(self.outputs), self.results)
        return result.dense_by_row(self.calculus.jacobian(self.outputs), self.results, self.inputs)

    def entries(self, matrix: str) -> list[Term]:
        """The terms of the "jacobian", the "hessian" or the "weighted_hessian"."""
        if matrix == "weighted_hessian":
            return self.weighted_curvatures
        return self.curvatures if matrix == "hessian" else self.tangents

    def sparse_values(self, matrix: str) -> Result:
        """A value for each point of each term."""
        terms = self.entries(matrix)
        return Result().triplets(terms, [term.value for term in terms])

    def constraints(self) -> Result:
        """The value, then `sparse_values` of the Jacobian and of the weighted Hessian."""
        terms = [*self.tangents, *self.weighted_curvatures]
        return self.value().triplets(terms, [term.value for term in terms])

    def sparse_places(self, matrix: str) -> Result:
        """For each of those values, 1 + its position in the dense matrix; or 0 for padding."""
        return Result().triplets(self.entries(matrix), self.places(matrix))

    @lru_cache(maxsize=16)  # noqa: B019 (equal modes are meant to share them)
    def places(self, matrix: str) -> list[Node]:
        """For each term, 1 + its position in the dense matrix."""
        rows = self.results if matrix == "jacobian" else self.inputs
        return [
            1 + rows.position(t.places[0]) * self.inputs.size + self.inputs.position(t.places[1])
            for t in self.entries(matrix)
        ]

    def _in_own_column(self, term: Term) -> Term:
        """The diagonal entry of a row of the Hessian that was derived for all columns at once."""
        row, column = term.places
        is_own = build.eq(self.inputs.position(row), *column.indices)
        return Term((row,), total(when(is_own, term.value), column.axes))

    def square(self, matrix: str) -> list[Term]:
        """The terms of the matrix that the mode "hessian", "normal" or "scores" gives."""
        tensors, factor = self._squared(matrix)
        if not tensors:
            return self.curvatures
        return self._gram(self.calculus.jacobian(tensors), tensors, factor)

    def triplet_values(self, matrix: str) -> Result:
        """Values that add up to such a matrix, in its sparse form."""
        return self._triplets(matrix)[0]

    def triplet_places(self, matrix: str) -> Result:
        """Where each of those goes."""
        return self._triplets(matrix)[1]

    def gram_product(self, matrix: str) -> Result:
        """Such a matrix times `v`. As Jᵀ(J v), it keeps twice the digits of the matrix."""
        tensors, factor = self._squared(matrix)
        if not tensors:
            return self.hvp()
        changes, terms = self.calculus.along(values(tensors), self._direction(1)), []
        for slope in self.calculus.jacobian(tensors):
            block = slope.places[0].block
            value = times(times(factor, changes[block].value), slope.value)
            terms.append(self._over_outputs(Term(slope.places[1:], value), tensors[block]))
        return Result().dense(self._over_rows(terms), self.inputs)

    def _squared(self, matrix: str) -> tuple[tuple[Tensor, ...], Node]:
        """What has the Jacobian J in a matrix's factor * JᵀJ, and that factor."""
        by_name = {"normal": (self.residuals, TWO), "scores": (self.outputs, self.weight)}
        return by_name.get(matrix, ((), ONE))

    @lru_cache(maxsize=64)  # noqa: B019 (their length is asked for before they are compiled)
    def _triplets(self, matrix: str) -> tuple[Result, Result]:
        return triplets(self.square(matrix), self.inputs)

    def _direction(self, rank: int) -> Array:
        return Array(DIRECTION, (self.inputs.size,) * rank)

    def _along_columns(self, terms: Sequence[Term]) -> list[Term]:
        """Each term's derivative along each column of `v`, which becomes its last place."""
        level = forward.free_level([n for t in terms for n in (t.value, *t.axes)])
        column = build.axis(self.inputs.size, level)
        slopes = self.calculus.along(terms, self._direction(2), column)
        return [Term((*t.places, Place(0, (column,))), t.value) for t in slopes]

    def _gram(self, jacobian: list[Term], outputs: Sequence[Tensor], factor: Node) -> list[Term]:
        """factor * JᵀJ, summed over weighted rows. Each product is formed once, for both sides."""
        level = forward.free_level([n for t in jacobian for n in (t.value, *t.axes)])
        by_output: dict[int, list[Term]] = {}
        for term in jacobian:
            by_output.setdefault(term.places[0].block, []).append(term)
        squares, crossed = list[Term](), list[Term]()
        for block, terms in by_output.items():
            terms.sort(key=lambda term: term.places[1].block)
            copies = [_renamed(term, {ROW, *outputs[block].axes}, level) for term in terms]
            for k, a in enumerate(terms):
                for b in copies[k:]:
                    product = Term((a.places[1], b.places[1]), times(a.value, b.value))
                    products = squares if b is copies[k] else crossed
                    products.append(self._over_outputs(product, outputs[block]))
        squares, crossed = (
            self._over_rows([Term(t.places, times(factor, t.value)) for t in _merged(products)])
            for products in (squares, crossed)
        )
        return [*squares, *crossed, *(Term(term.places[::-1], term.value) for term in crossed)]

    @staticmethod
    def _over_outputs(term: Term, output: Tensor) -> Term:
        placed = frozenset().union(*(place.axes for place in term.places))
        return Term(term.places, total(term.value, set(output.axes) - placed))

    def _over_rows(self, terms: Sequence[Term]) -> list[Term]:
        return [_of_all_rows(Term(t.places, self._weighted(t.value))) for t in _merged(terms)]


def _of_all_rows(term: Term) -> Term:
    """A term of one row, as a term of the sum over rows."""
    if any(ROW in place.axes for place in term.places):
        return term
    return Term(term.places, total(term.value, [ROW]))


def _merged(terms: Sequence[Term]) -> list[Term]:
    merged: dict[tuple[Place, ...], Node] = {}
    for term in terms:
        merged[term.places] = plus(merged.get(term.places, ZERO), term.value)
    return [Term(places, value) for places, value in merged.items()]


def _substituted(term: Term, indices: dict[Node, Node]) -> Term:
    places = (Place(p.block, tuple(substitute(i, indices) for i in p.indices)) for p in term.places)
    return Term(tuple(places), substitute(term.value, indices))


def _renamed(term: Term, shared: set[Node], level: int) -> Term:
    """The term over axes of its own, but for the shared ones."""
    own = build.in_order(term.axes - shared)
    return _substituted(term, {a: build.axis(extent(a), level + k) for k, a in enumerate(own)})


def _on_diagonal(term: Term) -> Term:
    """The part of a Hessian's term whose two places are one."""
    for position in range(len(term.places[0].indices)):
        row, column = (place.indices[position] for place in term.places)
        # Distinct points of an axis, or of a sparse row, are distinct entries.
        own, other = (index.axes - {ROW} for index in (row, column))
        if len(own) == len(other) == 1 and (
            row.op == "axis" or (row.op == "load" and row.type == "integer")
        ):
            merged = dict(zip(other, own, strict=True))
            if substitute(column, merged) is row and extent(*own) is extent(*other):
                term = _substituted(term, merged)
    same = TRUE
    for row, column in zip(*(place.indices for place in term.places), strict=True):
        same = both(same, TRUE if row is column else build.eq(row, column))
    value = total(when(same, term.value), term.axes - term.places[0].axes - {ROW})
    diagonal = Term(term.places[:1], value)
    return _of_all_rows(diagonal) if ROW in term.axes else diagonal
