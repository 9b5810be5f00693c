"""The processor that code is compiled for."""

import functools
import os

import llvmlite.binding as llvm


@functools.cache
def processor() -> tuple[str, str]:
    """Its name and features. numba's variables can name another, as they do for it."""
    name = os.environ.get("NUMBA_CPU_NAME")
    if name is None:
        return llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()
    return name, os.environ.get("NUMBA_CPU_FEATURES", "")


def lanes() -> int:
    """How many doubles a vector register holds."""
    return 8 if has_avx512() else 4


def has_avx512() -> bool:
    """Whether it has the foundation of AVX-512."""
    return "+avx512f" in processor()[1]


def has_fma() -> bool:
    """Whether a*b + c is sure to be one instruction. Of 64-bit processors, only x86 may lack it."""
    return not llvm.get_process_triple().startswith("x86") or "+fma" in processor()[1]
