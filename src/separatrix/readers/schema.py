"""How to read a file, and the data that comes of it."""

import math
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from separatrix.certificate import Array, Matrix
from separatrix.models.schema import Column as Column  # The first release's pickles look here.
from separatrix.models.schema import Missing, Schema


@dataclass(frozen=True)
class Options:
    """How to read a file; see `read_data`."""

    label: str | None = None
    weight: str | None = None
    drop: Sequence[str] = ()
    categorical: Sequence[str] = ()
    missing: Missing | None = None
    header: bool | None = None
    encoding: str | None = None
    decimal: str | None = None
    dates: str | None = None
    sheet: str | None = None
    reference_levels: bool = False
    na: Sequence[str] = ()
    formula: str | None = None
    group: str | None = None  # Rows that share its value belong together. It is no feature.
    cluster: str | None = None  # The same, for standard errors.
    sampling_weight: str | None = None  # A weight that is not a count, even if it is whole.
    not_na: Sequence[str] = ()
    feature: Sequence[str] = ()  # Columns to use even if they look like identifiers.
    most_features: float = math.inf  # A formula with more is refused before they are made.
    has_folds: bool = False  # Then an identifier that repeats stands in for `group`.
    has_errors: bool = False  # Then one that repeats is suggested for `cluster`.
    strata: str | None = None  # A survey's. The clusters are numbered within them.
    matched: str | None = None
    time: str | None = None  # Later rows are held out. It is no feature.
    by: str | None = None  # Each of its levels is scored apart.
    is_direct: bool = False  # Whether a table gives one feature a column, and keeps its blanks.
    positions: Array | None = None  # If given, only these of the file's rows are read.


@dataclass(frozen=True)
class Data:
    X: Matrix
    y: Array | None
    schema: Schema
    sample_weight: Array | None
    lines: Array  # Where each row is in the file, in `unit`s counted from 1.
    positions: Array  # Each row's number among the file's rows, skipped ones included.
    unit: str = "line"
    notes: list[str] = field(default_factory=list)  # Everything that was assumed or changed.
    groups: Array | None = None
    clusters: Array | None = None
    parts: Sequence[Array] = ()  # If cells were imputed: the columns, with NaN for those.
    copies: Array | None = None  # For a formula of counts: the weights, before the counts.
    sets: Array | None = None
    strata: Array | None = None
    stratum_sizes: Array | None = None  # The units sampled in each, those of dropped rows included.
    values: Sequence[
        Array
    ] = ()  # For inference and formulas: the columns as numbers, or level numbers.
    times: Array | None = None
    segments: Array | None = None

    def count_rows(self, chosen: Array | slice = slice(None)) -> int:
        """Of the source. One of counts is two rows here, side by side."""
        return int(np.count_nonzero(np.diff(self.positions[chosen], prepend=-1)))

    @property
    def feature_names(self) -> list[str]:
        return list(self.schema.feature_names(self.X.shape[1]))


def folded(text: str) -> str:
    """Text as a person compares it: whatever its case, spacing or Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def find_column(name: str, names: Sequence[str]) -> str | None:
    """The column that a user means: by its exact name, or by the only one spelled like it."""

    def bare(text: str) -> str:
        return re.sub(r"[\s_.-]+", "", folded(text))

    for key in (str, folded, bare):
        matches = [other for other in names if key(other) == key(name)]
        if len(matches) == 1:
            return matches[0]
    return None


def clipped(item: object, most: int = 120) -> str:
    text = str(item)
    return text if len(text) <= most else f"{text[: most // 2]}…{text[1 - most // 2 :]}"


def listed(items: Sequence[object], most: int = 12) -> str:
    shown = ", ".join(clipped(item) for item in items[:most])
    return shown if len(items) <= most else f"{shown} and {len(items) - most:,} more"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
