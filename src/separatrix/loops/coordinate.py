"""Dual coordinate descent on sparse rows."""

import numpy as np

from separatrix.certificate import Array
from separatrix.loops.jit import vector_jit
from separatrix.loops.lanes import prefetch


@vector_jit
def dual_sweeps(
    data: Array,
    indices: Array,
    indptr: Array,
    facts: Array,
    order: Array,
    alpha: Array,
    theta: Array,
    rho: float,
    target: float,
    budget: float,
    seed: int,
) -> tuple[int, float]:
    """Sweep the SVM dual over the rows in `order`, dropping those that look settled.

    A row of `facts` holds y, ‖x‖², the squared hinge's softness and the upper bound on α.
    The intercept is the multiplier of Σαy = 0, which is also penalised with weight `rho`.
    Ends once the rows' share of the gap is at `target`, or `budget` entries have been read.
    Returns how many rows remain, at the front of `order`, and that share.
    """
    active, slack_allowed, gap = order.size, np.inf, np.inf
    imbalance = 0.0
    for i in range(alpha.size):
        imbalance += alpha[i] * facts[i, 0]
    b = theta[-1]
    state = np.uint64(seed) * np.uint64(2654435761) + np.uint64(1)
    while budget > 0 and gap > target:
        for place in range(active - 1, 0, -1):
            state = state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
            other = ((state >> np.uint64(32)) * np.uint64(place + 1)) >> np.uint64(32)
            order[place], order[other] = order[other], order[place]
        gap, worst, kept = 0.0, 0.0, 0
        for place in range(active):
            # Rows come in a random order, so ask for their memory a few turns early.
            far, near = order[min(place + 16, active - 1)], order[min(place + 8, active - 1)]
            prefetch(indptr, far)
            prefetch(facts, far * 4)
            prefetch(alpha, far)
            for offset in (0, 8, 16):
                prefetch(data, indptr[near] + offset)
                prefetch(indices, indptr[near] + offset)
            i = order[place]
            y, square, softness, upper = facts[i, 0], facts[i, 1], facts[i, 2], facts[i, 3]
            start, stop = np.uint64(indptr[i]), np.uint64(indptr[i + 1])
            score = b
            for e in range(start, stop):
                score += data[e] * theta[np.uint64(indices[e])]
            budget -= indptr[i + 1] - indptr[i] + 8
            slack = 1 - y * score - softness * alpha[i]
            if (alpha[i] == 0 and slack < -slack_allowed) or (
                alpha[i] == upper and slack > slack_allowed
            ):
                continue
            order[kept] = i
            kept += 1
            new = min(max(alpha[i] + slack / (square + rho + softness + 1e-300), 0.0), upper)
            if new != alpha[i]:
                worst = max(worst, abs(slack))
                if softness > 0:
                    gap += slack * slack / (2 * softness)
                else:
                    gap += slack * (upper - alpha[i]) if slack > 0 else -slack * alpha[i]
                change = (new - alpha[i]) * y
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
