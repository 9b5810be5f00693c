"""Run scripts in processes of their own."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

HANG_SECONDS = 300  # only a hang takes this long
_PRELUDE = "import os, sys\nimport numpy as np\nimport symgd as sg\n"


def start(script, *arguments, **variables):
    """Start a script that has os, sys, np and sg, with further environment variables."""
    root = str(Path(__file__).parents[1])
    return subprocess.Popen(
        [sys.executable, "-c", _PRELUDE + textwrap.dedent(script), *map(str, arguments)],
        env={**os.environ, "PYTHONPATH": root, **{n: str(v) for n, v in variables.items()}},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(process):
    """What a process printed, given that it succeeds."""
    try:
        printed, errors = process.communicate(timeout=HANG_SECONDS)
    finally:
        process.kill()
    assert process.returncode == 0, errors
    return printed.strip()


def run(script, *arguments, **variables):
    """What a script prints, given that it succeeds."""
    return finish(start(script, *arguments, **variables))
