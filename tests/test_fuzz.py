"""Any text, and any damage to a saved fit, gives a result or a SymgdError."""

import contextlib
import copy
import json

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import symgd as sg
from symgd.compiler.read.array_functions import array_functions
from symgd.compiler.read.functions import function_names

MANY = settings(max_examples=max(150, settings().max_examples))
ATOMS = [
    "a",
    "w",
    "x",
    "M",
    "pi",
    "s",
    "True",
    "`a b`",
    "0",
    "1",
    "2",
    "-1",
    "0.5",
    "1e400",
    "1e-400",
]
SIGNS = ["+", "-", "*", "/", "^", "%", "//", "@", "<", "==", "&", "|", " and ", " or "]
CALLS = [*sorted(function_names()), *array_functions(), "dot", "Piecewise", "where"]
MARKS = [*"()[],:;=~\n#`\\", ".T", " if ", " else ", "not ", "exp(", "dot("]
SHAPES = ["({}).T", "-{}", "not {}", "{}[{}]", "{}[{}, {}]", "{}[{}:{}]", "[{}, {}]", "[{}]"]
SHAPES += ["({} if {} else {})", *(f"({{}}{sign}{{}})" for sign in SIGNS)]


def larger(parts):
    operands = st.lists(parts, min_size=1, max_size=3).map(", ".join)
    return st.builds(str.format, st.sampled_from(SHAPES), parts, parts, parts) | st.builds(
        "{}({})".format, st.sampled_from(CALLS), operands
    )


EXPRESSIONS = st.recursive(st.sampled_from(ATOMS), larger, max_leaves=8)
FORMULAS = EXPRESSIONS | st.builds("s = {}; {}".format, EXPRESSIONS, EXPRESSIONS)
TEXTS = st.text() | st.lists(st.sampled_from(ATOMS + SIGNS + MARKS), max_size=12).map("".join)


def refusing():
    return contextlib.suppress(sg.SymgdError)


@MANY
@given(TEXTS | FORMULAS)
@example("(" * 100_000)
@example("-" * 5_000 + "a")
@example("[" * 900 + "a" + "]" * 900)
@example("9^9^9^9^9 + a")
@example("1e9999999999*a")
@example("factorial(10^9)*a")
def test_any_text_as_a_formula(text):
    with refusing():
        sg.Loss(text, "a w[3]")


@MANY
@given(TEXTS)
def test_any_text_as_the_parameters(text):
    with refusing():
        sg.Loss("a*x", text)


@settings(max_examples=max(30, settings().max_examples))
@given(FORMULAS)
def test_any_formula_gives_a_gradient(text):
    data = {"x": 0.7, "s": 2, "a b": -1.5, "M": np.eye(3) + 1}
    with refusing():
        sg.compile(text, "a w[3]").gradient([0.3, 1, 2, 3], data)


DATA = {"t": np.linspace(0, 3, 12), "g": ["u", "v"] * 6}
NUMBERS = st.sampled_from([0, -1, 1, 2, 2**31, 10**400, 1e308, -0.5]) | st.floats()
WORDS = st.sampled_from(["", "nan", "a", "t", "m", "loss", "m = m", "\ud800"]) | st.text(max_size=5)
JSON = st.recursive(
    st.none() | st.booleans() | NUMBERS | WORDS,
    lambda part: st.lists(part, max_size=3) | st.dictionaries(WORDS, part, max_size=2),
    max_leaves=4,
)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    data = DATA | {"y": 2 * np.exp(-DATA["t"]) + 0.01 * np.sin(9 * DATA["t"])}
    loss = sg.LeastSquares("m = a[g]*exp(-k*t) + c; y - m", "a k", "lam*k^2")
    options = {"validation": data, "tune": {"lam": [0, 1e-3]}, "starts": 2, "path": True}
    path = tmp_path_factory.mktemp("fuzz") / "fit.json"
    loss.fit(data | {"c": 0}, {"a": [1, 1], "k": 1}, **options).save(path)
    return path, path.read_bytes()


def places(value):
    """Each container in a document with each of its keys; of a long list, only the first few."""
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(min(len(value), 2)):
            yield value, key
            yield from places(value[key])


def use(path):
    try:
        fit = sg.load(path)
    except sg.SymgdError:
        return
    for action in (
        lambda: (repr(fit), fit.params, fit.iterations, fit.summary(), fit._repr_html_()),
        lambda: (fit.stderr, fit.confidence_intervals()),
        lambda: fit.predict("m", DATA),
        lambda: copy.deepcopy(fit),
    ):
        with refusing():
            action()


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@MANY
@given(st.data())
def test_any_change_to_a_saved_fit(saved, data):
    path, document = saved[0], json.loads(saved[1])
    for _ in range(data.draw(st.integers(1, 2))):
        found = list(places(document))
        container, key = found[data.draw(st.sampled_from(range(len(found))))]
        if data.draw(st.integers(0, 4)):
            container[key] = data.draw(JSON)
        else:
            del container[key]
    path.write_text(json.dumps(document))
    use(path)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@MANY
@given(st.integers(0, 1000), st.integers(0, 10_000), st.binary(max_size=3))
def test_any_change_to_the_bytes_of_a_saved_fit(saved, place, removed, inserted):
    path, content = saved
    cut = len(content) * place // 1000
    path.write_bytes(content[:cut] + inserted + content[cut + removed :])
    use(path)


@pytest.mark.parametrize(
    "change",
    [
        {"chosen": {"lam": json.loads("[" * 600 + "]" * 600)}},
        {"parameters": [{"name": "a", "shape": [3]}, {"name": "k", "shape": [0] + [2**30] * 3}]},
    ],
    ids=["deep", "empty but vast"],
)
def test_extreme_saved_fits_are_refused(saved, change):
    saved[0].write_text(json.dumps(json.loads(saved[1]) | change))
    with pytest.raises(sg.SymgdError, match="damaged"):
        sg.load(saved[0])
