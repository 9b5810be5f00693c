"""One of a list of numbers, picked by an axis: what differs among terms that were rolled up."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from symgd.compiler.graph.build import eq, lt, select, when
from symgd.compiler.graph.describe import describe
from symgd.compiler.graph.evaluate import Interpreter
from symgd.compiler.graph.facts import Sign
from symgd.compiler.graph.node import ONE, Node, make
from symgd.compiler.graph.operations import Operation, register


def choose(index: Node, options: Sequence[Node], first: int = 0) -> Node:
    """Pick an option by halving, so that a constant index folds to it at once."""
    if len(options) == 1:
        return options[0]
    half = len(options) // 2
    lower = choose(index, options[:half], first)
    return select(lt(index, first + half), lower, choose(index, options[half:], first + half))


def pick(index: Node, options: Sequence[Node]) -> Node:
    """The option that an index counts to. Constants are kept out of the way of walks."""
    if options[0].op == "const":
        return make("pick", (index,), tuple(options))
    return make("pick", (index, *options))


def options_of(node: Node) -> tuple[Node, ...]:
    """What a pick picks among."""
    return node.attr or node.args[1:]


class Pick(Operation):
    """One of some constants or parameters. Kernels read it from an array; see `rolling`."""

    def rewritten(self, node: Node, *columns: Any) -> Node | None:
        return choose(node.args[0], options_of(node)) if choose in columns else None

    def value(self, node: Node, run: Interpreter) -> Any:
        if any(option.axes for option in options_of(node)):
            return super().value(node, run)
        return run.entries(np.array(list(map(run, options_of(node)))), node.args[:1], node)

    def partials(self, node: Node, active: Collection[Node]) -> Sequence[Node | None]:
        index, *options = node.args
        return [None, *(when(eq(index, k), ONE) for k in range(len(options)))]

    def sign_of(self, node: Node, signs: Sequence[Sign]) -> Sign:
        signs = signs[1:] or [option.operation.sign_of(option, ()) for option in node.attr]
        return min(sign[0] for sign in signs), max(sign[1] for sign in signs)

    def text(self, node: Node, depth: int, context: int) -> str:
        return f"[{describe(options_of(node)[0])}, ...]"


register(Pick("pick", formula=choose, inlined=True, finite=True, exact=True))
