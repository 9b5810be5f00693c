"""Complex steps and columns, against NumPy's complex arithmetic and mpmath's derivatives."""

import pickle

import mpmath as mp
import numpy as np
import pandas as pd
import pytest
import sympy as sp
from exported import assert_agree, kernel_results
from numpy.testing import assert_allclose
from scipy import optimize, special

import symgd as sg
from symgd.compiler.graph.evaluate import Interpreter
from symgd.compiler.read.formula import Statement

CIRCUIT = "Z ~ Rs + R/(1 + 1j*w*R*C)"
W = np.geomspace(0.01, 100, 24)
START = [1, 1, 1]


def impedance(rs, r, c):
    return rs + r / (1 + 1j * W * r * c)


SPECTRUM = {"w": W, "Z": impedance(2, 5, 0.3) + 0.02 * np.exp(7j * np.arange(24) ** 2)}
NAMES = ("exp", "expm1", "log", "log1p", "sqrt", "sin", "cos", "tan", "sinh", "cosh", "tanh")
FUNCTIONS = {f"{name}(z)": getattr(np, name) for name in NAMES} | {
    "erfc(z)": special.erfc,
    "erfcx(z)": special.erfcx,
    "exp(-z^2)*erfc(-1j*z)": special.wofz,
    "coth(z)/z": lambda z: 1 / np.tanh(z) / z,
    "z^-5 + z^0.3 + 2^z + z^z": lambda z: z**-5 + z**0.3 + 2**z + z**z,
    "conj(z)*abs(z) + 1j*angle(z)": lambda z: z.conj() * abs(z) + 1j * np.angle(z),
    "(1j*im(z))^0.7": lambda z: (1j * z.imag) ** 0.7,
    "sqrt(re(z) + 0j)": lambda z: np.sqrt(z.real + 0j),
    "sqrt((1j*re(z))^2)": lambda z: 1j * abs(z.real),
    "z if re(z) > 0 else 2j": lambda z: np.where(z.real > 0, z, 2j),
}


@pytest.mark.parametrize("text", FUNCTIONS)
def test_a_function_is_numpys_in_every_quadrant(text):
    formula = Statement(text, None, kind="least squares").lower({}, frozenset("z"))
    for z in np.array([0.3 + 0.1j, -1.2 + 2j, -0.7 - 0.4j, 2.5 - 3j]):
        run = Interpreter({"re(z)": z.real, "im(z)": z.imag})
        found = complex(*(run(output.node) for output in formula.outputs))
        assert_allclose(found, FUNCTIONS[text](z), rtol=1e-13)


def test_derivatives_are_mpmaths_in_kernels_and_exports():
    def exact(a, b):
        z = mp.tanh(mp.sqrt(3j * a)) / (b + (3j * a) ** b)
        return abs(z - 2j) ** 2 + mp.arg(z)

    text = "z = tanh(sqrt(1j*w*a))/(b + (1j*w*a)^b); abs(z - 2j)^2 + arg(z)"
    at, data = {"a": 0.7, "b": 0.4}, {"w": 3.0}
    value, a, b, aa, ab, bb = (
        float(mp.diff(exact, (0.7, 0.4), orders))
        for orders in [(0, 0), (1, 0), (0, 1), (2, 0), (1, 1), (0, 2)]
    )
    expected = {"value": value, "gradient": [a, b], "hessian": [[aa, ab], [ab, bb]]}
    for name, found in kernel_results(sg.compile(text, "a b"), at, data).items():
        assert_allclose(found, expected[name], rtol=1e-12)
    assert_agree(sg.compile(text, "a b"), at, data, expected)


def test_arrays_of_complex_numbers():
    matrix, v = np.array([[2, 1j], [0.5 - 1j, 3]]), np.array([1 + 2j, -1j])
    f = sg.compile("u = solve(A + 1j*a*eye(2), v); [norm(u), im(dot(u, v)), re(prod(u))]", "a")

    def exact(a):
        u = np.linalg.solve(matrix + 1j * a * np.eye(2), v)
        return np.array([np.linalg.norm(u), (u @ v).imag, u.prod().real])

    data = {"A": matrix, "v": v}
    assert_allclose(f([0.3], data), exact(0.3), rtol=1e-13)
    slope = (exact(0.3 + 1e-6) - exact(0.3 - 1e-6)) / 2e-6
    assert_allclose(f.jacobian([0.3], data).ravel(), slope, rtol=1e-7)


