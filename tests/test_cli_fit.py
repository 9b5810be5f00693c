"""`symgd fit`: each form of a file gives the clean file's result, or a message with the way out."""

import csv
import io
import json
import shlex
import sys

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import curve_fit

import symgd as sg
from symgd import cli

DECAY = '--least-squares "y - a*exp(-k*t)" --params a,k --start a=1000,k=0.1'
LINE = '--least-squares "y - a - b*t" --params a,b'
T = np.arange(12) / 2
Y = np.round(2500 * np.exp(-0.4 * T) + np.random.default_rng(0).normal(0, 20, 12), 2)
WELLS = ["A", "B"] * 6
ROWS = [f"{well},{t},{y}" for well, t, y in zip(WELLS, T, Y, strict=True)]
CLEAN = "\n".join(["well,t,y", *ROWS, ""])
SEMICOLONS = CLEAN.replace(",", ";")


def expected(rows=slice(None), **options):
    """Estimates and their errors, from SciPy."""
    exact = {"xtol": 1e-14, "ftol": 1e-14, **options}
    x, covariance = curve_fit(
        lambda t, a, k: a * np.exp(-k * t), T[rows], Y[rows], (2500, 0.4), **exact
    )
    return x, np.sqrt(np.diag(covariance))


def with_cell(text):
    """The clean file with another y in its row 5."""
    return CLEAN.replace(str(Y[3]), text)


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def call(content, arguments=DECAY, file="data.csv"):
        if content is not None:
            (tmp_path / file).write_bytes(content.encode() if isinstance(content, str) else content)
        return cli.main(["fit", file, *shlex.split(arguments)]), *capsys.readouterr()

    return call


@pytest.fixture
def fitted(run):
    def call(content, arguments=DECAY, file="data.csv"):
        code, out, err = run(content, f"{arguments} --json", file)
        assert code == 0, err
        return json.loads(out, parse_constant=pytest.fail)

    return call


def assert_fits(result, rows=slice(None), **options):
    x, errors = expected(rows, **options)
    np.testing.assert_allclose(list(result["params"].values()), x, rtol=1e-7)
    np.testing.assert_allclose(list(result["stderr"].values()), errors, rtol=1e-5)
    assert result["converged"] is True


HARMLESS = {
    "clean": CLEAN,
    "semicolons": SEMICOLONS,
    "tabs": CLEAN.replace(",", "\t"),
    "byte-order mark": "\ufeff" + "\n".join(line.partition(",")[2] for line in CLEAN.split("\n")),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "empty rows": "\n,,\n" + CLEAN.replace("\nB", "\n\n,,\n \nB"),
    "headers": CLEAN.replace("well,t,y", "Well, T ,Y "),
    "quotes": "\n".join('"' + line.replace(",", '", "') + '"' for line in CLEAN.split()),
    "a comma in a header": SEMICOLONS.replace("well", "well, or tube"),
    "empty columns": CLEAN.replace("\n", ",,\n"),
    "an exact header among twins": CLEAN.replace("well", "T"),
    "a delimiter after the header alone": CLEAN.replace("y\n", "y,\n"),
    "a delimiter after the rows alone": "\n".join(["well,t,y", *(f"{row}," for row in ROWS)]),
    "rows that leave off an empty last cell": "well,t,y,note\n" + ",ok\n".join(ROWS),
    "a line break in a cell": CLEAN.replace("\nA,", '\n"A\nA",'),
    "a column called #": CLEAN.replace("well", "#").replace(",", "\t"),
    "labels that begin with #": CLEAN.replace("\nA", "\n#A"),
    "comments round the table": f"# Run 7, at 20 C\n#\n{CLEAN}# end\n",
}


@pytest.mark.parametrize("name", HARMLESS)
def test_forms_that_give_the_clean_result(fitted, name):
    assert_fits(fitted(HARMLESS[name]))


@pytest.mark.parametrize("delimiter", [" ", ",", "\t", ", "])
@pytest.mark.parametrize("comments", ["# ", "#", "% ", "#\t", ""])
def test_files_from_savetxt(fitted, comments, delimiter):
    table = np.column_stack([T, Y, np.sqrt(T + 1)])
    headers = [delimiter.join(["t", "y", "err"])]
    headers += ["t y err", "t, y, err", "Run 7 of 9\nt y err\n-------"] * bool(comments)
    flags = ["--delimiter space"] * (delimiter == " ") + [""] * (bool(comments) or delimiter != " ")
    for header in headers:
        footer = "3 rows lost" * comments.endswith(" ")
        np.savetxt("data.csv", table, "%.18e", delimiter, "\n", header, footer, comments)
        for flag in flags:
            assert_fits(fitted(None, f"{DECAY} {flag}"))


