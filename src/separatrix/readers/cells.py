"""One column as every source gives it: numbers where it has them, and its distinct spellings."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal

import numpy as np

from separatrix.certificate import Array
from separatrix.forking import cached_property

Rows = Array | slice
Kind = Literal["number", "truth", "date", "text", "levels", "other"]
SAMPLE = 2_000  # Rows that stand for a column, where only its style is in question.
MICROSECONDS_A_DAY = 86_400e6


@dataclass(frozen=True)
class Text:
    """Cells as they were typed. A null is the empty string."""

    spellings: Sequence[str]
    places: Array  # Each row's place among them.
    is_quoted: Array  # For each spelling: whether quotation marks, or a type, say that it is text.

    @classmethod
    def of(cls, cells: Iterable[str | None]) -> "Text":
        found: dict[str, int] = {}
        places = [found.setdefault(cell or "", len(found)) for cell in cells]
        return cls(list(found), np.array(places, dtype=int), np.ones(len(found), bool))

    def take(self, rows: Rows) -> "Text":
        used, places = np.unique(self.places[rows], return_inverse=True)
        return Text([self.spellings[j] for j in used.tolist()], places, self.is_quoted[used])

    def counts(self, weights: Array | None = None) -> Array:
        return np.bincount(self.places, weights, len(self.spellings))


@dataclass(frozen=True)
class Cells:
    """A column of the kind "text" may still hold numbers or dates: a plan decides that.

    `numbers` has a date in days since 1970. It is NaN for a null, and for any cell that is not a
    plain number. Most columns need nothing else, so the spellings are found only on demand.
    """

    kind: Kind
    numbers: Array
    spell: Callable[[Rows], Text]
    order: Sequence[str] = ()  # Of the levels, if the source declares one.
    value_labels: Mapping[str, str] = field(default_factory=dict)  # Each stored code's label.
    codes: tuple[str, ...] = ()  # Those that the source declared missing, and has made null.
    is_single: bool = False  # Stored as float32.
    refusal: str = ""  # For the kind "other": what it holds.
    is_nominal: bool = False  # The source lists its levels, but says that they have no rank.

    @cached_property
    def text(self) -> Text:
        return self.spell(slice(None))

    @cached_property
    def sample(self) -> Text:
        return self.spell(slice(SAMPLE))

    @cached_property
    def rest(self) -> tuple[Array, Text]:
        """The rows that hold no plain number, and their cells."""
        rows = np.flatnonzero(np.isnan(self.numbers))
        return rows, self.text if len(rows) == len(self.numbers) else self.spell(rows)

    @property
    def is_labelled(self) -> bool:
        """Whether it is spelled by its value labels, while `numbers` has their codes."""
        return self.kind == "levels" and bool(self.value_labels)

    def cell(self, row: int) -> str:
        return self.spell(slice(row, row + 1)).spellings[0]


def spelled_number(value: Any) -> str:
    """A whole number is one level whether a blank has made its column float or not."""
    return str(value).removesuffix(".0")


def _spelled(values: Array, is_null: Array, spell: Callable[[Any], str], rows: Rows) -> Text:
    is_given = ~is_null[rows]
    distinct, inverse = np.unique(values[rows][is_given], return_inverse=True)
    places = np.full(len(is_given), len(distinct))
    places[is_given] = inverse
    spellings = [*map(spell, distinct), *[""] * (not is_given.all())]
    return Text(spellings, places, np.ones(len(spellings), bool))


def from_numbers(values: Array, is_null: Array | None = None) -> Cells:
    """Of floats, integers or truth values."""
    numbers = values.astype(float, copy=False)
    if is_null is not None and is_null.any():
        numbers = np.where(is_null, np.nan, numbers)
    spell = partial(_spelled, values, np.isnan(numbers), spelled_number)
    kind: Kind = "truth" if values.dtype == bool else "number"
    return Cells(kind, numbers, spell, is_single=values.dtype == np.float32)


def from_times(values: Array) -> Cells:
    """Of NumPy's dates, in UTC, or of its durations. Both become days."""
    is_null, is_date = np.isnat(values), values.dtype.kind == "M"
    ticks = values.astype("datetime64[us]" if is_date else "timedelta64[us]").astype(np.int64)
    days = np.where(is_null, np.nan, ticks / MICROSECONDS_A_DAY)
    if not is_date:
        return from_numbers(days)
    spell = partial(np.datetime_as_string, unit="auto")
    return Cells("date", days, partial(_spelled, values, is_null, spell))


def from_text(text: Text, kind: Kind = "text", order: Sequence[str] = ()) -> Cells:
    return Cells(kind, np.full(len(text.places), np.nan), text.take, order)


def unreadable(what: str, n_rows: int) -> Cells:
    blank = Text([""], np.zeros(n_rows, int), np.zeros(1, bool))
    return Cells("other", np.full(n_rows, np.nan), blank.take, refusal=what)
