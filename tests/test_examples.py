"""Every example runs: the scripts, and the code and commands in the README and the manual."""

import re
import runpy
import shlex
import sys
from pathlib import Path

import pytest

from symgd.cli import main

ROOT = Path(__file__).parent.parent
SCRIPTS = sorted(ROOT.glob("examples/*.py"))
_BLOCK = re.compile(r"^```(python|console)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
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
    for path in tmp_path.glob("*.py"):
        sys.modules.pop(path.stem, None)


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda path: path.name)
def test_script(script, capsys, monkeypatch):
    monkeypatch.setattr(sys, "argv", [str(script)])
    runpy.run_path(str(script), run_name="__main__")
    assert capsys.readouterr().out


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_page(page):
    text, namespace = page.read_text("utf-8"), {"__name__": "__main__"}
    for block in _BLOCK.finditer(text):
        if block[1] == "python":
            lines_before = "\n" * text.count("\n", 0, block.start(2))  # for true line numbers
            exec(compile(lines_before + block[2], str(page), "exec"), namespace)
        else:
            for arguments in commands_in(block[2]):
                assert main(arguments) == 0, arguments
