"""A Newton step on an SVM's free multipliers, which ends in one solve what pairs do slowly."""

import numpy as np

from separatrix.certificate import Array
from separatrix.data.threads import parallel_map, slices, team_for
from separatrix.native import linalg, padded

ROUNDS = 12
ROWS_AT_ONCE = 96
ROUNDS_THAT_RELEASE = 6  # Releasing can cycle; fixing alone cannot.
# Of the diagonal, in units of rounding. Equal rows make K singular.
NUDGES = 20 * 10.0 ** np.arange(5)


class _Factor:
    """UᵀU = K, once a nudge outweighs its rounding."""

    def __init__(self, K: Array, nudges: Array = NUDGES) -> None:
        self.size, self.team = len(K), team_for(K.size)
        for nudge in nudges * np.finfo(K.dtype).eps * K.diagonal().max():
            self.U = padded(len(K), len(K), K.dtype, K, 64)
            np.fill_diagonal(self.U, K.diagonal() + nudge)
            if not linalg.factorize(self.U, 0.0, self.team):
                break

    def forward(self, rows: Array) -> Array:
        """rows·U⁻¹"""
        B = padded(len(rows), self.size, self.U.dtype, rows, 64)
        linalg.solve_forward(self.U, B, self.team)
        return B[:, : self.size].astype(float)

    def backward(self, b: Array) -> Array:
        """U⁻¹·b"""
        b = b.astype(self.U.dtype)
        linalg.solve_backward(self.U, b)
        return b.astype(float)


class _Normals:
    """The constraints' normals so far, with their inner products."""

    def __init__(self, n: int) -> None:
        self._rows, self._products, self._count = np.empty((0, n)), np.empty((0, 0)), 0

    @property
    def rows(self) -> Array:
        return self._rows[: self._count]

    def add(self, fresh: Array) -> None:
        first, self._count = self._count, self._count + len(fresh)
        if (extra := 3 * self._count // 2 - len(self._rows)) > self._count // 2:
            self._rows = np.concatenate([self._rows, np.empty((extra, self._rows.shape[1]))])
            self._products = np.pad(self._products, (0, extra))
        self._rows[first : self._count] = fresh

        def multiply(part: slice) -> None:
            own = slice(first + part.start, first + part.stop)
            self._products[own, : own.stop] = self._rows[own] @ self._rows[: own.stop].T

        parallel_map(multiply, slices(len(fresh), ROWS_AT_ONCE)[::-1])

    def gram(self, chosen: Array) -> Array:
        """Only its upper triangle is set."""
        return self._products[np.ix_(chosen, chosen)].T


def step(K: Array, g: Array, least: Array, most: Array, groups: Array) -> Array | None:
    """Δ within [least, most], summing to zero in each group, that raises g·Δ − ΔᵀKΔ/2; or None.

    Whatever crosses a bound is fixed there, until its Lagrange multiplier asks for its release.
    Each round projects g·U⁻¹ onto the constraints, so one factor serves them all.
    """
    n, factor, members = len(g), _Factor(K), groups == np.unique(groups)[:, None]
    g = g - (members @ g / members.sum(axis=1)) @ members
    wanted, normals, n_sums = factor.forward(g[None])[0], _Normals(n), len(members)
    normals.add(factor.forward(members))
    sides, known = np.zeros(n), np.zeros(0, dtype=int)
    for count in range(ROUNDS):
        new, live = np.setdiff1d(np.flatnonzero(sides), known), sides == 0
        if not (members @ live).all():
            break
        normals.add(factor.forward(new[:, None] == np.arange(n)))
        known = np.append(known, new)
        fixed, is_held = known[~live[known]], np.append(np.ones(n_sums, bool), ~live[known])
        ends = np.where(sides > 0, most, least)[fixed]
        excess = (normals.rows @ wanted)[is_held] - np.append(np.zeros(n_sums), ends)
        held = _Factor(normals.gram(np.flatnonzero(is_held)), np.append(0, NUDGES))
        multipliers = np.zeros(len(is_held))
        multipliers[is_held] = held.backward(held.forward(excess[None])[0])
        change = factor.backward(wanted - multipliers @ normals.rows)
        change[fixed] = ends
        # Cancellation leaves a little over.
        change -= (members @ change / (members & live).sum(axis=1)) @ members * live
        crossed = np.sign(change - np.clip(change, least, most))
        points_inward = multipliers[is_held][n_sums:] * sides[fixed] < 0
        released = fixed[points_inward & (count < ROUNDS_THAT_RELEASE)]
        if not (crossed.any() or len(released)):
            return change if change @ (g - K @ change.astype(K.dtype) / 2) > 0 else None
        sides[released] = 0
        sides += crossed
    return None
