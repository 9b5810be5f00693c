"""Each form of the text notation against the same thing in NumPy, in every target."""

import re
from typing import Any, NamedTuple

import exported
import numpy as np
import pytest
from agreement import close
from numpy import cos, exp, log, sin, sqrt
from scipy.spatial.transform import Rotation

import symgd as sg
from symgd.compiler.graph.build import extent
from symgd.compiler.loops.form import nests_in
from symgd.compiler.pipeline import graphs_of, loops_of
from symgd.compiler.read.formula import Statement

random = np.random.default_rng(14)
A, B, V = random.normal(size=(4, 3)), random.normal(size=(3, 3)), random.normal(size=4)
U, T = random.normal(size=3), np.linspace(0, 3, 6)
ROWS, OTHERS = np.array([3, 0, 0, 2, 1]), np.array([1, 2, 1, 0, 3])
# Enough points to fill vectors and leave a remainder.
CLUSTER = np.mgrid[:2, :2, :3].reshape(3, -1).T[:11] * 1.2 + 0.05 * random.normal(size=(11, 3))


class Form(NamedTuple):
    text: str
    at: dict[str, Any]
    data: dict[str, Any]
    numpy: Any

    @property
    def wrt(self):
        sizes = {0: "", 1: "[n]", 2: "[n,p]"}
        return " ".join(name + sizes[np.ndim(value)] for name, value in self.at.items())

    def expected(self):
        """The value; the Jacobian, by complex steps; and the differences of its first row."""
        flat = np.concatenate([np.ravel(value) for value in self.at.values()])
        ends, units = np.cumsum([np.size(value) for value in self.at.values()]), np.eye(len(flat))

        def value(x):
            parts = zip(self.at.items(), np.split(x, ends[:-1]), strict=True)
            named = {name: part.reshape(np.shape(like)) for (name, like), part in parts}
            return np.asarray(self.numpy(**named, **self.data))

        def jacobian(x):
            return np.array([value(x + 1e-100j * unit).imag.ravel() * 1e100 for unit in units]).T

        if value(flat).ndim:
            return {"value": value(flat), "jacobian": jacobian(flat)}
        hessian = [(jacobian(flat + h) - jacobian(flat - h))[0] / 2e-6 for h in 1e-6 * units]
        return {"value": value(flat), "gradient": jacobian(flat)[0], "hessian": np.array(hessian)}


def length(v, axis=None):
    return sqrt((v * v).sum(axis))


def gaussian_process(a, h, s, x, y):
    K = a**2 * exp(-((x[:, None] - x[None, :]) ** 2) / (2 * h**2)) + s**2 * np.eye(len(x))
    return (y @ np.linalg.solve(K, y) + log(np.linalg.det(K))) / 2


def lennard_jones(X):
    r = length(X[:, None] - X[None, :], 2)[np.tril_indices(len(X), -1)]
    return np.sum(4 * (r**-12 - r**-6))


def pairs(n):
    return [(i, j) for i in range(n) for j in range(i)]


