"""The compiled solvers: against the block solvers, and at their limits."""

import os
import signal
import time
import warnings

import numpy as np
import pytest
from scipy import sparse
from sklearn.datasets import make_classification
from support import assert_close, blobs
from threadpoolctl import threadpool_info, threadpool_limits

import separatrix as sx
from separatrix.data.threads import ALONE
from separatrix.families.logistic import routes as softmax_routes
from separatrix.families.svm import routes as svm_routes
from separatrix.native import (
    builds,
    dense_products,
    kernel_rows,
    linalg,
    predict,
    smo,
    sparse_kernel,
    sparse_products,
)
from separatrix.native.columns import take_columns
from separatrix.native.design import SparseDesign
from separatrix.native.losses import CrossEntropy, softmax_residuals
from separatrix.native.newton import Newton
from separatrix.native.rows import Rows
from separatrix.native.svmlight import tokenize
from separatrix.native.wide_design import WideDesign
from separatrix.problems.dual import Dual
from separatrix.solvers.monitor import Monitor

MAKERS = {
    "ridge": sx.LogisticRegression,
    "origin": lambda: sx.LogisticRegression(fit_intercept=False),
    "lasso": lambda: sx.LogisticRegression(0.3, 1.0),
    "net": lambda: sx.LogisticRegression(0.3, 0.5, fit_intercept=False),
    "softmax": sx.SoftmaxRegression,
    "squared hinge": sx.LinearSVC,
    "linear": lambda: sx.SVC(0.1, "linear"),
    "rbf": sx.SVC,
    "small cache": lambda: sx.SVC(cache_size=0.01),
    "poly": lambda: sx.SVC(kernel="poly", coef0=1),
}
SHAPES = [(41, 3, 2, 1), (203, 30, 4, 1), (37, 210, 3, 1), (1100, 50, 2, 1), (300, 70, 2, 0.1)]
SHAPES += [(503, 131, 2, 1)]


def test_the_build_that_was_asked_for_is_in_use():
    wanted = os.environ.get("SEPARATRIX_VECTORS", builds()[-1])
    assert os.path.basename(os.path.dirname(predict.__file__)) == f"_{wanted}"


@pytest.mark.parametrize(("n", "d", "k", "density"), SHAPES)
@pytest.mark.parametrize("name", MAKERS)
def test_one_call_reaches_the_block_solvers_optimum(
    name, n, d, k, density, rng, monkeypatch, capsys
):
    X, y = blobs(n, d, k, spread=3)
    X = X if density == 1 else sparse.csr_array(X * (rng.random(X.shape) < density))
    weights = rng.choice([0, 1, 1, 2.5], n)
    model = MAKERS[name]().set_params(verbose=1).fit(X, y, weights)
    taken = [line for line in capsys.readouterr().err.splitlines() if "route" in line]
    assert taken
    assert all("one compiled call" in line or "all columns" in line for line in taken)
    assert sx.verify(model, X, y, weights).ok
    for routes, choice in (
        (softmax_routes, "is_compiled"),
        (softmax_routes, "takes_all_columns"),
        (svm_routes, "pairs_are_compiled"),
        (svm_routes, "rest_is_compiled"),
    ):
        monkeypatch.setattr(routes, choice, lambda *_: False)
    other = MAKERS[name]().fit(X, y, weights)
    # With an even number of classes, the lasso's scores may share a shift.
    output = "predict_proba" if name == "lasso" else "decision_function"
    assert_close(getattr(model, output)(X), getattr(other, output)(X), 1e-3)


@pytest.mark.parametrize("maker", [sx.SVC, sx.NuSVC])
def test_a_pair_that_outgrows_its_cache_goes_to_working_sets(maker, capsys):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1600, 20))
    y = X[:, 0] + rng.normal(size=1600) > 0
    roomy = maker(verbose=1).fit(X, y)
    assert "working sets" not in capsys.readouterr().err
    cramped = maker(cache_size=10, verbose=1).fit(X, y)
    assert "working sets" in capsys.readouterr().err
    assert_close(cramped.decision_function(X), roomy.decision_function(X), 1e-2)


def awkward(kind, X, rng):
    """Rows that 16 bits hold badly."""
    if kind == "wild entries":
        X[rng.integers(len(X), size=5), rng.integers(X.shape[1], size=5)] = 999_999
    if kind == "nearly equal columns":
        X[:, 1::2] = 1e3 * (X[:, :-1:2] + 1e-5 * X[:, 1::2])
    if kind == "scales and offsets":
        X = (X + 10 * rng.normal(size=X.shape[1])) * 10 ** rng.uniform(-40, 3, X.shape[1])
    if kind == "zeros":
        X[::7], X[:, ::5] = 0, 0
    return X


