"""Folds for cross-validation. A row stays whole, unless it is a row of a table of counts."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any, Literal

import numpy as np

from separatrix.certificate import Array, Matrix
from separatrix.data.arrays import side_by_side, to_host
from separatrix.data.block import Block
from separatrix.data.blocks import Blocks, split
from separatrix.data.checks import array_chunks, as_offset, take_rows, without_label
from separatrix.data.copies import Repeats, row_keys
from separatrix.data.dataset import Dataset, dataset, fetched, surveyed, weights_without
from separatrix.data.soft import class_totals, top_classes, unweighted

Fold = Callable[[], tuple[Dataset, Blocks]]  # Makes the rows to fit and the rows to score.
Way = Literal["rows", "counts", "cells"]  # What is dealt out to the folds.
MOST_GROUPS_TO_PLACE = 5_000  # One at a time.


@dataclass(frozen=True)
class Split:
    """Row numbers, and the share of each one's weight that is on that side."""

    train: Array
    test: Array
    train_share: Any = 1.0
    test_share: Any = 1.0

    def on_all_rows(self, n_rows: int) -> "Split":
        """The same, with the rows that are not trained on kept at a share of zero."""
        shares = np.zeros(n_rows)
        np.add.at(shares, self.train, self.train_share)
        return replace(self, train=np.arange(n_rows), train_share=shares)


def deal(labels: Array, count: int) -> Array:
    """Each row's fold, where rows stay whole."""
    places = np.empty(len(labels), dtype=int)
    places[np.argsort(labels, kind="stable")] = np.arange(len(labels)) % count
    return places


def _in_turn(starts: Array, sizes: Array, fold: int, count: int) -> Array:
    """How many of each run of numbers leave this remainder."""
    return (starts + sizes - fold + count - 1) // count - (starts - fold + count - 1) // count


def copies_held_out(
    labels: Array, copies: Array, count: int, in_runs: bool = False
) -> Iterator[Array]:
    """For each fold, how many of each row's copies it holds.

    A class's copies are dealt out in turn, or `in_runs` as scikit-learn's StratifiedKFold has them.
    """
    if in_runs:  # It takes the classes in the order of their first rows.
        firsts = np.full(labels.max() + 1, len(labels))
        np.minimum.at(firsts, labels[copies > 0], np.flatnonzero(copies))
        labels = np.argsort(np.argsort(firsts))[labels]
    order, starts = np.argsort(labels, kind="stable"), np.zeros(len(labels), np.int64)
    starts[order] = np.cumsum(copies[order]) - copies[order]
    totals = np.bincount(labels, copies).astype(np.int64) if in_runs else starts[:0]
    first = done = np.cumsum(totals) - totals
    for fold in range(count):
        if not in_runs:
            yield _in_turn(starts, copies, fold, count)
            continue
        low, done = done, done + _in_turn(first, totals, fold, count)
        yield np.maximum(
            np.minimum(starts + copies, done[labels]) - np.maximum(starts, low[labels]), 0
        )


def _group_folds(labels: Array, weights: Array, groups: Any, count: int) -> Array:
    """Each row's fold. Groups go by their commonest class, largest first, to the lightest fold."""
    if np.shape(groups) != labels.shape:
        raise ValueError(f"X has {len(labels)} rows, but groups has the shape {np.shape(groups)}.")
    groups = to_host(groups)
    if (absent := without_label(groups)).any():
        raise ValueError(f"groups has a missing value in row {absent.argmax()}.")
    numbers, k = np.unique(groups, return_inverse=True)[1], labels.max() + 1
    table = np.bincount(
        numbers * k + labels * (weights > 0), weights, (numbers.max() + 1) * k
    ).reshape(-1, k)
    if (found := np.count_nonzero(table.sum(axis=1))) < count:
        raise ValueError(f"{count} folds need as many groups, but there are only {found}.")
    table = table / np.maximum(table.sum(axis=0), 1e-300)
    loads, places = np.zeros((count, k)), np.zeros(len(table), dtype=int)
    order = np.argsort(-table.max(axis=1), kind="stable")
    small = order[MOST_GROUPS_TO_PLACE:]  # These are many and alike, so dealing balances them.
    places[small] = deal(table[small].argmax(axis=1), count)
    np.add.at(loads, places[small], table[small])
    for group in order[:MOST_GROUPS_TO_PLACE]:
        places[group] = (
            loads @ table[group] + 1e-9 * loads.sum(axis=1) * table[group].sum()
        ).argmin()
        loads[places[group]] += table[group]
    return places[numbers]


def splits_of(
    labels: Array,
    weights: Array,
    counts: Array | None,
    count: int,
    groups: Any,
    in_runs: bool = False,
) -> list[Split]:
    """Folds with the classes in proportion, which keep each of `groups` together."""
    copies = (weights > 0).astype(np.int64) * (1 if counts is None else counts)
    if groups is None:
        held = copies_held_out(np.maximum(labels, 0), copies, count, in_runs)
    else:
        places = _group_folds(labels, weights, groups, count)
        held = (copies * (places == fold) for fold in range(count))
    splits = []
    for out in held:
        train, test = np.flatnonzero(copies - out), np.flatnonzero(out)
        shares = (copies - out)[train] / copies[train], out[test] / copies[test]
        splits.append(Split(train, test, *(shares if counts is not None else ())))
    return [split for split in splits if len(split.test)]


