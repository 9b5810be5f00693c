"""What functions and losses have in common: a statement that can be shown and exported."""

from symgd.read.formula import Statement
from symgd.read.tensor import ShapeError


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
