"""Nodes, and the arithmetic that builds them.

Arithmetic keeps the order of operations as typed. It only folds constants, drops identities and
moves signs outward, so that equal formulas meet as one node.
"""

from __future__ import annotations

import functools
import math
import os
import threading
import weakref
import zlib
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

from symgd import limits
from symgd.compiler.graph.families.leaves import as_float as as_float
from symgd.compiler.graph.operations import OPERATIONS, PLAIN, REAL, Operation
from symgd.errors import SymgdError

Number = Fraction | float


class Node:
    """One operation. Equal nodes are the same object, so `is` compares formulas.

    Attributes
    ----------
    op, operation : the name of its kind, and that kind's entry in `OPERATIONS`.
    type : "real", "integer", "truth" or "matrix".
    args : the operands.
    attr : what is not an operand: a constant's value, a load's `Array`, a binder's axes.
    axes : the free axes.
    digest : a hash of the structure that is the same in every process, to order operands by.
    """

    __slots__ = ("__weakref__", "args", "attr", "axes", "digest", "op", "operation", "type")
    op: str
    operation: Operation
    type: str
    args: tuple[Node, ...]
    attr: Any
    axes: frozenset[Node]
    digest: int

    def __repr__(self) -> str:
        return f"<{self.op} {self.attr if self.attr is not None else len(self.args)}>"

    def __add__(self, other: Operand) -> Node:
        return add(self, wrap(other))

    def __sub__(self, other: Operand) -> Node:
        return add(self, neg(wrap(other)))

    def __rsub__(self, other: Operand) -> Node:
        return add(wrap(other), neg(self))

    def __mul__(self, other: Operand) -> Node:
        return mul(self, wrap(other))

    def __truediv__(self, other: Operand) -> Node:
        return div(self, wrap(other))

    def __rtruediv__(self, other: Operand) -> Node:
        return div(wrap(other), self)

    def __pow__(self, other: Operand) -> Node:
        return power(self, wrap(other))

    def __neg__(self) -> Node:
        return neg(self)

    __radd__ = __add__
    __rmul__ = __mul__


Operand = Node | Fraction | float


@dataclass(frozen=True)
class Array:
    """A symbol: a parameter, a constant or a column. A scalar has the shape ().

    `shape` leaves the rows out; a load of an array that is `by_row` has `ROW` as its first index.
    `sign` is "positive" or "nonnegative" where the user declared so. The column numbers of a sparse
    matrix have the `type` "integer".
    """

    name: str
    shape: tuple[Node, ...] = ()
    sign: str = ""
    by_row: bool = False
    type: str = REAL


_interned: weakref.WeakValueDictionary[tuple[Any, ...], Node] = weakref.WeakValueDictionary()
_interning = threading.RLock()


def _forget_lock() -> None:
    """A forked child lacks the thread that may have held it."""
    global _interning
    _interning = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_lock)


def make(op: str, args: tuple[Node, ...] = (), attr: Any = None) -> Node:
    """Return the one node with this structure, without simplifying it."""
    # Hashing a Fraction takes a modular inverse, which would be most of the time spent here.
    key = (op, args, (attr.numerator, attr.denominator) if type(attr) is Fraction else attr)
    node = _interned.get(key)
    if node is not None:
        return node
    node = Node()
    node.op, node.args, node.attr = op, args, attr
    node.operation = operation = OPERATIONS.get(op, PLAIN)
    detail = _NO_ATTR if attr is None else _digest(attr)
    node.digest = hash((_text_digest(op), detail, *[arg.digest for arg in args]))
    node.axes, node.type = operation.free_axes(node), operation.type_of(node)
    with _interning:
        return _interned.setdefault(key, node)


def _digest(attr: Any) -> int:
    """Hash an attribute without Python's string hash, which changes between processes."""
    if isinstance(attr, Node):
        return attr.digest
    if isinstance(attr, tuple):
        return hash(tuple(_digest(part) for part in attr))
    if isinstance(attr, Fraction):  # Python gives -1 and -2 one hash
        return hash((abs(attr.numerator), attr.denominator, attr.numerator < 0))
    return _text_digest(str(getattr(attr, "name", attr)))


@functools.lru_cache(maxsize=1024)
def _text_digest(text: str) -> int:
    return zlib.crc32(text.encode(errors="replace"))


_NO_ATTR = _text_digest("None")


def const(value: Number) -> Node:
    """A number. Floats that are short fractions become exact, so 0.5 and 1/2 are one node."""
    if isinstance(value, float) and not (abs(value) <= 2**53 and (16 * value).is_integer()):
        return make("const", attr=math.nan if math.isnan(value) else float(value))
    exact = value if type(value) is Fraction else _fraction(value)
    if max(exact.numerator.bit_length(), exact.denominator.bit_length()) > limits.NUMBER_BITS:
        raise _too_many_digits()
    return make("const", attr=exact)


