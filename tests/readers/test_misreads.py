"""Ordinary files that could be misread: each gives the clean result, or names the cause."""

import bz2
import datetime
import gzip
import os
import signal
import subprocess
import sys
import time
import uuid
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter

import separatrix as sx
from separatrix.readers import parquet, source

RNG = np.random.default_rng(0)
CLEAN = pd.DataFrame(
    {
        "region": RNG.choice(["east", "w/est"], 60),
        "a": RNG.normal(7, 1, 60).round(2),
        "b": RNG.integers(300, 2500, 60),
        "outcome": RNG.choice(["no", "yes"], 60),
    }
)
LINES = CLEAN.to_csv(index=False).splitlines()
COMMAND = [sys.executable, "-m", "separatrix"]


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    CLEAN.to_csv("clean.csv", index=False)


def written(text, name="f"):
    with open(name, "w", encoding="utf-8") as file:
        file.write(text if isinstance(text, str) else "\n".join(text) + "\n")
    return name


def assert_clean(path, **options):
    found, clean = sx.read_data(path, **options), sx.read_data("clean.csv")
    assert found.feature_names == clean.feature_names
    rows = [sorted(zip(map(tuple, data.X), data.y, strict=True)) for data in (found, clean)]
    assert rows[0] == rows[1]
    return " ".join(found.notes)


def column(cells, separator=";", **options):
    lines = [f"{cell}{separator}{'ab'[i % 2]}" for i, cell in enumerate(cells)]
    return sx.read_data(written([f"x{separator}y", *lines]), **options)


@pytest.mark.parametrize("write", ["to_parquet", "to_feather"])
@pytest.mark.parametrize("name", [None, "person", "__null_dask_index__"])
def test_a_stored_index_is_no_column(write, name):
    getattr(CLEAN.set_axis(pd.Index(RNG.permutation(60), name=name)), write)("f")
    assert "stored index" in assert_clean("f")


def test_a_stored_index_can_be_named():
    CLEAN.set_index("outcome").to_parquet("f")
    assert_clean("f", label="outcome")


@pytest.mark.parametrize("by", ["region", "outcome"])
def test_a_partitioned_folder(cli, monkeypatch, by):
    CLEAN.to_parquet("t", partition_cols=[by])
    os.mkdir("t/_temporary")
    for name in ("t/_temporary/0.parquet", "t/.copy.parquet", "t/_metadata"):
        CLEAN.to_parquet(name)
    assert_clean("t")
    monkeypatch.setattr(parquet, "STREAM_ABOVE", 0)
    streamed, clean = (cli("fit", path, "-C", 1, "--json").json for path in ("t", "clean.csv"))
    assert streamed["objective"] == pytest.approx(clean["objective"])


def test_parts_whose_types_and_order_differ(cli, monkeypatch):
    os.mkdir("t")
    CLEAN[:30].to_parquet("t/000000_0", index=False)
    CLEAN[30:].astype({"b": float, "region": "category"}).iloc[:, ::-1].to_parquet(
        "t/1.parquet", index=False
    )
    assert_clean("t")
    monkeypatch.setattr(parquet, "STREAM_ABOVE", 0)
    assert cli("fit", "t", "--json").json["rows"] == 60


ZONE = datetime.timezone(datetime.timedelta(hours=5, minutes=30))


@pytest.mark.parametrize("write", ["to_parquet", "to_feather"])
@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (pd.date_range("1970-01-01 05:30", periods=2, tz=ZONE), [[0], [1]]),
        (pd.period_range("1970-02", periods=2, freq="M"), [[1], [2]]),
        (pd.to_timedelta([12, 48], unit="h"), [[0.5], [2]]),
        (pd.Categorical(["10", "2"]), [[0, 1], [1, 0]]),
        (pd.Categorical([10, 2]), [[0, 1], [1, 0]]),
        ([b"a", b"b"], [[1, 0], [0, 1]]),
        ([b"\xff", b"b"], None),
        (pd.interval_range(0, 2), None),
        ([[1], [2]], None),
    ],
)
def test_every_type_gives_features_or_is_named(write, values, expected):
    getattr(pd.DataFrame({"^odd.*$": values, "x": 5, "y": [0, 1]}), write)("f")
    if expected is None:
        with pytest.raises(ValueError, match=r"odd.*--drop"):
            sx.read_data("f")
        assert sx.read_data("f", drop="^odd.*$").feature_names == ["x"]
    else:
        assert sx.read_data("f").X[:, :-1].tolist() == expected


