"""Whether there are enough clusters for a test with sandwich errors to keep its size."""

from dataclasses import dataclass

import numpy as np

from separatrix.certificate import Array
from separatrix.families.logistic.sandwich import IndependentUnits
from separatrix.problems.dense import DenseLoss
from separatrix.problems.likelihood import Value

# A cluster's scores sum to nearly zero in any direction that it alone determines. So where few
# clusters bear on a test, as with two treated ones, the errors are both too small and too noisy.
NOMINAL_SIZE, LARGEST_SIZE = 0.05, 0.15
LEAST_SHARE, MOST_CLUSTERS = 0.02, 200  # The lesser clusters hide almost none of a variance.


@dataclass(frozen=True)
class Testability:
    """Which tests the clusters can support, if the model is right.

    With information I = Σ I_g and v = I⁻¹c, cluster g's score is expected to show
    vᵀI_g v − vᵀI_g I⁻¹ I_g v of the variance vᵀIv. Satterthwaite's rule gives the sum's df.
    """

    likelihood: DenseLoss
    point: Value
    inverse: Array
    units: IndependentUnits

    def _moves(self, direction: Array) -> tuple[Array, Array]:
        """For each row: how its predictors move, and its weighted residuals."""
        moves = self.likelihood.moves(direction)
        return moves, self.likelihood.weights * self.likelihood.curvature(self.point, moves)

    def _shown(self, directions: Array) -> tuple[float, float]:
        """For directions of unit variance: the share of it that shows, and the df of that."""
        units, q = self.units, len(directions)
        assert units.numbers is not None
        shares = np.zeros(units.count)
        for direction in directions:
            moves, images = self._moves(direction)
            shares += np.bincount(units.numbers, (moves * images).sum(axis=0) / units.copies)
        large = np.flatnonzero(shares > LEAST_SHARE)
        members = [
            units.members[unit] for unit in large[np.argsort(-shares[large])[:MOST_CLUSTERS]]
        ]
        # For each of those clusters and each direction v: I_g·v.
        gradients = np.zeros((len(members), q, self.likelihood.size))
        for j, direction in enumerate(directions if members else ()):
            images = self._moves(direction)[1]
            for own, rows in zip(gradients, members, strict=True):
                own[j] = self.likelihood.scores(images[:, rows], rows).sum(axis=1)
        hidden, spread = 0.0, 1e-12
        for own, rows in zip(gradients, members, strict=True):
            copies = units.copies[rows[0]]
            of_one_copy = own / copies
            lost = of_one_copy @ self.inverse @ of_one_copy.T
            shown = directions @ of_one_copy.T - lost
            hidden += copies * lost.trace()
            spread += copies * (shown.trace() ** 2 + (shown**2).sum())
        visible = max(1 - hidden / q, 0.0)
        return visible, q * (q + 1) * visible**3 / spread

    def allows(self, tested: Array, given: Array | None = None) -> bool:
        """Whether a test of these combinations of γ, with those `given`, would keep its size."""
        from scipy.special import fdtrc, fdtri

        q, G = tested.shape[1], self.units.n_independent
        if given is not None and given.size:
            q, reach = q - given.shape[1], given.T @ self.inverse
            tested = tested - given @ np.linalg.lstsq(reach @ given, reach @ tested)[0]
        variances, axes = np.linalg.eigh(tested.T @ self.inverse @ tested)
        if not (q < G and variances[-q] > 0):
            return False
        visible, df = self._shown((self.inverse @ tested @ axes[:, -q:] / variances[-q:] ** 0.5).T)
        visible *= G / (G - 1) if self.units.is_corrected else 1
        critical = fdtri(q, G - q, 1 - NOMINAL_SIZE) * (G - 1) / (G - q) * visible
        left = df - q + 1
        return bool(left > 0 and fdtrc(q, left, critical * left / df) <= LARGEST_SIZE)
