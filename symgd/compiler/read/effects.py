"""Steps such as `u[g] ~ normal(mean, sd)`, which declare random effects.

An effect is read as mean + sd*z, where z is an entry of an array of standard normal numbers. So a
spread of 0 is an ordinary point, and the rest of the compiler sees only one more array of data.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

from symgd import limits
from symgd.compiler.graph.build import add_all, as_number, load
from symgd.compiler.graph.describe import describe
from symgd.compiler.graph.node import Node, const
from symgd.compiler.read.cholesky import Matrix, cholesky
from symgd.compiler.read.syntax import Program, Syntax
from symgd.compiler.read.tensor import ShapeError, Tensor, Tensors
from symgd.errors import SymgdError

Columns = tuple[str, ...]
_EXAMPLE = "u[g] ~ normal(0, tau)"


def standard_name(effect: str) -> str:
    """The name of the array of an effect's standard normal numbers."""
    return f"standard {effect}"


def _entry_text(effect: str, columns: Columns) -> str:
    return f"{effect}[{', '.join(columns)}]"


@dataclass(frozen=True, eq=False)
class Effects:
    """The random effects that one step declares.

    Attributes
    ----------
    groupings : the columns whose levels they go with; then any others that pick among the same
        levels, as in a[home] - a[away].
    mean, root : the effects are mean + root @ z.
    covariance : as it was stated, for effects that were listed.
    values : by effect and grouping, what a row reads.
    """

    names: tuple[str, ...]
    groupings: tuple[Columns, ...]
    mean: Sequence[Node] = ()
    root: Matrix = ()
    covariance: Matrix = ()
    values: dict[tuple[str, Columns], Node] = field(default_factory=dict)

    @property
    def title(self) -> str:
        """The first effect, as it is declared."""
        return _entry_text(self.names[0], self.groupings[0])

    @property
    def count(self) -> str:
        """The name of the size that is the number of levels."""
        return f"levels({self.names[0]})"

    def level_name(self, columns: Columns) -> str:
        """The name of the column that holds each row's level, as a position."""
        return f"level of {_entry_text(self.names[0], columns)}"

    @property
    def level_names(self) -> list[str]:
        """Those of all the groupings."""
        return list(map(self.level_name, self.groupings))

    @property
    def operands(self) -> list[Node]:
        """All that the distribution depends on."""
        return [*self.mean, *(entry for row in (*self.root, *self.covariance) for entry in row)]

    def mirrored(self, params: Collection[str]) -> list[str]:
        """The equations that make the covariance symmetric, if it is a bare parameter."""
        entries = [entry for row in self.covariance for entry in row]
        names = {entry.attr.name if entry.op == "load" else "" for entry in entries}
        if len(names) != 1 or not names <= set(params) or len(set(entries)) < len(entries):
            return []
        below = ((i, j) for i in range(len(self.names)) for j in range(i))
        rows = self.covariance
        return [f"{_entry_of(rows[i][j])} == {_entry_of(rows[j][i])}" for i, j in below]


def _entry_of(load: Node) -> str:
    name = load.attr.name if load.attr.name.isidentifier() else f"`{load.attr.name}`"
    return _entry_text(name, tuple(map(describe, load.args)))


def with_effects(program: Program) -> Program:
    """The program with a piece "drawn" for each use of an effect, and `effects` filled in."""
    steps = [piece for piece in program.pieces if piece.kind == "effect"]
    if not steps:
        return program
    unread: set[Syntax] = set()
    for step in steps:
        left, right = step.children
        entries = left.children if left.kind == "list" else [left]
        _check_density(program, right)
        program.effects[step] = _declared(program, entries)
        step.text, step.children = "[" * (left.kind == "list"), right.children
        if step.text and _is_symbol(program, covariance := right.children[1]):
            program.declarations.append(f"`{covariance.text}`[{len(entries)},{len(entries)}]")
        unread.update([left, right], entries, *(entry.children for entry in entries))
    _refuse_taken_names(program)
    owners = {name: step for step in steps for name in program.effects[step].names}
    reached: set[Syntax] = set()
    for piece in (piece for piece in program.pieces if piece not in unread):
        array = piece.children[0] if piece.kind == "index" else None
        if array and array.kind == "name" and array.text in owners:
            unread.update(piece.children)
            _draw(program, piece, owners[array.text], reached)
        reached.add(piece)
    read = {child for piece in program.pieces if piece not in unread for child in piece.children}
    program.pieces = [piece for piece in program.pieces if piece in read or piece not in unread]
    _check_uses(program, set(owners))
    return program


def _check_density(program: Program, right: Syntax) -> None:
    is_plain = all(operand.kind != "keyword" for operand in right.children)
    if not ((right.kind, right.text, len(right.children)) == ("call", "normal", 2) and is_plain):
        raise SymgdError(
            f"A random effect follows normal(mean, sd), not {program.quote(right)}. For another "
            "shape, transform a normal effect, as exp(u[g]) does. Only the last line may state "
            "the density of a response."
        )


