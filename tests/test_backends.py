"""The numba back end agrees with the default one, on each kind of kernel, data and solver."""

import pickle

import numpy as np
import pytest
import scipy.sparse

import symgd as sg
from symgd.runtime import loader

RNG = np.random.default_rng(0)
X, GROUPS = RNG.normal(size=(77, 3)), RNG.integers(0, 4, 77)
Y = X @ [1.0, -2.0, 0.5] + RNG.normal(size=77)


def on_both(make):
    return [make(backend) for backend in ("auto", "numba")]


@pytest.mark.parametrize(
    ("formula", "params", "size", "call"),
    [
        ("log(1 + exp(-y*dot(w, x)))", "w", 3, "hessian"),
        ("log(1 + exp(-y*(dot(w, x) + a[g])))", "w a", 7, "gradient"),
        ("logsumexp(W @ x) - max(W @ x)*y", "W[2,3]", 6, "gradient"),
        ("y*logdet(diag(x**2) + exp(c)*diag(w**2)) + besselj(1, c*y)", "w c", 4, "__call__"),
    ],
)
def test_kernels(formula, params, size, call):
    at = np.linspace(0.3, 1.2, size)
    data, weights = {"x": X, "y": Y, "g": GROUPS}, np.arange(77.0)
    ours, numbas = on_both(lambda b: sg.Loss(formula, params, backend=b).bind(data, weights))
    np.testing.assert_allclose(getattr(numbas, call)(at), getattr(ours, call)(at), rtol=1e-10)


@pytest.mark.parametrize(
    "layout",
    [np.asfortranarray, np.float32, np.int16, scipy.sparse.csr_array, lambda x: x[::-1, ::-1]],
)
def test_layouts(layout):
    x, w = layout(X), np.array([0.1, 0.2, 0.3])
    dense = x.toarray() if scipy.sparse.issparse(x) else x.astype(float)
    bound = sg.LeastSquares("y - dot(w, x)", "w", backend="numba").bind({"x": x, "y": Y})
    np.testing.assert_allclose(bound.gradient(w), 2 * (dense @ w - Y) @ dense / 77, rtol=1e-12)


@pytest.mark.parametrize("method", ["lm", "newton", "lbfgs", sg.GD(lr=0.2)], ids=str)
def test_solvers_load_no_vector_code(method, monkeypatch):
    monkeypatch.setattr(loader, "load", None)
    loss = sg.LeastSquares("y - dot(w, x)", "w", backend="numba")
    fit = loss.fit({"x": X, "y": Y}, method=method)
    np.testing.assert_allclose(fit.x, np.linalg.lstsq(X, Y)[0], atol=1e-6)


def test_a_pickle_keeps_its_back_end():
    loss = pickle.loads(pickle.dumps(sg.Loss("(y - a)**2", "a", backend="numba")))
    assert loss.statement.backend == "numba"


def test_an_unknown_back_end_is_refused():
    with pytest.raises(sg.SymgdError, match="Did you mean 'numba'"):
        sg.compile("x**2", "x", backend="numbaa")
