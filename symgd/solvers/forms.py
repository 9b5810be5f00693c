"""Run a solver as plain Python, until the work repays compiling it.

The two forms give the same bits, and either can resume the other's run, so the choice changes
nothing but the time. A compile takes seconds, but serves every later process too.
"""

import collections
import contextlib
import ctypes
import functools
import warnings
from types import ModuleType
from typing import Any

import numpy as np

from symgd.progress import announce_if_slow
from symgd.runtime import loader
from symgd.solvers import standalone, state

# Seconds of plain Python that are worth a compile: foreseen for one job, and spent by the process.
LONG_JOB, LONG_USE = 0.25, 1.0
# With its size fixed, a small solver's loops unroll, and it takes about half as long. That is
# worth a further second of compiling once a process has so many evaluations at that size to do.
MOST_UNROLLED, MANY_EVALUATIONS = 8, 100_000
_ENTRY = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)


class Solver:
    """One of the solvers, on one back end.

    Attributes
    ----------
    code : the compiled form, or None.
    spent : the estimated seconds for which this process has run it as plain Python.
    """

    def __init__(self, module: ModuleType, through_numba: bool) -> None:
        self.module, self.through_numba = module, through_numba
        self.code: Any = None
        self.spent, self._tried = 0.0, False
        self._evaluations: dict[str, float] = collections.defaultdict(float)
        self._specialised: dict[str, Any] = {}
        if not through_numba:
            with contextlib.suppress(Exception):  # not cached; `compile` reports any other fault
                self._load(may_compile=False)

    def is_due(self, foreseen: float = 0.0) -> bool:
        """Whether to compile, before a job that would take so many seconds as plain Python."""
        settled = self.code is not None or self._tried
        return not settled and (foreseen >= LONG_JOB or self.spent >= LONG_USE)

    def compile(self) -> None:
        """Compile once. If that fails, warn, and stay with plain Python."""
        with loader.lock:
            if self.code is not None or self._tried:
                return
            try:
                with announce_if_slow("compiling the solver"):
                    self._load(may_compile=True)
            except Exception as error:
                self._tried = True
                warnings.warn(
                    f"The solver could not be compiled ({type(error).__name__}: {error}). It goes "
                    "on as plain Python, with the same results but more slowly.",
                    RuntimeWarning,
                    stacklevel=2,
                )

    def specialised(self, run: Any, settings: Any, evaluations: float) -> Any:
        """Code for just such runs as this, if they are small and have enough work; or None."""
        listed = getattr(self.module, "FIXED", ())
        if not listed or self.code is None or self.through_numba or run.size > MOST_UNROLLED:
            return None
        records = zip((run, settings), listed, strict=True)
        fixed = {name: getattr(record, name) for record, (_, names) in records for name in names}
        with loader.lock:
            self._evaluations[key := str(fixed)] += evaluations
            if key not in self._specialised and self._evaluations[key] >= MANY_EVALUATIONS:
                library = None
                with contextlib.suppress(Exception), announce_if_slow("compiling the solver"):
                    library = standalone.load(self.module.__name__, "entry", True, **fixed)
                self._specialised[key] = library  # if that failed, the general code will do
            library = self._specialised.get(key)
        return library and _ENTRY(library["entry"])

    def advance(self, run: Any, cost: float, specialised: Any = None) -> bool:
        """Go on with a run, whose evaluations each `cost` so many seconds of plain Python.

        Returns whether it has ended. If not, it is time to compile.
        """
        run.allowance = state.NEVER
        if (code := specialised or self.code) is not None:
            return not code(ctypes.addressof(run))
        if not self._tried:
            run.allowance = max(int(min((LONG_USE - self.spent) / cost, state.NEVER)), 0) + 1
        allowed = run.allowance
        with np.errstate(all="ignore"):
            unfinished = self.module.entry(ctypes.addressof(run))
        self.spent += (allowed - run.allowance) * cost
        return not unfinished

    def _load(self, may_compile: bool) -> None:
        if self.through_numba:
            from symgd.solvers import jit

            self._library = jit.compile_here(self.module.entry)
            self.code = _ENTRY(self._library.address)
        else:
            self._library = standalone.load(self.module.__name__, "entry", may_compile)
            self.code = _ENTRY(self._library["entry"])


@functools.cache
def solver_for(module: ModuleType, through_numba: bool) -> Solver:
    """The process's one `Solver` for a module and a back end."""
    return Solver(module, through_numba)
