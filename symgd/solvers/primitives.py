"""What the solvers are written in: NumPy calls when interpreted, and loops when compiled.

The two forms do the same operations in the same order, so they give the same bits. To keep that, a
routine uses only `+ - * /`, `abs` and `np.sqrt`, and sums through `plus` and `dot`. It never makes
a Python float of a result, as NumPy's scalars give inf and NaN where floats raise. It allocates
nothing, and keeps in its records whatever must outlast an iteration.
"""

import ctypes
import functools
import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

Routine = TypeVar("Routine", bound=Callable[..., Any])
COMPILED_FORMS: dict[Callable[..., Any], Callable[..., Any]] = {}
# Read at import, as compiled code must agree with the records and routines that this process has.
_FILES = sorted(Path(__file__).parent.glob("*.py"))
SOURCES = hashlib.sha256(b"".join(map(Path.read_bytes, _FILES))).hexdigest()
TINY = 1e-300
_LANES = 8  # a long dot product has this many running sums, so that its additions overlap
_LONG = 4 * _LANES
_MEMORY: Any = ctypes.c_char * 2**46  # a buffer that any array fits in


def compiled_as(form: Callable[..., Any]) -> Callable[[Routine], Routine]:
    """Say what numba compiles in a function's place."""

    def register(function: Routine) -> Routine:
        COMPILED_FORMS[function] = form
        return function

    return register


def routine(function: Routine) -> Routine:
    """Mark a function that numba compiles as it stands."""
    return compiled_as(function)(function)


def layout(**fields: type) -> np.dtype:
    """A record of 64-bit fields, each `int` (a count, a flag or an address) or `float`."""
    return np.dtype([(name, "f8" if kind is float else "i8") for name, kind in fields.items()])


@functools.cache
def structure(fields: np.dtype) -> Any:
    """The ctypes class of a layout. Its numbers are read as NumPy's scalars."""

    def number(slot: str) -> property:
        return property(
            lambda self: np.float64(getattr(self, slot)),
            lambda self, value: setattr(self, slot, value),
        )

    names = fields.names or ()
    numbers = {name: number("_" + name) for name in names if fields[name].kind == "f"}
    slots = [("_" + n, ctypes.c_double) if n in numbers else (n, ctypes.c_int64) for n in names]
    return type("Record", (ctypes.Structure,), {"_fields_": slots, "__slots__": (), **numbers})


def view(address: int, shape: tuple[int, ...], dtype: Any = np.float64) -> Any:
    """The array that lies at an address. `jit` has the compiled forms of this and of `call`."""
    return np.ndarray(shape, dtype, _MEMORY.from_address(address))


@compiled_as(lambda address, fields: view(address, (1,), fields)[0])
def record(address: int, fields: np.dtype) -> Any:
    """The record that lies at an address."""
    return structure(fields).from_address(address)


def call(address: int, arguments: tuple[int, ...]) -> Any:
    """Call a C function from 64-bit integers to an int."""
    return ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_int64] * len(arguments))(address)(*arguments)


@compiled_as(lambda array: np.int64(array.ctypes.data))
def address(array: Any) -> Any:
    """Where an array's first entry lies."""
    return array.ctypes.data


# An unsigned index needs no test for its sign, which would keep a loop from vectorising.
@compiled_as(lambda start, stop: range(np.uint64(start), np.uint64(stop)))
def entries(start: int, stop: int) -> Any:
    """Indices for a loop whose passes are independent. Interpreted, it is one pass over a slice."""
    return (slice(start, stop),)


@compiled_as(lambda k: np.int64(k))
def number(k: Any) -> Any:
    """The index as a number, within a loop over `entries`."""
    return np.arange(k.start, k.stop)


@compiled_as(lambda condition, yes, no: yes if condition else no)
def where(condition: Any, yes: Any, no: Any) -> Any:
    """A choice, within a loop over `entries`."""
    return np.where(condition, yes, no)


@compiled_as(lambda condition: condition)
def anywhere(condition: Any) -> bool:
    """Whether a condition holds, within a loop over `entries`."""
    return bool(np.count_nonzero(condition))


@compiled_as(lambda total, term: total + term)
def plus(total: Any, terms: Any) -> Any:
    """A running sum over `entries`. NumPy would reorder additions, but not subtractions."""
    return np.subtract.reduce(-terms, initial=total)


