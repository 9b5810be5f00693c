"""Integrate Robertson's stiff reactions with scipy.integrate.solve_ivp and an exact Jacobian."""

from scipy.integrate import solve_ivp

import symgd as sg

rates = sg.compile(
    "slow = k1*a; fast = k2*b^2; back = k3*b*c; [back - slow, slow - back - fast, fast]", "a b c"
)
constants = {"k1": 0.04, "k2": 3e7, "k3": 1e4}

solution = solve_ivp(
    lambda t, y: rates(y, constants),
    (0, 1e5),
    [1, 0, 0],
    method="Radau",
    jac=lambda t, y: rates.jacobian(y, constants),
    rtol=1e-8,
    atol=1e-12,
)

print(f"{solution.t.size} steps; at the end a, b, c = {solution.y[:, -1]}")
assert solution.success
assert abs(solution.y[:, -1].sum() - 1) < 1e-9  # the reactions conserve mass
