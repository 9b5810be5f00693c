"""Indices, categories and dates are read as their labels say, or refused."""

import datetime
import json

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import symgd as sg

SLOPE = sg.LeastSquares("y - a*t", "a")
LINEAR = sg.LeastSquares("y - a*dot(c, x)", "a")
EFFECTS = sg.LeastSquares("y - a[g]", "a")
FRAME = pd.DataFrame({"t": [1.0, 2, 3, 4, 5, 6], "y": [2.0, 4, 6, 8, 10, 12], "g": list("ppqqrr")})
SHUFFLED = FRAME.iloc[[1, 0, 2, 3, 5, 4]]
Y = np.array([1.0, 2, 3, 4])
DAYS = pd.to_datetime(["2020-01-02", "2020-01-01"] * 2).as_unit("ns")


def lazy(value, partitions):
    return dd.from_pandas(value, partitions, sort=False)


@pytest.mark.parametrize(
    "call",
    [
        lambda: SLOPE.fit({"t": FRAME.t, "y": SHUFFLED.y}),
        lambda: SLOPE.bind({"t": FRAME.t.set_axis(FRAME.g), "y": FRAME.y.set_axis(FRAME.g)[::-1]}),
        lambda: SLOPE.fit(FRAME, weights=SHUFFLED.t),
        lambda: SLOPE.fit_many(FRAME, by=SHUFFLED.g),
        lambda: EFFECTS.fit({"g": SHUFFLED.g, "y": FRAME.y}),
        lambda: LINEAR.fit({"x": SHUFFLED[["t"]], "y": FRAME.y, "c": [1]}),
        lambda: LINEAR.fit({"x": FRAME[["t", "y"]], "y": FRAME.y, "c": FRAME[["y", "t"]].mean()}),
        lambda: sg.compile("a*dot(t, y)", "a")([1], {"t": FRAME.t, "y": SHUFFLED.y}),
        lambda: SLOPE.fit({"t": lazy(FRAME.t, 2), "y": lazy(SHUFFLED.y, 3)}),
        lambda: SLOPE.fit({"t": lazy(FRAME.t, 2), "y": SHUFFLED.y}),
    ],
)
def test_the_same_labels_in_another_order_are_refused(call):
    with pytest.raises(sg.SymgdError, match="different orders in the index of"):
        call()


@pytest.mark.parametrize(
    ("data", "slope"),
    [
        ({"t": SHUFFLED.t, "y": SHUFFLED.y, "unused": FRAME.g}, 2),
        ({"t": FRAME.t.to_numpy()[::-1], "y": FRAME.y[::-1]}, 2),
        ({"t": FRAME.t[:-1], "y": FRAME.y[1:]}, 140 / 55),
        ({"t": FRAME.t.set_axis(FRAME.g)[:-1], "y": FRAME.y.set_axis(FRAME.g)[1:]}, 140 / 55),
        ({"t": lazy(SHUFFLED.t, 2), "y": lazy(SHUFFLED.y, 3)}, 2),
    ],
)
def test_other_series_are_paired_by_position(data, slope):
    assert SLOPE.fit(data).x == pytest.approx([slope])


def test_predict_holds_a_series_against_the_columns_of_the_fit():
    c, x = pd.Series({"t": 1.0, "y": 0.0}), FRAME[["t", "y"]]
    fit = LINEAR.fit({"x": x, "y": FRAME.y, "c": c})
    assert fit.predict("a*dot(c, x)", {"x": x[["y", "t"]], "c": c}) == pytest.approx(FRAME.y)
    with pytest.raises(sg.SymgdError, match="the columns of 'x'"):
        fit.predict("a*dot(c, x)", {"x": x[["y", "t"]], "c": c[::-1]})


def test_an_arrow_dictionary_in_pandas():
    frame = pa.table({"g": pa.array(list("baba")).dictionary_encode(), "y": Y})
    frame = frame.to_pandas(types_mapper=pd.ArrowDtype)
    fit = EFFECTS.fit(frame)
    assert dict(zip(fit.names, fit.x, strict=True)) == pytest.approx({"a[a]": 3, "a[b]": 2})
    assert sg.LeastSquares("y - a", "a").fit_many(frame, by="g").groups.tolist() == ["a", "b"]


