"""Plain and compiled solvers give the same bits, and one is compiled only when that pays."""

import ctypes
import functools
import math
import re
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest
import solver_forms
from problems import MGH, fit_mgh
from processes import run as run_script

import symgd as sg
from symgd.solvers import descent, factors, forms, run, standalone, trust_region

DECAY = sg.LeastSquares("y - a*exp(-k*t)", "a k")
LINEAR = sg.LeastSquares("y - dot(w, x)", "w")
LASSO = sg.Loss("log(cosh(y - dot(w, x)))", "w", penalty="norm1(w)/50")
FUNCTION = "100*(b - a^2)^2 + (1 - a)^2"


def decays(*shape):
    t = np.linspace(0, 3, shape[-1])
    return {"t": t, "y": 2 * np.exp(-t) + np.random.default_rng(0).normal(0, 0.05, shape)}


def table(columns, twins=False):
    rng = np.random.default_rng(columns)
    x = rng.normal(size=(150, columns))
    x[:, -1] = x[:, 1] if twins else x[:, -1]
    return {"x": x, "y": x[:, 0] - x[:, 1] + rng.normal(size=150)}


def lasso(method, columns=43):
    return lambda: LASSO.fit(table(columns), method=method, bounds={"w": (-0.5, 2)}, max_iter=60)


def effects(method, penalty=None, **options):
    """Each batch reads few of the parameters, and some of them twice."""
    data = {"g": np.arange(150) ** 2 % 40 * 30, "y": np.cos(np.arange(150))}
    loss = sg.Loss("(y - a[g])**2", "a[1200]", penalty)
    return lambda: loss.fit(data, np.ones(1200), method=method, max_iter=3, **options)


def function(formula, start, method, **options):
    return lambda: sg.compile(formula, "a b").minimize(start, method=method, **options)


CASES = {
    "lm": lambda: DECAY.fit(decays(50), [1, 5]),
    "lm, dependent": lambda: LINEAR.fit(table(5, twins=True)),
    "lm, dependent and large": lambda: LINEAR.fit(table(43, twins=True), bounds={"w": (-0.1, 9)}),
    "newton": lasso("newton", 6),
    "newton, large": lasso("newton"),
    "newton, products": lasso(sg.Newton(matrix_free=True)),
    "lbfgs": lasso(sg.LBFGS(memory=3)),
    "gd, searched": lasso(sg.GD(momentum=0.5)),
    "gd, scheduled": lasso(sg.GD("0.1/(1 + t/9)", 0.9, nesterov=True)),
    "sgd": lasso(sg.SGD(momentum=0.5)),
    "sgd, plain": lambda: LINEAR.fit(table(9), method="sgd", max_iter=5),
    "sgd, lazy": effects(sg.SGD(2), bounds={"a": (0, 1)}),
    "sgd, lazy momentum": effects(sg.SGD(0.5, 0.9), "dot(a, a)/50"),
    "sgd, lazy L1": effects(sg.SGD(0.5), "norm1(a)/50"),
    "adam": lasso(sg.Adam(0.01)),
    "many": lambda: DECAY.fit_many(decays(9, 30), [1, 0.5]),
    "many, adam": lambda: DECAY.fit_many(decays(3, 30), [1, 1], method=sg.Adam(batch_size=7)),
    "overflow": function(FUNCTION, [-1.2, 1], sg.GD(lr=1e3)),
    **{
        f"{name}, {method}": function(formula, start, method, max_iter=80)
        for method in ("newton", "lbfgs", "gd")
        for name, formula, start in [
            ("valley", FUNCTION, [-1.2, 1]),
            ("vast", FUNCTION, [1e70, -1e70]),
            ("tiny", "a^4 + b^2", [1e-80, 1e-160]),
            ("saddle", "a^2 - b^2", [0, 1e-3]),
            ("domain", "sqrt(a) + b*log(b)", [4, 3]),
        ]
    },
    **{p["name"]: functools.partial(fit_mgh, p) for p in MGH if len(p["start"]) <= 4},
}


def bits(case):
    """All of a result. NumPy's and Python's own warnings about arithmetic are errors."""
    with warnings.catch_warnings(action="ignore"):
        warnings.simplefilter("error", RuntimeWarning)
        fit = case()
    losses = fit.history.loss if hasattr(fit, "history") else fit.loss
    return np.asarray(fit.status).tolist(), fit.x.tobytes(), np.asarray(losses).tobytes()


