"""How well a model does on labelled rows. Tallies add, so they can be taken block by block."""

from dataclasses import dataclass

import numpy as np

from separatrix.certificate import Array, Matrix
from separatrix.data.arrays import to_host
from separatrix.data.block import Block
from separatrix.models.predictor import Predictor

TOP = 5
LEAST_PROBABILITY = np.finfo(float).eps  # As in scikit-learn. It covers unseen labels too.


@dataclass(frozen=True)
class Tally:
    # Weights, by true class and then by prediction. The last row is unseen labels.
    confusion: Array
    loss: float
    in_top: float

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(
            self.confusion + other.confusion,
            self.loss + other.loss,
            self.in_top + other.in_top,
        )

    @property
    def weight(self) -> float:
        return float(self.confusion.sum())

    @property
    def errors(self) -> float:
        """A weight counts as that many rows."""
        total = float((np.triu(self.confusion, 1) + np.tril(self.confusion, -1)).sum())
        return int(total) if total.is_integer() else total

    @property
    def accuracy(self) -> float:
        return float(self.confusion.trace()) / self.weight

    @property
    def balanced_accuracy(self) -> float:
        totals = self.confusion.sum(axis=1)
        return float(
            (np.append(self.confusion.diagonal(), 0)[totals > 0] / totals[totals > 0]).mean()
        )

    @property
    def log_loss(self) -> float | None:
        """The mean over rows; None for a model without probabilities."""
        return None if np.isnan(self.loss) else self.loss / self.weight

    @property
    def top_accuracy(self) -> float | None:
        return self.in_top / self.weight if self.confusion.shape[1] >= 2 * TOP else None


def _loss(model: Predictor, scores: Array, labels: Array, weights: Array) -> float:
    own = model.probabilities(scores)[np.arange(len(labels)), labels] * (labels >= 0)
    return -float(weights @ np.log(np.maximum(own, LEAST_PROBABILITY)))


def tally(model: Predictor, X: Matrix, labels: Array, weights: Array) -> Tally:
    """`labels` are the model's class numbers, with -1 for a label that it has never seen."""
    k = len(model.classes)
    scores = model.scores(X)
    predicted, seen, rows = model.decide(scores), labels >= 0, np.arange(len(labels))
    confusion = np.bincount(labels % (k + 1) * k + predicted, weights, (k + 1) * k).reshape(
        k + 1, k
    )
    loss = _loss(model, scores, labels, weights) if model.has_probabilities else np.nan
    table = model.class_scores(scores)
    in_top = seen & ((table > table[rows, labels][:, None]).sum(axis=1) < TOP)
    return Tally(confusion, float(loss), float(weights @ in_top))


def _rows_of(block: Block, numbers: Array) -> tuple[Matrix, Array, Array]:
    """`numbers` gives the model's number for each of the block's classes."""
    X = block.X if block.X.shape[0] == block.n_rows and block.xp is np else block.matrix()
    return X, numbers[to_host(block.labels)], to_host(block.weights)


def tally_block(block: Block, model: Predictor, numbers: Array) -> Tally:
    return tally(model, *_rows_of(block, numbers))


def loss_block(block: Block, model: Predictor, numbers: Array) -> tuple[float, float]:
    """The summed log-loss, and the weight."""
    X, labels, weights = _rows_of(block, numbers)
    return _loss(model, model.scores(X), labels, weights), float(weights.sum())
