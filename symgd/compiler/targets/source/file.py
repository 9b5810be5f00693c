"""What the stand-alone files of all languages share."""

from collections.abc import Callable, Sequence

from symgd.compiler.graph.node import ZERO, Array, Node
from symgd.compiler.graph.rows import WEIGHT
from symgd.compiler.graph.walk import replace, rewrite
from symgd.compiler.loops.form import OUT, ROWS_BEFORE, Loops
from symgd.compiler.loops.lower import Target, lower
from symgd.compiler.structure import sees_rows, structure
from symgd.compiler.targets.source.guards import index_test
from symgd.compiler.targets.source.module import Module
from symgd.compiler.targets.source.names import Names
from symgd.compiler.targets.source.subject import Routine, Subject
from symgd.errors import SymgdError


class File(Module):
    """One generated file.

    Attributes
    ----------
    index_test : a function that looks for indices out of range, if any could be.
    """

    longest_function = Target.longest_function

    def __init__(self, subject: Subject, name: str, is_safe: Callable[[str], bool]) -> None:
        if not (isinstance(name, str) and name.isidentifier() and name.isascii()):
            raise SymgdError(
                f"The name {name!r} cannot begin a function's name. Use ASCII letters, digits and "
                "underscores, with no digit first."
            )
        if sees_rows(subject.formula) and not subject.columns:
            raise SymgdError("Rows see other rows here, but no data varies by row. Add a column.")
        self.subject, self.name = subject, name
        formula = subject.formula
        symbols = [*(param.name for param in formula.params), *sorted(formula.data)]
        super().__init__(Names([*symbols, *sorted(structure(formula).names)], is_safe))
        self.names.alias(WEIGHT, self.names.fresh("weights"))
        self.index_test = index_test(subject)

    def text(self) -> str:
        """The whole file."""
        raise NotImplementedError

    def loops(self, routine: Routine) -> Loops:
        """A function in the loop form."""
        target = Target(self._portable, longest_function=self.longest_function, is_file=True)
        return lower(routine.stages(), target, Array(OUT, routine.shape))

    def _portable(self, roots: Sequence[Node]) -> list[Node]:
        """A file of loops does without SciPy."""
        roots = replace(roots, {ROWS_BEFORE: ZERO})
        own = rewrite(roots, lambda node: node.operation.rewritten(node, node.operation.portable))
        return self.lowered(own)
