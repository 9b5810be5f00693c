"""Refuse data that a density or a table does not allow, by row."""

import numpy as np

from symgd.compiler.graph.build import ROW, ROW_COUNT, both, in_order, load, lt
from symgd.compiler.graph.describe import describe
from symgd.compiler.graph.evaluate import Interpreter
from symgd.compiler.graph.indices import clip_indices
from symgd.compiler.graph.node import Array
from symgd.compiler.graph.rows import WEIGHT, by_rows
from symgd.compiler.graph.walk import arrays_in
from symgd.compiler.read.relations import Requirement
from symgd.compiler.structure import lengths_in, size_names
from symgd.errors import SymgdError
from symgd.runtime.data.dataset import Dataset
from symgd.runtime.data.index_check import blocks


class OutsideSupport(SymgdError):
    """A refusal of one row, which the command line numbers in its own way."""

    def __init__(self, fault: str, row: int | None, rule: str, advice: str) -> None:
        super().__init__(fault, row, rule, advice)
        self.row = row

    def told(self, where: str) -> str:
        """The message, given the words for the row."""
        return f"{self.args[0]}{where}, but {self.args[2]}. {self.args[3]}"

    def __str__(self) -> str:
        return self.told("" if self.row is None else f" in row {self.row}, counting from 0")


def check_support(dataset: Dataset) -> None:
    """Raise at the first value that is outside. Missing values and rows of weight 0 pass."""
    for requirement in dataset.formula.demands.requirements:
        _check(requirement, dataset)


def _check(requirement: Requirement, dataset: Dataset) -> None:
    outside = requirement.outside
    if WEIGHT in dataset.columns and dataset.columns.keys() & arrays_in([outside]):
        outside = both(outside, lt(0, load(Array(WEIGHT))))
    outside, value = by_rows(clip_indices([outside, requirement.value]), dataset.columns)
    sizes, axes = dataset.lengths, in_order(outside.axes | value.axes | {ROW})
    if any(size_names(length) - {*sizes, ROW_COUNT.attr} for length in lengths_in([outside])):
        return  # a size comes with the start; the loss is then refused as not finite
    for first, values in blocks(dataset, arrays_in([outside, value])):
        interpreter = Interpreter({**sizes, **values})
        if np.any(interpreter(outside)):
            place = tuple(np.argwhere(interpreter.spread(outside, axes))[0])
            fault = f"{describe(value)} is {float(interpreter.spread(value, axes)[place]):.15g}"
            row = first + int(place[0]) if ROW in outside.axes else None
            raise OutsideSupport(fault, row, requirement.words, requirement.advice)
