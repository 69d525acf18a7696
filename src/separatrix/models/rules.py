"""How a model's scores become labels and probabilities: one class for each rule.

Scores have one row a sample and one column a plane, and k is the number of classes. With two
classes there is usually one plane, whose positive side is the second class.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from separatrix.certificate import Array
from separatrix.models.probabilities import log_softmax
from separatrix.native import predict

if TYPE_CHECKING:
    from separatrix.models.predictor import Predictor

ORDERED_EXPORTS = "This format cannot hold ordered classes. Export --to onnx or sql instead."
MULTILABEL_EXPORTS = "This format cannot hold many targets. Export --to onnx or sql instead."
Sides = tuple[int, int | None]  # A plane's positive class, and its negative one or all the rest.


def pairs(k: int) -> list[tuple[int, int]]:
    """The positive and the negative class of each one-against-one plane."""
    return [(1, 0)] if k == 2 else list(combinations(range(k), 2))


def votes(scores: Array, order: Array) -> tuple[Array, Array]:
    """Each class's wins among the pairs, and the sum of the scores in its favour.

    A score of zero goes to the class that is later in `order`.
    """
    return predict.votes(np.ascontiguousarray(scores), np.asarray(order, np.int64))


@dataclass(frozen=True)
class Rule(ABC):
    """A rule holds no numbers: they are the `Predictor`'s. Rules of one class are equal."""

    name: ClassVar[str]  # As files and pickles hold it.
    has_class_planes: ClassVar[bool] = False  # Each plane belongs to one class.
    has_pair_planes: ClassVar[bool] = False  # Each plane belongs to one pair of classes.
    has_probabilities: ClassVar[bool] = False  # Of its own, without Platt's sigmoids.
    has_log_odds: ClassVar[bool] = False  # The probabilities are the softmax of the class scores.
    has_margin: ClassVar[bool] = False  # Scores of ±1 are the edges of an SVM's margin.
    has_support_vectors: ClassVar[bool] = False  # The model shows them, and may have a kernel.
    is_one_problem: ClassVar[bool] = False  # The planes are always fitted together.
    is_cumulative: ClassVar[bool] = False  # Plane j has the log-odds of a class above the j-th.
    is_relative: ClassVar[bool] = False  # The score compares rows, and its zero means little.
    is_multilabel: ClassVar[bool] = (
        False  # The "classes" are targets: a row has any number of them.
    )

    @abstractmethod
    def sides(self, k: int) -> Sequence[Sides]:
        """What each plane separates."""

    @abstractmethod
    def plane_counts(self, k: int) -> set[int]:
        """The numbers of planes that a valid model may have."""

    @property
    def is_softmax_of_class_scores(self) -> bool:
        return self.has_log_odds or self.is_cumulative

    @property
    def exports_probabilities(self) -> bool:
        return self.is_softmax_of_class_scores or self.is_multilabel

    def takes_votes(self, k: int) -> bool:
        """Whether the label is the class with the most wins, and not the highest score."""
        return False

    @abstractmethod
    def class_scores(self, model: "Predictor", scores: Array) -> Array:
        """One column a class, highest for the predicted class."""

    def ranks(self, model: "Predictor", scores: Array) -> Array:
        """The same, but equal wherever the label is left to the order of the classes."""
        return self.class_scores(model, scores)

    def decide(self, model: "Predictor", scores: Array) -> Array:
        """The number of the predicted class."""
        if model.threshold is not None:
            return (model.decision(scores) > model.cut).view(np.int8)
        if model.file_order is not None:
            order = model.tie_order
            return order[self.ranks(model, scores)[:, order].argmax(axis=1)]
        if scores.shape[1] == 1:
            return (scores[:, 0] > 0).view(np.int8)
        return self.ranks(model, scores).argmax(axis=1)

    def log_probabilities(self, model: "Predictor", scores: Array) -> Array:
        return log_softmax(model.log_odds(scores))

    def probabilities(self, model: "Predictor", scores: Array) -> Array:
        return np.exp(model.log_probabilities(scores))

    def log_slopes(self, model: "Predictor", scores: Array) -> Array:
        """Of each row's log-probabilities in its scores, in the shape (rows, classes, planes)."""
        P = self.probabilities(model, scores)
        return (np.eye(P.shape[1]) - P[:, None])[..., -scores.shape[1] :]

    @abstractmethod
    def contrasts(self, table: Array) -> Array:
        """A table with one row a plane, less any part of it that cannot change a label."""

    @abstractmethod
    def by_pair(self, table: Array) -> Array:
        """From one row a plane to one row a pair of classes, whose votes give the same labels."""

    @abstractmethod
    def favour(self, k: int) -> Array:
        """How each of the planes counts for each of k > 2 classes, against the average class."""

    def multipliers(self, dual_coef: Array, counts: Array) -> Iterator[tuple[Array, Array]]:
        """For each plane: its support vectors' places among those of a `Support`, and their y·α."""
        for row in dual_coef:
            yield np.flatnonzero(row), row[row != 0]


