"""Conditional logistic regression, against R's clogit, statsmodels and a count of subsets."""

import pickle
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import logsumexp
from study import PLAIN, STUDY, assert_as_in_r, study

import separatrix as sx

FORMULA = f"y ~ {PLAIN}"


def pairs(case_only, control_only, both=5):
    """Pairs, by who was exposed."""
    exposures = [(1, 0)] * case_only + [(0, 1)] * control_only + [(1, 1), (0, 0)] * both
    count = len(exposures)
    return pd.DataFrame(
        {"x": np.ravel(exposures), "y": [1, 0] * count, "pair": np.arange(2 * count) // 2}
    )


@pytest.mark.parametrize("sets", ["quartet", "ward", "town"])
def test_the_fit_is_that_of_clogit(sets):
    data = study().sample(frac=1, random_state=0)
    fit = sx.logit(FORMULA, data, matched=sets)
    found = fit.table.coef, fit.table.std_error, fit.deviance, fit.aic, fit.bic
    assert_as_in_r(f"clogit by {sets}", *found)
    assert fit.model.certificate_.status == "optimal"
    assert sx.verify(fit.model, data, data.y, exact=True).ok


def test_profiles_offsets_and_robust_errors_are_those_of_clogit():
    data = study()
    table = sx.logit(FORMULA, data, matched="ward").table
    assert_as_in_r("clogit limits", table.lower[0], table.upper[0])
    fit = sx.logit("y ~ smokes + race + offset(bmi / 10)", data, matched="ward")
    assert_as_in_r("clogit offset", fit.table.coef)
    assert sx.verify(fit.model, data, data.y, exact=True).ok
    single = data[data.groupby("quartet").y.transform("sum") == 1]
    fit = sx.logit("y ~ bmi + smokes", single, matched="quartet", robust=True)
    assert_as_in_r("clogit robust", fit.table.std_error)


@pytest.mark.filterwarnings("ignore:Dropped")
def test_the_fit_is_that_of_statsmodels():
    models = pytest.importorskip("statsmodels.discrete.conditional_models")
    data = study()
    theirs = models.ConditionalLogit(data.y, data[["age", "bmi"]] - 30, groups=data.quartet)
    theirs = theirs.fit(method="newton", disp=0)
    table = sx.logit("y ~ age + bmi", data, matched="quartet").table
    assert_allclose([table.coef, table.std_error], [theirs.params, theirs.bse], 1e-5)


def test_the_deviance_sums_over_every_subset():
    data = study()[:96].assign(group=np.arange(96) % 11)
    fit = sx.logit("y ~ age + bmi", data, matched="group")
    scores, loss = data[["age", "bmi"]] @ fit.table.coef.to_numpy(), 0.0
    for _, rows in data.groupby("group"):
        sums = [sum(each) for each in combinations(scores[rows.index], rows.y.sum())]
        loss += logsumexp(sums) - scores[rows.index] @ rows.y
    assert fit.deviance == pytest.approx(2 * loss, 1e-12)


def test_pairs_give_the_ratio_of_the_discordant_ones_and_a_term_for_each_squares_it():
    data = pairs(30, 10)
    fit = sx.logit("y ~ x", data, matched="pair")
    assert_allclose(fit.table[["odds_ratio", "std_error"]], [[3, np.sqrt(1 / 30 + 1 / 10)]])
    assert sx.logit("y ~ x", data, matched="pair", reference=1).table.odds_ratio[
        0
    ] == pytest.approx(1 / 3)
    with pytest.warns(UserWarning, match="matched='pair'"):
        assert sx.logit("y ~ x + C(pair)", data).table.odds_ratio[1] == pytest.approx(9)


def test_a_table_of_thousands_of_counts_gives_the_conditional_odds_ratio():
    data = pd.DataFrame({"x": [1, 0], "ill": [900, 300], "well": [400, 1400], "town": "a"})
    fit = sx.logit("cbind(ill, well) ~ x", data, matched="town", intervals="wald")
    expected = stats.contingency.odds_ratio(data[["ill", "well"]].to_numpy()).statistic
    assert fit.table.odds_ratio[0] == pytest.approx(expected, 1e-7)


def test_large_sets_with_far_scores_do_not_overflow(rng):
    n, sets = 2400, np.arange(2400) // 800
    x = 30 * rng.normal(size=n)
    data = pd.DataFrame({"x": x + 1e6 * sets, "y": x + rng.logistic(size=n) > 0, "set": sets})
    fit = sx.logit("y ~ x", data, matched="set")
    assert fit.table.lower[0] < 1 < fit.table.upper[0]
    assert sx.verify(fit.model, data, data.y).ok


def test_large_sets_that_overlap_are_not_searched_for_separation(rng, monkeypatch):
    monkeypatch.delattr("separatrix.families.likelihood.separation_of")
    data = pd.DataFrame(rng.normal(size=(12_000, 6))).add_prefix("x")
    data = data.assign(set=data.index // 300)
    for slope in (0.1, 0.2, 0.4, 0.8):
        y = slope * data.iloc[:, :6].sum(axis=1) + rng.logistic(size=len(data)) > 0
        assert sx.logit("y ~ .", data.assign(y=y), matched="set").model.certificate_.succeeded


def test_a_matching_variable_is_left_out_and_its_interaction_stays():
    data = study().assign(size=lambda frame: np.log(frame.ward + 0.3))
    fit = sx.logit("y ~ ns(size, df=2) + size:bmi + bmi", data, matched="ward")
    assert fit.aliased == ["ns(size, df=2)[1]", "ns(size, df=2)[2]"]
    assert "constant within each set" in str(fit)
    assert np.isfinite(fit.table.std_error).all()
    assert sx.verify(fit.model, data, data.y, exact=True).ok
    empty = sx.logit("y ~ 1", data, matched="ward")
    assert fit.compare(empty).df == 2
    assert "conditional on 30 matched sets" in str(empty)
    assert sx.verify(empty.model, data, data.y, exact=True).ok


def test_exposure_in_cases_alone_is_infinite_with_a_profile_limit():
    data = pairs(8, 0)
    fit = sx.logit("y ~ x", data, matched="pair")
    chance = np.exp(-stats.chi2.ppf(0.95, 1) / 2 / 8)
    assert fit.table.coef[0] == np.inf
    assert fit.table.odds_lower[0] == pytest.approx(chance / (1 - chance), 1e-6)
    assert "Infinite: x" in str(fit)
    assert sx.verify(fit.model, data, data.y, exact=True).ok
    with pytest.raises(sx.SeparationError, match=r"x \(\+∞\)"):
        sx.logit("y ~ x", pairs(8, 0, both=0), matched="pair")


@pytest.mark.parametrize("sets", ["quartet", "ward"])
def test_the_other_terms_reach_their_limits(sets, tmp_path):
    data = study().assign(flag=lambda frame: (frame.y == 0) & (frame.age < 30))
    fit = sx.logit("y ~ flag + bmi + race", data, matched=sets)
    rest = sx.logit("y ~ bmi + race", data[~data.flag], matched=sets)
    columns = ["coef", "std_error", "lower", "upper"]
    assert fit.table.coef[0] == -np.inf
    assert_allclose(fit.table[columns][1:], rest.table[columns], 1e-6)
    sx.save(fit.model, tmp_path / "model")
    assert sx.verify(sx.load(tmp_path / "model"), data, data.y, exact=True).ok
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(fit)).table, fit.table)


