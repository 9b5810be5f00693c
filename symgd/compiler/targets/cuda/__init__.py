"""Kernels in CUDA C++, for sums over independent rows."""
