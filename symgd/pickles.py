"""What a pickle holds, and how the pickles of release 0.1.0 are read.

A pickle names only public classes. Its state is `(VERSION, fields)`, where the fields are plain
arguments of a constructor, so private classes are free to change. Release 0.1.0 wrote bare
attributes under private names, which `ReleasedModules` answers for.
"""

import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, TypeVar

from symgd.errors import SymgdError

VERSION = 1
Result = TypeVar("Result", bound=type)

# Where the results that have no public class are defined. Pickles hold only the keys.
_RESULTS = {
    "Function": "symgd.api.function",
    "ScoreLoss": "symgd.scores.loss",
    "Fits": "symgd.inference.fits",
    "History": "symgd.inference.fit",
    "Optimum": "symgd.inference.fit",
    "Estimate": "symgd.inference.estimate",
    "Comparison": "symgd.inference.comparison",
    "Report": "symgd.checking.report",
    "Result": "symgd.checking.report",
    "Convexity": "symgd.checking.report",
}


def _find(name: str) -> Any:
    """A public name, or a result's class. Both lie in layers above this module."""
    return getattr(__import__(_RESULTS.get(name, "symgd"), fromlist=[name]), name)


def _fields(state: Any) -> dict[str, Any]:
    version, fields = state if isinstance(state, tuple) else (VERSION, state)
    if version > VERSION:
        raise SymgdError(
            f"The pickle has format version {version}; this symgd reads {VERSION}. Upgrade symgd."
        )
    return dict(fields)


class Pickled:
    """A public class. By default its fields are its attributes."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if cls.__module__.startswith("symgd.") and cls.__name__ in sys.modules["symgd"].__all__:
            cls.__module__ = "symgd"

    def __getstate__(self) -> tuple[int, dict[str, Any]]:
        return VERSION, self._saved()

    def __setstate__(self, state: Any) -> None:
        self._restore(_fields(state))

    def _saved(self) -> dict[str, Any]:
        return dict(vars(self))

    def _restore(self, fields: dict[str, Any]) -> None:
        vars(self).update(fields)

    @classmethod
    def _unpickle(cls, name: str, state: Any) -> Any:
        """Rebuild a result. Pickles call this by name, so it keeps its name and arguments."""
        fields, kind = _fields(state), _find(name)
        return getattr(kind, "_restored", kind)(**fields)


def reduced(name: str, fields: dict[str, Any], through: str = "Fit") -> tuple[Any, ...]:
    """The `__reduce__` of one of `_RESULTS`, which goes through a public class."""
    return _find(through)._unpickle, (name, (VERSION, fields))


def result(cls: Result) -> Result:
    """Pickle a dataclass or a named tuple of `_RESULTS` by its fields."""

    def __reduce__(self: Any) -> tuple[Any, ...]:
        fields = self._asdict() if hasattr(self, "_asdict") else self.__getstate__()
        return reduced(cls.__name__, fields)

    cls.__reduce__ = __reduce__  # type: ignore[assignment]
    return cls


class _Record:
    """The attributes of a private object of release 0.1.0."""

    def __init__(self, *_: Any) -> None:
        pass


def _statement(formula: Any, declared: Any, penalty: Any, **_: bool) -> dict[str, Any]:
    params = [(each.name, each.lengths, each.symbol) for each in declared or ()]
    return {"formula": formula, "params": params, "penalty": penalty, "backend": "auto"}


def _function(statement: dict[str, Any], problem: Any) -> Any:
    function = _find("Function")
    return function._restored(statement, problem and function._saved_binding(problem))


def _fit(document: dict[str, Any]) -> Any:
    fit = object.__new__(_find("Fit"))
    fit.__setstate__(document)
    return fit


class ReleasedModules:
    """The last finder on `sys.meta_path`: it stands in for modules that 0.1.0's pickles name."""

    # By module, less its "symgd.". A name that is neither public nor read below is a `_Record`.
    NAMES = {  # noqa: RUF012
        "losses": "Loss LeastSquares Likelihood",
        "function": "Function",
        "problem": "Problem",
        "data": "",
        "data.dataset": "Dataset Labels",
        "data.values": "Table",
        "graph": "",
        "graph.node": "Array",
        "graph.walk": "_unflattened",
        "read": "",
        "read.builders": "Vector",
        "read.declarations": "Declaration",
        "read.formula": "Statement Formula",
        "read.tensor": "Tensor",
        "read.user_functions": "UserFunction",
        "scores.loss": "ScoreLoss",
        "checking.report": "Report Result Convexity",
        "fitting.fit": "History Optimum",
        "fitting.fits": "Fits",
        "fitting.interrupt": "Interrupted",
        "fitting.methods": "GD SGD Adam LBFGS Newton LM",
        "fitting.storage": "from_document",
    }

    def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:
        """A module of the release that is gone, or None."""
        package, _dot, rest = name.partition(".")
        gone = package == "symgd" and rest in self.NAMES
        return ModuleSpec(name, self, is_package=True) if gone else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        """Ask for an ordinary, empty module."""

    def exec_module(self, module: ModuleType) -> None:
        """Give each of its names a reader."""
        readers: dict[str, Any] = {"Statement": _statement, "Function": _function}
        readers["from_document"] = _fit
        for name in self.NAMES[module.__name__.removeprefix("symgd.")].split():
            if name == "Vector":
                readers[name] = type(_find("vector")("v"))
            elif name not in readers and name in (*_RESULTS, *_find("__all__")):
                readers[name] = _find(name)
            setattr(module, name, readers.get(name, _Record))
