"""A served model: what one prediction costs, how large its pickle is, and what it shows."""

import io
import pickle
import re
import tracemalloc
from copy import deepcopy
from functools import cache

import joblib
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import config_context
from sklearn.metrics import accuracy_score
from support import blobs

import separatrix as sx
from separatrix.models.linear import linear_scores

N, D = 120, 30_000
MODELS = {
    "ridge": lambda: sx.LogisticRegression(),
    "lasso": lambda: sx.LogisticRegression(l1_ratio=1),
    "svm": lambda: sx.LinearSVC(),
    "l1 svm": lambda: sx.LinearSVC("l1"),
    "joint svm": lambda: sx.LinearSVC(multi_class="crammer_singer"),
    "softmax": lambda: sx.SoftmaxRegression(),
    "svc": lambda: sx.SVC(kernel="linear"),
}


def documents(k):
    y = np.arange(N) % k
    words = np.column_stack([y, np.random.default_rng(0).integers(k, D, (N, 9))]).astype(np.int32)
    starts = 10 * np.arange(N + 1, dtype=np.int32)
    return sparse.csr_matrix((np.ones(words.size), words.ravel(), starts), (N, D)), y


@cache
def _fitted(name, k):
    return MODELS[name]().fit(*documents(k))


def fitted(name, k=4):
    return deepcopy(_fitted(name, k))


def dumped(model):
    joblib.dump(model, file := io.BytesIO())
    return file.getvalue()


def peak_bytes(call):
    call()
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


@pytest.mark.parametrize("name", MODELS)
def test_one_sparse_row_copies_no_coefficients(name, tmp_path):
    model, row = _fitted(name, 4), documents(4)[0][:1]
    sx.save(model, tmp_path / "model.sx")
    joblib.dump(model, tmp_path / "model")
    copies = [model, sx.load(tmp_path / "model.sx")]
    copies += [joblib.load(tmp_path / "model", mmap_mode=mode) for mode in (None, "r")]
    if hasattr(model, "sparsify"):
        copies += [fitted(name).sparsify(), narrow := fitted(name)]
        narrow.coef_ = narrow.coef_.astype(np.float32)
    for copy in copies:
        assert peak_bytes(lambda copy=copy: copy.predict(row)) < D
        assert_allclose(copy.decision_function(row), model.decision_function(row), atol=1e-6)


@pytest.mark.parametrize("n", [1, 3, 600])
@pytest.mark.parametrize("k", [5, 11])
@pytest.mark.parametrize("dense_rows", [False, True])
@pytest.mark.parametrize(
    "store",
    [np.array, np.asfortranarray, np.float32, sparse.csr_array, sparse.csc_matrix],
)
def test_every_storage_gives_the_dense_product(n, k, dense_rows, store, rng):
    coef = np.round(4 * rng.normal(size=(k, 300))) * (rng.random((k, 300)) < 0.5)
    coef[2] = 0
    rows = rng.normal(size=(n, 300)) * (rng.random((n, 300)) < 0.03)
    scores = linear_scores(rows if dense_rows else sparse.csr_array(rows), store(coef))
    assert (scores.dtype, scores.flags.c_contiguous) == (np.float64, True)
    assert_allclose(scores, rows @ coef.T, atol=1e-12)


@pytest.mark.parametrize("k", [2, 4])
@pytest.mark.parametrize("name", MODELS)
def test_a_pickle_is_about_as_large_as_its_coefficients(name, k):
    model = _fitted(name, k)
    size = 8 * np.prod(model.coef_.shape)
    for raw in (pickle.dumps(model), dumped(model)):
        assert len(raw) < 1.1 * size
        assert sx.verify(joblib.load(io.BytesIO(raw)), *documents(k)).ok


@pytest.mark.parametrize("k", [2, 4])
@pytest.mark.parametrize("name", ["lasso", "l1 svm"])
def test_a_sparsified_model_is_small_and_still_whole(name, k, tmp_path):
    (X, y), model = documents(k), fitted(name, k).sparsify()
    raw = dumped(model)
    assert len(raw) < 6_000
    assert peak_bytes(lambda: pickle.loads(pickle.dumps(model))) < 4 * D
    sx.save(model, tmp_path / "model.sx")
    for copy in (model, joblib.load(io.BytesIO(raw)), sx.load(tmp_path / "model.sx")):
        assert_allclose(copy.predict(X), _fitted(name, k).predict(X))
        assert sx.verify(copy, X, y).ok
        assert not sx.verify(copy, X, np.roll(y, 1)).ok
    assert len(dumped(model.densify())) < 1.1 * model.coef_.nbytes
    assert_array_equal(model.coef_, _fitted(name, k).coef_)


