"""NumPy. A node is an array with one dimension for each of its axes, in `in_order`."""

import string
from collections.abc import Sequence

from symgd.compiler.differentiate.terms import Layout, Place, Term
from symgd.compiler.graph.algebra import from_terms, terms, tidy_index
from symgd.compiler.graph.build import ROW, extent, in_order, sum_over
from symgd.compiler.graph.describe import describe
from symgd.compiler.graph.families.reductions import Reduction
from symgd.compiler.graph.node import ZERO, Node
from symgd.compiler.graph.operations import MATRIX, Operation
from symgd.compiler.graph.walk import rewrite, topological
from symgd.compiler.targets.numpy.contractions import FACTORS, WHOLE, as_arrays
from symgd.compiler.targets.source import templates
from symgd.compiler.targets.source.expressions import (
    ATOM,
    PRODUCT,
    Code,
    Printer,
    called,
    infix,
    negated,
)
from symgd.compiler.targets.source.python import PythonFile, shape_text
from symgd.compiler.targets.source.subject import Routine, full_shape
from symgd.errors import SymgdError

Axes = Sequence[Node]


class NumpyPrinter(Printer):
    """The statements of one vectorised function."""

    to_real, to_whole = "np.float64", "np.intp"

    def __init__(self, file: "NumpyFile") -> None:
        super().__init__(file.names)
        self.file = file
        self._letters = file.names.indices()
        self._ranges: dict[Node, str] = {}

    def spans(self, node: Node) -> bool:
        return bool(node.axes)

    def index(self, axis: Node) -> str:
        length = extent(axis)
        if length not in self._ranges:
            name = self._ranges[length] = self.file.row if axis is ROW else next(self._letters)
            self.lines.append(f"{name} = np.arange({self.whole(length).text})")
        return self._ranges[length]

    def aligned(self, code: Code, operand: Node, parent: Node) -> Code:
        return _arranged(code, in_order(operand.axes), in_order(parent.axes))

    def is_read(self, node: Node) -> bool:
        return node.op == "load"

    def is_cheap(self, node: Node, code: Code) -> bool:
        if node.op in ("load", "entry"):  # a slice is a view, but a gather is a copy
            return all(self.is_integral(index) for index in node.args[node.op == "entry" :])
        return super().is_cheap(node, code)

    def may_name(self, node: Node) -> bool:
        return node.op != FACTORS and super().may_name(node)

    def branch(self, condition: Code, if_true: Code, if_false: Code) -> Code:
        return called("np.where", condition, if_true, if_false)

    def logic(self, op: str, operands: list[Code]) -> Code:
        if op == "not":
            return called("np.logical_not", *operands, kind="truth")
        sign = " & " if op == "and" else " | "
        return Code(sign.join(code.within(ATOM) for code in operands), PRODUCT, "truth")

    def function(self, node: Node, operands: list[Code]) -> Code:
        if node.op not in templates.NUMPY:
            return self.file.call(node, operands)
        if node.op != "clip":
            return called(self._template(node.op), *operands)
        index, length = self.code(node.args[0]), self.whole(node.args[1])
        return called(self._template("clip"), index, length, kind="whole")

    def _template(self, stem: str) -> str:
        return self.file.template(stem, templates.NUMPY[stem])

    def render(self, node: Node) -> Code:
        if node.op == FACTORS:
            return Code("")  # its sum prints it
        if isinstance(node.operation, Reduction):
            return self._reduction(node)
        if node.type == MATRIX:
            return self._spread(node.args[0], in_order(node.axes) + node.attr)
        if node.op == "entry":
            whole, *entry = node.args
            square = whole.args[0]
            shape = [extent(axis) for axis in in_order(square.axes) + square.attr]
            return self._indexed(self.code(whole), shape, [*in_order(square.axes), *entry])
        if node.op == WHOLE:
            return called(self._template(node.attr), self.code(node.args[0]))
        if node.operation.rank:
            return Code(f"np.{node.operation.numpy}".format(self.code(node.args[0]).text))
        return super().render(node)

    def read(self, node: Node) -> Code:
        return self._indexed(Code(self.names[node.attr.name]), full_shape(node.attr), node.args)

    def _indexed(self, array: Code, shape: Sequence[Node], indices: Sequence[Node]) -> Code:
        """Slices where they will do, and arrays of indices otherwise."""
        axes = in_order(frozenset().union(*(index.axes for index in indices)))
        runs = [_run(index) for index in indices]
        own = [run[0] for run in runs if run]
        plain = all(run or not index.axes for run, index in zip(runs, indices, strict=True))
        if not plain or len(own) > len(axes):
            return Code(f"{array.within(ATOM)}[{self._fancy(indices, axes)}]")
        parts = [
            self._slice(run[1], extent(run[0]), length) if run else self.whole(index).text
            for run, index, length in zip(runs, indices, shape, strict=True)
        ]
        return _arranged(_subscripted(array, parts), own, axes)

    def _fancy(self, indices: Sequence[Node], axes: Axes) -> str:
        return ", ".join(_arranged(self.whole(i), in_order(i.axes), axes).text for i in indices)

    def _slice(self, start: Node, count: Node, length: Node) -> str:
        stop = tidy_index(start + count)
        first = "" if start is ZERO else self.whole(start).text
        return f"{first}:{'' if stop is length else self.whole(stop).text}"

    def _spread(self, node: Node, axes: Axes) -> Code:
        """A node with a full-length dimension for each of the axes."""
        code = _arranged(self.real(node), in_order(node.axes), axes)
        if node.axes == frozenset(axes):
            return code
        return called("np.broadcast_to", code, Code(shape_text(self, tuple(map(extent, axes)))))

    def _reduction(self, node: Node) -> Code:
        (body,), (index,) = node.args, node.attr
        if body.op == FACTORS:
            return self._contraction(body.args, index, in_order(node.axes))
        along = [Code(f"axis={in_order(body.axes).index(index)}")] * bool(node.axes)
        return called(f"np.{node.operation.numpy}", self.real(body), *along)

    def _contraction(self, factors: Sequence[Node], index: Node, kept: Axes) -> Code:
        matrices = all(index in factor.axes and len(factor.axes) <= 2 for factor in factors)
        if len(factors) == 2 and matrices and factors[0].axes & factors[1].axes == {index}:
            a, b = sorted(factors, key=lambda factor: not factor.axes.intersection(kept[:1]))
            left = self._spread(a, [*(a.axes - {index}), index])
            return infix(left, "@", self._spread(b, [index, *(b.axes - {index})]), PRODUCT)
        letters = dict(zip(in_order([*kept, index]), string.ascii_lowercase[8:], strict=False))
        words = ["".join(letters[axis] for axis in in_order(f.axes)) for f in factors]
        subscripts = Code(f'"{",".join(words)}->{"".join(letters[axis] for axis in kept)}"')
        options = [Code("optimize=True")] * (len(factors) > 2)
        return called("np.einsum", subscripts, *map(self.real, factors), *options)

    def add(self, routine: Routine, term: Term) -> None:
        """Add a term to the result: to a block of it, or entry by entry."""
        blocks = [_block(*pair) for pair in zip(routine.layouts, term.places, strict=True)]
        axes = [axis for block in blocks if block for axis in block[1]]
        if None in blocks or len(set(axes)) < len(axes):
            indices, axes = routine.indices(term), list(in_order(term.axes))
            where = self._fancy(indices, axes)
            value = _arranged(self.real(term.value), in_order(term.value.axes), axes)
            where = f"({where})" if len(indices) > 1 else where
            self.lines.append(f"np.add.at(out, {where}, {value.text})")
        else:
            self._add_block(routine, [block for block in blocks if block], term.value)

    def _add_block(self, routine: Routine, blocks: list[tuple[Node, Axes]], node: Node) -> None:
        axes = [axis for _, own in blocks for axis in own]
        counts = [Layout([tuple(map(extent, own))]).size for _, own in blocks]
        if all(len(own) <= 1 for _, own in blocks):
            value = _arranged(self.real(node), in_order(node.axes), axes)
        else:
            shape = tuple(count for count, (_, own) in zip(counts, blocks, strict=True) if own)
            method = f"reshape({shape_text(self, shape)})" if len(shape) > 1 else "ravel()"
            value = Code(f"{self._spread(node, axes).within(ATOM)}.{method}")
        parts = [
            self._slice(start, count, length) if own else self.whole(start).text
            for (start, own), count, length in zip(blocks, counts, routine.shape, strict=True)
        ]
        sign, value = ("-=", value.positive) if value.positive else ("+=", value)
        self.lines.append(f"{_subscripted(Code('out'), parts).text} {sign} {value.text}")