def test_a_uuid_column_is_named():
    ids = pa.array([uuid.UUID(int=2**128 - i).bytes for i in (1, 2)], pa.uuid())
    pq.write_table(pa.table({"key": ids, "x": [1, 2], "y": [0, 1]}), "f")
    with pytest.raises(ValueError, match="--drop key"):
        sx.read_data("f")


@pytest.mark.parametrize("lines", [True, False])
def test_json(lines):
    CLEAN.to_json("f", orient="records", lines=lines)
    assert_clean("f")


@pytest.mark.parametrize("rows", ["1,no", "{0 1, 1 no}"])
def test_arff_is_refused_by_name(rows):
    with pytest.raises(ValueError, match="ARFF"):
        sx.read_data(written(f"% A comment\n\n@RELATION r\n@attribute a real\n@data\n{rows}\n"))


@pytest.mark.parametrize("name", ["PAR1", "BZh9", "ARROW1", "FEA1", "{a}"])
def test_a_column_named_like_a_signature(name):
    assert sx.read_data(written(f"{name},y\n1,a\n2,PAR1")).feature_names == [name]


@pytest.mark.parametrize("cover", [[], [["Read me"]], [["Author", "Ann"], ["Version", "Two"]]])
def test_a_cover_sheet_brings_up_the_others(cli, cover):
    with pd.ExcelWriter("f.xlsx", engine="xlsxwriter") as book:
        pd.DataFrame(cover).to_excel(book, sheet_name="Cover", header=False, index=False)
        CLEAN.to_excel(book, sheet_name="Rows", index=False)
    outcome = cli("fit", "f.xlsx", status=None)
    assert "'Cover', 'Rows'; --sheet" in outcome.err + outcome.out
    assert_clean("f.xlsx", sheet="rows")


def test_the_decimal_flag_leaves_true_numbers_alone():
    with xlsxwriter.Workbook("f.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_column(0, 0, ["x", 3.896, 3.53, "3.896", "1,5"])
        sheet.write_column(0, 1, "yabab")
    assert sx.read_data("f.xlsx", decimal=",").X[:, 0].tolist() == [3.896, 3.53, 3896, 1.5]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1,23,456.5", "12,34,567", "999"], [123456.5, 1234567, 999]),
        (["₹1,200.50", "-₹3", "₹ -4", "(₹5)"], [1200.5, -3, -4, -5]),
        (["R$ 1.200,50", "R$ 3,00"], [1200.5, 3]),
        (["1 200,5 kr", "3 kr", "12,- kr"], [1200.5, 3, 12]),
        (["CHF 1'200.5", "3.25 CHF"], [1200.5, 3.25]),
        (["$(1,200.00)", "$ -", "$3.50 ", "( 2.5 )"], [-1200, 0, 3.5, -2.5]),
        (["12.5-", "3", "–4", "5-"], [-12.5, 3, -4, -5]),
        (["1.234.567", "1.666", "430"], [1234567, 1666, 430]),
    ],
)
def test_numbers_as_people_write_them(cells, expected):
    assert column(cells).X[:, 0].tolist() == expected


@pytest.mark.parametrize("separator", [";", ","])
@pytest.mark.parametrize("sign", ["", " €"])
def test_dots_that_may_group_thousands(cli, separator, sign):
    cells = [cell + sign for cell in ("1.666", "430", "2.050", "971")]
    with pytest.raises(ValueError, match="--decimal"):
        column(cells, separator)
    assert column(cells, separator, decimal=",").X[:, 0].tolist() == [1666, 430, 2050, 971]
    cli("fit", "f", "--decimal", ",", "-o", "m")
    cli("verify", "m", "f")


def test_three_decimals_are_questioned_only_where_nothing_settles_them():
    assert "--decimal" in str(column(["1.666", "2.050"]).notes)
    assert "--decimal" not in str(
        column(["1.666", "2.050"], ",").notes + column(["1.666", "0.050"]).notes
    )


