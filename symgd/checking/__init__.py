"""A formula in; a report out, on whether its derivatives are right."""

from itertools import islice
from typing import Any

import numpy as np

from symgd.api.model import with_where
from symgd.checking import accuracy, rules
from symgd.checking.convexity import convexity
from symgd.checking.given_point import fault_at
from symgd.checking.kinks import kinks
from symgd.checking.report import Report, Result
from symgd.checking.sampling import Sample, Sampler
from symgd.checking.subject import MOST_DENSE, Subject, Written

_POINTS = 3


def check(f: Any, wrt: Any, data: Any = None, *, gradient: Any = None, where: Any = None) -> Report:
    """Test the derivatives of a formula, and find its kinks and its convexity.

    The points are random but seeded, and lie inside the formula's domain.

    Parameters
    ----------
    f : SymPy expression, text, or a list of them
    wrt : symbol, list of symbols or names, or text such as "W[k,p] b[k]"
    data : mapping, optional
        Values of the other symbols, and sizes. Those left out get sample values. A value for a
        symbol of `wrt` says where to check: at that very point, and around it.
    gradient : SymPy expression, text, or a list of them, optional
        A hand-written gradient to test in place of ours, shaped as `gradient` returns it.
    where : list of SymPy equations, optional
        Named steps, such as ``Eq(h, omega + beta*prev(h, 1))``, and differential equations.

    Returns
    -------
    Report
        `ok` tells whether every test passed. Print it for the details.
    """
    f = with_where(f, where)
    with np.errstate(all="ignore"):  # leaving the domain is part of looking for it
        subject = Subject(f, wrt, data) if gradient is None else Written(f, wrt, data, gradient)
        return _report(subject, np.random.default_rng(0))


def _report(subject: Subject, rng: np.random.Generator) -> Report:
    sampler = Sampler(subject.formula, subject.given, rng)
    samples = [sampler.inside()]
    is_large = subject.point(samples[0]).size > MOST_DENSE  # mpmath is slow on so many entries
    samples += [sampler.inside() for _ in range(0 if is_large else _POINTS - 1)]
    far = islice(sampler.tails(samples), 1 if is_large else None)
    probes = [accuracy.Probe(subject, sampler, sample) for sample in samples]
    results = [
        _with_given_point(accuracy.values(probes), subject, sampler, samples[0]),
        accuracy.tails([accuracy.Probe(subject, sampler, point, tail=True) for point in far]),
        accuracy.taylor(probes, order=2),
        accuracy.taylor(probes, order=3),
        *(rule(probes, rng) for rule in rules.RULES),
    ]
    verdict = convexity(subject, sampler, samples)
    return Report(tuple(results), kinks(subject.formula), verdict, tuple(sampler.notes))


def _with_given_point(result: Result, subject: Subject, sampler: Sampler, near: Sample) -> Result:
    """The samples lie a hair away from the user's point, so that is tested by itself."""
    if not result.ok or sampler.given.keys().isdisjoint(subject.calculus.names):
        return result
    fault = fault_at(accuracy.Probe(subject, sampler, near | sampler.given))
    return Result(result.name, False, fault) if fault else result
