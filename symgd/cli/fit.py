"""Fit a formula to the columns of a CSV, TSV or Parquet file.

examples:
  symgd fit decay.csv --least-squares "y ~ a*exp(-k*t)" --params a,k --start a=1,k=0.1
  symgd fit decay.csv --least-squares "y - a*exp(-k*t)" --params a,k --by well --save wells.csv
  symgd fit decay.csv --least-squares "y ~ a*exp(-k*t)" --params a,k --sigma err --profile \\
      --estimate "log(2)/k" --plot decay.png
  symgd fit people.csv --likelihood "s = dot(w, x) + b; y*s - log(1 + exp(s))" --params w,b \\
      --columns x=age,height --columns y=insured --json

Rows are numbered as in a spreadsheet. The exit code is 1 if a fit does not converge.
"""

import argparse
import sys
from pathlib import Path
from typing import Any

from symgd.cli import values
from symgd.errors import SymgdError

NOT_CONVERGED = 1


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments."""
    parser.add_argument("file", metavar="FILE", help="a table with headers; - reads standard input")
    _add_model(parser.add_argument_group("the model"))
    _add_solver(parser.add_argument_group("the solver"))
    _add_reading(parser.add_argument_group("reading the table"))
    add = parser.add_argument_group("results").add_argument
    add(
        "--estimate",
        action="append",
        default=[],
        metavar="FORMULA",
        help="a formula in the parameters, with its error; may be repeated",
    )
    add("--profile", action="store_true", help="give 95%% profile intervals too")
    add("--json", action="store_true", help="print one JSON object")
    add("--plot", metavar="FILE", type=Path, help="draw the fit, as .png, .svg or .pdf")
    add("--save", metavar="FILE", type=Path, help="the fit as .json, or its estimates as .csv")


def _add_model(group: Any) -> None:
    kind = group.add_mutually_exclusive_group(required=True).add_argument
    kind("--least-squares", metavar="FORMULA", help="'y ~ model', or one row's residual")
    kind("--loss", metavar="FORMULA", help="one row's loss")
    kind("--likelihood", metavar="FORMULA", help="'y ~ normal(m, s)', or one row's log-density")
    add = group.add_argument
    add("--params", required=True, metavar="NAMES", help="what is fitted, such as a,k")
    _add_pairs(group, "--columns", values.column, "x=A,B", "a symbol's column, or a vector's")
    _add_pairs(group, "--set", values.values, "lam=0.1", "values of constants")
    add("--penalty", metavar="FORMULA", help="a formula in the parameters, added once")
    add("--reduction", choices=("mean", "sum"), default="mean", help="over rows; default: mean")
    add("--weights", metavar="COLUMN", help="a weight for each row")
    add("--sigma", metavar="COLUMN", help="each row's known standard deviation, or one number")
    add("--cluster", metavar="COLUMN", help="labels of rows that may depend on each other")
    add("--by", metavar="COLUMN", help="fit each of this column's groups alone")


def _add_solver(group: Any) -> None:
    _add_pairs(group, "--start", values.values, "a=1,k=0.1", "default: 0")
    _add_pairs(group, "--bounds", values.bounds, "a=0:10,k=0:", "either end may be left out")
    _add_pairs(group, "--fixed", values.values, "c=1", "parameters to hold at a value")
    group.add_argument(
        "--subject-to",
        action="append",
        metavar="'a + b <= 1'",
        help="a constraint; repeat for more",
    )
    group.add_argument("--starts", type=int, metavar="N", help="try this many seeded starts")
    group.add_argument("--method", metavar="NAME", help="lm, newton, lbfgs, ...; default: auto")
    group.add_argument("--max-iter", type=int, metavar="N", help="the most steps to take")


def _add_reading(group: Any) -> None:
    add = group.add_argument
    add(
        "--delimiter", type=values.delimiter, metavar="C", help="default: the header's , ; | or tab"
    )
    add("--decimal", choices=(".", ","), metavar="C", help="the decimal mark; default: .")
    add("--thousands", choices=(",", ".", " ", "'"), metavar="C", help="the thousands separator")
    add("--encoding", default="utf-8", metavar="NAME", help="such as cp1252; default: utf-8")
    add("--header-row", type=values.row, metavar="N", help="skip the rows above it")
    add(
        "--ignore-rows",
        type=values.rows,
        action="extend",
        default=[],
        metavar="2,30-32",
        help="such as units or totals",
    )
    add("--keep-totals", action="store_true", help="fit rows that look like totals")
    add("--missing", action="append", default=[], metavar="TEXT", help="a mark of a missing value")
    add("--drop-missing", action="store_true", help="leave out rows that lack a value")


def _add_pairs(group: Any, flag: str, read: Any, example: str, text: str) -> None:
    group.add_argument(flag, type=read, action=values.Merge, default={}, metavar=example, help=text)


def run(options: argparse.Namespace) -> int:
    """Fit, and print, draw and save the result."""
    from symgd.cli import picture, results
    from symgd.cli.columns import rows_for
    from symgd.cli.table import read_table
    from symgd.runtime.data.support import OutsideSupport

    _check(options)
    figure = picture.blank(options.plot) if options.plot else None
    loss = _loss(options)
    table = read_table(
        options.file, options.encoding, options.delimiter, options.header_row, options.ignore_rows
    )
    rows = rows_for(loss.statement.lower(), table, options)
    names = ("start", "bounds", "fixed", "subject_to", "method", "max_iter", "starts")
    settings = {
        name: value for name in names if (value := getattr(options, name)) not in ({}, None)
    }
    try:
        result = (results.Grouped if options.by else results.Single)(loss, rows, settings)
    except OutsideSupport as error:
        where = "" if error.row is None else f" in row {rows.numbers[error.row]}"
        raise SymgdError(error.told(where)) from None
    result.add(options.estimate, options.profile)
    _show(results.as_json(result.document()) if options.json else result.text(options.by))
    if options.save:
        result.save(options.save, options.by)
    if figure:
        picture.draw(figure, result, options.by)
        figure.savefig(options.plot)
    return 0 if result.converged else NOT_CONVERGED


def _show(text: str) -> None:
    """A label that the terminal cannot show must not cost the result."""
    encoding = sys.stdout.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding))


def _loss(options: argparse.Namespace) -> Any:
    from symgd.api.losses import LeastSquares, Likelihood, Loss

    kinds = {
        LeastSquares: options.least_squares,
        Loss: options.loss,
        Likelihood: options.likelihood,
    }
    kind, formula = next(pair for pair in kinds.items() if pair[1] is not None)
    return kind(formula, options.params, options.penalty, options.reduction)


def _check(options: argparse.Namespace) -> None:
    """Refuse now what would otherwise fail after the fit, or overwrite the table."""
    if options.decimal and options.decimal == options.thousands:
        raise SymgdError("--decimal and --thousands must differ.")
    if options.by and options.starts is not None:
        raise SymgdError("--starts does not go with --by. Give one --start for all groups.")
    for flag, given in (("--cluster", options.cluster), ("--profile", options.profile)):
        if options.by and given:
            raise SymgdError(f"{flag} does not go with --by. Give each group an effect, as a[g].")
    if options.by and options.subject_to:
        raise SymgdError("--subject-to does not go with --by. Try --bounds in its place.")
    if options.profile and (options.loss or options.cluster):
        raise SymgdError(
            "--profile takes the model for a true likelihood, so it goes with --least-squares or "
            "--likelihood, and not with --cluster."
        )
    for flag, path in (("--save", options.save), ("--plot", options.plot)):
        if path and (path.is_dir() or not path.parent.is_dir()):
            raise SymgdError(f"{flag} needs a file in a folder that exists, not {path}.")
        if path and path.exists() and options.file != "-" and path.samefile(options.file):
            raise SymgdError(f"{flag} would overwrite the table. Choose another name.")
    if options.save and options.save.suffix.lower() not in (".json", ".csv"):
        raise SymgdError(f"--save writes .json or .csv, not {options.save.name!r}.")
