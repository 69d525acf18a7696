"""How far a later file's columns have moved from the training rows'."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from separatrix.certificate import Array
from separatrix.data.checks import as_weights
from separatrix.families.additive.axes import counts_along, spread_of
from separatrix.models.model import Model
from separatrix.models.results import Profile
from separatrix.readers.direct import column_cells, kinds_of
from separatrix.readers.schema import Data, listed

BINS, MOST_LEVELS, MOST_COLUMNS, MOST_ROWS_TO_CUT = 10, 30, 2_000, 100_000
LARGE = 0.25  # By the usual rule in credit scoring.
CHANCE_MARGIN = 4  # Times the index that sampling alone gives on average.


@dataclass(frozen=True)
class Drift:
    column: str
    value: float  # The population stability index.
    is_large: bool


def _weights(part: Data) -> Array:
    return as_weights(part.sample_weight, part.X.shape[0])


def counts_in(profile: Profile, part: Data) -> Array:
    """The weight in each of the profile's bins."""
    pairs, weights = zip(profile.axes, column_cells(part), strict=True), _weights(part)
    return np.concatenate([counts_along(axis, cells, weights) for axis, cells in pairs])


def profile_of(parts: Iterable[Data]) -> Profile | None:
    """The first part that has rows sets the bins. None for svmlight data, or very many columns."""
    parts = (part for part in parts if _weights(part).any())
    first = next(parts)
    if not 0 < len(first.schema.columns) <= MOST_COLUMNS:
        return None
    used = np.flatnonzero(_weights(first))
    used, axes = used[:: len(used) // MOST_ROWS_TO_CUT + 1], []
    columns = zip(kinds_of(first.schema), column_cells(first), strict=True)
    for place, (kind, cells) in enumerate(columns):
        spread = spread_of(place, kind, cells[used], np.ones(len(used)), is_monotone=True)
        axes.append(spread.coarse_axis(BINS if spread.is_numeric else MOST_LEVELS))
    empty = Profile(tuple(axes), np.zeros(0), 0)
    counts, n_rows = counts_in(empty, first), int(np.count_nonzero(_weights(first)))
    for part in parts:
        counts += counts_in(empty, part)
        n_rows += int(np.count_nonzero(_weights(part)))
    return Profile(tuple(axes), counts, n_rows)


def _shares(counts: Array, n_rows: int) -> Array:
    """An empty bin counts as half a row, so that its logarithm is finite."""
    return np.maximum(counts / counts.sum(), 0.5 / n_rows)


def drifts(model: Model, counts: Array, n_rows: int) -> list[Drift]:
    """From the largest. `counts` are those of `counts_in`, over the later file."""
    profile, found = model.result(Profile), []
    assert profile is not None and model.schema is not None
    ends = np.cumsum([axis.size for axis in profile.axes])[:-1]
    sides = np.split(profile.counts, ends), np.split(counts, ends)
    for column, before, after in zip(model.schema.columns, *sides, strict=True):
        is_used = (before > 0) | (after > 0)
        p, q = _shares(before[is_used], profile.n_rows), _shares(after[is_used], n_rows)
        value = float((q - p) @ np.log(q / p))
        chance = (is_used.sum() - 1) * (1 / profile.n_rows + 1 / n_rows)
        found.append(Drift(column.name, value, bool(value > max(LARGE, CHANCE_MARGIN * chance))))
    return sorted(found, key=lambda drift: -drift.value)


def drift_notes(found: Iterable[Drift]) -> list[str]:
    moved = [f"{drift.column!r} ({drift.value:.2f})" for drift in found if drift.is_large]
    text = (
        f"Some columns have drifted far from the training rows, with a stability index over "
        f"{LARGE}: {listed(moved)}. Check their units and their source."
    )
    return [text] if moved else []
