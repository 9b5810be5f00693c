"""Graph to SymPy in matrix notation, where the formula of the general entry has one."""

from collections.abc import Iterable
from typing import Any

import sympy as sp
from sympy.matrices.expressions.matexpr import MatrixElement

from symgd.compiler.graph.algebra import factors, from_factors, terms
from symgd.compiler.graph.build import extent, fresh_axis, load, reduction, with_args
from symgd.compiler.graph.node import ONE, ZERO, Array, Node
from symgd.compiler.graph.operations import MATRIX, TRUTH
from symgd.compiler.graph.walk import arrays_in, substitute, topological
from symgd.compiler.targets.sympy.forms import Entrywise
from symgd.compiler.targets.sympy.scalars import MOST_EVALUATED, ScalarWriter, number

# The axis of a side of a matrix, or None for a side of length 1.
Side = Node | None
# A sum of products of matrices, as {product: scalar coefficient}.
Polynomial = dict[tuple[Any, ...], Any]


def _is_source(node: Node) -> bool:
    """Whether a node is anything but an element-wise function of its operands."""
    if node in node.axes or node.op == "load" or node.operation.binds:
        return True
    return any(arg.type == MATRIX for arg in node.args)


class _NoMatrixForm(Exception):
    """The entry can only be written with indices."""