_fraction = functools.lru_cache(maxsize=256)(Fraction)


def _too_many_digits() -> SymgdError:
    return SymgdError(
        "A number in the formula has more than 10,000 digits, which is the limit. "
        "Write it with its logarithm instead."
    )


def wrap(value: Operand) -> Node:
    """Turn a number into a node, and leave a node alone."""
    return value if isinstance(value, Node) else const(value)


def is_integer(node: Node) -> bool:
    """Whether the node is a whole-number constant."""
    return node.op == "const" and isinstance(node.attr, Fraction) and node.attr.denominator == 1


ZERO, ONE, TWO, HALF = const(0), const(1), const(2), const(0.5)


def _fold(operator: str, a: Number, b: Number) -> Node:
    """Combine two constants: exactly if both are exact or a float would overflow."""
    if isinstance(a, Fraction) and isinstance(b, Fraction):
        return const(getattr(a, operator)(b))
    result = getattr(as_float(a), operator)(as_float(b))
    finite = all(isinstance(x, Fraction) or math.isfinite(x) for x in (a, b))
    if finite and not 1e-300 < abs(result) < math.inf:
        return const(getattr(Fraction(a), operator)(Fraction(b)))
    return const(result)


def _ordered(a: Node, b: Node) -> tuple[Node, Node]:
    """Order commuting operands: a constant first, then by structure."""
    return (a, b) if (a.op != "const", a.digest) <= (b.op != "const", b.digest) else (b, a)


def _is_negative(node: Node) -> bool:
    return node.op == "neg" or (
        node.op == "const" and getattr(node.attr, "numerator", node.attr) < 0
    )


def neg(a: Node) -> Node:
    """-a."""
    if a.op == "const":
        return const(-a.attr)
    return a.args[0] if a.op == "neg" else make("neg", (a,))


def add(a: Node, b: Node) -> Node:
    """a + b."""
    a, b = _ordered(a, b)
    if b.op == "const":
        return _fold("__add__", a.attr, b.attr)
    if a is ZERO:
        return b
    if a is b:
        return mul(TWO, a)
    if (a.op == "neg" and a.args[0] is b) or (b.op == "neg" and b.args[0] is a):
        return ZERO
    return make("add", (a, b))


def mul(a: Node, b: Node) -> Node:
    """a * b."""
    if a is ONE or b is ONE:
        return b if a is ONE else a
    a, b = _ordered(a, b)
    if b.op == "const":
        return _fold("__mul__", a.attr, b.attr)
    if _is_negative(a):
        return neg(mul(neg(a), b))
    if b.op == "neg":
        return neg(mul(a, b.args[0]))
    if a.op == "const":
        return _scale(a, b)
    return power(a, TWO) if a is b else make("mul", (a, b))


def _scale(factor: Node, node: Node) -> Node:
    if factor is ZERO:
        return ZERO
    if node.op == "mul" and node.args[0].op == "const":
        return mul(mul(factor, node.args[0]), node.args[1])
    return make("mul", (factor, node))


def div(a: Node, b: Node) -> Node:
    """a / b."""
    if _is_negative(b):
        return neg(div(a, neg(b)))
    if _is_negative(a):
        return neg(div(neg(a), b))
    if b.op == "const" and b is not ZERO:
        if isinstance(b.attr, Fraction) and a.op == "const":
            return mul(a, const(1 / b.attr))
        if a.op == "const":
            return _fold("__truediv__", a.attr, b.attr)
        if math.frexp(as_float(b.attr))[0] == 0.5:  # only a power of two has an exact reciprocal
            return mul(a, const(1 / Fraction(b.attr)))
    return ZERO if a is ZERO and b is not ZERO else make("div", (a, b))


def power(base: Node, exponent: Node) -> Node:
    """base ** exponent. A square root is the power 1/2."""
    if exponent is ZERO or base is ONE:
        return ONE
    if exponent is ONE:
        return base
    if exponent.op == "const" and exponent.attr == -1:
        return div(ONE, base)
    if is_integer(exponent):
        count = int(exponent.attr)
        if base.op == "const" and isinstance(base.attr, Fraction) and (count > 0 or base.attr):
            return _exact_power(base.attr, count)
        if base.op == "neg":
            positive = power(base.args[0], exponent)
            return neg(positive) if count % 2 else positive
    return make("pow", (base, exponent))


def _exact_power(base: Fraction, count: int) -> Node:
    bits = max(base.numerator.bit_length(), base.denominator.bit_length()) - 1
    if bits * abs(count) <= limits.NUMBER_BITS:
        return const(base**count)
    if base.denominator == 1:
        raise _too_many_digits()
    return make("pow", (const(base), const(count)))
