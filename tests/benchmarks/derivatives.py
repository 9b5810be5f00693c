"""Derivatives of formulas without data: time to build, and time for a call."""

import casadi
import numpy as np
import sympy as sp
from timing import best_times, row, seconds, shown

import symgd as sg

SIZE = 12


def springs(x, math):
    """Twelve coupled forces, and an energy of a few hundred operations."""
    forces = []
    for k in range(SIZE):
        a, b, c = x[k], x[(k + 1) % SIZE], x[(k + 5) % SIZE]
        forces.append(
            math.sin(a * b + k) * math.exp(-(c**2) / 3)
            + math.sqrt(1 + (a - c) ** 2) / (2 + b**2)
            + a * b * c
        )
    return forces, sum(force**2 * (k + 1) for k, force in enumerate(forces))


def build_symgd(kind):
    x = sp.symbols(f"x:{SIZE}")
    forces, energy = springs(x, sp)
    return getattr(sg.compile(forces if kind == "jacobian" else energy, x), kind)


def build_lambdify(kind):
    x = sp.symbols(f"x:{SIZE}")
    forces, energy = springs(x, sp)
    first = sp.Matrix(forces if kind == "jacobian" else [energy]).jacobian(x)
    # The math module, on Python floats, is several times quicker here than NumPy.
    function = sp.lambdify(
        x, (first.jacobian(x) if kind == "hessian" else first).tolist(), "math", cse=True
    )
    return lambda at: np.array(function(*at.tolist()))


def casadi_function(kind):
    x = casadi.SX.sym("x", SIZE)
    forces, energy = springs(x, casadi)
    results = {
        "gradient": casadi.gradient(energy, x),
        "jacobian": casadi.jacobian(casadi.vertcat(*forces), x),
    }
    result = casadi.hessian(energy, x)[0] if kind == "hessian" else results[kind]
    return casadi.Function("f", [x], [casadi.densify(result).T], {"cse": True})


def build_casadi(kind):
    """Through buffers, which skips CasADi's slow conversions."""
    function = casadi_function(kind)
    buffer, evaluate = function.buffer()
    point, out = np.zeros(SIZE), np.zeros(function.numel_out(0))
    buffer.set_arg(0, memoryview(point))
    buffer.set_res(0, memoryview(out))

    def call(at, _held=(function, buffer)):
        point[:] = at
        evaluate()
        return out.copy()

    return call


def calls():
    at = np.linspace(0.1, 1.2, SIZE)
    for kind in ("gradient", "jacobian", "hessian"):
        functions, builds = {}, {}
        for name, build in {
            "symgd": build_symgd,
            "`lambdify`": build_lambdify,
            "CasADi": build_casadi,
        }.items():

            def first_call(name=name, build=build, kind=kind, functions=functions):
                functions[name] = build(kind)
                return functions[name](at)

            builds[name] = seconds(first_call)
            np.testing.assert_allclose(
                np.ravel(functions[name](at)), np.ravel(functions["symgd"](at)), atol=1e-10
            )
        times = best_times({name: lambda f=f: f(at) for name, f in functions.items()})
        ratios = (
            f"{name} {times[name] / times['symgd']:.1f}× (built in {shown(builds[name])})"
            for name in list(times)[1:]
        )
        row(
            f"One {kind}, {SIZE} variables",
            shown(times["symgd"]),
            "; ".join(ratios),
            shown(builds["symgd"]),
        )


def sparse_hessian():
    x, (i, n) = sp.IndexedBase("x"), sp.symbols("i n")
    f = sg.compile(sp.Sum(100 * (x[i + 1] - x[i] ** 2) ** 2 + (1 - x[i]) ** 2, (i, 0, n - 2)), x)
    at = np.linspace(-1, 2, 100_000)
    first = seconds(lambda: f.hessian(at, sparse=True))
    np.testing.assert_allclose(f.hessian(at, sparse=True).diagonal(1), -400 * at[:-1])
    times = best_times(
        {"hessian": lambda: f.hessian(at, sparse=True), "gradient": lambda: f.gradient(at)}
    )
    row(
        "Sparse Hessian of Rosenbrock's function, 100,000 variables",
        shown(times["hessian"]),
        f"takes {times['hessian'] / times['gradient']:.1f} gradients' time",
        shown(first),
    )


def recurrence(steps):
    text = "\n".join(["z = x", *["z = r*z*(1 - z) + sin(z)/9"] * steps, "z"])
    return seconds(lambda: sg.compile(text, "x r").hessian([0.3, 2.5]))


def long_sum(terms):
    text = " + ".join(f"(a*exp(-b*{k}/{terms}) - {k % 7})**2" for k in range(1, terms + 1))
    return seconds(lambda: sg.compile(text, "a b").gradient([1.0, 0.5]))


def softmax_build(features):
    def build():
        data = {"x": np.ones((9, features)), "y": np.arange(9)}
        objective = sg.Loss("s = W @ x; logsumexp(s) - s[y]", f"W[10,{features}]").bind(data)
        objective.gradient(at := np.zeros(10 * features))
        objective.hvp(at, at)

    return seconds(build)


def through_numba():
    """Why kernels are not handed to numba as Python source."""
    loss, at = sg.Loss("log(cosh(y - atan(b + dot(w, x))))", "w b"), np.ones(4)
    data, module = {"x": np.eye(3), "y": np.ones(3)}, {}
    exec(loss.source("numba"), module)
    module["value"](at, **data)  # numba's own start-up
    ours, theirs = (
        seconds(lambda: loss.bind(data).gradient(at)),
        seconds(lambda: module["gradient"](at, **data)),
    )
    row(
        "Compile a small loss's gradient",
        "",
        f"numba, from `source`, {theirs / ours:.1f}×",
        shown(ours),
    )


def large_formulas():
    recurrence(2)  # imports
    small, large = recurrence(100), recurrence(1000)
    row(
        "Build the Hessian of a recurrence 100 deep",
        "",
        f"1,000 deep takes {large / small:.1f}× as long",
        shown(small),
    )
    small, large = long_sum(400), long_sum(4000)
    row(
        "Build the gradient of a sum of 4,000 terms",
        "",
        f"takes {large / small:.1f}× as long as 400",
        shown(large),
    )
    small, large = softmax_build(4), softmax_build(784)
    row(
        "Build softmax's gradient and `hvp`, 784 features",
        "",
        f"takes {large / small:.1f}× as long as 4",
        shown(large),
    )
