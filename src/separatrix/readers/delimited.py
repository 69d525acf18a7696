"""Finding the table in a delimited file or a worksheet: its separator, header and rows."""

import contextlib
import csv
import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice, pairwise
from typing import Any

import numpy as np
import polars as pl

from separatrix.errors import MAX_CELL
from separatrix.readers.headers import column_names, header_place, looks_typed
from separatrix.readers.missing import WORDS
from separatrix.readers.schema import Options, counted, folded, listed
from separatrix.readers.series import QUOTED, columns_of
from separatrix.readers.table import Table

SEPARATORS = "\t;,|"  # In order of preference: commas may be decimal marks.
FIELD, RECORD = "\x1f", "\x1e"
SAMPLE = 200
TOTALS = re.compile(r"(grand |sub)?totals?:?|sum:?")
QUOTED_WORD = re.compile(f'"(?i:{"|".join(sorted(WORDS))})"')


def _marking_quoted_words(text: str, separator: str) -> str:
    """The csv module does not say which fields were quoted, and a quoted NA is text."""

    def mark(match: re.Match[str]) -> str:
        before = text[max(match.start() - 20, 0) : match.start()].rstrip(" ")[-1:]
        after = text[match.end() : match.end() + 20].lstrip(" ")[:1]
        is_field = separator == " " or all(end in f"{separator}\r\n" for end in (before, after))
        return f'"{QUOTED}{match[0][1:]}' if is_field else match[0]

    return QUOTED_WORD.sub(mark, text)


def _without_controls(text: str) -> str:
    return text.replace(FIELD, " ").replace(RECORD, " ").replace(QUOTED, " ")


def _records(text: str, separator: str) -> Iterator[tuple[int, str]]:
    """Each record that is not blank, with its line and its fields joined by FIELD."""
    lines = iter(io.StringIO(text, newline=None))
    number, blank = 0, separator + ' \t\n"'
    for line in lines:
        number += 1
        if not line.strip(blank) or line.startswith("```"):  # A Markdown fence holds no data.
            continue
        if '"' not in line:
            line = line.rstrip("\n")
            yield (
                number,
                FIELD.join(line.split()) if separator == " " else line.replace(separator, FIELD),
            )
            continue
        reader = csv.reader(chain([line], lines), delimiter=separator, skipinitialspace=True)
        try:
            record = FIELD.join(next(reader))
        except csv.Error:  # The field is past the limit of the csv module, which is above ours.
            raise ValueError(
                f"A cell on line {number} is past the limit of {MAX_CELL:,} characters, "
                "or its quotation mark is never closed."
            ) from None
        if record.endswith("\n") and not text.rstrip().endswith('"'):
            raise ValueError(f"A quotation mark on line {number} is never closed.")
        yield number, record
        number += reader.line_num - 1


def _common_width(records: Sequence[tuple[int, str]]) -> tuple[int, int]:
    """The most common number of fields, and how many records have it."""
    counts = Counter(record.count(FIELD) + 1 for _, record in records[:SAMPLE])
    return max(counts.items(), key=lambda item: (item[1] * (item[0] > 1), item[0]), default=(0, 0))


def _separator(text: str) -> str:
    head = text[: 1 << 20]

    def agreement(separator: str) -> int:
        sample: list[tuple[int, str]] = []
        with contextlib.suppress(ValueError):  # The sample may end inside a quotation.
            sample.extend(islice(_records(head, separator), SAMPLE))
        width, count = _common_width(sample)
        return count if width > 1 and 4 * count > len(sample) else 0

    scores = {separator: agreement(separator) for separator in SEPARATORS}
    best = max(scores.values())
    if not best:
        return " " if agreement(" ") else ","
    return next(separator for separator, score in scores.items() if score >= 0.9 * best)


def _repeats(body: list[tuple[int, str]], header: list[str], unit: str) -> set[int]:
    """The lines that repeat the header, as files that were pasted together have."""
    names = [folded(name) for name in header]
    longest, found = max(header, key=len).casefold(), set()
    for line, record in body if len({*names}) > 1 else ():
        if longest in record.casefold():
            cells = [folded(cell.lstrip("\ufeff").strip('"')) for cell in record.split(FIELD)]
            if cells == names:
                found.add(line)
            elif sorted(cells) == sorted(names):
                raise ValueError(f"The header is repeated on {unit} {line}, in another order.")
    return found


def _gaps(records: list[tuple[int, str]], unit: str) -> list[int]:
    return [
        skipped
        for (line, record), (following, _) in pairwise(records)
        if following > line + 1
        for skipped in range(line + 1 + record.count("\n") * (unit == "line"), following)
    ]


def _without_repeats(body: list[tuple[int, str]], header: list[str], unit: str) -> list[str]:
    if not (again := _repeats(body, header, unit)):
        return []
    body[:] = [record for record in body if record[0] not in again]
    return [f"Skipped the header where it is repeated, on {unit} {listed(sorted(again))}."]


def _without_totals(body: list[tuple[int, str]], unit: str) -> list[str]:
    openings = [folded(record.lstrip(FIELD).partition(FIELD)[0]) for _, record in body[-SAMPLE:]]
    if len(body) > 2 and TOTALS.fullmatch(openings[-1]) and openings.count(openings[-1]) == 1:
        return [f"Skipped the row of totals on {unit} {body.pop()[0]}."]
    return []


