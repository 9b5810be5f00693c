"""Find out whether a loss has kinks, and how far away they are."""

import functools
from typing import Any

import numpy as np

from symgd.compiler.differentiate.forward import directional
from symgd.compiler.graph.build import ROW, in_order, load
from symgd.compiler.graph.evaluate import Interpreter
from symgd.compiler.graph.node import Array, Node, const
from symgd.compiler.graph.rows import by_rows
from symgd.compiler.graph.variables import gap, holds_variable
from symgd.compiler.graph.walk import dependents, rewrite, topological
from symgd.compiler.graphs import Graphs
from symgd.compiler.stabilise.norms import squares_under, unscaled
from symgd.runtime.data.dataset import Dataset
from symgd.runtime.data.points import split
from symgd.runtime.data.sizes import Sizes, shapes_at

_DISTANCE, _ALONG = load(Array("#distance", by_row=True), ROW), "#along "
_SAMPLE_ROWS, _MOST_SWITCHES = 16, 12  # few enough that the interpreter takes milliseconds
_OFFSET = 1e-3  # of the point's size: the search starts off the point, which may lie on the kink
_BISECTIONS = 50  # a double's bits, nearly
_GAPS = 1e-5, 1e-9  # about a switch, of its distance; the second is still well above rounding
_OUTLYING = 1e3  # times the lower third of the distances
_LEAST_JUMP = 1e-9  # of the slope; less is rounding
_REACHES = np.array([sign * 10.0**power for power in range(-2, 9, 2) for sign in (1, -1)])


def _switch(node: Node) -> Node | None:
    """What changes sign where a node changes its formula. An integral smooths its integrand's."""
    return None if node.op in ("eq", "ne") or holds_variable(node) else gap(node)


@functools.lru_cache(maxsize=64)
def switches(graphs: Graphs) -> list[Node]:
    """The switches that the parameters move. Those that only keep numbers in range do not count."""
    roots = [graphs.outputs[0].node, graphs.penalty]
    varying = dependents(roots, {param.name for param in graphs.params})
    nodes = topological(roots, lambda node: node.op in ("frozen", "domain"))
    found = (_switch(node) for node in nodes if node in varying)
    return list(dict.fromkeys(switch for switch in found if switch is not None))


@functools.lru_cache(maxsize=64)
def norms(graphs: Graphs) -> list[Node]:
    """The Euclidean norms that the parameters move. Each has a kink, which few fits ever meet."""
    roots = rewrite([graphs.outputs[0].node, graphs.penalty], unscaled)
    varying = dependents(roots, {param.name for param in graphs.params})
    nodes = (node for node in topological(roots) if not holds_variable(node))
    return [node for node in nodes if node in varying and squares_under(node)]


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
    """The typical distance from x to the first switch, or else to the farthest origin of a norm."""
    probe, places = Probe(dataset, graphs, sizes, x), switches(graphs)[:1] or norms(graphs)
    return max(map(probe.distance, places[:_MOST_SWITCHES]))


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
        """The mean magnitude of a switch at the point, but for any outliers."""
        values = np.ravel(Interpreter(self.values(0.0))(self.on_line(switch)))
        distances = np.sort(abs(values[np.isfinite(values) & (values != 0)]))
        if not len(distances):
            return 0.0
        return float(distances[distances <= _OUTLYING * distances[len(distances) // 3]].mean())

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
