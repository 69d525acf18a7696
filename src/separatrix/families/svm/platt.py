"""A sigmoid for each pair's scores, fitted on held-out rows.

After Platt (1999), with the Newton steps of Lin, Lin and Weng (Machine Learning, 2007).
"""

from collections.abc import Callable

import numpy as np

from separatrix.certificate import Array
from separatrix.data.dataset import Dataset
from separatrix.data.folds import deal
from separatrix.models.rules import pairs

FOLDS = 5
MOST_STEPS = 100
HELD_OUT_TOL = 1e-4  # These fits only place the sigmoids.


def plane_numbers(k: int) -> Array:
    """For each class, its k − 1 planes in the order of the other class."""
    first, second = np.array(pairs(k)).T
    table = np.zeros((k, k), dtype=int)
    table[first, second] = table[second, first] = np.arange(len(first))
    return table[~np.eye(k, dtype=bool)].reshape(k, k - 1)


def held_out_scores(labels: Array, score: Callable[[Array, Array], Array]) -> Array:
    """For each row, its score on its class's planes in a fit without its fold.

    `score` takes masks of the rows to fit and of those to score, and gives one column a plane.
    """
    counts, folds = np.bincount(labels), deal(labels, FOLDS)
    scores, planes = np.zeros((len(labels), len(counts) - 1)), plane_numbers(len(counts))
    is_alone = counts[labels] == 1  # Such a row stays in, so that its class does.
    for fold in np.unique(folds):
        test = folds == fold
        scores[test] = np.take_along_axis(
            score(~test | is_alone, test), planes[labels[test]], axis=1
        )
    return scores


def sigmoids(data: Dataset, rows: Array, scores: Array) -> Array:
    """A and B for each plane, where its positive class has the probability 1/(1 + exp(A·s + B))."""
    k, labels = len(data.classes), data.labels[rows]
    planes, s = plane_numbers(k)[labels].ravel(), scores.ravel()
    w = np.repeat(data.own_weights(rows), k - 1)
    is_positive = np.array(pairs(k))[planes, 0] == np.repeat(labels, k - 1)

    def total(values: Array) -> Array:
        return np.bincount(planes, w * values)

    positives, negatives = total(is_positive), total(~is_positive)
    target = np.where(is_positive, 1 - 1 / (positives[planes] + 2), 1 / (negatives[planes] + 2))

    def measure(A: Array, B: Array) -> tuple[Array, Array]:
        z = A[planes] * s + B[planes]
        softened = np.maximum(z, 0) + np.log1p(np.exp(-abs(z)))
        return total(softened - (1 - target) * z), np.exp(-softened)

    theta = np.array([0 * positives, np.log((negatives + 1) / (positives + 1))])
    (loss, p), length = measure(*theta), np.ones(len(positives))
    for _ in range(MOST_STEPS):
        slopes, h = np.array([total(s * (target - p)), total(target - p)]), p * (1 - p)
        aa, ab, bb = total(s * s * h) + 1e-12, total(s * h), total(h) + 1e-12
        step = np.array([ab * slopes[1] - bb * slopes[0], ab * slopes[0] - aa * slopes[1]])
        step *= length / np.maximum(aa * bb - ab * ab, 1e-12 * aa * bb)
        if not (abs(step * slopes).sum(axis=0) > 1e-8 * loss).any():
            break
        trial, q = measure(*(theta + step))
        falls = trial <= loss
        theta, loss = np.where(falls, theta + step, theta), np.minimum(trial, loss)
        p, length = np.where(falls[planes], q, p), np.where(falls, 1.0, length / 2)
    return theta
