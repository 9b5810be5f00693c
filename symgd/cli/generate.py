"""Write a formula and its derivatives as stand-alone C or Python.

examples:
  symgd generate "(1 - x)^2 + 100*(y - x^2)^2" --wrt x,y --language c --name rosenbrock
  symgd generate "[-k*u*v, k*u*v - g*v]" --wrt u,v --language numba --output model.py
"""

import argparse
from pathlib import Path

from symgd.cli.arguments import add_formula, formula_text


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments."""
    add_formula(parser)
    parser.add_argument(
        "--language", choices=("c", "numba", "numpy"), default="numpy", help="default: numpy"
    )
    parser.add_argument("--name", default="f", help="the prefix of the C functions; default: f")
    parser.add_argument("--output", metavar="FILE", type=Path, help="default: standard output")


def run(options: argparse.Namespace) -> int:
    """Print the source, or save it."""
    from symgd.compiler.pipeline import source, subject_of
    from symgd.compiler.read.formula import Statement

    formula = Statement(formula_text(options), options.wrt).lower()
    text = source(subject_of(formula, "function", None, None), options.language, options.name)
    if options.output:
        options.output.write_text(text, encoding="utf-8")
    else:
        print(text, end="")
    return 0
