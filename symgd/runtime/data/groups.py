"""Number the groups in which rows see each other, and find where the rows may be split."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from symgd.compiler.graph.describe import describe
from symgd.compiler.graph.evaluate import Interpreter
from symgd.compiler.graph.links.equations import STEPS, keys_of, links_in, unordered
from symgd.compiler.graph.links.values import PROBLEM
from symgd.compiler.graph.node import Node
from symgd.compiler.graph.rows import by_rows
from symgd.compiler.graph.walk import arrays_in
from symgd.errors import SymgdError
from symgd.runtime.data.dataset import Dataset
from symgd.runtime.data.sizes import Sizes


def group_numbers(groups: Node, dataset: Dataset, sizes: Sizes) -> np.ndarray:
    """Each row's group, or its rank, counted from 0 in each problem. A stack may get a stack."""
    names = arrays_in([groups]).keys()
    if stacked := sorted(dataset.stacked & names):
        problems = map(dataset.unstacked, range(len(dataset.columns[stacked[0]])))
        return np.stack([group_numbers(groups, each, sizes) for each in problems])
    if groups not in dataset.numbered:
        dataset.numbered[groups] = _numbers(groups, dataset, sizes).astype(float)
    return dataset.numbered[groups]


def _numbers(groups: Node, dataset: Dataset, sizes: Sizes) -> np.ndarray:
    names, problems = arrays_in([groups]), dataset.problems
    columns = {name: value for name, value in dataset.columns.items() if name in names}
    values = replace(dataset, columns=columns).unstacked(0).values_at(slice(None))
    values |= {**dataset.lengths, **sizes, "#rows": dataset.rows} | (
        {} if problems is None else {PROBLEM: problems}
    )
    numbers = np.asarray(Interpreter(values)(groups))
    if problems is None:
        return numbers
    least = np.full(problems.max() + 1, dataset.rows)
    np.minimum.at(least, problems, numbers)
    return np.asarray(np.where(problems > 0, numbers - least[problems], 0))


@dataclass(frozen=True)
class Dependence:
    """How the rows of a problem depend on each other.

    Attributes
    ----------
    units : for each row, a number from 0. Rows of different numbers are independent, so whatever
        samples, splits or weighs the rows must take those of one number together and in order.
    reason : what in the formula joins the rows, in words that can go into a refusal.
    is_recurrent : whether a row sees the row before it, so that their order matters.
    """

    units: np.ndarray
    reason: str
    is_recurrent: bool

    @cached_property
    def count(self) -> int:
        """The number of independent units."""
        return int(self.units.max()) + 1

    @cached_property
    def order(self) -> np.ndarray | None:
        """The rows, with those of each unit together; or None if they are so already."""
        if np.count_nonzero(np.diff(self.units)) < self.count:
            return None
        return np.argsort(self.units, kind="stable")

    @cached_property
    def starts(self) -> np.ndarray:
        """Where each unit begins in that order, and where the last ends."""
        units = self.units if self.order is None else self.units[self.order]
        return np.concatenate([[0], np.flatnonzero(np.diff(units)) + 1, [len(units)]])

    def lies_within(self, labels: np.ndarray) -> bool:
        """Whether the rows of each unit all have one label."""
        return _lies_within(self.units, labels)

    def require_several(self, what: str, advice: str) -> None:
        """Refuse something that needs more than one unit, unless there are."""
        if self.count < 2:
            raise SymgdError(f"{what}, but {self.reason}, which leaves one. {advice}")


def reason_for(roots: Sequence[Node]) -> str:
    """What in a formula makes its rows depend on each other; or nothing."""
    reasons: dict[str, None] = {}
    for link in links_in(roots):
        keys = " and ".join(map(describe, keys_of(link.groups)))
        what = "prev" if link.kind in STEPS else "cumsum" if link.groups.attr else "by="
        reasons[f"{what} joins {f'the rows of each {keys}' if keys else 'all the rows'}"] = None
    return " and ".join(reasons)


def is_recurrent(roots: Sequence[Node]) -> bool:
    """Whether a row sees the row before it."""
    return any(link.kind in STEPS for link in links_in(roots))


def refuse_dependence(roots: Sequence[Node], what: str, advice: str) -> None:
    """Refuse something that takes the rows to be independent, unless they are."""
    if reason := reason_for(roots):
        raise SymgdError(f"{what}, but {reason}. {advice}")


def dependence_of(roots: Sequence[Node], dataset: Dataset, sizes: Sizes) -> Dependence | None:
    """None if each row stands alone. Groups that cross each other make all rows one unit."""
    links = links_in(by_rows(roots, dataset.columns))
    if not links:
        return None
    groupings = dict.fromkeys(unordered(link.groups) for link in links)
    numbers = [group_numbers(each, dataset, sizes).astype(np.intp) for each in groupings]
    units = min(numbers, key=np.max)
    is_stacked = any(each.ndim > 1 for each in numbers)
    if is_stacked or not all(_lies_within(each, units) for each in numbers):
        units = np.zeros(dataset.rows, np.intp)
    return Dependence(units, reason_for(roots), is_recurrent(roots))


def _lies_within(groups: np.ndarray, units: np.ndarray) -> bool:
    unit_of = np.empty(groups.max() + 1, units.dtype)
    unit_of[groups] = units
    return bool((unit_of[groups] == units).all())
