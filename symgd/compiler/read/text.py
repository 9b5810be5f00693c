"""Syntax to graph. Text does not pass through SymPy, so it suffers none of its rewriting."""

import math
from collections.abc import Callable, Mapping
from fractions import Fraction
from functools import partial

from symgd.compiler.graph import build
from symgd.compiler.graph.build import FALSE, PI, TRUE, as_condition, as_number, call, select
from symgd.compiler.graph.node import HALF, ZERO, Node, add, const, div, mul
from symgd.compiler.graph.operations import CALLED
from symgd.compiler.read.functions import RELATIONS, apply_function, function_names, raise_to
from symgd.compiler.read.parser import Program, Syntax
from symgd.compiler.read.scope import Scope
from symgd.compiler.read.tensor import ShapeError, Tensor, Tensors, tabulate, whole
from symgd.errors import SymgdError, suggestion

_ARITHMETIC: dict[str, Callable[..., Node]] = {
    "+": add,
    "-": lambda a, b: a - b,
    "*": mul,
    "/": div,
    "**": raise_to,
    "^": raise_to,
    "%": partial(call, "mod"),
    "//": lambda a, b: call("floor", (a - call("mod", a, b)) / b + HALF),
    **RELATIONS,
}
_LOGIC = {"and": build.both, "&": build.both, "or": build.either, "|": build.either}
_RELATIONS = {"Eq": "==", "Ne": "!=", "Lt": "<", "Le": "<=", "Gt": ">", "Ge": ">="}
_CONNECTIVES = {"And": "and", "Or": "or"}
# Functions of one array that are formulas in those of the table, with the least rank of each.
_OF_ARRAYS = {
    **dict.fromkeys(("norm1", "norm", "mean", "logsumexp", "softmax", "diag", "len"), 1),
    **dict.fromkeys(("trace", "Trace", "logdet"), 2),
}


def array_functions() -> dict[str, int]:
    """The least rank that each function of one array takes, by its name."""
    return _OF_ARRAYS | {name: entry.rank for name, entry in CALLED.items() if entry.rank}


def _number(text: str) -> Node:
    digits, _, exponent = text.lower().replace("_", "").partition("e")
    if len(digits) > 4000 or len(exponent.lstrip("+-0")) > 4:
        raise SymgdError("has more than the 4,000 digits, or 4 in its exponent, that a number may")
    fits = 1e-300 < float(text) < math.inf and not (digits.isdigit() and not exponent)
    return const(float(text) if fits else Fraction(f"{digits}e{int(exponent or 0)}"))


