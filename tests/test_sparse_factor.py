"""The sparse factor, against NumPy's dense algebra."""

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

from symgd.solvers.sparse.ldl import SparseFactor


def definite(size, density, seed):
    rng = np.random.default_rng(seed)
    root = rng.normal(size=(size, size)) * (rng.random((size, size)) < density)
    return root @ root.T + np.diag(rng.uniform(0.1, 2, size))


def check(factor, dense, free):
    inverse = np.zeros_like(dense)
    inverse[np.ix_(free, free)] = np.linalg.inv(dense[np.ix_(free, free)])
    right = np.random.default_rng(0).normal(size=(len(dense), 2))
    assert factor.is_definite
    assert_allclose(factor.solve(right), inverse @ right, atol=1e-11)
    assert_allclose(factor.solve(right[:, 0]), inverse @ right[:, 0], atol=1e-11)
    assert_allclose(factor.logdet(), np.linalg.slogdet(dense[np.ix_(free, free)])[1], atol=1e-11)
    assert_allclose(factor.inverse_diagonal(), np.diag(inverse), atol=1e-12)
    assert_allclose(factor.selected_inverse().toarray(), inverse * (dense != 0), atol=1e-12)


@pytest.mark.parametrize(("size", "density"), [(1, 1), (7, 0), (12, 1), (60, 0.03), (200, 0.01)])
def test_a_factor_agrees_with_dense_algebra_through_updates(size, density):
    dense, free = definite(size, density, size), np.ones(size, bool)
    factor = SparseFactor(scipy.sparse.coo_array(dense))
    check(factor, dense, free)
    free[1::3] = False
    factor.update(scipy.sparse.csr_array(3 * dense), np.where(free, 0.5, np.inf))
    check(factor, 3 * dense + 0.5 * np.eye(size), free)
    other = definite(size + 2, 0.05, 1)
    check(factor.update(scipy.sparse.csc_array(other)), other, np.ones(size + 2, bool))


@pytest.mark.parametrize("bad", [[[1, 1], [1, 1]], [[0, 1], [1, 0]], [[1, np.nan], [np.nan, 1]]])
@pytest.mark.parametrize("first", [True, False])
def test_a_bad_pivot_is_seen(bad, first):
    bad, good = scipy.sparse.csr_array(np.array(bad, float)), np.array([[2.0, 1], [1, 2]])
    factor = SparseFactor(bad) if first else SparseFactor(scipy.sparse.csr_array(good)).update(bad)
    assert not factor.is_definite
    assert not factor.is_regular
    assert np.isnan([factor.logdet(), *factor.solve(np.ones(2)), *factor.inverse_diagonal()]).all()
    check(factor.update(scipy.sparse.csr_array(good)), good, np.ones(2, bool))


def test_a_quasi_definite_matrix_has_its_inertia_and_inverse():
    dense = np.array([[2.0, 0, 1], [0, 3, 1], [1, 1, -1e-3]])
    factor = SparseFactor(scipy.sparse.csr_array(dense))
    assert factor.is_regular
    assert not factor.is_definite
    assert np.count_nonzero(factor.pivots < 0) == 1
    assert_allclose(factor.inverse_diagonal(), np.diag(np.linalg.inv(dense)))


def test_a_long_chain_has_the_variances_of_a_brownian_bridge():
    n = 100_000
    chain = scipy.sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(n, n))
    k = np.arange(1.0, n + 1)
    assert_allclose(SparseFactor(chain).inverse_diagonal(), k * (n + 1 - k) / (n + 1), rtol=1e-6)
