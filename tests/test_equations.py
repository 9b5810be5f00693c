"""Differential equations, against closed forms and SciPy."""

import json
import os
from pathlib import Path

import exported
import mpmath
import numpy as np
import pytest
import sympy as sp
from mpmath import exp
from scipy import integrate, linalg

import symgd as sg
from symgd.compiler.differentiate.terms import Calculus
from symgd.compiler.graph.evaluate import Interpreter
from symgd.compiler.loops.equations import tableaux

REFERENCE = Path(os.environ.get("SYMGD_REFERENCE_DATA", "absent")) / "dynamic_fits.json"
CASES = json.loads(REFERENCE.read_text()) if REFERENCE.exists() else []
DECAY = "dC/dt = -k*C; C(0) = dose; "


def assert_derivatives(text, point, exact, data=None):
    """The value, gradient and Hessian of a loss, from one kernel, against a function in mpmath."""
    names, at = exact.__code__.co_varnames[: len(point)], np.array(point, float)
    bound = sg.Loss(text, names, reduction="sum").bind(data or {})
    found, units = bound._prepare(at, None)[0].run("hessian", at), np.eye(len(at), dtype=int)
    orders = [0 * units[0], *units, *(a + b for a in units for b in units)]
    with mpmath.workdps(30):
        wanted = np.array([mpmath.diff(exact, point, order.tolist()) for order in orders], float)
    for ours, theirs in zip(*(np.split(x, [1, 1 + len(at)]) for x in (found, wanted)), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-7, atol=1e-8 * abs(wanted).max())


def bateman(since, ka, k):
    return ka * (exp(-k * since) - exp(-ka * since)) / (ka - k) if since > 0 else 0


@pytest.mark.parametrize(
    "case", [c for c in CASES if c["family"] == "ode"], ids=lambda c: c["name"]
)
def test_reference_fits_are_right_from_their_starts(case):
    names = {"np": np}
    exec(case["prepare"], names)
    data = {name: names[key] for name, key in case["data"].items()}
    loss = sg.LeastSquares(case["formula"], case["params"], reduction="sum")
    bounds = {name: tuple(pair) for name, pair in case.get("bounds", {}).items()}
    fit = loss.fit(data, case["start"], bounds=bounds)
    assert fit.converged
    assert fit.loss == pytest.approx(case["total"], rel=1e-6)
    assert abs((fit.x - case["x"]) / case["stderr"]).max() < 1e-3
    np.testing.assert_allclose(np.hstack(list(fit.stderr.values())), case["stderr"], 1e-3)


def test_doses_at_fitted_times_and_a_fitted_start():
    """Two doses come at once, the times are in no order, and the lists are not declared."""
    data = {"time": [9, 0.5, 2.5, 4.5, 30], "when": [1.0, 4, 4, 8], "amounts": [5, 2, 1, 3]}

    def exact(ka, k, lag, start, share):
        later = zip(data["when"], data["amounts"], strict=True)
        doses = [(start, 2), *((when + lag, share * amount) for when, amount in later)]
        return sum(sum(a * bateman(t - w, ka, k) for w, a in doses) ** 2 for t in data["time"])

    text = """dG/dt = -ka*G; dA/dt = ka*G - k*A; G(start) = 2; A(start) = 0
              G(when + lag) += share*amounts; A(time)**2"""
    assert_derivatives(text, [1.5, 0.2, 0.3, 0.1, 0.8], exact, data)


def test_an_observation_comes_before_a_jump_and_each_row_may_have_its_own():
    loss = sg.Loss("dy/dt = 0; y(0) = 1; y(when) += a*y; y(2) -= 1; y(s)*w", "a", reduction="sum")
    when = [[0, 1], [0, 1], [0, 1], [0, 1], [1, 1], [1, 1]]
    data = {"when": when, "s": [0, 1, 2, 3, 1, 1.5], "w": 100.0 ** np.arange(6)}
    assert loss.bind(data)([1.0]) == np.dot([1, 2, 4, 3, 1, 4], data["w"])


