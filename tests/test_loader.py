"""Loading machine code never ends the process, and what is loaded is private and is freed."""

import ctypes
import gc
import sys
from pathlib import Path

import numpy as np
import pytest
from processes import run

import symgd as sg
from symgd.runtime import loader

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's mappings")
ANSWER = ctypes.CFUNCTYPE(ctypes.c_int64)
CALLER = """
declare i64 @outside()
define i64 @ask() {
  %answer = call i64 @outside()
  ret i64 %answer
}"""


def caller(**imports):
    addresses = {name: ctypes.cast(f, ctypes.c_void_p).value for name, f in imports.items()}
    return loader.load(CALLER, lambda: CALLER, ("ask",), addresses)


def test_each_module_has_imports_of_its_own():
    one, two = ANSWER(lambda: 1), ANSWER(lambda: 2)
    libraries = [caller(outside=one), caller(outside=two)]
    assert [ANSWER(library["ask"])() for library in libraries] == [1, 2]


def test_a_missing_symbol_is_an_exception_whether_compiled_or_cached():
    for _ in range(2):
        with pytest.raises(sg.SymgdError, match="'outside'"):
            caller()
    empty = "define void @present() { ret void }"
    with pytest.raises(sg.SymgdError, match="'absent'"):
        loader.load(empty, lambda: empty, ("present", "absent"))


@on_linux
def test_code_is_freed_with_its_library():
    def is_executable(address):
        for line in Path("/proc/self/maps").read_text().splitlines():
            span, permissions = line.split()[:2]
            start, stop = (int(end, 16) for end in span.split("-"))
            if start <= address < stop:
                return "x" in permissions
        return False

    library = caller(outside=ANSWER(lambda: 1))
    address = library["ask"]
    assert is_executable(address)
    del library
    gc.collect()
    assert not is_executable(address)


@on_linux
def test_code_loads_when_the_free_pages_lie_gigabytes_apart():
    script = """
        import ctypes, mmap

        def address(mapping):
            return ctypes.addressof(ctypes.c_char.from_buffer(mapping))

        sg.compile("x*x", "x")([1.0])
        big, pages = mmap.mmap(-1, 3 * 2**30, mmap.MAP_PRIVATE), [mmap.mmap(-1, 4096)]
        while address(pages[-1]) > address(big):  # fill every gap above it
            pages.append(mmap.mmap(-1, 4096))
        for k in range(1, 6):
            pages.pop(0).close() if pages else None
            print(sg.compile(f"exp({k}.37*x) + log(x)", "x").gradient([1.0])[0])
    """
    rates = np.arange(1, 6) + 0.37
    np.testing.assert_allclose(np.array(run(script).split(), float), rates * np.exp(rates) + 1)


@on_linux
def test_a_fit_beside_a_memory_map_of_several_gigabytes(tmp_path):
    """The file is sparse, and every millionth row is read, from one end to the other."""
    script = """
        sg.compile("x*x", "x")([1.0])
        table = np.memmap(sys.argv[1], float, "w+", shape=(150_000_000, 2))
        t, y = table[::1_000_000].T
        t[:] = np.linspace(0, 5, len(t))
        y[:] = 3 * np.exp(-0.8 * t)
        print(*sg.LeastSquares("y - a*exp(-k*t)", "a k").fit({"t": t, "y": y}, [1, 0.1]).x)
        del table, t, y
        os.remove(sys.argv[1])
    """
    np.testing.assert_allclose(np.array(run(script, tmp_path / "table").split(), float), [3, 0.8])
