"""The command line: its output, its exit codes, and errors without tracebacks."""

import io
import re
import subprocess
import sys

import pytest

import symgd as sg
from symgd import cli

PROGRAM = [sys.executable, "-m", "symgd"]


@pytest.fixture
def run(capsys):
    def call(*arguments):
        return cli.main(arguments), *capsys.readouterr()

    return call


def test_derive(run):
    code, out, _ = run("derive", "w2*sin(w1) + w1*exp(2*w3)", "--wrt", "w1,w2,w3")
    assert code == 0
    assert "df/dw2 = sin(w1)" in out
    assert "Hessian" not in out
    assert "Hessian" in run("derive", "x^3", "--wrt", "x", "--hessian")[1]
    assert r"\partial" in run("derive", "x^3", "--wrt", "x", "--latex")[1]


@pytest.mark.parametrize("formula", ["-x^2", "-h*x", "-(x + 1)", "-2*x", "-hx + x"])
def test_a_formula_may_start_with_a_minus_sign(run, formula):
    for arguments in ([formula, "--wrt", "x"], ["--wrt", "x", formula]):
        code, out, _ = run("derive", *arguments)
        assert code == 0
        assert "df/dx" in out


def test_a_formula_from_standard_input(run, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.StringIO("s = x*y\nsin(s)\n"))
    assert "cos(" in run("derive", "-", "--wrt", "x")[1]


def test_a_failed_check_has_exit_code_one(run):
    assert run("check", "cos(x)", "--wrt", "x", "--gradient", "-sin(x)")[0] == 0
    code, out, _ = run("check", "cos(x)", "--wrt", "x", "--gradient", "sin(x)")
    assert code == 1
    assert "FAILED" in out


@pytest.mark.parametrize("language", ["c", "numba", "numpy"])
def test_generate(run, language, tmp_path):
    expected = sg.compile("x*y", "x y").source(language, name="area")
    arguments = ["generate", "x*y", "--wrt", "x,y", "--language", language, "--name", "area"]
    assert run(*arguments) == (0, expected, "")
    assert run(*arguments, "--output", str(tmp_path / "out")) == (0, "", "")
    assert (tmp_path / "out").read_text() == expected


@pytest.mark.parametrize(
    "arguments",
    [
        [],
        ["integrate"],
        ["derive", "x"],
        ["derive", "x +", "--wrt", "x"],
        ["derive", "x", "--wrt", "x", "--hesian"],
        ["derive", "besselj(x, 2)", "--wrt", "x"],
        ["derive", "9**9**9**9", "--wrt", "x"],
        ["check", "sine(x)", "--wrt", "x"],
        ["generate", "x", "--wrt", "x,x"],
        ["generate", "x", "--wrt", "x", "--language", "fortran"],
        ["generate", "besselj(0, x)", "--wrt", "x", "--language", "c"],
        ["generate", "x", "--wrt", "x", "--output", "no/such/folder/f.py"],
    ],
    ids=" ".join,
)
def test_mistakes_are_explained(run, arguments):
    code, out, err = run(*arguments)
    assert (code, out) == (2, "")
    assert "error: " in err


def test_cache(run, tmp_path, monkeypatch):
    monkeypatch.setenv("SYMGD_CACHE_DIR", str(tmp_path))
    (tmp_path / "a.kernel").write_bytes(bytes(2**20))
    (tmp_path / "notes.txt").touch()
    out = run("cache")[1]
    assert str(tmp_path) in out
    assert "1.0 MiB" in out
    assert "Kernels: 0" in run("cache", "--clear")[1]
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


def test_demo(run):
    code, out, err = run("demo")
    assert (code, err) == (0, "")
    assert "df/dw" in out
    losses = [float(loss) for loss in re.findall(r"loss (\d\.\d+)", out)]
    assert losses[0] == 0.6931
    assert losses == sorted(losses, reverse=True)
    assert float(re.search(r"Accuracy: (.*)%", out)[1]) > 88


def test_help_and_version(run):
    assert run("--version") == (0, f"symgd {sg.__version__}\n", "")
    for command in cli.COMMANDS:
        code, out, _ = run(command.__name__.rpartition(".")[2], "-h")
        assert code == 0
        assert command.__doc__.splitlines()[0] in out


def test_help_imports_no_large_library():
    script = "import sys, symgd.cli; symgd.cli.main(['--help']); print(*sys.modules)"
    words = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "derive" in words
    assert not {"numpy", "sympy", "numba", "llvmlite"}.intersection(words)


def test_ctrl_c_is_quiet(run, monkeypatch):
    def interrupted(options):
        raise KeyboardInterrupt

    monkeypatch.setattr(cli.cache, "run", interrupted)
    assert run("cache") == (130, "", "")


def test_a_closed_pipe_is_quiet():
    arguments = [*PROGRAM, "generate", "-", "--wrt", "x"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(arguments, **pipes) as process:
        process.stdout.close()
        process.stdin.write(b"x^2")
        process.stdin.close()
        assert process.stderr.read() == b""
    assert process.returncode == 141
