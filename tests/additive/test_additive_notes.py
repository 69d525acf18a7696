"""What the commands say of a model and of a later file must be true of them."""

import io
import pickle
import re
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from loans import drawn, loans, loans_csv
from numpy.testing import assert_allclose
from support import queried

import separatrix as sx
from separatrix.families.additive.search import Search
from separatrix.readers.notes import Note, of_kind
from separatrix.report import sections
from separatrix.report.shapes import _along_numbers

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def predicted(cli, data="loans.csv"):
    return pd.read_csv(io.StringIO(cli("predict", "model", data, "--proba").out))


def named_loans():
    frame = loans_csv(n=800)
    frame = frame[(frame.bad == 0) | (frame.index < 500)]
    frame.assign(bad=np.where(frame.bad, "Charged Off", "Paid")).to_csv("loans.csv", index=False)


@pytest.mark.parametrize("flags", ["--steps", "--decreasing income", "--steps --increasing age"])
def test_a_threshold_turns_no_constraint_or_scorecard_round(flags, cli):
    named_loans()
    found = []
    for more in ([], ["--threshold", 0.2]):
        fitted = cli("fit", "loans.csv", *flags.split(), *more, "-o", "model", "--json").json
        assert fitted["positive"] == "Charged Off"
        found.append(predicted(cli))
    assert_allclose(found[0].p_Paid, found[1].p_Paid, atol=1e-9)
    assert ((found[1].prediction == "Charged Off") == (found[1].p_Paid < 0.8)).all()


def test_a_threshold_alone_is_about_the_last_class_and_says_so(cli):
    named_loans()
    fitted = cli("fit", "loans.csv", "--threshold", 0.2, "--json")
    assert fitted.json["positive"] == "Paid"
    assert "--positive 'Charged Off'" in fitted.err
    assert "--positive" not in cli("fit", "loans.csv", "--threshold", 0.2, "--positive", "Paid").out


@pytest.mark.parametrize("flags", ["", "--steps", "--model logistic"])
def test_far_cells_are_noted_by_every_command(flags, cli):
    frame = loans_csv(n=500)
    frame.assign(age=frame.age.mask(frame.index % 10 == 3, -999)).to_csv("later.csv", index=False)
    texts = [cli("fit", "loans.csv", *flags.split(), "--test", "later.csv", "-o", "model").out]
    texts += [cli("predict", "model", "later.csv").err, cli("evaluate", "model", "later.csv").out]
    for text in texts:
        assert re.search("'age' is far outside .* 18 to 79 in 50 rows, .*-999.* line 5", text)
    assert "far outside" not in cli("evaluate", "model", "loans.csv").out


def test_only_blanks_that_training_had_are_said_to_have_an_effect(cli):
    frame = loans_csv(n=500)
    frame.loc[:6, ["age", "home"]] = np.nan
    frame.to_csv("later.csv", index=False)
    cli("fit", "loans.csv", "-o", "model")
    learned, new = cli("predict", "model", "later.csv").err.splitlines()
    assert re.search(r"as learned in training: income \(\d+\)\.$", learned)
    assert new.endswith("add nothing to the score: age (7), home (7).")
    model = sx.AdditiveClassifier().fit(*loans(500))
    with pytest.warns(UserWarning, match=r"add nothing to the score: age \(7\)"):
        model.predict(frame)


def test_onnx_reads_the_padding_and_cases_that_its_note_promises(cli):
    frame = loans_csv(n=500)[:6].assign(home=[" rent ", " RENT", "Rent ", " Own ", " ", " NA "])
    frame.to_csv("later.csv", index=False)
    cli("fit", "loans.csv", "-o", "model")
    note = cli("export", "model", "--to", "onnx", "--double", "-o", "model.onnx").err
    assert "one space on each side" in note
    feed = {c: frame[[c]].to_numpy(object if c == "home" else float) for c in frame.columns[:-1]}
    found = onnxruntime.InferenceSession("model.onnx").run(None, feed)[-1]
    assert_allclose(found[:, 1], predicted(cli, "later.csv").p_1, atol=1e-12)


