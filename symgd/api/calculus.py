"""Derivatives as SymPy expressions."""

from typing import Any

import sympy as sp

from symgd.compiler.graph.indices import refuse_outside
from symgd.compiler.read.formula import Statement
from symgd.compiler.read.tensor import Tensor
from symgd.compiler.stabilise import stabilise
from symgd.compiler.targets.sympy.assemble import Block, assemble
from symgd.compiler.targets.sympy.derive import derivatives, readable_outputs
from symgd.compiler.targets.sympy.matrices import MatrixWriter
from symgd.compiler.targets.sympy.symbols import Symbols
from symgd.errors import SymgdError


class _Derivatives:
    """A formula, ready to be differentiated and written."""

    def __init__(self, f: Any, wrt: Any) -> None:
        if wrt is None:
            raise SymgdError("Say what to differentiate in, as in wrt='a b' or wrt=[a, b].")
        self.formula = Statement(f, wrt, kind="calculus").lower()
        refuse_outside(self.formula.roots)
        symbols = Symbols(self.formula)
        self.params, self.writer = symbols.params, MatrixWriter(symbols)
        self.outputs = readable_outputs(self.formula, stabilise(self.formula.roots)[0])[:-1]

    def grid(self, outputs: list[Tensor]) -> list[list[Block]]:
        """A row of blocks for each output, and in it a block for each parameter."""
        return [
            [Block(slope, output.rank) for slope in derivatives(output, self.params)]
            for output in outputs
        ]


def gradient(f: Any, wrt: Any) -> Any:
    """Return the gradient as a formula.

    Parameters
    ----------
    f : SymPy expression, text, or a list of them
    wrt : symbol, list of symbols or names, or text such as "W[k,p] b[k]"

    Returns
    -------
    Matrix or matrix expression
        A column over the entries of `wrt`, or a matrix of its shape if `wrt` is one matrix. For a
        vector `f`, the transposed Jacobian.

    Examples
    --------
    >>> gradient("x.T @ A @ x", "x")
    (A + A.T)*x
    """
    calculus = _Derivatives(f, wrt)
    if calculus.formula.is_scalar and len(calculus.params) == 1:
        (param,) = calculus.params
        symbol = calculus.writer.symbol(param)
        is_row = isinstance(symbol, sp.MatrixExpr) and symbol.rows == 1
        if is_row or len(param.shape) == 2:
            (slope,) = derivatives(calculus.outputs[0], [param])
            return assemble([[Block(slope, slope.rank - 1)]], calculus.writer)
    columns = zip(*calculus.grid(calculus.outputs), strict=True)
    return assemble([[block.transposed() for block in row] for row in columns], calculus.writer)


def jacobian(f: Any, wrt: Any) -> Any:
    """Return the Jacobian as a formula.

    Parameters
    ----------
    f : SymPy expression, text, or a list of them
    wrt : symbol, list of symbols or names, or text such as "W[k,p] b[k]"

    Returns
    -------
    Matrix or matrix expression
        Outputs by inputs. The entries of a matrix are counted by rows.
    """
    calculus = _Derivatives(f, wrt)
    return assemble(calculus.grid(calculus.outputs), calculus.writer)


def hessian(f: Any, wrt: Any) -> Any:
    """Return the Hessian as a formula.

    Parameters
    ----------
    f : SymPy expression or text, whose value is one number
    wrt : symbol, list of symbols or names, or text such as "W[k,p] b[k]"

    Returns
    -------
    Matrix or matrix expression
        Inputs by inputs. The entries of a matrix are counted by rows.
    """
    calculus = _Derivatives(f, wrt)
    output, *others = calculus.outputs
    if others or output.rank:
        raise SymgdError(
            "Only a formula whose value is one number has a Hessian. Take one entry or a sum of "
            "them, or use jacobian."
        )
    return assemble(calculus.grid(derivatives(output, calculus.params)), calculus.writer)
