"""Put a finished run into words, as a `Fit`."""

from collections.abc import Sequence

import numpy as np

from symgd.errors import listing
from symgd.fitting.inference import Inference
from symgd.fitting.labels import entry_names
from symgd.fitting.objective import Objective
from symgd.fitting.options import Options
from symgd.fitting.space import Space
from symgd.fitting.strategy import Attempt
from symgd.fitting.watcher import Watcher
from symgd.inference.fit import Fit, History, Optimum
from symgd.runtime.data.points import split
from symgd.solvers import state
from symgd.solvers.methods import GD, SGD, Adam, name_of_method

_NO_MINIMUM = (
    "The loss has no minimum: it goes on falling as the parameters grow without bound. In a "
    "classifier this means that the classes are separable. Add a penalty or bounds, or check the "
    "formula's sign and the start."
)


def fit_from(
    attempts: Sequence[Attempt],
    objective: Objective,
    space: Space,
    options: Options,
    watcher: Watcher,
) -> Fit:
    """The best of the attempts. One that converged wins over one that is lower only by rounding."""
    best = min(attempts, key=lambda a: a.outcome.loss - 1e-9 * abs(a.outcome.loss) * a.converged)
    outcome, problem = best.outcome, objective.problem
    status, message = _status(best, objective, options)
    if problem.dataset.dropped:
        message += f" {problem.dataset.dropped} rows with missing values were dropped."
    held_out = None if watcher.held_out is None else np.array([s.held_out for s in outcome.seen])
    path = np.array([sighting.x for sighting in outcome.seen]) if options.path else None
    fit = Fit(
        x=outcome.x,
        shapes=dict(objective.shapes),
        loss=outcome.loss,
        status=status,
        message=message,
        method=name_of_method(best.method),
        reason=best.reason,
        history=History(outcome.history, held_out, path),
        dropped=problem.dataset.dropped,
        evidence=Inference(objective, space, best, status),
    )
    if watcher.held_out is not None:
        fit.validation_loss = watcher.held_out_loss(outcome.x)
    fit.optima = _distinct_optima(attempts, objective)
    return fit


def _status(attempt: Attempt, objective: Objective, options: Options) -> tuple[str, str]:
    outcome, verdict = attempt.outcome, attempt.verdict
    steps = f"{outcome.iterations} iteration{'s' * (outcome.iterations != 1)}"
    if attempt.converged and (stuck := objective.immovable(options.fixed)):
        return "plateau", (
            f"The loss changes with {listing(stuck)} only in jumps, which have no slope. "
            "Smooth the step, with a sigmoid say, or try values one by one with fixed=."
        )
    if attempt.converged:
        loose = (
            [entry_names(objective)[k] for k in verdict.loose] if verdict and verdict.loose else []
        )
        note = f" The data does not determine {listing(loose)}: not identifiable." if loose else ""
        return "converged", f"Converged in {steps}.{note}"
    if outcome.error is not None:
        return "interrupted", f"Interrupted after {steps}. Resume with start=fit.x."
    if outcome.status == state.STOPPED:
        return "stopped early", (
            f"Stopped after {steps}, as the held-out loss had not improved for {options.patience}. "
            "This is the point where it was least."
        )
    if outcome.status == state.DIVERGED:
        return "diverged", (
            f"Diverged after {steps}: the loss grew or left its domain. This is the best point "
            "seen. Lower the learning rate lr, scale the data, or use a line search or 'auto'."
        )
    if outcome.status == state.LIMIT and options.tol == 0:
        return "steps done", f"Ran the {steps} asked for; with tol=0 convergence is not tested."
    if outcome.status == state.UNBOUNDED or (
        verdict.runaway if verdict else attempt.judge.falls_outward(outcome.x, outcome.loss)
    ):
        return "no minimum", _NO_MINIMUM
    if verdict and verdict.plateau is not None:
        return "plateau", (
            f"Stopped on a plateau: {entry_names(objective)[verdict.plateau]!r} has no effect on "
            "the loss here. Give a start nearer the answer, or try starts=20."
        )
    if verdict and verdict.kind:
        return verdict.kind, (
            f"Stopped at a {verdict.kind}, where the gradient vanishes but the loss is not least. "
            "Start from another point, or use start='random'."
        )
    return _stopped_short(attempt, steps)


def _stopped_short(attempt: Attempt, steps: str) -> tuple[str, str]:
    first_order = isinstance(attempt.method, GD | SGD | Adam)
    if attempt.outcome.status == state.LIMIT:
        other = "use method='auto', which needs far fewer" if first_order else "give a better start"
        return (
            "iteration limit",
            f"Stopped at the limit of {steps}, before converging. Raise max_iter, or {other}.",
        )
    advice = (
        "The learning rate may be too small to move it, or too large to let it settle."
        if first_order
        else "The loss may be discontinuous, or singular at the edge of its domain: add bounds, or "
        "try another start."
    )
    return (
        "stalled",
        f"Stalled after {steps}: the loss stopped falling short of a minimum. {advice}",
    )


def _distinct_optima(attempts: Sequence[Attempt], objective: Objective) -> list[Optimum]:
    """The minima reached, lowest first. Two are one if they are close, or no ridge parts them."""
    optima: list[Optimum] = []
    for outcome in sorted((a.outcome for a in attempts if a.converged), key=lambda o: o.loss):
        for number, known in enumerate(optima):
            level = (
                known.loss + 1e-9 * abs(known.loss) + 1e-14 * abs(outcome.history[0] - known.loss)
            )
            between = (known.x + share * (outcome.x - known.x) for share in (0.382, 0.5, 0.9))
            close = np.allclose(outcome.x, known.x, rtol=1e-5, atol=1e-7 * abs(known.x).max())
            if close or (
                outcome.loss <= level and all(objective.value(x) <= level for x in between)
            ):
                optima[number] = known._replace(starts=known.starts + 1)
                break
        else:
            optima.append(Optimum(outcome.x, split(outcome.x, objective.shapes), outcome.loss, 1))
    return optima