@pytest.mark.parametrize(
    ("content", "flags"),
    [
        ("# t y\n1 3 7\n2 5 8\n3 7 6\n", ""),
        ("# t y\n1 3 7\n2 5 8\n3 7 6\n", "--delimiter space"),
        ("# t (s) y err\n1 3 7\n2 5 8\n3 7 6\n", ""),
        ("t (s) y err\n1 3 7\n2 5 8\n3 7 6\n", "--delimiter space"),
        ("t y err\n1 3 7\n2   8\n3 7 6\n", "--delimiter space"),
        (",t,y,err\n1,3,7\n2,5,8\n3,7,6\n", ""),
        ("site, town,t,y,err\nA,1,3,7\nB,2,5,8\nC,3,7,6\n", ""),
        ('"t","y"\n"1",1,3\n"2",2,5\n"3",3,7\n', ""),
    ],
)
def test_a_header_that_does_not_line_up_with_the_rows(run, content, flags):
    code, out, err = run(content, f"{LINE} {flags}")
    assert (code, out) == (2, "")
    assert "cells" in err and "the header in row 1 has" in err


def test_by_prints_to_the_precision_of_the_errors(run):
    content = "g,y\nA,2459000.04977\nA,2459000.05017\nB,1\nB,2\n"
    out = run(content, '--least-squares "y - m" --params m --by g')[1]
    assert [line.split()[1] for line in out.splitlines()] == ["m", "2459000.04997", "1.5"]


GROUPED = "t;y\n" + "\n".join(f"{t};{y:,}" for t, y in zip(T, Y, strict=True))
MENDED = {
    "decimal commas": (SEMICOLONS.replace(".", ","), "--decimal ,"),
    "thousands": (GROUPED, "--thousands ,"),
    "both": (GROUPED.translate(str.maketrans(".,", ",.")), "--decimal ,", "--thousands ."),
    "title": ("Run 7\n\n" + CLEAN, "--header-row 3"),
    "padded title": ("Run 7,,\n" + CLEAN, "--header-row 2"),
    "title over semicolons": ("Run 7\n" + SEMICOLONS, "--header-row 2"),
    "units": (CLEAN.replace("y\n", "y\n,s,mg/L\n"), "--ignore-rows 2"),
    "totals": (CLEAN + f"Total,{T.sum()},{Y.sum():.2f}\n", "--ignore-rows 14"),
    "totals with no label": (CLEAN + f",0,{Y.sum():.0f}\n", "--ignore-rows 14"),
    "means": (CLEAN + f"Mean,{T.mean()},{Y.mean()}\n", "--ignore-rows 14"),
    "subtotals": (CLEAN.replace(ROWS[4], f"A total,3,9\n{ROWS[4]}"), "--ignore-rows 6"),
    "cp1252": (CLEAN.replace("A", "Ä").encode("cp1252"), "--encoding cp1252"),
    "utf-16": (CLEAN.encode("utf-16"), "--encoding utf-16"),
    "units in a comment": ("# " + CLEAN.replace("y\n", "y\n# -,s,mg\n"), "--header-row 1"),
    "a row that may be a comment": (f"# {CLEAN}#C,1,2\n", "--ignore-rows 14"),
    "spaces": (CLEAN.replace(",", "  "), "--delimiter space"),
}


@pytest.mark.parametrize("name", MENDED)
def test_forms_that_the_named_flag_mends(run, fitted, name):
    content, *flags = MENDED[name]
    code, out, err = run(content)
    assert (code, out) == (2, "")
    assert flags[0] in err
    assert_fits(fitted(content, " ".join([DECAY, *flags])))


@pytest.mark.parametrize(
    "cell", ["<0.5", "12 mg", "1_000", "-", "inf", "1e999", "", "NA", "#DIV/0!"]
)
def test_a_dirty_cell_is_named_by_row_and_column(run, cell):
    code, _, err = run(with_cell(cell))
    assert code == 2
    assert "'y'" in err and "row 5" in err and " --" in err


