"""Text to syntax. Text is only ever matched against this grammar; it is never evaluated.

Python's own parser will not do: it gives `^` the wrong precedence, reserves `lambda`, and runs out
of stack on a sum of a few thousand terms.
"""

from itertools import count

from symgd import limits
from symgd.compiler.read.expressions import ExpressionParser
from symgd.compiler.read.syntax import EQUATION, Program, Step, Syntax, names_in
from symgd.compiler.read.tokens import typed_operations, unquoted
from symgd.errors import SymgdError


def parse(text: str) -> Program:
    """Parse named steps and the formula that follows them."""
    if len(text) > limits.TEXT_LENGTH:
        raise SymgdError(
            f"The formula has {len(text):,} characters; the limit is {limits.TEXT_LENGTH:,}. "
            "Use arrays and data in place of repeated terms."
        )
    if len(text) > limits.GRAPH_NODES // 2:  # a character is at most two operations
        check_operations(typed_operations(text))
    return _Parser(text).program()


def check_operations(count: int) -> None:
    """Refuse a formula of so many operations, if that is too many."""
    if count > limits.GRAPH_NODES:
        raise SymgdError(
            f"The formula has more than {limits.GRAPH_NODES:,} operations, which is the limit. "
            "Use arrays and data in place of repeated terms."
        )


