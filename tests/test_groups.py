"""Sums across rows, against dense matrices of who sees whom, and against statsmodels."""

import exported
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from agreement import close
from hypothesis import given
from hypothesis import strategies as st
from plain_loops import assert_derivatives, assert_reference, columns, jacobian
from scipy.special import logsumexp

import symgd as sg

DATA = columns()
Y, Z, X, G, S, T, C = (DATA[name] for name in "yzxgstc")
SAME_G, SAME_S, UP_TO = G[:, None] == G, S[:, None] == S, T[:, None] >= T
COX = sg.Likelihood(
    "e = dot(w, x); c*(e - log(cumsum(exp(e), order=-t, by=s)))", "w", reduction="sum"
)
WITHIN = sg.LeastSquares("r = y - dot(w, x); r - mean(r, by=g)", "w", reduction="sum")
PANEL = {**DATA, "g": np.arange(len(Y)) % 9}


def greatest(values, seen):
    return values[np.argmax(np.where(seen, values.real, -np.inf), axis=1)]


def nested(p):
    nests = SAME_G & SAME_S
    inclusive = p[1] * np.log(nests @ np.exp(p[0] * Y / p[1]))
    return C * (inclusive - np.log(SAME_G @ (np.exp(inclusive) / nests.sum(axis=1))))


CASES = {
    "v = k*logsumexp(a*y/k, by=[g, s]); c*(v - log(sum(exp(v)/count(by=[s, g]), by=g)))": (
        "a k", 2, nested,
    ),
    "max(a*y + b*z, by=g)*cumsum(sin(b*y), order=t) + mean(a*z, by=all)**2": (
        "a b",
        2,
        lambda p: greatest(p[0] * Y + p[1] * Z, SAME_G) * (UP_TO @ np.sin(p[1] * Y))
        + np.mean(p[0] * Z) ** 2,
    ),
    "sin(sum(x*u[s], by=g)[c])": (
        "u[3]", 3, lambda p: np.sin((SAME_G @ (X * p[S, None]))[np.arange(len(C)), C]),
    ),
    "prev(a*y, 0)*exp(mean(a*prev(z, 1), by=g))": (
        "a",
        1,
        lambda p: np.append(0, p * Y[:-1]) * np.exp(SAME_G @ (p * [1, *Z[:-1]]) / SAME_G.sum(1)),
    ),
}  # fmt: skip


@pytest.mark.parametrize("formula", CASES)
def test_derivatives(formula):
    params, count, dense = CASES[formula]
    bound = sg.Loss(formula, params, reduction="sum").bind(DATA)
    assert_derivatives(bound, dense, np.linspace(0.4, 0.7, count))


@given(
    st.lists(st.tuples(st.integers(-2, 2), st.sampled_from([-np.inf, -1.5, 0, 1e9])), min_size=1)
)
def test_running_sums_take_ties_together_in_any_order(rows):
    g, t = np.array(rows).T
    x, seen = np.cos(np.arange(len(g))), (g == g[:, None]) & (t <= t[:, None])
    f = sg.compile("cumsum(a*x, order=t, by=g)", "a")
    np.testing.assert_allclose(f([2.0], {"x": x, "g": g, "t": t}), 2 * seen @ x, atol=1e-12)


@pytest.mark.parametrize("name", ["conditional_logit_modechoice", "within_grunfeld"])
def test_reference(reference, name):
    assert_reference(next(c for c in reference("grouped_fits.json") if c["name"] == name))


def test_cox_with_strata_and_ties_is_breslows():
    theirs = sm.PHReg(T, X, C, strata=S, ties="breslow").fit()
    fit = COX.fit({**DATA, "x": X + 1e4, "s": np.array(["a", "b", "c"])[S]})  # not centred
    close(fit.x, theirs.params, 1e-6)
    close(fit.stderr["w"], theirs.bse, 1e-6)


def test_risk_sets_far_apart_keep_their_digits():
    w, at_risk = np.array([900.0, -700.0]), SAME_S & UP_TO.T
    scores = np.where(at_risk, X @ w, -np.inf)
    shares = np.exp(scores - logsumexp(scores, axis=1, keepdims=True))
    value, gradient = COX.bind(DATA).value_and_gradient(w)
    close(value, C @ (logsumexp(scores, axis=1) - X @ w), 1e-13)
    close(gradient, C @ (shares @ X - X), 1e-12)


def test_a_share_of_exponentials_keeps_its_logarithm():
    loss = sg.Likelihood("p = exp(b*y)/sum(exp(b*y), by=g); c*log(p)", "b", reduction="sum")
    totals = logsumexp(np.where(SAME_G, 2000 * Y, -np.inf), axis=1)
    close(loss.bind(DATA)([2000.0]), C @ (totals - 2000 * Y), 1e-13)


