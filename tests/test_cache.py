"""The disk cache saves every compile that it can, and no fault in it costs more than one."""

import os
import platform
import shutil
import stat
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
from processes import finish, run, start

from symgd.runtime import cache
from symgd.solvers import standalone

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX users and limits")

COUNTING = """
from symgd.runtime import loader

compiles, optimised = [], loader.optimised
loader.optimised = lambda *given: compiles.append(1) or optimised(*given)
"""
CHECKING = """
def check(rows=50, columns=3, dtype=float, c=2.0):
    x = np.random.default_rng(rows).integers(-3, 4, (rows, columns)).astype(dtype)
    w = np.linspace(0.1, 0.2, columns)
    objective = sg.Loss("c*exp(dot(w, x))", "w").bind({"x": x, "c": c})
    np.testing.assert_allclose(objective(w), np.mean(c * np.exp(x @ w)), rtol=1e-12)
    np.testing.assert_allclose(objective.gradient(w), c * np.exp(x @ w) @ x / rows, rtol=1e-11)
"""
NOBODY = 65534


def compiles(folder, script="check()", **variables):
    """How many modules a new process compiles for a script."""
    whole = f"{COUNTING}{CHECKING}{script}\nprint(len(compiles))"
    return int(run(whole, SYMGD_CACHE_DIR=folder, **variables))


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("original") / "cache"
    assert compiles(folder) == len(list(folder.iterdir())) >= 2
    return folder


@pytest.fixture
def filled(original, tmp_path):
    return Path(shutil.copytree(original, tmp_path / "cache"))


@pytest.fixture
def empty(tmp_path, monkeypatch):
    monkeypatch.setenv("SYMGD_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_a_second_process_compiles_nothing_even_for_new_sizes_and_constants(filled):
    assert compiles(filled, "check(); check(rows=70_001, columns=19); check(c=-3)") == 0


def test_a_new_dtype_compiles_no_kernel_of_the_formula(filled):
    """A dtype needs only its converter, which all formulas share."""
    other = "[sg.Loss('a*x', 'a').bind({'x': np.ones(3, t)})([1]) for t in ('f4', 'i8', 'i1')]"
    compiles(filled, other)
    assert compiles(filled, "[check(dtype=t) for t in ('f4', 'i8', 'i1')]") == 0


def test_a_second_process_fits_without_compiling_a_solver():
    standalone.load("symgd.solvers.trust_region", "entry")
    script = """
t = np.linspace(0, 3, 30)
fit = sg.LeastSquares("y - a*exp(-k*t)", "a k").fit({"t": t, "y": 2*np.exp(-t)}, [1, 0.5])
np.testing.assert_allclose(fit.x, [2, 1])
from symgd.solvers import forms, trust_region
assert forms.solver_for(trust_region, False).spent == 0
"""
    compiles(cache.directory(), script)  # this process may have loaded its code from elsewhere
    assert compiles(cache.directory(), script + "assert 'numba' not in sys.modules") == 0


def test_eight_processes_fill_an_empty_cache_at_once(original, tmp_path):
    script = f"""{CHECKING}
import time
sg.Loss
open(f"{{sys.argv[1]}}/{{os.getpid()}}", "w").close()
while len(os.listdir(sys.argv[1])) < 8:
    time.sleep(0.01)
check()
"""
    folder, ready = tmp_path / "new" / "cache", tmp_path / "ready"
    ready.mkdir()
    processes = [start(script, ready, SYMGD_CACHE_DIR=folder) for _ in range(8)]
    try:
        for process in processes:
            finish(process)
    finally:
        for process in processes:
            process.kill()
    assert sorted(os.listdir(folder)) == sorted(os.listdir(original))
    assert compiles(folder) == 0


@pytest.mark.parametrize(
    "damage",
    [
        lambda own, other: own[: len(own) // 2],
        lambda own, other: b"",
        lambda own, other: own[:200] + bytes([own[200] ^ 1]) + own[201:],
        lambda own, other: other,
    ],
    ids=["truncated", "emptied", "one bit flipped", "another kernel's"],
)
def test_damaged_files_are_compiled_again_and_mended(filled, damage):
    contents = {path: path.read_bytes() for path in filled.iterdir()}
    for path, other in zip(contents, np.roll(list(contents), 1), strict=True):
        path.write_bytes(damage(contents[path], contents[other]))
    assert compiles(filled) == len(contents)
    assert {path: path.read_bytes() for path in filled.iterdir()} == contents


def test_a_read_only_cache_is_read_and_left_alone(original):
    with tempfile.TemporaryDirectory() as parent:  # where a user other than root can reach it
        os.chmod(parent, 0o755)
        folder = Path(shutil.copytree(original, Path(parent) / "cache"))
        kept = sorted(folder.iterdir())
        for path in (*kept, folder):
            path.chmod(0o500)
            if os.getuid() == 0:
                os.chown(path, NOBODY, NOBODY)
        script = f"""
os.environ["SYMGD_CACHE_DIR"] = {parent!r} + "/imports"
sg.Loss("cos(dot(w, x))", "w").bind({{"x": np.ones((2, 2))}}).gradient([1, 1])
np.random.default_rng, np.testing.assert_allclose(1, 1), compiles.clear()
os.environ["SYMGD_CACHE_DIR"] = {str(folder)!r}
if os.getuid() == 0:
    os.setuid({NOBODY})
assert not os.access({str(folder)!r}, os.W_OK)
check()
assert not compiles
assert sg.compile("a*a", "a")([3.0]) == 9
"""
        assert compiles(folder, script) == 1
        assert sorted(folder.iterdir()) == kept


def test_a_full_disk_leaves_no_part_of_a_file(original, tmp_path):
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100)); check()"
    assert compiles(tmp_path, limit, PYTHONDONTWRITEBYTECODE=1) == len(os.listdir(original))
    assert not os.listdir(tmp_path)


