"""Compiled loops against plain NumPy."""

import numpy as np
import pytest
from scipy import sparse
from scipy.special import expit, logsumexp
from support import assert_close

from separatrix.data.arrays import canonical_csr
from separatrix.data.checks import classes_of
from separatrix.native import linalg, padded, sparse_kernel
from separatrix.native.columns import by_columns
from separatrix.native.design import DenseDesign, SparseDesign
from separatrix.native.losses import CrossEntropy, SmoothedJointHinge, SquaredHinge
from separatrix.native.newton import Newton
from separatrix.native.rows import Rows, take
from separatrix.native.team import Team
from separatrix.native.wide_design import RoundedDesign, WideDesign
from separatrix.problems.softmax import compiled_loss
from separatrix.solvers.monitor import Monitor


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("size", [1, 7, 96, 97, 431])
def test_a_factor_solves_its_system_alike_on_any_team(size, dtype, rng):
    rows, B = rng.normal(size=(size, 2 * size)), rng.normal(size=(9, size))
    A, found = rows @ rows.T / size + np.eye(size), []
    for team in Team(1), Team(5):
        U, half = padded(size, size, dtype, A, 64), padded(9, size, dtype, B, 64)
        assert linalg.factorize(U, 0.0, team) == 0
        linalg.solve_forward(U, half, team)
        found.append(half[:, :size].copy())
        for row in found[-1]:
            linalg.solve_backward(U, row)
    assert_close(found[0], np.linalg.solve(A, B.T).T, 1000 * np.finfo(dtype).eps)
    np.testing.assert_array_equal(*found)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("size", [1, 16, 131])