def test_separation_is_decided_on_the_rows_and_not_on_their_rounded_differences():
    # In float64, 1 − 2⁻⁶⁰ is 1, and then the direction (1, −1) would lose nothing.
    rows = [(1, 1), (2.0**-60, 0), (0, 0), (1, 1), (1, 0), (0, 0)]
    data = pd.DataFrame(rows, columns=["a", "b"]).assign(y=[1, 0] * 3, pair=np.arange(6) // 2)
    fit = sx.logit("y ~ a + b", data, matched="pair", intervals="wald")
    assert np.isfinite(fit.table.coef).all()
    assert sx.verify(fit.model, data, data.y, exact=True).ok


def test_weights_are_copies_within_a_set():
    data = study()
    fit, long = (
        sx.logit(FORMULA, frame, matched="quartet", weights=weights)
        for frame, weights in ((data, "n"), (data.loc[data.index.repeat(data.n)], None))
    )
    assert_allclose(fit.covariance, long.covariance, 1e-8)
    assert fit.bic == pytest.approx(long.bic)
    assert sx.verify(fit.model, data, data.y, data.n, exact=True).ok


def test_predictions_share_one_case_among_each_set():
    data = study()
    fit = sx.logit("y ~ bmi", data, matched="quartet", intervals="wald")
    assert_allclose(fit.predict(data).reshape(-1, 4).sum(axis=1), 1)
    pair = pd.DataFrame({"bmi": [21, 20], "quartet": 1})
    first = fit.predictions(pair).query("row == 0 and `class` == 1")
    expected = fit.table[["odds_ratio", "odds_lower", "odds_upper"]].to_numpy()
    assert_allclose(first[["probability", "lower", "upper"]], expected / (1 + expected))
    assert_allclose(
        fit.model.decision_function(pair), fit.table.coef[0] * (pair.bmi - data.bmi.mean())
    )
    with pytest.raises(ValueError, match="needs the column 'quartet'"):
        fit.predict(pair[["bmi"]])
    with pytest.raises(ValueError, match="no marginal effects"):
        fit.marginal_effects()


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("pain ~ bmi", {"matched": "ward"}, "two classes"),
        ("y ~ bmi", {"matched": "y"}, "both a case and a control"),
        ("y ~ bmi", {"matched": "nothing"}, "names 'nothing'"),
        ("y ~ age", {"matched": "ward", "weights": "bmi"}, "whole number"),
        ("y ~ bmi", {"matched": "ward", "sampling_weights": "w"}, "cannot go with"),
        ("y ~ bmi", {"matched": "ward", "method": "firth"}, "cannot go with"),
        ("y ~ bmi", {"matched": "ward", "clusters": "psu"}, "within one cluster"),
        ("y ~ bmi", {"matched": "town", "weights": "w"}, "past the conditional fit's limit"),
    ],
)
def test_a_bad_request_names_its_cause(formula, options, message):
    with pytest.raises(ValueError, match=message):
        sx.logit(formula, STUDY, **options)


