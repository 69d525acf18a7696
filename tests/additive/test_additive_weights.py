"""Weights that are amounts, copies of rows, and noise: none of them is evidence."""

import re

import numpy as np
import pandas as pd
import pytest
from loans import drawn, loans, loans_csv
from numpy.testing import assert_allclose

import separatrix as sx
from separatrix.models.effects import effects_of
from separatrix.models.metrics import tally

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def amounts(n, rng):
    return 25 * rng.integers(40, 1600, n)


def noise_of_levels(rng, n=1500):
    sizes = {"state": 40, "term": 2, "status": 3}
    X = pd.DataFrame({name: rng.integers(size, size=n) for name, size in sizes.items()})
    return X.map("level {}".format), (rng.random(n) < 0.1).astype(int)


def is_plain(model):
    return not any(effect.is_bent or effect.is_pair for effect in effects_of(model._model()))


@pytest.mark.parametrize("scale", [1e-7, 0.37, 1000])
def test_whole_amounts_give_one_model_at_any_scale(scale, rng):
    (X, y), weights = loans(1000), amounts(1000, rng)
    first, second = (sx.AdditiveClassifier().fit(X, y, weights * s) for s in (1, scale))
    assert_allclose(first.predict_proba(X), second.predict_proba(X), atol=1e-4)


def test_equal_weights_are_as_none():
    X, y = loans(1000)
    first, second = (sx.AdditiveClassifier().fit(X, y, w) for w in (None, np.full(1000, 1000)))
    assert_allclose(first.predict_proba(X), second.predict_proba(X), atol=1e-4)


@pytest.mark.parametrize("seed", range(4))
def test_noise_under_amounts_gets_a_flat_model(seed):
    X, y = noise_of_levels(rng := np.random.default_rng(seed))
    model = sx.AdditiveClassifier().fit(X, y, amounts(len(y), rng))
    assert is_plain(model)
    assert model.decision_function(X).std() < 0.25


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("copies", [(3, 3), (1, 3)])
def test_copies_of_noise_get_straight_lines(copies, seed):
    rng = np.random.default_rng(seed)
    X, y = rng.normal(size=(500, 12)), (rng.random(500) < 0.3).astype(int)
    rows = np.repeat(np.arange(500), np.array(copies)[y])
    assert is_plain(sx.AdditiveClassifier().fit(X[rows], y[rows]))


def test_a_pair_is_found_where_the_common_class_was_thinned_out(rng):
    X = rng.normal(size=(20_000, 6))
    y = drawn(0.45 * np.sign(X[:, 1] * X[:, 4]) - 3.5, rng)
    kept = (y == 1) | (rng.random(len(y)) < 0.05)
    model = sx.AdditiveClassifier().fit(X[kept], y[kept], np.where(y[kept], 1, 20))
    assert "x1 × x4" in model.effects_


def table_of_counts(rng):
    X = pd.DataFrame(rng.integers(4, size=(4000, 2)), columns=["a", "b"])
    rows = X.map("level {}".format).assign(y=drawn(1.5 * ((X.a < 2) == (X.b < 2)) - 0.7, rng))
    return rows, rows.value_counts().rename("n").reset_index()


def test_a_table_of_counts_keeps_the_evidence_of_its_rows(cli, rng):
    rows, counts = table_of_counts(rng)
    rows.to_csv("rows.csv", index=False)
    counts.to_csv("counts.csv", index=False)
    fitted = cli("fit", "counts.csv", "--label", "y", "--weight", "n", "-o", "model", "--json")
    assert fitted.json["pairs"] == [["a", "b"]]
    short, long = (cli("evaluate", "model", f, "--json").json for f in ("counts.csv", "rows.csv"))
    assert short["auc_lower"] == pytest.approx(long["auc_lower"])
    assert "weight" not in cli("evaluate", "model", "counts.csv").out


def test_the_auc_interval_under_amounts_has_the_width_of_the_aucs_spread(rng):
    model = sx.LogisticRegression().fit([[-1.0], [1.0]], [0, 1])._model()
    areas, halves = [], []
    for _ in range(300):
        y = rng.integers(2, size=400)
        found = tally(model, (y + rng.normal(size=400))[:, None], y, amounts(400, rng) ** 2.0)
        areas.append(found.auc)
        halves.append(np.ptp(found.auc_interval) / 2)
    assert np.mean(halves) == pytest.approx(1.96 * np.std(areas), rel=0.12)


@pytest.mark.parametrize("weight", [1000, 1 / 600])
def test_equal_weights_change_no_interval_and_are_not_called_rows(weight, cli):
    frame = loans_csv(n=600, w=weight)
    frame.drop(columns="w").to_csv("plain.csv", index=False)
    cli("fit", "loans.csv", "--weight", "w", "-o", "model")
    ours, plain = (cli("evaluate", "model", f, "--json").json for f in ("loans.csv", "plain.csv"))
    assert ours["auc_lower"] == pytest.approx(plain["auc_lower"])
    text = cli("evaluate", "model", "loans.csv", "--by", "home").out
    assert re.search(rf"class +rows +weight .*\n +0 +{(frame.bad == 0).sum()} ", text)
    assert re.search(r"home +rows +weight ", text)
    tenth = re.search(r"tenth +weight .*\n +1 +(\S+)", text)[1]
    assert float(tenth.replace(",", "")) == pytest.approx(60 * weight)


def test_noise_under_amounts_is_called_no_better_than_guessing(cli):
    for seed in range(4):
        X, y = noise_of_levels(rng := np.random.default_rng(seed))
        X.assign(w=amounts(len(y), rng), y=y).to_csv("noise.csv", index=False)
        assert "no better than guessing" in cli("fit", "noise.csv", "--weight", "w", "--cv", 3).out
