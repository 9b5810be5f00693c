"""Nodes as expressions, with a named step for whatever is shared or long.

The syntax here is Python's. Operands are swapped to spare brackets, but sums are never regrouped,
so the stable forms keep their order of rounding.
"""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from symgd.compiler.graph.build import COMPARISONS
from symgd.compiler.graph.node import HALF, TWO, ZERO, Node, as_float, is_integer
from symgd.compiler.graph.walk import topological
from symgd.compiler.targets.source.names import Names

BRANCH, OR, AND, NOT, COMPARISON, SUM, PRODUCT, PREFIX, POWER, ATOM = range(10)
WIDTH = 76
_SIGNS = {"lt": ("<", ">"), "le": ("<=", ">="), "eq": ("==", "=="), "ne": ("!=", "!=")}
_INTEGRAL = ("axis", "size", "add", "neg", "mul", "quotient")


class Code(NamedTuple):
    """An expression.

    Attributes
    ----------
    strength : how tightly its outermost operator binds.
    kind : "real", "whole" or "truth".
    positive : the same without its minus sign, if it has one.
    """

    text: str
    strength: int = ATOM
    kind: str = "real"
    positive: "Code | None" = None

    def within(self, strength: int) -> str:
        """The text, bracketed if it binds more loosely than this."""
        return self.text if self.strength >= strength else f"({self.text})"


def infix(left: Code, sign: str, right: Code, strength: int, kind: str = "real") -> Code:
    """An operator that groups from the left."""
    return Code(f"{left.within(strength)} {sign} {right.within(strength + 1)}", strength, kind)


def negated(code: Code) -> Code:
    """-code."""
    # -a // b is not -(a // b)
    text = code.within(ATOM if "//" in code.text else PRODUCT)
    return code.positive or Code(f"-{text}", SUM, code.kind, code)


def called(function: str, *operands: Code, kind: str = "real") -> Code:
    """A call."""
    return Code(f"{function}({', '.join(operand.text for operand in operands)})", ATOM, kind)