@pytest.mark.parametrize(
    ("scores", "words"),
    [
        ([1, 0, 1, 2, 4], "bad is likeliest at e (few rows), and least likely at b"),
        ([0, 1, 2, 3, -1], "higher makes bad more likely, from a to d"),
        ([0, 0, 0, 0, 3], "about flat, from a to d"),
        ([0, 1, 2, 3, 4], "higher makes bad more likely"),
    ],
)
def test_a_curves_words_agree_with_its_thin_tail(scores, words):
    counts = np.array([250, 250, 250, 250, 3])
    assert _along_numbers(np.array(scores, float), counts, list("abcde"), "bad") == words


def monthly_csv(form, rng):
    month = rng.permutation(600) // 25
    when = pd.date_range("2021-01-01", periods=24, freq="MS").strftime(form)[month]
    frame = pd.DataFrame({"x": rng.normal(size=600), "when": when, "y": drawn(month / 6 - 2, rng)})
    frame.to_csv("loans.csv", index=False)
    return frame, month


@pytest.mark.parametrize("form", ["%b-%Y", "%Y-%m", "%B %Y", "%m/%Y", "%Y-%b", "%b%Y"])
def test_months_are_dates(form, cli, rng, request):
    frame, month = monthly_csv(form, rng)
    days = (np.datetime64("2021-01") + month).astype("datetime64[D]")
    assert_allclose(sx.read_data("loans.csv").X[:, 1], days.astype(float))
    method = cli("fit", "loans.csv", "--time", "when", "--json").json["held_out"]["method"]
    assert "earliest 475 rows" in method
    cli("fit", "loans.csv", "-o", "model")
    frame.loc[:1, "when"] = [None, "2022-03-15"]
    frame.to_csv("later.csv", index=False)
    for dialect in ("sqlite", "duckdb"):
        cli("export", "model", "--to", "sql", "--dialect", dialect, "-o", "query.sql")
        found = queried(dialect, Path("query.sql").read_text("utf-8"), frame, request)
        assert_allclose(found.p_1, predicted(cli, "later.csv").p_1, atol=1e-12)


@pytest.mark.parametrize(
    "cells", [["2009-10", "2010-11", "2011-12"], ["2021-04", "2021-05", "2021-31"], ["1234-05"] * 3]
)
def test_seasons_and_codes_are_no_months(cells, cli):
    loans_csv(n=90, when=cells * 30)
    assert f"when={cells[0]}" in sx.read_data("loans.csv").feature_names


def test_a_formulas_factor_keeps_months_as_levels(cli, rng):
    monthly_csv("%Y-%m", rng)
    features = cli("fit", "loans.csv", "--formula", "y~factor(when)", "-C", 1, "--json")
    assert any("2021-04" in name for name in features.json["features"])


@pytest.mark.parametrize("flags", ["--cv 5", "--threshold f1", "-C cv"])
def test_a_class_too_rare_for_the_folds_is_named(flags, cli):
    frame = loans_csv(n=300)
    assert "very few rows" not in cli("fit", "loans.csv", *flags.split()).out
    frame.assign(bad=(frame.index < 4) * 1).to_csv("loans.csv", index=False)
    assert "5 folds hold none: 1 (4)" in cli("fit", "loans.csv", *flags.split()).out


def test_the_folds_of_a_threshold_do_not_search_again(cli, monkeypatch):
    frame, choose, calls = loans_csv(n=1000), Search.choose, []
    monkeypatch.setattr(Search, "choose", lambda *given: calls.append(1) or choose(*given))
    flags = "--threshold", "youden", "--decreasing", "income", "--json"
    found = cli("fit", "loans.csv", *flags).json
    assert len(calls) == 1
    assert found["threshold"] == pytest.approx(frame.bad.mean(), abs=0.1)


def test_a_note_keeps_its_kind_on_the_way_from_a_worker():
    notes = pickle.loads(pickle.dumps([Note("Filled.", "imputed"), Note("Imputed"), "Imputed"]))
    assert of_kind(notes, "imputed") == ["Filled."]


@pytest.mark.parametrize(("multi_class", "is_several"), [("ovr", True), ("crammer_singer", False)])
def test_only_several_fits_have_a_worst(multi_class, is_several, rng):
    X, y = rng.normal(size=(60, 2)), np.arange(60) % 3
    model = sx.LinearSVC(multi_class=multi_class).fit(X, y)._model()
    text = sections.certificate(sections.FitFacts(model, 60, {}, None, [], None, None)).items[0]
    assert ("worst of the two-class fits" in text) == is_several
