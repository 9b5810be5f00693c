"""What functions and losses have in common: a statement that can be shown and exported."""

from collections.abc import Sequence
from typing import Any

from symgd.compiler.loops.listing import list_loops
from symgd.compiler.pipeline import columns_of, graphs_of, loops_of, source, stabilised, subject_of
from symgd.compiler.read.declarations import Declaration
from symgd.compiler.read.formula import Formula, Statement
from symgd.compiler.read.tensor import ShapeError
from symgd.compiler.structure import sees_rows
from symgd.errors import SymgdError

_GIVEN_EFFECTS = (
    "This is one row, given the standard normal numbers behind its random effects.\n"
    "A fit integrates those out, by Laplace's approximation.\n"
)


def restated(saved: dict[str, Any]) -> dict[str, Any]:
    """The arguments that make a pickled statement again."""
    return {**saved, "params": [Declaration(*each) for each in saved["params"]]}


def with_where(formula: Any, where: Any) -> Any:
    """A formula with its steps, if it is given any."""
    if where is None:
        return formula
    from symgd.compiler.targets.sympy import as_text

    return as_text.with_where(formula, where)


class Model:
    """A formula with its parameters."""

    def __init__(self, statement: Statement, kind: str, reduction: str | None) -> None:
        self.statement, self.kind, self.reduction = statement, kind, reduction
        try:
            statement.lower()
        except ShapeError:
            # The data may yet show that a name in the text is an array.
            if not (statement.open_names and statement.needs_arrays):
                raise

    def _saved_statement(self) -> dict[str, Any]:
        """The statement in plain values, for a pickle. `restated` makes arguments of them."""
        stated = self.statement
        params = [(each.name, each.lengths, each.symbol) for each in stated.declared]
        names = ("formula", "penalty", "backend", "accuracy")
        return {"params": params, **{name: getattr(stated, name) for name in names}}

    def _formula(self) -> Formula:
        return self.statement.lower()

    def _columns(self) -> frozenset[str] | None:
        """The symbols that vary by row, once data has told."""
        return None

    def source(self, language: str, name: str = "f", only: Sequence[str] | None = None) -> str:
        """Return stand-alone code for the value and its derivatives.

        Parameters
        ----------
        language : {"numba", "numpy", "c"}
        name : str
            What the C functions' names begin with.
        only : list of str, optional
            The functions to write, of "value", "gradient" and "hessian"; or of "value" and
            "jacobian", if the value is an array. The others are not derived.

        Returns
        -------
        str
            One file, whose header gives the formula and the layout of the arguments.
        """
        if self.statement.has_effects:
            raise SymgdError(
                "A likelihood with random effects cannot be exported, as each of its values takes "
                "a search. Export the row's formula, with the effects as parameters."
            )
        subject = subject_of(self._formula(), self.kind, self.reduction, self._columns(), only)
        return source(subject, language, name)

    def explain(self) -> str:
        """Return, as text, the derivative formulas, the rewrites applied and the loops.

        Returns
        -------
        str
        """
        from symgd.compiler.targets.sympy.report import explain_derivatives

        formula = self._formula()
        roots, rules = stabilised(formula)
        rewrites = "\n".join(f"  {rule}" for rule in rules) or "  none"
        derivatives = _GIVEN_EFFECTS * bool(formula.effects) + explain_derivatives(formula, roots)
        return f"{derivatives}\nRewrites:\n{rewrites}\nLoops:\n{self._loops()}"

    def _loops(self) -> str:
        formula, summed = self._formula(), self.reduction is not None
        columns = columns_of(formula, self.kind, self._columns())
        modes = graphs_of(formula, self.kind).over_rows(columns, frozenset(), summed)
        result = (
            modes.gradient() if summed or (formula.is_scalar and not columns) else modes.jacobian()
        )
        return list_loops(loops_of(result, self.statement.backend))

    def __repr__(self) -> str:
        names = " ".join(declaration.name for declaration in self.statement.declared)
        text = self.statement.text()
        text = text if len(text) < 200 else text[:190] + " ..."
        return f"{type(self).__name__}({text!r}, {names!r})"

    def _repr_latex_(self) -> str | None:
        from symgd.compiler.targets.sympy.report import latex_of

        try:
            formula = self._formula()
        except SymgdError:
            return None
        if sees_rows(formula) or formula.effects:  # its text then says more
            return None
        return f"$${latex_of(formula, stabilised(formula)[0])}$$"
