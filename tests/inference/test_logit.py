"""Formulas, Firth's fit and the limit under separation, against R and against brute force."""

import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.special import logsumexp, softmax
from support import FIXTURES, blobs, in_r, public

import separatrix as sx
from separatrix.formats import native

TRIAL = FIXTURES / "inference" / "trial.csv"
FORMULA = "y ~ age + C(arm, Treatment('placebo')) * dose"
CHI = 3.841458820694124


@pytest.fixture
def trial():
    return pd.read_csv(TRIAL)


@pytest.mark.parametrize("read", [pd.read_csv, pl.read_csv, str])
def test_a_fit_equals_glm(read):
    fit = sx.logit(FORMULA, read(TRIAL))
    table = fit.table
    assert table.term[0] == "Intercept"
    assert table.term[2] == "C(arm, Treatment('placebo'))[T.drug]"
    assert_allclose(table.coef, in_r("coef"), 1e-7)
    assert_allclose(table.std_error, in_r("std_error"), 1e-6)
    assert_allclose(np.sqrt(np.diag(fit.covariance)), table.std_error)
    assert_allclose(table[["lower", "upper"]].to_numpy().ravel(), in_r("limits"), 1e-6)
    assert_allclose(table[["lower", "upper"]].to_numpy().ravel(), in_r("confint"), atol=2e-3)
    assert_allclose(table.odds_lower, np.exp(table.lower))
    assert_allclose([fit.deviance, fit.aic], in_r("fit"), 1e-9)
    assert_allclose(fit.tests.statistic, in_r("type II tests"), 1e-6)
    assert list(fit.tests.df) == [1, 2, 1, 2]
    assert table.p[1] == pytest.approx(fit.tests.p[0])


def test_robust_and_clustered_errors_equal_sandwich(trial):
    assert_allclose(sx.logit(FORMULA, trial, robust=True).table.std_error, in_r("robust"), 1e-6)
    table = sx.logit(FORMULA, trial, clusters="site", level=0.9).table
    assert_allclose(table.std_error, in_r("clustered"), 1e-6)
    assert_allclose(table.upper - table.coef, 1.7958848 * table.std_error, 1e-7)


def test_counts_and_an_offset_equal_glm(trial, tmp_path):
    formula = "wins + losses ~ age + offset(log(time))"
    fit, robust = sx.logit(formula, trial), sx.logit(formula, trial, robust=True)
    found = [*fit.table.coef, *fit.table.std_error, fit.deviance, fit.aic, *robust.table.std_error]
    assert_allclose(found, in_r("counts"), 1e-6)
    assert (fit.rows, fit.table["class"][0]) == (150, "wins")
    sx.save(fit.model, tmp_path / "model")
    scores = fit.table.coef[0] + fit.table.coef[1] * trial.age + np.log(trial.time)
    assert_allclose(sx.load(tmp_path / "model").decision_function(trial), scores, atol=1e-6)


def test_a_saved_spline_keeps_its_knots(trial, cli):
    fit, new = sx.logit("y ~ bs(age, df=5)", trial), pd.DataFrame({"age": [30, 61.5]})
    assert_allclose([*fit.table.coef, *fit.predict(new)], in_r("spline"), 1e-6)
    sx.save(fit.model, "model")
    assert sx.verify(sx.load("model"), trial, trial.y, exact=True)
    assert_allclose(pickle.loads(pickle.dumps(fit)).predict(new), in_r("spline")[-2:], 1e-6)
    new.assign(note="x").to_csv("new.csv", index=False)
    assert f"{in_r('spline')[-1]:.9f}"[:8] in cli("predict", "model", "new.csv", "--proba").out


def test_firth_and_three_classes_equal_brglm2_and_nnet(trial):
    for name, formula, options, rtol in (
        ("firth", "y ~ age + arm + dose", {"method": "firth", "weights": "n"}, 1e-6),
        ("firth of three", "grade ~ age + dose", {"method": "firth"}, 1e-6),
        ("three", "grade ~ age + dose", {}, 1e-5),
    ):
        fit = sx.logit(formula, trial, **options)
        found = [*fit.table.coef, *fit.table.std_error, fit.aic]
        assert_allclose(found[: len(in_r(name))], in_r(name), rtol)


def objective(theta, X, y, is_firth):
    k = y.max() + 1
    Z = np.c_[np.zeros(len(y)), X @ theta.reshape(k - 1, -1).T]
    P = softmax(Z, axis=1)[:, 1:]
    W = P[:, :, None] * (np.eye(k - 1) - P[:, None])
    information = np.einsum("iab,ij,il->ajbl", W, X, X).reshape(len(theta), -1)
    loss = (logsumexp(Z, axis=1) - Z[np.arange(len(y)), y]).sum()
    return loss - (np.linalg.slogdet(information)[1] / 2 if is_firth else 0)


def least_with(place, value, start, *given):
    return minimize(
        lambda rest: objective(np.insert(rest, place, value), *given),
        np.delete(start, place),
        method="BFGS",
    ).fun