@pytest.mark.parametrize("name", ["ridge", "origin", "squared hinge"])
@pytest.mark.parametrize("shape", [(401, 777), (4003, 131)])
@pytest.mark.parametrize(
    "kind", ["plain", "wild entries", "nearly equal columns", "scales and offsets", "zeros"]
)
def test_rounded_rows_lead_to_the_optimum_of_the_given_ones(kind, shape, name, rng):
    X, y = blobs(*shape, 2, spread=8)
    X, weights = awkward(kind, X, rng), rng.choice([1e-3, 1, 50], len(y))
    model = MAKERS[name]().fit(X, y, weights)
    assert model.certificate_.status == "optimal"
    assert sx.verify(model, X, y, weights).ok


def test_a_stiff_margin_on_few_rows_takes_few_steps():
    X, y = make_classification(500, 500, n_informative=160, n_redundant=0, random_state=0)
    assert sx.LinearSVC().fit(X, y).n_iter_ <= 35


@pytest.mark.parametrize("make", [sx.SVC, sx.LinearSVC])
def test_planes_side_by_side_change_no_digit(make):
    X, y = blobs(900, 30, 6, spread=4)
    with threadpool_limits(1):
        alone = make().fit(X, y)
    with threadpool_limits(2):
        np.testing.assert_array_equal(make().fit(X, y).intercept_, alone.intercept_)


def test_folds_side_by_side_change_no_score():
    X, y = blobs(900, 30, 6, spread=4)
    with threadpool_limits(1):
        alone = sx.LogisticRegressionCV(4).fit(X, y)
    with threadpool_limits(2):
        np.testing.assert_equal(sx.LogisticRegressionCV(4).fit(X, y).scores_, alone.scores_)


@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("k", [2, 5])
@pytest.mark.parametrize("kernel", ["rbf", "poly", "sigmoid"])
def test_one_row_scores_as_it_does_among_many(kernel, k, store, rng):
    X, y = blobs(400, 9, k, spread=3)
    X *= rng.random(X.shape) < 0.6
    model = sx.SVC(kernel=kernel, decision_function_shape="ovo").fit(store(X), y)
    many = model.decision_function(store(np.tile(X, (30, 1))))
    for given in (np.asarray, sparse.csr_array):
        assert_close(model.decision_function(given(X[:3])), many[:3], 1e-11)


@pytest.mark.parametrize("name", ["ridge", "lasso", "softmax", "squared hinge", "linear", "rbf"])
def test_empty_columns_change_nothing(name):
    X, y = blobs(60, 4, 3)
    wide = sparse.lil_array((60, 5000))
    wide[:, [3, 70, 71, 4998]] = X
    model, expected = MAKERS[name]().fit(wide.tocsr(), y), MAKERS[name]().fit(wide.toarray(), y)
    assert_close(model.decision_function(wide), expected.decision_function(wide), 1e-4)
    assert sx.verify(model, wide, y).ok


@pytest.mark.parametrize(
    "make", [sx.SVC, lambda: sx.SVC(np.inf), lambda: sx.SVC(kernel="linear"), sx.LinearSVC]
)
def test_no_plane_is_worked_on_once_time_is_up(make):
    X, y = blobs(400, 5, 200)
    with pytest.warns(UserWarning, match="time limit"):
        model = make().set_params(max_time=0).fit(X, y)
    assert np.max(model.n_iter_) == 1
    assert model.predict(X).shape == y.shape


def test_separability_gives_up_when_time_is_up():
    X, y = blobs()
    with pytest.raises(TimeoutError, match="time limit"):
        sx.separability(X, y, max_time=0)
    assert sx.separability(X, y, max_time=100).kind == sx.separability(X, y).kind


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="there is no timer signal here")
@pytest.mark.parametrize(
    "make", [sx.SVC, sx.LogisticRegression, sx.LinearSVC, lambda: sx.LogisticRegressionCV(3)]
)
def test_ctrl_c_arrives_as_itself_and_leaves_all_in_order(make, rng):
    X, y = blobs(2000, 40, 8, spread=5)
    expected, pools, start = make().fit(X, y), threadpool_info(), time.perf_counter()
    make().fit(X, y)
    length = time.perf_counter() - start
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        for share in rng.random(10):
            with pytest.raises(KeyboardInterrupt), warnings.catch_warnings(action="ignore"):
                signal.setitimer(signal.ITIMER_REAL, 1e-3 + share * length, 0.5)
                while True:
                    make().fit(X, y)
            signal.setitimer(signal.ITIMER_REAL, 0)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
    assert_close(make().fit(X, y).intercept_, expected.intercept_, 1e-9)
    assert threadpool_info() == pools


