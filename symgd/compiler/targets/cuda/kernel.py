"""A loop form as CUDA kernels. They differ from C in where their memory lies.

Thread k of T takes the rows k, k + T, ... and adds them into sums of its own. `fold` then adds
those in a fixed order. No two threads write to one place, so there is no atomic addition and no
barrier, and a run repeats to the bit.
"""

import re
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from symgd.compiler.graph.build import ROW_COUNT, mul_all, size
from symgd.compiler.graph.node import Node, const
from symgd.compiler.graph.operations import OPERATIONS
from symgd.compiler.loops.form import ALL_ROWS, FIRST_ROW, Buffer, Loops, Statement
from symgd.compiler.loops.lower import Target
from symgd.compiler.loops.signature import DIRECTION, Signature
from symgd.compiler.targets.c import CModule, CPrinter
from symgd.compiler.targets.cuda.phases import not_covered, phases_of
from symgd.compiler.targets.source.expressions import ATOM, Code
from symgd.compiler.targets.source.module import indented, listed, needed
from symgd.compiler.targets.source.names import Names, is_safe_in_c

_MOST_LOCAL_DOUBLES = 256  # that a thread declares, for the compiler to keep in registers if it can
_MOST_ARGUMENTS = 500  # of 8 bytes each, where CUDA allows a kernel 4,096 bytes
_INTEGERS = {1: "char", 2: "short", 4: "int", 8: "long long"}
_PRELUDE = """\
#ifndef INFINITY
#define INFINITY __longlong_as_double(0x7ff0000000000000LL)
#endif
#ifndef NAN
#define NAN __longlong_as_double(0x7ff8000000000000LL)
#endif
#define THREAD ((ptrdiff_t)blockIdx.x * blockDim.x + threadIdx.x)

/* One thread's array. Threads' entries lie side by side, so that a warp reads them at once. */
struct Interleaved {
    double *first;
    ptrdiff_t step;
    __device__ double &operator[](ptrdiff_t k) const { return first[k * step]; }
};

/* Adds each entry's first `count` partial sums into `width` of them, or with 1 into its total. */
extern "C" __global__ void fold(
    double *totals, double *partials, ptrdiff_t entries, ptrdiff_t threads, ptrdiff_t count,
    ptrdiff_t width)
{
    const ptrdiff_t entry = THREAD / width, lane = THREAD % width;
    if (entry >= entries) return;
    double sum = 0.0;
    for (ptrdiff_t k = lane; k < count; k += width) sum += partials[entry * threads + k];
    if (width > 1) partials[entry * threads + lane] = sum;
    else totals[entry] += sum;
}"""


def _is_safe(name: str) -> bool:
    """Whether a name can stay. No word of C++ or CUDA ends in an underscore, so ours all do."""
    return is_safe_in_c(name) and name.endswith("_") and "__" not in name


def _c_type(dtype: np.dtype) -> str:
    if dtype.kind == "f":
        return "double" if dtype.itemsize == 8 else "float"
    return f"{'signed' if dtype.kind == 'i' else 'unsigned'} {_INTEGERS[dtype.itemsize]}"


class _Printer(CPrinter):
    shortens = False

    def __init__(self, source: "CudaSource") -> None:
        super().__init__(source)
        self.source = source

    def read(self, node: Node) -> Code:
        if not node.attr.by_row:
            return super().read(node)
        name = self.names[node.attr.name]
        terms = (f"{self.whole(i).within(ATOM)} * {name}step{k}" for k, i in enumerate(node.args))
        return self.cast(Code(f"{name}[{' + '.join(terms)}]"), "real")

    def over_rows(self, body: list[str], backwards: bool) -> list[str]:
        row, rows = self.source.row, self.names[ROW_COUNT.attr]
        opening = f"for (ptrdiff_t {row} = THREAD; {row} < {rows}; {row} += threads) {{"
        return [opening, *indented(body), "}"]


