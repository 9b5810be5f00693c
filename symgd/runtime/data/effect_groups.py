"""The groups of rows that random effects leave independent, and samples of whole groups."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from symgd.compiler.read.effects import standard_name
from symgd.errors import SymgdError, listing
from symgd.runtime.data.dataset import Dataset
from symgd.runtime.data.effect_levels import every_level
from symgd.runtime.data.groups import Dependence


def components(size: int, together: Sequence[np.ndarray]) -> np.ndarray:
    """A number for each of so many things, shared by those that the columns list in one row."""
    if len(together) == 1:
        return np.arange(size)
    from scipy.sparse import csgraph, csr_matrix

    ends = np.tile(together[0], len(together) - 1), np.concatenate(together[1:])
    links = csr_matrix((np.ones(len(ends[0]), bool), ends), shape=(size, size))
    return np.asarray(csgraph.connected_components(links, directed=False)[1], np.int64)


def joined_by_effects(dataset: Dataset, linked: Dependence | None) -> Dependence:
    """The dependence of rows that share an effect, or that see each other."""
    together, size = ([linked.units], linked.count) if linked else ([], 0)
    for effects in dataset.formula.effects:
        together += [size + dataset.columns[name].astype(np.int64) for name in effects.level_names]
        size += len(dataset.constants[standard_name(effects.names[0])])
    units = np.unique(components(size, together)[together[0]], return_inverse=True)[1]
    titles = " and ".join(effects.title for effects in dataset.formula.effects)
    reason = f"the rows share the random effects {titles}"
    if linked:
        return Dependence(units, f"{reason}, and {linked.reason}", linked.is_recurrent)
    return Dependence(units, reason, False)


def refuse_shared_levels(fitted: Dataset, held_out: Dataset) -> None:
    """Held-out rows are judged without the fitted ones, so their groups must be new."""
    for effects in fitted.formula.effects:
        own, other = (every_level(each)[effects.level_names[0]] for each in (fitted, held_out))
        if shared := sorted(map(str, set(own).intersection(other))):
            raise SymgdError(
                f"The held-out data shares levels of {effects.title} with the fitted data: "
                f"{listing(shared)}. Hold out whole groups, as validation=0.2 does."
            )


def repeated(dataset: Dataset, times: np.ndarray) -> Dataset:
    """Each row so many times. Each copy of a group has random effects of its own."""
    rows = np.repeat(np.arange(dataset.rows), times)
    copies = np.arange(len(rows)) - (np.cumsum(times) - times)[rows]
    taken = dataset.take(rows)
    columns, constants = dict(taken.columns), dict(taken.constants)
    for effects in dataset.formula.effects:
        keys = np.array([columns[name] for name in effects.level_names]) * times.max() + copies
        distinct, levels = np.unique(keys.ravel(), return_inverse=True)
        columns.update(zip(effects.level_names, levels.reshape(keys.shape), strict=True))
        constants.update({standard_name(name): np.zeros(len(distinct)) for name in effects.names})
    return replace(taken, columns=columns, constants=constants)
