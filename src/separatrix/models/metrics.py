"""How well a model does on labelled rows. Tallies add, so they can be taken block by block."""

from dataclasses import dataclass, fields, replace

import numpy as np

from separatrix.certificate import Array, Matrix
from separatrix.data.arrays import to_host
from separatrix.data.block import Block
from separatrix.forking import cached_property
from separatrix.models.predictor import Predictor

TOP, GAIN_BANDS = 5, 10
NORMAL_95 = 1.959963984540054
LEAST_PROBABILITY = np.finfo(float).eps  # As in scikit-learn. It covers unseen labels too.


@dataclass(frozen=True)
class Ranking:
    """For each distinct value, from the highest: the weight at it or above, in a class
    and outside.
    """

    values: Array
    inside: Array
    outside: Array

    @classmethod
    def of(cls, values: Array, is_inside: Array, weights: Array) -> "Ranking":
        order = np.argsort(-values)
        values, weights, is_inside = values[order], weights[order], is_inside[order]
        ends = np.flatnonzero(np.append(values[1:] != values[:-1], True))
        return cls(
            values[ends],
            np.cumsum(weights * is_inside)[ends],
            np.cumsum(weights * ~is_inside)[ends],
        )

    @property
    def auc(self) -> float:
        if not (both := self.inside[-1] * self.outside[-1]):
            return np.nan
        return float(np.trapezoid(np.append(0, self.inside), np.append(0, self.outside)) / both)

    @property
    def ks(self) -> float:
        """Kolmogorov and Smirnov's statistic: the widest gap between the two sides' shares."""
        if not self.inside[-1] * self.outside[-1]:
            return np.nan
        return float(abs(self.inside / self.inside[-1] - self.outside / self.outside[-1]).max())

    def gains(self) -> list[dict[str, float]]:
        """For each tenth of the weight, from the highest values. Ties are shared out evenly."""
        seen, found = np.append(0, self.inside + self.outside), np.append(0, self.inside)
        caught = np.interp(np.linspace(0, seen[-1], GAIN_BANDS + 1), seen, found)
        size, total = seen[-1] / GAIN_BANDS, found[-1] or np.nan
        return [
            {
                "tenth": band + 1,
                "rows": size,
                "positives": own,
                "rate": own / size,
                "lift": GAIN_BANDS * own / total,
                "captured": caught[band + 1] / total,
            }
            for band, own in enumerate(np.diff(caught).tolist())
        ]


def placements(values: Array, is_inside: Array, weights: Array) -> tuple[float, Array, float]:
    """The AUC; each row's part in its error, for a weight of 1; and its variance.

    This is DeLong, DeLong and Clarke-Pearson's (Biometrics 1988), where weights count rows.
    """
    places = np.unique(values, return_inverse=True)[1]
    inside, outside = (np.bincount(places, weights * side) for side in (is_inside, ~is_inside))
    totals = np.where(is_inside, inside.sum(), outside.sum())
    beaten, beating = ((np.cumsum(each) - each / 2) / each.sum() for each in (outside, inside))
    area = float(inside @ beaten / inside.sum())
    parts = (np.where(is_inside, beaten[places], 1 - beating[places]) - area) / totals
    if not totals.min() > 1:
        return area, parts, np.nan
    return area, parts, float(weights @ (parts**2 * totals / (totals - 1)))


def auc_limits(area: float, variance: float, height: float) -> tuple[float, float]:
    half = height * np.sqrt(variance) if variance > 0 else np.nan
    return float(np.maximum(area - half, 0)), float(np.minimum(area + half, 1))


