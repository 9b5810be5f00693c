"""Where a value that is not finite comes from."""

import numpy as np

from symgd.compiler.graph.build import CONDITIONS
from symgd.compiler.graph.evaluate import Interpreter
from symgd.compiler.graph.node import Node


def origin(node: Node, interpreter: Interpreter) -> Node:
    """Follow the trouble down, through the branches taken, to where it begins."""
    while True:
        operands = [arg for arg in node.args if arg.op not in CONDITIONS]
        if node.operation.procedure:  # limits may be infinite, and the variable has no one value
            operands = [a for a in operands[1:] if np.isnan(interpreter(a)).any()]
        if node.op in ("select", "when") and np.size(taken := interpreter(node.args[0])) == 1:
            operands = operands[:1] if np.all(taken) else operands[1:]
        bad = [
            arg for arg in operands if arg.op != "const" and not np.isfinite(interpreter(arg)).all()
        ]
        if not bad:
            return node
        node = bad[0]
