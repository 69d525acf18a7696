"""The default model on the command line, from the fit to its exports."""

import io
import re
from pathlib import Path

import dask.array as da
import distributed
import numpy as np
import onnxruntime
import pandas as pd
import pytest
import sqlglot
from loans import drawn, loans, loans_csv
from numpy.testing import assert_allclose
from scipy.stats import ks_2samp
from sklearn.datasets import dump_svmlight_file
from support import queried

import separatrix as sx
from separatrix.families.additive import spec
from separatrix.readers import parquet

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def predicted(cli, *flags, data="loans.csv"):
    return pd.read_csv(io.StringIO(cli("predict", "model", data, "--proba", *flags).out))


@pytest.mark.parametrize(
    ("flags", "is_additive"),
    [
        ("", True),
        ("--class-weight balanced --threshold f1", True),
        ("--model additive -C 0.5", True),
        ("--model logistic", False),
        ("-C 1", False),
        ("--standardize", False),
        ("--l1-ratio 0", False),
        ("--cv loo", False),
        ("--formula bad~age", False),
    ],
)
def test_a_flag_of_another_model_keeps_its_meaning(flags, is_additive, cli):
    loans_csv(n=200)
    found = cli("fit", "loans.csv", *flags.split(), "--json").json
    assert found["estimator"] == ("AdditiveClassifier" if is_additive else "LogisticRegression")


def test_an_svmlight_file_keeps_its_default(cli):
    X, y = loans(200)
    dump_svmlight_file(X[["age", "noise"]], y, "rows.svm")
    assert cli("fit", "rows.svm", "--json").json["estimator"] == "LogisticRegression"
    cli("fit", "rows.svm", "--model", "additive", "-o", "model")
    cli("verify", "model", "rows.svm")
    assert predicted(cli, data="rows.svm").p_1.mean() == pytest.approx(y.mean(), 1e-6)


@pytest.mark.parametrize(
    "flags",
    [
        "--model svm --steps",
        "--standardize --pairs 1",
        "--model additive --firth",
        "--model additive -C inf",
        "--steps --pairs 2",
        "--increasing age --decreasing age",
        "--threshold cost:1",
        "--threshold cost:0,1",
        "--threshold cost:1,nan",
        "--threshold top:1.5",
        "--time age --cv 0",
    ],
)
def test_bad_usage(flags, cli):
    assert "Invalid value" in cli("fit", "loans.csv", *flags.split(), status=2).err


def test_noise_scores_as_noise(cli, rng):
    frame = pd.DataFrame(rng.normal(size=(300, 40))).add_prefix("x")
    frame.assign(y=rng.integers(2, size=300)).to_csv("noise.csv", index=False)
    found = cli(
        "fit", "noise.csv", "--cv", 3, "--pairs", 5, "-C", 1, "--model", "additive", "--json"
    )
    assert found.json["held_out"]["auc"] < 0.6 < 0.8 < found.json["train"]["auc"]


def test_increasing_is_about_the_positive_class(cli):
    frame = loans_csv()
    frame.assign(bad=np.where(frame.bad, "bad", "good")).to_csv("loans.csv", index=False)
    cli("fit", "loans.csv", "--positive", "bad", "--decreasing", "income", "-o", "model")
    frame.loc[[0] * 50].assign(income=np.linspace(1e4, 1e5, 50)).to_csv("later.csv", index=False)
    risks = predicted(cli, data="later.csv").p_bad
    assert np.diff(risks).max() <= 1e-15
    assert risks.iloc[0] > 2 * risks.iloc[-1]
    cli("verify", "model", "loans.csv")


def test_reasons_add_up_to_the_move_from_an_average_row(cli):
    loans_csv()
    cli("fit", "loans.csv", "--pairs", 2, "-o", "model")
    found = predicted(cli, "--reasons", 4)
    moves = found.filter(like="reason").map(lambda text: float(text.rpartition("(")[2][:-1]))
    scores = np.log(found.p_1 / found.p_0)
    expected = (scores - scores.mean()) * (2 * found.prediction - 1)
    assert_allclose(moves.sum(axis=1), expected, atol=0.03)