FORMS = {
    "literals": Form(
        "c = cos(t); s = sin(t); v = [[c, -s], [s, c]] @ [x, 2*x^2]; dot(v, [1, x])",
        {"t": 0.4, "x": 1.3}, {},
        lambda t, x: np.array([[cos(t), -sin(t)], [sin(t), cos(t)]]) @ [x, 2 * x**2] @ [1, x],
    ),
    "a declaration": Form(
        "X[m,n], y[m]; norm(X@w - y)", {"w": U}, {"X": A, "y": V},
        lambda w, X, y: length(X @ w - y),
    ),
    "functions": Form(
        "f(u, v) = u*exp(-v*c); g(z) = dot(z, z); g(f(w, a)) + f(v=g(w), u=a)",
        {"a": 0.3, "w": U}, {"c": 0.7},
        lambda a, w, c: (w @ w) * exp(-2 * a * c) + a * exp(-(w @ w) * c),
    ),
    "pairs above the diagonal": Form(
        "sum(sin(w[i])*w[j]^2*(j - i) for i in range(n) for j in range(i + 1, n))", {"w": V}, {},
        lambda w: sum(sin(w[j]) * w[i] ** 2 * (i - j) for i, j in pairs(4)),
    ),
    "triples": Form(
        "sum(w[i]*w[j]^2*sin(w[k]) for i in range(n) for j in range(i + 1) for k in range(j))",
        {"w": V}, {},
        lambda w: sum(w[i] * w[j] ** 2 * sin(w[k]) for j, k in pairs(4) for i in range(j, 4)),
    ),
    "other reductions": Form(
        "prod(w[i] - w[j] for i in range(n) for j in range(i))"
        " + max(w[i]*w[j] for i in range(n) for j in range(n) if i != j)"
        " + min(x^3 for x in w) + mean(w[i]^2 for i in range(n - 1, 0, -2))"
        " + logsumexp(w[i]*w[j] for i in range(n) for j in range(i))",
        {"w": V}, {},
        lambda w: np.prod([w[i] - w[j] for i, j in pairs(4)]) + np.min(w**3) + np.mean(w[:0:-2]**2)
        + np.max(p := np.array([w[i] * w[j] for i, j in pairs(4)])) + log(exp(p).sum()),
    ),
    "a comprehension": Form(
        "[sum(w[j]*w[i - j] for j in range(i + 1)) for i in range(n)]", {"w": V}, {},
        lambda w: np.convolve(w, w)[:4],
    ),
    "two loops in one array": Form(
        "[w[i]*w[j]^2 for i in range(n) for j in range(1, n)]", {"w": U}, {},
        lambda w: np.outer(w, w[1:] ** 2).ravel(),
    ),
    "a sum of arrays": Form(
        "sum(outer(X[i], X[i])*i for i in range(n))", {"X": A}, {},
        lambda X: X.T @ np.diag(range(4)) @ X,
    ),
    "cross and solve": Form(
        "solve(B + outer(w, w) + eye(3), cross(A, w).T)", {"w": U}, {"A": A, "B": B},
        lambda w, A, B: np.linalg.solve(B + np.outer(w, w) + np.eye(3), np.cross(A, w).T),
    ),
    "axes": Form(
        "sum(X, axis=0)@prod(X, axis=-2) + norm(X, axis=1)@logsumexp(X, axis=1)"
        " + max(X, axis=0)@mean(X*softmax(X, axis=1), axis=0) + min(X^2, axis=(0, 1))",
        {"X": A}, {},
        lambda X: X.sum(0) @ X.prod(0) + length(X, 1) @ log(exp(X).sum(1)) + (X**2).min()
        + X.max(0) @ (X * exp(X) / exp(X).sum(1)[:, None]).mean(0),
    ),
    "arrays of indices": Form(
        "sum(sin(X[i] - X[j])^2) + sum(X[i, [0, 1, 2, 1, 0]]^3) + sum(X.T[:, j]@X[i])",
        {"X": A}, {"i": ROWS, "j": OTHERS},
        lambda X, i, j: np.sum(sin(X[i] - X[j]) ** 2) + np.sum(X[i, [0, 1, 2, 1, 0]] ** 3)
        + np.sum(X.T[:, j] @ X[i]),
    ),
    "a Gaussian process": Form(
        "K = a^2*exp(-(x[:, None] - x[None, :])^2/(2*h^2)) + s^2*eye(len(x))\n"
        "(dot(y, solve(K, y)) + logdet(K))/2",
        {"a": 1.2, "h": 0.8, "s": 0.3}, {"x": T, "y": sin(T)}, gaussian_process,
    ),
    "a Lennard-Jones cluster": Form(
        "V(r) = 4*(r^-12 - r^-6); sum(V(norm(X[i] - X[j])) for i in range(n) for j in range(i))",
        {"X": CLUSTER}, {}, lennard_jones,
    ),
}  # fmt: skip
each_form = pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)


def agree(found, expected):
    assert found.keys() == expected.keys()
    for name in expected:
        close(found[name], expected[name], 1e-8 if name == "hessian" else 1e-12)


@each_form
def test_kernels_and_exports(form):
    f = sg.compile(form.text, form.wrt)
    found = exported.kernel_results(f, form.at, form.data)
    agree(found, form.expected())
    # Without data, a file has the shapes that the text itself gives.
    declared = "".join(
        f"{k}[{','.join(':' * np.ndim(v))}]; " for k, v in form.data.items() if np.ndim(v)
    )
    exported.assert_agree(sg.compile(declared + form.text, form.wrt), form.at, form.data, found)


@pytest.mark.parametrize("name", ["pairs above the diagonal"])
def test_the_numba_back_end(name):
    form = FORMS[name]
    f = sg.compile(form.text, form.wrt, backend="numba")
    close(f.jacobian(form.at, form.data), np.atleast_2d(list(form.expected().values())[1]))


@pytest.mark.parametrize("name", ["literals", "functions", "triples"])
def test_check(name):
    form = FORMS[name]
    assert sg.check(form.text, form.wrt, form.data).ok