SWITCHES = {
    "a threshold of the state": (
        "dy/dt = a*y if y < c else b; y(0) = 1; y(end)",
        [0.5, 0.3, 2, 3],
        lambda a, b, c, end: c + b * (end - mpmath.log(c) / a),
    ),
    "periodic infusions": (
        "dC/dt = (1 if t % P < D else 0) - k*C; C(0) = 0; C(100)",
        [0.1, 12, 0.5],
        lambda k, P, D: sum(exp(-k * (100 - n * P)) for n in range(9)) * mpmath.expm1(k * D) / k,
    ),
    "a wave, while the state rests": (
        "dy/dt = 1 if sin(w*t) > c else 0; y(0) = 0; y(600)",
        [1, 0.9],
        lambda w, c: 96 * (mpmath.pi - 2 * mpmath.asin(c)) / w,
    ),
    "kinks and a step": (
        "dy/dt = b*max(t - a, 0) + abs(t - 2*a) + Heaviside(t - b); y(0) = 0; y(5)",
        [1, 0.7],
        lambda a, b: b * (5 - a) ** 2 / 2 + 2 * a**2 + (5 - 2 * a) ** 2 / 2 + 5 - b,
    ),
    "a shifted table": (
        "dy/dt = -a*interp(t - lag, [0, 1, 4], [1, 3, 3])*y; y(0) = 1; y(3.5)",
        [0.3, 0.4],
        lambda a, lag: exp(-a * (lag + 2 + 3 * (2.5 - lag))),
    ),
}
SIZES = {
    "a tiny state that decays": (
        "dy/dt = -k*y; y(0) = 1e-20*a; log(y(30))",
        [1.5, 2],
        lambda k, a: mpmath.log(1e-20 * a) - 30 * k,
    ),
    "a late and narrow pulse": (
        "dy/dt = exp(-((t - m)/s)**2); y(0) = 1; y(100)",
        [50, 0.7],
        lambda m, s: 1 + s * mpmath.sqrt(mpmath.pi),
    ),
    "a long chain from rest": (
        """dx/dt = [k*((x[i - 1] if i > 0 else 0) - x[i]) for i in range(20)]
           x(0) = [a if i == 0 else 0 for i in range(20)]; x(15)[19]""",
        [1.2, 2],
        lambda k, a: a * (15 * k) ** 19 * exp(-15 * k) / mpmath.factorial(19),
    ),
    "a power of a state that rises from rest": (
        """dx/dt = 0; dy/dt = x; dz/dt = y; dw/dt = z; dv/dt = w**n
           x(0) = 0; y(0) = 0; z(0) = 0; w(0) = 0; v(0) = 1; x(lag) += 6; v(2)""",
        [0.7, 0.5],
        lambda n, lag: 1 + (2 - lag) ** (3 * n + 1) / (3 * n + 1),
    ),
    "stiff, with a sensitivity that is zero": (
        """dy/dt = -1e6*rate*(y - sin(w*t)) + w*cos(w*t); y(0) = 1
           sum(y([0.3 + 0.7*i for i in range(25)])**2)""",
        [1, 1.3],
        lambda rate, w: sum(mpmath.sin(w * (0.3 + 0.7 * i)) ** 2 for i in range(25)),
    ),
    "steps, and times that move": (
        """dy/dx = -loss; loss = k*y**2; y(0) = 1; ratio = y/y(0)
           lagged(s) = y(s - lag) if lag < s else 0; lagged(1) + lagged(0.1) + loss(2)*ratio(3)""",
        [1, 0.5],
        lambda k, lag: 1 / (1 + k * (1 - lag)) + k / (1 + 2 * k) ** 2 / (1 + 3 * k),
    ),
}


@pytest.mark.parametrize("name", [*SWITCHES, *SIZES])
def test_closed_forms(name):
    assert_derivatives(*(SWITCHES | SIZES)[name])


def test_third_derivatives_through_a_switch():
    formula = sg.compile("dC/dt = (1 if t < D else 0) - C*D; C(0) = 0; C(3)", "D").statement.lower()
    node = formula.roots[0]
    for _ in range(3):
        node = sum(term.value for term in Calculus(formula.params).gradient(node))
    exact = mpmath.diff(lambda D: mpmath.expm1(D * D) * exp(-3 * D) / D, 0.8, 3)
    assert Interpreter({"D": 0.8})(node) == pytest.approx(float(exact), rel=1e-7)


