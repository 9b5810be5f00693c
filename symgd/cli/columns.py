"""Match a formula's symbols to a table's columns."""

import argparse
import re
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from symgd.cli.cells import Notation, numbers_in, refuse_totals
from symgd.cli.table import Table, as_text
from symgd.compiler.graph.links.equations import groupings_in
from symgd.compiler.graph.node import Array
from symgd.compiler.graph.walk import arrays_in, topological
from symgd.compiler.read.formula import Formula
from symgd.compiler.read.tokens import NAME, unquoted
from symgd.compiler.structure import index_symbols, key_symbols, optional_symbols
from symgd.errors import SymgdError, import_extra, listing, suggestion
from symgd.runtime.data.groups import is_recurrent
from symgd.runtime.data.levels import only_picks_effects
from symgd.runtime.data.missing import way_out


@dataclass(frozen=True)
class Rows:
    """What a fit needs from the table. `headers` names the columns of each symbol.

    `numbers` are those of the rows that were kept, as a spreadsheet shows them.
    """

    data: dict[str, Any]
    headers: dict[str, list[str]]
    weights: np.ndarray | None
    groups: Any
    dropped: int
    numbers: Any
    sigma: Any
    clusters: Any


def rows_for(formula: Formula, table: Table, options: argparse.Namespace) -> Rows:
    """Read the columns that the formula and the options name, and no others."""
    pandas = import_extra("pandas", "tables")
    symbols = _symbols(formula)
    positions = _positions(symbols, table, options.columns, _of_formula(formula, options))
    sigma = _one_sigma(options.sigma, table)
    weight, by, cluster, noise = (
        [table.position(name)] if name else []
        for name in (options.weights, options.by, options.cluster, sigma is None and options.sigma)
    )
    labelled = [
        n
        for n in index_symbols(formula) & positions.keys()
        if _is_label(formula, n, table, positions[n][0])
    ]
    labelled += _names_groups(formula) & positions.keys()
    labelled += _groupings(formula).keys() & positions.keys() - formula.data.keys()
    numeric = [k for n, ks in positions.items() if n not in labelled for k in ks] + weight + noise
    notation = Notation(options.decimal, options.thousands, options.missing)
    numbers = {k: numbers_in(table, k, notation) for k in numeric}
    if not options.keep_totals:
        refuse_totals(table, numbers)
    named = [positions[name][0] for name in labelled] + by + cluster
    labels = {k: _labels(table, k, options.missing) for k in named}
    optional = {k for name in optional_symbols(formula) for k in positions.get(name, ())}
    needed = [(k, values) for k, values in (*numbers.items(), *labels.items()) if k not in optional]
    kept = _complete(table, needed, options.drop_missing, formula)
    headers = {name: [table.headers[k] for k in ks] for name, ks in positions.items()}
    data = dict(options.set)
    for name, ks in positions.items():
        if name in labelled:
            data[name] = _categories(labels[ks[0]][kept])
        elif symbols[name].shape:
            data[name] = pandas.DataFrame({table.headers[k]: numbers[k][kept] for k in ks})
        else:
            data[name] = numbers[ks[0]][kept]
    weights = _checked_weights(table, numbers[weight[0]])[kept] if weight else None
    return Rows(
        data,
        headers,
        weights,
        pandas.Series(_categories(labels[by[0]][kept])) if by else None,
        int((~kept).sum()),
        table.cells.index[kept],
        numbers[noise[0]][kept] if noise else sigma,
        pandas.Series(_categories(labels[cluster[0]][kept])) if cluster else None,
    )


def _one_sigma(text: str | None, table: Table) -> float | None:
    """The number that --sigma gives for all rows, unless it names a column."""
    try:
        return None if text is None or text in table.headers else float(text)
    except ValueError:
        return None


def _of_formula(formula: Formula, options: argparse.Namespace) -> dict[str, Any]:
    """The constants of --set, less those that only the constraints use."""
    words = {unquoted(name) for text in options.subject_to or () for name in re.findall(NAME, text)}
    return {n: value for n, value in options.set.items() if n in formula.data or n not in words}


def _names_groups(formula: Formula) -> set[str]:
    """The columns that only follow by=. One that gives an order must hold numbers."""
    orders = (groups.args[-1] for groups in groupings_in(formula.roots) if groups.attr)
    return set(key_symbols(formula).difference(arrays_in(orders)))


def _groupings(formula: Formula) -> dict[str, Array]:
    """The columns whose levels have random effects."""
    return {n: Array(n) for each in formula.effects for names in each.groupings for n in names}


def _symbols(formula: Formula) -> dict[str, Array]:
    """What the table or the options must give."""
    levels = (name for effects in formula.effects for name in effects.level_names)
    derived = formula.demands.standard.union(levels)
    return _groupings(formula) | {n: a for n, a in formula.data.items() if n not in derived}


