"""A compiled function whose rows see each other. Its value has a leading axis of rows."""

from functools import cached_property
from typing import Any

import numpy as np

from symgd.compiler.graphs import Graphs
from symgd.runtime.data.dataset import Dataset
from symgd.runtime.data.sizes import Sizes, size_value
from symgd.runtime.evaluator import Evaluator


class ByRow(Evaluator):
    """Gives the modes of a vector-valued function from each row's value and Jacobian."""

    def __init__(self, graphs: Graphs, dataset: Dataset, sizes: Sizes) -> None:
        super().__init__(graphs, dataset, sizes)
        self.is_scalar = False

    @cached_property
    def value_shape(self) -> tuple[int, ...]:
        return self.rows, *(size_value(n, self.sizes) for n in self.dataset.formula.shape)

    def run(self, mode: str, x: np.ndarray, v: Any = None) -> np.ndarray:
        if mode in ("each_row", "each_jacobian"):
            return super().run(mode, x)
        if mode == "value" and len(self.graphs.outputs) == 1:
            return super().run("each_row", x)
        both = super().run("each_jacobian", x)
        value, jacobian = both[: self.outputs], both[self.outputs :].reshape(self.outputs, -1)
        if mode in ("jvp", "vjp"):
            return np.asarray(jacobian @ v if mode == "jvp" else v @ jacobian)
        return {"value": value, "jacobian": jacobian.ravel(), "value_and_jacobian": both}[mode]

    def sparse(self, matrix: str, x: np.ndarray, shape: tuple[int, int]) -> Any:
        from scipy.sparse import csr_array

        return csr_array(self.run(matrix, x).reshape(shape))
