"""States of differential equations for the interpreter, and why a solve failed.

Both come from a small kernel, whose rows are the points at which the interpreter wants a state.
"""

import functools
import math
from typing import Any

import numpy as np

from symgd.compiler.graph.build import ROW, axes_for, in_order, load
from symgd.compiler.graph.describe import describe
from symgd.compiler.graph.equations import Component, input_array, operands_of, solution
from symgd.compiler.graph.evaluate import Interpreter
from symgd.compiler.graph.node import Array, Node
from symgd.compiler.loops.equations.solve import REPORT, entry_of, solve_of
from symgd.compiler.loops.equations.trajectory import Status
from symgd.compiler.modes import Modes
from symgd.compiler.read.tensor import Tensor
from symgd.runtime.data.dataset import Dataset, Labels
from symgd.runtime.evaluator import out_of_memory
from symgd.runtime.frame import Frame, address_of
from symgd.runtime.program import Program, program_for

_TIME = Array("time", by_row=True)


def interpreted(node: Node, run: Interpreter) -> Any:
    """The array of a state node."""
    component, axes = node.attr, in_order(node.axes)
    found = _on_kernel(node, run, reports=False)[_group(component).index(component)]
    shape = np.shape(run.spread(node.args[0], axes))
    indices = (np.ravel(run.spread(index, axes)).astype(np.intp) for index in operands_of(node)[2])
    return found[(np.arange(math.prod(shape)), *indices)].reshape(shape)[()] * run.number(1)


def failure(node: Node, run: Interpreter) -> str:
    """Why a state whose operands are finite is not, in words that name the time and the state."""
    system, axes = node.attr.system, in_order(node.axes)
    point = int(np.argmin(np.isfinite(np.ravel(run(node)).astype(float))))
    blocks, group = _on_kernel(node, run, reports=True), _group(node.attr)
    report = {
        name: np.concatenate([np.ravel(block[point]) for block in blocks[k :: len(REPORT)]])
        for k, name in enumerate(REPORT)
    }
    status, reached = Status(int(report["status"][0])), report["time"][0]
    asked = float(np.ravel(run.spread(node.args[0], axes))[point])
    if status is Status.RUNNING and asked < reached:
        return f"{describe(node)} is asked for at the time {asked:g}, before the initial time"
    if status is Status.EARLY_JUMP:
        return f"a jump comes before the initial time {reached:g}"
    names = [
        system.label(each.state) + (str(list(index)) if index else "")
        for each, block in zip(group, blocks[:: len(REPORT)], strict=True)
        for index in np.ndindex(block.shape[1:])
    ]
    return f"the differential equations fail at the time {reached:.6g}, where " + _account(
        status, names, report["state"], report["rate"]
    )


def _account(status: Status, names: list[str], states: np.ndarray, rates: np.ndarray) -> str:
    """The state at fault is one that has no finite rate, or else the one that changes fastest."""
    with np.errstate(all="ignore"):
        pace = np.nan_to_num(abs(rates / states), nan=0)
    is_broken = ~np.isfinite(rates + states)
    worst = int(np.argmax(is_broken) if is_broken.any() else np.argmax(pace))
    state = f"the state {names[worst]} is {states[worst]:.6g}"
    if status is Status.TOO_LONG:
        return f"{state}, and the steps have run out. It oscillates or switches too often"
    if is_broken.any():
        return f"{state} and its rate is not finite"
    return f"{state} and no step is short enough to follow it"


def _group(component: Component) -> list[Component]:
    """The same derivative of every state. One kernel gives them all."""
    return [component._replace(state=state) for state in range(len(component.system.states))]


@functools.lru_cache(maxsize=32)
def _program(first: Component, reports: bool) -> Program:
    inputs = []
    for array in first.system.inputs:
        axes, column = axes_for(array.shape), Array(array.name, array.shape, by_row=True)
        inputs.append(input_array(load(column, ROW, *axes), axes))
    outputs, time = [], load(_TIME, ROW)
    for component in _group(first):
        axes = axes_for(component.shape)
        node = solution(component, time, inputs, *axes)
        solve = solve_of([node], [time], reports=True)
        parts = [entry_of(solve, k, component, *axes) for k in range(len(REPORT))]
        outputs += [Tensor(part, axes) for part in (parts if reports else [node])]
    return program_for(Modes((), tuple(outputs)), "auto")


def _on_kernel(node: Node, run: Interpreter, reports: bool) -> list[np.ndarray]:
    """Each output of the kernel, with a row for each point of the node's axes."""
    axes, (time, inputs, _) = in_order(node.axes), operands_of(node)
    columns = {_TIME.name: np.ravel(run.spread(time, axes)).astype(float)}
    rows = len(columns[_TIME.name])
    for array, value in zip(node.attr.system.inputs, inputs, strict=True):
        own = [int(run(length)) for length in array.shape]
        lead = [int(run(index.attr[0])) if index in value.axes else 1 for index in axes]
        full = (*np.shape(run.spread(time, axes)), *own)
        entries = np.broadcast_to(np.reshape(run(value), (*lead, *own)), full)
        columns[array.name] = np.array(entries.reshape(rows, *own), float)
    program = _program(node.attr._replace(state=0), reports)
    sizes = {name: int(run.values[name]) for name in program.signature.sizes}
    no_formula: Any = None  # a frame reads only the values
    frame = Frame(program.signature, Dataset(no_formula, {}, columns, rows, {}, Labels()), sizes)
    shapes = [(rows, *(int(run(n)) for n in each.shape)) for each in program.modes.outputs]
    ends = np.cumsum([math.prod(shape) for shape in shapes])
    out = np.zeros(ends[-1])
    if program.kernel("each_row").on_addresses(frame.address, 0, 0, address_of(out), 0, rows, 0, 0):
        raise out_of_memory()
    return [part.reshape(shape) for part, shape in zip(np.split(out, ends), shapes, strict=False)]