def test_one_packed_factor_serves_several_sides(size, dtype, rng):
    rows, B = rng.normal(size=(size, 2 * size)), rng.normal(size=(3, size))
    A, packed = rows @ rows.T / size + np.eye(size), np.empty(size * (size + 1) // 2, dtype)
    assert linalg.factorize_packed(A.astype(dtype), 0.0, packed) == 0
    linalg.solve_packed(np.broadcast_to(packed, (3, len(packed))), found := B.astype(dtype))
    assert_close(found, np.linalg.solve(A, B.T).T, 1000 * np.finfo(dtype).eps)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("count", [0, 1, 64, 150])
@pytest.mark.parametrize("density", [0.002, 0.3])
def test_sparse_rows_give_their_gaussian_kernel(density, count, dtype, rng):
    A, B = (sparse.random_array((n, 300), density=density, format="csr", rng=rng) for n in (9, 90))
    left, right = np.array([8, 0, 3, 3]), rng.integers(90, size=count)
    found, (a, b) = np.empty((4, count), dtype), (A.toarray()[left], B.toarray()[right])
    sparse_kernel.inner_products(Rows(A), left, Rows(B), right, found)
    np.testing.assert_allclose(found, a @ b.T, rtol=20 * np.finfo(dtype).eps)
    sparse_kernel.to_gaussian(found, *((m * m).sum(axis=1).astype(dtype) for m in (a, b)), 0.05)
    expected = np.exp(-0.05 * ((a[:, None] - b) ** 2).sum(axis=2))
    np.testing.assert_allclose(found, expected, rtol=50 * np.finfo(dtype).eps)


@pytest.mark.parametrize("d", [1, 33, 200])
@pytest.mark.parametrize("has_intercept", [False, True])
@pytest.mark.parametrize("is_rounded", [False, True])
def test_a_wide_design_gives_the_loss_to_its_own_precision(is_rounded, has_intercept, d, rng):
    units, team = 10 ** rng.uniform(-30, 30, d), Team(3)
    X, y = (rng.normal(size=(2051, d)) + 3 * has_intercept) * units, rng.integers(2, size=2051)
    theta = np.append(rng.normal(size=d) / units / d**0.5, has_intercept)[:, None]
    design = WideDesign(Rows(X), has_intercept, has_intercept, team)
    design = RoundedDesign(design, team) if is_rounded else design
    solver = Newton(design, CrossEntropy(y, np.ones(2051), 1), team)
    found = solver.solve(theta, np.ones(d + 1), False, 0.0, False, Monitor(max_iter=0))
    Z, error = X @ theta[:-1] + theta[-1], 1e-4 if is_rounded else 1e-12
    assert found.loss == pytest.approx(softmax_losses(Z, y).sum(), rel=error)
    assert_close(found.loss_gradient[:-1, 0] / units, (expit(Z[:, 0]) - y) @ X / units, error)


def test_a_factor_counts_the_pivots_that_it_loses(rng):
    rows = rng.normal(size=(150, 200))
    A = rows @ rows.T
    A[[3, 120], [3, 120]] = -1
    assert linalg.factorize(padded(150, 150, float, A, 64), 0.0, Team()) == 2


@pytest.mark.parametrize("length", [0, 1, 9, 128, 129, 700])
@pytest.mark.parametrize("has_repeats", [False, True])
def test_rows_in_any_order_become_canonical(length, has_repeats, rng):
    indices = np.concatenate([rng.choice(900, length, replace=has_repeats) for _ in range(300)])
    given = rng.normal(size=len(indices)), indices.copy(), np.arange(301) * length
    X = sparse.csr_array(given, (300, 900))
    found = canonical_csr(X)
    assert all((np.diff(row) > 0).all() for row in np.split(found.indices, found.indptr[1:-1]))
    assert_close(found.toarray(), X.toarray(), 1e-15)
    np.testing.assert_array_equal(X.indices, indices)


@pytest.mark.parametrize("threads", [1, 3])
def test_rows_become_columns_with_one_of_ones(threads, rng):
    X = sparse.random_array((4000, 50), density=0.1, format="csr", rng=rng)
    found = sparse.csc_array(by_columns(Rows(X), Team(threads)), (4000, 51))
    assert found.has_canonical_format
    np.testing.assert_array_equal(found.toarray(), np.column_stack([X.toarray(), np.ones(4000)]))


def test_taking_rows(rng):
    X, chosen = rng.normal(size=(500, 90)), rng.integers(500, size=700)
    np.testing.assert_array_equal(take(Rows(X), chosen, Team(3)), X[chosen])


@pytest.mark.parametrize("dtype", [np.int8, np.int64])
def test_counted_classes_are_the_sorted_ones(dtype, rng):
    labels = rng.choice([-128, -3, 0, 127], 5000).astype(dtype)
    for found, expected in zip(
        classes_of(labels), np.unique(labels, return_inverse=True), strict=True
    ):
        np.testing.assert_array_equal(found, expected, strict=True)


def softmax_losses(Z, y):
    Z = Z if Z.shape[1] > 1 else np.hstack([0 * Z, Z])
    return logsumexp(Z, axis=1) - Z[np.arange(len(y)), y]


def soft_losses(Z, y):
    """Of labels that give a fifth of each row to the class after its own."""
    k = max(Z.shape[1], 2)
    return 0.8 * softmax_losses(Z, y) + 0.2 * softmax_losses(Z, (y + 1) % k)


def soft_cross_entropy(y, weights, k):
    one_hot = np.eye(max(k, 2))[y]
    return compiled_loss(0.8 * one_hot + 0.2 * np.roll(one_hot, 1, axis=1), weights, k)


def squared_hinges(Z, y):
    return np.maximum(1 - (2 * y - 1) * Z[:, 0], 0) ** 2


def smoothed_joint_hinges(Z, y):
    """With the bound at 0.5, r + 0.5·e_y is the projection of u + 0.5·e_y on a simplex."""
    own = 0.5 * np.eye(Z.shape[1])[y]
    ordered = -np.sort(-(Z + own))
    level = ((ordered.cumsum(axis=1) - 0.5) / np.arange(1, Z.shape[1] + 1)).max(axis=1)
    r = np.maximum(Z + own - level[:, None], 0) - own
    return (r * Z - r * r / 2).sum(axis=1)


def joint_hinge(y, weights, k):
    loss = SmoothedJointHinge(y, weights, k)
    loss.recentre(np.zeros((k, len(y))), 0.5)
    return loss


@pytest.mark.parametrize("is_sparse", [False, True])
@pytest.mark.parametrize(
    ("make", "row_losses", "k"),
    [
        (CrossEntropy, softmax_losses, 1),
        (CrossEntropy, softmax_losses, 4),
        (soft_cross_entropy, soft_losses, 1),
        (soft_cross_entropy, soft_losses, 4),
        (lambda y, weights, _: SquaredHinge(y, weights), squared_hinges, 1),
        (joint_hinge, smoothed_joint_hinges, 4),
    ],
)
def test_a_loss_has_its_value_and_that_values_gradient(make, row_losses, k, is_sparse, rng):
    X = rng.normal(size=(5000, 9)) * (rng.random((5000, 9)) < 0.5) + 1 - is_sparse
    y, weights, team = rng.integers(max(k, 2), size=5000), rng.random(5000), Team(3)
    theta, direction = rng.normal(size=(2, 10, k))
    if is_sparse:
        design = SparseDesign(Rows(sparse.csr_array(X)), True, team)
    else:
        design = DenseDesign(Rows(X), True, True, False, team)
    solver = Newton(design, make(y, weights, k), team)
    found = solver.solve(theta, np.append(np.ones(9), 0), False, 0.0, False, Monitor(max_iter=0))

    def value(t):
        moved = theta + t * direction
        return weights @ row_losses(X @ moved[:-1] + moved[-1], y)

    assert found.loss == pytest.approx(value(0), rel=1e-12)
    slope = (value(1e-6) - value(-1e-6)) / 2e-6
    assert np.vdot(found.loss_gradient, direction) == pytest.approx(slope, rel=1e-6)
