"""The modes of a solve, and the events that change them."""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce

from symgd.compiler.graph.build import call, eq, in_order, load, ne, reduction, select
from symgd.compiler.graph.node import ZERO, Node, const
from symgd.compiler.loops.equations.augmented import FIRED, Augmented
from symgd.compiler.loops.equations.sensitivities import Reader, entries_of, reading
from symgd.compiler.loops.equations.sequential import Sequential
from symgd.compiler.loops.equations.steps import Steps

Bound = Callable[[Sequence[Node]], list[Node]]  # reads expressions where the next step starts


def least(values: Sequence[Node]) -> Node:
    """The least of all entries of some expressions."""
    found = const(-math.inf)
    for value in values:
        greatest = reduce(partial(reduction, "maximum"), in_order(value.axes), -value)
        found = call("max", found, greatest)
    return -found


class Events:
    """Writes what concerns the switches.

    Attributes
    ----------
    stop, fired : the time of the next event that is known, and its serial number.
    is_live : whether the rates follow the watched conditions, and not their modes. That takes a
        step across a switch past which the held formula has no value.
    readers : how the modes are read.
    """

    def __init__(self, code: Sequential, system: Augmented) -> None:
        self.code, self.system = code, system
        self.watched = [k for k, switch in enumerate(system.switches) if switch.due is None]
        self.stop = code.variable() if system.switches else const(math.inf)
        self.fired = code.variable() if system.switches else ZERO
        self.is_live = code.variable() if self.watched else ZERO
        self._modes, self._next = self._buffers(), self._buffers()
        self.readers = self._modes | {FIRED.attr.name: lambda: self.fired}

    def _buffers(self) -> dict[str, Reader]:
        modes = (switch.mode.attr for switch in self.system.switches)
        return {each.name: partial(load, self.code.array(*each.shape, first=0.0)) for each in modes}

    def _places(self, buffers: dict[str, Reader]) -> list[Node]:
        return reading([switch.mode for switch in self.system.switches], buffers)

    def maybe_live(self, roots: Sequence[Node]) -> list[Node]:
        """Expressions that follow the watched conditions while `is_live`."""
        modes = self.system.live_modes({}, held=eq(self.is_live, 0))
        pairs = ((self.system.switches[k].mode, modes[k]) for k in self.watched)
        return reading(roots, {mode.attr.name: entries_of(x, mode.args) for mode, x in pairs})

    def begin(self, at_start: Bound) -> None:
        """Set the modes at the start."""
        values = at_start(self.system.first_modes)
        self.code.compute(zip(self._places(self._modes), values, strict=True))

    def foresee(self, at_start: Bound) -> None:
        """Find the next event whose time is known."""
        timed = {k: each.due for k, each in enumerate(self.system.switches) if each.due}
        times = at_start(list(timed.values()))
        self.code.compute([(self.stop, least(times))])
        self.code.compute([(self.fired, self._first(timed, [eq(x, self.stop) for x in times]))])

    def _first(self, numbers: Sequence[int] | dict[int, Node], conditions: Sequence[Node]) -> Node:
        """The least serial number at which a condition holds, or infinity."""
        pairs = zip(numbers, conditions, strict=True)
        return least([select(holds, self.system.serial(k), math.inf) for k, holds in pairs])

    def first_crossed(self) -> Node:
        """The first watched switch whose mode is out of date, or infinity."""
        switches = (self.system.switches[k] for k in self.watched)
        return self._first(self.watched, [ne(each.value, each.mode) for each in switches])

    def fire(self, steps: Steps, at_start: Bound) -> None:
        """Change the modes and the states, at an event."""
        code, modes, later = self.code, self._places(self._modes), self._places(self._next)
        code.compute(zip(later, at_start(self.system.next_modes), strict=True))
        entries = self.system.next_states(self._next)
        values, stage = at_start([value for _, value in entries]), partial(load, steps.stage)
        if entries:
            code.each({stage(steps.entry): steps.state()})
            code.compute(zip((stage(position) for position, _ in entries), values, strict=True))
            code.each({steps.state(): stage(steps.entry)})
        code.compute(zip(modes, later, strict=True))
