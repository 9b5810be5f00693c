"""The `symgd` command.

Each command is a module with a docstring for its help, `configure(parser)` and `run(options)`,
which returns the exit code. A command imports the rest of symgd only when it runs, so that
`--help` is quick.
"""

import os
import sys
import warnings
from collections.abc import Sequence

from symgd import __version__
from symgd.cli import cache, check, demo, derive, fit, generate
from symgd.cli.arguments import Parser
from symgd.errors import SymgdError

COMMANDS = (demo, fit, derive, check, generate, cache)
REFUSED, INTERRUPTED, BROKEN_PIPE = 2, 130, 141


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line.

    Parameters
    ----------
    argv : sequence of str, optional
        The arguments after the program's name. By default, those of this process.

    Returns
    -------
    int
        The exit code: 0 for success, 1 for a failed check, 2 for input that is refused.
    """
    try:
        code = _run(argv)
        sys.stdout.flush()
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:
        # Python flushes once more as it exits, and would complain again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return BROKEN_PIPE
    except (SymgdError, OSError, UnicodeError, MemoryError) as error:
        print(f"symgd: error: {str(error) or 'Out of memory.'}", file=sys.stderr)
        return REFUSED
    return code


def _run(argv: Sequence[str] | None) -> int:
    try:
        options = _parser().parse_args(argv)
    except SystemExit as stop:  # after --help, or a mistake that argparse has explained
        return int(stop.code or 0)
    with warnings.catch_warnings():
        warnings.showwarning = _show_warning
        return int(options.run(options))


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    print(f"symgd: warning: {message}", file=sys.stderr)


def _parser() -> Parser:
    parser = Parser(
        prog="symgd",
        description="Type a formula; get its derivatives checked, compiled and optimised.",
        epilog="Run 'symgd COMMAND --help' for a command's options and examples.",
    )
    parser.add_argument("--version", action="version", version=f"symgd {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for module in COMMANDS:
        summary, _, details = (module.__doc__ or "").partition("\n\n")
        name = module.__name__.rpartition(".")[2]
        command = commands.add_parser(name, help=summary, description=summary, epilog=details)
        module.configure(command)
        command.set_defaults(run=module.run)
    return parser
