"""Deciding separability: guess in floating point, confirm exactly, and pivot exactly if need be.

A witness shows that some vectors z lie on the boundary of every weakly separating rule, and
so does everything in their span. The search repeats on the rest, within the null space of
those vectors, until the rest is separable or nothing is left.
"""

from dataclasses import dataclass

import numpy as np

from separatrix.certificate import Array, Matrix, SeparationProof, Witness
from separatrix.data.arrays import canonical_csr, is_sparse
from separatrix.solvers.monitor import Monitor
from separatrix.solvers.separation import exact
from separatrix.solvers.separation.guesses import SeparatorGuess, guesses, rounded_witness
from separatrix.solvers.separation.min_norm import nearest_point


@dataclass(frozen=True)
class _Face:
    """The vectors that are still undecided, in the directions that are still open."""

    Z: Matrix
    numbers: Array
    columns: Array  # The columns that the witnesses touch.
    null: Array  # Their null space there, in integers.
    inside: Array  # Z·null for the undecided vectors, rounded.
    powers: list[int]  # Of two, by which its columns were divided.
    others: Array  # The other columns in use, which pass through unchanged.

    @classmethod
    def beyond(cls, Z: Matrix, basis: Array) -> "_Face":
        columns, null = exact.null_space(Z[basis])
        others = np.setdiff1d(exact.touched(Z), columns)
        inside, powers = exact.rounded_product(Z[:, columns], null)
        mask = np.zeros(Z.shape[1])
        mask[others] = 1
        numbers = np.flatnonzero((abs(Z) @ mask > 0) | (inside != 0).any(axis=1))
        moving = np.flatnonzero(inside.any(axis=0))
        inside, powers = inside[numbers][:, moving], [powers[j] for j in moving]
        return cls(Z, numbers, columns, null[:, moving], inside, powers, others)

    @property
    def _outside(self) -> Matrix:
        is_all = (len(self.numbers), len(self.others)) == self.Z.shape
        return self.Z if is_all else self.Z[self.numbers][:, self.others]

    def floats(self) -> tuple[Matrix, list[int]]:
        """The rounded vectors, and the power of two by which each column was divided."""
        if not self.powers:
            return self._outside, [0] * len(self.others)
        bits = np.frexp(abs(self.inside).max(axis=0))[1]
        rounded = np.ldexp(self.inside, -bits)
        powers = (bits + self.powers).tolist() + [0] * len(self.others)
        if not is_sparse(self.Z):
            return np.hstack([rounded, self._outside]), powers
        from scipy.sparse import hstack

        return hstack([canonical_csr(rounded), self._outside], format="csr"), powers

    def integers(self) -> tuple[Array, list[int]]:
        """The exact vectors, with columns of like size, and the powers as in `floats`."""
        outside, exponents = exact.as_integers(exact.filled(self._outside))
        inside, exponent = np.zeros((len(self.numbers), 0), object), 0
        if len(used := np.flatnonzero((self.null != 0).any(axis=1))):
            rows = exact.filled(self.Z[self.numbers][:, self.columns[used]])
            inside, exponent = exact.exact_product(rows, self.null[used])
        table = np.hstack([inside, outside])
        bits = np.array([exact.bit_length(column) for column in table.T])
        spare = bits.max() - bits
        powers = np.append(np.full(inside.shape[1], exponent), exponents) - spare
        return table << spare.astype(object), powers.tolist()

    def direction(self, coordinates: Array, powers: list[int]) -> tuple[int, ...]:
        """θ in integers, from integer coordinates for columns divided by 2^power."""
        scaled = coordinates << (max(powers) - np.array(powers)).astype(object)
        theta = np.zeros(self.Z.shape[1], object)
        theta[self.columns] = self.null @ scaled[: self.null.shape[1]]
        theta[self.others] = scaled[self.null.shape[1] :]
        return tuple(int(value) for value in theta // max(np.gcd.reduce(theta), 1))


def _step(
    face: _Face, earlier: Array, intercepts: Array, monitor: Monitor
) -> tuple[int, ...] | Witness:
    """A direction that is positive on the whole face, or one more witness."""
    rounded, powers = face.floats()
    for guess in guesses(rounded, intercepts, monitor):
        monitor.require_time()
        if isinstance(guess, SeparatorGuess):
            theta = guess.theta
            if not (np.isfinite(theta).all() and theta.any()):
                continue
            integers, exponents = exact.as_integers(theta[None])
            direction = face.direction(integers[0], (np.array(powers) - exponents).tolist())
            if (exact.signs(face.Z, direction)[face.numbers] > 0).all():
                return direction
        elif (found := rounded_witness(rounded, guess.weights, intercepts)) is not None:
            witness = Witness(face.numbers[found.vectors], found.weights, face.numbers[found.basis])
            if exact.witness_holds(face.Z, witness, earlier):
                return witness
    monitor.require_time()
    table, powers = face.integers()
    nearest = nearest_point(table, monitor)
    if nearest.point.any():
        return face.direction(nearest.point, powers)
    used = face.numbers[nearest.rows]
    return Witness(used, tuple(nearest.weights), used)


def prove(
    Z: Matrix, width: int, fit_intercept: bool, so_far: SeparationProof | None, monitor: Monitor
) -> SeparationProof:
    """Without `so_far`, decide only yes or no. With it, go on to the kind of separation."""
    witnesses = () if so_far is None else so_far.witnesses
    while True:
        earlier = np.concatenate([np.zeros(0, dtype=int), *(w.basis for w in witnesses)])
        face = _Face.beyond(Z, earlier)
        if not witnesses and len(face.numbers) < Z.shape[0]:  # A zero vector is its own witness.
            zero = np.setdiff1d(np.arange(Z.shape[0]), face.numbers)[:1]
            result: tuple[int, ...] | Witness = Witness(zero, (1,), zero[:0])
        elif not len(face.numbers):
            result = (0,) * Z.shape[1]
        else:
            is_plain = fit_intercept and not len(earlier)
            intercepts = (
                np.flatnonzero(face.others % width == width - 1) if is_plain else np.zeros(0, int)
            )
            result = _step(face, earlier, intercepts, monitor)
        if not isinstance(result, Witness):
            return SeparationProof(fit_intercept, result, witnesses)
        witnesses += (result,)
        if so_far is None:
            return SeparationProof(fit_intercept, None, witnesses)


def finished(Z: Matrix, width: int, fit_intercept: bool, monitor: Monitor) -> SeparationProof:
    """A proof of the kind of separation, with its direction."""
    proof = prove(Z, width, fit_intercept, None, monitor)
    return proof if proof.direction is not None else prove(Z, width, fit_intercept, proof, monitor)
