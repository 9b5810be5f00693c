"""The routine that copies a block of rows of any type and layout into plain float64.

With it one kernel serves all data, at the cost of a copy within the first-level cache:

    stage(description, problem, first, count, order, into)
"""

from collections.abc import Collection

from symgd.compiler.loops.signature import SPARSE, TYPES
from symgd.compiler.targets.llvm.ir import Module, Value, Writer, integer, real
from symgd.compiler.targets.llvm.prefetch import request_line
from symgd.compiler.targets.llvm.transposing import Element, Transposing, read_double, segment_at

_ELEMENTS = {
    "float64": ("double", ""),
    "float32": ("float", "fpext"),
    **{f"int{bits}": (f"i{bits}", "sitofp") for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": (f"i{bits}", "uitofp") for bits in (8, 16, 32, 64)},
}
_ZERO, _ONE = integer(0), integer(1)
_FIRST, _COUNT, _ORDER = Value("%first"), Value("%count"), Value("%order", "ptr")


def staging_text(kinds: Collection[int], transposes: bool) -> str:
    """The routine, for segments of these types alone, as each takes time to compile.

    If it `transposes`, it has a quicker way for a matrix that lies in columns.
    """
    return str(_Staging(kinds, transposes).code.module)


class _Staging:
    def __init__(self, kinds: Collection[int], transposes: bool) -> None:
        self.kinds = sorted(kinds)
        code = self.code = Writer(Module())
        words, column = Value("%description", "ptr"), code.spill(_ZERO)
        self.width = code.slot(words, 0)
        if transposes:
            self._by_columns()
        with code.loop(_ZERO, code.slot(words, 1), _ONE) as number:
            segment = segment_at(code, number)
            self.into = code.offset(Value("%into", "ptr"), code.load(column, "i64"))
            self._segment(segment)
            code.store(code.binary("add", code.load(column, "i64"), code.slot(segment, 2)), column)
        code.do("ret void")
        arguments = (
            "ptr %description, i64 %problem, i64 %first, i64 %count, ptr %order, ptr noalias %into"
        )
        code.finish("stage", f"void @stage({arguments}) nounwind")

    def _by_columns(self) -> None:
        code = self.code
        tiles = Transposing(code, {k: _ELEMENTS[TYPES[k]] for k in self.kinds if k != SPARSE})
        with code.only_if(tiles.applies()):
            tiles.write()
            code.do("ret void")
            code.label(code.fresh("unreached"))

    def _affine(self, a: Value, b: Value, c: Value) -> Value:
        return self.code.binary("add nsw", self.code.binary("mul nsw", a, b), c)

    def _is(self, a: Value, b: Value) -> Value:
        return self.code.binary("icmp eq", a, b)

    def _row(self, position: Value) -> Value:
        code = self.code
        row = code.spill(code.binary("add", _FIRST, position))
        with code.only_if(code.binary("icmp ne", _ORDER, Value("null", "ptr"))):
            code.store(code.load(code.offset(_ORDER, code.load(row, "i64")), "i64"), row)
        return code.load(row, "i64")

    def _segment(self, segment: Value) -> None:
        code, kind = self.code, self.code.slot(segment, 0)
        shift = code.binary("mul", Value("%problem"), code.slot(segment, 3))
        source = code.offset(code.slot(segment, 1, "ptr"), shift, "i8")
        for number in self.kinds:
            with code.only_if(self._is(kind, integer(number))):
                if number == SPARSE:
                    self._sparse(source, code.slot(segment, 4, "ptr"), code.slot(segment, 5, "ptr"))
                else:
                    element = _ELEMENTS[TYPES[number]]
                    self._dense(source, element, *(code.slot(segment, k) for k in (2, 4, 5)))

    def _dense(
        self, source: Value, element: Element, entries: Value, row_step: Value, step: Value
    ) -> None:
        """Three loops: one run of memory; a run for each row; a run down each column."""
        code = self.code

        def copy(at: Value, to: Value) -> None:
            value = read_double(code, code.offset(source, at, element[0]), element)
            code.store(value, code.offset(self.into, to))

        in_order = self._is(_ORDER, Value("null", "ptr"))
        packed = code.binary("and", self._is(row_step, entries), self._is(entries, self.width))
        one_run = code.binary("and", code.binary("and", in_order, packed), self._is(step, _ONE))
        by_rows = code.binary("and", self._is(step, _ONE), code.binary("icmp sgt", entries, _ONE))
        ahead = code.select(in_order, _COUNT, _ZERO)  # shuffled rows have no next block nearby
        way = code.select(one_run, integer(0), code.select(by_rows, integer(1), integer(2)))
        with (
            code.only_if(self._is(way, integer(0))),
            code.loop(_ZERO, code.binary("mul", _COUNT, entries), _ONE) as k,
        ):
            copy(self._affine(_FIRST, entries, k), k)
        with code.only_if(self._is(way, integer(1))), code.loop(_ZERO, _COUNT, _ONE) as r:
            row = self._row(r)
            with code.loop(_ZERO, entries, _ONE) as k:
                copy(self._affine(row, row_step, k), self._affine(r, self.width, k))
        with (
            code.only_if(self._is(way, integer(2))),
            code.loop(_ZERO, entries, _ONE) as k,
            code.loop(_ZERO, _COUNT, _ONE) as r,
        ):
            at = self._affine(self._row(r), row_step, code.binary("mul", k, step))
            copy(at, self._affine(r, self.width, k))
            # The processor follows only a few streams by itself, and here is one for each column.
            request_line(code, code.offset(source, self._affine(ahead, row_step, at), element[0]))

    def _sparse(self, values: Value, starts: Value, columns: Value) -> None:
        """Write rows out in full, for a formula that does not vanish at their zeros."""
        code = self.code
        with code.loop(_ZERO, code.binary("mul", _COUNT, self.width), _ONE) as k:
            code.store(real(0), code.offset(self.into, k))
        with code.loop(_ZERO, _COUNT, _ONE) as r:
            span = code.offset(starts, self._row(r))
            with code.loop(code.slot(span, 0), code.slot(span, 1), _ONE) as k:
                column = code.cast("sext", code.load(code.offset(columns, k, "i32"), "i32"), "i64")
                value = code.load(code.offset(values, k), "double")
                code.store(value, code.offset(self.into, self._affine(r, self.width, column)))
