import io

import numpy as np
import pandas as pd
import pytest
from support import PLANTS, assert_close, blobs, write_csv

import separatrix as sx

FIT_KEYS = {"rows", "features", "classes", "coef", "intercept", "objective", "relative_gap"}
FIT_KEYS |= {"status", "train_errors", "test_errors", "margin", "support", "standard_errors"}


@pytest.mark.parametrize("standardize", [[], ["--standardize"]])
@pytest.mark.parametrize(
    "flags",
    [
        "",
        "-C cv",
        "-C inf --drop height --drop price --missing impute",
        "--model svm",
        "--model svm -C cv",
        "--model svm --kernel rbf --gamma 0.5",
        "--model softmax --lam 0.1 --norm max --growth 1",
        "--model lda --shrinkage 0.1",
    ],
)
def test_fit_predict_verify(cli, flags, standardize):
    result = cli(
        "fit", PLANTS, *flags.split(), *standardize, "--test", PLANTS, "-o", "m", "--json"
    ).json
    assert set(result) >= FIT_KEYS
    assert (result["status"], result["test_errors"]) == ("optimal", result["train_errors"])
    cli("predict", "m", PLANTS, "-o", "p.csv")
    assert (pd.read_csv("p.csv")["prediction"] != pd.read_csv(PLANTS)["kind"]).sum() == result[
        "train_errors"
    ]
    assert cli("verify", "m", PLANTS, "--exact", "--json").json["ok"]
    pd.read_csv(PLANTS).assign(kind=lambda frame: np.roll(frame["kind"], 1)).to_csv("other.csv")
    assert "Not verified" in cli("verify", "m", "other.csv", status=1).out
    assert "Confusion matrix" in cli("fit", PLANTS, *flags.split(), *standardize).out


def test_weights_and_standardized_coefficients(cli):
    X, y = blobs(k=2)
    X, weights = X * [1, 100, 0.01, 5] + 40, 1 + np.arange(len(y)) % 3
    path = write_csv("d.csv", X, y, n=weights)
    result = cli("fit", path, "--weight", "N", "--standardize", "--json").json
    rows = np.repeat(X, weights, axis=0)
    expected = sx.LogisticRegression().fit((X - rows.mean(axis=0)) / rows.std(axis=0), y, weights)
    assert_close(result["coef"] * rows.std(axis=0), expected.coef_, 1e-9)


def test_support_rows_count_the_skipped_ones(cli, tmp_path):
    (tmp_path / "d.csv").write_text("x,y\n9,\n-3,a\n-1,a\n1,b\n")
    result = cli("fit", "d.csv", "--model", "svm", "-C", "inf", "--json").json
    assert (result["support"], result["margin"]) == ([2, 3], pytest.approx(2))


def test_probabilities(cli):
    cli("fit", "example:iris", "-o", "m")
    table = pd.read_csv(io.StringIO(cli("predict", "m", "example:iris", "--proba").out))
    assert table.columns.tolist() == ["prediction", "p_setosa", "p_versicolor", "p_virginica"]
    expected = sx.load("m").predict_proba(sx.read_data("example:iris").X)
    assert_close(table.iloc[:, 1:].to_numpy(), expected, 1e-14)


def test_a_model_from_python_serves_the_command_line(cli):
    X, y = blobs()
    sx.save(sx.LinearSVC().fit(X, y), "m")
    assert cli("verify", "m", write_csv("d.csv", X, y), "--json").json["ok"]


def test_separate(cli, tmp_path):
    (tmp_path / "d.csv").write_text("x,flag,y\n1,0,a\n2,0,b\n3,0,a\n4,0,b\n2,1,b\n")
    result = cli("separate", "d.csv", "-o", "p", "--json").json
    assert (result["separable"], result["kind"], result["infinite"]) == (
        False,
        "quasi-complete",
        ["flag"],
    )
    assert "flag (+∞)" in cli("separate", "d.csv").out
    assert "Proved exactly" in cli("verify", "p", "d.csv").out
    assert "proof, not a model" in cli("predict", "p", "d.csv", status=1).err
    assert "flag" in cli("fit", "d.csv", "-C", "inf", status=1).err
    assert (
        "not linearly separable" in cli("fit", "d.csv", "-C", "inf", "--model", "svm", status=1).err
    )


def test_compare(cli):
    X, y = blobs(k=2, spread=0.15)
    result = cli("compare", write_csv("d.csv", X, y), "--json").json
    assert result["models"].pop("additive")["closest_row"] is None
    assert (result["separable"], list(result["models"])) == (True, ["logistic", "svm", "lda"])
    widest = sx.SVC(np.inf, "linear").fit(X, y).margin_
    for entry in result["models"].values():
        assert entry["cross_validated"]["accuracy"] == 1
        assert 0 < 2 * entry["closest_row"] <= widest * (1 + 1e-9)
    assert "balanced accuracy" in cli("compare", PLANTS, "--standardize").out


def test_labels_stay_text(cli, tmp_path):
    labels = ["=1+1", "-1", "@x", "[bold]a[/]", "\x1b[31mred"]
    write_csv("d.csv", 9 * np.eye(5), labels)
    out = cli("fit", "d.csv", "-o", "m").out
    assert "[bold]a[/]" in out
    assert "\x1b" not in out
    assert cli("predict", "m", "d.csv").out.split()[1:] == ["'=1+1", "-1", "'@x", *labels[3:]]
    assert cli("predict", "m", "d.csv", "--raw").out.split()[1:] == labels


@pytest.mark.parametrize(
    "flags",
    [
        "-C 0",
        "-C nan",
        "-C many",
        "--model tree",
        "--kernel rbf",
        "--lam 1",
        "--max-time -1",
        "--model lda -C 2",
    ],
)
def test_bad_usage(cli, flags):
    assert "Usage" in cli("fit", PLANTS, *flags.split(), status=2).err


@pytest.mark.parametrize(
    ("text", "flags", "words"),
    [
        ("x,y\n1,a\n2,a\n", "", "only one class"),
        ("x,w,y\n1,1,a\n2,-1,b\n", "--weight w", "'-1' on line 3"),
        ("x,y\n1,a\n2,b\n", "--label z", "the columns are x, y"),
        ("x,y\n1,a\n2,b\n", "-o d.csv", "overwrite"),
        ("x,y\n1,a\n2,b\n", "-o nowhere/m", "folder"),
        ("x,y\n1,a\n2,b\n", "-C cv", "Cross-validation needs"),
        ("x,y\n1,a\n2,b\n", "--test absent.csv", "absent.csv: No such file"),
        ("x,y\n" + "".join(f"{i},{i / 7}\n" for i in range(50)), "", "continuous"),
        ("x,y\n" + "".join(f"u{i},{i % 2}\n" for i in range(10001)), "", "--drop x"),
        ("x,y\n" + "".join(f"{i},{i // 2}\n" for i in range(10002)), "", "limit of 5,000 classes"),
    ],
    ids=lambda value: value[:20],
)
def test_bad_data_gets_one_line(cli, tmp_path, text, flags, words):
    (tmp_path / "d.csv").write_text(text)
    outcome = cli("fit", "d.csv", *flags.split(), status=1)
    assert words in outcome.err
    assert (outcome.out, outcome.err.count("\n")) == ("", 1)
    assert (tmp_path / "d.csv").read_text() == text


def test_a_time_limit_is_an_answer(cli):
    outcome = cli("fit", "example:digits", "--max-time", "0", "--json")
    assert outcome.json["status"] == "time limit"
    assert "relative gap" in outcome.err
