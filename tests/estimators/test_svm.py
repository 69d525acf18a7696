import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn import svm
from sklearn.metrics.pairwise import rbf_kernel
from support import assert_close, blobs

import separatrix as sx
from separatrix.solvers.smo import free_set

seeds = st.integers(0, 10**6)
strengths = st.sampled_from([0.1, 10.0, np.inf])
XOR = np.array([[0, 0], [1, 1], [0, 1], [1, 0]]), [0, 0, 1, 1]


def problem(seed, C):
    X, y = blobs(30, 3, 2, 1.0, seed)
    X[:, 0] = (abs(X[:, 0]) + 0.1) * (2 * y - 1) if np.isinf(C) else X[:, 0]
    return X, y, sx.SVC(C, "linear").fit(X, y)


@settings(max_examples=30)
@given(seeds, strengths)
def test_only_support_vectors_matter(seed, C):
    X, y, full = problem(seed, C)
    spare = np.setdiff1d(np.arange(len(y)), full.support_)[:1]
    fewer = sx.SVC(C, "linear").fit(np.delete(X, spare, axis=0), np.delete(y, spare))
    assert_close(fewer.coef_, full.coef_, 1e-9)
    assert_close(fewer.certificate_.primal, full.certificate_.primal, 1e-9)


@settings(max_examples=30)
@given(seeds, strengths, st.sampled_from([1.0, -300.0, 1e4]))
def test_translation_moves_only_the_intercept(seed, C, distance):
    X, y, model = problem(seed, C)
    moved = sx.SVC(C, "linear").fit(X + distance, y)
    assert_close(moved.coef_, model.coef_, 1e-8)
    assert_close(moved.decision_function(X + distance), model.decision_function(X), 1e-7)


@pytest.mark.parametrize("store", [np.asarray, sparse.csr_matrix])
@pytest.mark.parametrize("k", [2, 4])
@pytest.mark.parametrize("kernel", ["linear", "rbf", "poly"])
def test_shapes_and_signs_are_scikit_learns(store, k, kernel):
    X, y = blobs(k=k)
    X, weights = store(X), 1.0 + np.arange(len(y)) % 3
    params = {"kernel": kernel, "gamma": 0.3, "decision_function_shape": "ovo"}
    ours = sx.SVC(**params).fit(X, y, weights)
    theirs = svm.SVC(tol=1e-10, **params).fit(X, y, weights)
    assert ours.support_.tolist() == theirs.support_.tolist()
    assert ours.n_support_.tolist() == theirs.n_support_.tolist()
    assert ours.predict(X).tolist() == theirs.predict(X).tolist()
    # LIBSVM's kernel values are float32.
    assert_close(ours.dual_coef_, sparse.csr_array(theirs.dual_coef_).toarray(), 1e-3)
    assert_close(ours.decision_function(X), theirs.decision_function(X), 1e-4)
    assert sx.verify(ours, X, y, weights, exact=True).ok


def test_precomputed_and_callable_kernels_match_the_builtin():
    X, y = blobs()
    expected = sx.SVC(gamma=0.25).fit(X, y).decision_function(X)
    for kernel, rows in (("precomputed", rbf_kernel(X)), (rbf_kernel, X)):
        model = sx.SVC(kernel=kernel).fit(rows, y)
        assert_close(model.decision_function(rows), expected, 1e-8)
        assert sx.verify(model, rows, y).ok


def test_sigmoid_kernel_predicts_but_is_uncertified():
    X, y = blobs(k=2, spread=0.5)
    model = sx.SVC(kernel="sigmoid", gamma=0.05).fit(X, y)
    assert model.certificate_.status == "uncertified"
    assert (
        model.predict(X).tolist()
        == svm.SVC(kernel="sigmoid", gamma=0.05).fit(X, y).predict(X).tolist()
    )
    assert "positive semidefinite" in sx.verify(model, X, y).reason


def test_a_kernel_of_zeros_has_no_hard_margin():
    with pytest.raises(sx.NotSeparableError):
        sx.SVC(np.inf, "poly").fit(np.zeros((20, 1)), np.arange(20) % 2)


