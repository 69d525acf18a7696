"""Where a fit has a number that the data does not support, it is made right or withheld."""

import json
import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from inference.study import PAIN, study
from numpy.testing import assert_allclose
from scipy.special import expit

import separatrix as sx
from separatrix import plot
from separatrix.readers.formulas import expressions
from separatrix.report.paper import with_interval


def cells(fit):
    """Of the paper's table, by each row's label."""
    lines = [line for line in fit.to_markdown().splitlines() if line.startswith("|")]
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines]
    return {label.removeprefix("&emsp;"): rest for label, *rest in rows}


def odds(rows):
    return rows.y.mean() / (1 - rows.y.mean())


def effects(fit):
    return fit.marginal_effects().set_index("term")


@pytest.mark.parametrize(
    ("outcome", "options"),
    [
        ("y", {"sampling_weights": "k"}),
        ("y", {"weights": "k"}),
        ("pain", {"weights": "k", "ordered": PAIN}),
    ],
)
def test_rows_without_weight_set_no_level_and_no_knot(outcome, options):
    data = study().assign(k=lambda rows: 1 * ((rows.race != "asian") & (rows.age > 35)))
    formula = f"{outcome} ~ race + ns(age, df=3) + log(age - 35)"
    whole, kept = (sx.logit(formula, rows, **options) for rows in (data, data[data.k > 0]))
    assert list(whole.table.term) == list(kept.table.term)
    assert_allclose(whole.table.coef, kept.table.coef, 1e-6)
    assert cells(whole)["black"][:-2] == cells(kept)["black"][:-2]
    assert "1 (reference)" in cells(whole)["black"]
    assert cells(whole)["white"][0] == str((data.k * (data.race == "white")).sum())
    with pytest.warns(UserWarning, match="unseen level"):
        assert np.isnan(whole.predict(data[data.k > 0].assign(race="asian"))).all()


@pytest.mark.parametrize(
    "term", ["ns(age, df=3)", "bs(age, df=4)", "scale(age)", "poly(age, 2)", "I(age > median(age))"]
)
def test_counts_set_knots_and_scales_as_their_rows_would(term):
    data = study().assign(k=lambda rows: 1 + 4 * (rows.age > 60))
    counted = sx.logit(f"y ~ {term}", data, weights="k")
    written = sx.logit(f"y ~ {term}", data.loc[data.index.repeat(data.k)])
    assert_allclose(counted.table.coef, written.table.coef, 1e-6)


def test_counts_too_large_to_write_out_keep_their_quantiles(monkeypatch):
    monkeypatch.setattr(expressions, "MOST_COPIES", 101)
    found = expressions._written_out(np.array([3.0, 1, 9, 2]), np.array([1e9, 1, 0, 3e9]))
    assert np.quantile(found, [0, 0.7, 0.8, 1]).tolist() == [1, 2, 3, 3]


def separated():
    return study().assign(flag=lambda rows: 1 * ((rows.y == 1) & (rows.pain == "severe")))


@pytest.mark.parametrize(("outcome", "options"), [("y", {}), ("pain", {"ordered": PAIN})])
def test_an_infinite_slope_has_no_marginal_effect(outcome, options):
    with pytest.warns(UserWarning, match="No marginal effect for flag: the separation"):
        found = effects(sx.logit(f"{outcome} ~ flag + age", separated(), **options))
    assert found.effect["flag"].size and np.isnan(found.effect["flag"]).all()
    as_levels = effects(sx.logit(f"{outcome} ~ factor(flag) + age", separated(), **options))
    assert_allclose(found.std_error["age"], as_levels.std_error["age"], 1e-6)


def test_a_separated_level_leaves_the_others_their_errors():
    data = study()
    data.loc[data.index[data.y == 0][:2], "race"] = "rare"
    found, shares = (
        effects(sx.logit("y ~ race", data)),
        data.groupby("race").y.agg(["mean", "size"]),
    )
    variances = shares["mean"] * (1 - shares["mean"]) / shares["size"]
    assert found.std_error["race[T.black]"] == pytest.approx(
        np.sqrt(variances.asian + variances.black)
    )
    assert found.effect["race[T.rare]"] == pytest.approx(-shares["mean"].asian)
    assert np.isnan(found.std_error["race[T.rare]"])


