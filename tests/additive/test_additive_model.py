"""What the additive model learns, and what it must not."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from loans import drawn, loans
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_iris
from sklearn.metrics import log_loss, roc_auc_score
from support import public

import separatrix as sx
from separatrix.families.additive import sample
from separatrix.models.effects import effects_of

pytestmark = pytest.mark.filterwarnings("ignore:Column")


def pairs_of(model):
    return [name for name in model.effects_ if " × " in name]


def test_curves_levels_and_blanks_are_recovered():
    X, y = loans(8000)
    effects = sx.AdditiveClassifier().fit(X, y).effects_
    assert list(effects) == list(X)
    age, home = effects["age"], effects["home"].set_index("level").score
    truth = ((age.knot - 49) / 18) ** 2
    assert abs(age.score - truth + np.average(truth, weights=age.rows)).max() < 0.45
    assert home["rent"] - home["own"] == pytest.approx(0.8, abs=0.2)
    blank = effects["income"].set_index("bin").loc["(missing)"]
    assert (blank.rows, blank.score) == (X.income.isna().sum(), pytest.approx(1.5, abs=0.25))
    assert abs(effects["noise"].score).max() < 0.3
    assert {frame.rows.sum() for frame in effects.values()} == {8000}


@pytest.mark.parametrize("options", [{}, {"pairs": 2}, {"steps": True}])
def test_units_do_not_matter(options):
    (X, y), later = loans(), loans(500, 1)[0]

    def converted(frame):
        return frame.assign(income=frame.income / 1e7, age=frame.age * 365.25 + 1e6)

    first, second = (sx.AdditiveClassifier(**options).fit(rows, y) for rows in (X, converted(X)))
    assert_allclose(first.predict_proba(later), second.predict_proba(converted(later)), atol=1e-5)


@pytest.mark.parametrize("codes", [(-9, -8), (9998, 9999), (123456,)])
def test_each_odd_code_has_its_own_risk_and_bends_nothing(codes, rng):
    x, which = rng.uniform(0, 100, 9000).round(1), rng.integers(10, size=9000)
    scores, risks = (x - 50) / 25, (2.0, -2.0)
    for number, code in enumerate(codes):
        x[which == number], scores[which == number] = code, risks[number]
    model = sx.AdditiveClassifier().fit(x[:, None], drawn(scores, rng))
    found = model.decision_function(np.array([*codes, 1, 50, 99.0])[:, None])
    assert_allclose(found, [*risks[: len(codes)], -1.96, 0, 1.96], atol=0.3)


def test_a_new_blank_or_level_adds_nothing_and_a_curve_is_flat_outside():
    X, y = loans()
    X.loc[:3, "home"] = "rare"
    model = sx.AdditiveClassifier(pairs=0).fit(X, y)
    later = X[:4].assign(home=["rare", "new", None, "own"], age=[np.nan, 79, 500, 1e9])
    parts = model.contributions(later)
    assert_array_equal(parts.home[:3], 0)
    assert parts.age[0] == 0
    assert parts.age[1] == parts.age[2] == parts.age[3] > 1


def test_a_true_pair_is_found_and_no_other(rng):
    X = rng.normal(size=(4000, 6))
    model = sx.AdditiveClassifier().fit(X, drawn(2 * np.sign(X[:, 1] * X[:, 4]) + X[:, 0], rng))
    assert pairs_of(model) == ["x1 × x4"]


def test_pairs_may_be_counted_or_named():
    X, y = loans(1000)
    assert len(pairs_of(sx.AdditiveClassifier(pairs=3).fit(X, y))) == 3
    named = sx.AdditiveClassifier(pairs=[("home", "age"), (0, 2)]).fit(X, y)
    assert pairs_of(named) == ["age × home"]


def test_iris_gets_straight_lines():
    model = sx.AdditiveClassifier().fit(*load_iris(return_X_y=True))
    assert [effect.is_bent or effect.is_pair for effect in effects_of(model._model())] == [
        False
    ] * 4


def test_noise_is_predicted_at_its_base_rate(rng):
    X, y = rng.normal(size=(4000, 30)), (rng.random(4000) < 0.3).astype(int)
    model = sx.AdditiveClassifier().fit(X[:1000], y[:1000])
    guessing = log_loss(y[1000:], np.full(3000, y[:1000].mean()))
    assert log_loss(y[1000:], model.predict_proba(X[1000:])) < 1.01 * guessing


def test_groups_keep_a_persons_rows_from_vouching_for_each_other(rng):
    person = np.repeat(np.arange(120), 10)
    X = rng.normal(size=(120, 8))[person] + 1e-3 * rng.normal(size=(1200, 8))
    y, later = rng.integers(2, size=120)[person], rng.normal(size=(2000, 8))
    spreads = [
        sx.AdditiveClassifier().fit(X, y, groups=groups).decision_function(later).std()
        for groups in (person, None)
    ]
    assert spreads[0] < 1 < 3 < spreads[1]


@pytest.mark.parametrize("k", [2, 4])
def test_contributions_add_up_to_the_scores(k):
    X, y = loans(1500)
    y = y + 2 * (X.age > 60) * (k == 4)
    model = sx.AdditiveClassifier(pairs=1).fit(X, y)
    parts, scores = model.contributions(X), model.decision_function(X)
    assert list(parts) == list(model.effects_)
    if k == 2:
        assert_allclose(parts.sum(axis=1) + model.intercept_, scores, atol=1e-12)
    else:
        own = model.intercept_[model.predict(X)]
        assert_allclose(parts.sum(axis=1) + own, scores.max(axis=1), atol=1e-12)
        third = model.contributions(X, label=2).sum(axis=1) + model.intercept_[2]
        assert_allclose(third, scores[:, 2], atol=1e-12)


@pytest.mark.parametrize(
    "options",
    [{}, {"steps": True}, {"pairs": [("age", "income"), ("age", "home"), ("noise", "income")]}],
)
def test_a_monotone_column_is_monotone_everywhere(options):
    X, y = loans()
    model = sx.AdditiveClassifier(monotone={"age": 1, "income": -1}, **options).fit(X, y)
    for column, sign in model.monotone.items():
        grid = np.linspace(0, 1.1 * X[column].max(), 150)
        rows = X.loc[X.index[:40].repeat(150)].assign(**{column: np.tile(grid, 40)})
        rises = sign * np.diff(model.decision_function(rows).reshape(40, -1))
        assert rises.min() > -1e-12
        assert rises.sum(axis=1).min() > 0.5
    assert sx.verify(model, X, y, exact=True).ok


def test_steps_are_few_flat_and_nearly_as_good():
    (X, y), (later, truth) = loans(5000), loans(5000, 1)
    card, curves = (sx.AdditiveClassifier(steps=steps).fit(X, y) for steps in (True, False))
    parts = card.contributions(later.dropna())
    assert list(parts) == list(X)
    assert 3 <= parts.age.nunique() <= 8
    assert parts.nunique().max() <= 8
    areas = [roc_auc_score(truth, model.decision_function(later)) for model in (card, curves)]
    assert areas[0] > areas[1] - 0.015


def test_frames_of_either_kind_and_any_order_agree():
    X, y = loans(800)
    X["opened"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(np.arange(800) % 97 + 40 * y, "D")
    ours, theirs = (sx.AdditiveClassifier().fit(rows, y) for rows in (X, pl.from_pandas(X)))
    assert_array_equal(ours.decision_function(X[X.columns[::-1]]), theirs.decision_function(X))
    assert ours.effects_["opened"].bin[0] == "2020-01-01"


def test_the_scale_of_the_weights_changes_nothing(rng):
    X, y = loans(1000)
    weights = rng.uniform(0.5, 2, 1000)
    small, large = (sx.AdditiveClassifier().fit(X, y, weights * s) for s in (1e-4, 1e4))
    assert_allclose(small.predict_proba(X), large.predict_proba(X), atol=1e-5)


def test_a_sample_chooses_and_all_rows_are_fitted(monkeypatch):
    monkeypatch.setattr(sample, "MOST_ROWS", 1000)
    monkeypatch.setattr(sample, "LEAST_ROWS", 1000)
    X, y = loans(6000)
    y[:2] = 2  # A class that a plain sample would miss.
    model = sx.AdditiveClassifier().fit(X, y)
    assert model.effects_["age"].rows.sum() == 6000
    assert sx.verify(model, X, y).ok


@pytest.mark.parametrize("n", [2, 3, 7])
@pytest.mark.parametrize("options", [{}, {"steps": True}, {"pairs": 1}])
def test_a_few_rows_and_useless_columns_still_fit(n, options):
    X = pd.DataFrame({"x": np.arange(n) ** 2, "z": -np.arange(n), "same": 4, "none": np.nan})
    X, y = X.assign(text=list("abcdefg")[:n]), np.arange(n) >= n // 2
    model = sx.AdditiveClassifier(**options).fit(X, y)
    assert sx.verify(model, X, y, exact=True).ok


@pytest.mark.parametrize(
    ("options", "k", "message"),
    [
        ({"monotone": {"home": 1}}, 2, "'home' holds levels"),
        ({"monotone": {"agee": 1}}, 2, "names 'agee'"),
        ({"monotone": {"age": 2}}, 2, "1 or -1"),
        ({"monotone": {"age": 1}}, 3, "needs two classes"),
        ({"pairs": [("age", "age")]}, 2, "'age' twice"),
        ({"pairs": ["age", "home"]}, 2, "list of pairs"),
        ({"pairs": -1}, 2, "whole number"),
        ({"pairs": 1, "steps": True}, 2, "no pairs"),
        ({"C": np.inf}, 2, "C, unless"),
    ],
)
def test_bad_parameters_are_named(options, k, message):
    with pytest.raises(ValueError, match=message):
        sx.AdditiveClassifier(**options).fit(loans(60)[0], np.arange(60) % k)


def test_adult_is_as_good_as_boosting():
    frame = pd.read_csv(public("tables/adult_train.csv.gz"), header=None, skipinitialspace=True)
    y, is_test = frame.pop(14), np.arange(len(frame)) % 3 == 0
    model = sx.AdditiveClassifier().fit(frame[~is_test], y[~is_test])
    assert log_loss(y[is_test], model.predict_proba(frame[is_test])) < 0.29
