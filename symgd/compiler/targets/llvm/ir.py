"""A small writer of LLVM's text form."""

import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple


class Value(NamedTuple):
    """A register or a constant. `element` is "double", "i64", "i32", "i1" or "ptr"."""

    name: str
    element: str = "i64"
    width: int = 1

    @property
    def type(self) -> str:
        """Its LLVM type."""
        return type_of(self.element, self.width)

    def __str__(self) -> str:
        return f"{self.type} {self.name}"


def type_of(element: str, width: int) -> str:
    """A scalar type, or a vector of it."""
    return element if width == 1 else f"<{width} x {element}>"


def suffix(value: Value) -> str:
    """How an intrinsic's name spells a type."""
    element = {"double": "f64", "ptr": "p0"}.get(value.element, value.element)
    return element if value.width == 1 else f"v{value.width}{element}"


def real(number: float) -> Value:
    """A double, written by its bits so that no digit is lost."""
    return Value("0x" + struct.pack(">d", number).hex(), "double")


def integer(number: int, element: str = "i64") -> Value:
    """An integer constant."""
    return Value(str(number), element)


def lane_numbers(lanes: Sequence[int], element: str = "i64") -> Value:
    """A constant vector of integers."""
    return Value(f"<{', '.join(f'{element} {k}' for k in lanes)}>", element, len(lanes))


class Module:
    """Functions and declarations, each once."""

    def __init__(self) -> None:
        self.parts: dict[str, str] = {}

    def __str__(self) -> str:
        return "\n".join(self.parts.values())

    def table(self, name: str, numbers: Sequence[float]) -> Value:
        """The address of some constants."""
        if name not in self.parts:
            entries = ", ".join(str(real(number)) for number in numbers)
            self.parts[name] = f"@{name} = private constant [{len(numbers)} x double] [{entries}]"
        return Value(f"@{name}", "ptr")


