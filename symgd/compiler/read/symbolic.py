"""SymPy to graph.

SymPy's own walks (`free_symbols`, `subs`, `diff`) visit a shared sub-expression once per use, which
is exponential in depth. This one visits each object once.
"""

import math
from collections.abc import Callable, Iterator
from fractions import Fraction
from functools import reduce
from itertools import islice
from typing import Any

import sympy as sp
from sympy.matrices.expressions import MatrixExpr
from sympy.matrices.expressions.applyfunc import ElementwiseApplyFunction
from sympy.matrices.expressions.matexpr import MatrixElement

from symgd import limits
from symgd.compiler.graph import build
from symgd.compiler.graph.build import add_all, as_condition, as_number, call, mul_all, select
from symgd.compiler.graph.node import ONE, ZERO, Array, Node, const, make
from symgd.compiler.read import across_rows
from symgd.compiler.read.builders import FindRoot, Previous, PreviousMatrix
from symgd.compiler.read.functions import RELATIONS, apply_function, is_function, raise_to
from symgd.compiler.read.parser import check_operations
from symgd.compiler.read.scope import Scope
from symgd.compiler.read.sums import bind_index, close_sum
from symgd.compiler.read.symbolic_matrices import MatrixReader, Maximum
from symgd.compiler.read.tensor import Tensor, Tensors
from symgd.compiler.read.user_functions import as_slope, definition, is_untabled, user_call
from symgd.compiler.read.variables import bound, implicit, variable_named
from symgd.errors import SymgdError


def _if_then_else(condition: Node, a: Node, b: Node) -> Node:
    return build.either(build.both(condition, a), build.both(build.negate(condition), b))


_LOGIC: dict[type, Callable[..., Node]] = {
    sp.And: lambda *parts: reduce(build.both, parts),
    sp.Or: lambda *parts: reduce(build.either, parts),
    sp.Not: build.negate,
    sp.ITE: _if_then_else,
}
_MOST_CONJUGATED = 5000  # parts of an expression
_OF_MATRICES = (sp.Trace, sp.Determinant, Maximum)


def brief(expr: Any, most: int = 60) -> str:
    """An expression for a message, unless printing it could take long."""
    for count, _ in enumerate(sp.preorder_traversal(expr)):
        if count > most:
            return f"{type(expr).__name__}(...)"
    return str(expr)


def symbol_name(symbol: Any) -> str:
    """The name that identifies a symbol."""
    return str(symbol.label.name if isinstance(symbol, sp.Idx | sp.IndexedBase) else symbol.name)


