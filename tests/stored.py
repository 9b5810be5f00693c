"""Objects that users store, and the questions that must get the same answers afterwards.

With release 0.1.0 (commit c115ff6) on `PYTHONPATH`, running this file writes `data/release_0_1_0`.
Those files are never made again: a later format gets a folder of its own.
"""

import json
import pickle
import re
import warnings
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pyarrow as pa
import scipy.sparse
import sympy as sp

import symgd as sg
from symgd.boosting import Objective
from symgd.sklearn import SymbolicClassifier, SymbolicRegressor

FOLDER = Path(__file__).parent / "data" / "release_0_1_0"

ROW = np.arange(24)
T, NOISE = ROW / 8, np.cos(ROW**2) / 20
X = np.column_stack([np.sin(ROW), np.cos(3 * ROW)])
Y = 2 * np.exp(-0.7 * T) + NOISE
WEIGHTS = 1.0 + ROW % 3
DECAY = {"t": T, "y": Y, "lam": 0.01}
FIRMS = {
    "x": pd.DataFrame(X, columns=["age", "size"]),
    "g": pd.Categorical(["south", "north", "east"] * 8, ["south", "east", "north"]),
    "y": X @ [1.0, -2.0] + ROW % 3 + NOISE,
}
CURVE, EFFECTS = "m = a*exp(-k*t); y - m", "m = dot(w, x) + a[g]; y - m"


def _fits():
    curve, ridge = sg.LeastSquares(CURVE, "a k"), sg.LeastSquares(CURVE, "a k", "lam*k**2")
    plain = curve.fit(DECAY, [1, 1])
    plain.covariance("sandwich")
    return {
        "fit plain": plain,
        "fit labelled": sg.LeastSquares(EFFECTS, "w a").fit(FIRMS),
        "fit starts": curve.fit(DECAY, starts=[[1, 1], [3, 0.2]]),
        "fit path": curve.fit(DECAY, [1, 1], path=True, validation=0.25),
        "fit tuned": ridge.fit(DECAY, [1, 1], validation=0.25, tune={"lam": [0.001, 0.1]}),
        "history": plain.history,
        "optimum": plain.optima[0],
        "interrupted": sg.Interrupted(plain),
        "many grouped": curve.fit_many({**DECAY, "g": FIRMS["g"]}, [1, 1], by="g"),
        "many stacked": curve.fit_many({"t": T, "y": np.stack([Y, 2 * Y])}, [1, 1]),
    }


def _losses():
    a, k, t, y, lam = sp.symbols("a k t y lam")
    noted = sg.Likelihood("-(y - a*exp(-k*t))**2/2", "a k", reduction="sum")
    noted.note = "an attribute of the user's own"
    return {
        "loss text": sg.Loss("log(cosh(y - a*exp(-k*t)))", "a k", "lam*k**2"),
        "loss sympy": sg.LeastSquares(y - a * sp.exp(-k * t), [a, k], lam * a**2),
        "loss declared": sg.LeastSquares(["y - `w 1`[0]*exp(-`w 1`[1]*t)"], "`w 1`[2]"),
        "loss noted": noted,
    }


def _functions():
    w, x = sg.vector("w", 2), sg.vector("x", 2)
    holes = {
        "x": pa.table({"age": X[:, 0], "size": X[:, 1]}),
        "g": ["west" if row == 7 else FIRMS["g"][row] for row in ROW],
        "y": np.where(ROW == 4, np.nan, FIRMS["y"]),
    }
    weights = np.where(ROW == 7, np.nan, WEIGHTS)
    logistic = sg.Loss(sg.softplus(sg.dot(w, x)) + sg.dot(w, w), w)
    return {
        "function text": sg.compile("(1 - u)**2 + 100*(v - u**2)**2", "u v"),
        "function sympy": sg.compile(sg.logsumexp(w) + sg.dot(w, w), w),
        "function bound": sg.LeastSquares(CURVE, "a k", "lam*k**2").bind(DECAY, threads=1),
        "function sparse": logistic.bind({"x": scipy.sparse.csr_array(X * (X > 0))}),
        "function dropped": sg.LeastSquares(EFFECTS, "w a").bind(holes, weights, missing="drop"),
    }


