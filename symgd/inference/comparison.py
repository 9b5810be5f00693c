"""Compare fits of the same data by information criteria, and test the last two."""

import math
from dataclasses import dataclass
from typing import Any

from symgd import pickles
from symgd.errors import SymgdError, import_extra
from symgd.inference.fit import Fit
from symgd.inference.tables import html_table, text_table

_SAME_LIKELIHOOD = 1e-7  # of its logarithm: what two converged fits of one model may differ by
_LONGEST_FORMULA = 48
_COLUMNS = ("parameters", "log_likelihood", "aic", "delta_aic", "bic")


@pickles.result
@dataclass(eq=False, repr=False)
class Comparison:
    """The result of `compare`. It prints as a table.

    Attributes
    ----------
    formulas, parameters, log_likelihood, aic, bic : list
        One entry for each fit. `parameters` counts an estimated noise.
    test : {"F", "likelihood ratio"} or None
        The test of the last two fits; None if one cannot be nested in the other.
    statistic, pvalue : float
        That test's; NaN if there is none.
    """

    formulas: list[str]
    parameters: list[int]
    log_likelihood: list[float]
    aic: list[float]
    bic: list[float]
    test: str | None
    statistic: float
    pvalue: float
    note: str

    def __getstate__(self) -> dict[str, Any]:
        return dict(vars(self))

    @property
    def delta_aic(self) -> list[float]:
        """How far each AIC is above the least."""
        return [aic - min(self.aic) for aic in self.aic]

    def to_frame(self) -> Any:
        """Return the table as a pandas DataFrame."""
        pandas, columns = import_extra("pandas", "pandas"), ("formulas", *_COLUMNS)
        frame = pandas.DataFrame({name: getattr(self, name) for name in columns})
        return frame.rename(columns={"formulas": "formula"})

    def _rows(self) -> list[list[str]]:
        entries = zip(self.formulas, *(getattr(self, name) for name in _COLUMNS), strict=True)
        rows = [
            [_shortened(formula), str(count), *(f"{value:.3f}" for value in values)]
            for formula, count, *values in entries
        ]
        return [["formula", *_COLUMNS], *rows]

    def __repr__(self) -> str:
        return "\n".join([*text_table(self._rows()), "", self.note])

    def _repr_html_(self) -> str:
        return html_table([], self._rows(), [self.note])


def compare(*fits: Fit) -> Comparison:
    """Compare fits of the same data.

    Parameters
    ----------
    *fits : Fit
        Two or more converged fits of `LeastSquares` or `Likelihood`, without penalties.

    Returns
    -------
    Comparison
        A printable table of AIC and BIC. Its `pvalue` tests the last two fits, of which one must
        be a special case of the other: by F for least squares without `sigma`, and otherwise by
        the likelihood ratio.
    """
    if len(fits) < 2 or not all(isinstance(fit, Fit) for fit in fits):
        raise SymgdError("compare takes two or more fits, as in compare(small, large).")
    for number, fit in enumerate(fits, 1):
        _check(number, fit, fits[: number - 1])
    test, statistic, pvalue, note = _test(*fits[-2:])
    return Comparison(
        formulas=[fit.evidence.description["formula"] for fit in fits],
        parameters=list(map(_parameters, fits)),
        log_likelihood=[fit.statistics["log_likelihood"] for fit in fits],
        aic=[fit.statistics["aic"] for fit in fits],
        bic=[fit.statistics["bic"] for fit in fits],
        test=test,
        statistic=statistic,
        pvalue=pvalue,
        note=note,
    )


def _check(number: int, fit: Fit, earlier: tuple[Fit, ...]) -> None:
    if not fit.converged:
        raise SymgdError(f"Fit {number} has not converged ({fit.status}), so it has no AIC.")
    if "aic" not in fit.statistics:
        raise SymgdError(
            f"Fit {number} has no AIC. That needs LeastSquares or Likelihood, no penalty, and a "
            "likelihood that is finite."
        )
    for other_number, other in enumerate(earlier, 1):
        rows = other.statistics["rows"], fit.statistics["rows"]
        fault = f"they have {rows[0]:,} and {rows[1]:,} rows" if rows[0] != rows[1] else None
        if fault := fault or fit.evidence.sample.difference(other.evidence.sample):
            raise SymgdError(
                f"Fits {other_number} and {number} are of different data: {fault}. Fit both to "
                "the same rows, in the same order."
            )


def _parameters(fit: Fit) -> int:
    """As the AIC counted them, which a loaded fit also knows."""
    return round(fit.statistics["aic"] / 2 + fit.statistics["log_likelihood"])


def _estimates_noise(fit: Fit) -> bool:
    return fit.evidence.kind == "least squares" and "chi2" not in fit.statistics


def _test(*pair: Fit) -> tuple[str | None, float, float, str]:
    """The test's name, its statistic, its p-value, and these in words."""
    from scipy import special

    small, large = sorted(pair, key=_parameters)
    added, base = _parameters(large) - _parameters(small), small.statistics["log_likelihood"]
    gain = large.statistics["log_likelihood"] - base
    if not added:
        return _untested("they have equally many parameters")
    if gain < -_SAME_LIKELIHOOD * max(abs(base), 1):
        return _untested(
            "the larger fits worse, so it does not hold the other or is at a poor minimum"
        )
    if _estimates_noise(small) and _estimates_noise(large):
        left = large.statistics["dof"]
        observed = left + _parameters(large) - 1
        statistic = math.expm1(2 * max(gain, 0) / observed) * left / added
        test, pvalue = "F", float(special.fdtrc(added, left, statistic))
        words = f"F test of the last two: F({added}, {left})"
    else:
        statistic = 2 * max(gain, 0)
        test, pvalue = "likelihood ratio", float(special.chdtrc(added, statistic))
        words = f"Likelihood-ratio test of the last two: chi2({added})"
    words += f" = {statistic:.5g}, p = {pvalue:.3g}."
    if any(fit.evidence.is_clustered for fit in pair):
        words += (
            " It takes the rows as independent; only the fits' own p-values allow for clusters."
        )
    return test, statistic, pvalue, words


def _untested(reason: str) -> tuple[None, float, float, str]:
    return None, math.nan, math.nan, f"No test of the last two, as {reason}."


def _shortened(formula: str) -> str:
    """One line, whose middle gives way: models often differ at the start or at the end."""
    line, half = "; ".join(formula.splitlines()), _LONGEST_FORMULA // 2
    return line if len(line) <= _LONGEST_FORMULA + 5 else f"{line[:half]} ... {line[-half:]}"
