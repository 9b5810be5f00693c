"""A fit as a table, in text and in HTML."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from symgd.errors import SymgdError
from symgd.inference.covariance import Errors, read_kind
from symgd.inference.digits import to_precision
from symgd.inference.fit import Fit
from symgd.inference.tables import html_table, text_table

_MOST_ROWS, _MOST_CORRELATIONS = 200, 3
_MOST_CONSTRAINTS, _MOST_OPTIMA = 20, 8
_LONGEST_FORMULA, _LONGEST_CONSTRAINT = 400, 200  # characters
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


def _heading(fit: Fit) -> Iterator[str]:
    about = fit.evidence.description
    title = "Model" if "~" in about["formula"] else _TITLES[about["kind"]]
    yield f"{title}: {_cut(about['formula'], _LONGEST_FORMULA)}"
    if about["penalty"]:
        yield f"Penalty: {about['penalty']}"
    yield from _constraints(fit)
    if levels := [f"{name} ({len(each):,} levels)" for name, each in fit.effects.items()]:
        yield f"Random effects, by Laplace's approximation: {', '.join(levels)}"
    over = f" ({about['reduction']} over {about['rows']:,} rows)" if about["reduction"] else ""
    yield f"Objective: {fit.loss:.10g}{over}"
    yield f"Method: {fit.method}, as {fit.reason}"
    yield fit.message
    if fit.validation_loss is not None:
        yield f"Held-out loss: {fit.validation_loss:.10g}"
    if fit.chosen:
        yield f"Chosen: {', '.join(f'{name} = {value}' for name, value in fit.chosen.items())}"
    if len(fit.optima) > 1:
        losses = (f"{each.loss:.6g} ({each.starts})" for each in fit.optima[:_MOST_OPTIMA])
        yield f"{len(fit.optima)} minima, by loss (starts): {', '.join(losses)}"


def _cut(text: str, longest: int) -> str:
    return text if len(text) <= longest else f"{text[:longest]} ..."


def _constraints(fit: Fit) -> Iterator[str]:
    pairs = list(zip(fit.evidence.constraints, fit.evidence.multipliers, strict=True))
    for text, value in pairs[:_MOST_CONSTRAINTS]:
        multiplier = _multiplier(value) if fit.converged else ""
        yield f"Subject to: {_cut(text, _LONGEST_CONSTRAINT)}{multiplier}"
    if len(pairs) > _MOST_CONSTRAINTS:
        yield f"... and {len(pairs) - _MOST_CONSTRAINTS:,} more"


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
    if len(names) > _MOST_ROWS:
        rows.append([f"... {len(names) - _MOST_ROWS:,} more", *[""] * len(columns)])
    return [["parameter", *columns], *rows]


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
    footnote = f"Standard errors: {words}; intervals: 95%.{caveat}"
    return columns | {"note": covariance.notes}, footnote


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
    return list(_heading(fit)), _rows(fit, columns), below


def as_text(fit: Fit, kind: str | None) -> str:
    """The summary for a terminal."""
    above, rows, below = _parts(fit, kind)
    return _Text("\n".join([*above, "", *text_table(rows), "", *below]))


def as_html(fit: Fit) -> str:
    """The summary for a notebook."""
    return html_table(*_parts(fit, None))
