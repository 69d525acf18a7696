"""Blocks and compiled loops against plain NumPy, and derivatives against differences."""

import numpy as np
import pytest
from scipy.sparse import csr_array
from scipy.special import log_softmax
from support import assert_close, blobs

from separatrix.check.arithmetic import Balls
from separatrix.data.blocks import make_block
from separatrix.data.dataset import dataset
from separatrix.native import dense_products
from separatrix.native.kernels import exp_in_place, log1p_in_place
from separatrix.precision import high_precision
from separatrix.problems.norms import NORMS
from separatrix.problems.softmax import SoftmaxLoss

storages = pytest.mark.parametrize("store", [np.asarray, np.asfortranarray, csr_array])


@storages
@pytest.mark.parametrize("columns", [1, 3, 10, 21])
def test_block_products(store, columns, rng):
    X = rng.normal(size=(53, 11)) * (rng.random((53, 11)) < 0.4)
    X[3] = 0  # An empty row exposes off-by-one errors.
    weights = np.append(0, rng.random(52))
    block, A = make_block(store(X), np.zeros(53, int), weights), np.c_[X, np.ones(53)][1:]
    V, U, w = rng.normal(size=(12, columns)), rng.random((52, columns)), weights[1:]
    assert_close(block.matmul(V), A @ V, 1e-13)
    assert_close(block.rmatmul(U), A.T @ U, 1e-13)
    assert_close(block.squares(U), (A * A).T @ U, 1e-13)
    assert_close(block.gram(w - 0.5), A.T * (w - 0.5) @ A, 1e-13)
    moves = A @ V - (U * (A @ V)).sum(axis=1, keepdims=True)
    assert_close(
        block.softmax_product(block.for_products(U), w, V), A.T @ (w[:, None] * U * moves), 1e-13
    )


@pytest.mark.parametrize(("n", "d", "k"), [(1, 3, 3), (53, 16, 5), (1024, 41, 6), (2051, 70, 14)])
def test_products_with_few_classes(n, d, k, rng):
    X, V, U = (rng.normal(size=size).astype(np.float32) for size in ((n, d), (d + 1, k), (n, k)))
    scores, sums = np.zeros((k, n), np.float32), np.zeros((k, d))
    dense_products.few_scores(X, V.T.copy(), scores)
    dense_products.few_sums(X, U.T.copy(), sums)
    assert_close(scores.T, X.astype(float) @ V[:-1], 1e-6)
    assert_close(sums.T, X.T.astype(float) @ U, 1e-6)


def test_a_large_float32_block_multiplies_by_few_classes(rng):
    X, V, U = (rng.normal(size=size) for size in ((4101, 261), (262, 7), (4101, 7)))
    block, A = make_block(X, np.zeros(4101, int), np.ones(4101)).single(), np.c_[X, np.ones(4101)]
    assert_close(block.matmul(V), A @ V, 1e-6)
    assert_close(block.rmatmul(U.astype(np.float32)), A.T @ U, 1e-6)


@storages
@pytest.mark.parametrize(
    ("n", "k", "scores"), [(40, 2, 1), (40, 3, 3), (30000, 7, 7), (120000, 2, 1)]
)
def test_loss_and_its_derivatives(store, n, k, scores, rng):
    X, y = blobs(n, 4, k)
    X *= rng.random(X.shape) < (0.2 if n < 100 else 1)  # Sparse rows have a method for each.
    weights = rng.random(n) + 0.5
    loss = SoftmaxLoss(dataset(store(X), y, weights), scores)
    theta, step = rng.normal(size=(2, 5, scores))
    point, ahead, behind = (loss.at(theta + h * step) for h in (0, 1e-5, -1e-5))
    table = np.c_[np.zeros((n, k - scores)), X @ theta[:-1] + theta[-1]]
    assert_close(point.loss, -weights @ log_softmax(table, axis=1)[np.arange(n), y], 1e-13)
    assert_close(np.vdot(loss.gradient(point), step), (ahead.loss - behind.loss) / 2e-5, 1e-7)
    change = (loss.gradient(ahead) - loss.gradient(behind)) / 2e-5
    hessian = loss.hessian(point)
    assert_close(hessian.product(step), change, 1e-7)
    assert_close(np.einsum("aibj,jb->ia", hessian.among(np.arange(scores)), step), change, 1e-7)
    assert_close(hessian.full() @ step.T.ravel(), change.T.ravel(), 1e-7)


@pytest.mark.parametrize(("dtype", "least"), [(np.float64, -700), (np.float32, -59)])
def test_vector_exponential_is_within_four_roundings(dtype, least):
    values = np.linspace(least, 1, 100_001, dtype=dtype)
    expected = np.exp(values.astype(float))
    exp_in_place(values)
    np.testing.assert_allclose(values, expected, rtol=4 * np.finfo(dtype).eps)


def test_vector_logarithm_is_within_four_roundings():
    values = np.append(np.linspace(0, 50, 50_001), np.logspace(-300, 5, 50_001))
    expected = np.log1p(values)
    log1p_in_place(values)
    np.testing.assert_allclose(values, expected, rtol=4 * np.finfo(float).eps)


@pytest.mark.parametrize("radius", [0.3, 2, 50])
@pytest.mark.parametrize("shape", [(3, 5), (5, 2)])
@pytest.mark.parametrize("norm", NORMS.values(), ids=NORMS)
def test_a_projections_derivative(norm, shape, radius, rng):
    theta, V = rng.normal(size=(2, *shape))
    ahead, behind = (norm.project(theta + h * V, radius) for h in (1e-6, -1e-6))
    found = norm.projection_derivative(theta, radius)(V[None])[0]
    np.testing.assert_allclose(found, (ahead - behind) / 2e-6, atol=1e-8)


@pytest.mark.parametrize("blur", [0.0, 1e-9])
def test_a_gram_matrix_in_floats_encloses_the_true_one(blur, rng):
    X, middle = rng.normal(size=(200, 4)) + 1e8 * np.eye(4)[1], rng.normal(size=200)
    quick, tight = Balls(False, blur), Balls(True)
    with high_precision():
        found = quick.gram(X, quick.lift(middle, 1e-15))
        true = tight.gram(X * (1 + blur * 0.99), tight.lift(middle) + 0.9e-15)
        assert all(
            outer.contains(inner) for outer, inner in zip(found.flat, true.flat, strict=True)
        )
        assert (quick.upper(abs(found - true)) <= 1e-8 * (abs(X).T @ abs(X))).all()
