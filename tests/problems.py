"""Problems with known answers, and how a fit is scored on them."""

import json
import re
from pathlib import Path

import numpy as np
import statsmodels.api as sm
import sympy as sp
from sklearn import datasets

import symgd as sg

MGH, REAL_FITS = (
    json.loads((Path(__file__).parent / "data" / f"{name}.json").read_text())
    for name in ("mgh", "real_fits")
)
NONLINEAR = """Bennett5 BoxBOD Chwirut1 Chwirut2 DanWood ENSO Eckerle4 Gauss1 Gauss2 Gauss3
Hahn1 Kirby2 Lanczos1 Lanczos2 Lanczos3 MGH09 MGH10 MGH17 Misra1a Misra1b Misra1c
Misra1d Nelson Rat42 Rat43 Roszman1 Thurber"""
LINEAR = "Filip Longley NoInt1 NoInt2 Norris Pontius Wampler1 Wampler2 Wampler3 Wampler4 Wampler5"
NIST = [f"nist/{name}.json" for name in NONLINEAR.split()] + [
    f"nist_linear/{name}.json" for name in LINEAR.split()
]
EXACT_FITS = (
    "Lanczos1",
    "Wampler1",
    "Wampler2",
)  # their residuals are rounding, so no errors count


def digits(found, certified):
    """The fewest digits that any entry shares with its certified value."""
    return -np.log10(max(np.max(abs(np.asarray(found) / certified - 1)), 1e-16))


def nist_scores(problem):
    """(fit, digits of the parameters, digits of their errors) from each start, in three units."""
    names = problem["parameters"]
    formula = re.sub(r"\bb\d+\b", lambda name: f"({name[0]}*unit_{name[0]})", problem["formula"])
    loss = sg.LeastSquares(f"{problem['response']} - ({formula})", names)
    for start in ("start1", "start2"):
        for position, unit in [(0, 1), *((k, u) for k in range(len(names)) for u in (1e9, 1e-9))]:
            units = np.where(np.arange(len(names)) == position, unit, 1.0)
            data = problem["data"] | {
                f"unit_{name}": u for name, u in zip(names, units, strict=True)
            }
            fit = loss.fit(data, problem[start] / units)
            errors = np.sqrt(fit.covariance().diagonal()) * units
            exact = problem["name"] in EXACT_FITS
            yield (
                fit,
                digits(fit.x * units, problem["certified"]),
                np.inf if exact else digits(errors, problem["certified_sd"]),
            )


def fit_mgh(problem):
    residuals = [sp.sympify(text) for text in problem["residuals"]]
    return sg.LeastSquares(residuals, problem["variables"], reduction="sum").fit(
        start=problem["start"]
    )


def is_listed_minimum(loss, problem):
    return any(
        abs(loss - least) <= 1e-5 * least if least else loss < 1e-10 for least in problem["f_star"]
    )


def fit_real(case):
    names = {"np": np, "sm": sm, "datasets": datasets}
    exec(case["prepare"], names)
    data = {name: eval(expression, names) for name, expression in case["data"].items()}
    loss = getattr(sg, case["kind"])(case["formula"], case["params"], case.get("penalty"), "sum")
    return loss.fit(data, case.get("start"), bounds=case.get("bounds"))
