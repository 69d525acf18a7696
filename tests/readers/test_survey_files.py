"""What statistical programs and survey tools write, and cells that only look missing."""

import io
import os
import resource
import subprocess
import sys
from pathlib import Path
from zipfile import ZipFile

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyreadstat
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from support import FIXTURES

import separatrix as sx

RNG = np.random.default_rng(0)
CODED = pd.DataFrame(
    {
        "age": RNG.integers(20, 70, 90).astype(float),
        "health": RNG.integers(1, 4, 90).astype(float),
        "trust": RNG.integers(1, 6, 90).astype(float),
        "seen": (np.datetime64("2021-01-13") + RNG.integers(300, size=90)).tolist(),
        "fate": RNG.integers(2, size=90).astype(float),
    }
)
LABELS = {
    "health": {1: "poor", 2: "fair", 3: "good"},
    "trust": {1: "not at all", 5: "fully"},
    "fate": {0: "survived", 1: "died"},
}


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(*lines, **options):
    with open("f.csv", "w", encoding="utf-8") as file:
        file.write("\n".join(lines) + "\n")
    return sx.read_data("f.csv", **options)


def column(cells, **options):
    return read("x;y", *(f"{cell};{'ab'[i % 2]}" for i, cell in enumerate(cells)), **options)


@pytest.mark.parametrize("program", ["Stata", "SPSS"])
def test_value_labels_and_declared_missing_codes(program, cli):
    gap, stored = CODED.index % 11 == 0, CODED.copy()
    if program == "Stata":
        stored["age"] = stored.age.astype(object).mask(gap, "a")
        declared = {"missing_user_values": {"age": ["a"]}}
    else:
        stored.loc[gap, "age"], declared = 44.5, {"missing_ranges": {"age": [44.5]}}
    write = pyreadstat.write_dta if program == "Stata" else pyreadstat.write_sav
    write(stored, "f", variable_value_labels=LABELS, **declared)
    found = cli("fit", "f", "--formula", "fate ~ .", "--json", "-o", "m").json
    terms = ["age", "health[T.fair]", "health[T.good]", "trust", "seen"]
    assert (found["features"], found["reference"], found["positive"]) == (terms, "survived", "died")
    with pytest.warns(UserWarning, match="dates"):
        expected = sx.logit("fate ~ age + C(health) + trust + seen", CODED[~gap])
    assert_allclose([row["coef"] for row in found["table"]], expected.table.coef, 1e-6)
    CODED.assign(age=CODED.age.mask(gap)).to_csv("codes.csv", index=False)
    assert (
        cli("predict", "m", "codes.csv", "--proba").out == cli("predict", "m", "f", "--proba").out
    )
    cli("verify", "m", "codes.csv")


@pytest.mark.parametrize("labelled", [True, False])
def test_a_later_file_may_hold_codes_or_labels(labelled, cli):
    labels = LABELS | {"health": {1: "0", 2: "1", 3: "2+"}}
    codes = CODED.assign(trust=CODED.trust.mask(CODED.index == 4, 6))
    pyreadstat.write_sav(codes, "f", variable_value_labels=labels, missing_ranges={"trust": [6]})
    codes.to_csv("codes.csv", index=False)
    flags = ["f"] if labelled else ["codes.csv", "--categorical", "health", "--na", 6]
    cli("fit", *flags, "--model", "logistic", "-o", "m")
    pd.read_spss("f").to_csv("labels.csv", index=False)
    for path in ["f", "codes.csv", *["labels.csv"] * labelled]:
        cli("verify", "m", path)
    if labelled:
        codes[codes.health == 1].to_csv("unclear.csv", index=False)
        assert "'1' was one value's code" in cli("predict", "m", "unclear.csv", status=1).err


@pytest.mark.parametrize("tick", ["Email", "1"])
def test_surveymonkeys_second_header_and_tick_boxes(tick):
    rows = [f"{tick * (i % 3 == 0)},{['No', 'Yes'][i % 2]}" for i in range(12)]
    data = read("Contact,Happy?", "Email,Response", *rows)
    assert data.feature_names == ["Contact=(blank)", f"Contact={tick}"]
    assert data.X[:4, 1].tolist() == [1, 0, 0, 1]
    assert "Contact=(blank)" not in read("Contact,Happy?", *rows, na=[""]).feature_names


def test_answers_that_a_database_has_retyped(cli):
    frame = CODED.assign(
        health=np.where(CODED.health > 1, "Yes", "No"),
        trust=np.where(CODED.trust > 2, "9:00", "17:30"),
    )
    frame.to_csv("f.csv", index=False)
    cli("fit", "f.csv", "--model", "logistic", "-o", "m")
    cli("export", "m", "--to", "sql", "--dialect", "duckdb", "-o", "m.sql")
    database = duckdb.connect()
    database.sql("CREATE TABLE data AS FROM 'f.csv'")
    assert {"BOOLEAN", "TIME"} <= {*map(str, database.table("data").types)}
    found = database.sql(Path("m.sql").read_text()).df().p_1
    assert_allclose(found, sx.load("m").predict_proba(frame)[:, 1])


