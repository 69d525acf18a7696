"""How well a model does on labelled rows. Tallies add, so they can be taken block by block."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from separatrix.certificate import Array, Matrix
from separatrix.data.arrays import to_host
from separatrix.data.block import Block
from separatrix.models.predictor import Predictor

TOP = 5
MAX_ROW_LOSS = -np.log(np.finfo(float).eps)  # As in scikit-learn. It covers unseen labels too.


@dataclass(frozen=True)
class Tally:
    # Weights, by true class and then by prediction. The last row is unseen labels.
    confusion: Array
    errors: int  # Rows, whatever their weights.
    loss: float
    in_top: float

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(
            self.confusion + other.confusion,
            self.errors + other.errors,
            self.loss + other.loss,
            self.in_top + other.in_top,
        )

    @property
    def weight(self) -> float:
        return float(self.confusion.sum())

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


def tally(model: Predictor, X: Matrix, labels: Array, weights: Array) -> Tally:
    """`labels` are the model's class numbers, with -1 for a label that it has never seen."""
    k = len(model.classes)
    scores = model.scores(X)
    predicted, seen, rows = model.decide(scores), labels >= 0, np.arange(len(labels))
    confusion = np.bincount(labels % (k + 1) * k + predicted, weights, (k + 1) * k).reshape(
        k + 1, k
    )
    loss: Any = np.nan
    if model.has_probabilities:
        losses = np.where(seen, -model.log_probabilities(scores)[rows, labels], np.inf)
        loss = weights @ np.minimum(losses, MAX_ROW_LOSS)
    table = model.class_scores(scores)
    in_top = seen & ((table > table[rows, labels][:, None]).sum(axis=1) < TOP)
    errors = int(((predicted != labels) & (weights > 0)).sum())
    return Tally(confusion, errors, float(loss), float(weights @ in_top))


def tally_block(block: Block, model: Predictor, numbers: Array) -> Tally:
    """`numbers` gives the model's number for each of the block's classes."""
    X = block.X if block.X.shape[0] == block.n_rows and block.xp is np else block.matrix()
    return tally(model, X, numbers[to_host(block.labels)], to_host(block.weights))
