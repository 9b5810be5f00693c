"""Large matrices go to LAPACK and BLAS, with the answers that the loops give."""

import numpy as np
import pytest
from agreement import close
from threadpoolctl import threadpool_info, threadpool_limits

import symgd as sg
from symgd.compiler.targets import dense

random = np.random.default_rng(16)
N = 210
B, Y = random.normal(size=(N, N)) / N**0.5, random.normal(size=N)
MATRICES = {
    "definite": (B @ B.T + (B @ B.T).T) / 4 + np.eye(N) / 2,
    "indefinite": B + B.T,
    "unsymmetric": B,
}
ALL = "M = A + t*eye(len(y)); [y@inv(M)@z, log(abs(det(M))), det(M), trace(solve(M, C))]"


@pytest.fixture
def calls(monkeypatch):
    """The names of the routines that have done some work."""
    done = []
    for name, routine in dense._ROUTINES.items():

        def noted(*arrays, name=name, routine=routine):
            return routine(*arrays) and not done.append(name)

        monkeypatch.setitem(dense._ROUTINES, name, noted)
    return done


def data_for(matrix):
    return {"A": matrix, "C": B[::-1], "y": Y, "z": Y[::-1]}


@pytest.mark.parametrize("kind", MATRICES)
def test_one_factorisation_serves_every_reader(kind, calls):
    data = data_for(MATRICES[kind])
    value, jacobian = sg.compile(ALL, "t").value_and_jacobian([0.1], data)
    inverse = np.linalg.inv(data["A"] + 0.1 * np.eye(N))
    det, slope = 1 / np.linalg.det(inverse), -inverse @ inverse
    expected = [Y @ inverse @ Y[::-1], np.log(abs(det)), det, np.trace(inverse @ data["C"])]
    slopes = [
        Y @ slope @ Y[::-1],
        inverse.trace(),
        det * inverse.trace(),
        (slope @ data["C"]).trace(),
    ]
    assert value == pytest.approx(expected, rel=1e-9, abs=0)
    assert jacobian.ravel() == pytest.approx(slopes, rel=1e-9, abs=0)
    assert [name for name in calls if name != "multiply"] == ["adjugate"]


def test_a_determinant_needs_no_inverse(calls):
    f = sg.compile("logdet(A)", "A[n,n]")
    for matrix in (MATRICES["definite"], MATRICES["definite"][:5, :5]):
        close(f({"A": matrix}), np.linalg.slogdet(matrix)[1])
    assert calls == ["factor"]


def test_a_singular_matrix_keeps_its_adjugate():
    f, matrix = sg.compile("det(A)", "A[n,n]"), np.diag(np.arange(70) > 0).astype(float)
    value, gradient = f.value_and_gradient({"A": matrix})
    assert value == 0
    close(gradient, np.arange(70**2) == 0)
    matrix[3, 9] = np.nan
    assert np.isnan(f({"A": matrix}))


@pytest.mark.parametrize(
    ("text", "backend"), [("A@C", "numba"), ("A.T@C.T", "auto"), ("(C.T@A.T).T", "auto")]
)
def test_a_large_product(text, backend, calls):
    left, right = random.normal(size=(190, 230)), random.normal(size=(230, 201))
    a, c = (left.T, right.T) if text == "A.T@C.T" else (left, right)
    f = sg.compile(f"sin({text})", "A[m,n]", backend=backend)
    close(f({"A": a}, {"C": c}), np.sin(left @ right))
    assert calls == ["multiply"]


def test_the_bits_do_not_depend_on_the_threads_of_blas():
    f, results = sg.compile(ALL, "t"), []
    for threads in (1, 3):
        with threadpool_limits(threads, "blas"):
            before = threadpool_info()
            results.append(f.value_and_jacobian([0.1], data_for(MATRICES["definite"]))[1])
            assert threadpool_info() == before
    assert np.array_equal(*results)


@pytest.mark.parametrize("first_scale", [1e-10, 1e10])
@pytest.mark.parametrize("sign", [1, -1])
def test_a_determinant_in_range_survives_partial_products_that_are_not(first_scale, sign):
    diagonal = np.repeat([first_scale, 1 / first_scale], 40)
    diagonal[-1] *= 3 * sign
    value, gradient = sg.compile("det(t*A)", "t").value_and_gradient([1], {"A": np.diag(diagonal)})

    assert value == pytest.approx(3 * sign, rel=1e-12)
    assert gradient[0] == pytest.approx(80 * 3 * sign, rel=1e-12)


@pytest.mark.parametrize("size", [3, 80])
@pytest.mark.parametrize(
    ("text", "of_eigenvalues"),
    [
        ("logdet(M)", lambda values: np.sum(np.log(values))),
        ("log(det(M))", lambda values: np.sum(np.log(values))),
        ("trace(inv(M))", lambda values: np.sum(1 / values)),
        ("trace(solve(M, M@M))", np.sum),
    ],
)
def test_a_matrix_function_beside_a_division_by_a_parameter(text, of_eigenvalues, size):
    """The search for removable singularities must not take a factor for a scalar function."""
    matrix = MATRICES["definite"][:size, :size]
    data = {"A": matrix, "C": np.eye(size)}
    stepped = of_eigenvalues(np.linalg.eigvalsh(matrix) + 0.7 + 1e-30j) + 40 / (0.7 + 1e-30j)

    f = sg.compile(f"M = A + s*C; {text} + 40/s", "s")
    value, gradient = f.value_and_gradient([0.7], data)

    close(value, stepped.real)
    close(gradient, [stepped.imag * 1e30])