class MatrixWriter(ScalarWriter):
    """Writes matrices, and the dot products, traces and determinants inside scalars."""

    def matrix(self, node: Node, row: Side, column: Side) -> Any:
        """The matrix with this general entry, or None if it has no form without indices."""
        if self.measure(node) > 5 * MOST_EVALUATED:
            return None
        try:
            return self._written(node, row, column)
        except _NoMatrixForm:
            return None

    def shortcut(self, node: Node) -> Any:
        """A square matrix, a dot product or a trace."""
        if node.axes or node.op not in ("matrix", "sum"):
            return None
        if node.op == "matrix":
            return self.matrix(node.args[0], *node.attr)
        try:
            small = self.measure(node) <= MOST_EVALUATED
            return self._contracted(node.args[0], node.attr[0]) if small else None
        except _NoMatrixForm:
            return None

    def _contracted(self, body: Node, index: Node) -> Any:
        if body.op == "load" and body.args == (index, index):
            return sp.Trace(self._symbol(body.attr))
        powers = factors(body)
        parts = [factor for factor, count in powers.items() for _ in range(count)]
        if len(parts) != 2 or min(powers.values()) < 0 or any(not p.axes for p in parts):
            raise _NoMatrixForm
        if _sources(parts[0]) == _sources(parts[1]) and parts[0] is not parts[1]:
            raise _NoMatrixForm  # one function of one vector reads better as a sum
        left, right = sorted(parts, key=self._precedence)
        row, column = self._written(left, None, index), self._written(right, index, None)
        return MatrixElement(_scaled(1, (row, column)), 0, 0)

    def _precedence(self, node: Node) -> tuple[bool, int]:
        """Plain vectors go first, and parameters before data."""
        order = self.symbols.order
        return node.op != "load", min((order.get(n, 0) for n in arrays_in([node])), default=0)

    def _length(self, side: Side) -> Any:
        return sp.S.One if side is None else self.scalar(extent(side))

    def _written(self, node: Node, row: Side, column: Side) -> Any:
        polynomial = self._polynomial(node, row, column)
        shape = self._length(row), self._length(column)
        return self._sum(polynomial, shape[0]) if polynomial else sp.ZeroMatrix(*shape)

    def _polynomial(self, node: Node, row: Side, column: Side) -> Polynomial:
        result: Polynomial = {}
        for term, weight in terms(node).items():
            powers = factors(term)
            scale = number(weight) * self.scalar(_product(powers, set()))
            varying = {factor: count for factor, count in powers.items() if factor.axes}
            for chain, coefficient in self._monomial(varying, row, column).items():
                result[chain] = result.get(chain, 0) + scale * coefficient
        return {chain: scale for chain, scale in result.items() if scale != 0}

    def _monomial(self, powers: dict[Node, int], row: Side, column: Side) -> Polynomial:
        """A product of entries: a matrix scaled by rows and by columns, or an outer product."""
        left, core, right = (_product(powers, axes) for axes in ({row}, {row, column}, {column}))
        if row is None or column is None:
            vector = right if row is None else left
            return self._entrywise_product(vector, row, column)
        if core is ONE:
            if left is right is ONE:
                return self._entrywise_product(ONE, row, column)
            return self._chain(
                self._polynomial(left, row, None), self._polynomial(right, None, column)
            )
        middle = self._entrywise_product(core, row, column)
        return self._chain(self._diagonal(left, row), middle, self._diagonal(right, column))

    def _diagonal(self, node: Node, side: Node) -> Polynomial:
        if not node.axes:
            return {(): self.scalar(node)}
        scale, vector = self._primitive(self._polynomial(node, side, None))
        return {(sp.DiagMatrix(vector),): scale}

    def _entrywise_product(self, node: Node, row: Side, column: Side) -> Polynomial:
        """A product whose factors all vary along every side."""
        if node is ONE:
            return {(sp.OneMatrix(self._length(row), self._length(column)),): sp.S.One}
        powers, sources = factors(node), _sources(node)
        if powers == {node: 1}:
            return self._factor(node, row, column)
        if len(sources) == 1 and sources[0].op != "axis":
            return self._function_of(node, sources[0], row, column)
        if len(powers) == 1:
            return self._function_of(node, next(iter(powers)), row, column)
        parts = [self._polynomial(f**count, row, column) for f, count in powers.items()]
        scales, matrices = zip(*map(self._primitive, parts), strict=True)
        return {(sp.HadamardProduct(*matrices),): sp.Mul(*scales)}

    def _factor(self, node: Node, row: Side, column: Side) -> Polynomial:
        if node.op == "load":
            return {(self._oriented(self._symbol(node.attr), node.args, row, column),): sp.S.One}
        if node.op == "add":
            scale, matrix = self._primitive(self._polynomial(node, row, column))
            return {(matrix,): scale}
        if node.op == "sum":
            return self._matrix_product(node.args[0], node.attr[0], row, column)
        if node.op == "inverse" and not node.args[0].axes:
            inverse = sp.Inverse(self.scalar(node.args[0]))
            return {(self._oriented(inverse, node.args[1:], row, column),): sp.S.One}
        if node.op == "when" and node.args[0].op == "eq" and {*node.args[0].args} == {row, column}:
            assert row is not None and column is not None
            if extent(row) is extent(column):
                return self._diagonal(substitute(node.args[1], {column: row}), row)
        for candidates in (_sources(node), [arg for arg in node.args if arg.axes]):
            if len(candidates) == 1 and not _is_source(node):
                return self._function_of(node, candidates[0], row, column)
        raise _NoMatrixForm

    def _symbol(self, array: Array) -> Any:
        if self.symbols.is_indexed(array):
            raise _NoMatrixForm
        return self.symbol(array)

    def _oriented(self, matrix: Any, indices: tuple[Node, ...], row: Side, column: Side) -> Any:
        """The matrix or its transpose, if the indices run over all of it."""
        sides: tuple[Side, ...] = indices
        if len(indices) == 1:
            sides = (*indices, None) if matrix.cols == 1 else (None, *indices)
        if sides not in ((row, column), (column, row)):
            raise _NoMatrixForm
        if any(
            self._length(side) != self._resolved(n)
            for side, n in zip(sides, matrix.shape, strict=True)
        ):
            raise _NoMatrixForm
        if sides == (row, column):
            return matrix
        return (
            matrix.T
            if all(arg.is_Atom or arg.is_symbol for arg in matrix.args)
            else sp.Transpose(matrix)
        )

    def _resolved(self, length: Any) -> Any:
        """A length of the user's, in the sizes that stand for their equals in the graph."""
        aliases = {
            self.symbols.size(name): self.scalar(to) for name, to in self.symbols.aliases.items()
        }
        return sp.S(length).xreplace(aliases)

    def _function_of(self, node: Node, operand: Node, row: Side, column: Side) -> Polynomial:
        """A function of one matrix, entry by entry."""
        if operand.type == TRUTH:
            raise _NoMatrixForm
        self.measure(node)
        # One variable for each depth of nesting, so that equal functions are equal expressions.
        variable = Array(f"#entry{self.depths[node]}")
        entry = self.symbols.known.setdefault(variable.name, sp.Dummy("d", real=True))
        done = {operand: load(variable)}
        for part in topological([node], lambda part: part is operand or not part.axes):
            if part not in done:
                done[part] = (
                    with_args(part, (*map(done.__getitem__, part.args),)) if part.axes else part
                )
        function = sp.Lambda(entry, self.scalar(done[node]))
        return {(Entrywise(function, self._written(operand, row, column)),): sp.S.One}

    def _matrix_product(self, body: Node, index: Node, row: Side, column: Side) -> Polynomial:
        if index in (row, column):
            renamed = fresh_axis(extent(index), [side for side in (row, column) if side])
            body, index = substitute(body, {index: renamed}), renamed
        powers = factors(body)
        tangled = [f for f in powers if {row, column} <= f.axes and index in f.axes]
        if tangled:
            return self._polynomial(_untangled(powers, tangled[0], index), row, column)
        outside = {f: count for f, count in powers.items() if index not in f.axes}
        if outside:
            inner = reduction("sum", from_factors(factors(body / from_factors(outside))), index)
            return self._polynomial(from_factors(outside) * inner, row, column)
        left, right = (
            ONE if side is None else _product(powers, {side, index}) for side in (row, column)
        )
        middle = _product(powers, {index})
        if left is ONE or right is ONE:
            left, right, middle = (middle, right, ONE) if left is ONE else (left, middle, ONE)
        return self._chain(
            self._polynomial(left, row, index),
            self._diagonal(middle, index),
            self._polynomial(right, index, column),
        )

    def _chain(self, *polynomials: Polynomial) -> Polynomial:
        """A product. A factor that is a sum keeps its brackets."""
        chain: tuple[Any, ...] = ()
        scale = sp.S.One
        for polynomial in polynomials:
            if not polynomial:
                return {}
            if len(polynomial) > 1:
                factor, matrix = self._primitive(polynomial)
                polynomial = {(matrix,): factor}
            ((part, factor),) = polynomial.items()
            chain, scale = chain + part, scale * factor
        return {chain: scale}

    def _primitive(self, polynomial: Polynomial) -> tuple[Any, Any]:
        """(scale, matrix), where the matrix starts with a positive term in the parameters."""
        side = next((chain[0].rows for chain in polynomial if chain), None)
        if side is None:
            raise _NoMatrixForm
        names = {param.name for param in self.symbols.params}
        lead = max(polynomial, key=lambda chain: any(_mentions(m, names) for m in chain))
        scale = polynomial[lead]
        if any(other not in (scale, -scale) for other in polynomial.values()):
            scale = sp.S(-1 if scale.could_extract_minus_sign() else 1)
            rest = {chain: other * scale for chain, other in polynomial.items()}
        else:
            rest = {chain: sp.S(1 if other == scale else -1) for chain, other in polynomial.items()}
        return scale, self._sum(rest, side)

    def _sum(self, polynomial: Polynomial, side: Any) -> Any:
        """The polynomial, with a factor that products end or start with taken out."""
        for end in (-1, 0):
            for shared in dict.fromkeys(chain[end] for chain in polynomial if len(chain) > 1):
                group = [c for c in polynomial if len(c) > 1 and c[end] == shared]
                if len(group) > 1:
                    inner = {(c[:-1] if end else c[1:]): polynomial[c] for c in group}
                    scale, matrix = self._primitive(inner)
                    polynomial = {c: s for c, s in polynomial.items() if c not in group}
                    chain = (matrix, shared) if end else (shared, matrix)
                    polynomial[chain] = polynomial.get(chain, 0) + scale
        products = (
            _scaled(scale, chain or (sp.Identity(side),)) for chain, scale in polynomial.items()
        )
        summands = [part for product in products for part in sp.MatAdd.make_args(product)]
        return (
            summands[0]
            if len(summands) == 1
            else sp.MatAdd(*sorted(summands, key=sp.default_sort_key))
        )


