"""Steps that each read a parameter of their own have derivatives of a size linear in the steps."""

import numpy as np
import pytest
from agreement import close

import symgd as sg
from symgd.compiler.differentiate import crowding
from symgd.compiler.graph.walk import topological
from symgd.compiler.pipeline import graphs_of
from symgd.compiler.read.formula import Statement

STEPS = 11
U = np.cos(np.arange(STEPS))


def pendulum(steps, last):
    lines = (f"w = w + (u[{k}] - sin(q))/5; q = q + w/5; q{k} = q" for k in range(steps))
    return "\n".join(["q = s; w = 0", *lines, last])


def angles(u, s):
    q, w = [s], 0
    for force in u:
        w = w + (force - np.sin(q[-1])) / 5
        q.append(q[-1] + w / 5)
    return np.array(q[1:])


def jacobian(function, x):
    return np.array([function(x + 1e-99j * unit).imag * 1e99 for unit in np.eye(len(x))]).T


@pytest.fixture
def crowded(monkeypatch):
    """So that a few steps, which compile quickly, are taken as many are."""
    monkeypatch.setattr(crowding, "_MOST_TERMS", 10)


def test_the_hessian_grows_linearly():
    def nodes(steps):
        formula = Statement(pendulum(steps, "q^2 + dot(u, u)"), f"u[{steps}]").lower()
        result = graphs_of(formula).over_rows(frozenset(), frozenset(), False).hessian()
        return len(topological(output.value for output in result.outputs))

    assert nodes(80) < 2.1 * nodes(40)


@pytest.mark.usefixtures("crowded")
def test_a_hessian_by_columns_is_the_one_by_entries():
    f, x = sg.compile(pendulum(STEPS, "q^2 + s*sum(u^3)"), "u[n] s"), np.append(U, 0.3)
    evaluator = f._prepare(x, None)[0]
    assert evaluator.program.modes.hessian().is_crowded
    close(f.hessian(x), expected := f.hessian(x, sparse=True).toarray())
    close(evaluator.run("diagonal", x)[1 + len(x) :], expected.diagonal())


@pytest.mark.usefixtures("crowded")
def test_a_jacobian_and_normal_equations_by_columns():
    text = pendulum(STEPS, f"[{', '.join(f'q{k} - y' for k in range(STEPS))}, u/2]")
    data = {"s": np.array([0.1, 0.7, -1]), "y": np.array([1.0, 0, 2])}
    rows = [
        np.vstack([jacobian(lambda u, s=s: angles(u, s), U), np.eye(STEPS) / 2]) for s in data["s"]
    ]
    close(sg.compile(text, f"u[{STEPS}]").jacobian(U, {"s": 0.1, "y": 1}), rows[0])
    evaluator = sg.LeastSquares(text, f"u[{STEPS}]").bind(data)._prepare(U, None)[0]
    assert evaluator.program.modes.normal().is_crowded
    normal = evaluator.run("normal", U)[1 + STEPS :].reshape(STEPS, STEPS)
    close(normal, 2 * np.mean([row.T @ row for row in rows], axis=0))
