"""Dask data gives the fit that the same data gives in memory."""

import os
import signal

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster

import symgd as sg

LOGIT = sg.Likelihood("p = sigmoid(dot(w, x)); y*log(p) + (1 - y)*log(1 - p)", "w")


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(3000, 4))
    return {"x": x, "y": (x @ [1, -1, 0.5, 0] + rng.logistic(size=3000) > 0).astype(int)}


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(1)
    frame = pd.DataFrame({"t": rng.uniform(0, 3, 900), "firm": rng.choice(list("cab"), 900)})
    frame["y"] = frame["firm"].map({"a": 1, "b": 2, "c": 3}) * np.exp(-frame["t"]) + rng.normal(
        0, 0.1, 900
    )
    return frame.assign(w=rng.uniform(1, 2, 900))


def unaligned(data):
    return {
        "x": da.from_array(data["x"], ((700, 0, 1300, 1000), (3, 1))),
        "y": da.from_array(data["y"], 450),
    }


def assert_same(fit, expected):
    np.testing.assert_allclose(fit.x, expected.x, rtol=1e-7, atol=1e-9)
    np.testing.assert_allclose(fit.covariance(), expected.covariance(), rtol=1e-6, atol=1e-12)
    assert fit.loss == pytest.approx(expected.loss, rel=1e-12)
    assert fit.names == expected.names


@pytest.mark.parametrize("scheduler", ["threads", "synchronous"])
def test_unaligned_and_empty_chunks_with_weights(data, scheduler):
    weights = np.random.default_rng(2).uniform(0, 2, 3000)
    with dask.config.set(scheduler=scheduler):
        assert_same(LOGIT.fit(unaligned(data), weights=weights), LOGIT.fit(data, weights=weights))


def test_chunks_of_unknown_length_and_other_methods(data):
    lazy = {
        name: da.from_array(value, 800)[da.arange(3000, chunks=800) % 3 > 0]
        for name, value in data.items()
    }
    kept = {name: value[np.arange(3000) % 3 > 0] for name, value in data.items()}
    for settings in ({"method": "lbfgs"}, {"method": sg.GD(lr=0.5), "max_iter": 5, "tol": 0}):
        np.testing.assert_allclose(
            LOGIT.fit(lazy, **settings).x, LOGIT.fit(kept, **settings).x, atol=1e-7
        )


def test_frames_with_levels_and_dropped_rows(frame):
    loss = sg.LeastSquares("y - a[firm]*exp(-k*t)", "a k")
    holed = frame.assign(y=frame["y"].where(frame.index != 700))
    settings = {"start": {"a": 1, "k": 0.5}, "weights": "w"}
    with pytest.raises(sg.SymgdError, match="'y' is NaN or missing in row 700"):
        loss.fit(dd.from_pandas(holed, 4), **settings)
    fit = loss.fit(dd.from_pandas(holed, 4), missing="drop", **settings)
    assert fit.dropped == 1
    assert_same(fit, loss.fit(holed, missing="drop", **settings))


def test_kinks_and_frames_as_vectors(frame):
    loss, lazy = sg.Loss("abs(y - dot(b, x))", "b"), dd.from_pandas(frame, 2)
    fit = loss.fit({"x": lazy[["t", "w"]], "y": lazy["y"]})
    assert fit.names == ["b[t]", "b[w]"]
    assert fit.loss == pytest.approx(
        loss.fit({"x": frame[["t", "w"]], "y": frame["y"]}).loss, rel=1e-9
    )


def test_groups_are_spread_over_partitions(frame):
    loss = sg.LeastSquares("y - a*exp(-k*t)", "a k")
    expected = loss.fit_many(frame, [1, 0.5], by="firm").to_frame()
    arrays = {name: da.from_array(frame[name].to_numpy(), 250) for name in ("y", "t", "firm")}
    for lazy in (dd.from_pandas(frame, 5), arrays):
        found = loss.fit_many(lazy, [1, 0.5], by="firm").to_frame()
        pd.testing.assert_frame_equal(
            found.drop(columns="iterations"), expected.drop(columns="iterations"), rtol=1e-7
        )


def test_refusals_name_the_cause(data):
    with pytest.raises(sg.SymgdError, match="Adam takes shuffled batches"):
        LOGIT.fit(unaligned(data), method="adam")
    y = np.ones(100)
    y[63] = -1
    with pytest.raises(sg.SymgdError, match=r"row 63: log\(y\) is nan"):
        sg.LeastSquares("log(y) - a", "a").fit({"y": da.from_array(y, 10)})
    with pytest.raises(sg.SymgdError, match="is -1 in row 63"):
        sg.LeastSquares("a[g] - 1", "a").fit({"g": da.from_array(y, 10)})


def test_a_cluster_survives_a_killed_worker(data, monkeypatch):
    from symgd.runtime.cluster.problem import ChunkedRows

    expected, rounds, run = LOGIT.fit(data), [], ChunkedRows.run
    settings = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": None,
    }
    with LocalCluster(**settings, silence_logs=50) as cluster, Client(cluster) as client:
        assert_same(LOGIT.fit(unaligned(data)), expected)
        victim = next(iter(client.run(os.getpid).values()))

        def run_and_kill(self, *arguments):
            rounds.append(run(self, *arguments))
            if len(rounds) == 2:
                os.kill(victim, signal.SIGKILL)
            return rounds[-1]

        monkeypatch.setattr(ChunkedRows, "run", run_and_kill)
        assert_same(LOGIT.fit(unaligned(data)), expected)
        assert victim not in client.run(os.getpid, on_error="ignore").values()
    assert len(rounds) > 2
    assert max(map(len, rounds)) == 1 + 4 + 16  # only sums came back