@pytest.fixture
def solvers(monkeypatch):
    """The solvers that fits use, each beginning as it would with an empty cache."""
    made = {}

    def solver_for(module, _):
        return made.setdefault(module, solver_forms.plain(module))

    monkeypatch.setattr(run, "solver_for", solver_for)
    return made


@pytest.mark.parametrize("name", CASES)
def test_every_form_gives_the_same_bits(name, monkeypatch, pytestconfig):
    """numba's public route compiles slowly, so it takes only descents unless `--backend numba`."""
    by_numba = pytestconfig.getoption("backend") == "numba" or re.search("gd|adam", name)
    solver_forms.use("plain", monkeypatch)
    expected = bits(CASES[name])
    for form in ("compiled", "numba") if by_numba else ("compiled",):
        solver_forms.use(form, monkeypatch)
        assert bits(CASES[name]) == expected, form


@pytest.mark.parametrize("name", ["lm", "lbfgs", "gd, searched", "adam", "many", "many, adam"])
def test_a_run_that_is_compiled_midway_gives_the_same_bits(name, solvers, monkeypatch):
    monkeypatch.setattr(forms, "LONG_JOB", math.inf)
    monkeypatch.setattr(forms, "LONG_USE", 1e-3)
    midway = bits(CASES[name])
    assert [(s.code is not None, s.spent > 0) for s in solvers.values()] == [(True, True)]
    solver_forms.use("plain", monkeypatch)
    assert midway == bits(CASES[name])


@pytest.mark.parametrize(
    "job",
    [
        lambda: DECAY.fit(decays(50), [1, 1], method=sg.GD(lr=0.1), max_iter=10_000, tol=0),
        lambda: DECAY.fit_many(decays(1000, 20), [1, 1]),
    ],
    ids=["descent", "many"],
)
def test_a_long_job_is_compiled_before_it_begins(job, solvers):
    job()
    assert [(s.code is not None, s.spent) for s in solvers.values()] == [(True, 0)]


@pytest.mark.parametrize(
    "job",
    [
        lambda: DECAY.fit_many(decays(9, 30), [1, 5]),
        lambda: DECAY.fit_many(decays(9, 30), [1, 0.5], bounds={"k": (0, 1)}),
        lambda: LINEAR.fit_many(table(5, twins=True), by=np.arange(150) % 3),
    ],
    ids=["free", "bounded", "dependent"],
)
def test_a_solver_for_one_size_gives_the_same_bits(job, monkeypatch):
    solver_forms.use("plain", monkeypatch)
    expected = bits(job)
    solver_forms.use("compiled", monkeypatch)
    monkeypatch.setattr(forms, "MANY_EVALUATIONS", 0)
    general = solver_forms.solver_in(trust_region, "compiled")
    used, advance = [], general.advance
    monkeypatch.setattr(general, "advance", lambda *given: used.append(given[2]) or advance(*given))
    assert bits(job) == expected
    assert any(used)


def test_a_loop_of_small_fits_is_compiled_in_the_end(solvers):
    fits = 0
    while fits < 600 and not any(solver.code for solver in solvers.values()):
        DECAY.fit(decays(20), [1, 0.1])
        fits += 1
    assert 50 < fits < 600


def test_a_first_fit_needs_neither_numba_nor_a_second_process(tmp_path):
    script = """
        from symgd.solvers import standalone
        compiled = []
        standalone._compile_apart = lambda module, name: compiled.append(module)
        t = np.linspace(0, 5, 50)
        fit = sg.LeastSquares("y - a*exp(-k*t)", "a k").fit({"t": t, "y": 3*np.exp(-t)}, [1, 0.1])
        np.testing.assert_allclose(fit.x, [3, 1])
        assert "Converged" in fit.summary()
        print("numba" in sys.modules, compiled)
    """
    assert run_script(script, SYMGD_CACHE_DIR=tmp_path) == "False []"


def test_a_cached_solver_is_used_from_the_first_fit():
    standalone.load(descent.__name__, "entry")
    assert forms.Solver(descent, through_numba=False).code is not None


def test_the_numba_back_end_keeps_clear_of_the_standalone_code(monkeypatch):
    monkeypatch.setattr(standalone, "load", lambda *_: pytest.fail("not numba's public route"))
    valley = sg.compile(FUNCTION, "a b", backend="numba")
    fit = valley.minimize([-1.2, 1], method=sg.GD(1e-3, 0.9), max_iter=20_000, tol=0)
    np.testing.assert_allclose(fit.x, 1)
    assert forms.solver_for(descent, True).code is not None


