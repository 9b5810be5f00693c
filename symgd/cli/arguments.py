"""The parser, and the arguments that several commands take."""

import argparse
import sys
from typing import Any


class Parser(argparse.ArgumentParser):
    """Reads "-x**2" as a formula, not as an option."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(formatter_class=argparse.RawDescriptionHelpFormatter, **settings)

    def _parse_optional(self, arg_string: str) -> Any:
        is_option = arg_string.startswith("--") or arg_string in self._option_string_actions
        return super()._parse_optional(arg_string) if is_option else None


def add_formula(parser: argparse.ArgumentParser) -> None:
    """Add FORMULA and --wrt."""
    parser.add_argument(
        "formula",
        metavar="FORMULA",
        help='such as "a*exp(-k*t)", or "[x*y, x + y]" for several; - reads standard input',
    )
    parser.add_argument(
        "--wrt",
        required=True,
        metavar="NAMES",
        help='the variables, such as a,k or "W[4,p] b[4]"; other symbols are data',
    )


def formula_text(options: argparse.Namespace) -> str:
    """The formula, from standard input if it was given as "-"."""
    return sys.stdin.read() if options.formula == "-" else str(options.formula)
