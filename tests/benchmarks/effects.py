"""A Poisson model with a random effect: against glmmTMB, and at ten times the size."""

import shutil
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from timing import best_times, peak_bytes, row, seconds, shown

import symgd as sg

POISSON = "u[g] ~ normal(0, tau); y ~ poisson(exp(dot(w, x) + u[g]))"
GLMMTMB = """
if (!requireNamespace("glmmTMB", quietly = TRUE)) quit()
d <- read.csv(commandArgs(TRUE)[1])
d$g <- factor(d$g)
model <- y ~ x1 + x2 + x3 + x4 + (1 | g)
time <- system.time(fit <- glmmTMB::glmmTMB(model, d, poisson))[["elapsed"]]
spread <- attr(glmmTMB::VarCorr(fit)$cond$g, "stddev")
found <- c(time, glmmTMB::fixef(fit)$cond, spread, sqrt(diag(vcov(fit)$cond)))
cat(format(found, digits = 12))
"""


def counts(groups):
    rng, rows = np.random.default_rng(100), 20 * groups
    g, x = (
        rng.integers(0, groups, rows),
        np.column_stack([np.ones(rows), rng.normal(size=(rows, 4))]),
    )
    y = rng.poisson(np.exp(x @ [0.5, 0.3, -0.2, 0.1, 0] + 0.5 * rng.normal(size=groups)[g]))
    return {"x": x, "y": y.astype(float), "g": g}


def with_errors(data):
    fit = sg.Likelihood(POISSON, "w tau").fit(data)
    assert fit.converged
    return np.append(fit.x, fit.stderr["w"])


def in_r(data):
    """glmmTMB's own seconds, without R's start or the reading, and its answer; or nothing."""
    if not shutil.which("Rscript"):
        return []
    with tempfile.TemporaryDirectory() as folder:
        table, script = Path(folder, "counts.csv"), Path(folder, "fit.R")
        columns = np.column_stack([data["y"], data["g"], data["x"][:, 1:]])
        np.savetxt(table, columns, "%.17g", ",", header="y,g,x1,x2,x3,x4", comments="")
        script.write_text(GLMMTMB)
        done = subprocess.run(["Rscript", script, table], capture_output=True, check=True)
    return list(map(float, done.stdout.split()))


def mixed_model():
    data = counts(5000)
    ours, peer = partial(with_errors, data), "glmmTMB is not installed"
    first, best = seconds(ours), best_times({"symgd": ours})["symgd"]
    if found := in_r(data):
        np.testing.assert_allclose(found[1:], ours(), rtol=1e-3, atol=1e-5)
        peer = f"glmmTMB {found[0] / best:.1f}×"
    title = "Poisson with a random effect, 100,000 rows in 5,000 groups, with errors"
    row(title, shown(best), peer, shown(max(first - best, 0)))


def more_groups():
    fits = {groups: partial(with_errors, counts(groups)) for groups in (5000, 50_000)}
    fits[5000]()
    small, large = best_times(fits, rounds=3).values()
    memory = peak_bytes(fits[50_000]) / peak_bytes(fits[5000])
    growth = f"takes {large / small:.1f}× the time and {memory:.1f}× the memory of 5,000"
    row("That model with 50,000 groups", shown(large), growth, "")
