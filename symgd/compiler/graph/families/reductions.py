"""Sums, products and maxima over an axis."""

from collections.abc import Callable
from dataclasses import dataclass, field
from math import inf
from typing import Any, cast

from symgd.compiler.graph.build import eq, in_order, indicator, reduction, select, sum_over, when
from symgd.compiler.graph.evaluate import Interpreter
from symgd.compiler.graph.facts import ANY_SIGN, RISING
from symgd.compiler.graph.node import ONE, Node, make
from symgd.compiler.graph.operations import OPERATIONS, Operation, numpy_function, register


@dataclass(frozen=True, eq=False, repr=False)
class Reduction(Operation):
    """A fold of one operand over one axis."""

    neutral: float = 0.0  # its value over no terms
    combine: str = "add"  # the element-wise operation that folds two values
    repeated: Callable[[Node, Node], Node] | None = None  # of a count of equal terms, if not one
    binds: bool = field(default=True, kw_only=True)
    rank: int = field(default=1, kw_only=True)

    def __post_init__(self) -> None:
        object.__setattr__(self, "build", self._over)

    def _over(self, term: Node, index: Node) -> Node:
        if index in term.axes:
            return make(self.name, (term,), (index,))
        return self.repeated(term, index.attr[0]) if self.repeated else term

    def value(self, node: Node, run: Interpreter) -> Any:
        terms = run.spread(node.args[0], in_order(node.axes) + node.attr)
        return numpy_function(self.numpy)(terms, axis=-1, initial=self.neutral)

    def of_array(self, arrays: Any, array: Any) -> Any:
        return arrays.reduce(self.name, array)


def _product_of_others(term: Node, index: Node) -> Node:
    """The product of all terms but one, in linear time, with its own derivative right at zeros.

    Zeros are set aside and counted. Where one other term is 0, the product is proportional to that
    term; where more are, it and its derivative both vanish.
    """
    is_zero = eq(term, 0)
    safe = select(is_zero, ONE, term)
    other_zeros = sum_over(indicator(is_zero), index) - indicator(is_zero)
    the_zero = sum_over(when(is_zero, term), index) - when(is_zero, term)
    zeros = select(eq(other_zeros, 0), ONE, when(eq(other_zeros, 1), the_zero))
    return reduction("product", safe, index) / safe * zeros


def _share_of_tie(term: Node, index: Node) -> Node:
    tied = eq(term, reduction("maximum", term, index))
    return when(tied, 1 / sum_over(indicator(tied), index))


register(
    Reduction(
        "sum", 0.0, "add", lambda term, count: count * term, called=("sum",), numpy="sum",
        slopes=lambda term, index: ONE, sign=lambda term: term, finite=True, additive=True,
        spelling=lambda s, term, limits: s.over("Sum", term, limits),
    ),
    Reduction(
        "product", 1.0, "mul", lambda term, count: term**count, called=("prod",), numpy="prod",
        slopes=_product_of_others, sign=lambda term: (term[0], 1) if term[0] >= 0 else ANY_SIGN,
        finite=True, spelling=lambda s, term, limits: s.over("Product", term, limits),
    ),
    Reduction(
        "maximum", -inf, "max", numpy="max", slopes=_share_of_tie, sign=lambda term: term,
        finite=True, exact=True, piecewise=True, curvature=(1, RISING),
        place=lambda term: "the greatest entries tie",
        spelling=lambda s, term, limits: s.maximum(term, limits),
    ),
)  # fmt: skip
SUM = cast(Reduction, OPERATIONS["sum"])
