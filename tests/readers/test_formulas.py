"""A formula means what was typed, or is refused. Any row can be scored."""

import io
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from support import FIXTURES, in_r

import separatrix as sx

TRIAL = FIXTURES / "inference" / "trial.csv"


@pytest.fixture
def trial():
    frame = pd.read_csv(TRIAL)
    return frame.assign(
        old=frame.age > 50,
        stage=frame.n.astype(str),
        total=frame.wins + frame.losses,
        risks=1.0 * (frame.age > 50) + (frame.dose > 1) + (frame.n > 1),
        both=1.0 * ((frame.age > 50) & (frame.n > 1)),
        square=frame.age**2 + frame.dose,
        treated=1.0 * (frame.arm != "placebo"),
        many=1 * (frame.wins > 2),
        rank=pd.Categorical(frame.grade, ["c", "a", "b"], ordered=True),
        day=pd.Timestamp("2020-01-01") + pd.to_timedelta(frame.age.round(), "D"),
        **{"class": frame.grade, "Sepal.Length": frame.age},
    )


@pytest.mark.parametrize(
    ("typed", "plain"),
    [
        ("y ~ I(age^2 + dose)", "y ~ square"),
        ("y ~ I((age > 50) + (dose > 1) + (n > 1))", "y ~ risks"),
        ("y ~ I(old + (dose > 1) - -(n > 1))", "y ~ risks"),
        ("y ~ I(age > 50 & n > 1)", "y ~ both"),
        ("y ~ I(old & ~(n <= 1))", "y ~ both"),
        ("y ~ I(old && !stage == '1')", "y ~ both"),
        ("y ~ ifelse(old == TRUE, n > 1, 0)", "y ~ both"),
        ("y ~ I(arm %in% c('drug', 'SHAM'))", "y ~ treated"),
        ("y ~ I(2 * n %in% 2:3 + dose)", "y ~ I(2 * (n > 1) + dose)"),
        (
            "y ~ I(n * wins %% 4 / 2 %/% 1 + (n * wins) %% 4)",
            "y ~ I(n * (wins % 4) / 2 + n * wins % 4)",
        ),
        ("y ~ age %in% arm", "y ~ age:arm"),
        ("y ~ dose:old + arm:I(n > 1)", "y ~ dose:C(old) + arm:C(n > 1)"),
        ("y ~ relevel(factor(wins), ref = 2)", "y ~ C(wins, Treatment(1))"),
        ("y ~ I((age - mean(age)) / sd(age))", "y ~ scale(age)"),
        ("y ~ cut(age, c(-Inf, 50, Inf))", "y ~ old"),
        ("y ~ I(stage == '3')", "y ~ I(n == 3)"),
        ("y ~ I(stage == 3)", "y ~ I(n == '3')"),
        ("y ~ C(stage, Treatment('3'))", "y ~ C(n, Treatment(3))"),
        ("y ~ relevel(as.factor(n), ref = '3')", "y ~ C(n, levels=[3, 1, 2])"),
        ("y ~ factor(n)", "y ~ stage"),
        ("y ~ as.numeric(stage)", "y ~ n"),
        ("y ~ I(rank > 'c')", "y ~ I(grade != 'c')"),
        ("y ~ I(day > '2020-03-01')", "y ~ I(age >= 60.5)"),
        ("y ~ C(class) + log(Sepal.Length, 2)", "y ~ grade + log2(age)"),
        ("y ~ poly(age, 2, raw = TRUE)", "y ~ age + I(age**2)"),
        ("y ~ (age + dose)^2", "y ~ age * dose"),
        ("y ~ Age + dose + age - DOSE", "y ~ age"),
        ("cbind(wins, total - wins) ~ age", "wins + losses ~ age"),
        ("wins > 2 ~ age", "many ~ age"),
        ("I(arm != 'placebo') ~ age", "treated ~ age"),
        ("factor(y) ~ age", "y ~ age"),
    ],
)
def test_two_spellings_give_one_fit(typed, plain, trial, tmp_path):
    fit, expected = (sx.logit(formula, trial, intervals="wald") for formula in (typed, plain))
    assert_allclose(fit.table.coef, expected.table.coef, 1e-6)
    sx.save(fit.model, tmp_path / "model")
    scores = sx.load(tmp_path / "model").decision_function(trial[::-7])
    assert_allclose(scores, expected.model.decision_function(trial[::-7]), atol=1e-5)


