"""Find out whether a loss has kinks, and how far away they are."""

import functools
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from symgd.compiler.differentiate.forward import directional
from symgd.compiler.graph.build import ROW, add_all, in_order, load, sum_over
from symgd.compiler.graph.evaluate import Interpreter
from symgd.compiler.graph.links.equations import Links, groupings_in, unordered
from symgd.compiler.graph.links.knots import moving_names, tied, untied
from symgd.compiler.graph.node import Array, Node, const
from symgd.compiler.graph.rows import by_rows
from symgd.compiler.graph.variables import gap, holds_variable
from symgd.compiler.graph.walk import dependents, rewrite, topological
from symgd.compiler.graphs import Graphs
from symgd.compiler.stabilise.norms import squares_under, unscaled
from symgd.runtime.data.dataset import Dataset
from symgd.runtime.data.groups import group_numbers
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


class _Alone(NamedTuple):
    """A loss as one row sees it: what comes from other rows is symbols, some of which move.

    A kink in what the row passes on is one of the loss, so those terms are among the `roots`.
    """

    roots: list[Node]
    links: Links
    names: set[str]


@functools.lru_cache(maxsize=64)
def _alone(graphs: Graphs) -> _Alone:
    roots, links = untied([graphs.outputs[0].node, graphs.penalty])
    roots += [sum_over(link.term, *link.axes) for link in links.values()]
    return _Alone(roots, links, moving_names(links, {param.name for param in graphs.params}))


@functools.lru_cache(maxsize=64)
def switches(graphs: Graphs) -> list[Node]:
    """The switches that the parameters move. Those that only keep numbers in range do not count."""
    roots, _, names = _alone(graphs)
    varying = dependents(roots, names)
    nodes = topological(roots, lambda node: node.op in ("frozen", "domain"))
    found = (_switch(node) for node in nodes if node in varying)
    return list(dict.fromkeys(switch for switch in found if switch is not None))


@functools.lru_cache(maxsize=64)
def norms(graphs: Graphs) -> list[Node]:
    """The Euclidean norms that the parameters move. Each has a kink, which few fits ever meet."""
    roots = rewrite(_alone(graphs).roots, unscaled)
    varying = dependents(roots, _alone(graphs).names)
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


def _sample_rows(dataset: Dataset, graphs: Graphs, sizes: Sizes) -> np.ndarray:
    """Rows from all over; or where they see each other, neighbours in a group."""
    keyed = (each for each in map(unordered, groupings_in(graphs.roots)) if each.args)
    for groups in by_rows(list(keyed)[:1], dataset.columns):
        order = np.argsort(group_numbers(groups, dataset, sizes), kind="stable")
        return np.resize(order[:_SAMPLE_ROWS], _SAMPLE_ROWS)
    return np.linspace(0, dataset.rows - 1, _SAMPLE_ROWS).astype(int)


class Probe:
    """A sample of rows, each at its own distance along one line through the parameters."""

    def __init__(self, dataset: Dataset, graphs: Graphs, sizes: Sizes, x: np.ndarray) -> None:
        shapes = shapes_at(graphs.params, sizes)
        roots, links, self.names = _alone(graphs)
        rows = _sample_rows(dataset, graphs, sizes)
        direction = np.random.default_rng(0).standard_normal(len(x)) * np.where(x == 0, 1, abs(x))
        along = {_ALONG + name: value for name, value in split(direction, shapes).items()}
        self.known = {**dataset.values_at(rows), **sizes, **split(x, shapes), **along}
        self.known["#rows"] = len(rows)
        self.columns = {*dataset.columns, *links}
        self._add_links(links)
        loss = self.on_line(add_all(roots))
        (self.slope,) = directional([loss], {_DISTANCE.attr.name}, lambda entry: const(1))

    def _add_links(self, links: Links) -> None:
        """What comes from other rows gets its value at x, and a direction of its own."""
        symbols = tied([link.symbol(name) for name, link in links.items()], links)
        run, rng = Interpreter(dict(self.known)), np.random.default_rng(1)
        for (name, link), node in zip(links.items(), by_rows(symbols, self.columns), strict=True):
            value = self.known[name] = run.spread(node, (ROW, *link.axes))
            along = rng.standard_normal(value.shape) * np.where(value == 0, 1, abs(value))
            self.known[_ALONG + name] = along

    def on_line(self, root: Node) -> Node:
        def shift(node: Node) -> Node | None:
            if node.op != "load" or node.attr.name not in self.names:
                return None
            return node + _DISTANCE * load(
                replace(node.attr, name=_ALONG + node.attr.name, sign=""), *node.args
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
