"""The symbols and sizes of one formula.

Reading finds out late that two lengths are one, or that a name is a size. The scope keeps what it
learns, and the formula is read again until a reading learns nothing.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from symgd.compiler.graph.algebra import tidy_index
from symgd.compiler.graph.build import load, size
from symgd.compiler.graph.describe import describe
from symgd.compiler.graph.indices import always_inside
from symgd.compiler.graph.links.equations import Links
from symgd.compiler.graph.node import ZERO, Array, Node, is_integer
from symgd.compiler.graph.walk import Memo, replace, substitute, topological
from symgd.errors import SymgdError

ACCURACY = 1e-8


def open_size_names(name: str, rank: int) -> list[str]:
    """What an array's lengths are called when the user gave them no names."""
    words = {1: ["len"], 2: ["rows", "cols"]}.get(rank, [f"dim{k}" for k in range(rank)])
    return [f"{word}({name})" for word in words]


def _is_unnamed(length: Node) -> bool:
    return length.op == "size" and length.attr.endswith(")")


class Table(NamedTuple):
    """Of a table for `interp`: any place, whether that is below the one before, and any value."""

    place: Node
    descends: Node
    value: Node


class Scope:
    """Symbols by name, and what is known of sizes.

    Attributes
    ----------
    accuracy : the relative error that integrals and differential equations may have.
    params : the names of the parameters.
    arrays : every symbol but the sizes, in order of first use.
    originals : the user's own SymPy object for each name that has one.
    aliases : for each size found equal to another, that other.
    equalities : lengths that must prove equal once sizes are known.
    entries : (index, length) of entries of computed arrays, which must prove in range.
    variables : names of states, and of the variables of integrals and roots, which may be no data.
    tables : those that are interpolated, whose places must prove to be in order.
    links : how the symbols that stand for other rows get their values.
    optional : the entries that `missing` tests.
    effects : what each step with `~` declares.
    starts : the initial time of each system of differential equations.
    """

    def __init__(self, accuracy: float = ACCURACY, params: Collection[str] = ()) -> None:
        self.accuracy, self.params = accuracy, params
        self.size_names: set[str] = set()
        self.aliases: dict[Node, Node] = {}
        self.signs: dict[str, str] = {}
        self.begin()

    def begin(self) -> None:
        """Start a reading."""
        self.learnt = False
        self.arrays: dict[str, Array] = {}
        self.originals: dict[str, Any] = {}
        self.equalities: dict[tuple[Node, Node], None] = {}
        self.entries: dict[tuple[Node, Node], None] = {}
        self.tables: dict[Table, None] = {}
        self.links: Links = {}
        self.optional: set[Node] = set()
        self.variables: set[str] = set()
        self.effects: list[Any] = []
        self.starts: dict[Any, Node] = {}
        self._memo: Memo = {}

    def substitute(self, node: Node, indices: Mapping[Node, Node]) -> Node:
        """Replace free axes, sharing the work across the whole formula."""
        return substitute(node, indices, self._memo) if indices else node

    def own(self, name: str, original: Any) -> None:
        """Note the SymPy object behind a name, and refuse a second one."""
        known = self.originals.setdefault(name, original)
        if known is not original and known != original:
            raise SymgdError(
                f"Two different symbols are named {name!r}: {_portrait(known)} and "
                f"{_portrait(original)}. Use one symbol throughout, or rename one."
            )
        base = getattr(original, "assumptions0", {})
        sign = next((word for word in ("positive", "nonnegative") if base.get(word)), "")
        self.signs.setdefault(name, sign)

    def scalar(self, name: str) -> Node:
        """A scalar symbol, or the size of that name."""
        return self.size(name) if name in self.size_names else load(self.array(name, ()))

    def size(self, name: str) -> Node:
        """The size of this name, or what it was found equal to."""
        if name not in self.size_names:
            self.size_names.add(name)
            self.learnt |= name in self.arrays
        return self.resolved(size(name))

    def open_shape(self, name: str, rank: int) -> tuple[Node, ...]:
        """The shape of an array whose lengths the user left open."""
        return tuple(self.size(length) for length in open_size_names(name, rank))

    def array(self, name: str, shape: Sequence[Node]) -> Array:
        """The symbol of this name, which every use must give the same shape."""
        array = self.arrays.setdefault(name, Array(name, tuple(shape), self.signs.get(name, "")))
        if len(array.shape) != len(shape):
            raise SymgdError(
                f"{name!r} is used with {len(array.shape)} axes in one place and {len(shape)} in "
                "another. Give it one shape, or use two names."
            )
        for known, given in zip(array.shape, shape, strict=True):
            self.equal(known, given)
        return array

    def length(self, node: Node) -> Node:
        """A node used as a length: the scalars in it are sizes."""
        loads = [part for part in topological([node]) if part.op == "load"]
        if any(part.args for part in loads):
            raise SymgdError(
                f"The length {describe(node)} is read from an array. Lengths and the limits of "
                "sums may hold only whole numbers, sizes and outer indices."
            )
        sizes = {part: self.size(part.attr.name) for part in loads}
        length = tidy_index(replace([node], sizes)[0])
        if length.op == "const" and not (is_integer(length) and 0 <= length.attr < 2**53):
            raise SymgdError(f"A length must be a whole number, 0 or more, not {describe(length)}.")
        return length

    def resolved(self, length: Node) -> Node:
        """A length in terms of the sizes that stand for their equals."""
        return tidy_index(replace([length], self.aliases)[0])

    def equal(self, a: Node, b: Node) -> None:
        """Learn that two lengths are the same."""
        if a is b:
            return
        a, b = self.resolved(a), self.resolved(b)
        if a is b:
            return
        if a.op == b.op == "const":
            raise SymgdError(f"Arrays of lengths {a.attr} and {b.attr} do not fit together.")
        for old, new in sorted([(b, a), (a, b)], key=lambda pair: not _is_unnamed(pair[0])):
            if old.op == "size" and not new.axes and old not in topological([new]):
                self.aliases[old] = new
                self.aliases = {name: self.resolved(to) for name, to in self.aliases.items()}
                self.learnt = True
                return
        self.equalities[a, b] = None

    def inside(self, index: Node, length: Node) -> None:
        """Note an index to be checked, even if the entry it picks does not depend on it."""
        # An index of SymPy's has no length until its sum is reached.
        settled = all(isinstance(a.attr[1], int) or a.attr[0] is not ZERO for a in index.axes)
        if settled and not always_inside(index, length):
            self.entries[index, length] = None


def _portrait(symbol: Any) -> str:
    assumed = getattr(symbol, "assumptions0", {})
    fact = next(filter(assumed.get, ("positive", "nonnegative", "integer", "real")), "plain")
    shape = getattr(symbol, "shape", None)
    kind = f"{fact} {type(symbol).__name__}"
    return f"a {kind}" + (f" of shape {shape}" if shape else "")