@pytest.mark.parametrize("positive", [0, 1])
def test_a_scorecard_gives_the_odds_in_points(positive, cli):
    frame = loans_csv()
    cli("fit", "loans.csv", "--steps", "--positive", positive, "-o", "model")
    cli("export", "model", "--to", "scorecard", "-o", "card.csv")
    cli("export", "model", "--to", "scorecard", "-o", "card.xlsx")
    card, points = pd.read_excel("card.xlsx"), np.zeros(len(frame))
    assert list(card) == ["column", "bin", "points"]
    assert pd.read_csv("card.csv").bin.tolist() == card.bin.replace("=other", "'=other").tolist()
    for column, name, own in card.itertuples(index=False):
        cells = frame[column]
        if ends := re.fullmatch(r"[(\[](.+), (.+)\)", name):
            points += own * ((float(ends[1]) <= cells) & (cells < float(ends[2])))
        else:
            points += own * (cells.isna() if name == "(missing)" else cells == name)
    risk = predicted(cli)[f"p_{positive}"]
    assert_allclose(points, 600 + 20 * np.log2((1 - risk) / risk / 50), atol=2.5)


@pytest.mark.parametrize(
    ("to", "message"), [("scorecard", "--steps"), ("libsvm", "curves"), ("liblinear", "curves")]
)
def test_a_format_that_cannot_hold_curves_says_so(to, message, cli):
    loans_csv(n=300)
    cli("fit", "loans.csv", "-o", "model")
    assert message in cli("export", "model", "--to", to, "-o", "out.csv", status=1).err


@pytest.mark.parametrize("flags", [["--steps"], ["--pairs", 3]])
def test_float32_input_stays_on_its_side_of_each_step(flags, cli, rng):
    X = rng.integers(1, 40, size=(1500, 3)) / 10
    pd.DataFrame(X).add_prefix("x").assign(y=drawn(2 * np.sin(2 * X).sum(axis=1), rng)).to_csv(
        "loans.csv", index=False
    )
    cli("fit", "loans.csv", *flags, "-o", "model")
    cli("export", "model", "--to", "onnx", "-o", "model.onnx")
    found = onnxruntime.InferenceSession("model.onnx").run(None, {"X": X.astype(np.float32)})
    assert_allclose(found[-1][:, 1], predicted(cli).p_1, atol=1e-5)


@pytest.mark.parametrize("dialect", ["sqlite", "duckdb", "postgres"])
def test_sql_keeps_a_key_from_a_named_table(dialect, cli, request):
    key = 'loan "id"; --'
    frame = loans_csv(n=300).assign(**{key: [f"L{n}" for n in range(300)]})
    cli("fit", "loans.csv", "-o", "model")
    flags = "--keep", key, "--keep", "AGE", "--table", "scores"
    cli("export", "model", "--to", "sql", "--dialect", dialect, *flags, "-o", "query.sql")
    query = Path("query.sql").read_text("utf-8")
    found = queried(dialect, query, frame, request, table="scores")
    assert list(found) == ["prediction", key, "age", "p_0", "p_1"]
    assert found[key].tolist() == frame[key].tolist()
    assert_allclose(found.p_1, predicted(cli).p_1, atol=1e-12)


@pytest.mark.parametrize("dialect", ["snowflake", "bigquery", "spark", "sqlserver"])
def test_a_warehouses_query_parses_and_keeps_text_as_text(dialect, cli):
    levels, name = ["it's", "back\\slash\\", "Köln", "two\nlines"], 'a]b `c` "d"'
    days = pd.date_range("2021-01-01", periods=300).strftime("%d/%m/%Y")
    loans_csv(n=300, day=days[np.arange(300) % 50], **{name: np.resize(levels, 300)})
    cli("fit", "loans.csv", "-o", "model")
    flags = "--dialect", dialect, "--table", 'bank."a b"'
    cli("export", "model", "--to", "sql", *flags, "-o", "query.sql")
    (tree,) = sqlglot.parse(
        Path("query.sql").read_text("utf-8"), dialect.replace("sqlserver", "tsql")
    )
    texts = {node.name for node in tree.find_all(sqlglot.exp.Literal, sqlglot.exp.National)}
    assert texts >= set(levels)
    assert name in {column.name for column in tree.find_all(sqlglot.exp.Column)}
    assert ("bank", "a b") in {(table.db, table.name) for table in tree.find_all(sqlglot.exp.Table)}


