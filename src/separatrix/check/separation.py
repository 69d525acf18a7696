"""Exact checks of a proof of separation: in float64 where an error bound allows, else in rationals.

Z has one row z = (e_y − e_j) ⊗ (x, 1) for each row and each other class j, less class 0's part.
"""

from typing import Any

import numpy as np
from flint import fmpq, fmpq_mat
from scipy import linalg, sparse

from separatrix.certificate import Array, Chunks, Matrix, SeparationProof, Witness
from separatrix.check.arithmetic import Floats, dense, require
from separatrix.check.intervals import UNDERFLOW, rounding
from separatrix.check.parameters import Parameters

MANY_FOR_EACH = 10  # With so many vectors for each in the basis, their exact sum is the cost.


def vectors(X: Matrix, labels: Array, k: int, fit_intercept: bool) -> Matrix:
    ones = np.full((len(labels), 1), float(fit_intercept))
    if k == 2 and isinstance(X, np.ndarray):
        return np.hstack([X, ones]) * (2 * labels[:, None] - 1)
    owner, rival = np.nonzero(labels[:, None] != np.arange(k))
    rows = sparse.hstack([sparse.csr_array(X), ones], format="csr")[owner]
    places = np.repeat(np.arange(len(owner)), np.diff(rows.indptr))
    width, shape = rows.shape[1], (len(owner), k * rows.shape[1])
    own, other = (
        sparse.csr_array((rows.data, rows.indices + width * c[places], rows.indptr), shape)
        for c in (labels[owner], rival)
    )
    return (own - other)[:, width:]


def _rational(A: Array) -> Any:
    values, places = np.unique(A.ravel(), return_inverse=True)
    exact = np.array([fmpq(*value.as_integer_ratio()) for value in values.tolist()], object)
    return fmpq_mat(*A.shape, exact[places].tolist())


def _entries(matrix: Any) -> Array:
    return np.array(matrix.entries(), object).reshape(matrix.nrows(), matrix.ncols())


def _rounded(integers: tuple[int, ...]) -> Array:
    largest = max(1, *map(abs, integers))
    return np.array([value / largest for value in integers])


def _in_use(Z: Matrix) -> Array:
    return abs(Z).sum(axis=0) > 0


def _signs(Z: Matrix, direction: tuple[int, ...]) -> Array:
    theta, exact = _rounded(direction), np.array(direction, object)
    scores, reach = Z @ theta, abs(Z) @ (exact != 0)
    bound = rounding(Z.shape[1]) * (abs(Z) @ abs(theta)) + UNDERFLOW * (1 + reach)
    unsure = np.flatnonzero((abs(scores) <= bound) & (reach > 0))
    if len(unsure):
        product = _rational(dense(Z[unsure][:, exact != 0])) * _rational(exact[exact != 0, None])
        scores[unsure] = [(value > 0) - (value < 0) for value in product.entries()]
    return np.sign(scores)


def _has_short_solution(A: Array, size: Array) -> bool:
    """Whether Ax = b surely has one solution, with every |x| under 1, for all |b| ≤ size."""
    try:
        guess = np.linalg.inv(A)
    except np.linalg.LinAlgError:
        return False
    defect = abs(np.eye(len(A)) - guess @ A) + rounding(len(A)) * (abs(guess) @ abs(A))
    return bool((defect.sum(axis=1) < 0.5).all() and (abs(guess) @ size < 0.49).all())


def _echelon(matrix: Any) -> tuple[Array, Array]:
    """The non-zero rows of the reduced echelon form, and their pivots."""
    reduced, rank = matrix.rref()
    rows = _entries(reduced)[:rank]
    return rows, np.array([np.flatnonzero(row != 0)[0] for row in rows], int)


