"""Standard errors and tests that the data supports, against R's car and survey."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.optimize import brentq, minimize
from scipy.special import expit
from support import FIXTURES, in_r

import separatrix as sx
from separatrix.families.logistic import limit, unpenalized

TRIAL = FIXTURES / "inference" / "trial.csv"
FORMULA = "y ~ age + C(arm, Treatment('placebo')) * dose"


@pytest.fixture
def trial():
    return pd.read_csv(TRIAL)


@pytest.mark.parametrize(
    ("name", "formula", "options"),
    [
        ("three-way tests", "y ~ age * arm * dose", {}),
        ("robust tests", FORMULA, {"robust": True}),
        ("clustered tests", FORMULA, {"clusters": "site"}),
    ],
)
def test_terms_get_the_type_2_tests_of_car(name, formula, options, trial):
    for data in (trial, trial.assign(age=trial.age - 50, dose=trial.dose + 9)):
        assert_allclose(sx.logit(formula, data, **options).tests.statistic, in_r(name), 1e-5)


@pytest.mark.parametrize("outcome", ["y", "grade"])
def test_a_test_counts_only_what_the_other_terms_do_not_span(outcome, trial):
    free = trial[outcome].nunique() - 1
    fit = sx.logit(f"{outcome} ~ n + C(n) + dose", trial)
    assert list(fit.tests.df) == [0, free, free]
    assert (fit.tests.statistic[0], np.isnan(fit.tests.p[0])) == (0, True)
    smaller = sx.logit(f"{outcome} ~ n + dose", trial)
    assert fit.tests.statistic[1] == pytest.approx(smaller.deviance - fit.deviance)
    mixed = sx.logit(f"{outcome} ~ age + dose + I(1e-9 * age + 1e-7 * dose) + n", trial)
    assert list(mixed.tests.df) == [0, 0, 0, free]


@pytest.mark.parametrize("clusters", [None, "site"])
def test_sampling_weights_get_the_errors_of_svyglm(clusters, trial, cli):
    trial["whole"] = (1000 * trial.time).round()
    expected = in_r(f"survey by {clusters or 1}")
    for weights in ({"weights": "time"}, {"sampling_weights": "whole"}):
        fit = sx.logit("y ~ age + arm", trial, clusters=clusters, **weights)
        found = fit.table[["coef", "std_error", "p", "lower", "upper"]].to_numpy().T
        assert_allclose([*found.ravel(), fit.tests.p[1]], expected, 1e-5)
    trial.to_csv("f.csv", index=False)
    flags = ["--sampling-weight", "whole", *["--cluster", "site"] * bool(clusters)]
    table = cli("fit", "f.csv", "--formula", "y ~ age + arm", *flags, "--json").json["table"]
    assert_allclose([row["std_error"] for row in table], expected[4:8], 1e-5)


@pytest.mark.parametrize("outcome", ["y", "grade"])
@pytest.mark.parametrize("method", ["ml", "firth"])
def test_an_estimators_summary_has_those_errors_too(outcome, method, trial):
    estimator = sx.LogisticRegression(np.inf) if method == "ml" else sx.FirthLogisticRegression()
    summary = estimator.fit(trial[["age", "dose"]], trial[outcome], trial.time).summary()
    table = sx.logit(f"{outcome} ~ age + dose", trial, weights="time", method=method).table
    assert_allclose(np.roll(summary.standard_errors, 1, axis=1).ravel(), table.std_error, 1e-5)
    assert_allclose(np.roll(summary.p, 1, axis=1).ravel(), table.p, 1e-3)


def test_class_weights_do_not_count_as_rows(trial):
    X = trial[["age", "dose"]]
    summary = sx.LogisticRegression(np.inf, class_weight={0: 100, 1: 100}).fit(X, trial.y).summary()
    robust = sx.logit("y ~ age + dose", trial, robust=True).table.std_error
    assert_allclose(np.roll(summary.standard_errors[0], 1), robust, 1e-5)


def test_large_whole_weights_are_questioned_unless_they_tabulate(trial, cli):
    with pytest.warns(UserWarning, match="read as counts.*sampling_weights"):
        sx.logit("y ~ age + dose", trial.assign(w=900 * trial.n), weights="w")
    counts = trial.groupby(["arm", "y"]).size().rename("w").reset_index()
    counts.to_csv("f.csv", index=False)
    assert "counts" not in cli("fit", "f.csv", "--formula", "y ~ arm", "--weight", "w").out


def test_weights_repeat_the_rows_of_a_table_of_counts(trial):
    formula, repeated = "cbind(wins, losses) ~ age", trial.loc[trial.index.repeat(trial.n)]
    assert sx.logit(formula, trial, weights="n").aic == pytest.approx(in_r("weighted counts")[0])
    one, other = (
        sx.logit(formula, trial, weights="n", robust=True),
        sx.logit(formula, repeated, robust=True),
    )
    assert_allclose(one.table.std_error, other.table.std_error, 1e-6)
    assert_allclose([one.aic, one.deviance], [other.aic, other.deviance])


def test_few_clusters_reject_noise_at_about_the_stated_rate(rng):
    found = []
    for _ in range(200):
        data = pd.DataFrame({"x": rng.normal(size=120), "g": rng.choice(list("abc"), 120)})
        data = data.assign(site=np.arange(120) % 4, y=rng.integers(2, size=120))
        fit = sx.logit("y ~ x + g", data, clusters="site")
        found.append(fit.tests.p)
    assert (np.mean(np.array(found) < 0.05, axis=0) < 0.09).all()
    row = fit.table.iloc[1]
    assert row.p == pytest.approx(2 * stats.t.sf(abs(row.coef / row.std_error), 3))
    assert "3 df, from clustered errors over 4 clusters" in str(fit)


@pytest.mark.parametrize(("treated", "is_tested"), [(2, False), (3, False), (8, True), (20, True)])
def test_a_treatment_needs_several_clusters(treated, is_tested, rng):
    site = np.arange(1200) % 40
    data = {"site": site, "arm": 1 * (site < treated), "y": rng.integers(2, size=1200)}
    fit = sx.logit("y ~ arm", pd.DataFrame(data), clusters="site")
    assert np.isfinite([fit.table.p.iloc[1], fit.tests.p.iloc[0]]).tolist() == [is_tested] * 2


def test_a_term_needs_more_clusters_than_its_coefficients_do(rng):
    site = np.arange(3000) % 100
    data = {"site": site, "region": site % 20, "y": rng.integers(2, size=3000)}
    fit = sx.logit("y ~ C(region)", pd.DataFrame(data), clusters="site")
    assert fit.table.p.notna().all() and fit.tests.p.isna().all()


def test_robust_errors_cannot_test_a_saturated_table_of_counts():
    data = pd.DataFrame({"arm": ["a", "b"], "wins": [20, 22], "losses": [80, 78]})
    assert sx.logit("cbind(wins, losses) ~ arm", data, robust=True).table.p.isna().all()


def test_an_identifier_that_repeats_is_offered_as_clusters(trial):
    panel = trial.rename(columns={"site": "patient"})
    with pytest.warns(UserWarning, match="--cluster patient"):
        sx.logit("y ~ age", panel)
    assert "clustered errors" in str(sx.logit("y ~ age", panel, clusters="patient"))


def test_the_scale_of_sampling_weights_changes_nothing(trial, cli):
    found = []
    for scale in (1, 5000):
        trial.assign(w=trial.n * scale)[["age", "w", "y"]].to_csv("w.csv", index=False)
        flags = "--sampling-weight", "w", "--cv", "5"
        assert "sharing out" not in cli("fit", "w.csv", *flags, "-o", "m.sx").out
        cli("verify", "m.sx", "w.csv")
        found.append(sx.load("m.sx").coef_)
    assert_allclose(*found, 1e-6)


def test_no_p_is_given_that_the_clusters_cannot_support(trial):
    fit = sx.logit("y ~ age + I(site == 1)", trial, clusters="site")
    assert np.isnan(fit.table[["p", "lower"]]).any(axis=1).tolist() == [False, False, True]
    assert np.isnan(fit.tests.p).tolist() == [False, True]
    assert "no p or interval: I(site == 1)" in str(fit)
    three = sx.logit("y ~ age + C(wins)", trial.assign(site=trial.site % 3), clusters="site")
    assert np.isnan(three.tests.p[1])  # Six contrasts, and two degrees of freedom.


def firth_objective(theta, X, y):
    scores = X @ theta
    information = X.T * (expit(scores) * expit(-scores)) @ X
    return (np.logaddexp(0, scores) - y * scores).sum() - np.linalg.slogdet(information)[1] / 2


def least_from_many_starts(objective, size, rng):
    with np.errstate(all="ignore"):
        starts = rng.normal(size=(12, size)) * np.geomspace(0.1, 3, 12)[:, None]
        return np.nanmin([minimize(objective, start).fun for start in starts])


@pytest.mark.parametrize("seed", range(12))
def test_firth_finds_the_best_optimum_beside_a_row_of_high_leverage(seed):
    rng = np.random.default_rng(seed)
    X = np.c_[np.ones(30), rng.normal(size=(30, 2))]
    X[0, 1] = 40
    y = (2 * X[:, 1] - X[:, 2] + rng.logistic(size=30) > 0).astype(int)
    data = pd.DataFrame({"a": X[:, 1], "b": X[:, 2], "y": y})
    table = sx.logit("y ~ a + b", data, method="firth").table
    own = firth_objective(table.coef.to_numpy(), X, y)
    assert own <= least_from_many_starts(lambda t: firth_objective(t, X, y), 3, rng) + 1e-6
    held = least_from_many_starts(lambda t: firth_objective(np.insert(t, 2, 0), X, y), 2, rng)
    assert stats.chi2.isf(table.p[2], 1) <= 2 * (held - own) + 1e-4


@pytest.mark.parametrize("n", [16, 24, 33, 50])
def test_an_infinite_term_has_the_finite_end_of_its_profile(n):
    b, c = np.resize([-1.0, 0, 1, 2], n), 1.0 * (np.arange(n) < 3)
    y = np.where(b == 1, np.arange(n) % 8 < 4, b > 1) * (c == 0)
    table = sx.logit("y ~ b + c", pd.DataFrame({"b": b, "c": c, "y": 1 * y})).table

    def deviance(intercept):
        def loss(slope):
            scores = (intercept + slope * b)[c == 0]
            return (np.logaddexp(0, scores) - y[c == 0] * scores).sum()

        return 2 * minimize(loss, -intercept, tol=1e-12).fun

    expected = brentq(lambda at: deviance(at) - deviance(-60) - stats.chi2.isf(0.05, 1), -30, 0)
    assert (table.coef[0], table.upper[0]) == (-np.inf, pytest.approx(expected, abs=1e-3))
    assert not np.isnan(table[["lower", "upper"]]).any(axis=None)


@pytest.mark.parametrize("method", ["ml", "firth"])
def test_a_large_offset_only_moves_the_intercept(method, trial):
    near, far = (
        sx.logit(f"y ~ age + offset(log(time) + {shift})", trial, method=method)
        for shift in (0, 500)
    )
    assert_allclose(far.table.coef + np.array([500, 0]), near.table.coef, 1e-6)
    assert sx.verify(far.model, trial, trial.y)
    assert not sx.verify(far.model, trial, trial.y, offset=trial.dose)


def test_limits_are_checked_before_any_solver_runs(monkeypatch):
    monkeypatch.delattr(unpenalized, "decide")
    monkeypatch.delattr(limit, "Cone")
    data = pd.DataFrame({"g": np.arange(4200).astype(str), "y": np.arange(4200) % 2})
    with pytest.raises(ValueError, match="2,000"):
        sx.logit("y ~ g", data)
    with pytest.raises(ValueError, match="8,000"):
        sx.LogisticRegression(np.inf).fit(np.eye(4, 8001), [0, 1, 0, 1])


@pytest.mark.parametrize("flags", [["--formula", "status ~ dose"], ["-C", "inf"]])
def test_odds_are_those_of_the_positive_class(flags, trial, cli):
    trial[["dose"]].assign(status=np.where(trial.y, "case", "control")).to_csv("f.csv", index=False)
    found = cli("fit", "f.csv", *flags, "--positive", "case", "--json").json
    assert found["coef"][0][0] == pytest.approx(sx.logit("y ~ dose", trial).table.coef[1])
    assert (
        "same class"
        in cli("fit", "f.csv", *flags, "--positive", "case", "--reference", "case", status=1).err
    )
