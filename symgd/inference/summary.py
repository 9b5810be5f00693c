"""A fit as a table, in text and in HTML."""

import html
from typing import Any

import numpy as np

from symgd.inference.digits import to_precision
from symgd.inference.fit import Fit

_MOST_ROWS = 200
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
    lines = [f"{_TITLES[about['kind']]}: {formula}"]
    lines += [f"Penalty: {about['penalty']}"] * bool(about["penalty"])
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


def _cell(title: str, value: Any, error: float) -> str:
    if isinstance(value, str):
        return value
    if title in _ESTIMATES:
        return to_precision(value, error)
    return "-" if np.isnan(value) else f"{value:.7g}"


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


def as_text(fit: Fit, columns: dict[str, Any], footnote: str) -> str:
    """The summary for a terminal."""
    rows = _rows(fit, columns)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    table = [
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip()
        for row in rows
    ]
    return _Text("\n".join([*_heading(fit), "", *table, "", footnote]))


def as_html(fit: Fit, columns: dict[str, Any], footnote: str) -> str:
    """The summary for a notebook, with users' text escaped."""

    def tagged(tag: str, texts: list[str]) -> str:
        return "".join(f"<{tag}>{html.escape(text)}</{tag}>" for text in texts)

    titles, *rows = _rows(fit, columns)
    body = "".join(f"<tr>{tagged('td', row)}</tr>" for row in rows)
    table = f"<table><thead><tr>{tagged('th', titles)}</tr></thead><tbody>{body}</tbody></table>"
    content = tagged("div", _heading(fit)) + table + tagged("div", [footnote])
    return f'<div class="tex2jax_ignore mathjax_ignore">{content}</div>'
