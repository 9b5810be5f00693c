"""The CUDA back end against the default one: on a GPU if there is one, or else simulated."""

import pickle
import shutil
import sys

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import simulated_gpu

import symgd as sg
from symgd.runtime import gpu
from symgd.runtime.data import device

ROWS = 301  # no multiple of a block
RNG = np.random.default_rng(0)
X, GROUPS = RNG.normal(size=(ROWS, 3)), RNG.integers(0, 4, ROWS)
Y = X @ [1.0, -2.0, 0.5] + RNG.normal(size=ROWS)
DATA = {"x": X, "y": Y, "g": GROUPS, "c": 0.7, "A": RNG.normal(size=(3, 3))}
WEIGHTS = RNG.integers(0, 3, ROWS).astype(float)
SUMS = ["value", "gradient", "hessian", "diagonal", "hvp", "scores"]
KERNELS = {
    "stable forms": (sg.Loss("log(1 + exp(-300*y*dot(w, x)))", "w"), SUMS),
    "groups": (sg.Loss("(y - a[g] - b*x[0])**4 + loggamma(exp(b) + 1)", "a b"), SUMS[1:5]),
    "least squares": (sg.LeastSquares("y - a*exp(-k*x[1])", "a k"), ["normal", "whitened"]),
    "arrays in a row": (sg.Loss("logsumexp(W @ tanh(A @ x)) - c*y", "W[30,3]"), ["hessian"]),
    "long arrays": (sg.Loss("logsumexp(W @ x)", "W[300,3]"), ["gradient"]),
    "a matrix": (sg.Loss("y*logdet(diag(x**2) + diag(w**2)) + det(A @ diag(w))", "w"), SUMS[1:2]),
    "a root": (sg.Loss("find_root(u**3 + u - a*y, u, -99, 99)**2", "a"), SUMS[1:2]),
    "integrals": (
        sg.Loss("integral(exp(-a*u**2), u, 0, y)/integral(exp(-a*u**4), u, 0, inf)", "a"),
        SUMS[1:2],
    ),
    "like terms": (
        sg.Loss("+".join(f"sin({k}.5*a*y - b)" for k in range(2, 12)), "a b"),
        SUMS[1:2],
    ),
    "words of C++": (sg.Loss("(y - new*threads - first)**2", "new threads first"), SUMS[1:2]),
}
CASES = [(name, mode) for name, (_, modes) in KERNELS.items() for mode in modes]


@pytest.fixture
def simulated(monkeypatch):
    if not shutil.which("g++"):
        pytest.skip("the simulation needs g++")
    monkeypatch.setitem(sys.modules, "cupy", simulated_gpu)
    simulated_gpu.moved.clear()
    return simulated_gpu


@pytest.fixture
def cupy(request):
    try:
        return device.cupy()
    except sg.SymgdError:
        return request.getfixturevalue("simulated")


def on_gpu(loss):
    return type(loss)(loss.statement.formula, loss.statement.declared, backend="cuda")


def evaluator(loss, data=DATA, weights=WEIGHTS):
    return loss.bind(data, weights)._bound.evaluator()


def result(evaluator, mode):
    rng = np.random.default_rng(1)
    return evaluator.run(
        mode, rng.uniform(0.2, 1, evaluator.size), rng.normal(size=evaluator.size**2)
    )


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-10, atol=1e-13 * np.abs(expected).max())


@pytest.mark.parametrize(("name", "mode"), CASES)
def test_kernels_agree_with_the_cpu(cupy, name, mode):
    loss = KERNELS[name][0]
    assert_close(result(evaluator(on_gpu(loss)), mode), result(evaluator(loss), mode))


@pytest.mark.parametrize(("name", "mode"), CASES)
def test_kernels_compile_to_ptx(cupy, name, mode):
    nvrtc = pytest.importorskip("cuda.bindings.nvrtc")
    source = evaluator(on_gpu(KERNELS[name][0])).plan(mode).kernel.source
    _, program = nvrtc.nvrtcCreateProgram(source.text.encode(), b"kernels.cu", 0, [], [])
    options = [option.encode() for option in (*gpu.OPTIONS, "--gpu-architecture=compute_80")]
    (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
    nvrtc.nvrtcGetProgramLog(program, log := bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1]))
    assert status == nvrtc.nvrtcResult.NVRTC_SUCCESS, log.decode()
    nvrtc.nvrtcGetPTX(program, ptx := bytearray(nvrtc.nvrtcGetPTXSize(program)[1]))
    assert all(f".entry {kernel}(" in ptx.decode() for kernel in ("rows", "fold"))
    assert not any(word in ptx for word in (b"atom.", b"bar.", b".shared"))