def _integrations():
    s, y, c = sp.symbols("s y c")
    robust = SymbolicRegressor(sp.log(sp.cosh(c * (y - s))), constants={c: 2.0}, l2=0.01)
    return {
        "regressor": robust.fit(X, Y),
        "regressor unfitted": SymbolicRegressor("exp(s) - y*s", l1=0.001),
        "classifier": SymbolicClassifier(l2=0.1).fit(X, Y > 0.7),
        "classifier joint": SymbolicClassifier(l2=0.1).fit(X, ROW % 3),
        "classifier unfitted": SymbolicClassifier("exp(-y*s)", l2=0.1),
        "objective text": Objective("log(cosh(c*(y - s)))", {"c": 2}, newton=False),
        "objective sympy": Objective(sp.exp(c * s) - y * s, {c: 2}),
    }


def objects():
    """Each kind of object, by a name whose first word picks its questions."""
    methods = [sg.GD("1/(1 + t)", 0.5), sg.SGD(0.1), sg.Adam(beta1=0.8), sg.LBFGS(4)]
    return {
        **_fits(),
        **_losses(),
        **_functions(),
        **_integrations(),
        "shown methods": [*methods, sg.Newton(True), sg.LM()],
        "shown error": sg.SymgdError("A refusal."),
        "shown report": sg.check("abs(u) + u**3", "u"),
    }


def _ask_fit(fit):
    data = FIRMS if "w" in fit.params else DECAY
    simple = "x names loss status message method reason dropped validation_loss chosen trials"
    return {
        **{name: getattr(fit, name) for name in simple.split()},
        "history": fit.history,
        "optima": fit.optima,
        "stderr": fit.stderr,
        "intervals": fit.confidence_intervals(),
        "predicted": fit.predict("m", data),
        # The numbers, since the wording of a summary is free to improve.
        "summary": sorted(set(re.findall(r"\d+\.\d+", fit.summary()))),
    }


def _ask_many(fits):
    names = "x params stderr loss converged status iterations groups names"
    return [getattr(fits, name) for name in names.split()] + [fits.to_frame().index.name]


def _ask_loss(loss):
    fit = loss.fit(DECAY, [1, 1])
    return [repr(loss), getattr(loss, "note", None), fit.names, fit.x, fit.loss, fit.stderr]


def _ask_function(function):
    at = np.full(5 if "a[g]" in repr(function) else 2, 0.5)
    fit = function.minimize(at)
    return [function(at), function.hessian(at), fit.names, fit.x, fit.dropped]


def _ask_estimator(model, target, method):
    before = getattr(model, method)(X) if hasattr(model, "coef_") else None
    return [repr(model.loss), before, model.fit(X, target).coef_]


_QUESTIONS = {
    "fit": _ask_fit,
    "history": lambda history: history._asdict(),
    "optimum": lambda optimum: optimum._asdict(),
    "interrupted": lambda error: [isinstance(error, sg.Interrupted), error.fit.stderr],
    "many": _ask_many,
    "loss": _ask_loss,
    "function": _ask_function,
    "regressor": lambda model: _ask_estimator(model, Y, "predict"),
    "classifier": lambda model: _ask_estimator(model, Y > 0.9, "predict_proba"),
    "objective": lambda objective: [objective(Y, T), objective.metric(Y, T), objective.start(Y)],
    "shown": repr,
}


def answers(name, stored):
    """What an object says, in JSON's types."""
    told = _QUESTIONS[name.split()[0]](stored)
    return json.loads(json.dumps(told, default=lambda array: array.tolist()))


def _write():
    told = {}
    for name, stored in objects().items():
        path = FOLDER / name.replace(" ", "_")
        path.with_suffix(".pickle").write_bytes(pickle.dumps(stored, 4))
        if name in ("classifier", "regressor", "fit labelled"):
            joblib.dump(stored, path.with_suffix(".joblib"))
        if name in ("loss text", "function bound", "objective text", "many stacked"):
            path.with_suffix(".pickle0").write_bytes(pickle.dumps(stored, 0))
        if name.startswith("fit"):
            stored.save(path.with_suffix(".json"))
        told[name] = answers(name, stored)
    lines = ",\n".join(f"{json.dumps(name)}: {json.dumps(told[name])}" for name in told)
    (FOLDER / "answers.txt").write_text(f"{{\n{lines}\n}}\n")


if __name__ == "__main__":
    warnings.simplefilter("ignore", sg.ConvergenceWarning)
    _write()
