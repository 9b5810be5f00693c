"""Fits and standard errors with many thousands of parameters, from a sparse factor."""

import importlib.util
import sys
from pathlib import Path

import numpy as np
import scipy.sparse
from scipy.sparse.linalg import splu
from timing import best_times, peak_bytes, race, row, seconds, shown

import symgd as sg

sys.path.append(str(Path(__file__).parent.parent))
import graphs

GROUPS = sg.LeastSquares("y - a[g] - b*x", "a b")


def gauss_newton(data, start, answer, accuracy):
    """The fewest steps that give the accuracy. CasADi's function is built ahead, and not timed."""
    import casadi

    free = casadi.SX.sym("free", 3, len(start) - 1)
    poses = casadi.horzcat(casadi.SX.zeros(3), free)
    before, after = poses[:, data["i"].tolist()], poses[:, data["j"].tolist()]
    c, s = casadi.cos(before[2, :]), casadi.sin(before[2, :])
    u, v, change = casadi.vertsplit(after - before)
    dx, dy, turn = (data[name][None] for name in ("dx", "dy", "turn"))
    parts = (c * u + s * v - dx) / 0.05, (c * v - s * u - dy) / 0.05, (change - turn) / 0.01
    residuals, flat = casadi.vec(casadi.vertcat(*parts)), casadi.vec(free)
    jacobian = casadi.jacobian(residuals, flat)
    starts, rows = map(np.array, jacobian.sparsity().get_ccs())
    buffer, evaluate = casadi.Function("f", [flat], [residuals, jacobian], {"cse": True}).buffer()
    x, r, entries = np.empty(flat.numel()), np.empty(residuals.numel()), np.empty(len(rows))
    buffer.set_arg(0, memoryview(x))
    buffer.set_res(0, memoryview(r))
    buffer.set_res(1, memoryview(entries))
    options = {"diag_pivot_thresh": 0, "options": {"SymmetricMode": True}}

    def solve(steps, _held=buffer):
        x[:] = start[1:].ravel()
        for _ in range(steps):
            evaluate()
            j = scipy.sparse.csc_array((entries, rows, starts), jacobian.shape)
            x[:] -= splu((j.T @ j).T, "MMD_AT_PLUS_A", **options).solve(j.T @ r)
        return np.append(start[0], x)

    limit = accuracy * abs(answer).max()
    steps = next(k for k in range(1, 30) if abs(solve(k) - answer).max() <= limit)
    return lambda: solve(steps)


def pose_graph():
    data, start, fixed = graphs.pose_graph(3500)
    peers = {}
    if importlib.util.find_spec("casadi"):
        answer = graphs.POSES.fit(data, start, fixed=fixed, tol=1e-12).x
        peers["Gauss–Newton by CasADi and SuperLU"] = gauss_newton(data, start["P"], answer, 1e-8)
    title = f"Pose graph, 3,500 poses and {len(data['i']):,} edges"
    race(title, lambda: graphs.POSES.fit(data, start, fixed=fixed).x, peers, 2e-8, rounds=3)


def group_errors():
    data = graphs.group_effects(100_000)

    def errors():
        return np.hstack(list(GROUPS.fit(data).stderr.values()))

    first = seconds(errors)
    np.testing.assert_allclose(errors(), graphs.within_errors(data), rtol=1e-9)
    best = best_times({"symgd": errors}, 3)["symgd"]
    title = "Fit and standard errors of 100,000 group effects, 500,000 rows"
    row(title, shown(best), "", shown(max(first - best, 0)))


def sparse_growth():
    def groups(count):
        data = graphs.group_effects(count)
        return lambda: GROUPS.fit(data).stderr

    def poses(count):
        data, start, fixed = graphs.pose_graph(count)
        return lambda: graphs.POSES.fit(data, start, fixed=fixed)

    for title, make, count in (("group effects", groups, 100_000), ("poses", poses, 3500)):
        calls = {"small": make(count), "large": make(10 * count)}
        calls["small"]()
        times, memory = best_times(calls, 2), [peak_bytes(call) for call in calls.values()]
        growth = f"{times['large'] / times['small']:.1f}× the time and "
        growth += f"{memory[1] / memory[0]:.1f}× the memory of {count:,}"
        row(f"{10 * count:,} {title}", shown(times["large"]), growth)