def stratified_splits(
    data: Dataset, count: int, groups: Any = None, in_runs: bool = False
) -> list[Split]:
    return splits_of(top_classes(data.labels), data.weights, data.counts, count, groups, in_runs)


def fold_of(data: Dataset, part: Split) -> tuple[Dataset, Blocks]:
    """Rows to fit, whose weights take in the class weights, and rows to score."""
    labels, weights = data.y(part.train), data.weights[part.train] * part.train_share
    train = dataset(take_rows(data.X, part.train), labels, weights, names=data.names)
    present = np.isin(data.classes, train.classes)
    train = replace(
        train,
        kinds=data.kinds,
        groups=None if data.groups is None else data.groups[part.train],
        class_weight=None if data.class_weight is None else data.class_weight[present],
        offset=None
        if data.offset is None
        else as_offset(data.offset[part.train], len(labels), present),
    )
    return train, held_out_of(data, part)


@dataclass(frozen=True)
class SplitFold:
    """A `Fold` of rows in memory, which a solver may take as weights on the whole data."""

    data: Dataset
    split: Split

    def __call__(self) -> tuple[Dataset, Blocks]:
        return fold_of(self.data, self.split)


def held_out_of(data: Dataset, part: Split) -> Blocks:
    labels, weights = unweighted(data.labels[part.test], data.weights[part.test], data.class_weight)
    weights = weights * part.test_share * (top_classes(labels) >= 0)
    X = take_rows(data.X, part.test)
    X = X if data.offset is None else side_by_side(X, data.offset[part.test])
    return split(X, labels, weights)


def folds_of(
    data: Dataset, count: int, groups: Any = None, joins_copies: bool = False
) -> list[Fold]:
    """With `joins_copies`, and without `groups`, equal rows stay together too."""
    if data.in_memory:
        groups = data.copies if groups is None and joins_copies else groups
        return [SplitFold(data, part) for part in stratified_splits(data, count, groups)]
    found = data.blocks.sum(_repeats, data.class_weight, joins_copies)
    way: Way = "rows"
    if found.is_table_of_counts and not data.is_soft:
        way = "counts"
    elif joins_copies and found.has_copies:
        way = "cells"
    return [partial(_block_fold, data, fold, count, way) for fold in range(count)]


def _block_fold(data: Dataset, fold: int, count: int, way: Way) -> tuple[Dataset, Blocks]:
    dealing = fold, count, data.class_weight, way
    train = data.blocks.derive(_dealt, *dealing, False)
    totals = train.sum(_class_totals, len(data.classes))
    if not totals.all():
        raise ValueError(
            f"Class {data.classes.tolist()[totals.argmin()]!r} has too few rows to cross-validate."
        )

    def chunks() -> Iterator[tuple[Matrix, Array, Array]]:
        for piece in train.stream(fetched):
            yield from array_chunks(*piece)()

    known: Any = {"classes": data.classes, "class_weight": data.class_weight, "totals": totals}
    known |= {"names": data.names, "kinds": data.kinds}
    return surveyed(train, chunks, is_sparse=data.is_sparse, **known), data.blocks.derive(
        _dealt, *dealing, True
    )


def _repeats(block: Block, class_weight: Array | None, minds_copies: bool) -> Repeats:
    weights = to_host(weights_without(block, class_weight))
    if not (block.n_rows and (minds_copies or weights.max() > 1)):
        return Repeats()
    return Repeats.of(row_keys(block.matrix()), to_host(block.top_classes), weights)


def _dealt(
    block: Block, fold: int, count: int, class_weight: Array | None, way: Way, is_test: bool
) -> Block:
    own = to_host(weights_without(block, class_weight))
    copies = np.rint(own).astype(np.int64) if way == "counts" else np.ones(len(own), np.int64)
    if way == "cells" and len(own):  # A row's hash is the same in every block.
        out = (row_keys(block.matrix()) % count == fold).astype(np.int64)
    else:
        out = next(islice(copies_held_out(to_host(block.top_classes), copies, count), fold, None))
    weights = own * out / copies if is_test else to_host(block.weights) * (copies - out) / copies
    chosen = block.select(block.xp.asarray(np.flatnonzero(weights), device=block.labels.device))
    if is_test and block.is_soft:
        shares = unweighted(to_host(chosen.labels), to_host(chosen.weights), class_weight)[0]
        chosen = replace(chosen, labels=block.put(shares))
    return replace(chosen, weights=block.put(weights[weights > 0]))


def _class_totals(block: Block, k: int) -> Array:
    return class_totals(to_host(block.labels), to_host(block.weights), k)
