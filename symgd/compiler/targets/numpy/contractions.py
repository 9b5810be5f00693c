"""Prepare a graph for whole-array arithmetic, where an outer product costs memory."""

from symgd.compiler.graph.build import TRUE, reduction, when
from symgd.compiler.graph.families.matrices import MatrixFunction
from symgd.compiler.graph.node import Node, make

FACTORS = "factors"  # the body of a sum that is a matrix product or an einsum
WHOLE = "whole"  # the inverse or the adjugate of a matrix, as one array
_MOST_FACTORS = 8


def as_arrays(node: Node) -> Node | None:
    """A rewrite rule that marks sums of products, and functions of whole matrices."""
    if isinstance(node.operation, MatrixFunction) and node.args[1:]:
        return make("entry", (make(WHOLE, node.args[:1], node.op), *node.args[1:]))
    return _contraction(node) if node.op == "sum" else None


def _contraction(total: Node) -> Node | None:
    body, (index,) = total.args[0], total.attr
    guard, body = body.args if body.op == "when" else (TRUE, body)
    negative = body.op == "neg"
    factors = _factors(body.args[0] if negative else body)
    if len(factors) < 2 or guard.axes == total.args[0].axes:
        return None
    # Each factor is 0 where the guard fails, so that no NaN of a dead branch gets in.
    product = make(FACTORS, tuple(when(guard, factor) for factor in factors))
    result = reduction("sum", product, index)
    return -result if negative else result


def _factors(product: Node) -> list[Node]:
    """The two operands of a product, each split further while it holds an outer product."""
    if product.op != "mul":
        return [product]
    pending = list(product.args)
    found: list[Node] = []
    while pending:
        factor = pending.pop(0)
        if _is_outer(factor) and len(pending) + len(found) < _MOST_FACTORS:
            pending[:0] = factor.args
        else:
            found.append(factor)
    return _absorbed(found)


def _is_outer(node: Node) -> bool:
    for _ in range(_MOST_FACTORS):
        if node.op != "mul":
            return False
        widest = max(node.args, key=lambda arg: len(arg.axes))
        if widest.axes != node.axes:
            return True
        node = widest
    return False


def _absorbed(factors: list[Node]) -> list[Node]:
    """Multiply small factors into larger ones, to get down to two where that costs no memory."""
    factors = sorted(factors, key=lambda factor: len(factor.axes))
    while len(factors) > 2 or (len(factors) == 2 and not factors[0].axes):
        small, *rest = factors
        host = next((k for k, factor in enumerate(rest) if small.axes <= factor.axes), None)
        if host is None:
            break
        rest[host] = small * rest[host]
        factors = rest
    return factors
