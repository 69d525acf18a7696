"""A fit's probabilities as functions of its parameters, for the delta method.

An interval is made for the logit of a probability, so it stays between 0 and 1. With two classes
that is the usual interval of the linear predictor.
"""

from dataclasses import replace

import numpy as np

from separatrix.certificate import Array
from separatrix.data.threads import slices
from separatrix.forking import cached_property
from separatrix.inference.analysis import Analysis
from separatrix.inference.estimable import Estimable
from separatrix.inference.student import two_sided_quantile
from separatrix.models.model import Model
from separatrix.models.probabilities import log_softmax
from separatrix.problems.dense import sigmoid
from separatrix.solvers.likelihood.method import complement

ENTRIES_AT_ONCE = 1 << 21
DIVERGING_SHARE = 1e-7  # Of a gradient. With more along the separation, there is no interval.


class Response:
    """X holds a formula's features, and then any offset."""

    def __init__(self, model: Model, analysis: Analysis) -> None:
        theta = analysis.design.theta(analysis.gamma)
        self.analysis, self.width = analysis, theta.shape[1] - 1
        self.model = replace(model, coef=theta[:, :-1], intercept=theta[:, -1])

    @cached_property
    def _theta_slopes(self) -> Array:
        """Of θ in γ, in the shape (planes, features and the intercept, parameters)."""
        design, size = self.analysis.design, self.analysis.rank
        origin = design.theta(np.zeros(size))
        slopes = np.array([design.theta(unit) - origin for unit in np.eye(size)])
        return np.moveaxis(slopes.reshape(size, *origin.shape), 0, -1)

    @cached_property
    def estimable(self) -> Estimable:
        return Estimable(self.analysis, self._theta_slopes, self.model.rule.is_cumulative)

    def score_slopes(self, scores: Array) -> Array:
        """Of each row's probabilities in its scores: (rows, classes, planes)."""
        model = self.model
        return model.probabilities(scores)[..., None] * model.rule.log_slopes(model, scores)

    def in_gamma(self, by_score: Array, X: Array, has_intercept: bool = True) -> Array:
        """The gradient of a sum over rows, from each row's slopes in its scores."""
        by_feature = np.tensordot(by_score, X[:, : self.width], (0, 0))
        by_theta = np.dstack([by_feature, by_score.sum(axis=0) * has_intercept])
        return np.tensordot(by_theta, self._theta_slopes)

    def moves(self, X: Array) -> Array:
        """The scores without their intercepts."""
        offsets = X[:, self.width :].sum(axis=1, keepdims=True)
        return X[:, : self.width] @ self.model.theta[:, :-1].T + offsets

    def _parts(self, n: int) -> list[slice]:
        k = len(self.model.classes)
        return slices(n, max(ENTRIES_AT_ONCE // (k * max(k, self.analysis.rank)), 1))

    def average(self, X: Array, weights: Array) -> tuple[Array, Array]:
        """The weighted sum of each class's probabilities, and its gradient in γ."""
        model, total, gradient = self.model, np.zeros(1), np.zeros(1)
        for part in self._parts(len(X)):
            scores = self.moves(X[part]) + model.intercept
            P = model.probabilities(scores) * weights[part, None]
            slopes = P[..., None] * model.rule.log_slopes(model, scores)
            gradient = gradient + self.in_gamma(slopes, X[part])
            total = total + P.sum(axis=0)
        return total, gradient

    def _with_limits(self, values: Array, gradients: Array) -> Array:
        analysis = self.analysis
        errors = np.sqrt(abs((gradients @ analysis.gamma_covariance * gradients).sum(axis=-1)))
        if analysis.felt.shape[1] < analysis.rank:
            along = np.linalg.norm(gradients @ complement(analysis.felt), axis=-1)
            errors[along > DIVERGING_SHARE * np.linalg.norm(gradients, axis=-1)] = np.nan
        half = two_sided_quantile(analysis.request.level, analysis.df) * errors
        return np.array([values, values - half, values + half])

    def probabilities(self, X: Array) -> Array:
        """Each class's, then the lower and the upper limits: (3, rows, classes)."""
        model, k, slopes = self.model, len(self.model.classes), self._theta_slopes
        found = np.empty((3, len(X), k))
        for part in self._parts(len(X)):
            scores = self.moves(X[part]) + model.intercept
            logs, log_slopes = model.log_probabilities(scores), model.rule.log_slopes(model, scores)
            # The logit sets a class against the others together, which keeps its digits near 1.
            others = np.where(np.eye(k, dtype=bool), -np.inf, logs[:, None])
            shares = np.exp(log_softmax(others.reshape(-1, k))).reshape(others.shape)
            logits = logs - others.max(axis=2) + np.log(shares.max(axis=2))
            by_score = (X[part, : self.width] @ slopes[:, :-1]).swapaxes(0, 1) + slopes[:, -1]
            gradients = (log_slopes - shares @ log_slopes) @ by_score
            found[:, part] = sigmoid(self._with_limits(logits, gradients))
        found[:, self.estimable.is_open(X)] = np.nan
        return found

    def log_odds_ratios(self, changes: Array) -> Array:
        """For changes in the features of a model with one plane, towards the class on show."""
        sign = 1 - 2 * self.analysis.request.reference
        gradients = changes[:, : self.width] @ self._theta_slopes[0, :-1]
        found = self._with_limits(sign * self.moves(changes)[:, 0], gradients)
        found[:, self.estimable.is_aliased(changes, is_change=True)] = np.nan
        return found

    def within_sets(self, X: Array, sets: Array) -> Array:
        """The chance that each row is the case of its set, if that has one; and its limits."""
        numbers = np.unique(sets, return_inverse=True)[1]
        scores = (1 - 2 * self.analysis.request.reference) * self.moves(X)[:, 0]
        highest = np.full(len(X), -np.inf)
        np.maximum.at(highest, numbers, scores)
        powers = np.exp(scores - highest[numbers])
        P = powers / np.bincount(numbers, powers)[numbers]
        means = np.column_stack([np.bincount(numbers, P * column) for column in X.T])
        firsts = np.unique(numbers, return_index=True)[1][numbers]
        is_aliased = self.estimable.is_aliased(X - X[firsts], is_change=True)
        P[np.isin(numbers, numbers[is_aliased])] = np.nan
        with np.errstate(divide="ignore", invalid="ignore"):
            values, lower, upper = self.log_odds_ratios((X - means[numbers]) / (1 - P)[:, None])
            logits = np.log(P) - np.log1p(-P)
            return np.array([P, *sigmoid(logits + np.array([lower, upper]) - values)])
