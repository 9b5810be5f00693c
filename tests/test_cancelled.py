"""A column that cancels out of the loss, against the fit of the same data without it."""

import numpy as np
import pytest
from agreement import close

import symgd as sg

MODELS = {
    "cox": sg.Likelihood("s = dot(w, x); e*(s - log(cumsum(exp(s), order=-t, by=g)))", "w"),
    "choice": sg.Likelihood("s = dot(w, x); c*(s - logsumexp(s, by=g))", "w"),
    "wide": sg.Likelihood("s = Z@w; s[pick] - logsumexp(s)", "w"),
    "within": sg.LeastSquares("r = y - dot(w, x); r - mean(r, by=g)", "w"),
    "counts": sg.Likelihood("m = exp(dot(w, x)); k*log(m/sum(m, by=g))", "w"),
}
GROUPS, SIZE = 60, 5
G = np.repeat(np.arange(GROUPS), SIZE)
CONSTANT = {
    "intercept": lambda rng: np.ones(len(G)),
    "dummy": lambda rng: rng.integers(2, size=GROUPS)[G],
    "income": lambda rng: rng.normal(5e4, 1e4, GROUPS)[G],
    "unix time": lambda rng: rng.normal(1.7e9, 1e7, GROUPS)[G],
}


def panel(model, seed, column=None):
    """Two columns that matter, and a third if there is a function to draw it."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(len(G), 2))
    s = x @ [0.5, -0.7]
    pick = (s + rng.gumbel(size=len(G))).reshape(GROUPS, SIZE).argmax(axis=1)
    data = {"g": G, "c": np.arange(len(G)) % SIZE == pick[G], "e": rng.random(len(G)) < 0.7}
    data |= {"t": rng.exponential(np.exp(-s)), "y": rng.normal(s), "k": rng.poisson(np.exp(s + 1))}
    x = np.column_stack([x, column(rng)]) if column else x
    return {"Z": x.reshape(GROUPS, SIZE, -1), "pick": pick} if model == "wide" else data | {"x": x}


@pytest.mark.parametrize("column", CONSTANT)
@pytest.mark.parametrize("model", MODELS)
def test_the_other_estimates_are_those_without_it(model, column):
    for seed in range(8):
        fit = MODELS[model].fit(panel(model, seed, CONSTANT[column]))
        without = MODELS[model].fit(panel(model, seed))
        assert "'w[2]': not identifiable" in fit.message and "fixed={'w[2]': 0}" in fit.message
        close(fit.x, [*without.x, 0], 1e-7)
        close(fit.stderr["w"][:2], without.stderr["w"], 1e-7)
        close(fit.statistics["aic"], without.statistics["aic"])
        assert np.isnan(fit.stderr["w"][2])


@pytest.mark.parametrize("unit", [1e-18, 1e-9, 1e9])
@pytest.mark.parametrize("model", MODELS)
def test_a_column_in_other_units_is_not_mistaken(model, unit):
    plain = MODELS[model].fit(panel(model, 0, lambda rng: rng.normal(size=len(G))))
    data = panel(model, 0, lambda rng: unit * rng.normal(size=len(G)))
    for start in (None, plain.x / [1, 1, unit]):
        fit = MODELS[model].fit(data, start)
        close(fit.x * [1, 1, unit], plain.x, 1e-6)
        close(fit.stderr["w"] * [1, 1, unit], plain.stderr["w"], 1e-6)


@pytest.mark.parametrize("method", ["wald", "profile", "bootstrap"])
def test_it_has_no_interval_and_changes_no_other(method):
    fit = MODELS["choice"].fit(panel("choice", 0, CONSTANT["income"]))
    without = MODELS["choice"].fit(panel("choice", 0))
    ends, expected = (np.array(f.confidence_intervals(method=method)["w"]) for f in (fit, without))
    close(ends[:, :2], expected, 1e-6)
    assert np.isnan(ends[:, 2]).all()


def test_a_saved_fit_still_has_no_error_for_it(tmp_path):
    MODELS["cox"].fit(panel("cox", 0, CONSTANT["dummy"])).save(tmp_path / "fit.json")
    loaded = sg.load(tmp_path / "fit.json")
    assert np.isnan(loaded.estimate("exp(w[2])").stderr) and loaded.estimate("w[0]").stderr > 0


def test_a_penalty_gives_it_a_value():
    ridge = sg.Likelihood("s = dot(w, x); c*(s - logsumexp(s, by=g))", "w", penalty="dot(w, w)/100")
    close(ridge.fit(panel("choice", 0, CONSTANT["dummy"]), [0, 0, 5]).x[2], 0, 1e-9)


@pytest.mark.filterwarnings("ignore::symgd.ConvergenceWarning")
def test_many_fits_call_none_with_it_a_minimum():
    data = panel("counts", 0, CONSTANT["income"]) | {"site": G % 6}
    fits = MODELS["counts"].fit_many(data, by="site")
    without = MODELS["counts"].fit_many(panel("counts", 0) | {"site": G % 6}, by="site")
    assert set(fits.status) == {"degenerate"}
    close(fits.x[:, :2], without.x, 1e-7)
    data["x"][G % 6 == 0, 2] = np.random.default_rng(1).normal(size=len(G) // 6)
    statuses = MODELS["counts"].fit_many(data, by="site").status
    assert statuses[0] == "converged" and "converged" not in statuses[1:]
