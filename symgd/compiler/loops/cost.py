"""About how many instructions the loop form takes, as expressions in the sizes."""

from collections.abc import Iterator, Sequence

from symgd.compiler.graph.build import ROW, add_all, in_order, mul_all
from symgd.compiler.graph.families.functions import is_routine
from symgd.compiler.graph.node import ONE, Node
from symgd.compiler.graph.walk import topological
from symgd.compiler.loops.form import (
    BLOCK,
    Delegated,
    For,
    If,
    Loops,
    Nest,
    Pass,
    Scan,
    Statement,
    While,
    capacity,
)

_ROUTINE_COST = 30


def instructions(roots: Sequence[Node]) -> int:
    """What computing some expressions takes at one point."""
    return sum(_ROUTINE_COST if is_routine(n) else bool(n.args) for n in topological(roots))


def visits(body: Sequence[Statement], turns: Node = ONE) -> Iterator[tuple[Nest, Node]]:
    """Each nest outside any pass, with the points that it visits; in a pass's body, for one row."""
    for statement in body:
        if isinstance(statement, Nest):
            axes = in_order(set(statement.order) - {ROW})
            yield statement, turns * mul_all(map(capacity, axes))
        elif isinstance(statement, For):
            yield from visits(statement.body, turns * statement.length)
        elif isinstance(statement, While):
            yield from visits(statement.body, turns * statement.turns)
        elif isinstance(statement, If | Scan | Delegated):
            yield from visits(statement.body, turns)


def fixed_cost(loops: Loops) -> Node:
    """What does not depend on the rows."""
    return _cost(loops.body)


def row_cost(loops: Loops) -> Node:
    """What each row takes."""
    return add_all(_cost(each.body) for each in loops.body if isinstance(each, Pass))


def memory(loops: Loops) -> Node:
    """The entries of all buffers but those for a block of rows."""
    return add_all(mul_all(each.shape) for each in loops.buffers if BLOCK not in each.shape)


def _cost(body: Sequence[Statement]) -> Node:
    return add_all(instructions(nest.roots) * points for nest, points in visits(body))