@pytest.mark.filterwarnings("ignore")
def test_a_kernel_that_overflows_ends_and_claims_nothing(rng):
    model = sx.SVC(kernel="poly", degree=9, gamma=1.0)
    model.fit(1e45 * rng.normal(size=(20, 2)), np.arange(20) % 2)
    assert model.certificate_.status == "rounding limit"


def test_hard_margin_under_a_kernel():
    assert sx.SVC(C=np.inf).fit(*XOR).score(*XOR) == 1
    with pytest.raises(sx.NotSeparableError) as caught:
        sx.SVC(C=np.inf).fit([[0.0], [1.0], [1.0]], [0, 0, 1])
    assert caught.value.separability is None


@pytest.mark.parametrize("params", [{}, {"cache_size": 1}, {"shrinking": False}, {"C": 1e3}])
@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])
def test_working_sets_reach_the_optimum(params, store):
    X, y = blobs(3000, 8, 2, spread=2.5)
    model = sx.SVC(**params).fit(store(X), y)
    assert model.certificate_.status == "optimal"
    assert sx.verify(model, store(X), y).ok


@pytest.mark.parametrize("make", [lambda: sx.SVC(kernel="linear"), sx.LinearSVC])
@pytest.mark.parametrize(
    ("n", "d", "density"), [(20000, 60, 1), (60, 3000, 1), (5000, 8000, 0.003), (3000, 500, 1)]
)
def test_every_shape_of_linear_problem(make, n, d, density, rng):
    X = sparse.random_array((n, d), density=density, rng=rng, format="csr")
    scores = X @ rng.normal(size=d)
    y = scores + 0.3 * scores.std() * rng.normal(size=n) > np.median(scores)
    X = X.toarray() if density == 1 else X
    model = make().fit(X, y)
    assert model.certificate_.status == "optimal"
    assert sx.verify(model, X, y).ok


@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
def test_linear_svc_agrees_with_liblinear_without_an_intercept(loss):
    X, y = blobs()
    ours = sx.LinearSVC(loss=loss, fit_intercept=False).fit(X, y)
    theirs = svm.LinearSVC(loss=loss, fit_intercept=False, tol=1e-10, max_iter=10**6).fit(X, y)
    assert_close(ours.coef_, theirs.coef_, 1e-6)


@pytest.mark.parametrize("params", [{"loss": "hinge"}, {"C": np.inf}])
def test_linear_svc_says_what_the_l1_penalty_needs(params):
    with pytest.raises(ValueError, match="squared_hinge' and a finite C"):
        sx.LinearSVC("l1", **params).fit(*XOR)


def test_kkt_table_and_distances():
    X, y = [[-3.0], [-1.0], [1.0], [4.0], [0.0]], [0, 0, 1, 1, 1]
    model = sx.SVC(np.inf, "linear").fit(X, y, [1, 1, 1, 1, 0])
    table = model.kkt(X, y)[:4]
    assert table.multiplier.tolist() == pytest.approx([0, 0.5, 0.5, 0], abs=1e-12)
    assert table.functional_margin.tolist() == pytest.approx([3, 1, 1, 4])
    assert abs(table.slackness).max() < 1e-12
    assert table.role.tolist()[:2] == ["not a support vector", "on the margin"]
    assert (model.margin_, *model.distance([[2.5]])) == pytest.approx((2, 2.5))


@pytest.mark.parametrize("n", [12, 150])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_newton_step_solves_its_box_problem(n, dtype, rng):
    rows, g = rng.normal(size=(n, 2 * n)), rng.normal(size=n)
    K, least, most = rows @ rows.T / n, -rng.random(n), rng.random(n)
    change = free_set.step(K.astype(dtype), g, least, most, np.zeros(n, int))
    left, is_free = g - K @ change, (least < change) & (change < most)
    left -= left[is_free].mean()
    assert 1 < is_free.sum() < n
    assert abs(change.sum()) < 1e-12
    assert abs(left[is_free]).max() < 100 * np.finfo(dtype).eps * n**0.5
    assert (left[change == most] > 0).all()
    assert (left[change == least] < 0).all()