@pytest.mark.parametrize(("k", "method"), [(2, "firth"), (3, "firth"), (2, "ml"), (3, "ml")])
def test_each_profile_limit_raises_the_objective_by_the_quantile(k, method):
    X, y = blobs(45, 1, k, 2.0)
    rare = (y == 1) & (np.arange(45) < 12)
    frame, X = pd.DataFrame({"x": X[:, 0], "rare": 1.0 * rare, "y": y}), np.c_[np.ones(45), X, rare]
    table = sx.logit("y ~ x + rare", frame, method=method).table
    start, given = (
        np.nan_to_num(table.coef.to_numpy(), posinf=30, neginf=-30),
        (X, y, method == "firth"),
    )
    least = objective(start, *given)
    assert np.isfinite(table.coef).all() == (method == "firth")
    for place, row in table.iterrows():
        for limit in filter(np.isfinite, (row.lower, row.upper)):
            assert 2 * (least_with(place, limit, 0 * start, *given) - least) == pytest.approx(
                CHI, abs=2e-4
            )
    if (k, method) == (3, "ml"):  # Against class 0, class 2 can do anything while class 1 rises.
        assert table.coef[2] == np.inf
        assert np.isnan(table.coef[5])


def test_endometrial(cli):
    path = public("tables/endometrial.csv")
    firth = sx.logit("HG ~ NV + PI + EH", path, method="firth").table
    assert_allclose(
        firth.loc[1, ["coef", "lower", "upper"]].to_numpy(float), [2.92927, 0.60973, 7.85463], 1e-5
    )
    plain, data = sx.logit("HG ~ NV + PI + EH", path).table, pd.read_csv(path).query("NV == 0")
    assert (plain.coef[1], plain.upper[1], round(plain.lower[1], 3)) == (np.inf, np.inf, 1.284)
    rest = sm.Logit(data.HG, sm.add_constant(data[["PI", "EH"]])).fit(disp=0)
    assert_allclose(plain.drop(1)[["coef", "std_error"]].T, [rest.params, rest.bse], 1e-6)
    assert "--firth" in cli("fit", path, "-C", "inf", status=1).err


def test_the_message_on_adult_blames_only_the_infinite_terms(cli):
    message = cli(
        "fit", public("tables/adult_train.csv.gz"), "-C", "inf", "--missing", "impute", status=1
    ).err
    assert message.count("∞") == 5
    assert "Bachelors" not in message


def separated(trial):
    return trial.assign(
        a=trial.y * (trial.index < 20), b=trial.y * (trial.index < 20) * (trial.index % 2 + 1)
    )


def test_terms_that_can_take_either_sign_are_undetermined(trial):
    fit = sx.logit("y ~ age + I(2 * age) + a + b", separated(trial))
    assert list(fit.table.term) == ["Intercept", "age", "a", "b"]
    assert np.isnan(fit.table.coef[2:]).all()
    assert "Undetermined, since the limit is reached with either sign: a, b." in str(fit)
    both = sx.logit("y ~ age + a + I(-1.0 * (b == 0) * (age > 75) * y)", separated(trial))
    assert list(both.table.coef[2:]) == [np.inf, -np.inf]
    with pytest.raises(sx.SeparationError, match=r"complete separation.*firth"):
        sx.logit("y ~ I(y + dose / 100)", trial)


@pytest.mark.parametrize("method", ["ml", "firth"])
def test_false_claims_are_refused(method, trial, tmp_path):
    data = separated(trial)
    sx.save(sx.logit("y ~ age + a", data, method=method).model, tmp_path / "model")
    model = sx.load(tmp_path / "model")
    assert model.certificate_.status == {"ml": "at infinity", "firth": "stationary"}[method]
    assert sx.verify(model, data, data.y, exact=True)
    assert not sx.verify(model, data, np.roll(data.y, 1))
    plain = sx.LogisticRegression(np.inf)
    plain._adopt(replace(model._model(), estimator="LogisticRegression"))
    assert bool(sx.verify(plain, data, data.y)) == (method == "ml")
    model.intercept_ = model.intercept_ + 1e-4
    assert not sx.verify(model, data, data.y)


def test_a_limit_needs_its_proof_of_separation(trial):
    data = separated(trial)
    model = sx.logit("y ~ age + a", data).model
    proof, claim = model.certificate_, model.certificate_.claim
    wrong = replace(claim.proof, direction=tuple(-value for value in claim.proof.direction))
    for false in (wrong, None):
        model.certificate_ = replace(proof, claim=replace(claim, proof=false))
        assert not sx.verify(model, data, data.y)


def test_weights_are_repetition(trial):
    repeated = trial.loc[trial.index.repeat(trial.n)]
    for options in ({"method": "firth"}, {"robust": True}):
        one, other = (
            sx.logit(FORMULA, trial, weights="n", **options),
            sx.logit(FORMULA, repeated, **options),
        )
        assert_allclose(one.table.iloc[:, 2:], other.table.iloc[:, 2:], 1e-5)


