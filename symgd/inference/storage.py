"""Fits as JSON. The format is described in the manual; nothing in a file is ever evaluated."""

import json
import math
import os
import secrets
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from types import NoneType
from typing import Any

import numpy as np

from symgd import limits
from symgd.errors import SymgdError
from symgd.inference.covariance import DEFAULT_KIND, KINDS, Covariance, Errors
from symgd.inference.effects import Extras, check_saved, to_save
from symgd.inference.evidence import Evidence
from symgd.inference.fit import Fit, History, Optimum
from symgd.inference.sample import Sample
from symgd.inference.statistics import NAMES, as_stated
from symgd.runtime.data.dataset import Labels
from symgd.runtime.data.points import split

FORMAT, VERSION = "symgd fit", 2
_MOST_SAVED_COVARIANCE = 1_000  # parameters; beyond this it is saved only if already computed
_TOO_LARGE = "The covariance was too large to save. Ask for it before saving."
_NO_STATISTICS = "The statistics of so large a fit were not saved. Ask for them before saving."
_WORDS = ("status", "message", "method", "reason")
_COPIED = ("loss", *_WORDS, "dropped", "validation_loss", "chosen")
_MOST_AXES = 16
_NOT_FINITE = ("nan", "inf", "-inf")


def _plain(value: Any) -> Any:
    """A value in JSON's types. JSON has no NaN or infinity, so those are written as text."""
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist() if np.isfinite(value).all() else _plain(value.tolist())
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else repr(value)
    return value if value is None or isinstance(value, str | int) else str(value)


def to_document(fit: Fit) -> dict[str, Any]:
    """A fit in JSON's types."""
    evidence, refusal = fit.evidence, _TOO_LARGE
    is_affordable = len(fit.x) <= _MOST_SAVED_COVARIANCE or isinstance(evidence, Stored)
    try:
        if is_affordable:
            evidence.covariance(None)
    except SymgdError as error:
        refusal = str(error)
    document = {
        "format": FORMAT,
        "version": VERSION,
        "model": evidence.description,
        "parameters": [{"name": name, "shape": shape} for name, shape in fit.shapes.items()],
        "names": evidence.names,
        "columns": evidence.labels.columns,
        "levels": evidence.labels.levels,
        **{name: getattr(fit, name) for name in ("x", *_COPIED, "trials")},
        "critical_point": evidence.critical_point,
        "history": fit.history._asdict(),
        "optima": [{"x": o.x, "loss": o.loss, "starts": o.starts} for o in fit.optima],
        "covariances": _without_ranks(evidence.covariances),
        "errors": _without_ranks(evidence.lone_errors),
        "no_covariance": refusal,
        "extras": to_save(evidence.extras),
        **_statistics(evidence, is_affordable or bool(evidence.covariances | evidence.lone_errors)),
    }
    if evidence.constraints:
        document["constraints"] = [
            {"text": text, "multipliers": value if isinstance(value, tuple) else [value]}
            for text, value in zip(evidence.constraints, evidence.multipliers, strict=True)
        ]
    return dict(_plain(document))


def _without_ranks(by_kind: dict[str, Any]) -> list[dict[str, Any]]:
    return [{k: v for k, v in each._asdict().items() if k != "rank"} for each in by_kind.values()]


def _statistics(evidence: Evidence, is_affordable: bool) -> dict[str, Any]:
    """The statistics, with the digests of the data if they can be compared; or why not."""
    statistics, sample, refusal = None, None, _NO_STATISTICS
    try:
        if is_affordable or "statistics" in vars(evidence):
            statistics, refusal = evidence.statistics, ""
            sample = evidence.sample._asdict() if "aic" in statistics else None
    except SymgdError as error:
        refusal = str(error)
    return {"statistics": statistics, "sample": sample, "no_statistics": refusal}


def _checked_path(path: Any) -> Path:
    name = os.fspath(path) if isinstance(path, os.PathLike) else path
    if not isinstance(name, str) or "\0" in name:
        raise SymgdError(f"A saved fit needs the path of a file, as 'fit.json' is; not {path!r}.")
    return Path(os.path.expanduser(name))


def save(fit: Fit, path: str | os.PathLike[str]) -> None:
    """Write a new file and rename it, so that a failure leaves any old one whole."""
    target = Path(os.path.realpath(_checked_path(path)))
    text = json.dumps(to_document(fit), indent=1, allow_nan=False)
    unfinished = target.parent / f".symgd-{secrets.token_hex(6)}.tmp"
    try:
        try:
            with unfinished.open("x", encoding="utf-8") as file:
                file.write(text)
                file.flush()
                os.fsync(file.fileno())
            os.replace(unfinished, target)
        finally:
            unfinished.unlink(missing_ok=True)
    except OSError as error:
        raise SymgdError(
            f"Cannot save the fit to {path}: {error.strerror}. Choose another path."
        ) from error


