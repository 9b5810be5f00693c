"""Differential equations: a gradient against diffrax, a first fit, and the time to compile."""

import importlib.util
import os
import subprocess
import sys
from functools import partial

import numpy as np
from timing import afresh, best_times, race, row, shown

import symgd as sg

PREDATORS = """
dH/dt = (a - b*L)*H; dL/dt = (d*H - c)*L; H(0) = H0; L(0) = L0
[prey - H(year), predators - L(year)]
"""
COUNTS = """
import numpy as np
day = np.arange(1.0, 15)
sick = np.array([4, 9, 31, 88, 201, 305, 318, 262, 195, 138, 91, 66, 39, 30.0])
"""
FIRST_FITS = {
    "symgd": """
import symgd as sg
model = "dS/dt = -b*S*I/800; dI/dt = b*S*I/800 - g*I; S(0) = 799; I(0) = 1; sick ~ I(day)"
fit = sg.LeastSquares(model, "b g").fit({"day": day, "sick": sick}, [1, 0.3])
print(*fit.x, *fit.stderr.values())
""",
    "SciPy": """
from scipy.integrate import odeint
from scipy.optimize import curve_fit
def model(day, b, g):
    rates = lambda y, t: (-b * y[0] * y[1] / 800, b * y[0] * y[1] / 800 - g * y[1])
    return odeint(rates, [799, 1], [0, *day], rtol=1e-10)[1:, 1]
found, covariance = curve_fit(model, day, sick, [1, 0.3])
print(*found, *np.sqrt(np.diag(covariance)))
""",
}
FIRST_GRADIENT = """
import time, numpy as np, symgd as sg
times = np.linspace(0, {span}, {rows})
model = "dx/dt = v; dv/dt = -k*x; x(0) = 1; v(0) = 0; x(s)"
loss = sg.LeastSquares(model, "k").bind({{"s": times}})
def call():
    start = time.perf_counter()
    loss.gradient([1.0])
    return time.perf_counter() - start
print(call() - call())
"""


def lotka_volterra():
    """XLA reads its flags once, so the race runs in a process of its own."""
    if importlib.util.find_spec("diffrax"):
        from recurrences import WHOLE_LOOPS

        environment = os.environ | {"XLA_FLAGS": WHOLE_LOOPS}
        subprocess.run([sys.executable, __file__], env=environment, check=True)


def by_diffrax(years, at, seen, forward):
    """Its fastest solver here is Dopri8. It controls the error of the states alone."""
    import diffrax
    import jax.numpy as jnp
    from recurrences import jitted

    def rates(t, y, x):
        return jnp.stack([(x[0] - x[1] * y[1]) * y[0], (x[3] * y[0] - x[2]) * y[1]])

    def total(x, seen):
        solution = diffrax.diffeqsolve(
            *(diffrax.ODETerm(rates), diffrax.Dopri8(), 0.0, years[-1], 0.1, x[4:], x),
            saveat=diffrax.SaveAt(ts=years),
            stepsize_controller=diffrax.PIDController(1e-8, 1e-8),
            adjoint=diffrax.ForwardMode() if forward else diffrax.RecursiveCheckpointAdjoint(512),
            max_steps=512,
            throw=False,
        )
        return jnp.sum((solution.ys - seen) ** 2)

    return jitted(total, at, seen, forward)


def race_lotka_volterra():
    years, at = np.arange(21.0), np.array([0.55, 0.028, 0.8, 0.024, 33.0, 6.0])
    seen = np.random.default_rng(0).uniform(5, 70, (len(years), 2))
    data = {"year": years, "prey": seen[:, 0].copy(), "predators": seen[:, 1].copy()}
    bound = sg.LeastSquares(PREDATORS, "a b c d H0 L0", reduction="sum").bind(data)
    peers = {
        "diffrax": by_diffrax(years, at, seen, forward=False),
        "in forward mode": by_diffrax(years, at, seen, forward=True),
    }
    title = "Lotka–Volterra value and gradient, 6 parameters, 21 rows"
    race(title, partial(bound.value_and_gradient, at), peers, 1e-5)


def _printed(script):
    done = afresh(["-c", script])
    done.check_returncode()
    return np.array(done.stdout.split(), float)


def epidemic():
    runs = {name: partial(_printed, COUNTS + script) for name, script in FIRST_FITS.items()}
    np.testing.assert_allclose(*(run() for run in runs.values()), rtol=1e-3)
    times = best_times(runs, rounds=2)
    ratio = f"takes {times['symgd'] / times['SciPy']:.1f}× the script with `odeint` and `curve_fit`"
    row(
        "An epidemic's fit and errors, a whole process, empty cache",
        shown(times["symgd"]),
        ratio,
        "",
    )


def compile_time():
    small, large = (
        min(_printed(FIRST_GRADIENT.format(span=span, rows=rows))[0] for _ in range(2))
        for span, rows in ((1, 10), (1000, 100_000))
    )
    ratio = f"takes {large / small:.2f}× that for 10 rows and a thousandth of the time"
    row("Compiling the gradient of a solve, 100,000 rows and 160 cycles", shown(large), ratio, "")


if __name__ == "__main__":
    import jax

    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    race_lotka_volterra()
