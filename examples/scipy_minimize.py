"""Give scipy.optimize.minimize exact derivatives of a chained Rosenbrock function."""

import numpy as np
import sympy as sp
from scipy.optimize import minimize

import symgd as sg

i, n = sp.symbols("i n", integer=True)
x = sg.vector("x", n)
f = sg.compile(sp.Sum(100 * (x[i + 1] - x[i] ** 2) ** 2 + (1 - x[i]) ** 2, (i, 0, n - 2)), [x])
start = np.full(50, 0.5)  # any length will do, with no new compile

for method, derivatives in {
    "BFGS": {"jac": f.gradient},
    "trust-exact": {"jac": f.gradient, "hess": f.hessian},
    "trust-ncg": {"jac": f.gradient, "hessp": f.hvp},
}.items():
    result = minimize(f, start, method=method, **derivatives)
    print(f"{method:12} {result.nit:4} iterations, f = {result.fun:.1e}")
    assert np.allclose(result.x, 1, atol=1e-3)