def test_ks_and_gains(cli):
    frame = loans_csv()
    cli("fit", "loans.csv", "-o", "model")
    found, risks = cli("evaluate", "model", "loans.csv", "--json").json, predicted(cli).p_1
    assert found["ks"] == pytest.approx(
        ks_2samp(*(risks[frame.bad == c] for c in (0, 1))).statistic
    )
    counts = frame.bad[np.argsort(-risks)].to_numpy().reshape(10, -1).sum(axis=1)
    assert_allclose([band["positives"] for band in found["gains"]], counts, atol=1)
    assert found["gains"][-1]["captured"] == pytest.approx(1)


@pytest.mark.parametrize("model", ["additive", "logistic", "svm --standardize"])
def test_thresholds_from_a_budget_and_from_costs(model, cli):
    frame = loans_csv(n=1000)

    def flagged(*flags):
        cli("fit", "loans.csv", "--model", *model.split(), *flags, "-o", "model")
        return pd.read_csv(io.StringIO(cli("predict", "model", "loans.csv").out)).prediction

    def cost(flags):
        return (flags > frame.bad).sum() + 9 * (flags < frame.bad).sum()

    assert flagged("--threshold", "top:10%").sum() == 100
    assert cost(flagged("--threshold", "cost:1,9")) < 0.6 * cost(flagged())
    if "svm" not in model:
        flags = "--model", model, "--threshold", "cost:1,9", "--json"
        assert cli("fit", "loans.csv", *flags).json["threshold"] == pytest.approx(0.1)


@pytest.mark.parametrize("form", ["%Y-%m-%d", "%Y-%m", "%Y%m"])
def test_time_holds_out_the_latest_rows(form, cli, rng):
    x, month = rng.normal(size=1500), rng.permutation(1500) // 75
    when = pd.date_range("2022-01-01", periods=20, freq="MS").strftime(form)[month]
    y = drawn(np.where(month < 16, 3 * x, -3 * x), rng)  # The future is unlike the past.
    pd.DataFrame({"x": x, "when": when, "y": y}).to_csv("rows.csv", index=False)
    found = cli("fit", "rows.csv", "--time", "when", "-o", "model", "--json").json
    assert found["features"] == ["x"]
    assert found["held_out"]["auc"] < 0.2
    assert "earliest 1,200 rows and scoring the latest 300" in found["held_out"]["method"]
    cli("verify", "model", "rows.csv")


def test_time_must_have_an_order(cli):
    loans_csv(n=100)
    assert "needs dates" in cli("fit", "loans.csv", "--time", "home", status=1).err


@pytest.mark.parametrize("flags", ["", "--model logistic", "--formula bad~age+income+home"])
def test_drift_names_the_column_that_changed(flags, cli):
    loans_csv()
    cli("fit", "loans.csv", *flags.split(), "-o", "model")
    later = loans_csv("later.csv", seed=1)
    same = cli("evaluate", "model", "later.csv", "--json")
    assert max(each["value"] for each in same.json["drift"]) < 0.05
    assert "drifted" not in same.err
    later.assign(age=later.age / 100).to_csv("later.csv", index=False)
    moved = cli("evaluate", "model", "later.csv", "--json")
    first, second = moved.json["drift"][:2]
    assert (first["column"], first["value"] > 3, second["value"] < 0.05) == ("age", True, True)
    assert re.search("drifted.*'age'", moved.err)


def test_the_stability_index_by_hand(cli):
    for path, count in (("first.csv", 100), ("later.csv", 160)):
        frame = pd.DataFrame({"kind": ["a"] * count + ["b"] * (200 - count), "y": [0, 1] * 100})
        frame.to_csv(path, index=False)
    cli("fit", "first.csv", "-o", "model")
    (found,) = cli("evaluate", "model", "later.csv", "--json").json["drift"]
    assert found["value"] == pytest.approx(0.3 * np.log(0.8 / 0.5) - 0.3 * np.log(0.2 / 0.5))


