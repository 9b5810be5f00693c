"""A trust region's record, and the rows of its table of vectors."""

from symgd.solvers.primitives import layout

SETTINGS = layout(
    mode=int,  # that the method takes its model from
    last_mode=int,  # that gives the exact Hessian, to end with
    first_radius=float,  # against the length of the start
    relative=int,  # whether the region's shape follows the parameters' magnitudes
    sparse=int,  # whether Python keeps the matrix, and the kernels give only a gradient
    lapack=int,  # the address of its Cholesky factorisation, or 0
    # The progress.
    model=int,  # the mode of the current point's result
    trial=int,  # and of the next point's
    may_switch=int,  # whether the last mode has yet to be tried
    steady=int,  # whether the factor's pivots are like those of the point before
    radius=float,
    current=int,  # which of the two results is the current point's
    noise=float,  # the measured rounding of the loss, or 0
    last_predicted=float,  # the reduction predicted for the last step, if that was Newton's
    last_rate=float,  # and its ratio to the one before
    blurred=int,  # whether the last Hessian had a pivot that only products could measure
    idle=int,  # steps in a row that left the loss as it was
    runaway=int,  # and such steps that were long, and outward
)

SLOPE = 0  # the projected gradient
STEP = 1  # the step being tried
NEWTON = 2  # the step to the model's own minimum
POINT = 3  # the point being tried
SCALES = 4  # the shape of the region
PEAKS = 5  # the root of each parameter's greatest curvature so far
REACH = 6  # each parameter's greatest magnitude so far
TOUCHED = 7  # how often a step has met its bound
LEAST, MOST = 8, 9  # the box: what each parameter may become in this step
HELD = 10  # infinity for a variable that this step leaves alone, and otherwise 0
GRADIENT = 11  # as the kernel gave it
ORIGIN = 12  # the start
PIVOTS = 13  # of the last factor for Newton's step
SPARE = 14  # three rows
VECTORS = 17
