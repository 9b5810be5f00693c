"""The pictures hold the right numbers."""

import pickle

import matplotlib.pyplot as plt
import numpy as np
import pytest

import symgd as sg
from symgd import plot

T = np.linspace(0, 4, 30)
DATA = {"t": T, "y": 3 * np.exp(-T) + np.random.default_rng(0).normal(0, 0.05, 30)}
MODEL = "a*exp(-k*t)"
DECAY = sg.LeastSquares(f"y - {MODEL}", "a k")


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def fit():
    return DECAY.fit(DATA, {"a": 1, "k": 0.1})


def test_history_with_the_validation_curve():
    fit, ax = DECAY.fit(DATA, {"a": 1, "k": 0.1}, validation=0.3), plt.subplots()[1]
    assert fit.plot(ax) is ax
    assert ax.get_yscale() == "log"
    np.testing.assert_array_equal([line.get_ydata() for line in ax.lines], fit.history[:2])


def test_history_of_a_negative_loss():
    fit = sg.compile("cosh(x) - 5", "x").minimize([3.0])
    ax = plot.history(fit)
    assert (ax.get_yscale(), ax.get_ylabel()) == ("log", "loss above its least, -4")
    np.testing.assert_allclose(ax.lines[0].get_ydata()[:3], fit.history.loss[:3] + 4)


@pytest.mark.filterwarnings("error")
def test_history_with_nothing_above_zero():
    ax = plot.history(sg.compile("x**2", "x").minimize([0.0]))
    ax.figure.canvas.draw()
    assert ax.get_yscale() == "linear"


def test_curve(fit):
    top, bottom = plot.curve(fit, MODEL, "t", "y")
    (a, k), (grid, heights) = fit.x, top.lines[1].get_data()
    np.testing.assert_allclose(heights, a * np.exp(-k * grid))
    np.testing.assert_allclose(bottom.lines[0].get_ydata(), DATA["y"] - a * np.exp(-k * T))


def test_curve_of_a_model_in_more_columns(fit):
    top, _ = plot.curve(fit, "a*z", "t", "y", {**DATA, "z": T**2})
    assert top.lines[1].get_linestyle() == "None"
    np.testing.assert_allclose(top.lines[1].get_ydata(), fit.x[0] * T**2)


STATED = sg.LeastSquares(f"y ~ {MODEL}", "a k")
WELLS = {
    "t": np.tile(T, 2),
    "y": np.append(DATA["y"], 2 * DATA["y"]),
    "g": ["a"] * 30 + ["_$b"] * 30,
}


def assert_band(collection, grid, band):
    heights = collection.get_paths()[0].vertices[1 : 1 + len(grid), 1]
    np.testing.assert_allclose(heights, band.lower, rtol=1e-9)


def test_a_stated_model_draws_its_curve_with_bars_and_a_band():
    fit = STATED.fit(DATA, sigma=0.05 + T / 100)
    for top, bottom in (fit.plot(), plot.curve(fit, MODEL, "t", "y")):
        (a, k), (grid, heights), (bars, band) = fit.x, top.lines[1].get_data(), top.collections
        np.testing.assert_allclose(heights, a * np.exp(-k * grid))
        np.testing.assert_allclose(np.ptp(bars.get_segments(), axis=1)[:, 1], 0.1 + T / 50)
        assert_band(band, grid, fit.estimate(MODEL, {"t": grid}))
        np.testing.assert_allclose(bottom.lines[0].get_ydata(), DATA["y"] - a * np.exp(-k * T))
        assert (bottom.get_xlabel(), top.get_ylabel(), top.get_xscale()) == ("t", "y", "linear")
    ax = plt.subplots()[1]
    assert fit.plot(ax) is ax and ax.get_xlabel() == "t"


@pytest.mark.parametrize(
    "loss",
    [
        sg.LeastSquares(f"({MODEL} - y)/(1 + t)", "a k"),
        sg.Loss(f"abs(y - {MODEL})", "a k"),
        sg.Likelihood(f"y ~ normal({MODEL}, 0.05)", "a k"),
    ],
)
def test_the_model_is_found_in_the_loss(loss):
    fit = loss.fit(DATA, [3, 1])
    rows, line = fit.plot(kind="curve")[0].lines
    np.testing.assert_allclose(rows.get_data(), [T, DATA["y"]])
    np.testing.assert_allclose(line.get_ydata(), fit.x[0] * np.exp(-fit.x[1] * line.get_xdata()))


