"""Rows without labels, as the second of two classes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from separatrix.data.arrays import is_sparse
from separatrix.data.blocks import split
from separatrix.data.checks import array_chunks, as_matrix, as_weights, reject_bad_values
from separatrix.data.dataset import Dataset, surveyed
from separatrix.errors import MAX_FEATURES

CLASSES = (-1, 1)  # Outliers and inliers.


def unlabelled(X: Any, sample_weight: Any, names: Sequence[str] | None = None) -> Dataset:
    X = as_matrix(X)
    labels, weights = np.ones(X.shape[0], np.int64), as_weights(sample_weight, X.shape[0])
    if X.shape[1] > MAX_FEATURES:
        raise ValueError(f"{X.shape[1]:,} features are past the limit of {MAX_FEATURES:,}.")
    if not weights.any():
        raise ValueError("Every sample weight is zero, so there is nothing to fit.")
    if not weights.all():  # The survey skips these rows.
        reject_bad_values(X, names=names)
    return surveyed(
        split(X, labels, weights, 1),
        array_chunks(X, labels, weights),
        classes=np.array(CLASSES),
        all_classes=np.array(CLASSES),
        totals=np.array([0.0, weights.sum()]),
        class_weight=None,
        is_sparse=is_sparse(X),
        names=names,
        X=X,
        labels=labels,
        weights=weights,
    )
