"""SymPy expressions that print their shared parts once.

SymPy writes a shared part out at each use, so the text of a recurrence doubles with each step.
"""

import functools
from collections import Counter
from itertools import count
from typing import Any

import sympy as sp
from sympy.printing.pretty.stringpict import prettyForm

from symgd.compiler.targets.sympy.forms import unevaluated
from symgd.compiler.targets.sympy.steps import deserves_a_name

# An expression of more operations than this, written out, is printed in steps.
MOST_WRITTEN_OUT = 10_000


class _PrintsInSteps:
    """Goes before a SymPy class, and changes only how it prints."""

    args: tuple[Any, ...]

    @property
    def func(self) -> Any:
        return type(self).__bases__[1]

    def __reduce_ex__(self, _: Any) -> tuple[Any, ...]:
        return _abridged, (self.func, *self.args)

    def _sympystr(self, printer: Any) -> str:
        value, steps = _in_steps(unevaluated(self.func, *self.args))
        where = "; ".join(
            f"{printer._print(name)} = {printer._print(step)}" for name, step in steps
        )
        return f"({printer._print(value)} where {where})" if steps else str(printer._print(value))

    def _pretty(self, _: Any) -> Any:
        return prettyForm(sp.sstr(self))

    def _latex(self, printer: Any) -> str:
        value, steps = _in_steps(unevaluated(self.func, *self.args))
        lines = [f"{printer._print(name)} = {printer._print(step)}" for name, step in steps]
        body = r" \\ ".join([printer._print(value), *[r"\text{where}"] * bool(steps), *lines])
        return rf"\begin{{array}}{{l}}{body}\end{{array}}"


@functools.cache
def _printing_in_steps(kind: type) -> type:
    return type(kind.__name__, (_PrintsInSteps, kind), {})


def _abridged(kind: type, *args: Any) -> Any:
    return unevaluated(_printing_in_steps(kind), *args)


def abridged(expr: Any) -> Any:
    """The same expression. If it is long, it prints as a short one and the steps that it uses."""
    lengths: dict[int, int] = {}
    for part in _distinct_parts(expr):
        lengths[id(part)] = 1 + sum(lengths[id(arg)] for arg in part.args)
    return _abridged(expr.func, *expr.args) if lengths[id(expr)] > MOST_WRITTEN_OUT else expr


def _distinct_parts(root: Any) -> list[Any]:
    """Operands first. Parts are told apart by identity, as comparing deep ones is slow."""
    done: dict[int, Any] = {}
    stack = [root]
    while stack:
        waiting = [arg for arg in stack[-1].args if id(arg) not in done]
        stack.extend(waiting)
        if not waiting:
            done.setdefault(id(stack[-1]), stack.pop())
    return list(done.values())


def _in_steps(root: Any) -> tuple[Any, list[tuple[Any, Any]]]:
    """The root in terms of steps, and those. One inside a sum is a function of its indices."""
    parts = _distinct_parts(root)
    uses = Counter(id(arg) for part in parts for arg in part.args)
    taken = {part.name for part in parts if part.is_symbol and hasattr(part, "name")}
    names = (name for k in count(1) if (name := f"t{k}") not in taken)
    steps: dict[Any, Any] = {}
    done: dict[int, tuple[Any, int]] = {}
    for part in parts:
        operands = [done[id(arg)] for arg in part.args]
        short, length = part, 1 + sum(size for _, size in operands)
        if any(new is not old for (new, _), old in zip(operands, part.args, strict=True)):
            short = unevaluated(part.func, *(new for new, _ in operands))
        is_number = isinstance(part, sp.Expr) and not part.is_Matrix
        if is_number and part is not root and deserves_a_name(length, uses[id(part)]):
            if short not in steps:
                steps[short] = _step(next(names), short)
            short, length = steps[short], 1
        done[id(part)] = short, length
    return done[id(root)][0], [(name, step) for step, name in steps.items()]


def _step(name: str, value: Any) -> Any:
    indices = sorted((s for s in value.free_symbols if s.is_Dummy), key=str)
    return sp.Function(name)(*indices) if indices else sp.Symbol(name)
