"""The two sodium D lines, which share a Gaussian and a Lorentzian width, from counts of photons."""

import numpy as np
from scipy.special import voigt_profile

import symgd as sg

rng = np.random.default_rng(0)
wavelength = np.linspace(588, 590.6, 400)
shapes = [voigt_profile(wavelength - centre, 0.08, 0.05) for centre in (588.995, 589.592)]
data = {"x": wavelength, "counts": rng.poisson(20 + 400 * shapes[0] + 200 * shapes[1])}

model = sg.Likelihood(
    """
    line(area, centre) = area*voigt_profile(x - centre, sigma, gamma)
    counts ~ poisson(background + line(a1, x1) + line(a2, x2))
    """,
    params="a1 x1 a2 x2 sigma gamma background",
)
fit = model.fit(data, [300, 589, 300, 589.6, 0.1, 0.1, 10])
print(fit.summary())

truth = [400, 588.995, 200, 589.592, 0.08, 0.05, 20]
assert np.all(abs(fit.x - truth) < 3 * np.array(list(fit.stderr.values())))
