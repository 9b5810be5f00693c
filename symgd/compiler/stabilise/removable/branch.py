"""A series as a branch in the formula's own symbols: its value, and where it is taken."""

import contextlib
import functools
import math
from collections.abc import Iterable
from typing import NamedTuple

from symgd.compiler.graph.build import (
    TRUE,
    anywhere,
    both,
    call,
    indicator,
    le,
    lt,
    ne,
    negate,
    select,
    with_args,
)
from symgd.compiler.graph.node import ONE, ZERO, Node, is_integer
from symgd.compiler.graph.special import polynomial
from symgd.compiler.graph.walk import replace, rewrite, topological
from symgd.compiler.stabilise.removable.collapse import Collapsed, collapsed
from symgd.compiler.stabilise.removable.expansion import Expansion, Series
from symgd.compiler.stabilise.removable.identities import ROUNDING
from symgd.compiler.stabilise.removable.points import ROOT, Point
from symgd.compiler.stabilise.removable.quotients import MARKS, moves, moving_parts
from symgd.compiler.stabilise.removable.taylor import (
    REMAINDER,
    NoSeriesError,
    in_powers,
    truncated,
    within,
)
from symgd.compiler.stabilise.signs import is_nonnegative
from symgd.compiler.stabilise.views import multiplicands, summands

_NEGLIGIBLE_SQUARE = 1e-120  # below this, the slopes of a root overflow, and its powers are 0


class Branch(NamedTuple):
    """`value` stands for a node where `condition` holds, which is where `steps` are small."""

    condition: Node
    value: Node
    steps: frozenset[Node] = frozenset()


def holds(condition: Node) -> Node:
    """A condition that only chooses between equal formulas, and so is no kink."""
    return condition if condition is TRUE else ne(call("frozen", indicator(condition)), 0)


def everywhere(condition: Node, axes: Iterable[Node]) -> Node:
    """Whether a condition holds all along some axes."""
    return negate(functools.reduce(anywhere, axes, negate(condition)))


def branch(expansion: Expansion, unit: Node, spared: int = 0) -> Branch:
    """The branch for a node that is finite at the point.

    `spared` is how many of the terms that cancel cost the derivatives no digits as typed.
    """
    point, series = expansion.point, Series(unit)
    with contextlib.suppress(NoSeriesError):  # no factor is left to cancel, if it can be helped
        series = expansion.leading(series)
    remainders = _remainders(series.unit)
    # In the square of a root, each derivative loses a further power.
    lost = max((node.attr for node in remainders), default=0) + (expansion.t is ROOT)
    lost = max(lost - spared, min(lost, 1))
    single = collapsed(series.unit, expansion.t, lost)
    found = _from_one(expansion, series, single) if single else _from_parts(expansion, series, lost)
    exists = both(_is_defined(point), _is_real(point))
    condition = _with_one_mark(both(_restored(found.condition, point), exists))
    steps = frozenset(_restored(step, point) for step in found.steps or [expansion.t])
    return Branch(condition, _restored(found.value, point), steps)


def _from_one(expansion: Expansion, series: Series, single: Collapsed) -> Branch:
    step, terms, radius = single
    factor = expansion.at_point(series.unit) * expansion.t**series.order
    value = factor * in_powers(step, terms)
    if expansion.t is ROOT and series.order % 2 == 0 and (series.order or terms[1] is ZERO):
        even, odd = ([c if k % 2 == side else ZERO for k, c in enumerate(terms)] for side in (0, 1))
        has_cube = series.order <= 2 and terms[3 - series.order] is not ZERO
        rough = _flat_at_origin(factor * in_powers(step, odd), expansion.point, has_cube)
        value = factor * in_powers(step, even) + rough
    return Branch(within(step, radius), value, frozenset([step]))


def _from_parts(expansion: Expansion, series: Series, lost: int) -> Branch:
    t = expansion.t
    whole = multiplicands(series.unit * t**series.order).times()  # equal factors cancel
    condition, value = _truncated(whole, lost)
    is_rough = moves(_in_squares(value, expansion.point)) if t is ROOT else not _is_symmetric(value)
    if is_rough and (peeled := _peeled(expansion, series)):
        whole, (condition, value) = peeled, _truncated(peeled, lost)
    steps = (_truncated(node.args[1], lost)[1] for node in _remainders(whole))
    return Branch(condition, value, frozenset(steps))


