"""Write an algorithm that works on one problem at a time, as statements of the loop form."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from fractions import Fraction
from typing import Any

from symgd.compiler.graph.build import as_number, in_order, load
from symgd.compiler.graph.families.reductions import SUM
from symgd.compiler.graph.node import Array, Node, Operand, const, wrap
from symgd.compiler.graph.walk import arrays_in
from symgd.compiler.loops.form import Buffer, Fill, For, If, Nest, Statement, While, Write
from symgd.compiler.loops.outputs import Output

Procedure = list[Statement]


class Sequential:
    """Adds statements to a function that is being lowered. No statement has the axis of rows.

    All variables start at 0, before any pass, and keep their values from row to row.
    """

    def __init__(self, lowering: Any) -> None:
        self.lowering = lowering
        self._open: Nest | None = None  # the last straight-line code, if more may join it

    def variable(self, first: float = 0.0) -> Node:
        """A new number."""
        return load(self.array(first=first))

    def array(self, *shape: Operand, first: float | None = None) -> Buffer:
        """New memory, which holds nothing unless it has a `first` value."""
        buffer: Buffer = self.lowering.buffer(tuple(map(wrap, shape)), "real")
        if first is not None:
            self.lowering.preset(buffer, first)
        return buffer

    def counter(self) -> Buffer:
        """A new integer, for `counting` to set."""
        counter: Buffer = self.lowering.buffer((), "integer")
        return counter

    def run(self, *statements: Statement) -> None:
        """Append statements. Where they are a procedure's, a kernel still holds their code once."""
        self._open = None
        self.lowering.body.extend(statements)

    def set(self, values: Mapping[Node, Operand]) -> None:
        """Assign single numbers one after the other, so that each sees those before it."""
        for place, value in values.items():
            write = self._write(place, value)
            body, last = self.lowering.body, self._open
            if last and body and body[-1] is last and _is_independent(write, last):
                self._open = body[-1] = replace(last, writes=[*last.writes, write])
            else:
                self._open = Nest((), [write])
                body.append(self._open)

    def each(self, values: Mapping[Node, Operand], vector: Node | None = None) -> None:
        """Assign at every point of the places' axes. No value may read an earlier place."""
        writes = [self._write(place, value) for place, value in values.items()]
        axes = sorted(in_order(writes[0].place.axes), key=lambda axis: axis is vector)
        self.run(Nest(tuple(axes), writes, vector))

    def total(
        self,
        terms: Mapping[Node, Node],
        order: Sequence[Node],
        vector: Node | None = None,
        stops: Mapping[Node, Node] | None = None,
    ) -> None:
        """Set places to sums of terms, by loops in an order that ends with the summed axes."""
        writes = [replace(self._write(*pair), fold=SUM, fresh=True) for pair in terms.items()]
        self.run(Nest(tuple(order), writes, vector, stops=stops or {}))

    def compute(
        self, values: Iterable[tuple[Node, Node]], adds: bool = False, is_hot: bool = False
    ) -> None:
        """Store any expressions, which must not read their places. Only hot ones use vectors."""
        outputs = [Output(at, value, at.axes | value.axes, not adds) for at, value in values]
        known = len(self.lowering.buffers)
        with self.procedure() as body:
            self.lowering.write(outputs)
        for buffer in self.lowering.buffers[known:]:
            if not buffer.shape and buffer.type != "integer":  # it may be used in two scopes
                self.lowering.preset(buffer, 0.0)
        self.run(*(body if is_hot else map(_without_vectors, body)))

    @contextmanager
    def procedure(self) -> Iterator[Procedure]:
        """Collect the statements made meanwhile, to `run` later in any number of places."""
        outside, self.lowering.body = self.lowering.body, []
        yield self.lowering.body
        self.lowering.body, self._open = outside, None

    @contextmanager
    def counting(self, counter: Buffer, length: Operand) -> Iterator[None]:
        """A loop in which a counter runs from 0."""
        with self.procedure() as body:
            yield
        self.run(For(counter, wrap(length), body))

    @contextmanager
    def only_if(self, condition: Node) -> Iterator[None]:
        """A branch."""
        flag = self.variable()
        self.set({flag: condition})
        with self.procedure() as body:
            yield
        self.run(If(flag.attr, body))

    @contextmanager
    def repeating(self, condition: Node, turns: Fraction | int = 1) -> Iterator[None]:
        """A loop that runs while a condition holds. Its cost is estimated from the `turns`."""
        flag = self.variable()
        self.set({flag: condition})
        with self.procedure() as body:
            yield
            self.set({flag: condition})
        self.run(While(flag.attr, const(turns), body))

    def _write(self, place: Node, value: Operand) -> Write:
        return Write(*self.lowering.target.expand([place, as_number(wrap(value))]))


def _is_independent(write: Write, nest: Nest) -> bool:
    """Whether a write neither reads nor changes what the nest has changed."""
    places = {earlier.place for earlier in nest.writes}
    changed: set[Array] = {place.attr for place in places}
    read = arrays_in([write.value, *write.place.args]).values()
    return write.place not in places and changed.isdisjoint(read)


def _without_vectors(statement: Statement) -> Statement:
    """Vector code takes several times as long to compile."""
    if isinstance(statement, Nest):
        return replace(statement, vector=None)
    if isinstance(statement, Fill):
        return statement
    return replace(statement, body=list(map(_without_vectors, statement.body)))