def test_a_vector_state_with_a_fitted_matrix():
    size, rng = 10, np.random.default_rng(0)
    matrix, first = rng.normal(size=(size, size)) / 3, rng.normal(size=size)
    f = sg.compile("dx/dt = A @ x; x(0) = x0; sum(x(2))", "A[n, n] x0[n]")
    value, gradient = f.value_and_gradient({"A": matrix, "x0": first})
    flow, slope = linalg.expm_frechet(2 * matrix.T, np.outer(np.ones(size), first))
    wanted = [flow.sum(axis=1) @ first, *2 * slope.ravel(), *flow.sum(axis=1)]
    np.testing.assert_allclose([value, *gradient], wanted, atol=1e-7)


def test_an_array_in_the_equations_may_be_as_long_as_the_array_of_times():
    grid = {"s": [0, 1, 2]}
    area = sg.compile("dx/dt = interp(t, s, u); x(0) = 0; x(s + 1/2) - x(s)", "u")
    shares = [[3 / 8, 1 / 8, 0], [0, 3 / 8, 1 / 8], [0, 0, 1 / 2]]
    value, jacobian = area.value_and_jacobian([1, 3, 4], grid)
    np.testing.assert_allclose(value, np.dot(shares, [1, 3, 4]), rtol=1e-7)
    np.testing.assert_allclose(jacobian, shares, atol=1e-7)
    troughs = sg.compile("dx/dt = -k*x; x(0) = 0; x(s) += 1; x(s)", "k")
    np.testing.assert_allclose(troughs([np.log(2)], grid), [0, 1 / 2, 3 / 4], rtol=1e-7)


def test_too_many_sensitivities_are_refused():
    f = sg.compile("dx/dt = A @ x; x(0) = x0; sum(x(2))", "A[n, n] x0[n]")
    with pytest.raises(sg.SymgdError, match="states and their sensitivities; the limit"):
        f.gradient({"A": np.eye(200), "x0": np.ones(200)})


def test_a_relaxation_oscillator_and_times_beyond_the_kept_steps():
    f = sg.compile("dx/dt = v; dv/dt = mu*(1 - x**2)*v - x; x(0) = 2; v(0) = 0; x(s)", "mu")
    times = np.array([3000, 3, 1500, 10.0])
    np.testing.assert_allclose(f([0.0], {"s": times}), 2 * np.cos(times), atol=1e-5)

    def rates(t, y):
        return y[1], 1000 * (1 - y[0] ** 2) * y[1] - y[0]

    wanted = integrate.odeint(
        rates, [2, 0], [0, 900], rtol=1e-11, atol=1e-13, tfirst=True, mxstep=10**5
    )
    assert f([1000.0], {"s": np.array([900.0])})[0] == pytest.approx(wanted[1, 0], rel=1e-6)


@pytest.fixture(scope="module")
def subjects():
    rng = np.random.default_rng(1)
    group, time = np.tile(np.arange(4), 12), rng.uniform(0, 5, 48)
    data = {"g": group, "time": time, "dose": 1.0 + group}
    return data | {"y": data["dose"] * np.exp(-0.4 * time) + rng.normal(0, 0.05, 48)}


def test_fits_of_interleaved_subjects_match_the_closed_form(subjects):
    losses = [
        sg.LeastSquares(text, "k")
        for text in (DECAY + "y ~ C(time)", "C(u) = dose*exp(-k*u); y ~ C(time)")
    ]
    ours, theirs = (loss.fit(subjects, [1.0]) for loss in losses)
    assert ours.converged
    np.testing.assert_allclose([*ours.x, ours.stderr["k"]], [*theirs.x, theirs.stderr["k"]], 1e-6)
    half_life = ours.estimate("find_root(C(u) - dose/2, u, 0, 20)", {"dose": 3.0})
    assert half_life.value == pytest.approx(np.log(2) / ours.x[0], rel=1e-7)
    assert half_life.stderr == pytest.approx(theirs.estimate("log(2)/k").stderr, rel=1e-5)
    ours, theirs = (loss.fit_many(subjects, [1.0], by="g") for loss in losses)
    np.testing.assert_allclose(ours.x, theirs.x, rtol=1e-6)


