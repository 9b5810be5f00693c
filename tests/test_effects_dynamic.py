"""Random effects inside recurrences, sums across rows and differential equations."""

import laplace_oracle as oracle
import numpy as np
import pytest
from laplace_oracle import assert_is_fit_of, normal_loss

import symgd as sg

RNG = np.random.default_rng(0)
G = np.tile(np.arange(8), 6)  # the groups interleave


def test_a_population_model_with_a_differential_equation():
    """An oral dose, with correlated random rates of absorption and of elimination."""
    day = np.repeat([0.25, 0.5, 1, 2, 4, 8], 8)

    def level(logs):
        ka, ke = np.exp(logs)
        return 10 * ka / (ka - ke) * (np.exp(-ke * day) - np.exp(-ka * day))

    logs = RNG.multivariate_normal([0.7, -1.2], [[0.16, 0.04], [0.04, 0.09]], 8).T
    y = level(logs[:, G]) + 0.2 * RNG.normal(size=48)
    fit = sg.Likelihood(
        """
        [a[id], e[id]] ~ normal([ma, me], [[s**2, rho*s*r], [rho*s*r, r**2]])
        dA/dt = -exp(a[id])*A; A(0) = 10
        dC/dt = exp(a[id])*A - exp(e[id])*C; C(0) = 0
        y ~ normal(C(day), sigma)
        """,
        "ma me s r rho sigma",
        reduction="sum",
    ).fit({"id": G, "day": day, "y": y}, {"ma": 1, "me": -1, "s": 0.3, "r": 0.3, "sigma": 0.3})

    def expected(x):
        s, r, rho, sigma = x[2:]

        def losses(u):
            return ((y - level(u[:, G])) / sigma).reshape(6, 8) ** 2 / 2 + np.log(sigma)

        covariance = np.array([[s * s, rho * s * r], [rho * s * r, r * r]])
        total = oracle.laplace_by_group(lambda u: losses(u).sum(axis=0), x[:2], covariance, logs)
        return total + 24 * np.log(2 * np.pi)

    assert_is_fit_of(fit, expected, 1e-6)
    new = {"id": 99, "day": day}
    np.testing.assert_allclose(fit.predict("C(day)", new), level(fit.x[:2]), rtol=1e-6)


def test_an_effect_inside_a_recurrence():
    """Each group's rate of decay is random, and its state is a filter of its inputs."""
    x, logits = RNG.normal(size=(6, 8)), RNG.normal(size=(1, 8))

    def states(u):
        rows = [np.zeros(8)]
        for inputs in x:
            rows.append(rows[-1] / (1 + np.exp(-u[0])) + inputs)
        return np.array(rows[1:])

    y = states(logits) + 0.1 * RNG.normal(size=(6, 8))
    fit = sg.Likelihood(
        "u[g] ~ normal(m, tau); h = sigmoid(u[g])*prev(h, 0, by=g) + x; y ~ normal(h, sigma)",
        "m tau sigma",
        reduction="sum",
    ).fit({"g": G, "x": x.ravel(), "y": y.ravel()})

    def expected(p):
        def losses(u):
            return (((y - states(u)) / p[2]) ** 2 / 2 + np.log(p[2] * np.sqrt(2 * np.pi))).sum(0)

        return oracle.laplace_by_group(losses, p[:1], np.array([[p[1] ** 2]]), logits)

    assert_is_fit_of(fit, expected)
    rows = {"g": G, "x": x.ravel()}
    unfolded = "p = sigmoid(u[g]); p**2*x0 + p*x1 + x2"
    third = fit.estimate(unfolded, {"g": G[:8], "x0": x[0], "x1": x[1], "x2": x[2]})
    np.testing.assert_allclose(np.array(fit.estimate("h", rows))[:, 16:24], third)
    with pytest.raises(sg.SymgdError, match="must not see each other"):
        fit.confidence_intervals(method="bootstrap")


def test_an_effect_for_each_step_of_a_recurrence():
    """An autoregression that is seen through noise has a normal marginal distribution."""
    lags = np.subtract.outer(np.arange(48) // 8, np.arange(48) // 8)

    def covariance(phi, tau, sigma):
        response = np.equal.outer(G, G) * (lags >= 0) * phi ** abs(lags)
        return tau**2 * response @ response.T + sigma**2 * np.eye(48)

    y = np.random.default_rng(1).multivariate_normal(np.ones(48), covariance(0.8, 1, 0.7))
    fit = sg.Likelihood(
        "u[g, t] ~ normal(0, tau); h = phi*prev(h, 0, by=g) + u[g, t]; y ~ normal(m + h, sigma)",
        "m phi tau sigma",
        reduction="sum",
    ).fit({"g": G, "t": np.arange(48) // 8, "y": y}, {"phi": 0.5})
    assert_is_fit_of(fit, lambda p: normal_loss(y - p[0], covariance(*p[1:])))
    with pytest.raises(sg.SymgdError, match="cannot follow the errors"):
        fit.estimate("h", {"g": G, "t": np.arange(48) // 8})


def test_a_frailty_in_a_cox_model():
    rng, g = np.random.default_rng(2), np.arange(60) % 6
    x, event = rng.normal(size=60), rng.random(60) < 0.8
    time = np.ceil(9 * rng.exponential(np.exp(-x / 2 - rng.normal(size=6)[g])))
    cox = sg.Likelihood(
        "u[g] ~ normal(0, tau); s = b*x + u[g]; event*(s - log(cumsum(exp(s), order=-time)))",
        "b tau",
        reduction="sum",
    )
    data, design = {"g": g, "x": x, "event": event, "time": time}, np.eye(6)[g]

    def expected(p):
        u = np.zeros(6)
        for _ in range(12):
            s = p[0] * x + u[g]
            risks = (time >= time[event, None]) * np.exp(s)
            shares = risks @ design / risks.sum(axis=1, keepdims=True)
            hessian = np.diag(shares.sum(axis=0) + p[1] ** -2) - shares.T @ shares
            u -= np.linalg.solve(hessian, (shares - design[event]).sum(axis=0) + u / p[1] ** 2)
        loss = (np.log(risks.sum(axis=1)) - s[event]).sum() + u @ u / p[1] ** 2 / 2
        return loss + np.linalg.slogdet(hessian * p[1] ** 2)[1] / 2

    assert_is_fit_of(fit := cox.fit(data), expected)
    bound = cox.bind(data)
    np.testing.assert_allclose(bound.hvp(fit.x, [1, 2]), bound.hessian(fit.x) @ [1, 2])
    with pytest.raises(sg.SymgdError, match="600 random effects reach each other"):
        cox.fit({name: np.tile(value, 10) for name, value in data.items()} | {"g": range(600)})
