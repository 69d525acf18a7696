"""What a model remembers about its training file, and the data read through it."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from separatrix.certificate import Array, Matrix

Missing = Literal["impute", "drop", "error"]


@dataclass(frozen=True)
class Column:
    name: str
    kind: Literal["number", "date", "category"] = "number"
    fill: float | str = 0.0  # Stands in for a missing cell.
    levels: tuple[str, ...] = ()
    has_reference: bool = False  # The first level gets no feature.
    style: str | None = None  # The decimal mark, or the order of day and month.

    @property
    def features(self) -> list[str]:
        if self.kind != "category":
            return [self.name]
        return [f"{self.name}={level}" for level in self.levels[self.has_reference :]]


@dataclass(frozen=True)
class _Indices(Sequence[str]):
    """Names for millions of svmlight features, spelled only when asked for."""

    numbers: range

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, place: Any) -> Any:
        found = self.numbers[place]
        return _Indices(found) if isinstance(found, range) else str(found)


@dataclass(frozen=True)
class Schema:
    """For a table, its columns. For an svmlight file, `index_base` and nothing else."""

    columns: tuple[Column, ...] = ()
    label: str | None = None
    weight: str | None = None
    header: tuple[str, ...] = ()  # Every column of the file, in order.
    has_header: bool = True
    missing: Missing = "impute"
    index_base: int | None = None

    def feature_names(self, count: int) -> Sequence[str]:
        if self.index_base is not None:
            return _Indices(range(self.index_base, self.index_base + count))
        return [name for column in self.columns for name in column.features]


@dataclass(frozen=True)
class Options:
    """How to read a file; see `read_data`."""

    label: str | None = None
    weight: str | None = None
    drop: Sequence[str] = ()
    categorical: Sequence[str] = ()
    missing: Missing = "impute"
    header: bool | None = None
    encoding: str | None = None
    decimal: str | None = None
    dates: str | None = None
    sheet: str | None = None
    reference_levels: bool = False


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


def listed(items: Sequence[object], most: int = 12) -> str:
    shown = ", ".join(str(item) for item in items[:most])
    return shown if len(items) <= most else f"{shown} and {len(items) - most:,} more"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
