"""A subclass of `sympy.Function` that is not in the table: a user's own, or one of SymPy's."""

import contextlib
import functools
from dataclasses import dataclass
from typing import Any

import mpmath
import numpy as np
import sympy as sp
from sympy.core.function import AppliedUndef, ArgumentIndexError
from sympy.utilities.lambdify import MPMATH_TRANSLATIONS

from symgd.compiler.graph.build import load
from symgd.compiler.graph.node import Array, Node, make
from symgd.compiler.graph.walk import replace
from symgd.compiler.read.complex_numbers import Splitter
from symgd.compiler.read.functions import is_function
from symgd.compiler.read.scope import Scope
from symgd.errors import SymgdError


def is_untabled(expr: Any) -> bool:
    """Whether it calls a user's function, or one of SymPy's that has no entry but has values."""
    function = type(expr)
    if not isinstance(expr, sp.Function) or not _is_sympys(function):
        return isinstance(expr, sp.Function)
    of_numbers = all(isinstance(arg, sp.Expr) and not arg.is_Matrix for arg in expr.args)
    return of_numbers and not is_function(function.__name__) and _has_values(function)


def _is_sympys(function: Any) -> bool:
    shipped = (function.__module__ or "").startswith("sympy.")
    return shipped and not issubclass(function, AppliedUndef)


def _has_values(function: Any) -> bool:
    hooks = ("_eval_evalf", "_eval_mpmath", "_imp_")
    own = any(getattr(function, h, None) is not getattr(sp.Function, h, None) for h in hooks)
    name = MPMATH_TRANSLATIONS.get(function.__name__, function.__name__)
    return own or (_is_sympys(function) and hasattr(mpmath, name))


def definition(expr: Any) -> Any:
    """The call as a formula in other functions, or None if its class gives none."""
    # SymPy's own rewrites pass through complex numbers, as erfi(x) = -i erf(ix) does.
    formula = None if _is_sympys(expr.func) else _general_definition(expr.func, len(expr.args))
    return None if formula is None else formula(*expr.args)


@functools.cache
def _general_definition(function: Any, arity: int) -> Any:
    operands = sp.symbols(f"u:{arity}", cls=sp.Dummy, real=True)
    general = function(*operands)
    prefix = "_eval_rewrite_as_"
    targets = [name.removeprefix(prefix) for name in dir(function) if name.startswith(prefix)]
    attempts = [
        general.doit(),
        general.expand(func=True),
        *map(general.rewrite, [sp.exp, *targets]),
    ]
    return next((sp.Lambda(operands, body) for body in attempts if not body.has(function)), None)


@dataclass(frozen=True)
class UserFunction:
    """A function that only Python can compute. Kernels call back for it."""

    function: Any
    arity: int

    @property
    def name(self) -> str:
        """The name of its class."""
        return str(self.function.__name__)

    def require_values(self) -> None:
        """Refuse a function that can be differentiated but not computed."""
        if not _has_values(self.function):
            raise SymgdError(
                f"The function {self.name} does not say how it is computed. Give it a "
                "formula (_eval_rewrite or doit), or a numeric _imp_ or _eval_evalf."
            )

    def spell(self, speller: Any, *operands: Any) -> Any:
        """A call in SymPy."""
        return speller(self.function, *operands)

    def compute(self, *operands: Any) -> Any:
        """Its values at arrays of operands: NaN where it has no real value."""
        return np.vectorize(self._value, otypes=[float])(*operands)

    def _value(self, *operands: float) -> float:
        try:
            if hasattr(self.function, "_imp_"):
                return float(self.function._imp_(*operands))
            return float(self.function(*map(sp.Float, operands)).evalf(17))
        except (ArithmeticError, ValueError, TypeError):
            # Kernels compute untaken branches too, so leaving the domain is no error.
            return float("nan")

    def precise(self, mp: Any, *operands: Any) -> Any:
        """Its value in mpmath's arithmetic, to as many digits as it can give."""
        if hasattr(self.function, "_imp_"):
            return mp.mpf(self._value(*map(float, operands)))
        value = self.function(*(sp.Float(x, mp.dps) for x in operands)).evalf(mp.dps)
        return mp.mpf(value._mpf_) if value.is_Float else mp.mpf(float(value))

    def slope(self, node: Node, position: int) -> Node:
        """The derivative of a call in one operand, by SymPy's `fdiff`."""
        stand_ins = {load(Array(f"#{k}")): arg for k, arg in enumerate(node.args)}
        return replace([_rule(self, position)], stand_ins)[0]


