"""A last line `y ~ ...`: a response with its model, or with its density."""

import math
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import partial

from symgd.compiler.graph.algebra import terms
from symgd.compiler.graph.build import TRUE, as_number, call, select, sum_over
from symgd.compiler.graph.describe import describe
from symgd.compiler.graph.node import ZERO, Node
from symgd.compiler.graph.walk import arrays_in
from symgd.compiler.read.densities import DENSITIES, REAL, Density, Domain
from symgd.compiler.read.functions import is_function
from symgd.compiler.read.inline import in_order
from symgd.compiler.read.scope import Table
from symgd.compiler.read.syntax import Program, Syntax
from symgd.compiler.read.tensor import ShapeError, Tensor, Tensors
from symgd.errors import SymgdError, suggestion

_COMMENT = re.compile(r"#[^\n]*")
_FOR_LIKELIHOOD = "{} is a density. Give it to Likelihood; LeastSquares takes the curve itself."


@dataclass(frozen=True)
class Requirement:
    """What a formula asks of the data: `value` must be as `words` say, so not `outside`."""

    value: Node
    outside: Node
    words: str
    advice: str = "Correct it, or choose another density."


@dataclass
class Demands:
    """What a formula asks of the data, the bounds of parameters' entries, and tables' names.

    `responses` are the left of each `~`; `residuals` are given unless the outputs are those.
    `standard` names the arrays of random effects, and `spreads` has the entries of parameters that
    are their standard deviations, each with those whose sign can make up for its own.
    """

    params: Collection[str] = ()
    requirements: list[Requirement] = field(default_factory=list)
    bounds: dict[Node, tuple[float, float]] = field(default_factory=dict)
    tabulated: set[str] = field(default_factory=set)
    responses: list[Tensor] = field(default_factory=list)
    residuals: list[Tensor] = field(default_factory=list)
    standard: set[str] = field(default_factory=set)
    spreads: dict[Node, list[Node]] = field(default_factory=dict)

    def is_fitted(self, node: Node) -> bool:
        """Whether a node depends on a parameter or on a random effect."""
        return not arrays_in([node]).keys().isdisjoint({*self.params, *self.standard})

    def require(self, value: Node, outside: Node, domain: Domain, role: str) -> Node:
        """Note a condition on the data. The node is 0 where it is met, for code that cannot ask."""
        words = f"{role} must be {domain.words}"
        if outside is TRUE:
            raise SymgdError(f"{words[0].upper()}{words[1:]}, not {describe(value)}.")
        self.requirements.append(Requirement(value, outside, words))
        return ZERO if domain is REAL else select(outside, -math.inf, 0)

    def tabulate(self, table: Table) -> None:
        """Note a table that is interpolated."""
        self.tabulated.update(arrays_in(table))
        if not self.is_fitted(table.place):
            rule = "the places in a table of interp may not fall"
            self.requirements.append(
                Requirement(table.place, table.descends, rule, "Sort the table.")
            )

    def bound(self, value: Node, domain: Domain) -> None:
        """Note the bounds of an operand, if it is a bare parameter."""
        if value.op == "load" and value.attr.name in self.params and domain is not REAL:
            lower, upper = self.bounds.get(value, domain.bounds)
            self.bounds[value] = max(lower, domain.bounds[0]), min(upper, domain.bounds[1])


