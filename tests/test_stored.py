"""What release 0.1.0 stored still opens, and what is stored today names nothing private."""

import copy
import io
import json
import pickle
import pickletools

import joblib
import numpy as np
import processes
import pytest
import stored
import sympy as sp

import symgd as sg
from symgd import boosting, pickles, sklearn


def recorded_answers():
    """The release's answers, with SymPy formulas in the order that this SymPy prints them in."""
    text = (stored.FOLDER / "answers.txt").read_text()
    for formula in ("-a*exp(-k*t) + y", "log(cosh(c*(-s + y)))"):
        text = text.replace(formula, str(sp.sympify(formula)))
    return json.loads(text)


ANSWERS = recorded_answers()
FILES = sorted(path for path in stored.FOLDER.iterdir() if path.suffix != ".txt")
PICKLES = [path for path in FILES if path.suffix == ".pickle"]
PUBLIC = {f"{m.__name__} {name}" for m in (sg, boosting, sklearn) for name in m.__all__}


def opened(path):
    readers = {".json": sg.load, ".joblib": joblib.load}
    return readers.get(path.suffix, lambda path: pickle.loads(path.read_bytes()))(path)


def assert_agree(found, expected, tolerance):
    if isinstance(expected, dict):
        assert list(found) == list(expected)
        found, expected = list(found.values()), list(expected.values())
    if isinstance(expected, list):
        for pair in zip(found, expected, strict=True):
            assert_agree(*pair, tolerance)
    elif isinstance(expected, float):
        assert found == pytest.approx(expected, rel=tolerance, abs=tolerance, nan_ok=True)
    else:
        assert found == expected


def assert_answers_as_released(path, value):
    name = path.stem.replace("_", " ")
    found, expected = stored.answers(name, value), copy.deepcopy(ANSWERS[name])
    if name.startswith("fit"):
        assert set(found.pop("summary")) >= set(expected.pop("summary"))
    refits = name.startswith(("loss", "function", "regressor", "classifier", "objective"))
    assert_agree(found, expected, 1e-6 if refits else 1e-13)


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.name)
def test_what_the_release_stored_gives_the_same_answers(path):
    assert_answers_as_released(path, opened(path))


def test_the_release_s_pickles_open_before_symgd_is_imported():
    script = """
        import pathlib, pickle
        for path in sys.argv[1:]:
            for name in [name for name in sys.modules if name.partition(".")[0] == "symgd"]:
                del sys.modules[name]
            sys.meta_path[:] = [f for f in sys.meta_path if "symgd" not in type(f).__module__]
            print(type(pickle.loads(pathlib.Path(path).read_bytes())).__name__)
    """
    names = ("fit_plain", "loss_text", "function_bound", "many_grouped", "objective_text")
    printed = processes.run(script, *(stored.FOLDER / f"{name}.pickle" for name in names))
    assert printed.split() == ["Fit", "Loss", "Function", "Fits", "Objective"]


@pytest.mark.parametrize("path", PICKLES, ids=lambda path: path.stem)
def test_pickles_name_only_public_classes_and_are_whole(path):
    value = opened(path)
    # This protocol spells each name out in one opcode.
    opcodes = pickletools.genops(pickle.dumps(value, 3))
    named = {name for op, name, _ in opcodes if op.name == "GLOBAL" and name.startswith("symgd")}
    assert named
    assert named <= PUBLIC
    assert_answers_as_released(path, pickle.loads(pickle.dumps(value)))


@pytest.mark.parametrize("path", PICKLES, ids=lambda path: path.stem)
def test_a_later_format_is_refused(path, monkeypatch):
    if path.stem == "shown_error":
        pytest.skip("an exception holds only its message")
    value = opened(path)
    with monkeypatch.context() as later:
        later.setattr(pickles, "VERSION", pickles.VERSION + 1)
        data = pickle.dumps(value)
    with pytest.raises(sg.SymgdError, match=r"format version 2.*Upgrade symgd"):
        pickle.loads(data)


def test_the_back_end_is_kept():
    loss = sg.Loss("(y - a)**2", "a", backend="numba")
    for value in (loss, loss.bind({"y": [1.0, 2.0]}), sg.compile("a**2", "a", backend="numba")):
        assert pickle.loads(pickle.dumps(value)).statement.backend == "numba"


class Shifted(sg.Loss):
    def __init__(self, shift):
        super().__init__(f"(y - a - {shift})**2", "a")
        self.shift = shift


def test_a_subclass_keeps_its_class_and_attributes():
    loss = pickle.loads(pickle.dumps(Shifted(2)))
    assert (type(loss), loss.shift) == (Shifted, 2)
    assert loss.bind({"y": [5.0]})([0.0]) == 9


def test_a_bound_function_keeps_the_sizes_and_rows_that_it_was_given():
    y = [1.0, 2.0]
    bound = sg.Loss("(y - sum(w))**2", "w[n]").bind({"y": y, "n": 3})
    y.append(100.0)
    file = io.BytesIO()
    joblib.dump(bound, file)
    file.seek(0)
    copied = joblib.load(file)
    assert copied(np.zeros(3)) == 2.5
    with pytest.raises(sg.SymgdError):
        copied(np.zeros(2))


def test_only_modules_of_the_release_are_stood_in_for():
    with pytest.raises(ModuleNotFoundError):
        __import__("symgd.absent")
