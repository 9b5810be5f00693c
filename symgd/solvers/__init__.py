"""The optimisers, as loops that numba compiles once for all formulas.

A solver takes the address of a `state.RUN` record and reaches kernels by their addresses, or asks
Python for a result where that needs threads or a cluster. Only `state` is imported at run time.
"""
