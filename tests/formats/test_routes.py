"""Awkward tables, every model, and every way to the scores. A new model is a row in MODELS."""

import io
from pathlib import Path

import awkward
import numpy as np
import onnxruntime
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from support import queried

import separatrix as sx
from separatrix.readers import parquet, streams

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
DIALECTS = ("sqlite", "duckdb", "postgres")
# The number of classes, the flags, and the exports that take it.
MODELS = {
    "additive": (2, "--threshold top:0.3 --pairs 3", "sql onnx"),
    "additive, many classes": (3, "--pairs 2 --class-weight balanced", "sql onnx"),
    "additive, imputed": (2, "--missing impute", "sql onnx"),
    "scorecard": (2, "--steps", "sql onnx"),
    "logistic": (2, "--model logistic --standardize --threshold 0.4", "sql onnx"),
    "balanced": (3, "--model logistic --standardize --class-weight balanced", "sql onnx"),
    "lasso": (2, "--l1-ratio 1 --standardize", "sql onnx"),
    "Firth": (2, "--firth --missing impute --intervals wald", "sql onnx"),
    "ordered": (3, "--ordered ORDER --missing impute --intervals wald", "sql onnx"),
    "matched": (2, "--matched set --missing impute --intervals wald", "sql onnx"),
    "softmax": (3, "--model softmax --standardize", "sql onnx"),
    "linear SVM": (3, "--model svm --standardize", "sql onnx"),
    "kernel SVM": (2, "--model svm --kernel rbf --standardize", "onnx"),
    "searched SVM": (2, "--model svm --kernel rbf --gamma cv -C cv --standardize", "onnx"),
    "LDA": (3, "--model lda", "sql onnx"),
    "formula": (2, "--formula y~. --missing impute -C 1 --standardize", ""),
}


class Saved:
    """One table, in every form that users keep it in."""

    def __init__(self, seed, k=2, has_sets=False):
        self.columns, y = awkward.table(seed, k)
        items = self.columns.items()
        self.flags = [flag.format(name) for name, column in items for flag in column.flags]
        self.text = pd.DataFrame({name: column.typed for name, column in items}).assign(y=y)
        stored = {name: c.meant if c.stored is None else c.stored for name, c in items}
        self.typed = pd.DataFrame(stored).assign(y=y)
        if has_sets:
            self.text["set"] = self.typed["set"] = np.arange(len(y)) // 6
            self.flags += ["--label", "y"]
        self.text.to_csv("text.csv", index=False)
        self.text.to_csv("text.tsv", index=False, sep="\t")
        self.text.to_excel("text.xlsx", index=False, engine="xlsxwriter")
        self.typed.to_parquet("typed.parquet")
        self.typed.to_feather("typed.feather")
        self.typed.to_json("typed.jsonl", orient="records", lines=True, date_format="iso")

    def feed(self, session):
        numbers = {
            name: awkward.as_numbers(self.typed[name])[:, None]
            for name, column in self.columns.items()
            if column.meant.dtype.kind in "bifM"
        }
        return {
            each.name: self.text[[each.name]].to_numpy(object)
            if "string" in each.type
            else numbers[each.name]
            for each in session.get_inputs()
        }


FILES = ["text.csv", "text.tsv", "text.xlsx", "typed.parquet", "typed.feather", "typed.jsonl"]


@pytest.mark.parametrize("seed", range(10))
def test_every_source_trains_on_what_the_cells_mean(seed, cli):
    saved = Saved(seed)
    expected = []
    for column in saved.columns.values():
        if column.meant.dtype.kind in "bifM":
            values = awkward.as_numbers(column.meant)
            expected.append(np.where(np.isnan(values), np.nanmean(values), values))
        else:
            filled = column.meant.fillna(column.meant.mode()[0])
            expected += [filled == level for level in filled.unique()]
    expected = np.array(expected, float)
    objective = sx.LogisticRegression(1e-3).fit(expected.T, saved.text.y).certificate_.primal
    for path in FILES:
        found = cli("fit", path, *saved.flags, "--model", "logistic", "-C", 1e-3, "--json").json
        assert len(found["features"]) == len(expected), path
        assert found["objective"] == pytest.approx(objective, 1e-7), path


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("name", MODELS)
def test_every_route_gives_the_same_scores(name, seed, cli, request, monkeypatch):
    k, flags, exports = MODELS[name]
    saved = Saved(seed, k, "--matched" in flags)
    order = ",".join(np.roll(np.unique(saved.text.y), 1))
    words = [word.replace("ORDER", order) for word in flags.split()]
    cli("fit", "text.csv", *saved.flags, *words, "-o", "model")
    model = sx.load("model")
    has_probabilities = "svm" not in flags and "--matched" not in flags

    def predicted(path):
        out = cli("predict", "model", path, *["--proba"] * has_probabilities).out
        return pd.read_csv(io.StringIO(out))

    def assert_same(route, labels, P):
        assert list(labels) == list(expected.prediction), route
        if has_probabilities:
            assert_allclose(np.asarray(P, float), expected.iloc[:, 1:], atol=1e-7, err_msg=route)

    def assert_same_table(route, found):
        assert_same(route, found.prediction, found.iloc[:, 1:])
        if "--matched" in flags:
            assert_allclose(found.log_odds_ratio, expected.log_odds_ratio, 1e-6, err_msg=route)

    expected = predicted("text.csv")
    assert expected.prediction.nunique() == k
    for path in FILES[1:]:
        assert_same_table(path, predicted(path))
        cli("verify", "model", path)
    for frame in (saved.text, saved.typed, pl.from_pandas(saved.text), pl.from_pandas(saved.typed)):
        assert_same("frame", model.predict(frame), has_probabilities and model.predict_proba(frame))
    for dialect in DIALECTS if "sql" in exports else ():
        cli("export", "model", "--to", "sql", "--dialect", dialect, "-o", "query.sql")
        for frame in (saved.text, saved.typed):
            query = Path("query.sql").read_text("utf-8")
            if dialect != "postgres" or request.getfixturevalue("pg_ctl"):
                assert_same_table(dialect, queried(dialect, query, frame, request))
    if "onnx" in exports:
        cli("export", "model", "--to", "onnx", "--double", "-o", "model.onnx")
        session = onnxruntime.InferenceSession("model.onnx")
        outputs = session.run(None, saved.feed(session))
        assert_same("onnx", outputs[0], outputs[-1])
    for constant, size in (("STREAM_ABOVE", 0), ("HEAD", 3_000), ("PART", 2_000), ("TAIL", 300)):
        monkeypatch.setattr(streams, constant, size)
    monkeypatch.setattr(parquet, "STREAM_ABOVE", 0)
    monkeypatch.setattr(parquet, "PIECE_ENTRIES", 800)
    for path in ("text.csv", "typed.parquet"):
        assert_same_table(f"streamed {path}", predicted(path))


@pytest.mark.parametrize("dialect", DIALECTS)
def test_sql_gives_no_answer_for_digits_that_it_cannot_read(dialect, cli, request):
    saved = Saved(0)
    cli("fit", "text.csv", *saved.flags, "--model", "logistic", "--standardize", "-o", "model")
    cli("export", "model", "--to", "sql", "--dialect", dialect, "-o", "query.sql")
    later = saved.text[:5].copy()
    later.loc[:2, "plain"], later.loc[3, "british"] = ["1,5 kg", "unknown", "inf"], "31/31/2020"
    found = queried(dialect, Path("query.sql").read_text("utf-8"), later, request)
    assert found.isna().all(axis=1).tolist() == [True, False, False, True, False]