def test_a_file_in_place_of_the_folder(tmp_path):
    (tmp_path / "file").write_text("mine")
    assert compiles(tmp_path / "file") > 0
    assert (tmp_path / "file").read_text() == "mine"


@pytest.mark.skipif(platform.machine() != "x86_64", reason="names an x86 processor")
def test_code_for_another_processor_is_never_used(original, tmp_path):
    count = len(os.listdir(original))
    assert compiles(tmp_path, NUMBA_CPU_NAME="x86-64") == count
    assert compiles(tmp_path) == count
    assert len(os.listdir(tmp_path)) == 2 * count


def test_the_cache_is_private_whatever_the_umask(empty):
    before = os.umask(0)
    try:
        cache.write("key", b"code")
    finally:
        os.umask(before)
    assert [stat.S_IMODE(p.stat().st_mode) for p in (empty, *empty.iterdir())] == [0o700, 0o600]


def test_a_file_that_others_could_have_written_is_not_run(empty):
    cache.write("key", b"code")
    (path,) = empty.iterdir()
    assert cache.read("key") == b"code"
    path.chmod(0o666)
    assert cache.read("key") is None
    if os.getuid() == 0:
        path.chmod(0o600)
        os.chown(path, NOBODY, NOBODY)
        assert cache.read("key") is None


def test_a_pipe_in_place_of_a_file_is_not_waited_for(empty):
    cache.write("key", b"code")
    (path,) = empty.iterdir()
    path.unlink()
    os.mkfifo(path)
    assert run("from symgd.runtime import cache; print(cache.read('key'))") == "None"


def test_the_longest_unused_files_go_first_and_strangers_stay(empty, monkeypatch):
    monkeypatch.setattr(cache, "MOST_BYTES", 3_500)
    for age, key in enumerate("abc"):
        cache.write(key, bytes(1_000))
        os.utime(empty / f"{key}.kernel", (age, age))
    (empty / "notes.txt").write_bytes(bytes(10_000))
    cache.read("a")
    cache.write("d", bytes(1_000))
    assert [key for key in "abcd" if cache.read(key)] == ["a", "c", "d"]
    assert cache.clear() == 3
    assert os.listdir(empty) == ["notes.txt"]


def test_a_tilde_is_the_home_folder(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("SYMGD_CACHE_DIR", "~/kernels")
    assert cache.directory() == tmp_path / "kernels"
