"""The lasso at size, and cross-validated paths."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import KFold, PredefinedSplit, cross_val_score
from support import assert_close, blobs

import separatrix as sx
from separatrix.selection import cross_validation

Cs = [0.001, 0.01, 0.1, 1, 100]


@pytest.mark.parametrize(("k", "ratio"), [(2, 1.0), (6, 1.0), (6, 0.5)])
def test_lasso_on_word_counts(k, ratio, rng):
    y = np.arange(2000) % k
    rates = rng.gamma(0.3, size=(k, 3000)) * 3 / np.arange(1, 3001) ** 0.8
    lengths = rng.lognormal(0, 1.3, size=(2000, 1))  # A few very long documents.
    X = sparse.csr_array(rng.poisson(lengths * (0.2 * rates[y] + rates.mean(axis=0))))
    model = sx.LogisticRegression(l1_ratio=ratio).fit(X, y)
    assert model.certificate_.status == "optimal"
    assert np.count_nonzero(model.coef_) < model.coef_.size / 2
    assert sx.verify(model, X, y).ok


@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(("k", "fit_intercept"), [(2, True), (4, True), (4, False)])
def test_lasso_on_correlated_dense_columns(store, k, fit_intercept, rng):
    X, y = blobs(4000, 40, k, spread=3)
    X, weights = store(X.cumsum(axis=1) + 3), rng.choice([0, 1, 2.5], len(y))
    model = sx.LogisticRegression(0.02, 1.0, fit_intercept=fit_intercept).fit(X, y, weights)
    assert model.certificate_.status == "optimal"
    assert (model.coef_ == 0).any()
    assert sx.verify(model, X, y, weights).ok


@pytest.mark.parametrize("cv", [4, KFold(3), PredefinedSplit(np.arange(150) % 2)])
@pytest.mark.parametrize("scoring", ["neg_log_loss", "accuracy"])
def test_path_scores_equal_separate_fits(cv, scoring):
    X, y = blobs(150, 20, spread=4)
    model = sx.LogisticRegressionCV(Cs, cv, scoring=scoring).fit(X, y)
    separate = np.array(
        [cross_val_score(sx.LogisticRegression(C), X, y, cv=cv, scoring=scoring) for C in Cs]
    )
    assert_close(model.scores_, separate.T, 1e-8)
    assert Cs[separate.mean(axis=1).argmax()] == model.C_
    assert model.path_gap_ <= 1e-6
    assert sx.verify(model, X, y).ok


def test_one_standard_error_rule_takes_more_penalty():
    X, y = blobs(150, 20, spread=2)
    best, simple = (
        sx.LogisticRegressionCV(30, one_standard_error=rule).fit(X, y) for rule in (False, True)
    )
    assert simple.C_ < best.C_


def test_a_class_that_one_fold_lacks():
    X, y = blobs(60, k=2)
    y[0] = 2
    model = sx.LogisticRegressionCV(Cs, KFold(3), l1_ratios=[0, 1]).fit(X, y)
    assert model.coefs_paths_.shape == (3, 2, len(Cs), 3, 5)
    assert np.isfinite(model.scores_).all()


def test_a_search_that_runs_out_of_time_chooses_a_solved_point_and_refits(monkeypatch):
    solved = cross_validation.fit_path

    def slow_after_two(specs, data, monitor):
        yield from solved(specs[:2], data, monitor)
        monitor.started -= monitor.max_time
        yield from solved(specs[2:], data, monitor)

    monkeypatch.setattr(cross_validation, "fit_path", slow_after_two)
    with pytest.warns(ConvergenceWarning, match="time limit"):
        model = sx.LogisticRegressionCV([1e-4, 1e-3, 1, 10], max_time=1e3).fit(*blobs(k=3))
    assert (model.C_, model.certificate_.status) == (1e-3, "optimal")


def test_points_that_time_cut_short_are_never_chosen():
    scores, is_solved = np.array([[1.0, 2, 9], [1, 2, 9]]), np.array([[1, 1, 1], [1, 1, 0]], bool)
    sweep = cross_validation.Sweep(scores, None, is_solved, None, None)
    strengths = np.array([1, 2, 3])
    assert sweep.best(strengths) == 1
    assert replace(sweep, is_solved=is_solved & False).best(-strengths) == 0
