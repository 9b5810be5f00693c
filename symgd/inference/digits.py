"""Write an estimate with as many digits as its standard error calls for."""

import math
from typing import Any

import numpy as np

_LEAST_DIGITS = 7
_SAFE_DIGITS = 15  # with more, a double shows its binary rounding
_ERROR_DIGITS = 2  # an estimate reaches this digit of its error
_ASSUMED_ERROR = 1e-4  # where there is none, so that a large number keeps its fraction


def to_precision(value: float, error: float = math.nan) -> str:
    """The value to the second digit of its error, and to seven digits at least. NaN is a dash."""
    if math.isnan(value):
        return "-"
    if not value or math.isinf(value):
        return f"{value:g}"
    is_known = 0 < error < math.inf
    digits = _exponent(value) - _exponent(error if is_known else _ASSUMED_ERROR) + _ERROR_DIGITS
    if digits <= _LEAST_DIGITS:
        return f"{value:.{_LEAST_DIGITS}g}"
    if not is_known:
        return f"{value:.{min(digits, _SAFE_DIGITS)}g}"
    # Trailing zeros stay, as they are known.
    return f"{value:#.{digits}g}".removesuffix(".") if digits <= _SAFE_DIGITS else str(float(value))


def briefly(value: Any) -> str:
    """A number, a vector cut short, or the shape of a larger array."""
    if np.ndim(value) == 1:
        formats: Any = {"float": to_precision}
        return np.array2string(value, max_line_width=200, threshold=8, formatter=formats)
    return f"<{'×'.join(map(str, value.shape))}>" if np.ndim(value) else to_precision(value)


def _exponent(value: float) -> int:
    return math.floor(math.log10(abs(value)))