class TextReader:
    """Lowers one parsed text, given the number of axes of each name that is an array."""

    def __init__(self, program: Program, scope: Scope, ranks: Mapping[str, int]) -> None:
        self.program, self.scope, self.ranks = program, scope, ranks
        self.arrays = Tensors(scope)
        self.steps: dict[str, Tensor] = {}
        self.done: dict[Syntax, Tensor] = {}

    def read(self) -> list[Tensor] | Tensor:
        """The result: a list where the text ends in one."""
        result = self.program.pieces[-1]
        for piece in self.program.pieces:
            if piece.kind not in ("list", "slice", "omitted"):
                self._lower(piece)
        if result.kind == "list":
            return [self._value(child) for child in result.children]
        return self._value(result)

    def _lower(self, piece: Syntax) -> None:
        try:
            self.done[piece] = getattr(self, f"_{piece.kind}")(piece)
        except ShapeError as error:
            raise ShapeError(
                f"{self.program.quote(piece)} {error}. Declare an array parameter with its "
                "shape, as in 'w[n]' or 'W[k,p]'."
            ) from None
        except SymgdError as error:
            raise SymgdError(f"In {self.program.quote(piece)}: {error}") from None

    def _value(self, piece: Syntax, depth: int = 0) -> Tensor:
        """A list is lowered only when used as an array, as Piecewise's pairs are not."""
        if piece.kind == "list" and depth < 2:
            return self.arrays.stack([self._value(child, depth + 1) for child in piece.children])
        if piece not in self.done:
            raise SymgdError(f"{self.program.quote(piece)} is not a number, vector or matrix.")
        return self.done[piece]

    def _map(self, function: Callable[..., Node], pieces: list[Syntax]) -> Tensor:
        return self.arrays.elementwise(function, *map(self._value, pieces))

    def _number(self, piece: Syntax) -> Tensor:
        return Tensor(_number(piece.text))

    def _truth(self, piece: Syntax) -> Tensor:
        return Tensor(TRUE if piece.text == "True" else FALSE)

    def _name(self, piece: Syntax) -> Tensor:
        name = piece.text
        if name in self.steps:
            return self.steps[name]
        if name == "pi":
            return Tensor(PI)
        if name in self.scope.arrays and self.scope.arrays[name].shape:
            return whole(self.scope.arrays[name])
        if name not in self.scope.arrays and self.ranks.get(name):
            return whole(self.scope.array(name, self.scope.open_shape(name, self.ranks[name])))
        return Tensor(self.scope.scalar(name))

    def _step(self, piece: Syntax) -> Tensor:
        if piece.text == "pi":
            raise SymgdError("pi is reserved. Give the step another name.")
        self.steps[piece.text] = self._value(piece.children[0])
        return self.steps[piece.text]

    def _prefix(self, piece: Syntax) -> Tensor:
        if piece.text in ("not", "~"):
            return self._map(lambda x: build.negate(as_condition(x)), piece.children)
        return self._map(lambda x: as_number(x) * (-1 if piece.text == "-" else 1), piece.children)

    def _operator(self, piece: Syntax, sign: str = "") -> Tensor:
        sign = sign or piece.text
        if len(piece.children) != 2:
            raise SymgdError(f"{piece.text} takes two operands.")
        if sign == "@":
            return self.arrays.matmul(*map(self._numbers, piece.children))
        if sign in _LOGIC:
            return self._map(lambda *x: _LOGIC[sign](*map(as_condition, x)), piece.children)
        return self._map(lambda *x: _ARITHMETIC[sign](*map(as_number, x)), piece.children)

    _compare = _operator

    def _numbers(self, piece: Syntax) -> Tensor:
        return self._map(as_number, [piece])

    def _if(self, piece: Syntax) -> Tensor:
        return self._map(_branch, piece.children)

    def _transpose(self, piece: Syntax) -> Tensor:
        return self._value(piece.children[0]).transposed()

    def _index(self, piece: Syntax) -> Tensor:
        array, indices = self._value(piece.children[0]), piece.children[1:]
        if len(indices) > array.rank:
            raise ShapeError(f"has {len(indices)} indices for {array.rank} axes")
        if len(indices) == 1 and indices[0].kind != "slice" and self._value(indices[0]).rank:
            if array.rank != 1:
                raise ShapeError("indexes a matrix by an array")
            return self._map(lambda at: self.arrays.entry(array, as_number(at)), indices)
        spans = [self._span(*pair) for pair in zip(indices, array.shape, strict=False)]
        return self.arrays.part(array, spans)

    def _span(self, piece: Syntax, length: Node) -> Node | tuple[Node, Node]:
        if piece.kind != "slice":
            return self._position(piece, length)
        start, stop = (
            default if end.kind == "omitted" else self.scope.length(self._position(end, length))
            for end, default in zip(piece.children, (ZERO, length), strict=True)
        )
        return start, stop

    def _position(self, piece: Syntax, length: Node) -> Node:
        index = self._numbers(piece)
        if index.rank:
            raise ShapeError("has an array among several indices")
        from_end = index.node.op == "const" and index.node.attr < 0
        return length + index.node if from_end else index.node

    def _call(self, piece: Syntax) -> Tensor:
        name, operands = piece.text, piece.children
        if name in _RELATIONS or name in _CONNECTIVES or name == "dot":
            return self._operator(piece, {**_RELATIONS, **_CONNECTIVES, "dot": "@"}[name])
        if name == "Piecewise":
            return self._piecewise(operands)
        if name == "where" and len(operands) == 3:
            return self._if(piece)
        if name == "logsumexp" and len(operands) > 1:
            return self._map(_logsumexp, operands)
        if name in ("max", "min", "Max", "Min") and len(operands) == 1:
            return self._extreme(self._numbers(operands[0]), 1 if name.lower() == "max" else -1)
        if name in array_functions():
            if len(operands) != 1:
                raise SymgdError(f"{name} takes one array.")
            return self._of_array(name, self._numbers(operands[0]))
        if name not in function_names():
            known = [*sorted(function_names()), *array_functions(), "dot", "Piecewise"]
            raise SymgdError(
                f"the function {name!r} is not supported.{suggestion(name, known)} "
                "The manual's calculus page lists the functions; write a product with *."
            )
        return self._map(partial(apply_function, name), operands)

    def _piecewise(self, pairs: list[Syntax]) -> Tensor:
        result = Tensor(const(math.nan))
        for pair in reversed(pairs):
            if pair.kind != "list" or len(pair.children) != 2:
                raise SymgdError("Piecewise takes pairs: (value, condition).")
            result = self.arrays.elementwise(
                _branch, *map(self._value, pair.children[::-1]), result
            )
        return result

    def _extreme(self, array: Tensor, sign: int) -> Tensor:
        greatest = self.arrays.reduce("maximum", Tensor(sign * array.node, array.axes))
        return Tensor(sign * greatest.node)

    def _of_array(self, name: str, array: Tensor) -> Tensor:
        arrays, entry = self.arrays, array.node

        def total(node: Node) -> Node:
            return arrays.reduce("sum", Tensor(node, array.axes)).node

        def softmax(*at: Node) -> Node:
            return call("exp", arrays.entry(array, *at)) / total(call("exp", entry))

        match name:
            case "mean":
                return Tensor(total(entry) / total(const(1)))
            case "len":
                return Tensor(array.shape[0] if array.rank else total(entry))
            case "norm1":
                return Tensor(total(call("abs", entry)))
            case "norm":
                return Tensor(total(entry**2) ** HALF)
            case "logsumexp":
                return Tensor(call("log", total(call("exp", entry))))
            case "softmax":
                return tabulate(array.shape, softmax)
            case "trace" | "Trace":
                return arrays.trace(array)
            case "logdet":
                return Tensor(call("log", arrays.of_square("det", array).node))
            case "diag":
                return arrays.diagonal_matrix(array) if array.rank == 1 else arrays.diagonal(array)
        result: Tensor = CALLED[name].of_array(arrays, array)
        return result


def _branch(condition: Node, if_true: Node, if_false: Node) -> Node:
    return select(as_condition(condition), as_number(if_true), as_number(if_false))


def _logsumexp(*scores: Node) -> Node:
    return call("log", build.add_all(call("exp", as_number(score)) for score in scores))
