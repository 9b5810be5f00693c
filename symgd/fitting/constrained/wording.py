"""How a constrained search ended, in a sentence."""

import math

import numpy as np

from symgd.errors import listing
from symgd.fitting.constrained.nlp import Stated
from symgd.fitting.constrained.search import Ending
from symgd.fitting.status import MESSAGES

_MOST_ENTRIES, _LONGEST = 3, 120  # named of one constraint; characters quoted of it
_MESSAGES = MESSAGES | {
    "no minimum": "The loss has no minimum: within the constraints it is unbounded below, or "
    "falls for ever. Add constraints or bounds, or check the formula's sign.",
    "saddle": "Stopped at a saddle, where the first-order conditions hold but the loss curves "
    "downward along the active constraints. Start from another point, or try starts=20.",
    "stalled": "Stalled after {steps}, short of a minimum. The loss or a constraint may have a "
    "kink there, or the constraints may meet in a cusp: state them smoothly, or try another start.",
}
_LINEAR = "The problem is infeasible: no point{within} meets {faults}. Loosen or remove one."
_CURVED = (
    "The problem seems infeasible: no point was found{within} that meets {faults}. The violation "
    "is least here, among the points nearby. Loosen or remove a constraint, or try other starts."
)


def message(nlp: Stated, ending: Ending, status: str, count: int) -> str:
    """What a status means, and what to do about it."""
    rows, space = np.flatnonzero(ending.faults), nlp.objective.space
    faults = " and ".join(row_names(nlp, rows))
    if status == "infeasible":
        within = (
            "" if space.inside(ending.verdict.point.x[: nlp.size]).all() else " within the bounds"
        )
        return (_LINEAR if nlp.is_linear[rows].all() else _CURVED).format(
            faults=faults, within=within
        )
    named = [] if ending.verdict.named is None else np.flatnonzero(ending.verdict.named).tolist()
    names, steps = listing(space.names[k] for k in named), f"{count} iteration{'s' * (count != 1)}"
    words = _MESSAGES[status].format(steps=steps, names=names)
    if named and status == "converged":
        words += f" The loss and the constraints do not determine {names}: not identifiable."
    return words + f" This point does not meet {faults}." * bool(faults)


def row_names(nlp: Stated, rows: np.ndarray) -> list[str]:
    """The constraints that some rows belong to, with the entries of those that are arrays."""
    texts = [each.text for each in nlp.constraints.stated for _ in each.comparisons]
    entries: dict[str, dict[str, None]] = {}
    first = 0
    for text, shape in zip(texts, nlp.shapes, strict=True):
        size = math.prod(shape)
        for row in rows[(first <= rows) & (rows < first + size)].tolist():
            at = ", ".join(map(str, np.unravel_index(row - first, shape))) if shape else ""
            entries.setdefault(text, {})[at and f"[{at}]"] = None
        first += size
    return [_with_entries(text, [at for at in found if at]) for text, found in entries.items()]


def _with_entries(text: str, entries: list[str]) -> str:
    text = text if len(text) <= _LONGEST else f"{text[: _LONGEST - 4]} ..."
    rest = len(entries) - _MOST_ENTRIES
    more = f" and {rest:,} more" * (rest > 0)
    return f"'{text}'" + f" (at {', '.join(entries[:_MOST_ENTRIES])}{more})" * bool(entries)