def test_a_second_process_takes_the_solver_from_the_cache_of_numba():
    solver_forms.solver_in(descent, "numba")
    script = """
        from symgd.solvers import descent, jit
        print(jit.compile_here(descent.entry).cache_hits)
    """
    assert run_script(script) == "1"


def test_a_failed_compile_warns_once_and_the_run_goes_on(solvers, monkeypatch, tmp_path):
    monkeypatch.setenv("SYMGD_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(sys, "executable", str(tmp_path / "no python"))
    monkeypatch.setattr(forms, "LONG_USE", 1e-3)
    with pytest.warns(RuntimeWarning, match="could not be compiled.*plain Python") as caught:
        fits = [DECAY.fit(decays(50), [1, 5]) for _ in range(3)]
    assert len(caught) == 1
    assert all(fit.converged for fit in fits)


@pytest.mark.parametrize(
    ("kind", "modules"),
    [
        (Path, {}),
        (str, {"sitecustomize": "print('good morning')"}),
        (str, dict.fromkeys(["enum", "typing", "timeit"], "raise ImportError('a stale backport')")),
    ],
    ids=["a Path", "a sitecustomize that prints", "false standard modules"],
)
def test_the_first_compile_survives_what_is_on_the_path(kind, modules, monkeypatch, tmp_path):
    for name, source in modules.items():
        (tmp_path / f"{name}.py").write_text(source)
    monkeypatch.setenv("SYMGD_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [kind(tmp_path), "", *sys.path])
    library = standalone.load("symgd.solvers.primitives", "square")
    assert ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)(library["entry"])(7) == 49


def test_a_failed_compile_names_its_cause():
    with pytest.raises(RuntimeError, match=r"AttributeError: .* no attribute 'absent'"):
        standalone.load("symgd.solvers.primitives", "absent")


def test_one_file_holds_all_use_of_the_private_parts_of_numba():
    private = re.compile(
        r"numba\.(core|np|cpython|misc|_)|from numba import .*\b(core|np|cpython|misc|_\w+)\b"
        r"|\b(_nrt|no_c\w+_wrapper|cgutils|fndesc|get_llvm_str|_getvalue|populate_array)\b"
        r"|\.overloads\b|\bcontext\.(make|get)_"
    )
    files = Path(sg.__file__).parent.rglob("*.py")
    assert [f.name for f in files if private.search(f.read_text("utf-8"))] == ["standalone.py"]


@pytest.mark.parametrize("size", [5, 40])
@pytest.mark.parametrize("lapack", [False, True])
def test_factors_pass_over_held_and_dependent_variables(size, lapack):
    rng, address = np.random.default_rng(size), factors.lapack_cholesky() if lapack else 0
    x, shift = rng.normal(size=(3 * size, size)), rng.uniform(size=size)
    upper, below, spare = np.empty((size, size)), np.empty((size, size)), np.empty(size)
    shift[1], shift[2:4] = np.inf, 0

    def assert_solves(free):
        step, expected = np.ones(size), np.zeros(size)
        factors.solve_lower(upper, step)
        factors.solve_upper(upper, step)
        matrix = (x.T @ x + np.diag(shift))[np.ix_(free, free)]
        expected[free] = np.linalg.solve(matrix, np.ones(len(free)))
        np.testing.assert_allclose(step, expected, rtol=1e-9)

    for passed_over in ([1], [1, 3]):
        x[:, 3] = x[:, 2] if 3 in passed_over else x[:, 3]
        free = np.delete(np.arange(size), passed_over)
        least = factors.cholesky(address, x.T @ x, shift, upper, spare)
        assert least == 0 if 3 in passed_over else least > 0
        assert_solves(free)
        factor = np.linalg.qr(x, "r")
        factors.shift_factor(
            factor * np.sign(factor.diagonal())[:, None], shift, upper, below, spare
        )
        assert_solves(free)
    assert factors.cholesky(address, x.T @ x - 9 * size * np.eye(size), shift, upper, spare) < 0


def test_a_large_newton_fit_has_the_same_bits_for_any_threads_of_lapack():
    script = """
        x = np.random.default_rng(0).normal(size=(600, 200))
        print(sg.Loss("cosh(1 - dot(w, x)/9)", "w").fit({"x": x}, method="newton").x.tolist())
    """
    assert run_script(script, OPENBLAS_NUM_THREADS=1) == run_script(script, OPENBLAS_NUM_THREADS=2)