def _scaled(scale: Any, chain: Iterable[Any]) -> Any:
    """A product. SymPy's operators call `doit`, which would try to sum each Sum in closed form."""
    parts = [scale, *(part for matrix in chain for part in sp.MatMul.make_args(matrix))]
    scale = sp.Mul(*(part for part in parts if not getattr(part, "is_Matrix", False)))
    matrices = [part for part in parts if getattr(part, "is_Matrix", False)]
    if scale == 1 and len(matrices) == 1:
        return matrices[0]
    return sp.MatMul(*([] if scale == 1 else [scale]), *matrices)


def _mentions(matrix: Any, names: set[str]) -> bool:
    return any(str(getattr(symbol, "name", "")) in names for symbol in matrix.free_symbols)


def _product(powers: dict[Node, int], axes: set[Side]) -> Node:
    """The product of the factors that vary along exactly these axes."""
    return from_factors({factor: count for factor, count in powers.items() if factor.axes == axes})


def _sources(node: Node) -> list[Node]:
    """The arrays of which the node is an element-wise function."""
    order = topological([node], lambda part: _is_source(part) or not part.axes)
    return [part for part in order if _is_source(part) and part.axes]


def _untangled(powers: dict[Node, int], factor: Node, index: Node) -> Node:
    """A sum whose factor varies along three axes, multiplied out over that factor's terms."""
    if factor.op != "add" or powers[factor] != 1:
        raise _NoMatrixForm
    rest = from_factors({other: count for other, count in powers.items() if other is not factor})
    parts = (reduction("sum", rest * term, index) * w for term, w in terms(factor).items())
    return sum(parts, ZERO)
