"""Roll like terms into loops, for kernels: their constants and parameters are read from arrays."""

import functools
import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import replace as changed

import numpy as np

from symgd.compiler.graph.build import load
from symgd.compiler.graph.families.lists import options_of
from symgd.compiler.graph.like_terms import LikeTerms, progression, scalar_runs
from symgd.compiler.graph.node import Array, Node, as_float, const
from symgd.compiler.graph.walk import replace, topological
from symgd.compiler.loops.form import Constants
from symgd.compiler.modes import Modes
from symgd.compiler.read.tensor import Tensor

Entries = dict[Node, tuple[Array, int]]  # where a parameter lies among its neighbours


@functools.lru_cache(maxsize=128)
def rolled(modes: Modes) -> Modes:
    """The same kernels, on the same flat point. Some parameters may have joined into arrays."""
    tensors, count = (*modes.outputs, *modes.residuals), len(modes.outputs)
    roots = LikeTerms([tensor.node for tensor in tensors], modes.params).rolled()
    runs = scalar_runs(modes.params)
    picks = [node for node in topological(roots) if node.op == "pick" and _is_in_a_run(node, runs)]
    picked = {option.attr.name for pick in picks for option in pick.args[1:]}
    params, entries = _joined(modes.params, picked)
    reads = {node: load(array, const(k)) for node, (array, k) in entries.items()}
    roots = replace(roots, reads | {pick: _read(pick, entries) for pick in picks})
    new = tuple(Tensor(node, tensor.axes) for node, tensor in zip(roots, tensors, strict=True))
    return changed(modes, params=params, outputs=new[:count], residuals=new[count:])


def _is_in_a_run(pick: Node, runs: Mapping[str, int]) -> bool:
    """It is not, where graphs that were rolled for some parameters are compiled for others."""
    found = {runs.get(each.attr.name) if each.op == "load" else None for each in pick.args[1:]}
    return len(found) <= 1 and None not in found


def _joined(params: Sequence[Array], picked: set[str]) -> tuple[tuple[Array, ...], Entries]:
    """One array in place of the picked parameters of each run, and of all that lie between."""
    runs, spans = scalar_runs(params), dict[int, list[int]]()
    for place, param in enumerate(params):
        if param.name in picked:
            spans.setdefault(runs[param.name], []).append(place)
    joined, entries = list(params), Entries()
    for places in reversed(spans.values()):
        span = slice(places[0], places[-1] + 1)
        array = Array(f"#parameters {places[0]}", (const(len(params[span])),))
        entries |= {load(param): (array, k) for k, param in enumerate(params[span])}
        joined[span] = [array]
    return tuple(joined), entries


def _read(pick: Node, entries: Entries) -> Node:
    index, options = pick.args[0], options_of(pick)
    if options[0].op == "const":
        return _listed([as_float(option.attr) for option in options], index)
    places = [entries[option][1] for option in options]
    return load(entries[options[0]][0], progression(places, index) or _listed(places, index))


def _listed(numbers: Sequence[float], index: Node) -> Node:
    values = np.array(numbers, float)
    return Constants.of(f"list_{hashlib.sha256(values.data).hexdigest()[:16]}", values).at(index)
