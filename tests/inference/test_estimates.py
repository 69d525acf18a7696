"""Surveys, predictions, effects, contrasts, comparisons and diagnostics, against R."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from study import CURVED, NEW, PAIN, PLAIN, STUDY, assert_as_in_r, study

import separatrix as sx

SURVEY = {"sampling_weights": "w", "strata": "region", "clusters": "psu"}
FITS = {
    "": ("y", {}),
    "survey ": ("y", SURVEY),
    "nominal ": ("pain", {}),
    "ordered ": ("pain", {"ordered": PAIN}),
}


def curved(kind=""):
    outcome, options = FITS[kind]
    return sx.logit(f"{outcome} ~ {CURVED}", STUDY, **options)


@pytest.mark.parametrize("clusters", [None, "psu"])
def test_strata_get_the_errors_and_df_of_svyglm_though_a_unit_has_no_complete_row(clusters, cli):
    formula = "y ~ bmi + race + income"
    fit = sx.logit(formula, STUDY, **SURVEY | {"clusters": clusters})
    found = fit.table[["coef", "std_error", "p", "lower", "upper"]].to_numpy().T
    assert_as_in_r(f"strata by {clusters or 1}", found, fit.tests.p[1], fit._findings.analysis.df)
    assert "in 12 strata" in str(fit)
    flags = ["--weight", "w", "--strata", "region", *["--cluster", "psu"] * bool(clusters)]
    table = cli("fit", STUDY, "--formula", formula, *flags, "--json").json["table"]
    assert_allclose([row["p"] for row in table], fit.table.p)
    assert_allclose(pickle.loads(pickle.dumps(fit)).table.p, fit.table.p)


def test_a_survey_without_strata_counts_its_incomplete_rows_too():
    fit = sx.logit("y ~ bmi + income", STUDY, sampling_weights="w")
    assert_as_in_r("survey with blanks", fit.table.std_error)


def test_a_weight_of_zero_leaves_a_subpopulation_within_the_whole_design():
    data = study()
    data = data.assign(w=data.w * data.income.notna(), income=data.income.fillna(0))
    fit = sx.logit("y ~ bmi + race + income", data, **SURVEY)
    found = fit.table[["coef", "std_error", "p", "lower", "upper"]].to_numpy().T
    assert_as_in_r("strata by psu", found, fit.tests.p[1], fit._findings.analysis.df)


def test_a_stratum_with_one_unit_is_named(cli):
    data = study().astype({"region": str})
    data.loc[data.region == "5", ["region", "psu"]] = "far north", 1
    with pytest.raises(ValueError, match="'far north' of 'region' has only one cluster"):
        sx.logit("y ~ bmi", data, **SURVEY)
    data.loc[0, "region"] = "island"
    data.to_csv("f.csv", index=False)
    failed = cli("fit", "f.csv", "--formula", "y ~ bmi", "--strata", "region", status=1)
    assert "'island' of 'region' has only one row" in failed.err


def test_the_designs_columns_are_no_terms():
    data = study()[["y", "bmi", "w", "region", "psu"]]
    assert list(sx.logit("y ~ .", data, **SURVEY).tests.term) == ["bmi"]
    assert list(sx.logit("y ~ .", data[["y", "bmi", "region"]], matched="region").tests.term) == [
        "bmi"
    ]


@pytest.mark.parametrize("kind", FITS)
def test_predictions_have_the_intervals_of_r(kind):
    found = (fit := curved(kind)).predictions(NEW)
    assert_allclose(found.groupby("row").probability.sum(), 1)
    found = found[found["class"] == 1] if FITS[kind][0] == "y" else found
    assert_as_in_r(f"{kind}predictions", found.probability, found.lower, found.upper)
    assert_allclose(found.probability, fit.predict(NEW).ravel())


def test_an_incomplete_row_has_no_prediction():
    found = curved().predictions(NEW.assign(bmi=[22, np.nan, 35]))
    assert list(found.row[found.probability.isna() & found.lower.isna()]) == [1, 1]


@pytest.mark.parametrize("kind", FITS)
def test_marginal_effects_are_the_delta_method_in_r(kind):
    found = curved(kind).marginal_effects()
    assert list(found.term[:5]) == ["age", "bmi", "smokes[T.yes]", "race[T.black]", "race[T.white]"]
    assert_as_in_r(f"{kind}effects", found.effect, found.std_error)


@pytest.mark.parametrize("outcome", ["y", "n"])
def test_marginal_effects_are_those_of_statsmodels(outcome):
    api, data = pytest.importorskip("statsmodels.formula.api"), study()
    formula = f"{outcome} ~ age + bmi"
    theirs = (api.logit if outcome == "y" else api.mnlogit)(formula, data).fit(
        disp=0, cov_type="HC0"
    )
    margins, found = theirs.get_margeff(), sx.logit(formula, data, robust=True).marginal_effects()
    expected = margins.margeff, margins.margeff_se, margins.pvalues
    assert_allclose(
        found[["effect", "std_error", "p"]].T, [each.T.ravel() for each in expected], 1e-5
    )


def test_a_slope_follows_a_logarithm_down_to_tiny_values(rng):
    x = np.exp(6 * rng.normal(size=500))
    data = pd.DataFrame({"x": x, "y": np.log(x) / 6 + rng.logistic(size=500) > 0})
    fit = sx.logit("y ~ log(x)", data)
    P = fit.predict(data)
    assert fit.marginal_effects().effect[0] == pytest.approx(
        np.mean(P * (1 - P) * fit.table.coef[1] / x), 1e-6
    )


def test_steps_are_levels_and_a_step_is_no_slope():
    data = study()
    fit = sx.logit("y ~ cut(age, c(0, 40, 65, Inf)) + C(race, Treatment('white')) + C(n)", data)
    found = fit.marginal_effects()
    levels = [
        "age[T.41 to 65]",
        "age[T.66 to 80]",
        "race[T.asian]",
        "race[T.black]",
        "n[T.2]",
        "n[T.3]",
    ]
    assert list(found.term) == levels
    change = fit.predict(data.assign(age=70)) - fit.predict(data.assign(age=30))
    assert found.effect[1] == pytest.approx(change.mean())
    fit = sx.logit("y ~ age + I(age >= 50)", data)
    P = fit.predict(data)
    assert fit.marginal_effects().effect[0] == pytest.approx(
        np.mean(P * (1 - P)) * fit.table.coef[1], 1e-6
    )


def test_effects_follow_the_reference_and_the_counts():
    data = study()
    counted = sx.logit("cbind(n * y, n * (1 - y)) ~ bmi + race", data).marginal_effects()
    long = sx.logit("y ~ bmi + race", data.loc[data.index.repeat(data.n)], reference=1)
    assert set(long.marginal_effects()["class"]) == {0}
    assert_allclose(
        long.marginal_effects()[["effect", "std_error"]] * [-1, 1],
        counted[["effect", "std_error"]],
        1e-6,
    )


def test_under_separation_only_finite_estimates_get_errors():
    data = study().assign(flag=lambda frame: (frame.y == 1) & (frame.age < 30))
    fit, rest = sx.logit("y ~ flag + bmi", data), sx.logit("y ~ bmi", data[~data.flag])
    new = pd.DataFrame({"flag": [False, True], "bmi": 25})
    found = fit.predictions(new).iloc[:, 2:]
    assert_allclose(found[:2], rest.predictions(new).iloc[:2, 2:], 1e-6)
    assert_allclose(found[2:], [[0, np.nan, np.nan], [1, np.nan, np.nan]], atol=1e-15)
    assert list(fit.marginal_effects().std_error.isna()) == [True, False]
    assert fit.contrast({"flag": -0.3, "bmi": 1}).coef == -np.inf
    assert fit.compare(sx.logit("y ~ bmi", data)).statistic == pytest.approx(fit.tests.statistic[0])


def test_a_contrast_is_that_of_car():
    found = curved().contrast({"bmi": 5, "bmi:smokes[T.yes]": 5})
    assert_as_in_r("contrast", found.coef, found.std_error, found.p)
    assert_allclose(np.exp([found.coef, found.lower]), [found.odds_ratio, found.odds_lower])


@pytest.mark.parametrize("kind", FITS)
def test_a_contrast_of_one_term_is_its_line_of_the_wald_table(kind):
    outcome, options = FITS[kind]
    fit = sx.logit(f"{outcome} ~ {PLAIN}", STUDY, intervals="wald", **options)
    for name, line in zip(fit.covariance.index, fit.table.itertuples(), strict=True):
        found = fit.contrast({name: 1})
        # A threshold's line has no odds ratio.
        assert_allclose([*vars(found).values()], [*line[3:8], *np.exp([line[3], *line[6:8]])], 1e-8)
    assert fit.contrast({(line[1], line.term): 1}) == found


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ({"height": 1}, "no term 'height'"),
        ({"bmi": np.nan}, "finite"),
        ({}, "not zero"),
        ([1], "mapping"),
    ],
)
def test_a_bad_contrast_names_its_cause(weights, message):
    with pytest.raises((ValueError, TypeError), match=message):
        curved().contrast(weights)


def test_comparisons_and_criteria_are_those_of_r():
    found = (fit := curved()).compare(sx.logit("y ~ age + bmi + smokes", STUDY))
    assert_as_in_r("comparison", found.statistic, found.df, found.p)
    assert_as_in_r("criteria", fit.aic, fit.bic)
    found = curved("ordered ").compare(sx.logit(f"pain ~ {PLAIN}", STUDY, ordered=PAIN))
    assert_allclose(found.p, stats.chi2.sf(found.statistic, 4))
    assert_as_in_r("ordered comparison", found.statistic, found.df, found.p)
    found = curved("survey ").compare(sx.logit("y ~ ns(age, df=3) + bmi + smokes", STUDY, **SURVEY))
    assert_as_in_r("survey comparison", found.p)
    assert np.isnan(curved("survey ").bic)


@pytest.mark.parametrize(
    ("outcome", "options"),
    [
        ("pain", {"robust": True}),
        ("y", {"method": "firth"}),
        ("y", {"clusters": "ward"}),
        ("y", {"matched": "ward"}),
        ("pain", {"ordered": PAIN, "clusters": "ward"}),
    ],
)
def test_comparing_without_a_term_is_that_terms_test(outcome, options):
    fit, smaller = (
        sx.logit(f"{outcome} ~ {right}", STUDY, **options) for right in ("bmi + race", "bmi")
    )
    found = fit.compare(smaller)
    assert_allclose([found.statistic, found.df, found.p], fit.tests.iloc[1, 1:].astype(float), 1e-6)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ bmi + income", {}, "different rows"),
        ("smokes ~ bmi", {}, "different outcomes"),
        ("y ~ bmi", {"weights": "n"}, "different weights"),
        ("y ~ offset(bmi / 9)", {}, "different offsets"),
        ("y ~ log(bmi)", {}, "not nested"),
        ("y ~ age * bmi", {}, "the larger"),
        ("y ~ bmi", {"matched": "ward"}, "different kinds"),
        ("y ~ bmi", {"method": "firth"}, "different kinds"),
    ],
)
def test_fits_that_are_not_nested_are_refused(formula, options, message):
    with pytest.raises(ValueError, match=message):
        sx.logit("y ~ age + bmi", STUDY).compare(sx.logit(formula, STUDY, **options))


def test_diagnostics_are_those_of_r():
    fit = curved()
    assert fit.influence.cooks_distance.is_monotonic_decreasing
    rows = fit.influence.sort_values("row")[:20]
    assert_as_in_r("leverage", rows.leverage)
    assert_as_in_r("cook", rows.cooks_distance)
    assert_as_in_r("vif", fit.vif.vif)
    assert_as_in_r("auc", fit.auc.auc, fit.auc.std_error)
    assert fit.auc.upper - fit.auc.lower == pytest.approx(2 * 1.959964 * fit.auc.std_error)
    fit = sx.logit("cbind(n, 4 - n) ~ age + race", STUDY)
    assert_as_in_r("counts", fit.bic, fit.influence.sort_values("row").cooks_distance[:5])


@pytest.mark.parametrize(
    ("outcome", "options"),
    [("pain", {}), ("pain", {"ordered": PAIN}), ("y", {"matched": "quartet"})],
)
def test_cooks_distance_is_near_the_move_from_leaving_the_row_out(outcome, options):
    data = study()
    fit = sx.logit(f"{outcome} ~ bmi + race", data, **options)
    row, _, distance = fit.influence.iloc[0]
    is_out = data.quartet == data.quartet[row] if "matched" in options else data.index == row
    move = fit.table.coef - sx.logit(f"{outcome} ~ bmi + race", data[~is_out], **options).table.coef
    assert move @ np.linalg.solve(fit.covariance, move) / len(move) == pytest.approx(distance, 0.15)
    assert fit.vif.vif.between(1, 1.1).all()


def test_the_aucs_error_allows_for_clusters():
    data = study().rename_axis("person").reset_index()
    once = sx.logit("y ~ bmi", data).auc
    twice = sx.logit("y ~ bmi", pd.concat([data, data]), clusters="person").auc
    assert_allclose([twice.auc, twice.std_error], [once.auc, once.std_error], 2e-3)


def test_the_command_line_answers_the_same_questions(cli):
    NEW.to_csv("new.csv", index=False)
    flags = [
        "fit",
        STUDY,
        "--formula",
        f"y ~ {CURVED}",
        "--effects",
        "--diagnostics",
        "-o",
        "model",
    ]
    flags += [
        "--contrast",
        "bmi=5",
        "--contrast",
        "bmi:smokes[T.yes]=5",
        "--predictions",
        "new.csv",
    ]
    flags += ["--compare", "y ~ age + bmi + smokes"]
    found = cli(*flags, "--json").json
    effects, rows = (
        pd.DataFrame(found["marginal_effects"]),
        pd.DataFrame(found["predictions"])[1::2],
    )
    assert_as_in_r("effects", effects.effect, effects.std_error)
    assert_as_in_r("predictions", rows.probability, rows.lower, rows.upper)
    assert_as_in_r("contrast", *(found["contrast"][key] for key in ("coef", "std_error", "p")))
    assert_as_in_r("comparison", *(found["comparison"][key] for key in ("statistic", "df", "p")))
    assert_as_in_r("vif", [row["vif"] for row in found["vif"]])
    assert found["influence"][0]["row"] == curved().influence.row[0]
    tested = cli("evaluate", "model", STUDY, "--json").json
    assert_allclose(
        [tested["auc_lower"], tested["auc_upper"]], [found["auc"]["lower"], found["auc"]["upper"]]
    )
    printed = cli(*flags).out
    for title in (
        "Average marginal effects",
        "Contrast",
        "Comparison",
        "Predictions",
        "Cook's distance",
    ):
        assert title in printed
    assert "TERM=WEIGHT" in cli("fit", STUDY, "--contrast", "bmi", status=2).err
