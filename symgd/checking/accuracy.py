"""The claimed derivatives against the formula as typed, computed to many digits."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from symgd.checking.plain import Jolted, Plain
from symgd.checking.report import Result
from symgd.checking.sampling import Sample, Sampler
from symgd.checking.subject import MOST_DENSE, Subject
from symgd.compiler.graph.walk import topological
from symgd.runtime.precise import Precise, context

TOLERANCE = 1e-9
_MOST_ENTRIES = 12
_NEGLIGIBLE = 1e-290


class Probe:
    """One sample, the claimed derivatives there, and the true ones along chosen directions."""

    def __init__(self, subject: Subject, sampler: Sampler, sample: Sample, tail: bool = False):
        rng = sampler.rng
        self.subject, self.rng, self.tail = subject, rng, tail
        self.point = subject.point(sample)
        count = int(Plain(sample)(subject.outputs.size))
        self.weights = np.ones(1) if count == 1 else rng.uniform(0.5, 1.5, count)
        self.scale = np.clip(np.abs(self.point), None, 1) if np.all(self.point) else 1
        self.direction = self.scale * rng.uniform(0.5, 1, self.point.size)
        self.direction *= rng.choice([-1, 1], self.point.size)
        self.sample = sample | {subject.weights.name: self.weights}
        self.outputs = sampler.outputs
        # Iteration and users' numeric code have a double's digits, so differences need long steps.
        self.is_rough = any(
            node.operation.iterates or (node.op == "user" and hasattr(node.attr.function, "_imp_"))
            for node in topological(subject.formula.roots)
        )
        self.step = 1e-4 if self.is_rough else 1e-25
        self.digits = 100 if not tail else 140 if np.abs(self.point).max() < 100 else 460

    def true(self, direction: Any = 0, step: float = 0, digits: int = 0) -> Any:
        """The outputs at a step along a direction."""
        mp = context(digits or self.digits)
        point = self.point.astype(object) + mp.mpf(step) * np.asarray(direction).astype(object)
        return Precise(self.subject.moved(self.sample, point), mp.dps).flat(self.outputs)

    @cached_property
    def centre(self) -> Any:
        """The outputs at the point."""
        return self.true()

    @cached_property
    def is_usable(self) -> bool:
        """Whether the true value is a double, and more digits would not change it."""
        value = floats(self.centre)
        if not np.isfinite(value).all():
            return False
        again = floats(self.true(digits=self.digits - 70))
        return bool(np.allclose(value, again, rtol=1e-15, atol=0)) or not self.tail

    def slopes(self, direction: Any) -> tuple[Any, Any, Any]:
        """The true first and second derivatives along a direction, and the error in each."""
        used = self.point[(direction != 0) & (self.point != 0)]
        length = self.step * (np.abs(used).min(initial=1) if self.is_rough else 1)
        step = context(self.digits).mpf(length)
        ahead, behind = self.true(direction, length), self.true(direction, -length)
        first, second = (ahead - behind) / (2 * step), (ahead + behind - 2 * self.centre) / step**2
        size = np.abs(floats(self.centre)) + np.abs(floats(first)) + np.abs(floats(second))
        error = (1e-5 + 1e-15 / length**2 if self.is_rough else 1e-40) * (1 + size)
        return floats(first), floats(second), error

    @cached_property
    def jacobian(self) -> Any:
        """The claimed Jacobian."""
        return self.subject.jacobian(self.sample)

    @cached_property
    def jacobian_rounding(self) -> Any:
        """How far rounding can move each entry of it."""
        return self.rounding(self.subject.graph_jacobian)

    def curvature(self, direction: Any) -> tuple[float, float]:
        """The claimed second derivative along a direction, and how far rounding can move it."""
        product = self.subject.hvp(self.sample, direction)
        used = direction != 0
        rounding = self.hvp_rounding(direction) + 1e-13 * np.abs(product)
        return product[used] @ direction[used], rounding[used] @ np.abs(direction[used])

    def hvp_rounding(self, direction: Any) -> Any:
        """How far rounding can move the claimed Hessian times a direction."""
        return self.rounding(self.subject.graph_hvp, {self.subject.direction.name: direction})

    def rounding(self, compute: Callable[[Plain], Any], extra: Sample | None = None) -> Any:
        """How far rounding can move a result: any distance, where it left the range of doubles."""
        sample = self.sample | (extra or {})
        plain = Plain(sample)
        result = compute(plain)
        if self.tail and plain.left_the_floats():
            return np.full(result.shape, np.inf)
        moves = np.abs([compute(Jolted(sample, self.rng)) - result for _ in range(3)]).max(axis=0)
        if self.tail:
            return np.where(np.isfinite(moves), moves, np.inf)
        return np.where(np.isfinite(moves), moves, np.inf if plain.left_the_floats() else 0)

    def where(self) -> str:
        """The sample, for a message."""
        return describe_sample(self.subject, self.sample)

    def entries(self) -> list[int]:
        """The entries to compare one by one: first those where the claim is furthest from ours."""
        most = 2 if self.tail or self.point.size > MOST_DENSE else _MOST_ENTRIES
        order = self.rng.permutation(self.point.size)
        if self.point.size > most:
            subject = self.subject
            ours = Plain(self.sample).dense(subject.jacobian_terms, subject.outputs, subject.inputs)
            agree = np.isclose(self.jacobian, ours, rtol=1e-7, atol=0).all(axis=0)
            order = order[np.argsort(agree[order], kind="stable")]
        return sorted(order[:most])


def floats(values: Any) -> Any:
    """The nearest doubles."""
    return np.array([float(value) for value in np.ravel(values)])


def describe_sample(subject: Subject, sample: Sample) -> str:
    """The parameters of a sample, and the data that the user did not give."""
    drawn = [name for name in subject.formula.data if name not in subject.given]
    names = [*subject.calculus.names, *drawn]
    parts = [f"{name} = {_short(sample[name])}" for name in names[:6]]
    return ", ".join(parts + ["..."] * (len(names) > 6))


def _short(value: Any) -> str:
    numbers = [f"{x:.6g}" for x in np.ravel(value)[:4]] + ["..."] * (np.size(value) > 4)
    return f"[{', '.join(numbers)}]" if np.ndim(value) else numbers[0]


Comparison = tuple[str, float, float, float]


def _comparisons(probe: Probe) -> Iterator[Comparison]:
    """(what, the claimed number, the true one, how far rounding can move the claim)."""
    subject, names = probe.subject, probe.subject.entry_names(probe.sample)
    of = [f" of output {k}" * (len(probe.weights) > 1) for k in range(len(probe.weights))]
    claimed, rounding = subject.value(probe.sample), probe.rounding(subject.graph_value)
    for k, true in enumerate(floats(probe.centre)):
        yield (
            f"the value{of[k]}",
            claimed[k],
            true,
            rounding[k] + probe.is_rough * (1e-13 + 1e-8 * abs(true)),
        )
    directions = {f"in {names[k]}": np.eye(1, len(names), k)[0] for k in probe.entries()}
    if len(names) > 1:
        directions["along a random direction"] = probe.direction
    second_order = []
    for name, direction in directions.items():
        first, second, error = probe.slopes(direction)
        used, size = direction != 0, np.abs(direction[direction != 0])
        claimed = probe.jacobian[:, used] @ direction[used]
        rounding = (probe.jacobian_rounding + 1e-13 * np.abs(probe.jacobian))[:, used] @ size
        for k, true in enumerate(first):
            yield f"the derivative{of[k]} {name}", claimed[k], true, rounding[k] + error[k]
        second_order.append((name, direction, second @ probe.weights, error @ probe.weights))
    for name, direction, true, error in second_order:
        curvature, moves = probe.curvature(direction)
        yield f"the second derivative {name}", curvature, true, moves + error


def _judge(name: str, probes: Sequence[Probe]) -> Result:
    """Fail where rounding cannot explain an error, and mention the worst error that it can."""
    lost = ""
    for probe in probes:
        wrong = []
        for what, claimed, true, rounding in _comparisons(probe):
            error = abs(claimed - true)
            if not np.isfinite(true) or error <= TOLERANCE * abs(true) + _NEGLIGIBLE:
                continue
            fault = f"{what} is {claimed:.10g}, not {true:.10g}"
            if rounding < np.inf and not error <= 10 * rounding:
                wrong.append(fault)
            elif not probe.is_rough and not error <= 1e-6 * abs(true) + 1e-12:
                lost = lost or f"rounding or overflow spoils it: {fault}, at {probe.where()}"
        if wrong:
            named = [fault for fault in wrong if "second" not in fault and "random" not in fault]
            return Result(name, False, f"{'; '.join((named or wrong)[:4])}, at {probe.where()}")
    return Result(name, True, lost)


def values(probes: Sequence[Probe]) -> Result:
    """Value, first and second derivatives at ordinary points; and that all kernels agree."""
    result = _judge("high-precision values", probes)
    faults = (fault for probe in probes[:1] for fault in _other_kernels(probe))
    fault = next(faults, "") if result.ok else ""
    return Result(result.name, False, fault) if fault else result


def _other_kernels(probe: Probe) -> Iterator[str]:
    """Compare the kernels that `_comparisons` does not call with those that it does."""
    subject, v, w = probe.subject, probe.direction, probe.weights
    if subject.written:
        return
    f, (at, data) = subject.compiled, subject.arguments(probe.sample)
    slack = probe.jacobian_rounding + TOLERANCE * np.abs(probe.jacobian)
    places = subject.by_output(np.arange(len(w)), probe.sample)
    pairs = {
        "jvp": (np.ravel(f.jvp(at, v, data))[places], probe.jacobian @ v, slack @ np.abs(v)),
        "vjp": (f.vjp(at, w[np.argsort(places)], data), w @ probe.jacobian, w @ slack),
    }
    if subject.formula.is_scalar and v.size <= MOST_DENSE:
        hessian = f.hessian(at, data)
        slack = probe.hvp_rounding(v) + TOLERANCE * np.abs(hessian) @ np.abs(v)
        pairs["hessian"] = (hessian @ v, subject.hvp(probe.sample, v), slack)
    for name, (claimed, expected, slack) in pairs.items():
        if differ(claimed, expected, 10 * slack + 1e-13 * np.abs(expected).max()):
            yield f"{name} disagrees with the other kernels, at {probe.where()}"


def differ(claimed: Any, expected: Any, slack: Any) -> bool:
    """Whether two arrays differ by more than the slack, wherever there is a number to expect."""
    judged = np.isfinite(expected) & np.isfinite(slack)
    return bool(np.any(judged & ~(np.abs(claimed - expected) <= slack + _NEGLIGIBLE)))


def tails(probes: Sequence[Probe]) -> Result:
    """The same far from the origin, wherever the true value is a double."""
    usable = [probe for probe in probes if not probe.is_rough and probe.is_usable]
    if not usable:
        return Result("tails", True, "no far point could be used")
    return _judge("tails", usable)


def taylor(probes: Sequence[Probe], order: int) -> Result:
    """What the Taylor polynomial leaves must fall as the step to the power `order`."""
    name = f"Taylor remainder of order {order}"
    for probe in probes:
        rate = _rate_of_fall(probe, order)
        if not rate > order - 0.5:
            return Result(name, False, f"it falls with order {rate:.2g}, at {probe.where()}")
    return Result(name, True)


def _rate_of_fall(probe: Probe, order: int) -> float:
    """The order between the last step whose remainder stands above rounding, and the next."""
    v, w = probe.direction, probe.weights
    slope = w @ probe.jacobian @ v
    slope_noise = w @ (probe.jacobian_rounding + 1e-13 * np.abs(probe.jacobian)) @ np.abs(v)
    curvature, curvature_noise = probe.curvature(v) if order == 3 else (0.0, 0.0)
    value_noise = 1e-14 * (1 + np.abs(floats(probe.centre)) @ w) if probe.is_rough else 1e-80
    if probe.subject.formula.has_equations:
        value_noise += probe.rounding(probe.subject.graph_value) @ w
    if np.isinf(slope_noise + curvature_noise):
        return order
    rate, last = float(order), None
    for step in 10.0 ** -np.arange(2, 16):
        change = (probe.true(v, step) - probe.centre) @ w
        remainder = abs(float(change / step - slope - step * curvature / 2)) * step
        noise = value_noise + step * slope_noise + step**2 * curvature_noise
        if last is not None and remainder > noise:
            rate = np.log10(last / (remainder - noise))
        elif last is not None:
            rate = order
        if remainder <= 1000 * noise:
            return rate
        last = remainder
    return rate if np.isfinite(slope + curvature) else np.nan
