"""Random effects, integrated out by Laplace's approximation. This imports `scipy.sparse`."""