class Printer:
    """Prints the expressions of one function into `lines`. Each language is a subclass.

    Attributes
    ----------
    known : nodes that have a name for the rest of the function.
    """

    infinity, nan, truths = "np.inf", "np.nan", ("False", "True")
    to_real, to_whole = "float", "int"

    def __init__(self, names: Names) -> None:
        self.names = names
        self.lines: list[str] = []
        self.known: dict[Node, Code] = {}
        self.temporaries = names.numbered("t")
        self._integral: dict[Node, bool] = {}
        self.begin([])

    def begin(self, roots: Iterable[Node], unnamed: Iterable[Node] = ()) -> None:
        """Start a scope in which these roots are printed. The caller names the `unnamed`."""
        roots = list(roots)
        self.done: dict[Node, Code] = {}
        self.uses = Counter(roots)
        for node in topological(roots, self.is_at_hand):
            if not self.is_at_hand(node):
                self.uses.update(self.mentions(node))
        self._unnamed = set(unnamed)

    def mentions(self, node: Node) -> Sequence[Node]:
        """The operands, each as often as the node's text holds it."""
        return node.args

    def is_at_hand(self, node: Node) -> bool:
        """Whether a node can be printed without computing its operands."""
        return node in self.known or self.is_integral(node)

    def is_read(self, node: Node) -> bool:
        """Whether a node comes from memory."""
        return node.op == "load"

    def is_integral(self, root: Node) -> bool:
        """Whether a node is integer arithmetic on indices and sizes."""
        found = self._integral
        for node in topological([root], found.__contains__) if root not in found else ():
            if node not in found:
                exact = node.op in _INTEGRAL or (node.op == "pow" and node.args[1] is TWO)
                small = is_integer(node) and abs(node.attr) < 2**31
                found[node] = small or (exact and all(found[arg] for arg in node.args))
        return found[root]

    def _is_clipped_arithmetic(self, node: Node) -> bool:
        """Whether a node is integer arithmetic but for indices that come from data."""
        parts = topological([node], lambda part: part.op not in _INTEGRAL)
        return node.op in _INTEGRAL and all(
            part.op in (*_INTEGRAL, "clip") or self.is_integral(part) for part in parts
        )

    def _is_count(self, node: Node) -> bool:
        """Whether a node can stay an integer outside an index. A product might overflow."""
        return self.is_integral(node) and not any(
            part.op in ("mul", "pow") for part in topological([node])
        )

    def code(self, root: Node) -> Code:
        """A node, of whichever kind it is."""

        def is_leaf(node: Node) -> bool:
            printed = node in self.done or node in self.known
            return printed or self.is_read(node) or self._is_count(node)

        for node in topological([root], is_leaf) if root not in self.done else ():
            if node not in self.done:
                self.done[node] = self.known.get(node) or self._fitted(node)
        return self.done[root]

    def _fitted(self, node: Node) -> Code:
        if self._is_count(node):
            return self.whole(node)
        code = self.render(node)
        long = [arg for arg in node.args if arg in self.done and self.may_name(arg)]
        for arg in sorted(long, key=lambda arg: -len(self.done[arg].text)):
            if len(code.text) > WIDTH and len(self.done[arg].text) > 12:
                self.done[arg] = self.step(arg, self.done[arg])
                code = self.render(node)
        shared = self.uses[node] > 1 and self.may_name(node) and not self.is_cheap(node, code)
        return self.step(node, code) if shared else code

    def may_name(self, node: Node) -> bool:
        """Whether a node can be a step of its own."""
        return node in self.uses and node not in self._unnamed and not self.is_integral(node)

    def is_cheap(self, node: Node, code: Code) -> bool:
        """Whether repeating a node reads better than naming it."""
        bare = (code.positive or code).text
        return not node.args or self.is_read(node) or bare.isidentifier()

    def step(self, node: Node, code: Code) -> Code:
        """Give an expression a name."""
        name = next(self.temporaries)
        self.lines.append(self.define(name, code))
        return Code(name, ATOM, code.kind)

    def define(self, name: str, code: Code) -> str:
        """The statement that introduces a variable."""
        return f"{name} = {code.text}"

    def real(self, node: Node) -> Code:
        """A node as a float, or as a condition."""
        if node.op == "const":
            return self.number(as_float(node.attr))
        code = self.code(node)
        return self.cast(code, "real") if code.kind == "whole" else code

    def whole(self, node: Node) -> Code:
        """A node as an integer: an index or a length."""
        if not (self.is_integral(node) or self._is_clipped_arithmetic(node)):
            code = self.code(node)
            return code if code.kind == "whole" else self.cast(code, "whole")
        if node.op == "const":
            code = Code(str(abs(node.attr)), ATOM, "whole")
            return negated(code) if node.attr < 0 else code
        if not node.args:
            name = self.index(node) if node.op == "axis" else self.names[node.attr]
            return Code(name, ATOM, "whole")
        parts = [self.aligned(self.whole(arg), arg, node) for arg in node.args]
        if node.op == "neg":
            return negated(parts[0])
        if node.op == "add":
            return self._sum(node, parts[0], parts[1], "whole")
        if node.op == "mul" and node.args[1].op != "axis" and parts[1].strength == PRODUCT:
            parts.reverse()
        left, right = (parts[0], parts[0]) if node.op == "pow" else parts
        return infix(left, "//" if node.op == "quotient" else "*", right, PRODUCT, "whole")

    def number(self, value: float) -> Code:
        """A constant, to the last digit."""
        if value < 0:
            return negated(self.number(-value))
        finite = math.isfinite(value)
        return Code(repr(value) if finite else self.nan if math.isnan(value) else self.infinity)

    def cast(self, code: Code, kind: str) -> Code:
        """Convert between "whole" and "real"."""
        return called(self.to_real if kind == "real" else self.to_whole, code, kind=kind)

    def aligned(self, code: Code, operand: Node, parent: Node) -> Code:
        """An operand, made fit to meet the other operands of its parent."""
        return code

    def _operands(self, node: Node) -> list[Code]:
        """Integers are cast, unless arithmetic with a float will convert them."""
        counts = [self.code(arg).kind == "whole" for arg in node.args]
        constants = [arg.op == "const" for arg in node.args]
        if node.op in COMPARISONS and all(counts):
            codes = [self.code(arg) for arg in node.args]
        elif node.op in ("add", "mul", "div", *COMPARISONS) and (not all(counts) or any(constants)):
            codes = [self.real(a) if a.op == "const" else self.code(a) for a in node.args]
        else:
            codes = [self.real(arg) for arg in node.args]
        return [self.aligned(code, arg, node) for code, arg in zip(codes, node.args, strict=True)]

    def render(self, node: Node) -> Code:
        """One operation, on operands that have been printed."""
        if self.is_read(node):
            return self.read(node)
        if node.op == "truth":
            return Code(self.truths[node.attr], ATOM, "truth")
        if not node.args:
            return self.named(*node.attr) if node.op == "named" else self.real(node)
        operands = self._operands(node)
        match node.op, operands:
            case "neg", [a]:
                return negated(a)
            case "add", [a, b]:
                return self._sum(node, a, b, "real")
            case "mul", [a, b]:
                return self._product(node, a, b)
            case "div", [a, b]:
                return infix(a, "/", b, PRODUCT)
            case "pow", [a, b]:
                return self.root(a) if node.args[1] is HALF else self.power(a, b, node.args[1])
            case "select", [condition, a, b]:
                return self.branch(condition, a, b)
            case "when", [condition, a]:
                return self.branch(condition, a, self.real(ZERO))
            case "and" | "or" | "not", _:
                return self.logic(node.op, operands)
            case op, [a, b] if op in COMPARISONS:
                return self._comparison(node, a, b)
        return self.function(node, operands)

    def _sum(self, node: Node, a: Code, b: Code, kind: str) -> Code:
        def rank(code: Code, operand: Node) -> tuple[bool, ...]:
            is_chain = code.strength == SUM and not code.positive
            return not is_chain, bool(code.positive), operand.op == "const", operand.op == "axis"

        if rank(b, node.args[1]) < rank(a, node.args[0]):
            a, b = b, a
        return infix(a, "-" if b.positive else "+", b.positive or b, SUM, kind)

    def _product(self, node: Node, a: Code, b: Code) -> Code:
        factor = node.args[0]
        is_modest = factor.op == "const" and 1e-3 < factor.attr < 1e3
        if b.strength == PRODUCT and is_modest and "@" not in b.text:
            return Code(f"{a.text} * {b.text}", PRODUCT)  # a modest factor is safe anywhere
        if b.strength == PRODUCT != a.strength:
            a, b = b, a
        return infix(a, "*", b, PRODUCT)

    def _comparison(self, node: Node, a: Code, b: Code) -> Code:
        if node.args[0] is node.args[1] and self.is_integral(node.args[0]) and not self.spans(node):
            return Code(self.truths[node.op in ("le", "eq")], ATOM, "truth")
        swapped = node.args[0].op == "const"
        left, right = (b, a) if swapped else (a, b)
        text = f"{left.within(SUM)} {_SIGNS[node.op][swapped]} {right.within(SUM)}"
        return Code(text, COMPARISON, "truth")

    def spans(self, node: Node) -> bool:
        """Whether a node's expression is a whole array."""
        return False

    def named(self, name: str, value: float) -> Code:
        """A constant that has a name in mathematics."""
        return Code("np.pi") if name == "pi" else self.number(value)

    def root(self, base: Code) -> Code:
        """A square root."""
        return called("np.sqrt", base)

    def power(self, base: Code, exponent: Code, node: Node) -> Code:
        """Any other power. `node` is the exponent's."""
        counted = self.is_integral(node) and node.op == "const" and 0 < node.attr <= 64
        text = str(node.attr) if counted else exponent.within(ATOM)
        return Code(f"{base.within(ATOM)}**{text}", POWER)

    def branch(self, condition: Code, if_true: Code, if_false: Code) -> Code:
        """One of two values."""
        return Code(f"{if_true.within(OR)} if {condition.within(OR)} else {if_false.text}", BRANCH)

    def logic(self, op: str, operands: list[Code]) -> Code:
        """A conjunction, a disjunction or a negation."""
        if op == "not":
            return Code(f"not {operands[0].within(ATOM)}", NOT, "truth")
        strength = AND if op == "and" else OR
        return Code(f" {op} ".join(code.within(strength) for code in operands), strength, "truth")

    def index(self, axis: Node) -> str:
        """The variable that runs along an axis."""
        raise NotImplementedError

    def read(self, node: Node) -> Code:
        """An entry of an array."""
        raise NotImplementedError

    def function(self, node: Node, operands: list[Code]) -> Code:
        """An operation of the table."""
        raise NotImplementedError
