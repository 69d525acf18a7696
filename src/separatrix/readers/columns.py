"""Reading a table's column by its plan: as numbers, dates or levels."""

import re
import shlex
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from separatrix.certificate import Array
from separatrix.errors import MAX_CELL, MAX_MAGNITUDE
from separatrix.forking import cached_property
from separatrix.models.schema import Column
from separatrix.readers import dates
from separatrix.readers.cells import Cells, Text
from separatrix.readers.levels import level_key, level_reader, other_spellings, tidy
from separatrix.readers.missing import MISSING, NO_NUMBER, WORDS, Codes
from separatrix.readers.notes import Kind, Note
from separatrix.readers.numbers import Numerals
from separatrix.readers.schema import Options, clipped, counted
from separatrix.readers.table import Table

MOST_STRAY = 0.05  # The share of a numeric column that may be other text, and be read as missing.
NO_ROWS = np.zeros(0, dtype=int)


@dataclass(frozen=True)
class Reading:
    """A column as numbers or as dates."""

    values: Array  # NaN for a cell that is missing or stray.
    stray: Array  # The rows that hold other text.
    style: str | None = None
    # Unless the source had typed them all: the cells that were read, and their forms as numbers.
    text: Text | None = None
    numerals: Numerals | None = None


def most_stray(n_rows: int) -> float:
    return max(MOST_STRAY * n_rows, 2)


def _settled(evidence: dict[str, float], known: str | None, n_rows: int) -> str | None:
    """The style that more cells need. A few odd ones do not overturn that of training."""
    least, most = sorted(evidence, key=evidence.__getitem__)
    if evidence[most] == evidence[least] or (known and evidence[most] < MOST_STRAY * n_rows):
        return None
    return most


def _is_blank(spellings: Iterable[str], codes: Codes) -> Array:
    cells = map(tidy, spellings)
    return np.array([cell.casefold() in NO_NUMBER or cell in codes for cell in cells], bool)


def _strays(text: Text, values: Array, codes: Codes) -> Array:
    """Which spellings are neither read nor missing. A code that is text becomes NaN in `values`."""
    unread = np.isnan(values)
    asked = np.flatnonzero(unread | (len(codes.words) > len(codes.numbers)))
    is_blank = np.zeros(len(values), bool)
    is_blank[asked] = _is_blank((text.spellings[j] for j in asked.tolist()), codes)
    values[is_blank] = np.nan
    return unread & ~is_blank


