"""Make each complex number a pair of reals, so that no later stage meets one."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from symgd.compiler.graph.algebra import factors, from_factors
from symgd.compiler.graph.build import (
    axes_for,
    call,
    extent,
    indicator,
    le,
    load,
    matrix,
    select,
    with_args,
)
from symgd.compiler.graph.describe import describe
from symgd.compiler.graph.faddeeva import Pair
from symgd.compiler.graph.node import ZERO, Array, Node, is_integer
from symgd.compiler.graph.operations import Operation, register
from symgd.compiler.graph.walk import substitute, topological
from symgd.compiler.read.complex_rules import RULES, argument, modulus, polar, squared_modulus
from symgd.errors import SymgdError

if TYPE_CHECKING:
    from symgd.compiler.read.formula import Formula

# What the readers leave for this stage, with what each is of a real number.
_OF_REALS = {
    "re": lambda x: x,
    "im": lambda x: ZERO,
    "conjugate": lambda x: x,
    "squared_modulus": lambda x: x**2,
    "arg": lambda x: argument((x, ZERO)),
}
_LINEAR = ("sum", "select", "when")  # each part of their value comes from that part of the operands


class _Imaginary(Operation):
    """Its operand times i. A factor of 0 stays, so that sqrt(x + 0j) is complex."""

    def text(self, node: Node, depth: int, context: int) -> str:
        return f"{describe(node.args[0])}j"


register(
    _Imaginary("imaginary"),
    *(Operation(n, formula=f, of_complex=True) for n, f in _OF_REALS.items()),
)


def part_names(name: str) -> tuple[str, str]:
    """What the two real arrays of a complex one are called."""
    return f"re({name})", f"im({name})"


def _part_arrays(array: Array) -> list[Array]:
    return [replace(array, name=name) for name in part_names(array.name)]


def holds_complex(nodes: Iterable[Node]) -> bool:
    """Whether any of the nodes is for this stage."""
    return any(node.op in _OF_REALS or node.op == "imaginary" for node in nodes)


def in_real_parts(formula: "Formula", names: Collection[str], kind: str) -> "Formula":
    """The formula in real numbers alone, given the names of the data that is complex."""
    split = Splitter(names)
    parts = [split.parts(output.node) for output in formula.outputs]
    pairs = [[replace(t, node=n) for n in p] for t, p in zip(formula.outputs, parts, strict=True)]
    responses = formula.demands.responses
    is_complex = any(imaginary is not ZERO for _, imaginary in parts)
    if is_complex and kind == "prediction":
        outputs, formula = [p[k] for k in range(2) for p in pairs], replace(formula, in_parts=True)
    elif is_complex and kind == "least squares":
        outputs = [t for p in pairs for t in p[: 1 + (p[1].node is not ZERO)]]
        responses = [
            replace(response, node=part)
            for response, (_, imaginary) in zip(responses, parts, strict=False)
            for part in split.parts(response.node)[: 1 + (imaginary is not ZERO)]
        ]
        formula = replace(formula, listed=True)
    else:
        outputs = [replace(t, node=split.real(t.node, "The result")) for t in formula.outputs]
    requirements = [
        replace(r, value=split.real(r.value, describe(r.value)), outside=split.parts(r.outside)[0])
        for r in formula.demands.requirements
    ]
    data = [_read_as(array, names, formula.originals) for array in formula.data.values()]
    return replace(
        formula,
        outputs=tuple(outputs),
        penalty=split.real(formula.penalty, "The penalty"),
        data={array.name: array for arrays in data for array in arrays},
        entries=tuple((split.real(index, "An index"), n) for index, n in formula.entries),
        demands=replace(formula.demands, requirements=requirements, responses=responses),
    )


def _read_as(array: Array, names: Collection[str], originals: Mapping[str, Any]) -> list[Array]:
    if array.name not in names:
        return [array]
    if getattr(originals.get(array.name), "is_real", None):
        raise SymgdError(
            f"{array.name!r} holds complex numbers, but its symbol was declared real, and SymPy "
            "may have relied on that. Make the symbol without assumptions."
        )
    return _part_arrays(array)


class Splitter:
    """Rewrites graphs, given the names of the arrays that are complex."""

    def __init__(self, names: Collection[str] = ()) -> None:
        self.names = names
        self.done: dict[Node, Node | Pair] = {}
        self.has_erfc = False

    def parts(self, root: Node) -> Pair:
        """The real and the imaginary part."""
        for node in topological([root], self.done.__contains__):
            if node not in self.done:
                self.done[node] = self._split(node)
        return self._pair(root)

    def real(self, root: Node, what: str) -> Node:
        """A node that must be real."""
        real, imaginary = self.parts(root)
        if imaginary is not ZERO:
            raise SymgdError(
                f"{what} is complex, but must be real. Take abs, re, im or arg of it. Only a "
                "residual of LeastSquares may be complex."
            )
        return real

    def _pair(self, node: Node) -> Pair:
        value = self.done[node]
        return value if isinstance(value, tuple) else (value, ZERO)

    def _split(self, node: Node) -> Node | Pair:
        pairs = [self._pair(arg) for arg in node.args]
        reals, is_real = tuple(p[0] for p in pairs), all(p[1] is ZERO for p in pairs)
        if node.op == "load" and node.attr.name in self.names and is_real:
            real, imaginary = (load(array, *reals) for array in _part_arrays(node.attr))
            return real, imaginary
        if node.op == "pow" and (squared := self._even_power_of_modulus(*node.args)):
            return squared
        typed = node.op == "imaginary" or any(isinstance(self.done[a], tuple) for a in node.args)
        if not typed or (is_real and node.op not in (*RULES, *_LINEAR)):
            return _OF_REALS[node.op](*reals) if node.op in _OF_REALS else with_args(node, reals)
        return self._complex(node, pairs)

    def _even_power_of_modulus(self, base: Node, count: Node) -> Node | None:
        if base.op != "abs" or not is_integer(count) or count.attr % 2 or count.attr < 0:
            return None
        z = self._pair(base.args[0])
        return None if z[1] is ZERO else squared_modulus(z) ** (count / 2)

    def _complex(self, node: Node, pairs: list[Pair]) -> Node | Pair:
        self.has_erfc |= node.op == "erfc"
        if self.has_erfc and node.op == "mul" and (merged := self._scaled_erfc(node)):
            return self.parts(merged)
        if node.op in RULES:
            return RULES[node.op](*pairs)
        if node.op in _LINEAR:
            kept = node.operation.branches  # the condition
            real, imaginary = (
                with_args(node, (*[pairs[0][0]] * kept, *(p[k] for p in pairs[kept:])))
                for k in range(2)
            )
            return real, imaginary
        if node.op == "integral" and pairs[1][1] is pairs[2][1] is ZERO:
            real, imaginary = (
                with_args(node, (part, pairs[1][0], pairs[2][0])) for part in pairs[0]
            )
            return real, imaginary
        if node.op == "product":
            size, angle = modulus(pairs[0]), argument(pairs[0])
            return polar(with_args(node, (size,)), call("sum", angle, *node.attr))
        if node.op == "matrix":
            return _real_matrix(pairs[0], *node.attr), node  # the second marks it as complex
        if node.op == "inverse":
            (square, _), (row, _), (column, _) = pairs
            side = extent(node.args[0].attr[0])
            return call("inverse", square, row, column), call("inverse", square, side + row, column)
        if defined := node.operation.rewritten(node, node.operation.definition):
            return self.parts(defined)
        raise SymgdError(
            f"{describe(node)} is not supported for complex numbers. Take abs, re, im or arg of "
            "its operand, or write it with exp, log, powers and the circular and hyperbolic "
            "functions."
        )

    def _scaled_erfc(self, node: Node) -> Node | None:
        """exp(u)*erfc(z) as exp(u - z**2)*erfcx(z), where neither factor need overflow."""
        powers = factors(node)
        first = {f.op: f for f, k in powers.items() if k == 1 and f.op in ("exp", "erfc")}
        if len(first) < 2 or self._pair(first["erfc"])[1] is ZERO:
            return None
        (u,), (z,) = first["exp"].args, first["erfc"].args
        rest = from_factors({f: k for f, k in powers.items() if f not in first.values()})
        return rest * call("exp", u - z**2) * call("erfcx", z)


def _real_matrix(entry: Pair, row: Node, column: Node) -> Node:
    """A + iB as [[A, -B], [B, A]], whose inverse has the same form."""
    side = extent(row)
    taken = (entry[0].axes | entry[1].axes) - {row, column}
    i, j = axes_for([2 * side] * 2, taken)
    below, right = le(side, i), le(side, j)
    at = {row: i - side * indicator(below), column: j - side * indicator(right)}
    a, b = (substitute(part, at) for part in entry)
    return matrix(select(below, select(right, a, b), select(right, -b, a)), i, j)
