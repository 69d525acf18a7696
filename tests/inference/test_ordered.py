"""Proportional odds, against R's polr, svyolr and poTest, and against statsmodels."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from study import PAIN, PLAIN, STUDY, assert_as_in_r, study

import separatrix as sx

FORMULA = f"pain ~ {PLAIN}"


def ordered(formula=FORMULA, data=STUDY, **options):
    return sx.logit(formula, data, ordered=PAIN, **options)


def test_the_fit_is_that_of_polr():
    fit = ordered()
    assert_as_in_r("polr", fit.table.coef, fit.table.std_error, fit.deviance, fit.aic, fit.bic)
    assert list(fit.table.term[-3:]) == ["none|mild", "mild|moderate", "moderate|severe"]
    assert_as_in_r("polr tests", fit.tests.statistic)
    assert_as_in_r("polr limits", fit.table.lower[0], fit.table.upper[0])
    assert fit.model.certificate_.status == "optimal"


def test_whole_weights_count_rows():
    data, fit = study(), ordered(weights="n")
    assert_as_in_r("polr with counts", fit.table.coef, fit.table.std_error, fit.bic)
    copies = data.loc[data.index.repeat(data.n)]
    for robust in (False, True):
        weighted, long = ordered(weights="n", robust=robust), ordered(data=copies, robust=robust)
        assert_allclose(weighted.covariance, long.covariance, 1e-7)
        assert_allclose(
            weighted.proportional_odds.statistic, long.proportional_odds.statistic, 1e-6
        )


def test_a_survey_gets_the_errors_of_svyolr():
    fit = ordered(sampling_weights="w", strata="region", clusters="psu")
    assert_as_in_r("svyolr", fit.table.coef, fit.table.std_error, fit._findings.analysis.df)


def test_probabilities_are_those_of_statsmodels():
    models = pytest.importorskip("statsmodels.miscmodels.ordinal_model")
    data = study()
    X, y = data[["age", "bmi"]] - 30, data.pain.map(PAIN.index)
    theirs = models.OrderedModel(y, X, distr="logit").fit(method="newton", disp=0)
    fit = ordered("pain ~ age + bmi")
    assert list(fit.model.classes_) == PAIN
    assert_allclose(fit.predict(data), theirs.predict(X), 1e-5)
    assert_allclose(fit.table.std_error[:2], theirs.bse[:2], 1e-5)
    assert list(fit.model.predict(data)) == [PAIN[c] for c in fit.predict(data).argmax(axis=1)]


def test_the_order_may_be_declared_typed_or_numeric():
    data, expected = study(), ordered().table.coef
    declared = data.assign(pain=pd.Categorical(data.pain, [*PAIN, "unused"], ordered=True))
    for frame in (declared, data.assign(pain=10 * data.pain.map(PAIN.index) - 5)):
        assert_allclose(sx.logit(FORMULA, frame, ordered=True).table.coef, expected, 1e-9)
    backwards = sx.logit(FORMULA, declared, ordered=PAIN[::-1]).table.coef
    assert_allclose(-backwards[[0, 1, 2, 3, 6, 5, 4]], expected, 1e-9)


def test_two_ordered_classes_are_logistic_regression():
    fit, plain = (sx.logit("y ~ bmi", STUDY, ordered=each) for each in (True, False))
    assert_allclose(fit.table.coef, plain.table.coef[::-1] * [1, -1], 1e-9)
    assert_allclose(fit.predictions(study()).lower, plain.predictions(study()).lower, 1e-8)
    assert fit.auc.auc == plain.auc.auc


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ordered": True}, "no declared order"),
        ({"ordered": PAIN[:3]}, "lacks severe"),
        ({"ordered": [*PAIN, "mild"]}, "repeats mild"),
        ({"ordered": "none,mild"}, "list the classes"),
        ({"ordered": PAIN, "method": "firth"}, "cannot go with ordered"),
        ({"ordered": PAIN, "reference": "mild"}, "cannot go with reference"),
        ({"ordered": PAIN, "matched": "ward"}, "cannot go with matched"),
    ],
)
def test_a_bad_request_names_its_cause(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        sx.logit(FORMULA, STUDY, **options)


def test_brants_test_is_that_of_car():
    tests = ordered().proportional_odds
    assert_as_in_r("brant", tests.statistic[0], tests.df[0], tests.statistic[1:3])
    assert "Brant" in str(ordered())


@pytest.mark.parametrize("options", [{}, {"robust": True}])
def test_brants_test_finds_the_term_whose_odds_are_not_proportional(options, rng):
    x, z = rng.normal(size=(2, 3000))
    noise = rng.logistic(size=3000)
    y = (x + z + noise > -2.5) * 1 + (x + 0.3 * z + noise > 1)
    fit = sx.logit("y ~ x + z", pd.DataFrame({"x": x, "z": z, "y": y}), ordered=True, **options)
    assert list(fit.proportional_odds.p < 1e-3) == [True, False, True]


def test_brants_test_is_absent_where_a_split_is_separated():
    data = study()
    data["rare"] = data.pain.isin(["mild", "moderate"]) & (data.age < 30)
    fit = ordered("pain ~ bmi + rare", data)
    assert np.isfinite(fit.table.std_error).all()
    assert fit.proportional_odds.p.isna().all()
    assert "separated at a threshold" in str(fit)


@pytest.mark.parametrize(("level", "sign"), [("severe", 1), ("none", -1)])
def test_a_term_of_one_extreme_class_is_infinite_and_the_rest_are_limits(level, sign):
    data = study()
    data["flag"] = (data.pain == level) & (data.age < 30)
    fit, rest = ordered("pain ~ flag + bmi", data), ordered("pain ~ bmi", data[~data.flag])
    assert fit.table.coef[0] == sign * np.inf
    assert "Infinite: flag" in str(fit)
    columns = ["coef", "std_error", "lower", "upper"]
    assert_allclose(fit.table[columns][1:], rest.table[columns], 1e-6)
    assert 0 < sign * fit.table[columns[2:]].iloc[0, int(sign < 0)] < np.inf
    assert fit.model.certificate_.status == "at infinity"
    assert sx.verify(fit.model, data, data.pain, exact=True).ok


def test_a_threshold_diverges_with_the_term_that_splits_the_classes_there():
    data = study()
    data["high"] = data.pain.isin(PAIN[2:])
    fit = ordered("pain ~ high + bmi", data)
    assert list(np.isinf(fit.table.coef)) == [True, False, False, True, True]
    pairs = sx.logit("y ~ high + bmi", data.assign(y=data.pain.isin(PAIN[1::2])))
    assert fit.deviance == pytest.approx(pairs.deviance)
    finite = fit.contrast({"high": 1, "moderate|severe": -1, "none|mild": 1})
    assert_allclose(
        [finite.coef, finite.std_error],
        pairs.table.loc[1, ["coef", "std_error"]].astype(float),
        1e-6,
    )
    assert sx.verify(fit.model, data, data.pain, exact=True).ok


def test_complete_separation_names_the_terms():
    data = pd.DataFrame({"x": np.arange(9.0), "y": np.arange(9) // 3})
    with pytest.raises(sx.SeparationError, match=r"complete separation.*x \(\+∞\)"):
        sx.logit("y ~ x", data, ordered=True)


def test_units_aliases_and_an_empty_formula():
    data, plain = study(), ordered("pain ~ age + bmi")
    moved = data.assign(age=data.age * 86400 + 1.7e9, bmi=data.bmi * 1e-7)
    fit = ordered("pain ~ age + bmi + I(2 * bmi)", moved)
    assert fit.aliased == ["I(2 * bmi)"]
    assert_allclose(fit.table.std_error[:2] * [86400, 1e-7], plain.table.std_error[:2], 1e-6)
    assert sx.verify(fit.model, moved, data.pain, exact=True).ok
    shares = data.pain.value_counts(normalize=True)[PAIN]
    assert_allclose(ordered("pain ~ 1").predict(data[:1])[0], shares)


def test_an_ordered_categorical_fitted_as_nominal_gets_a_pointer(cli):
    data = study().assign(pain=lambda frame: pd.Categorical(frame.pain, PAIN, ordered=True))
    with pytest.warns(UserWarning, match="ordered=True"):
        sx.logit(FORMULA, data)
    data.to_parquet("study.parquet")
    assert "--ordered" in cli("fit", "study.parquet", "--formula", FORMULA).out
    assert "--ordered" in cli("fit", "study.parquet", "--label", "pain").out
    assert "--ordered" not in cli("fit", "study.parquet", "--formula", FORMULA, "--ordered").out


def test_the_command_line_fits_saves_predicts_and_verifies(cli):
    flags = "--formula", FORMULA, "--ordered", ",".join(PAIN)
    found = cli("fit", STUDY, *flags, "-o", "model", "--cv", 3, "--test", STUDY, "--json").json
    table = pd.DataFrame(found["table"])
    assert_as_in_r(
        "polr", table.coef, table.std_error, found["deviance"], found["aic"], found["bic"]
    )
    assert (found["classes"], found["coef"]) == (PAIN, [list(table.coef[:4])])
    assert found["train"]["log_loss"] == pytest.approx(found["deviance"] / 2 / 480)
    assert found["test"]["log_loss"] == pytest.approx(found["train"]["log_loss"])
    assert 0 < found["held_out"]["log_loss"] - found["train"]["log_loss"] < 0.05
    assert "proved" in cli("verify", "model", STUDY, "--exact").out
    cli("predict", "model", STUDY, "--proba", "--reasons", 1, "-o", "scored.csv")
    scored = pd.read_csv("scored.csv")
    assert_allclose(scored[[f"p_{name}" for name in PAIN]], ordered().predict(STUDY), 1e-7)
    cli("plot", "model", STUDY, "-o", "regions.png")


def test_the_flag_may_stand_alone_anywhere(cli):
    study()[["bmi", "n"]].assign(n=lambda frame: frame.n - 2).to_csv("f.csv", index=False)
    spellings = [
        ("--ordered", "f.csv", "--json"),
        ("f.csv", "--json", "--ordered"),
        ("f.csv", "--ordered", "-1,0,1", "--json", "-o", "model"),
    ]
    for arguments in spellings:
        assert cli("fit", *arguments).json["table"][1]["term"] == "-1|0"
    for target in ("libsvm", "liblinear"):
        assert "ordered" in cli("export", "model", "--to", target, "-o", "out", status=1).err
    assert "cannot go" in cli("fit", "f.csv", "--ordered", "--firth", status=2).err


@pytest.mark.filterwarnings("error")
def test_an_unordered_categorical_has_no_rank_whatever_its_listing(tmp_path):
    data = study().assign(pain=lambda frame: pd.Categorical(frame.pain, PAIN))
    data.to_parquet(tmp_path / "study.parquet")
    for source in (data, tmp_path / "study.parquet"):
        assert "ordered" not in str(sx.logit("pain ~ bmi", source))
        with pytest.raises(ValueError, match="no declared order"):
            sx.logit("pain ~ bmi", source, ordered=True)
