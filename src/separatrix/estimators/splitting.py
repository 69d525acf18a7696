"""scikit-learn's `cv` and `scoring`, for the estimators that search."""

from collections.abc import Callable
from inspect import signature
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.metrics import get_scorer
from sklearn.model_selection import check_cv

from separatrix.certificate import Array, Matrix
from separatrix.data.dataset import Dataset
from separatrix.data.folds import Split, stratified_splits
from separatrix.data.soft import copies_of, top_classes, unweighted


def splits_for(data: Dataset, cv: Any, groups: Any) -> list[Split]:
    """With a number of folds, each group stays together. A splitter gets the groups itself."""
    y, is_count = data.classes[top_classes(data.labels)], isinstance(cv, Integral | None)
    splitter = check_cv(cv, y, classifier=True)
    if is_count and (groups is not None or data.is_soft or data.counts is not None):
        return stratified_splits(data, splitter.n_splits, groups, in_runs=True)
    numbers, splits = np.arange(len(y)), splitter.split(np.zeros(len(y)), y, groups)
    return [Split(numbers[train], numbers[test]) for train, test in splits]


def _takes(function: Callable[..., Any], count: int, **keywords: Any) -> bool:
    try:
        signature(function).bind(*range(count), **keywords)
    except TypeError:
        return False
    return True


def check_scoring(scoring: Any) -> None:
    if not (scoring is None or callable(scoring) or isinstance(scoring, str)):
        raise ValueError(f"scoring must be one scorer or its name, not {scoring!r}.")
    scorer = get_scorer(scoring or "accuracy")
    if not (_takes(scorer, 3) or _takes(scorer, 3, sample_weight=None)):
        raise ValueError(
            "scoring must take (estimator, X, y). For a metric such as f1_score, pass "
            "make_scorer(f1_score)."
        )


def held_out_score(
    scoring: Any, estimator: Any, data: Dataset, split: Split, rows_of: Callable[[Array], Matrix]
) -> float:
    """A scorer gets a row with soft labels as weighted copies, one in each class."""

    def score(rows: Array, labels: Array, weights: Array) -> float:
        extra = {} if (weights == 1).all() else {"sample_weight": weights}
        scorer = get_scorer(scoring or "accuracy")
        if extra and not _takes(scorer, 3, **extra):
            raise ValueError("With weights, the scorer must take sample_weight too.")
        return scorer(estimator, rows_of(rows), data.classes[labels], **extra)

    rows = split.test
    labels, weights = unweighted(data.labels[rows], data.weights[rows], data.class_weight)
    weights = weights * split.test_share
    if data.is_soft:
        places, labels, weights = copies_of(labels, weights)
        rows = rows[places]
    rows, labels, weights = (each[weights > 0] for each in (rows, labels, weights))
    lacking = np.setdiff1d(np.arange(len(data.classes)), labels)
    try:
        return score(rows, labels, weights)
    except ValueError:  # Some scorers need to see every class, if only without weight.
        if not len(lacking):
            raise
        extra = (top_classes(data.labels) == lacking[:, None]).argmax(axis=1)
        rows, labels = np.append(rows, extra), np.append(labels, lacking)
        return score(rows, labels, np.append(weights, 0.0 * extra))
