"""Natural ways to ask that must give the right answer or a refusal, never another answer."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sympy as sp

import symgd as sg

X = np.linspace(0, 3, 12)
DATA = {"x": X, "y": 1 + 2 * X + 0.1 * np.sin(9 * X)}
LINE = sg.LeastSquares("y - a - b*x", "a b")


@pytest.mark.parametrize("term", ["x - mean(x)", "x - x[0]", "x/max(x)"])
def test_a_column_used_as_a_whole_is_refused(term):
    with pytest.raises(sg.SymgdError, match="one row at a time"):
        sg.LeastSquares(f"y - a - b*({term})", "a b").fit(DATA)


def test_a_sum_over_rows_is_refused():
    with pytest.raises(sg.SymgdError, match="leave out the sum"):
        sg.Loss("sum((y - X@w)^2)", "w").fit(DATA | {"X": np.c_[X, X**2]})


@pytest.mark.filterwarnings("ignore:.c. has a value for each")
def test_centres_may_be_as_many_as_the_rows():
    loss = sg.LeastSquares("y - dot(a, exp(-(x - c[:])^2))", "a")
    residuals = DATA["y"] - np.exp(-(np.subtract.outer(X, X) ** 2)) @ X
    assert loss.bind(DATA | {"c": X})(X) == pytest.approx(np.mean(residuals**2))


@pytest.mark.parametrize("text", ["a if a > 0 & a < 1 else 0", "s = 2*a\n + a", "a\n - 1"])
def test_text_that_reads_otherwise_than_it_looks_is_refused(text):
    with pytest.raises(sg.SymgdError, match="put brackets"):
        sg.compile(text, "a")


def test_bracketed_comparisons_combine():
    f = sg.compile("((a > 0) & (a < 1)) > 0", "a")
    assert [f([-1]), f([0.5]), f([2])] == [0, 1, 0]


def test_predict_follows_a_step_that_is_assigned_twice(tmp_path):
    fit = sg.LeastSquares("x = x - 5; x = x/2; m = b*x; m = m + a; y - m", "a b").fit(DATA)
    fit.save(tmp_path / "fit.json")
    expected = LINE.fit(DATA).predict("a + b*x", DATA)
    for each in (fit, sg.load(tmp_path / "fit.json")):
        np.testing.assert_allclose(each.predict("m", DATA), expected)


def test_a_series_or_frame_of_parameters_is_read_by_its_labels():
    point, objective = pd.Series({"b": 2.0, "a": 1.0}), LINE.bind(DATA)
    assert objective(point) == objective([1, 2])
    assert LINE.fit(DATA, point, max_iter=0, tol=0).x.tolist() == [1, 2]
    starts = pd.DataFrame({"b": [2.0, 4.0], "a": [1.0, 3.0]})
    fits = LINE.fit_many(DATA, starts, by=X > 1, max_iter=0, tol=0)
    assert fits.x.tolist() == [[1, 2], [3, 4]]


@pytest.mark.parametrize("column", [lambda ids: pd.Series(ids, dtype="Int64"), pl.Series])
def test_long_identifiers_stay_apart_beside_a_null(column):
    ids = column([2**60 + 1] * 5 + [2**60 + 2] * 6 + [None])
    fits = LINE.fit_many(DATA | {"id": ids}, by="id", missing="drop")
    assert fits.groups.tolist() == [2**60 + 1, 2**60 + 2]


@pytest.mark.parametrize("option", ["bounds", "fixed", "tune"])
def test_an_array_in_place_of_a_mapping_is_refused(option):
    with pytest.raises(sg.SymgdError, match=f"{option} must map"):
        LINE.fit(DATA, **{option: np.ones(2)})


@pytest.mark.parametrize("path", [None, 3, "a\0b"])
def test_what_is_not_a_path_is_refused(path):
    for action in (LINE.fit(DATA).save, sg.load):
        with pytest.raises(sg.SymgdError, match="path of a file"):
            action(path)


@pytest.mark.parametrize("residual", ["(y - a*exp(-k*x))/2", "y*exp(k*x) - a", "a*exp(-k*x)/y - 1"])
def test_an_exact_fit_does_not_warn(residual):
    fit = sg.LeastSquares(residual, "a k").fit({"x": X, "y": 2 * np.exp(-X)}, [1.9, 1.1])
    assert fit.x == pytest.approx([2, 1])


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: sg.gradient("x.T*A*x", "x"), "product with @"),
        (lambda: sg.compile("x.T*A*x", "x")([1, 2], {"A": np.eye(2)}), "product with @"),
        (lambda: sg.compile("e^x", "x")([1]), r"write exp\("),
        (lambda: sg.compile("rely(x)", "x"), r"not supported\.(?! Did you mean 're')"),
        (lambda: sg.LeastSquares("y = a*exp(-k*t)", "a k"), "with ~"),
        (lambda: LINE.fit(DATA, speed=2), "The options are .*'weights', 'missing'"),
        (lambda: sg.gradient("w[1] + w[3]", "w[3]"), "count from 0"),
        (lambda: sg.vector("w", 3)[3], "count from 0"),
        (lambda: sg.compile("sum(w[i] for i in range(1, n + 1))", "w[n]")([1, 2]), "count from 0"),
        (lambda: sg.compile("f(u) = f(u - 1); f(x)", "x"), "cannot call itself"),
        (lambda: sg.compile("f(u, v) = u*v; f(x)", "x"), r"takes \(u, v\)"),
        (lambda: sg.compile("[x for i in range(3) for j in range(i)]", "x"), "fixed length"),
        (lambda: sg.compile("sum(w, axis=2)", "w[n]"), "no axis 2"),
    ],
)
def test_a_message_shows_the_way_out(call, words):
    with pytest.raises(sg.SymgdError, match=words):
        call()


def test_a_new_word_may_still_name_a_symbol():
    names = ["eye", "outer", "cross", "solve", "ones", "axis", "range", "for", "in", "None"]
    f = sg.compile(" + ".join(f"x*{name}" for name in names), "x")
    assert f([2], dict.fromkeys(names, 1)) == 20


def test_data_shows_that_a_name_is_a_vector():
    assert sg.compile("norm(X@w - y)^2", "w")([1, 1], {"X": np.eye(2), "y": [1, 3]}) == 4
    assert sg.compile("v = [x, 2*x]; dot(v, v)", "x")([1]) == 5


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: sg.compile("sum(v[m])", "v")([1, 2, 3], {"m": [True, False, True]}), "a mask"),
        (lambda: sg.compile("sum(v[m])", "v")(X, {"m": pd.Series(X > 1)}), "a mask"),
        (lambda: sg.LeastSquares("y == a*x", "a"), "with ~ in place of =="),
        (lambda: sg.LeastSquares(sp.Eq(*sp.symbols("y a")), "a"), "with ~ in place of =="),
        (lambda: LINE.fit(DATA, sigma=X + 1j), "sigma= must be real"),
        (lambda: sg.Likelihood("log(normal(m, 1))", "m"), "stands alone after ~"),
        (lambda: sg.Likelihood("y ~ normal(mu=m, sigma=1)", "m"), r"takes \(mean, sd\)"),
        (lambda: sg.compile("np.exp(x)", "x"), "by its plain name"),
        (lambda: sg.compile("sum(A, 0)", "A[2,2]"), "as in axis=0"),
        (lambda: sg.compile("|x|", "x"), r"write abs\(x\)"),
        (lambda: sg.compile("x'*x", "x"), "transpose as A.T"),
        (lambda: sg.compile("x[::2]", "x"), "a slice takes no step"),
        (lambda: LINE.fit(DATA, p0=[1, 1]), "as start=.*'sigma', 'cluster'"),
        (lambda: LINE.fit(DATA, absolute_sigma=True), "always absolute"),
        (lambda: LINE.fit(DATA, cluster=["x", "y"]), "takes one column"),
        (lambda: LINE.fit(DATA).predict(DATA), "formula comes first"),
        (lambda: LINE.fit(DATA).estimate("a + b*x"), "as data, as in {'x'"),
        (lambda: LINE.fit(DATA).estimate("b*x", {"x": [1, np.nan]}), r"Fill it in\.$"),
    ],
)
def test_a_habit_from_another_tool_is_shown_the_way(call, words):
    with pytest.raises(sg.SymgdError, match=words):
        call()


def test_a_column_of_truth_values_picks_one_of_two_entries():
    fit = sg.LeastSquares("y - a[late]", "a").fit(DATA | {"late": X > 1})
    assert fit.x == pytest.approx([DATA["y"][X <= 1].mean(), DATA["y"][X > 1].mean()])


def test_a_curve_through_every_point_has_no_likelihood():
    assert LINE.fit({"x": [1, 2], "y": [3, 5.3]}).statistics.keys() == {"rows", "dof", "r2"}
