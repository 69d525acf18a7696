"""The search's exact steps, in integers. The checker has its own, and shares none of these.

Z has one row z for each row and each other class.
"""

from typing import Any

import numpy as np

from separatrix.certificate import Array, Matrix, Witness
from separatrix.data.arrays import dense, is_sparse
from separatrix.errors import MAX_WITNESS_CELLS

DENSE_ENTRIES = 2_000_000  # With many classes Z is mostly zeros, so past this it is kept sparse.
UNDERFLOW = 1e-300  # More than underflow can take from a dot product.
MANY_FOR_EACH = 10  # With so many vectors for each in the basis, their exact sum is the cost.
NO_EXPONENT = 2000  # Above that of any float64. It marks the zeros.


def rounding(terms: Any) -> Any:
    """Bounds the error of a dot product, relative to the sum of its terms' sizes."""
    return (terms + 4) * 2.0**-52


def require_cells(rows: int, columns: int) -> None:
    if rows * columns > MAX_WITNESS_CELLS:
        raise ValueError(
            f"Deciding separability here takes a dense matrix of {rows:,} × {columns:,} cells, "
            f"past the limit of {MAX_WITNESS_CELLS:,}."
        )


def filled(Z: Matrix) -> Array:
    """Z as a dense array, within the limit."""
    require_cells(*Z.shape)
    return dense(Z)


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


def bit_length(integers: Array) -> int:
    return int(max(integers.max(initial=0), -integers.min(initial=0))).bit_length()


def to_floats(integers: Any) -> Array:
    """Integers of any size, divided by one power of two and rounded."""
    integers = np.asarray(integers, object)
    return (integers / (1 << bit_length(integers))).astype(float)


def rounded_product(Z: Matrix, N: Array) -> tuple[Array, list[int]]:
    """Z·N for integers N, with zeros only where it has them; and the power of two by which each
    column was divided.
    """
    product, powers = np.zeros((N.shape[1], Z.shape[0])), np.zeros(N.shape[1], int)
    # A sum or a difference of two floats is correctly rounded, even where it is subnormal.
    is_plain = abs(N).sum(axis=0) <= 2
    product[is_plain] = (Z @ N[:, is_plain].astype(float)).T
    if len(others := np.flatnonzero(~is_plain)):
        used = np.flatnonzero((N[:, others] != 0).any(axis=1))
        integers, exponent = exact_product(filled(Z[:, used]), N[used][:, others])
        for j, column in zip(others, integers.T, strict=True):
            product[j], powers[j] = to_floats(column), bit_length(column) + exponent
            product[j, (product[j] == 0) & (column != 0)] = UNDERFLOW
    return product.T, powers.tolist()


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


def _deciding_columns(B: Array, S: Matrix) -> Array | slice:
    """A combination of B's rows that matches one of S's in these columns matches it in all."""
    from scipy.linalg import qr

    if not 0 < len(B) < B.shape[1] or S.shape[0] < MANY_FOR_EACH * len(B):
        return slice(None)
    columns, null = null_space(B)
    is_full_rank = len(columns) == B.shape[1] == len(B) + null.shape[1]
    if not is_full_rank or rounded_product(S, null)[0].any():
        return slice(None)
    return qr(B / abs(B).max(axis=0), mode="r", pivoting=True)[1][: len(B)]


def witness_holds(Z: Matrix, witness: Witness, earlier: Array) -> bool:
    """Whether a correction makes the weighted sum zero and leaves the weights positive."""
    from flint import fmpz_mat

    order = np.argsort(witness.vectors)
    own = order[np.searchsorted(witness.vectors, witness.basis, sorter=order)].tolist()
    rows = Z[np.concatenate([earlier, witness.vectors])]
    rows = rows[:, touched(rows)]
    S, B = (
        rows[len(earlier) :],
        filled(rows[[*range(len(earlier)), *(len(earlier) + i for i in own)]]),
    )
    u = to_floats(witness.weights)
    terms = (S != 0).sum(axis=0) if is_sparse(S) else len(u)
    residual, error = S.T @ u, rounding(terms) * (abs(S).T @ u) + UNDERFLOW
    if len(E := B[: len(earlier)]):  # Earlier vectors may take any weights, so take those off.
        sizes = abs(B).max(axis=0) + abs(residual) / len(u) + UNDERFLOW
        taken = np.linalg.lstsq((E / sizes).T, residual / sizes, rcond=None)[0]
        error += rounding(len(E) + 1) * (abs(residual) + abs(taken) @ abs(E))
        residual = residual - taken @ E
    residual = abs(residual) + error
    columns, shares = _deciding_columns(B, S), np.append(np.ones(len(earlier)), u[own])
    if u.min() > 1e-100 and _solution_bound(B.T[columns] * shares, residual[columns]) < 1:
        return True
    integers = as_integers(np.vstack([B, filled(S)]))[0]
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
