"""The rows that choose an additive model's terms and penalty: all of them, or a sample."""

from dataclasses import dataclass

import numpy as np

from separatrix.certificate import Array
from separatrix.data.arrays import dense, to_host
from separatrix.data.binned import cells_of
from separatrix.data.block import Block
from separatrix.data.dataset import Dataset, dataset
from separatrix.data.folds import Split, stratified_splits
from separatrix.forking import cached_property

MOST_ROWS, MOST_CELLS, LEAST_ROWS = 100_000, 4_000_000, 10_000
# Up to so many rows: the number of folds, and how many of them are used.
FOLDS = ((1_500, 5, 5), (12_000, 3, 3), (np.inf, 4, 1))


@dataclass(frozen=True)
class Sample:
    X: Array
    labels: Array
    weights: Array  # With the class weights.
    counts: Array  # How many rows each stands for: one, except in a table of counts.
    observations: Array  # The same, but the copies of a row share one among them.
    splits: list[Split]  # Empty if the rows are too few to hold some out.
    n_classes: int

    @property
    def n_scores(self) -> int:
        return self.n_classes if self.n_classes > 2 else 1

    @cached_property
    def unit(self) -> float:
        """The weight of one observation: the variance of the loss's gradient over its curvature.

        It is taken where the model knows only the classes' shares. For two classes of equal
        weight it gives Kish's effective sample size.
        """
        shares = np.bincount(self.labels, self.weights) / self.weights.sum()
        squared_residuals = (1 - 2 * shares + shares @ shares)[self.labels]
        # One class may have so much of the weight that its residuals round to zero.
        curvatures = self.weights * np.maximum(squared_residuals, np.finfo(float).eps)
        return float(np.average(self.weights / self.observations, weights=curvatures))

    def residual_variances(self, rows: Array, P: Array) -> Array:
        """Of these rows' weighted residuals under the probabilities P, for each unit of weight.

        Weights may follow the class, as where the common one was thinned out. So each class that
        a row might have had counts with that class's usual weight.
        """
        each = self.weights / self.observations / self.unit
        usual = np.bincount(self.labels, self.weights * each) / np.bincount(
            self.labels, self.weights
        )
        every = np.hstack([1 - P, P]) if P.shape[1] == 1 else P
        # Σ over classes c of P_c·usual_c·(1[c = s] − P_s)², for each score s.
        own = P * usual[-P.shape[1] :]
        others = np.maximum((every @ usual)[:, None] - own, 0)
        variances = own * (1 - P) ** 2 + others * P**2
        return (each / usual[self.labels])[rows, None] * variances


def _chosen(labels: Array, weights: Array, chances: Array) -> Array:
    """Every so many rows of each class would follow any period in the file, so chance decides."""
    draws = np.random.default_rng(len(labels)).random(len(labels))
    return np.flatnonzero((weights > 0) & (draws < chances[labels]))


def _class_sizes(block: Block, k: int) -> Array:
    return np.bincount(to_host(block.labels), minlength=k)


def _block_sample(block: Block, chances: Array) -> list[tuple[Array, Array, Array]]:
    labels, weights = to_host(block.labels), to_host(block.weights)
    rows = _chosen(labels, weights, chances)
    return [(cells_of(block)[rows], labels[rows], weights[rows])]


def _splits(rows: Dataset, groups: Array | None) -> list[Split]:
    """Those that leave every class something to train on."""
    count, used = next((count, used) for most, count, used in FOLDS if rows.n_used <= most)
    groups = rows.copies if groups is None else groups
    if groups is not None:
        count = min(count, len(np.unique(groups)))
    splits = stratified_splits(rows, count, groups) if count > 1 else []
    k = len(rows.classes)
    return [split for split in splits if len(np.unique(rows.labels[split.train])) == k][:used]


def _observations(rows: Dataset) -> Array:
    if rows.copies is None:
        return rows.weights
    cells = rows.copies * len(rows.classes) + rows.labels
    return 1 / np.bincount(cells)[cells]


def sample_of(data: Dataset) -> Sample:
    """A rare class keeps more of its rows than a common one, and the weights undo that."""
    k, groups = len(data.classes), None
    sizes = data.blocks.sum(_class_sizes, k)
    wanted = max(min(MOST_ROWS, MOST_CELLS // data.n_features), LEAST_ROWS)
    chances = np.minimum(np.maximum(wanted / sizes.sum(), max(wanted / (10 * k), 30) / sizes), 1)
    if data.in_memory:
        chosen = _chosen(data.labels, data.weights, chances)
        X, labels, weights = dense(data.X[chosen]), data.labels[chosen], data.weights[chosen]
        groups = None if data.groups is None else data.groups[chosen]
    else:
        parts = zip(*data.blocks.sum(_block_sample, chances), strict=True)
        X, labels, weights = map(np.concatenate, parts)
    X = X.astype(float, copy=False)
    own = weights if data.class_weight is None else weights / data.class_weight[labels]
    # Other weights, such as amounts, say how much a row matters and not how often it was seen.
    counts = dataset(X, labels, own).counts
    rows = dataset(X, labels, counts)
    weights = weights * chances.min() / chances[labels]
    return Sample(X, labels, weights, rows.weights, _observations(rows), _splits(rows, groups), k)
