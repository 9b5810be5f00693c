"""Points in parameter space: flat arrays, or mappings by name."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from symgd.compiler.graph.node import Array
from symgd.errors import SymgdError, listing, suggestion
from symgd.runtime.data import frames
from symgd.runtime.data.values import as_numbers, name_of

Shapes = Mapping[str, tuple[int, ...]]


def as_floats(name: str, value: Any) -> np.ndarray:
    """A value as contiguous float64."""
    return np.asarray(as_numbers(name, frames.series_values(value)), float, order="C")


def by_label(point: Any, names: Iterable[str]) -> Any:
    """A pandas Series or DataFrame whose labels name parameters, as a mapping; else the point."""
    is_named = hasattr(point, "iloc") and set(point.keys()) <= set(names)
    return dict(point) if is_named else point


def by_parameter(values: Any, params: Sequence[Array], what: str) -> dict[str, Any]:
    """A mapping by the names of parameters, all of which must exist."""
    if not isinstance(values, Mapping):
        raise SymgdError(f"{what} must map parameters to values, not be a {type(values).__name__}.")
    named, names = {name_of(key): value for key, value in values.items()}, [p.name for p in params]
    for name in sorted(named.keys() - set(names)):
        raise SymgdError(
            f"{what} names {name!r}, which is not a parameter.{suggestion(name, names)} "
            f"The parameters are {listing(names)}."
        )
    return named


def named_point(
    point: Any, params: Sequence[Array], what: str, stacks: bool = False
) -> dict[str, np.ndarray]:
    """A mapping's values as arrays. One number for an array stands for all its entries."""
    named = {n: as_floats(n, value) for n, value in by_parameter(point, params, what).items()}
    for param in params:
        value, rank = named.get(param.name), len(param.shape)
        if value is None or value.ndim in (0, rank, rank + stacks):
            continue
        if np.squeeze(value).ndim > rank or value.ndim < rank:
            raise SymgdError(
                f"{what} gives {param.name!r} the shape {value.shape}, but it has {rank} axes in "
                f"the formula. Declare an array with its shape, as in '{param.name}[n]'."
            )
        named[param.name] = value.reshape(-1 if rank == 1 else value.shape[:rank])
    return named


def shapes_of(named: Mapping[str, np.ndarray]) -> dict[str, tuple[int, ...]]:
    """The shapes that a point by name tells."""
    return {name: value.shape for name, value in named.items() if value.ndim}


def spans(shapes: Shapes) -> dict[str, slice]:
    """Where each parameter lies in a flat point."""
    found, start = {}, 0
    for name, shape in shapes.items():
        found[name] = slice(start, start + math.prod(shape))
        start = found[name].stop
    return found


def fill(x: np.ndarray, named: Mapping[str, np.ndarray], shapes: Shapes) -> np.ndarray:
    """Write values by name into a flat point."""
    for name, span in spans(shapes).items():
        if name in named:
            if named[name].shape not in ((), shapes[name]):
                raise SymgdError(f"{name!r} has the shape {shapes[name]}, not {named[name].shape}.")
            x[span] = named[name].ravel()
    return x


def split(x: np.ndarray, shapes: Shapes) -> dict[str, Any]:
    """A flat point, or a stack of them, by name. A single scalar is a float."""
    named = {
        name: x[..., span].reshape(x.shape[:-1] + shapes[name])
        for name, span in spans(shapes).items()
    }
    return {name: value.copy() if value.ndim else float(value) for name, value in named.items()}


def complete(named: Mapping[str, Any], params: Sequence[Array], what: str) -> None:
    """Refuse a point that lacks a parameter."""
    if absent := [param.name for param in params if param.name not in named]:
        raise SymgdError(f"{what} gives no value for {listing(absent)}. Give every parameter one.")
