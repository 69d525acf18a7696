"""Held-out scores, thresholds, importance, reasons, and models put to work."""

import io
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from sklearn import metrics
from support import blobs, queried, write_csv

import separatrix as sx
from separatrix.readers import streams

ODD = 'the "kind"; it\'s --'
LEVELS = ["O'Neil", 'say "hi"', "back\\slash", "plain", "Ünï", "'); DROP TABLE data; --"]


def table(n=400, k=2, seed=0):
    rng = np.random.default_rng(seed)
    level, age, income = rng.integers(6, size=n), rng.integers(18, 80, n), rng.normal(5e4, 2e4, n)
    score = (income - 5e4) / 8e3 + (age - 50) / 25 + (level == 0) + rng.logistic(size=n)
    labels = np.array(["no", "it's so", "=yes"])[np.digitize(score, [-1 if k == 3 else 1.5, 1.5])]
    frame = pd.DataFrame({"id": [f"{i:05}" for i in range(n)], "age": age, "income": income})
    frame = frame.assign(
        **{ODD: np.array(LEVELS)[level]}, noise=rng.normal(size=n), flag=rng.random(n) < 0.5
    )
    frame["day"] = (np.datetime64("2020-01-01") + rng.integers(900, size=n)).astype(str)
    frame.loc[::17, "income"], frame.loc[::19, ODD] = np.nan, None
    return frame.assign(label=labels)


def predictions(cli, *arguments):
    return pd.read_csv(io.StringIO(cli("predict", *arguments).out), dtype={"id": str})


@pytest.mark.parametrize("k", [2, 3])
def test_scores_equal_scikit_learns(k, cli):
    X, y = blobs(200, 3, k, 2.0)
    weights = np.arange(200) % 3 + 0.5
    write_csv("data.csv", X, y, w=weights)
    found = cli(
        "fit", "data.csv", "--weight", "w", "--class-weight", "balanced", "-o", "model", "--json"
    ).json
    model, given = sx.load("model"), {"sample_weight": weights}
    P, labels = model.predict_proba(X), model.predict(X)
    expected = {
        "auc": metrics.roc_auc_score(y, P if k > 2 else P[:, 1], multi_class="ovr", **given),
        "brier": metrics.brier_score_loss(y, P, **given),
        "log_loss": metrics.log_loss(y, P, **given),
        "balanced_accuracy": metrics.balanced_accuracy_score(y, labels, **given),
        "precision": metrics.precision_score(y, labels, average=None, **given),
        "recall": metrics.recall_score(y, labels, average=None, **given),
    }
    later = cli("evaluate", "model", "data.csv", "--json", "--report", "page.html").json
    for key, value in expected.items():
        assert_allclose([found["train"][key], later[key]], [value, value], 1e-9)
    assert "held_out" not in found
    cli("verify", "model", "data.csv")


@pytest.mark.parametrize(
    "flags",
    [["--l1-ratio", "1", "-C", "cv", "--standardize"], ["--threshold", "youden", "--cv", "5"]],
)
def test_noise_scores_as_noise(flags, cli, rng):
    write_csv("data.csv", rng.normal(size=(200, 150)), np.arange(200) % 2)
    found = cli("fit", "data.csv", *flags, "--json").json["held_out"]
    assert found["auc"] < 0.6
    assert found["balanced_accuracy"] < 0.58
    assert "no better than guessing" in cli("fit", "data.csv", *flags).out.splitlines()[0]


def test_each_fold_imputes_and_scales_from_its_own_rows(cli):
    from sklearn.impute import SimpleImputer
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    from separatrix.data.folds import deal

    X, y = blobs(60, 2, 2, 2.0)
    X[::3, 0], X[1, 0], P = np.nan, 50, np.zeros(60)
    write_csv("data.csv", X, y)
    for test in (deal(y, 4) == fold for fold in range(4)):
        pipeline = make_pipeline(SimpleImputer(), StandardScaler(), sx.LogisticRegression())
        P[test] = pipeline.fit(X[~test], y[~test]).predict_proba(X[test])[:, 1]
    found = cli("fit", "data.csv", "--standardize", "--cv", "4", "--json").json["held_out"]
    assert found["brier"] == pytest.approx(metrics.brier_score_loss(y, P), rel=1e-6)


def test_a_subjects_rows_stay_together(cli, rng):
    subject = np.arange(240) // 6
    X = rng.normal(size=(40, 50))[subject] + 0.01 * rng.normal(size=(240, 50))
    write_csv("data.csv", X, subject % 2, who=subject)
    apart = cli("fit", "data.csv", "--drop", "who", "--cv", "5", "--json").json
    together = cli("fit", "data.csv", "--group", "who", "-C", "cv", "--json").json
    assert apart["held_out"]["auc"] > 0.99
    assert together["held_out"]["auc"] < 0.75
    assert "who" not in together["features"]


