"""Find the value of every size: from names, from shapes, and from what the indices need."""

import functools
import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from symgd import limits
from symgd.compiler.graph.algebra import tidy_index
from symgd.compiler.graph.build import size
from symgd.compiler.graph.describe import describe
from symgd.compiler.graph.evaluate import Interpreter
from symgd.compiler.graph.indices import index_range
from symgd.compiler.graph.node import Array, Node, const
from symgd.compiler.graph.walk import arrays_in, replace, topological
from symgd.compiler.read.formula import Formula
from symgd.compiler.structure import Structure, size_names, structure
from symgd.errors import SymgdError
from symgd.runtime.data.dataset import Dataset

Sizes = dict[str, int]

# An index that asks for this many entries, and touches under this share of them, holds identifiers.
_MANY_ENTRIES, _LEAST_TOUCHED = 10**6, 0.1
_MANY_PENALISED = 2**24  # a penalty settles the other entries, as hashed features rely on


def size_value(node: Node, sizes: Mapping[str, int]) -> Any:
    """The value of an expression in sizes: exact, and an int where it is whole."""
    if node.op == "size":
        return sizes[node.attr]
    value = node.attr if node.op == "const" else _arithmetic(node, sizes)
    return int(value) if math.isfinite(value) and value == int(value) else value


def shapes_at(arrays: Iterable[Array], sizes: Sizes) -> dict[str, tuple[int, ...]]:
    """Each array's shape, by name."""
    return {a.name: tuple(size_value(length, sizes) for length in a.shape) for a in arrays}


def _arithmetic(root: Node, sizes: Mapping[str, int]) -> Any:
    names = sorted(size_names(root))
    return _computed(root, tuple((name, sizes[name]) for name in names))


@functools.lru_cache(maxsize=4096)
def _computed(root: Node, known: tuple[tuple[str, int], ...]) -> Any:
    """Remembered, as each fit asks for the same few lengths again."""
    sizes, done = dict(known), dict[Node, Any]()
    for node in topological([root]):
        operands = [done[arg] for arg in node.args]
        if node.op in ("add", "mul", "neg"):
            done[node] = sum(operands) if node.op == "add" else math.prod(operands)
            done[node] *= -1 if node.op == "neg" else 1
        elif node.op in ("size", "const"):
            done[node] = size_value(node, sizes)
        else:
            done[node] = float(Interpreter(sizes)(node))
    return done[root]


class _Fact(NamedTuple):
    """length == value, and where that comes from."""

    length: Node
    value: Node
    source: str


def find_sizes(
    dataset: Dataset,
    shapes: Mapping[str, tuple[int, ...]] | None = None,
    flat_length: int | None = None,
    greatest: Mapping[str, float] | None = None,
) -> Sizes:
    """Solve for the sizes, and refuse if they conflict or one stays open.

    Parameters
    ----------
    shapes, flat_length : what a point tells: the shapes of some parameters, or their total length.
    greatest : the greatest value of each column, if the data is not at hand to look.
    """
    known, facts = structure(dataset.formula), _facts(dataset, shapes or {})
    if dataset.constraints:
        known, facts = _with_constraints(dataset, known, facts)
    if flat_length is not None:
        facts.append(_Fact(known.layout.size, const(flat_length), "the point"))
    solver = _Solver(facts)
    while known.names - solver.sizes.keys():
        if not solver.assume(_least_lengths(dataset, known, solver.sizes, greatest)):
            break
    solver.verify(dataset.formula)
    _check_lengths(known, solver.sizes)
    return solver.sizes


def _facts(dataset: Dataset, shapes: Mapping[str, tuple[int, ...]]) -> list[_Fact]:
    facts = [*_stated(dataset, structure(dataset.formula)), *_from_shapes(dataset, shapes)]
    return facts + [_Fact(a, b, "the formula's shapes") for a, b in dataset.formula.equalities]


