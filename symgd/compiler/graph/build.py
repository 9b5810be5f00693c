"""Constructors for everything but arithmetic: leaves, conditions, branches and reductions."""

import math
import operator
from collections.abc import Iterable
from functools import reduce

from symgd.compiler.graph.node import ONE, ZERO, Array, Node, Operand, add, make, mul, wrap
from symgd.compiler.graph.operations import OPERATIONS, PLAIN, TRUTH

TRUE, FALSE = make("truth", attr=True), make("truth", attr=False)
COMPARISONS = {"lt": operator.lt, "le": operator.le, "eq": operator.eq, "ne": operator.ne}
CONDITIONS = ("truth", *COMPARISONS, "and", "or", "not")


def named(name: str, value: float) -> Node:
    """A constant that prints under SymPy's name for it."""
    return make("named", attr=(name, value))


PI = named("pi", math.pi)


def size(name: str) -> Node:
    """A whole number that is known only once there is data: an array's length, a sum's limit."""
    return make("size", attr=name)


def axis(extent: Node, level: int | str = 0) -> Node:
    """An index that runs from 0 to extent - 1. `level` tells apart axes of one extent."""
    return make("axis", attr=(extent, level))


def extent(index: Node) -> Node:
    """The length of an axis."""
    length: Node = index.attr[0]
    return length


ROW_COUNT = size("#rows")
ROW = axis(ROW_COUNT)


def fresh_axis(length: Node, taken: Iterable[Node], level: int = 0) -> Node:
    """The first axis of this length, from `level` on, that is not taken."""
    taken = set(taken)
    while axis(length, level) in taken:
        level += 1
    return axis(length, level)


def axes_for(shape: Iterable[Node], taken: Iterable[Node] = ()) -> tuple[Node, ...]:
    """One distinct axis for each dimension of a shape."""
    chosen: list[Node] = []
    taken = list(taken)
    for length in shape:
        chosen.append(fresh_axis(length, taken + chosen))
    return tuple(chosen)


def in_order(axes: Iterable[Node]) -> tuple[Node, ...]:
    """Axes in an order that is the same in every process, with the rows first."""
    return tuple(sorted(axes, key=lambda a: (a is not ROW, str(a.attr[1]), a.digest)))


def load(array: Array, *indices: Node) -> Node:
    """One entry of an array."""
    return make("load", indices, array)


def compare(op: str, a: Operand, b: Operand) -> Node:
    """The condition a < b ("lt"), a <= b ("le"), a == b ("eq") or a != b ("ne")."""
    a, b = wrap(a), wrap(b)
    if a.op == b.op == "const":
        return TRUE if COMPARISONS[op](a.attr, b.attr) else FALSE
    return make(op, (a, b))


def lt(a: Operand, b: Operand) -> Node:
    """a < b."""
    return compare("lt", a, b)


def le(a: Operand, b: Operand) -> Node:
    """a <= b."""
    return compare("le", a, b)


def eq(a: Operand, b: Operand) -> Node:
    """a == b."""
    return compare("eq", a, b)


def ne(a: Operand, b: Operand) -> Node:
    """a != b, which holds for NaN."""
    return compare("ne", a, b)


def negate(a: Node) -> Node:
    """not a."""
    if a.op == "truth":
        return FALSE if a is TRUE else TRUE
    return a.args[0] if a.op == "not" else make("not", (a,))


def _connect(op: str, neutral: Node, a: Node, b: Node) -> Node:
    if a is neutral or a is b or (b.op == op and a in b.args):
        return b
    if b is neutral or (a.op == op and b in a.args):
        return a
    if negate(neutral) in (a, b) or negate(a) is b:
        return negate(neutral)
    return make(op, (a, b) if a.digest <= b.digest else (b, a))


def both(a: Node, b: Node) -> Node:
    """a and b."""
    return _connect("and", TRUE, a, b)


def either(a: Node, b: Node) -> Node:
    """a or b."""
    if a.op == b.op == "and":
        for shared, other in (a.args, a.args[::-1]):
            if set(b.args) == {shared, negate(other)}:
                return shared
    return _connect("or", FALSE, a, b)


def select(condition: Node, if_true: Operand, if_false: Operand) -> Node:
    """A branch. Both sides may be computed; the untaken one never reaches the result."""
    if_true, if_false = wrap(if_true), wrap(if_false)
    if condition.op == "truth" or if_true is if_false:
        return if_true if condition is TRUE else if_false
    if condition.op == "not":
        return select(condition.args[0], if_false, if_true)
    return make("select", (condition, if_true, if_false))


def when(condition: Node, value: Operand) -> Node:
    """The value where the condition holds, and elsewhere a zero that even infinity cannot spoil.

    The chain rule multiplies inside this guard, so a dead branch never gives 0 * NaN.
    """
    value = wrap(value)
    if condition is FALSE or value is ZERO:
        return ZERO
    if value.op == "when":
        return when(both(condition, value.args[0]), value.args[1])
    return value if condition is TRUE else make("when", (condition, value))


def indicator(condition: Node) -> Node:
    """1 where the condition holds, else 0."""
    return select(condition, ONE, ZERO)


def frozen(condition: Node) -> Node:
    """A condition that picks between two forms of one function, so that it is no kink."""
    return condition if condition.op == "truth" else ne(call("frozen", indicator(condition)), 0)


def is_frozen(condition: Node) -> bool:
    """Whether a condition was made by `frozen`."""
    return condition.op == "ne" and condition.args[0].op == "frozen"


def as_number(node: Node) -> Node:
    """A condition counts as 1 or 0 in arithmetic."""
    return indicator(node) if node.type == TRUTH else node


def as_condition(node: Node) -> Node:
    """A number counts as true unless it is 0."""
    return node if node.type == TRUTH else ne(node, 0)


def reduction(op: str, body: Node, index: Node) -> Node:
    """A reduction of the table, such as "sum", of a body over one axis."""
    return call(op, body, index)


def sum_over(body: Node, *axes: Node) -> Node:
    """The sum of a body over some axes, the last one innermost."""
    return reduce(lambda node, index: reduction("sum", node, index), reversed(axes), body)


def anywhere(condition: Node, index: Node) -> Node:
    """Whether a condition holds at some value of an axis."""
    return lt(0, sum_over(indicator(condition), index)) if index in condition.axes else condition


def matrix(body: Node, row: Node, column: Node) -> Node:
    """A square matrix, as the first operand of "inverse", "adjugate", "det" and "logabsdet"."""
    return make("matrix", (body,), (row, column))


def add_all(nodes: Iterable[Node]) -> Node:
    """The sum of nodes, from left to right."""
    return reduce(add, nodes, ZERO)


def mul_all(nodes: Iterable[Node]) -> Node:
    """The product of nodes, from left to right."""
    return reduce(mul, nodes, ONE)


def call(op: str, *operands: Operand) -> Node:
    """Apply an operation by name."""
    args = tuple([wrap(operand) for operand in operands])
    build = OPERATIONS.get(op, PLAIN).build
    return build(*args) if build else make(op, args)


def with_args(node: Node, args: tuple[Node, ...], bound: tuple[Node, ...] = ()) -> Node:
    """The same operation on other operands, and over other axes if `bound` gives some."""
    if args == node.args and not bound:
        return node
    operation = node.operation
    if operation.build is None:
        return make(node.op, args, bound or node.attr)
    return operation.build(*args, *(bound or operation.bound_axes(node)))