@pytest.mark.parametrize(
    ("dates", "first"),
    [
        (pd.Categorical(DAYS), "2020-01-01 00:00:00"),
        (pd.Series(DAYS).astype("category"), "2020-01-01 00:00:00"),
        (DAYS.to_numpy(), "2020-01-01 00:00:00"),
        (DAYS.to_numpy() + np.timedelta64(1, "ns"), "2020-01-01T00:00:00.000000001"),
        (pd.Series(DAYS.tz_localize("+01:00")), "2020-01-01 00:00:00+01:00"),
        (pd.Series(DAYS.to_period("D")), "2020-01-01"),
        (pd.Series(DAYS - DAYS[1]).astype("category"), "0:00:00"),
        (pa.array(DAYS).dictionary_encode(), "2020-01-01 00:00:00"),
        (pl.Series(list(DAYS.date)), "2020-01-01"),
    ],
)
def test_dates_as_levels(dates, first, tmp_path):
    fit = EFFECTS.fit({"g": dates, "y": Y})
    assert fit.names[0] == f"a[{first}]"
    fit.save(tmp_path / "fit.json")
    for each in (fit, sg.load(tmp_path / "fit.json")):
        assert each.predict("a[g]", {"g": dates}) == pytest.approx([2, 3, 2, 3])


def test_a_date_is_known_in_any_spelling(tmp_path):
    fit, path = EFFECTS.fit({"g": pd.Categorical(DAYS), "y": Y}), tmp_path / "fit.json"
    for day in (datetime.date(2020, 1, 1), "2020-01-01", np.datetime64("2020-01-01")):
        assert fit.predict("a[g]", {"g": [day]}) == pytest.approx([3])
    fit.save(path)
    in_nanoseconds = {
        "levels": {"g": [DAYS[1].value, DAYS[0].value]}
    }  # as release 0.1.0 saved them
    path.write_text(json.dumps(json.loads(path.read_text()) | in_nanoseconds))
    assert sg.load(path).predict("a[g]", {"g": DAYS}) == pytest.approx([2, 3, 2, 3])


@pytest.mark.parametrize(
    "convert",
    [
        lambda g: g.astype(pd.CategoricalDtype(["r", "unused", "p", "q"])),
        lambda g: g.astype("category"),
    ],
    ids=["declared", "found in each partition"],
)
def test_dask_orders_categories_as_pandas_does(convert):
    frame = FRAME[::-1]
    local, remote = (table.assign(g=convert(table.g)) for table in (frame, lazy(frame, 3)))
    assert EFFECTS.fit(remote).names == EFFECTS.fit(local).names
    means = sg.LeastSquares("y - a", "a")
    expected = local.groupby("g", observed=True).y.mean()
    for data in (local, remote, {"g": remote.g, "y": remote.y}):
        fits = means.fit_many(data, by="g")
        assert fits.groups.tolist() == expected.index.tolist()
        assert fits.params["a"] == pytest.approx(expected.to_numpy())


@pytest.mark.parametrize("most", [3_000_000, 2_000_000_000, 10**12])
def test_identifiers_in_the_millions(most):
    frame = pd.DataFrame({"g": [most, most - 5] * 2, "y": Y, "h": [0, 0, 1, 1]})
    for call in (
        lambda: EFFECTS.fit(frame),
        lambda: EFFECTS.fit(lazy(frame, 2)),
        lambda: EFFECTS.fit_many(frame, by="h"),
        lambda: sg.LeastSquares("y - a[g - 1]", "a").fit(frame.astype(float)),
    ):
        with pytest.raises(sg.SymgdError, match="give them as categories"):
            call()
    assert EFFECTS.fit(frame.astype({"g": "category"})).x == pytest.approx([3, 2])


@pytest.mark.parametrize(
    ("formula", "dtype", "value", "words"),
    [
        ("y - a[g]", int, 2, "is 2 in row 3"),
        ("y - a[g]", int, -1, "is -1 in row 3"),
        ("y - a[g]", float, 0.5, "is 0.5 in row 3"),
        ("y - a[g]", float, np.nan, "missing in row 3"),
        ("y - a[1 - g]", int, 2, "is -1 in row 3"),
    ],
)
def test_an_index_that_is_changed_after_bind(formula, dtype, value, words):
    g, loss, at = np.array([0, 1, 0, 1], dtype), sg.LeastSquares(formula, "a"), np.array([1.0, 5])
    bound = loss.bind({"g": g, "y": Y})
    for _ in range(2):
        assert bound.hessian(at, sparse=True).toarray() == pytest.approx(np.eye(2))
    g[3] = value
    for point in (at, {"a": at}, at):
        with pytest.raises(sg.SymgdError, match=words):
            bound(point)
    g[3] = 0
    fresh = loss.bind({"g": g, "y": Y})
    assert bound(at) == fresh(at)
    assert bound.hessian(at, sparse=True).toarray() == pytest.approx(fresh.hessian(at))
