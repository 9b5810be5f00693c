"""The vector shape of a nest: how many points of each axis share the registers."""

from typing import NamedTuple

from symgd.compiler.graph.build import ROW
from symgd.compiler.graph.node import Node
from symgd.compiler.loops.cost import instructions
from symgd.compiler.loops.form import Nest

_MOST_UNROLLED_COST = 1200  # past this, a body is written once and its routines are called

Steps = dict[Node, tuple[int, ...]]


class Tiles(NamedTuple):
    """The shape of a nest's code.

    Attributes
    ----------
    steps : how many points an axis does at once, largest first. The vector axis counts registers,
        and ends with partly filled ones.
    cost : about how many instructions one point takes.
    is_small : whether it is worth copying routines into the loop.
    """

    steps: Steps
    cost: int
    is_small: bool


def tiles_of(nest: Nest) -> Tiles:
    """Choose a nest's tiles."""
    cost, vector = instructions(nest.roots), nest.vector
    is_small = bool(nest.order) and cost <= _MOST_UNROLLED_COST
    if vector is None:
        return Tiles({}, cost, is_small)
    if nest.is_product:
        return Tiles(_product_steps(nest, vector), cost, is_small)
    long_runs = vector is ROW or len(nest.order) == 1
    # A large body is written once, masked.
    return Tiles({vector: (4 if long_runs else 1,) * is_small}, cost, is_small)


def untiled(nest: Nest) -> Tiles:
    """One masked loop, which compiles several times faster. It suits what steps through rows."""
    return tiles_of(nest)._replace(steps={} if nest.vector is None else {nest.vector: ()})


def _product_steps(nest: Nest, vector: Node) -> Steps:
    """A sum of products holds a tile of results in registers while the summed axes run."""
    written = nest.writes[0].place.axes
    outer = [axis for axis in nest.order if axis in written and axis is not vector]
    if vector not in written:
        steps: Steps = dict(zip(outer[-2:], [(4, 1), (3, 1)], strict=False))
        return steps | {vector: {0: (4,), 1: (2, 1)}.get(len(outer), (1,))}
    if written.issuperset(nest.order):
        return {vector: (2,)}
    if outer:
        return {vector: (3, 2, 1), outer[-1]: (4, 2, 1)}
    # Too few results to hide the adder's latency, so the sum itself is split.
    return {vector: (2, 1), nest.order[-1]: (4, 1)}
