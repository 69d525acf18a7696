"""Dual coordinate descent on sparse rows."""

import numpy as np

from separatrix.certificate import Array
from separatrix.loops.jit import vector_jit


@vector_jit
def dual_sweeps(
    data: Array,
    indices: Array,
    indptr: Array,
    y: Array,
    squares: Array,
    softness: Array,
    upper: Array,
    order: Array,
    alpha: Array,
    theta: Array,
    rho: float,
    target: float,
    budget: float,
    seed: int,
) -> tuple[int, float]:
    """Sweep the SVM dual over the rows in `order`, dropping those that look settled.

    The intercept is the multiplier of Σαy = 0, which is also penalised with weight `rho`.
    Ends once the rows' share of the gap is at `target`, or `budget` entries have been read.
    Returns how many rows remain, at the front of `order`, and that share.
    """
    active, slack_allowed, gap = order.size, np.inf, np.inf
    imbalance = 0.0
    for i in range(alpha.size):
        imbalance += alpha[i] * y[i]
    b = theta[-1]
    state = np.uint64(seed) * np.uint64(2654435761) + np.uint64(1)
    while budget > 0 and gap > target:
        for place in range(active - 1, 0, -1):
            state = state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
            other = ((state >> np.uint64(32)) * np.uint64(place + 1)) >> np.uint64(32)
            order[place], order[other] = order[other], order[place]
        gap, worst, kept = 0.0, 0.0, 0
        for place in range(active):
            i = order[place]
            start, stop = np.uint64(indptr[i]), np.uint64(indptr[i + 1])
            score = b
            for e in range(start, stop):
                score += data[e] * theta[np.uint64(indices[e])]
            budget -= indptr[i + 1] - indptr[i] + 8
            slack = 1 - y[i] * score - softness[i] * alpha[i]
            if (alpha[i] == 0 and slack < -slack_allowed) or (
                alpha[i] == upper[i] and slack > slack_allowed
            ):
                continue
            order[kept] = i
            kept += 1
            new = min(
                max(alpha[i] + slack / (squares[i] + rho + softness[i] + 1e-300), 0.0), upper[i]
            )
            if new != alpha[i]:
                worst = max(worst, abs(slack))
                if softness[i] > 0:
                    gap += slack * slack / (2 * softness[i])
                else:
                    gap += slack * (upper[i] - alpha[i]) if slack > 0 else -slack * alpha[i]
                change = (new - alpha[i]) * y[i]
                alpha[i] = new
                for e in range(start, stop):
                    theta[np.uint64(indices[e])] += change * data[e]
                b += rho * change
                imbalance += change
        active, slack_allowed = kept, worst
        b += rho * imbalance
        gap += abs(imbalance)
        budget -= 1
    theta[-1] = b
    return active, gap
