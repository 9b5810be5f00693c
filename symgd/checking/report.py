"""What `check` found."""

from dataclasses import dataclass, field
from typing import Any

from symgd import pickles


@pickles.result
@dataclass(frozen=True)
class Result:
    """One test. `detail` says what failed, or what is worth knowing although it passed."""

    name: str
    ok: bool
    detail: str = ""


@pickles.result
@dataclass(frozen=True)
class Convexity:
    """Whether a formula is convex in its parameters.

    Attributes
    ----------
    status : "proved", "refuted" or "unknown".
    reason : why, in words.
    witness : if refuted, two points by name between which the formula lies above its chord.
    """

    status: str
    reason: str
    witness: tuple[dict[str, Any], ...] = field(default=(), compare=False)


@pickles.result
@dataclass(frozen=True, repr=False)
class Report:
    """The outcome of `check`. Kinks and convexity are facts about the formula, never failures.

    Attributes
    ----------
    results : each test, with its `name`, `ok` and `detail`.
    kinks : where the formula may have no derivative.
    convexity : its `status`, the `reason`, and a `witness` if it is refuted.
    notes : what was assumed of sizes and data.
    """

    results: tuple[Result, ...]
    kinks: tuple[str, ...]
    convexity: Convexity
    notes: tuple[str, ...] = ()

    @property
    def ok(self) -> bool:
        """Whether every test passed."""
        return all(result.ok for result in self.results)

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        failed = sum(not result.ok for result in self.results)
        total = len(self.results)
        lines = [f"{failed} of {total} checks FAILED." if failed else f"All {total} checks passed."]
        for result in self.results:
            detail = f": {result.detail}" if result.detail else ""
            lines.append(f"  {'ok  ' if result.ok else 'FAIL'}  {result.name}{detail}")
        lines.append("Kinks:" if self.kinks else "Kinks: none.")
        lines.extend(f"  {kink}" for kink in self.kinks)
        lines.append(f"Convexity: {self.convexity.status}. {self.convexity.reason}")
        return "\n".join([*lines, *self.notes])
