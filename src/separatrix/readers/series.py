"""polars' columns as cells. Only files, and frames that are polars' already, come this way."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
import polars as pl

from separatrix.forking import can_use_polars
from separatrix.readers import cells
from separatrix.readers.cells import Cells, Rows, Text
from separatrix.readers.table import Table

QUOTED = "\x1d"  # Marks a word such as NA that stood in quotation marks. It counts as padding.
LEAST_ROWS_FOR_POLARS = 5_000  # For fewer, Python finds the distinct cells sooner.


def _text(series: pl.Series, is_typed: bool, rows: Rows) -> Text:
    series = series[rows]
    if len(series) >= LEAST_ROWS_FOR_POLARS and can_use_polars():
        series = series.fill_null("")
        distinct = series.unique(maintain_order=True)
        spellings, places = distinct.to_list(), series.cast(pl.Enum(distinct)).to_physical()
        text = Text(spellings, places.to_numpy().astype(int), np.ones(len(spellings), bool))
    else:
        text = Text.of(series.to_list())
    if is_typed:
        return text
    is_quoted = np.array([cell.startswith(QUOTED) for cell in text.spellings], bool)
    return Text([cell.removeprefix(QUOTED) for cell in text.spellings], text.places, is_quoted)


def _from_strings(series: pl.Series, is_typed: bool) -> Cells:
    numbers = series.cast(pl.Float64, strict=False).to_numpy()
    return Cells("text", numbers, partial(_text, series, is_typed))


def from_series(series: pl.Series, is_typed: bool = True) -> Cells:
    dtype: Any = series.dtype
    series = series.alias("cell")  # polars would take a name such as ^a$ for a pattern.
    if hasattr(dtype, "ext_storage"):
        return from_series(series.ext.storage())
    if dtype.is_nested() or dtype == pl.Object:
        return cells.unreadable("lists or records", len(series))
    if dtype in (pl.Date, pl.Datetime, pl.Duration):
        return cells.from_times(series.to_numpy())  # That of a zoned time is in UTC.
    if dtype == pl.Boolean or dtype.is_integer():
        if not series.null_count():
            return cells.from_numbers(series.to_numpy())
        # Not fill_null, which needs polars' threads; nor floats, which would round a long code.
        kind = series.clear().to_numpy().dtype
        values = np.array([value or 0 for value in series.to_list()], kind)
        return cells.from_numbers(values, series.is_null().to_numpy())
    if dtype.is_numeric() or dtype == pl.Null:
        floats = series if dtype in (pl.Float32, pl.Float64) else series.cast(pl.Float64)
        return cells.from_numbers(floats.to_numpy())
    try:
        found = _from_strings(series.cast(pl.String), is_typed)
    except pl.exceptions.PolarsError:
        return cells.unreadable(f"{dtype} data, not text", len(series))
    if dtype == pl.Enum:
        return replace(found, kind="levels", order=dtype.categories.to_list())
    return replace(found, kind="levels") if dtype == pl.Categorical else found


def columns_of(stored: Callable[[str], pl.Series], is_typed: bool) -> Callable[[str], Cells]:
    return cache(lambda name: from_series(stored(name), is_typed))


def table_of(frame: pl.DataFrame, first_row: int = 1) -> Table:
    names: Sequence[str] = frame.columns
    read, rows = columns_of(frame.get_column, True), np.arange(len(frame)) + first_row
    return Table(names, read, rows, unit="row", is_typed=True, stored=frame.get_column)
