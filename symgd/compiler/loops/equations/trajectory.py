"""A solve that goes as far as it is asked to, and remembers its steps.

The steps depend on the inputs alone, never on the times that are asked for. So a state at a time
is the same number whatever the other rows are, and however they are ordered or split.
"""

import math
from collections.abc import Sequence
from enum import IntEnum
from fractions import Fraction
from functools import partial

from symgd import limits
from symgd.compiler.graph.build import (
    add_all,
    axis,
    both,
    call,
    either,
    eq,
    le,
    load,
    lt,
    ne,
    negate,
    select,
)
from symgd.compiler.graph.equations import TIME
from symgd.compiler.graph.node import HALF, ONE, ZERO, Node, const
from symgd.compiler.loops.equations.augmented import ROUNDING, Augmented
from symgd.compiler.loops.equations.events import Events, least
from symgd.compiler.loops.equations.sensitivities import Reader, reading
from symgd.compiler.loops.equations.sequential import Procedure, Sequential
from symgd.compiler.loops.equations.steps import Steps, larger, smaller
from symgd.compiler.loops.equations.tableaux import COEFFICIENTS, basis

_KEPT_ENTRIES, _MOST_KEPT_STEPS = 2**17, 2048  # of one coefficient of all steps, and steps
_SAFETY, _LEAST_GROWTH = 0.8, 0.1
_FIRST_SHARE = 0.1  # of the time in which an entry would double
_LONGEST_FIRST, _FIRST_BEFORE_A_PULSE = 1.0, 1e-6
_SHORTEST_FIRST = 1e-9  # of the time
_PULSE_SHARE = 0.25  # of the time since the start: a longer step might miss a pulse
_COSTLY = 20  # explicit steps, which an implicit one or an event counts as
_TRIAL_STEPS = 8
_SAMPLES = 8  # places in a step at which the watched switches are looked at


class Status(IntEnum):
    """Why a solve has ended."""

    RUNNING, NO_STEP, TOO_LONG, EARLY_JUMP = range(4)