def _positions(
    symbols: Mapping[str, Array],
    table: Table,
    chosen: Mapping[str, str],
    constants: Mapping[str, Any],
) -> dict[str, list[int]]:
    for flag, names in (("--columns", chosen), ("--set", constants)):
        for name in sorted(names.keys() - symbols.keys()):
            raise SymgdError(
                f"{flag} names {name!r}, which is not among the formula's data: "
                f"{listing(symbols)}.{suggestion(name, symbols)}"
            )
    for name in sorted(chosen.keys() & constants.keys()):
        raise SymgdError(f"Both --columns and --set give {name!r}. Keep one.")
    found: dict[str, list[int]] = {}
    for name in (name for name in symbols if name not in constants):
        is_vector = bool(symbols[name].shape)
        if name in chosen:
            parts = chosen[name].split(",") if is_vector else [chosen[name]]
            several = f"To take several columns, {name!r} must be a vector, as in dot(w, {name})."
            found[name] = [table.position(part, several * ("," in part)) for part in parts]
            if len(set(found[name])) < len(parts):
                raise SymgdError(f"--columns gives {name!r} one column twice. Name each once.")
        else:
            found[name] = [table.position(name, _advice(name, is_vector))]
    _refuse_shared({name: ks[0] for name, ks in found.items() if name not in chosen}, table)
    if not found:
        raise SymgdError(f"The formula uses none of the table's columns: {listing(table.headers)}.")
    return found


def _advice(name: str, is_vector: bool) -> str:
    if is_vector:
        return f"Name the vector's columns with --columns {name}=FIRST,SECOND."
    return (
        f"Name its column with --columns '{name}=HEADER', give it a value with --set {name}=1, or "
        "add it to --params."
    )


def _refuse_shared(positions: Mapping[str, int], table: Table) -> None:
    """T and t are two symbols, and must not both fall on the one column that is called either."""
    owners: dict[int, str] = {}
    for name, position in positions.items():
        if (other := owners.setdefault(position, name)) != name:
            loose = other if name == table.headers[position] else name
            raise SymgdError(
                f"{other!r} and {name!r} would both be the column {table.headers[position]!r}. "
                f"For {loose!r}: {_advice(loose, False)}"
            )


def _is_label(formula: Formula, name: str, table: Table, position: int) -> bool:
    """Whether an index names groups. Numbers do too, unless the formula relies on their values."""
    if not only_picks_effects(formula, name):
        return False
    nodes = topological(formula.roots)
    uses = [
        (n, k)
        for n in nodes
        for k, a in enumerate(n.args)
        if n.op == a.op == "load" and a.attr.name == name
    ]
    if not as_text(table.cells[position]).str.fullmatch(r"[0-9]*(?:\.0*)?").all():
        return True
    return all(
        other.args[k] is node.args[k]
        for node, k in uses
        for other in nodes
        if other.op == "load" and other.attr.name == node.attr.name
    )


def _labels(table: Table, position: int, missing: list[str]) -> np.ndarray:
    """Text, or NaN where missing. "NA" is a label like any other, as it may be a country."""
    cells = as_text(table.cells[position])
    return np.asarray(cells.where(~cells.isin(["", *missing])), object)


def _categories(labels: np.ndarray) -> Any:
    def natural(label: str) -> list[Any]:
        return [
            (len(part), part) if k % 2 else part
            for k, part in enumerate(re.split("([0-9]+)", label))
        ]

    return import_extra("pandas", "tables").Categorical(labels, sorted(set(labels), key=natural))


def _complete(
    table: Table, columns: list[tuple[int, np.ndarray]], drop: bool, formula: Formula
) -> np.ndarray:
    """Which rows have every value."""
    pandas, kept = import_extra("pandas", "tables"), np.ones(len(table.cells), bool)
    for position, values in columns:
        absent = pandas.isna(values)
        if absent.any() and (not drop or is_recurrent(formula.roots)):
            others = f" (and in {absent.sum() - 1} more)" if absent.sum() > 1 else ""
            raise SymgdError(
                f"{table.headers[position]!r} has no value in row {table.cells.index[absent][0]}"
                f"{others}. {way_out(formula, table.headers[position], '--drop-missing')}"
            )
        kept &= ~absent
    if not kept.any():
        raise SymgdError("Every row lacks a value that the fit needs, so none is left.")
    if not kept.all():
        rows = table.cells.index[~kept].tolist()
        warnings.warn(
            f"Dropped {len(rows)} of {len(kept)} rows for missing values: {listing(rows)}.",
            stacklevel=1,
        )
    return kept


def _checked_weights(table: Table, weights: np.ndarray) -> np.ndarray:
    if (weights < 0).any():
        row = table.cells.index[weights < 0][0]
        raise SymgdError(
            f"The weight in row {row} is negative. Correct it, or pass --ignore-rows {row}."
        )
    return weights
