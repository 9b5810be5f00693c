"""A formula and its derivatives as text or LaTeX, with named steps for shared parts."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import sympy as sp

from symgd.compiler.graph.build import load
from symgd.compiler.graph.describe import describe
from symgd.compiler.graph.node import ZERO, Array, Node
from symgd.compiler.graph.walk import topological
from symgd.compiler.read.formula import Formula
from symgd.compiler.read.tensor import Tensor
from symgd.compiler.structure import sees_rows
from symgd.compiler.targets.sympy.derive import derivatives, readable_outputs
from symgd.compiler.targets.sympy.matrices import MatrixWriter
from symgd.compiler.targets.sympy.notation import TextPrinter
from symgd.compiler.targets.sympy.printers import LatexPrinter
from symgd.compiler.targets.sympy.steps import name_steps
from symgd.compiler.targets.sympy.symbols import Symbols
from symgd.errors import SymgdError

_MOST_NODES = 2_000
_MOST_LINES = 60


@dataclass(frozen=True)
class _Line:
    """`name` differentiated in `params` is `value`, whose last axes are those of `params`."""

    name: str
    params: tuple[Array, ...]
    value: Tensor


@dataclass(frozen=True)
class _Equation:
    """A line in SymPy: the function, the variables that it is differentiated in, and the value."""

    function: Any
    variables: list[Any]
    value: Any


def explain_derivatives(formula: Formula, stable_roots: list[Node], hessian: bool = False) -> str:
    """The formula, its penalty and their derivatives as text, cut short if they are huge."""
    if (summary := _too_large(formula)) is not None:
        return summary
    printer, lines = TextPrinter(), [f"  {line}" for line in formula.equations()]
    lines[:0] = ["Differential equations:"] * bool(lines)
    for title, equations, omitted in _sections(formula, stable_roots, hessian):
        lines.append(f"{title}:")
        for equation in equations:
            left = printer.derivative(equation.function, equation.variables)
            lines.append(f"  {left} = {printer.doprint(equation.value)}")
        lines.extend(["  ... and more"] * omitted)
    return "\n".join([*lines, *_shapes_as_text(formula, printer)])


def _shapes_as_text(formula: Formula, printer: TextPrinter) -> list[str]:
    """How each name was read. The arrays are written as a step would declare them."""
    arrays, numbers = [], []
    for name, lengths in _shapes(formula).items():
        told = (":" if "(" in (text := printer.doprint(n)) else text for n in lengths)
        shown = printer.doprint(sp.Symbol(name))
        if lengths:
            arrays.append(f"{shown}[{', '.join(told)}]")
        else:
            numbers.append(shown)
    if not arrays:
        return []
    lines = ["Shapes:", f"  arrays: {', '.join(arrays)}"]
    if numbers:
        lines.append(f"  scalars: {', '.join(numbers)}")
        lines.append(f"  To make one an array, declare it in a step, as in {numbers[-1]}[n].")
    return lines


def _shapes(formula: Formula) -> dict[str, list[Any]]:
    """The lengths of the first symbols, if any symbol is an array."""
    if not any(array.shape for array in formula.arrays.values()):
        return {}
    writer = MatrixWriter(Symbols(formula), for_report=True)
    arrays = sorted(formula.arrays.values(), key=lambda array: not array.shape)[:_MOST_LINES]
    return {array.name: list(map(writer.scalar, array.shape)) for array in arrays}


def latex_of(formula: Formula, stable_roots: list[Node], hessian: bool = False) -> str:
    """The formula, its penalty and their derivatives as LaTeX, without dollar signs."""
    printer, lines = LatexPrinter(), []
    if (summary := _too_large(formula)) is not None:
        return printer.text(summary.splitlines()[-1])
    for _, equations, omitted in _sections(formula, stable_roots, hessian):
        for equation in equations:
            left = printer.derivative(equation.function, equation.variables)
            lines.append(f"{left} &= {printer.doprint(equation.value)}")
        lines.extend([r"&\vdots"] * omitted)
    if shapes := _shapes(formula):
        spaces = {n: r" \times ".join(map(printer.doprint, shape)) for n, shape in shapes.items()}
        members = (
            rf"{printer.doprint(sp.Symbol(name))} \in \mathbb{{R}}" + f"^{{{power}}}" * bool(power)
            for name, power in spaces.items()
        )
        lines.append("&" + r",\quad ".join(members))
    return "\\begin{aligned}\n" + " \\\\\n".join(lines) + "\n\\end{aligned}"


def _too_large(formula: Formula) -> str | None:
    count = len(topological(formula.roots))
    if sees_rows(formula):
        return (
            f"Formula:\n  f = {describe(formula.outputs[0].node)}\n"
            "Its rows see other rows, so its derivatives are no formula of one row."
        )
    if count <= _MOST_NODES:
        return None
    return (
        f"Formula:\n  f = {describe(formula.outputs[0].node)}\n"
        f"The formula has {count:,} operations, too many to show with its derivatives."
    )


def _sections(
    formula: Formula, stable_roots: list[Node], hessian: bool
) -> Iterator[tuple[str, list[_Equation], bool]]:
    """Each title, its equations, and whether some were left out."""
    symbols = Symbols(formula)
    writer = MatrixWriter(symbols, for_report=True)
    stable = _stated(formula, [t.node for t in readable_outputs(formula, stable_roots)], symbols)
    groups = {"Formula": _stated(formula, formula.roots, symbols)}
    first = groups["Gradient" if formula.is_scalar else "Jacobian"] = _derived(stable, symbols)
    if hessian:
        groups["Hessian"] = _derived(first, symbols)
    shown = [line for lines in groups.values() for line in lines[:_MOST_LINES]]
    steps, nodes = name_steps([line.value.node for line in shown], symbols.taken)
    short = {line: Tensor(node, line.value.axes) for line, node in zip(shown, nodes, strict=True)}
    for title, lines in groups.items():
        equations = [_equation(line, short[line], writer) for line in lines[:_MOST_LINES]]
        yield title, equations, len(lines) > _MOST_LINES
    if steps:
        lines = [_Line(name, (), value) for name, value in islice(steps.items(), 5 * _MOST_LINES)]
        yield "Where", [_equation(x, x.value, writer) for x in lines], len(steps) > len(lines)


def _stated(formula: Formula, roots: Sequence[Node], symbols: Symbols) -> list[_Line]:
    outputs = enumerate(formula.outputs_from(roots))
    named = {f"f{k}" if formula.listed else "f": output for k, output in outputs}
    if roots[-1] is not ZERO:
        named["penalty"] = Tensor(roots[-1])
    return [_Line(_unused(name, symbols), (), value) for name, value in named.items()]


def _unused(name: str, symbols: Symbols) -> str:
    candidates = (name, name.capitalize(), f"{name}_value")
    return next((other for other in candidates if other not in symbols.taken), f"{name}_")


def _derived(lines: list[_Line], symbols: Symbols) -> list[_Line]:
    """One line more than is shown. Of second derivatives, only the upper triangle."""
    result: list[_Line] = []
    for line in lines:
        params = symbols.params[symbols.order[line.params[0].name] if line.params else 0 :]
        params = params[: _MOST_LINES + 1 - len(result)]
        if not params:
            break
        try:
            slopes = derivatives(line.value, params)
        except SymgdError:  # a formula can be shown even if it has no derivative
            continue
        result += [
            _Line(line.name, (*line.params, p), s) for p, s in zip(params, slopes, strict=True)
        ]
    return result


def _equation(line: _Line, value: Tensor, writer: MatrixWriter) -> _Equation:
    if 1 <= value.rank <= 2:
        neat = writer.matrix(value.node, value.axes[0], value.axes[1] if value.rank == 2 else None)
        if neat is not None:
            return _Equation(sp.Symbol(line.name), [writer.symbol(p) for p in line.params], neat)
    indices = {index: writer.index("ij", k) for k, index in enumerate(value.axes)}
    own = value.rank - sum(len(param.shape) for param in line.params)
    axes = iter(value.axes[own:])
    entries = [load(param, *islice(axes, len(param.shape))) for param in line.params]
    function = sp.Symbol(line.name)
    if own:
        function = sp.IndexedBase(function)[tuple(indices[index] for index in value.axes[:own])]
    variables = [writer.scalar(entry, indices) for entry in entries]
    return _Equation(function, variables, writer.scalar(value.node, indices))
