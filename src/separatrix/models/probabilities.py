"""From scores to probabilities."""

import numpy as np

from separatrix.certificate import Array

PAIR_FLOOR = 1e-7  # LIBSVM keeps each pair's probability this far from 0 and 1.


def log_softmax(scores: Array) -> Array:
    shifted = scores - scores.max(axis=1, keepdims=True)
    others = np.exp(shifted)
    others[np.arange(len(scores)), shifted.argmax(axis=1)] = 0
    return shifted - np.log1p(others.sum(axis=1, keepdims=True))


def coupled(scores: Array, pairs: list[tuple[int, int]], platt: Array, order: Array) -> Array:
    """Platt's sigmoid on each pair, joined by the second method of Wu, Lin and Weng (JMLR 2004).

    The iteration visits the classes in the file's order and stops as early as LIBSVM's does,
    so that the probabilities match the ones that LIBSVM prints.
    """
    n, k = len(scores), len(order)
    first = np.exp(-np.logaddexp(0, scores * platt[0] + platt[1]))
    first = np.clip(first, PAIR_FLOOR, 1 - PAIR_FLOOR)
    i, j = np.array(pairs).T
    r = np.zeros((n, k, k))
    r[:, i, j], r[:, j, i] = first, 1 - first
    if k == 2:
        return r.sum(axis=2)
    Q = -r * r.transpose(0, 2, 1)
    Q[:, np.arange(k), np.arange(k)] = (r * r).sum(axis=1)
    p, going = np.full((n, k), 1 / k), np.ones(n, dtype=bool)
    for _ in range(max(100, k)):
        for place, c in enumerate(np.argsort(order)):
            image = np.einsum("nab,nb->na", Q, p)
            level = (image * p).sum(axis=1)
            if place == 0:
                going &= abs(image - level[:, None]).max(axis=1) >= 0.005 / k
            p[:, c] += going * (level - image[:, c]) / Q[:, c, c]
            p /= p.sum(axis=1, keepdims=True)
        if not going.any():
            break
    return p