@pytest.mark.parametrize(
    ("cell", "flags"), [("", ""), ("?", "--missing ?"), ("-999.0", "--missing -999")]
)
def test_dropped_rows_are_counted(run, fitted, cell, flags):
    arguments = f"{DECAY} {flags} --drop-missing"
    result = fitted(with_cell(cell), arguments)
    assert_fits(result, np.arange(12) != 3)
    assert result["dropped"] == 1
    assert "Dropped 1 of 12 rows" in run(None, arguments)[2]


def test_a_point_that_may_part_thousands(run, fitted):
    content = "t;y\n0;800\n1;1.000\n2;1.200\n"
    assert "--thousands ." in run(content, LINE)[2]
    assert fitted(content, f"{LINE} --thousands .")["params"] == pytest.approx({"a": 800, "b": 200})
    code, _, err = run(content.replace("800", "1.100"), LINE)
    assert code == 0
    assert "read as a decimal mark" in err


def test_what_only_resembles_totals(run, fitted):
    doubling = "t,y\n" + "\n".join(f"{2**k},{k}" for k in range(14))
    assert run(doubling, LINE)[0] == 0
    assert_fits(fitted(CLEAN.replace("B,", "Total,"), f"{DECAY} --keep-totals"))


def test_parquet_and_standard_input(fitted, monkeypatch):
    pd.DataFrame({"T": T, "y": Y, "when": pd.Timestamp(0)}).set_index("T").to_parquet("d.parquet")
    assert_fits(fitted(None, file="d.parquet"))
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(CLEAN.encode())))
    assert_fits(fitted(None, file="-"))


def test_weights_and_renamed_columns(fitted):
    content = "Time (s),y,n\n" + "\n".join(f"{t},{y},{1 + t}" for t, y in zip(T, Y, strict=True))
    result = fitted(content, f"{DECAY} --weights N --columns 't=time (s)'")
    assert_fits(result, sigma=(1 + T) ** -0.5)


def test_bounds_and_fixed_values(fitted):
    best = Y @ np.exp(-0.3 * T) / np.exp(-0.6 * T).sum()
    bounded = fitted(CLEAN, f"{DECAY} --bounds k=:0.3,a=0:")
    assert bounded["params"] == pytest.approx({"a": best, "k": 0.3})
    assert bounded["stderr"]["k"] is None
    assert fitted(CLEAN, f"{DECAY} --fixed k=0.3")["params"] == pytest.approx(bounded["params"])


def test_a_vector_with_a_penalty_and_a_constant(fitted):
    X = np.column_stack([T, T**2])
    content = pd.DataFrame({"t": T, "t 2": T**2, "y": Y}).to_csv(index=False)
    model = '--loss "(y - dot(w, x))**2" --params w --penalty "lam*dot(w, w)" --reduction sum'
    result = fitted(content, f"{model} --columns 'x=t,t 2' --set lam=3 --start w=[1,2]")
    np.testing.assert_allclose(
        result["params"]["w"], np.linalg.solve(X.T @ X + 3 * np.eye(2), X.T @ Y)
    )
    assert result["names"] == ["w[t]", "w[t 2]"]


@pytest.mark.parametrize("levels", [("A", "B"), ("9", "1001"), ("CA", "NA")])
def test_group_effects(fitted, levels):
    content = CLEAN.replace("B,", f"{levels[1]},").replace("\nA,", f"\n{levels[0]},")
    result = fitted(content, '--likelihood "-(y - m[well])**2/2" --params m')
    assert result["names"] == [f"m[{level}]" for level in levels]
    assert result["params"]["m"] == pytest.approx([Y[::2].mean(), Y[1::2].mean()])


def test_an_index_that_is_also_a_number_keeps_its_values(fitted):
    result = fitted("g,y\n1,5\n2,30\n", '--least-squares "y - b*c[g]" --params b --set c=[0,1,6]')
    assert result["params"]["b"] == pytest.approx(5)


def test_groups_come_in_natural_order(fitted):
    result = fitted("g,y\nw10,1\nw9,2\nw10,3\nw9,6\n", '--least-squares "y - m" --params m --by g')
    assert result["groups"] == ["w9", "w10"]
    assert result["params"]["m"] == pytest.approx([4, 2])


