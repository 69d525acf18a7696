"""Tables as people save them. plants.csv is generated data."""

import bz2
import csv
import gzip
import io
import lzma
import re
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
from support import PLANTS, public

import separatrix as sx


def cells(text):
    return list(csv.reader(io.StringIO(text)))


def joined(text, separator, change=str):
    return "".join(separator.join(map(change, row)) + "\n" for row in cells(text))


def parquet(text):
    buffer = io.BytesIO()
    pl.read_csv(text.encode(), null_values="NA", try_parse_dates=True).write_parquet(buffer)
    return buffer.getvalue()


def workbook(text):
    buffer = io.BytesIO()
    pd.read_csv(io.StringIO(text)).to_excel(buffer, index=False, startrow=2, engine="xlsxwriter")
    return buffer.getvalue()


FORMS = {
    "semicolons": lambda t: joined(t, ";"),
    "tabs": lambda t: joined(t, "\t"),
    "decimal commas": lambda t: joined(t, ";", lambda c: re.sub(r"(\d)\.(\d)", r"\1,\2", c)),
    "byte-order mark": lambda t: "\ufeff" + t,
    "CRLF": lambda t: t.replace("\n", "\r\n"),
    "CR": lambda t: t.replace("\n", "\r"),
    "padding": lambda t: joined(t, ",", lambda c: f"  {c} "),
    "quotes": lambda t: joined(t, ",", lambda c: f'"{c}"'),
    "titles": lambda t: "Field survey\nExported on 2 May, by hand\n\n" + t,
    "empty rows": lambda t: t.replace("\n", "\n\n", 5) + "," * t.split("\n")[0].count(",") + "\n",
    "upper-case header": lambda t: t.split("\n")[0].upper() + t[t.index("\n") :],
    "fenced": lambda t: f"```csv\n{t}```\n",
    "gzip": lambda t: gzip.compress(t.encode()),
    "bzip2": lambda t: bz2.compress(t.encode()),
    "xz": lambda t: lzma.compress(t.encode()),
    "workbook": workbook,
    "parquet": parquet,
}


def put(tmp_path, content):
    path = tmp_path / "data.dat"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("name", "label", "rows"), [(None, "kind", 48), ("tables/penguins.csv", "species", 344)]
)
def test_every_form_gives_the_same_fit(cli, tmp_path, form, name, label, rows):
    source = public(name) if name else PLANTS
    expected = cli("fit", source, "--label", label, "--json", "-o", "m").json
    path = put(tmp_path, FORMS[form](source.read_text("utf-8")))
    result = cli("fit", path, "--label", label, "--json").json
    assert (result["rows"], result["objective"]) == (rows, expected["objective"])
    assert cli("predict", "m", path, "--proba").out == cli("predict", "m", source, "--proba").out


@pytest.mark.parametrize("flags", [[], ["--no-header"]])
def test_no_header(cli, tmp_path, flags):
    path = put(tmp_path, PLANTS.read_text("utf-8").partition("\n")[2])
    result = cli("fit", path, *flags, "--json").json
    assert (result["rows"], result["objective"]) == (
        48,
        cli("fit", PLANTS, "--json").json["objective"],
    )


def test_standard_input():
    command = [sys.executable, "-m", "separatrix", "fit", "-"]
    assert (
        b"48 rows" in subprocess.run(command, input=PLANTS.read_bytes(), capture_output=True).stdout
    )


@pytest.mark.parametrize(
    "spelling", ["%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d %b %Y", "%B %d %Y", "%Y/%m/%d"]
)
def test_date_spellings(tmp_path, spelling):
    frame = pd.read_csv(PLANTS)
    frame["sown"] = pd.to_datetime(frame["sown"]).dt.strftime(spelling)
    data = sx.read_data(put(tmp_path, frame.to_csv(index=False)))
    np.testing.assert_array_equal(data.X, sx.read_data(PLANTS).X)


def test_another_encoding_must_be_named(cli, tmp_path):
    path = put(tmp_path, PLANTS.read_text("utf-8").encode("cp1252"))
    assert "--encoding" in cli("fit", path, status=1).err
    assert (
        "site=Zürich"
        in cli("fit", path, "--encoding", "cp1252", "-C", 1, "--json").json["features"]
    )


def test_types_are_judged_on_all_rows(tmp_path):
    data = sx.read_data(put(tmp_path, "x,y\n" + "1,a\n2,b\n" * 20000 + "1.5,a\n"))
    assert data.X[-1, 0] == 1.5


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("d,y\n01/02/2024,a\n03/04/2024,b\n", "line 2.*ambiguous.*--dates"),
        ('x,y\n"1,234",a\n"2,500",b\n', "line 2.*ambiguous.*--decimal"),
        ("x,z,y\n1,2,a\n3,b\n4,5,a\n", "line 3 has 2 fields"),
        ("x,y\n1,a\ninf,b\n", "'x' has an infinite value.*line 3"),
        ('x,y\n1,a\n2,"b\n3,a\n', "line 3 is never closed"),
        ("x,y\n", "no rows"),
        ("", "no rows"),
    ],
)
def test_what_cannot_be_read_is_named(tmp_path, text, message):
    with pytest.raises(ValueError, match=message):
        sx.read_data(put(tmp_path, text))


def test_nothing_is_assumed_in_silence(cli, tmp_path):
    rows = [f"{i},{i % 7},{'ab'[i % 2] * 3}" for i in range(30)]
    rows += ["30,oops,aaa", "31,,BBB", "32,4,"]
    path = put(tmp_path, "\n".join(["id,x,y", *rows]))
    (tmp_path / "test.csv").write_text("id,x,y\n1,2,ccc\n2,3,aaa\n")
    out = cli("fit", path, "--model", "logistic", "--test", "test.csv").out
    for words in (
        "last column",
        "identifier",
        "'oops'",
        "Imputed 2",
        "Skipped 1 row",
        "in case",
        "unseen",
    ):
        assert words in out


def test_missing_cells_follow_the_flag(cli):
    assert cli("fit", PLANTS, "--missing", "drop", "--json", "-o", "m").json["rows"] == 45
    assert cli("predict", "m", PLANTS).out.count("\n") == 1 + 48
    assert (
        "'height' has a missing value (NaN) on line 7"
        in cli("fit", PLANTS, "--missing", "error", status=1).err
    )


def test_predict_finds_its_columns(cli):
    cli("fit", PLANTS, "-o", "m")
    frame = pd.read_csv(PLANTS).drop(columns="kind")
    frame.iloc[:, ::-1].assign(extra="x").to_csv("new.csv", index=False)
    assert cli("predict", "m", "new.csv").out == cli("predict", "m", PLANTS).out
    frame.assign(site="moon").to_csv("new.csv", index=False)
    assert "unseen levels" in cli("predict", "m", "new.csv").err
    frame.drop(columns="price").to_csv("new.csv", index=False)
    assert "'price'" in cli("predict", "m", "new.csv", status=1).err


def test_raw_public_files(cli):
    train, test = (public(f"tables/adult_{part}.csv.gz") for part in ("train", "test"))
    result = cli("fit", train, "--test", test, "--json").json
    assert (result["rows"], result["status"]) == (32561, "optimal")
    assert result["test"]["accuracy"] > 0.84
    raw = cli("fit", public("tables/penguins_raw.csv"), "--label", "species", "--json").json
    assert (raw["rows"], len(raw["classes"])) == (344, 3)
    assert (
        "'row.names' looks like an identifier, and was left out"
        in cli("fit", public("tables/saheart.csv")).out
    )