def load(path: str | os.PathLike[str]) -> Fit:
    """Read a fit that `Fit.save` wrote.

    Parameters
    ----------
    path : str or path

    Returns
    -------
    Fit
        With its estimates, errors, statistics and history. It predicts, estimates and prints as
        the original did.
    """
    source = _checked_path(path)
    try:
        document = json.loads(source.read_bytes())
    except OSError as error:
        raise SymgdError(f"Cannot read {path}: {error.strerror}.") from error
    except (ValueError, RecursionError) as error:
        raise SymgdError(f"{path} is not a saved fit, or is cut short: {error}.") from error
    return from_document(document)


# A form says what a part of a document must be. It is a set of types or of exact words; a list of
# the form of every item; a tuple of forms, item by item; a dict of forms by key, in which `str`
# stands for any key; or a function that reads the part, and raises ValueError if it cannot.
_TEXT, _COUNT, _TEXT_OR_NONE = {str}, {int}, {str, NoneType}
_LEVEL = {str, int, float, bool}


def _read(value: Any, form: Any, name: str = "") -> Any:
    """A part of a document, refused if it is missing or not of its form."""
    if isinstance(form, set) and (type(value) in form or (type(value) is str and value in form)):
        return value
    if isinstance(form, dict) and type(value) is dict:
        forms = dict.fromkeys(value, form[str]) if str in form else form
        return {key: _read(value.get(key, ...), each, key) for key, each in forms.items()}
    if isinstance(form, list) and type(value) is list:
        return [_read(item, form[0], name) for item in value]
    if isinstance(form, tuple) and type(value) is list and len(value) == len(form):
        return [_read(item, each, name) for item, each in zip(value, form, strict=True)]
    if callable(form):
        with suppress(ValueError, OverflowError):
            return form(value)
    raise SymgdError(
        f"The saved fit is damaged: its {name!r} is missing or malformed. Save it again."
    )


def _require(holds: bool) -> None:
    if not holds:
        raise ValueError


def _array(value: Any) -> np.ndarray:
    entries = np.array(value, dtype=object)
    _require(all(type(e) in (int, float) or e in _NOT_FINITE for e in entries.ravel()))
    return entries.astype(float)


def _numbers(*shape: int | None, optional: bool = False) -> Callable[[Any], Any]:
    """The form of an array, of any length along an axis that is None; or of a float."""

    def read(value: Any) -> Any:
        if value is None and optional:
            return None
        array = _array(value)
        _require(all(n in (None, m) for n, m in zip(shape, array.shape, strict=True)))
        return array if shape else float(array)

    return read


def _shapes(value: Any) -> dict[str, tuple[int, ...]]:
    listed = _read(value, [{"name": _TEXT, "shape": [_COUNT]}], "parameters")
    _require(bool(listed))
    for shape in (each["shape"] for each in listed):
        _require(len(shape) <= _MOST_AXES and min(shape, default=0) >= 0)
        _require(math.prod(n or 1 for n in shape) <= limits.ARRAY_ENTRIES)
    return {each["name"]: tuple(each["shape"]) for each in listed}


def _freedom(value: Any) -> Any:
    _require(value is None or (type(value) is int and abs(value) <= sys.maxsize))
    return value


def _tuned(value: Any, axes: int = _MOST_AXES) -> Any:
    """A number, a formula for a rate, or an array of a few axes."""
    _require(type(value) is not dict and axes >= 0)
    return [_tuned(item, axes - 1) for item in value] if type(value) is list else value


def _or_none(form: Any, name: str) -> Callable[[Any], Any]:
    """The form of an optional part. One that is added in this form needs no new version."""
    return lambda value: None if value in (None, ...) else _read(value, form, name)


def _number_or_array(value: Any) -> Any:
    array = _array(value)
    return array if array.ndim else float(array)


def _named_statistics(value: Any) -> dict[str, float]:
    found = _read(value, {str: _numbers()}, "statistics")
    _require(found.keys() <= set(NAMES) and all(map(math.isfinite, found.values())))
    _require("aic" not in found or found.keys() >= {"rows", "log_likelihood", "bic"})
    return {name: as_stated(name, number) for name, number in found.items()}


def _multipliers(value: Any) -> Any:
    """One constraint's, which has a part for each of its comparisons."""
    parts = [part if part.ndim else float(part) for part in _read(value, [_array], "multipliers")]
    _require(bool(parts))
    return parts[0] if len(parts) == 1 else tuple(parts)