def _against_zero(scores: Array) -> Array:
    """A lone score is the second class's, and the first class has zero."""
    return np.column_stack([np.zeros(len(scores)), scores])


class HighestScore(Rule):
    """Each class has a plane, and the highest score wins. Two classes may share one plane."""

    has_class_planes = True

    def sides(self, k: int) -> Sequence[Sides]:
        return pairs(k) if k == 2 else [(c, None) for c in range(k)]

    def plane_counts(self, k: int) -> set[int]:
        return {1, 2} if k == 2 else {k}

    def class_scores(self, model: "Predictor", scores: Array) -> Array:
        return _against_zero(scores) if scores.shape[1] == 1 else scores

    def contrasts(self, table: Array) -> Array:
        return table if len(table) == 1 else table - table.mean(axis=0)

    def by_pair(self, table: Array) -> Array:
        if len(table) == 1:
            return table
        first, second = np.array(pairs(len(table))).T
        return table[first] - table[second]  # The highest score wins all of its pairs.

    def favour(self, k: int) -> Array:
        return np.eye(k) - 1 / k


class Softmax(HighestScore):
    """Logistic regression's and LDA's: the scores are log-odds."""

    name = "softmax"
    has_probabilities = True
    has_log_odds = True
    is_one_problem = True

    def probabilities(self, model: "Predictor", scores: Array) -> Array:
        if model.prior_shift is None:
            return predict.softmax(np.ascontiguousarray(scores))
        return super().probabilities(model, scores)


class OneAgainstRest(HighestScore):
    """A linear SVM's, Crammer and Singer's included."""

    name = "rest"
    has_margin = True


class LogisticAgainstRest(HighestScore):
    """LIBLINEAR's logistic regression: a sigmoid for each class, scaled to sum to one."""

    name = "rest-logistic"
    has_probabilities = True

    def log_probabilities(self, model: "Predictor", scores: Array) -> Array:
        if scores.shape[1] == 1:
            return super().log_probabilities(model, scores)
        return log_softmax(-np.logaddexp(0, -scores))


class Independent(Rule):
    """Many targets': each plane has the log-odds of its own, and no target excludes another."""

    name = "independent"
    has_probabilities = True
    is_multilabel = True

    def sides(self, k: int) -> Sequence[Sides]:
        return [(c, None) for c in range(k)]

    def plane_counts(self, k: int) -> set[int]:
        return {k}

    def class_scores(self, model: "Predictor", scores: Array) -> Array:
        return scores

    def decide(self, model: "Predictor", scores: Array) -> Array:
        """1 or 0 for each target."""
        return (scores > 0).astype(np.int64)

    def log_probabilities(self, model: "Predictor", scores: Array) -> Array:
        return np.minimum(scores, 0) - np.log1p(np.exp(-abs(scores)))

    def log_slopes(self, model: "Predictor", scores: Array) -> Array:
        return self.probabilities(model, -scores)[:, :, None] * np.eye(scores.shape[1])

    def contrasts(self, table: Array) -> Array:
        return table

    def by_pair(self, table: Array) -> Array:
        raise ValueError(MULTILABEL_EXPORTS)

    def favour(self, k: int) -> Array:
        return np.eye(k)