class NumpyFile(PythonFile):
    """A module of functions on whole arrays."""

    language = "NumPy"
    decorator = ""

    def printer(self) -> NumpyPrinter:
        return NumpyPrinter(self)

    def imports(self, used: set[str]) -> list[str]:
        return ["import numpy as np", *["from scipy import special"] * ("special" in used)]

    def as_number(self, name: str) -> str:
        return f"np.float64(float({name}))"

    def native(self, operation: Operation) -> str:
        if "." in operation.numpy:  # SciPy is needed only for what has no formula
            return "" if operation.formula else operation.numpy
        return operation.numpy and f"np.{operation.numpy}"

    @staticmethod
    def lowered(roots: Sequence[Node]) -> list[Node]:
        for node in (n for n in topological(roots) if n.operation.iterates or n.op == "linked"):
            raise SymgdError(
                f"{describe(node)} needs loops, which a NumPy file does not have. Ask for the "
                "language 'c' or 'numba'."
            )
        return rewrite(PythonFile.lowered(roots), as_arrays)

    def function(self, name: str, arguments: list[str], body: list[str], summary: str = "") -> str:
        # Both sides of a branch are computed, and the untaken one may overflow or divide by 0.
        quiet = '@np.errstate(all="ignore")\n' * (not name.startswith("_") or name == "_checked")
        return quiet + super().function(name, arguments, body, summary)

    def statements(self, routine: Routine) -> list[str]:
        printer = self.printer()
        summands = [_summed(term) for term in routine.summands]
        values = self.lowered([term.value for term in summands])
        summands = [Term(t.places, value) for t, value in zip(summands, values, strict=True)]
        indices = [index for t in summands for place in t.places for index in place.indices]
        printer.begin([*(term.value for term in summands), *indices])
        if not routine.shape:
            printer.lines.append(f"return float({printer.real(summands[0].value).text})")
            return printer.lines
        shape = routine.shape
        lengths = printer.whole(shape[0]).text if len(shape) == 1 else shape_text(printer, shape)
        for term in summands:
            if term.value is not ZERO:
                printer.add(routine, term)
        return [f"out = np.zeros({lengths})", *printer.lines, "return out"]


