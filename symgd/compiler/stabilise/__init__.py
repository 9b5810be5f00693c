"""Graph in; an equal graph out, in primitives whose values and derivatives keep their digits."""

from collections.abc import Collection, Sequence
from functools import partial

from symgd.compiler.graph.links.equations import groupings_in
from symgd.compiler.graph.node import Node
from symgd.compiler.stabilise import (
    complements,
    differences,
    exponentials,
    far_tails,
    intervals,
    logarithms,
    logistic,
    norms,
    offsets,
    powers,
    quotients,
    stirling,
)
from symgd.compiler.stabilise.links import across_rows
from symgd.compiler.stabilise.near import Search
from symgd.compiler.stabilise.removable import remove_singularities
from symgd.compiler.stabilise.rule import Rule, run_phase

PHASES: dict[str, list[Rule] | Search] = {
    "expand large gammas": stirling.SEARCH,
    "gather exponentials": [
        exponentials.square_of_root,
        logistic.power_of_logistic,
        exponentials.power_of_exponential,
        exponentials.merge_exponentials,
        exponentials.absorb_constant,
        logistic.share_of_two,
        logistic.reciprocal,
        logistic.absorb_exponential,
        far_tails.regularise,
    ],
    "continue the upper gamma": far_tails.CONTINUATION,
    "avoid cancellation": [
        logistic.to_sigmoid,
        logistic.to_inverse_expm1,
        logistic.power_of_sigmoid,
        *complements.RULES,
        complements.of_branch,
        exponentials.hyperbolic,
        powers.other_share,
        far_tails.gamma_interval,
    ],
    "cancel shared parts": differences.SEARCH,
    "gather powers": [powers.dominant_power, powers.log_of_powers, far_tails.scaled_function],
    "guard logarithms": [logarithms.zero_log_zero],
    "move into log space": [*logarithms.RULES, logistic.remove_false_kink],
    "keep in range": [*quotients.RULES, norms.hypot, norms.norm],
    "scale what is left": [
        powers.share_of_lead,
        far_tails.lambertw_of_exponential,
        powers.root_of_product,
        powers.opposed_powers,
        far_tails.halve_tail,
    ],
    "cancel what is left": [offsets.shift_first, intervals.smaller_tail],
}


def stabilise(
    roots: Sequence[Node], params: Collection[str] | None = None
) -> tuple[list[Node], list[str]]:
    """Return the rewritten roots, and the identity of each rule that was used."""
    used: dict[str, None] = {}
    if not groupings_in(roots):
        return _rewritten(roots, params, used), list(used)
    return across_rows(roots, params, partial(_rewritten, used=used), used), list(used)


def _rewritten(
    roots: Sequence[Node], params: Collection[str] | None, used: dict[str, None]
) -> list[Node]:
    result = remove_singularities(roots, params, used)
    for rules in PHASES.values():
        if isinstance(rules, Search):
            result = rules.run(result, params, used)
        else:
            result = run_phase(result, rules, used)
    return result
