"""Columns that arrange the rows and are no features: each row's time, or its segment."""

import re

import numpy as np

from separatrix.certificate import Array
from separatrix.readers import dates
from separatrix.readers.columns import ColumnReader
from separatrix.readers.levels import commonest_spellings, tidy
from separatrix.readers.plans import learn_column
from separatrix.readers.schema import counted

PERIOD = re.compile(r"(\d{4})[-/ _.]?[QWMH]?(\d{1,2})", re.IGNORECASE)  # 2024-03, or 2024Q1.
NO_SEGMENT = "(missing)"


def times(reader: ColumnReader, name: str) -> Array:
    """Numbers that rise with time, and NaN where there is none."""
    column = learn_column(reader, name, np.ones(len(reader.table.lines))).column
    if column is None:
        raise ValueError(f"--time names {name!r}, which has no values.")
    values = reader.values(name, column)
    if column.kind == "category" and not column.is_ordered:
        periods = [PERIOD.fullmatch(level) for level in column.levels]
        if all(periods):
            numbers = np.array([100.0 * int(p[1]) + int(p[2]) for p in periods if p])
        elif dates.are_months(column.levels).all():  # A source may have stored them as levels.
            numbers = dates.readings(column.levels, reads_months=True)["dmy"]
        else:
            raise ValueError(
                "--time needs dates, numbers or periods such as 2024-03 or Mar-2024, "
                f"but {name!r} has {column.levels[periods.index(None)]!r}."
            )
        values = np.append(numbers, np.nan)[np.nan_to_num(values, nan=-1).astype(int)]
    if count := int(np.isnan(values).sum()):
        reader.note(
            f"Column {name!r} has no time in {counted(count, 'row')}. They are in the model, but "
            "on neither side of the held-out split."
        )
    return values


def segments(reader: ColumnReader, name: str) -> Array:
    """Each row's level, as text."""
    text = reader.text(name)
    cells = [*map(tidy, text.spellings)]
    counts: dict[str, int] = {}
    for cell, is_quoted, size in zip(cells, text.is_quoted, text.counts(), strict=True):
        if not reader.is_missing(cell, is_quoted):
            counts[cell] = counts.get(cell, 0) + int(size)
    levels = commonest_spellings(counts)
    return np.array([levels.get(cell, NO_SEGMENT) for cell in cells], object)[text.places]