@dataclass(frozen=True)
class Relation:
    """The two sides of `~` as they were typed, and the name of the density if the right is one."""

    response: str
    model: str
    density: str | None

    def lower(self, parts: Sequence[Tensor], arrays: Tensors, demands: Demands) -> Tensor:
        """The residual or the log-density, from the response and the model or the operands."""
        parts = [Tensor(as_number(part.node), part.axes) for part in parts]
        demands.responses.append(parts[0])
        if self.density is None:
            return arrays.elementwise(Node.__sub__, *parts)
        density = DENSITIES[self.density]
        entries = arrays.elementwise(partial(self._entry, density, demands), *parts)
        demands.residuals.append(arrays.elementwise(density.residual, *parts))
        if entries.rank > parts[0].rank:
            raise ShapeError(
                f"{self.model!r} has more axes than {self.response!r}, which it would count "
                "several times. Reduce it, as with dot or sum."
            )
        return Tensor(sum_over(entries.node, *entries.axes))

    def _entry(self, density: Density, demands: Demands, x: Node, *operands: Node) -> Node:
        """One log-density, which is not finite where it is not defined."""
        total = density.at(density.logarithm, x, operands)
        for value, (name, domain) in zip(operands, density.operands.items(), strict=True):
            if demands.is_fitted(value):
                demands.bound(value, domain)
            else:
                outside = density.at(domain.outside, value, operands)
                total += demands.require(value, outside, domain, f"the {name} of {self.density}")
        if demands.is_fitted(x):
            self._refuse_transformed(x, density, demands)
        else:  # a number of trials that is fitted sets no limit on the data
            known = [x if demands.is_fitted(value) else value for value in operands]
            outside = density.at(density.support.outside, x, known)
            total += demands.require(x, outside, density.support, f"a response of {self.density}")
        for value in (density.at(text, x, operands) for text in density.unsigned):
            total += call("domain", value) if demands.is_fitted(value) else ZERO
        return total

    def _refuse_transformed(self, x: Node, density: Density, demands: Demands) -> None:
        """Parameters may shift a response. Anything more needs a Jacobian, which is not added."""
        fitted = arrays_in(filter(demands.is_fitted, terms(x))).keys()
        uses = [arrays_in([term]).keys() for term in terms(x)]
        if density.support is not REAL:
            raise SymgdError(
                f"The left of ~ is {self.response!r}, which holds a parameter, but a response "
                f"of {self.density} must be data. Move the parameter, or write the log-density out."
            )
        if not any(names and names.isdisjoint(fitted) for names in uses):
            raise SymgdError(
                f"The left of ~ is {self.response!r}, which is not data that the parameters only "
                "shift. Move them to the right, or write the log-density out with the logarithm "
                "of its Jacobian."
            )


def relation_of(program: Program, kind: str) -> Relation | None:
    """The last line, if it has `~`. The program is left to end in the list that `lower` takes."""
    last = program.pieces[-1]
    relation = _stated(program, last, kind) if (last.kind, last.text) == ("list", "~") else None
    for piece in program.pieces:
        if piece.kind == "call" and piece.text in DENSITIES and not is_function(piece.text):
            raise SymgdError(
                f"{program.quote(piece)} is a density, which stands alone after ~, as in "
                "'y ~ normal(m, s)'. To compute with one, as a mixture does, write its formula out."
            )
    return relation


def _stated(program: Program, last: Syntax, kind: str) -> Relation:
    left, right = last.children
    response, model = _as_typed(program, last)
    if kind == "loss":
        raise SymgdError(
            f"~ states a model, not a loss. Give {program.quote(last)} to LeastSquares for a "
            "curve, or to Likelihood for a density."
        )
    if not _is_density(program, right, kind):
        return Relation(response, model, None)
    last.children = [
        left,
        *in_order(program, right, right.children, [*DENSITIES[right.text].operands]),
    ]
    program.pieces.remove(right)
    return Relation(response, model, right.text)


def _as_typed(program: Program, relation: Syntax) -> tuple[str, str]:
    """The two sides with their brackets, which their own pieces do not span."""
    text, left = program.text, relation.children[0]
    without_comments = _COMMENT.sub(
        lambda found: " " * len(found[0]), text[left.end : relation.end]
    )
    sign = left.end + without_comments.index("~")
    return text[relation.start : sign].strip(), text[sign + 1 : relation.end].strip()


def _is_density(program: Program, right: Syntax, kind: str) -> bool:
    """gamma, beta and binomial are functions too, which is what they are in least squares."""
    name = right.text if right.kind == "call" else ""
    if name not in DENSITIES:
        if kind == "likelihood":
            raise SymgdError(
                f"In a Likelihood, ~ is followed by a density, not {program.quote(right)}."
                f"{suggestion(name, DENSITIES)} The densities are {', '.join(DENSITIES)}. For a "
                "curve, use LeastSquares."
            )
        return False
    fits = len(right.children) == len(DENSITIES[name].operands)
    if kind != "likelihood" and is_function(name) and (kind == "least squares" or not fits):
        if fits and name == "gamma":
            raise SymgdError(_FOR_LIKELIHOOD.format(name))
        return False
    if kind == "least squares":
        raise SymgdError(_FOR_LIKELIHOOD.format(name))
    if not fits:
        raise SymgdError(
            f"The density {name} takes ({', '.join(DENSITIES[name].operands)}), not "
            f"{len(right.children)} operands."
        )
    return True