def _with_constraints(
    dataset: Dataset, known: Structure, facts: list[_Fact]
) -> tuple[Structure, list[_Fact]]:
    """The constraints may settle sizes that the loss leaves open, and the other way round."""
    own = dataset.of_constraints()
    other, facts = structure(own.formula), facts + _facts(own, {})
    for param, same in zip(dataset.formula.params, own.formula.params, strict=True):
        pairs = zip(param.shape, same.shape, strict=True)
        facts += [_Fact(a, b, f"the constraints on {param.name!r}") for a, b in pairs if a is not b]
    lengths, entries = known.lengths + other.lengths, known.entries + other.entries
    return Structure(known.names | other.names, lengths, entries, known.layout), facts


def _stated(dataset: Dataset, known: Structure) -> Iterator[_Fact]:
    for name in sorted(known.names.intersection(dataset.given)):
        value = dataset.given[name]
        whole = np.ndim(value) == 0 and not isinstance(value, str) and value is not None
        if not (whole and abs(value) < 2**53 and value == int(value)):
            raise SymgdError(
                f"{name!r} is a size or the limit of a sum, so it must be one whole number, the "
                f"same for all rows; not {value!r:.60}."
            )
        yield _Fact(size(name), const(int(value)), f"the value of {name!r}")


def _from_shapes(dataset: Dataset, shapes: Mapping[str, tuple[int, ...]]) -> Iterator[_Fact]:
    formula = dataset.formula
    shaped = [(array, dataset.entry_shape(name)) for name, array in formula.data.items()]
    shaped += [(param, shapes[param.name]) for param in formula.params if param.name in shapes]
    for array, shape in shaped:
        for length, value in zip(array.shape, shape, strict=True):
            yield _Fact(length, const(value), f"the shape {shape} of {array.name!r}")
    for index, length, _ in structure(formula).entries if dataset.labels.levels else ():
        if index.op == "load" and (levels := dataset.labels.levels.get(index.attr.name)):
            yield _Fact(length, const(len(levels)), f"the levels of {index.attr.name!r}")


def _least_lengths(
    dataset: Dataset, known: Structure, sizes: Sizes, greatest: Mapping[str, float] | None
) -> Iterator[_Fact]:
    """An array of open length is as long as its indices need; a sum to n - 1 covers its array."""
    needs: dict[Node, list[Node]] = {}
    for index, length, entry in known.entries:
        if bounds := index_range(index):
            needs.setdefault(length, []).append(tidy_index(bounds[1] + 1))
        elif not size_names(length) <= sizes.keys() and (
            top := _top(dataset, index, entry, greatest)
        ):
            needs.setdefault(length, []).append(top)
    for length, reaches in needs.items():
        reaches = [reach for reach in reaches if reach is not length]
        if reaches and all(size_names(reach) <= sizes.keys() for reach in reaches):
            yield _Fact(length, const(max(size_value(r, sizes) for r in reaches)), "the indices")
        else:
            yield from (_Fact(length, r, "the indices") for r in reaches if r.op == "size")


def _top(
    dataset: Dataset, index: Node, entry: Node | None, greatest: Mapping[str, float] | None
) -> Node | None:
    """One more than the greatest value of an index that is a column, shifted or not."""
    columns = [part for part in topological([index], lambda n: n.op == "load") if part.op == "load"]
    values = {**dataset.constants, **dataset.columns}
    if len(columns) != 1 or columns[0].attr.name not in values:
        return None
    name = columns[0].attr.name
    most = greatest[name] if greatest and name in greatest else _greatest(values[name][...])
    top = replace([index], {columns[0]: const(most)})[0]
    if top.op != "const" or not math.isfinite(most):
        return None
    length = max(math.floor(top.attr) + 1, 1)
    if length > _MANY_ENTRIES and entry and entry.op == "load":
        at_hand = not (greatest and name in greatest)
        touched = len(np.unique(values[name][...])) if at_hand else dataset.rows
        _refuse_identifiers(dataset.formula, name, entry.attr.name, length, touched)
    return const(length)


def _greatest(column: Any) -> float:
    most = float(column.max())
    return float(np.nanmax(column)) if math.isnan(most) else most