def test_much_stray_text_is_not_imputed():
    cells = [*map(str, range(30)), *["n5"] * 6]
    with pytest.raises(ValueError, match=r"6 cells, such as 'n5' on line 32.*--na"):
        column(cells)
    assert column(cells, na="n5").X[-1, 0] == 14.5


@pytest.mark.parametrize(
    ("cells", "words"),
    [(["$3", "€4"], "mixes"), (["3%", "0.5"], "mixes"), ([f"{i} kg" for i in range(20)], "units")],
)
def test_signs_that_change_the_meaning_are_noted(cells, words):
    assert words in str(column(cells).notes)


def test_two_digit_years():
    with pytest.raises(ValueError, match="century"):
        column([f"14/03/{year}" for year in range(50, 99, 3)])
    assert "1995 to 2010" in str(column(["14/03/95", "14-Mar-02", "14/03/10"]).notes)
    assert "two-digit" not in str(column(["2024-03-14", "1950-03-14"]).notes)


@pytest.mark.parametrize("write", ["to_csv", "to_parquet"])
def test_a_missing_code_is_noted_and_remembered(cli, write):
    coded, blank = (
        CLEAN.assign(a=CLEAN.a.mask(CLEAN.index % 9 == 0, code)) for code in (-999, np.nan)
    )
    getattr(coded, write)("f", index=False)
    blank.to_csv("blank.csv", index=False)
    assert "--na=-999" in cli("fit", "f").out
    found, expected = (
        cli("fit", "f", "--na", "-999", "-o", "m", "--json"),
        cli("fit", "blank.csv", "--json"),
    )
    assert found.json["objective"] == expected.json["objective"]
    assert cli("predict", "m", "f").out == cli("predict", "m", "blank.csv").out


@pytest.mark.parametrize(
    "labels",
    [
        ["071", "0071", "71"],
        ["1.1", "1.10", "2"],
        [str(10**17 + i) for i in range(3)],
        ["01", "02", "10"],
    ],
)
def test_labels_that_differ_as_text_stay_apart(cli, labels):
    written(["x,y", *(f"{9 * (i % 3) + i / 99},{labels[i % 3]}" for i in range(30))])
    assert cli("fit", "f", "-o", "m", "--json").json["train_errors"] == 0
    assert cli("predict", "m", "f").out.split()[1:4] == labels
    cli("verify", "m", "f")
    assert len(sx.read_data("f", "x", categorical="y").feature_names) == 3


def test_whole_labels_of_eighteen_digits_and_respelled_ones():
    pd.DataFrame({"x": [0, 1], "y": [10**17, 10**17 + 1]}).to_parquet("f")
    assert sx.read_data("f").y.tolist() == [10**17, 10**17 + 1]
    with pytest.raises(ValueError, match="too many digits"):
        sx.read_data(written(f"{10**17} 1:1\n{10**17 + 1} 1:2\n"))
    assert sx.read_data(written("x,y\n1,1\n2,1.0\n3,+1\n4,0\n")).y.tolist() == [1, 1, 1, 0]


@pytest.mark.parametrize(
    "again", [LINES[0], LINES[0].upper(), "\ufeff" + LINES[0], '"region","a", b,outcome']
)
def test_a_repeated_header_is_skipped(again):
    assert "line 22, 43" in assert_clean(
        written([*LINES[:21], again, *LINES[21:41], again, *LINES[41:]])
    )


@pytest.mark.parametrize(
    "lines",
    [
        [*LINES[:21], "region,b,a,outcome", *LINES[21:]],
        [*LINES[:21], "Area,Size,Rent,Result", *LINES[21:]],
        ["0.5,1.5,class", *(line.partition(",")[2] for line in LINES[1:])],
        [
            "q1,q2",
            "Where do you live?,Did it work?",
            *CLEAN[["region", "outcome"]].to_csv(index=False).split()[1:],
        ],
    ],
)
def test_no_other_header_becomes_a_class(lines):
    with pytest.raises(ValueError, match="header"):
        sx.read_data(written(lines))


def test_predict_names_the_lines_that_it_skips(cli):
    cli("fit", "clean.csv", "-o", "m")
    written([LINES[0], "", LINES[1], '"ea\nst",1,2,no', ",,,", *LINES[2:], ""])
    assert "line 2, 6:" in cli("predict", "m", "f").err
    assert "line" not in cli("predict", "m", "clean.csv").err


