"""Graph in; an equal graph out, in primitives whose values and derivatives keep their digits."""

from collections.abc import Sequence

from symgd.graph.node import Node


def stabilise(roots: Sequence[Node]) -> tuple[list[Node], list[str]]:
    """Return the rewritten roots, and the identity of each rule that was used."""
    return list(roots), []