def test_counts_choose_c_as_repeated_rows_do(cli):
    counts = pd.DataFrame({"x": [0, 0, 1, 1], "n": [80, 20, 20, 80], "y": [0, 1, 0, 1]})
    counts.to_csv("counts.csv", index=False)
    counts.loc[counts.index.repeat(counts.n), ["x", "y"]].to_csv("rows.csv", index=False)
    one = cli("fit", "counts.csv", "--weight", "n", "-C", "cv", "--json").json
    other = cli("fit", "rows.csv", "-C", "cv", "--json").json
    assert one["held_out"]["log_loss"] == pytest.approx(other["held_out"]["log_loss"])


def test_a_rare_class_is_not_hidden_by_accuracy(cli, rng):
    X = rng.normal(size=(2000, 2))
    write_csv("data.csv", X, np.where(X[:, 0] + rng.logistic(size=2000) > 4.4, "fraud", "ok"))
    first = cli("fit", "data.csv", "--cv", "5", "--positive", "FRAUD").out.splitlines()[0]
    assert "accuracy" not in first
    assert "calls no row label = fraud" in first
    found = cli(
        "fit", "data.csv", "--cv", "5", "--positive", "fraud", "--threshold", "youden", "--json"
    ).json
    assert found["threshold"] < 0.1
    assert found["held_out"]["recall"][0] > 0.4


def test_importance_ignores_units_and_a_leak_is_named(cli):
    frame = table()
    frame.to_csv("data.csv", index=False)
    frame.assign(income=frame.income / 1e6).to_csv("other.csv", index=False)
    one, other = (
        cli("fit", name, "--drop", "id", "--standardize", "--json").json
        for name in ("data.csv", "other.csv")
    )
    assert one["importance"][0]["column"] == "income"
    assert {entry["column"] for entry in one["importance"]} == {*frame} - {"id", "label"}
    assert_allclose(
        *([entry["value"] for entry in found["importance"]] for found in (one, other)), 1e-6
    )
    assert "leak" not in " ".join(one["notes"])
    frame.assign(refund=np.where(frame.label == "no", np.nan, frame.age)).to_csv(
        "leak.csv", index=False
    )
    assert (
        "'refund' alone predicts" in cli("fit", "leak.csv", "--label", "label", "--drop", "id").out
    )


@pytest.mark.parametrize("flags", [[], ["--model", "svm", "--kernel", "rbf"]])
def test_kept_columns_and_reasons(flags, cli):
    frame = table()
    frame.to_csv("data.csv", index=False)
    cli("fit", "data.csv", "--drop", "id", "--standardize", "-o", "model", *flags)
    frame.loc[0, "age"], frame.loc[1, ODD], frame.loc[2, "id"] = 390, "new", "=1+1"
    frame.to_csv("new.csv", index=False)
    assert "far outside its training range of 18 to 79" in cli("predict", "model", "new.csv").err
    found = predictions(cli, "model", "new.csv", "--keep", "ID", "--reasons", "7")
    assert list(found) == ["prediction", "id", *(f"reason_{i}" for i in range(1, 8))]
    assert list(found.id[:3]) == ["00000", "00001", "'=1+1"]
    assert found.reason_1[0].startswith("age = 390, far outside 18 to 79 (")
    assert any("new, an unseen level" in str(reason) for reason in found.iloc[1])
    if not flags:
        moves = found.iloc[3:, 2:8].apply(
            lambda column: column.str.extract(r"\(([-+][^ ]*)\)$")[0].astype(float)
        )
        scores = sx.load("model").decision_function(pd.read_csv("data.csv"))
        towards_the_prediction = (scores - scores.mean()) * np.sign(scores)
        assert_allclose(moves.sum(axis=1), towards_the_prediction[3:], 5e-3, 0.02)
    for name, read in (
        ("out.parquet", pl.read_parquet),
        ("out.xlsx", pl.read_excel),
        ("out.json", pl.read_json),
    ):
        cli("predict", "model", "new.csv", "--keep", "id", "-o", name)
        assert read(name)["id"][:3].to_list() == ["00000", "00001", "=1+1"]


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_a_streamed_file_scores_as_a_whole_one(ending, cli, monkeypatch):
    frame = table(3000)
    frame.to_csv("data.csv", index=False)
    cli("fit", "data.csv", "--drop", "id", "-o", "model")
    frame = frame.astype({"income": object})
    frame.loc[700, "income"], frame.loc[900, "income"], frame.loc[1100, "id"] = (
        "NA",
        "$51,000.50",
        "two\nlines",
    )
    lines = frame.to_csv(index=False, sep=";").split("\n")
    lines[1500:1500], lines[2000:2000], lines[2500:2500] = [""], lines[:1], [";" * 7]
    Path("new.csv").write_text(ending.join(["A title", *lines[:-1], "Total" + ";" * 7]), newline="")
    arguments = ("predict", "model", "new.csv", "--keep", "id", "--keep", "age", "--proba")
    whole = cli(*arguments).out
    for name, size in (("STREAM_ABOVE", 0), ("HEAD", 20_000), ("PART", 9_000), ("TAIL", 500)):
        monkeypatch.setattr(streams, name, size)
    assert cli(*arguments).out == whole
    lines[2700] = "1;2"
    Path("new.csv").write_text(ending.join(lines), newline="")
    assert "line 2701 has 2 fields" in cli(*arguments, status=1).err