def _peeled(expansion: Expansion, series: Series) -> Node | None:
    """The series with its first terms written out, if one of them is 0 that a derivative needs.

    Otherwise that 0 would be a difference, as in the slope of x/(exp(x) - 1) + x/2. About a root,
    the terms up to the square of its square are written out, to be smooth in that square.
    """
    t, unit, terms = expansion.t, series.unit, [ZERO] * series.order
    try:
        while len(terms) < (5 if t is ROOT else 3):
            terms.append(expansion.at_point(unit))
            unit = expansion.quotient(unit)
    except NoSeriesError:
        return None
    if t is not ROOT:
        return polynomial(t, [*terms, unit]) if ZERO in terms[series.order :] else None
    if terms[1] is not ZERO:
        return None
    rough = terms[3] * t**3 + unit * t ** len(terms)
    return polynomial(t**2, terms[:5:2]) + _flat_at_origin(
        rough, expansion.point, terms[3] is not ZERO
    )


def _flat_at_origin(rough: Node, point: Point, has_cube: bool) -> Node:
    """Higher powers of a root, whose first two derivatives are 0 where the chain rule has 0*inf.

    That is true of the cube of a norm, but not of the cube of sqrt(x).
    """
    assert point.square is not None
    if has_cube and not all(map(_may_be_quadratic, summands(point.square))):
        return rough
    return select(holds(lt(ROOT**2, _NEGLIGIBLE_SQUARE)), 0, rough)


def _may_be_quadratic(term: Node) -> bool:
    """Whether a term is a square, or may be one of a quadratic form."""
    above = [factor for factor, count in multiplicands(term).powers.items() for _ in range(count)]
    return len(above) > 1 or any(factor.op == "sum" for factor in above)


def _is_symmetric(root: Node) -> bool:
    """Whether a formula is even or odd in t term by term, so that its zeros are exact."""
    odd: dict[Node, int] = {}
    for node in moving_parts(root):
        parities = [odd.get(arg, 0) for arg in node.args]
        if node.op == "pow" and is_integer(node.args[1]):
            odd[node] = parities[0] * int(node.args[1].attr) % 2
        elif node.op in ("mul", "div", "neg", "sum"):
            odd[node] = sum(parities) % 2
        elif any(parities) and not (node.op == "add" and all(parities)):
            return False
        else:
            odd[node] = all(parities)
    return True


def _remainders(root: Node) -> list[Node]:
    return [node for node in moving_parts(root) if node.op == REMAINDER]


def _truncated(root: Node, lost: int) -> tuple[Node, Node]:
    """The condition under which all marks and all polynomials hold, and the value with those."""
    values: dict[Node, Node] = {}
    conditions: dict[Node, Node] = {}
    for node in moving_parts(root):
        args = tuple(values.get(arg, arg) for arg in node.args)
        values[node], own = with_args(node, args), TRUE
        if node.op in MARKS:
            own, values[node], _ = args
        elif node.op == REMAINDER:
            values[node], own = truncated(values[node], lost)
        condition = functools.reduce(both, (conditions.get(arg, TRUE) for arg in node.args), own)
        conditions[node] = everywhere(condition, node.operation.bound_axes(node))
    return conditions.get(root, TRUE), values.get(root, root)


def _with_one_mark(condition: Node) -> Node:
    """Rare conditions that must all hold, as one that is rarer still."""
    parts = [n for n in topological([condition], lambda n: n.op != "and") if n.op != "and"]
    rare = functools.reduce(both, (part.args[0] for part in parts if part.op == "rarely"), TRUE)
    others = (part for part in parts if part.op != "rarely")
    return functools.reduce(both, others, rare if rare is TRUE else call("rarely", rare))


def _in_squares(root: Node, point: Point) -> Node:
    """Even powers of a root, as powers of what it is the root of."""
    square = point.square
    if square is None:
        return root

    def swap(node: Node) -> Node | None:
        if node.op not in ("mul", "div", "pow") or not moves(node):
            return None
        view = multiplicands(node)
        count = view.powers.get(ROOT, 1)
        return None if count % 2 else view.times((ROOT, -count), (square, count // 2))

    return rewrite([root], swap)[0]


def _restored(root: Node, point: Point) -> Node:
    """The formula's own nodes, in place of the variable."""
    own = {spelled: node for node, spelled in point.given.items() if spelled is not point.variable}
    smooth = _in_squares(replace([root], own)[0], point)
    return replace([smooth], {point.variable: point.distance})[0]


def _is_defined(point: Point) -> Node:
    """The point a = 1/b is nowhere if b is 0."""
    parts = (part for spelled in point.given.values() for part in spelled.args)
    divides = any(count < 0 for part in parts for count in multiplicands(part).powers.values())
    return lt(call("abs", point.distance), math.inf) if divides else TRUE


def _is_real(point: Point) -> Node:
    """A series in the square of a root would go on where there is no root.

    A cosine that rounding has taken past 1 is let through.
    """
    square = point.square
    if square is None or is_nonnegative(square):
        return TRUE
    return le(-ROUNDING * abs(float(summands(square).get(ONE, 0))), square)
