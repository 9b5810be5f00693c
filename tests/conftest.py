"""Settings for all tests: hypothesis is seeded and quick, and the user's cache is left alone."""

import json
import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "quick",
    max_examples=25,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.register_profile(
    "thorough", settings.get_profile("quick"), max_examples=1000, derandomize=False
)
settings.load_profile("quick")

if "SYMGD_CACHE_DIR" not in os.environ:
    _cache = tempfile.TemporaryDirectory(prefix="symgd-tests-")
    os.environ["SYMGD_CACHE_DIR"] = _cache.name
os.environ.setdefault("NUMBA_CACHE_DIR", os.environ["SYMGD_CACHE_DIR"] + "/numba")
os.environ.setdefault("MPLBACKEND", "Agg")


def pytest_addoption(parser):
    parser.addoption("--backend", default="auto", help="what backend='auto' stands for")


def pytest_configure(config):
    """With `--backend numba`, every test in this process that names no back end runs on that."""
    if (chosen := config.getoption("backend")) != "auto":
        from symgd.compiler.read.formula import Statement

        original = Statement.__init__

        def with_chosen(*args, backend="auto", **options):
            original(*args, backend=chosen if backend == "auto" else backend, **options)

        Statement.__init__ = with_chosen


@pytest.fixture(scope="session")
def reference():
    """Read a file of the reference data, or skip if there is none."""
    folder = os.environ.get("SYMGD_REFERENCE_DATA")
    if not folder:
        pytest.skip("SYMGD_REFERENCE_DATA is not set")
    return lambda name: json.loads((Path(folder) / name).read_text())
