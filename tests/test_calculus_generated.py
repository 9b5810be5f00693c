"""Random formulas: kernels and returned formulas against an independent oracle."""

from agreement import all_agree
from formulas import indexed_cases, matrix_cases, scalar_cases
from hypothesis import given, settings

# The oracle is slow on arrays, so those get a share of the profile's examples.
fewer = settings(max_examples=max(1, settings().max_examples // 3))


@given(scalar_cases())
def test_scalar_formulas(case):
    all_agree(case)


@fewer
@given(indexed_cases())
def test_indexed_formulas(case):
    all_agree(case)


@fewer
@given(matrix_cases())
def test_matrix_formulas(case):
    all_agree(case)
