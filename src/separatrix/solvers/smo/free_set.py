"""A Newton step on an SVM's free multipliers, which ends in one solve what pairs do slowly."""

import numpy as np

from separatrix.certificate import Array
from separatrix.data.threads import team_for
from separatrix.native import linalg, padded
from separatrix.solvers.linear import solve_once

ROUNDS = 12
ROUNDS_THAT_RELEASE = 6  # Releasing can cycle; fixing alone cannot.
# Of the diagonal, in units of rounding. Equal rows make K singular.
NUDGES = 20 * 10.0 ** np.arange(5)


class _Factor:
    """UᵀU = K, once a nudge outweighs its rounding."""

    def __init__(self, K: Array) -> None:
        self.size, self.team = len(K), team_for(K.size)
        for nudge in NUDGES * np.finfo(K.dtype).eps * K.diagonal().max():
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


def step(K: Array, g: Array, least: Array, most: Array, groups: Array) -> Array | None:
    """Δ within [least, most], summing to zero in each group, that raises g·Δ − ΔᵀKΔ/2; or None.

    Whatever crosses a bound is fixed there, until its Lagrange multiplier asks for its release.
    Each round projects g·U⁻¹ onto the constraints, so one factor serves them all.
    """
    n, factor, members = len(g), _Factor(K), groups == np.unique(groups)[:, None]
    g = g - (members @ g / members.sum(axis=1)) @ members
    wanted, normals = factor.forward(g[None])[0], factor.forward(members)
    gram, n_sums = normals @ normals.T, len(members)
    sides, known = np.zeros(n), np.zeros(0, dtype=int)
    for count in range(ROUNDS):
        new, live = np.setdiff1d(np.flatnonzero(sides), known), sides == 0
        if not (members @ live).all():
            break
        fresh = factor.forward(new[:, None] == np.arange(n))
        normals, known = np.vstack([normals, fresh]), np.append(known, new)
        products = fresh @ normals.T
        gram = np.block([[gram, products[:, : len(gram)].T], [products]])
        fixed, is_held = known[~live[known]], np.append(np.ones(n_sums, bool), ~live[known])
        ends, held = np.where(sides > 0, most, least)[fixed], gram[np.ix_(is_held, is_held)]
        excess = (normals @ wanted)[is_held] - np.append(np.zeros(n_sums), ends)
        multipliers = np.zeros(len(normals))
        multipliers[is_held] = solve_once(held, excess, held.diagonal())
        change = factor.backward(wanted - multipliers @ normals)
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
