"""Words for a person at a terminal."""

import sys
import time

import pytest

import symgd as sg
from symgd import progress


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(progress, "PATIENCE", 0)


def descend(**options):
    return sg.compile("w**2", "w").minimize(
        [1], method=sg.GD(1e-9), max_iter=5000, tol=0, **options
    )


@pytest.mark.parametrize(
    ("terminal", "wanted", "shown"),
    [(True, None, True), (False, None, False), (True, False, False), (False, True, True)],
)
def test_a_bar_shows_at_a_terminal_or_on_request(
    impatient, capsys, monkeypatch, terminal, wanted, shown
):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    descend(progress=wanted)
    assert ("fitting" in capsys.readouterr().err) == shown


def test_a_slow_compile_is_announced(impatient, capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    said = ""
    with progress.announce_if_slow("compiling"):
        for _ in range(500):
            time.sleep(0.01)
            if said := capsys.readouterr().err:
                break
    assert "compiling" in said


def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "tqdm.auto", None)
    with pytest.raises(sg.SymgdError, match="'progress' extra"):
        descend(progress=True)
