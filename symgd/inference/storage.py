"""Fits as JSON. The format is described in the manual; nothing in a file is ever evaluated."""

import json
import math
import os
import secrets
from pathlib import Path
from typing import Any

import numpy as np

from symgd import limits
from symgd.errors import SymgdError
from symgd.inference.covariance import DEFAULT_KIND, KINDS, Covariance
from symgd.inference.fit import Evidence, Fit, History, Optimum
from symgd.runtime.data.dataset import Labels
from symgd.runtime.data.points import split

FORMAT, VERSION = "symgd fit", 1
_MOST_SAVED_COVARIANCE = 1_000  # parameters; beyond this it is saved only if already computed
_TOO_LARGE = "The covariance was too large to save. Ask for it before saving."
_WORDS = ("status", "message", "method", "reason")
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
    try:
        if len(fit.x) <= _MOST_SAVED_COVARIANCE or isinstance(evidence, Stored):
            evidence.covariance(None)
    except SymgdError as error:
        refusal = str(error)
    copied = ("x", "loss", *_WORDS, "dropped", "validation_loss", "chosen", "trials")
    document = {
        "format": FORMAT,
        "version": VERSION,
        "model": evidence.description,
        "parameters": [{"name": name, "shape": shape} for name, shape in fit.shapes.items()],
        "names": evidence.names,
        "columns": evidence.labels.columns,
        "levels": evidence.labels.levels,
        **{name: getattr(fit, name) for name in copied},
        "critical_point": evidence.critical_point,
        "history": fit.history._asdict(),
        "optima": [{"x": o.x, "loss": o.loss, "starts": o.starts} for o in fit.optima],
        "covariances": [covariance._asdict() for covariance in evidence.covariances.values()],
        "no_covariance": refusal,
    }
    return dict(_plain(document))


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
        With its estimates, errors and history; it predicts and prints as the original did.
    """
    source = _checked_path(path)
    try:
        document = json.loads(source.read_bytes())
    except OSError as error:
        raise SymgdError(f"Cannot read {path}: {error.strerror}.") from error
    except (ValueError, RecursionError) as error:
        raise SymgdError(f"{path} is not a saved fit, or is cut short: {error}.") from error
    return from_document(document)


class _Fields:
    """Typed access to a JSON object, refusing whatever is missing or of the wrong kind."""

    def __init__(self, document: Any, name: str) -> None:
        if not isinstance(document, dict):
            raise _damaged(name)
        self.document = document

    def get(self, name: str, *kinds: type, among: Any = None) -> Any:
        value = self.document.get(name, ...)
        if type(value) not in kinds or (among is not None and value not in among):
            raise _damaged(name)
        return value

    def part(self, name: str) -> "_Fields":
        return _Fields(self.document.get(name), name)

    def items(self, name: str, *kinds: type, length: int | None = None) -> list[Any]:
        values = self.get(name, list)
        if any(type(value) not in kinds for value in values) or length not in (None, len(values)):
            raise _damaged(name)
        return list(values)

    def parts(self, name: str) -> list["_Fields"]:
        return [_Fields(item, name) for item in self.get(name, list)]

    def lists(self, name: str, *kinds: type) -> dict[str, list[Any]]:
        return {key: self.part(name).items(key, *kinds) for key in self.get(name, dict)}

    def numbers(self, name: str, *shape: int | None, optional: bool = False) -> Any:
        """An array, of any length along an axis that is None; or a float, with no shape."""
        value = self.document.get(name, ...)
        if value is None and optional:
            return None
        array = _array(name, value)
        if array.ndim != len(shape) or any(
            n not in (None, m) for n, m in zip(shape, array.shape, strict=True)
        ):
            raise _damaged(name)
        return array if shape else float(array)


def _array(name: str, value: Any) -> np.ndarray:
    try:
        entries = np.array(value, dtype=object)
        if all(type(e) in (int, float) or e in _NOT_FINITE for e in entries.ravel()):
            return entries.astype(float)
    except (ValueError, OverflowError):
        pass
    raise _damaged(name)


def _damaged(name: str) -> SymgdError:
    return SymgdError(
        f"The saved fit is damaged: its {name!r} is missing or malformed. Save it again."
    )


class Stored(Evidence):
    """Evidence that was read from a file."""

    def __init__(self, fields: _Fields, size: int) -> None:
        self.description = _description(fields.part("model"))
        self.labels = Labels(
            fields.lists("columns", str), fields.lists("levels", str, int, float, bool)
        )
        self.names = fields.items("names", str, length=size)
        kinds = (None, "minimum", "maximum", "saddle", "degenerate")
        self.critical_point = fields.get("critical_point", str, type(None), among=kinds)
        self._refusal = fields.get("no_covariance", str)
        saved = (_covariance(part, size) for part in fields.parts("covariances"))
        self.kind, self.covariances = self.description["kind"], {each.kind: each for each in saved}

    def _covariance(self, kind: str) -> Covariance:
        other = f"The {kind} covariance was not saved. Ask for it before saving the fit."
        raise SymgdError(other if self.covariances else self._refusal)


def _covariance(fields: _Fields, size: int) -> Covariance:
    freedom = fields.get("freedom", int, type(None))
    if freedom is not None and abs(freedom) > 2**62:
        raise _damaged("freedom")
    kind, notes = fields.get("kind", str, among=KINDS), fields.items("notes", str, length=size)
    return Covariance(kind, fields.numbers("covariance", size, size), notes, freedom)


def _description(model: _Fields) -> dict[str, Any]:
    steps = model.lists("steps", str, list)
    for step in steps.values():
        if list(map(type, step)) != [str, list] or any(type(name) is not str for name in step[1]):
            raise _damaged("steps")
    return {
        "kind": model.get("kind", str, among=DEFAULT_KIND),
        "formula": model.get("formula", str),
        "penalty": model.get("penalty", str, type(None)),
        "reduction": model.get("reduction", str, type(None)),
        "rows": model.get("rows", int),
        "steps": steps,
        "constants": {n: _array(n, v).tolist() for n, v in model.get("constants", dict).items()},
    }


def from_document(document: Any) -> Fit:
    """The inverse of `to_document`."""
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise SymgdError("This is not a fit that symgd saved.")
    fields = _Fields(document, "")
    if (version := fields.get("version", int)) != VERSION:
        raise SymgdError(
            f"The fit has format version {version}; this symgd reads {VERSION}. Upgrade symgd."
        )
    shapes = {p.get("name", str): tuple(p.items("shape", int)) for p in fields.parts("parameters")}
    if not shapes or any(
        len(s) > _MOST_AXES
        or min(s, default=0) < 0
        or math.prod(n or 1 for n in s) > limits.ARRAY_ENTRIES
        for s in shapes.values()
    ):
        raise _damaged("parameters")
    size, history = sum(map(math.prod, shapes.values())), fields.part("history")
    return Fit(
        x=fields.numbers("x", size),
        shapes=shapes,
        loss=fields.numbers("loss"),
        **{name: fields.get(name, str) for name in _WORDS},
        history=History(
            history.numbers("loss", None),
            history.numbers("validation", None, optional=True),
            history.numbers("path", None, size, optional=True),
        ),
        dropped=fields.get("dropped", int),
        evidence=Stored(fields, size),
        optima=[_optimum(part, shapes, size) for part in fields.parts("optima")],
        validation_loss=fields.numbers("validation_loss", optional=True),
        chosen=_chosen(fields),
        trials=[_trial(trial) for trial in fields.items("trials", list)],
    )


def _optimum(fields: _Fields, shapes: dict[str, tuple[int, ...]], size: int) -> Optimum:
    x = fields.numbers("x", size)
    return Optimum(x, split(x, shapes), fields.numbers("loss"), fields.get("starts", int))


def _trial(pair: list[Any]) -> tuple[dict[str, Any], float]:
    fields = _Fields(dict(zip(("chosen", "trials"), pair, strict=False)), "trials")
    return _chosen(fields), fields.numbers("trials")


def _chosen(fields: _Fields) -> dict[str, Any]:
    """Tuned values: numbers, formulas for a rate, or arrays of a few axes."""
    chosen = fields.get("chosen", dict)
    level = list(chosen.values())
    for _ in range(_MOST_AXES + 1):
        if any(type(item) is dict for item in level):
            break
        level = [entry for item in level if type(item) is list for entry in item]
    if level:
        raise _damaged("chosen")
    return dict(chosen)
