"""A fit as a table, in text and in HTML."""

from typing import Any

import numpy as np

from symgd.errors import SymgdError
from symgd.inference.covariance import Errors, read_kind
from symgd.inference.digits import to_precision
from symgd.inference.fit import Fit
from symgd.inference.tables import html_table, text_table

_MOST_ROWS, _MOST_CORRELATIONS = 200, 3
_MOST_CONSTRAINTS = 20
_STRONG = 0.9  # a correlation at which either error would fall by over half with the other fixed
_IN_A_LINE, _OF_LIKELIHOOD = 5, {"log_likelihood", "aic", "bic"}  # these begin a second line
_ESTIMATES = ("estimate", "lower", "upper")
_TITLES = {
    "loss": "Loss",
    "least squares": "Residual",
    "likelihood": "Log-density",
    "function": "Function",
}


class _Text(str):
    """A string that shows itself without quotes at a prompt."""

    def __repr__(self) -> str:
        return str(self)


def _heading(fit: Fit) -> list[str]:
    about = fit.evidence.description
    formula = about["formula"] if len(about["formula"]) < 400 else about["formula"][:400] + " ..."
    lines = [f"{'Model' if '~' in about['formula'] else _TITLES[about['kind']]}: {formula}"]
    lines += [f"Penalty: {about['penalty']}"] * bool(about["penalty"])
    lines += _constraints(fit)
    levels = ", ".join(f"{name} ({len(each):,} levels)" for name, each in fit.effects.items())
    lines += [f"Random effects, by Laplace's approximation: {levels}"] * bool(levels)
    over = f" ({about['reduction']} over {about['rows']:,} rows)" if about["reduction"] else ""
    lines += [
        f"Objective: {fit.loss:.10g}{over}",
        f"Method: {fit.method}, as {fit.reason}",
        fit.message,
    ]
    lines += [f"Held-out loss: {fit.validation_loss or 0:.10g}"] * (fit.validation_loss is not None)
    lines += [f"Chosen: {', '.join(f'{n} = {v}' for n, v in fit.chosen.items())}"] * bool(
        fit.chosen
    )
    losses = ", ".join(f"{optimum.loss:.6g} ({optimum.starts})" for optimum in fit.optima[:8])
    return lines + [f"{len(fit.optima)} minima, by loss (starts): {losses}"] * (len(fit.optima) > 1)


def _constraints(fit: Fit) -> list[str]:
    pairs = list(zip(fit.evidence.constraints, fit.evidence.multipliers, strict=True))
    lines = [
        f"Subject to: {text[:200]}{' ...' * (len(text) > 200)}{_multiplier(value) * fit.converged}"
        for text, value in pairs[:_MOST_CONSTRAINTS]
    ]
    return lines + [f"... and {len(pairs) - len(lines):,} more"] * (len(pairs) > len(lines))


def _multiplier(value: Any) -> str:
    if isinstance(value, float):
        return f"  (multiplier {value:.7g})"
    entries = np.concatenate(
        [np.ravel(part) for part in (value if type(value) is tuple else [value])]
    )
    return f"  ({np.count_nonzero(entries):,} of {len(entries):,} multipliers are not 0)"


def _cell(title: str, value: Any, error: float) -> str:
    if isinstance(value, str):
        return value
    if title in _ESTIMATES:
        return to_precision(value, error)
    return "-" if np.isnan(value) else f"{value:.{3 if title == 'pvalue' else 7}g}"


def _rows(fit: Fit, columns: dict[str, Any]) -> list[list[str]]:
    columns = {title: values for title, values in columns.items() if title != "note" or any(values)}
    names, errors = fit.names, columns.get("stderr", np.full(len(fit.x), np.nan))
    rows = [
        [names[k], *(_cell(title, c[k], errors[k]) for title, c in columns.items())]
        for k in range(min(len(names), _MOST_ROWS))
    ]
    more = [[f"... {len(names) - _MOST_ROWS:,} more", *[""] * len(columns)]] * (
        len(names) > _MOST_ROWS
    )
    return [["parameter", *columns], *rows, *more]


def columns_of(fit: Fit, kind: str | None) -> tuple[dict[str, Any], str]:
    """Columns with a row for each entry, and a word on the errors or on why there are none."""
    kind = kind and read_kind(kind, "")
    try:
        covariance = fit.evidence.errors(kind)
    except SymgdError as error:
        return {"estimate": fit.x}, f"No standard errors. {error}"
    lower, upper = fit._interval(0.95, kind)
    columns = {"estimate": fit.x, "stderr": covariance.errors, "lower": lower, "upper": upper}
    about, words = fit.evidence.description, covariance.kind
    if words == "cluster":
        words = f"cluster-robust, {about['clusters']:,} clusters"
    elif about["sigma"] and words != "sandwich":
        words += ", from the given sigma"
    caveat = "" if fit.converged else " They are unreliable, as the fit has not converged."
    return columns | {
        "note": covariance.notes
    }, f"Standard errors: {words}; intervals: 95%.{caveat}"


def _statistics(fit: Fit) -> list[str]:
    """All but the rows, which the heading has."""
    try:
        found = {name: value for name, value in fit.statistics.items() if name != "rows"}
    except SymgdError:
        return []
    told = [f"{name} = {value:.7g}" for name, value in found.items()]
    cut = len(told) if len(told) <= _IN_A_LINE else len(found.keys() - _OF_LIKELIHOOD)
    return [", ".join(line) for line in (told[:cut], told[cut:]) if line]


def _correlations(fit: Fit, kind: str | None) -> list[str]:
    if isinstance(fit.evidence.errors(kind), Errors):  # too many parameters to pair
        return []
    matrix, names = np.triu(np.nan_to_num(fit.correlation(kind)), 1), fit.names
    pairs = np.argwhere(abs(matrix) >= _STRONG)
    strongest = pairs[np.argsort(-abs(matrix[tuple(pairs.T)]).round(9), kind="stable")]
    told = [
        f"{names[i]} and {names[j]} {matrix[i, j]:+.3f}" for i, j in strongest[:_MOST_CORRELATIONS]
    ]
    told += [f"{len(pairs) - len(told):,} more"] * (len(pairs) > len(told))
    return [f"Strong correlations: {'; '.join(told)}."] * bool(told)


def _parts(fit: Fit, kind: str | None) -> tuple[list[str], list[list[str]], list[str]]:
    """The lines above the table, its rows, and the lines below."""
    columns, footnote = columns_of(fit, kind)
    below = [*_statistics(fit), footnote]
    if notes := columns.pop("note", None):
        is_of_data = fit.evidence.kind != "function"
        columns |= {"pvalue": fit._pvalues(kind)} if is_of_data else {}
        columns["note"] = notes
        below[-1:-1] = _correlations(fit, kind)
    return _heading(fit), _rows(fit, columns), below


def as_text(fit: Fit, kind: str | None) -> str:
    """The summary for a terminal."""
    above, rows, below = _parts(fit, kind)
    return _Text("\n".join([*above, "", *text_table(rows), "", *below]))


def as_html(fit: Fit) -> str:
    """The summary for a notebook."""
    return html_table(*_parts(fit, None))
