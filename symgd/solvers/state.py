"""The records that a solver and its caller share, and the codes that they exchange."""

from symgd.solvers.primitives import layout

# Requests. The first are kernels, in the order of the table of addresses.
_FOR_SOLVERS = ("value", "gradient", "hessian", "normal", "whitened", "hvp", "diagonal")
MODES = (*_FOR_SOLVERS, "scores", "whitened_scores")
VALUE, GRADIENT, HESSIAN, NORMAL, WHITENED, HVP, DIAGONAL = range(len(_FOR_SOLVERS))
PAUSE, FLUSH_HISTORY, WATCH = range(len(MODES), len(MODES) + 3)
# Those of a sparse curvature, which Python keeps.
ASSEMBLE, MULTIPLY, FACTORISE, SUBSTITUTE, CHECK_SOLVED, GERSHGORIN = range(WATCH + 1, WATCH + 7)

RUNNING, CONVERGED, LIMIT, STALLED, DIVERGED, UNBOUNDED, BAD_START, STOPPED, NO_MEMORY = range(9)

# Working memory, in vectors and square matrices of the number of parameters.
WORK_VECTORS, WORK_SQUARES = 32, 6
LINE = 8  # doubles in a cache line, on one of which the working memory starts
HISTORY_LENGTH = 4096
NEVER = 2**62  # a count that is not reached

# What every solver needs. Each has a record of its own besides, in its module.
RUN = layout(
    # The objective.
    kernels=int,  # for each mode the main kernel, then the penalty's; 0 to call back instead
    frame=int,
    penalty_frame=int,  # 0 without a penalty
    start=int,
    stop=int,
    order=int,
    problem=int,
    scale=float,
    # The parameters.
    size=int,
    x=int,  # the start, and at the end the best point
    lower=int,
    upper=int,
    l1=int,  # each entry's weight in an L1 term, which the kernels leave out
    constrained=int,  # whether there is any bound or L1 weight
    # The task.
    settings=int,  # the solver's own record
    many=int,  # a `MANY` record, or 0 for one problem
    max_iter=int,
    tol=float,
    by_slopes=int,  # whether changes of the loss are taken from gradients, as rounding hides them
    slope_scale=float,  # and if so, what stands in for the first loss
    work=int,
    used=int,
    # The exchange with Python.
    callback=int,  # void callback(request, x, v, out)
    go_on=int,  # set by the callback; if it fails to, for whatever reason, the solver stops
    watched=int,  # whether the caller wants to see each iterate
    history=int,  # 0 to keep none
    recorded=int,
    pause_every=int,
    since_pause=int,
    allowance=int,  # evaluations left before the solver returns, to be resumed in another form
    # The progress.
    begun=int,
    status=int,
    iterations=int,
    loss=float,
    first_loss=float,
    base=float,  # what those two are measured from: 0, unless `by_slopes`
    singular=int,  # whether curvature was missing, or nearly so, in some direction at the end
    certified=int,  # whether the end is proved to be a minimum
)

# Items `first` to `last` - 1 of a list of problems. The addresses are of arrays.
MANY = layout(
    first=int,
    last=int,
    mode=int,
    length=int,  # of a result
    offsets=int,  # by problem
    scales=int,
    numbers=int,  # by item: its problem
    limits=int,  # its steps at most, if it is solved
    boxes=int,  # its lower and upper bounds, if they are its own; the run is then constrained
    directions=int,  # its vector or square matrix, if the mode takes one
    points=int,
    results=int,
)
SOLVE = -1  # in place of a mode to evaluate
RESULT_FIELDS = ("status", "loss", "iterations", "singular", "first_loss", "certified")
