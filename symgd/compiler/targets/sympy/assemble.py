"""Blocks of a derivative, joined into one SymPy matrix over the flat order."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

import sympy as sp

from symgd.compiler.graph.build import extent
from symgd.compiler.graph.node import ONE, ZERO, Node
from symgd.compiler.graph.walk import substitute
from symgd.compiler.read.tensor import Tensor
from symgd.compiler.targets.sympy.abridged import MOST_WRITTEN_OUT, abridged
from symgd.compiler.targets.sympy.forms import FunctionMatrix, is_small
from symgd.compiler.targets.sympy.matrices import MatrixWriter
from symgd.compiler.targets.sympy.scalars import MOST_EVALUATED
from symgd.compiler.targets.sympy.spelling import Speller


class Block:
    """One block: a general entry, the axes along its rows, and those along its columns."""

    def __init__(self, tensor: Tensor, row_axes: int) -> None:
        single = {index: ZERO for index in tensor.axes if extent(index) is ONE}
        self.node = substitute(tensor.node, single)
        self.is_scalar = not tensor.axes
        self.sides = [
            tuple(index for index in side if index not in single)
            for side in (tensor.axes[:row_axes], tensor.axes[row_axes:])
        ]

    def transposed(self) -> "Block":
        """The block with rows and columns swapped."""
        block = Block(Tensor(self.node, self.sides[1] + self.sides[0]), len(self.sides[1]))
        block.is_scalar = self.is_scalar
        return block

    def shape(self, writer: MatrixWriter) -> list[Any]:
        """The numbers of rows and columns."""
        return [sp.Mul(*(writer.scalar(extent(index)) for index in side)) for side in self.sides]

    def neat(self, writer: MatrixWriter) -> Any:
        """The block in matrix notation, or None."""
        if not any(self.sides) or any(len(side) > 1 for side in self.sides):
            return None
        row, column = (side[0] if side else None for side in self.sides)
        return writer.matrix(self.node, row, column)

    def entry(self, writer: MatrixWriter, row: Any, column: Any) -> Any:
        """The entry at a row and a column."""
        indices: dict[Node, Any] = {}
        for side, position in zip(self.sides, map(sp.S, (row, column)), strict=True):
            for index in side[:0:-1]:
                length = writer.scalar(extent(index))
                indices[index], position = sp.Mod(position, length), sp.floor(position / length)
            indices.update(dict.fromkeys(side[:1], position))
        entry = writer.scalar(self.node, indices)
        return abridged(entry) if writer.measure(self.node) > MOST_WRITTEN_OUT else entry

    def written(self, writer: MatrixWriter) -> Any:
        """The block in matrix notation, or else by its entries."""
        neat = self.neat(writer)
        return _by_entries([[self]], writer) if neat is None else neat


def assemble(grid: Sequence[Sequence[Block]], writer: MatrixWriter) -> Any:
    """One matrix from rows of blocks."""
    if all(block.is_scalar for row in grid for block in row):
        return sp.Matrix([[block.entry(writer, 0, 0) for block in row] for row in grid])
    written = [[block.written(writer) for block in row] for row in grid]
    if len(grid) == len(grid[0]) == 1:
        return written[0][0]
    if all(isinstance(matrix, sp.MatrixBase) for row in written for matrix in row):
        return sp.ImmutableMatrix.vstack(*(sp.ImmutableMatrix.hstack(*row) for row in written))
    # BlockMatrix cannot be told that two sizes with different names are equal.
    lines = [{m.rows for m in row} for row in written]
    lines += [{m.cols for m in column} for column in zip(*written, strict=True)]
    if all(len(line) == 1 for line in lines):
        return sp.BlockMatrix(written)
    return _by_entries(grid, writer)


def _by_entries(grid: Sequence[Sequence[Block]], writer: MatrixWriter) -> Any:
    tops = [0, *accumulate(row[0].shape(writer)[0] for row in grid)]
    lefts = [0, *accumulate(block.shape(writer)[1] for block in grid[0])]
    if len(grid) == len(grid[0]) == 1 and is_small(tops[1], lefts[1]):
        return sp.ImmutableMatrix(tops[1], lefts[1], lambda i, j: grid[0][0].entry(writer, i, j))
    i, j = writer.index("ij", 0), writer.index("ij", 1)
    longest = max(writer.measure(block.node) for row in grid for block in row)
    spell = Speller(longest <= MOST_EVALUATED)
    rows = []
    for top, row, height in zip(tops, grid, _steps(tops), strict=False):
        entries = [
            block.entry(writer, _within(i, top, height, tops), _within(j, left, width, lefts))
            for left, block, width in zip(lefts, row, _steps(lefts), strict=False)
        ]
        rows.append(_pick(j, lefts, entries, spell))
    general = _pick(i, tops, rows, spell)
    general = abridged(general) if longest > MOST_WRITTEN_OUT else general
    return FunctionMatrix(tops[-1], lefts[-1], sp.Lambda((i, j), general))


def _steps(starts: list[Any]) -> list[Any]:
    return [b - a for a, b in pairwise(starts)]


def _within(index: Any, start: Any, length: Any, starts: list[Any]) -> Any:
    """The position in a block, kept inside it even where another block is the one picked."""
    return index if len(starts) == 2 else sp.Mod(index - start, length)


def _pick(index: Any, starts: list[Any], options: list[Any], spell: Speller) -> Any:
    result = options[-1]
    for end, option in zip(starts[-2:0:-1], options[-2::-1], strict=True):
        result = spell.branch(index < end, option, result)
    return result
