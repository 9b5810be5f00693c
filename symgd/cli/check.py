"""Test the derivatives of a formula, and report its kinks and convexity.

The exit code is 1 if a test fails.

examples:
  symgd check "log(1 + exp(-y*dot(w, x)))" --wrt w
  symgd check "x*sin(y)" --wrt x,y --gradient "[sin(y), x*cos(y)]"
"""

import argparse

from symgd.cli.arguments import add_formula, formula_text


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments."""
    add_formula(parser)
    parser.add_argument(
        "--gradient", metavar="FORMULA", help="a hand-written gradient to test in place of ours"
    )


def run(options: argparse.Namespace) -> int:
    """Print the report."""
    from symgd.checking import check

    report = check(formula_text(options), options.wrt, gradient=options.gradient)
    print(report)
    return 0 if report.ok else 1
