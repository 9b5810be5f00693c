"""A graph and its data in; numbers out. Compiles each kernel on first use and runs it on threads."""
