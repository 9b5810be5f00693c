"""Recognise other libraries' objects without importing those libraries."""

from typing import Any


def libraries_of(value: Any) -> list[str]:
    """The packages that a value's class and its bases come from, nearest first."""
    return [str(kind.__module__).partition(".")[0] for kind in type(value).__mro__]
