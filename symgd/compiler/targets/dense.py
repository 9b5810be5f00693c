"""Large dense matrices by BLAS and LAPACK, for kernels to call in place of their own loops."""

import _thread
import ctypes
import functools
import math
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from symgd.compiler.loops.form import Delegated

_PANEL = 64  # rows that are transposed at once, so that both sides stay in the cache
_LEAST_NORMAL = 2.0**-1022
_SECONDS_TO_RETURN = 0.01


class _OneThread:
    """Holds BLAS to one thread while any routine runs, as its bits depend on their number."""

    def __init__(self) -> None:
        self._lock, self._users = threading.Lock(), 0

    @functools.cached_property
    def _pools(self) -> Any:
        import scipy.linalg  # noqa: F401 (it brings a BLAS of its own)
        from threadpoolctl import ThreadpoolController

        return ThreadpoolController().select(user_api="blas")

    @contextmanager
    def held(self) -> Iterator[None]:
        with self._lock:
            if not self._users:
                self._limit = self._pools.limit(limits=1)
            self._users += 1
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1
                if not self._users:
                    self._limit.restore_original_limits()


_ONE_THREAD = _OneThread()


def multiply(left: np.ndarray, right: np.ndarray, out: np.ndarray) -> bool:
    """out <- left @ right."""
    np.matmul(left, right, out=out)
    return True


def factor(totals: np.ndarray, square: np.ndarray, work: np.ndarray, inverts: bool = False) -> bool:
    """totals <- the determinant and its logarithm. Declines what is singular or not finite."""
    if work.flags.c_contiguous:
        square, work = square.T, work.T
    pivots = _by_cholesky(square, work, inverts)
    if pivots is None:
        pivots = _by_lu(square, work, inverts)
    totals[:] = _product(pivots), np.sum(np.log(abs(pivots)))
    return math.isfinite(totals[1])


def invert(totals: np.ndarray, square: np.ndarray, inverse: np.ndarray) -> bool:
    """As `factor`, leaving the inverse."""
    return factor(totals, square, inverse, inverts=True)


def adjugate(totals: np.ndarray, square: np.ndarray, inverse: np.ndarray, out: np.ndarray) -> bool:
    """As `invert`, and out <- the adjugate. Declines if the determinant has left the floats."""
    if not (invert(totals, square, inverse) and _LEAST_NORMAL < abs(totals[0]) < math.inf):
        return False
    np.multiply(inverse, totals[0], out=out)
    return True


def _product(pivots: np.ndarray) -> float:
    """The exponent is kept apart, since a partial product may leave the floats and return."""
    mantissa, exponent = 1.0, 0
    for pivot in pivots.tolist():
        mantissa, shift = math.frexp(mantissa * pivot)
        exponent += shift
    return float(np.ldexp(mantissa, exponent))


def _by_cholesky(square: np.ndarray, work: np.ndarray, inverts: bool) -> np.ndarray | None:
    """The pivots, if the matrix is symmetric and positive definite."""
    from scipy.linalg import lapack

    if not all(np.array_equal(below, right.T) for below, right in _panels(square)):
        return None
    work[...] = square
    if lapack.dpotrf(work, clean=False, overwrite_a=True)[1]:
        return None
    pivots = work.diagonal() ** 2
    if inverts:
        lapack.dpotri(work, overwrite_c=True)
        for below, right in _panels(work.T):
            width = len(right)
            right[:, :width] = np.where(np.tri(width, dtype=bool), below[:width], below[:width].T)
            right[:, width:] = below[width:].T
    return np.asarray(pivots)


def _by_lu(square: np.ndarray, work: np.ndarray, inverts: bool) -> np.ndarray:
    """The pivots, each with the sign of its swap."""
    from scipy.linalg import lapack

    work[...] = square
    swaps = lapack.dgetrf(work, overwrite_a=True)[1]
    pivots = np.where(swaps == np.arange(len(work)), 1, -1) * work.diagonal()
    if inverts:
        lapack.dgetri(work, swaps, lwork=_PANEL * len(work), overwrite_lu=True)
    return np.asarray(pivots)


def _panels(square: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Some columns from the diagonal down, and the rows that mirror them."""
    for k in range(0, len(square), _PANEL):
        yield square[k:, k : k + _PANEL], square[k : k + _PANEL, k:]


_ROUTINES: dict[str, Callable[..., bool]] = {
    routine.__name__: routine for routine in (multiply, factor, invert, adjugate)
}


def callback(statement: Delegated) -> Any:
    """A C function of each operand's address and lengths, which gives 1 if it did the work."""
    return _callback(statement.routine, tuple(each.order for each in statement.operands))


@functools.cache
def _callback(routine: str, orders: tuple[tuple[int, ...], ...]) -> Any:
    def run(*words: int) -> int:
        try:
            with _ONE_THREAD.held(), np.errstate(all="ignore"):
                return int(_ROUTINES[routine](*_views(words, orders)))
        except MemoryError:
            return 0
        except KeyboardInterrupt:  # it would be lost in leaving a callback, so it is sent again
            threading.Timer(_SECONDS_TO_RETURN, _thread.interrupt_main).start()
            return 0

    count = sum(1 + len(order) for order in orders)
    return ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * count)(run)


def _views(words: Sequence[int], orders: Sequence[tuple[int, ...]]) -> Iterator[np.ndarray]:
    for order in orders:
        (address, *shape), words = words[: 1 + len(order)], words[1 + len(order) :]
        memory = (ctypes.c_double * math.prod(shape)).from_address(address)
        yield np.ctypeslib.as_array(memory).reshape(shape).transpose(order)
