"""Which points SMO gets next, as in Wen et al. (JMLR 2018)."""

from itertools import pairwise

import numpy as np

from separatrix.certificate import Array
from separatrix.problems.dual import Dual

SIZE = 1536  # Its float32 kernel matrix takes 9 MB, and stays in the last-level cache.
PLAIN_VIOLATION = 0.1  # In units of the margin.


def choose(
    dual: Dual,
    beta: Array,
    residuals: Array,
    margin: float,
    previous: Array,
    rng: np.random.Generator,
) -> Array:
    """Each group's violators on each side, and the free part of the last set, against zigzag.

    The very worst violators are often neighbours, of which only a few would move. So among
    plain violators the choice is random.
    """
    if len(beta) <= SIZE + SIZE // 4:
        return np.arange(len(beta))
    kept, residuals = previous[dual.is_free(beta)[previous]][-SIZE // 2 :], residuals.copy()
    plain = np.flatnonzero(abs(residuals) > PLAIN_VIOLATION * margin)
    shuffled = margin * (PLAIN_VIOLATION + rng.random(len(plain)))
    residuals[plain] = np.sign(residuals[plain]) * shuffled
    count, fresh = (SIZE - len(kept)) // (2 * (len(dual.group_starts) - 1)), [kept[:0]]
    for can_move, sign in ((beta < dual.high, -1), (beta > dual.low, 1)):
        scores = np.where(can_move, sign * residuals, np.inf)
        scores[kept] = scores[np.concatenate(fresh)] = np.inf
        for first, stop in pairwise(dual.group_starts):
            best = np.arange(first, stop)
            if len(best) > count:
                best = first + np.argpartition(scores[first:stop], count)[:count]
            fresh.append(best[np.isfinite(scores[best])])
    # Alternate the sides, so that the part kept next time holds both.
    ranks = np.concatenate([np.arange(len(part)) for part in fresh])
    return np.append(kept, np.concatenate(fresh)[np.argsort(ranks, kind="stable")[::-1]])
