"""Complex data, as two real values that are read in place."""

import contextlib
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from symgd.compiler.read.complex_numbers import part_names
from symgd.compiler.read.formula import Statement
from symgd.compiler.read.tensor import ShapeError


def in_parts(
    statement: Statement, given: Mapping[str, Any]
) -> tuple[Mapping[str, Any], frozenset[str]]:
    """The data with each complex value as its parts, and the names of those values.

    Data that is in parts already, as a pickle or a chunk holds it, gives the same answer.
    """
    names = set(statement.open_names)
    with contextlib.suppress(ShapeError):  # the data has yet to tell the ranks
        names |= statement.symbol_names()
    whole = {n for n in names if n in given and _is_complex(given[n])}
    parted = {n for n in names if n not in given and all(p in given for p in part_names(n))}
    if whole:
        parts = {
            part: _part(given[name], function)
            for name in whole
            for part, function in zip(part_names(name), (np.real, np.imag), strict=True)
        }
        given = {name: value for name, value in given.items() if name not in whole} | parts
    return given, frozenset(whole | parted)


def as_whole(given: Mapping[str, Any], names: frozenset[str]) -> Mapping[str, Any]:
    """The mapping with each real part under the complex name too, for its shape."""
    reals = {name: part_names(name)[0] for name in names}
    return {**given, **{n: given[real] for n, real in reals.items() if real in given}}


def _native(value: Any) -> Any:
    return value.to_native() if hasattr(type(value), "to_native") else value


def _is_complex(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return value.dtype.kind == "c"
    value = _native(value)
    if isinstance(value, list | tuple):
        try:
            return bool(np.iscomplexobj(value))
        except ValueError:  # it is ragged, which is refused later
            return False
    is_frame = hasattr(type(value), "iloc") and value.ndim == 2
    types = value.dtypes if is_frame else [getattr(value, "dtype", None)]
    return isinstance(value, complex) or any(getattr(each, "kind", "") == "c" for each in types)


def _part(value: Any, function: Callable[[Any], Any]) -> Any:
    """A part of the same kind, so that pandas' labels are still compared."""
    value = _native(value)
    if hasattr(type(value), "map_partitions"):
        return value.map_partitions(_part, function)
    if hasattr(type(value), "iloc"):
        return type(value)(function(value.to_numpy()), *value.axes, copy=False)
    return function(value)
