"""LLVM text to machine code for this processor, and machine code into this process."""

import functools
import hashlib
import itertools
import os
import threading
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import llvmlite.binding as llvm

from symgd.runtime import cache

# Held while compiling, and across a fork, so that a child never inherits LLVM half-way through.
lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
    )
_library_numbers = itertools.count()


@functools.cache
def _processor() -> tuple[str, str]:
    """The processor's name and features. numba's variables can name another, as they do for it."""
    name = os.environ.get("NUMBA_CPU_NAME")
    if name is None:
        return llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()
    return name, os.environ.get("NUMBA_CPU_FEATURES", "")


def lanes() -> int:
    """How many doubles a vector register holds."""
    return 8 if "+avx512f" in _processor()[1] else 4


@functools.cache
def _machine() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    name, features = _processor()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    return target.create_target_machine(name, features, 2, "pic", "small")


@functools.cache
def _engine() -> Any:
    _machine()
    return llvm.create_lljit_compiler(suppress_errors=True)


def optimised(text: str, exports: Iterable[str], thorough: bool = False) -> Any:
    """A module with all but its exports made private. Kernels come vectorised, and need little."""
    machine, module = _machine(), llvm.parse_assembly(text)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    for value in (*module.functions, *module.global_variables):
        if not value.is_declaration and value.name not in exports:
            value.linkage = "internal"
    module.verify()
    tuning = llvm.create_pipeline_tuning_options(speed_level=2 if thorough else 1)
    tuning.loop_vectorization = thorough
    tuning.slp_vectorization = tuning.loop_unrolling = False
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
    thorough: bool = False,
) -> Any:
    """Load a module's code from the cache, or compile it. It lives as long as what is returned.

    Parameters
    ----------
    identity : text that changes whenever the code would.
    source : gives the LLVM text, if it is needed.
    thorough : whether to inline and vectorise.

    Returns
    -------
    The address of each export, by name.
    """
    with lock:
        target = (llvm.llvm_version_info, llvm.get_process_triple(), _processor())
        key = hashlib.sha256(f"{target}{identity}".encode()).hexdigest()[:40]
        code = cache.read(key)
        if code is None:
            code = _machine().emit_object(optimised(source(), exports, thorough))
            cache.write(key, code)
        builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
        for name, address in (imports or {}).items():
            builder.import_symbol(name, address)
        for name in exports:
            builder.export_symbol(name)
        return builder.link(_engine(), f"symgd{next(_library_numbers)}")
