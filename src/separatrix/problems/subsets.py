"""Drawing m of a set's n rows, with a chance in proportion to exp(the sum of their scores).

That is n independent coins, given that m of them fall heads (Chen, Dempster and Liu, Biometrika
1994). A shift of the scores changes nothing, so we shift them until m heads are expected. Every
number in the recursions is then a probability, and the chance of m heads is about 1/√n or more.

Tables have one column a set. Smaller sets are padded with scores of −∞.
"""

import numpy as np

from separatrix.certificate import Array
from separatrix.forking import cached_property
from separatrix.problems.dense import sigmoid

MOST_SHIFT_STEPS, CLOSE_COUNT = 200, 0.25


def _shifted(scores: Array, counts: Array) -> Array:
    """By bisection, from around the m-th highest score and the next."""
    ranked, sets = -np.sort(-scores, axis=0), np.arange(len(counts))
    last_in, first_out = ranked[counts - 1, sets], ranked[counts, sets]
    scores = scores - (last_in + first_out) / 2
    high = np.full(len(counts), np.log(len(scores)) + 1)
    low = -high
    for _ in range(MOST_SHIFT_STEPS):
        shift = (low + high) / 2
        excess = sigmoid(scores + shift).sum(axis=0) - counts
        if not (abs(excess) > CLOSE_COUNT).any():
            break
        low = np.where(excess > CLOSE_COUNT, low, shift)
        high = np.where(excess < -CLOSE_COUNT, high, shift)
    return scores + shift


class Subsets:
    def __init__(self, scores: Array, counts: Array) -> None:
        self.scores = _shifted(scores, counts)
        self.heads, self.tails = sigmoid(self.scores), sigmoid(-self.scores)
        # after[i, k]: the chance that rows i and later bring k heads up to m.
        self.after = after = np.zeros((len(scores) + 1, counts.max() + 1, len(counts)))
        after[-1, counts, np.arange(len(counts))] = 1
        for i in reversed(range(len(scores))):
            np.multiply(after[i + 1], self.tails[i], out=after[i])
            after[i, :-1] += after[i + 1, 1:] * self.heads[i]
        self.total = after[0, 0]

    def loss(self, is_drawn: Array) -> float:
        """Minus the log of the chance of these subsets."""
        coins = np.logaddexp(0, np.where(is_drawn, -self.scores, self.scores))
        return float(coins.sum() + np.log(self.total).sum())

    @cached_property
    def before(self) -> Array:
        """before[i, k]: the chance of k heads among the rows before i."""
        before = np.zeros_like(self.after[1:])
        before[0, 0] = 1
        for i in range(len(before) - 1):
            np.multiply(before[i], self.tails[i], out=before[i + 1])
            before[i + 1, 1:] += before[i, :-1] * self.heads[i]
        return before

    @cached_property
    def chances(self) -> tuple[Array, Array]:
        """That each row is drawn, and that it is not. Both keep their digits near zero."""
        drawn = np.einsum("iks,iks->is", self.before[:, :-1], self.after[1:, 1:])
        left = np.einsum("iks,iks->is", self.before, self.after[1:])
        return drawn * self.heads / self.total, left * self.tails / self.total

    def covariance(self, rows: Array) -> Array:
        """Of the sum of the drawn rows, added over the sets. `rows` has the shape (n, sets, p)."""
        drawn = self.chances[0][..., None]
        rows = rows - (drawn * rows).sum(axis=0) / drawn.sum(axis=0)
        # moments[k]: the sum of the drawn rows so far, over the outcomes with k heads.
        moments = np.zeros((self.after.shape[1] - 1, *rows.shape[1:]))
        earlier = np.empty_like(rows)
        for i, row in enumerate(rows):
            earlier[i] = np.einsum("ks,ksp->sp", self.after[i + 1, 1:], moments)
            raised = moments[:-1] + self.before[i, :-2, :, None] * row
            moments *= self.tails[i, :, None]
            moments[1:] += raised * self.heads[i, :, None]
        partners = earlier * (self.heads / self.total)[..., None] + drawn * rows / 2
        half = np.tensordot(rows, partners, ([0, 1], [0, 1]))
        return half + half.T
