"""Derivatives' terms in; the loop form out: statements that a target has only to print.

`schedule` groups the work into nests, `order` picks each nest's loop order, and `lower` writes the
statements, with their buffers and first values. `form` defines them.
"""