MODELS = [
    (2, ["--standardize", "--threshold", "0.2", "--positive", "=yes"]),
    (2, ["--model", "softmax", "--standardize", "--threshold", "f1"]),
    (2, ["--model", "svm", "--standardize", "--threshold", "youden"]),
    (3, ["--firth", "--missing", "impute"]),
    (3, ["--model", "svm", "--standardize"]),
    (3, ["--model", "lda"]),
]


def later_rows(cli, k, flags):
    table(k=k).to_csv("data.csv", index=False)
    cli("fit", "data.csv", "--drop", "id", "-o", "model", *flags)
    frame = table(k=k, seed=1)
    frame.loc[1:4, ODD], frame.loc[5, "income"] = ["PLAIN", "unseen", "N/A", "Plain"], 1e12
    frame.to_csv("new.csv", index=False)
    return frame, predictions(cli, "model", "new.csv", "--raw", *["--proba"] * ("svm" not in flags))


@pytest.mark.parametrize("dialect", ["sqlite", "duckdb", "postgres"])
@pytest.mark.parametrize(("k", "flags"), MODELS)
def test_sql_gives_what_predict_does(dialect, k, flags, cli, request):
    frame, expected = later_rows(cli, k, flags)
    cli("export", "model", "--to", "sql", "--dialect", dialect, "-o", "query.sql")
    found = queried(dialect, Path("query.sql").read_text(), frame, request)
    assert list(found) == list(expected)
    assert list(found.prediction) == list(expected.prediction)
    assert_allclose(found.iloc[:, 1:].astype(float), expected.iloc[:, 1:], atol=1e-10)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(("k", "flags"), MODELS)
def test_onnx_and_python_take_the_raw_columns(k, flags, cli):
    frame, expected = later_rows(cli, k, flags)
    assert list(sx.load("model").predict(frame.iloc[:, ::-1])) == list(expected.prediction)
    assert list(sx.load("model").predict(pl.from_pandas(frame))) == list(expected.prediction)
    cli("export", "model", "--to", "onnx", "--double", "-o", "model.onnx")
    session = onnxruntime.InferenceSession("model.onnx")
    frame["day"] = frame.day.to_numpy("datetime64[D]").astype(float)
    inputs = {
        each.name: frame[[each.name]].fillna("").astype(str).to_numpy(object)
        if "string" in each.type
        else frame[[each.name]].to_numpy(float)
        for each in session.get_inputs()
    }
    assert list(session.run(["label"], inputs)[0]) == list(expected.prediction)


def test_dummies_are_matched_by_name_or_refused(cli):
    frame = table().dropna()[["age", ODD, "label"]].rename(columns={ODD: "kind"})
    frame.to_csv("data.csv", index=False)
    cli("fit", "data.csv", "--model", "logistic", "-o", "model")
    model, dummies = sx.load("model"), pd.get_dummies(frame[["age", "kind"]]).iloc[:, ::-1]
    assert_allclose(model.predict_proba(dummies), model.predict_proba(frame))
    with pytest.raises(ValueError, match="lacks"):
        model.predict(dummies.set_axis(list("abcdefg"), axis=1))


def test_the_report_leads_with_how_good_and_ends_with_the_certificate(cli):
    table().to_csv("data.csv", index=False)
    cli("fit", "data.csv", "--drop", "id", "--report", "page.html")
    page = Path("page.html").read_text()
    parts = [
        "had not seen",
        '"ROC"',
        '"Calibration"',
        "Confusion",
        "columns that matter",
        "What was done",
        "Certificate",
    ]
    assert [page.index(part) for part in parts] == sorted(page.index(part) for part in parts)
    write_csv("flat.csv", *blobs(60, 2, 2))
    cli("fit", "flat.csv", "--report", "page.html")
    assert (page := Path("page.html").read_text()).index("Geometry") < page.index('"ROC"')
    compared = cli("compare", "flat.csv", "--json").json["models"]["logistic"]["held_out"]
    assert compared == cli("fit", "flat.csv", "-C", 1, "--cv", "5", "--json").json["held_out"]


def test_a_search_over_lambda_starts_where_the_data_says(cli):
    X, y = blobs(90, 5, 3)
    write_csv("data.csv", 1e6 * X, y)
    found = cli(
        "fit",
        "data.csv",
        "--model",
        "softmax",
        "--norm",
        "group",
        "--growth",
        "1",
        "--lam",
        "cv",
        "-o",
        "model",
        "--json",
    ).json
    assert found["lam"] > 1e4
    cli("verify", "model", "data.csv")
    cli("plot", "model", "data.csv", "--kind", "path", "-o", "path.png")
