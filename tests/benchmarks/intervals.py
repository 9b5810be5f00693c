"""Intervals from further fits: profiles and the bootstrap. Each contender has its fit already."""

import importlib.util

import numpy as np
from scipy import optimize
from timing import race

import symgd as sg

PEAK = sg.LeastSquares("y ~ b + a*exp(-((t - m)/w)**2/2)", "a m w b")
DECAY = sg.LeastSquares("y ~ a*exp(-k*t) + c", "a k c")
PEAK_START = {"a": 3.0, "m": 5.0, "w": 0.8, "b": 1.0}
NOISE = 0.5


def peak(t, a, m, w, b):
    return b + a * np.exp(-(((t - m) / w) ** 2) / 2)


def peak_slopes(t, a, m, w, b):
    z = (t - m) / w
    bell = np.exp(-z * z / 2)
    return np.array([bell, a * bell * z / w, a * bell * z * z / w, np.ones_like(t)])


def decay(t, a, k, c):
    return a * np.exp(-k * t) + c


def decay_slopes(t, a, k, c):
    fall = np.exp(-k * t)
    return np.array([fall, -a * t * fall, np.ones_like(t)]).T


def ends(fit, **how):
    """With the covariance computed anew, as the first call on a fit must."""
    fit.evidence.covariances.clear()
    return np.ravel(list(fit.confidence_intervals(**how).values()))


def conf_interval(t, y):
    import lmfit

    def residuals(p):
        return peak(t, *p.valuesdict().values()) - y

    minimiser = lmfit.Minimizer(residuals, lmfit.create_params(**PEAK_START))
    result = minimiser.leastsq()

    def intervals():
        found = lmfit.conf_interval(minimiser, result, sigmas=[0.95])
        return np.ravel([(each[0][1], each[-1][1]) for each in found.values()])

    return {"lmfit's `conf_interval`": intervals}


def minos(t, y):
    from iminuit import Minuit, cost

    def peer(**gradient):
        minuit = Minuit(cost.LeastSquares(t, y, NOISE, peak, **gradient), **PEAK_START)
        minuit.migrad()

        def intervals():
            found = minuit.minos(cl=0.95).merrors.values()
            return np.ravel([(each.min + each.lower, each.min + each.upper) for each in found])

        return intervals

    return {"MINOS": peer(), "MINOS with a gradient": peer(grad=peak_slopes)}


def profiles():
    for rows in (200, 5000):
        t = np.linspace(0, 10, rows)
        y = peak(t, **PEAK_START) + np.random.default_rng(0).normal(0, NOISE, rows)
        for module, peers, sigma, noise in (
            ("lmfit", conf_interval, None, "estimated"),
            ("iminuit", minos, NOISE, "known"),
        ):
            if importlib.util.find_spec(module):
                fit = PEAK.fit({"t": t, "y": y}, PEAK_START, sigma=sigma)
                title = f"Profile intervals of a peak, {rows:,} rows, noise {noise}"
                ours = lambda fit=fit: ends(fit, method="profile")  # noqa: E731
                race(title, ours, peers(t, y), 1e-3, rounds=3)


def bootstrap(rows=50, samples=2000):
    t = np.linspace(0, 5, rows)
    y = decay(t, 3, 0.8, 0.5) + np.random.default_rng(0).normal(0, 0.1, rows)
    fit = DECAY.fit({"t": t, "y": y}, [3, 1, 0])

    def loop(**jacobian):
        """It draws the same samples, and starts from the estimate too."""
        picks = np.random.default_rng(0).integers(rows, size=(samples, rows))
        draws = [optimize.curve_fit(decay, t[k], y[k], fit.x, **jacobian)[0] for k in picks]
        return np.sort(draws, axis=0)[[samples // 40 - 1, -samples // 40]].T.ravel()

    peers = {"a `curve_fit` loop": loop, "with a Jacobian": lambda: loop(jac=decay_slopes)}
    title = f"{samples:,} bootstrap fits of {rows} rows"
    race(title, lambda: ends(fit, method="bootstrap"), peers, 1e-4, rounds=3)