def test_clusters_of_one_set_are_robust_errors_with_their_correction():
    robust, clustered = (
        sx.logit(FORMULA, STUDY, matched="ward", **options)
        for options in ({"robust": True}, {"clusters": "ward"})
    )
    assert_allclose(clustered.covariance, robust.covariance * 30 / 29)
    assert np.isfinite(clustered.table.p).all()


def test_the_command_line_fits_saves_predicts_and_verifies(cli):
    found = cli(
        "fit", STUDY, "--formula", FORMULA, "--matched", "ward", "-o", "model", "--json"
    ).json
    table = pd.DataFrame(found["table"])
    criteria = found["deviance"], found["aic"], found["bic"]
    assert_as_in_r("clogit by ward", table.coef, table.std_error, criteria)
    assert (found["intercept"], found["train"]) == ([None], None)
    assert "proved" in cli("verify", "model", STUDY, "--exact").out
    data = study()
    data.assign(ward=data.quartet).to_csv("other.csv", index=False)
    assert "Not verified" in cli("verify", "model", "other.csv", status=1).out
    data.drop(columns="ward").to_csv("none.csv", index=False)
    assert "matched set" in cli("verify", "model", "none.csv", status=1).out
    cli("predict", "model", "none.csv", "-o", "scored.csv")
    assert_allclose(
        pd.read_csv("scored.csv").log_odds_ratio, sx.load("model").decision_function(data)
    )
    assert "baseline" in cli("predict", "model", STUDY, "--proba", status=1).err
    assert "baseline" in cli("evaluate", "model", STUDY, status=1).err
    assert "outside a set" in cli("fit", STUDY, "--matched", "ward", "--cv", 5, status=2).err


def test_a_term_with_a_level_for_every_few_rows_gets_a_pointer(cli):
    pairs(30, 10).to_csv("pairs.csv", index=False)
    assert "--matched" in cli("fit", "pairs.csv", "--formula", "y ~ x + factor(pair)").out
    assert "--matched" not in cli("fit", STUDY, "--formula", "y ~ bmi + factor(region)").out
