"""Find out whether a loss has kinks, and round them off by an amount that can be tightened."""

import functools
from typing import Any

import numpy as np

from symgd.compiler.differentiate.forward import directional
from symgd.compiler.graph.algebra import factors, from_factors, terms
from symgd.compiler.graph.build import COMPARISONS, ROW, call, in_order, load
from symgd.compiler.graph.evaluate import Interpreter
from symgd.compiler.graph.node import HALF, ZERO, Array, Node, const
from symgd.compiler.graph.operations import OPERATIONS
from symgd.compiler.graph.rows import by_rows
from symgd.compiler.graph.walk import arrays_in, dependents, rewrite, topological
from symgd.compiler.graphs import Graphs
from symgd.runtime.data.dataset import Dataset
from symgd.runtime.data.points import split
from symgd.runtime.data.sizes import Sizes, shapes_at

SMOOTHING = "#smoothing"
_DISTANCE, _ALONG = load(Array("#distance", by_row=True), ROW), "#along "
_SAMPLE_ROWS, _MOST_SWITCHES = 16, 12  # few enough that the interpreter takes milliseconds
_OFFSET = 1e-3  # of the point's size: the search starts off the point, which may lie on the kink
_BISECTIONS = 50  # a double's bits, nearly
_GAPS = 1e-5, 1e-9  # about a switch, of its distance; the second is still well above rounding
_LEAST_JUMP = 1e-9  # of the slope; less is rounding
_REACHES = np.array([sign * 10.0**power for power in range(-2, 9, 2) for sign in (1, -1)])


def _switch(node: Node) -> Node | None:
    """What changes sign where a node changes its formula."""
    if node.op in COMPARISONS:
        return node.args[0] - node.args[1] if node.op in ("lt", "le") else None
    switch = OPERATIONS[node.op].switch if node.op in OPERATIONS else None
    return switch(*node.args) if switch else None


@functools.lru_cache(maxsize=64)
def switches(graphs: Graphs) -> list[Node]:
    """The switches that the parameters move. Those that only keep numbers in range do not count."""
    roots = [graphs.outputs[0].node, graphs.penalty]
    varying = dependents(roots, {param.name for param in graphs.params})
    nodes = topological(roots, lambda node: node.op in ("frozen", "domain"))
    found = (_switch(node) for node in nodes if node in varying)
    return list(dict.fromkeys(switch for switch in found if switch is not None))


