"""The loop form: what a function does, in order, with nothing particular to a target.

Its expressions are nodes too, but element-wise ones alone: all that one statement leaves for
another is in a `Buffer`, and is read as a symbol is, by a load.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from symgd.compiler.graph.build import ROW, extent, load, size
from symgd.compiler.graph.families.reductions import Reduction
from symgd.compiler.graph.node import ZERO, Array, Node, const
from symgd.compiler.graph.walk import topological

BLOCK = size("#block")  # the most rows that are worked on at once
FIRST_ROW = size("#first")  # where those rows start, as `ROW` counts within the block
ROWS_BEFORE = size("#before")  # the same, counted from the first row that the function is given
ALL_ROWS = size("#all rows")
OUT = "#out"  # the name of the array that receives the result


@dataclass(frozen=True)
class Buffer(Array):
    """A function's own memory, of any type. With the shape () it is a variable."""


@dataclass(frozen=True)
class Constants(Array):
    """A table of numbers that is part of the code, such as the coefficients of a method."""

    values: tuple[float, ...] = field(default=(), compare=False)
    lengths: tuple[Node, ...] = ()

    @classmethod
    def of(cls, name: str, table: Any) -> "Constants":
        """From a NumPy array, which is stored flat."""
        values, lengths = tuple(table.ravel().tolist()), tuple(map(const, table.shape))
        return cls(f"#{name}", (const(table.size),), values=values, lengths=lengths)

    def at(self, *indices: Node) -> Node:
        """One entry."""
        return load(self, flatten(indices, self.lengths))


@dataclass(frozen=True, eq=False)
class Write:
    """`place = value`, or with a `fold` such as the sum, `place += value`.

    Attributes
    ----------
    place : a load of the entry that is written. Where its indices come from data, a fold scatters.
    fresh : whether the place starts from the fold's neutral value, set as soon as its indices are
        known. Otherwise it starts from what it holds.
    """

    place: Node
    value: Node
    fold: Reduction | None = None
    fresh: bool = False


@dataclass(frozen=True, eq=False)
class Nest:
    """Parallel loops around some writes, none of which reads what another changes.

    Attributes
    ----------
    order : the axes, outermost first. With none, this is straight-line code.
    vector : the axis along which memory is contiguous, if one is worth spreading over a vector.
    starts, stops : by axis, where a loop may start late or stop early, in the axes around it.
    """

    order: tuple[Node, ...]
    writes: Sequence[Write]
    vector: Node | None = None
    starts: Mapping[Node, Node] = field(default_factory=dict)
    stops: Mapping[Node, Node] = field(default_factory=dict)

    def span(self, axis: Node) -> tuple[Node, Node]:
        """Where the loop over an axis starts and stops."""
        return self.starts.get(axis, ZERO), self.stops.get(axis, extent(axis))

    @property
    def roots(self) -> list[Node]:
        """All that the nest must compute."""
        return [node for write in self.writes for node in (write.value, *write.place.args)]

    @property
    def reads(self) -> list[Node]:
        """All that it loads."""
        return [node for node in topological(self.roots) if node.op == "load"]

    @property
    def is_product(self) -> bool:
        """Whether it only sums entries from memory, or products of two, as matrix products do."""
        write, *others = self.writes
        factors = write.value.args if write.value.op == "mul" else [write.value]
        sums = write.fold is not None and write.fold.combine == "add" and not others
        plain = all(factor.op == "load" for factor in factors)
        is_whole = not (self.starts or self.stops)
        return sums and plain and is_whole and not any(map(is_ragged, self.order))

    def depth(self, write: Write) -> int:
        """How many loops must be entered before the place of a write is known."""
        entered = (k + 1 for k, axis in enumerate(self.order) if axis in write.place.axes)
        return max(entered, default=0)


@dataclass(frozen=True, eq=False)
class Fill:
    """Set every entry of an array."""

    array: Array
    value: float


@dataclass(frozen=True, eq=False)
class Rank:
    """Replace each entry of a vector by its rank among the distinct ones. Only files need this."""

    array: Array
    room: Array  # of the same length, to sort in
    body: list["Statement"] = field(default_factory=list)  # for walks, which enter all but `Fill`


@dataclass(frozen=True, eq=False)
class For:
    """A loop whose turns must run in order, while an integer variable counts from 0."""

    counter: Buffer
    length: Node
    body: list["Statement"]


@dataclass(frozen=True, eq=False)
class While:
    """A loop that runs while a variable is not 0. Costs are estimated from its usual `turns`."""

    flag: Buffer
    turns: Node
    body: list["Statement"]


@dataclass(frozen=True, eq=False)
class If:
    """Statements that are skipped where a variable is 0."""

    flag: Buffer
    body: list["Statement"]


@dataclass(frozen=True, eq=False)
class Scan:
    """In a pass, a loop over the block's rows, one at a time. No nest in it runs over `ROW`."""

    body: list["Statement"]
    backwards: bool = False


@dataclass(frozen=True, eq=False)
class Pass:
    """One pass over the rows. They may be split wherever no group of `Signature.groups` is cut.

    Its body runs for each block of rows, in which case its nests have `ROW` among their axes; or,
    for a target without vectors, for each row.
    """

    body: list["Statement"]
    backwards: bool = False


class Operand(NamedTuple):
    """A whole array, with its axes in the order that a routine takes them."""

    array: Array
    order: tuple[int, ...]

    @classmethod
    def of(cls, entry: Node, axes: Sequence[Node]) -> "Operand":
        """The array that a load reads, over these of its indices."""
        return cls(entry.attr, tuple(map(entry.args.index, axes)))

    @staticmethod
    def can_be(entry: Node) -> bool:
        """Whether a node is a load that runs once over all of an array of numbers."""
        if entry.op != "load" or entry.attr.by_row or entry.type != "real":
            return False
        is_plain = set(entry.args) == entry.axes and len(entry.args) == len(entry.axes)
        return is_plain and tuple(map(extent, entry.args)) == entry.attr.shape


@dataclass(frozen=True, eq=False)
class Delegated:
    """Statements whose work a routine of `targets.dense` may do, where `excess` is not negative.

    They run if it declines.
    """

    body: list["Statement"]
    routine: str
    operands: tuple[Operand, ...]
    excess: Node


Statement = Nest | Fill | Rank | For | While | If | Scan | Pass | Delegated


@dataclass(frozen=True)
class Loops:
    """The statements of one function, and the memory that they need.

    If it `is_cut`, it is so long that its statements should be compiled a few at a time.
    """

    body: list[Statement]
    buffers: list[Buffer]
    is_cut: bool
    has_solves: bool = False  # of differential equations


def nests_in(body: Sequence[Statement]) -> Iterator[Nest]:
    """The nests among some statements, at any depth."""
    for statement in body:
        if isinstance(statement, Nest):
            yield statement
        elif not isinstance(statement, Fill):
            yield from nests_in(statement.body)


def flatten(indices: Sequence[Node], lengths: Sequence[Node]) -> Node:
    """The offset of an entry of an array that is stored by rows."""
    found = ZERO
    for index, length in zip(indices, lengths, strict=True):
        found = found * length + index
    return found


def offset(entry: Node) -> Node:
    """Where a load's entry lies in its array."""
    array = entry.attr
    return flatten(entry.args, (BLOCK, *array.shape) if array.by_row else array.shape)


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