@dataclass(frozen=True)
class Tally:
    # Weights, by true class and then by prediction. The last row is unseen labels.
    confusion: Array
    # For each row of that: how many observations it has, and the sum of their squared weights.
    sizes: Array
    squared_weights: Array
    loss: float = np.nan
    in_top: float = np.nan
    squares: float = np.nan
    # Values, labels and weights. The values are each class's probability or score; with two
    # classes, only the second's log-odds or score.
    rows: tuple[tuple[Array, Array, Array], ...] = ()

    @classmethod
    def of(cls, labels: Array, predicted: Array, weights: Array, k: int) -> "Tally":
        """Of the labels alone. Each row that has weight is one observation."""
        true = labels % (k + 1)
        confusion = np.bincount(true * k + predicted, weights, (k + 1) * k).reshape(k + 1, k)
        sizes, squares = (np.bincount(true, each, k + 1) for each in (weights > 0, weights**2))
        return cls(confusion, sizes, squares)

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(*(getattr(self, f.name) + getattr(other, f.name) for f in fields(self)))

    def as_counts(self) -> "Tally":
        """Where a row stands for as many observations as it weighs, as in a table of counts."""
        totals = self.confusion.sum(axis=1)
        return replace(self, sizes=totals, squared_weights=totals)

    @property
    def is_weighted(self) -> bool:
        """Whether its figures are sums of weights, and not numbers of observations."""
        totals = self.confusion.sum(axis=1)
        return not np.allclose([self.sizes, self.squared_weights], totals, rtol=1e-9, atol=0)

    @property
    def effective_sizes(self) -> Array:
        """Kish's, of each class: as many rows of equal weight would give as steady a mean."""
        squares = np.where(self.squared_weights > 0, self.squared_weights, np.inf)
        return (self.confusion.sum(axis=1) ** 2 / squares)[:-1]

    @property
    def n_classes(self) -> int:
        return self.confusion.shape[1]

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

    def _right_among(self, totals: Array) -> Array:
        return self.confusion.diagonal() / np.where(totals > 0, totals, np.nan)

    @property
    def recall(self) -> Array:
        return self._right_among(self.confusion[:-1].sum(axis=1))

    @property
    def precision(self) -> Array:
        return self._right_among(self.confusion.sum(axis=0))

    @property
    def log_loss(self) -> float:
        """The mean over rows. This and the next three are NaN where they do not apply."""
        return self.loss / self.weight

    @property
    def brier(self) -> float:
        """As in scikit-learn: with two classes, of one probability; else summed over
        the classes.
        """
        return self.squares / self.weight / (2 if self.n_classes == 2 else 1)

    @property
    def top_accuracy(self) -> float:
        return self.in_top / self.weight if self.n_classes >= 2 * TOP else np.nan

    @cached_property
    def auc(self) -> float:
        """With more than two classes, the mean of each one's against the rest."""
        present = np.flatnonzero(self.confusion[:-1].any(axis=1))
        if not self.rows or len(present) < 2:
            return np.nan
        areas = [self.ranking(c).auc for c in present[self.n_classes == 2 :]]
        return float(np.nanmean(areas)) if np.isfinite(areas).any() else np.nan

    @cached_property
    def auc_interval(self) -> tuple[float, float]:
        """At 95%, for two classes and independent observations."""
        if self.n_classes > 2 or np.isnan(self.auc):
            return np.nan, np.nan
        values, labels, weights = self.joined
        area, parts, variance = placements(values[:, 0], labels == 1, weights)
        if self.is_weighted:  # A row then errs with all its weight at once.
            sizes = np.where(labels == 1, self.sizes[1], self.sizes[0] + self.sizes[2])
            corrections = sizes / np.where(sizes > 1, sizes - 1, np.nan)
            variance = float(corrections @ (weights * parts) ** 2)
        return auc_limits(area, variance, NORMAL_95)

    @cached_property
    def ks(self) -> float:
        """For two classes."""
        return self.ranking(1).ks if self.rows and self.n_classes == 2 else np.nan

    @cached_property
    def joined(self) -> tuple[Array, ...]:
        return tuple(map(np.concatenate, zip(*self.rows, strict=True)))

    def ranking(self, c: int) -> Ranking:
        values, labels, weights = self.joined
        return Ranking.of(
            values[:, c] if self.n_classes > 2 else values[:, 0] * (2 * c - 1), labels == c, weights
        )

    def guessing(self) -> "Tally":
        """Of always naming the commonest class, with the classes' shares for probabilities."""
        totals, confusion = self.confusion.sum(axis=1), np.zeros_like(self.confusion)
        confusion[:, totals[:-1].argmax()], shares = totals, totals[totals > 0] / self.weight
        lacks = 0 * self.loss  # NaN without probabilities.
        loss, squares = -float(shares @ np.log(shares)), 1 - float(shares @ shares)
        rows = (np.zeros((len(totals), self.n_classes)), np.arange(len(totals)), totals)
        in_top = np.sort(totals[:-1])[-TOP:].sum()
        return Tally(
            confusion,
            self.sizes,
            self.squared_weights,
            loss * self.weight + lacks,
            in_top,
            squares * self.weight + lacks,
            (rows,)[: len(self.rows)],
        )