def test_a_step_before_the_equations_can_be_predicted_at_a_time(subjects):
    text = "twice = 2*y; y = y + 0*g; out = k*C; dC/dt = -out; C(0) = dose; y - C(time)"
    fit = sg.LeastSquares(text, "k").fit(subjects)
    (k,) = fit.x
    assert fit.predict("twice", {"y": 1.0}) == 2  # a step without states sees no later step
    assert fit.predict("out(2)", {"dose": 3.0}) == pytest.approx(3 * k * np.exp(-2 * k))


def test_doses_in_the_rows_of_the_observations_are_warned_of():
    events = {"time": np.tile([1.0, 2], 4), "amount": np.tile([5.0, 0], 4), "y": np.ones(8)}
    with pytest.warns(UserWarning, match="The jump at time has no effect"):
        sg.LeastSquares("dC/dt = -k*C; C(0) = 1; C(time) += amount; y ~ C(time)", "k").bind(events)


def test_a_row_s_state_does_not_depend_on_the_other_rows():
    f, times = sg.compile(DECAY + "C(s)", "k"), np.array([3, 0.2, 7, 1.0])
    alone = [f([0.3], {"dose": 2, "s": times[k : k + 1]})[0] for k in range(len(times))]
    assert f([0.3], {"dose": 2, "s": times}).tolist() == alone


def test_a_state_carried_from_row_to_row():
    data = {"y": np.random.default_rng(2).normal(size=700), "gap": np.tile([0.3, 1], 350)}
    texts = "dC/dt = -k*C; C(0) = last; now = C(gap)", "now = last*exp(-k*gap)"
    losses = [sg.LeastSquares(f"last = prev(now + a*y, 1); {x}; y - now", "k a") for x in texts]
    with pytest.warns(UserWarning, match="Nearly every row"):
        ours, theirs = (loss.bind(data).gradient([0.5, 0.4]) for loss in losses)
    np.testing.assert_allclose(ours, theirs, rtol=1e-7)


def test_integrals_and_roots_inside_and_around_equations():
    text = """dy/dt = -integral(k*u*y, u, 0, t) - find_root(v**3 - k*y**3, v, 0, 10); y(0) = 1
              dz/dt = 2*k*t; z(0) = 0; y(1) + integral(z(u), u, 0, 3)"""
    value, (slope,) = sg.compile(text, "k").value_and_gradient([1.0])
    assert [value, slope] == pytest.approx([np.exp(-7 / 6) + 9, 9 - np.exp(-7 / 6) / 2], rel=1e-7)


def test_sympy_equations():
    (t, k, D, out), C = sp.symbols("t k D out"), sp.Function("C")
    rate = sp.Piecewise((1, t < D), (0, True)) - out
    steps = [sp.Eq(C(t).diff(t), rate), sp.Eq(C(0), 0), sp.Eq(out, k * C(t))]
    value, gradient = sg.compile(C(t), [k, D], where=steps).value_and_gradient([1, 1], {t: 2})
    exact = (sp.exp(k * D) - 1) * sp.exp(-2 * k) / k
    wanted = [float(each.subs({k: 1, D: 1})) for each in (exact, exact.diff(k), exact.diff(D))]
    assert [value, *gradient] == pytest.approx(wanted, rel=1e-7)


@pytest.mark.parametrize("language", ["c", "numba"])
def test_exports(language):
    """The fast absorption calls for the implicit method."""
    text = "dG/dt = 1 - 1e4*G; dA/dt = 1e4*G*(t < D) - A; G(0) = 0; A(0) = 0; A(1) += 1; A(s)"
    loss, times = sg.Loss(text, "D", reduction="sum"), np.array([2.0, 0.25, 1.5])
    source = loss.source(language, only=["gradient"])
    assert "dG/dt = " in source
    if language == "c":
        function = exported.c_library(source).f_gradient
        found = exported.call_c(function, (1,), np.array([0.5]), times, len(times))
    else:
        found = exported.python_module(source, jit=False).gradient(np.array([0.5]), times)
    assert found[0] == pytest.approx(np.exp(-1.5) + np.exp(-1), rel=1e-7)


def test_check_passes_a_right_gradient():
    assert sg.check("dy/dt = -k*y; y(0) = 1; y(2)", "k", gradient="-2*exp(-2*k)").ok