def _form(size: int) -> dict[str, Any]:
    """The form of a fit with so many parameters."""
    words, chosen = (_TEXT,) * size, {str: _tuned}
    common = {"kind": set(KINDS), "notes": words, "freedom": _freedom}
    covariance = common | {
        "covariance": _numbers(size, size),
        "root": _numbers(size, size, optional=True),
        "flat": _numbers(size, None, optional=True),
    }
    sample = {
        "response": _TEXT_OR_NONE,
        "weights": _TEXT,
        "sigma": _TEXT_OR_NONE,
        "columns": {str: _TEXT},
    }
    return {
        "model": {
            "kind": set(DEFAULT_KIND),
            "formula": _TEXT,
            "penalty": _TEXT_OR_NONE,
            "reduction": _TEXT_OR_NONE,
            "rows": _COUNT,
            "steps": {str: (_TEXT, [_TEXT])},
            "constants": {str: lambda value: _array(value).tolist()},
            "sigma": {bool},
            "clusters": _or_none(_COUNT, "clusters"),
        },
        "names": words,
        "columns": {str: [_TEXT]},
        "levels": {str: [_LEVEL]},
        **dict.fromkeys((*_WORDS, "no_covariance", "no_statistics"), _TEXT),
        "loss": _numbers(),
        "dropped": _COUNT,
        "validation_loss": _numbers(optional=True),
        "chosen": chosen,
        "trials": [(chosen, _numbers())],
        "critical_point": {NoneType, "minimum", "maximum", "saddle", "degenerate"},
        "history": {
            "loss": _numbers(None),
            "validation": _numbers(None, optional=True),
            "path": _numbers(None, size, optional=True),
        },
        "optima": [{"x": _numbers(size), "loss": _numbers(), "starts": _COUNT}],
        "covariances": [covariance],
        "errors": _or_none([common | {"errors": _numbers(size)}], "errors"),
        "statistics": _or_none(_named_statistics, "statistics"),
        "sample": _or_none(sample, "sample"),
        "constraints": [{"text": _TEXT, "multipliers": _multipliers}],
        "extras": _or_none({str: {str: _number_or_array}}, "extras"),
    }


def _from_version_1(document: dict[str, Any]) -> dict[str, Any]:
    """The document with what version 2 added, all of it absent."""

    def completed(part: Any, **added: Any) -> Any:
        return part | added if type(part) is dict else part

    covariances = _read(document.get("covariances"), [{dict}], "covariances")
    return document | {
        "model": completed(document.get("model"), sigma=False),
        "covariances": [completed(each, root=None, flat=None) for each in covariances],
        "no_statistics": "The fit was saved by an older symgd, without statistics. Fit again.",
    }


class Stored(Evidence):
    """Evidence that was read from a file."""

    def __init__(self, fields: dict[str, Any]) -> None:
        self.description, self.kind = fields["model"], fields["model"]["kind"]
        self.labels, self.names = Labels(fields["columns"], fields["levels"]), fields["names"]
        self.critical_point, self._refusal = fields["critical_point"], fields["no_covariance"]
        self.covariances = {each["kind"]: Covariance(**each) for each in fields["covariances"]}
        self.lone_errors = {each["kind"]: Errors(**each) for each in fields["errors"] or ()}
        self._statistics, self._sample = fields["statistics"], fields["sample"]
        self.constraints = [each["text"] for each in fields["constraints"]]
        self.multipliers = [each["multipliers"] for each in fields["constraints"]]
        self._no_statistics = fields["no_statistics"]
        self._extras = fields["extras"] or {}
        check_saved(self._extras)
        self.is_clustered = self.description["clusters"] is not None

    @property
    def statistics(self) -> Any:
        """Those that were saved."""
        if self._statistics is None:
            raise SymgdError(self._no_statistics)
        return self._statistics

    @property
    def extras(self) -> Extras:
        """Those that were saved."""
        return self._extras

    @property
    def sample(self) -> Sample:
        """The digests of the data."""
        if self._sample is None:
            raise SymgdError(self._no_statistics)
        return Sample(**self._sample)

    def residuals(self) -> np.ndarray:
        """Refuse."""
        raise SymgdError(
            "A saved fit does not hold its data, so it has no residuals. Give the residual's "
            "formula and the data to predict, or fit again."
        )

    def _covariance(self, kind: str) -> Covariance:
        other = f"The {kind} covariance was not saved. Ask for it before saving the fit."
        raise SymgdError(other if self.covariances else self._refusal)


def from_document(document: Any) -> Fit:
    """The inverse of `to_document`."""
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise SymgdError("This is not a fit that symgd saved.")
    if (version := _read(document.get("version"), _COUNT, "version")) not in (1, VERSION):
        raise SymgdError(
            f"The fit has format version {version}; this symgd reads {VERSION}. Upgrade symgd."
        )
    document = _from_version_1(document) if version == 1 else document
    shapes = _read(document.get("parameters"), _shapes, "parameters")
    x = _read(document.get("x"), _numbers(sum(map(math.prod, shapes.values()))), "x")
    fields = _read({"constraints": []} | document, _form(len(x)))
    return Fit(
        x=x,
        shapes=shapes,
        **{name: fields[name] for name in _COPIED},
        history=History(**fields["history"]),
        evidence=Stored(fields),
        optima=[Optimum(params=split(each["x"], shapes), **each) for each in fields["optima"]],
        trials=list(map(tuple, fields["trials"])),
    )