class Trajectory:
    """Writes the solve of a system, whose inputs some readers give.

    Attributes
    ----------
    status : a `Status`.
    start : the initial time.
    forgotten : the time up to which the steps are no longer kept.
    """

    def __init__(self, code: Sequential, system: Augmented, inputs: dict[str, Reader]) -> None:
        self.code, self.system, self.inputs = code, system, inputs
        self.events = Events(code, system)
        self.steps = steps = Steps(code, system, self._for_steps)
        self.status, self.forgotten = code.variable(), code.variable(math.inf)
        (self.start,) = reading([system.system.start], inputs)
        self._wish, self._end, self._work = (code.variable() for _ in range(3))
        self._since, self._patience, self._explicit_wish = (code.variable() for _ in range(3))
        self._count, self._number, self._share = (code.variable() for _ in range(3))
        self._room = _room_for(steps.entry.attr[0])
        self._records = code.array(self._room, COEFFICIENTS, steps.entry.attr[0])
        self._begins, self._sizes, self._ends = (code.array(self._room) for _ in range(3))
        self._keep, self._interpolate = self._keep_procedure(), self._interpolate_procedure()
        with code.procedure() as self._foresee:
            if system.switches:
                self.events.foresee(self._here)

    def _bound(self, roots: Sequence[Node], time: Node, vector: Reader) -> list[Node]:
        readers = self.inputs | self.events.readers | self.system.readers(vector)
        return reading(roots, readers | {TIME.attr.name: lambda: time})

    def _for_steps(self, roots: Sequence[Node], time: Node, vector: Reader) -> list[Node]:
        return self._bound(self.events.maybe_live(roots), time, vector)

    def _here(self, roots: Sequence[Node]) -> list[Node]:
        return self._bound(roots, self.steps.time, self.steps.state)

    def begin(self) -> None:
        """Start afresh. The first record holds the initial values, before any jump."""
        code, steps, events = self.code, self.steps, self.events
        zeroed = [self.status, self._work, self._count, self._since]
        code.set(dict.fromkeys(zeroed + [events.is_live] * bool(events.watched), 0))
        code.set({steps.time: self.start, self._end: self.start, self.forgotten: -math.inf})
        code.set({self._patience: _TRIAL_STEPS * self._implicit_cost()})
        events.begin(self._here)
        code.compute(steps.at_start(self.system.first_states, steps.state))
        code.run(*self._foresee)
        steps.begin()
        self._choose_first_step()
        code.run(*self._keep)
        if jumps := self.system.system.jumps:
            (first,) = self._here([least([jump.time for jump in jumps])])
            code.compute([(self.status, select(le(self.start, first), 0, Status.EARLY_JUMP))])

    def _choose_first_step(self) -> None:
        steps, pace = self.steps, self.code.variable()
        is_moving = both(ne(steps.state(), 0), lt(call("abs", steps.row(1)), math.inf))
        ratio = select(is_moving, steps.row(1) / steps.state(), 0)
        self.code.total({pace: ratio**2}, [steps.entry])
        longest = _FIRST_BEFORE_A_PULSE if self.system.may_pulse else _LONGEST_FIRST
        wish = smaller(_FIRST_SHARE / pace**HALF, longest)
        shortest = _SHORTEST_FIRST * call("abs", steps.time) + ROUNDING**2
        self.code.set({self._wish: larger(wish, shortest)})

    def advance(self, time: Node, turns: Fraction) -> None:
        """Step until a time is reached or passed, or the solve fails."""
        code, steps, events = self.code, self.steps, self.events
        with code.repeating(both(lt(steps.time, time), eq(self.status, 0)), turns):
            if self.system.switches:
                is_due = both(le(events.stop, steps.time), le(self._work, limits.SOLVER_STEPS))
                with code.repeating(is_due):
                    events.fire(steps, self._here)
                    code.set({self._work: self._work + _COSTLY})
                    code.run(*self._foresee)
            code.set({self._end: smaller(events.stop, steps.time + self._wish)})
            code.set({steps.size: self._end - steps.time})
            steps.attempt()
            self._control()
            with code.only_if(le(steps.error, 1)):
                self._accept()

    def _control(self) -> None:
        """Choose the next step's size, and notice a failure."""
        steps, events = self.steps, self.events
        is_good = le(steps.error, 1)
        factor = smaller(_SAFETY / ((steps.error**HALF) ** HALF) ** HALF, steps.growth)
        factor = select(lt(_LEAST_GROWTH, factor), factor, _LEAST_GROWTH)
        wish = steps.size * select(eq(steps.rejections, 0), factor, smaller(factor, 1))
        if self.system.may_pulse:
            wish = smaller(wish, larger(_PULSE_SHARE * (self._end - self.start), steps.size))
        was_cut = both(is_good, eq(self._end, events.stop))
        is_stuck = negate(lt(4 * ROUNDING * call("abs", steps.time) + ROUNDING**4, steps.size))
        status = select(both(is_stuck, negate(was_cut)), Status.NO_STEP, Status.RUNNING)
        changes = {
            self._wish: select(was_cut, larger(wish, self._wish), wish),
            self.status: select(lt(limits.SOLVER_STEPS, self._work), Status.TOO_LONG, status),
            self._work: self._work + 1 + _COSTLY * steps.is_stiff,
            steps.rejections: select(is_good, 0, steps.rejections + 1),
        }
        if events.watched:
            changes[events.is_live] = select(lt(steps.error, math.inf), events.is_live, 1)
        self.code.set(changes)

    def _accept(self) -> None:
        code, steps = self.code, self.steps
        code.run(*self._keep)
        steps.accept()
        if self.events.watched:
            self._watch()
        code.set({steps.time: self._end, self._since: self._since + 1})
        self._choose_method()

    def _implicit_cost(self) -> Node:
        """About how many explicit steps an implicit one costs."""
        return _COSTLY + self.system.height**2 / (4 * self.system.width)

    def _choose_method(self) -> None:
        """Try the implicit method ever more seldom, and keep it if its steps repay their cost."""
        steps, since = self.steps, self._since
        patience = select(ne(steps.is_stiff, 0), _TRIAL_STEPS, call("floor", self._patience))
        is_due = eq(since, patience)
        repays = lt(self._implicit_cost() / 2 * self._explicit_wish, self._wish)
        with self.code.only_if(both(is_due, either(eq(steps.is_stiff, 0), negate(repays)))):
            wish = select(ne(steps.is_stiff, 0), self._explicit_wish, self._wish)
            self.code.set({self._wish: wish})
            self.code.set({self._explicit_wish: self._wish, since: 0})
            self.code.set({self._patience: self._patience * 2, steps.is_stiff: 1 - steps.is_stiff})

    def _watch(self) -> None:
        """Look along the step for a switch, and end the step just past the first, by bisection."""
        code, steps, events, share = self.code, self.steps, self.events, self._share
        below, above, first = (code.variable() for _ in range(3))
        stage, time = partial(load, steps.stage), steps.time + share * steps.size
        code.set({below: 0, above: math.inf, share: 1 / _SAMPLES})
        code.set({self._number: self._count - 1})
        resolution = ROUNDING * (call("abs", steps.time) / steps.size + below + ROUNDING)
        with code.repeating(both(le(share, 1), lt(resolution, above - below))):
            code.run(*self._interpolate)
            code.compute([(first, self._bound([events.first_crossed()], time, stage)[0])])
            crossed = lt(first, math.inf)
            code.set({below: select(crossed, below, share), above: select(crossed, share, above)})
            code.set({events.fired: select(crossed, first, events.fired)})
            code.set({share: smaller(below + 1 / _SAMPLES, (below + above) / 2)})
        with code.only_if(le(above, 1)):
            longest = larger(steps.size, _SHORTEST_FIRST * call("abs", steps.time))
            code.set({share: above, events.is_live: 0, self._wish: smaller(self._wish, longest)})
            code.run(*self._interpolate)
            code.each({steps.state(): stage(steps.entry)})
            code.set({self._end: smaller(time, self._end)})
            code.set({events.stop: self._end, load(self._ends, self._number): self._end})

    def _keep_procedure(self) -> Procedure:
        """Keep the step's record. When there is no more room, all earlier ones are forgotten."""
        code, steps, count = self.code, self.steps, self._count
        k, is_full = axis(const(COEFFICIENTS), "k"), eq(count, self._room)
        with code.procedure() as procedure:
            code.set({self.forgotten: select(is_full, steps.time, self.forgotten)})
            code.set({count: select(is_full, 0, count)})
            record = load(steps.record, k, steps.entry)
            code.each({load(self._records, count, k, steps.entry): record}, steps.entry)
            spans = {self._begins: steps.time, self._sizes: steps.size, self._ends: self._end}
            code.set({load(array, count): value for array, value in spans.items()})
            code.set({count: count + 1})
        return procedure

    def _interpolate_procedure(self) -> Procedure:
        """Put in `stage` the vector at a share of a kept step."""
        entry, weights = self.steps.entry, list(enumerate(basis(self._share)))
        terms = (x * load(self._records, self._number, const(k), entry) for k, x in weights[::-1])
        with self.code.procedure() as procedure:
            self.code.each({load(self.steps.stage, entry): add_all(terms)}, entry)
        return procedure

    def look_up(self, time: Node) -> None:
        """Put in `stage` the vector at a time, from the first step to reach it; or else NaN."""
        code, number, last = self.code, self._number, self.code.variable()
        is_known = both(le(self.start, time), le(time, self.steps.time))
        # Rows mostly come in order of time, and then need the last step.
        is_last = lt(load(self._begins, self._count - 1), time)
        code.set({number: select(is_last, self._count - ONE, ZERO), last: self._count - 1})
        with code.repeating(lt(number, last)):
            middle = code.variable()
            code.set({middle: call("floor", (number + last) / 2)})
            is_later = lt(load(self._ends, middle), time)
            code.set({number: select(is_later, middle + 1, number)})
            code.set({last: select(is_later, last, middle)})
        share = (time - load(self._begins, number)) / load(self._sizes, number)
        code.set({self._share: select(is_known, share, math.nan)})
        code.run(*self._interpolate)


def _room_for(length: Node) -> Node:
    """How many steps are kept."""
    if length.op == "const":
        return const(min(_KEPT_ENTRIES // max(int(length.attr), 1) + 2, _MOST_KEPT_STEPS))
    return call("floor", _KEPT_ENTRIES / (length + _KEPT_ENTRIES // _MOST_KEPT_STEPS)) + 2