def test_each_group_has_a_curve():
    whole = sg.LeastSquares("y ~ a[g]*exp(-k*t)", "a k").fit(WELLS, {"a": 1})
    many = STATED.fit_many(WELLS, [1, 1], by="g")
    for result in (whole, many):
        top, _ = result.plot()
        top.figure.canvas.draw()
        assert [text.get_text() for text in top.get_legend().get_texts()] == ["g = _$b", "g = a"]
        np.testing.assert_allclose([n.get_ydata()[0] for n in top.lines[1::2]], result.params["a"])
    top, _ = many.plot(groups=["a"])
    grid = top.lines[1].get_xdata()
    assert_band(top.collections[0], grid, STATED.fit(DATA).estimate(MODEL, {"t": grid}))
    np.testing.assert_allclose(
        many.plot("residuals").lines[1].get_ydata(), STATED.fit(DATA).residuals(), atol=1e-8
    )


def test_a_recurrence_is_drawn_only_at_its_rows():
    fit = sg.LeastSquares("h = k*prev(h, a); y ~ h", "a k").fit(DATA, [3, 0.9])
    heights = fit.x[0] * fit.x[1] ** np.arange(1, 31)
    np.testing.assert_allclose(fit.plot()[0].lines[1].get_data(), [range(30), heights])
    np.testing.assert_allclose(
        plot.curve(fit, "h + 0*t", "t", "y")[0].lines[1].get_ydata(), heights
    )


def test_doses_are_drawn_on_a_logarithmic_axis():
    doses = np.append(0, np.geomspace(0.001, 10, 29))
    for t, scale in ((doses, "symlog"), (doses + 0.001, "log")):
        assert STATED.fit({"t": t, "y": 3 * np.exp(-t)}, [3, 1]).plot()[0].get_xscale() == scale


def test_a_model_of_several_columns_is_drawn_against_its_values():
    fit = sg.LeastSquares("y ~ a*t + b*z", "a b").fit({**DATA, "z": np.cos(T)})
    ax = fit.plot("residuals")
    assert ax.get_xlabel() == "fitted value"
    np.testing.assert_allclose(
        ax.lines[0].get_data(), [DATA["y"] - fit.residuals(), fit.residuals()]
    )


def test_residuals_with_no_response_are_drawn_by_row():
    fit = sg.LeastSquares("y*exp(k*t) - 3", "k").fit(DATA)
    np.testing.assert_allclose(
        fit.plot("residuals").lines[0].get_data(), [range(30), fit.residuals()]
    )


def test_profiles():
    fit = STATED.fit(DATA, sigma=0.05)
    _, ax = fit.plot("profile")
    rates, rises = ax.lines[0].get_data()
    shapes = np.exp(-np.outer(rates, T))
    squares = DATA["y"] @ DATA["y"] - (shapes @ DATA["y"]) ** 2 / (shapes**2).sum(axis=1)
    np.testing.assert_allclose(rises, squares / 0.05**2 - fit.statistics["chi2"], atol=1e-8)
    ends = [segment[0, 0] for segment in ax.collections[0].get_segments()]
    np.testing.assert_allclose(ends, fit.confidence_intervals(method="profile")["k"])


def test_a_loaded_fit_draws_its_correlations(fit):
    ax = pickle.loads(pickle.dumps(fit)).plot(kind="correlation")
    np.testing.assert_array_equal(ax.images[0].get_array(), fit.correlation())


def test_paths_over_two_parameters():
    bowl = sg.compile("x**2 + 5*y**2", "x y")
    ax = plot.paths(bowl, [[1, 1], {"x": -2, "y": 1}], method=sg.GD(lr=0.05), max_iter=3, tol=0)
    np.testing.assert_allclose(ax.lines[3].get_xydata(), [[-2 * 0.9**k, 0.5**k] for k in range(4)])
    (contours,) = ax.collections
    x, y = contours.get_paths()[5].vertices.T
    np.testing.assert_allclose(x**2 + 5 * y**2, contours.levels[5], rtol=0.01)


