"""Convexity in the parameters: proved, refuted with a witness, or unknown."""

from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from symgd.checking.accuracy import describe_sample, floats
from symgd.checking.plain import Plain
from symgd.checking.report import Convexity
from symgd.checking.sampling import Sample, Sampler
from symgd.checking.subject import MOST_DENSE, Subject
from symgd.compiler.differentiate.forward import directional
from symgd.compiler.graph.build import load
from symgd.compiler.graph.convexity import Shapes
from symgd.compiler.graph.indices import clip_indices
from symgd.compiler.graph.node import Array, Node
from symgd.compiler.graph.operations import TRUTH
from symgd.compiler.graph.walk import dependents, topological
from symgd.compiler.targets.sympy.tidy import tidy
from symgd.runtime.precise import Precise

_CHORDS = 60
_MOST_EXACT = 30


def convexity(subject: Subject, sampler: Sampler, samples: Sequence[Sample]) -> Convexity:
    """Try for a proof, then for a witness. Data that was not given may take any value."""
    if not subject.formula.is_scalar:
        return Convexity("unknown", "The formula is not one number.")
    samples = [sample | {subject.weights.name: np.ones(1)} for sample in samples]
    if reason := _proof(subject, sampler, samples[0]):
        return Convexity("proved", reason)
    for ends in _chords(subject, sampler, samples):
        if _lies_above(subject, sampler, *ends):
            first, second = (describe_sample(subject, end) for end in ends)
            witness = tuple({n: end[n] for n in sampler.arrays} for end in ends)
            reason = f"Midway between ({first}) and ({second}) it lies above its chord."
            return Convexity("refuted", reason, witness)
    return Convexity("unknown", "No rule proves it, and no chord that was tried refutes it.")


def _proof(subject: Subject, sampler: Sampler, sample: Sample) -> str:
    names = subject.calculus.names
    known = sampler.stated | {n: v for n, v in subject.given.items() if n in subject.formula.data}
    typed, stable = subject.formula.roots[0], tidy([subject.stable[0].node])[0]
    forms = dict.fromkeys([typed, stable] if _keeps_domain(subject) else [typed])
    for root in clip_indices(forms):
        if Shapes(root, names, known).is_convex(root):
            return "It is built from convex functions by rules that keep convexity."
    for root in (root for root in forms if _is_smooth_everywhere(root, names)):
        second = root
        for _ in range(2):
            (second,) = tidy(directional([second], names, _any_direction))
        (second,) = clip_indices([second])
        if Shapes(second, names, known).is_nonnegative(second):
            return (
                "Its second derivative along any direction is a sum of terms that are not negative."
            )
        is_quadratic = second not in dependents([second], names)
        if is_quadratic and sampler.is_exact and _is_semidefinite(_hessian(subject, sample)):
            return "Its Hessian is constant and positive semidefinite."
    return ""


def _keeps_domain(subject: Subject) -> bool:
    """Tidying drops the marks of a domain, which may not be convex."""
    return all(node.op != "domain" for node in topological([subject.stable[0].node]))


def _any_direction(entry: Node) -> Node:
    return load(Array(f"#{entry.attr.name}", entry.attr.shape), *entry.args)


def _is_smooth_everywhere(root: Node, names: Any) -> bool:
    def is_smooth(node: Node) -> bool:
        if node.type == TRUTH or node.operation.kink(node):
            return False
        constant_divisor = node.op == "div" and node.args[1] not in active
        return constant_divisor or node.operation.is_finite(node)

    active = dependents([root], names)
    return all(map(is_smooth, active))


def _hessian(subject: Subject, sample: Sample) -> Any:
    """Our Hessian, or None if it is too large or not finite."""
    if subject.point(sample).size > MOST_DENSE:
        return None
    matrix = Plain(sample).dense(subject.hessian_terms, subject.inputs, subject.inputs)
    return matrix if np.isfinite(matrix).all() else None


def _is_semidefinite(matrix: Any) -> bool:
    """By its eigenvalues; or, too near singular for those, by elimination in exact arithmetic."""
    if matrix is None:
        return False
    eigenvalues = np.linalg.eigvalsh(matrix)
    if abs(eigenvalues[0]) > 1e-10 * abs(eigenvalues[-1]):
        return bool(eigenvalues[0] > 0)
    if len(matrix) > _MOST_EXACT or np.any(matrix * 2**20 % 1):  # entries may have been rounded
        return False
    rest = np.vectorize(Fraction, otypes=[object])(matrix)
    while rest.size:
        pivot, column = rest[0, 0], rest[1:, 0]
        if pivot < 0 or (pivot == 0 and any(column)):
            return False
        rest = rest[1:, 1:] - (np.outer(column, column) / pivot if pivot else 0)
    return True


def _chords(
    subject: Subject, sampler: Sampler, samples: Sequence[Sample]
) -> Iterator[tuple[Sample, Sample]]:
    """Chords along the least curvature, then chords of many lengths in random directions."""
    rng = sampler.rng
    for attempt in range(_CHORDS):
        sample = samples[attempt % len(samples)]
        point = subject.point(sample)
        if attempt >= len(samples):
            point = point + rng.standard_normal(point.size) * 10 ** rng.uniform(-1, 0.7)
        hessian = _hessian(subject, subject.moved(sample, point)) if attempt < 15 else None
        direction = rng.standard_normal(point.size) * 10 ** rng.uniform(-1, 1)
        if hessian is not None:
            direction = np.linalg.eigh(hessian)[1][:, 0]
        for length in (0.5, 0.01):
            ends = (point - length * direction, point + length * direction)
            yield subject.moved(sample, ends[0]), subject.moved(sample, ends[1])


def _lies_above(subject: Subject, sampler: Sampler, first: Sample, second: Sample) -> bool:
    """Whether the formula midway is above the mean of its ends: roughly, then to many digits."""
    signed = [param.name for param in subject.formula.params if param.sign]
    if any(np.any(end[name] <= 0) for name in signed for end in (first, second)):
        return False
    middle = subject.moved(first, (subject.point(first) + subject.point(second)) / 2)
    samples = (first, middle, second)

    def is_above(a: float, centre: float, b: float) -> bool:
        return bool(centre - (a + b) / 2 > 1e-11 * (abs(a) + abs(b)) + 1e-300)

    if not is_above(*(subject.graph_value(Plain(sample))[0] for sample in samples)):
        return False
    return is_above(*(floats(Precise(s, 100).flat(sampler.outputs))[0] for s in samples))