class CudaSource(CModule):
    """The kernels `before`, `rows`, `fold` and `after`, at fixed sizes.

    All but `fold` take: `memory`, which starts as zeros and ends with the result; `scratch`, zeros
    too; the point; the direction; the first row, the number of rows and of all rows; the number of
    threads; and then each symbol of the signature, a column being followed by its steps.

    Attributes
    ----------
    kernels : those of `before`, `rows` and `after` that have work to do.
    totals, result : where the sums over rows and the result begin in `memory`.
    entries : how many sums each thread leaves at the start of `scratch`.
    room : how many numbers each thread needs in `scratch`.
    """

    language = "CUDA"
    target = Target(CModule.lowered, longest_function=2**62)  # a kernel is never cut up

    def __init__(
        self,
        loops: Loops,
        signature: Signature,
        length: Node,
        measure: Callable[[Node], int],
        types: Mapping[str, np.dtype],
    ) -> None:
        symbols = [array.name for array in (*signature.params, *signature.data)]
        super().__init__(Names([*symbols, *signature.sizes, DIRECTION], _is_safe))
        self.names.alias(FIRST_ROW.attr, "first")
        self.names.alias(ALL_ROWS.attr, "all_rows")
        self.signature, self.measure, self.phases = signature, measure, phases_of(loops)
        # `memory` holds the shared buffers, then the sums over rows, and then the result.
        self._starts, self.result = dict[Buffer, int](), 0
        for buffer in (*self.phases.shared, *self.phases.totals):
            self._starts[buffer] = self.result
            self.result += self._length(buffer.shape)
        self.totals = sum(self._length(buffer.shape) for buffer in self.phases.shared)
        self._scattered = measure(length) if self.phases.scatters else 0
        self.entries = self.room = self.result - self.totals + self._scattered
        bodies = {
            "before": self._by_one_thread(self.phases.before),
            "rows": self._by_many_threads(),
            "after": self._by_one_thread(self.phases.after),
        }
        self.kernels = [name for name, body in bodies.items() if body]
        self.text = self._text({name: bodies[name] for name in self.kernels}, types)

    def private_name(self, stem: str) -> str:
        return self.names.fresh(f"symgd_{stem}_")

    def external(self, node: Node, operands: list[Code]) -> Code:
        name = node.attr.name if node.op == "user" else OPERATIONS[node.op].sympy or node.op
        raise not_covered(f"the function {name}, which the formula or its derivatives need")

    def _length(self, shape: Sequence[Node]) -> int:
        return self.measure(mul_all(shape))

    def _text(self, bodies: Mapping[str, list[str]], types: Mapping[str, np.dtype]) -> str:
        arguments = self._arguments(types)
        sizes = [
            f"constexpr ptrdiff_t {self.names[name]} = {self.measure(size(name))};"
            for name in self.signature.sizes
        ]
        helpers = [re.sub(r"(?m)^static ", "static __device__ ", text) for text in self.helpers]
        kernels = [
            [*listed(f'extern "C" __global__ void {name}(', arguments, ")"), "{", *indented(b), "}"]
            for name, b in bodies.items()
        ]
        return "\n\n".join([_PRELUDE, "\n".join(sizes), *helpers, *map("\n".join, kernels)]) + "\n"

    def _arguments(self, types: Mapping[str, np.dtype]) -> list[str]:
        counts = ("first", self.names[ROW_COUNT.attr], "all_rows", "threads")
        found = [f"double *__restrict__ {name}" for name in ("memory", "scratch")]
        found += [f"const double *__restrict__ {name}" for name in ("at", self.names[DIRECTION])]
        found += [f"ptrdiff_t {name}" for name in counts]
        for array in self.signature.data:
            name = self.names[array.name]
            if array.by_row:
                found.append(f"const {_c_type(types[array.name])} *__restrict__ {name}")
                found += [f"ptrdiff_t {name}step{k}" for k in range(1 + len(array.shape))]
            elif array.shape:
                found.append(f"const double *__restrict__ {name}")
            else:
                found.append(f"const double {name}")
        if len(found) > _MOST_ARGUMENTS:
            raise not_covered(f"{len(self.signature.data)} separate symbols of data")
        return found

    def _definitions(
        self, printer: _Printer, buffers: Sequence[Buffer], kind: str
    ) -> dict[str, str]:
        """The statement that finds each parameter, each of some buffers, and the result."""
        found = {"out": f"double *out = memory + {self.result};"}
        for array, start in zip(self.signature.params, self.signature.layout.starts, strict=False):
            name = self.names[array.name]
            found[name] = _alias("const double", name, array.shape, f"at[{self.measure(start)}]")
        for buffer in buffers:
            name = printer.in_memory(buffer)
            found[name] = _alias(kind, name, buffer.shape, f"memory[{self._starts[buffer]}]")
        return found

    def _by_one_thread(self, body: list[Statement]) -> list[str]:
        printer = _Printer(self)
        definitions = self._definitions(printer, list(self._starts), "double")
        return needed(definitions, printer.body(Loops(body, [], False), "kernel"))

    def _by_many_threads(self) -> list[str]:
        if not self.phases.rows.body:
            return []
        printer = _Printer(self)
        definitions = self._definitions(printer, self.phases.shared, "const double")
        sums = {printer.in_memory(b): self._starts[b] - self.totals for b in self.phases.totals}
        body = printer.body(Loops([self.phases.rows], [], False), "kernel")
        own = {name: shape for name, shape in printer.buffers.items() if name not in definitions}
        if self.phases.scatters:
            del definitions["out"]
            own["out"], sums["out"] = (const(self._scattered),), self.result - self.totals
        opening, closing = self._own_memory(own, sums)
        return ["if (THREAD >= threads) return;", *needed(definitions, opening + body + closing)]

    def _own_memory(
        self, shapes: Mapping[str, Sequence[Node]], sums: Mapping[str, int]
    ) -> tuple[list[str], list[str]]:
        """Declare a thread's arrays, and leave its sums in their places. Long ones live there."""
        opening, closing, free = [], [], _MOST_LOCAL_DOUBLES
        for name in sorted(shapes, key=lambda name: self._length(shapes[name])):
            length, start = self._length(shapes[name]), sums.get(name, self.room)
            place = f"Interleaved{{scratch + {start} * threads + THREAD, threads}}"
            if not shapes[name]:
                opening.append(f"double {name} = 0.0;")
                closing.append(f"{place}[0] = {name};")
            elif 0 < length <= free:
                free -= length
                opening.append(f"double {name}[{length}] = {{}};")
                if name in sums:
                    closing.append(f"for (int k = 0; k < {length}; k++) {place}[k] = {name}[k];")
            else:
                opening.append(f"const auto {name} = {place};")
                self.room = max(self.room, start + length)
        return opening, closing


def _alias(kind: str, name: str, shape: Sequence[Node], place: str) -> str:
    return f"{kind} *{name} = &{place};" if shape else f"{kind} &{name} = {place};"