def test_paths_over_one_parameter():
    ax = plot.paths(sg.Loss("(y - m)**2", "m"), [-1, 4], DATA, limits=(-2, 5))
    m, heights = ax.lines[0].get_data()
    np.testing.assert_allclose(heights, (m - DATA["y"].mean()) ** 2 + DATA["y"].var())
    np.testing.assert_allclose(ax.lines[1].get_xydata()[-1], [DATA["y"].mean(), DATA["y"].var()])


def test_taylor():
    function, first, third, _ = plot.taylor(
        "c*log(x)", "x", 1, (1, 3), {"c": 2}, limits=(0.1, 3)
    ).lines
    h = function.get_xdata() - 1
    np.testing.assert_allclose(function.get_ydata(), 2 * np.log1p(h))
    np.testing.assert_allclose(first.get_ydata(), 2 * h)
    np.testing.assert_allclose(third.get_ydata(), 2 * (h - h**2 / 2 + h**3 / 3))


def test_names_are_not_mathtext(fit):
    name = r"$\no{$"
    pictures = [
        plot.taylor(f"sin(`{name}`)", name),
        plot.paths(sg.compile(f"`{name}`**2", [name]), [1.0]),
        plot.curve(fit, MODEL, name, name, {**DATA, name: T})[1],
    ]
    for ax in pictures:
        ax.figure.canvas.draw()
        assert ax.get_xlabel() == name


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda fit: plot.curve(fit, MODEL, "time", "y"), "no column 'time'"),
        (lambda fit: plot.curve(pickle.loads(pickle.dumps(fit)), MODEL, "t", "y"), "data="),
        (lambda fit: plot.curve(fit, MODEL, "t", "y", axes=plt.gca()), "must be two"),
        (lambda fit: fit.plot("curves"), "Did you mean 'curve'"),
        (lambda fit: pickle.loads(pickle.dumps(fit)).plot("curve"), "does not hold its data"),
        (lambda fit: sg.compile("x**2", "x").minimize([1.0]).plot("curve"), "one response"),
        (lambda fit: STATED.fit_many(WELLS, by="g").plot(groups="c"), "no group 'c'"),
        (lambda fit: pickle.loads(pickle.dumps(STATED.fit_many(WELLS, by="g"))).plot(), "no rows"),
        (lambda fit: plot.history(fit, "fit.png"), "matplotlib axes"),
        (lambda fit: plot.paths(sg.compile("dot(w, w)", "w"), [[1, 2, 3]]), "not 3"),
        (lambda fit: plot.paths(DECAY, [], DATA), "list of starts"),
        (lambda fit: plot.taylor("sqrt(x)", "x"), "order 1 is not finite"),
        (lambda fit: plot.taylor("sin(x)", "t"), "formula in 't'"),
        (lambda fit: plot.taylor("sin(x)", "x", orders=[-1]), "whole numbers"),
        (lambda fit: plot.taylor("sin(x)", "x", limits=(1, 1)), "low, high"),
    ],
)
def test_refusals(fit, call, words):
    with pytest.raises(sg.SymgdError, match=words):
        call(fit)


@pytest.mark.parametrize(
    ("model", "names"),
    [("z ~ a*exp(1j*k*t)", ["re(z)", "im(z)"]), ("[u, v] ~ [a*cos(k*t), a*sin(k*t)]", ["u", "v"])],
)
def test_each_response_has_a_curve(model, names):
    z = 2 * np.exp(1j * T)
    data = {"t": T, "z": z, "u": z.real, "v": z.imag}
    top, _ = sg.LeastSquares(model, "a k").fit(data, [1, 0.9], sigma=0.1).plot()
    assert [text.get_text() for text in top.get_legend().get_texts()] == names
    curves = [line.get_data() for line in top.lines if len(line.get_xdata()) > len(T)]
    for (t, heights), wave in zip(curves, (np.cos, np.sin), strict=True):
        np.testing.assert_allclose(heights, 2 * wave(t), atol=1e-7)
