"""LLVM text to machine code for this processor, and machine code into this process."""

import functools
import hashlib
import os
import threading
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, Literal

import llvmlite.binding as llvm

from symgd.compiler.targets.llvm.processor import processor
from symgd.errors import SymgdError, listing
from symgd.runtime import cache

Loops = Literal["vectorised", "unrolled"] | None
_PIPELINE = Path(__file__).read_text("utf-8")  # how code is compiled is part of its key
# Held while compiling, and across a fork, so that a child never inherits LLVM half-way through.
lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
    )


def _new_machine(level: int = 2) -> Any:
    """A machine for the large code model, where code and constants may lie any distance apart.

    In the small one LLVM aborts the process if, say, a large array is mapped between them.
    """
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    relocation = "static" if target.name.startswith("x86") else "default"
    return target.create_target_machine(*processor(), level, relocation, "jitdefault", jit=True)


_machine = functools.cache(_new_machine)


def _parsed(text: str, exports: Iterable[str]) -> Any:
    """A module with all but its exports made private."""
    machine, module = _machine(), llvm.parse_assembly(text)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    for value in (*module.functions, *module.global_variables):
        if not value.is_declaration and value.name not in exports:
            value.linkage = "internal"
    module.verify()
    return module


def optimised(text: str, exports: Iterable[str], loops: Loops = None) -> Any:
    """The module after LLVM's passes. Kernels come vectorised, and need little."""
    machine, module = _machine(), _parsed(text, exports)
    tuning = llvm.create_pipeline_tuning_options(speed_level=2 if loops else 1)
    tuning.loop_vectorization, tuning.loop_unrolling = loops == "vectorised", loops == "unrolled"
    tuning.slp_vectorization = False
    builder = llvm.create_pass_builder(machine, tuning)
    builder.getModulePassManager().run(module, builder)
    return module


def assembly(text: str, exports: Iterable[str]) -> str:
    """The machine code as text, to read when tuning."""
    with lock:
        return str(_machine().emit_assembly(optimised(text, exports)))


def load(
    identity: str,
    source: Callable[[], str],
    exports: tuple[str, ...],
    imports: Mapping[str, int] | None = None,
    loops: Loops = None,
    hasty: bool = False,
) -> Any:
    """Load a module's code from the cache, or compile it. It lives as long as what is returned.

    Parameters
    ----------
    identity : text that changes whenever the code would.
    source : gives the LLVM text, if it is needed.
    loops : what LLVM is to make of them, in a more thorough optimisation.
    hasty : whether to do without any optimisation, which takes a sixth of the time.

    Returns
    -------
    The address of each export, by name.
    """

    def compiled() -> bytes:
        text = source()
        module = _parsed(text, exports) if hasty else optimised(text, exports, loops)
        return _compiled(module, _machine(0) if hasty else _machine())

    with lock:
        needs, _, code = cached(f"{hasty}{identity}", compiled).partition(b"\0")
        return _Library(code, needs.decode().splitlines(), imports or {}, exports)


def cached(identity: str, make: Callable[[], bytes]) -> bytes:
    """What LLVM makes for this processor: from the cache, or now."""
    target = (llvm.llvm_version_info, llvm.get_process_triple(), processor(), _PIPELINE)
    key = hashlib.sha256(f"{target}{identity}".encode()).hexdigest()[:40]
    if (entry := cache.read(key)) is None:
        cache.write(key, entry := make())
    return entry


def _compiled(module: Any, machine: Any) -> bytes:
    """The outside symbols that a module needs, one on each line; a zero; then its object code."""
    values = (*module.functions, *module.global_variables)
    needs = [v.name for v in values if v.is_declaration and not v.name.startswith("llvm.")]
    return "\n".join(needs).encode() + b"\0" + bytes(machine.emit_object(module))


class _Library(dict[str, int]):
    """Addresses by name. An engine to itself keeps its imports apart, and frees its code."""

    def __init__(
        self, code: bytes, needs: list[str], imports: Mapping[str, int], exports: Iterable[str]
    ) -> None:
        declared = llvm.parse_assembly("\n".join(f'declare void @"{name}"()' for name in needs))
        self._engine = engine = llvm.create_mcjit_compiler(declared, _new_machine())
        # LLVM would abort on a symbol that it cannot find, or leave a call to address 0.
        found = {name: imports.get(name) or llvm.address_of_symbol(name) for name in needs}
        _require(found)
        for name, address in found.items():
            engine.add_global_mapping(declared.get_function(name), address)
        engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        engine.finalize_object()
        self.update({name: engine.get_function_address(name) for name in exports})
        _require(self)


def _require(addresses: Mapping[str, int | None]) -> None:
    if absent := [name for name, address in addresses.items() if not address]:
        raise SymgdError(
            f"Compiled code needs {listing(absent)}, which this process lacks. "
            "Please report this, with the formula and the platform."
        )