class ColumnReader:
    """Reads one table's columns, and keeps a note of each thing that it assumes."""

    def __init__(self, table: Table, options: Options) -> None:
        self.table, self.options, self.notes = table, options, list(table.notes)
        self.na, self.not_na = tuple(options.na), tuple(options.not_na)
        self.is_learning = True  # Later, a few odd cells must not stop the rest.
        self._latest: tuple[Text, Numerals] | None = None

    def note(self, text: str, kind: Kind = "other") -> None:
        if text not in self.notes:
            self.notes.append(Note(text, kind))

    def column(self, name: str) -> Cells:
        cells = self.table.column(name)
        if cells.kind == "other":
            raise ValueError(
                f"Column {name!r} holds {cells.refusal}. Give each value its own column, or pass "
                f"--drop {shlex.quote(clipped(name))}."
            )
        return cells

    def text(self, name: str) -> Text:
        text = self.column(name).text
        if max(map(len, text.spellings), default=0) > MAX_CELL:
            is_long = np.array([len(cell) > MAX_CELL for cell in text.spellings])[text.places]
            raise ValueError(
                f"The cell of {name!r} on {self.table.place(int(is_long.argmax()))} is past the "
                f"limit of {MAX_CELL:,} characters. Shorten it, or pass "
                f"--drop {shlex.quote(clipped(name))}."
            )
        return text

    def cell(self, name: str, row: int | np.integer) -> str:
        text = clipped(self.table.column(name).cell(int(row)).strip(), 60)
        return f"{text!r} on {self.table.place(int(row))}"

    @cached_property
    def _samples(self) -> list[Text]:
        columns = map(self.table.column, self.table.names)
        return [cells.sample for cells in columns if cells.kind == "text"]

    @cached_property
    def _numeric_samples(self) -> list[tuple[Text, Numerals]]:
        found = []
        for text in self._samples:
            numerals, counts = Numerals(text.spellings), text.counts()
            is_number = numerals.each(lambda form: form.is_number)
            if (
                2 * counts[is_number].sum()
                > counts[~_is_blank(text.spellings, Codes(self.na))].sum()
            ):
                found.append((text, numerals))
        return found

    @cached_property
    def file_mark(self) -> str | None:
        """The decimal mark, if the file's columns agree on one."""
        evidence = (numerals.evidence(text.counts()) for text, numerals in self._numeric_samples)
        marks = {_settled(each, None, 0) for each in evidence} - {None}
        return marks.pop() if len(marks) == 1 else None

    @cached_property
    def _may_use_commas(self) -> bool:
        joined = ("\n".join(text.spellings) for text in self._samples)
        return any(re.search(r",(?<=\d,)\d|\.(?<=\d\.)\d{3}\.\d", cells) for cells in joined)

    @cached_property
    def _words_among_numbers(self) -> set[str]:
        """A file that quotes its missing numbers as "NA" means the same by it in text."""
        return {
            cell.strip()
            for text, _ in self._numeric_samples
            for cell, is_quoted in zip(text.spellings, text.is_quoted, strict=True)
            if is_quoted and cell.strip().casefold() in WORDS
        }

    @cached_property
    def _codes(self) -> Codes:
        return Codes(self.options.na)

    def is_kept(self, cell: str) -> bool:
        """Whether --not-na names it."""
        return bool(self.not_na) and cell in Codes(self.not_na)

    def is_missing(self, cell: str, is_quoted: bool) -> bool:
        """Of a tidy cell in a text column that has no plan yet."""
        if cell in self._codes:
            return True
        if cell.casefold() not in MISSING or self.is_kept(cell):
            return False
        return not (is_quoted and cell.casefold() in WORDS) or cell in self._words_among_numbers

    def _numerals(self, text: Text) -> Numerals:
        """Learning a column reads it several times."""
        if self._latest is None or self._latest[0] is not text:
            self._latest = text, Numerals(text.spellings)
        return self._latest[1]

    def _can_pass_over(self, is_unclear: Array) -> bool:
        """Whether these ambiguous cells are few enough to count as stray."""
        count, n_rows = int(is_unclear.sum()), len(is_unclear)
        return not count or (not self.is_learning and count <= most_stray(n_rows) < n_rows / 2)

    def _mark(self, name: str, text: Text, style: str | None, is_stray: Array) -> str | None:
        numerals, counts = self._numerals(text), text.counts()
        is_number = numerals.each(lambda form: form.is_number)
        if counts[is_number].sum() <= counts[is_stray].sum():  # It is text.
            return None
        mark = _settled(numerals.evidence(counts), style, len(text.places))
        mark = mark or (self.file_mark if self._may_use_commas else None)
        is_unclear = numerals.each(lambda form: form.is_ambiguous and not form.has_dot)
        if mark is None and style and (is_unclear.any() or self.file_mark != "."):
            mark = style
        if mark is None and not self._can_pass_over(is_unclear[text.places]):
            row = int(is_unclear[text.places].argmax())
            raise ValueError(
                f"In column {name!r} on {self.table.place(row)}, "
                f"{clipped(self.column(name).cell(row).strip())!r} is ambiguous: the comma "
                "may mark decimals or thousands. Pass --decimal , or --decimal . to say which."
            )
        return mark

    def _is_plain(self, cells: Cells, style: str | None) -> bool:
        """Whether the source has read every cell that has a digit, and read it right."""
        rest = cells.rest[1].spellings
        if re.search(r"\d", "".join(rest)) or max(map(len, rest), default=0) > MAX_CELL:
            return False
        if np.isnan(cells.numbers).all():
            return True
        mark = self.options.decimal or style or (self._may_use_commas and self.file_mark)
        return mark != ","

    def numbers(self, name: str, column: Column) -> Reading:
        cells, codes = self.column(name), Codes((*self.na, *column.codes))
        mark, stray, text, numerals = self.options.decimal, NO_ROWS, None, None
        if cells.kind in ("number", "truth") or (
            cells.is_labelled and not np.isnan(cells.numbers).all()
        ):
            values, mark = cells.numbers, None
        else:
            if cells.kind != "date" and self._is_plain(cells, column.style):
                (rows, text), values = cells.rest, cells.numbers
            else:
                text, values = self.text(name), np.full(len(cells.numbers), np.nan)
                rows = np.arange(len(values))
                either = np.where(self._numerals(text).each(lambda form: form.is_number), 0, np.nan)
                mark = mark or self._mark(name, text, column.style, _strays(text, either, codes))
            numerals = self._numerals(text)
            read = numerals.values(mark or ".")
            if mark is None:
                read[numerals.each(lambda form: form.is_ambiguous and not form.has_dot)] = np.nan
            if named := {cell: value for cell, value in column.spellings if value is not None}:
                for place in np.flatnonzero(np.isnan(read)).tolist():
                    read[place] = named.get(text.spellings[place], np.nan)
            if not column.reads_bounds:
                read[numerals.each(lambda form: form.bound != 0)] = np.nan
            stray = rows[_strays(text, read, codes)[text.places]]
            if not np.isnan(read).all():
                values = values.copy()
                values[rows] = read[text.places]
        if codes.numbers:
            stored = np.array(codes.numbers, np.float32 if cells.is_single else float)
            values = np.where(np.isin(values, stored), np.nan, values)
        return Reading(values, stray, mark, text, numerals)

    def dates(self, name: str, column: Column) -> Reading:
        cells, codes = self.column(name), Codes((*self.na, *column.codes))
        order = self.options.dates or column.style
        if cells.kind == "date":
            values, stray, text = cells.numbers, NO_ROWS, None
        else:
            text = self.text(name)
            read, counts = (
                dates.readings([*map(tidy, text.spellings)], column.reads_months),
                text.counts(),
            )
            evidence = {
                one: counts[~np.isnan(read[one]) & np.isnan(read[other])].sum()
                for one, other in (dates.ORDERS, dates.ORDERS[::-1])
            }
            order = _settled(evidence, order, len(text.places)) or order
            differs = abs(read["dmy"] - read["mdy"]) > 0
            if order is None and not self._can_pass_over(differs[text.places]):
                row = int(differs[text.places].argmax())
                raise ValueError(
                    f"In column {name!r} on {self.table.place(row)}, the date "
                    f"{cells.cell(row).strip()!r} is ambiguous. Pass --dates dmy or --dates mdy "
                    "to say whether the day or the month is first."
                )
            days = read[order] if order else np.where(differs, np.nan, read["dmy"])
            stray = np.flatnonzero(_strays(text, days, codes)[text.places])
            values = days[text.places]
        if codes.words:
            values = np.where(
                np.isin(values, date_codes(codes, order, column.reads_months)), np.nan, values
            )
        return Reading(values, stray, order, text)

    def checked(self, name: str, column: Column, found: Reading, is_training: bool) -> Array:
        """The values, unless too many cells are unreadable. In training, so is an infinite one."""
        values, stray = found.values, found.stray
        if (is_huge := abs(values) > MAX_MAGNITUDE).any():
            if is_training:
                row = is_huge.argmax()
                what = "an infinite value" if np.isinf(values[row]) else "a value past the limit"
                raise ValueError(f"Column {name!r} has {what}: {self.cell(name, row)}.")
            values, stray = np.where(is_huge, np.nan, values), np.union1d(stray, is_huge.nonzero())
        if len(stray) > most_stray(len(values)):
            raise ValueError(
                f"Column {name!r} should hold {column.kind}s, but has other text in "
                f"{counted(len(stray), 'cell')}, such as {self.cell(name, stray[0])}. "
                "If that means missing, pass it to --na; "
                "or see --decimal, --categorical and --drop."
            )
        if len(stray):
            self.note(
                f"Column {name!r} is mostly {'numeric' if column.kind == 'number' else 'dates'}, "
                f"but has stray text in {counted(len(stray), 'cell')}, such as "
                f"{self.cell(name, stray[0])}; read as missing."
            )
        return values

    def holds_codes(self, name: str, column: Column) -> bool:
        """Where value labels look like other values' codes, as 0, 1, 2 for 1, 2, 3."""
        labels = {level_key(level): number for number, level in enumerate(column.levels)}
        codes = {level_key(code): number for code, number in other_spellings(column).items()}
        clashes = {cell for cell in codes if labels.get(cell, codes[cell]) != codes[cell]}
        if not clashes or self.column(name).is_labelled:
            return False
        cells = {level_key(tidy(cell)) for cell in self.text(name).spellings}
        has_codes, has_labels = (
            bool(cells & (codes.keys() - labels)),
            bool(cells & (labels.keys() - codes)),
        )
        if has_codes == has_labels and cells & clashes:
            raise ValueError(
                f"In column {name!r}, {min(cells & clashes)!r} was one value's code in training "
                "and another's label. Score a file that has the value labels."
            )
        return has_codes

    def levels(self, name: str, column: Column) -> Array:
        """Each row's level's number; -1 if it is unseen, and NaN if it is missing."""
        text, source = self.text(name), self.column(name)
        read = level_reader(column.with_codes(self.na), self.holds_codes(name, column))
        numbers = np.array([*map(read, text.spellings)], dtype=float)
        if source.is_labelled and not column.is_ordered:  # Training had only the codes.
            codes = {label: code for code, label in source.value_labels.items()}
            by_code = np.array([read(codes.get(cell, cell)) for cell in text.spellings])
            numbers = by_code if (by_code >= 0).sum() > (numbers >= 0).sum() else numbers
        if self.table.quotes_text:
            for place in np.flatnonzero(~text.is_quoted).tolist():
                cell = text.spellings[place].strip()
                if cell.casefold() in WORDS and not self.is_kept(cell):
                    numbers[place] = np.nan
        return numbers[text.places]

    def values(self, name: str, column: Column) -> Array:
        """Numbers, days or levels' numbers, with NaN for a cell that is missing or unreadable."""
        if column.kind == "category":
            return self.levels(name, column)
        read = self.dates if column.kind == "date" else self.numbers
        return self.checked(name, column, read(name, column), is_training=False)

    def weights(self, name: str, present: Array) -> Array:
        values = self.numbers(name, Column(name, reads_bounds=False)).values
        bad = np.flatnonzero(~(np.isfinite(values) & (values >= 0)) & present)
        if len(bad):
            raise ValueError(
                "A weight must be a number and not negative, but "
                f"{name!r} has {self.cell(name, bad[0])}."
            )
        return values


def date_codes(codes: Codes, order: str | None, reads_months: bool) -> Array:
    """The days that are declared missing, such as 1900-01-01."""
    days = dates.readings(sorted(codes.words), reads_months)[order or "dmy"]
    return days[~np.isnan(days)]
