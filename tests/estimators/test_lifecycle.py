"""Every estimator through all that may happen to it. A new model is a row in ESTIMATORS."""

import multiprocessing
import os
import pickle
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from sklearn.base import BaseEstimator, clone, is_outlier_detector
from support import blobs
from threadpoolctl import threadpool_limits

import separatrix as sx
from separatrix.estimators import UNEXPORTED, estimator_class
from separatrix.estimators.likelihood import (
    ConditionalLogisticRegression,
    OrderedLogisticRegression,
)

ESTIMATORS = [
    sx.AdditiveClassifier(),
    sx.AdditiveClassifier(pairs=[(0, 1)], class_weight="balanced"),
    sx.AdditiveClassifier(steps=True),
    sx.LogisticRegression(),
    sx.LogisticRegression(l1_ratio=1),
    sx.LogisticRegression(np.inf),
    sx.LogisticRegressionCV(3, 3),
    sx.MultiLabelLogisticRegression(),
    sx.FirthLogisticRegression(),
    OrderedLogisticRegression(order=[1, 2, 0]),
    ConditionalLogisticRegression(),
    sx.SoftmaxRegression(norm="group", growth=1),
    sx.SVC(),
    sx.SVC(kernel="linear", probability=True),
    sx.SVCCV([0.5, 4], [0.1, 1], cv=3),
    sx.NuSVC(nu=0.45),
    sx.OneClassSVM(nu=0.2),
    sx.LinearSVC(),
    sx.LinearSVC(loss="hinge"),
    sx.LinearSVC("l1"),
    sx.LinearSVC(multi_class="crammer_singer"),
    sx.LinearDiscriminantAnalysis(),
]
FORMS = {"array": np.asarray, "frame": lambda X: pd.DataFrame(X).add_prefix("x"), "csr": csr_array}
every_estimator = pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
can_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork")


def task(estimator, y):
    """The labels, and what else the fit takes. Matched sets have two classes."""
    if isinstance(estimator, ConditionalLogisticRegression):
        return y % 2, {"sets": np.arange(len(y)) // 7}
    if isinstance(estimator, sx.MultiLabelLogisticRegression):  # Enough of them to go in batches.
        return (y[:, None] + np.arange(len(y))[:, None] // np.arange(20, 40)) % 2, {}
    return y, {}


def in_a_fork(job):
    ours, theirs = multiprocessing.Pipe()
    child = multiprocessing.get_context("fork").Process(target=lambda: theirs.send(job()))
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        child.start()
    theirs.close()
    try:
        assert ours.poll(120), "The child hangs."
        return ours.recv()
    finally:
        child.kill()
        child.join()


def test_every_public_estimator_has_a_row():
    public = [getattr(sx, name) for name in sx.__all__]
    kinds = {each for each in public if isinstance(each, type) and issubclass(each, BaseEstimator)}
    kinds |= set(map(estimator_class, UNEXPORTED))
    assert kinds == {type(estimator) for estimator in ESTIMATORS}


@every_estimator
@pytest.mark.parametrize("k", [2, 3])
@pytest.mark.parametrize("form", FORMS)
def test_every_copy_scores_alike_and_verifies(estimator, k, form, tmp_path):
    X, y = blobs(90, 3, k, 2.0)
    y, design = task(estimator, y)
    rows, weights = FORMS[form](X), np.arange(90) % 3 + 1.0
    model = clone(estimator).fit(rows, y, weights, **design)
    sx.save(model, tmp_path / "model")
    copies = sx.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))
    for copy in (*copies, clone(model).fit(rows, y, weights, **design)):
        assert (type(copy), copy.get_params()) == (type(estimator), estimator.get_params())
        assert_array_equal(copy.decision_function(rows), model.decision_function(rows))
        assert copy.certificate_.status == model.certificate_.status
        assert sx.verify(copy, rows, y, weights, exact=True, **design).ok
        others = (y, weights[::-1]) if is_outlier_detector(copy) else (np.roll(y, 1, 0), weights)
        assert not sx.verify(copy, rows, *others, **design).ok


@pytest.mark.parametrize("estimator", [e for e in ESTIMATORS if hasattr(e, "max_time")], ids=repr)
def test_a_fit_without_time_says_so_and_still_predicts(estimator):
    X, y = blobs(300, 8, 3, 2.0)
    y, design = task(estimator, y)
    with pytest.warns(UserWarning, match="time limit"):
        model = clone(estimator).set_params(max_time=0).fit(X, y, **design)
    assert model.certificate_.status == "time limit"
    assert np.isfinite(model.decision_function(X)).all()
    assert not sx.verify(model, X, y, **design).ok


@every_estimator
def test_a_number_of_threads_gives_the_same_bits_each_time(estimator):
    X, y = blobs(900, 12, 3, 3.0)
    (y, design), scores = task(estimator, y), []
    for count in (1, 3, 3):
        with threadpool_limits(count):
            scores.append(clone(estimator).fit(X, y, **design).decision_function(X))
    assert_array_equal(scores[1], scores[2])
    assert_allclose(scores[0], scores[1], atol=2e-2)


@can_fork
@every_estimator
def test_a_forked_child_fits_as_its_parent_does(estimator):
    X, y = blobs(900, 12, 3, 3.0)
    (y, design), frame = task(estimator, y), FORMS["frame"](X)

    def job():
        return clone(estimator).fit(frame, y, **design).decision_function(frame)

    expected = job()
    assert_array_equal(in_a_fork(job), expected)


@can_fork
@pytest.mark.parametrize("source", ["pandas", "polars", "rows.csv", "rows.parquet"])
def test_a_forked_child_reads_a_table_after_its_parent_has(source, tmp_path, rng):
    n = 20_000
    frame = pd.DataFrame({"x": rng.normal(size=n), "g": rng.choice(list("abc"), n)})
    frame = frame.assign(flag=frame.x > 1, y=rng.integers(2, size=n))
    frame.to_csv(tmp_path / "rows.csv", index=False)
    frame.to_parquet(tmp_path / "rows.parquet")
    data = {"pandas": frame, "polars": pl.from_pandas(frame)}.get(source, tmp_path / source)
    sx.read_data(tmp_path / "rows.csv")  # This starts polars' threads.

    def job():
        return sx.logit("y ~ x + g + flag", data).predict(data)

    expected = job()
    assert_array_equal(in_a_fork(job), expected)
