"""The one representation of a formula: an immutable, interned graph of scalar operations.

A node stands for an array with one dimension for each of its free axes. Operands broadcast by
axis, and a reduction removes one. The rows of a data set are one more axis, `ROW`.
"""

# Each family enters its operations in the table, which must be whole before a formula is built.
from symgd.compiler.graph.families import (  # noqa: F401
    arithmetic,
    conditions,
    functions,
    implicit,
    incomplete_beta,
    links,
    lists,
    matrices,
    powers,
    primitives,
    profiles,
    reductions,
)
