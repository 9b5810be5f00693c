"""Every example runs: the scripts, and the code and commands in the README and the manual.

Where a page shows what a block prints, that is what it prints.
"""

import re
import runpy
import shlex
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

from symgd.cli import main

ROOT = Path(__file__).parent.parent
SCRIPTS = sorted(ROOT.glob("examples/*.py"))
_BLOCK = re.compile(r"^```(python|console|output)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
_NUMBER = re.compile(r"(-?[0-9]+\.?[0-9]*(?:e[-+][0-9]+)?)")
_SHELL_ONLY = ("|", ">", ">>")


def commands_in(block):
    """The arguments of each symgd command, up to any pipe or redirection."""
    for line in block.replace("\\\n", " ").splitlines():
        if line.startswith("$ symgd"):
            words = shlex.split(line, comments=True)[2:]
            yield words[: next((k for k, w in enumerate(words) if w in _SHELL_ONLY), len(words))]


PAGES = [
    page
    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
    if _BLOCK.search(page.read_text("utf-8"))
]


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    """Examples may write files there, and import them."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    yield
    plt.close("all")
    for path in tmp_path.glob("*.py"):
        sys.modules.pop(path.stem, None)


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda path: path.name)
def test_script(script, capsys, monkeypatch):
    monkeypatch.setattr(sys, "argv", [str(script)])
    runpy.run_path(str(script), run_name="__main__")
    assert capsys.readouterr().out


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_page(page, capsys):
    text, namespace, printed = page.read_text("utf-8"), {"__name__": "__main__"}, ""
    for block in _BLOCK.finditer(text):
        if block[1] == "python":
            lines_before = "\n" * text.count("\n", 0, block.start(2))  # for true line numbers
            exec(compile(lines_before + block[2], str(page), "exec"), namespace)
        elif block[1] == "console":
            for arguments in commands_in(block[2]):
                assert main(arguments) == 0, arguments
        else:
            assert_shows(block[2], printed)
        printed = capsys.readouterr().out
    for target in re.findall(r"\]\(([\w./-]+\.(?:md|png))[#)]", text):
        assert (page.parent / target).exists(), target


def assert_shows(shown, printed):
    """The last digits, and with them the count of steps, may differ between processors."""
    ours, theirs = (
        _NUMBER.split(re.sub(r"in [0-9]+ iterations?|\s", " ", text)) for text in (shown, printed)
    )
    assert [part.split() for part in ours[::2]] == [part.split() for part in theirs[::2]]
    assert [*map(float, ours[1::2])] == pytest.approx([*map(float, theirs[1::2])], 1e-3, 1e-9)
