"""How to run one nest: its loop order, its vector axis and its register tiles."""

from dataclasses import dataclass, field

from symgd.compiler.graph.build import ROW, extent, in_order
from symgd.compiler.graph.node import ONE, ZERO, Node
from symgd.compiler.graph.walk import topological
from symgd.compiler.loops.form import MATRIX_READS, Nest, Output, is_ragged
from symgd.compiler.targets.llvm.elementwise import is_routine
from symgd.compiler.targets.llvm.memory import Memory, stride

_ROUTINE_COST = 30
_MOST_UNROLLED_COST = 1200  # past this, a body is written once and its routines are called


@dataclass
class Plan:
    """The shape of a nest's code.

    Attributes
    ----------
    order : the loops, outermost first.
    vector : the axis whose points share registers, if any.
    steps : how many points an axis does at once, largest first. The vector axis counts registers,
        and ends with partly filled ones.
    reads : the nodes that come from memory.
    cost : about how many instructions one point takes.
    """

    order: tuple[Node, ...]
    reads: list[Node]
    cost: int
    vector: Node | None = None
    steps: dict[Node, tuple[int, ...]] = field(default_factory=dict)

    @property
    def is_small(self) -> bool:
        """Whether it is worth copying routines into the loop."""
        return bool(self.order) and self.cost <= _MOST_UNROLLED_COST


def plan_nest(nest: Nest, memory: Memory) -> Plan:
    """Plan a nest, and lay out the buffers that it writes to suit it."""

    def is_read(node: Node) -> bool:
        return node.op in ("load", *MATRIX_READS) or memory.holds(node)

    body = topological(nest.roots, memory.holds)
    reads = [node for node in body if is_read(node)]
    cost = sum(_ROUTINE_COST if is_routine(n) and not is_read(n) else bool(n.args) for n in body)
    offsets = [memory.of(node).offset for node in reads if node.op != "matrix"]
    offsets += [w.target.position for w in nest.writes if isinstance(w.target, Output)]
    plan = Plan(in_order(nest.axes), reads, cost, _vector_axis(nest, offsets, cost))
    for write in nest.writes:
        if isinstance(write.target, Node):
            memory.allot(write.target, plan.vector)
    ragged = any(map(is_ragged, nest.axes))
    value = nest.writes[0].value
    plain = all(map(is_read, [value] if is_read(value) or value.op != "mul" else value.args))
    if len(nest.writes) == 1 and nest.writes[0].op == "sum" and plain and not ragged:
        _tile_product(plan, nest.writes[0].kept)
    else:
        plan.order = tuple(sorted(plan.order, key=lambda a: (a is plan.vector, is_ragged(a))))
        long_runs = plan.vector is ROW or len(plan.order) == 1
        if plan.vector is not None:  # a large body is written once, masked
            plan.steps[plan.vector] = (4 if long_runs else 1,) * plan.is_small
    return plan


def _vector_axis(nest: Nest, offsets: list[Node], cost: int) -> Node | None:
    """The axis along which the fewest reads and writes jump about. None, if that gains nothing."""

    def jumps(axis: Node) -> int:
        return sum(stride(offset, axis) not in (ZERO, ONE) for offset in offsets)

    def is_short(axis: Node) -> bool:
        return extent(axis).op == "const" and extent(axis).attr < 4

    ragged = any(map(is_ragged, nest.axes))
    candidates = [axis for axis in in_order(nest.axes) if not (ragged and axis is ROW)]
    # Among equals, an axis that is written along needs no sum across lanes; and rows are many.
    best = min(
        candidates,
        key=lambda a: (jumps(a) + 2 * is_short(a), a is not ROW, a not in nest.writes[0].kept),
        default=None,
    )
    return best if best is not None and 8 * jumps(best) <= cost else None


def _tile_product(plan: Plan, kept: frozenset[Node]) -> None:
    """A sum of products: hold a tile of results in registers while the summed axes run."""
    outer = [axis for axis in plan.order if axis in kept and axis is not plan.vector]
    inner = [axis for axis in plan.order if axis not in kept and axis is not plan.vector]
    vector = plan.vector
    if vector is None:
        plan.order = (*outer, *inner)
    elif vector not in kept:
        plan.order = (*outer, *inner, vector)
        plan.steps = dict(zip(outer[-2:], [(4, 1), (3, 1)], strict=False))
        plan.steps[vector] = {0: (4,), 1: (2, 1)}.get(len(outer), (1,))
    elif not inner:
        plan.order, plan.steps = (*outer, vector), {vector: (2,)}
    elif outer:
        plan.order = (*outer[:-1], vector, outer[-1], *inner)
        plan.steps = {vector: (3, 2, 1), outer[-1]: (4, 2, 1)}
    else:  # too few results to hide the adder's latency, so the sum itself is split
        plan.order, plan.steps = (vector, *inner), {vector: (2, 1), inner[-1]: (4, 1)}
