"""A scalar formula's value, gradient and Hessian from the interpreter, which compiles nothing."""

import numpy as np

from symgd.compiler.differentiate import forward, reverse
from symgd.compiler.graph.evaluate import Interpreter
from symgd.compiler.graph.node import ZERO
from symgd.compiler.read.formula import Statement
from symgd.compiler.stabilise import stabilise


def derivatives(formula, at, data=None, as_typed=False):
    """In the names of `at`. With `as_typed`, the formula is not rewritten."""
    roots = Statement(formula, list(at)).lower().roots
    root = roots[0] if as_typed else stabilise(roots, set(at))[0][0]

    def by_name(derivative):
        slopes = {entry.attr.name: slope for entry, slope in derivative.items()}
        return [slopes.get(name, ZERO) for name in at]

    gradient = by_name(reverse.gradient(root, at))
    hessian = list(map(by_name, forward.jacobian(gradient, at)))
    run = Interpreter({name: np.float64(x) for name, x in {**at, **(data or {})}.items()})
    numbers = np.vectorize(lambda node: float(run(node)), otypes=[float])
    with np.errstate(all="ignore"):
        return float(run(root)), numbers(gradient), numbers(hessian)