def test_a_failed_solve_is_an_infinite_loss_that_a_fit_steps_back_from():
    time = np.linspace(0.5, 3, 6)
    loss = sg.LeastSquares("dz/dt = -z; dy/dt = k*y**2; z(0) = 1; y(0) = 1; seen ~ y(time)", "k")
    data = {"time": time, "seen": 1 / (1 - 0.33 * time)}
    assert loss.bind(data).value_and_gradient([0.5])[0] == np.inf
    assert loss.fit(data, [0.0]).x[0] == pytest.approx(0.33, rel=1e-7)
    with pytest.raises(sg.SymgdError, match=r"at the time 2\.22222, where the state y is"):
        loss.fit(data, [0.45])


def test_a_state_that_is_trapped_on_a_switch_fails():
    with pytest.raises(sg.SymgdError, match=r"at the time 2, where the state y .* too often"):
        sg.compile("dy/dt = 0.5 - k if y > 0 else 1; y(0) = 1; y(5)", "k")([1.0])


def test_times_before_the_start_are_refused_by_row_unless_a_branch_avoids_them():
    data = {"s": [2.0, 0.5], "dose": 1}
    with pytest.raises(sg.SymgdError, match=r"is -0\.5 in row 1.* initial time 0"):
        sg.Loss(DECAY + "C(s - 1)", "k").bind(data)
    sg.Loss(DECAY + "C(s - 1) if s > 1 else k", "k").bind(data)


def test_a_solve_for_every_row_is_warned_of(subjects):
    with pytest.warns(UserWarning, match="Nearly every row .* read 'time'.* interp"):
        sg.LeastSquares("dC/dt = -k*time*C; C(0) = 1; y ~ C(time)", "k").bind(subjects)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("dy/dt = -k*y; y(2)", "no initial value of 'y'"),
        ("dy/dt = -k*y; y(0) = 1; y", "the state y needs a time"),
        ("dy/dt = -k*y(t - 1); y(0) = 1; y(2)", "Delays are not supported"),
        ("dy/dt = k; y(0) = 1; y(0) = 2; y(1)", r"A jump is y\(when\) \+= amount"),
        ("dy/dt = k; dz/dt = y; y(0) = 1; z(1) = 2; y(1)", "initial values at one time"),
        ("dy/dt = k; dz/dx = y; y(0) = 1; z(0) = 2; y(1)", "other equations are in t"),
        ("dy/dt = k; y(0) = 1; z(1) += 2; y(1)", "z is no state"),
        ("dy/dt = a; a = b; b = a*k; y(0) = 1; y(1)", "needs its own value"),
        ("dk/dt = -k; k(0) = 1; k(1)", "'k' is a state, so it cannot be a parameter"),
        ("dy/dt = [k, y]; y(0) = 1; y(1)", "more axes than the state y"),
        ("dy/dt = 1j*y; y(0) = 1; k*y(1)", "are real"),
        ("dy/dt = mean(y, by=g); y(0) = 1; y(k)", "cannot see other rows"),
        ("d2y/dt2 = -k*y; y(0) = 1; y(1)", "first-order equations"),
        ("y' = -k*y; y(0) = 1; y(1)", "a rate as dx/dt"),
        ("dy/dt = -y; y(0) = 1; y(k) += 2; integral(y(u), u, 0, 3)", "add a state"),
    ],
)
def test_refusals(text, words):
    with pytest.raises(sg.SymgdError, match=words):
        sg.compile(text, "k").gradient([1.0])


def test_what_has_no_loops_is_refused_and_reports_show_the_equations():
    with pytest.raises(sg.SymgdError, match="needs loops"):
        sg.compile(DECAY + "C(1)", "k").source("numpy")
    with pytest.raises(sg.SymgdError, match=r"use sg\.compile"):
        sg.gradient(DECAY + "C(1)", "k")
    assert "; C(0) = dose\n" in sg.compile(DECAY + "C(1)", "k").explain()


def test_scipy_s_coefficients_are_the_same_by_either_way(monkeypatch):
    alone = tableaux._scipy_coefficients()
    monkeypatch.setattr(tableaux.runpy, "run_path", lambda path: {})
    for ours, theirs in zip(alone, tableaux._scipy_coefficients(), strict=True):
        np.testing.assert_array_equal(ours, theirs)
