"""Call an exported gradient from your own numba loop: a particle in the Hénon–Heiles potential."""

import runpy
from pathlib import Path

import numpy as np
from numba import njit

import symgd as sg

potential = sg.compile("(x^2 + y^2)/2 + coupling*(x^2*y - y^3/3)", "x y")
Path("potential.py").write_text(potential.source("numba"), encoding="utf-8")

# In a project of your own, this is `from potential import gradient, value`.
module = runpy.run_path("potential.py")
value, gradient = module["value"], module["gradient"]


@njit
def energy_after(steps, position, velocity, coupling, dt):
    for _ in range(steps):  # leapfrog
        position = position + dt / 2 * velocity
        velocity = velocity - dt * gradient(position, coupling)
        position = position + dt / 2 * velocity
    return value(position, coupling) + np.sum(velocity**2) / 2


state = np.array([0.1, 0.0]), np.array([0.0, 0.4]), 1.0, 0.01
first, last = energy_after(0, *state), energy_after(100_000, *state)
print(f"Energy at the start {first:.6f}, and after 100,000 steps {last:.6f}")
assert abs(last - first) < 1e-5
