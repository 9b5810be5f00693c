"""SciPy's compiled functions, for kernels to call."""

import ctypes
import functools


@functools.cache
def scipy_routine(name: str, arity: int) -> int | None:
    """The address of the real-valued form of "special.<name>". It takes one more argument, 1."""
    from scipy.special import cython_special

    pointer, text = ctypes.c_void_p, ctypes.c_char_p
    signature_of = ctypes.PYFUNCTYPE(text, ctypes.py_object)(
        ("PyCapsule_GetName", ctypes.pythonapi)
    )
    address_of = ctypes.PYFUNCTYPE(pointer, ctypes.py_object, text)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    wanted = f"double ({'double, ' * arity}int __pyx_skip_dispatch)".encode()
    for exported, capsule in cython_special.__pyx_capi__.items():
        plain = exported.removeprefix("__pyx_fuse_").lstrip("0123456789_")
        if f"special.{plain}" == name and signature_of(capsule) == wanted:
            return int(address_of(capsule, wanted))
    return None
