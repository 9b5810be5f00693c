"""Give a graph its axis of rows, once it is known which symbols vary by row."""

from collections.abc import Collection, Sequence
from dataclasses import replace as changed

from symgd.compiler.graph.algebra import factors
from symgd.compiler.graph.build import ROW, call, fresh_axis, load, reduction, size
from symgd.compiler.graph.node import Array, Node, make
from symgd.compiler.graph.walk import replace, rewrite, substitute

WEIGHT = "#weight"  # the column of the rows' weights
# The parts of a sparse matrix are symbols of their own, named by these endings.
STARTS, STOPS, ENTRIES, NUMBERS, WIDEST, STORED = (
    f"#{part}" for part in ("starts", "stops", "entries", "numbers", "widest", "stored")
)


def by_rows(roots: Sequence[Node], columns: Collection[str]) -> list[Node]:
    """Index each of the named symbols by the row, and give each grouping its rows."""

    def lift(node: Node) -> Node | None:
        if node.op == "load" and node.attr.name in columns and not node.attr.by_row:
            return load(changed(node.attr, by_row=True), ROW, *node.args)
        if node.op == "groups" and ROW not in node.args:
            return make(node.op, (ROW, *node.args), node.attr)
        return None

    return rewrite(roots, lift)


def over_non_zeros(roots: Sequence[Node], sparse: Collection[str]) -> list[Node]:
    """Make each sum whose terms are multiples of a sparse row's entries visit its non-zeros only.

    Derivatives then follow, as those of an index that comes from data.
    """

    def compress(node: Node) -> Node | None:
        if node.op != "sum":
            return None
        (index,), (body,) = node.attr, node.args
        for factor, power in factors(body).items():
            is_entry = factor.op == "load" and factor.args == (ROW, index) and power > 0
            if is_entry and factor.attr.name in sparse and factor.attr.shape[0] is index.attr[0]:
                return _sum_over_stored(body, index, factor)
        return None

    return rewrite(roots, compress) if sparse else list(roots)


def _sum_over_stored(body: Node, index: Node, entry: Node) -> Node:
    name = entry.attr.name
    start, stop = (load(Array(name + part, by_row=True), ROW) for part in (STARTS, STOPS))
    stored = fresh_axis(call("min", stop - start, size(name + WIDEST)), body.axes)
    shape = (size(name + STORED),)
    value = load(Array(name + ENTRIES, shape), start + stored)
    number = load(Array(name + NUMBERS, shape, type="integer"), start + stored)
    return reduction("sum", substitute(replace([body], {entry: value})[0], {index: number}), stored)
