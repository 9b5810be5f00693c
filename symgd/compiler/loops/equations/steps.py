"""One attempt at a step, by the explicit method or the implicit one, and its error.

The error is relative to each entry's own size, whether that is a state or a sensitivity. It is
never asked to be less than rounding in the rates allows.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial

from symgd.compiler.graph.build import (
    axis,
    both,
    call,
    either,
    eq,
    le,
    load,
    lt,
    matrix,
    ne,
    negate,
    select,
    when,
)
from symgd.compiler.graph.node import HALF, TWO, Array, Node, const
from symgd.compiler.loops.equations import tableaux as tables
from symgd.compiler.loops.equations.augmented import ROUNDING, Augmented, Entries
from symgd.compiler.loops.equations.sensitivities import Reader
from symgd.compiler.loops.equations.sequential import Procedure, Sequential
from symgd.compiler.loops.form import Fill

_NEGLIGIBLE = 1e-40  # of the largest size that the states have had
_UNDERFLOW = 1e-280
_CRAMPED = 1e-11  # a step this short, as a share of the time, is near the end of its digits
_HOPELESS = 8  # rejections, after which no shorter step will resolve a start from rest
_CONVERGED = 0.1  # a change of Newton's method, as a share of the tolerance
_MOST_ITERATIONS, _GOOD_ITERATIONS = 24, 12
_DIVERGED = 1e3  # the error of a step in which Newton's method failed
_MOST_GROWTH = 6
_PADDING = 8  # entries, so that a short vector fills whole registers
_SMALL_SYSTEM = 8  # states, up to which vectors would not repay their compilation

# Reads expressions at a time, with the states in a flat vector.
Binder = Callable[[Sequence[Node], Node, Reader], list[Node]]


def _padded(length: Node) -> Node:
    if length.op != "const":
        return length
    return const(_PADDING * math.ceil(length.attr / _PADDING))


class Steps:
    """Writes the attempt at a step of a `size` from a `time`.

    Attributes
    ----------
    entry : the axis along the flat vector.
    state, stage : the vector at that time, and one that is free between steps.
    record : the step's polynomial.
    error : its error as a share of the tolerance, or NaN.
    growth : how much longer the next step may be at most.
    """

    def __init__(self, code: Sequential, system: Augmented, bind: Binder) -> None:
        self.code, self.system, self.bind, self.tables = code, system, bind, tables.tableaux()
        length = _padded(system.length)
        self.entry = axis(length, "entry")
        self.rows = code.array(tables.ROWS, length, first=0.0)
        self.record = code.array(tables.COMBINATIONS, length)
        self.stage, self._noise = (code.array(length, first=0.0) for _ in range(2))
        self._peaks = code.array(length)
        # The noise of the last step, which only second and higher derivatives read.
        self._floors = [code.array(length) for _ in system.blocks.orders[-1][1:2]]
        self.time, self.size, self.error, self.growth = (code.variable() for _ in range(4))
        self.is_stiff, self.rejections, self._table = (code.variable() for _ in range(3))
        self._scale = code.variable()
        self._counter = code.counter()
        self._stage, self._combine = self._stage_procedure(), self._combine_procedure()

    def row(self, number: Node | int, position: Node | None = None) -> Node:
        """An entry of a row: the state is row 0, and the first stage's increment is row 1."""
        return load(self.rows, const(0) + number, position or self.entry)

    def state(self, position: Node | None = None) -> Node:
        """An entry of the vector where the step starts."""
        return self.row(0, position)

    def recorded(self, number: int) -> Node:
        """An entry of a row of the record."""
        return load(self.record, const(number), self.entry)

    def at_start(self, entries: Entries, place: Reader) -> Entries:
        """The places of some entries, with their values where the step starts."""
        values = self.bind([value for _, value in entries], self.time, self.state)
        return [(place(position), x) for (position, _), x in zip(entries, values, strict=True)]

    def begin(self) -> None:
        """Forget the last solve. The record then holds the state, and row 1 its rates."""
        self.code.set({self.is_stiff: 0, self.rejections: 0, self._scale: 0, self.size: 1})
        self.code.run(*(Fill(array, 0.0) for array in (self.record, self._peaks, *self._floors)))
        self.code.each({self.recorded(0): self.state()})
        self._stages(1)

    def accept(self) -> None:
        """Move the state to the step's end, and note each entry's greatest size and its noise."""
        end, entry = self.state() + self.recorded(1), self.entry
        changes = {
            load(self._peaks, entry): larger(load(self._peaks, entry), call("abs", end)),
            **{load(each, entry): self.size * load(self._noise, entry) for each in self._floors},
            self.state(): end,
        }
        self.code.each(changes, entry)

    def attempt(self) -> None:
        """Write the step."""
        each, total = axis(self.system.height, "state"), self.code.variable()
        self.code.total({total: call("abs", self.state(each))}, [each])
        self.code.set({self._scale: larger(self._scale, total)})
        noise = self.system.noise(lambda position: load(self._floors[0], position))
        self.code.compute(self.at_start(noise, partial(load, self._noise)), is_hot=True)
        with self.code.only_if(eq(self.is_stiff, 0)):
            self._explicit()
        with self.code.only_if(ne(self.is_stiff, 0)):
            self._implicit()

    def tolerance(self, end: Node) -> Node:
        """The error that an entry may have, in a step that takes it to `end`.

        Where an entry starts from rest as a high power of time, or ends as one, its relative error
        is the same for steps of any length. It is then let off, once the step is short.
        """
        start, noise = self.state(), self.size * load(self._noise, self.entry)
        is_short = either(
            le(_HOPELESS, self.rejections), le(self.size, _CRAMPED * call("abs", self.time))
        )
        floor = larger(when(is_short, load(self._peaks, self.entry)), _NEGLIGIBLE * self._scale)
        size = larger(larger(call("abs", start), call("abs", end)), floor)
        usual = self.system.system.accuracy * size + when(lt(noise, math.inf), noise) + _UNDERFLOW
        return select(both(is_short, self._rests(self.entry)), math.inf, usual)

    def _stage_procedure(self) -> Procedure:
        """The increment of one stage. The implicit method's follow its unknowns."""
        number, j = load(self._counter), axis(const(tables.ROWS), "row")
        own = number + tables.EXPLICIT_STAGES * self.is_stiff
        known = select(ne(self.is_stiff, 0), tables.UNKNOWNS, number) + 1
        place = number + 1 + tables.IMPLICIT_STAGES * self.is_stiff
        positions, rates = zip(*self.system.rates, strict=True)
        time = self.time + self.size * self.tables.times.at(own)
        values = self.bind(rates, time, lambda position: load(self.stage, position))
        with self.code.procedure() as procedure:
            term = self.tables.weights.at(own, j) * self.row(j)
            stage = load(self.stage, self.entry)
            self.code.total({stage: term}, (self.entry, j), self.entry, {j: known})
            if self.system.has_edge:
                self._keep_off_edge()
            pairs = zip(positions, values, strict=True)
            self.code.compute(
                [(self.row(place, at), self.size * x) for at, x in pairs], is_hot=True
            )
        return procedure

    def _keep_off_edge(self) -> None:
        """A state that rises from rest may be 0 or less in a stage, however short the step.

        In one that is short already, the stage takes it and its sensitivities to be 0.
        """
        height = self.system.height
        each, column = axis(height, "state"), axis(self.system.width, "column")
        entry = load(self.stage, column * height + each)
        is_on_edge = both(self._rests(each), le(load(self.stage, each), 0))
        with self.code.only_if(le(_HOPELESS, self.rejections)):
            self.code.each({entry: select(is_on_edge, 0, entry)})

    def _rests(self, position: Node) -> Node:
        """Whether an entry and its rate are 0. The implicit method does not know the rate."""
        is_level = either(eq(self.row(1, position), 0), ne(self.is_stiff, 0))
        return both(eq(self.state(position), 0), is_level)

    def _stages(self, count: int) -> None:
        with self.code.counting(self._counter, count):
            self.code.run(*self._stage)

    def _combine_procedure(self) -> Procedure:
        j, table = axis(const(tables.ROWS), "row"), self.tables.combinations
        terms = {
            self.recorded(k): table.at(self._table, const(k), j) * self.row(j)
            for k in range(tables.COMBINATIONS)
        }
        with self.code.procedure() as procedure:
            self.code.total(terms, (self.entry, j), self.entry)
        return procedure

    def _combined(self, table: int) -> None:
        """Fill the record with a table's combinations of the rows."""
        self.code.set({self._table: table})
        self.code.run(*self._combine)

    def _explicit(self) -> None:
        """The estimates of orders 5 and 3 combine into one that falls as the step's 8th power."""
        code, (fifth, third) = self.code, (self.code.variable() for _ in range(2))
        self._stages(tables.EXPLICIT_STAGES)
        self._combined(tables.EXPLICIT)
        weight = 1 / self.tolerance(self.state() + self.recorded(1))
        errors = ((self.recorded(tables.COEFFICIENTS + k) * weight) ** 2 for k in (0, 1))
        code.total(dict(zip((fifth, third), errors, strict=True)), [self.entry], self.entry)
        error = fifth / (fifth + 0.01 * third + _UNDERFLOW) ** HALF
        code.set({self.error: select(lt(third, math.inf), error, math.inf)})
        code.set({self.growth: _MOST_GROWTH})

    def _implicit(self) -> None:
        """Newton's method, with the states' own Jacobian for every column.

        The error is the polynomial's defect between the stages, so it holds inside the step too.
        """
        code, inverse = self.code, self._inverses()
        solved = code.array(tables.IMPLICIT_STAGES, self.entry.attr[0], first=0.0)
        count, change, before = (code.variable() for _ in range(3))
        code.each({self.row(1 + axis(const(tables.IMPLICIT_STAGES), "row")): 0})
        code.set({count: 0, change: 1 / _UNDERFLOW})
        enough = max(_CONVERGED, 200 * ROUNDING / self.system.system.accuracy) ** 2
        # Each order of sensitivities settles one iteration after the order before it.
        improves = either(le(count, 3 + len(self.system.blocks.orders[-1])), lt(change, before))
        with code.repeating(both(both(lt(enough, change), lt(count, _MOST_ITERATIONS)), improves)):
            code.set({before: change, count: count + 1})
            self._stages(tables.IMPLICIT_STAGES)
            self._combined(tables.RESIDUALS)
            self._solve(inverse, solved)
            self._correct(solved, change)
        defect = load(solved, const(1), self.entry) * load(self.stage, self.entry)
        code.total({before: defect**2}, [self.entry])
        error = select(negate(le(change, enough)), _DIVERGED, before**HALF)
        code.set({self.error: error, self.growth: smaller(_GOOD_ITERATIONS / count, _MOST_GROWTH)})
        self._combined(tables.IMPLICIT)

    def _inverses(self) -> Reader:
        """Invert each pair's matrix, Λ - hJ, whose complex numbers are written as real blocks."""
        code, n = self.code, self.system.height
        jacobian, terms = code.array(n * n), self.system.jacobian
        code.run(Fill(jacobian, 0.0))
        entries = [(row * n + column, value) for row, column, value in terms]
        code.compute(self.at_start(entries, lambda at: load(jacobian, at)), adds=True)
        i, column = axis(n, "i"), axis(self.system.width, "column")
        noise = load(self._noise, column * n + i)  # which a fast decay damps
        code.each({noise: noise / (1 + call("abs", self.size * load(jacobian, i * n + i)))})
        inverses, pair = code.array(tables.PAIRS, 2 * n, 2 * n), code.counter()
        with code.counting(pair, tables.PAIRS):
            self._invert(jacobian, load(pair), inverses)
        return partial(load, inverses)

    def _invert(self, jacobian: Array, pair: Node, inverses: Array) -> None:
        code, n = self.code, self.system.height
        a, b, i, j = axis(TWO, "a"), axis(TWO, "b"), axis(n, "i"), axis(n, "j")
        shift = when(eq(i, j), self.tables.eigenvalues.at(pair, a, b))
        slope = when(eq(a, b), self.size * load(jacobian, i * n + j))
        square, at = code.array(2 * n, 2 * n), (axis(2 * n, "i"), axis(2 * n, "j"))
        code.each({load(square, a * n + i, b * n + j): shift - slope})
        inverse = call("inverse", matrix(load(square, *at), *at), *at)
        is_large = n.op != "const" or n.attr > _SMALL_SYSTEM
        code.compute([(load(inverses, pair, *at), inverse)], is_hot=is_large)

    def _solve(self, inverse: Reader, solved: Array) -> None:
        """Apply the inverses to the residuals of every column."""
        n, pair = self.system.height, axis(const(tables.PAIRS), "p")
        a, b, i, j = axis(TWO, "a"), axis(TWO, "b"), axis(n, "i"), axis(n, "j")
        column = axis(self.system.width, "column")
        residual = load(self.record, 2 * pair + b, column * n + j)
        place, order = load(solved, 2 * pair + a, column * n + i), (pair, column, a, i, b, j)
        self.code.total({place: inverse(pair, a * n + i, b * n + j) * residual}, order)

    def _correct(self, solved: Array, change: Node) -> None:
        """Add the corrections to the unknowns, and leave the weights of errors in `stage`."""
        code, entry = self.code, self.entry
        k, j = axis(const(tables.UNKNOWNS), "k"), axis(const(tables.IMPLICIT_STAGES), "row")
        step, weight = load(self.record, k, entry), load(self.stage, entry)
        code.total(
            {step: self.tables.eigenvectors.at(k, j) * load(solved, j, entry)}, (k, entry, j)
        )
        code.each({self.row(k + 1): self.row(k + 1) + step})
        code.each({weight: 1 / self.tolerance(self.state() + self.row(tables.UNKNOWNS))})
        code.total({change: (step * weight) ** 2}, (k, entry))


def larger(a: Node, b: Node | float) -> Node:
    """The larger of two numbers, or the first if either is NaN."""
    return select(lt(a, b), b, a)


def smaller(a: Node, b: Node | float) -> Node:
    """The smaller of two numbers, or the first if either is NaN."""
    return select(lt(b, a), b, a)