def test_exports_sort_their_keys():
    data, at = {name: DATA[name] for name in "cstx"} | {"s": S * -2.5}, np.array([0.3, -0.2])
    bound = COX.bind(data)
    expected = dict(zip(("value", "gradient"), bound.value_and_gradient(at), strict=True))
    exported.assert_agree(bound, {"w": at}, data, expected, ("c", "numba"))


def dummies(*groups):
    return np.hstack([X, *(np.eye(each.max() + 1)[each] for each in groups)])


def test_group_means_count_as_parameters():
    fit, theirs = WITHIN.fit(DATA), sm.OLS(Y, dummies(G)).fit()
    close(fit.stderr["w"], theirs.bse[:2])
    assert fit.statistics["dof"] == theirs.df_resid
    close(fit.statistics["aic"], theirs.aic + 2)  # R counts the noise too


def test_two_way_means_share_a_parameter_and_a_mean_that_is_a_term_is_none():
    firm = np.arange(len(Y)) // 3
    two_way = "r = y - dot(w, x); r - mean(r, by=g) - mean(r, by=s) + mean(r, by=all)"
    fit = sg.LeastSquares(two_way, "w").fit({**DATA, "g": firm})
    close(fit.stderr["w"], sm.OLS(Y, dummies(firm, S)[:, :-1]).fit().bse[:2])
    fit = sg.LeastSquares("y - a*z - b*mean(z, by=g)", "a b").fit(DATA)
    assert fit.statistics["dof"] == len(Y) - 2


def test_the_sandwich_takes_whole_groups():
    fit, same = WITHIN.fit(PANEL), PANEL["g"] == PANEL["g"][:, None]
    centre = np.eye(len(Y)) - same / same.sum(axis=1)
    scores = jacobian(lambda w: same[:9] @ (centre @ (Y - X @ w)) ** 2, fit.x)
    bread = np.linalg.inv(2 * X.T @ centre @ X)
    close(fit.covariance("sandwich"), bread @ scores.T @ scores @ bread, 1e-7)


def test_validation_and_the_bootstrap_take_whole_groups():
    groups = [{name: PANEL[name][k::9] for name in "xyg"} for k in range(9)]
    fit = WITHIN.fit(PANEL, validation=0.1)
    losses = [WITHIN.bind(group)(fit.x) for group in groups]
    assert np.isclose(losses, fit.validation_loss).sum() == 1
    # Of two groups, a sample has one or the other or both.
    two = {name: PANEL[name][PANEL["g"] < 2] for name in "xyg"}
    found = np.array([WITHIN.fit(each).x for each in (*groups[:2], two)])
    ends = WITHIN.fit(two).confidence_intervals(method="bootstrap", samples=60)["w"]
    close(np.sort(np.ravel(ends)), np.sort([*found.min(axis=0), *found.max(axis=0)]), 1e-6)


def test_many_fits_and_dropped_rows_are_numbered_by_themselves():
    x = np.where(np.arange(len(Y))[:, None] % 11 == 5, np.nan, X)
    data = {**DATA, "x": x, "c": 1, "s": 0}
    fits = COX.fit_many(data, by=S, missing="drop")
    for s in range(3):
        rows = (s == S) & ~np.isnan(x[:, 0])
        close(fits.x[s], sm.PHReg(T[rows], X[rows]).fit().params, 1e-6)


def test_a_large_fit_goes_by_parts_of_whole_groups():
    data = columns(60_000) | {"g": np.random.default_rng(1).integers(9000, size=60_000)}
    table = pd.DataFrame(np.column_stack([data["x"], data["y"]]))
    centred = (table - table.groupby(data["g"]).transform("mean")).to_numpy()
    close(WITHIN.fit(data).x, np.linalg.lstsq(centred[:, :2], centred[:, 2])[0])


def test_keys_may_be_dates_and_long_identifiers():
    days = pd.Series(pd.to_datetime(["2024-03-01", "2024-01-01", "2024-02-01"]))
    data = {"x": [1.0, 2, 4], "t": days, "g": 2**60 + np.array([0, 0, 1])}
    close(sg.compile("cumsum(a*x, order=t, by=g)", "a")([1.0], data), [3, 2, 4])


@pytest.mark.parametrize(
    ("formula", "words"),
    [
        ("cumsum(b*y)", "the order of the rows"),
        ("b*count(y)", "count takes no operand"),
        ("sum(b*y, by=[x])", "one value for each row"),
        ("sum(b*y, order=t)", "takes no order="),
        ("sum(b*y, by=v)", "'v' is NaN or missing in row 0"),
    ],
)
def test_refusals(formula, words):
    with pytest.raises(sg.SymgdError, match=words):
        sg.Loss(f"x[2]; {formula}", "b").bind({**DATA, "v": Y * np.nan})
