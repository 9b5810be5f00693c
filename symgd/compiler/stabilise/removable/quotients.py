"""Division by the distance t from a point, carried out on the graph.

Every node is f(0) + t*q, where the quotient q follows from those of the operands as a derivative
does. Where f(0) is 0, f/t is q, and nothing is left to cancel. The quotient of a function holds
the remainder of its Taylor series. All else is exact.
"""

from symgd.compiler.graph.build import (
    COMPARISONS,
    FALSE,
    TRUE,
    both,
    call,
    either,
    le,
    lt,
    negate,
    select,
    with_args,
)
from symgd.compiler.graph.families.functions import Function
from symgd.compiler.graph.node import HALF, ONE, ZERO, Node, is_integer, make
from symgd.compiler.graph.operations import TRUTH
from symgd.compiler.graph.walk import topological
from symgd.compiler.stabilise.removable.identities import folded, is_finite, is_zero, plus
from symgd.compiler.stabilise.removable.points import OFFSET, ROOT
from symgd.compiler.stabilise.removable.taylor import (
    REMAINDER,
    STEP,
    NoSeriesError,
    coefficient,
    remainder,
)
from symgd.compiler.stabilise.signs import Fact
from symgd.compiler.stabilise.views import multiplicands

# Marks, of a condition, a value and t. The first value is true only under its condition. The
# second is always true, and keeps its digits under it.
VALID, EXACT = MARKS = "valid", "exact"
_EXP, _LOG = call("exp", STEP), call("log1p", STEP)
_LARGE = 100  # nodes

moves: Fact[bool] = Fact(
    lambda node: node.args, lambda node: node in (OFFSET, ROOT) or any(map(moves, node.args))
)
_size: Fact[int] = Fact(
    lambda node: node.args, lambda node: min(1 + sum(map(_size, node.args)), _LARGE)
)


def moving_parts(root: Node) -> list[Node]:
    """The nodes that depend on t, operands first."""
    return [node for node in topological([root], lambda node: not moves(node)) if moves(node)]