def test_a_natural_spline_is_that_of_r(trial):
    formula = "y ~ splines::ns(age, df = 4) + ns(dose, knots = c(1), Boundary.knots = c(0.5, 2))"
    fit = sx.logit(formula, trial)
    with pytest.warns(UserWarning, match="outside its training range"):
        later = fit.predict(pd.DataFrame({"age": [5, 50, 120], "dose": [9, 1, 0]}))
    assert_allclose([*fit.table.coef, *later], in_r("natural spline"), 1e-6)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ age + age**2", r"I\(age\^2\)"),
        ("y ~ dose + log(age)^3", r"I\(log\(age\)\^3\)"),
        ("y ~ age * age", r"I\(age\^2\)"),
        ("y ~ dose:age:age", r"I\(age\^2\)"),
        ("wins / total ~ age", r"cbind\(wins, total - wins\)"),
        ("wins + losses + n ~ age", "must start with"),
        ("wins - losses ~ age", "true or false"),
        ("cbind(wins, wins - total) ~ age", "not negative"),
        ("y ~ age - dose", "takes away dose"),
        ("y ~ age * dose - log(age)", "takes away log"),
        ("y ~ . - agee", "agee"),
        ("y ~ age + Y", "both sides"),
        ("y ~ age:offset(time)", "offset"),
        ("y ~ I(arm == 'durg')", "'durg' is not among"),
        ("y ~ I(arm > 'drug')", "no order"),
        ("y ~ I(age > 'old')", "no number"),
        ("y ~ log(arm)", "holds text"),
        ("y ~ sqrt(age, dose)", "cannot be applied"),
        ("y ~ C(n, levels=[1, 2])", "lacks 3"),
        ("y ~ poly(age, 10000000)", "limit"),
        ("y ~ (age > 50)", r"inside I\(\)"),
        ("relevel(grade, 'b') ~ age", "--reference"),
        ("y ~ age | arm", "several parts"),
    ],
)
def test_nothing_vanishes_in_silence(formula, message, trial):
    with pytest.raises(ValueError, match=message):
        sx.logit(formula, trial)


def test_the_dot_leaves_out_what_is_named_in_any_case(trial):
    fit = sx.logit("Y ~ . - Dose - n", trial[["age", "dose", "n", "y"]], weights="n")
    assert list(fit.table.term) == ["Intercept", "age"]


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("source", ["frame", "file"])
def test_a_blank_takes_the_mean_or_the_commonest_level_of_the_fit(source, trial):
    data = trial if source == "frame" else TRIAL
    model = sx.logit("y ~ bs(age, df=4) + C(n) + log(time) + arm", data).model
    typical = {"age": trial.age.mean(), "time": trial.time.mean()}
    typical |= {name: trial[name].mode()[0] for name in ("n", "arm")}
    blank = pd.DataFrame({name: [None] for name in typical})
    assert_allclose(model.predict_proba(blank), model.predict_proba(pd.DataFrame([typical])))


def test_one_odd_row_stops_no_file(trial, cli):
    formula = "y ~ bs(age, df=5) + C(n) + log(time) + arm"
    fit = sx.logit(formula, trial)
    sx.save(fit.model, "model")
    later = trial.loc[[0] * 7, ["age", "n", "time", "arm"]].astype(object).reset_index(drop=True)
    for row, (name, value) in enumerate(
        [("age", 101), ("age", "inf"), ("n", 9), ("time", 0), ("time", -1), ("arm", "new")], 1
    ):
        later.loc[row, name] = value
    later.to_csv("later.csv", index=False)
    outcome = cli("predict", "model", "later.csv", "--proba")
    P = pd.read_csv(io.StringIO(outcome.out)).p_1
    assert P[0] == pytest.approx(fit.predict(trial)[0])
    assert ((P > 0) & (P < 1)).all()
    slope = fit.table.set_index("term").coef["log(time)"]
    move = slope * (np.log(trial.time).mean() - np.log(trial.time[0]))
    assert np.log(P[4] / (1 - P[4]) * (1 - P[0]) / P[0]) == pytest.approx(move, 1e-4)
    for words in ("outside its training range", "C(n) has an unseen level", "in 2 rows"):
        assert words in outcome.err
    with pytest.warns(UserWarning, match="unseen level|outside|stray"):
        assert np.isnan(fit.predict("later.csv")).tolist() == [False, False, *[True] * 5]


def test_a_pandas_frame_needs_no_polars():
    code = (
        f"import sys, pandas, separatrix; frame = pandas.read_csv({str(TRIAL)!r});"
        "separatrix.logit('y ~ age + arm', frame).model.predict(frame);"
        "sys.exit('polars' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
