"""`prev` and `missing`, against plain loops and closed forms."""

import json
import pickle

import dask.array as da
import dask.dataframe as dd
import exported
import numpy as np
import pandas as pd
import pytest
import sympy as sp
from agreement import close
from plain_loops import assert_derivatives, assert_reference, columns, jacobian
from scipy.signal import lfilter

import symgd as sg
from symgd import cli

DATA = columns()
Y, Z, X, G, S = (DATA[name] for name in "yzxgs")
GAPS = np.where(np.arange(len(Y)) % 7 == 3, np.nan, Y)
SMOOTH = sg.LeastSquares("m = prev(m + a*(y - m), m0, by=g); y - m", "a m0", reduction="sum")
DECAY = "h = x + b*prev(h, 0)"


def smoothing(p, y=Y, g=G):
    levels, residuals = {}, []
    for value, group in zip(y, g, strict=True):
        residuals.append(value - levels.setdefault(group, p[1]))
        levels[group] += p[0] * residuals[-1]
    return np.array(residuals)


def garch(p):
    square, h = 2.0, 2.0
    for y in Y:
        h, square = p[1] + p[2] * square + p[3] * h, (y - p[0]) ** 2
        yield np.log(h) + square / h


def seasonal(p):
    level, seasons = Y[0], list(p[2:])
    for y, s in zip(Y, S, strict=True):
        error = y - level - seasons[s]
        level, seasons[s] = level + p[0] * error, seasons[s] + p[1] * error
        yield error**2


def learning(p):
    values = np.zeros((4, 2), complex)
    for y, g, c in zip(Y, G, DATA["c"], strict=True):
        yield np.log(1 + np.exp(p[4] * (values[g, 1 - c] - values[g, c])))
        values[g, c] += p[g] * (y - values[g, c])


def network(p):
    state = np.ones(2)
    for x, y in zip(X, Y, strict=True):
        yield (y - state.sum()) ** 2
        state = np.tanh(p.reshape(2, 2) @ state + x)


def gaps(p):
    level = p[1]
    for y in GAPS:
        error = 0 if np.isnan(y) else y - level
        level = level + p[0] * error
        yield error**2


CASES = {
    "e = y - mu; h = w + a*prev(e**2, 2) + b*prev(h, 2); log(h) + e**2/h": ("mu w a b", 4, garch),
    "l = prev(l + a*e, y); u = prev(u + b*e, u0[s], by=s); e = y - l - u; e**2": (
        "a b u0[3]", 5, seasonal,
    ),
    "q = prev(q + r[g]*[1 - c, c]*(y - q[c]), [0, 0], by=g); softplus(b*(q[1 - c] - q[c]))": (
        "r[4] b", 5, learning,
    ),
    "h = prev(tanh(W @ h + x), ones(n)); (y - sum(h))**2": ("W[n,n]", 4, network),
    "m = prev(m + a*e, m0); e = 0 if missing(v) else v - m; e**2": ("a m0", 2, gaps),
}  # fmt: skip


@pytest.mark.parametrize("formula", CASES, ids=[case[2].__name__ for case in CASES.values()])
def test_derivatives(formula):
    params, count, loop = CASES[formula]
    bound = sg.Loss(formula, params, reduction="sum").bind({**DATA, "v": GAPS})
    assert_derivatives(bound, lambda p: list(loop(p)), np.linspace(0.2, 0.6, count))


@pytest.mark.parametrize("name", ["arma21_css_sunspots", "kalman2_sunspots"])
def test_reference(reference, name):
    cases = reference("dynamic_fits.json")
    assert_reference(next(case for case in cases if case["name"] == name))


def test_a_fit_has_gauss_newton_errors_predictions_and_bands():
    fit = SMOOTH.fit(DATA, {"a": 0.1})
    residuals, slopes = smoothing(fit.x), jacobian(smoothing, fit.x)
    covariance = residuals @ residuals / (len(Y) - 2) * np.linalg.inv(slopes.T @ slopes)
    close(slopes.T @ residuals + 1, np.ones(2), 1e-6)
    close(fit.covariance(), covariance)
    close(fit.predict("m", DATA), Y - residuals)
    band = fit.estimate("m", {"y": Y, "g": np.array(list("wxyz"))[G]})  # labels that are new
    close(band.stderr, np.sqrt(np.einsum("ij,jk,ik->i", slopes, covariance, slopes)))


def test_groups_run_across_threads_with_the_same_bits():
    data, at = columns(120_000), np.array([0.3, 0.1])
    data["g"] = np.random.default_rng(1).integers(50, size=120_000)
    one, two = (SMOOTH.bind(data, threads=threads) for threads in (1, 2))
    assert len(two._prepare(at, None)[0].plan("gradient").bounds) > 2
    assert np.array_equal(one.gradient(at), two.gradient(at))
    close(two.value_and_gradient(at)[0], np.sum(smoothing(at, data["y"], data["g"]) ** 2), 1e-12)


