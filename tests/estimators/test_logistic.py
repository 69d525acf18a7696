"""LogisticRegression as a scikit-learn user meets it."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
from scipy import sparse
from sklearn import linear_model
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from support import assert_close, blobs

import separatrix as sx
from separatrix.check.arithmetic import Balls
from separatrix.check.logistic import Problem


@pytest.mark.parametrize("k", [2, 4])
@pytest.mark.parametrize(
    "params", [{}, {"fit_intercept": False}, {"class_weight": "balanced"}, {"C": np.inf}]
)
@pytest.mark.filterwarnings("ignore:The line search")  # The peer's, at rounding level.
def test_agrees_with_scikit_learn(k, params):
    X, y = blobs(203, k=k, spread=2)
    ours = sx.LogisticRegression(**params).fit(X, y)
    theirs = linear_model.LogisticRegression(solver="newton-cg", tol=1e-12, **params).fit(X, y)
    assert ours.coef_.shape == theirs.coef_.shape
    assert_close(ours.coef_, theirs.coef_, 1e-7)
    assert_close(ours.predict_proba(X), theirs.predict_proba(X), 1e-7)


@pytest.mark.parametrize("store", [np.asarray, np.asfortranarray, sparse.csr_array])
@pytest.mark.parametrize(
    ("n", "d", "k"), [(6000, 120, 8), (20000, 150, 2), (300, 4000, 3), (9000, 12, 20)]
)
def test_large_fits_pass_the_checker(store, n, d, k):
    X, y = blobs(n, d, k, spread=np.sqrt(d) / 2)
    X = store(X * (abs(X) > np.sqrt(d) / 2))
    model = sx.LogisticRegression().fit(X, y)
    assert model.certificate_.status == "optimal"
    assert sx.verify(model, X, y).ok


@pytest.mark.parametrize("labels", [["b", "a", "c"], [True, False], [1.0, -1.0, 7.0], [10, 2, 33]])
@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_frames_and_label_types(labels, frame):
    X, y = blobs(k=len(labels), spread=0.1)
    X, y = frame(dict(zip("abcd", X.T, strict=True))), np.array(labels)[y]
    model = sx.LogisticRegression().fit(X, y)
    assert model.feature_names_in_.tolist() == list("abcd")
    assert model.predict(X).tolist() == y.tolist()
    with pytest.raises(ValueError, match="same order"):
        model.predict(X[list("bacd")])


def test_float32_gives_the_same_model():
    X, y = blobs(5000, 90, 5, spread=5)
    X = X.astype(np.float32)
    single, double = (sx.LogisticRegression().fit(rows, y) for rows in (X, X.astype(float)))
    assert_close(single.coef_, double.coef_, 1e-6)
    assert sx.verify(single, X, y).ok


@pytest.mark.parametrize("index_type", [np.int32, np.int64])
def test_untidy_sparse_rows_are_read_and_left_alone(index_type):
    X, y = blobs()
    indices = np.tile([3, 1, 0, 2, 3], len(X)).astype(index_type)
    data = (X[:, [3, 1, 0, 2, 3]] * [0.5, 1, 1, 1, 0.5]).ravel()
    rows = sparse.csr_array((data, indices, 5 * np.arange(len(X) + 1, dtype=index_type)))
    before = rows.data.copy(), rows.indices.copy()
    assert_close(
        sx.LogisticRegression().fit(rows, y).coef_, sx.LogisticRegression().fit(X, y).coef_, 1e-10
    )
    np.testing.assert_array_equal((rows.data, rows.indices), before)


def test_warm_start_needs_fewer_steps():
    X, y = blobs(5000, 90, 5, spread=5)
    model = sx.LogisticRegression(warm_start=True).fit(X, y)
    cold = model.n_iter_[0]
    assert model.set_params(C=1.1).fit(X, y).n_iter_[0] < cold


ITERATIVE = [
    sx.LogisticRegression,
    lambda **limits: sx.LogisticRegression(l1_ratio=1, **limits),
    lambda **limits: sx.SoftmaxRegression(norm="nuclear", **limits),
    lambda **limits: sx.SVC(kernel="linear", **limits),
    sx.SVC,
    sx.LinearSVC,
]


@pytest.mark.parametrize("make", ITERATIVE)
@pytest.mark.parametrize(
    ("limit", "status"), [({"max_time": 0}, "time"), ({"max_iter": 1}, "iteration")]
)
def test_a_limit_returns_a_model_with_true_bounds(make, limit, status):
    X, y = blobs(1500, 60, 2, spread=6)
    with pytest.warns(ConvergenceWarning, match=f"{status} limit with a relative gap"):
        stopped = make(**limit).fit(X, y)
    certificate, best = stopped.certificate_, make().fit(X, y).certificate_
    assert certificate.status == f"{status} limit"
    assert certificate.dual <= best.primal <= certificate.primal
    verdict = sx.verify(stopped, X, y)
    assert not verdict.ok
    assert verdict.relative_gap <= certificate.relative_gap * (1 + 1e-6)


@pytest.mark.parametrize("make", ITERATIVE)
def test_fits_repeat_exactly_even_side_by_side(make):
    X, y = blobs(2500, 40, 3, spread=5)
    alone = make().fit(X, y).decision_function(X)
    with ThreadPoolExecutor(3) as pool:
        models = list(pool.map(lambda _: make().fit(X, y), range(3)))
    for model in models:
        np.testing.assert_array_equal(model.decision_function(X), alone)


def test_pipeline_search_and_pickle():
    X, y = blobs()
    pipeline = make_pipeline(StandardScaler(), sx.LogisticRegression())
    search = GridSearchCV(pipeline, {"logisticregression__C": [1e-6, 1]}, scoring="neg_log_loss")
    fitted = pickle.loads(pickle.dumps(search.fit(X, y).best_estimator_))
    assert fitted[-1].C == 1
    assert sx.verify(fitted[-1], fitted[0].transform(X), y).ok


def with_cell(value):
    X = np.ones((6, 3))
    X[4, 2] = value
    return X


@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(
    ("X", "y", "weights", "message"),
    [
        (with_cell(np.nan), [0, 1] * 3, None, "NaN in row 4, column 2"),
        (with_cell(-np.inf), [0, 1] * 3, None, "infinity in row 4, column 2"),
        (with_cell(1e200), [0, 1] * 3, None, "past the limit"),
        (with_cell(0), [1] * 6, None, "only one class"),
        (with_cell(0), [0, 1] * 3, [1, 1, -1, 1, 1, 1], "Row 2 has the weight -1"),
        (with_cell(0), [0, 1], None, "6 rows"),
        (np.ones((0, 3)), [], None, "0 sample"),
    ],
)
def test_bad_input_is_named(store, X, y, weights, message):
    with pytest.raises(ValueError, match=message):
        sx.LogisticRegression().fit(store(X), y, weights)


def test_inference_agrees_with_statsmodels():
    X, y = blobs(300, spread=2)
    summary = sx.LogisticRegression(C=np.inf).fit(X + 1000, y).summary()
    theirs = sm.MNLogit(y, sm.add_constant(X + 1000, prepend=False)).fit(disp=False)
    for ours, expected in (
        (summary.coef, theirs.params),
        (summary.standard_errors, theirs.bse),
        (summary.p, theirs.pvalues),
    ):
        np.testing.assert_allclose(ours, expected.T, rtol=1e-5)
    np.testing.assert_allclose(summary.confidence_intervals, theirs.conf_int(), rtol=1e-5)
    assert summary.deviance == pytest.approx(-2 * theirs.llf)


def test_aliased_columns_are_named():
    X, y = blobs(300, 2, 2, spread=2)
    frame = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "total": X.sum(axis=1), "flat": 3.0})
    model = sx.LogisticRegression(C=np.inf).fit(frame, y)
    assert model.summary().aliased == ["total", "flat"]
    assert "Aliased" in str(model.summary())
    assert sx.verify(model, frame, y, exact=True).ok


def test_summary_refuses_a_penalised_fit():
    with pytest.raises(ValueError, match="C=inf"):
        sx.LogisticRegression().fit(*blobs()).summary()


@pytest.mark.parametrize("k", [2, 3])
def test_standard_errors_on_nearly_collinear_columns(k, rng):
    labels, start = rng.integers(k, size=1000), 1.7e12 + np.round(3e10 * rng.random(1000))
    took = np.round(200 + 50 * rng.normal(size=1000))
    hard, easy = (
        sx.LogisticRegression(np.inf).fit(np.c_[start, second], labels).summary()
        for second in (start + took, took)
    )
    np.testing.assert_allclose(hard.standard_errors[:, 1:], easy.standard_errors[:, 1:], rtol=1e-4)


def test_standard_errors_of_an_unfinished_fit_are_flagged():
    model = sx.LogisticRegression(np.inf, max_iter=1)
    with pytest.warns(UserWarning, match="iteration limit"):
        model.fit(*blobs())
    with pytest.warns(UserWarning, match="may be wrong"):
        assert "may be wrong" in str(model.summary())


def test_verbose_names_the_route(capsys):
    sx.LogisticRegression(verbose=1).fit(*blobs())
    assert "route: " in capsys.readouterr().err


@pytest.mark.parametrize(("n", "d", "k"), [(2000, 600, 2), (2000, 200, 4)])
def test_rows_of_very_unequal_norm_converge_under_a_weak_penalty(n, d, k):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, d))
    y = (X[:, :30] @ rng.normal(size=(30, k)) + 3 * rng.normal(size=(n, k))).argmax(axis=1)
    X *= 10 ** rng.uniform(-2.5, 2.5, (n, 1))
    model = sx.LogisticRegression(100, max_iter=150).fit(X, y)
    assert model.certificate_.status == "optimal"
    assert sx.verify(model, X, y).ok


def test_an_unfinished_fit_is_checked_without_a_large_hessian(monkeypatch):
    monkeypatch.delattr("separatrix.check.softmax.hessian")
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(3000, 100)), rng.integers(20, size=3000)
    with pytest.warns(ConvergenceWarning, match="iteration limit"):
        assert sx.LogisticRegression(1e4, max_iter=1).fit(X, y).certificate_.relative_gap > 1e-6


def test_an_unfinished_wide_fit_forms_no_hessian_in_balls(monkeypatch):
    def in_floats_only(problem, *given, bound=Problem.newton_bound):
        assert not isinstance(problem.ar, Balls)
        return bound(problem, *given)

    monkeypatch.setattr(Problem, "newton_bound", in_floats_only)
    X, y = blobs(30, 2000, 2)
    with pytest.warns(UserWarning, match="iteration limit"):
        model = sx.LogisticRegression(max_iter=1).fit(X, y)
    assert not sx.verify(model, X, y, exact=True).ok