def test_many_targets_are_served_as_cheaply():
    X, y = documents(9)
    model = sx.MultiLabelLogisticRegression().fit(X, Y := np.eye(9)[y])
    copy = joblib.load(io.BytesIO(raw := dumped(model)))
    assert len(raw) < 1.1 * model.coef_.nbytes
    assert peak_bytes(lambda: copy.predict_proba(X[:1])) < D
    assert sx.verify(copy, X, Y).ok


@pytest.mark.parametrize("is_sparse", [False, True])
def test_a_pickle_keeps_changed_coefficients_apart_from_the_proof(is_sparse):
    X, y = blobs(90, 3, 3, 2.0)
    model = sx.LogisticRegression().fit(X, y)
    (model.sparsify().coef_.data if is_sparse else model.coef_)[0] += 0.5
    copy = pickle.loads(pickle.dumps(model))
    assert_array_equal(copy.decision_function(X), model.decision_function(X))
    assert sx.verify(copy, X, y) == sx.verify(model, X, y)
    assert not sx.verify(copy, X, y).ok


def test_a_class_without_weight_survives_sparsify_and_a_pickle():
    X, y = blobs(90, 3, 3, 2.0)
    model = sx.LogisticRegression(class_weight={0: 0, 1: 1, 2: 1}).fit(X, y)
    expected, copy = model.predict_proba(X), pickle.loads(pickle.dumps(model.sparsify()))
    assert_allclose(copy.predict_proba(X), expected)
    assert sx.verify(copy, X, y).ok


def test_verbose_shows_each_step_and_its_time(capsys):
    model = sx.LogisticRegression(verbose=1).fit(*blobs())
    lines = re.findall(r"step (\d+), ([\d.]+) s, relative gap (\S+)", capsys.readouterr().err)
    steps, seconds, gaps = np.array(lines, dtype=float).T
    assert steps.tolist() == list(range(model.n_iter_[0] + 1))
    assert_allclose(seconds, model.certificate_.history[:, 0], atol=1e-3)
    assert_allclose(gaps, model.certificate_.history[:, 1], rtol=1e-2)


def test_a_notebook_shows_the_status():
    model = sx.LogisticRegression(max_time=0)
    assert "Status" not in model._repr_html_()
    with pytest.warns(UserWarning, match="time limit"):
        model.fit(*blobs())
    for page in (model._repr_html_(), *model._repr_mimebundle_().values()):
        assert "Status: time limit (relative gap" in page
    with config_context(display="text"):
        assert not hasattr(model, "_repr_html_")
        assert list(model._repr_mimebundle_()) == ["text/plain"]


def test_verbose_counts_pairs_as_fits_and_follows_a_search(capsys):
    sx.SVC(verbose=True).fit(*blobs())
    lines = capsys.readouterr().err.splitlines()
    assert [line.split()[1:3] for line in lines[1:]] == [["fit", f"{n},"] for n in range(3)]
    sx.AdditiveClassifier(verbose=1).fit(*blobs())
    assert "stage 1, C = " in capsys.readouterr().err


def test_rows_scored_on_several_threads_keep_their_order_and_their_first_fault(monkeypatch):
    X, y = blobs(150_000, 2, 3)
    model = sx.LogisticRegression().fit(X[:90], y[:90])
    expected = model.predict_proba(X)
    monkeypatch.setattr("separatrix.models.predictor.LEAST_ENTRIES_TO_SHARE", 1)
    np.testing.assert_array_equal(model.predict_proba(X), expected)
    X[[49_999, 50_000, 140_000], 1] = np.nan
    with pytest.raises(ValueError, match="row 49999"):
        model.predict(X)


@pytest.mark.parametrize("names", [[0, 1, 2], ["a", "b", "long"], [0.0, 1.0, 2.0]])
def test_the_score_is_scikit_learns_accuracy(names):
    X, y = blobs(90, 2, 3, spread=2)
    model = sx.LogisticRegression().fit(X, y := np.array(names)[y])
    assert model.score(X, y) == accuracy_score(y, model.predict(X)) < 1
    for other in (y[:-1], np.arange(90) / 7):
        with pytest.raises(ValueError, match=r"inconsistent|mix of"):
            model.score(X, other)
