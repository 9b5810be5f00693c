"""Ctrl-C during a fit."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any


class Interrupted(KeyboardInterrupt):
    """Raised when Ctrl-C stops a fit.

    Attributes
    ----------
    fit : Fit
        The best point so far. Resume with ``start=error.fit.x``. After an uncaught one, the
        interpreter has it as ``sys.last_value.fit``.
    """

    def __init__(self, fit: Any) -> None:
        super().__init__("The fit so far is this exception's .fit; resume with start=fit.x.")
        self.fit = fit

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.fit,)


@contextmanager
def deferred_interrupts(keep: Callable[[BaseException], None]) -> Iterator[None]:
    """Hand what Ctrl-C raises to `keep`. Raised inside a callback from C, it would be lost."""
    previous = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(previous):
        yield
        return

    def handle(number: int, frame: Any) -> None:
        try:
            previous(number, frame)
        except BaseException as error:
            keep(error)

    signal.signal(signal.SIGINT, handle)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)