def test_incomplete_rows_are_dropped_and_counted(trial, cli):
    trial.loc[:9, "dose"], trial.loc[5:14, "arm"], trial["unused"] = np.nan, None, np.nan
    fit = sx.logit(FORMULA, trial)
    assert (fit.rows, fit.dropped) == (135, 15)
    assert_allclose(fit.table.coef, sx.logit(FORMULA, trial[15:]).table.coef)
    assert np.isnan(fit.predict(trial)).sum() == 15
    trial[["age", "dose", "arm", "y"]].to_csv("gaps.csv", index=False)
    assert cli("fit", "gaps.csv", "--firth", "--json").json["rows"] == 135
    assert cli("fit", "gaps.csv", "-C", "inf", "--json").json["rows"] == 135
    assert "not valid" in cli("fit", "gaps.csv", "-C", "inf", "--missing", "impute").out


def test_a_frames_own_order_of_levels_sets_the_references(trial):
    trial["arm"] = pd.Categorical(
        trial.arm.replace("sham", "NA"), ["placebo", "NA", "unused", "drug"]
    )
    trial["grade"] = pd.Categorical(trial.grade, ["c", "a", "b"])
    table = sx.logit("grade ~ arm + C(n)", trial, intervals="wald").table
    assert list(table.term[:5]) == [
        "Intercept",
        "arm[T.NA]",
        "arm[T.drug]",
        "C(n)[T.2]",
        "C(n)[T.3]",
    ]
    assert list(table["class"].unique()) == ["a", "b"]


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ 1",
        "y ~ 0 + arm",
        "y ~ . - grade - wins - losses",
        "y ~ poly(age, 2) + I(arm == 'drug')",
    ],
)
def test_other_formulas_equal_statsmodels(formula, trial):
    import formulaic

    y, X = formulaic.model_matrix(formula, trial)
    table = sx.logit(formula, trial).table
    assert list(table.term) == list(X.columns)
    assert_allclose(table.coef, sm.Logit(y, X.astype(float)).fit(disp=0).params, 1e-6)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ agee", "agee"),
        ("age + dose", "must start with"),
        ("y ~ log(dose - 1)", "not a finite number on row"),
        ("y ~ age +", "cannot be applied"),
        ("y ~ C(arm, Treatment('none'))", "none"),
        ("grade ~ age + offset(time)", "two classes"),
    ],
)
def test_bad_formulas_are_explained(formula, message, trial):
    with pytest.raises(ValueError, match=message):
        sx.logit(formula, trial)


@pytest.mark.parametrize(
    "code",
    [
        "I(open('ran', 'w'))",
        "I(age.to_csv('ran'))",
        "I(np.save('ran', age))",
        "{__import__('os').mkdir('ran')}",
        "I([open('ran', 'w') for _ in age])",
        "bs(age, df=5, extrapolation='\"+str(open(chr(114)+chr(97)+chr(110),chr(119)))+\"')",
    ],
)
def test_a_formula_in_a_file_runs_no_code(code, trial, cli, tmp_path):
    model = sx.logit("y ~ age", trial).model._model()
    formula = replace(model.schema.formula, text=f"y ~ {code}", right=code)
    native.write(replace(model, schema=replace(model.schema, formula=formula)), "model")
    message = cli("predict", "model", TRIAL, status=1).err
    assert "not allowed" in message or "not a valid SplineExtrapolation" in message
    assert not (tmp_path / "ran").exists()


def test_the_command_line_gives_the_same_table(trial, cli, tmp_path):
    separated(trial).rename(columns={"a": "<b>$a$"}).to_csv("data.csv", index=False)
    formula = "y ~ age + `<b>$a$`"
    found = cli(
        "fit", "data.csv", "--formula", formula, "--json", "--report", "page.html", "-o", "model"
    ).json
    fit = sx.logit(formula, "data.csv")
    assert (found["infinite"], found["coef"][0][1], found["table"][2]["infinite"]) == (
        ["<b>$a$"],
        None,
        1,
    )
    assert_allclose([row["lower"] for row in found["table"]], fit.table.lower)
    for page in ((tmp_path / "page.html").read_text(), fit._repr_html_()):
        assert "&lt;b&gt;$a$" in page
        assert "<b>" not in page
    assert "Odds ratios" in sx.plot.forest(fit).get_title("left")
    cli("verify", "model", "data.csv", "--exact")
    clustered = cli("fit", TRIAL, "--formula", FORMULA, "--cluster", "site", "--json").json
    assert_allclose([row["std_error"] for row in clustered["table"]], in_r("clustered"), 1e-6)
    cli(
        "fit",
        TRIAL,
        "--formula",
        "wins + losses ~ age + offset(log(time))",
        "--firth",
        "--cv",
        "3",
        "-o",
        "model",
    )
    cli("verify", "model", TRIAL, "--exact")
    cli("fit", TRIAL, "--firth", "-C", "1", status=2)