def _summed(term: Term) -> Term:
    """The term, summed over the axes that its places lack."""
    placed = frozenset().union(*(place.axes for place in term.places))
    return Term(term.places, sum_over(term.value, *in_order(term.value.axes - placed)))


def _run(index: Node) -> tuple[Node, Node] | None:
    """An index that counts up by one, as its axis and its start."""
    if len(index.axes) != 1:
        return None
    (axis,), weights = index.axes, terms(index)
    if weights.pop(axis, 0) != 1 or any(term.axes for term in weights):
        return None
    return axis, from_terms(weights)


def _block(layout: Layout, place: Place) -> tuple[Node, Axes] | None:
    """A place that is one entry or a run of neighbours, as its start and its axes."""
    position = layout.position(place)
    if not position.axes:
        return position, ()
    if run := _run(position):
        return run[1], run[:1]
    is_whole = all(index.op == "axis" for index in place.indices)
    if is_whole and tuple(map(extent, place.indices)) == layout.shapes[place.block]:
        return layout.starts[place.block], place.indices
    return None


def _subscripted(array: Code, parts: list[str]) -> Code:
    while parts and parts[-1] == ":":
        parts = parts[:-1]
    return Code(f"{array.within(ATOM)}[{', '.join(parts)}]", ATOM, array.kind) if parts else array


def _arranged(code: Code, own: Axes, axes: Axes) -> Code:
    """An array whose dimensions are `own`, ready to broadcast over `axes`."""
    if code.positive and own:
        return negated(_arranged(code.positive, own, axes))
    order = [own.index(axis) for axis in axes if axis in own]
    if order == [1, 0] and code.strength == ATOM and code.text.endswith(".T"):
        code = code._replace(text=code.text.removesuffix(".T"))
    elif order != sorted(order):
        method = "T" if len(order) == 2 else f"transpose({', '.join(map(str, order))})"
        code = Code(f"{code.within(ATOM)}.{method}", ATOM, code.kind)
    parts = [":" if axis in own else "None" for axis in axes]
    return _subscripted(code, parts[parts.index(":") :]) if own else code
