"""A graph and its data in; numbers out. Compiles kernels on first use and runs them on threads."""
