"""Cox regression against statsmodels, and a choice model at ten times the size."""

from functools import partial

import numpy as np
import statsmodels.api as sm
from resources import python
from timing import best_times, race, row, shown

import symgd as sg

COX = sg.Likelihood("s = dot(w, x); event*(s - log(cumsum(exp(s), order=-time)))", "w")
CHOICES = """
import symgd as sg
def choices(x):
    case = np.random.default_rng(1).permutation(len(x)) // 4
    utility = x[:, 0] + np.random.default_rng(2).gumbel(size=len(x))
    best = np.full(len(x) // 4, -np.inf)
    np.maximum.at(best, case, utility)
    return {"x": x, "case": case, "chosen": 1.0 * (utility == best[case])}
def with_errors(data):
    loss = sg.Likelihood("s = dot(w, x); chosen*(s - logsumexp(s, by=case))", "w")
    return loss.fit(data).stderr
"""
MEMORY = f"""{CHOICES}
def peak():
    return int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
data = choices(x)
with_errors(choices(x[:400]))
open("/proc/self/clear_refs", "w").write("5")
before = peak()
with_errors(data)
print(peak() - before)
"""


def cox():
    rng = np.random.default_rng(101)
    x = rng.normal(size=(100_000, 10))
    death = np.ceil(365 * rng.exponential(size=len(x)) / np.exp(x @ np.linspace(-0.5, 0.5, 10)))
    end = rng.integers(1, 1096, len(x))
    data = {"x": x, "time": np.minimum(death, end), "event": 1.0 * (death <= end)}

    def ours():
        fit = COX.fit(data)
        return fit.x, fit.stderr["w"]

    def statsmodels():
        fit = sm.PHReg(data["time"], x, data["event"]).fit()
        return fit.params, fit.bse

    title = "Cox regression with errors, 100,000×10"
    race(title, ours, {"statsmodels": statsmodels}, 1e-6, rounds=2)


def more_choices():
    names, counts = {"np": np}, (25_000, 250_000)
    exec(CHOICES, names)
    tables = (np.random.default_rng(0).normal(size=(4 * count, 5)) for count in counts)
    fits = [partial(names["with_errors"], names["choices"](x)) for x in tables]
    few, many = best_times(dict(enumerate(fits)), rounds=3).values()
    less, more = (
        float(python(MEMORY, 4 * count, 5, MALLOC_MMAP_THRESHOLD_="65536")) for count in counts
    )
    growth = f"takes {many / few:.1f}× as long, and {more / less:.1f}× the memory"
    row("Conditional logit with errors, 10× the groups of 25,000", shown(many), growth, "")
