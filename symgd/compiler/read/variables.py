"""Read `integral(expr, u, lo, hi)` and `find_root(expr, u, lo, hi)`.

In `expr`, and in the steps that it names, `u` is the variable. Elsewhere it is any other name.
"""

from collections.abc import Iterator
from dataclasses import replace as changed

from symgd import limits
from symgd.compiler.graph.build import as_number, call, load
from symgd.compiler.graph.describe import describe
from symgd.compiler.graph.families.implicit import Implicit
from symgd.compiler.graph.indices import indexed_lengths
from symgd.compiler.graph.node import Node
from symgd.compiler.graph.variables import Continuum, holds_variable, is_continuous, new_variable
from symgd.compiler.graph.walk import replace, topological
from symgd.compiler.read.scope import Scope
from symgd.compiler.read.syntax import Program, Syntax
from symgd.errors import SymgdError

IMPLICIT = ("integral", "find_root")
_INFINITY = ("inf", "oo")


def with_variables(program: Program) -> Program:
    """The program, with each variable a piece of its own, and its uses bound to that."""
    steps = {step.name for step in program.steps}
    calls = [p for p in program.pieces if p.kind == "call" and p.text in {*IMPLICIT} - steps]
    before: dict[Syntax, list[Syntax]] = {}
    for piece in calls:
        kinds = [child.kind for child in piece.children]
        if len(kinds) != 4 or "keyword" in kinds or kinds[1] not in ("name", "bound"):
            raise SymgdError(
                f"In {program.quote(piece)}: {piece.text} takes (expression, variable, lower "
                f"limit, upper limit), as in {piece.text}(u - a, u, 0, 1)."
            )
        _bind(piece, steps, before)
    first = [piece.children[1] for piece in calls]
    later = (new for old in program.pieces for new in (*before.get(old, ()), old))
    pieces = [*first, *(piece for piece in later if piece.kind != "variable")]
    return changed(program, pieces=pieces) if calls else program


def _bind(piece: Syntax, steps: set[str], before: dict[Syntax, list[Syntax]]) -> None:
    """A step's name becomes a "through" piece, whose first child is added to `before`."""
    body, variable, *ends = piece.children
    if (name := variable.text) == "pi":
        raise SymgdError(f"pi is reserved. Give the variable of {piece.text} another name.")
    variable.kind, variable.text, variable.children = "variable", f"{name}#{variable.start}", []
    parts = list(_parts(body))
    inside = set(parts)
    for part in parts:
        is_free = part.kind == "name" or (part.kind == "bound" and part.children[0] not in inside)
        if is_free and part.text == name:
            part.kind, part.children = "bound", [variable]
        elif part.kind == "name" and part.text in steps:
            before[part] = [changed(part)]
            part.kind, part.children = "through", [*before[part], variable]
        elif part.kind == "through":
            part.children.append(variable)
    for part in (part for end in ends for part in _parts(end)):
        if part.kind == "name" and part.text in {*_INFINITY} - steps:
            part.kind = "infinity"


def _parts(root: Syntax) -> Iterator[Syntax]:
    stack, seen = [root], {root}
    while stack:
        yield (piece := stack.pop())
        if piece.kind not in ("bound", "through"):
            stack += [child for child in piece.children if child not in seen]
            seen.update(piece.children)


def variable_named(scope: Scope, label: str) -> Node:
    """The variable with a label, which is its name, "#" and something unique."""
    return new_variable(Continuum(label.rpartition("#")[0], label, scope.accuracy))


def bound(scope: Scope, node: Node, variable: Node) -> Node:
    """A node, with a variable in place of the symbol that has its name."""
    name = variable.args[0].attr[0].attr.variable
    if name not in scope.arrays or scope.arrays[name].shape:
        return node
    scope.variables.add(name)
    return replace([node], {load(scope.arrays[name]): variable})[0]


def implicit(op: str, variable: Node, body: Node, lo: Node, hi: Node) -> Node:
    """An integral or a root."""
    (index,), body = variable.args, as_number(body)
    if op == "find_root" and index not in body.axes:
        raise SymgdError(f"{describe(body)} does not depend on {describe(variable)}.")
    parts = topological([body], lambda part: not holds_variable(part))
    for part in filter(holds_variable, parts):
        if any(index in place.axes for place, _ in indexed_lengths(part)):
            raise SymgdError(
                f"{describe(part)} is indexed by the variable. Use interp, or a sum of {op}s."
            )
        if isinstance(part.operation, Implicit):
            _check_depth(part)
    operands = body, as_number(lo), as_number(hi)
    return call(op, *operands, index)


def _check_depth(inner: Node) -> None:
    if sum(map(is_continuous, inner.args[0].axes)) > limits.NESTED_VARIABLES:
        raise SymgdError(
            f"integrals and roots nest more than {limits.NESTED_VARIABLES} deep, which is the "
            "limit. Each one multiplies the work by a hundred or so."
        )