def test_errors_count_weights_as_the_confusion_table_does(cli):
    train = cli("fit", "clean.csv", "--weight", "b", "--json").json
    table = train["train"]["confusion"]
    assert train["train_errors"] == table[0][1] + table[1][0] > 60


@pytest.mark.parametrize(
    ("name", "read"),
    [
        ("p.XLSX", lambda name: pd.read_excel(name, engine="openpyxl")),
        ("p.parquet", pd.read_parquet),
        ("p.feather", pd.read_feather),
        ("p.tsv", pd.read_table),
        ("p.csv.gz", pd.read_csv),
        ("p.json", pd.read_json),
        ("p.jsonl", lambda name: pd.read_json(name, lines=True)),
    ],
)
def test_predictions_are_written_as_the_name_says(cli, name, read):
    cli("fit", "clean.csv", "-o", "m")
    for output in (name, "p.csv"):
        cli("predict", "m", "clean.csv", "--proba", "-o", output)
    pd.testing.assert_frame_equal(read(name), pd.read_csv("p.csv"))


def test_labels_stay_text_in_a_workbook(cli):
    CLEAN.assign(outcome=np.where(CLEAN.a > 7, "=1+1", "{=A1}")).to_csv("f", index=False)
    cli("fit", "f", "-o", "m")
    cli("predict", "m", "f", "-o", "p.xlsx")
    cells = [row[0] for row in openpyxl.load_workbook("p.xlsx").active]
    assert {(cell.value, cell.data_type) for cell in cells[1:]} == {("=1+1", "s"), ("{=A1}", "s")}
    assert ".xlsx" in cli("predict", "m", "f", "-o", "p.xls", status=1).err


def test_no_input_is_overwritten_under_another_name(cli):
    with open("clean.csv") as file:
        result = subprocess.run(
            [*COMMAND, "fit", "-", "-o", "clean.csv"], stdin=file, capture_output=True
        )
    assert b"overwrite" in result.stderr
    os.mkdir("t")
    CLEAN.to_parquet("t/0.parquet")
    assert "overwrite" in cli("fit", "t", "-o", "t/0.parquet", status=1).err
    assert_clean("t")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_signal_leaves_no_temporary_file(cli, number):
    cli("fit", "clean.csv", "-o", "m")
    written(LINES + LINES[1:] * 5000)
    inherited = signal.signal(number, signal.SIG_DFL)  # Under nohup the child would ignore it.
    child = subprocess.Popen([*COMMAND, "predict", "m", "f", "--proba", "-o", "p.csv.xz"])
    signal.signal(number, inherited)
    while child.poll() is None and len(os.listdir()) == 3:
        time.sleep(0.005)
    child.send_signal(number)
    assert child.wait() == -number
    assert sorted(os.listdir()) == ["clean.csv", "f", "m"]


def test_unpacking_has_a_limit(monkeypatch):
    raw = "\n".join(LINES).encode()
    for name, value in (("KEPT_UNMEASURED", 100), ("STEP", 100), ("MAX_UNPACKED_BYTES", len(raw))):
        monkeypatch.setattr(source, name, value)
    for extra in (b"", b"\n"):
        with zipfile.ZipFile("z", "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("a.csv", raw + extra)
        for name, module in (("g", gzip), ("b", bz2)):
            with module.open(name, "wb") as file:
                file.write(raw + extra)
        for name in "zgb":
            if extra:
                with pytest.raises(ValueError, match="limit"):
                    sx.read_data(name)
            else:
                assert_clean(name)


@pytest.mark.parametrize("quote", ["", '"'])
@pytest.mark.parametrize("size", [10_001, 200_000])
def test_a_cell_has_a_limit_and_is_not_echoed(cli, quote, size):
    written([*LINES, f"{quote}{'q' * size}{quote},1,2,no"])
    message = cli("fit", "f", status=1).err
    assert "line 62" in message
    assert "10,000 characters" in message
    assert len(message) < 300


def test_a_long_label_costs_only_its_own_length(cli):
    written([*LINES, *[f"{'r' * 9000},1,2,{'q' * 9000}"] * 2])
    assert sx.read_data("f").y.nbytes < 1000
    assert len(cli("fit", "f", "-o", "m").out) < 5000
    assert pl.read_csv(cli("predict", "m", "f").out.encode()).height == 62
