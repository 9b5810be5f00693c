"""Kernels and data in; numbers out. Loads kernels on first use, and runs them on threads."""
