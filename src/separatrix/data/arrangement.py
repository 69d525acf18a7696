"""Data in memory whose classes have an order, or whose rows come in matched sets."""

from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from separatrix.certificate import Array
from separatrix.data.dataset import Dataset, dataset


@dataclass(frozen=True)
class MatchedDataset(Dataset):
    sets: Any = None  # For each row, a number that it shares with the rest of its set.


def as_sets(sets: Any, n_rows: int) -> Array:
    """A number for each distinct value."""
    values = np.asarray(sets)
    if values.shape != (n_rows,):
        raise ValueError(f"sets must have the shape {(n_rows,)}, not {values.shape}.")
    if values.dtype.kind in "fO" and any(v is None or v != v for v in values.tolist()):
        raise ValueError("Each row needs a matched set, but one is missing.")
    values = values.astype(str) if values.dtype == object else values
    return np.unique(values, return_inverse=True)[1].astype(float)


def with_sets(data: Dataset, sets: Array | None) -> Dataset:
    if sets is None:
        return data
    own = {field.name: getattr(data, field.name) for field in fields(Dataset)}
    return MatchedDataset(**own, sets=sets)


def sets_of(data: Dataset) -> Array | None:
    return data.sets if isinstance(data, MatchedDataset) else None


def in_order(data: Dataset, order: Any) -> Dataset:
    """With the classes numbered as in `order`, which may list others too."""
    listing, classes = list(order), data.classes.tolist()
    if lacking := [label for label in classes if label not in listing]:
        raise ValueError(f"The order of the classes lacks {lacking[0]!r}.")
    places = np.argsort([listing.index(label) for label in classes])
    if (np.diff(places) > 0).all():
        return data
    data.require_memory("An order of the classes")
    ranked = dataset(data.X, np.argsort(places)[data.labels], data.weights, names=data.names)
    return replace(ranked, classes=data.classes[places], all_classes=data.classes[places])
