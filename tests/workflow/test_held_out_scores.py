"""Held-out scores that new rows would bear out, and models that keep nothing of their rows."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.sparse import csr_array
from sklearn import svm
from sklearn.model_selection import StratifiedKFold
from support import FIXTURES, blobs, write_csv

import separatrix as sx
from separatrix.data.copies import row_keys
from separatrix.readers import parquet


def noise(rng, n=400, d=160):
    """So many columns that a fit to any rows gets those rows right."""
    return pd.DataFrame(rng.normal(size=(n, d))).add_prefix("x").assign(y=rng.integers(2, size=n))


def with_weights(rng):
    return noise(rng).assign(w=rng.integers(800, 5000, 400)), ["--weight", "w"]


def with_copies(rng):
    return noise(rng).sample(1600, replace=True, random_state=0), []


def with_owners(name, spell):
    def make(rng):
        rows = (
            noise(rng)
            .assign(**{name: [*map(spell, rng.permutation(400))]})
            .iloc[np.arange(1600) // 4]
        )
        return rows.assign(x0=rng.normal(size=1600)), []

    return make


LEAKS = {
    "survey weights": with_weights,
    "copies": with_copies,
    "codes": with_owners("ref", "AC{:05}".format),
    "numbers": with_owners("CustomerID", lambda number: 1000 + number),
    "a dropped identifier": lambda rng: (
        with_owners("patient", int)(rng)[0],
        ["--drop", "patient"],
    ),
}


@pytest.mark.parametrize("leak", LEAKS)
@pytest.mark.parametrize("route", ["folds", "streamed", "loo"])
def test_noise_scores_as_noise(leak, route, cli, rng, monkeypatch):
    frame, flags = LEAKS[leak](rng)
    frame.to_parquet("f", index=False)
    monkeypatch.setattr(parquet, "STREAM_ABOVE", 0 if route == "streamed" else 10**9)
    flags += [
        "--label",
        "y",
        "--model",
        "logistic",
        "--cv",
        "loo" if route == "loo" else 5,
        "--json",
    ]
    if route == "loo" and leak not in ("survey weights", "copies"):
        assert "identifier" in cli("fit", "f", *flags, status=1).err
        return
    found = cli("fit", "f", *flags).json
    assert found["train"]["accuracy"] > 0.75
    assert found["held_out"]["accuracy"] < 0.63
    assert len(found["features"]) == 160


def test_a_weighted_search_holds_out_whole_rows(rng):
    frame = with_weights(rng)[0]
    X, y, weights = frame.iloc[:, :160], frame.y, frame.w
    found, expected = (
        sx.LogisticRegressionCV(5, cv).fit(X, y, weights) for cv in (5, StratifiedKFold(5))
    )
    assert_allclose(found.scores_, expected.scores_)
    assert found.C_ < 0.1


@pytest.mark.parametrize("flags", [["--weight", "n"], ["--weight", "n", "--drop", "other"]])
def test_a_table_of_counts_shares_its_rows_out(flags, cli):
    cells = pd.MultiIndex.from_product([[0, 1, 2], [0, 1], [0, 1]], names=["x", "other", "y"])
    counts = cells.to_frame(index=False).assign(
        n=np.repeat([[80, 20], [50, 50], [10, 90]], 2, 0).ravel()
    )
    counts.to_csv("counts.csv", index=False)
    found = cli("fit", "counts.csv", "--label", "y", *flags, "--cv", "5", "--json").json
    assert found["held_out"]["auc"] == pytest.approx(found["train"]["auc"], abs=0.02)
    model, X = sx.LogisticRegression(), counts[["x"]]
    expanded = counts.loc[counts.index.repeat(counts.n)]
    labels = sx.leave_one_out(model, X, counts.y, counts.n).predictions.repeat(counts.n)
    assert list(labels) == list(sx.leave_one_out(model, expanded[["x"]], expanded.y).predictions)


def test_equal_rows_have_one_key_in_any_storage(rng):
    X = rng.integers(-1, 2, (3000, 5)) * 0.5
    keys = row_keys(X)
    assert (
        len({*keys})
        == len(np.unique(X, axis=0))
        == len({*zip(keys, map(bytes, X + 0.0), strict=True)})
    )
    assert list(row_keys(csr_array(X))) == list(keys)


@pytest.mark.parametrize(
    ("name", "values", "is_identifier"),
    [
        ("RowNumber", np.arange(1, 401), True),
        ("email", [f"{'abcde'[i % 5] * (i % 7)}{i}@example.org" for i in range(400)], True),
        ("surname", [f"Name{'x' * (i % 150)}" for i in range(400)], True),
        ("user_id", np.arange(400) * 7 % 90, True),
        ("region_id", np.arange(400) % 8, False),
        ("day", np.arange(400), False),
        ("income", np.arange(400) * 37 % 401, False),
        ("paid", np.arange(400) * 37 % 401, False),
        ("state", [f"State {'x' * (i % 50)}" for i in range(400)], False),
        ("quarter", [f"{1900 + i // 4} Q{i % 4 + 1}" for i in range(400)], False),
    ],
)
def test_an_identifier_is_left_out_unless_it_is_named(name, values, is_identifier, rng):
    frame = pd.DataFrame({name: values, "x": rng.normal(size=400), "y": np.arange(400) % 2})
    data = sx.read_data(frame)
    assert (data.feature_names == ["x"]) == is_identifier == ("--feature" in str(data.notes))
    assert sx.read_data(frame, feature=name).feature_names[0].startswith(name)


def test_standardizing_leaves_levels_alone(cli, rng):
    frame = pd.DataFrame(
        {"x": rng.normal(5, 30, 300), "g": rng.choice(list("abc"), 300, p=[0.02, 0.38, 0.6])}
    )
    frame.assign(y=(y := rng.integers(2, size=300))).to_csv("f.csv", index=False)
    found = cli("fit", "f.csv", "--standardize", "--json").json
    X = pd.get_dummies(frame.assign(x=frame.x / frame.x.std(ddof=0)))
    assert found["objective"] == pytest.approx(
        sx.LogisticRegression().fit(X, y).certificate_.primal
    )


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
@pytest.mark.parametrize("solver", ["auto", "smo"])
@pytest.mark.parametrize("seed", range(10, 34, 2))
def test_leave_one_out_where_every_multiplier_is_at_a_bound(seed, kernel, solver):
    rng = np.random.default_rng(seed)
    y = 1 * (rng.random(n := int(rng.integers(20, 60))) < 0.35)
    X, options = rng.normal(size=(n, 3)) + y[:, None], {"C": 0.005, "gamma": 0.3, "kernel": kernel}
    model = sx.SVC(class_weight="balanced", solver=solver, **options).fit(X, y)
    kinks = 2 * y - 1 - (model.decision_function(X) - model.intercept_)
    assert_allclose(
        model.intercept_interval_, [kinks[y == 0].max(), kinks[y == 1].min()], atol=1e-7
    )
    peer = svm.SVC(class_weight=dict(enumerate(model.class_weight_)), tol=1e-9, **options)
    scores = np.array(
        [
            peer.fit(np.delete(X, i, 0), np.delete(y, i)).decision_function(X[[i]])[0]
            for i in range(n)
        ]
    )
    assert list(sx.leave_one_out(model, X, y).predictions) == list(scores > 0)


def test_an_unpolished_linear_fit_has_its_whole_interval_too():
    rng = np.random.default_rng(1)
    y = 1 * (rng.random(8000) < 0.35)
    X = rng.normal(size=(8000, 3)) + y[:, None]
    model = sx.SVC(2.5e-5, "linear", class_weight="balanced").fit(X, y)
    kinks = 2 * y - 1 - X @ model.coef_[0]
    assert_allclose(model.intercept_interval_, [kinks[y == 0].max(), kinks[y == 1].min()])


@pytest.mark.parametrize(
    "fit",
    [
        sx.LinearSVC().fit,
        sx.LinearSVC("l1").fit,
        sx.LinearSVC(loss="hinge").fit,
        sx.SoftmaxRegression(1e-3, growth=0.5).fit,
        lambda X, y: sx.logit("y ~ a + b + c", X.assign(y=y)).model,
    ],
)
def test_a_model_without_support_vectors_does_not_grow_with_its_rows(fit, rng, tmp_path):
    sizes = []
    for n in (300, 3000):
        X = pd.DataFrame(rng.normal(size=(n, 3)), columns=list("abc"))
        y = 1 * (X.a + rng.normal(size=n) > 0)
        X["c"] = y * (X.c > 1)
        sx.save(model := fit(X, y), tmp_path / "model")
        sizes.append([len(pickle.dumps(model)), (tmp_path / "model").stat().st_size])
    assert (np.diff(sizes, axis=0) < 2700).all()
    assert sx.verify(sx.load(tmp_path / "model"), X, y, exact=True)
    assert not sx.verify(model, X, np.where(X.b > 1, 1 - y, y))


def test_an_old_linear_svc_forgets_its_rows():
    path = FIXTURES / "format-2" / "estimators" / "one-against-rest.pickle"
    assert b"dual_coef" in path.read_bytes()
    assert b"dual_coef" not in pickle.dumps(pickle.loads(path.read_bytes()))


@pytest.mark.parametrize("k", [2, 3])
def test_balanced_labels_come_with_calibrated_probabilities(k, cli):
    X, y = blobs(6000, 2, k, 2.0)
    X, y = (each[(y == 0) | (np.arange(6000) < 900)] for each in (X, y))
    write_csv("f.csv", X, y)
    flags = "--model", "logistic", "--class-weight", "balanced"
    cli("fit", "f.csv", *flags, "-o", "m")
    model = sx.load("m")
    assert_allclose(model.predict_proba(X).mean(axis=0), np.bincount(y) / len(y), atol=0.01)
    weighted = sx.LogisticRegression(class_weight="balanced").fit(X, y)
    assert list(model.predict(X)) == list(weighted.predict(X))
    if k == 2:
        cli("fit", "f.csv", *flags, "--threshold", "0.3", "-o", "m")
        assert list(sx.load("m").predict(X)) == list(model.predict_proba(X)[:, 1] > 0.3)


def test_the_words_are_about_the_rare_class_and_about_steps_that_exist(cli, rng):
    member, children = rng.integers(2, size=3000), rng.integers(3, size=3000)
    is_bad = rng.random(3000) < 1 / (1 + np.exp(2 + member - children))
    frame = pd.DataFrame({"member": member, "children": children})
    frame.assign(status=np.where(is_bad, "default", "paid")).to_csv("f.csv", index=False)
    text = cli("fit", "f.csv", "--model", "logistic", "--cv", "5", "--report", "page.html").out
    assert "status = default" in text.splitlines()[0]
    assert "paid" not in text.splitlines()[0]
    assert "1 against 0 multiplies the odds of status = default by 0.3" in text
    assert "each 1 more multiplies the odds of status = default by 2." in text
    frame.assign(repaid=1 - is_bad).to_csv("f.csv", index=False)
    headline = cli("fit", "f.csv", "--cv", "5").out.splitlines()[0]
    assert headline.index("repaid = 0") < headline.index("repaid = 1")


def test_copies_among_few_cells_are_questioned_if_they_balance_the_classes(cli, rng):
    rows = pd.DataFrame({"state": rng.choice([f"s{c}" for c in "abcdefghijklmnopqrst"], 600)})
    rows = rows.assign(sex=rng.choice(["f", "m"], 600), y=np.arange(600) % 12 == 0)
    rows.to_csv("plain.csv", index=False)
    pd.concat([rows, *[rows[rows.y]] * 10]).to_csv("over.csv", index=False)
    assert "oversampled" in cli("fit", "over.csv", "--cv", "5").out
    assert "oversampled" not in cli("fit", "plain.csv", "--cv", "5").out