def _is_symbol(program: Program, piece: Syntax) -> bool:
    """Whether a piece is the name of data or of a parameter."""
    return piece.kind == "name" and piece.text not in program.assigned


def _columns(program: Program, entry: Syntax) -> Columns:
    """The indices of an entry of an effect, which must be the names of columns."""
    is_entry = entry.kind == "index" and entry.children[0].kind == "name"
    if not (is_entry and all(_is_symbol(program, index) for index in entry.children[1:])):
        raise SymgdError(
            f"{program.quote(entry)} is not a random effect with the names of columns as its "
            f"indices, as in {_EXAMPLE}. Compute any other grouping beforehand, as a column."
        )
    return tuple(each.text for each in entry.children[1:])


def _declared(program: Program, entries: list[Syntax]) -> Effects:
    groupings = tuple(dict.fromkeys(_columns(program, entry) for entry in entries))
    if len(groupings) > 1:
        raise SymgdError(
            f"Correlated effects must have the same indices, which {program.quote(entries[0])} "
            "and the others in its list do not. Give each grouping a step of its own."
        )
    return Effects(tuple(entry.children[0].text for entry in entries), groupings)


def _refuse_taken_names(program: Program) -> None:
    taken = {"pi", *program.assigned}
    for name in (name for effects in program.effects.values() for name in effects.names):
        if name in taken:
            raise SymgdError(f"The name of the random effect {name!r} is taken. Choose another.")
        taken.add(name)


def _draw(program: Program, piece: Syntax, step: Syntax, reached: set[Syntax]) -> None:
    effects, columns = program.effects[step], _columns(program, piece)
    if step not in reached:
        raise SymgdError(f"{program.quote(piece)} is used before the step that declares it ends.")
    if len(columns) != len(effects.groupings[0]):
        raise SymgdError(f"{program.quote(piece)} needs as many indices as {effects.title} has.")
    groupings = tuple(dict.fromkeys([*effects.groupings, columns]))
    program.effects[step] = replace(effects, groupings=groupings)
    piece.kind, piece.text = "drawn", _entry_text(piece.children[0].text, columns)
    piece.children = []


def _check_uses(program: Program, names: set[str]) -> None:
    for piece in program.pieces:
        if piece.kind == "name" and piece.text in names:
            raise SymgdError(
                f"{piece.text!r} is a random effect, so it needs the columns that pick its level, "
                f"as in {piece.text}[g]."
            )
    if sum(len(e.names) * len(e.groupings) for e in program.effects.values()) > limits.EFFECTS:
        raise SymgdError(f"A row may read at most {limits.EFFECTS} random effects. Use fewer.")


def drawn(
    declared: Effects, is_listed: bool, mean: Tensor, spread: Tensor, arrays: Tensors
) -> dict[str, Tensor]:
    """The value of each use of the effects, by its text. They are noted in the scope."""
    scope, names = arrays.scope, declared.names
    if is_listed:
        means, covariance = _listed_operands(len(names), mean, spread, arrays)
        effects = replace(declared, mean=means, root=cholesky(covariance), covariance=covariance)
    elif mean.rank or spread.rank:
        raise SymgdError(
            "the mean and the standard deviation must be numbers. For correlated effects, list "
            "them, as in [u[g], v[g]] ~ normal([0, 0], C)."
        )
    else:
        effects = replace(declared, mean=[as_number(mean.node)], root=[[as_number(spread.node)]])
    standard = [scope.array(standard_name(name), [scope.size(effects.count)]) for name in names]
    values = {}
    for columns in effects.groupings:
        level = scope.scalar(effects.level_name(columns))
        for name, centre, row in zip(names, effects.mean, effects.root, strict=True):
            parts = (entry * load(z, level) for entry, z in zip(row, standard, strict=False))
            values[name, columns] = centre + add_all(parts)
    scope.effects.append(replace(effects, values=values))
    return {_entry_text(*key): Tensor(value) for key, value in values.items()}


def _listed_operands(
    count: int, mean: Tensor, covariance: Tensor, arrays: Tensors
) -> tuple[list[Node], Matrix]:
    """The entries of the mean, for which one number may stand, and those of the covariance."""
    if mean.rank > 1 or covariance.rank != 2:
        raise ShapeError(f"needs a vector of {count} means and a {count}×{count} covariance matrix")
    for length in (*mean.shape, *covariance.shape):
        arrays.scope.equal(length, const(count))
    places = [const(k) for k in range(count)]
    means = [as_number(arrays.at(mean, *[k] * mean.rank)) for k in places]
    return means, [[as_number(arrays.at(covariance, i, j)) for j in places] for i in places]
