"""Graph in; an equal graph out, in primitives whose values and derivatives keep their digits."""

from collections.abc import Sequence

from symgd.compiler.graph.node import Node
from symgd.compiler.stabilise import (
    complements,
    exponentials,
    logarithms,
    logistic,
    norms,
    quotients,
)
from symgd.compiler.stabilise.rule import Rule, run_phase

PHASES: dict[str, list[Rule]] = {
    "gather exponentials": [
        exponentials.square_of_root,
        logistic.power_of_logistic,
        exponentials.power_of_exponential,
        exponentials.merge_exponentials,
        exponentials.absorb_constant,
        logistic.share_of_two,
        logistic.reciprocal,
        logistic.absorb_exponential,
    ],
    "avoid cancellation": [
        logistic.to_sigmoid,
        logistic.to_inverse_expm1,
        logistic.power_of_sigmoid,
        *complements.RULES,
        exponentials.hyperbolic,
    ],
    "guard logarithms": [logarithms.zero_log_zero],
    "move into log space": [*logarithms.RULES, logistic.remove_false_kink],
    "keep in range": [*quotients.RULES, norms.hypot, norms.norm],
}


def stabilise(roots: Sequence[Node]) -> tuple[list[Node], list[str]]:
    """Return the rewritten roots, and the identity of each rule that was used."""
    used: dict[str, None] = {}
    result = list(roots)
    for rules in PHASES.values():
        result = run_phase(result, rules, used)
    return result, list(used)