@compiled_as(lambda most, term: term if term > most else most)
def greatest(most: Any, terms: Any) -> Any:
    """A running maximum over `entries`, which passes over NaN."""
    return np.fmax.reduce(terms, initial=most)


@routine
def larger(a: Any, b: Any) -> Any:
    """`max`, within a loop over `entries`."""
    return where(b > a, b, a)


@routine
def smaller(a: Any, b: Any) -> Any:
    """`min`, within a loop over `entries`."""
    return where(b < a, b, a)


@routine
def flushed(value: Any) -> Any:
    """0 in place of a tiny running mean, as subnormal numbers are slow."""
    return where(abs(value) < TINY, 0.0, value)


def _dot_in_lanes_by_loop(a: Any, b: Any, length: int) -> Any:
    s0 = s1 = s2 = s3 = s4 = s5 = s6 = s7 = 0.0
    for group in range(length // _LANES):
        k = _LANES * group
        s0, s1 = s0 + a[k] * b[k], s1 + a[k + 1] * b[k + 1]
        s2, s3 = s2 + a[k + 2] * b[k + 2], s3 + a[k + 3] * b[k + 3]
        s4, s5 = s4 + a[k + 4] * b[k + 4], s5 + a[k + 5] * b[k + 5]
        s6, s7 = s6 + a[k + 6] * b[k + 6], s7 + a[k + 7] * b[k + 7]
    return 0.0 - s0 - s1 - s2 - s3 - s4 - s5 - s6 - s7


@compiled_as(_dot_in_lanes_by_loop)
def _negated_dot_in_lanes(a: Any, b: Any, length: int) -> Any:
    products = (a[:length] * b[:length]).reshape(-1, _LANES)
    return plus(0.0, np.subtract.reduce(products, initial=0.0))


@routine
def dot(a: Any, b: Any) -> Any:
    """The dot product, over the length of `a`."""
    total, done = 0.0, 0
    if len(a) >= _LONG:
        done = len(a) - len(a) % _LANES
        total -= _negated_dot_in_lanes(a, b, done)
    for k in entries(done, len(a)):
        total = plus(total, a[k] * b[k])
    return total


@routine
def square(value: Any) -> Any:
    """value², which `**` would take from the C library in one form only."""
    return value * value


@routine
def scaled_norm(scales: Any, vector: Any) -> Any:
    """The length of a vector whose entries are multiplied by scales."""
    total = 0.0
    for k in entries(0, len(vector)):
        total = plus(total, square(scales[k] * vector[k]))
    return np.sqrt(total)


@routine
def is_finite(vector: Any, count: int) -> bool:
    """Whether the first entries are all finite."""
    broken = False
    for k in entries(0, count):
        broken |= anywhere(0.0 * vector[k] != 0)
    return not broken


@routine
def fill(into: Any, value: Any) -> None:
    """into[:] = value."""
    for k in entries(0, len(into)):
        into[k] = value


@routine
def copy(source: Any, into: Any) -> None:
    """into[:] = source, which numba would do through a temporary."""
    for k in entries(0, len(into)):
        into[k] = source[k]


@routine
def add_multiple(factor: Any, source: Any, into: Any) -> None:
    """into += factor * source."""
    for k in entries(0, len(into)):
        into[k] += factor * source[k]


def _subtract_rows_by_loop(weights: Any, matrix: Any, rows: Any, first: int, into: Any) -> None:
    for i in range(rows[0], rows[1]):
        weight = weights[i]
        for j in entries(first, len(into)):
            into[j] -= weight * matrix[i, j]


@compiled_as(_subtract_rows_by_loop)
def subtract_rows(weights: Any, matrix: Any, rows: tuple[int, int], first: int, into: Any) -> None:
    """From column `first` on, into -= weights[i] * matrix[i] for each i in a range of rows."""
    terms = weights[slice(*rows), None] * matrix[slice(*rows), first:]
    into[first:] = np.subtract.reduce(np.concatenate([into[None, first:], terms]))


def _subtract_outer_by_loop(weights: Any, row: Any, first: int, matrix: Any) -> None:
    for i in range(first):
        weight = weights[i]
        for j in entries(first, len(row)):
            matrix[i, j] -= weight * row[j]


@compiled_as(_subtract_outer_by_loop)
def subtract_outer(weights: Any, row: Any, first: int, matrix: Any) -> None:
    """Above row `first` and from column `first` on, matrix -= the outer product."""
    matrix[:first, first:] -= weights[:first, None] * row[first:]
