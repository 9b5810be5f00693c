"""Stage a matrix whose columns are each one run of memory, as in Fortran order or a DataFrame.

Four columns at a time are transposed in registers. One that is not float64 is converted first.
"""

from collections.abc import Mapping

from symgd.compiler.loops.signature import HEADER_WORDS, SEGMENT_WORDS, SPARSE, TILE
from symgd.compiler.targets.llvm.ir import Value, Writer, integer
from symgd.compiler.targets.llvm.prefetch import LINE_BYTES, request_line

Element = tuple[str, str]  # a type of LLVM's, and the instruction that makes a double of it
_ZERO, _ONE, _TILE = integer(0), integer(1), integer(TILE)
_WORDS, _COUNT = Value("%description", "ptr"), Value("%count")
_ROWS_AT_ONCE = LINE_BYTES // 8
_BLOCKS_AHEAD = 2


def read_double(code: Writer, address: Value, element: Element) -> Value:
    """An entry of any type, as a double."""
    value = code.emit(f"load {element[0]}, {address}, align 1", element[0])
    return code.cast(element[1], value, "double") if element[1] else value


def segment_at(code: Writer, number: Value) -> Value:
    """The address of a segment's words in the description."""
    skipped = code.binary("mul nsw", number, integer(SEGMENT_WORDS))
    return code.offset(_WORDS, code.binary("add nsw", skipped, integer(HEADER_WORDS)))


class Transposing:
    """Writes a part of the staging routine, for segments of the types in `elements`."""

    def __init__(self, code: Writer, elements: Mapping[int, Element]) -> None:
        self.code, self.elements, self.width = code, elements, code.slot(_WORDS, 0)

    def applies(self) -> Value:
        """Whether the rows are taken in order from enough columns, all contiguous."""
        code = self.code
        in_order = code.binary("icmp eq", Value("%order", "ptr"), Value("null", "ptr"))
        found = code.spill(code.binary("and", in_order, code.binary("icmp sge", self.width, _TILE)))
        with code.loop(_ZERO, code.slot(_WORDS, 1), _ONE) as number:
            segment = segment_at(code, number)
            is_dense = code.binary("icmp ne", code.slot(segment, 0), integer(SPARSE))
            fits = code.binary("and", is_dense, code.binary("icmp eq", code.slot(segment, 4), _ONE))
            code.store(code.binary("and", code.load(found, "i1"), fits), found)
        return code.load(found, "i1")

    def write(self) -> None:
        """Walk the columns, keeping the last four. The final tile may overlap the one before."""
        code = self.code
        room = code.emit(f"alloca double, {code.binary('mul', _COUNT, _TILE)}, align 64", "ptr")
        latest, passed = [code.spill(room) for _ in range(TILE)], code.spill(_ZERO)
        with code.loop(_ZERO, code.slot(_WORDS, 1), _ONE) as number:
            segment = segment_at(code, number)
            with code.loop(_ZERO, code.slot(segment, 2), _ONE) as entry:
                place = code.binary("srem", code.load(passed, "i64"), _TILE)
                spare = code.offset(room, code.binary("mul", place, _COUNT))
                columns = [code.load(each, "ptr") for each in latest[1:]]
                columns.append(self._as_doubles(segment, entry, spare))
                for column, each in zip(columns, latest, strict=True):
                    code.store(column, each)
                code.store(done := code.binary("add", code.load(passed, "i64"), _ONE), passed)
                is_full = code.binary("icmp eq", place, integer(TILE - 1))
                with code.only_if(
                    code.binary("or", is_full, code.binary("icmp eq", done, self.width))
                ):
                    first = code.binary("sub", done, _TILE)
                    self._transpose(columns, code.offset(Value("%into", "ptr"), first))

    def _as_doubles(self, segment: Value, entry: Value, spare: Value) -> Value:
        """The address of a column's block: where it lies, or `spare` once it is converted."""
        code, found = self.code, self.code.spill(spare)
        shift = code.binary("mul", Value("%problem"), code.slot(segment, 3))
        source = code.offset(code.slot(segment, 1, "ptr"), shift, "i8")
        at = code.binary("add", Value("%first"), code.binary("mul", entry, code.slot(segment, 5)))
        for kind, element in self.elements.items():
            with code.only_if(code.binary("icmp eq", code.slot(segment, 0), integer(kind))):
                column = code.offset(source, at, element[0])
                if element[1]:
                    self._convert(column, element, spare)
                else:
                    code.store(column, found)
        return code.load(found, "ptr")

    def _convert(self, column: Value, element: Element, into: Value) -> None:
        code = self.code
        with code.loop(_ZERO, _COUNT, integer(_ROWS_AT_ONCE)) as row:
            self._request_ahead(code.offset(column, row, element[0]), element[0])
        with code.loop(_ZERO, _COUNT, _ONE) as row:
            value = read_double(code, code.offset(column, row, element[0]), element)
            code.store(value, code.offset(into, row))

    def _request_ahead(self, address: Value, element: str) -> None:
        """The processor follows only a few streams by itself, and here is one for each column.

        The first level of cache would make the copy wait. The second takes a whole burst of
        requests, and fills them while the block is computed.
        """
        ahead = self.code.binary("mul", _COUNT, integer(_BLOCKS_AHEAD))
        request_line(self.code, self.code.offset(address, ahead, element), level=2)

    def _transpose(self, columns: list[Value], into: Value) -> None:
        code = self.code

        def place(row: Value, below: int = 0) -> Value:
            row = code.binary("add", row, integer(below))
            return code.offset(into, code.binary("mul", row, self.width))

        whole = code.binary("and", _COUNT, integer(-_ROWS_AT_ONCE))
        with code.loop(_ZERO, whole, integer(_ROWS_AT_ONCE)) as row:
            starts = [code.offset(column, row) for column in columns]
            for start in starts:
                self._request_ahead(start, "double")
            for top in range(0, _ROWS_AT_ONCE, TILE):
                tile = [code.load(code.offset(at, integer(top)), "double", TILE) for at in starts]
                for below, values in enumerate(self._transposed(tile), top):
                    code.store(values, place(row, below))
        with code.loop(whole, _COUNT, _ONE) as row:
            for number, column in enumerate(columns):
                value = code.load(code.offset(column, row), "double")
                code.store(value, code.offset(place(row), integer(number)))

    def _transposed(self, tile: list[Value]) -> list[Value]:
        shuffle, (a, b, c, d) = self.code.shuffle, tile
        pairs = [(shuffle(a, b, at), shuffle(c, d, at)) for at in ([0, 4, 2, 6], [1, 5, 3, 7])]
        return [shuffle(*pair, at) for at in ([0, 1, 4, 5], [2, 3, 6, 7]) for pair in pairs]
