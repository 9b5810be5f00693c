"""Name each entry of the parameters after the column or the level that it goes with."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

from symgd.compiler.graph.node import Node
from symgd.compiler.graph.walk import topological
from symgd.runtime.data.dataset import Dataset
from symgd.runtime.data.points import Shapes


def entry_names(shapes: Shapes, dataset: Dataset) -> list[str]:
    """A name for each flat entry, such as "b", "w[age]" or "a[IBM]"."""
    labels = _labels_by_dimension(dataset)
    names = []
    for name, shape in shapes.items():
        choices = (labels.get((name, k)) or range(length) for k, length in enumerate(shape))
        entries = itertools.product(
            *(c if len(c) == n else range(n) for c, n in zip(choices, shape, strict=True))
        )
        names += [f"{name}[{', '.join(map(str, at))}]" if shape else name for at in entries]
    return names


def _labels_by_dimension(dataset: Dataset) -> Mapping[tuple[str, int], Sequence[Any]]:
    """An index labels a parameter if it is a column of levels, or is summed along with a frame."""
    found: dict[tuple[str, int], Sequence[Any]] = {}
    columns, levels = dataset.labels.columns, dataset.labels.levels
    for node in topological(dataset.formula.roots) if columns or levels else ():
        if node.op == "load":
            for position, index in enumerate(node.args):
                if index.op == "load" and index.attr.name in levels:
                    found.setdefault((node.attr.name, position), levels[index.attr.name])
        elif node.op == "sum":
            for key, labels in _summed_with_frame(node, columns).items():
                found.setdefault(key, labels)
    return found


def _summed_with_frame(
    total: Node, columns: Mapping[str, list[str]]
) -> dict[tuple[str, int], list[str]]:
    (index,) = total.attr
    parts = topological(total.args, lambda node: index not in node.axes)
    loads = [node for node in parts if node.op == "load" and index in node.args]
    frames = [columns[n.attr.name] for n in loads if n.attr.name in columns and n.args[-1] is index]
    return {(n.attr.name, n.args.index(index)): frames[0] for n in loads} if frames else {}
