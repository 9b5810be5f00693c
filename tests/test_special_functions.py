"""The functions named as in NumPy and scipy.special, with derivatives in every operand."""

import warnings
from functools import partial

import mpmath as mp
import numpy as np
import pytest
import sympy as sp
from exported import assert_agree, kernel_results
from numpy.testing import assert_allclose
from scipy import special

import symgd as sg


def voigt(x, sigma, gamma):
    z = (x + 1j * gamma) / (sigma * mp.sqrt(2))
    return mp.re(mp.exp(-(z**2)) * mp.erfc(-1j * z)) / (sigma * mp.sqrt(2 * mp.pi))


def gamma_tail(upper, a, x):
    return mp.gammainc(a, *((x, mp.inf) if upper else (0, x)), regularized=True)


# mpmath's function, and points from the middle to the tails.
EXACT = {
    "relu": (lambda x: max(x, 0), [[-1], [2]]),
    "clip": (lambda x, a, b: min(max(x, a), b), [[0, 1, 3], [2, 1, 3], [4, 1, 3]]),
    "erfi": (mp.erfi, [[0.8], [1e-9], [-5], [26]]),
    "dawsn": (lambda x: mp.sqrt(mp.pi) / 2 * mp.exp(-x * x) * mp.erfi(x), [[2], [1e-9], [-300]]),
    "erfinv": (mp.erfinv, [[0.3], [-1e-9], [-0.8], [1 - 1e-12]]),
    "voigt_profile": (voigt, [[0.4, 1, 0.5], [-9, 1, 1e-9], [300, 0.1, 2], [0.1, 1e-3, 1]]),
    "gammainc": (partial(gamma_tail, 0), [[2.5, 1.2], [0.05, 1e-9], [300, 320]]),
    "gammaincc": (partial(gamma_tail, 1), [[2.5, 4.2], [0.3, 60]]),
    "betainc": (
        lambda a, b, x: mp.betainc(a, b, 0, x, regularized=True),
        [[2, 3.5, 0.7], [0.1, 0.2, 0.4], [30, 2, 1e-5], [0.5, 300, 0.002], [80, 90, 0.46]],
    ),
}
XS, YS = np.array([0, 1, 1, 2.5, 4]), np.array([1, 3, -1, 0.5, 2])


def derivatives(function, at):
    units = np.eye(len(at), dtype=int)
    with mp.workdps(30):
        slope = lambda orders: float(mp.diff(function, at, orders.tolist()))  # noqa: E731
        return {
            "value": slope(0 * units[0]),
            "gradient": [slope(u) for u in units],
            "hessian": [[slope(u + v) for u in units] for v in units],
        }


@pytest.mark.parametrize("name", EXACT)
def test_a_function_is_mpmaths_in_kernels_and_exports(name):
    function, points = EXACT[name]
    letters = "abc"[: len(points[0])]
    f = sg.compile(f"{name}({', '.join(letters)})", list(letters))
    for at in points[::-1]:
        expected = derivatives(function, at)
        for order, found in kernel_results(f, at).items():
            floor = 1e-14 * np.abs(expected[order]).max() + 1e-300
            assert_allclose(found, expected[order], rtol=1e-10, atol=floor, err_msg=f"{order} {at}")
    assert_agree(f, dict(zip(letters, at, strict=True)), {}, expected)


def test_the_voigt_profile_takes_widths_of_zero():
    f = sg.compile("voigt_profile(x, s, g)", "x s g")
    for at in ([1, 0, 2], [1, 2, 0], [1, 0, 0], [0, 0, 0], [np.inf, 1, 1]):
        assert_allclose(f(at), special.voigt_profile(*at), rtol=1e-14)


def test_the_tails_of_betainc_keep_their_digits():
    f = sg.compile("[log(betainc(a, b, x)), log(1 - betainc(b, a, 1 - x))]", "a b x")
    at = [900, 3, 0.25]
    expected = derivatives(lambda *p: mp.log(EXACT["betainc"][0](*p)), at)
    assert_allclose(f(at), expected["value"], rtol=1e-13)
    assert_allclose(f.jacobian(at), [expected["gradient"]] * 2, rtol=1e-11)


def test_sympys_betainc_keeps_its_meaning():
    a = sp.Symbol("a")
    for kind in (sp.betainc, sp.betainc_regularized):
        expr = kind(a, 3, 0.2, 0.7)
        assert sg.compile(expr, a)([1.5]) == pytest.approx(float(expr.subs(a, 1.5)), rel=1e-13)


def test_interp_is_numpys():
    x = np.array([-np.inf, -1, 0, 0.3, 1, 2, 2.5, 4, 9, np.inf, np.nan])
    f = sg.compile("interp(x, xs, ys)", "x[n]")
    assert_allclose(f(x, {"xs": XS, "ys": YS}), np.interp(x, XS, YS), rtol=1e-15)
    assert f([-1, 1, 3], {"xs": [1], "ys": [5]}).tolist() == [5, 5, 5]
    assert np.isnan(f([0.5], {"xs": XS[::-1], "ys": YS})).all()


def test_interp_has_a_derivative_in_every_operand():
    at = {"x": 1.7, "u": np.array([0, 1, 2.5]), "v": np.array([1, 3, -1.0])}
    expected = derivatives(
        lambda x, _, a, b, __, p, q: (p + (x - a) * (q - p) / (b - a)) ** 2,
        np.hstack([*at.values()]),
    )
    text = "interp(x, u, v)^2"
    f = sg.compile(text, "x u[n] v[n]")
    assert_allclose(f.hessian(at), expected["hessian"], atol=1e-13)
    assert_agree(f, at, {}, expected)
    assert sg.check(text, "x u[3] v[3]").ok


def test_a_template_is_shifted_onto_data():
    t = np.linspace(-4, 4, 30)
    data = {"t": t, "t0": t, "y0": np.exp(-(t**2))}
    data["y"] = 2 * np.interp(t - 0.4, t, data["y0"])
    loss = sg.LeastSquares("y ~ a*interp(t - d, t0, y0)", "a d")
    with warnings.catch_warnings(action="error"):
        assert loss.fit(data).x == pytest.approx([2, 0.4])
    with pytest.raises(sg.SymgdError, match=r"t0\[.*\] is 3.72.*Sort the table"):
        loss.fit(data | {"t0": t[::-1]})


def test_a_new_name_is_still_a_symbol():
    names = [*EXACT, "interp", "real", "imag", "conj", "angle", "I", "j", "J", "normal"]
    f = sg.compile(f"relu(relu) + 2*j + {' + '.join(names)}", names)
    assert f(np.ones(len(names))) == len(names) + 3


def test_check_stays_inside_the_domain_of_gammainc():
    assert sg.check("gammainc(a, 2)", "a").ok