def test_one_ambiguous_cell_does_not_stop_a_later_file(cli):
    CODED.to_csv("f.csv", index=False)
    cli("fit", "f.csv", "--model", "logistic", "-o", "m")
    outputs = []
    for age, seen in (("1,234", "01/02/2021"), (None, None)):
        later = CODED.astype(dict.fromkeys(("age", "health", "trust", "fate"), int)).astype(str)
        later.loc[3, "age"], later.loc[5, "seen"] = age, seen
        later.to_csv("later.csv", index=False)
        outputs.append(cli("predict", "m", "later.csv", "--proba"))
    assert outputs[0].out == outputs[1].out
    assert outputs[0].err.count("stray text") == 2


@pytest.mark.parametrize("version", [5, 8])
def test_a_sas_transport_file(version):
    pyreadstat.write_xport(CODED, "f", file_format_version=version)
    assert_array_equal(sx.read_data("f").X, sx.read_data(CODED).X)


def test_a_damaged_file_is_named_as_its_programs():
    pyreadstat.write_dta(CODED, "f")
    os.truncate("f", 300)
    with pytest.raises(ValueError, match="Stata"):
        sx.read_data("f")


@pytest.mark.parametrize(
    "cell",
    ["13JAN2021", "13jan21", "13JAN2021:00:00:00", "13-JAN-2021", "2021/01/13 1:00 AM GMT+1"],
)
def test_their_dates(cell):
    assert column([cell, "1970-01-02"]).X[:, 0].tolist() == [18640, 1]


@pytest.mark.parametrize("mark", [".", ".a", ".Z", "._", "#NULL!", " ", "NA"])
def test_their_marks_for_missing(mark):
    rows = ["1,f,no", "3,f,yes", f"{mark},m,no", f"2,{mark},yes", f"9,m,{mark}"]
    data = read("x,sex,y", *rows)
    assert data.X.tolist() == [[1, 1, 0], [3, 1, 0], [2, 0, 1], [2, 1, 0]]
    assert data.y.tolist() == ["no", "yes"] * 2


@pytest.mark.parametrize("answers", [("1", "2"), ("north", "south")])
def test_the_extra_header_rows_of_qualtrics(answers):
    rows = [f"{answers[i % 2]},{['Yes', 'No'][i % 3 == 0]}" for i in range(12)]
    extra = [
        "Where do you live?,Did it work?",
        '"{""ImportId"":""QID1""}","{""ImportId"":""QID2""}"',
    ]
    found, expected = read("Q1,Q2", *extra, *rows), read("Q1,Q2", *rows)
    assert (found.feature_names, found.y.tolist()) == (expected.feature_names, expected.y.tolist())


@pytest.mark.parametrize(
    ("values", "codes"),
    [
        (range(1, 6), [98, 99]),
        (range(11), [77, 88, 99]),
        (range(1, 5), [8, 9]),
        (range(18, 80, 3), [999]),
        (range(0, 9000, 450), [-99, -9]),
        (range(-10, 10), [-999, 9999]),
    ],
)
def test_clear_codes_are_missing_unless_kept(values, codes):
    cells = [*values] * 6 + codes * 3
    data = column(cells)
    assert_allclose(data.X[-1], np.mean(values))
    assert all(f"--na={code}" in str(data.notes) for code in codes)
    assert column(cells, not_na=codes).X[:, 0].tolist() == cells


@pytest.mark.parametrize(
    "cells",
    [[*range(1, 100)], [9, 19, 19, 99] * 9, [0, 1, 1, 2, 3, 4] * 6 + [9], [*range(-9, 9)] * 3],
)
def test_other_nines_are_numbers(cells):
    assert column(cells).X[:, 0].tolist() == cells


def test_a_quoted_na_is_text_and_a_bare_one_is_missing(cli):
    rows = ['1,"NA","NA"', '2,"EU","no"', '3,"EU","NA"', '4,NA,"no"', '5,"NA",NA'] * 2
    data = read('"x","region","y"', *rows)
    assert data.feature_names == ["x", "region=EU", "region=NA"]
    assert (data.X[:4, 2].tolist(), data.y[:4].tolist()) == ([1, 0, 0, 0], ["NA", "no"] * 2)
    cli("fit", "f.csv", "--model", "logistic", "-o", "m")
    cli("verify", "m", "f.csv")
    assert cli("predict", "m", "f.csv", "--keep", "region").out.split()[1].endswith(",NA")
    bare = [row.replace('"', "") for row in ("x,region,y", *rows)]
    assert read(*bare).feature_names == ["x", "region=EU"]
    assert read(*bare, not_na="NA").X[:5, 2].tolist() == [1, 0, 0, 1, 1]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["0", "1", "2", "3+"], [0, 1, 2, 3]),
        (["<0,5", "< 0,5", "≤0,5", "1,5", ">=2"], [0.5, 0.5, 0.5, 1.5, 2]),
        (["$90,000.50", "$100,000+", "under $5"], [90000.5, 100000, 5]),
        (["88", "90 or older"], [88, 90]),
    ],
)
def test_a_bound_is_its_number(cells, expected):
    assert column(cells).X[:, 0].tolist() == expected


