"""An electrode's circuit, with a constant-phase element and diffusion, from its impedance."""

import numpy as np

import symgd as sg

rng = np.random.default_rng(0)
frequency = np.geomspace(0.01, 1e5, 60)
s = 2j * np.pi * frequency
exact = 20 + 1 / (3e-5 * s**0.85 + 1 / (250 + 80 / np.sqrt(s)))
data = {"f": frequency, "Z": exact + rng.normal(0, 0.5, (60, 2)) @ [1, 1j]}

# The real and the imaginary part of each row are two residuals.
model = sg.LeastSquares(
    """
    s = 2j*pi*f
    circuit = Rs + 1/(Q*s^alpha + 1/(Rct + W/sqrt(s)))
    Z ~ circuit
    """,
    params="Rs Rct W Q alpha",
)
fit = model.fit(data, [10, 100, 10, 1e-5, 1])
print(fit.summary())

assert np.all(abs(fit.x - [20, 250, 80, 3e-5, 0.85]) < 3 * np.array(list(fit.stderr.values())))
assert np.allclose(fit.predict("circuit", {"f": frequency}), exact, atol=1)
