"""Bound losses: every layout, type and size of data gives the numbers of a plain computation."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
import scipy.stats
import sympy as sp
from scipy.special import expit, logsumexp, softmax

import symgd as sg
from symgd.compiler.graph.walk import topological
from symgd.runtime.data.points import split

ENTROPY = "p = 1/(1 + exp(-dot(w, x))); -y*log(p) - (1 - y)*log(1 - p)"
LOGISTIC = sg.Loss(ENTROPY, "w")


def sample(rows, columns, seed=0):
    rng = np.random.default_rng(seed)
    return (
        rng.integers(-3, 4, (rows, columns)) / 4,
        rng.integers(0, 2, rows),
        rng.normal(size=columns),
    )


def assert_logistic(objective, x, y, w, weights=None):
    share = np.full(len(y), 1 / len(y)) if weights is None else weights / weights.sum()
    s = x @ w
    hessian = x.T @ (x * (share * expit(s) * expit(-s))[:, None])
    value, gradient = objective.value_and_gradient(w)
    assert value == pytest.approx(share @ (np.logaddexp(0, s) - y * s), rel=1e-13)
    np.testing.assert_allclose(gradient, x.T @ (share * (expit(s) - y)), atol=1e-14)
    np.testing.assert_allclose(objective.hessian(w), hessian, atol=1e-14)
    np.testing.assert_allclose(objective.hvp(w, w), hessian @ w, atol=1e-13)


@pytest.mark.parametrize("rows", [1, 3, 16, 31, 257, 5000])
@pytest.mark.parametrize("columns", [1, 2, 3, 4, 5, 8, 13, 29, 150])
def test_every_remainder_of_the_vector_loops(rows, columns):
    x, y, w = sample(rows, columns)
    assert_logistic(LOGISTIC.bind({"x": x, "y": y}), x, y, w)


LAYOUTS = {
    "fortran": np.asfortranarray,
    "float32": lambda x: x.astype(np.float32),
    "float16": lambda x: x.astype(np.float16),
    "big-endian": lambda x: x.astype(">f8"),
    "strided": lambda x: np.repeat(np.repeat(x, 2, 0), 3, 1)[::2, ::3],
    "reversed": lambda x: x[::-1, ::-1].copy()[::-1, ::-1],
    "lists": lambda x: x.tolist(),
    "objects": lambda x: x.astype(object),
    "pandas": lambda x: pd.DataFrame(x).astype({1: "float32", 2: "Float64"}),
    "polars": lambda x: pl.DataFrame(x),
    "arrow": lambda x: pa.table({str(k): column for k, column in enumerate(x.T)}),
    "csr": scipy.sparse.csr_array,
    "csc": lambda x: scipy.sparse.csc_matrix(x.astype(np.float32)),
    "coo with duplicates": lambda x: scipy.sparse.coo_array(x / 2) + scipy.sparse.coo_array(x / 2),
}


@pytest.mark.parametrize("rows", [1, 7, 8, 77, 1001])
@pytest.mark.parametrize("columns", [3, 4, 5, 6, 7, 8, 41])
def test_every_remainder_of_a_transposed_block(rows, columns):
    x, y, w = sample(rows, columns)
    x = np.round(4 * x)
    types = {k: ("int8", "float32", "float64")[k % 5 % 3] for k in range(columns)}
    expected = np.hstack(LOGISTIC.bind({"x": x, "y": y}).value_and_gradient(w))
    for laid_out in (np.asfortranarray(x), pd.DataFrame(x).astype(types)):
        found = LOGISTIC.bind({"x": laid_out, "y": y}).value_and_gradient(w)
        np.testing.assert_array_equal(np.hstack(found), expected)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts_of_a_matrix(layout):
    x, y, w = sample(700, 7)
    weights = np.arange(700) % 3
    assert_logistic(LOGISTIC.bind({"x": LAYOUTS[layout](x), "y": y}, weights), x, y, w, weights)


@pytest.mark.parametrize(
    "convert",
    [np.bool, np.int8, np.uint16, np.int32, np.uint64, np.float32, pd.Series, pl.Series, pa.array],
)
def test_types_of_a_column(convert):
    x, y, w = sample(300, 3)
    assert_logistic(LOGISTIC.bind({"x": x, "y": convert(y)}), x, y, w)


def test_float64_data_is_read_in_place_and_never_written():
    x, y, w = sample(100, 3)
    objective = LOGISTIC.bind({"x": x, "y": y})
    x *= 2
    x.flags.writeable = y.flags.writeable = w.flags.writeable = False
    assert_logistic(objective, x, y, w)
    assert LOGISTIC.fit({"x": x, "y": y}, start=w).converged


def test_cross_entropy_is_exact_in_the_tails():
    objective = LOGISTIC.bind({"x": [[1.0], [1.0], [-1.0], [-1.0]], "y": [0, 1, 0, 1]})
    assert objective.value_and_gradient([1000.0]) == (500.0, 0.5)


def test_integers_do_not_overflow():
    objective = sg.Loss("a*x**10", "a", reduction="sum").bind({"x": np.array([100, 200])})
    assert objective.gradient([1.0])[0] == pytest.approx(1.025e23, rel=1e-15)


@pytest.mark.parametrize("convert", [np.asarray, scipy.sparse.csr_array])
def test_softmax_with_a_penalty(convert):
    rng = np.random.default_rng(1)
    x, y = sample(333, 11)[0], rng.integers(0, 7, 333)
    w, b = rng.normal(size=(7, 11)), rng.normal(size=7)
    loss = sg.Loss("s = W @ x + b; logsumexp(s) - s[y]", "W[k,p] b[k]", "lam*sum(W**2)", "sum")
    value, gradient = loss.bind({"x": convert(x), "y": y, "lam": 0.3}).value_and_gradient(
        {"W": w, "b": b}
    )
    s = x @ w.T + b
    error = softmax(s, axis=1) - np.eye(7)[y]
    assert value == pytest.approx(
        (logsumexp(s, axis=1) - s[range(333), y]).sum() + 0.3 * (w**2).sum()
    )
    np.testing.assert_allclose(gradient, np.append(error.T @ x + 0.6 * w, error.sum(0)), atol=1e-11)


FORMULAS = [
    ("y - exp(c)*a[g] - tanh(dot(w, x))", "c a w"),
    ("y - dot(x - w, x)/c", "c w[n]"),
    ("y - dot(v, tanh(W @ x + b))", "W[2,p] b[2] v[2]"),
    ("[y - a[g]*c, c - dot(w, x)]", "a c w"),
    ("x*c - w*x[0]*y", "c w[n]"),
    ("y - log(det(A @ A.T + diag(x**2)))*c - w[g]*dot(w, x)", "A[4,4] c w"),
    ("(c*y if y > 0 else sqrt(c - y)) - x[0]*c", "c"),
]


@pytest.mark.parametrize(("formula", "params"), FORMULAS)
@pytest.mark.parametrize("convert", [np.asarray, scipy.sparse.csr_array])
def test_kernels_over_rows_agree_with_one_row_at_a_time(formula, params, convert):
    """Blocks, weights and sparse rows change no kernel's result."""
    rng = np.random.default_rng(2)
    data = {"x": sample(21, 4)[0], "y": rng.normal(size=21), "g": np.arange(21) % 3}
    weights, loss = rng.uniform(0, 2, 21), sg.LeastSquares(formula, params, reduction="sum")
    objective = loss.bind({**data, "x": convert(data["x"])}, weights)
    evaluator = objective._bound.evaluator()
    at, size = rng.uniform(0.5, 1, evaluator.size), evaluator.size
    row_function = sg.compile(formula, params)
    rows = [{name: value[n] for name, value in data.items()} for n in range(21)]
    point = split(at, evaluator.shapes)
    r = np.array([np.ravel(row_function(point, row)) for row in rows])
    jacobians = np.array([row_function.jacobian(point, row) for row in rows])
    scores = 2 * weights[:, None] * np.einsum("no,nop->np", r, jacobians)
    normal = 2 * np.einsum("n,nop,noq->pq", weights, jacobians, jacobians)
    hessian, basis = objective.hessian(at), rng.normal(size=(size, size))
    steps = 1e-6 * np.eye(size)
    differences = [(objective.gradient(at + h) - objective.gradient(at - h)) / 2e-6 for h in steps]
    np.testing.assert_allclose(objective.gradient(at), scores.sum(0), atol=1e-10)
    np.testing.assert_allclose(hessian, differences, atol=1e-6 * abs(hessian).max())
    expected = {
        "normal": normal,
        "whitened": basis.T @ normal @ basis,
        "scores": scores.T @ scores,
        "diagonal": hessian.diagonal(),
        "hvp": hessian @ basis[0],
    }
    for mode, result in expected.items():
        np.testing.assert_allclose(
            evaluator.run(mode, at, basis)[-result.size :], result.ravel(), atol=1e-9, err_msg=mode
        )
    np.testing.assert_allclose(objective.hessian(at, sparse=True).toarray(), hessian, atol=1e-10)


