"""Words for a person who is waiting: at a terminal or in a notebook, and never into a pipe."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from symgd.errors import import_extra

PATIENCE = 1.0  # seconds


def someone_is_watching() -> bool:
    """Whether standard error is a terminal or a notebook's cell."""
    stream = sys.stderr
    return stream is not None and (
        stream.isatty() or type(stream).__module__.startswith("ipykernel")
    )


@contextmanager
def announce_if_slow(task: str) -> Iterator[None]:
    """Say what is going on, if it takes a while."""
    if not someone_is_watching():
        yield
        return
    words = f"symgd: {task}; the result is cached for next time."
    timer = threading.Timer(PATIENCE, print, [words], {"file": sys.stderr})
    timer.start()
    try:
        yield
    finally:
        timer.cancel()


class Progress:
    """A bar that appears once a job has proved long, if `wanted` is None; or at once, or never."""

    def __init__(self, wanted: bool | None, total: int | None, unit: str) -> None:
        self.options = {"total": total, "unit": unit, "desc": "fitting", "leave": bool(wanted)}
        self.due = time.monotonic() + PATIENCE if wanted is None else None
        self.bar: Any = (
            import_extra("tqdm.auto", "progress").tqdm(**self.options) if wanted else None
        )

    def show(self, done: int, loss: float | None = None) -> None:
        """Move the bar."""
        if self.due is not None and time.monotonic() > self.due:
            self.due, self.bar = None, self._bar_if_possible()
        if self.bar is not None:
            if loss is not None:
                self.bar.set_postfix_str(f"loss {loss:.8g}", refresh=False)
            self.bar.update(max(done - self.bar.n, 0))

    def _bar_if_possible(self) -> Any:
        if not someone_is_watching():
            return None
        try:
            from tqdm.auto import tqdm
        except ImportError:
            return None
        return tqdm(**self.options)

    def close(self) -> None:
        """Take the bar down."""
        if self.bar is not None:
            self.bar.close()
