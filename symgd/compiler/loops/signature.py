"""How a kernel is called. Every kernel is

    int kernel(int64 *frame, double *x, double *v, double *out,
               int64 start, int64 stop, int64 *order, int64 problem)

It adds to `out` what rows `start` to `stop` contribute at the parameters `x`. `v` is a direction,
`order` an optional list that the row numbers are looked up in, and `problem` picks one of a stack
of data sets. It returns 0, or 1 if memory ran out.

A column that is not plain float64 is copied, a block at a time, from its description. That is an
array of 64-bit words: the entries in a row and the number of segments, then for each segment its
type, its address, its entries in a row, the bytes from one problem to the next, and the entries
from one row and from one entry to the next. A sparse matrix is one segment of type `SPARSE`, whose
last two words are the addresses of its row starts and column numbers.
"""

from dataclasses import dataclass
from functools import cached_property

from symgd.compiler.differentiate.terms import Layout
from symgd.compiler.graph.links.equations import unordered
from symgd.compiler.graph.node import Array, Node
from symgd.compiler.loops.form import ALL_ROWS

DIRECTION = "#direction"  # the name of any array that is read from `v`
STAGE_SLOT = 1
# A column's slots: its address if it can be read in place, or 0; the bytes from one problem to the
# next; and the description that the staging routine copies any other column from.
IN_PLACE, PROBLEM_STRIDE, DESCRIPTION = range(3)
HEADER_WORDS, SEGMENT_WORDS = 2, 6
TYPES = ("float64", "float32", *(f"{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64)))
SPARSE = len(TYPES)
TILE = 4  # contiguous columns that are transposed at once


def numbers_of(groups: Node) -> dict[Array, Node]:
    """The columns that a grouping needs, each with what it numbers: its groups, then its ranks."""
    keyed = (each for each in (unordered(groups), groups) if each.args[1:])
    return {Array(f"#groups {each.digest:x}", by_row=True): each for each in keyed}


@dataclass(frozen=True)
class Signature:
    """What the frame holds, in 8-byte slots.

    First come the number of rows and the staging routine; then each size; then each scalar's
    value, each constant array's address and each column's three slots. Among them are the columns
    and counts that the runtime makes by numbering `groups`, the groupings by which rows see rows.
    """

    params: tuple[Array, ...]
    sizes: tuple[str, ...]
    data: tuple[Array, ...]
    groups: tuple[Node, ...] = ()

    @cached_property
    def layout(self) -> Layout:
        """Where each parameter lies in `x`."""
        return Layout([param.shape for param in self.params])

    @cached_property
    def blocks(self) -> dict[str, int]:
        """Each parameter's position in the layout."""
        return {param.name: block for block, param in enumerate(self.params)}

    @cached_property
    def slots(self) -> dict[str, int]:
        """The first slot of each size and symbol. The key "" holds the frame's length."""
        slots = {ALL_ROWS.attr: 0, **{name: 2 + k for k, name in enumerate(self.sizes)}}
        position = 2 + len(self.sizes)
        for array in self.data:
            slots[array.name] = position
            position += 3 if array.by_row else 1
        return {**slots, "": position}