def test_many_fits_start_afresh_in_each_problem():
    fits = SMOOTH.fit_many(DATA, {"a": 0.1}, by="c")
    for c in (0, 1):
        rows = DATA["c"] == c
        close(fits.loss[c], np.sum(smoothing(fits.x[c], Y[rows], G[rows]) ** 2))
        close(fits.x[c], SMOOTH.fit({"y": Y[rows], "g": G[rows]}, {"a": 0.1}).x, 1e-6)


def test_many_fits_in_dask_keep_the_order_of_the_rows():
    table = pd.DataFrame({name: DATA[name] for name in "cgy"})
    fits = SMOOTH.fit_many(dd.from_pandas(table, npartitions=9), {"a": 0.1}, by="c")
    close(fits.x, SMOOTH.fit_many(table, {"a": 0.1}, by="c").x)


def test_a_state_advances_at_weight_zero():
    weights, at = DATA["c"] * Z, np.array([0.3, 0.1])
    close(SMOOTH.bind(DATA, weights).value_and_gradient(at)[0], weights @ smoothing(at) ** 2)


@pytest.mark.parametrize("formula", ["0 if missing(y) else y - m", "e = missing(y); y ~ m"])
def test_rows_that_lack_a_value_are_no_observations(formula):
    fit = sg.LeastSquares(formula, "m").fit({"y": GAPS})
    seen = GAPS[~np.isnan(GAPS)]
    close(fit.stderr["m"], seen.std(ddof=1) / len(seen) ** 0.5)
    assert fit.statistics["dof"] == len(seen) - 1


def test_a_function_has_a_value_for_each_row():
    f, filtered = sg.compile(f"{DECAY}; h", "b"), lambda b: lfilter([1], [1, -b[0]], Y)
    close(f([0.5], {"x": Y}), filtered([0.5]))
    close(f.jacobian([0.5], {"x": Y}), jacobian(filtered, np.array([0.5])))
    close(f.vjp([0.5], Z, {"x": Y}), Z @ jacobian(filtered, np.array([0.5])))
    module = exported.python_module(f.source("numba"), jit=False)
    close(module.value([0.5], Y), filtered([0.5]))
    close(module.jacobian([0.5], Y), f.jacobian([0.5], {"x": Y}))


def test_a_counter_of_rows_is_an_index_that_is_checked():
    counter, data = "c = prev(c + 1, 0); ", {"y": [1, 2, 3, 4]}
    close(sg.LeastSquares(counter + "y - v[c % 2]", "v[2]").fit(data).x, [2, 3])
    with pytest.raises(sg.SymgdError, match="is 2 in row 2"):
        sg.LeastSquares(counter + "y - v[c]", "v[2]").fit(data)


def test_a_link_inside_an_integral_and_a_root_inside_a_recurrence():
    formula = "h = prev(find_root(u**3 - h - a*z, u, 0, 9), 1); integral(exp(-h*u), u, 0, a)"

    def loop(p):
        h = 1
        for z in Z:
            yield (1 - np.exp(-h * p[0])) / h
            h = (h + p[0] * z) ** (1 / 3)

    bound = sg.Loss(formula, "a", reduction="sum", accuracy=1e-13).bind(DATA)
    assert_derivatives(bound, lambda p: list(loop(p)), [0.4])


def test_check_runs_on_several_rows():
    report = sg.check("m = prev(m + a*(y - m), 0, by=g); [abs(y - m), m]", "a")
    assert report.ok, report


def test_sympy_steps_in_any_order():
    y, g, m, e, a, m0 = sp.symbols("y g m e a m0")
    steps = [sp.Eq(e, y - m), sp.Eq(m, sg.prev(m + a * e, m0, by=g))]
    loss = pickle.loads(pickle.dumps(sg.LeastSquares(e, [a, m0], reduction="sum", where=steps)))
    fit = loss.fit(DATA, {a: 0.1})
    close(fit.predict(2 * e, DATA), 2 * smoothing(fit.x))


def test_sympy_matrix_states_and_plain_lags():
    y, b, state = *sp.symbols("y b"), sg.vector("v", 2)
    turn = sp.Matrix([[b, 0], [1, 0]])
    steps = [sp.Eq(state, sg.prev(turn * state + sp.Matrix([y, 0]), [0, 0]))]
    lagged = lfilter([0, 0, 1], [1, -0.5], Y)
    close(sg.compile(state[1], b, where=steps)([0.5], {y: Y}), lagged)
    lag = pickle.loads(pickle.dumps(sg.prev(b * y, 1)))
    close(sg.compile(lag, b)([0.5], {y: Y}), np.append(1, 0.5 * Y[:-1]))