def _frame(body: list[tuple[int, str]], names: list[str]) -> pl.DataFrame:
    raw = (RECORD.join(record for _, record in body) + RECORD).encode(errors="replace")
    layout: Any = {
        "separator": FIELD,
        "eol_char": RECORD,
        "quote_char": None,
        "infer_schema": False,
    }
    frame = pl.read_csv(raw, has_header=False, **layout)
    frame.columns = names
    return frame


def with_cells(table: Table, frame: pl.DataFrame, **changes: Any) -> Table:
    def stored(name: str) -> pl.Series:
        column = frame.get_column(name)
        return column.str.strip_prefix(QUOTED) if column.dtype == pl.String else column

    return replace(table, column=columns_of(frame.get_column, False), stored=stored, **changes)


def continued(first: Table, text: str, lines_before: int, is_last: bool) -> Table | None:
    """A later part of the file that began with `first`. None if it holds no row."""
    names, body = list(first.names), []
    text = _marking_quoted_words(_without_controls(text), first.separator)
    for line, record in _records(text, first.separator):
        extra = record.count(FIELD) + 1 - len(names)
        if extra < 0 or record[len(record) - extra :].strip(FIELD):
            fields = counted(extra + len(names), "field")
            raise ValueError(
                f"The row on line {lines_before + line} has {fields}, but others have {len(names)}."
            )
        body.append((lines_before + line, record[: len(record) - extra]))
    notes = _without_repeats(body, names, "line") if first.has_header else []
    notes += _without_totals(body, "line") if is_last else []
    if not body:
        return None
    lines, skipped = (
        np.array([line for line, _ in body]),
        _gaps([(lines_before, ""), *body], "line"),
    )
    return with_cells(first, _frame(body, names), lines=lines, notes=notes, skipped=skipped)


def assemble(records: list[tuple[int, str]], options: Options, unit: str, hint: str = "") -> Table:
    if not records:
        raise ValueError("The file is empty: it has no rows.")
    width = _common_width(records)[0]
    start = next(i for i, (_, record) in enumerate(records) if record.count(FIELD) + 1 == width)
    if start and width > 2 and records[start - 1][1].count(FIELD) + 2 == width:
        line, short = records[start - 1]
        if not any(map(looks_typed, short.split(FIELD))):  # Row names, or trailing separators.
            start -= 1
            ends_empty = records[start + 1][1].endswith(FIELD)
            records[start] = (line, short + FIELD if ends_empty else FIELD + short)
    for place, (line, record) in enumerate(records):
        count = record.count(FIELD) + 1
        if count > width and record.endswith(FIELD * (count - width)):
            records[place], start = (line, record[: width - count]), min(start, place)
        elif count != width and (place >= start or looks_typed(record.partition(FIELD)[0])):
            raise ValueError(
                f"The row on {unit} {line} has {counted(count, 'field')}, but others have {width}."
            )
    sample = [
        [cell.strip() for cell in record.split(FIELD)]
        for _, record in records[start : start + SAMPLE]
    ]
    header, first = header_place([row for row in sample if len(row) == width], options)
    notes = []
    if skipped := start + first - (header is not None):
        notes.append(f"Skipped {counted(skipped, unit)} of titles or units above the data.")
    if header is None and options.header is None:
        notes.append(
            f"The first row holds data, so the columns are named column1 to column{width}."
        )
    body = records[start + first :]
    notes += [] if header is None else _without_repeats(body, sample[header], unit)
    notes += _without_totals(body, unit)
    if not body:
        raise ValueError("The file has a header but no rows of data.")
    names = column_names([""] * width if header is None else sample[header])
    frame = _frame(body, names)
    last = frame[names[-1]]
    is_unnamed = header is None or not sample[header][-1]
    while len(names) > 1 and is_unnamed and (last.fill_null("").str.strip_chars() == "").all():
        names.pop()
        last, is_unnamed = frame[names[-1]], header is None or not sample[header][len(names) - 1]
    table = Table(
        names,
        columns_of(frame.get_column, False),
        np.array([line for line, _ in body]),
        header is not None,
        unit,
        notes + [hint] * bool(hint),
        hint,
        _gaps(records[: start + first][-1:] + body, unit),
    )
    return with_cells(table, frame)


def from_text(text: str, options: Options) -> Table:
    if text[: SAMPLE * 10].count("\0") > 20:
        raise ValueError("The file is not UTF-8 text. If it is UTF-16, pass --encoding utf-16-le.")
    text = _without_controls(text)
    declared = re.match(r'"?sep=(.)"?(?=[\r\n])', text)
    text, separator = (
        (text[declared.end() :], declared[1]) if declared else (text, _separator(text))
    )
    text = _marking_quoted_words(text, separator)
    table = assemble(list(_records(text, separator)), options, "line")
    # R's way: every name is quoted. A file that quotes only where it must shows nothing.
    opening = re.escape(separator).join(['"[^"\\r\\n]*"'] * min(len(table.names), 3))
    quotes_text = QUOTED in text or (table.has_header and bool(re.match(opening, text)))
    return replace(table, separator=separator, quotes_text=quotes_text)
