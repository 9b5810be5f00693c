"""Group the nodes of a graph into loop nests.

A node is computed in a nest over exactly its own axes, which hoists whatever does not vary. Nodes
with the same axes share a nest unless a sum must finish between them. Only what crosses from one
nest to another is kept in memory.
"""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from symgd.compiler.graph.build import ROW
from symgd.compiler.graph.families.reductions import Reduction
from symgd.compiler.graph.node import Node
from symgd.compiler.graph.walk import topological
from symgd.compiler.loops.outputs import Output

_BEFORE, _ROWS, _AFTER = range(3)
_INDEX_ARITHMETIC = ("add", "mul", "neg")
Job = Node | Output


class Group(NamedTuple):
    """What one nest leaves behind: each job, with the value that it takes at each point."""

    axes: frozenset[Node]
    jobs: dict[Job, Node]


class Schedule(NamedTuple):
    """The groups that run before the pass over the rows, in it, and on its sums."""

    before: list[Group]
    rows: list[Group]
    after: list[Group]


class _Slot(NamedTuple):
    """When and where a job runs. `depth` counts the sums that must finish first."""

    phase: int
    depth: int
    axes: frozenset[Node]


def schedule(outputs: Sequence[Output], longest_nest: int | None = None) -> Schedule:
    """Arrange the work. Nests of more than `longest_nest` operations are cut into several."""
    return _Scheduler(outputs).arrange(longest_nest)


def lowers_itself(job: Job) -> bool:
    """Whether a job binds axes but is no reduction, and so writes statements of its own."""
    return _binds(job) and not _reduces(job)


class _Scheduler:
    def __init__(self, outputs: Sequence[Output]) -> None:
        self.order: list[Job] = []
        seen: set[Node] = set()
        for output in outputs:
            nodes = topological(_operands(output), seen.__contains__)
            self.order += [*(node for node in nodes if node not in seen), output]
            seen.update(nodes)
        self.users: dict[Node, list[Job]] = {job: [] for job in self.order if isinstance(job, Node)}
        for job in self.order:
            for operand in _operands(job):
                self.users[operand].append(job)
        self.inline = self._inline_nodes()
        self.needs = self._needs()
        self.jobs = [job for job in self.order if job not in self.inline]
        self.slots = self._earliest_slots()
        self._postpone()

    def _inline_nodes(self) -> set[Node]:
        """Nodes that cost less to repeat than to keep, and inner parts of multiple sums."""
        inline: set[Node] = set()
        indices: set[Node] = set()
        for job in reversed(self.order):
            if isinstance(job, Output):
                indices.update(job.place.args)
            elif job.op in ("load", "linked") or (job in indices and _is_index_arithmetic(job)):
                inline.add(job)
                indices.update(job.args)
            elif not job.args or job.op in ("neg", "rarely") or self._is_inner_sum(job):
                inline.add(job)
        inline.update([node for node in self.users if self._is_plain_product(node, inline)])
        return inline

    def _is_inner_sum(self, node: Node) -> bool:
        users = self.users[node]
        sole = users[0] if len(users) == 1 else None
        return _reduces(node) and isinstance(sole, Node) and sole.op == node.op

    def _is_plain_product(self, node: Node, inline: set[Node]) -> bool:
        """The body of a matrix product: two things in memory, multiplied and at once summed."""
        if node.op != "mul" or len(node.axes) < 2:
            return False
        at_hand = all(a in inline or _binds(a) or a.axes != node.axes for a in node.args)
        return at_hand and all(map(_sums, self.users[node]))

    def _needs(self) -> dict[Job, dict[Node, None]]:
        """For each job, the other jobs that it reads, seen through inline nodes."""
        needs: dict[Job, dict[Node, None]] = {}
        for job in self.order:
            needs[job] = {}
            for operand in _operands(job):
                needs[job].update(needs[operand] if operand in self.inline else {operand: None})
        return needs

    def _point(self, job: Job) -> tuple[Node, frozenset[Node]]:
        """What a job computes at each point of its nest, and that nest's axes."""
        if isinstance(job, Output):
            return job.value, job.axes
        body, axes = job, job.axes.union(job.operation.bound_axes(job))
        while _reduces(body) and (body is job or body in self.inline):
            body, axes = body.args[0], axes.union(body.operation.bound_axes(body))
        return body, axes

    def _earliest_slots(self) -> dict[Job, _Slot]:
        slots: dict[Job, _Slot] = {}
        for job in self.jobs:
            axes = self._point(job)[1]
            late = [need for need in self.needs[job] if slots[need].phase != _BEFORE]
            phase = _ROWS if ROW in axes else _AFTER if late else _BEFORE
            unfinished = any(ROW not in need.axes for need in late)
            assert not (phase == _ROWS and unfinished), "a row cannot use a sum over all rows"
            waits = (
                slots[need].depth + _binds(need)
                for need in self.needs[job]
                if slots[need].phase == phase
            )
            slots[job] = _Slot(phase, max(waits, default=0), axes)
        return slots

    def _postpone(self) -> None:
        """Move each element-wise node up to its first reader, to spare it a buffer."""
        first_read: dict[Node, int] = {}
        for job in reversed(self.jobs):
            if isinstance(job, Node) and not _binds(job) and job in first_read:
                self.slots[job] = self.slots[job]._replace(depth=first_read[job])
            slot = self.slots[job]
            for need in self.needs[job]:
                if self.slots[need].phase == slot.phase:
                    first_read[need] = min(slot.depth, first_read.get(need, slot.depth))

    def _homes(self, longest_nest: int | None) -> dict[Job, tuple[_Slot, object]]:
        """Which nest each job is in. A matrix product gets its own, to have its own loop order."""
        homes: dict[Job, tuple[_Slot, object]] = {}
        counts: Counter[_Slot] = Counter()
        for job in self.jobs:
            slot = self.slots[job]
            is_product = _sums(job) and len(slot.axes) > 1
            apart = is_product and all(self.slots[need] != slot for need in self.needs[job])
            if apart or lowers_itself(job):
                homes[job] = slot, job
            else:
                homes[job] = slot, counts[slot] // longest_nest if longest_nest else 0
                counts[slot] += 1
        return homes

    def arrange(self, longest_nest: int | None) -> Schedule:
        homes = self._homes(longest_nest)
        crossing = {n for job in self.jobs for n in self.needs[job] if homes[n] != homes[job]}
        groups = {home: Group(home[0].axes, {}) for home in homes.values()}
        for job in self.jobs:
            if isinstance(job, Output) or job in crossing:
                groups[homes[job]].jobs[job] = self._point(job)[0]
        phases = Schedule([], [], [])
        for home in sorted(groups, key=lambda home: (*home[0][:2], len(home[0].axes))):
            phases[home[0].phase].append(groups[home])
        return phases


def _operands(job: Job) -> tuple[Node, ...]:
    return (job.value, *job.place.args) if isinstance(job, Output) else job.args


def _is_index_arithmetic(node: Node) -> bool:
    return node.type == "integer" or node.op in _INDEX_ARITHMETIC


def _binds(job: Job) -> bool:
    return isinstance(job, Node) and bool(job.operation.bound_axes(job))


def _reduces(job: Job) -> bool:
    return isinstance(job, Node) and isinstance(job.operation, Reduction)


def _sums(job: Job) -> bool:
    return isinstance(job, Output) or job.op == "sum"
