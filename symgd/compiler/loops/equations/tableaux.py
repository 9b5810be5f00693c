"""The coefficients of the two Runge-Kutta methods, in the one layout that `steps.py` reads.

A step works on `ROWS` vectors: the state, then the stages' increments. It leaves a polynomial of
degree 7 in the `basis`, which gives the state anywhere inside the step.

The explicit method is Dormand and Prince's of order 8, with SciPy's coefficients. The implicit one
is Radau IIA of order 13, which is derived here from its nodes.
"""

import functools
import importlib.util
import runpy
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial import legendre

from symgd.compiler.loops.form import Constants

ROWS, EXPLICIT_STAGES, IMPLICIT_STAGES = 17, 16, 8
COEFFICIENTS = 8  # of the polynomial
COMBINATIONS = COEFFICIENTS + 2  # the explicit method adds its errors of orders 5 and 3
UNKNOWNS = 7  # Radau's stages, which are rows 1 to 7. An eighth measures the defect between them.
PAIRS = 4  # of unknowns that share a linear system
EXPLICIT, IMPLICIT, RESIDUALS = range(3)  # the tables of combinations


class Tableaux(NamedTuple):
    """The tables. Those of the stages have the explicit method's first.

    Attributes
    ----------
    times, weights : where in the step each stage lies, and its state as a combination of rows.
    combinations : of rows, by table: the polynomial of either method, and Radau's residuals.
    eigenvalues : for each pair, the real 2 by 2 block of the inverse of Radau's matrix.
    eigenvectors : the change of each unknown, from the changes of the pairs.
    """

    times: Constants
    weights: Constants
    combinations: Constants
    eigenvalues: Constants
    eigenvectors: Constants


def basis(share: Any) -> list[Any]:
    """1, x, x(1 - x), x²(1 - x) and so on, at a share x of the step. It is exact at both ends."""
    found = [share**0]
    for degree in range(1, COEFFICIENTS):
        found.append(found[-1] * (share if degree % 2 else 1 - share))
    return found


@functools.cache
def tableaux() -> Tableaux:
    """The tables."""
    times, weights = np.zeros(2 * EXPLICIT_STAGES), np.zeros((2 * EXPLICIT_STAGES, ROWS))
    combinations = np.zeros((3, COMBINATIONS, ROWS))
    weights[:, 0] = combinations[[EXPLICIT, IMPLICIT], 0, 0] = 1
    first, second = slice(EXPLICIT_STAGES), slice(EXPLICIT_STAGES, -IMPLICIT_STAGES)
    times[first], weights[first, 1:], combinations[EXPLICIT, 1:, 1:] = _dormand_prince()
    radau, unknowns = _radau(), slice(1, 1 + UNKNOWNS)
    times[second], weights[second, unknowns] = radau.times, radau.values
    combinations[IMPLICIT, 1:COEFFICIENTS, unknowns] = radau.polynomial
    residuals = combinations[RESIDUALS, :IMPLICIT_STAGES]
    residuals[:, unknowns] = -radau.into_pairs @ radau.slopes
    residuals[:, -IMPLICIT_STAGES:] = radau.into_pairs
    used = slice(second.stop)
    arrays = times[used], weights[used], combinations, radau.blocks, radau.from_pairs
    return Tableaux(*map(Constants.of, Tableaux._fields, arrays))


def _scipy_coefficients() -> tuple[np.ndarray, ...]:
    """Importing `scipy.integrate` takes longer than a whole fit, so its table is read alone."""
    package = importlib.util.find_spec("scipy")
    folder = Path(package.origin or "").parent if package else Path()
    try:
        table = runpy.run_path(str(folder / "integrate" / "_ivp" / "dop853_coefficients.py"))
        return tuple(table[name] for name in ("C", "A", "B", "D", "E5", "E3"))
    except (OSError, KeyError, ImportError):
        from scipy.integrate import DOP853 as method

        rows = (np.pad(a, ((0, 0), (0, 4))) for a in (method.A, method.B[np.newaxis]))
        stages = np.concatenate([method.C, [1], method.C_EXTRA]), np.vstack([*rows, method.A_EXTRA])
        return *stages, method.B, method.D, method.E5, method.E3


def _dormand_prince() -> tuple[np.ndarray, ...]:
    times, weights, step, inner, *errors = _scipy_coefficients()
    step, *errors = (np.pad(row, (0, EXPLICIT_STAGES - len(row))) for row in (step, *errors))
    at_start, at_end = np.eye(EXPLICIT_STAGES)[[0, 12]]
    hermite = step, at_start - step, 2 * step - at_start - at_end
    return times, weights, np.vstack([*hermite, inner, *errors])


class _Radau(NamedTuple):
    """All but the last three act on the unknowns: each stage's state less the step's first."""

    times: np.ndarray
    values: np.ndarray
    slopes: np.ndarray
    polynomial: np.ndarray
    blocks: np.ndarray
    into_pairs: np.ndarray
    from_pairs: np.ndarray


def _radau() -> _Radau:
    """The real eigenvalue's pair is completed by the defect, which its system then filters."""
    series = [0] * (UNKNOWNS - 1) + [-1, 1]
    roots = legendre.legroots(series)
    roots -= legendre.legval(roots, series) / legendre.legval(roots, legendre.legder(series))
    nodes = np.append((roots[:-1] + 1) / 2, 1)
    times = np.append(nodes, nodes[2:4].mean())  # in the widest gap, where the error is greatest
    values, slopes = _lagrange(np.append(0, nodes), times)
    polynomial = np.linalg.inv(np.transpose(basis(nodes)[1:]))
    numbers, vectors = np.linalg.eig(slopes[:UNKNOWNS])
    order = np.argsort(numbers.imag)[UNKNOWNS // 2 :]
    numbers, vectors = numbers[order], vectors[:, order]
    blocks = np.array([[[z.real, z.imag], [-z.imag, z.real]] for z in numbers])
    from_pairs = np.stack([vectors.real, vectors.imag], axis=-1).reshape(UNKNOWNS, -1)
    into_pairs = np.linalg.inv(np.vstack([from_pairs, np.eye(IMPLICIT_STAGES)[1]]))
    return _Radau(times, values, slopes, polynomial, blocks, into_pairs, from_pairs)


def _lagrange(nodes: np.ndarray, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The values and slopes, at some times, of the Lagrange polynomials of all nodes but one."""
    values, slopes = np.empty((2, len(times), len(nodes) - 1))
    for k, node in enumerate(nodes[1:]):
        others = np.delete(nodes, k + 1)
        factors = (times[:, np.newaxis] - others) / (node - others)
        values[:, k] = factors.prod(axis=1)
        slopes[:, k] = sum(
            np.delete(factors, j, axis=1).prod(axis=1) / (node - other)
            for j, other in enumerate(others)
        )
    return values, slopes
