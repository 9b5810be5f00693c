"""A kernel's loops as a few lines of text."""

from collections.abc import Iterator

from symgd.compiler.graph.build import ROW, extent, in_order
from symgd.compiler.graph.describe import describe
from symgd.compiler.loops.form import Factorise, Output, Step, Write
from symgd.compiler.loops.outputs import Result
from symgd.compiler.loops.schedule import schedule

_MOST_LINES = 40


def list_loops(result: Result) -> str:
    """What is computed once, for each block of rows, and after the rows."""
    plan = schedule(result.outputs)
    titles = ("once", "for each block of rows, in one pass over the data", "after the rows")
    lines = []
    for title, steps in zip(titles, (plan.before, plan.rows, plan.after), strict=True):
        if steps:
            lines += [f"  {title}:", *(f"    {line}" for step in steps for line in _lines(step))]
    return "\n".join(lines[:_MOST_LINES] + ["  ... and more"] * (len(lines) > _MOST_LINES))


def _lines(step: Step) -> Iterator[str]:
    if isinstance(step, Factorise):
        yield f"factorise {describe(step.matrix, 3)}"
        return
    loops = [
        "row" if a is ROW else f"{describe(a)} < {describe(extent(a))}" for a in in_order(step.axes)
    ]
    if loops:
        yield f"for {', '.join(loops)}:"
    for write in step.writes[:_MOST_LINES]:
        yield "  " * bool(loops) + _action(write)


def _action(write: Write) -> str:
    value = describe(write.value, 3)
    if isinstance(write.target, Output):
        return f"out[{describe(write.target.position)}] += {value}"
    return f"keep {value}" if write.op == "store" else f"{write.op} of {value}"
