"""The search's exact steps, in integers. The checker has its own, and shares none of these.

Z has one row z for each row and each other class.
"""

from typing import Any

import numpy as np

from separatrix.certificate import Array, Matrix, Witness
from separatrix.data.arrays import dense

DENSE_ENTRIES = 2_000_000  # With many classes Z is mostly zeros, so past this it is kept sparse.
UNDERFLOW = 1e-300  # More than underflow can take from a dot product.
NO_EXPONENT = 2000  # Above that of any float64. It marks the zeros.


def rounding(terms: int) -> float:
    """Bounds the error of a dot product, relative to the sum of its terms' sizes."""
    return (terms + 4) * 2.0**-52


def vectors(X: Matrix, labels: Array, k: int, fit_intercept: bool) -> Matrix:
    """The vectors (e_y − e_j) ⊗ (x, 1), without the part for class 0. No entry is rounded."""
    n, d = X.shape
    owner = np.repeat(np.arange(n), k - 1)
    rival = np.tile(np.arange(k - 1), n)
    rival += rival >= labels[owner]
    own, ones = labels[owner], np.full((n, 1), float(fit_intercept))
    if isinstance(X, np.ndarray) and (k == 2 or n * d * k * k < DENSE_ENTRIES):
        rows = np.hstack([X, ones])
        signs = ((own == c).astype(float) - (rival == c) for c in range(1, k))
        return np.hstack([sign[:, None] * (rows if k == 2 else rows[owner]) for sign in signs])
    from scipy import sparse

    def picks(classes: Array) -> Matrix:
        places = np.flatnonzero(classes)
        columns = (classes[places].astype(np.int64) - 1) * n + owner[places]
        return sparse.csr_array((np.ones(len(places)), (places, columns)), (len(own), (k - 1) * n))

    rows = sparse.hstack([sparse.csr_array(X), sparse.csr_array(ones)], format="csr")
    by_class = sparse.block_diag([rows] * (k - 1), format="csr")
    return sparse.csr_array((picks(own) - picks(rival)) @ by_class).sorted_indices()


def touched(Z: Matrix) -> Array:
    return np.flatnonzero(abs(Z).sum(axis=0))


def as_integers(A: Array) -> tuple[Array, Array]:
    """Python integers N and an exponent for each column, with A = N·2^exponent exactly."""
    fraction, exponent = np.frexp(A)
    digits = np.ldexp(fraction, 53).astype(np.int64)
    zeros = np.maximum(np.frexp(digits & -digits)[1] - 1, 0)
    exponent = exponent - 53 + zeros
    least = np.where(digits != 0, exponent, NO_EXPONENT).min(axis=0, initial=NO_EXPONENT)
    least[least == NO_EXPONENT] = 0
    shift = np.where(digits != 0, exponent - least, 0)
    return (digits >> zeros).astype(object) << shift.astype(object), least


def exact_product(A: Array, N: Array) -> tuple[Array, int]:
    """Integers P and an exponent with A·N = P·2^exponent, for integers N."""
    from flint import fmpz_mat

    used = np.flatnonzero((N != 0).any(axis=1))
    integers, exponents = as_integers(A[:, used])
    least = int(exponents.min(initial=0))
    scaled = N[used] << (exponents - least).astype(object)[:, None]
    product = fmpz_mat(*integers.shape, integers.ravel().tolist()) * fmpz_mat(
        *scaled.shape, scaled.ravel().tolist()
    )
    return np.array([int(v) for v in product.entries()], object).reshape(len(A), N.shape[1]), least


def to_floats(integers: Any) -> Array:
    """Integers of any size, divided by one power of two and rounded."""
    unit = 1 << max((abs(value).bit_length() for value in integers), default=0)
    return np.array([value / unit for value in integers], dtype=float)


def signs(Z: Matrix, direction: tuple[int, ...]) -> Array:
    """The exact sign of each θ·z: from float64 where its error bound allows, else in integers."""
    theta, used = to_floats(direction), np.array([value != 0 for value in direction])
    scores, sizes = Z @ theta, abs(Z) @ np.column_stack([abs(theta), used])
    result = np.sign(scores).astype(int)
    bound = rounding(Z.shape[1]) * sizes[:, 0] + UNDERFLOW * (1 + sizes[:, 1])
    unsure = np.flatnonzero((abs(scores) <= bound) & (sizes[:, 1] > 0))
    if len(unsure):
        exact = exact_product(dense(Z[unsure][:, used]), np.array(direction, object)[used, None])[0]
        result[unsure] = np.sign(exact[:, 0])
    return result


def _solution_bound(A: Array, size: Array) -> float:
    """Bounds ‖x‖∞ where Ax = b and |b| ≤ size. It is finite only if A is surely invertible."""
    try:
        R = np.linalg.inv(A)
    except np.linalg.LinAlgError:  # Also if A is not square.
        return np.inf
    defect = abs(R @ A - np.eye(len(A))).sum(axis=1) + rounding(len(A)) * (
        abs(R) @ abs(A).sum(axis=1)
    )
    return 2.1 * float((abs(R) @ size).max(initial=0)) if (defect < 0.5).all() else np.inf


def null_space(B: Matrix) -> tuple[Array, Array]:
    """The columns that B touches, and integer columns that span its null space there."""
    from flint import fmpz_mat

    columns = touched(B)
    A = dense(B[:, columns])
    if np.isfinite(_solution_bound(A.T, np.zeros(len(columns)))) or not len(columns):
        return columns, np.zeros((len(columns), 0), object)
    integers, exponents = as_integers(A)
    basis, nullity = fmpz_mat(integers.tolist()).nullspace()
    N = np.array([[int(value) for value in row[:nullity]] for row in basis.tolist()], object)
    N = N << (exponents.max() - exponents).astype(object)[:, None]
    return columns, N // np.gcd.reduce(N, axis=0)


def witness_holds(Z: Matrix, witness: Witness, earlier: Array) -> bool:
    """Whether a correction makes the weighted sum zero and leaves the weights positive."""
    from flint import fmpz_mat

    place = {vector: i for i, vector in enumerate(witness.vectors.tolist())}
    own = [place[vector] for vector in witness.basis.tolist()]
    rows = Z[np.concatenate([earlier, witness.vectors])]
    rows = rows[:, touched(rows)]
    S, B = (
        rows[len(earlier) :],
        dense(rows[[*range(len(earlier)), *(len(earlier) + i for i in own)]]),
    )
    u = to_floats(witness.weights)
    residual = abs(S.T @ u) + rounding(len(u)) * (abs(S).T @ u) + UNDERFLOW
    if (
        u.min() > 1e-100
        and _solution_bound(B.T * np.append(np.ones(len(earlier)), u[own]), residual) < 1
    ):
        return True
    integers = as_integers(np.vstack([B, dense(S)]))[0]
    total = np.array(witness.weights, object) @ integers[len(B) :]
    system = np.column_stack([integers[: len(B)].T, -total])
    reduced, denominator, rank = fmpz_mat(*system.shape, system.ravel().tolist()).rref()
    for row in reduced.tolist()[:rank]:
        pivot = next(j for j, value in enumerate(row) if value != 0)
        if pivot == len(B):
            return False  # No correction exists.
        if pivot >= len(earlier):
            weight = witness.weights[own[pivot - len(earlier)]]
            if (weight * denominator + row[-1]) * denominator <= 0:
                return False
    return True
