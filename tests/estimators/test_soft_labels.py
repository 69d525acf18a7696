"""A row with soft labels is a copy in each class, weighted by its share. Every route must agree."""

import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from scipy.special import softmax
from sklearn.base import clone
from sklearn.metrics import get_scorer
from sklearn.model_selection import KFold
from support import assert_close, blobs

import separatrix as sx
from separatrix.check.arithmetic import Refuted
from separatrix.check.claims import check
from separatrix.families.logistic import routes
from separatrix.fit.evidence import parameters_of

PENALTIES = {
    "ridge": {"C": 0.7},
    "no intercept": {"fit_intercept": False},
    "none": {"C": np.inf},
    "lasso": {"C": 0.3, "l1_ratio": 1},
    "elastic net": {"C": 0.3, "l1_ratio": 0.5, "standardize": True},
    "groups": {"C": 0.3, "l1_ratio": 1, "feature_groups": [0, 0, 1, 1, 2]},
    "free column": {"l1_ratio": 1, "penalty_factors": [0, 1, 1, 2, 1]},
    "bounds": {"bounds": (-0.1, 0.2)},
    "balanced": {"class_weight": "balanced"},
    "class weights": {"l1_ratio": 1, "class_weight": {0: 3.0, 1: 0.5}},
}


def taught(n=80, d=5, k=3, seed=0):
    """A teacher's probabilities, with the small ones set to zero and a tenth of the rows hard."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, d))
    Y = softmax(X @ rng.normal(size=(d, k)) * 2 / np.sqrt(d) + rng.normal(size=(n, k)), axis=1)
    Y[(Y < 0.05) | ((np.arange(n) % 10 == 0)[:, None] & (Y.max(axis=1, keepdims=True) > Y))] = 0
    return X, Y / Y.sum(axis=1, keepdims=True)


def copied(X, Y, weights=None):
    rows, y = np.nonzero(Y)
    return X[rows], y, Y[rows, y] * (1 if weights is None else weights[rows])


def assert_same_optimum(model, expected, rtol=2e-3):
    """Under the lasso, an even number of classes may leave their common shift open."""
    own, other = model.certificate_, expected.certificate_
    assert own.status == other.status == "optimal"
    assert max(own.dual, other.dual) <= min(own.primal, other.primal) * (1 + 1e-12)
    assert_close(
        *(each.coef_ - each.coef_[:1] * (len(each.coef_) > 1) for each in (model, expected)), rtol
    )


@pytest.mark.parametrize("name", PENALTIES)
@pytest.mark.parametrize("k", [2, 4])
@pytest.mark.parametrize("form", [np.asarray, csr_array])
def test_soft_labels_are_weighted_copies(name, k, form):
    (X, Y), weights = taught(k=k), np.arange(80) % 4 / 2
    model = sx.LogisticRegression(**PENALTIES[name]).fit(form(X), Y, weights)
    assert_same_optimum(model, clone(model).fit(*copied(X, Y, weights)), 1e-4)
    assert model.classes_.tolist() == list(range(k))
    assert sx.verify(model, form(X), Y, weights, exact=True).ok
    assert sx.verify(model, *copied(X, Y, weights)).ok
    assert not sx.verify(model, X, Y.argmax(axis=1), weights).ok
    assert not sx.verify(model, X, 0.95 * Y + 0.05 / k, weights).ok


@pytest.mark.parametrize("k", [2, 6])
@pytest.mark.parametrize(
    ("route", "n", "d", "params"),
    [
        ("blocks of rows", 6000, 100, {}),
        ("on the dual", 900, 800, {"C": 2e-4}),
        ("likely columns", 700, 900, {"C": 0.1, "l1_ratio": 1}),
    ],
)
def test_the_routes_of_large_problems(route, n, d, params, k, monkeypatch, capsys):
    monkeypatch.setattr(routes, "MOST_DENSE_WORK_COMPILED", 0)
    monkeypatch.setattr(routes, "MOST_LASSO_WORK_COMPILED", 0)
    monkeypatch.setattr(routes, "MOST_WORK_FOR_FULL_HESSIAN", 0)
    X, Y = taught(n, d, k)
    model = sx.LogisticRegression(**params, verbose=1).fit(X, Y)
    (taken,) = [line for line in capsys.readouterr().err.splitlines() if "route" in line]
    assert route in taken
    assert model.certificate_.status == "optimal"
    assert sx.verify(model, *copied(X, Y)).ok


@pytest.mark.parametrize("k", [2, 3])
def test_a_student_recovers_a_linear_teacher(k, rng):
    X, W = rng.normal(size=(30, 4)), rng.normal(size=(4, k))
    Y = softmax(X @ W + np.arange(k), axis=1)
    assert_allclose(sx.LogisticRegression(np.inf).fit(X, Y).predict_proba(X), Y, 1e-8)


def test_shares_too_small_for_newtons_bound_are_proved_by_their_entropy(rng):
    X, Y = rng.normal(size=(6, 20)), softmax(rng.normal(size=(6, 3)) * [1, 1, 60], axis=1)
    Y[Y[:, 2] > 0.5] = 0.5, 0.5, 1e-60
    model = sx.LogisticRegression(np.inf).fit(X, Y)
    assert model.certificate_.dual == pytest.approx(-(Y * np.log(Y)).sum(), 1e-12)
    assert sx.verify(model, X, Y, exact=True).ok
    model.intercept_[0] += 0.05
    assert not sx.verify(model, X, Y, exact=True).ok


def test_smoothing_gives_separable_classes_a_finite_optimum():
    X, y = blobs(60, 3, 3, 0.05)
    Y = 0.9 * np.eye(3)[y] + 0.1 / 3
    model = sx.LogisticRegression(np.inf).fit(X, Y)
    assert sx.verify(model, X, Y, exact=True).ok
    with pytest.raises(ValueError, match="hard labels"):
        model.summary()


def test_shares_of_zero_can_still_be_separated():
    X, y = blobs(60, 3, 3, 0.05)
    Y = np.array([[0.7, 0.3, 0], [0.2, 0.8, 0], [0, 0, 1]])[y]
    with pytest.raises(sx.SeparationError, match=r"quasi-complete.*share for every") as caught:
        sx.LogisticRegression(np.inf).fit(X, Y)
    assert sx.verify(caught.value.separability, X, Y).ok
    assert not sx.verify(caught.value.separability, X, 0.97 * Y + 0.01).ok


def test_a_wide_unpenalised_fit_with_zero_shares_is_refused_at_once():
    with pytest.raises(ValueError, match="more columns than rows"):
        sx.LogisticRegression(np.inf).fit(*taught(200, 1500))


def test_one_hot_rows_are_hard_labels():
    X, y = blobs(spread=3)
    model = sx.LogisticRegression(np.inf).fit(X, np.eye(3, dtype=bool)[y])
    assert_array_equal(model.coef_, clone(model).fit(X, y).coef_)
    assert "x0" in str(model.summary())


def test_a_frames_columns_are_the_classes_in_its_order(tmp_path):
    X, Y = taught()
    frame = pd.DataFrame(Y, columns=["pear", "fig", "apple"])
    model, numbered = sx.LogisticRegression().fit(X, frame), sx.LogisticRegression().fit(X, Y)
    sx.save(model, tmp_path / "model")
    for copy in model, sx.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)):
        assert copy.classes_.tolist() == ["pear", "fig", "apple"]
        assert_array_equal(copy.predict(X), copy.classes_[numbered.predict(X)])
        assert sx.verify(copy, X, frame[["fig", "apple", "pear"]], exact=True).ok
        assert sx.verify(copy, X, Y).ok
        assert "'plum'" in sx.verify(copy, X, frame.rename(columns={"fig": "plum"})).reason
    expected = Y[np.arange(len(Y)), numbered.predict(X)].mean()
    assert model.score(X, frame[["fig", "apple", "pear"]]) == pytest.approx(expected)


@pytest.mark.parametrize("is_one_hot", [False, True])
def test_a_class_without_any_share_is_never_predicted(is_one_hot):
    X, Y = taught()
    Y = np.eye(3)[Y.argmax(axis=1)] if is_one_hot else Y
    padded = np.insert(Y, 1, 0, axis=1)
    model = sx.LogisticRegression().fit(X, padded)
    expected = np.insert(sx.LogisticRegression().fit(X, Y).predict_proba(X), 1, 0, axis=1)
    assert_allclose(model.predict_proba(X), expected, atol=1e-12)
    assert sx.verify(model, X, padded).ok


def test_an_offset_and_a_path(rng):
    (X, Y), offset = taught(), rng.normal(size=(80, 3))
    path = sx.logistic_path(X, Y, 5, offset=offset)
    rows, y, weights = copied(X, Y)
    expected = sx.LogisticRegression(path.Cs[3], 1)
    assert_same_optimum(
        path.model(3), expected.fit(rows, y, weights, offset=offset[Y.nonzero()[0]])
    )
    assert sx.verify(path.model(3), X, Y, offset=offset, exact=True).ok


@pytest.mark.parametrize("form", [np.float16, np.float32, csr_array, np.ndarray.tolist])
def test_other_forms_of_the_table(form):
    X, Y = taught()
    model = sx.LogisticRegression().fit(X, form(Y))
    assert_close(model.coef_, sx.LogisticRegression().fit(X, Y).coef_, 1e-3)
    assert sx.verify(model, X, form(Y), exact=True).ok


@pytest.mark.parametrize("scoring", ["neg_log_loss", "accuracy", "neg_brier_score"])
@pytest.mark.parametrize("names", ["cab", "ba"])
def test_a_search_scores_held_out_rows_as_their_copies(scoring, names):
    X, Y = taught(k=len(names))
    classes, class_weight = np.array(list(names)), {"a": 2.0}
    if scoring == "neg_brier_score" and len(names) == 2:
        scoring = "roc_auc"
    options = {"scoring": scoring, "l1_ratios": [0, 1], "class_weight": class_weight}
    frame = pd.DataFrame(Y, columns=classes)
    search = sx.LogisticRegressionCV([0.3, 3], KFold(2), **options).fit(X, frame)
    for fold, (train, test) in enumerate(KFold(2).split(X)):
        for ratio in (0, 1):
            rows, y, weights = copied(X[train], Y[train])
            model = sx.LogisticRegression(3, ratio, class_weight=class_weight)
            model.fit(rows, classes[y], weights)
            rows, y, weights = copied(X[test], Y[test])
            expected = get_scorer(scoring)(model, rows, classes[y], sample_weight=weights)
            assert search.scores_[fold, ratio, 1] == pytest.approx(expected, 1e-4)
    assert search.classes_.tolist() == list(names)
    assert sx.verify(search, X, frame, exact=True).ok
    assert np.isfinite(search.score(X, frame))


def test_a_search_takes_a_class_that_is_never_the_likeliest():
    X, Y = taught()
    Y = np.column_stack([0.9 * Y, np.full(len(Y), 0.1)])
    search = sx.LogisticRegressionCV(3, 3, scoring="accuracy").fit(X, Y, groups=np.arange(80) // 2)
    assert_allclose(search.predict_proba(X)[:, 3].mean(), 0.1, 1e-4)


@pytest.mark.parametrize("name", ["ridge", "lasso", "none"])
@pytest.mark.parametrize("exact", [False, True])
def test_no_dual_point_proves_more_than_the_optimum(name, exact, rng):
    X, Y = taught(30)
    model = sx.LogisticRegression(**PENALTIES[name]).fit(X, Y)._model()
    for size in (1e-3, 0.1, 3):
        theta = model.theta + size * rng.normal(size=model.theta.shape)
        moved = parameters_of(replace(model, coef=theta[:, :-1], intercept=theta[:, -1]))
        claim, chunks = replace(model.claim, dual_point=theta), [(X, Y, np.ones(30))]
        primal, dual = check(claim, moved, chunks.copy, 1e-9, exact)
        assert dual <= model.certificate.primal < primal


def test_no_other_claim_takes_soft_labels():
    X, Y = taught()
    model = sx.FirthLogisticRegression().fit(X, Y.argmax(axis=1))._model()
    with pytest.raises(Refuted, match="not about soft labels"):
        check(model.claim, parameters_of(model), [(X, Y, np.ones(80))].copy, 1e-6, False)


def test_what_needs_hard_labels_says_so():
    X, Y = taught()
    model = sx.LogisticRegression().fit(X, Y)
    for call in (sx.leave_one_out, sx.enclose, sx.plot.loss_path):
        with pytest.raises(ValueError, match="soft"):
            call(model, X, Y)
    with pytest.raises(ValueError, match="soft labels, use LogisticRegression"):
        sx.separability(X, Y)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ([0.5, 0.49, 0], "row 7 of y sums to 0.99.*divide each row"),
        ([1, 1, 0], "row 7 of y sums to 2.*MultiLabelLogisticRegression"),
        ([1.5, -0.5, 0], "1.5 in row 7, column 0"),
        ([1, np.nan, 0], "NaN in row 7, column 1"),
    ],
)
def test_bad_shares_are_named(row, message):
    X, Y = taught()
    Y[7] = row
    with pytest.raises(ValueError, match=message):
        sx.LogisticRegression().fit(X, Y)


def test_the_order_of_the_columns_does_not_change_the_score_on_hard_labels():
    X, y = blobs(80, 3, 2)
    soft = pd.DataFrame({"yes": 0.1 + 0.8 * y, "no": 0.9 - 0.8 * y})
    search, hard = sx.LogisticRegressionCV(2, scoring="roc_auc"), np.where(y, "yes", "no")
    scores = [search.fit(X, soft[order]).score(X, hard) for order in (["yes", "no"], ["no", "yes"])]
    assert scores[0] == pytest.approx(scores[1]) and scores[0] > 0.6
