"""Name each entry of the parameters after the column or the level that it goes with."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from symgd.compiler.graph.node import Array, Node
from symgd.compiler.graph.walk import topological
from symgd.errors import SymgdError, listing, suggestion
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


def apart(values: Any, params: Sequence[Array]) -> tuple[dict[Any, Any], dict[str, Any]]:
    """A mapping in two parts: for whole parameters, and for entries such as "a[IBM]"."""
    names = [param.name for param in params]
    openings = tuple(f"{name}[" for name in names)
    entries = {
        key: value
        for key, value in (values or {}).items()
        if isinstance(key, str) and key not in names and key.startswith(openings)
    }
    return {key: value for key, value in (values or {}).items() if key not in entries}, entries


def positions_of(entries: Iterable[str], names: Sequence[str], what: str) -> list[int]:
    """Where named entries lie in a flat point. A space after a comma may be left out."""
    known = {name.replace(", ", ","): k for k, name in enumerate(names)}
    known |= {name: k for k, name in enumerate(names)}
    for entry in (entry for entry in entries if entry not in known):
        own = [name for name in names if name.partition("[")[0] == entry.partition("[")[0]]
        raise SymgdError(
            f"{what} names {entry!r}, which is no entry of a parameter.{suggestion(entry, own)} "
            f"There are {listing(own)}."
        )
    return [known[entry] for entry in entries]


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
