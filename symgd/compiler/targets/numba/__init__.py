"""The loop form as Python for `numba.njit`: in a stand-alone file, or as a kernel."""