@pytest.mark.parametrize("store", [sparse.csr_array, sparse.csc_matrix])
@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.int64])
@pytest.mark.parametrize(
    ("part", "value"), [("indices", 10**6), ("indices", -1), ("indptr", 10**6), ("indptr", -5)]
)
def test_a_damaged_sparse_matrix_is_refused(store, dtype, part, value):
    X, y = blobs()
    model, damaged = sx.SVC().fit(X, y), store((5 * X).astype(dtype))
    getattr(damaged, part)[2] = value
    for call in (
        model.predict,
        lambda rows: model.fit(rows, y),
        lambda rows: sx.separability(rows, y),
    ):
        with pytest.raises(ValueError, match="damaged"):
            call(damaged)


def ones(*shape, dtype=float):
    return np.ones(shape, dtype)


ROWS = Rows(sparse.csr_array(ones(3, 2)))
DESIGN = SparseDesign(ROWS, True, ALONE)
COUNTING = np.arange(3)


@pytest.mark.parametrize(
    "call",
    [
        lambda: sparse_products.times_vector(ROWS, ones(2), ones(3)),
        lambda: sparse_products.times_vector(ROWS, ones(3, dtype="f"), ones(3, dtype="f")),
        lambda: sparse_products.times_matrix(ROWS, ones(3, 4), ones(5, 3)),
        lambda: sparse_products.upper_gram(ROWS, ones(3), ones(2, 2)),
        lambda: softmax_residuals(
            ones(2, 3), ones(2, 3), 0, COUNTING, ones(3), ones(2, 3), ones(2, 2)
        ),
        lambda: dense_products.add_by_class(ones(3, 2), COUNTING, ones(3), ones(2, 2)),
        lambda: kernel_rows.subtract_rows(ones(2, 4), COUNTING, ones(3), 0, ones(4)),
        lambda: kernel_rows.subtract_rows(ones(3, 4), COUNTING, ones(3), 1, ones(4)),
        lambda: smo.improve(ones(2, 2), Dual.of_svm(ones(3), ones(3)), *ones(2, 3), 0.1, 1),
        lambda: sparse_kernel.inner_products(ROWS, COUNTING + 1, ROWS, COUNTING, ones(3, 3)),
        lambda: sparse_kernel.inner_products(ROWS, COUNTING, ROWS, COUNTING, ones(3, 2)),
        lambda: sparse_kernel.to_gaussian(ones(3, 2), ones(3), ones(3), 1.0),
        lambda: linalg.factorize_packed(ones(3, 3), 0.0, ones(5)),
        lambda: Newton(
            WideDesign(Rows(ones(3, 2)), True, True, ALONE),
            CrossEntropy(COUNTING, ones(3), 3),
            ALONE,
        ),
        lambda: predict.votes(ones(1, 2), COUNTING),
        lambda: take_columns(
            np.ones((2, 2)), COUNTING + 2, *[np.ones(2)] * 2, np.ones((2, 2)), np.ones(2), ALONE
        ),
        lambda: CrossEntropy(COUNTING, ones(3), 2),
        lambda: Newton(DESIGN, CrossEntropy(COUNTING[:2], ones(2)), ALONE),
        lambda: Newton(DESIGN, CrossEntropy(COUNTING, ones(3), 3), ALONE).solve(
            ones(2, 3), ones(3), True, 0.1, True, Monitor()
        ),
        lambda: tokenize(
            np.frombuffer(b"1 1:1", np.uint8),
            9,
            *ones(2, 3, dtype=int),
            ones(3, dtype="i"),
            ones(3),
            ones(9, dtype="B"),
        ),
    ],
)
def test_a_loop_checks_its_arguments(call):
    with pytest.raises(ValueError, match="do not agree"):
        call()


@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("kernel", ["rbf", "poly"])
@pytest.mark.parametrize("offset", [0, 1e5])
def test_working_sets_of_mostly_zeros_reach_the_compiled_optimum(
    offset, kernel, store, rng, monkeypatch
):
    """With the offset, the rows need centring, and so cannot stay sparse."""
    X, y = blobs(2100, 40, 2, spread=3)
    X *= rng.random(X.shape) < 0.15
    X[:, 0] += offset * (kernel == "rbf")
    model = sx.SVC(kernel=kernel, gamma=0.02, degree=2, coef0=1)
    expected = model.fit(X, y).certificate_.primal
    monkeypatch.setattr(svm_routes, "MOST_ROWS_COMPILED", 0)
    assert model.fit(store(X), y).certificate_.primal == pytest.approx(expected, rel=2e-6)
    assert sx.verify(model, store(X), y).ok


def test_the_hinge_on_as_many_columns_as_rows_is_the_linear_svc(capsys):
    X, y = blobs(120, 120, 2, spread=9)
    model = sx.LinearSVC(loss="hinge", verbose=1).fit(X, y)
    assert "SMO" in capsys.readouterr().err
    assert_close(model.coef_, sx.SVC(kernel="linear", solver="newton").fit(X, y).coef_, 1e-6)
    assert sx.verify(model, X, y, exact=True).ok
