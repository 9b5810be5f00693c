"""Limits of size and nesting. Past them, input is refused at once."""

TEXT_LENGTH = 2_000_000
NESTING = 1_000
AXES = 16  # of an array that a formula computes, with the indices of the sums around it
NESTED_VARIABLES = 3  # of integrals and roots inside each other
MIXED_EFFECTS = 500  # random effects that reach each other through prev or sums across rows
EFFECTS = 16  # random effects that one row reads
INLINED = 200_000  # operations that calls of one's own functions write out
GRAPH_NODES = 500_000
NUMBER_BITS = 33_220  # 10,000 decimal digits
STATES = 1_000  # of differential equations, each with its own name
SOLVER_STEPS = 1_000_000  # of one solve by the explicit method
SOLVE_ENTRIES = 2**26  # of the working memory of a kernel's solves
ARRAY_ENTRIES = 2**31 - 1
DENSE_ENTRIES = 2**30
KEPT_ENTRIES = 2**29  # that one kernel keeps from one pass over the rows for the next
PRECISE_ROWS = 100  # that one call computes again in high precision
PRECISE_OPERATIONS = 20_000  # in one evaluation of all those rows
