"""Small loops over arrays, written as LLVM instructions.

They compile in milliseconds, where numba takes seconds.
"""

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from symgd.runtime import loader
from symgd.solvers.primitives import address, call


class Code:
    """A function under construction. `builder` is llvmlite's, and gives the arithmetic."""

    def __init__(self, kinds: str) -> None:
        from llvmlite import ir

        self.word, self.real, self.module = ir.IntType(64), ir.DoubleType(), ir.Module()
        types = {"n": self.word, "i": self.word.as_pointer(), "f": self.real.as_pointer()}
        signature = ir.FunctionType(ir.VoidType(), [types[kind] for kind in kinds])
        self.function = ir.Function(self.module, signature, "entry")
        for argument, kind in zip(self.function.args, kinds, strict=True):
            if kind != "n":
                argument.add_attribute("noalias")
        self.builder = ir.IRBuilder(self.function.append_basic_block())

    def get(self, array: Any, k: Any) -> Any:
        """array[k]."""
        return self.builder.load(self.builder.gep(array, [k]))

    def put(self, array: Any, k: Any, value: Any) -> None:
        """array[k] = value."""
        self.builder.store(value, self.builder.gep(array, [k]))

    @contextlib.contextmanager
    def repeated(self, first: Any, goes_on: Callable[[Any], Any]) -> Iterator[list[Any]]:
        """A loop over one variable, which its body finds in a list and replaces there."""
        builder = self.builder
        before, (head, body, after) = builder.block, [builder.append_basic_block() for _ in "abc"]
        builder.branch(head)
        builder.position_at_end(head)
        variable = builder.phi(first.type)
        variable.add_incoming(first, before)
        builder.cbranch(goes_on(variable), body, after)
        builder.position_at_end(body)
        yield (holder := [variable])
        variable.add_incoming(holder[0], builder.block)
        builder.branch(head)
        builder.position_at_end(after)

    @contextlib.contextmanager
    def counting_down(self, stop: Any, start: Any) -> Iterator[Any]:
        """A loop from `stop - 1` down to `start`."""
        with self.repeated(stop, lambda k: self.builder.icmp_signed(">", k, start)) as counter:
            counter[0] = self.builder.sub(counter[0], self.word(1))
            yield counter[0]

    @contextlib.contextmanager
    def entries(self, starts: Any, indices: Any, line: Any) -> Iterator[tuple[Any, Any]]:
        """A loop over the place and the index of each entry in a line of a compressed matrix."""
        stop = self.get(starts, self.builder.add(line, self.word(1)))
        with self.counting_down(stop, self.get(starts, line)) as place:
            yield place, self.get(indices, place)


def compiled(kinds: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Turn a function that writes its body into a `Code` into one that runs that body.

    Each argument's kind is "n" for an integer, or "i" or "f" for an array of int64 or float64. An
    array of another type is converted, and so must not be one that is written to.
    """

    def decorate(write: Callable[..., None]) -> Callable[..., None]:
        def source() -> str:
            code = Code(kinds)
            write(code, *code.function.args)
            code.builder.ret_void()
            return str(code.module)

        @functools.cache
        def library() -> Any:
            files = (Path(name).read_text("utf-8") for name in (__file__, inspect.getfile(write)))
            return loader.load(write.__name__ + "".join(files), source, ("entry",))

        def run(*arguments: Any) -> None:
            held = [
                each if kind == "n" else np.ascontiguousarray(each, kind + "8")
                for kind, each in zip(kinds, arguments, strict=True)
            ]
            with loader.lock:  # or two threads each load a copy, and one is freed while it runs
                entry = library()["entry"]
            call(entry, tuple(each if isinstance(each, int) else address(each) for each in held))

        return run

    return decorate
