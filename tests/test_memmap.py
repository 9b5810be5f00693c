"""Memory-mapped data is streamed: a fit's heap is a small part of the data's size."""

import sys

import numpy as np
import pytest
from processes import run

import symgd as sg

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's RLIMIT_DATA")

ROWS, COLUMNS = 2_000_000, 16
FORMULA = "log(1 + exp(-y*dot(w, x)))"
CAPPED_FIT = """
import resource

x, y = (np.load(f"{sys.argv[1]}/{name}.npy", mmap_mode="r") for name in "xy")

def fit(rows):
    cut = rows * 4 // 5
    held_out = {"x": x[cut:rows], "y": y[cut:rows]} if sys.argv[3] == "rows" else 0.2
    fitted = slice(cut if sys.argv[3] == "rows" else rows)
    data = {"x": x[fitted], "y": y[fitted]}
    result = sg.Loss(sys.argv[2], "w").fit(data, validation=held_out, threads=2)
    result.save(f"{sys.argv[1]}/fit.json")

fit(200_000)  # the interpreter's own use includes its compiler and its threads
with open("/proc/self/status") as status:
    used = 1024 * next(int(line.split()[1]) for line in status if line.startswith("VmData"))
resource.setrlimit(resource.RLIMIT_DATA, (used + x.nbytes // 4, -1))
try:
    np.array(x[: len(x) // 2])
except MemoryError:
    fit(len(x))
else:
    sys.exit("The cap does not hold.")
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("mapped"), np.random.default_rng(0)
    x = rng.random((ROWS, COLUMNS)) - 0.5
    np.save(folder / "x.npy", x)
    np.save(folder / "y.npy", np.sign(x @ np.linspace(-1, 1, COLUMNS) + rng.logistic(size=ROWS)))
    del x
    yield folder
    for path in folder.iterdir():
        path.unlink()


@pytest.mark.parametrize("held_out", ["rows", "share"])
def test_a_fit_with_validation_needs_under_a_quarter_of_the_data(folder, held_out):
    run(CAPPED_FIT, folder, FORMULA, held_out)
    fit = sg.load(folder / "fit.json")
    assert fit.converged
    assert (abs(fit.x - np.linspace(-1, 1, COLUMNS)) < 5 * fit.stderr["w"]).all()
    assert fit.validation_loss == pytest.approx(fit.loss, rel=0.01)


@pytest.mark.parametrize("weights", [None, np.arange(1000) % 3])
def test_a_share_held_out_on_disk_is_the_one_held_out_in_memory(folder, weights):
    mapped = {name: np.load(folder / f"{name}.npy", mmap_mode="r")[:1000] for name in "xy"}
    disk, memory = (
        sg.Loss(FORMULA, "w").fit(data, validation=0.3, weights=weights)
        for data in (mapped, {name: np.array(value) for name, value in mapped.items()})
    )
    np.testing.assert_allclose(disk.x, memory.x, rtol=1e-7)
    np.testing.assert_allclose(disk.stderr["w"], memory.stderr["w"], rtol=1e-7)
    assert disk.validation_loss == pytest.approx(memory.validation_loss, rel=1e-9)