class Quotients:
    """Values at t = 0, and quotients, of formulas that have no pole there.

    Both raise `NoSeriesError` for a formula that is not smooth at the point.
    """

    def __init__(self, t: Node) -> None:
        self.t = t
        self._limits = Fact(lambda node: tuple(filter(moves, node.args)), self._limit)
        self._quotients = Fact(lambda node: (), self._quotient)

    def at_point(self, node: Node) -> Node:
        """The value at t = 0: `ZERO` if it is 0 there for all values of the other symbols."""
        if (value := self._limits(node) if moves(node) else folded(node)) is None:
            raise NoSeriesError
        return value

    def vanishes(self, node: Node) -> bool:
        """Whether the value at t = 0 is 0."""
        return self.at_point(node) is ZERO

    def quotient(self, node: Node) -> Node:
        """(f(t) - f(0))/t."""
        if (value := self._quotients(node) if moves(node) else ZERO) is None:
            raise NoSeriesError
        return value

    def marked(self, mark: str, condition: Node, value: Node) -> Node:
        """A value that may be used only under a condition."""
        return make(mark, (condition, value, self.t))

    def _limit(self, node: Node) -> Node | None:
        try:
            if node.op in MARKS:
                return self.at_point(node.args[1])
            if node.op == REMAINDER:
                return coefficient(node.args[0], node.attr)
            return _evaluated(node, tuple(map(self.at_point, node.args))) if node.args else ZERO
        except NoSeriesError:
            return None

    def _quotient(self, node: Node) -> Node | None:
        try:
            self.at_point(node)
            return ONE if node is self.t else self._by_operation(node)
        except NoSeriesError:
            return None

    def _by_operation(self, node: Node) -> Node:
        quotient, a, b = self.quotient, node.args[0], node.args[-1]
        if node.op in MARKS:
            return self.marked(node.op, a, quotient(node.args[1]))
        if node.op == REMAINDER:
            return quotient(b) * remainder(a, node.attr + 1, b)
        match node.op:
            case "add":
                return plus(quotient(a), quotient(b))
            case "neg" | "sum":
                return with_args(node, (quotient(a),))
            case "mul":
                return self._of_product(a, b)
            case "div":
                return self._of_ratio(a, b)
            case "pow":
                return (
                    self._of_whole_power(a, int(b.attr)) if is_integer(b) else self._of_power(node)
                )
            case "exp":
                return self.at_point(node) * self._through(_EXP, quotient(a))
            case "log" | "log1p":
                start = self.at_point(a if node.op == "log" else 1 + a)
                return self._through(_LOG, quotient(a) / start)
            case "abs":
                return quotient(select(lt(a, 0), -a, a))
            case "max" | "min":
                return quotient(select(lt(b, a) if node.op == "max" else lt(a, b), a, b))
            case "select":
                return self._of_branch(*node.args)
            case "polynomial" | "rarely":
                return quotient(node.operation.rewritten(node, node.operation.formula) or node)
        return self._of_function(node)

    def _through(self, function: Node, quotient: Node) -> Node:
        """The quotient of a function of STEP, at a step with the given quotient."""
        return quotient * remainder(function, 1, self.t * quotient)

    def _of_product(self, a: Node, b: Node) -> Node:
        """A factor that is 0 at the point spares the other its expansion."""
        if not moves(a) or not moves(b):
            return self.quotient(a) * b if moves(a) else a * self.quotient(b)
        if self.vanishes(b) and not (self.vanishes(a) and _size(a) <= _size(b)):
            a, b = b, a
        first, start = self.quotient(a) * b, self.at_point(a)
        if start is ZERO:
            return first
        # The two terms would cancel where the first factor has fallen far below its start.
        size, sign = folded(call("abs", start)), folded(call("sign", start))
        return self.marked(EXACT, le(size, 2 * sign * a), plus(first, start * self.quotient(b)))

    def _of_ratio(self, a: Node, b: Node) -> Node:
        if not moves(b) or self.vanishes(a):
            return self.quotient(a) / b
        start = self.at_point(b)
        value = plus(self.quotient(a), -self.at_point(a) / start * self.quotient(b)) / b
        return self.marked(EXACT, le(call("abs", b), 2 * folded(call("abs", start))), value)

    def _of_whole_power(self, base: Node, count: int) -> Node:
        if count < 0:
            return self._of_ratio(ONE, base**-count)
        half = 1 if self.vanishes(base) else count // 2
        return self._of_product(base**half, base ** (count - half))

    def _of_power(self, node: Node) -> Node:
        base, k = node.args
        start, value = self.at_point(base), self.at_point(node)
        if start is ZERO:
            raise NoSeriesError
        relative = self.quotient(base) / start
        if k.op == "const":
            result = value * self._through((1 + STEP) ** k, relative)
            return self.marked(VALID, le(0, value), result) if _exact_root(start, k) else result
        of_base = k * self._through(_LOG, relative) if moves(base) else ZERO
        of_exponent = self.quotient(k) * folded(call("log", start))
        return value * self._through(_EXP, plus(of_base, of_exponent))

    def _of_branch(self, condition: Node, a: Node, b: Node) -> Node:
        """It holds as far as the branch is the one that is taken at the point."""
        taken = self.at_point(condition)
        a, b = (ZERO if taken is FALSE else a), (ZERO if taken is TRUE else b)
        value = select(taken, self.quotient(a), self.quotient(b))
        same = either(both(taken, condition), both(negate(taken), negate(condition)))
        return value if same is TRUE else self.marked(VALID, same, value)

    def _of_function(self, node: Node) -> Node:
        operation, (operand, *others) = node.operation, filter(moves, node.args)
        if not isinstance(operation, Function) or operation.piecewise or operation.switch:
            raise NoSeriesError
        defined = operation.rewritten(node, operation.definition, operation.textbook)
        if defined and len(node.args) > 1:
            return self.quotient(defined)
        if others:
            raise NoSeriesError
        shifted = self.at_point(operand) + STEP
        function = with_args(node, tuple(shifted if arg is operand else arg for arg in node.args))
        return self._through(function, self.quotient(operand))


def _evaluated(node: Node, operands: tuple[Node, ...]) -> Node | None:
    """A node on its operands' values at the point; None if it is infinite or turns there."""
    if node.op in COMPARISONS and is_zero(plus(operands[0], -operands[1])):
        return None
    if node.op == "pow" and (root := _exact_root(*operands)):
        return root
    value = plus(*operands) if node.op == "add" else folded(with_args(node, operands))
    if node.op in ("mul", "div") and not (view := multiplicands(value)).powers:
        return view.times()  # as b*(1/b)
    if value.type == TRUTH or node.op in ("neg", "mul"):
        return value
    if node.op == "add" and value.op != "const" and is_zero(value - 1):
        return ONE  # as w + (1 - w), whose logarithm and powers then fold
    return ZERO if is_zero(value) else value if is_finite(value) else None


def _exact_root(base: Node, k: Node) -> Node | None:
    """b, for sqrt(b**2). The quotient is marked to hold only where b is not negative."""
    if k is not HALF or base.op != "pow" or not is_integer(base.args[1] / 2):
        return None
    return base.args[0] ** (base.args[1] / 2)
