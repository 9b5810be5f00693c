"""The error and the warning that users see, and the wording that their messages share."""

import difflib
import importlib
from collections.abc import Iterable
from types import ModuleType

# The share of letters that a near match has in common. One wrong or swapped letter of three is
# near, but "re" is not near "relu".
_NEAR, _NEAR_AT_ONE_LENGTH = 0.75, 0.65


class SymgdError(ValueError):
    """A refusal. The message names the cause and the way out."""

    __module__ = "symgd"  # for pickles


class ConvergenceWarning(UserWarning):
    """A fit stopped short of a minimum, or a parameter cannot be fitted."""

    __module__ = "symgd"


def suggestion(name: str, known: Iterable[str]) -> str:
    """Return " Did you mean ...?" for the known name nearest to a misspelt one, or nothing."""
    by_folded = {other.strip().casefold(): other for other in known if other != name}
    typed = name.strip().casefold()
    for nearest in difflib.get_close_matches(typed, by_folded, cutoff=_NEAR_AT_ONE_LENGTH):
        if len(nearest) == len(typed) or difflib.get_close_matches(typed, [nearest], cutoff=_NEAR):
            return f" Did you mean {by_folded[nearest]!r}?"
    return ""


def listing(names: Iterable[object], most: int = 8) -> str:
    """Quote names for a message, cutting a long list short."""
    quoted = [repr(name) for name in names]
    rest = f" and {len(quoted) - most} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + rest


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional library, or refuse with the name of the extra that installs it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise SymgdError(
            f"This needs {module.partition('.')[0]}, which is not installed. Install symgd with "
            f"its {extra!r} extra: pip install '.[{extra}]' in its checkout."
        ) from error
