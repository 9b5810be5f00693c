"""The compiler's stages, in order.

    read            Statement.lower    text or SymPy  ->  Formula: graphs of typed nodes
    stabilise       graphs_of          Formula        ->  Graphs, in forms that keep their digits
    spread          Graphs.over_rows   and columns    ->  Modes, with a method for each kernel
    differentiate   a method of Modes                 ->  Result: terms, each with its place
    lower           loops_of           Result         ->  Loops: statements and buffers
    print           kernel_code, source    Loops      ->  LLVM, numba, CUDA, C or NumPy

Each stage runs when its result is first needed, and the first three are kept for equal formulas.
"""

import functools
import importlib
from typing import Any

from symgd.compiler.graph.build import add_all, sum_over
from symgd.compiler.graph.collector import uncollected
from symgd.compiler.graph.indices import clip_indices
from symgd.compiler.graph.like_terms import LikeTerms
from symgd.compiler.graph.links.knots import through_links
from symgd.compiler.graph.node import Node
from symgd.compiler.graph.walk import arrays_in, topological
from symgd.compiler.graphs import Graphs
from symgd.compiler.loops.form import Loops
from symgd.compiler.loops.lower import lower
from symgd.compiler.loops.outputs import Result
from symgd.compiler.loops.signature import Signature
from symgd.compiler.read.formula import Formula
from symgd.compiler.read.tensor import Tensor
from symgd.compiler.stabilise import stabilise
from symgd.compiler.structure import sees_rows
from symgd.compiler.targets.source.subject import Subject
from symgd.compiler.targets.source.unrolling import in_entries
from symgd.errors import SymgdError, suggestion

Columns = frozenset[str] | None
# The printers, as "module:class" under `targets`. Each is imported when it is first used.
KERNELS = {
    "auto": "llvm.kernel_module:KernelModule",
    "numba": "numba.kernel:KernelSource",
    "cuda": "cuda.kernel:CudaSource",
}
FILES = {"numba": "numba.file:NumbaFile", "numpy": "numpy.file:NumpyFile", "c": "c:CFile"}
_LEAST_ROLLED_FIRST = 3000  # nodes; fewer take little time to stabilise one by one
_MOST_SAMPLED = 1 / 3  # of the nodes; a longer sample would cost as much as it saves


@functools.lru_cache(maxsize=64)
def stabilised(formula: Formula) -> tuple[list[Node], list[str]]:
    """The formula's roots in stable form, and the identities that were used."""
    return stabilise(formula.roots, formula.unknowns)


def _rolled_and_stabilised(formula: Formula) -> list[Node]:
    """Thousands of like terms are stabilised as one, if that takes each rule that a few do."""
    if len(formula.nodes) >= _LEAST_ROLLED_FIRST:
        like, names = LikeTerms(formula.roots, formula.params), formula.unknowns
        if len(topological(sample := like.sampled())) <= len(formula.nodes) * _MOST_SAMPLED:
            roots, rules = stabilise(like.rolled(), names)
            if set(rules).issuperset(stabilise(sample, names)[1]):
                return roots
    return stabilised(formula)[0]


@functools.lru_cache(maxsize=64)
@uncollected()
def graphs_of(formula: Formula, kind: str = "function", as_typed: bool = False) -> Graphs:
    """`kind` is "function", "loss", "likelihood" or "least squares".

    Graphs that people will read are `as_typed`, with no terms rolled up.
    """
    stable = stabilised(formula)[0] if as_typed else _rolled_and_stabilised(formula)
    clip = functools.partial(clip_indices, params=formula.unknowns)
    *roots, penalty = through_links(stable, clip)
    outputs = tuple(Tensor(node, t.axes) for node, t in zip(roots, formula.outputs, strict=True))
    if kind == "least squares":
        squares = add_all(sum_over(residual.node**2, *residual.axes) for residual in outputs)
        return Graphs(formula.params, (Tensor(squares),), outputs, penalty)
    outputs = (Tensor(-roots[0]),) if kind == "likelihood" else outputs
    return Graphs(formula.params, outputs, (), penalty)


def columns_of(formula: Formula, kind: str, known: Columns) -> frozenset[str]:
    """The symbols that vary by row. Until data tells, a loss takes all but the penalty's."""
    if known is None and (kind != "function" or sees_rows(formula)):
        return frozenset(formula.data).difference(arrays_in([formula.penalty]))
    return known or frozenset()


def loops_of(result: Result, backend: str) -> Loops:
    """The statements that add a result to `out`, in the operations that a back end has."""
    return lower([result.outputs], _printer(KERNELS[backend]).target)


def kernel_code(
    result: Result, signature: Signature, backend: str, **fixed: Any
) -> tuple[Loops, Any]:
    """A kernel's loop form, and that printed. A GPU's is `fixed` to some sizes and types."""
    loops = loops_of(result, backend)
    return loops, _printer(KERNELS[backend])(loops, signature, result.length, **fixed)


def subject_of(
    formula: Formula, kind: str, reduction: str | None, known: Columns, only: Any = None
) -> Subject:
    """What a stand-alone file computes: the value and its derivatives, or `only` some."""
    columns = columns_of(formula, kind, known)
    is_unbound = known is None and (kind != "function" or bool(columns))
    graphs = graphs_of(formula, kind, as_typed=True)

    def of_entries() -> Graphs:
        return graphs_of(in_entries(formula), kind, as_typed=True)

    return Subject(formula, kind, reduction, graphs, columns, is_unbound, only, of_entries)


def source(subject: Subject, language: str, name: str) -> str:
    """That file, each of whose functions is lowered and printed. `name` begins those of C."""
    if not isinstance(language, str) or language.lower() not in FILES:
        raise SymgdError(
            f"The language must be 'numba', 'numpy' or 'c', not {language!r}."
            f"{suggestion(str(language), FILES)}"
        )
    return str(_printer(FILES[language.lower()])(subject, name).text())


def _printer(path: str) -> Any:
    module, name = path.split(":")
    return getattr(importlib.import_module(f"symgd.compiler.targets.{module}"), name)
