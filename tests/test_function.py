"""Compiled functions: ways to give points and data, sparse derivatives, sizes and limits."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
import scipy.optimize
import sympy as sp

import symgd as sg
from symgd.compiler.targets.llvm import kernel_module
from symgd.runtime.kernel import Kernel

W, (i, n) = sp.IndexedBase("w"), sp.symbols("i n")
ROSENBROCK = sp.Sum(100 * (W[i + 1] - W[i] ** 2) ** 2 + (1 - W[i]) ** 2, (i, 0, n - 2))


def test_a_gradient_by_position_and_by_name():
    f = sg.compile("w2*sin(w1) + w1*exp(2*w3)", "w1 w2 w3")
    expected = [2 * np.cos(1) + np.exp(6), np.sin(1), 2 * np.exp(6)]
    for at in ([1, 2, 3], np.float32([1, 0, 2, 0, 3])[::2], {"w3": 3, sp.Symbol("w1"): 1, "w2": 2}):
        np.testing.assert_allclose(f.gradient(at), expected, rtol=1e-15)
    np.testing.assert_allclose(
        pickle.loads(pickle.dumps(f)).gradient([1, 2, 3]), expected, rtol=1e-15
    )


def test_changed_data_is_seen_and_results_are_not_shared():
    f, data = sg.compile("c*sum(a*x)", "x[n]"), {"c": 2.0, "a": np.ones(2)}
    first = f.gradient([1, 1], data)
    data["a"][1], data["c"] = 5, 3.0
    assert (list(first), list(f.gradient([1, 1], data))) == ([2, 2], [3, 15])
    g, constants = sg.compile("c*x", "x"), {"c": 2.0}
    assert g([1.0], constants) == 2
    constants["c"] = 3.0
    assert g([1.0], constants) == 3


def test_data_tells_which_names_in_text_are_arrays():
    x, y = np.arange(6.0).reshape(3, 2), np.array([1.0, 2, 4])
    gradient = sg.compile("sum((y - X @ w)**2)", "w").gradient([1, -1], {"X": x, "y": y})
    np.testing.assert_allclose(gradient, 2 * x.T @ (x @ [1, -1] - y))


@pytest.mark.parametrize("size", [2, 7, 100_000])
def test_a_sparse_hessian_stores_the_band_only(size):
    at, v = np.random.default_rng(0).normal(size=(2, size))
    hessian = sg.compile(ROSENBROCK, W).hessian(at, sparse=True)
    assert (hessian.nnz, hessian.has_canonical_format) == (3 * size - 2, True)
    np.testing.assert_allclose(hessian @ v, scipy.optimize.rosen_hess_prod(at, v), atol=1e-9)


def test_a_sparse_jacobian_of_stacked_outputs():
    f = sg.compile("[u[0] - c, u[2:] - 2*u[1:-1] + u[:-2] + c*exp(u[1:-1]), u[-1]]", "u[n] c")
    at = np.linspace(0, 1, 9)
    jacobian = f.jacobian(at, sparse=True)
    assert jacobian.nnz == 2 + 4 * 6 + 1
    np.testing.assert_allclose(jacobian.toarray(), scipy.optimize.approx_fprime(at, f), atol=1e-6)


def test_a_deep_recurrence():
    text = "\n".join(["z = x", *["z = z*r + 1"] * 300, "z"])
    r, x, k = 0.99, 2.0, np.arange(300)
    corner = 300 * 299 * r**298 * x + np.sum(k * (k - 1) * r ** (k - 2.0))
    expected = [[0, 300 * r**299], [300 * r**299, corner]]
    np.testing.assert_allclose(sg.compile(text, "x r").hessian([x, r]), expected, rtol=1e-12)


def test_new_sizes_and_constants_compile_nothing(monkeypatch):
    loss = sg.Loss("s = W @ x; logsumexp(s) - s[y] + c", "W[k,p]")
    loss.bind({"x": np.ones((5, 4)), "y": [0] * 5, "c": 1, "k": 2}).gradient(np.zeros(8))
    monkeypatch.delattr(Kernel, "__init__")
    objective = loss.bind({"x": np.ones((9, 784), np.float32), "y": [9] * 9, "c": 2})
    assert objective.value_and_gradient(np.zeros(7840))[0] == pytest.approx(np.log(10) + 2)


def test_wider_vectors_give_the_same_numbers(monkeypatch):
    """Processors with AVX-512 get eight lanes, which LLVM can also split up for this one."""
    monkeypatch.setattr(kernel_module, "lanes", lambda: 8)
    rng = np.random.default_rng(0)
    x, w = rng.normal(size=(77, 37)), rng.normal(size=(5, 37))
    objective = sg.Loss("sum(sin(Wide @ x)) + dot(u, x)**2", "Wide[5,p] u", reduction="sum").bind(
        {"x": x}
    )
    expected = np.append(np.cos(x @ w.T).T @ x, 2 * x.T @ (x @ w[0]))
    np.testing.assert_allclose(objective.gradient(np.append(w, w[0])), expected, atol=1e-11)


@pytest.mark.parametrize(
    ("formula", "wrt", "at", "words"),
    [
        ("9**9**9**9*x", "x", [1], "10,000 digits"),
        ("1e999*x", "x", [1], "no float can hold"),
        pytest.param("(" * 5000 + "x" + ")" * 5000, "x", [1], "nests more than", id="nested"),
        pytest.param("x+" * 10**6 + "x", "x", [1], "the limit is 2,000,000", id="long"),
        ("__import__('os')", "x", [1], "not a formula"),
        ("sine(x)", "x", [1], "'sine' is not supported. Did you mean 'sin"),
        ("x*y", "x", [1], "uses 'y', which the data lacks"),
        ("x*y", "x y", {"x": 1}, "no value for 'y'"),
        ("x*y", "x y", [1, 2, 3], "3 entries"),
        ("x*y", "x y", ["a", 2], "text 'a'"),
        ("w[3]", "w", [1, 2], "is 3, but must be a whole number from 0 to 1"),
        ("dot(u, v) + sum(w)", "u v w", [1] * 9, "is not known"),
        (sp.Sum(W[i], (i, 1, n)), W, [1, 2], "size n is not known"),
        (sp.Sum(W[i + 1], (i, 0, 2)), W, [1, 2, 3], "upper limit of a Sum is included"),
    ],
)
def test_refusals(formula, wrt, at, words):
    with pytest.raises(sg.SymgdError, match=words):
        sg.compile(formula, wrt)(at)


def test_a_dense_result_past_the_limit_is_refused():
    with pytest.raises(sg.SymgdError, match="sparse=True"):
        sg.compile(ROSENBROCK, W).hessian(np.zeros(100_000))


def test_a_fit_from_text_imports_nothing_heavy_and_prints_nothing():
    script = """
import sys, symgd as sg
sg.LeastSquares("y - a*exp(-k*t)", "a k").fit({"t": [0, 1, 2], "y": [4, 2, 1]}).stderr
heavy = "sympy numba scipy pandas narwhals sklearn xgboost lightgbm matplotlib tqdm dask"
sys.exit(" ".join(sys.modules.keys() & set(heavy.split())) or 0)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


def test_an_index_under_a_branch_on_data_is_kept_inside():
    mask = sp.IndexedBase("mask")
    f = sg.compile(sp.Sum(sp.Piecewise((W[i + 10**9 * i], mask[i] > 0), (0, True)), (i, 0, 3)), W)
    assert list(f.gradient([5.0], {"mask": [1, 0, 0, 0]})) == [1]