def test_opposed_infinite_terms_give_no_prediction_and_no_effect():
    data = study().assign(
        up=lambda rows: (rows.y == 1) & (rows.age > 70),
        down=lambda rows: (rows.y == 0) & (rows.age < 30),
    )
    fit = sx.logit("y ~ up + down + bmi", data)
    new = pd.DataFrame({"up": [True, False, True], "down": [False, True, True], "bmi": 25})
    with pytest.warns(UserWarning, match="No prediction for 1 row"):
        assert_allclose(fit.predict(new), [1, 0, np.nan], atol=1e-12)
    with pytest.warns(UserWarning, match="up, down: it sets infinite terms against"):
        assert effects(fit).effect.isna().tolist() == [True, True, False]


@pytest.mark.parametrize("empty", ["asian", "white"])
def test_an_empty_cell_has_no_prediction_whatever_its_name(empty):
    data = study().query("not (race == @empty and smokes == 'yes')")
    fit = sx.logit("y ~ race * smokes", data)
    new = pd.DataFrame({"race": [empty, "black"], "smokes": "yes"})
    share = data.query("race == 'black' and smokes == 'yes'").y.mean()
    with pytest.warns(UserWarning, match="No prediction for 1 row"):
        assert_allclose(fit.predictions(new).probability, [np.nan, np.nan, 1 - share, share])
    with pytest.warns(UserWarning, match="No prediction for 1 row"):
        assert_allclose(fit.predict(new), [np.nan, share])
    with pytest.warns(UserWarning, match="no fitted row has"):
        assert effects(fit).effect.isna().tolist() == [empty == "asian", True, True]
    axes = plot.effect(fit, "race")
    assert sum(np.isfinite(line.get_ydata()).sum() for line in axes.lines) == 5
    assert "not estimable" in axes.get_title("left")


def test_a_ratio_that_needs_an_empty_cell_is_withheld():
    data = study().query("not (race == 'asian' and smokes == 'yes')")
    fit = sx.logit("y ~ race * smokes", data)
    assert cells(fit)["yes"][2:] == ["not estimable", ""]
    assert np.isnan(fit.table.set_index("term").odds_ratio["smokes[T.yes]"])
    with pytest.raises(ValueError, match="does not determine this contrast"):
        fit.contrast({"smokes[T.yes]": 1})
    yes, no = (odds(data[(data.race == "black") & (data.smokes == s)]) for s in ("yes", "no"))
    found = fit.contrast({"smokes[T.yes]": 1, "race[T.black]:smokes[T.yes]": 1})
    assert found.odds_ratio == pytest.approx(yes / no)


def test_a_column_and_its_multiple_have_no_effects_of_their_own():
    data = study().assign(twice=lambda rows: 453.6 * rows.bmi)
    fit, plain = sx.logit("y ~ bmi + twice + age", data), sx.logit("y ~ bmi + age", data)
    with pytest.warns(UserWarning, match="No marginal effect for bmi, twice"):
        assert_allclose(effects(fit).effect, [np.nan, np.nan, effects(plain).effect["age"]])
    assert_allclose(fit.predict(data), plain.predict(data))
    assert cells(fit)["bmi"] == cells(plain)["bmi"]


@pytest.mark.parametrize("curve", ["ns(age, df=2)", "poly(age, 2)"])
def test_a_factor_crossed_with_a_curve_shows_no_one_odds_ratio(curve):
    fit = sx.logit(f"y ~ {curve} * smokes + bmi * race", study())
    assert cells(fit)["yes"][2:] == ["varies with age", ""]
    labels = [label.get_text() for label in plot.forest(fit).get_yticklabels()]
    assert labels[:2] == ["bmi\nat race = asian", "race: black against asian\nat bmi = 0"]


@pytest.mark.parametrize("names", [("case", "control"), ("cancer", "healthy"), ("ill", "Control")])
def test_the_cases_of_matched_sets_are_found_whatever_the_alphabet(names, cli):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"y": [1, 0, 0] * 30, "set": np.arange(90) // 3})
    data = data.assign(x=rng.normal(data.y), named=np.where(data.y, *names))
    coded, named = (sx.logit(f"{y} ~ x", data, matched="set") for y in ("y", "named"))
    assert cells(named) == cells(coded)
    assert named.bic == pytest.approx(coded.bic)
    assert_allclose(named.predict(data), coded.predict(data))
    data.to_csv("sets.csv", index=False)
    cli("fit", "sets.csv", "--formula", "named ~ x", "--matched", "set", "--table", "table.md")
    with open("table.md") as file:
        assert file.read().strip() == named.to_markdown().strip()


