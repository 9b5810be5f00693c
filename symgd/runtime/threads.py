"""Run numbered tasks on threads. Kernels release the GIL, so plain Python threads will do."""

import contextlib
import numbers
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

from symgd.errors import SymgdError

MOST_THREADS = 256
_VARIABLES = ("SYMGD_NUM_THREADS", "NUMBA_NUM_THREADS", "OMP_NUM_THREADS")
_pool = ThreadPoolExecutor(MOST_THREADS, "symgd")


def _forget_threads() -> None:
    """A forked child has none of its parent's threads."""
    global _pool
    _pool = ThreadPoolExecutor(MOST_THREADS, "symgd")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_threads)


def checked_threads(threads: int | None) -> int | None:
    """A user's thread count, if it is one."""
    if threads is not None and not (isinstance(threads, numbers.Integral) and threads >= 1):
        raise SymgdError(f"threads must be a whole number from 1, or None; not {threads!r}.")
    return threads


def thread_count(wanted: int | None) -> int:
    """As many as wanted, or as the environment says, or as there are cores for this process."""
    if wanted is not None:
        return min(int(wanted), MOST_THREADS)
    cores = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    for variable in _VARIABLES:
        limit = os.environ.get(variable, "").partition(",")[0].strip()
        if limit.isdecimal() and int(limit) > 0:
            return min(int(limit), cores, MOST_THREADS)
    return min(cores, MOST_THREADS)


def run_tasks(task: Callable[[int], None], count: int, threads: int) -> None:
    """Do tasks 0 to count - 1, in this thread and others.

    Whatever is raised, no task is still running on return: they write to the caller's memory.
    """
    numbers, cancelled = iter(range(count)), threading.Event()

    def work() -> None:
        for number in numbers:
            if cancelled.is_set():
                break
            task(number)

    def assist(helper: Future[None]) -> None:
        if helper.set_running_or_notify_cancel():
            try:
                work()
            except BaseException as error:
                cancelled.set()
                helper.set_exception(error)
            else:
                helper.set_result(None)

    # The futures are made here, as a `submit` that raises may still have queued its work.
    helpers: list[Future[None]] = [Future() for _ in range(min(threads, count) - 1)]
    try:
        with contextlib.suppress(RuntimeError):  # Python is exiting, or no thread can be started
            for helper in helpers:
                _pool.submit(assist, helper)
        work()
    except BaseException:
        cancelled.set()
        raise
    finally:
        _join(helpers)


def _join(helpers: list[Future[None]]) -> None:
    """Wait for all that have begun, even through Ctrl-C, and raise the first error."""
    first: BaseException | None = None
    while helpers:
        try:
            error = None if helpers[-1].cancel() else helpers[-1].exception()
            helpers.pop()
        except KeyboardInterrupt as interrupt:
            error = interrupt
        first = first or error
    if first is not None:
        raise first