class Subs(sp.Subs):
    """A derivative at a point. At a dot product, SymPy's own `doit` would make it 0."""

    def doit(self, **hints: Any) -> Any:
        slope = self.expr.doit()
        if slope.has(sp.Derivative):
            return self
        value = slope.subs(dict(zip(self.variables, self.point, strict=True)), simultaneous=True)
        return value.doit(**hints)


@dataclass(frozen=True)
class Unspecified(UserFunction):
    """SymPy's `Function("l")`, differentiated in the operands at some `positions`."""

    positions: tuple[int, ...] = ()

    def __hash__(self) -> int:
        # SymPy's hash of the function imports, which fails for nodes that are freed at exit.
        return hash((self.name, self.positions))

    def slope(self, node: Node, position: int) -> Node:
        positions = tuple(sorted((*self.positions, position)))
        return make("user", node.args, Unspecified(self.function, self.arity, positions))

    def spell(self, speller: Any, *operands: Any) -> Any:
        """As SymPy has it: a Derivative in a plain symbol, and otherwise a Subs of one."""
        variables, points = list(operands), {}
        for k in dict.fromkeys(self.positions):
            is_alone = sum(other.has(operands[k]) for other in operands) == 1
            if not (operands[k].is_Symbol and not operands[k].is_Dummy and is_alone):
                variables[k] = sp.Dummy(f"xi_{k + 1}")
                points[variables[k]] = operands[k]
        call = speller(self.function, *variables)
        slope = call.diff(*(variables[k] for k in self.positions)) if self.positions else call
        return Subs(slope, tuple(points), tuple(points.values())) if points else slope


def user_call(function: Any, operands: tuple[Node, ...]) -> Node:
    """The node for a call of a function that has no formula."""
    is_unspecified = issubclass(function, AppliedUndef) and not _has_values(function)
    kind = Unspecified if is_unspecified else UserFunction
    return make("user", operands, kind(function, len(operands)))


def as_slope(expr: Any) -> tuple[Unspecified, list[Any]] | None:
    """A derivative of an unspecified function, as `spell` writes one, and its operands."""
    slope = expr.expr if isinstance(expr, sp.Subs) else expr
    if not (isinstance(slope, sp.Derivative) and isinstance(call := slope.expr, AppliedUndef)):
        return None
    points = dict(zip(expr.variables, expr.point, strict=True)) if slope is not expr else {}
    for variable in (*slope.variables, *points):
        if [arg for arg in call.args if arg.has(variable)] != [variable]:
            return None
    if _has_values(call.func):
        return None
    positions = tuple(sorted(map(call.args.index, slope.variables)))
    return Unspecified(call.func, len(call.args), positions), [points.get(a, a) for a in call.args]


@functools.cache
def _rule(user: UserFunction, position: int) -> Node:
    from symgd.compiler.read.symbolic import SympyReader  # which imports this module

    call = user.function(*(sp.Symbol(f"#{k}") for k in range(user.arity)))
    with contextlib.suppress(ArgumentIndexError):
        if not (rule := sp.S(call.fdiff(position + 1))).has(sp.Derivative):
            node = SympyReader(Scope()).formula(rule).node
            return Splitter().real(node, f"The derivative of {user.name}")
    raise SymgdError(f"The function {user.name} needs an fdiff that gives a formula.")
