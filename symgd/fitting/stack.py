"""Arrays that share a leading axis, so that one piece of code serves one fit or thousands."""

from collections.abc import Callable, Iterator
from typing import Any, Self

import numpy as np


class Stack:
    """A dataclass whose fields are arrays, or stacks, of one length. Indexing takes from each."""

    def __len__(self) -> int:
        return len(next(iter(vars(self).values())))

    def __getitem__(self, chosen: Any) -> Self:
        return type(self)(**{name: value[chosen] for name, value in vars(self).items()})

    def __setitem__(self, chosen: Any, other: Self) -> None:
        for name, value in vars(self).items():
            value[chosen] = getattr(other, name)

    def parts(self, chosen: np.ndarray, longest: int | None = None) -> Iterator[Self]:
        """The items of a mask, in one part or several. Changes to a part are written back."""
        (numbers,) = chosen.nonzero()
        step = longest or len(chosen)
        if len(numbers) == len(chosen) <= step:
            yield self
            return
        for first in range(0, len(numbers), step):
            part = self[numbers[first : first + step]]
            yield part
            self[numbers[first : first + step]] = part

    def passing(self, chosen: np.ndarray, test: Callable[[Self], np.ndarray]) -> np.ndarray:
        """Which items pass a test that only those of a mask take."""
        passed = np.zeros(len(chosen), bool)
        for part in self.parts(chosen):
            passed[chosen] = test(part)
        return passed
