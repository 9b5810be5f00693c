"""One of a list of numbers, picked by an axis: what differs among terms that were rolled up."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from symgd.compiler.graph.build import eq, lt, select, when
from symgd.compiler.graph.evaluate import Interpreter
from symgd.compiler.graph.facts import Sign
from symgd.compiler.graph.node import ONE, Node
from symgd.compiler.graph.operations import Operation, register


def choose(index: Node, options: Sequence[Node], first: int = 0) -> Node:
    """Pick an option by halving, so that a constant index folds to it at once."""
    if len(options) == 1:
        return options[0]
    half = len(options) // 2
    lower = choose(index, options[:half], first)
    return select(lt(index, first + half), lower, choose(index, options[half:], first + half))


class Pick(Operation):
    """The operand that the first one counts to. Kernels read it from an array; see `rolling`."""

    def value(self, node: Node, run: Interpreter) -> Any:
        index, *options = node.args
        if any(option.axes for option in options):
            return super().value(node, run)
        return run.entries(np.array(list(map(run, options))), [index], node)

    def partials(self, node: Node, active: Collection[Node]) -> Sequence[Node | None]:
        index, *options = node.args
        slopes = (when(eq(index, k), ONE) if o in active else None for k, o in enumerate(options))
        return [None, *slopes]

    def sign_of(self, node: Node, signs: Sequence[Sign]) -> Sign:
        return min(sign[0] for sign in signs[1:]), max(sign[1] for sign in signs[1:])

    def text(self, node: Node, depth: int, context: int) -> str:
        return f"[{node.args[1].operation.text(node.args[1], depth, 0)}, ...]"


register(
    Pick(
        "pick", formula=lambda index, *options: choose(index, options), inlined=True, finite=True,
        exact=True,
    )
)  # fmt: skip
