"""SymPy's matrix expressions to graph. Each is an array of two axes, as it is in SymPy."""

from functools import reduce
from typing import TYPE_CHECKING, Any

import sympy as sp

from symgd.compiler.graph.build import (
    add_all,
    as_number,
    call,
    eq,
    indicator,
    load,
    lt,
    mul_all,
    select,
)
from symgd.compiler.graph.node import ONE, ZERO, Node, is_integer, power
from symgd.compiler.read.tensor import Tensor, tabulate
from symgd.errors import SymgdError

if TYPE_CHECKING:
    from symgd.compiler.read.symbolic import SympyReader

_MOST_MATRIX_POWER = 64


class Maximum(sp.Expr):
    """The greatest entry of a matrix, for which SymPy has no expression at symbolic size."""

    is_commutative = True

    def __new__(cls, matrix: Any) -> Any:
        if all(length.is_Integer for length in map(sp.S, matrix.shape)) and matrix.rows <= 20:
            return sp.Max(*matrix.as_explicit(), evaluate=False)
        return super().__new__(cls, matrix)

    def _numpycode(self, printer: Any) -> str:
        return f"{printer._module_format('numpy.max')}({printer._print(self.args[0])})"


class MatrixReader:
    """One method for each of SymPy's matrix classes, named after it."""

    def __init__(self, reader: "SympyReader") -> None:
        self.reader, self.arrays = reader, reader.arrays

    def lower(self, expr: Any) -> Tensor:
        """The array of a matrix expression, a trace or a determinant."""
        for kind in type(expr).__mro__:
            if method := getattr(self, f"_read_{kind.__name__}", None):
                tensor: Tensor = method(expr)
                return tensor
        raise SymgdError(
            f"{type(expr).__name__} is not supported. Write its entries with Sum and indices."
        )

    def _shape(self, expr: Any) -> list[Node]:
        return [self.reader.length(length) for length in expr.shape]

    def _operands(self, expr: Any) -> list[Tensor]:
        return [self.reader.read(arg) for arg in expr.args]

    def _read_MatrixSymbol(self, expr: Any) -> Tensor:
        array = self.reader.declare(expr)
        if len(array.shape) == 2:
            return tabulate(array.shape, lambda i, j: load(array, i, j))
        return tabulate(self._shape(expr), lambda i, j: load(array, i if expr.cols == 1 else j))

    def _read_MatrixBase(self, expr: Any) -> Tensor:
        rows = [[Tensor(as_number(self.reader.scalar(e))) for e in row] for row in expr.tolist()]
        if not rows or not rows[0]:
            raise SymgdError("The formula holds an empty matrix.")
        return self.arrays.stack([self.arrays.stack(row) for row in rows])

    def _read_MatAdd(self, expr: Any) -> Tensor:
        return self.arrays.elementwise(lambda *entries: add_all(entries), *self._operands(expr))

    def _read_HadamardProduct(self, expr: Any) -> Tensor:
        return self.arrays.elementwise(lambda *entries: mul_all(entries), *self._operands(expr))

    def _read_HadamardPower(self, expr: Any) -> Tensor:
        return self.arrays.elementwise(power, *self._operands(expr))

    def _read_MatMul(self, expr: Any) -> Tensor:
        operands = self._operands(expr)
        product = self._chain([operand for operand in operands if operand.rank])
        scale = mul_all(operand.node for operand in operands if not operand.rank)
        return Tensor(scale * product.node, product.axes)

    def _chain(self, matrices: list[Tensor]) -> Tensor:
        """SymPy forgets the brackets. Starting from a column keeps A*B*x at the cost of A*x."""
        for count, factor in enumerate(matrices[:-1], 1):
            if factor.shape[1] is ONE:
                return self.arrays.matmul(
                    self._chain(matrices[:count]), self._chain(matrices[count:])
                )
        if matrices[-1].shape[1] is ONE:
            return reduce(lambda right, left: self.arrays.matmul(left, right), matrices[::-1])
        return reduce(self.arrays.matmul, matrices)

    def _read_Transpose(self, expr: Any) -> Tensor:
        return self.reader.read(expr.arg).transposed()

    def _read_Adjoint(self, expr: Any) -> Tensor:
        transposed = self._read_Transpose(expr)
        return Tensor(call("conjugate", transposed.node), transposed.axes)

    def _read_Trace(self, expr: Any) -> Tensor:
        return self.arrays.trace(self.reader.read(expr.arg))

    def _read_Determinant(self, expr: Any) -> Tensor:
        return self.arrays.of_square("det", self.reader.read(expr.arg))

    def _read_Maximum(self, expr: Any) -> Tensor:
        return self.arrays.reduce("maximum", self.reader.read(expr.args[0]))

    def _read_MatPow(self, expr: Any) -> Tensor:
        base, exponent = self.reader.read(expr.base), self.reader.scalar(expr.exp)
        if base.shape == (ONE, ONE):
            return Tensor(base.node**exponent, base.axes)
        if not (is_integer(exponent) and 0 < abs(exponent.attr) <= _MOST_MATRIX_POWER):
            raise SymgdError(
                f"A matrix power must be a whole number up to {_MOST_MATRIX_POWER}, not "
                f"{expr.exp}. For the power of each entry, use HadamardPower."
            )
        base = self.arrays.of_square("inverse", base) if exponent.attr < 0 else base
        return reduce(self.arrays.matmul, [base] * abs(int(exponent.attr)))

    def _read_ElementwiseApplyFunction(self, expr: Any) -> Tensor:
        operand = self.reader.read(expr.expr)
        return Tensor(self.reader.apply(expr.function, operand.node), operand.axes)

    def _read_FunctionMatrix(self, expr: Any) -> Tensor:
        return tabulate(self._shape(expr), lambda i, j: self.reader.apply(expr.lamda, i, j))

    def _read_Identity(self, expr: Any) -> Tensor:
        return tabulate(self._shape(expr), lambda i, j: indicator(eq(i, j)))

    def _read_ZeroMatrix(self, expr: Any) -> Tensor:
        return tabulate(self._shape(expr), lambda i, j: ZERO)

    def _read_OneMatrix(self, expr: Any) -> Tensor:
        return tabulate(self._shape(expr), lambda i, j: ONE)

    def _read_DiagMatrix(self, expr: Any) -> Tensor:
        column = self.reader.read(expr.args[0])
        column = column if column.shape[1] is ONE else column.transposed()
        return self.arrays.diagonal_matrix(Tensor(column.node, column.axes[:1]))

    def _read_DiagonalOf(self, expr: Any) -> Tensor:
        diagonal = self.arrays.diagonal(self.reader.read(expr.arg))
        return tabulate((*diagonal.shape, ONE), lambda i, j: self.arrays.entry(diagonal, i))

    def _read_MatrixSlice(self, expr: Any) -> Tensor:
        if any(step != 1 for _, _, step in expr.args[1:]):
            raise SymgdError(f"The slice {expr} has a step. Write it with Sum and indices.")
        spans = [(self.reader.length(a), self.reader.length(b)) for a, b, _ in expr.args[1:]]
        return self.arrays.part(self.reader.read(expr.parent), spans)

    def _read_BlockMatrix(self, expr: Any) -> Tensor:
        def beside(blocks: list[Tensor]) -> Tensor:
            return reduce(self._above, (block.transposed() for block in blocks)).transposed()

        rows = expr.blocks.tolist()
        return reduce(self._above, (beside([self.reader.read(b) for b in row]) for row in rows))

    def _above(self, top: Tensor, bottom: Tensor) -> Tensor:
        scope, height = self.reader.scope, top.shape[0]
        scope.equal(top.shape[1], bottom.shape[1])

        def entry(i: Node, j: Node) -> Node:
            upper, lower = self.arrays.at(top, i, j), self.arrays.at(bottom, i - height, j)
            return select(lt(i, height), upper, lower)

        return tabulate((scope.length(height + bottom.shape[0]), top.shape[1]), entry)
