"""With default options, fits reach the certified answers."""

import numpy as np
import pytest
from problems import MGH, NIST, REAL_FITS, fit_mgh, fit_real, is_listed_minimum, nist_scores


@pytest.mark.parametrize("file", NIST)
def test_nist(file, reference):
    for fit, parameter_digits, error_digits in nist_scores(reference(file)):
        assert fit.converged
        assert parameter_digits >= (5 if "Wampler5" in file else 6)
        assert error_digits >= 4


@pytest.mark.filterwarnings("ignore:The formula does not hold")
@pytest.mark.parametrize("problem", MGH, ids=lambda problem: problem["name"])
def test_more_garbow_hillstrom(problem):
    fit = fit_mgh(problem)
    assert fit.converged
    assert is_listed_minimum(fit.loss, problem)


@pytest.mark.parametrize("case", REAL_FITS, ids=lambda case: case["name"])
def test_real_data(case):
    fit = fit_real(case)
    assert (fit.converged, fit.critical_point) == (True, "minimum")
    assert fit.loss == pytest.approx(case["total"], rel=1e-9)
    np.testing.assert_allclose(fit.x, case["x"], rtol=0, atol=1e-5 * np.abs(case["x"]).max())
    if case["stderr"]:
        np.testing.assert_allclose(np.sqrt(fit.covariance().diagonal()), case["stderr"], rtol=1e-4)
