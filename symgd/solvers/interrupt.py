"""Ctrl-C during a fit."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class Interrupted(KeyboardInterrupt):
    """Raised when Ctrl-C stops a fit.

    Attributes
    ----------
    fit : Fit or Fits
        The progress so far. Resume with ``start=error.fit.x``. After an uncaught one, an
        interactive interpreter has it as ``sys.last_value.fit``.
    """

    __module__ = "symgd"  # for pickles

    def __init__(self, fit: Any) -> None:
        super().__init__("The fit so far is this exception's .fit; resume with start=fit.x.")
        self.fit = fit

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.fit,)


class Interrupts:
    """Keeps what Ctrl-C raises, as an exception that leaves a callback from C would be lost.

    Attributes
    ----------
    may_raise : set while a handler stands ready, so that long work in Python ends at once.
    """

    def __init__(self) -> None:
        self.error: BaseException | None = None
        self.may_raise = False

    def keep(self, error: BaseException) -> None:
        """Note the first error."""
        self.error, self.may_raise = self.error or error, False

    def check(self) -> None:
        """Raise the error, if there has been one."""
        if self.error is not None:
            raise self.error

    @contextmanager
    def deferred(self) -> Iterator[None]:
        """Catch Ctrl-C for the length of a block."""
        previous = signal.getsignal(signal.SIGINT)
        if threading.current_thread() is not threading.main_thread() or not callable(previous):
            yield
            return

        def handle(number: int, frame: Any) -> None:
            try:
                previous(number, frame)
            except BaseException as error:
                raising = self.may_raise
                self.keep(error)
                if raising:
                    raise

        signal.signal(signal.SIGINT, handle)
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, previous)
