"""Run exported code as its users would, and compare it with the kernels."""

import builtins
import ctypes
import re
import shutil
import subprocess
import tempfile
import warnings
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from symgd.compiler.graph.rows import WEIGHT
from symgd.compiler.pipeline import subject_of
from symgd.compiler.targets.c import CFile
from symgd.runtime.data.reading import read_dataset
from symgd.runtime.data.sizes import find_sizes

LANGUAGES = ("numpy", "c", "numba")
COMPILER = shutil.which("cc") or shutil.which("gcc")
FLAGS = ["-std=c99", "-Wall", "-Wextra", "-Werror", "-pedantic", "-O1", "-shared", "-fPIC"]


def _without_symgd(name, *args, **kwargs):
    assert name.partition(".")[0] in ("math", "numpy", "scipy", "numba"), name
    return __import__(name, *args, **kwargs)


def python_module(text, jit=True):
    """Import generated Python where symgd and SymPy cannot be imported.

    Without `jit`, numba's code runs as plain Python, where NumPy checks every index.
    """
    if not jit:
        text = text.replace('@njit(error_model="numpy")', '@np.errstate(all="ignore")')
    namespace = {"__builtins__": vars(builtins) | {"__import__": _without_symgd}}
    with warnings.catch_warnings(action="error"):
        exec(compile(text, "generated.py", "exec"), namespace)
    return SimpleNamespace(**namespace)


def c_library(text):
    """Build generated C with every warning an error."""
    if not COMPILER:
        pytest.skip("there is no C compiler")
    with tempfile.TemporaryDirectory() as folder:
        source, library = Path(folder, "f.c"), Path(folder, "f.so")
        source.write_text(text, encoding="ascii")
        built = subprocess.run(
            [COMPILER, *FLAGS, source, "-o", library, "-lm"], capture_output=True, text=True
        )
        assert built.returncode == 0, built.stderr + text
        return ctypes.CDLL(str(library))


def call_c(function, shape, at, *arguments):
    """Call with arrays, floats and ints. `out` starts as rubbish, with a margin that must stay."""
    out = np.full(int(np.prod(shape)) + 4, 12345.0)
    values = [np.ascontiguousarray(a, float) if np.ndim(a) else a for a in (at, out, *arguments)]
    kinds = {int: ctypes.c_ssize_t, float: ctypes.c_double}
    function(*(ctypes.c_void_p(v.ctypes.data) if np.ndim(v) else kinds[type(v)](v) for v in values))
    assert (out[-4:] == 12345.0).all()
    return out[:-4].reshape(shape)


def results(model, language, at, data, shapes, jit=False):
    """What each exported function of a function, a loss or a bound loss gives, by name."""
    weights = data.get(WEIGHT)
    dataset = read_dataset(model.statement, data, weights=weights)
    flat = np.concatenate([np.ravel(v) for v in at.values()]).astype(float)
    sizes = find_sizes(dataset, {name: np.shape(v) for name, v in at.items() if np.ndim(v)})
    sizes["#rows"] = dataset.rows
    values = dataset.constants | dataset.columns
    ordered = [values[n] for n in sorted(values, key=lambda name: (name == WEIGHT, name))]
    arguments = [value if value.ndim else float(value) for value in ordered]
    text = model.source(language)
    if language == "c":
        subject = subject_of(
            dataset.formula, model.kind, model.reduction, frozenset(dataset.columns)
        )
        arguments += [sizes[size.attr] for size in CFile(subject, "f").sizes.arguments]
        library = c_library(text)
        return {
            name: call_c(getattr(library, f"f_{name}"), shape, flat, *arguments)
            for name, shape in shapes.items()
        }
    told = re.findall(r"^    (\w+) +a size(?: \('(.*)' in the formula\))?$", text, re.MULTILINE)
    named = {name: sizes[original or name] for name, original in told}
    module = python_module(text, jit)
    with warnings.catch_warnings(action="error"):
        return {name: getattr(module, name)(flat, *arguments, **named) for name in shapes}


def kernel_results(f, at, data=None):
    """The same from the kernels."""
    value = f(at, data)
    if np.ndim(value):
        return {"value": value, "jacobian": f.jacobian(at, data)}
    return {"value": value, "gradient": f.gradient(at, data), "hessian": f.hessian(at, data)}


def assert_agree(model, at, data, expected, languages=LANGUAGES, jit=False):
    """Each language gives the expected results, to rounding in their largest entry."""
    shapes = {name: np.shape(value) for name, value in expected.items()}
    for language in languages:
        for name, actual in results(model, language, at, data, shapes, jit).items():
            assert np.shape(actual) == shapes[name]
            scale = 1e-3 + np.abs(np.nan_to_num(expected[name], posinf=0, neginf=0)).max()
            np.testing.assert_allclose(
                actual, expected[name], rtol=0, atol=1e-11 * scale, err_msg=f"{language} {name}"
            )
