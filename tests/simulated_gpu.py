"""A stand-in for CuPy, which compiles CUDA source with g++ and runs its threads one by one.

That is a faithful run of kernels that have no barrier, no shared memory and no atomic operation.
Like CuPy, it refuses to mix its arrays with NumPy's. It also checks what CuPy does not: that each
argument has the type that the kernel declares. Compile flags such as -fsanitize=address can be
added through the variable CXXFLAGS.
"""

import ctypes
import functools
import os
import re
import subprocess
import tempfile
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import numpy as np

moved = Counter()  # bytes, by direction
sources = []
settings = SimpleNamespace(backwards=False, most_bytes=2**34)
cuda = SimpleNamespace(runtime=SimpleNamespace(getDevice=lambda: 0))

_KERNEL = re.compile(r'extern "C" __global__ void (\w+)\(([^)]*)\)')
_HEADER = """
#include <math.h>
#include <stddef.h>
#define __global__
#define __device__
static struct { unsigned x; } blockIdx, blockDim, threadIdx;
"""
_LAUNCH = """
extern "C" void launch_{name}(long blocks, long size, long backwards, {declared}) {{
    blockDim.x = size;
    for (long turn = 0; turn < blocks * size; turn++) {{
        const long thread = backwards ? blocks * size - 1 - turn : turn;
        blockIdx.x = thread / size, threadIdx.x = thread % size;
        ::{name}({passed});
    }}
}}
"""
_C_TYPES = {"double": "f8", "float": "f4", "ptrdiff_t": "i8"} | {
    f"{sign} {word}": f"{kind}{size}"
    for sign, kind in (("signed", "i"), ("unsigned", "u"))
    for word, size in (("char", 1), ("short", 2), ("int", 4), ("long long", 8))
}


class ndarray:
    def __init__(self, memory):
        if memory.nbytes > settings.most_bytes and memory.base is None:
            raise MemoryError(f"Out of memory allocating {memory.nbytes:,} bytes")
        self._memory = memory
        for name in ("shape", "dtype", "size", "strides", "itemsize"):
            setattr(self, name, getattr(memory, name))

    def __array__(self, *args, **options):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")

    def __dlpack_device__(self):
        return 2, 0

    def __getitem__(self, key):
        return ndarray(np.asarray(self._memory[key]))

    def __float__(self):
        return float(self.get())

    def __int__(self):
        return int(self.get())

    @property
    def T(self):
        return ndarray(self._memory.T)

    def get(self):
        moved["to the host"] += self._memory.nbytes
        return self._memory.copy()

    def set(self, array):
        assert (array.dtype, array.shape) == (self.dtype, self.shape)
        moved["to the device"] += array.nbytes
        self._memory[...] = array

    def astype(self, dtype):
        return ndarray(self._memory.astype(dtype))

    def min(self):
        return ndarray(np.asarray(self._memory.min()))

    def max(self):
        return ndarray(np.asarray(self._memory.max()))

    def sum(self, dtype=None):
        return ndarray(np.asarray(self._memory.sum(dtype=dtype)))


def asarray(array):
    assert isinstance(array, np.ndarray)
    moved["to the device"] += array.nbytes
    return ndarray(np.array(array))


def from_dlpack(array):
    return ndarray(array._memory[...])


def zeros(shape):
    return ndarray(np.zeros(shape))


def empty(shape, dtype):
    return ndarray(np.full(shape, 77, dtype))


def count_nonzero(array):
    return ndarray(np.asarray(np.count_nonzero(array._memory)))


@functools.cache
def _compiled(code):
    sources.append(code)
    launches = [
        _LAUNCH.format(
            name=name, declared=text, passed=", ".join(re.findall(r"(\w+)\s*(?:,|$)", text))
        )
        for name, text in _KERNEL.findall(code)
    ]
    with tempfile.TemporaryDirectory() as folder:
        library = str(Path(folder, "kernels.so"))
        flags = ["-std=c++17", "-shared", "-fPIC", "-ffp-contract=off"]
        flags += os.environ.get("CXXFLAGS", "").split()
        text = "".join([_HEADER, code, *launches])
        subprocess.run(
            ["g++", *flags, "-x", "c++", "-", "-o", library], input=text, text=True, check=True
        )
        return ctypes.CDLL(library)


def _argument(value, declared):
    kind = re.match(r"\s*(?:const )?(.*?) (?:\*|\w+$)", declared)[1]
    assert value.dtype == _C_TYPES[kind] and isinstance(value, ndarray) == ("*" in declared)
    if isinstance(value, ndarray):
        return ctypes.c_void_p(value._memory.ctypes.data)
    return (ctypes.c_double if kind == "double" else ctypes.c_int64)(value)


class RawModule:
    def __init__(self, code, options):
        self.code = code

    def get_function(self, name):
        entry = getattr(_compiled(self.code), f"launch_{name}")
        declared = dict(_KERNEL.findall(self.code))[name].split(",")

        def launch(grid, block, arguments):
            assert 0 < grid[0] < 2**31 and 0 < block[0] <= 1024
            values = [_argument(*pair) for pair in zip(arguments, declared, strict=True)]
            entry(*map(ctypes.c_long, (*grid, *block, settings.backwards)), *values)

        return launch