def kink_scale(graphs: Graphs, sizes: Sizes, x: np.ndarray, dataset: Dataset) -> float | None:
    """If the loss's slope jumps anywhere, the typical distance to such a place; else None.

    A branch is no kink in itself, as Huber's loss shows. So for some rows this follows a line in
    the parameters to where a switch changes sign, and compares the slopes on the two sides.
    """
    probe = Probe(dataset, graphs, sizes, x)
    every = switches(graphs)
    for switch in every[:: -(-len(every) // _MOST_SWITCHES)]:
        if probe.jumps_at(switch):
            return probe.distance(switch) or 1.0
    return None


def kink_distance(graphs: Graphs, sizes: Sizes, x: np.ndarray, dataset: Dataset) -> float:
    """The typical distance from x to the first switch."""
    return Probe(dataset, graphs, sizes, x).distance(switches(graphs)[0])


class Probe:
    """A sample of rows, each at its own distance along one line through the parameters."""

    def __init__(self, dataset: Dataset, graphs: Graphs, sizes: Sizes, x: np.ndarray) -> None:
        shapes = shapes_at(graphs.params, sizes)
        rows = np.linspace(0, dataset.rows - 1, _SAMPLE_ROWS).astype(int)
        direction = np.random.default_rng(0).standard_normal(len(x)) * np.where(x == 0, 1, abs(x))
        along = {_ALONG + name: value for name, value in split(direction, shapes).items()}
        self.known = {**dataset.values_at(rows), **sizes, **split(x, shapes), **along}
        self.known["#rows"] = len(rows)
        self.columns, self.names = dataset.columns, set(shapes)
        loss = self.on_line(graphs.outputs[0].node + graphs.penalty)
        (self.slope,) = directional([loss], {_DISTANCE.attr.name}, lambda entry: const(1))

    def on_line(self, root: Node) -> Node:
        def shift(node: Node) -> Node | None:
            if node.op != "load" or node.attr.name not in self.names:
                return None
            return node + _DISTANCE * load(
                Array(_ALONG + node.attr.name, node.attr.shape), *node.args
            )

        return rewrite(by_rows([root], self.columns), shift)[0]

    def values(self, distances: Any) -> dict[str, Any]:
        return {**self.known, _DISTANCE.attr.name: np.broadcast_to(distances, _SAMPLE_ROWS)}

    def at(self, node: Node, distances: Any) -> np.ndarray:
        """Each row's value; of a node with further axes, at a different entry for each row."""
        value = Interpreter(self.values(distances)).spread(node, in_order(node.axes | {ROW}))
        table = value.reshape(_SAMPLE_ROWS, -1)
        rows = np.arange(_SAMPLE_ROWS)
        return np.asarray(table[rows, rows % table.shape[1]] if table.size else rows * np.nan)

    def distance(self, switch: Node) -> float:
        """The mean magnitude of a switch at the point."""
        distances = np.abs(Interpreter(self.values(0.0))(self.on_line(switch)))
        return float(np.nan_to_num(distances, posinf=0).mean())

    def jumps_at(self, switch: Node) -> bool:
        switch = self.on_line(switch)
        near, far = np.full(_SAMPLE_ROWS, _OFFSET), np.full(_SAMPLE_ROWS, np.nan)
        side = np.sign(self.at(switch, near))
        for reach in _REACHES:
            far[np.isnan(far) & (np.sign(self.at(switch, reach)) == -side)] = reach
        crossed = ~np.isnan(far)
        far[~crossed] = 0
        for _ in range(_BISECTIONS):
            middle = (near + far) / 2
            same = np.sign(self.at(switch, middle)) == side
            near, far = np.where(same, middle, near), np.where(same, far, middle)
        # Across a kink the difference of slopes stays as the gap narrows; elsewhere it falls.
        gap = np.maximum(abs(near), _OFFSET)
        wide, narrow = (
            abs(self.at(self.slope, near + width * gap) - self.at(self.slope, near - width * gap))
            for width in _GAPS
        )
        floor = _LEAST_JUMP * abs(self.at(self.slope, near))
        return bool(np.any(crossed & (narrow > 0.5 * wide) & (narrow > floor)))


@functools.lru_cache(maxsize=64)
def smoothed(graphs: Graphs) -> Graphs | None:
    """The graphs with |u| as sqrt(u² + width²), and max and min likewise; None if they have none.

    This keeps a convex loss convex, and its minimum moves in proportion to the width.
    """
    names, width = {param.name for param in graphs.params}, load(Array(SMOOTHING))

    def round_off(node: Node) -> Node | None:
        if node.op not in ("abs", "max", "min") or names.isdisjoint(arrays_in([node])):
            return None
        if node.op == "abs":
            return call("hypot", node.args[0], width)
        a, b = node.args
        return HALF * (a + b + (1 if node.op == "max" else -1) * call("hypot", a - b, width))

    roots = rewrite(rewrite(graphs.roots, _branch_as_maximum), round_off)
    return graphs.with_roots(roots) if SMOOTHING in arrays_in(roots) else None


def _branch_as_maximum(node: Node) -> Node | None:
    """`a if u > 0 else b` is b + c max(u, 0), if a - b = c u for a c without u in it."""
    if node.op == "mul":
        return _lift_branch(*node.args) or _lift_branch(*node.args[::-1])
    if node.op != "select" or node.args[0].op not in ("lt", "le"):
        return None
    condition, a, b = node.args
    u = condition.args[1] - condition.args[0]
    slope = _ratio(a - b, u)
    return None if slope is None else b + slope * call("max", u, 0)


def _lift_branch(factor: Node, other: Node) -> Node | None:
    """r * (tau - (r < 0)) is a branch between two multiples of r."""
    if other.op not in ("select", "add", "neg", "sign"):
        return None
    if other.op == "sign":
        return call("abs", factor) if other.args[0] is factor else None
    weights = terms(other)
    branches = [term for term in weights if term.op == "select"]
    if len(branches) != 1:
        return None
    condition, *sides = branches[0].args
    rest = sum(
        (const(weight) * term for term, weight in weights.items() if term is not branches[0]), ZERO
    )
    a, b = (factor * (rest + const(weights[branches[0]]) * side) for side in sides)
    lifted = call("select", condition, a, b)
    return _branch_as_maximum(lifted) if lifted.op == "select" else None


def _ratio(multiple: Node, u: Node) -> Node | None:
    """c, if `multiple` is c u: as a constant multiple, or term by term."""
    own, parts = terms(u), terms(multiple)
    if constant := _proportion(parts, own):
        return constant
    total = ZERO
    for term, weight in parts.items():
        powers = factors(term)
        found = ((f, _proportion(terms(f), own)) for f, power in powers.items() if power == 1)
        factor, scale = next(((f, scale) for f, scale in found if scale), (None, None))
        if factor is None or scale is None:
            return None
        total = total + const(weight) * scale * from_factors({**powers, factor: 0})
    return total


def _proportion(a: dict[Node, Any], b: dict[Node, Any]) -> Node | None:
    if not b or a.keys() != b.keys():
        return None
    ratios = [a[term] / b[term] for term in b]
    return const(ratios[0]) if all(abs(r - ratios[0]) <= 1e-15 * abs(r) for r in ratios) else None