class Writer:
    """The body of one function."""

    def __init__(self, module: Module) -> None:
        self.module = module
        self.prologue: list[str] = []
        self.lines: list[str] = []
        self.block = "entry"
        self.count = 0

    def finish(self, name: str, header: str) -> None:
        """Add the function to the module."""
        body = "\n".join([*self.prologue, *self.lines])
        self.module.parts[name] = f"define {header} {{\nentry:\n{body}\n}}"

    def fresh(self, stem: str) -> str:
        """A name not used before."""
        self.count += 1
        return f"{stem}{self.count}"

    def do(self, instruction: str) -> None:
        """An instruction with no result."""
        self.lines.append(instruction)

    def emit(self, instruction: str, element: str, width: int = 1) -> Value:
        """An instruction and its result."""
        result = Value(self.fresh("%t"), element, width)
        self.lines.append(f"{result.name} = {instruction}")
        return result

    def widen(self, value: Value, width: int) -> Value:
        """A scalar in every lane."""
        if value.width == width:
            return value
        if not value.name.startswith("%"):
            return Value(f"splat ({value})", value.element, width)
        kind = type_of(value.element, width)
        first = self.emit(f"insertelement {kind} poison, {value}, i32 0", value.element, width)
        spread = f"shufflevector {first}, {kind} poison, <{width} x i32> zeroinitializer"
        return self.emit(spread, value.element, width)

    def alike(self, *values: Value) -> list[Value]:
        """The values at one width."""
        width = max(value.width for value in values)
        return [self.widen(value, width) for value in values]

    def binary(self, instruction: str, a: Value, b: Value) -> Value:
        """Arithmetic, logic or a comparison."""
        a, b = self.alike(a, b)
        element = "i1" if "cmp" in instruction else a.element
        return self.emit(f"{instruction} {a}, {b.name}", element, a.width)

    def select(self, condition: Value, a: Value, b: Value) -> Value:
        """a where the condition holds, else b."""
        condition, a, b = self.alike(condition, a, b)
        return self.emit(f"select {condition}, {a}, {b}", a.element, a.width)

    def cast(self, instruction: str, value: Value, element: str) -> Value:
        """A conversion, lane by lane."""
        kind = type_of(element, value.width)
        return self.emit(f"{instruction} {value} to {kind}", element, value.width)

    def shuffle(self, a: Value, b: Value, lanes: Sequence[int]) -> Value:
        """Chosen lanes of two vectors laid end to end."""
        mask = lane_numbers(lanes, "i32")
        return self.emit(f"shufflevector {a}, {b}, {mask}", a.element, len(lanes))

    def joined(self, pieces: list[Value]) -> Value:
        """Registers laid end to end as one vector."""
        joined = pieces[0]
        for piece in pieces[1:]:
            padded = self.shuffle(piece, piece, [k % piece.width for k in range(joined.width)])
            joined = self.shuffle(joined, padded, range(joined.width + piece.width))
        return joined

    def call(self, name: str, args: Sequence[Value], element: str, width: int = 1) -> Value:
        """Call an intrinsic or an outside function, declaring it. "void" is an element too."""
        kind = type_of(element, width)
        declaration = f"declare {kind} @{name}({', '.join(arg.type for arg in args)})"
        self.module.parts.setdefault(name, declaration)
        instruction = f"call {kind} @{name}({', '.join(map(str, args))})"
        if element == "void":
            self.do(instruction)
            return Value("", "void")
        return self.emit(instruction, element, width)

    def intrinsic(self, name: str, *args: Value) -> Value:
        """An LLVM intrinsic whose operands and result have one type."""
        alike = self.alike(*args)
        return self.call(f"llvm.{name}.{suffix(alike[0])}", alike, *alike[0][1:])

    def variable(self, element: str, width: int = 1) -> Value:
        """Room on the stack, which LLVM turns into a register where it can."""
        pointer = Value(self.fresh("%v"), "ptr")
        self.prologue.append(f"{pointer.name} = alloca {type_of(element, width)}")
        return pointer

    def offset(self, pointer: Value, index: Value, element: str = "double") -> Value:
        """The address of an entry, or of one for each lane."""
        return self.emit(f"getelementptr {element}, {pointer}, {index}", "ptr", index.width)

    def load(self, pointer: Value, element: str, width: int = 1) -> Value:
        """Read from an address that need not be aligned to the vector."""
        return self.emit(f"load {type_of(element, width)}, {pointer}, align 4", element, width)

    def store(self, value: Value, pointer: Value) -> None:
        """Write to an address that need not be aligned to the vector."""
        self.do(f"store {value}, {pointer}, align 4")

    def slot(self, table: Value, position: int, element: str = "i64") -> Value:
        """Read one entry of a table of 8-byte slots."""
        return self.load(self.offset(table, integer(position)), element)

    def label(self, name: str) -> None:
        """Start a block."""
        self.lines.append(f"{name}:")
        self.block = name

    @contextmanager
    def loop(self, start: Value, stop: Value, step: Value) -> Iterator[Value]:
        """for (i = start; i < stop; i += step)."""
        body, done, following = self.fresh("loop"), self.fresh("done"), self.fresh("%next")
        entry, counter = self.block, Value(self.fresh("%i"))
        self.do(f"br {self.binary('icmp slt', start, stop)}, label %{body}, label %{done}")
        self.label(body)
        phi = len(self.lines)
        self.do("")
        yield counter
        self.lines[phi] = (
            f"{counter.name} = phi i64 [{start.name}, %{entry}], [{following}, %{self.block}]"
        )
        self.do(f"{following} = add nsw {counter}, {step.name}")
        again = self.binary("icmp slt", Value(following), stop)
        self.do(f"br {again}, label %{body}, label %{done}")
        self.label(done)

    @contextmanager
    def repeat(self, condition: Callable[[], Value]) -> Iterator[None]:
        """while (condition())."""
        top = self.fresh("while")
        self.do(f"br label %{top}")
        self.label(top)
        body, done = self.fresh("loop"), self.fresh("done")
        self.do(f"br {condition()}, label %{body}, label %{done}")
        self.label(body)
        yield
        self.do(f"br label %{top}")
        self.label(done)

    @contextmanager
    def only_if(self, condition: Value, rarely: bool = False) -> Iterator[None]:
        """if (condition)."""
        if rarely:
            condition = self.intrinsic("expect", condition, Value("false", "i1"))
        body, done = self.fresh("then"), self.fresh("done")
        self.do(f"br {condition}, label %{body}, label %{done}")
        self.label(body)
        yield
        self.do(f"br label %{done}")
        self.label(done)

    def in_any_lane(self, condition: Value) -> Value:
        """Whether a condition holds in at least one of its lanes."""
        if condition.width == 1:
            return condition
        return self.call(f"llvm.vector.reduce.or.{suffix(condition)}", [condition], "i1")

    def spill(self, value: Value) -> Value:
        """Put a value on the stack, so that a loop can visit its lanes."""
        pointer = self.variable(value.element, value.width)
        self.store(value, pointer)
        return pointer