@pytest.mark.parametrize("backend", ["auto", "numba"])
@pytest.mark.parametrize("mode", ["value", "gradient", "hessian"])
def test_a_sum_over_pairs_visits_only_those(mode, backend):
    form = FORMS["a Lennard-Jones cluster"]
    modes = graphs_of(Statement(form.text, "X[n,3]").lower()).over_rows(
        frozenset(), frozenset(), False
    )
    nests = nests_in(loops_of(getattr(modes, mode)(), backend).body)
    of_pairs = [nest for nest in nests if sum(extent(a).op == "size" for a in nest.order) == 2]
    assert of_pairs and all(nest.starts or nest.stops for nest in of_pairs)


@pytest.mark.parametrize(
    "inner", ["range(i)", "range(i + 1)", "range(i, n)", "range(n - i)", "range(n) if j < i - 2"]
)
def test_loops_with_limits_at_every_length(inner):
    f = sg.compile(f"sum(sin(w[i] - 2*w[j]) for i in range(n) for j in {inner})", "w[n]")
    for n in (1, 2, 9, 37):
        i, j = np.indices((n, n))
        kept = {"range(i)": j < i, "range(i + 1)": j <= i, "range(i, n)": j >= i}.get(
            inner, j < i - 2 if "if" in inner else j < n - i
        )
        w = cos(np.arange(n))
        value, gradient = f.value_and_gradient(w)
        slopes = kept * cos(w[i] - 2 * w[j])
        close(value, np.sum(kept * sin(w[i] - 2 * w[j])))
        close(gradient, slopes.sum(1) - 2 * slopes.sum(0))


def test_bundle_adjustment():
    text = """
    r = W[cam]; angle = norm(r, axis=1)[:, None]; k = r/angle; x = P[point]
    turned = x*cos(angle) + cross(k, x)*sin(angle) + k*sum(k*x, axis=1)[:, None]*(1 - cos(angle))
    q = turned + T[cam]
    q[:, :2]/q[:, 2][:, None] - seen
    """
    data = {"cam": np.array([0, 1, 1, 0, 1]), "point": ROWS, "seen": random.normal(size=(5, 2))}
    at = np.concatenate([B[:2], B[1:] + 9 * np.eye(3)[2], A]).ravel()

    def residuals(x):
        W, T, P = np.split(x.reshape(-1, 3), [2, 4])
        q = Rotation.from_rotvec(W[data["cam"]]).apply(P[ROWS]) + T[data["cam"]]
        return q[:, :2] / q[:, 2:] - data["seen"]

    f = sg.compile(text, "W[2,3] T[2,3] P[m,3]")
    value, jacobian = f.value_and_jacobian(at, data)
    steps = [(residuals(at + h) - residuals(at - h)).ravel() / 2e-6 for h in 1e-6 * np.eye(24)]
    close(value, residuals(at))
    close(jacobian, np.transpose(steps), 1e-8)
    close(f.jacobian(at, data, sparse=True).toarray(), jacobian)


def test_pairwise_ranking():
    won, lost = random.integers(4, size=(2, 60))
    fit = sg.Loss("log(1 + exp(-dot(w, X[i] - X[j])))", "w[p]").fit({"X": A, "i": won, "j": lost})
    gaps = A[won] - A[lost]
    assert fit.converged
    assert np.abs(gaps.T @ (1 / (1 + exp(gaps @ fit.x)))).max() < 1e-7


def test_value_and_jacobian_of_a_loss():
    f = sg.Loss("(y - a*t - b)^2", "a b", penalty="a^2").bind({"t": T, "y": sin(T)})
    value, jacobian = f.value_and_jacobian([2, 0])
    close(value, np.mean((sin(T) - 2 * T) ** 2) + 4)
    close(jacobian, [[4 + 2 * np.mean((2 * T - sin(T)) * T), 2 * np.mean(2 * T - sin(T))]])


@pytest.mark.parametrize("language", exported.LANGUAGES)
def test_a_file_has_only_what_is_asked_for(language):
    f = sg.compile("x^2*y", "x y")
    text = f.source(language, "f", only=["gradient"])
    assert not re.search("hessian|value", text.replace("ValueError", ""), re.IGNORECASE)
    if language == "c":
        gradient = exported.call_c(exported.c_library(text).f_gradient, (2,), np.array([3.0, 2]))
    else:
        gradient = exported.python_module(text, jit=False).gradient(np.array([3.0, 2]))
    assert gradient.tolist() == [12, 9]
    for wrong in ([], ["jacobian"], ["Hessian"], 3):
        with pytest.raises(sg.SymgdError, match="some of 'value', 'gradient', 'hessian'"):
            f.source(language, only=wrong)
