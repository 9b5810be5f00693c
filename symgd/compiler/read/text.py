"""Syntax to graph. Text does not pass through SymPy, so it suffers none of its rewriting."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import cached_property, lru_cache, partial, reduce

from symgd import limits
from symgd.compiler.graph import build
from symgd.compiler.graph.build import FALSE, PI, TRUE, as_condition, as_number, call, select
from symgd.compiler.graph.node import HALF, Node, add, const, div, mul
from symgd.compiler.read.array_functions import (
    REDUCTIONS,
    array_functions,
    of_arrays,
    over_indices,
)
from symgd.compiler.read.comprehensions import Comprehension, Loop, loop_over
from symgd.compiler.read.effects import drawn
from symgd.compiler.read.functions import RELATIONS, apply_function, function_names, raise_to
from symgd.compiler.read.indexing import Index, Span, indexed
from symgd.compiler.read.inline import defined_names
from symgd.compiler.read.scope import Scope
from symgd.compiler.read.syntax import Program, Syntax
from symgd.compiler.read.tensor import ShapeError, Tensor, Tensors, whole
from symgd.compiler.read.text_rows import NAMES, RowReader, sees_rows
from symgd.compiler.read.variables import IMPLICIT, bound, implicit, variable_named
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
_MATRIX_PRODUCT = "Write a matrix product with @, as in x.T @ A @ x"
_LAZY = ("list", "comprehension", "slice", "omitted", "new axis", "keyword")  # read by their users


@lru_cache(maxsize=256)
def _number(text: str) -> Node:
    if text[-1] in "jJ":
        return call("imaginary", _number(text[:-1]))
    digits, _, exponent = text.lower().replace("_", "").partition("e")
    if len(digits) > 4000 or len(exponent.lstrip("+-0")) > 4:
        raise SymgdError("has more than the 4,000 digits, or 4 in its exponent, that a number may")
    fits = 1e-300 < float(text) < math.inf and not (digits.isdigit() and not exponent)
    return const(float(text) if fits else Fraction(f"{digits}e{int(exponent or 0)}"))


class TextReader:
    """Lowers one parsed text, given the number of axes of each name that is an array.

    A piece of each `kind` is lowered by the method of that name, such as `_call` for "call".
    """

    def __init__(self, program: Program, scope: Scope, ranks: Mapping[str, int]) -> None:
        self.program, self.scope, self.ranks = program, scope, ranks
        self.arrays = Tensors(scope)
        self.steps: dict[str, Tensor] = {}
        self.done: dict[Syntax, Tensor] = {}
        self.rows: set[Syntax] = set()  # transposes that change nothing, and their multiples
        self.functions, self.array_functions = set(function_names()), array_functions()
        self.loops: dict[Syntax, Loop] = {}
        self.across = RowReader(self)
        self.effects: dict[str, Tensor] = {}

    def read(self) -> list[Tensor] | Tensor:
        """The result: a list where the text ends in one."""
        result = self.program.pieces[-1]
        waiting = self.across.waiting
        for piece in (*(each for each in self.program.pieces if each not in waiting), *waiting):
            if piece.kind not in _LAZY and piece not in self.across.unread:
                self._lower(piece, getattr(self, f"_{piece.kind}"))
        for piece in self.across.open:
            self._lower(piece, self.across.close)
        if result.kind == "list":
            return [self._value(child) for child in result.children]
        return self._value(result)

    def _lower(self, piece: Syntax, rule: Callable[[Syntax], Tensor]) -> None:
        try:
            value = self.done[piece] = rule(piece)
            if max(value.rank, len(value.node.axes)) > limits.AXES:
                raise SymgdError(f"there are more than {limits.AXES} axes, which is the limit.")
        except ShapeError as error:
            raise ShapeError(
                f"{self.program.quote(piece)} {error}. Declare an array with its shape, as in "
                "'w[n]' or 'W[k,p]': among the parameters, or as a step of its own."
            ) from None
        except SymgdError as error:
            raise SymgdError(f"In {self.program.quote(piece)}: {error}") from None

    def _value(self, piece: Syntax, depth: int = 0) -> Tensor:
        """A list is lowered only when used as an array, as Piecewise's pairs are not."""
        if piece in self.done:
            return self.done[piece]
        if piece.kind == "list" and depth < limits.AXES:
            items = [self._value(child, depth + 1) for child in piece.children]
            items = [self.arrays.elementwise(as_number, item) for item in items]
            return self.done.setdefault(piece, self.arrays.stack(items))
        if piece.kind == "comprehension" and depth < limits.AXES:
            return self.done.setdefault(piece, self._comprehension(piece, depth + 1).array())
        raise SymgdError(f"{self.program.quote(piece)} is not a number, vector or matrix.")

    def _comprehension(self, piece: Syntax, depth: int = 0) -> Comprehension:
        *clauses, term = piece.children
        loops: list[Loop] = []
        for clause in clauses:
            if clause in self.loops:
                loops.append(self.loops[clause])
            else:
                loops[-1] = loops[-1].only_if(as_condition(self._scalar(clause)))
        return Comprehension(self.arrays, loops, self._value(term, depth))

    def _scalar(self, piece: Syntax) -> Node:
        if (value := self._value(piece)).rank:
            raise ShapeError(f"needs one number for {self.program.quote(piece)}")
        return value.node

    def _range(self, piece: Syntax) -> Tensor:
        return Tensor(self._loop(piece, [as_number(self._scalar(end)) for end in piece.children]))

    def _each(self, piece: Syntax) -> Tensor:
        if not (array := self._value(piece.children[0])).rank:
            raise ShapeError("needs an array or a range")
        return self.arrays.part(array, [self._loop(piece, array.shape[:1])])

    def _loop(self, piece: Syntax, ends: Sequence[Node]) -> Node:
        self.loops[piece] = loop_over(self.scope, f"{piece.text}#text{len(self.loops)}", ends)
        return self.loops[piece].value

    @cached_property
    def _equations(self) -> Callable[[Syntax], Tensor]:
        from symgd.compiler.read.text_equations import piece_reader

        return piece_reader(self.arrays, self._value)

    def _of_equations(self, piece: Syntax) -> Tensor:
        return self._equations(piece)

    _rate = _initial = _jump = _system = _time = _at = _of_equations

    def _bound(self, piece: Syntax) -> Tensor:
        return self._value(piece.children[0])

    def _variable(self, piece: Syntax) -> Tensor:
        return Tensor(variable_named(self.scope, piece.text))

    def _through(self, piece: Syntax) -> Tensor:
        step, *variables = map(self._value, piece.children)
        node = reduce(partial(bound, self.scope), (each.node for each in variables), step.node)
        return replace(step, node=node)

    def _infinity(self, piece: Syntax) -> Tensor:
        return Tensor(const(math.inf))

    def _map(self, function: Callable[..., Node], pieces: list[Syntax]) -> Tensor:
        return self.arrays.elementwise(function, *map(self._value, pieces))

    def _number(self, piece: Syntax) -> Tensor:
        return Tensor(_number(piece.text))

    def _truth(self, piece: Syntax) -> Tensor:
        return Tensor(TRUE if piece.text == "True" else FALSE)

    def _name(self, piece: Syntax) -> Tensor:
        return self.steps[piece.text] if piece.text in self.steps else self._symbol(piece)

    def _symbol(self, piece: Syntax) -> Tensor:
        name = piece.text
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

    def _effect(self, piece: Syntax) -> Tensor:
        mean, spread = map(self._value, piece.children)
        declared = self.program.effects[piece]
        self.effects |= drawn(declared, piece.text == "[", mean, spread, self.arrays)
        return mean

    def _drawn(self, piece: Syntax) -> Tensor:
        return self.effects[piece.text]

    def _prefix(self, piece: Syntax) -> Tensor:
        if piece.children[0] in self.rows:
            self.rows.add(piece)
        if piece.text in ("not", "~"):
            return self._map(lambda x: build.negate(as_condition(x)), piece.children)
        return self._map(lambda x: as_number(x) * (-1 if piece.text == "-" else 1), piece.children)

    def _operator(self, piece: Syntax, sign: str = "") -> Tensor:
        sign = sign or piece.text
        if len(piece.children) != 2:
            raise SymgdError(f"{piece.text} takes two operands.")
        if sign == "@":
            return self.arrays.matmul(*map(self._numbers, piece.children))
        if sign == "*":
            self._refuse_a_row_times(piece)
        if sign in _LOGIC:
            return self._map(lambda *x: _LOGIC[sign](*map(as_condition, x)), piece.children)
        return self._map(lambda *x: _ARITHMETIC[sign](*map(as_number, x)), piece.children)

    _compare = _operator

    def _refuse_a_row_times(self, product: Syntax) -> None:
        """`.T` does nothing to a number or a vector, so a matrix product must have been meant."""
        left, right = product.children
        if left in self.rows and self._value(left).rank <= self._value(right).rank:
            raise ShapeError(f"multiplies entry by entry. {_MATRIX_PRODUCT}")
        if left in self.rows or (right in self.rows and not self._value(left).rank):
            self.rows.add(product)

    def _numbers(self, piece: Syntax) -> Tensor:
        return self._map(as_number, [piece])

    def _if(self, piece: Syntax) -> Tensor:
        return self._map(_branch, piece.children)

    def _transpose(self, piece: Syntax) -> Tensor:
        array = self._value(piece.children[0])
        if not array.rank and piece.children[0].kind == "name":
            raise ShapeError(f"transposes what is otherwise a number. {_MATRIX_PRODUCT}")
        if array.rank < 2:
            self.rows.add(piece)
        return array.transposed()

    def _index(self, piece: Syntax) -> Tensor:
        array, *indices = piece.children
        return indexed(self.arrays, self._value(array), list(map(self._one_index, indices)))

    def _one_index(self, piece: Syntax) -> Index:
        if piece.kind != "slice":
            return None if piece.kind == "new axis" else self._numbers(piece)
        ends = piece.children
        return Span(*(None if e.kind == "omitted" else as_number(self._scalar(e)) for e in ends))

    def _call(self, piece: Syntax) -> Tensor:
        if sees_rows(piece):
            return self.across.call(piece)
        name, operands = piece.text, [each for each in piece.children if each.kind != "keyword"]
        if name in IMPLICIT:
            body, variable, *ends = operands
            return self._map(partial(implicit, name, self._scalar(variable)), [body, *ends])
        is_extreme = name in ("max", "min", "Max", "Min")
        of_several = len(operands) > 1 and (is_extreme or name == "logsumexp")
        if (is_extreme or name in self.array_functions) and not of_several:
            return self._of_arrays(name.lower() if is_extreme else name, piece, operands)
        others = (*_RELATIONS, *_CONNECTIVES, "dot", "Piecewise", "where", "logsumexp")
        if name not in others and name not in self.functions:
            known = [*sorted(function_names()), *array_functions(), *defined_names(), *others]
            known += [*NAMES, *IMPLICIT]
            raise SymgdError(
                f"the function {name!r} is not supported.{suggestion(name, known)} The manual's "
                f"calculus page lists the functions. Define your own in an earlier step, as in "
                f"'{name}(u) = ...'; and write a product with *."
            )
        self._keywords(piece)
        if name in _RELATIONS or name in _CONNECTIVES or name == "dot":
            return self._operator(piece, {**_RELATIONS, **_CONNECTIVES, "dot": "@"}[name])
        if name == "Piecewise":
            return self._piecewise(operands)
        if name == "where":
            if len(operands) != 3:
                raise SymgdError("where takes (condition, if true, if false).")
            return self._if(piece)
        return self._map(
            _logsumexp if name == "logsumexp" else partial(apply_function, name), operands
        )

    def _keywords(self, call: Syntax, *allowed: str) -> dict[str, Syntax]:
        """The operands of a call that are given by name."""
        found: dict[str, Syntax] = {}
        for keyword in (each for each in call.children if each.kind == "keyword"):
            if keyword.text in found:
                raise SymgdError(f"{keyword.text}= is given twice.")
            if keyword.text not in allowed:
                hint = suggestion(keyword.text, allowed)
                raise SymgdError(f"{call.text} takes no {keyword.text}= here.{hint}")
            found[keyword.text] = keyword.children[0]
        return found

    def _of_arrays(self, name: str, call: Syntax, operands: list[Syntax]) -> Tensor:
        axis = self._keywords(call, *["axis"] * (name in (*REDUCTIONS, "softmax"))).get("axis")
        if axis is None and name in REDUCTIONS and [e.kind for e in operands] == ["comprehension"]:
            over = self._comprehension(operands[0])
            return over_indices(name, over, all_entries=operands[0].text == "[")
        places = axis and (axis.children if axis.kind == "list" else [axis])
        along = [self._scalar(place) for place in places] if places else None
        return of_arrays(self.arrays, name, list(map(self._numbers, operands)), along)

    def _piecewise(self, pairs: list[Syntax]) -> Tensor:
        result = Tensor(const(math.nan))
        for pair in reversed(pairs):
            if pair.kind != "list" or len(pair.children) != 2:
                raise SymgdError("Piecewise takes pairs: (value, condition).")
            result = self.arrays.elementwise(
                _branch, *map(self._value, pair.children[::-1]), result
            )
        return result


def _branch(condition: Node, if_true: Node, if_false: Node) -> Node:
    return select(as_condition(condition), as_number(if_true), as_number(if_false))


def _logsumexp(*scores: Node) -> Node:
    return call("log", build.add_all(call("exp", as_number(score)) for score in scores))
