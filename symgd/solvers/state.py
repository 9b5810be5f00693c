"""The record that a solver and its caller share, and the codes that they exchange."""

import numpy as np

# Requests. The first are kernels, in the order of the table of addresses.
MODES = ("value", "gradient", "hessian", "normal", "whitened", "hvp", "diagonal", "scores")
VALUE, GRADIENT, HESSIAN, NORMAL, WHITENED, HVP, DIAGONAL, SCORES = range(len(MODES))
PAUSE, FLUSH_HISTORY, WATCH = range(len(MODES), len(MODES) + 3)

RUNNING, CONVERGED, LIMIT, STALLED, DIVERGED, UNBOUNDED, BAD_START, STOPPED, NO_MEMORY = range(9)

# Working memory, in vectors and square matrices of the number of parameters.
WORK_VECTORS, WORK_SQUARES = 32, 6
HISTORY_LENGTH = 4096

_ADDRESSES = (
    "kernels",  # for each mode the main kernel, then the penalty's; 0 to call back instead
    "callback",  # void callback(request, x, v, out)
    "frame",
    "penalty_frame",  # 0 without a penalty
    "order",
    "x",  # the start, and at the end the best point
    "lower",
    "upper",
    "l1",  # each entry's weight in an L1 term, which the kernels leave out
    "scales",  # for L-BFGS, a guess at the inverse Hessian's diagonal
    "schedule",  # the kernel of the learning rate as a formula in t, or 0
    "schedule_frame",
    "history",  # 0 to keep none
    "work",
)
_COUNTS = (
    "size",
    "start",
    "stop",
    "problem",
    "curvature",  # the mode that a trust region's model comes from
    "memory",
    "batch",
    "adaptive",  # Adam's scaling
    "nesterov",
    "seed",
    "constrained",  # whether there is any bound or L1 weight
    "relative",  # whether a trust region's shape follows the parameters' magnitudes
    "watched",  # whether the caller wants to see each iterate
    "max_iter",
    "pause_every",
    "since_pause",
    "go_on",  # set by the callback; if it fails to, for whatever reason, the solver stops
    "status",
    "iterations",
    "recorded",
    "singular",  # whether curvature was missing in some direction at the end
    "ill_conditioned",  # whether it was nearly so
    "used",
)
_NUMBERS = (
    "scale",
    "tol",
    "rate",
    "momentum",
    "decay",
    "epsilon",
    "radius",
    "loss",
    "first_loss",
    "noise",
)
RUN = np.dtype([(n, np.int64) for n in (*_ADDRESSES, *_COUNTS)] + [(n, float) for n in _NUMBERS])

# What the loop over many problems reads and writes: addresses of arrays with an entry a problem.
MANY = np.dtype(
    [
        (name, np.int64)
        for name in ("solver", "mode", "length", "offsets", "scales", "points", "results")
    ]
)
RESULT_FIELDS = ("status", "loss", "iterations", "singular")