def _balances(Z: Matrix, witness: Witness, earlier: Array) -> bool:
    """Whether a correction makes the weighted sum zero and leaves the weights positive."""
    order = np.argsort(witness.vectors)
    own = order[np.searchsorted(witness.vectors, witness.basis, sorter=order)]
    columns = _in_use(Z[np.concatenate([earlier, witness.vectors])])
    S, B = Z[witness.vectors][:, columns], dense(Z[np.append(earlier, witness.basis)][:, columns])
    u = _rounded(witness.weights)
    left, error = u @ S, rounding((S != 0).sum(axis=0)) * (u @ abs(S)) + UNDERFLOW
    if len(E := B[: len(earlier)]):  # Any multiples of the earlier vectors may be taken off.
        scale = abs(B).max(axis=0) + abs(left) / len(u) + UNDERFLOW
        multiples = np.linalg.lstsq((E / scale).T, left / scale, rcond=None)[0]
        error = error + rounding(len(E) + 1) * (abs(left) + abs(multiples) @ abs(E))
        left = left - multiples @ E
    left = abs(left) + error
    A = B.T * np.append(0 * earlier + 1, u[own])
    if u.min() > 1e-100 and _has_short_solution(A, left):
        return True
    # A sum within the span of B is settled by any columns in which B is invertible.
    if u.min() > 1e-100 and 0 < len(B) < min(len(A), len(u) / MANY_FOR_EACH) and _spans(B, S):
        some = linalg.qr(B / abs(B).max(axis=0), mode="r", pivoting=True)[1][: len(B)]
        if _has_short_solution(A[some], left[some]):
            return True
    weights = np.array(witness.weights, object)
    total = _entries(_rational(dense(S).T) * _rational(weights[:, None]))
    rows, pivots = _echelon(fmpq_mat(np.hstack([_entries(_rational(B.T)), total]).tolist()))
    if len(B) in pivots:
        return False
    mine = pivots >= len(earlier)
    return not mine.any() or all(rows[mine, -1] < weights[own[pivots[mine] - len(earlier)]])


def _spans(B: Matrix, Z: Matrix) -> bool:
    """Whether each row of Z is a combination of the rows of B."""
    columns = _in_use(B)
    if _in_use(Z)[~columns].any():
        return False
    B, Z = dense(B[:, columns]), Z[:, columns]
    if not columns.any() or _has_short_solution(B, np.zeros(len(B))):
        return True
    rows, pivots = _echelon(_rational(B))
    others = np.setdiff1d(np.arange(B.shape[1]), pivots)
    null = np.eye(B.shape[1], dtype=object)[:, others]
    null[pivots] = -rows[:, others]
    used = (null != 0).any(axis=1)
    if not used.any():
        return True
    return not any((_rational(dense(Z[:, used])) * fmpq_mat(null[used].tolist())).entries())


def independent_columns(B: Array) -> Array:
    """The first columns that span the others, exactly."""
    return _echelon(_rational(B))[1]


def sides_under(Z: Matrix, proof: SeparationProof) -> Array:
    """The sign of each vector along the proof's direction, if the proof holds for them."""
    earlier = np.zeros(0, dtype=int)
    for witness in proof.witnesses:
        numbers = witness.vectors
        require((numbers >= 0) & (numbers < Z.shape[0]), "the proof names a row that is not here")
        is_positive = len(numbers) == len(witness.weights) > 0 and min(witness.weights) > 0
        is_within = len(np.intersect1d(witness.basis, numbers)) == len(witness.basis)
        require(is_positive and is_within, "a witness lacks a positive weight for a vector")
        require(_balances(Z, witness, earlier), "the witness's weights do not balance the classes")
        earlier = np.concatenate([earlier, witness.basis])
    if proof.direction is None:
        require(len(proof.witnesses), "the proof holds neither a separator nor a witness")
        return np.zeros(Z.shape[0])
    require(len(proof.direction) == Z.shape[1], "the separator has the wrong length")
    sides = _signs(Z, proof.direction)
    require(sides >= (0 if proof.witnesses else 1), "the separator puts a row on the wrong side")
    require(sides.any() or proof.kind == "overlap", "the direction separates no row")
    is_tight = sides.all() or _spans(Z[earlier], Z[np.flatnonzero(sides == 0)])
    require(is_tight, "the witnesses do not account for every row on the boundary")
    return sides


def require_positive(Z: Matrix, direction: tuple[int, ...]) -> None:
    require(len(direction) == Z.shape[1], "the separator has the wrong length")
    require(_signs(Z, direction) > 0, "the direction does not put every row on its own side")


def bounds(
    _ar: Floats, chunks: Chunks, proof: SeparationProof, parameters: Parameters, _tol: float
) -> tuple[float, float]:
    """A proof has no gap: it holds, or it is refuted."""
    k = parameters.n_classes
    parts = [vectors(X[w > 0], y[w > 0], k, proof.fit_intercept) for X, y, w in chunks() if w.any()]
    Z = np.vstack(parts) if isinstance(parts[0], np.ndarray) else sparse.vstack(parts, "csr")
    sides_under(Z, proof)
    return 1.0, 1.0
