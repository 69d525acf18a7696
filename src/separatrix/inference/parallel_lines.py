"""Brant's test of proportional odds (Biometrics 1990).

Each threshold gets a two-class fit of its own, and Wald's test asks whether their slopes are
equal. With robust, clustered or survey errors, their joint covariance is a sandwich too.
"""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from separatrix.certificate import Array
from separatrix.families.ordered import OrderedDesign
from separatrix.inference.analysis import Analysis, wald_statistic
from separatrix.problems.dense import weighted_gram
from separatrix.problems.likelihood import Likelihood
from separatrix.solvers.likelihood.method import inverse_within, minimize
from separatrix.solvers.monitor import Monitor

TARGET, MOST_STEPS = 1e-14, 200
STILL_MOVING = 1e-2  # In a score, at the end. Under separation each step moves some by about 1.


def _splits(analysis: Analysis, design: OrderedDesign) -> tuple[Array, Array] | None:
    """The splits' slopes in the orthonormal columns, and their covariance. None if one diverges."""
    loss, n = design.likelihood, len(design.rows)
    columns = np.vstack([loss.columns, np.full(n, loss.unit)])
    size, count, everything = len(columns), len(loss.start), np.eye(len(columns))
    gammas, inverses, chances, scores = [], [], [], []
    for j in range(count):
        split = Likelihood(
            columns, (loss.labels > j).astype(np.int64), loss.weights, 2, np.zeros((1, n))
        )
        monitor, start = Monitor(max_iter=MOST_STEPS), split.at(np.zeros(size))
        best = minimize(split, start, everything, TARGET, monitor, may_diverge=True)
        inverse = inverse_within(split.information(best), everything)
        next_step = inverse @ best.gradient @ columns
        if monitor.limit or not abs(next_step).max() < STILL_MOVING:
            return None
        gammas.append(best.gamma[:-1])
        inverses.append(inverse[:-1])
        chances.append(split.probabilities(best.residuals))
        if analysis.request.is_robust:
            scores.append(inverse[:-1] @ columns * best.residuals)
    if analysis.request.is_robust:
        return np.array(gammas), analysis.units.variance(np.vstack(scores) * loss.weights)
    covariance = np.zeros((count, size - 1, count, size - 1))
    for j, inverse in enumerate(inverses):
        covariance[j, :, j] = inverse[:, :-1]
    for low, high in combinations(range(count), 2):
        shared = weighted_gram(columns, loss.weights * chances[high][1] * chances[low][0])
        covariance[low, :, high] = block = inverses[low] @ shared @ inverses[high].T
        covariance[high, :, low] = block.T
    return np.array(gammas), covariance.reshape(count * (size - 1), -1)


def parallel_lines(analysis: Analysis, terms: Sequence[Sequence[int]]) -> Array:
    """For all slopes together, and then for each of these sets of features: statistic, df and p."""
    design = analysis.design
    assert isinstance(design, OrderedDesign)
    kept, p = np.flatnonzero(design.kept[:-1]), design.X.shape[1]
    differences = np.diff(np.eye(len(design.likelihood.start)), axis=0)
    chosen = [np.ones(p, bool), *(np.isin(kept, own) for own in terms)]
    slopes = [np.eye(p), *(design.basis[:p, :p][each] for each in chosen[1:])]
    counts = np.array([len(differences) * len(each) for each in slopes])
    statistics = np.full(len(counts), np.nan)
    if counts[0] and not analysis.n_separated and (found := _splits(analysis, design)):
        gammas, covariance = found
        for place in np.flatnonzero(counts):
            if not analysis.supports(analysis.functionals[:, :p][:, chosen[place]]):
                continue
            L = np.kron(differences, np.linalg.qr(slopes[place].T)[0].T)
            statistics[place] = wald_statistic(L @ gammas.ravel(), L @ covariance @ L.T)
    return np.array([statistics, counts, analysis.p(statistics, counts)])
