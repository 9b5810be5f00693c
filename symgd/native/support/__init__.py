"""Routines that kernels call. They are compiled by numba, once for each installation."""