class _Parser(ExpressionParser):
    """The grammar of the steps, and of the last line."""

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self.states = [name for k in range(len(self.tokens)) if (name := self._state_at(k))]

    def program(self) -> Program:
        while True:
            self.position = self._after(self.position, ";")
            if not (self._equation() or self._step() or self._effect() or self._declaration()):
                break
            self._expect(";", "end")
        if self.next.kind == "end":
            hint = "; state a model with ~, as in y ~ a*t" * bool(self.result.pieces)
            raise self._error(f"it must end with an expression{hint}", self.next.start)
        if self.next.kind == "+" and self.result.steps:  # meant to continue the last step
            raise self._unexpected("the result")
        start, result = self.next.start, self._run()
        if self._take("~"):  # `relations.py` gives the pair its meaning
            self._piece("list", "~", [result, self._run()], start)
            if any(token.kind not in (";", "end") for token in self.tokens[self.position :]):
                self._expect(";")
                effect = "a step with ~ is a random effect, as in u[g] ~ normal(0, tau)"
                raise self._error(f"only the last line may state a model with ~; {effect}", start)
        while self._take(";"):
            pass
        self._expect("end")
        return self.result

    def _state_at(self, position: int) -> str:
        """The state, if a statement such as `dS/dt = ...` starts here."""
        if position and self.tokens[position - 1].kind != ";":
            return ""
        head = self.tokens[position : position + 4]
        if [token.kind for token in head] != ["name", "/", "name", "="]:
            return ""
        state, time = unquoted(head[0].text), unquoted(head[2].text)
        return state[1:] if state[0] == time[0] == "d" and time[1:] else ""

    def _equation(self) -> bool:
        """Parse `dS/dt = rate`, `S(time) = value` or `S(time) += amount`, if that comes next."""
        start, first = self.next.start, len(self.result.pieces)
        if state := self._state_at(self.position):
            if state[0].isdigit():  # as in d2x/dt2
                raise self._error("write first-order equations, as dx/dt = v; dv/dt = ...", start)
            time = Syntax("omitted", unquoted(self.tokens[self.position + 2].text)[1:], [], 0, 0)
            self.position += 4
            piece = self._piece("rate", state, [self._run(), time], start)
        elif sign := self._assignment():
            state = unquoted(self._expect("name").text)
            self._expect("(")
            time = self._run()
            self._expect(")")
            self.position += len(sign)
            value_start, value = self.next.start, self._run()
            value = self._piece("prefix", "-", [value], value_start) if sign == "-=" else value
            piece = self._piece("initial" if sign == "=" else "jump", state, [time, value], start)
        else:
            return False
        uses = [*names_in(self.result.pieces[first:]), *self.states, EQUATION]
        self.result.steps.append(Step(state, self.text[start : piece.end], uses))
        return True

    def _assignment(self) -> str:
        """The sign, if a state at a time comes next, and then "=", "+=" or "-="."""
        if not self._follows("name", "("):
            return ""
        position, depth = self.position + 2, 1
        while depth and self.tokens[position].kind != "end":
            depth += (self.tokens[position].kind == "(") - (self.tokens[position].kind == ")")
            position += 1
        kinds = [token.kind for token in self.tokens[position : position + 2]]
        sign = next((sign for sign in ("=", "+=", "-=") if kinds[: len(sign)] == [*sign]), "")
        if (name := unquoted(self.next.text)) in self.states or not sign:
            return sign
        if sign == "=" and self.tokens[self.position + 2].kind == "name":  # a function
            return ""
        raise self._error(f"{name} is no state, as there is no d{name}/dt = ...", self.next.start)

    def _step(self) -> bool:
        """Parse `name = value` or `name(u, v) = value`, if that comes next."""
        name, first = self.next, len(self.result.pieces)
        if self._follows("name", "="):
            self.position += 2
            step = self._piece("step", unquoted(name.text), [self._run()], name.start)
        elif self._follows("name", "(", "name") and self._is_definition():
            step = self._function()
        else:
            return False
        typed, uses = self.text[step.start : step.end], names_in(self.result.pieces[first:])
        self.result.steps.append(Step(step.text, typed, uses))
        return True

    def _effect(self) -> bool:
        """Parse `u[g] ~ density` or `[u[g], v[g]] ~ density`, if that is next and is not last."""
        sign = self._after(self.position, "name", "[", "]", ",")
        if (self.tokens[sign - 1].kind, self.tokens[sign].kind) != ("]", "~"):
            return False
        end = next(k for k in count(sign) if self.tokens[k].kind in (";", "end"))
        if self.tokens[self._after(end, ";")].kind == "end":
            return False
        start, first = self.next.start, len(self.result.pieces)
        left, entries = self._run(), self.result.pieces[first:]
        self._expect("~")
        step = self._piece("effect", "", [left, self._run()], start)
        typed, uses = self.text[start : step.end], names_in(self.result.pieces[first:])
        for entry in (entry for entry in entries if entry.kind == "index"):
            self.result.steps.append(Step(entry.children[0].text, typed, uses))
            typed = ""  # the first of a list stands for them all
        return True

    def _is_definition(self) -> bool:
        close = self._after(self.position + 2, "name", ",")
        return [token.kind for token in self.tokens[close : close + 2]] == [")", "="]

    def _function(self) -> Syntax:
        name, arguments = self._expect("name"), dict[str, Syntax]()
        while self._take("(", ",") and (token := self._take("name")):
            word = unquoted(token.text)
            if word in arguments or word == "pi":
                raise self._error(f"the name {word!r} is taken, so choose another", token.start)
            arguments[word] = self._piece("argument", word, [], token.start)
        self._expect(")")
        self._expect("=")
        first, body = len(self.result.pieces), self._run()
        for piece in self.result.pieces[first:]:
            if piece.kind == "name" and piece.text in arguments:
                self._bind(arguments[piece.text], [piece])
        return self._piece("function", unquoted(name.text), [*arguments.values(), body], name.start)

    def _declaration(self) -> bool:
        """Parse a step such as `y[n]` or `X[n, p], y[n]`, if that comes next."""
        position, found = self.position, []
        while self.tokens[position].kind == "name" and self.tokens[position + 1].kind == "[":
            close = self._after(position + 2, "name", "number", ":", ",")
            if self.tokens[close].kind != "]":
                return False
            found.append(self.tokens[position : close + 1])
            position = self._after(close + 1, ",")
        rest = self.tokens[self._after(position, ";")]
        if not found or self.tokens[position].kind != ";" or rest.kind == "end":
            return False
        if self.tokens[position].text == "\n" and self.text.startswith("- ", rest.start):
            self.position = self._after(position, ";")  # meant to continue an entry such as v[0]
            raise self._unexpected("the result")
        for words in found:
            typed = words[0].text + " ".join(word.text for word in words[1:])
            self.result.declarations.append(typed)
            self.result.steps.append(Step(unquoted(words[0].text), typed, []))
        self.position = position
        return True
