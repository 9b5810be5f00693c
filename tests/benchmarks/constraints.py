"""Constrained problems of 3,000 variables, against CasADi with IPOPT."""

import importlib.util
import os
import subprocess
import sys
import tempfile

from timing import best_times, race, row, shown

# Each script defines `solve`, which returns the least loss and the point.
CHAIN = """
import numpy as np
n = 1500
h, t = 2 / n, np.linspace(0, 1, n + 1)
start = np.append(t, -2 * t * (1 - t))
"""
CONTROL = """
import numpy as np
n = 1000
h, start = 10 / n, np.zeros(3 * n + 2)
"""
OURS = """
import symgd as sg
function = sg.compile(formula, wrt)
def solve():
    fit = function.minimize(start, {"h": h}, subject_to=constraints)
    assert fit.converged
    return fit.loss, fit.x
"""
OUR_CHAIN = """
formula, wrt = "h*sum(y[1:] + y[:-1])/2", "x[1501] y[1501]"
constraints = [
    "((x[1:] - x[:-1])**2 + (y[1:] - y[:-1])**2)/h**2 == 1",
    "x[0] == 0", "y[0] == 0", "x[1500] == 1", "y[1500] == 0",
]
"""
OUR_CONTROL = """
formula, wrt = "h*(sum(x**2 + v**2) + sum(u**2))", "x[1001] v[1001] u[1000]"
constraints = [
    "x[1:] == x[:-1] + h*v[:-1]",
    "v[1:] == v[:-1] + h*((1 - x[:-1]**2)*v[:-1] - x[:-1] + u)",
    "x[0] == 1", "v[0] == 0", "-0.75 <= u <= 1",
]
"""
# Simple limits are bounds, as IPOPT likes them. MX builds in a fifth of SX's time and runs as fast.
THEIRS = """
quiet = {"ipopt.print_level": 0, "ipopt.sb": "yes", "print_time": False}
solver = ca.nlpsol("solver", "ipopt", {"x": z, "f": f, "g": g}, quiet)
def solve():
    found = solver(x0=start, lbx=lower, ubx=upper, lbg=0, ubg=0)
    return float(found["f"]), found["x"].full().ravel()
"""
THEIR_START = """
import casadi as ca
z, (lower, upper) = ca.MX.sym("z", len(start)), np.outer([-np.inf, np.inf], np.ones(len(start)))
"""
THEIR_CHAIN = """
x, y = z[: n + 1], z[n + 1 :]
f, g = h * ca.sum1(y[1:] + y[:-1]) / 2, (ca.diff(x) ** 2 + ca.diff(y) ** 2) / h**2 - 1
ends = [0, n, n + 1, -1]
lower[ends] = upper[ends] = 0, 1, 0, 0
"""
THEIR_CONTROL = """
x, v, u = z[: n + 1], z[n + 1 : 2 * n + 2], z[2 * n + 2 :]
f = h * ca.sumsqr(z)
g = ca.vertcat(ca.diff(x) - h * v[:-1], ca.diff(v) - h * ((1 - x[:-1]**2) * v[:-1] - x[:-1] + u))
lower[[0, n + 1]] = upper[[0, n + 1]] = 1, 0
lower[-n:], upper[-n:] = -0.75, 1
"""


def hanging_chain():
    _compare("Hanging chain, 3,002 variables", CHAIN, OUR_CHAIN, THEIR_CHAIN)


def optimal_control():
    _compare("Van der Pol control, 3,002 variables", CONTROL, OUR_CONTROL, THEIR_CONTROL)


def _compare(title, problem, ours, theirs):
    if not importlib.util.find_spec("casadi"):
        return
    ours, theirs = problem + ours + OURS, problem + THEIR_START + theirs + THEIRS
    # IPOPT stops short of its active bounds by this much.
    race(title, _solver(ours), {"IPOPT": _solver(theirs)}, tolerance=5e-3, rounds=3)
    firsts = {"symgd": lambda: _first_result(ours), "IPOPT": lambda: _first_result(theirs)}
    times = best_times(firsts, rounds=2)
    ratio = f"IPOPT {times['IPOPT'] / times['symgd']:.2f}×"
    row(f"{title}: a new process, an empty cache", shown(times["symgd"]), ratio, "")


def _solver(script):
    exec(script, names := {})
    return names["solve"]


def _first_result(script):
    with tempfile.TemporaryDirectory() as cache:
        settings = os.environ | {"SYMGD_CACHE_DIR": cache}
        subprocess.run([sys.executable, "-c", script + "solve()"], env=settings, check=True)
