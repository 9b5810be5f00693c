"""Scores that share a large offset, in a log-sum-exp or a softmax."""

import math
from collections.abc import Iterator

from symgd.compiler.graph.build import TRUE, add_all, call, lt, with_args
from symgd.compiler.graph.node import ONE, ZERO, Node
from symgd.compiler.stabilise.constants import number
from symgd.compiler.stabilise.exponentials import exp, exponential
from symgd.compiler.stabilise.log_space import shift_of
from symgd.compiler.stabilise.near import Context, Near
from symgd.compiler.stabilise.polynomials import Polynomial, expanded, node_of, plus, shared_gap
from symgd.compiler.stabilise.rule import SUMS, rule
from symgd.compiler.stabilise.views import Terms, in_order, multiplicands, ratio, summands, total

IDENTITY = "log(exp(a) + exp(b)) - a = log(1 + exp(b - a)), and likewise in a softmax"
_MOST_DEPTH = 3  # of signs and constant factors between a sum and the log-sum-exp in it
Scores = list[tuple[Node, Node]]  # each (d, u) of a sum of d*exp(u)


def own_score(node: Node, context: Context) -> list[Near]:
    """Take a score into its log-sum-exp, unless that has other uses and so would be repeated."""
    terms = dict(summands(node))
    logs = []
    for term, weight, scores in list(_log_sum_exps(terms, context)):
        parts = {t: _flat(number(terms[t]) * t / weight) for t in terms if t is not term}
        exponents = [_flat(u) for _, u in scores]
        if term in terms and (taken := _offset(parts, exponents)):
            shifted = (node_of(plus(u, *(parts[t] for t in taken))) for u in exponents)
            whole = add_all(d * exp(u) for (d, _), u in zip(scores, shifted, strict=True))
            logs.append(weight * call("log", whole))
            terms = {t: w for t, w in terms.items() if t is not term and t not in taken}
    return [Near(TRUE, total(terms) + add_all(logs), (IDENTITY,))] if logs else []


def _offset(parts: dict[Node, Polynomial], exponents: list[Polynomial]) -> list[Node]:
    """The terms that cancel one whole score, or a part that all the scores have."""
    for exponent in exponents:
        taken = [term for term, part in parts.items() if _cancels(part, exponent)]
        offset = plus(*(parts[term] for term in taken))
        if taken and (len(offset) == len(exponent) or all(_cancels(offset, u) for u in exponents)):
            return taken
    return []


def _log_sum_exps(terms: Terms, context: Context) -> Iterator[tuple[Node, Node, Scores]]:
    """Each term that is w*log(d*exp(u) + ...), with w and its scores."""
    for term in in_order(terms) if len(terms) > 1 else ():
        product = multiplicands(term)
        for factor, count in product.calls("log", "logaddexp", "softplus").items():
            scores = _scores(_operand_of_log(factor)) if count == 1 else []
            if scores and not context.is_shared(factor):
                yield term, number(terms[term]) * product.without(factor), scores


def _scores(node: Node) -> Scores:
    """Of a sum in which at most one term is no exponential."""
    terms = summands(node)
    found = [
        exponential(number(terms[t]) * t) or (number(terms[t]) * t, ZERO) for t in in_order(terms)
    ]
    return found if len(found) > 1 and sum(u is ZERO for _, u in found) <= 1 else []


def own_share(node: Node, context: Context) -> list[Near]:
    """Divide a softmax through by its numerator: under a logarithm, or if a gap then simplifies."""
    is_log = node.op == "log"
    product = multiplicands(node.args[0] if is_log else node)
    above, below = product.calls("exp"), product.calls("add")
    if list(above.values()) != [1] or list(below.values()) != [-1]:
        return []
    ((own,), whole) = next(iter(above)).args, next(iter(below))
    scores = _scores(whole)
    others = [(d, u) for d, u in scores if ratio(u, own) != 1]
    if len(others) == len(scores) or context.is_shared(whole):
        return []
    if not is_log and not any(shared_gap(u, own) for _, u in others):
        return []
    gaps = (d * exp(shared_gap(u, own) or u - own) if (d, u) in others else d for d, u in scores)
    share = product.without(*above, whole) / add_all(gaps)
    if is_log:
        return [Near(TRUE, call("log", share), (IDENTITY,))]
    return [Near(lt(call("abs", own), math.inf), share, (IDENTITY,))]


def _operand_of_log(node: Node) -> Node:
    if node.op == "log":
        return node.args[0]
    return add_all(map(exp, node.args)) + (ONE if node.op == "softplus" else ZERO)


def _flat(node: Node) -> Polynomial:
    return expanded(node, 0)


def _cancels(part: Polynomial, whole: Polynomial) -> bool:
    return all(whole.get(monomial) == -weight for monomial, weight in part.items())


@rule("(m + log(s)) - a = (m - a) + log(s), where m is the shift of a log-sum-exp", *SUMS)
def shift_first(node: Node) -> Node | None:
    """Only the logarithm moves: the other terms keep the order in which they were typed."""
    parts = [_shift_and_log(arg, _MOST_DEPTH) for arg in node.args]
    if not any(parts) or any(map(_is_logarithm, node.args)):
        return None
    pairs = [part or (arg, ZERO) for part, arg in zip(parts, node.args, strict=True)]
    return add_all(large for large, _ in pairs) + add_all(small for _, small in pairs)


def _shift_and_log(node: Node, depth: int) -> tuple[Node, Node] | None:
    """The node as the part that holds a shift, and the logarithms that are added to it."""
    if node.op == "logaddexp":
        shift = shift_of(call("max", *node.args))
        return shift, call("logaddexp", *(arg - shift for arg in node.args))
    if node.op == "add":
        large, small = sorted(node.args, key=_is_logarithm)
        if not _is_logarithm(small) or _is_logarithm(large):
            return None
        if depth and (inner := _shift_and_log(large, depth - 1)):
            return inner[0], inner[1] + small
        return (large, small) if any(t.op == "frozen" for t in summands(large)) else None
    operands = [arg for arg in node.args if arg.op != "const"]
    if not depth or len(operands) != 1 or summands(node).keys() != summands(operands[0]).keys():
        return None
    inner = _shift_and_log(operands[0], depth - 1)
    if inner is None:
        return None
    first, second = (tuple(p if a is operands[0] else a for a in node.args) for p in inner)
    return with_args(node, first), with_args(node, second)


def _is_logarithm(node: Node) -> bool:
    """Whether every term is a logarithm, and so of ordinary size."""
    return all(_is_small(term) for term in summands(node))


def _is_small(term: Node) -> bool:
    if term.op == "logaddexp":
        return all(any(t.op == "frozen" for t in summands(arg)) for arg in term.args)
    return term.op in ("log", "log_abs", "log1p", "domain")
