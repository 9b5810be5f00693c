"""Fetch the next block of rows while this one is computed.

A core can wait for only some twenty cache lines at once. Left alone, it asks for a block's lines in
its first nest and for none in the others, so the times of memory and of arithmetic add up. Here
every innermost loop moves one cursor through the next block, at a pace that spreads the requests
evenly over all the work, and the longer of the two times is what counts.
"""

import math

from symgd.compiler.targets.llvm.ir import Value, Writer, integer
from symgd.compiler.targets.llvm.tiles import Tiles

LINE_BYTES = 64
_CURSOR, _STRIDE = range(2)  # the slots of the record `%ahead`
_RECORD = Value("%ahead", "ptr")


def requests_per_point(tiles: Tiles, lanes: int) -> float:
    """How many lines a nest asks for at each point: about one in a dozen instructions."""
    registers = math.prod(steps[0] for steps in tiles.steps.values() if steps)
    # A matrix product does so much with each line that one request in its tile is ample.
    requests = 1 if registers > 8 else max(round(tiles.cost * registers / 12), 1)
    return requests / (registers * (lanes if tiles.steps else 1))


def request_line(code: Writer, address: Value, level: int = 1) -> None:
    """Start fetching a line into a level of cache. Any address will do, even past an array."""
    hints = [integer(hint, "i32") for hint in (0, 4 - level, 1)]  # to read; how close; data
    code.call("llvm.prefetch.p0", [address, *hints], "void")


def aim(code: Writer, start: Value, stride: Value) -> None:
    """In the entry: set the cursor for one block."""
    code.store(start, code.offset(_RECORD, integer(_CURSOR)))
    code.store(stride, code.offset(_RECORD, integer(_STRIDE)))


class Cursor:
    """In a nest: the cursor, held in a register until `put_back`."""

    def __init__(self, code: Writer, rate: float) -> None:
        self.code, self.rate = code, rate
        self.at = code.spill(code.slot(_RECORD, _CURSOR, "ptr"))
        self.stride = code.slot(_RECORD, _STRIDE)

    def advance(self, points: int) -> None:
        """Make the requests that go with so many points of work."""
        code, at = self.code, self.code.load(self.at, "ptr")
        for _ in range(int(self.rate * points + 0.5)):
            request_line(code, at)
            at = code.offset(at, self.stride, "i8")
        code.store(at, self.at)

    def put_back(self) -> None:
        """Leave the cursor for the next nest."""
        self.code.store(self.code.load(self.at, "ptr"), self.code.offset(_RECORD, integer(_CURSOR)))