def test_a_row_of_weight_zero_does_not_count():
    assert sg.Loss("a*log(x)", "a").bind({"x": [np.e, -1.0]}, [2, 0]).value_and_gradient([3.0]) == (
        3.0,
        1.0,
    )


def test_sympy_symbols_as_keys_and_a_size_by_name():
    w, x, y, j, n = sp.IndexedBase("w"), sp.IndexedBase("x"), *sp.symbols("y j n")
    loss = sg.LeastSquares(y - sp.Sum(w[j] * x[j], (j, 0, n - 1)), [w])
    assert loss.bind({x: [[1, 2, 9]], y: [5], n: 2})([1, 1]) == 4


LINE = sg.LeastSquares("y - a - b*t", "a b")


@pytest.mark.parametrize(
    ("loss", "data", "words"),
    [
        (LINE, {"y": [1, 2], "T": [1, 2]}, "uses 't'.*Did you mean 'T'"),
        (LINE, {"y": [1, 2], "t": [1, 2, 3]}, "'y' has 2, 't' has 3"),
        (LINE, {"y": [], "t": []}, "no rows"),
        (LINE, {"y": [1, np.nan], "t": [1, 2]}, "'y' is NaN or missing in row 1"),
        (LINE, {"y": [1, None], "t": [1, 2]}, "'y' is NaN or missing in row 1"),
        (LINE, {"y": np.ma.array([1, 2], mask=[0, 1]), "t": [1, 2]}, "missing in row 1"),
        (LINE, pl.DataFrame({"y": [1, None], "t": [1, 2]}), "'y' is NaN or missing in row 1"),
        (LINE, {"y": [1, "n/a"], "t": [1, 2]}, "'y' holds the text 'n/a' in row 1"),
        (LINE, {"y": np.array([1, 2j], object), "t": [1, 2]}, "2j in row 1"),
        (LINE, {"y": [1, 2], "t": np.array([1, 2], "datetime64[D]")}, "Subtract a start"),
        (LINE, {"y": [1, 2], "t": np.ones((2, 2))}, "'t' is a number in the formula"),
        (LINE, np.ones((2, 2)), "must map names"),
        (LOGISTIC, {"y": [1, 0], "x": [[1, 2], [3]]}, "differ in length"),
        (
            LOGISTIC,
            {"y": [1, 0], "x": pd.DataFrame({"u": [1, 2], "v": [1, None]})},
            "row 1, column 'v'",
        ),
        (sg.Loss("(y > a)*a", "a"), {"y": [1, np.nan]}, "missing in row 1"),
        (sg.Loss("a[g]**2", "a[2]"), {"g": [0, 2]}, "is 2 in row 1.*from 0 to 1"),
        (sg.Loss("a[g]**2", "a"), {"g": [0, 0.5, 1]}, "is 0.5 in row 1"),
        (sg.Loss("a[g]**2", "a"), {"g": [1, -1]}, "is -1 in row 1"),
        (sg.Loss("a*y", "a", penalty="y*a**2"), {"y": [1, 2]}, "penalty.*'y'"),
        (sg.Loss("dot(w, x)", "w[3]"), {"x": np.ones((5, 2))}, r"2 in the shape \(2,\) of 'x'"),
        (
            sg.Loss("log(y - a)", "a"),
            {"y": [1, 2, -3]},
            r"row 2: log\(y - a\) is nan, where y - a = -3",
        ),
        (sg.Loss("sqrt(a) + y", "a"), {"y": [1]}, r"gradient.*sqrt\(a\) has no finite slope"),
    ],
)
def test_bad_data_is_refused_by_name(loss, data, words):
    with pytest.raises(sg.SymgdError, match=words):
        loss.fit(data)


