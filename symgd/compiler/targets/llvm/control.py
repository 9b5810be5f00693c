"""Statements that only order others, and the loop over rows that carries states."""

from collections.abc import Callable, Sequence
from functools import partial

from symgd.compiler.graph.build import ROW, load, mul_all
from symgd.compiler.graph.node import ZERO, Array
from symgd.compiler.loops.form import (
    Delegated,
    Fill,
    For,
    If,
    Nest,
    Scan,
    Statement,
    While,
    nests_in,
)
from symgd.compiler.targets.llvm.ir import Value, integer, real
from symgd.compiler.targets.llvm.nest import NestWriter
from symgd.compiler.targets.llvm.tiles import untiled
from symgd.compiler.targets.llvm.values import ROWS_IN_BLOCK, Point, Values


def write_statements(
    body: Sequence[Statement], values: Values, other: Callable[[Statement], None]
) -> None:
    """Write some statements. `other` writes those that have loops over axes or rows."""
    code, memory = values.code, values.memory
    for statement in body:
        match statement:
            case Fill(array, value) if not array.shape:
                code.store(real(value), _start_of(array, values))
            case Fill(array, value):
                base, length = _start_of(array, values), values.whole(mul_all(array.shape), Point())
                with code.loop(integer(0), length, integer(1)) as index:
                    code.store(real(value), code.offset(base, index))
            case For(counter, length, inner):
                turns = code.loop(integer(0), values.whole(length, Point()), integer(1))
                with turns as index, values.scope():
                    values.write(memory.of(load(counter)), index, Point())
                    write_statements(inner, values, other)
            case While(flag, _, inner):
                with code.repeat(partial(_is_raised, flag, values)), values.scope():
                    write_statements(inner, values, other)
            case If(flag, inner):
                with code.only_if(_is_raised(flag, values)), values.scope():
                    write_statements(inner, values, other)
            case Delegated(inner):
                with code.only_if(_is_declined(statement, values)), values.scope():
                    write_statements(inner, values, other)
            case _:
                other(statement)


def _start_of(array: Array, values: Values) -> Value:
    return values.address(values.memory.of(load(array, *[ZERO] * len(array.shape))), Point())


def _is_declined(statement: Delegated, values: Values) -> Value:
    """Offer a statement's work to its routine, if there is enough of it."""
    code, words = values.code, []
    done, excess = code.spill(integer(0)), values.whole(statement.excess, Point())
    with code.only_if(code.binary("icmp sge", excess, integer(0))), values.scope():
        for array, _ in statement.operands:
            words.append(code.cast("ptrtoint", _start_of(array, values), "i64"))
            words += [values.whole(length, Point()) for length in array.shape]
        code.store(code.call(values.operations.externals.delegate(statement), words, "i64"), done)
    return code.binary("icmp ne", code.load(done, "i64"), integer(1))


def _is_raised(flag: Array, values: Values) -> Value:
    count = values.read(values.memory.of(load(flag)), Point())
    return values.code.binary("fcmp une", count, real(0))


def write_scan(scan: Scan, values: Values, lanes: int) -> None:
    """The body of a function that holds all of a scan's nests, with its variables in registers.

    It is given the kernel's variables as `%shared`, and works on a copy that nothing can alias.
    """
    code, slots = values.code, values.memory.variables
    nests = {n: NestWriter(n, untiled(n), values, lanes, False) for n in nests_in(scan.body)}
    read = {entry.attr for nest in nests for entry in nest.reads}
    written = {write.place.attr for nest in nests for write in nest.writes}
    shared, own = Value("%shared", "ptr"), Value("%scalars", "ptr")
    code.prologue.append(f"%scalars = alloca [{len(slots) + 1} x double]")

    def copy(source: Value, target: Value, arrays: set[Array]) -> None:
        for slot in (slot for array, slot in slots.items() if array in arrays):
            code.store(code.slot(source, slot, "double"), code.offset(target, integer(slot)))

    copy(shared, own, read)
    for writer in nests.values():
        writer.read_sizes_and_addresses()
    last = code.binary("sub", ROWS_IN_BLOCK, integer(1))
    with code.loop(integer(0), ROWS_IN_BLOCK, integer(1)) as step:
        point = Point({ROW: code.binary("sub", last, step) if scan.backwards else step})

        def inline(nest: Statement) -> None:
            assert isinstance(nest, Nest), "what is inside a scan sees no other row"
            with values.scope():
                nests[nest].write(point)

        write_statements(scan.body, values, inline)
    copy(own, shared, written & _read_first(scan))


def _read_first(scan: Scan) -> set[Array]:
    """What is read before it is written, and so is carried from row to row."""
    carried, written = set[Array](), set[Array]()
    for statement in scan.body:
        carried |= {entry.attr for nest in nests_in([statement]) for entry in nest.reads} - written
        if isinstance(statement, Nest):  # which, unlike a loop or a branch, is sure to run
            written |= {write.place.attr for write in statement.writes}
    return carried
