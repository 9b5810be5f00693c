"""Columns in a GPU's memory."""

import importlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from symgd.errors import SymgdError

_CUDA_MEMORY = (2, 13)  # DLPack's numbers for a device's memory and for managed memory
_ON_THE_CPU = "or use backend='auto', which runs on the CPU."


def cupy() -> Any:
    """CuPy, if it is installed and has a GPU."""
    try:
        library = importlib.import_module("cupy")
    except ImportError:
        raise SymgdError(
            f"backend='cuda' needs CuPy. Run: pip install 'symgd[cuda]', {_ON_THE_CPU}"
        ) from None
    try:
        library.cuda.runtime.getDevice()
    except RuntimeError as error:
        raise SymgdError(
            f"backend='cuda' found no NVIDIA GPU ({error}). Check that nvidia-smi lists one, "
            f"{_ON_THE_CPU}"
        ) from None
    return library


@contextmanager
def room_for(what: str) -> Iterator[None]:
    """Say what the GPU had no room for, if it runs out."""
    try:
        yield
    except MemoryError as error:
        raise SymgdError(
            f"The GPU has too little memory for {what} ({error}). Free some, or hold the data as "
            f"float32, {_ON_THE_CPU}"
        ) from None


def is_on_gpu(value: Any) -> bool:
    """Whether a value is an array in CUDA memory, of any library."""
    try:
        return value.__dlpack_device__()[0] in _CUDA_MEMORY
    except (AttributeError, BufferError, TypeError):  # Arrow has the method, but not for text
        return False


class DeviceColumn:
    """An array on the GPU. What is not done there gets a NumPy copy of the rows it asks for."""

    def __init__(self, array: Any) -> None:
        self.array, self.shape, self.dtype = array, tuple(array.shape), array.dtype
        self.ndim, self.size = len(self.shape), int(array.size)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: Any) -> "DeviceColumn":
        with room_for("a copy of some rows"):
            return DeviceColumn(self.array[rows])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self.array.get(), dtype)

    def __reduce__(self) -> tuple[Any, ...]:
        return np.asarray, (np.asarray(self),)

    def min(self) -> float:
        """The least entry, or NaN if there is one."""
        return float(self.array.min())

    def max(self) -> float:
        """The greatest entry, or NaN if there is one."""
        return float(self.array.max())

    def sum(self, dtype: Any = None, **_numpys: None) -> float:
        """The sum of all entries."""
        return float(self.array.sum(dtype=dtype))


def count_nonzero(column: Any) -> int:
    """How many entries are not 0, wherever they are."""
    if isinstance(column, DeviceColumn):
        return int(cupy().count_nonzero(column.array))
    return int(np.count_nonzero(column))


def in_place(name: str, value: Any) -> Any:
    """A GPU's array as a column, copied only if kernels cannot read its type. Others pass."""
    if not is_on_gpu(value):
        return value
    library = cupy()
    if value.__dlpack_device__()[1] != library.cuda.runtime.getDevice():
        raise SymgdError(
            f"{name!r} is on another GPU than the current one. Move it, or work inside "
            f"`with cupy.cuda.Device({value.__dlpack_device__()[1]}):`."
        )
    try:  # DLPack makes our stream wait for the one that writes the array
        array = library.from_dlpack(value.detach() if hasattr(value, "detach") else value)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise SymgdError(f"{name!r} cannot be read ({error}). Convert it to float32.") from None
    if array.dtype.kind not in "biuf":
        raise SymgdError(f"{name!r} holds values of type {array.dtype}. Give real numbers.")
    if array.dtype.kind == "b" or array.dtype == np.float16:
        with room_for(repr(name)):
            array = array.astype(np.uint8 if array.dtype.kind == "b" else np.float32)
    return DeviceColumn(array)