@pytest.mark.parametrize("cells", [["<30", ">30"], ["<5", "5", ">5"], ["<18", "18-64", "65+"]])
def test_brackets_stay_levels(cells):
    assert len(column(cells * 4).feature_names) == len(cells)


@pytest.mark.parametrize("write", ["to_parquet", "to_feather"])
def test_a_stored_order_of_levels_sets_the_references(write, cli):
    frame = pd.DataFrame(
        {
            name: pd.Categorical(CODED[name].map(LABELS[name]), list(LABELS[name].values()))
            for name in ("health", "fate")
        }
    )
    getattr(frame, write)("f")
    formula, expected = "fate ~ C(health, Poly)", sx.logit("fate ~ C(health, Poly)", CODED).table
    assert_allclose(sx.logit(formula, frame).table.coef, expected.coef)
    table = cli("fit", "f", "--formula", formula, "--json").json["table"]
    assert_allclose([row["coef"] for row in table], expected.coef)


@pytest.mark.parametrize(
    "values",
    [
        pd.date_range("2024-01-01", periods=3, freq="7h", tz="Asia/Tokyo"),
        pd.to_timedelta([12, None, 50], unit="h"),
        pd.period_range("1970-02", periods=3, freq="M"),
        pd.array([1, None, 4], "Int64"),
        pd.array([True, None, False], "boolean"),
        pd.array([1.5, None, 4], "float64[pyarrow]"),
        pd.array([1.5, None, 4], object),
        pd.array(["a", None, "NA"], "string"),
        pd.Categorical([10, None, 2]),
    ],
    ids=lambda values: str(values.dtype),
)
def test_a_frame_reads_as_its_parquet_file_does(values):
    frame = pd.DataFrame({"x": values, "y": [0, 1, 1]})
    frame.to_parquet("f")
    found, expected = sx.read_data(frame), sx.read_data("f")
    assert (found.feature_names, found.X.tolist()) == (expected.feature_names, expected.X.tolist())
    if values.dtype != "category":
        assert sx.read_data(pl.read_parquet("f")).X.tolist() == expected.X.tolist()


@pytest.mark.parametrize("place", range(3))
def test_a_masked_cell_is_refused_as_nan_is(place):
    given = [CODED[["age", "trust"]].to_numpy(int), CODED.fate.to_numpy(int), np.ones(90)]
    model = sx.LogisticRegression().fit(*map(np.ma.array, given))
    given[place] = np.ma.array(given[place])
    given[place][3] = np.ma.masked
    for call in (sx.SVC().fit, sx.separability, lambda *data: sx.verify(model, *data)):
        with pytest.raises(ValueError, match=r"(?i)nan"):
            call(*given)


@pytest.mark.parametrize(("form", "field"), [("coo", "row"), ("coo", "col"), ("bsr", "indices")])
@pytest.mark.parametrize("index", [-5, 10**9])
def test_a_sparse_index_out_of_range_is_refused(form, field, index):
    X = sparse.csr_array(np.eye(4)).asformat(form)
    model = sx.LogisticRegression().fit(X, [0, 1, 0, 1])
    getattr(X, field)[1] = index
    for call in (
        model.predict,
        lambda X: model.fit(X, [0, 1] * 2),
        lambda X: sx.separability(X, [0, 1] * 2),
    ):
        with pytest.raises(ValueError, match="ind"):
            call(X)


@pytest.mark.parametrize("name", ["p.xlsx", "p.parquet", "p.feather", "p.csv.gz", "p.json"])
def test_a_failed_write_gives_its_cause(name, cli):
    CODED.to_csv("f.csv", index=False)
    cli("fit", "f.csv", "-o", "m")
    done = subprocess.run(
        [sys.executable, "-m", "separatrix", "predict", "m", "f.csv", "--proba", "-o", name],
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (600, 600)),
    )
    assert (done.returncode, done.stderr) == (1, f"Error: {name}: File too large.\n")
    assert sorted(os.listdir()) == ["f.csv", "m"]


def test_control_codes_reach_a_file_but_not_a_terminal(cli, monkeypatch):
    read("x,k\x1b[1m,y", *(f"{i % 2},\x1b[H,{['no', chr(27) + '[2J'][i % 2]}" for i in range(8)))
    cli("fit", "f.csv", "-o", "m")
    arguments = ("predict", "m", "f.csv", "--keep", "2", "--reasons", "2", "--proba", "--raw")
    assert pd.read_csv(io.StringIO(cli(*arguments).out)).prediction[1] == "\x1b[2J"
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    shown = cli(*arguments).out
    assert "\x1b" not in shown
    assert "\\x1b[2J" in shown


def test_sas_takes_its_labels_from_the_catalogue_beside_it(tmp_path):
    """rated.zip holds generated data and its catalogue, as ReadStat's C library writes them."""
    ZipFile(FIXTURES / "rated.zip").extractall(tmp_path)
    data = sx.read_data(tmp_path / "rated.sas7bdat")
    assert data.feature_names == ["health=poor", "health=fair", "health=good", "trust"]
    assert data.X[:11, 3].tolist() == list(range(11))
