"""Start-up, memory, growth, and a cluster."""

import os
import subprocess
import sys
import tempfile
from functools import partial

import dask
import dask.array as da
import numpy as np
from distributed import Client, LocalCluster, wait
from timing import best_times, row, seconds, shown
from workloads import ENTROPY, LOGISTIC, classes

import symgd as sg

DATA = """
import numpy as np
rng = np.random.default_rng(0)
x = rng.standard_normal(({rows}, {columns}))
y = (x[:, 0] + rng.logistic(size=len(x)) > 0).astype(float)
"""
DESCENT = 'sg.Loss(formula, "w").fit({"x": x, "y": y}, method=sg.GD(lr=0.1), max_iter=100, tol=0)'
SCRIPTS = {
    "text": f'import symgd as sg\nformula = "{ENTROPY}"\n{DESCENT}',
    "SymPy": f"""
import sympy as sp, symgd as sg
p, t = sg.sigmoid(sg.dot(sg.vector("w"), sg.vector("x"))), sp.Symbol("y")
formula = -t*sp.log(p) - (1 - t)*sp.log(1 - p)
{DESCENT}""",
    "JAX": """
import jax, jax.numpy as jnp
jax.config.update("jax_enable_x64", True)
slope = jax.grad(lambda w: jnp.mean(jnp.logaddexp(0, x @ w) - y * (x @ w)))
descend = jax.jit(lambda w: jax.lax.fori_loop(0, 100, lambda _, w: w - 0.1 * slope(w), w))
descend(np.zeros(3)).block_until_ready()
""",
}
DECAY = """
t = np.linspace(0, 5, 50)
y = 3 * np.exp(-0.8 * t) + rng.normal(0, 0.05, 50)
"""
FIRST_FITS = {
    "symgd": """
import symgd as sg
print(sg.LeastSquares("y - a*exp(-k*t)", "a k").fit({"t": t, "y": y}, {"a": 1, "k": 0.1}).summary())
""",
    "curve_fit": """
from scipy.optimize import curve_fit
found, covariance = curve_fit(lambda t, a, k: a * np.exp(-k * t), t, y, [1, 0.1])
print(found, np.sqrt(np.diag(covariance)))
""",
}
MEMORY = f"""
import symgd as sg
def peak():
    return int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
loss = sg.Loss("{ENTROPY}", "w")
loss.fit({{"x": x[:70_000], "y": y[:70_000]}}).stderr
open("/proc/self/clear_refs", "w").write("5")
before = peak()
loss.fit({{"x": x, "y": y}}).stderr
print((peak() - before) * 1024 / (x.nbytes + y.nbytes))
"""


def python(script, rows=300, columns=3, **settings):
    command = [sys.executable, "-c", DATA.format(rows=rows, columns=columns) + script]
    return subprocess.run(
        command, env=os.environ | settings, check=True, capture_output=True
    ).stdout


def first_fit():
    def from_nothing(script):
        with tempfile.TemporaryDirectory() as empty:
            python(DECAY + script, SYMGD_CACHE_DIR=empty)

    times = best_times({name: partial(from_nothing, text) for name, text in FIRST_FITS.items()})
    ratio = f"takes {times['symgd'] / times['curve_fit']:.2f}× the script with `curve_fit`"
    row("The README's fit, a whole process, empty cache", shown(times["symgd"]), ratio, "")


def start_up():
    with tempfile.TemporaryDirectory() as empty:
        cold = seconds(lambda: python(SCRIPTS["text"], SYMGD_CACHE_DIR=empty))
        times = best_times(
            {n: lambda s=s: python(s, SYMGD_CACHE_DIR=empty) for n, s in SCRIPTS.items()}
        )
    for name in ("text", "SymPy"):
        first = shown(cold) if name == "text" else ""
        row(
            f"A whole script, from {name}, warm cache",
            shown(times[name]),
            f"JAX {times['JAX'] / times[name]:.1f}×",
            first,
        )
    data, _ = classes(300, 3)
    LOGISTIC.fit(data)
    first = seconds(lambda: sg.Loss("log(cosh(y - tanh(b + dot(w, x))))", "w b").fit(data))
    row("A new formula's first fit, in a running process", shown(first), "", "")
    row("A fit of 300×3", shown(best_times({"": lambda: LOGISTIC.fit(data)})[""]), "", "")


def memory():
    share = float(python(MEMORY, 2 * 10**6, 20))
    row(
        "Extra memory of a fit with errors, 2,000,000×20",
        "",
        f"{share:.2%} of the data's size",
        "",
    )


def growth():
    shapes = {"base": (10**6, 20), "rows": (10**7, 20), "columns": (10**6, 200)}
    cases = {name: classes(*shape) for name, shape in shapes.items()}
    times = best_times(
        {name: partial(LOGISTIC.bind(data).gradient, w) for name, (data, w) in cases.items()}
    )
    for name in ("rows", "columns"):
        row(
            f"Logistic gradient, 10× the {name} of 1,000,000×20",
            shown(times[name]),
            f"takes {times[name] / times['base']:.1f}× as long",
            "",
        )


def cluster():
    x = da.random.default_rng(0).standard_normal((2 * 10**7, 20), chunks=(2_500_000, 20))
    y = (x[:, 0] + da.random.default_rng(1).logistic(size=len(x), chunks=2_500_000) > 0).astype(
        float
    )
    (local,) = dask.compute({"x": x, "y": y})
    settings = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": None,
    }
    with LocalCluster(**settings) as workers, Client(workers):
        (spread,) = dask.persist({"x": x, "y": y})
        wait(list(spread.values()))
        np.testing.assert_allclose(LOGISTIC.fit(spread).x, LOGISTIC.fit(local).x, atol=1e-7)
        times = best_times(
            {"cluster": lambda: LOGISTIC.fit(spread), "local": lambda: LOGISTIC.fit(local)}
        )
    row(
        "Logistic fit on two Dask workers, 20,000,000×20",
        shown(times["cluster"]),
        f"takes {times['cluster'] / times['local']:.2f}× the time in memory",
        "",
    )
