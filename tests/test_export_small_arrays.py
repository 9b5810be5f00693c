"""Files in C write small arrays out, and leave rare branches to a second function."""

import re

import exported
import numpy as np
import pytest

import symgd as sg

TURN = "t = norm(r); k = r/t; x*cos(t) + cross(k, x)*sin(t) + k*dot(k, x)*(1 - cos(t))"
CHAIN = """
link(t) = [[cos(t), -sin(t), 0, 2*cos(t)], [sin(t), cos(t), 0, 2*sin(t)],
           [0, 0, 1, 0], [0, 0, 0, 1]]
link(q[0])@link(q[1])@B@link(q[2])
"""


def test_small_matrices_need_no_loop():
    f, data = sg.compile(f"B[4,4]; {CHAIN}", "q[3]"), {"B": np.cos(np.arange(16)).reshape(4, 4)}
    at = {"q": np.array([0.3, -1.2, 2.0])}
    assert "for (" not in f.source("c", only="value")
    exported.assert_agree(f, at, data, exported.kernel_results(f, at, data), ("c", "numba"))


def test_both_paths_give_the_kernels_numbers():
    f = sg.compile(TURN, "r[3] x[3]")
    text = f.source("c", only="jacobian")
    library = exported.c_library(text)
    assert "?" not in text.partition("void f_jacobian(")[2]
    for size in (0, 1e-200, 1e-9, 0.05, 0.2, 0.3, 1, np.pi, 40):
        at = np.array([0.6 * size, 0, -0.8 * size, 1, -2, 0.5])
        found = exported.call_c(library.f_jacobian, (3, 6), at)
        assert found == pytest.approx(f.jacobian(at), rel=1e-12, abs=1e-14)


def test_a_sum_over_pairs_of_points_is_one_nest():
    text = "sum(1/norm(X[i] - X[j])^6 for i in range(n) for j in range(i))"
    source = sg.compile(text, "X[n,3]").source("c", only="gradient")
    assert len(re.findall(r"for \(ptrdiff_t", source)) == 3  # one clears the result
    assert "calloc" not in source


def test_the_sign_of_a_zero_angle_is_kept():
    f = sg.compile("[atan2(a - b, -1)*(a - b + 1), atan2(b - a, -1)*(b - a + 1)]", "a b")
    library = exported.c_library(f.source("c", only="value"))
    assert exported.call_c(library.f_value, (2,), np.ones(2)).tolist() == [np.pi] * 2