def _refuse_identifiers(
    formula: Formula, index: str, array: str, length: int, touched: int
) -> None:
    many = _MANY_PENALISED if array in arrays_in([formula.penalty]) else _MANY_ENTRIES
    if length > many and touched < _LEAST_TOUCHED * length:
        raise SymgdError(
            f"The numbers in {index!r} are positions, so {array!r} would need {length:,} entries, "
            f"of which at most {touched:,} are used. If they are identifiers, give them as "
            f"categories, as with pandas.Categorical({index}), or as text. If all those entries "
            f"are meant, declare the length, as in '{array}[{length}]'."
        )


class _Solver:
    """Propagates facts. Lengths grow with sizes, so one unknown is found by bisection."""

    def __init__(self, facts: list[_Fact]) -> None:
        self.facts = facts
        self.sizes: Sizes = {}
        self.sources: dict[str, str] = {}
        self._propagate()

    def _unknown(self, fact: _Fact) -> frozenset[str]:
        return (size_names(fact.length) | size_names(fact.value)) - self.sizes.keys()

    def _propagate(self) -> None:
        progress = True
        while progress:
            progress = any([self._solve(fact) for fact in self.facts])  # noqa: C419

    def _solve(self, fact: _Fact) -> bool:
        unknown = self._unknown(fact)
        if len(unknown) != 1:
            return False
        (name,) = unknown
        alone, other = sorted(fact[:2], key=lambda side: name not in size_names(side))
        if alone.op == "size" and name not in size_names(other):
            self.sizes[name] = math.floor(size_value(other, self.sizes))
        else:
            self.sizes[name] = self._root(name, fact)
        self.sources[name] = fact.source
        return True

    def _root(self, name: str, fact: _Fact) -> int:
        def gap(value: int) -> Any:
            return size_value(fact.length - fact.value, {**self.sizes, name: value})

        sign, low, high = (1 if gap(2) >= gap(1) else -1), 0, 1
        while sign * gap(high) < 0 and high < 2**40:
            low, high = high, 2 * high
        while low < high:
            middle = (low + high) // 2
            low, high = (middle + 1, high) if sign * gap(middle) < 0 else (low, middle)
        return low

    def assume(self, guesses: Iterator[_Fact]) -> bool:
        """Use the first guess that settles a size; or those that tie sizes, if together they do."""
        ties = {}
        for guess in guesses:
            if self._solve(guess):
                self._propagate()
                return True
            if len(self._unknown(guess)) == 2 and guess.length.op == "size":
                ties[guess.length] = guess.value
        tied = (fact._replace(length=replace([fact.length], ties)[0]) for fact in self.facts)
        return bool(ties) and any(self._solve(fact) for fact in tied)

    def verify(self, formula: Formula) -> None:
        for fact in self.facts:
            if self._unknown(fact):
                continue
            needed, found = (size_value(side, self.sizes) for side in fact[:2])
            if needed != found:
                raise SymgdError(self._conflict(fact, needed, found, formula))

    def _conflict(self, fact: _Fact, needed: int, found: int, formula: Formula) -> str:
        names = size_names(fact.length) | size_names(fact.value)
        others = sorted({self.sources[name] for name in names} - {fact.source})
        reason = f", by {' and '.join(others)}" if others else ""
        if fact.source == "the point":
            params = ", ".join(param.name for param in formula.params[:8])
            counts = f"{found} entries, but the parameters ({params}) have {needed}"
            scalars = found > needed and not any(param.shape for param in formula.params)
            advice = " Declare an array with its shape, as in 'w[n]'." if scalars else ""
            return f"The point has {counts}{reason}.{advice}"
        return f"Lengths disagree: {found} in {fact.source}, where {needed} is needed{reason}."


def _check_lengths(known: Structure, sizes: Sizes) -> None:
    if open_names := sorted(known.names - sizes.keys(), key=lambda name: name.endswith(")")):
        raise SymgdError(
            f"The size {open_names[0]} is not known. Give it in the data, as in "
            f"{{{open_names[0]!r}: 10}}; declare the shape, as in 'w[10]'; or give a start by name."
        )
    for length in (*known.lengths, known.layout.size):
        value = size_value(length, sizes)
        if not (isinstance(value, int) and 0 <= value <= limits.ARRAY_ENTRIES):
            raise SymgdError(
                f"The length {describe(length)} comes to {value}. It must be a whole number from "
                f"0 to {limits.ARRAY_ENTRIES:,}."
            )
