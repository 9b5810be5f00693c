"""The loop form: what a function does, in order, with nothing particular to a target."""

from dataclasses import dataclass, field

from symgd.compiler.graph.build import ROW, extent, size
from symgd.compiler.graph.node import Node

BLOCK = size("#block")  # the most rows that are worked on at once
FIRST_ROW = size("#first")  # where those rows start, as `ROW` counts within the block
MATRIX_READS = ("inverse", "adjugate", "det", "logabsdet")


@dataclass(frozen=True, eq=False)
class Output:
    """`out[position] += value`, once for each value of the axes."""

    position: Node
    value: Node
    axes: frozenset[Node]


@dataclass(frozen=True, eq=False)
class Write:
    """What a nest does with one value at each point.

    Attributes
    ----------
    op : "store" it in, or fold it by "sum", "product" or "maximum" into, the target.
    target : the node whose buffer is written, or an output.
    """

    op: str
    value: Node
    target: Node | Output

    @property
    def kept(self) -> frozenset[Node]:
        """The axes that the written place varies with."""
        if isinstance(self.target, Output):
            return self.target.position.axes
        return self.target.axes.union(self.target.attr if self.target.op == "matrix" else ())


@dataclass(eq=False)
class Nest:
    """Loops over some axes, in any order. With no axes it is straight-line code.

    A node is read from its buffer if an earlier step wrote one, and computed in place otherwise.
    """

    axes: frozenset[Node]
    writes: list[Write] = field(default_factory=list)

    @property
    def stored(self) -> set[Node]:
        """The nodes that this nest computes although they have buffers."""
        return {write.value for write in self.writes if write.target is write.value}

    @property
    def roots(self) -> list[Node]:
        """All that the nest must compute."""
        positions = [w.target.position for w in self.writes if isinstance(w.target, Output)]
        return [*(write.value for write in self.writes), *positions]


@dataclass(frozen=True, eq=False)
class Factorise:
    """Find the inverse, adjugate and determinant of a "matrix" node that has been stored."""

    matrix: Node


Step = Nest | Factorise


@dataclass
class Schedule:
    """The steps of one function.

    Attributes
    ----------
    before : run once; they do not depend on the rows.
    rows : run for each block of rows; sums over `ROW` carry on from block to block.
    after : run once, on those sums.
    buffered : the nodes that are kept in memory, in order of writing.
    """

    before: list[Step]
    rows: list[Step]
    after: list[Step]
    buffered: dict[Node, None]

    @property
    def steps(self) -> list[Step]:
        """All steps, in order."""
        return [*self.before, *self.rows, *self.after]


def is_ragged(axis: Node) -> bool:
    """Whether the axis runs over the non-zeros of a sparse row, and so varies in length."""
    return bool(extent(axis).axes)


def capacity(axis: Node) -> Node:
    """The room that a buffer needs along an axis."""
    if axis is ROW:
        return BLOCK
    if is_ragged(axis):  # its extent is min(this row's count, the widest row's)
        return next(arg for arg in extent(axis).args if arg.op == "size")
    return extent(axis)
