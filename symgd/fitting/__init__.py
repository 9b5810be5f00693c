"""A bound problem and options in; a `Fit` out: choose a solver, run it, and judge the result."""
