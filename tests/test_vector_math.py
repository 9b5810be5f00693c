"""The kernels' own elementary functions, against mpmath."""

import platform
from pathlib import Path

import mpmath as mp
import numpy as np
import pytest
from processes import run
from scipy import special

import symgd as sg

SPECIAL = [
    0.0,
    -0.0,
    np.inf,
    -np.inf,
    5e-324,
    -5e-324,
    1e-310,
    2.3e-308,
    1.0,
    -1.0,
    1.7e308,
    -1.7e308,
]


def kernel(text, x):
    f = sg.compile(text, "x[n]")
    return f(np.asarray(x, float))


def spread(low, high, signs=(1,)):
    """Uniform points and points of every magnitude."""
    rng = np.random.default_rng(0)
    magnitudes = np.exp(rng.uniform(np.log(max(low, 1e-300)), np.log(high), 700))
    return np.concatenate(
        [
            s * part
            for s in signs
            for part in (magnitudes, rng.uniform(max(low, 0), min(high, 3), 900))
        ]
    )


def worst_ulps(found, exact, points):
    with mp.workdps(40):
        truths = [exact(mp.mpf(x)) for x in points]
        return max(
            abs(mp.mpf(y) - t) / np.spacing(abs(float(t)))
            for y, t in zip(found, truths, strict=True)
        )


@pytest.mark.parametrize(
    ("text", "exact", "points", "ulps"),
    [
        ("exp(x)", mp.exp, np.append(spread(1e-5, 709.7, (1, -1)), np.linspace(-745, -700, 99)), 2),
        ("expm1(x)", mp.expm1, spread(1e-20, 709.7, (1, -1)), 2),
        (
            "log(x)",
            mp.log,
            np.append(spread(0, 1e308), [1e-310, 5e-324, 1 + 2**-52, 1 - 2**-53]),
            2,
        ),
        ("log1p(x)", mp.log1p, np.append(spread(1e-20, 1e30), -spread(1e-20, 0.9999999)), 2),
        ("tanh(x)", mp.tanh, spread(1e-12, 30, (1, -1)), 2),
        ("sin(x)", mp.sin, np.append(spread(1e-9, 1e9, (1, -1)), np.pi * np.arange(1, 99)), 2),
        ("cos(x)", mp.cos, np.append(spread(1e-9, 1e9, (1, -1)), np.pi / 2 * np.arange(1, 99)), 2),
        ("x**-7.3", lambda x: x ** mp.mpf(-7.3), spread(1e-40, 1e40), 2),
        ("1.01**x", lambda x: mp.mpf(1.01) ** x, spread(1e-3, 7e4, (1, -1)), 2),
        ("softplus(x)", lambda x: mp.log1p(mp.exp(x)), spread(1e-3, 700, (1, -1)), 3),
        ("erf(x)", mp.erf, spread(1e-20, 7, (1, -1)), 3),
        ("erfc(x)", mp.erfc, spread(1e-3, 26, (1, -1)), 6),
        ("loggamma(x)", mp.loggamma, spread(1e-9, 1e12), 6),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_accuracy(text, exact, points, ulps):
    assert worst_ulps(kernel(text, points), exact, points) <= ulps


@pytest.mark.parametrize(
    ("name", "reference"),
    [
        *(
            (name, getattr(np, name))
            for name in ("exp", "expm1", "log", "log1p", "tanh", "sin", "cos")
        ),
        ("erf", special.erf),
        ("erfc", special.erfc),
    ],
)
def test_special_values(name, reference):
    points = np.array([*SPECIAL, np.nan, 710, -746, -2])
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(kernel(f"{name}(x)", points), reference(points), rtol=5e-16)


def test_exp_is_zero_or_infinite_at_every_magnitude_past_its_range():
    far = np.append(np.geomspace(746, 1e308, 20_000), np.inf)
    evaluator, x = sg.compile("exp(x)", "x[n]")._prepare(np.concatenate([far, -far]), None)
    above, below = evaluator.run_rows("value", x, 0, 1).reshape(2, -1)  # with nothing recomputed
    assert (above == np.inf).all()
    assert not below.view(np.int64).any()


def test_exp_of_one_number_has_the_bits_of_a_vector_of_them():
    points, alone = spread(1e-3, 700, (1, -1))[::20], sg.compile("exp(x)", "x")
    assert [alone([x]) for x in points] == list(kernel("exp(x)", points))


@pytest.mark.parametrize("name", ["expm1", "log1p", "tanh", "sin", "erf"])
def test_the_sign_of_zero_is_kept(name):
    assert list(kernel(f"1/{name}(x)", [0.0, -0.0])) == [np.inf, -np.inf]


def test_special_powers():
    base, exponent = (
        grid.ravel() for grid in np.meshgrid([*SPECIAL, -2, np.nan], [*SPECIAL, 3, -2, 0.5, np.nan])
    )
    found = sg.compile("x**y", "x[n] y[n]")({"x": base, "y": exponent})
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(found, np.power(base, exponent), rtol=5e-16)


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="names an x86 processor")
def test_without_fma_all_of_this_holds_and_the_c_library_does_not_emulate_it():
    script = r"""
        import re, pytest
        from symgd.runtime import loader

        optimised, calls = loader.optimised, set()
        def noting(text, *rest):
            calls.update(re.findall(r"llvm\.(fma|floor)\.", text))
            return optimised(text, *rest)
        loader.optimised = noting
        failed = pytest.main([sys.argv[1], "-q", "-k", "not without_fma", "-pno:cacheprovider"])
        assert not calls, calls
        sys.exit(failed and "A function is inaccurate: run this file with NUMBA_CPU_NAME=x86-64.")
    """
    assert "passed" in run(script, Path(__file__), NUMBA_CPU_NAME="x86-64", NUMBA_CPU_FEATURES="")