def test_sympys_unit_and_conjugates():
    (a, w), z = sp.symbols("a w", real=True), sp.Symbol("z")
    f = sg.compile(sp.Abs(2 - 1 / (1 + sp.I * w * a)) + sp.im(z * sp.exp(sp.I * a)), a)
    expected = abs(2 - 1 / (1 + 1.5j)) + ((1 - 2j) * np.exp(0.5j)).imag
    assert f([0.5], {"w": 3, "z": 1 - 2j}) == pytest.approx(expected, rel=1e-14)
    v = sp.MatrixSymbol("v", 2, 1)
    assert sg.compile(a * sp.re((v.adjoint() * v)[0, 0]), a)([1], {"v": [1j, 2]}) == 5
    with pytest.raises(sg.SymgdError, match=r"'w' holds complex numbers, but .* declared real"):
        f([0.5], {"w": 3j, "z": 1})


@pytest.fixture(scope="module")
def circuit():
    return sg.LeastSquares(CIRCUIT, "Rs R C").fit(pd.DataFrame(SPECTRUM), START)


def test_an_impedance_is_two_residuals(circuit):
    x, covariance = optimize.curve_fit(
        lambda _, *x: impedance(*x).view(float), None, SPECTRUM["Z"].view(float), [2, 5, 0.3]
    )
    assert circuit.converged
    assert_allclose(circuit.x, x, rtol=1e-6)
    assert_allclose(list(circuit.stderr.values()), np.diag(covariance) ** 0.5, rtol=1e-5)
    predicted = circuit.predict("Rs + R/(1 + 1j*w*R*C)", {"w": W})
    assert_allclose(predicted, impedance(*circuit.x), rtol=1e-14)
    assert_allclose(circuit.predict("[R, 1j*Z]", SPECTRUM)[:, 1], 1j * SPECTRUM["Z"])


def test_a_complex_column_goes_wherever_data_goes(circuit):
    loss = sg.LeastSquares(CIRCUIT, "Rs R C")
    bound = pickle.loads(pickle.dumps(loss.bind(SPECTRUM)))
    assert bound(circuit.x) == pytest.approx(circuit.loss)
    at = dict(zip(("Rs", "R", "C"), START, strict=True))
    assert_agree(bound, at, SPECTRUM, {"gradient": bound.gradient(at)})
    gapped = {"w": [*W, 1], "Z": [*SPECTRUM["Z"], np.nan]}
    assert_allclose(loss.fit(gapped, START, missing="drop").x, circuit.x)
    stacked = {"w": W, "Z": np.tile(SPECTRUM["Z"], (2, 1))}
    assert_allclose(loss.fit_many(stacked, START).x, [circuit.x] * 2, rtol=1e-7)
    frame = pytest.importorskip("dask.dataframe").from_pandas(pd.DataFrame(SPECTRUM), 2)
    assert loss.bind(frame)(circuit.x) == pytest.approx(circuit.loss)


def test_check_takes_complex_data():
    text, data = "abs(z - exp(1j*a))^2", {"z": 1 + 2j}
    assert sg.check(text, "a", gradient="2*im(conj(z)*exp(1j*a))", data=data).ok
    assert not sg.check(text, "a", gradient="2*im(z*exp(1j*a))", data=data).ok


@pytest.mark.parametrize(
    ("kind", "text", "words"),
    [
        (sg.compile, "exp(1j*a)", "result is complex.*abs, re, im or arg"),
        (sg.Loss, "(z - a)^2", "result is complex"),
        (sg.Likelihood, "z ~ normal(a, 1)", "result is complex"),
        (sg.LeastSquares, "max(z, a)", "not supported for complex"),
        (sg.LeastSquares, "a if z > 0 else 1", "not supported for complex"),
    ],
)
def test_what_must_be_real_is_refused(kind, text, words):
    with pytest.raises(sg.SymgdError, match=words):
        kind(text, "a").fit({"z": [1j, 2]})
