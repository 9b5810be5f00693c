"""Batches that touch only the parameters they read end where dense steps do."""

import numpy as np
import pytest
import scipy.sparse

import symgd as sg
from symgd.solvers import lazy_plan

ROWS, USERS, ITEMS, RANK = 250, 300, 200, 3
RATINGS = "(r - c - dot(U[u], V[i]))**2"
PARAMS = f"U[{USERS},{RANK}] V[{ITEMS},{RANK}] c"
SIZE = (USERS + ITEMS) * RANK + 1
RIDGE = "a*sum(U**2) + b*sum(V**2)/2"
BOX = {"U": (0.1, 0.9), "V": (0, np.inf)}


@pytest.fixture
def both_ways(monkeypatch):
    """Check that a fit gives what dense steps give, and say whether its steps were planned lazy."""

    def check(fit):
        plans, plan = [], lazy_plan.lazy_settings
        monkeypatch.setattr(
            lazy_plan, "lazy_settings", lambda *args: plans.append(plan(*args)) or plans[-1]
        )
        monkeypatch.setattr(lazy_plan, "_WIDEST_WINDOW", 20)  # so that an epoch has several
        found = fit().x
        monkeypatch.setattr(lazy_plan, "lazy_settings", lambda *args: None)
        np.testing.assert_allclose(found, fit().x, rtol=1e-11, atol=1e-13)
        return any(plan is not None for plan in plans)

    return check


def ratings():
    rng = np.random.default_rng(0)
    # A few users have most rows, so that a batch reads some entries twice.
    users = (USERS * rng.random(ROWS) ** 4).astype(int)
    data = {"u": users, "i": rng.integers(0, ITEMS, ROWS), "r": rng.normal(1, 1, ROWS)}
    return data, rng.uniform(0.1, 0.9, SIZE)


@pytest.mark.parametrize(
    ("method", "penalty", "bounds", "is_lazy"),
    [
        ({}, None, None, True),
        ({"lr": "0.1/(1 + t/50)"}, None, BOX, True),
        ({"momentum": 0.9}, None, None, True),
        ({"momentum": 0.9}, RIDGE, None, True),
        ({"momentum": 0.8, "nesterov": True}, RIDGE, None, True),
        ({"momentum": 0.9}, None, BOX, True),  # which the solver itself then declines
        ({}, RIDGE, BOX, True),
        ({}, "a*sum(abs(U))", None, True),
        ({}, "a*sum(abs(U)) + b*sum(U**2)", BOX, True),
        ({"lr": "0.1/(1 + t/50)"}, RIDGE, None, False),
        ({}, "a*sum((U - 1)**2)", None, False),
        ({}, "a*sum(U**4)", None, False),
        ({}, "a*sum(U)**2/1000", None, False),
    ],
)
def test_factorisation(both_ways, method, penalty, bounds, is_lazy):
    data, start = ratings()
    data |= {name: value for name, value in [("a", 0.1), ("b", 0.3)] if f"{name}*" in str(penalty)}
    loss, method = sg.Loss(RATINGS, PARAMS, penalty), sg.SGD(**{"lr": 0.05} | method, batch_size=4)
    options = {"method": method, "bounds": bounds, "max_iter": 3, "tol": 0}
    assert both_ways(lambda: loss.fit(data, start, **options)) == is_lazy


def test_many_problems(both_ways):
    data, start = ratings()
    data["r"] = np.stack([data["r"], -data["r"], 2 * data["r"]])
    options = {"method": sg.SGD(0.02, 0.5, batch_size=4), "max_iter": 2, "tol": 0}
    assert both_ways(lambda: sg.Loss(RATINGS, PARAMS).fit_many(data, start, **options))


def test_sparse_rows(both_ways):
    rng = np.random.default_rng(0)
    x = scipy.sparse.random_array((ROWS, 2000), density=0.003, format="csr", rng=rng)
    loss = sg.Loss("(y - b - dot(w, x))**2", "w b", "dot(w, w)/100")
    options = {"method": sg.SGD(0.1, batch_size=8), "max_iter": 3, "tol": 0}
    assert both_ways(lambda: loss.fit({"x": x, "y": np.cos(np.arange(ROWS))}, **options))


def test_an_entry_that_only_a_condition_reads_is_kept_up_to_date(both_ways):
    data, _ = ratings()
    loss = sg.Loss("(r - (v[i] if w[u] > 0.5 else -v[i]))**2", "w[900] v[900]", "dot(w, w)/10")
    options = {"method": sg.SGD(0.05, batch_size=4), "max_iter": 2, "tol": 0}
    assert both_ways(lambda: loss.fit(data, np.ones(1800), **options))