@pytest.mark.parametrize("rows", [1, 127, 129, 4097, 2**17 + 131])
def test_every_row_counts_once(cupy, rows):
    y = np.arange(rows) + 1.0
    bound = sg.Loss("a*y", "a", reduction="sum", backend="cuda").bind({"y": y})
    assert bound.gradient([1.0]) == rows * (rows + 1) / 2


@pytest.mark.parametrize("name", ["groups", "long arrays"])
def test_the_order_of_threads_changes_no_bit(simulated, monkeypatch, name):
    bound = evaluator(on_gpu(KERNELS[name][0]))
    first = result(bound, "gradient")
    monkeypatch.setattr(simulated.settings, "backwards", True)
    np.testing.assert_array_equal(result(bound, "gradient"), first)


def test_a_long_result_takes_fewer_threads(cupy, monkeypatch):
    monkeypatch.setattr(gpu, "_MOST_SCRATCH", 10_000)
    loss = KERNELS["long arrays"][0]
    assert_close(result(evaluator(on_gpu(loss)), "gradient"), result(evaluator(loss), "gradient"))


@pytest.mark.parametrize(
    "layout",
    [
        lambda cupy: pd.DataFrame(X),
        lambda cupy: np.int16(9 * X),
        lambda cupy: cupy.asarray(np.float32(X.T.copy())).T,
        lambda cupy: cupy.asarray(X)[::-1, ::-1],
        lambda cupy: cupy.asarray(X > 0),
    ],
)
def test_layouts(cupy, layout):
    x, w = layout(cupy), np.array([0.1, 0.2, 0.3])
    dense = np.asarray(x.get() if isinstance(x, cupy.ndarray) else x, float)
    bound = sg.LeastSquares("y - dot(w, x)", "w", backend="cuda").bind({"x": x, "y": Y})
    assert_close(bound.gradient(w), 2 * (dense @ w - Y) @ dense / ROWS)


@pytest.mark.parametrize("method", ["auto", "newton", "lbfgs", sg.GD(lr=0.2)], ids=str)
def test_fits(cupy, method):
    data = {name: cupy.asarray(DATA[name]) for name in "xyg"}
    model = "y - dot(w, x) - a[g]", "w a", "dot(a, a)/100"
    fit = sg.LeastSquares(*model, backend="cuda").fit(data, weights=WEIGHTS, method=method)
    expected = sg.LeastSquares(*model).fit(DATA, weights=WEIGHTS)
    assert fit.converged
    np.testing.assert_allclose(fit.x, expected.x, atol=1e-5)
    np.testing.assert_allclose(fit.predict("dot(w, x)", data), X @ fit.params["w"], atol=1e-14)


@pytest.mark.parametrize("starts_on_gpu", [False, True])
def test_data_moves_at_most_once(simulated, starts_on_gpu):
    rng, loss = np.random.default_rng(2), sg.Likelihood("s = dot(w, x) + a[g]; y*s - exp(s)", "w a")
    x, g = rng.normal(size=(200_001, 3)) / 3, rng.integers(0, 2, 200_001)
    data = {
        "x": x,
        "g": g,
        "y": rng.poisson(np.exp(x.sum(axis=1) + g)),
        "n": rng.uniform(size=len(g)),
    }
    expected = loss.fit(data, weights="n")
    if starts_on_gpu:
        data = {name: simulated.asarray(value) for name, value in data.items()}
    fit = on_gpu(loss).fit(data, weights="n")
    for kind in ("hessian", "sandwich"):
        np.testing.assert_allclose(fit.covariance(kind), expected.covariance(kind), atol=1e-12)
    assert simulated.moved["to the device"] < 1.01 * 6 * 8 * len(g)
    assert simulated.moved["to the host"] < 0.01 * 6 * 8 * len(g)


def test_after_the_fit(cupy):
    data, model = {"t": X[:, 0], "y": Y, "g": GROUPS}, ("y ~ a*t + b", "a b")
    there = {name: cupy.asarray(value) for name, value in data.items()}
    fit = sg.LeastSquares(*model, backend="cuda").fit(there, sigma=1 + WEIGHTS)
    expected = sg.LeastSquares(*model).fit(data, sigma=1 + WEIGHTS)
    assert fit.statistics == pytest.approx(expected.statistics)
    assert fit.estimate("a/b").stderr == pytest.approx(expected.estimate("a/b").stderr)
    assert_close(fit.residuals(), expected.residuals())
    profile = fit.confidence_intervals(method="profile")
    assert profile["a"] == pytest.approx(expected.confidence_intervals()["a"])


