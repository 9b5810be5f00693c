"""Exported C against CasADi's, both built by `gcc -O2` and called from a loop in C."""

import ctypes
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from timing import best_times, row, shown

import symgd as sg

CALLS = 20_000
# Denavit and Hartenberg's d, a and twist for each joint of a UR5 arm; the twist as (cos, sin).
JOINTS = [(0.089, 0, 0, 1), (0, -0.425, 1, 0), (0, -0.392, 1, 0)]
JOINTS += [(0.109, 0, 0, 1), (0.095, 0, 0, -1), (0.082, 0, 1, 0)]
ARM = f"""
link(t, d, a, c, s) = [[cos(t), -sin(t)*c, sin(t)*s, a*cos(t)],
                       [sin(t), cos(t)*c, -cos(t)*s, a*sin(t)], [0, s, c, d], [0, 0, 0, 1]]
T = {" @ ".join(f"link(q[{k}], {str(joint)[1:-1]})" for k, joint in enumerate(JOINTS))}
T[:3]
"""
REPROJECTION = """
angle = norm(r); k = r/angle
p = x*cos(angle) + cross(k, x)*sin(angle) + k*dot(k, x)*(1 - cos(angle)) + t
u = -p[:2]/p[2]; s = dot(u, u)
f*(1 + k1*s + k2*s^2)*u - [0.3, -0.2]
"""
CLUSTER = "V(r) = 4*(r^-12 - r^-6); sum(V(norm(X[i] - X[j])) for i in range(13) for j in range(i))"
DRIVER = """
void f_{name}(const double *, double *);
int peer(const double **, double **, long long *, double *, int);
static long long whole[1024];
static double work[1 << 16];
void ours(const double *at, double *out) {{ for (int k = 0; k < {calls}; k++) f_{name}(at, out); }}
void theirs(const double *at, double *out) {{
    for (int k = 0; k < {calls}; k++) peer(&at, &out, whole, work, 0);
}}
"""


def arm(ca, q):
    pose = ca.SX.eye(4)
    for t, (d, a, c, s) in zip(ca.vertsplit(q), JOINTS, strict=True):
        cos, sin = ca.cos(t), ca.sin(t)
        rows = [[cos, -sin * c, sin * s, a * cos], [sin, cos * c, -cos * s, a * sin]]
        pose = pose @ ca.blockcat([*rows, [0, s, c, d], [0, 0, 0, 1]])
    return ca.vec(pose[:3, :].T)


def reprojection(ca, at):
    r, t, (f, k1, k2), x = at[:3], at[3:6], ca.vertsplit(at[6:9]), at[9:]
    angle = ca.norm_2(r)
    k, cos = r / angle, ca.cos(angle)
    p = x * cos + ca.cross(k, x) * ca.sin(angle) + k * ca.dot(k, x) * (1 - cos) + t
    u = -p[:2] / p[2]
    s = ca.dot(u, u)
    return f * (1 + k1 * s + k2 * s**2) * u - ca.DM([0.3, -0.2])


def cluster(ca, at):
    """In squared distances, which spares CasADi the roots."""
    atoms = ca.vertsplit(at, 3)
    sixths = [(1 / ca.sumsqr(a - b)) ** 3 for i, a in enumerate(atoms) for b in atoms[:i]]
    return sum(4 * (sixth**2 - sixth) for sixth in sixths)


def built(ca, f, name, model, size, folder):
    """The two drivers, and the length of their result."""
    at = ca.SX.sym("at", size)
    slopes = ca.densify(ca.jacobian(model(ca, at), at)).T
    generator = ca.CodeGenerator("peer.c")
    generator.add(ca.Function("peer", [at], [slopes], {"cse": True}))
    texts = generator.dump(), f.source("c", only=[name]), DRIVER.format(name=name, calls=CALLS)
    files = [Path(folder, f"{number}.c") for number in range(len(texts))]
    for file, text in zip(files, texts, strict=True):
        file.write_text(text)
    library = Path(folder, f"{model.__name__}.so")
    subprocess.run(["gcc", "-O2", "-shared", "-fPIC", *files, "-o", library, "-lm"], check=True)
    return ctypes.CDLL(str(library)), slopes.numel()


def race(title, f, name, model, at):
    try:
        import casadi
    except ImportError:
        return
    if not shutil.which("gcc"):
        return
    with tempfile.TemporaryDirectory() as folder:
        library, length = built(casadi, f, name, model, len(at), folder)
    results = np.zeros((2, length))
    point, first, second = (ctypes.c_void_p(array.ctypes.data) for array in (at, *results))
    times = best_times(
        {"symgd": lambda: library.ours(point, first), "peer": lambda: library.theirs(point, second)}
    )
    np.testing.assert_allclose(*results, atol=1e-12 * abs(results).max())
    ratio = f"CasADi's C {times['peer'] / times['symgd']:.2f}×"
    row(f"Exported C: {title}", shown(times["symgd"] / CALLS), ratio)


def exported_arm():
    f, at = sg.compile(ARM, "q[6]"), np.linspace(0.2, 1.7, 6)
    race("the Jacobian of a six-joint arm, typed as 4×4 matrices", f, "jacobian", arm, at)


def exported_reprojection():
    f = sg.compile(REPROJECTION, "r[3] t[3] f k1 k2 x[3]")
    at = np.array([0.3, -0.2, 0.5, 0.1, 0.2, -4, 500, 0.1, 0.01, 1, -0.5, 0.7])
    race("a reprojection's Jacobian", f, "jacobian", reprojection, at)


def exported_cluster():
    lattice = np.mgrid[:2, :3, :3].reshape(3, -1).T[:13]
    at = (1.1 * lattice + 0.05 * np.random.default_rng(0).normal(size=(13, 3))).ravel()
    f = sg.compile(CLUSTER, "X[13,3]")
    race("the gradient of a Lennard-Jones cluster of 13 atoms", f, "gradient", cluster, at)
