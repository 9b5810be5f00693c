"""SymPy expressions evaluated and differentiated in mpmath, with nothing of symgd's."""

import itertools
import operator
from functools import reduce

import mpmath
import numpy as np
import sympy as sp

mp = mpmath.mp.clone()
mp.dps = 60
_STEP = mp.mpf("1e-15")
_FUNCTIONS = {
    "Add": lambda *terms: sum(terms),
    "Mul": lambda *factors: reduce(operator.mul, factors),
    "Pow": operator.pow,
    "Abs": abs,
    "Max": max,
    "Min": min,
    "Mod": lambda a, b: a - b * mp.floor(a / b),
    "ceiling": mp.ceil,
    "Heaviside": lambda x, at_zero: at_zero if x == 0 else mp.mpf(x > 0),
    "KroneckerDelta": lambda i, j: mp.mpf(i == j),
    "polygamma": lambda order, x: mp.psi(int(order), x),
    "lowergamma": lambda s, x: mp.gammainc(s, 0, x),
    "uppergamma": lambda s, x: mp.gammainc(s, x),
    "LambertW": lambda x, k=0: mp.lambertw(x, int(k)),
    "Ei": mp.ei,
    "And": lambda *parts: all(parts),
    "Or": lambda *parts: any(parts),
    "Not": operator.not_,
    "ITE": lambda condition, a, b: a if condition else b,
    "Equality": operator.eq,
    "Unequality": operator.ne,
    "StrictLessThan": operator.lt,
    "LessThan": operator.le,
    "StrictGreaterThan": operator.gt,
    "GreaterThan": operator.ge,
    "MatAdd": lambda *terms: sum(terms),
    "MatMul": lambda *factors: reduce(lambda a, b: np.dot(a, b), factors),
    "HadamardProduct": lambda *factors: reduce(operator.mul, factors),
    "HadamardPower": operator.pow,
    "Transpose": np.transpose,
    "Trace": np.trace,
    "Determinant": lambda a: mp.det(mp.matrix(a.tolist())),
    "MatPow": lambda a, n: np.array((mp.matrix(a.tolist()) ** int(n)).tolist()),
    "Inverse": lambda a, n: np.array((mp.matrix(a.tolist()) ** -1).tolist()),
    "DiagMatrix": lambda vector: np.diag(vector.ravel()),
    "MatrixElement": lambda a, i, j: _entry(a, (i, j)),
    "Maximum": np.max,
    "Identity": lambda n: np.eye(int(n), dtype=int).astype(object),
    "ZeroMatrix": lambda rows, cols: np.full((int(rows), int(cols)), mp.zero),
    "OneMatrix": lambda rows, cols: np.full((int(rows), int(cols)), mp.one),
}


def _entry(array, indices):
    assert all(0 <= i < n for i, n in zip(indices, array.shape, strict=True)), "out of range"
    return array[tuple(map(int, indices))]


def evaluate(expr, values):
    """An expression, given a number or an array for each symbol's name."""
    scope = {
        name: np.frompyfunc(mp.mpf, 1, 1)(np.asarray(v).astype(object))
        for name, v in values.items()
    }
    return _Evaluation(scope)(
        sp.ImmutableMatrix(expr) if isinstance(expr, list | sp.Matrix) else expr
    )


class _Evaluation:
    def __init__(self, scope):
        self.scope, self.done = scope, {}

    def __call__(self, expr):
        if id(expr) not in self.done:
            self.done[id(expr)] = expr, self._compute(expr)
        return self.done[id(expr)][1]

    def _with(self, variables, values):
        return _Evaluation(self.scope | dict(zip(variables, values, strict=True)))

    def _compute(self, expr):
        name = type(expr).__name__
        if isinstance(expr, sp.Symbol):
            return self.scope[expr if expr in self.scope else expr.name]
        if isinstance(expr, sp.MatrixSymbol):
            return np.reshape(self.scope[expr.name], [int(self(sp.S(n))) for n in expr.shape])
        if isinstance(expr, sp.Indexed):
            return _entry(self.scope[expr.base.name], [self(index) for index in expr.indices])
        if expr in (sp.true, sp.false):
            return bool(expr)
        if isinstance(expr, sp.MatrixBase):
            return np.array([[self(entry) for entry in row] for row in expr.tolist()])
        if expr.is_Atom:
            return mp.mpf(expr.p) / expr.q if expr.is_Rational else mp.mpf(str(expr.evalf(mp.dps)))
        if isinstance(expr, sp.Piecewise):
            return next((self(value) for value, condition in expr.args if self(condition)), mp.nan)
        if isinstance(expr, sp.Sum | sp.Product):
            return self._reduce(expr.function, expr.limits, "Add" if name == "Sum" else "Mul")
        if isinstance(expr, sp.BlockMatrix):
            return np.block([[self(block) for block in row] for row in expr.blocks.tolist()])
        if isinstance(expr, sp.FunctionMatrix):
            rows, cols = ([mp.mpf(k) for k in range(int(self(n)))] for n in expr.shape)
            return np.array([[self._apply(expr.lamda, i, j) for j in cols] for i in rows])
        if name in ("ElementwiseApplyFunction", "Entrywise"):
            return np.frompyfunc(lambda x: self._apply(expr.function, x), 1, 1)(self(expr.expr))
        return (_FUNCTIONS.get(name) or getattr(mp, name))(*map(self, expr.args))

    def _apply(self, function, *operands):
        return self._with(function.variables, operands)(function.expr)

    def _reduce(self, term, limits, op):
        if not limits:
            return self(term)
        index, first, last = limits[-1]
        parts = [
            self._with([index], [mp.mpf(k)])._reduce(term, limits[:-1], op)
            for k in range(int(self(first)), int(self(last)) + 1)
        ]
        return _FUNCTIONS[op](mp.mpf(op == "Mul"), *parts)


def floats(values):
    """The nearest doubles."""
    return np.vectorize(float, otypes=[float])(values)


def derivatives(expr, at, data):
    """The flat value, the Jacobian, and the Hessian of the first entry, by central differences."""
    point = np.array([mp.mpf(float(x)) for value in at.values() for x in np.ravel(value)])
    ends = np.cumsum([np.size(value) for value in at.values()])[:-1]

    def f(shift):
        parts = zip(at.items(), np.split(point + shift, ends), strict=True)
        moved = {name: part.reshape(np.shape(value)) for (name, value), part in parts}
        return np.ravel(evaluate(expr, data | moved))

    steps = np.eye(point.size, dtype=int).astype(object) * _STEP
    centre, ahead, behind = f(0), [f(step) for step in steps], [f(-step) for step in steps]
    bends = [(a + b - 2 * centre)[0] for a, b in zip(ahead, behind, strict=True)]
    hessian = np.diag(bends)
    for i, j in itertools.combinations(range(point.size if centre.size == 1 else 0), 2):
        both = (f(steps[i] + steps[j]) + f(-steps[i] - steps[j]) - 2 * centre)[0]
        hessian[i, j] = hessian[j, i] = (both - bends[i] - bends[j]) / 2
    jacobian = (np.array(ahead) - np.array(behind)).T / (2 * _STEP)
    return floats(centre), floats(jacobian), floats(hessian / _STEP**2)
