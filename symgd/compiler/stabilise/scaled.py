"""A value as a weight times an exponential, the form in which its logarithm cannot overflow."""

from dataclasses import dataclass, replace

from symgd.compiler.graph.build import call, lt, select
from symgd.compiler.graph.node import ONE, ZERO, Node, is_integer
from symgd.compiler.graph.special import negative_power_sign, unsigned
from symgd.compiler.stabilise.constants import exact, log_of
from symgd.compiler.stabilise.signs import is_nonnegative, is_positive
from symgd.compiler.stabilise.views import summands, total


@dataclass(frozen=True)
class Scaled:
    """sign * weight * exp(exponent).

    Attributes
    ----------
    weight : of any sign, or 0, but of ordinary size.
    sign : 1 or -1, or NaN outside the domain. It has no derivative, and costs only comparisons.
    singular : whether the exponent can be infinite for finite operands, as log(0) is.
    """

    weight: Node = ONE
    exponent: Node = ZERO
    sign: Node = ONE
    singular: bool = False

    def __mul__(self, other: "Scaled") -> "Scaled":
        exponent, singular = self.exponent + other.exponent, self.singular or other.singular
        return Scaled(self.weight * other.weight, exponent, self.sign * other.sign, singular)

    def __truediv__(self, other: "Scaled") -> "Scaled":
        exponent, singular = self.exponent - other.exponent, self.singular or other.singular
        return Scaled(self.weight / other.weight, exponent, self.sign * other.sign, singular)

    def __neg__(self) -> "Scaled":
        return replace(self, weight=-self.weight)

    def __pow__(self, k: Node) -> "Scaled":
        if is_small(k) and is_integer(k):
            return Scaled(self.weight**k, k * self.exponent, self.sign**k, self.singular)
        if is_small(k):
            return Scaled(self.signed_weight**k, k * self.exponent, ONE, self.singular)
        flat = self.unweighted()
        sign = _sign_of_power(flat.sign, k)
        return Scaled(ONE, times(k, flat.exponent, flat.singular), sign, flat.singular)

    @property
    def signed_weight(self) -> Node:
        """All but the exponential."""
        return self.sign * self.weight

    @property
    def log_is_singular(self) -> bool:
        """Whether the logarithm can be infinite for finite operands."""
        return self.singular or not is_positive(self.weight)

    def unweighted(self) -> "Scaled":
        """The same value with the weight moved into the exponent."""
        exponent = self.exponent + log_abs(self.weight)
        return Scaled(ONE, exponent, self.sign * sign_of(self.weight), self.log_is_singular)

    def log(self) -> Node:
        """The logarithm: NaN wherever the value is negative or NaN."""
        if self.sign is ONE:
            return self.exponent + _log_of_weight(self.weight)
        return self.exponent + log_abs(self.weight) + call("domain", self.signed_weight)

    def value(self) -> Node:
        """The value itself, with one exponential."""
        return self.signed_weight * call("exp", self.exponent)


def is_small(exponent: Node) -> bool:
    """Whether a weight raised to this power is still of ordinary size."""
    return exponent.op == "const" and abs(exponent.attr) <= 4


def times(k: Node, logarithm: Node, singular: bool) -> Node:
    """k times a logarithm, where 0*log(0) is 0."""
    if not singular or is_positive(k) or is_positive(-k):
        return k * logarithm
    if logarithm.op == "log":
        return call("xlogy", k, logarithm.args[0])
    return call("times_or_zero", k, logarithm)


def choose(condition: Node, a: Scaled, b: Scaled) -> Scaled:
    """A branch."""
    return Scaled(
        select(condition, a.weight, b.weight),
        select(condition, a.exponent, b.exponent),
        select(condition, a.sign, b.sign),
        a.singular or b.singular,
    )


def one_plus(node: Node) -> Node | None:
    """u, if the node is 1 + u; but not for 1 - q + v, where 1 - q may be the small part."""
    terms = summands(node)
    rest = [weight for term, weight in terms.items() if term is not ONE]
    if node.op == "add" and ONE in node.args:
        return node.args[1]
    if terms.get(ONE) != 1 or not rest or (len(rest) > 1 and min(rest) < 0):
        return None
    return total(terms, ONE)


def log(node: Node) -> Node:
    """log(node), with the digits of a small u in 1 + u."""
    if (value := exact(node)) and value > 0:
        return log_of(value)
    u = one_plus(node)
    return call("log", node) if u is None else call("log1p", u)


def log_abs(node: Node) -> Node:
    """log|node|."""
    node = unsigned(node)
    node = -node if node.op == "neg" or is_positive(-node) else node
    if is_nonnegative(node):
        return log(node)
    u = one_plus(node)
    return call("log_abs", node) if u is None else call("log1p_abs", u)


def _log_of_weight(weight: Node) -> Node:
    """Each side of a branch gets its own logarithm, which often does not vary with the row."""
    if weight.op == "select":
        return select(weight.args[0], *map(_log_of_quotient, weight.args[1:]))
    return _log_of_quotient(weight)


def _log_of_quotient(node: Node) -> Node:
    return -log(node.args[1]) if node.op == "div" and node.args[0] is ONE else log(node)


def sign_of(node: Node) -> Node:
    """-1 for a negative number, and 1 for any other."""
    return ONE if is_nonnegative(node) else select(lt(node, 0), -1, 1)


def _sign_of_power(sign: Node, k: Node) -> Node:
    if sign is ONE:
        return ONE
    if is_integer(k):
        return sign if k.attr % 2 else sign * sign
    negative = negative_power_sign(k)
    if sign.op == "select" and sign.args[1:] == (-ONE, ONE):
        return select(sign.args[0], negative, ONE)
    return select(lt(sign, 0), negative, sign)


def sign_of_logistic(d: Node, u: Node) -> Node:
    """The sign of 1 + d*exp(u). It shares its exponential with `log1p_scaled_exp`."""
    return select(lt(call("scaled_exp", d, u), -1), -1, 1)
