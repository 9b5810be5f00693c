"""Sparse curvature. Importing any module here imports `scipy.sparse`, so do so only when needed."""
