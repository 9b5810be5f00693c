"""The optimisers: one source, which runs as plain Python or is compiled once for all formulas.

A solver takes the address of a `state.RUN` record and reaches kernels by their addresses, or asks
Python for a result where that needs threads or a cluster. `forms` chooses how it runs.
"""