def leads(table: Array, labels: Array) -> Array:
    """By how much each row's own class has the highest value."""
    is_own = labels[:, None] == np.arange(table.shape[1])
    return table[is_own] - np.where(is_own, -np.inf, table).max(axis=1)


def _among(table: Array, known: Array, fill: float) -> Array:
    if known.all():
        return table
    whole = np.full((len(table), len(known)), fill)
    whole[:, known] = table
    return whole


def _loss(P: Array, labels: Array, weights: Array) -> float:
    if labels.ndim == 2:
        return -float(np.sum(weights @ (labels * np.log(np.maximum(P, LEAST_PROBABILITY)))))
    own = P[np.arange(len(labels)), labels] * (labels >= 0)
    return -float(weights @ np.log(np.maximum(own, LEAST_PROBABILITY)))


def tally(
    model: Predictor,
    X: Matrix,
    labels: Array,
    weights: Array,
    known: Array | None = None,
    stride: int = 1,
) -> Tally:
    """`labels` number the classes, of which the model has those that are `known`; -1 is
    none of them.

    Only every `stride`-th row is kept for ranking.
    """
    known = np.ones(len(model.classes), dtype=bool) if known is None else known
    scores, k, rows = model.scores(X), len(known), np.arange(len(labels))
    found = Tally.of(labels, np.flatnonzero(known)[model.decide(scores)], weights, k)
    values = table = _among(model.log_odds(scores), known, -np.inf)
    in_top = (labels >= 0) & ((table > table[rows, labels][:, None]).sum(axis=1) < TOP)
    loss = squares = np.nan
    if model.has_probabilities:
        values = _among(model.probabilities(scores), known, 0.0)
        loss, own = _loss(values, labels, weights), values[rows, labels] * (labels >= 0)
        squares = float(weights @ (np.einsum("ic,ic->i", values, values) - 2 * own + 1))
    if k == 2:
        values = np.diff(table if model.platt is None else np.log(values), axis=1)
    kept = tuple(np.ascontiguousarray(each[::stride]) for each in (values, labels, weights))
    ranked = ((kept[0], kept[1], kept[2]),)
    return replace(found, loss=loss, in_top=float(weights @ in_top), squares=squares, rows=ranked)


def _rows_of(block: Block) -> tuple[Matrix, Array, Array]:
    X = block.X if block.X.shape[0] == block.n_rows and block.xp is np else block.matrix()
    return X, to_host(block.labels), to_host(block.weights)


def tally_block(
    block: Block, model: Predictor, known: Array, stride: int, class_weight: Array | None
) -> Tally:
    X, labels, weights = _rows_of(block)
    return tally(
        model,
        X,
        labels,
        weights if class_weight is None else weights / class_weight[labels],
        known,
        stride,
    )


def loss_block(block: Block, model: Predictor, known: Array) -> tuple[float, float]:
    """The summed log-loss, and the weight."""
    X, labels, weights = _rows_of(block)
    return _loss(_among(model.probabilities(model.scores(X)), known, 0.0), labels, weights), float(
        weights.sum()
    )
