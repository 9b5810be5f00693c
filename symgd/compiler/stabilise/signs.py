"""What is known of a node's sign, wherever the node is not NaN."""

import weakref
from collections.abc import Callable
from typing import Generic, TypeVar

from symgd.compiler.graph.node import Node

T = TypeVar("T")


class Fact(Generic[T]):
    """A property that follows from the same property of other nodes, found once for each node.

    `derive` may ask for the property of each of `needs(node)`, which is then already known, so
    depth costs no stack. A value must not hold its own node, or neither would be freed.
    """

    def __init__(self, needs: Callable[[Node], tuple[Node, ...]], derive: Callable[[Node], T]):
        self.needs, self.derive = needs, derive
        self.known: weakref.WeakKeyDictionary[Node, T] = weakref.WeakKeyDictionary()

    def __call__(self, root: Node) -> T:
        stack = [(root, False)]
        while stack:
            node, ready = stack.pop()
            if ready:
                self.known[node] = self.derive(node)
            elif node not in self.known:
                stack.append((node, True))
                stack.extend((part, False) for part in self.needs(node))
        return self.known[root]


def _least_sign(node: Node) -> int:
    """The rules ask only what is not negative, so no upper bound is carried."""
    return node.operation.sign_of(node, [(_sign(arg), 1) for arg in node.args])[0]


_sign = Fact(lambda node: node.args, _least_sign)


def is_positive(node: Node) -> bool:
    """Whether the node is above 0, in exact arithmetic."""
    return _sign(node) > 0


def is_nonnegative(node: Node) -> bool:
    """Whether the node is never below 0."""
    return _sign(node) >= 0