class SympyReader:
    """Lowers SymPy expressions into one scope."""

    def __init__(self, scope: Scope) -> None:
        self.scope, self.arrays = scope, Tensors(scope)
        self.matrices = MatrixReader(self)
        # Keyed by identity, as comparing deep expressions is slow. Holding each keeps its id taken.
        self.done: dict[int, tuple[Any, Tensor]] = {}
        self.definitions: dict[int, Any] = {}
        self.placeholders: dict[Any, Node] = {}
        self.has_unit = False  # whether the imaginary one has been met

    def read(self, expr: Any) -> Tensor:
        """An expression as a scalar or a matrix."""
        stack = [expr]
        while stack:
            top = stack[-1]
            waiting = [] if id(top) in self.done else list(self._waiting(top))
            stack.extend(waiting[::-1])
            if not waiting:
                stack.pop()
                if id(top) not in self.done:
                    self.done[id(top)] = top, self._lower(top)
            check_operations((len(self.done) + len(stack)) // 2)
        return self.done[id(expr)][1]

    def formula(self, expr: Any) -> Tensor:
        """A whole formula. A symbol that a sum binds elsewhere is an ordinary one outside it."""
        self._find_bound_symbols(expr)
        result = self.read(expr).squeezed()
        node = as_number(result.node)
        for symbol, placeholder in self.placeholders.items():
            if placeholder in node.axes:
                value = self._symbol(symbol)
                node = bind_index(self.scope, node, placeholder, value, (value, value))
        return Tensor(node, result.axes)

    def scalar(self, expr: Any) -> Node:
        """An operand that must be one number."""
        tensor = self.read(expr)
        if any(length is not ONE for length in tensor.shape):
            raise SymgdError(
                f"{brief(expr)} is a matrix where a number is needed. Apply functions to its "
                "entries with .applyfunc, or reduce it with sg.dot, Trace or Sum."
            )
        return self.arrays.entry(tensor, *[ZERO] * tensor.rank)

    def length(self, expr: Any) -> Node:
        """An expression used as a length."""
        return self.scope.length(self.scalar(sp.sympify(expr, strict=True)))

    def declare(self, symbol: Any, rank: int = 1) -> Array:
        """The array behind a MatrixSymbol or an IndexedBase. A row or a column is a vector."""
        name = symbol_name(symbol)
        self.scope.own(name, symbol)
        if symbol.shape is None:
            return self.scope.array(name, self.scope.open_shape(name, rank))
        shape = list(symbol.shape)
        if isinstance(symbol, MatrixExpr) and 1 in shape:
            shape.remove(1)
        return self.scope.array(name, [self.length(length) for length in shape])

    def apply(self, function: Any, *operands: Node) -> Node:
        """The body of a Lambda at the given operands."""
        places = (self.placeholders[variable] for variable in function.variables)
        body = as_number(self.scalar(function.expr))
        return self.scope.substitute(body, dict(zip(places, operands, strict=True)))

    def _find_bound_symbols(self, expr: Any) -> None:
        """This first walk also counts the operations, long before they would all be lowered."""
        seen, stack, operations = {id(expr): expr}, [expr], 0
        while stack:
            top = stack.pop()
            if isinstance(top, sp.Add | sp.Mul | sp.Pow | sp.Function):
                operations += max(len(top.args) - 1, 1)
                check_operations(operations)
            if isinstance(top, sp.Sum | sp.Product | sp.Lambda):
                for symbol in top.variables:
                    self._placeholder(symbol)
            fresh = {id(arg): arg for arg in getattr(top, "args", ()) if id(arg) not in seen}
            seen.update(fresh)
            stack.extend(fresh.values())

    def _placeholder(self, symbol: Any) -> None:
        """Stand an axis in for a bound symbol, until the sum or Lambda that binds it is reached."""
        if symbol not in self.placeholders:
            level = f"{symbol_name(symbol)}#{len(self.placeholders)}"
            self.placeholders[symbol] = build.axis(ZERO, level)
            self.done = {key: pair for key, pair in self.done.items() if not _is(pair[0], symbol)}

    def _waiting(self, expr: Any) -> Iterator[Any]:
        return (part for part in self._operands(expr) if id(part) not in self.done)

    def _operands(self, expr: Any) -> list[Any]:
        """What must be lowered first. Operands left out are read on demand."""
        if isinstance(expr, sp.Sum | sp.Product):
            return [expr.function]
        if isinstance(expr, sp.Integral | FindRoot):
            return [expr.args[0]]
        if isinstance(expr, sp.Piecewise):
            return [part for pair in expr.args for part in pair.args]
        if isinstance(expr, ElementwiseApplyFunction | MatrixElement):
            return [arg for arg in expr.args if not isinstance(arg, sp.Lambda)]
        if isinstance(expr, sp.BlockMatrix):
            return list(expr.blocks)
        if slope := as_slope(expr):
            return slope[1]
        if is_untabled(expr):
            if id(expr) not in self.definitions:
                self.definitions[id(expr)] = definition(expr)
            formula = self.definitions[id(expr)]
            return list(expr.args) if formula is None else [formula]
        if isinstance(expr, sp.Symbol | sp.Idx | sp.Indexed | sp.MatrixSymbol | sp.IndexedBase):
            return []
        args = (arg for arg in getattr(expr, "args", ()) if not isinstance(arg, sp.Lambda))
        return [arg for arg in args if isinstance(arg, sp.Expr | sp.logic.boolalg.Boolean)]

    def _previous(self, expr: Any) -> Tensor:
        term, first, *keys = map(self.read, expr.args)
        outer = term.node.axes.difference(term.axes)
        if any(axis in outer for axis in self.placeholders.values()):
            raise SymgdError(f"{brief(expr)} cannot hold the index of a Sum. Carry a vector.")
        state = across_rows.Previous(self.arrays, first, across_rows.groups_of(keys))
        state.carry(term)
        return state.value

    def _lower(self, expr: Any) -> Tensor:
        if isinstance(expr, Previous | PreviousMatrix):
            return self._previous(expr)
        if getattr(expr, "is_Matrix", False) or isinstance(expr, _OF_MATRICES):
            return self.matrices.lower(expr)
        if isinstance(expr, sp.Sum | sp.Product):
            return self._sum(expr)
        if isinstance(expr, sp.Integral | FindRoot):
            return self._implicit(expr)
        is_leaf = expr.is_Atom or isinstance(expr, sp.Idx)
        return Tensor(self._leaf(expr) if is_leaf else self._compound(expr))

    def _symbol(self, symbol: Any) -> Node:
        name = symbol_name(symbol)
        self.scope.own(name, symbol)
        return self.scope.scalar(name)

    def _leaf(self, expr: Any) -> Node:
        if isinstance(expr, sp.Symbol | sp.Idx):
            return self.placeholders.get(expr) or self._symbol(expr)
        if isinstance(expr, sp.Indexed):
            return self._indexed(expr)
        if isinstance(expr, sp.IndexedBase):
            raise SymgdError(f"{expr} is an array: index it, as in {expr}[i], inside a Sum.")
        if expr.is_Rational:
            return const(Fraction(expr.p, expr.q))
        if expr.is_Float:
            return _float(expr)
        if isinstance(expr, sp.NumberSymbol):
            return call("exp", 1) if expr is sp.E else build.named(str(expr), float(expr))
        if expr is sp.I:
            self.has_unit = True
            return call("imaginary", 1)
        if expr in (sp.true, sp.false):
            return build.TRUE if expr else build.FALSE
        if expr in (sp.oo, -sp.oo):
            return const(float(expr))
        raise SymgdError(f"The formula holds {expr}, which is not a number.")

    def _indexed(self, expr: Any) -> Node:
        array = self.declare(expr.base, len(expr.indices))
        if len(array.shape) != len(expr.indices):
            raise SymgdError(f"{expr} has the wrong number of indices for {array.name!r}.")
        return build.load(array, *(as_number(self.scalar(index)) for index in expr.indices))

    def _compound(self, expr: Any) -> Node:
        if isinstance(expr, MatrixElement):
            return self.arrays.entry(self.read(expr.parent), *map(self.scalar, expr.args[1:]))
        if isinstance(expr, sp.Piecewise):
            return self._piecewise(expr)
        if is_untabled(expr):
            return self._untabled(expr)
        if slope := as_slope(expr):
            return make("user", tuple(as_number(self.scalar(arg)) for arg in slope[1]), slope[0])
        name = type(expr).__name__
        if type(expr) in _LOGIC:
            return _LOGIC[type(expr)](*(as_condition(self.scalar(arg)) for arg in expr.args))
        if isinstance(expr, sp.Mul):
            return self._product(expr)
        if isinstance(expr, sp.DotProduct):
            left, right = (self.read(arg).squeezed() for arg in expr.args)
            return self.arrays.matmul(left, right).node
        if not (is_function(name) or isinstance(expr, sp.Add | sp.Rel | sp.UnevaluatedExpr)):
            raise SymgdError(
                f"{name} is not supported, in {brief(expr)}. The manual's calculus page lists the "
                "functions, and shows how to add your own."
            )
        operands = [as_number(self.scalar(arg)) for arg in expr.args]
        if isinstance(expr, sp.Rel):
            return RELATIONS[expr.rel_op](*operands)
        if is_function(name):
            return apply_function(name, *operands)
        total = add_all(operands)
        return call("re", total) if self.has_unit and _is_own_conjugate(expr) else total

    def _product(self, expr: Any) -> Node:
        """Negative powers and denominators divide, as they did when typed."""
        above, below = [], []
        for arg in expr.args:
            if arg.is_Rational and max(abs(arg.p), arg.q) <= 2**53:
                above.append(const(arg.p))
                below.append(const(arg.q))
            elif arg.is_Pow and arg.exp.is_Number and arg.exp.is_negative:
                below.append(raise_to(self.scalar(arg.base), -self.scalar(arg.exp)))
            else:
                above.append(as_number(self.scalar(arg)))
        return mul_all(above) / mul_all(below)

    def _piecewise(self, expr: Any) -> Node:
        node = const(math.nan)
        for value, condition in reversed([pair.args for pair in expr.args]):
            node = select(as_condition(self.scalar(condition)), as_number(self.scalar(value)), node)
        return node

    def _untabled(self, expr: Any) -> Node:
        formula = self.definitions[id(expr)]
        if formula is not None:
            return self.scalar(formula)
        operands = tuple(as_number(self.scalar(arg)) for arg in expr.args)
        return user_call(type(expr), operands)

    def _implicit(self, expr: Any) -> Tensor:
        is_root, node = isinstance(expr, FindRoot), self.scalar(expr.args[0])
        for symbol, *ends in [expr.args[1:]] if is_root else expr.limits:
            if len(ends) != 2:
                raise SymgdError(f"{brief(expr)} needs both limits, as in Integral(f, (u, 0, 1)).")
            name = symbol_name(symbol)
            variable = variable_named(self.scope, f"{name}#sympy {len(self.done)} {node.digest}")
            operands = bound(self.scope, node, variable), *map(self.scalar, ends)
            node = implicit("find_root" if is_root else "integral", variable, *operands)
        return Tensor(node)

    def _sum(self, expr: Any) -> Tensor:
        node = as_number(self.scalar(expr.function))
        op = "sum" if isinstance(expr, sp.Sum) else "product"
        for symbol, first, last in expr.limits:
            limits = self.scalar(first), self.scalar(last)
            node = close_sum(self.scope, op, node, self.placeholders[symbol], *limits)
        return Tensor(node)


def _is_own_conjugate(expr: Any) -> bool:
    """SymPy multiplies Abs(z)**2 out, into complex terms whose sum is real."""
    is_small = next(islice(sp.preorder_traversal(expr), _MOST_CONJUGATED, None), None) is None
    return is_small and expr.has(sp.I) and sp.signsimp(expr.conjugate()) == sp.signsimp(expr)


def _is(expr: Any, symbol: Any) -> bool:
    return isinstance(expr, sp.Symbol | sp.Idx) and bool(expr == symbol)


def _float(number: Any) -> Node:
    """SymPy's floats have no limit of range, and its rewriting makes ones like 3.8e412."""
    if number.is_zero or 1e-300 < abs(float(number)) < math.inf:
        return const(float(number))
    sign, mantissa, exponent, _ = number._mpf_
    if abs(exponent) > limits.NUMBER_BITS:
        raise SymgdError(
            f"SymPy has made the number {number} in this formula, which is past the limit of "
            "10,000 digits. Give the formula as text, which is not rewritten."
        )
    return const((-1) ** sign * int(mantissa) * Fraction(2) ** exponent)
