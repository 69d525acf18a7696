"""Influential rows, variance inflation, and an interval for the AUC."""

from collections.abc import Sequence

import numpy as np

from separatrix.certificate import Array
from separatrix.data.threads import slices
from separatrix.families.logistic.sandwich import summed
from separatrix.inference.analysis import Analysis
from separatrix.inference.student import two_sided_quantile
from separatrix.models.metrics import auc_limits, placements

ENTRIES_AT_ONCE = 1 << 23
WHOLE_LEVERAGE = 1e-9  # Closer to 1, a row alone determines a coefficient.


def _score_covariances(analysis: Analysis) -> Array:
    """For each row, that of its predictors under the inverse information."""
    likelihood, (count, n) = analysis.likelihood, analysis.best.residuals.shape
    variances, axes = np.linalg.eigh(analysis.inverse)
    roots, total = (axes * np.sqrt(abs(variances))).T, np.zeros((n, count, count))
    for part in slices(len(roots), max(ENTRIES_AT_ONCE // (n * count), 1)):
        moves = np.array([likelihood.moves(root) for root in roots[part]])
        total += np.einsum("jan,jbn->nab", moves, moves, optimize=count > 2)
    return total


def influence(analysis: Analysis, positions: Array) -> tuple[Array, Array, Array]:
    """The rows' positions, their leverages and Cook's distances (Pregibon, Ann. Statist. 1981).

    The distance is that of one Newton step without the row. A matched set leaves as a whole: it
    is known by its first row, has no leverage, and its step keeps the whole information.
    """
    likelihood, best, size = analysis.likelihood, analysis.best, max(analysis.felt.shape[1], 1)
    positions, sets = positions[analysis.design.rows], analysis.design.sets
    if sets is not None:
        scores = summed(likelihood.scores(best.residuals, slice(None)), sets)
        distances = (analysis.inverse @ scores * scores).sum(axis=0) / size
        firsts = positions[np.diff(sets, prepend=-1) > 0]
        return firsts, np.full(len(firsts), np.nan), distances

    # A row of counts is two rows of the likelihood, with the same predictors.
    distinct, firsts, places = np.unique(positions, return_index=True, return_inverse=True)

    def merged(table: Array) -> Array:
        return np.array([np.bincount(places, row * likelihood.weights) for row in table]).T

    count, ones = len(best.residuals), np.ones(len(positions))
    curvatures = [
        merged(likelihood.curvature(best, np.outer(unit, ones))) for unit in np.eye(count)
    ]
    covariances = _score_covariances(analysis)[firsts]
    hats = np.stack(curvatures, axis=2) @ covariances
    rest = np.eye(count) - hats
    is_alone = np.linalg.det(rest) < WHOLE_LEVERAGE
    rest[is_alone] = np.eye(count)
    steps = np.linalg.solve(rest, merged(best.residuals)[..., None])[..., 0]
    distances = np.einsum("na,nab,nb->n", steps, covariances, steps) / size
    return distinct, np.einsum("naa->n", hats), np.where(is_alone, np.nan, distances)


def variance_inflation(analysis: Analysis, terms: Sequence[Sequence[int]]) -> Array:
    """For each set of features, Fox and Monette's generalised factor (JASA 1992), and its df.

    With several classes, the factor is the geometric mean of each class's own.
    """
    logs, counts = np.zeros((2, len(terms)))
    entries = [
        (j, e) for j, e in enumerate(analysis.entries) if e.is_slope and analysis.is_finite[j]
    ]
    for label in (labels := {entry.label for _, entry in entries}):
        places, features = zip(
            *((j, e.feature) for j, e in entries if e.label == label), strict=True
        )
        errors = analysis.errors[list(places)]
        correlation = analysis.covariance[np.ix_(places, places)] / errors / errors[:, None]
        if not np.linalg.eigvalsh(correlation)[0] > 1e-15:
            return np.array([logs + np.nan, counts])
        inverse = np.linalg.inv(correlation)
        for t, own in enumerate(terms):
            block = np.ix_(*[np.isin(features, own)] * 2)
            logs[t] += np.linalg.slogdet(correlation[block] @ inverse[block])[1]
            counts[t] = max(counts[t], len(block[0]))
    return np.array([np.where(counts > 0, np.exp(logs / max(len(labels), 1)), np.nan), counts])


def auc(analysis: Analysis, scores: Array, is_case: Array) -> tuple[float, ...]:
    """Of a two-class fit's own rows: the area, DeLong's error and two limits.

    With sandwich errors, the rows' parts in the area are summed by the same units.
    """
    weights, rows = analysis.likelihood.weights, analysis.design.rows
    area, parts, variance = placements(scores[rows], is_case[rows], weights)
    if analysis.request.is_robust and np.isfinite(analysis.df):
        variance = float(analysis.units.variance((weights * parts)[None])[0, 0])
    height = two_sided_quantile(analysis.request.level, analysis.df)
    return area, float(np.sqrt(variance)), *auc_limits(area, variance, height)