def test_bad_points_and_weights_are_refused():
    objective = LOGISTIC.bind({"x": np.ones((2, 3)), "y": [0, 1]})
    with pytest.raises(sg.SymgdError, match=r"point has 2 entries.*have 3"):
        objective([1, 2])
    with pytest.raises(sg.SymgdError, match="v has 1 entries"):
        objective.hvp([1, 2, 3], [1])
    with pytest.raises(sg.SymgdError, match="row 1's is not"):
        LINE.bind({"y": [1, 2], "t": [1, 2]}, [1, -1])


def test_an_index_is_checked_only_where_its_branch_is_taken():
    assert sg.Loss("a[g - 1] if g > 0 else 0", "a").bind({"g": [0, 2, 1]})([3, 6]) == 3


def test_an_index_changed_after_its_check_stays_inside():
    """A bound loss refuses it at its next call, but another thread could change it meanwhile."""
    g = np.array([0, 1])
    evaluator = sg.Loss("a[g]", "a[2]").bind({"g": g})._bound.evaluator()
    g[:] = 10**12, -(10**12)
    assert evaluator.run("value", np.array([1.0, 3.0])) == 2


def test_explain_shows_derivatives_rewrites_and_loops():
    text = LOGISTIC.explain()
    assert all(
        word in text for word in ("sigmoid", "softplus", "Rewrites:", "for each block of rows")
    )
    assert LOGISTIC._repr_latex_().startswith("$$")


def test_a_fit_computes_data_only_parts_once():
    y = np.arange(6.0)
    fit = sg.Likelihood("y*s - exp(s) - loggamma(y + 1)", "s").fit({"y": y})
    evaluator = fit.evidence.objective.evaluator
    assert "loggamma" not in {node.op for node in topological(evaluator.graphs.roots)}
    assert fit.loss == pytest.approx(-scipy.stats.poisson.logpmf(y, 2.5).mean())


def test_a_column_that_is_read_as_one_vector_is_pointed_out():
    with pytest.warns(UserWarning, match="'x' has a value for each of the 6 rows"):
        sg.LeastSquares("y - dot(w, x)", "w").bind({"x": np.ones(6), "y": np.ones(6)})
