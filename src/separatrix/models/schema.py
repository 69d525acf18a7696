"""What a model remembers about its training file."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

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
    na: tuple[str, ...] = ()  # The user's own spellings of a missing cell.

    def feature_names(self, count: int) -> Sequence[str]:
        if self.index_base is not None:
            return _Indices(range(self.index_base, self.index_base + count))
        return [name for column in self.columns for name in column.features]
