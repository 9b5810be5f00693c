"""The values of links in the interpreter, and the numbering of groups."""

import copy
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from symgd.compiler.graph.build import ROW, ROW_COUNT, extent, in_order
from symgd.compiler.graph.evaluate import Interpreter
from symgd.compiler.graph.links.equations import (
    FOLLOWING,
    MAXIMUM,
    MAXIMUM_UP_TO,
    STEPS,
    SUM_FROM,
    Link,
    opened,
    state_names,
    unordered,
)
from symgd.compiler.graph.node import ZERO, Node
from symgd.compiler.graph.walk import arrays_in

PROBLEM = "#problem"  # among an interpreter's values, a key that no group may cross
_WIDEST_COUNTED = 4  # times the rows: whole numbers within this range are ranked without a sort


def numbered(keys: Sequence[np.ndarray], rows: int) -> np.ndarray:
    """For each row, the rank of its keys among the distinct ones. The first key counts most."""
    numbers = np.zeros(rows, np.intp)
    for position, own in enumerate(map(_ranks, keys)):
        numbers = _ranks(numbers * (own.max() + 1) + own) if position else own
    return numbers


def _ranks(key: np.ndarray) -> np.ndarray:
    least = key.min()
    if float(key.max()) - float(least) < _WIDEST_COUNTED * len(key):
        whole = (key - least).astype(np.intp)
        if (whole + least == key).all():
            return np.asarray((np.cumsum(np.bincount(whole) > 0) - 1)[whole])
    return np.unique(key, return_inverse=True)[1]


def group_numbers(node: Node, run: Interpreter) -> Any:
    """The number of each row's group; or of its rank, if the groups have an order."""
    if ROW not in node.axes:
        return np.intp(0)
    keys = [np.asarray(run.spread(key, (ROW,)), float) for key in node.args if key is not ROW]
    problems = [run.values[PROBLEM]] if PROBLEM in run.values else []
    return numbered([*problems, *keys], int(run(ROW_COUNT)))


def link_values(node: Node, run: Interpreter) -> Any:
    """For each row, the entries of a closed node's links, end to end. Without rows there is one."""
    links = opened(node, names := state_names(node))
    if set(names).isdisjoint(arrays_in(link.term for link in node.attr[1])):
        arrays = [_across(link, run) for link in links.values()]
    else:
        arrays = _row_by_row(node, list(links.values()), run)
    return np.hstack([array.reshape(len(array), -1) for array in arrays])


def entry_values(node: Node, run: Interpreter) -> Any:
    """The values of an entry of one link."""
    links, *indices = node.args
    shapes = [[int(run(extent(axis))) for axis in link.axes] for link in links.attr[1]]
    start, shape = sum(map(math.prod, shapes[: node.attr])), shapes[node.attr]
    array = run(links)[:, start : start + math.prod(shape)].reshape(-1, *shape)
    return run.entries(array, (ROW if ROW in links.axes else ZERO, *indices), node)


def _by_row(node: Node, axes: tuple[Node, ...], link: Link, run: Interpreter) -> Any:
    if ROW in link.groups.axes:
        return run.spread(node, (ROW, *axes))
    return np.asarray(run.spread(node, axes))[np.newaxis]


def _across(link: Link, run: Interpreter) -> Any:
    terms, numbers = _by_row(link.term, link.axes, link, run), np.atleast_1d(run(link.groups))
    zero = run.number(0)
    if link.kind in STEPS:
        order = np.argsort(numbers, kind="stable")[:: -1 if link.kind == FOLLOWING else 1]
        goes_on, result = np.diff(numbers[order]) == 0, np.full(terms.shape, zero)
        result[order[1:][goes_on]] = terms[order[:-1][goes_on]]
        return result
    fold = np.maximum if link.kind in (MAXIMUM, MAXIMUM_UP_TO) else np.add
    table = np.full(
        (numbers.max() + 1, *terms.shape[1:]), zero if fold is np.add else zero - np.inf
    )
    fold.at(table, numbers, terms)
    if link.groups.attr:
        _accumulate(table, fold, link, numbers, run)
    return table[numbers]


def _accumulate(table: Any, fold: Any, link: Link, numbers: Any, run: Interpreter) -> None:
    members = np.empty(len(table), np.intp)  # a row of each rank
    members[numbers] = np.arange(len(numbers))
    groups = np.atleast_1d(run(unordered(link.groups)))[members]
    shifts = _by_row(link.shift, link.axes, link, run)[members]
    lower = np.flatnonzero(groups[1:] == groups[:-1])
    for rank in lower[::-1] if link.kind == SUM_FROM else lower:
        source, target = (rank + 1, rank) if link.kind == SUM_FROM else (rank, rank + 1)
        carried = table[source]
        if link.shift is not ZERO:
            decay = np.exp(np.asarray(shifts[rank] - shifts[rank + 1], float))
            carried = np.where(carried != 0, carried * decay, carried)[()]
        table[target] = fold(table[target], carried)


def _row_by_row(node: Node, links: Sequence[Link], run: Interpreter) -> list[Any]:
    """Step through a recurrence, with an interpreter for each row."""
    inputs = {
        own.attr.name: _by_row(arg, in_order(own.axes), links[0], run)
        for own, arg in zip(node.attr[0], node.args, strict=True)
    }
    numbers = [np.atleast_1d(run(link.groups)) for link in links]
    shapes = [[int(run(extent(axis))) for axis in link.axes] for link in links]
    results = [np.full((len(numbers[0]), *shape), run.number(0)) for shape in shapes]
    tables = [result.copy() for result in results]
    step, rows = copy.copy(run), range(len(numbers[0]))
    for row in reversed(rows) if links[0].kind == FOLLOWING else rows:
        for result, table, own in zip(results, tables, numbers, strict=True):
            result[row] = table[own[row]]
        arrays = inputs | dict(zip(state_names(node), results, strict=True))
        step.values, step.done = {**run.values, **{n: a[row] for n, a in arrays.items()}}, {}
        for link, table, own in zip(node.attr[1], tables, numbers, strict=True):
            table[own[row]] = np.asarray(step.spread(link.term, link.axes))[()]
    return results
