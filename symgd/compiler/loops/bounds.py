"""Make a condition on indices, such as j < i, the limit of a loop.

A nest may skip the points where a condition fails if each of its writes either folds in a neutral
value there, or fills a buffer that is read only by nests that skip those points too. The guards
stay in the expressions, and no entry is read that was not written.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from symgd.compiler.graph.algebra import terms, tidy_index
from symgd.compiler.graph.build import ROW, extent
from symgd.compiler.graph.indices import always_inside, index_range
from symgd.compiler.graph.node import Array, Node
from symgd.compiler.loops.form import Buffer, Fill, Nest, Statement, Write, is_ragged, nests_in

Conditions = frozenset[Node]
_NONE: Conditions = frozenset()
_DEPTH = 8  # of the search for a guard


def bounded(body: Sequence[Statement]) -> list[Statement]:
    """The statements, with each loop cut to the range that matters."""
    nests = list(nests_in(body))
    return _replaced(body, _Bounds(nests).nests()) if any(map(_may_skip, nests)) else list(body)


def _replaced(body: Sequence[Statement], new: dict[Nest, Nest]) -> list[Statement]:
    def statement(old: Statement) -> Statement:
        if isinstance(old, Nest):
            return new.get(old, old)
        return old if isinstance(old, Fill) else replace(old, body=_replaced(old.body, new))

    return list(map(statement, body))


def _may_skip(nest: Nest) -> bool:
    """A matrix product gains more from its tiles, in which outer loops have no one value."""
    if nest.is_product and (nest.writes[0].value.op == "mul" or nest.vector in nest.order[:-1]):
        return False
    loops = [axis for axis in nest.order if axis is not ROW]
    return len(loops) > 1 and not any(map(is_ragged, loops))


class _Bounds:
    def __init__(self, nests: list[Nest]) -> None:
        self.order = nests
        writes = [write for nest in nests for write in nest.writes]
        counts = Counter(write.place.attr for write in writes)
        self.values = {
            write.place: write.value
            for write in writes
            if not write.fold and counts[write.place.attr] == 1 and _is_own(write)
        }
        self.readers: dict[Array, list[tuple[Nest, Node]]] = defaultdict(list)
        for nest in nests:
            for entry in nest.reads:
                self.readers[entry.attr].append((nest, entry))
        self.obeyed: dict[Nest, Conditions] = {}

    def nests(self) -> dict[Nest, Nest]:
        """Each nest that changes. Readers are settled before their writers."""
        changed = {}
        for nest in filter(_may_skip, reversed(self.order)):
            needs = (frozenset(self._needed_only_if(write, nest)) for write in nest.writes)
            starts, stops, obeyed = dict[Node, Node](), dict[Node, Node](), set[Node]()
            for condition in sorted(frozenset.intersection(*needs), key=lambda c: c.digest):
                if limit := _limit(condition, nest):
                    axis, is_stop, end = limit
                    if (stops if is_stop else starts).setdefault(axis, end) is end:
                        obeyed.add(condition)
            if obeyed:
                self.obeyed[nest] = frozenset(obeyed)
                changed[nest] = replace(nest, starts=starts, stops=stops)
        return changed

    def _needed_only_if(self, write: Write, nest: Nest) -> Iterator[Node]:
        if write.fold:
            for condition in self._neutral_unless(write.value, write.fold.neutral, _DEPTH):
                # A place that gets its first value inside the loops must still be visited.
                if not (write.fresh and _innermost(condition, nest) in write.place.axes):
                    yield condition
        if _is_own(write) and (readers := self.readers[write.place.attr]):
            read = (self.obeyed.get(n, _NONE) if at is write.place else _NONE for n, at in readers)
            yield from (c for c in frozenset.intersection(*read) if c.axes <= write.place.axes)

    def _neutral_unless(self, value: Node, neutral: float, depth: int) -> Conditions:
        """Comparisons that hold wherever a value is not the neutral one."""
        value = self.values.get(value, value)
        if value.op == "select" and value.args[2].op == "const" and value.args[2].attr == neutral:
            return self._implied(value.args[0], _DEPTH)
        if neutral != 0 or not depth:
            return _NONE
        if value.op == "when":
            return self._implied(value.args[0], _DEPTH)
        if value.op == "neg" or (value.op == "mul" and value.args[0].op == "const"):
            return self._neutral_unless(value.args[-1], 0, depth - 1)
        if value.op == "add":
            a, b = (self._neutral_unless(arg, 0, depth - 1) for arg in value.args)
            return a & b
        return _NONE

    def _implied(self, condition: Node, depth: int) -> Conditions:
        condition = self.values.get(condition, condition)
        if condition.op in ("and", "or") and depth:
            a, b = (self._implied(arg, depth - 1) for arg in condition.args)
            return a | b if condition.op == "and" else a & b
        return frozenset([condition]) if condition.op in ("lt", "le") else _NONE


def _is_own(write: Write) -> bool:
    return isinstance(write.place.attr, Buffer)


def _innermost(condition: Node, nest: Nest) -> Node | None:
    return next((axis for axis in reversed(nest.order) if axis in condition.axes), None)


def _limit(condition: Node, nest: Nest) -> tuple[Node, bool, Node] | None:
    """The loop that a comparison limits, whether from above, and where it then stops or starts."""
    gap = condition.args[1] - condition.args[0] - int(condition.op == "lt")  # at least 0
    axis = _innermost(condition, nest)
    if axis is None or ROW in gap.axes or len(gap.axes) < 2 or index_range(gap) is None:
        return None
    weights = terms(gap)
    is_whole = all(t.type == "integer" and w == int(w) for t, w in weights.items())
    if not is_whole or weights.get(axis) not in (1, -1):
        return None
    is_stop = weights[axis] == -1
    end = tidy_index(gap + axis + 1 if is_stop else axis - gap)
    return (axis, is_stop, end) if always_inside(end, extent(axis) + 1) else None