def test_an_accent_spelt_two_ways_on_an_ascii_terminal(run, monkeypatch):
    screen = io.BytesIO()
    monkeypatch.setattr("sys.stdout", io.TextIOWrapper(screen, "ascii"))
    assert run("g,y\n\xfc,1\nu\u0308,3\n", '--least-squares "y - m" --params m --by g')[0] == 0
    assert screen.getvalue().splitlines()[1].split()[:2] == [rb"\xfc", b"2"]


def test_a_kinked_loss_has_null_errors(fitted):
    result = fitted("y\n1\n2\n9\n", '--loss "abs(y - m)" --params m')
    assert (result["params"], result["stderr"]) == ({"m": pytest.approx(2)}, {"m": None})


def test_by_and_its_csv(fitted, tmp_path):
    result = fitted(
        CLEAN.replace("A,", "=1+1,"), f"{DECAY} --by Well --save out.csv --plot out.png"
    )
    assert result["groups"] == ["=1+1", "B"]
    rates = [expected(slice(k, None, 2))[0][1] for k in (0, 1)]
    np.testing.assert_allclose(result["params"]["k"], rates, rtol=1e-7)
    rows = list(csv.DictReader((tmp_path / "out.csv").read_text("utf-8-sig").splitlines()))
    assert [row["Well"] for row in rows] == ["'=1+1", "B"]
    assert [float(row["k"]) for row in rows] == result["params"]["k"]
    assert (tmp_path / "out.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("model", "label"),
    [
        (DECAY, "residual"),
        (f"{DECAY} --sigma 20", "confidence band"),
        ('--least-squares "y ~ a[well]*exp(-k*t)" --params a,k --start a=1000', "well = B"),
        ('--loss "(y - m)**2" --params m', "iteration"),
        ('--least-squares "m[well] - y" --params m', "fitted value"),
    ],
)
def test_summary_plot_and_save(run, tmp_path, model, label):
    code, out, _ = run(CLEAN, f"{model} --plot fit.svg --save fit.json")
    assert code == 0
    assert sg.load("fit.json").summary().strip() == out.strip()
    assert label in (tmp_path / "fit.svg").read_text("utf-8")


NOISY = "\n".join(["well,t,y,err", *(f"{row},{10 + k}" for k, row in enumerate(ROWS))])


def test_sigma_estimates_and_profiles(run, fitted):
    arguments = f"{DECAY} --sigma err --estimate log(2)/k --estimate [a,2*a] --profile"
    result, sigma = fitted(NOISY, arguments), 10 + np.arange(12)
    (a, k), errors = expected(sigma=sigma, absolute_sigma=True)
    np.testing.assert_allclose([*result["stderr"].values()], errors, rtol=1e-6)
    chi2 = np.sum(((Y - a * np.exp(-k * T)) / sigma) ** 2)
    np.testing.assert_allclose(result["statistics"]["chi2"], chi2)
    error = result["estimates"]["log(2)/k"]["stderr"]
    np.testing.assert_allclose(error, np.log(2) / k**2 * errors[1], rtol=1e-6)
    np.testing.assert_allclose(result["profile"]["k"], k + errors[1] * np.array([-2, 2]), rtol=1e-3)
    out = run(NOISY, arguments)[1]
    for words in (f"{error:.7g}", "([a,2*a])[1]", f"{result['profile']['k'][1]:.7g}"):
        assert words in out


def test_sigma_estimates_and_curves_by_group(run, fitted, tmp_path):
    arguments = f"{DECAY} --sigma err --estimate 1/k --by well"
    result = fitted(NOISY, f"{arguments} --plot fit.svg")
    (_, k), errors = expected(slice(1, None, 2), sigma=range(11, 22, 2), absolute_sigma=True)
    np.testing.assert_allclose(result["estimates"]["1/k"]["stderr"][1], errors[1] / k**2, rtol=1e-6)
    assert result["statistics"]["dof"] == [4, 4]
    assert "well = B" in (tmp_path / "fit.svg").read_text("utf-8")
    assert run(NOISY, arguments)[1].split("\n")[0].split()[-3:] == ["chi2", "1/k", "1/k_stderr"]