def test_by_scores_each_level_as_its_own_file_would_be(cli):
    frame = loans_csv()
    cli("fit", "loans.csv", "-o", "model")
    frame = frame.assign(branch=np.resize(["<b>north", "south", None], len(frame)))
    frame.to_csv("all.csv", index=False)
    frame[frame.branch == "south"].to_csv("south.csv", index=False)
    found = cli(
        "evaluate", "model", "all.csv", "--by", "branch", "--report", "p.html", "--json"
    ).json
    alone = cli("evaluate", "model", "south.csv", "--json").json
    assert set(found["by"]) == {"<b>north", "south", "(missing)"}
    for key in ("rows", "auc", "log_loss", "ks"):
        assert found["by"]["south"][key] == pytest.approx(alone[key])
    assert "&lt;b&gt;north" in Path("p.html").read_text("utf-8")


def test_streamed_parquet_and_a_cluster_fit_as_memory_does(cli, monkeypatch):
    frame = loans_csv(n=3000)
    frame.to_parquet("loans.parquet")
    expected = cli("fit", "loans.parquet", "--json").json["train"]["log_loss"]
    monkeypatch.setattr(parquet, "STREAM_ABOVE", 0)
    monkeypatch.setattr(parquet, "PIECE_ENTRIES", 16_000)
    options = {"processes": False, "n_workers": 2, "dashboard_address": None}
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster):
        for flags in ([], ["--scheduler", cluster.scheduler_address]):
            more = "--cv", 3, "--threshold", "top:0.2", "--decreasing", "income", "--json"
            found = cli("fit", "loans.parquet", *flags, *more, "-o", "model").json
            assert found["train"]["log_loss"] == pytest.approx(expected, 0.01)
            assert found["held_out"]["log_loss"] == pytest.approx(expected, 0.1)
            cli("verify", "model", "loans.csv")
        X, y = frame[["age", "income"]].to_numpy(), frame.bad.to_numpy()
        lazy = da.from_array(X, (1000, 2)), da.from_array(y, 1000)
        spread, local = sx.AdditiveClassifier().fit(*lazy), sx.AdditiveClassifier().fit(X, y)
        assert_allclose(spread.predict_proba(lazy[0]).compute(), local.predict_proba(X), atol=1e-4)
        assert sx.verify(spread, *lazy).ok


def test_compare_includes_the_additive_model(cli):
    loans_csv(n=600)
    models = cli("compare", "loans.csv", "--standardize", "--cv", 3, "--json").json["models"]
    assert list(models) == ["additive", "logistic", "svm", "lda"]
    assert models["additive"]["held_out"]["auc"] > models["logistic"]["held_out"]["auc"] + 0.05


def test_the_report_leads_with_warnings_and_shows_each_curve(cli):
    loans_csv(n=800, **{"$<i>$": np.resize(["$a$", "<u>"], 800)})
    cli("fit", "loans.csv", "--pairs", 1, "--cv", 2, "--report", "page.html", "-o", "model")
    page = Path("page.html").read_text("utf-8")
    titles = re.findall("<h2>(.*)</h2>", page)
    assert titles[0] == "Check the data"
    assert {"Curves", "Pairs of columns", "Gains, held-out data"} <= set(titles)
    assert {"age", "income", "home", "$&lt;i&gt;$"} <= set(re.findall('alt="(.*?)"', page))
    assert "rows with bad = 1" in page
    assert "below that of straight lines" in page
    assert "<i>" not in page
    figure = sx.plot.effects(sx.load("model"))
    assert [ax.get_title("left") for ax in figure.axes[:2]] == ["age", "income"]


def test_the_help_has_every_flag_under_a_topic(cli):
    text = cli("fit", "--help").out
    assert re.search(r"Additive models:\n  --pairs", text)
    assert re.findall(r"--\w+", text.partition("Other options:")[2]) == ["--help"]


def test_a_vast_table_gets_the_logistic_model_unless_the_additive_one_is_named(cli, monkeypatch):
    monkeypatch.setattr(spec, "VAST_CURVES", 1)
    monkeypatch.setattr(spec, "VAST_WORK", 100)
    loans_csv(n=300)
    fit = ("fit", "loans.csv", "--label", "bad", "--json")
    default, logistic = cli(*fit), cli(*fit, "--model", "logistic")
    assert default.json["coef"] == logistic.json["coef"]
    assert "--model additive" in default.err + default.out
    assert cli(*fit, "--model", "additive").json["estimator"] == "AdditiveClassifier"
    compared = cli("compare", "loans.csv", "--label", "bad")
    assert "Left out additive" in compared.err + compared.out
