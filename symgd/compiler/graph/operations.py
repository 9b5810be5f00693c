"""All that a kind of node must answer, and the one table of the kinds. `families` fills it."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from symgd.compiler.graph.describe import describe
from symgd.compiler.graph.facts import ANY_SIGN, Sign

if TYPE_CHECKING:
    from symgd.compiler.graph.evaluate import Interpreter
    from symgd.compiler.graph.node import Array, Node

REAL, INTEGER, TRUTH, MATRIX = "real", "integer", "truth", "matrix"
_NO_AXES: frozenset[Node] = frozenset()


class Statements(Protocol):
    """What an operation writes its own loops with. Every target can then print them."""

    delegates: bool  # whether the target can call the routines that `delegated` offers work to

    def keep(self, value: Node, *axes: Node) -> Node:
        """Compute an expression, or a reduction of one, into a buffer with any further axes."""

    def compute(self, values: Sequence[Node]) -> list[Node]:
        """Compute any expressions, with their sums and what they share, each into a buffer."""

    def assign(self, values: Mapping[Node, Node]) -> None:
        """Change entries of buffers, at every point of their axes."""

    def readers(self, node: Node) -> set[str]:
        """The names of the operations that have a node as an operand."""

    def in_order(self, length: Node) -> AbstractContextManager[Node]:
        """A loop around the statements that are made meanwhile. It gives its counter."""

    def table(self, shape: tuple[Node, ...]) -> Array:
        """Memory that is 0 when the pass over the rows begins, and lasts from row to row."""

    def row_by_row(self, backwards: bool) -> AbstractContextManager[None]:
        """Run the statements that are made meanwhile for one row after another."""

    def for_each_row(self, value: Node) -> Node:
        """Inside that, keep what a buffer holds, to be read after the loop."""

    def while_any(self, condition: Node, turns: int = 1) -> AbstractContextManager[None]:
        """A loop that runs while a condition on buffers holds at any point of its axes.

        Its body runs at every point, so it must leave alone those that are done. What the body
        keeps can be read only in the body, and `turns` is how many it usually takes.
        """

    def if_any(self, condition: Node) -> AbstractContextManager[None]:
        """The same, but at most once."""

    def reserve(self, *axes: Node) -> Node:
        """A buffer over some axes, which holds nothing yet."""

    def stored(self, value: Node, *axes: Node) -> Node:
        """As `keep`, but an array that is all in memory already is not copied."""

    def delegated(
        self, routine: str, operands: Sequence[tuple[Node, Sequence[Node]]], excess: Node
    ) -> AbstractContextManager[None]:
        """Offer the work of the statements made meanwhile to a routine, unless `excess` < 0.

        Each operand is an entry of a whole array, with its axes in the routine's order.
        """


@dataclass(frozen=True, eq=False, repr=False)
class Operation:
    """A kind of node. Columns and methods default to those of a real, element-wise operation.

    A column that is a function takes the node's operands, unless it says otherwise. Where it gives
    nodes, the axes that the node binds follow the operands.
    """

    name: str = ""
    _: KW_ONLY
    # Structure.
    arity: int = 1
    type: str = REAL
    rank: int = 0  # in a formula it takes a number, any array (1) or a square matrix (2)
    keeps_integers: bool = False  # it is an integer where all its operands are
    binds: bool = False  # `node.attr` holds axes that it binds
    build: Callable[..., Node] | None = None  # simplifies as it builds
    of_complex: bool = False  # it takes a complex number; its formula is what it is of a real one
    # Value.
    compute: Callable[..., Any] | None = None  # on NumPy arrays, where `numpy` names nothing
    formula: Callable[..., Node] | None = None  # accurate in floats, for a target that lacks it
    portable: Callable[..., Node] | None = None  # for a file that cannot call SciPy's routine
    definition: Callable[..., Node] | None = None  # in exact arithmetic, for mpmath and SymPy
    textbook: Callable[..., Node] | None = None  # what it stands for, if it only serves floats
    # It as (weight, exponent), for weight*exp(exponent), if its values can leave the floats.
    scaled: Callable[..., tuple[Node, Node]] | None = None
    inlined: bool = False  # its formula cannot be a function of a fixed count of numbers
    precise: Callable[..., Any] | None = None  # of mpmath's context and one entry of each operand
    precise_limit: float = 1e15  # past this operand, mpmath would take longer than anyone waits
    # Lowering, for what is neither element-wise nor a reduction. It takes `Statements`, the node
    # and the lowered operands, and gives an element-wise expression, or anything for its readers.
    lower: Callable[..., Any] | None = None
    # Lowering, for what iterates on its operands. Given nodes that can share a loop, it gives an
    # object whose `write` takes `Statements` and returns their values. See `loops/procedures.py`.
    procedure: Callable[[Sequence[Node]], Any] | None = None
    # Derivatives. A slope of None marks an operand that must not depend on the parameters.
    slopes: Callable[..., Node | Sequence[Node | None]] | None = None
    inert: bool = False  # no derivative passes through it
    # Of a and d, the change f(a + d) - f(a) as the last operand moves, with a small d's digits.
    difference: Callable[[Node, Node], Node] | None = None
    integrable: bool = False  # its slope is smooth and no wave, so quadrature gives that change
    # Facts.
    sign: Sign | Callable[..., Sign] = ANY_SIGN  # as a function, of the operands' signs
    finite: bool | Callable[..., bool] = False  # for all finite values of its operands
    parity: int = 0  # 1 if it is even, and -1 if it is odd
    overflows: bool = False  # it reaches infinity at everyday operands
    underflows: bool = False  # a result of 0 may be a tiny number
    exact: bool = False  # it never rounds
    rational: bool = False  # it is one of the four operations of arithmetic
    additive: bool = False  # it is a sum of its numeric operands, or one of them
    branches: bool = False  # its first operand picks among the others, so it can hide NaN
    piecewise: bool = False  # it, or its slope, is constant over a range
    curvature: tuple[int, Sign | None] | None = None  # 1 if convex or -1 if concave; how it moves
    switch: Callable[..., Node] | None = None  # changes sign at its kink or jump
    place: Callable[..., str] | None = None  # where that is, in words
    cheap: bool = False  # a function of an instruction or two, not of tens
    # Spelling.
    called: tuple[str, ...] = ()  # its names in a formula, typed or in SymPy
    sympy: str = ""
    numpy: str = ""  # or "special.<name>" in SciPy
    libm: str = ""  # in C99's math.h
    spelling: Callable[..., Any] | None = None  # of a `Speller` and SymPy's operands
    reported: bool = False  # reports show it under its own name
    transparent: bool = False  # messages show only its first operand

    @property
    def iterates(self) -> bool:
        """Whether it is found by iteration, which takes loops and gives no more than a double."""
        return self.procedure is not None

    def type_of(self, node: Node) -> str:
        """REAL, INTEGER, TRUTH or MATRIX."""
        if not self.keeps_integers:
            return self.type
        return INTEGER if node.args[0].type == node.args[-1].type == INTEGER else REAL

    def bound_axes(self, node: Node) -> tuple[Node, ...]:
        """The axes that are free in the operands, and that the node runs over."""
        return node.attr if self.binds else ()

    def free_axes(self, node: Node) -> frozenset[Node]:
        """The axes that the node varies along."""
        axes = _NO_AXES
        for arg in node.args:
            if not arg.axes <= axes:
                axes = axes | arg.axes if axes else arg.axes
        if not self.binds:
            return axes
        bound = self.bound_axes(node)
        return axes.union(*(axis.axes for axis in bound)).difference(bound)

    def symbol(self, node: Node) -> str | None:
        """The name of the array or the size that the node itself reads."""
        return None

    def lengths(self, node: Node) -> Iterable[Node]:
        """The lengths that the node itself needs to be whole and not negative."""
        return [axis.attr[0] for axis in self.bound_axes(node)]

    def indexed_lengths(self, node: Node) -> list[tuple[Node, Node]]:
        """Its last operands that are indices, the row aside, each with the length to stay under."""
        return []

    def of_array(self, arrays: Any, array: Any) -> Any:
        """Where it has a `rank`, its `Tensor` from its operand's, by the reader's `Tensors`."""
        raise NotImplementedError

    def rewritten(self, node: Node, *columns: Callable[..., Node] | None) -> Node | None:
        """The node in other operations, by the first of these columns that is filled."""
        rule = next(filter(None, columns), None)
        return rule(*node.args, *self.bound_axes(node)) if rule else None

    def value(self, node: Node, run: Interpreter) -> Any:
        """The node's array, once the interpreter has those of its operands."""
        if self.compute or self.numpy:
            return (self.compute or numpy_function(self.numpy))(*run.operands(node))
        return run.in_place_of(node, self.rewritten(node, self.formula))

    def precise_value(self, node: Node, run: Any) -> Any:
        """The same in mpmath's arithmetic, where `run` is a `runtime.precise.Precise`."""
        if self.precise:
            return run.entrywise(node, self.precise)
        defined = self.rewritten(node, self.definition, self.textbook, self.formula)
        return run.in_place_of(node, defined) if defined else self.value(node, run)

    def is_moved(self, node: Node, active: Collection[Node]) -> bool:
        """Whether the node has a derivative, given which of the nodes under it have."""
        return not self.inert and any(arg in active for arg in node.args)

    def partials(self, node: Node, active: Collection[Node]) -> Sequence[Node | None]:
        """The slope in each operand, or in one term of it. Only those in active ones are used."""
        if self.slopes is None:
            return [None] * len(node.args)
        slopes = self.slopes(*node.args, *self.bound_axes(node))
        return slopes if isinstance(slopes, tuple | list) else (slopes,)

    def pull_back(self, node: Node, adjoint: Node, sweep: Any) -> None:
        """Reverse mode: give the operands their shares of the adjoint, in a `reverse.Sweep`."""
        sweep.chain(node, adjoint)

    def push_forward(self, node: Node, sweep: Any) -> Any:
        """Forward mode: the tangent, from those of the operands in a `forward.Sweep`."""
        return sweep.chain(node)

    def sign_of(self, node: Node, signs: Sequence[Sign]) -> Sign:
        """What is known of the node's sign, from what is known of its operands'."""
        return self.sign(*signs) if callable(self.sign) else self.sign

    def is_finite(self, node: Node) -> bool:
        """Whether the node itself is finite for all finite operands."""
        return self.finite(*node.args) if callable(self.finite) else self.finite

    def failure(self, node: Node, run: Interpreter) -> str:
        """Why the node has no value somewhere, if it can say more than its operands show."""
        return ""

    def kink(self, node: Node) -> str:
        """Where the node itself may have no derivative, in words; or nothing."""
        if self.place:
            return self.place(*node.args)
        return f"{describe(self.switch(*node.args))} = 0" if self.switch else ""

    def label(self, node: Node) -> str:
        """Its name in messages. A leaf goes by what it holds."""
        return node.op if node.args else str(node.attr)

    def text(self, node: Node, depth: int, context: int) -> str:
        """The node in a message, bracketed if it binds less tightly than `context`."""
        if self.transparent:
            return describe(node.args[0], depth, context)
        operands = ", ".join(describe(arg, depth - 1) for arg in node.args)
        return f"{self.label(node)}({operands})" if operands else self.label(node)

    def spell(self, node: Node, speller: Any, *operands: Any) -> Any:
        """The node in SymPy, or None to have it defined. Limits of bound axes follow operands."""
        if self.spelling:
            return self.spelling(speller, *operands)
        return speller(self.sympy, *operands) if self.sympy else None


OPERATIONS: dict[str, Operation] = {}
CALLED: dict[str, Operation] = {}  # by the names that formulas use
PLAIN = Operation()  # of a name that is in no table, as a target's private nodes are


def register(*operations: Operation) -> None:
    """Enter operations in the table."""
    for operation in operations:
        OPERATIONS[operation.name] = operation
        CALLED.update(dict.fromkeys(operation.called, operation))


@functools.cache
def numpy_function(name: str) -> Callable[..., Any]:
    """The NumPy or SciPy function that an entry of the table names."""
    module, _, attribute = name.rpartition(".")
    function: Callable[..., Any] = getattr(
        importlib.import_module(f"scipy.{module}") if module else np, attribute
    )
    if attribute == "lambertw":  # SciPy's is complex, and takes its branch as an integer
        return lambda x, k: _real(function(x, np.asarray(k).astype(int), 1e-15))
    return function


def _real(values: Any) -> Any:
    return np.where(values.imag == 0, values.real, np.nan)