@pytest.mark.parametrize("term", ["sqrt(visits)", "I(visits^0.2)", "sqrt(3 - visits)"])
def test_a_slope_that_is_infinite_at_some_rows_has_no_average(term):
    data = study().assign(visits=lambda rows: rows.index % 4)
    with pytest.warns(UserWarning, match="visits: a term's slope is infinite"):
        assert effects(sx.logit(f"y ~ {term} + age", data)).effect.isna().tolist() == [True, False]


def test_a_slope_that_is_finite_at_the_end_of_its_domain_has_one():
    data = study().assign(visits=lambda rows: rows.index % 4)
    fit = sx.logit("y ~ log1p(visits)", data)
    P = expit(fit.table.coef[0] + fit.table.coef[1] * np.log1p(data.visits))
    expected = (P * (1 - P) * fit.table.coef[1] / (1 + data.visits)).mean()
    assert effects(fit).effect["visits"] == pytest.approx(expected, 1e-6)


@pytest.mark.parametrize("options", [{}, {"matched": "ward"}])
def test_verify_drops_the_rows_that_the_fit_dropped(options):
    data = study().astype({"y": float})
    data.loc[:9, "bmi"], data.loc[20:24, "y"], data.loc[30, "ward"] = np.nan, np.nan, np.nan
    fit = sx.logit("y ~ bmi + race", data, **options)
    found = sx.verify(fit.model, data, data.y, exact=True)
    assert found.ok and f"on {len(data) - 15 - len(options)} rows" in found.reason
    assert not sx.verify(fit.model, data, 1 - data.y).ok


def test_brants_test_has_no_p_where_too_few_clusters_bear_on_a_term():
    data = study().assign(site=lambda rows: rows.index % 5)
    fit = sx.logit("pain ~ age + factor(site)", data, ordered=PAIN, clusters="site")
    assert fit.tests.p.isna().tolist() == [False, True]
    assert fit.proportional_odds.p.isna().tolist() == [True, False, True]


@pytest.mark.parametrize(
    ("formula", "race"), [("race / smokes", "black"), ("race:smokes", "asian")]
)
def test_a_nested_term_says_where_each_odds_ratio_holds(formula, race):
    fit, rows = sx.logit(f"y ~ {formula}", study()), study().query("race == @race")
    yes, no = (rows[rows.smokes == level] for level in ("yes", "no"))
    count, _, ratio, _ = cells(fit)[f"smokes: yes against no, where race is {race}"]
    assert (int(count), ratio.split()[0]) == (len(yes), f"{odds(yes) / odds(no):.2f}")
    assert "ratio of odds ratios" not in fit.to_markdown()


def test_baseline_odds_are_not_shown_as_ratios():
    fit = sx.logit("y ~ 0 + race + bmi", study())
    assert cells(fit)["black"][2:] == ["baseline", ""]
    assert cells(fit)["bmi"] == cells(sx.logit("y ~ race + bmi", study()))["bmi"]


def test_cut_makes_an_ordered_outcome(cli):
    data = study().assign(band=lambda rows: np.digitize(rows.age, [35, 60], right=True))
    fit = sx.logit("cut(2 * age, c(0, 70, 120, Inf)) ~ bmi", data, ordered=True)
    assert list(fit.model.classes_) == ["(0,70]", "(70,120]", "(120,Inf]"]
    assert_allclose(fit.table.coef, sx.logit("band ~ bmi", data, ordered=True).table.coef)
    assert fit.table.odds_ratio.isna().tolist() == [False, True, True]
    halves = sx.logit("cut(2 * age, c(5, 100, Inf)) ~ bmi", data)
    assert_allclose(halves.table.coef, sx.logit("age > 50 ~ bmi", data).table.coef)
    with pytest.raises(ValueError, match="has no class on"):
        sx.logit("cut(age, c(40, 50, 60)) ~ bmi", data, ordered=True)
    sx.save(fit.model, "cut.sx")
    data.to_csv("study.csv", index=False)
    cli("verify", "cut.sx", "study.csv")


def test_the_command_compares_on_the_rows_of_the_larger_fit(cli):
    data = study()
    data.loc[:19, "bmi"] = np.nan
    data.to_csv("study.csv", index=False)
    printed = cli(
        "fit", "study.csv", "--formula", "y ~ age + bmi", "--compare", "y ~ age", "--json"
    )
    larger, smaller = (sx.logit(f, data[20:]) for f in ("y ~ age + bmi", "y ~ age"))
    found = json.loads(printed.out)["comparison"]["statistic"]
    assert found == pytest.approx(smaller.deviance - larger.deviance)