def test_bad_rows_on_the_gpu_are_named(cupy):
    loss, y = sg.Loss("(log(y - a[g]))**2", "a[4]", backend="cuda"), np.abs(Y) + 5
    for value, message in ((np.nan, "missing in row 200"), (-9.0, "row 200")):
        data = {"y": cupy.asarray(np.where(np.arange(ROWS) == 200, value, y)), "g": GROUPS}
        with pytest.raises(sg.SymgdError, match=message):
            loss.fit(data)
    with pytest.raises(sg.SymgdError, match="is 4 in row"):
        loss.fit({"y": y, "g": cupy.asarray(GROUPS + 1)})
    with pytest.raises(sg.SymgdError, match="weights must be finite"):
        loss.fit({"y": y, "g": GROUPS}, weights=cupy.asarray(-y))


def test_missing_rows_are_dropped_on_the_gpu(cupy):
    y = np.where(GROUPS == 0, np.nan, Y)
    loss = sg.LeastSquares("y - a", "a", backend="cuda")
    assert loss.fit({"y": cupy.asarray(y)}, missing="drop").x == pytest.approx(np.nanmean(y))


def test_a_bound_loss_pickles_with_its_data(cupy):
    bound = sg.Loss("a*y", "a", backend="cuda").bind({"y": cupy.asarray(Y)})
    assert pickle.loads(pickle.dumps(bound))([2.0]) == bound([2.0])


LINE = sg.LeastSquares("y - dot(w, x)", "w", backend="cuda")


@pytest.mark.parametrize(
    ("job", "message"),
    [
        (lambda: LINE.fit({"x": scipy.sparse.csr_array(X), "y": Y}), "sparse matrix 'x'"),
        (lambda: LINE.fit_many(DATA, by="g"), "fit_many"),
        (lambda: LINE.fit(DATA, method=sg.SGD(lr=0.1, batch_size=8)), "on a GPU"),
        (lambda: LINE.bind(DATA).hessian(np.ones(3), sparse=True), "on a GPU"),
        (lambda: sg.Loss("(y - a*prev(y, 0))**2", "a", backend="cuda").fit(DATA), "each other"),
        (lambda: sg.Loss("mean(y - a, by=g)**2", "a", backend="cuda").fit(DATA), "each other"),
        (lambda: LINE.fit(DATA, cluster="g").stderr, "on a GPU"),
        (lambda: LINE.fit(DATA).confidence_intervals(method="bootstrap"), "on a GPU"),
        (
            lambda: sg.Likelihood(
                "u[g] ~ normal(0, s); y ~ normal(u[g], 1)", "s", backend="cuda"
            ).fit(DATA),
            "each other",
        ),
        (lambda: sg.compile("a**2", "a", backend="cuda")([1.0]), "no rows"),
        (
            lambda: sg.Loss("besselj(a, y)", "y0", backend="cuda").bind({"y": Y, "a": 0.3})([1]),
            "besselj",
        ),
    ],
)
def test_what_is_not_covered_is_refused(cupy, job, message):
    with pytest.raises(sg.SymgdError, match=message):
        job()


def test_the_default_back_end_does_not_take_data_on_a_gpu(cupy):
    with pytest.raises(sg.SymgdError, match=r"'y' is on a GPU.*backend='cuda'"):
        sg.Loss("(y - a)**2", "a").fit({"y": cupy.asarray(Y)})


def test_what_is_lacking_is_named(simulated, monkeypatch):
    def no_device():
        raise RuntimeError("cudaErrorNoDevice")

    monkeypatch.setattr(simulated.settings, "most_bytes", 5000)
    with pytest.raises(sg.SymgdError, match="too little memory for 'x'"):
        LINE.fit(DATA)
    monkeypatch.setattr(simulated.cuda.runtime, "getDevice", no_device)
    with pytest.raises(sg.SymgdError, match="found no NVIDIA GPU"):
        LINE.fit(DATA)
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(sg.SymgdError, match=r"pip install 'symgd\[cuda\]'"):
        LINE.fit(DATA)
