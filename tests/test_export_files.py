"""Exported files stand alone, read well, survive any name, and refuse what they cannot do."""

import itertools
import os
import subprocess
import sys

import numba
import numpy as np
import pytest
import sympy as sp
from exported import LANGUAGES, assert_agree, c_library, call_c, kernel_results, python_module

import symgd as sg

HOSTILE = [
    *("int", "lambda", "e", "np", "out", "at", "y0", "exp", "t1", "i", "row", "rows", "math"),
    *("value", "NAN", "M_PI", "linux", "f_softplus", "len_at"),
    *("_softplus", "__debug__", "kept", "len", "free", "None", "σ", "µ", "μ", "a b", "a_b", "2x"),
    *('say "hi"', "it's", '"""', "*/", "/*", "??/", "\\", "\\alpha", "two\nlines", "nul\0", "💥"),
]


def test_hostile_names():
    symbols = [sp.Symbol(name) for name in HOSTILE]
    pairs = itertools.pairwise(symbols)
    formula = sum(sp.log(1 + sp.exp(a * b)) / k for k, (a, b) in enumerate(pairs, 1))
    values = dict(zip(HOSTILE, np.linspace(-1, 1, len(HOSTILE)), strict=True))
    for wrt in (symbols[::2], symbols[1::2]):
        at = {symbol.name: values[symbol.name] for symbol in wrt}
        data = {name: value for name, value in values.items() if name not in at}
        f = sg.compile(formula, wrt)
        assert_agree(f, at, data, kernel_results(f, at, data))
    assert ascii("two\nlines") in python_module(f.source("numpy")).__doc__


def test_hostile_names_of_arrays_and_sizes():
    f = sg.compile("dot(`*/`, out)**2 + sum(at**4)", "out[int] at[`a b`]")
    at, data = {"out": [1.0, 2.0], "at": [0.5, 3.0, 1.0]}, {"*/": [3.0, -1.0]}
    assert_agree(f, at, data, kernel_results(f, at, data))


@pytest.mark.parametrize("language", LANGUAGES)
def test_a_file_reads_like_handwritten_code(language):
    text = sg.Loss("log(1 + exp(-y*dot(w, x)))*0.1234567890123456789", "w").source(language)
    assert "sum(w[i] * x[i] for i < len_w)" in text
    assert "at[0:len_w]  w" in text
    assert repr(0.1234567890123456789) in text
    assert "_softplus(" in text
    assert not any(word in text for word in ("erfc", "clip", "scipy", "alloc"))
    assert max(map(len, text.splitlines())) <= 100


def test_another_process_writes_the_same_bytes_and_needs_neither_symgd_nor_sympy(tmp_path):
    make = "sg.Loss('logsumexp(W @ x + b) - (W @ x + b)[y] + u[g]*c', 'W[k,p] b[k] u[4] c')"
    write = f"import symgd as sg; print(*map({make}.source, {LANGUAGES}), sep='', end='')"
    environment = os.environ | {"PYTHONHASHSEED": "123"}
    other = subprocess.check_output([sys.executable, "-c", write], env=environment, text=True)
    assert other == "".join(map(eval(make).source, LANGUAGES))
    for language in ("numpy", "numba"):
        (tmp_path / f"in_{language}.py").write_text(sg.compile("x*y**2", "x y").source(language))
    run = (
        "import sys; sys.modules.update(symgd=None, sympy=None); import in_numpy, in_numba; "
        "print(in_numpy.gradient([2, 3]), in_numba.gradient((2, 3)))"
    )
    printed = subprocess.check_output([sys.executable, "-c", run], cwd=tmp_path, text=True)
    assert printed == "[ 9. 12.] [ 9. 12.]\n"


@pytest.fixture(scope="module", params=["numpy", "numba"])
def grouped(request):
    return python_module(sg.LeastSquares("y - a[g]", "a[3]").source(request.param))


@pytest.mark.parametrize("index", [3, -1, 0.5, np.nan, np.inf])
def test_python_refuses_a_bad_index(grouped, index):
    with pytest.raises(IndexError):
        grouped.gradient(np.zeros(3), np.array([0.0, index]), np.ones(2))


@pytest.mark.parametrize(("at", "g", "y"), [(2, 4, 4), (4, 4, 4), (3, 4, 5), (3, 5, 4)])
def test_python_refuses_wrong_shapes(grouped, at, g, y):
    with pytest.raises(ValueError, match=r"must be|broadcast"):
        grouped.gradient(np.zeros(at), np.zeros(g), np.ones(y))


def test_python_refuses_an_array_too_short_for_its_indices():
    module = python_module(sg.compile("a*x[4]", "a").source("numba"), jit=False)
    assert module.value([2.0], np.arange(5.0)) == 8
    with pytest.raises(ValueError, match="len_x < 5"):
        module.value([2.0], np.arange(4.0))


def test_c_gives_nan_for_a_bad_index():
    library = c_library(sg.LeastSquares("y - a[g]", "a[3]").source("c", name="grouped"))
    for index, expected in ((2, [-1, 0, -1]), (3, [np.nan] * 3), (np.nan, [np.nan] * 3)):
        found = call_c(library.grouped_gradient, 3, np.zeros(3), [0, index], [1, 1], 2)
        np.testing.assert_array_equal(found, expected)


def test_a_jitted_function_can_call_the_numba_file():
    gradient = python_module(sg.compile("c*dot(v, v)", "v").source("numba")).gradient

    @numba.njit
    def descend(v):
        return v - 0.25 * gradient(v, c=1)

    np.testing.assert_array_equal(descend(np.arange(4.0)[::2]), [0, 1])


@pytest.mark.parametrize("language", LANGUAGES)
def test_the_gradient_of_a_singular_determinant(language):
    matrix = sp.MatrixSymbol("A", 2, 2)
    f, at = sg.compile(sp.Determinant(matrix), [matrix]), {"A": [[1.0, 2.0], [2.0, 4.0]]}
    assert_agree(f, at, {}, {"value": 0.0, "gradient": np.array([4, -2, -2, 1.0])}, [language])


def test_what_only_scipy_has():
    f, at = sg.compile("besselj(1, x)*LambertW(y) + Ei(x)", "x y"), {"x": 0.7, "y": 2.0}
    assert_agree(f, at, {}, kernel_results(f, at), ["numpy"])
    for language in ("c", "numba"):
        with pytest.raises(sg.SymgdError, match=r"has no function (besselj|LambertW|Ei)"):
            f.source(language)


class Opaque(sp.Function):
    _imp_ = staticmethod(np.sin)

    def fdiff(self, argindex=1):
        return sp.cos(self.args[0])


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        (Opaque(sp.Symbol("x")), {"language": "numpy"}, "Opaque"),
        ("x", {"language": "fortran"}, "'numba', 'numpy' or 'c'"),
        ("x", {"language": "c", "name": "f(); int g"}, "cannot begin"),
        ("x*10**400", {"language": "numpy"}, "no float can hold"),
    ],
)
def test_refusals(formula, options, message):
    with pytest.raises(sg.SymgdError, match=message):
        sg.compile(formula, "x").source(**options)