def test_a_missing_weight_drops_its_row_and_a_stray_one_is_refused():
    data = study().assign(k=lambda rows: 1.5 + rows.index % 3)
    kept = sx.logit("y ~ age", data[1:], sampling_weights="k")
    fit = sx.logit("y ~ age", data.assign(k=data.k.mask(data.index == 0)), sampling_weights="k")
    assert fit.dropped == 1
    assert_allclose(fit.table.coef, kept.table.coef)
    with pytest.raises(ValueError, match="A weight must be a number"):
        sx.logit("y ~ age", data.assign(k=["heavy", *map(str, data.k[1:])]), sampling_weights="k")


def test_a_surveys_report_leads_with_its_design_and_rounds_its_counts(cli, tmp_path):
    study().assign(k=lambda rows: 1.5 + rows.index % 3).to_csv("study.csv", index=False)
    printed = cli(
        "fit", "study.csv", "--formula", "y ~ age", "--sampling-weight", "k", "--report", "r.html"
    )
    errors = next(line for line in printed.out.splitlines() if "weight of errors" in line)
    assert all(len(word) <= 4 for word in errors.split()[3:])
    page = (tmp_path / "r.html").read_text()
    assert "Logistic regression on 480 rows" in page and "had not seen, the model" not in page


def test_a_limit_that_excludes_one_is_not_rounded_to_it():
    assert with_interval(np.array([0.9982, 0.9968, 0.9996]), 2) == "0.9982 (0.9968 to 0.9996)"
    assert with_interval(np.array([1.5, 0.999, 2.25]), 2) == "1.50 (1.00 to 2.25)"


def test_strata_in_a_formula_points_to_matched():
    with pytest.raises(ValueError, match="matched="):
        sx.logit("y ~ age + strata(ward)", study())


@pytest.mark.parametrize("is_matched", [False, True])
def test_a_complete_separation_carries_a_proof_that_verify_checks(is_matched):
    x = np.arange(9.0)
    data = pd.DataFrame({"one": 1.0, "x": x, "y": 1 * (x % 3 == 2) if is_matched else 2 - x // 3})
    options = {"matched": "set"} if is_matched else {"ordered": [2, 1, 0]}
    with pytest.raises(sx.SeparationError) as raised:
        sx.logit("y ~ one + x", data.assign(set=x // 3), **options)
    proof, X = pickle.loads(pickle.dumps(raised.value.separability)), data[["one", "x"]]
    design = {"sets": x // 3} if is_matched else {}
    assert sx.verify(proof, X, data.y, **design).ok
    tied = X.assign(x=np.where(x == (4 if is_matched else 2), 5 if is_matched else 3, x))
    assert not sx.verify(proof, tied, data.y, **design).ok
    assert not sx.verify(proof, X, data.y, **({} if is_matched else {"sets": x // 3})).ok
    for direction in ([-v for v in proof.direction], [0] * len(proof.direction), [1]):
        assert not sx.verify(replace(proof, direction=tuple(direction)), X, data.y, **design).ok


def test_opposed_infinite_terms_give_no_prediction_among_three_classes():
    data = study().assign(
        up=lambda rows: (rows.race == "white") & (rows.age > 70),
        down=lambda rows: (rows.race == "black") & (rows.age < 30),
    )
    fit = sx.logit("race ~ up + down", data)
    new = pd.DataFrame({"up": [True, False, True], "down": [False, True, True]})
    with pytest.warns(UserWarning, match="No prediction for 1 row"):
        assert_allclose(fit.predict(new), [[0, 0, 1], [0, 1, 0], [np.nan] * 3], atol=1e-12)


def test_a_column_that_was_constant_in_each_set_must_be_so_in_a_new_one():
    data = study().assign(size=lambda rows: rows.groupby("ward").age.transform("mean"))
    fit = sx.logit("y ~ bmi + size", data, matched="ward")
    new = pd.DataFrame({"ward": [1, 1, 2, 2], "bmi": [20, 21, 20, 21], "size": [5, 5, 5, 6]})
    chance = expit(fit.table.coef[0])
    with pytest.warns(UserWarning, match="No prediction for 2 rows"):
        assert_allclose(fit.predict(new), [1 - chance, chance, np.nan, np.nan])
