"""Assertions that a formula's derivatives, compiled and written, match the oracle's."""

import numpy as np
import oracle
import sympy as sp

import symgd as sg


def close(actual, expected, tolerance=1e-9):
    """Entries agree, relative to the largest."""
    expected = np.asarray(expected, dtype=float)
    scale = 1e-6 + np.abs(expected).max()
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * scale, equal_nan=False)
    assert np.shape(actual) == expected.shape


def kernels_agree(case, value, jacobian, hessian):
    f, at, data = sg.compile(case.formula, case.wrt), case.at, case.data
    v, w = (np.cos(np.arange(count)) for count in jacobian.shape[::-1])
    close(np.ravel(f(at, data)), value)
    close(f.jacobian(at, data), jacobian)
    close(np.ravel(f.jvp(at, v, data)), jacobian @ v, 1e-8)
    close(f.vjp(at, w, data), w @ jacobian, 1e-8)
    if value.size == 1:
        close(f.gradient(at, data), jacobian[0])
        close(f.hessian(at, data), hessian)
        close(f.hvp(at, v, data), hessian @ v, 1e-8)


def formulas_agree(case, value, jacobian, hessian):
    def evaluated(derivative):
        written = derivative(case.formula, case.wrt)
        assert not written.has(sp.KroneckerDelta)
        return oracle.floats(oracle.evaluate(written, case.at | case.data))

    close(evaluated(sg.jacobian), jacobian)
    (first, *others) = case.at.values()
    is_matrix = value.size == 1 and np.ndim(first) == 2 and not others
    close(evaluated(sg.gradient), jacobian.reshape(first.shape) if is_matrix else jacobian.T)
    if value.size == 1:
        close(evaluated(sg.hessian), hessian)


def all_agree(case):
    expected = oracle.derivatives(case.formula, case.at, case.data)
    formulas_agree(case, *expected)
    kernels_agree(case, *expected)
