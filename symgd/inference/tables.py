"""Rows of cells, the first of them titles, for a terminal and for a notebook."""

import html


def text_table(rows: list[list[str]]) -> list[str]:
    """Lines, with the first column to the left and the others to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip()
        for row in rows
    ]


def html_table(above: list[str], rows: list[list[str]], below: list[str]) -> str:
    """A table between lines of text, with users' text escaped."""
    body = "".join(f"<tr>{_tagged('td', row)}</tr>" for row in rows[1:])
    table = f"<table><thead><tr>{_tagged('th', rows[0])}</tr></thead><tbody>{body}</tbody></table>"
    content = _tagged("div", above) + table + _tagged("div", below)
    return f'<div class="tex2jax_ignore mathjax_ignore">{content}</div>'


def _tagged(tag: str, texts: list[str]) -> str:
    return "".join(f"<{tag}>{html.escape(text)}</{tag}>" for text in texts)
