"""What the data leaves open, though the fitted model has a number for it.

An aliased column's coefficient is set to zero, and a limit is held as one far point of its cone.
A value that depends on either choice is no estimate.
"""

import numpy as np

from separatrix.certificate import Array
from separatrix.forking import cached_property
from separatrix.inference.analysis import Analysis

NEGLIGIBLE = 1e-7  # Of the terms of a sum.


class Estimable:
    """X holds features, and perhaps an offset. `theta_slopes` are those of a `Response`."""

    def __init__(self, analysis: Analysis, theta_slopes: Array, is_cumulative: bool) -> None:
        self.analysis, self.theta_slopes, self.is_cumulative = analysis, theta_slopes, is_cumulative
        self.width = theta_slopes.shape[1] - 1

    @cached_property
    def _reach(self) -> Array:
        """Of each kept feature, and of the intercept."""
        reach, kept = np.append(np.zeros(self.width), 1), self.analysis.kept[:-1]
        reach[:-1][kept] = abs(self.analysis.design.X[:, : kept.sum()]).max(axis=0, initial=0)
        return reach

    def is_aliased(self, X: Array, is_change: bool = False) -> Array:
        """For each row, or change of one: whether it breaks a relation of the fitted rows."""
        if (V := self.analysis.aliases) is None:
            return np.zeros(len(X), bool)
        rows = np.column_stack([X[:, : self.width], np.full(len(X), not is_change)])
        return (abs(rows @ V) > NEGLIGIBLE * (abs(rows) + self._reach) @ abs(V)).any(axis=1)

    @cached_property
    def _cone(self) -> tuple[Array, Array]:
        """How θ moves along each direction; and the vectors on which none of the cone falls."""
        assert self.analysis.cone
        directions, strict = self.analysis.cone.in_floats()
        return self.theta_slopes @ directions, _distinct_rays(strict)[0]

    def drifts(self, X: Array, is_change: bool = False) -> Array:
        """Of the scores along the directions of a separation: (rows, planes, directions)."""
        if not self.analysis.cone:
            return np.zeros((len(X), len(self.theta_slopes), 0))
        rows = np.column_stack([X[:, : self.width], np.full(len(X), not is_change)])
        found = (rows @ self._cone[0]).swapaxes(0, 1)
        sizes = (abs(rows) + self._reach) @ abs(self._cone[0]).max(axis=0)
        return np.where(abs(found) > NEGLIGIBLE * sizes[:, None], found, 0)

    def _signs(self, drifts: Array) -> Array:
        """Of each on the cone, or NaN if it takes both. By Farkas' lemma, one that never falls
        is a positive combination of the cone's vectors.
        """
        from scipy.optimize import nnls

        def sign(ray: Array) -> float:
            sides = (s for s in (1, -1) if nnls(self._cone[1].T, s * ray)[1] < 10 * NEGLIGIBLE)
            return next(sides, np.nan) if ray.any() else 0

        rays, places = _distinct_rays(drifts.reshape(-1, drifts.shape[-1]))
        return np.array([*map(sign, rays)], float)[places].reshape(drifts.shape[:-1])

    def is_undetermined(self, X: Array) -> Array:
        """For each row: whether its probabilities depend on the way to the limit."""
        if self.analysis.rank - self.analysis.felt.shape[1] < 2:
            return np.zeros(len(X), bool)
        drifts = self.drifts(X)
        if self.is_cumulative or drifts.shape[1] == 1:
            return np.asarray(np.isnan(self._signs(drifts)).any(axis=1))
        leads = drifts[:, :, None] - drifts[:, None]
        leads[abs(leads) <= NEGLIGIBLE * abs(drifts[:, None])] = 0
        signs = self._signs(leads)
        is_left = ~np.asarray((signs < 0).any(axis=2))
        return np.asarray((np.isnan(signs) & is_left[:, None] & is_left[..., None]).any((1, 2)))

    def is_open(self, X: Array) -> Array:
        return self.is_aliased(X) | self.is_undetermined(X)


def _distinct_rays(vectors: Array) -> tuple[Array, Array]:
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    rays = (vectors / np.where(lengths > 0, lengths, 1)).round(9)
    distinct, places = np.unique(rays, axis=0, return_inverse=True)
    return distinct, places.ravel()
