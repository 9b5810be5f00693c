"""Print the derivatives of a formula.

examples:
  symgd derive "w2*sin(w1) + w1*exp(2*w3)" --wrt w1,w2,w3
  symgd derive "log(1 + exp(-y*dot(w, x)))" --wrt w --hessian --latex
"""

import argparse

from symgd.cli.arguments import add_formula, formula_text


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments."""
    add_formula(parser)
    parser.add_argument("--hessian", action="store_true", help="print second derivatives too")
    parser.add_argument("--latex", action="store_true", help="print LaTeX instead of text")


def run(options: argparse.Namespace) -> int:
    """Print the formula and its gradient or Jacobian."""
    from symgd.compiler.modes import Modes
    from symgd.compiler.pipeline import graphs_of, stabilised
    from symgd.compiler.read.formula import Statement
    from symgd.compiler.targets.sympy.report import explain_derivatives, latex_of

    formula = Statement(formula_text(options), options.wrt).lower()
    # The report leaves out a derivative that does not exist; asked for one, say why.
    modes = Modes(formula.params, graphs_of(formula, as_typed=True).outputs)
    modes.entries("hessian" if options.hessian and formula.is_scalar else "jacobian")
    write = latex_of if options.latex else explain_derivatives
    print(write(formula, stabilised(formula)[0], hessian=options.hessian))
    return 0
