"""Print how well default fits do on problems with certified answers.

SYMGD_REFERENCE_DATA=FOLDER python tests/benchmarks/scores.py
"""

import json
import os
import sys
import warnings
from pathlib import Path

import numpy as np
from timing import row

sys.path.append(str(Path(__file__).parent.parent))
import problems


def nist(title, files):
    scores = {}
    for file in files:
        problem = json.loads((Path(os.environ["SYMGD_REFERENCE_DATA"]) / file).read_text())
        scores[problem["name"]] = np.array(
            [(fit.converged, *digits) for fit, *digits in problems.nist_scores(problem)]
        )
    every = np.vstack(list(scores.values()))
    worst = [min(scores, key=lambda name, k=k: scores[name][:, k].min()) for k in (1, 2)]
    cells = (
        f"{every[:, k].min():.1f} ({name}); median {np.median(every[:, k]):.1f}"
        for k, name in zip((1, 2), worst, strict=True)
    )
    row(title, f"{int(every[:, 0].sum())} of {len(every)}", *cells)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    row("Problems", "Reached the answer", "Fewest digits of a parameter", "Of a standard error")
    row(*["---"] * 4)
    nist(
        "NIST nonlinear: 27 sets, 2 starts, each unit changed by 10⁹ both ways", problems.NIST[:27]
    )
    nist("NIST linear: 11 sets, likewise", problems.NIST[27:])
    reached = sum(problems.is_listed_minimum(problems.fit_mgh(p).loss, p) for p in problems.MGH)
    row("Moré, Garbow and Hillstrom", f"{reached} of {len(problems.MGH)}", "", "")
    fits = [(problems.fit_real(case), case) for case in problems.REAL_FITS]
    matched = sum(abs(fit.loss / case["total"] - 1) < 1e-9 for fit, case in fits)
    estimates = min(problems.digits(fit.x, case["x"]) for fit, case in fits)
    errors = min(
        problems.digits(np.sqrt(fit.covariance().diagonal()), case["stderr"])
        for fit, case in fits
        if case["stderr"]
    )
    row(
        "Models on statsmodels' and scikit-learn's data",
        f"{matched} of {len(fits)}",
        f"{estimates:.1f}",
        f"{errors:.1f}",
    )
