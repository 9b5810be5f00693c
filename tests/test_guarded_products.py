"""Matrix products under a guard are tiled, and still give 0 where the guard is off."""

import numpy as np
import pytest

import symgd as sg

LAYERS = sg.Loss("sum(V @ max(W @ x, 0))**2 + sum(max(V @ max(W @ x, 0), 0))", "W[9,p] V[11,9]")


def by_hand(W, V, x):
    hidden = np.maximum(x @ W.T, 0)
    top = hidden @ V.T
    by_top = 2 * top.sum(axis=1, keepdims=True) + (top > 0)
    return np.append((by_top @ V * (hidden > 0)).T @ x, by_top.T @ hidden)


@pytest.mark.parametrize("lost", [None, np.inf, np.nan])
def test_rows_that_do_not_count_may_hold_anything(lost):
    rng = np.random.default_rng(0)
    W, V, x = (rng.normal(size=shape) for shape in [(9, 13), (11, 9), (300, 13)])
    weights = np.ones(300)
    weights[[70, 299]] = 0  # in two of the blocks of rows, but not in the others
    expected = by_hand(W, V, x[weights > 0]) / 298
    objective = LAYERS.bind({"x": x}, weights)
    if lost is not None:
        x[weights == 0, 3] = lost  # data is read in place
    np.testing.assert_allclose(objective.gradient({"W": W, "V": V}), expected, rtol=1e-11)
