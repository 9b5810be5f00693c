"""Dask collections as data. Workers run the same kernels on their chunks, and return only sums."""