def test_clusters_and_names_of_entries(fitted):
    result = fitted(CLEAN, '--least-squares "y - m" --params m --cluster well')
    np.testing.assert_allclose(result["stderr"]["m"], abs(Y[::2].mean() - Y[1::2].mean()) / 2)
    result = fitted(CLEAN, '--least-squares "y - m[well]" --params m --fixed m[B]=7')
    np.testing.assert_allclose(result["params"]["m"], [Y[::2].mean(), 7])


@pytest.mark.filterwarnings("default::symgd.ConvergenceWarning")
@pytest.mark.parametrize("more", ["--profile", "--by well"])
def test_a_fit_that_stops_short_exits_with_1(run, more):
    code, out, err = run(CLEAN, f"{DECAY} --max-iter 1 --json {more}")
    assert code == 1
    assert not np.any(json.loads(out)["converged"])
    assert "symgd: warning" in err


@pytest.mark.parametrize(
    ("content", "arguments", "words"),
    [
        (None, DECAY, "No such file"),
        ("", DECAY, "empty"),
        ("t,y\n", DECAY, "no rows of data"),
        ("\n".join(ROWS).replace("A,", "1,"), DECAY, "look like data"),
        (CLEAN.replace(".", ","), DECAY, "--decimal ,"),
        (with_cell('"1'), DECAY, "quote"),
        (with_cell("(2.5)"), DECAY, "minus sign in front"),
        (with_cell('"1,5"'), f"{DECAY} --thousands ,", "row 5"),
        (CLEAN, f"{DECAY} --decimal ,", "--decimal ."),
        (CLEAN.encode("utf-16-le"), DECAY, "--encoding"),
        (CLEAN, f"{DECAY} --encoding hex", "no encoding 'hex'"),
        (CLEAN.replace("well", "y "), DECAY, "Rename one"),
        (CLEAN.replace("well,t,y", "Yy,t,YY"), f"{DECAY} --columns y=yy", "column 1"),
        (CLEAN, '--least-squares "y - a*t/T" --params a', "would both be the column 't'"),
        (CLEAN, '--least-squares "y - a*time" --params a', "--columns 'time=HEADER'"),
        (CLEAN, '--least-squares "y - dot(w, x)" --params w', "--columns x=FIRST,SECOND"),
        (CLEAN, '--least-squares "y - a*well" --params a', "as in a[group]"),
        (CLEAN, '--least-squares "y - a[well] - well" --params a', "not read as a number"),
        (CLEAN, f"{DECAY} --columns t=t,y", "must be a vector"),
        (CLEAN, f"{DECAY} --set lam=1", "--set names 'lam'"),
        (CLEAN, f"{DECAY} --fixed k=0,5", "decimal points"),
        (CLEAN, f"{DECAY} --start a=2", "given twice"),
        (CLEAN, f"{DECAY} --bounds k=1", "LOW:HIGH"),
        (CLEAN, f"{DECAY} --ignore-rows 99", "past the table's end"),
        (with_cell("-1"), f"{DECAY} --weights y", "row 5 is negative"),
        (CLEAN, f"{DECAY} --save data.csv", "overwrite the table"),
        (CLEAN, f"{DECAY} --sigma t", "is 0 in row 2"),
        (CLEAN, f"{DECAY} --sigma error", "no column"),
        (CLEAN, f"{DECAY} --by well --profile", "does not go with --by"),
        (CLEAN, f"{DECAY} --cluster well --profile", "not with --cluster"),
        (CLEAN, f"{DECAY} --save no/fit.json", "folder that exists"),
        (CLEAN, f"{DECAY} --plot fit.doc", ".png"),
    ],
    ids=lambda value: str(value)[-25:],
)
def test_refusals(run, content, arguments, words):
    code, out, err = run(content, arguments)
    assert (code, out) == (2, "")
    assert words in err


@pytest.mark.parametrize(("file", "words"), [("d.parquet", "as Parquet"), ("d.xlsx", "as CSV")])
def test_files_of_another_format(run, file, words):
    assert words in run(CLEAN, file=file)[2]


@pytest.mark.parametrize(("module", "extra"), [("pandas", "tables"), ("matplotlib.figure", "plot")])
def test_a_missing_extra_is_named(run, monkeypatch, module, extra):
    monkeypatch.setitem(sys.modules, module, None)
    assert f"{extra!r} extra" in run(CLEAN, f"{DECAY} --plot fit.png")[2]
