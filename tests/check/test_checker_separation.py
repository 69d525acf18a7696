"""The checker of separability proofs alone."""

from fractions import Fraction

import numpy as np
import pytest
from scipy.sparse import csr_array
from support import blobs, chunks_of

from separatrix.certificate import (
    SeparationProof,
    Witness,
)
from separatrix.check import separation
from separatrix.check.arithmetic import Refuted
from separatrix.check.claims import check
from separatrix.check.parameters import Parameters
from separatrix.solvers.separation import exact


@pytest.mark.parametrize("store", [np.asarray, csr_array])
@pytest.mark.parametrize(("k", "fit_intercept"), [(2, True), (2, False), (4, True)])
def test_the_vectors_of_a_proof(store, k, fit_intercept):
    X, y = blobs(9, 2, k)
    expected = [
        np.kron((np.eye(k)[c] - np.eye(k)[j])[1:], [*x, fit_intercept])
        for x, c in zip(X, y, strict=True)
        for j in range(k)
        if j != c
    ]
    found = separation.vectors(store(X), y, k, fit_intercept)
    np.testing.assert_array_equal(csr_array(found).toarray(), expected)


def witness(vectors, weights, basis):
    return Witness(np.array(vectors, int), weights, np.array(basis, int))


# Rows 0 and 1 are one point in both classes, and rows 2 and 3 lie to either side of it.
TOUCHING = np.c_[[1.0, 1, 0, 2]], np.array([0, 1, 0, 1])
CROSSING = np.c_[[0.0, 1, 3]], np.array([0, 1, 0])
HAIRLINE = np.array([[0.1, 0.2], [0.1 + 0.2, 0]]), np.array([0, 1])
PAIR = witness([0, 1], (1, 1), [0])


@pytest.mark.parametrize("store", [np.asarray, csr_array])
@pytest.mark.parametrize(
    ("data", "direction", "witnesses", "message"),
    [
        (TOUCHING, (1, -1), [PAIR], None),
        (TOUCHING, None, [witness([1, 0], (5, 1), [0])], None),
        (CROSSING, (0, 0), [witness([0, 1, 2], (201, 300, 100), [0, 1])], None),
        (CROSSING, (0, 0), [witness([2, 1, 0], (1, 50, 1), [0, 1])], None),
        (HAIRLINE, (1, 1, 0), [], "wrong side"),
        (HAIRLINE, (2**60, 2**60, -int(Fraction(0.1 + 0.2) * 2**60) + 1), [], None),
        (HAIRLINE, (2**60, 2**60, -int(Fraction(0.1 + 0.2) * 2**60)), [], "wrong side"),
        (HAIRLINE, (2**60, 2**60, -int(Fraction(0.1 + 0.2) * 2**60) - 1), [], "wrong side"),
        (TOUCHING, None, [witness([0, 4], (1, 1), [0])], "not here"),
        (TOUCHING, (1, -1), [], "wrong side"),
        (TOUCHING, (-1, 1), [PAIR], "wrong side"),
        (TOUCHING, (0, 0), [PAIR], "do not account"),
        (TOUCHING, (1,), [PAIR], "wrong length"),
        (TOUCHING, None, [], "neither"),
        (TOUCHING, None, [witness([0, 9], (1, 1), [0])], "not here"),
        (TOUCHING, None, [witness([0, -3], (1, 1), [0])], "not here"),
        (TOUCHING, None, [witness([0, 1], (0, 0), [0])], "positive weight"),
        (TOUCHING, None, [witness([0, 1], (1,), [0])], "positive weight"),
        (TOUCHING, None, [witness([], (), [])], "positive weight"),
        (TOUCHING, None, [witness([0, 1], (1, 1), [2])], "positive weight"),
        (TOUCHING, None, [witness([0, 1], (1, 2), [])], "do not balance"),
        (TOUCHING, None, [witness([2, 3], (1, 1), [2, 3])], "do not balance"),
        (TOUCHING, None, [witness([0, 2, 3], (1, 1, 1), [0, 2])], "do not balance"),
        (TOUCHING, None, [PAIR, witness([2, 3], (1, 1), [2])], "do not balance"),
        ((np.c_[[1.0, 1]], np.arange(2)), (1, -1), [PAIR], "separates no row"),
        ((np.c_[[0.0, 0, 1]], np.array([0, 1, 1])), (0, 0), [PAIR], "do not account"),
        (
            (np.c_[[1.0, 1, 0, 2]], np.array([0, 1, 1, 1])),
            (0, 0),
            [PAIR, witness([2, 3], (1, 1), [2])],
            None,
        ),
    ],
)
def test_proofs_of_separation(store, data, direction, witnesses, message):
    X, y = data
    proof = SeparationProof(True, direction, tuple(witnesses))
    task = proof, Parameters(2, X.shape[1]), chunks_of(store(X), y), 0.0, False
    if message is None:
        assert check(*task) == (1, 1)
    else:
        with pytest.raises(Refuted, match=message):
            check(*task)


@pytest.mark.parametrize("size", [1e-20, 1, 1e20])
def test_signs_are_exact_where_floats_cancel(size, rng):
    Z, direction = rng.normal(size=(300, 3)) * size, (3, 7, 11)
    Z[:, 2] = -(3 * Z[:, 0] + 7 * Z[:, 1]) / 11
    exact = [sum(Fraction(z) * t for z, t in zip(row, direction, strict=True)) for row in Z]
    assert separation._signs(Z, direction).tolist() == [(v > 0) - (v < 0) for v in exact]


@pytest.mark.parametrize(
    ("A", "size", "holds"),
    [
        (np.eye(2), 0.4, True),
        (np.eye(2), 0.6, False),
        (np.eye(2) / 10, 0.1, False),
        (np.array([[1, 1], [1, 1 + 2.0**-51]]), 0, False),
        (np.ones((2, 2)), 0, False),
    ],
)
def test_a_short_solution_needs_a_proved_inverse(A, size, holds):
    assert separation._has_short_solution(A, np.full(2, size)) is holds


def test_a_correction_may_not_outweigh_a_small_weight():
    """The rows are separable, and the third weight would have to turn negative."""
    X, y = np.c_[[0.0, 1, 0.999]], np.array([0, 1, 0])
    proof = SeparationProof(True, None, (witness([0, 1, 2], (1, 10**6, 10**6), [0, 2]),))
    with pytest.raises(Refuted, match="do not balance"):
        check(proof, Parameters(2, 1), chunks_of(X, y), 0.0, False)


@pytest.mark.parametrize("holds", [separation._balances, exact.witness_holds])
def test_a_long_witness_must_balance_outside_the_span_of_its_basis_too(holds):
    Z = np.array([[1.0, 1], [-1, -1]] * 20)
    found, none = witness(range(40), (1,) * 40, [0]), np.zeros(0, int)
    assert holds(Z, found, none)
    assert not holds(Z, witness(range(40), (1000, 1) * 20, [0]), none)
    for column in (0, 1):
        nudged = Z.copy()
        nudged[5, column] -= 2.0**-40
        assert not holds(nudged, found, none)


@pytest.mark.parametrize("holds", [separation._balances, exact.witness_holds])
def test_earlier_vectors_excuse_only_their_own_span(holds):
    Z, earlier = np.array([[1.0, 0], [50, 1], [70, -1], [70, 1]]), np.array([0])
    assert holds(Z, witness([1, 2], (1, 1), [1]), earlier)
    assert not holds(Z, witness([1, 3], (1, 1), [1]), earlier)
