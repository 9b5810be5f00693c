"""Differential equations in text: which names are states, and what must be read before what.

A step means one thing on a right-hand side, where `t` is the time, and another elsewhere. So the
equations get copies of all the pieces that they use, and the rest of the text keeps its order.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace

from symgd.compiler.graph.equations import TIME
from symgd.compiler.graph.node import ZERO
from symgd.compiler.read.syntax import Program, Syntax
from symgd.compiler.read.systems import Equations
from symgd.compiler.read.tensor import Tensor, Tensors
from symgd.compiler.read.text_rows import sees_rows
from symgd.errors import SymgdError, listing

_STATEMENTS = ("rate", "initial", "jump")
Task = tuple[Syntax, bool]  # a piece, and whether time passes where it is used


def with_equations(program: Program) -> Program:
    """The program with each state begun, and the system closed, before they are used."""
    return replace(program, pieces=_Arranger(program).pieces())


def piece_reader(arrays: Tensors, value: Callable[[Syntax], Tensor]) -> Callable[[Syntax], Tensor]:
    """What lowers the pieces of the equations of one text, given the value of any other piece."""
    equations = Equations(arrays)
    return lambda piece: _lowered(equations, piece, list(map(value, piece.children)))


def _lowered(equations: Equations, piece: Syntax, operands: list[Tensor]) -> Tensor:
    match piece.kind:
        case "time":
            return Tensor(TIME)
        case "initial":
            return equations.begin(piece.text, *operands)
        case "at":
            return equations.at(*operands)
        case "rate":
            equations.add_rate(piece.text, *operands)
        case "jump":
            equations.add_jump(piece.text, *operands)
        case "system":
            equations.close()
    return Tensor(ZERO)


def _is_prev(piece: Syntax) -> bool:
    return (piece.kind, piece.text) == ("call", "prev")


class _Arranger:
    def __init__(self, program: Program) -> None:
        self.program = program
        self.rates, self.initial = (self._statements(kind) for kind in ("rate", "initial"))
        self.jumps = [piece for piece in program.pieces if piece.kind == "jump"]
        self.variable = next(iter(self.rates.values())).children[1].text
        self.steps = self._steps_named()
        self.step_names = {piece.text for piece in program.pieces if piece.kind == "step"}
        self._check_names()
        self.copies: dict[Task, Syntax] = {}
        self.out: list[Syntax] = []
        self.carried: dict[str, Syntax] = {}
        self.moving = self._holding({*self.rates, self.variable})

    def _statements(self, kind: str) -> dict[str, Syntax]:
        found: dict[str, Syntax] = {}
        for piece in (piece for piece in self.program.pieces if piece.kind == kind):
            if found.setdefault(piece.text, piece) is not piece:
                hint = f" A jump is {piece.text}(when) += amount." * (kind == "initial")
                raise self._error(piece, f"{piece.text} has that already. Keep one.{hint}")
        return found

    def _error(self, piece: Syntax, problem: str) -> SymgdError:
        return SymgdError(f"In {self.program.quote(piece)}: {problem}")

    def _check_names(self) -> None:
        if absent := [name for name in self.rates if name not in self.initial]:
            raise SymgdError(
                f"There is no initial value of {listing(absent)}. Give each state one, as in "
                f"'{absent[0]}(0) = 1'."
            )
        for piece in self.program.pieces:
            if piece.kind == "rate" and piece.children[1].text != self.variable:
                raise self._error(piece, f"the other equations are in {self.variable}.")
            if piece.kind in ("step", "rate") and piece.text == "pi":
                raise self._error(piece, "pi is reserved. Choose another name.")
            if piece.kind == "step" and piece.text in self.rates:
                raise self._error(piece, f"{piece.text} is a state. Give the step another name.")
        if self.variable in self.rates:
            raise self._error(self.rates[self.variable], "a state cannot have the time's name.")

    def _steps_named(self) -> dict[Syntax, Syntax]:
        """The value that each name or call stands for: the step's before it, or else after it."""
        steps = [piece for piece in self.program.pieces if piece.kind == "step"]
        latest, found = {step.text: step for step in reversed(steps)}, {}
        for piece in self.program.pieces:
            if piece.kind == "step":
                latest[piece.text] = piece
            elif piece.kind in ("name", "call") and (step := latest.get(piece.text)):
                is_own = step.start <= piece.start < step.end  # as in x = log(x)
                if not is_own and not (piece.kind == "name" and self._is_time(piece)):
                    found[piece] = step.children[0]
        return found

    def _is_time(self, name: Syntax) -> bool:
        """In an equation itself, no step can take the time's name."""
        inside = (rate.start <= name.start < rate.end for rate in self.rates.values())
        return name.text == self.variable and any(inside)

    def _holding(self, names: set[str]) -> set[Syntax]:
        """The pieces that hold some bare names, in themselves or in steps."""
        found, count = set[Syntax](), -1
        while count < len(found):
            count = len(found)
            for piece in self.program.pieces:
                is_bare = piece.kind == "name" and piece not in self.steps and piece.text in names
                step = self.steps.get(piece) if piece.kind == "name" else None
                if is_bare or step in found or not found.isdisjoint(piece.children):
                    found.add(piece)
        return found

    def _is_reading(self, piece: Syntax) -> bool:
        """Whether a piece is a state, or a step that moves, at a time."""
        is_known = piece.text in self.rates or self.steps.get(piece) in self.moving
        if piece.kind != "call" or not is_known:
            return False
        if len(piece.children) != 1 or piece.children[0].kind == "keyword":
            raise self._error(piece, f"{piece.text} takes one time.")
        return True

    def pieces(self) -> list[Syntax]:
        """The pieces outside the equations, with the equations before the first that reads them."""
        outside = self._outside()
        first = next(filter(self._is_reading, outside), None)
        for piece in outside:
            if piece is first:
                self._add_system()
            if piece.kind == "effect" and self.copies:
                raise self._error(piece, "declare random effects before any state is used.")
            self._add(piece)
        result = self.out.pop()
        while self.carried:
            self._add_carried(*self.carried.popitem())
        return [*self.out, result]

    def _add(self, piece: Syntax) -> None:
        if self._is_reading(piece):
            subject = self._copy(self._meaning(piece), True)
            piece.kind, piece.children = "at", [subject, *piece.children]
        self.out.append(piece)

    def _add_carried(self, name: str, carried: Syntax) -> None:
        """What `prev` carries into the equations may read their states, so it is a last step."""
        parts, twins = self._reached([carried], through_steps=False), dict[Syntax, Syntax]()
        for piece in filter(parts.__contains__, self.program.pieces):
            twins[piece] = replace(piece, children=[twins.get(c, c) for c in piece.children])
            if piece in self.steps:
                self.steps[twins[piece]] = self.steps[piece]
            self._add(twins[piece])
        self.out.append(replace(carried, kind="step", text=name, children=[twins[carried]]))

    def _outside(self) -> list[Syntax]:
        """The result and the steps, less those that serve the equations alone."""
        steps = [piece for piece in self.program.pieces if piece.kind in ("step", "effect")]
        still = (step for step in steps if step not in self.moving or step.kind == "effect")
        used = self._reached([self.program.pieces[-1], *still])
        carried = (piece.children[0] for piece in self.program.pieces if _is_prev(piece))
        wanted = used | self._reached(list(carried))
        named = {self.steps.get(piece) for piece in wanted if piece.kind == "name"}
        used |= self._reached([step for step in steps if step.children[0] in named])
        outside = [piece for piece in self.program.pieces if piece in used]
        # In `I - I(day)` the bare name is a column.
        bare = self.rates.keys() - {piece.text for piece in outside if piece.kind == "call"}
        for piece in outside:
            if piece.kind == "name" and piece.text in bare:
                raise SymgdError(
                    f"Outside the equations, the state {piece.text} needs a time, as in "
                    f"{piece.text}(day). A step that holds it may be given the time in its place."
                )
        return outside

    def _reached(self, roots: list[Syntax], through_steps: bool = True) -> set[Syntax]:
        found = set(roots)
        while roots:
            piece = roots.pop()
            is_step = through_steps and piece.kind == "name" and piece in self.steps
            step = [self.steps[piece]] if is_step else []
            roots += [part for part in (*piece.children, *step) if part not in found]
            found.update(piece.children, step)
        return found

    def _meaning(self, piece: Syntax) -> Syntax:
        return self.initial[piece.text] if piece.text in self.rates else self.steps[piece]

    def _add_system(self) -> None:
        for statement in (*self.initial.values(), *self.rates.values(), *self.jumps):
            self._copy(statement, False)
        first = next(iter(self.rates.values()))
        self.out.append(replace(first, kind="system", children=[]))

    def _copy(self, root: Syntax, moves: bool) -> Syntax:
        """A copy of a piece, and of all that it uses, with no step left in it by name."""
        stack, begun = [first := self._task(root, moves)], set[Task]()
        while stack:
            task = stack[-1]
            parts = [] if task in self.copies else list(self._parts(*task))
            if waiting := [part for part in parts if part not in self.copies]:
                if not begun.isdisjoint(waiting):
                    raise self._error(task[0], "it needs its own value. Break the circle.")
                begun.add(task)
                stack += waiting[::-1]
            elif stack.pop() not in self.copies:
                self.copies[task] = self._copied(*task, [self.copies[part] for part in parts])
                self.out.append(copy := self.copies[task])
                self.copies[copy, False] = copy
        return self.copies[first]

    def _task(self, piece: Syntax, moves: bool) -> Task:
        """What does not move is copied once, as a loop's index must be."""
        return piece, moves and piece in self.moving and piece.kind not in _STATEMENTS

    def _parts(self, piece: Syntax, moves: bool) -> Iterator[Task]:
        if piece.kind in _STATEMENTS:
            passes = {"rate": [True], "initial": [False, False], "jump": [False, True]}[piece.kind]
            yield from map(self._task, piece.children, passes)
        elif _is_prev(piece):
            if piece in self._holding(set(self.rates)):
                raise self._error(piece, "a state needs a time here. Delays are not supported.")
            yield from (self._task(child, False) for child in piece.children[1:])
        elif moves and sees_rows(piece):
            raise self._error(piece, "a state between the rows' times cannot see other rows.")
        elif self._is_reading(piece):
            yield self._task(self._initial_value(piece), False)
        elif piece.kind == "name" and piece.text in self.rates and not moves:
            raise self._error(piece, f"a state cannot stand here. Did you mean {piece.text}(0)?")
        elif piece.kind == "name" and (piece.text in self.rates or piece in self.steps):
            yield self._task(self._meaning(piece), moves)
        else:
            yield from (self._task(child, moves) for child in piece.children)

    def _initial_value(self, call: Syntax) -> Syntax:
        """Inside the equations, the only time at which a state is known is the first."""
        initial, quote = self.initial.get(call.text), self.program.quote
        if not initial or quote(call.children[0]) != quote(initial.children[0]):
            raise self._error(
                call,
                f"on a right-hand side a state is a bare name, such as {call.text}. Delays are not "
                "supported.",
            )
        return initial.children[1]

    def _copied(self, piece: Syntax, moves: bool, parts: list[Syntax]) -> Syntax:
        if self._is_reading(piece) or (piece.kind == "name" and parts):
            return replace(piece, kind="bound", children=parts)
        if _is_prev(piece):
            name = replace(piece, kind="name", text=f"`carried {len(self.out)}", children=[])
            self.carried[name.text], parts = piece.children[0], [name, *parts]
            self.out.append(name)
        if piece.kind == "name" and (moves or piece.text in self.step_names):
            return replace(piece, kind="time" if moves else "symbol")
        return replace(piece, children=parts)