def test_exports_and_numba_agree_with_the_kernels():
    formula, params = list(CASES)[2], "r[4] b"  # its gradient takes a pass backwards
    data, at = {name: DATA[name] for name in "cgy"}, np.linspace(0.2, 0.6, 5)
    bound = sg.Loss(formula, params, reduction="sum").bind(data)
    expected = dict(zip(("value", "gradient"), bound.value_and_gradient(at), strict=True))
    point = {"r": at[:4], "b": at[4]}
    exported.assert_agree(bound, point, data, expected, ("c", "numba"))
    jitted = sg.Loss(formula, params, reduction="sum", backend="numba").bind(data)
    close(jitted.gradient(at), expected["gradient"])
    with pytest.raises(sg.SymgdError, match="needs loops"):
        bound.source("numpy")
    assert "one row after another" in bound.explain()


def test_the_command_line_reads_labels_and_gaps(tmp_path, capsys):
    formula, path = (
        "m = prev(m + a*e, 0, by=g); e = 0 if missing(y) else y - m; e",
        tmp_path / "d.csv",
    )
    table = pd.DataFrame({"y": GAPS, "g": np.array(list("wxyz"))[G]})
    table.to_csv(path, index=False)
    assert cli.main(["fit", str(path), "--least-squares", formula, "--params", "a", "--json"]) == 0
    found = json.loads(capsys.readouterr().out)["params"]
    close(found["a"], sg.LeastSquares(formula, "a").fit(table).x[0])


def test_a_kink_inside_a_recurrence_is_seen():
    loss = sg.LeastSquares("h = prev(abs(z - a) + h/2, 0); y - h", "a")
    grid = np.linspace(0, 2.5, 2501)
    values = [np.mean((Y - lfilter([0, 1], [1, -0.5], abs(Z - a))) ** 2) for a in grid]
    fit = loss.fit(DATA, {"a": 1})
    assert fit.converged and fit.loss <= min(values) + 1e-12


def test_a_state_that_the_data_holds_at_zero_has_no_slope():
    x, at = np.where(np.arange(len(Z)) < 3, 0, Z), np.array([0.6, 0.5])
    bound = sg.Loss(f"{DECAY}; h**s", "b s", reduction="sum").bind({"x": x})
    expected = jacobian(lambda p: np.sum(lfilter([1], [1, -p[0]], x[3:]) ** p[1]), at)
    close(bound.gradient(at), expected)


def test_trouble_is_traced_to_the_row_where_it_begins():
    with pytest.raises(sg.SymgdError, match=r"in row 2: log\(.*\) is nan"):
        sg.Loss("h = prev(h + log(x - b), 0); h", "b").fit({"x": [2, 2, -1, 2, 2]})


@pytest.mark.parametrize(
    ("formula", "words"),
    [
        ("h = x + b*h; h", "'h' is needed on the same row"),
        ("u = h; h = u + b*prev(h, 0); h", "'h' is needed on the same row"),
        ("h = b*x; h = h + prev(h, 0); h", "assigned more than once"),
        ("h = x + b*prev(h); h", "its value on the first row"),
        ("h = x + b*prev(mean(h, by=all), 0); h", "goes through a sum over rows"),
        ("prev([x, b], 0)", "shape of its first value"),
        ("prev(x, 0, by=b*x)", "depends on the parameter 'b'"),
        ("b*missing(2*x)", "tests a column"),
        ("h = prev(v[h], 0); b*h", "indexed by a value that the same recurrence carries"),
        ("integral(prev(u*x, 0), u, 0, b)", "at each value of a variable"),
        ("h = prev(h + b*x*1j, 0); abs(h)", "not supported for complex"),
    ],
)
def test_refused_formulas(formula, words):
    with pytest.raises(sg.SymgdError, match=words):
        sg.Loss(formula, "b").bind({"x": Y, "v": [0, 1]})


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda loss: loss.bind({"x": GAPS}, missing="drop"), "cannot be dropped"),
        (lambda loss: loss.fit_many({"x": GAPS}, by=G, missing="drop"), "cannot be dropped"),
        (lambda loss: loss.fit({"x": Y}, validation=0.2), "prev joins all the rows"),
        (lambda loss: loss.fit({"x": Y}, method=sg.SGD(batch_size=8)), "shuffled batches"),
        (lambda loss: loss.fit({"x": da.from_array(Y, 10)}), "Dask's chunks"),
        (lambda loss: loss.fit({"x": Y}).covariance("sandwich"), "independent groups"),
        (lambda loss: loss.fit({"x": Y}, cluster=G).stderr, "Cluster by whole groups"),
        (lambda loss: loss.fit({"x": Y}).confidence_intervals(method="bootstrap"), "leaves one"),
        (lambda loss: sg.gradient(f"{DECAY}; h", "b"), "no formula of one row"),
        (lambda loss: sg.Loss("b*x", "b", penalty="prev(b, 0)"), "penalty"),
    ],
)
def test_what_takes_rows_to_be_independent_is_refused(call, words):
    with pytest.raises(sg.SymgdError, match=words):
        call(sg.LeastSquares(f"{DECAY}; h", "b"))


def test_the_new_words_are_still_names():
    f = sg.compile("prev*missing + count*all", "prev")
    assert f([2.0], {"missing": 3, "count": 5, "all": 7}) == 41