class RelativeOdds(HighestScore):
    """A conditional fit's: the score is a log odds ratio against the average training row."""

    name = "relative"
    is_one_problem = True
    is_relative = True


class Cumulative(Rule):
    """Proportional odds: parallel planes, with falling intercepts. The likeliest class wins."""

    name = "cumulative"
    has_probabilities = True
    is_one_problem = True
    is_cumulative = True

    def sides(self, k: int) -> Sequence[Sides]:
        return [(c + 1, c) for c in range(k - 1)]

    def plane_counts(self, k: int) -> set[int]:
        return {k - 1}

    def log_shares(self, model: "Predictor") -> Array:
        """A class's chance is σ(the score below)·σ(−the score above), times its share."""
        return np.pad(np.log(-np.expm1(np.diff(model.intercept))), 1)

    def class_scores(self, model: "Predictor", scores: Array) -> Array:
        table = np.tile(self.log_shares(model), (len(scores), 1))
        table[:, 1:] -= np.logaddexp(0, -scores)
        table[:, :-1] -= np.logaddexp(0, scores)
        return table

    def log_slopes(self, model: "Predictor", scores: Array) -> Array:
        planes, by_share = np.arange(scores.shape[1]), np.expm1(-self.log_shares(model))
        slopes = np.zeros((len(scores), len(by_share), len(planes)))
        slopes[:, planes + 1, planes] = np.exp(-np.logaddexp(0, scores)) + by_share[1:]
        slopes[:, planes, planes] = -np.exp(-np.logaddexp(0, -scores)) - by_share[:-1]
        return slopes

    def contrasts(self, table: Array) -> Array:
        return table

    def by_pair(self, table: Array) -> Array:
        if len(table) > 1:
            raise ValueError(ORDERED_EXPORTS)
        return table

    def favour(self, k: int) -> Array:
        """A higher score counts for the middle class and those above it."""
        return np.outer(np.where(2 * np.arange(k) < k - 1, -1, 1), np.full(k - 1, 1 / (k - 1)))


class OneAgainstOne(Rule):
    """LIBSVM's: each pair of classes has a plane, and the class with the most wins is the label."""

    name = "pairs"
    has_pair_planes = True
    has_margin = True
    has_support_vectors = True

    def sides(self, k: int) -> Sequence[Sides]:
        return pairs(k)

    def plane_counts(self, k: int) -> set[int]:
        return {k * (k - 1) // 2}

    def takes_votes(self, k: int) -> bool:
        return k > 2

    def class_scores(self, model: "Predictor", scores: Array) -> Array:
        if scores.shape[1] == 1:
            return _against_zero(scores)
        wins, favour = votes(scores, model.order)
        return wins + favour / (3 * (abs(favour) + 1))  # Orders ties, and cannot outweigh a vote.

    def ranks(self, model: "Predictor", scores: Array) -> Array:
        if model.break_ties or scores.shape[1] == 1:
            return self.class_scores(model, scores)
        return votes(scores, model.order)[0]

    def contrasts(self, table: Array) -> Array:
        return table

    def by_pair(self, table: Array) -> Array:
        return table

    def favour(self, k: int) -> Array:
        return np.array([np.eye(k)[i] - np.eye(k)[j] for i, j in pairs(k)]).T / (k - 1)

    def multipliers(self, dual_coef: Array, counts: Array) -> Iterator[tuple[Array, Array]]:
        """`dual_coef` has LIBSVM's layout: a vector has one entry for each class but its own."""
        if len(counts) == 2:
            yield from super().multipliers(dual_coef, counts)
            return
        groups = np.split(np.arange(counts.sum()), np.cumsum(counts)[:-1])
        for i, j in pairs(len(counts)):
            values = np.append(dual_coef[j - 1, groups[i]], dual_coef[i, groups[j]])
            yield np.append(groups[i], groups[j])[values != 0], values[values != 0]


RULES: dict[str, Rule] = {
    rule.name: rule
    for rule in (
        Softmax(),
        OneAgainstRest(),
        LogisticAgainstRest(),
        OneAgainstOne(),
        RelativeOdds(),
        Cumulative(),
        Independent(),
    )
}
