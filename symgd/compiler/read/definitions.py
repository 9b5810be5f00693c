"""Functions that are written in the notation itself, and that every text may call.

A definition uses no symbol but its arguments, and may call those above it.
"""

DEFINITIONS = """
outer(u, v) = u[:, None] @ v[None, :]
"""
