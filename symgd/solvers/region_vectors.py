"""The rows of a trust region's table of vectors."""

SLOPE = 0  # of the whole objective, where it can be descended
STEP = 1  # the step being tried
FREE = 2  # the step to the model's own minimum
POINT = 3  # the point being tried
SCALES = 4  # the shape of the region
PEAKS = 5  # the root of each parameter's greatest curvature so far
REACH = 6  # each parameter's greatest magnitude so far
TOUCHED = 7  # how often a step has met its bound
BOX = 8  # two rows: the least and the most that each parameter may become in this step
ROOM = 10  # four spare rows for the subproblem
VECTORS = 14
