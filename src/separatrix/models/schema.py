"""What a model remembers about its training file."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate, compress, pairwise
from typing import Any, Literal

from separatrix.basis import BLANK

Missing = Literal["impute", "drop", "error", "keep"]


@dataclass(frozen=True)
class Column:
    """The plan for reading one column. Files, frames, formulas and exports all follow it."""

    name: str
    kind: Literal["number", "date", "category"] = "number"
    fill: float | str = 0.0  # Stands in for a missing cell.
    levels: tuple[str, ...] = ()
    has_reference: bool = False  # The first level gets no feature.
    style: str | None = None  # The decimal mark, or the order of day and month.
    # Irregular cells as training had them, each with its number or level's number; None if missing.
    spellings: tuple[tuple[str, float | None], ...] = ()
    codes: tuple[str, ...] = ()  # Cells that mean missing, such as -999.
    signs: tuple[str, ...] = ()  # What stood around the digits in training, such as a currency.
    is_ordered: bool = False  # The source declared the order of the levels.
    is_discrete: bool = False  # A formula uses these numbers as levels, so no mean can fill in.
    reads_bounds: bool = True  # Whether 3+ is 3. Models before format 3 took it for missing.
    is_nominal: bool = False  # The source said that its order is no ranking.
    is_direct: bool = False  # Its one feature is the cell itself: a number, or a level's number.
    keeps_blanks: bool = False  # Then a missing cell is `BLANK`, and is not filled in.
    own_codes: tuple[float, ...] = ()  # Codes that stay apart, each with an effect of its own.
    lacked_blanks: bool = False  # It keeps them, but training had none to learn their effect from.
    reads_months: bool = False  # Whether Apr-2021 is a date: that month's first day.

    @property
    def stand_in(self) -> float:
        """The number, or level's number, that a missing cell becomes."""
        if self.keeps_blanks:
            return BLANK
        if self.kind != "category":
            return float(self.fill)
        return self.levels.index(str(self.fill)) if self.levels else -1

    @property
    def is_one_hot(self) -> bool:
        return self.kind == "category" and not self.is_direct

    @property
    def is_ranked(self) -> bool:
        return self.is_ordered and not self.is_nominal

    @property
    def is_truth(self) -> bool:
        return self.kind == "number" and ("true", 1.0) in self.spellings

    def with_codes(self, codes: Sequence[str]) -> "Column":
        return replace(self, codes=tuple(dict.fromkeys((*self.codes, *codes)))) if codes else self

    @property
    def features(self) -> list[str]:
        if not self.is_one_hot:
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
class Formula:
    """What turns a table's columns into features. It is all data: readers/formulas applies it."""

    text: str
    available: tuple[str, ...]  # What "." stands for.
    variables: tuple[str, ...]  # The formula's name for each of the schema's columns.
    counts: tuple[str, ...] = ()  # The names of the successes and the failures, if it has counts.
    features: tuple[str, ...] = ()
    # Each term's name, its features and its variables.
    terms: tuple[tuple[str, tuple[int, ...], tuple[str, ...]], ...] = ()
    has_intercept: bool = True
    has_offset: bool = False  # Then it is the last feature, and its coefficient is 1.
    state: Mapping[str, Any] = field(default_factory=dict)  # Knots, means and the like.
    levels: Mapping[str, list[Any]] = field(default_factory=dict)
    right: str = ""  # The right side, in formulaic's spelling.
    left: tuple[str, ...] = ()  # Expressions for the outcome or the counts; none for a plain label.
    left_variables: tuple[str, ...] = ()  # The formula's name for each of the schema's outcomes.
    means: tuple[float, ...] = ()  # Of the features. They stand in where a term is undefined.
    counts_truths: bool = True  # Whether True + True is 2. Before format 3 it was True.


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
    na: tuple[str, ...] = ()  # The user's own spellings of a missing cell, in every column.
    formula: Formula | None = None
    outcomes: tuple[Column, ...] = ()  # For the label, or the columns on a formula's left.
    not_na: tuple[str, ...] = ()  # Words that are text, though they usually mean missing.
    weight_unit: float = 1.0  # Sampling weights are read in units of their mean.
    matched: str | None = None  # The column of matched sets, which only a fit and `verify` need.

    @property
    def plans(self) -> list[Column]:
        """The columns, each with all the codes that apply to it."""
        return [column.with_codes(self.na) for column in self.columns]

    @property
    def is_table(self) -> bool:
        return self.index_base is None

    @property
    def has_offset(self) -> bool:
        return self.formula is not None and self.formula.has_offset

    def owned(self) -> list[list[int]]:
        """The features that come from each of a table's columns."""
        if self.formula is not None:
            terms = self.formula.terms
            return [
                [j for _, own, used in terms if name in used for j in own]
                for name in self.formula.variables
            ]
        ends = accumulate((len(column.features) for column in self.columns), initial=0)
        return [list(range(*pair)) for pair in pairwise(ends)]

    def level_features(self) -> list[int]:
        """Those that come from levels and truth values alone."""
        has_levels = [c.kind == "category" or c.is_discrete or c.is_truth for c in self.columns]
        if self.formula is None:
            return [j for own in compress(self.owned(), has_levels) for j in own]
        names = set(compress(self.formula.variables, has_levels))
        return [j for _, own, used in self.formula.terms if names.issuperset(used) for j in own]

    def feature_names(self, count: int) -> Sequence[str]:
        if self.formula is not None:
            return self.formula.features
        if self.index_base is not None:
            return _Indices(range(self.index_base, self.index_base + count))
        return [name for column in self.columns for name in column.features]
