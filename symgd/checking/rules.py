"""The rules of calculus, with the claimed derivatives against a fresh derivation."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from symgd.checking.accuracy import TOLERANCE, Probe, differ
from symgd.checking.plain import Plain
from symgd.checking.report import Result
from symgd.checking.subject import MOST_DENSE, Subject
from symgd.compiler.differentiate.terms import Calculus
from symgd.compiler.graph.build import add_all, axes_for, call, fresh_axis, load, sum_over
from symgd.compiler.graph.node import Array, Node, const
from symgd.compiler.graph.walk import rewrite
from symgd.compiler.read.tensor import Tensor

_INNER = Array("#u", (const(2),))
Sides = Callable[[Probe], tuple[dict[str, Any], Any, Any]]  # more data, the rule's side, its slack


def symmetry(probes: Sequence[Probe], rng: np.random.Generator) -> Result:
    """Differentiating in either order gives the same."""
    for probe in probes:
        if fault := _asymmetry(probe, rng):
            return Result("Hessian symmetry", False, f"{fault}, at {probe.where()}")
    return Result("Hessian symmetry", True)


def _asymmetry(probe: Probe, rng: np.random.Generator) -> str:
    subject, count = probe.subject, probe.point.size
    if count > (30 if subject.written else MOST_DENSE):
        u, v = rng.standard_normal((2, count))
        uv, vu = subject.hvp(probe.sample, u), subject.hvp(probe.sample, v)
        slack = (probe.hvp_rounding(u) + TOLERANCE * np.abs(uv)) @ np.abs(v)
        return "u'Hv is not v'Hu" if differ(uv @ v, vu @ u, 10 * slack) else ""

    def hessian(plain: Plain) -> Any:
        if not subject.written:
            return plain.dense(subject.hessian_terms, subject.inputs, subject.inputs)
        columns = []
        for unit in np.eye(count):
            plain.done, plain.values = {}, {**plain.values, subject.direction.name: unit}
            columns.append(subject.graph_hvp(plain))
        return np.transpose(columns)

    matrix, rounding = hessian(Plain(probe.sample)), probe.rounding(hessian)
    slack = 10 * (rounding + rounding.T) + TOLERANCE * np.abs(matrix)
    names = subject.entry_names(probe.sample)
    for i, j in np.argwhere(matrix != matrix.T):
        if differ(matrix[i, j], matrix[j, i], slack[i, j]):
            return (
                f"in {names[i]} then {names[j]} it is {matrix[i, j]:.10g}, "
                f"but in the other order {matrix[j, i]:.10g}"
            )
    return ""


def linear(probes: Sequence[Probe], rng: np.random.Generator) -> Result:
    """The Jacobian of 3f + a'x is 3J + a'."""
    subject = probes[0].subject
    a = rng.standard_normal(probes[0].point.size)
    added = _dot(subject, "#a")
    outputs = [Tensor(3 * output.node + added, output.axes) for output in subject.stable]

    def sides(probe: Probe) -> tuple[dict[str, Any], Any, Any]:
        return {"#a": a}, 3 * probe.jacobian + a, 3 * _slack(probe) + TOLERANCE * np.abs(a)

    return _compare("linear rule", probes, subject.calculus, outputs, sides)


def quadratic(probes: Sequence[Probe], rng: np.random.Generator) -> Result:
    """The Jacobian of f + x'Ax is J + x'(A + A'). Here A is pq', which any size can afford."""
    subject = probes[0].subject
    p, q = rng.standard_normal((2, probes[0].point.size))
    added = _dot(subject, "#p") * _dot(subject, "#q")
    outputs = [Tensor(output.node + added, output.axes) for output in subject.stable]

    def sides(probe: Probe) -> tuple[dict[str, Any], Any, Any]:
        parts = np.array([p * (q @ probe.point), q * (p @ probe.point)])
        slack = _slack(probe) + TOLERANCE * np.abs(parts).sum(axis=0)
        return {"#p": p, "#q": q}, probe.jacobian + parts.sum(axis=0), slack

    return _compare("quadratic rule", probes, subject.calculus, outputs, sides)


def chain(probes: Sequence[Probe], rng: np.random.Generator) -> Result:
    """The Jacobian of f(g(u)) is Jf Jg. Here g(u) is x + B (exp(u) - 1), taken at u = 0."""
    subject = probes[0].subject
    mixing = Array("#B", (subject.inputs.size, *_INNER.shape))

    def composed(node: Node) -> Node | None:
        if node.op != "load" or node.attr.name not in subject.calculus.names:
            return None
        k = fresh_axis(_INNER.shape[0], node.axes)
        position = subject.inputs.position(subject.calculus.place(node))
        return node + sum_over(load(mixing, position, k) * call("expm1", load(_INNER, k)), k)

    outputs = subject.formula.outputs_from(rewrite([t.node for t in subject.stable], composed))
    inner = rng.standard_normal((probes[0].point.size, 2))

    def sides(probe: Probe) -> tuple[dict[str, Any], Any, Any]:
        extra = {mixing.name: inner, _INNER.name: np.zeros(2)}
        return extra, probe.jacobian @ inner, _slack(probe) @ np.abs(inner)

    return _compare("chain rule", probes, Calculus([_INNER]), outputs, sides)


def _dot(subject: Subject, name: str) -> Node:
    """The dot product of the flat parameters with a vector."""
    vector, parts = Array(name, (subject.inputs.size,)), []
    for param in subject.formula.params:
        axes = axes_for(param.shape)
        entry = load(param, *axes)
        weight = load(vector, subject.inputs.position(subject.calculus.place(entry)))
        parts.append(sum_over(weight * entry, *axes))
    return add_all(parts)


def _slack(probe: Probe) -> Any:
    return 10 * probe.jacobian_rounding + TOLERANCE * np.abs(probe.jacobian)


def _compare(
    name: str, probes: Sequence[Probe], calculus: Calculus, outputs: list[Tensor], sides: Sides
) -> Result:
    """Derive the outputs' Jacobian, and hold it against what the rule says."""
    terms, layout = calculus.jacobian(outputs), probes[0].subject.outputs

    def derive(plain: Plain) -> Any:
        return plain.dense(terms, layout, calculus.layout)

    for probe in probes:
        extra, claimed, slack = sides(probe)
        derived = derive(Plain(probe.sample | extra))
        if differ(claimed, derived, slack + 10 * probe.rounding(derive, extra)):
            gap = np.abs(claimed - derived).max()
            return Result(name, False, f"the two sides differ by {gap:.3g}, at {probe.where()}")
    return Result(name, True)


RULES = (symmetry, linear, quadratic, chain)
