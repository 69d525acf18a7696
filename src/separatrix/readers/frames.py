"""Data frames in memory. One of pandas never touches polars."""

import sys
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from separatrix.readers import cells
from separatrix.readers.cells import Cells, Text
from separatrix.readers.table import Table

NUMBERS = {"boolean": "boolean", "integer": "Int64"} | dict.fromkeys(
    ("floating", "mixed-integer-float", "decimal"), "float64"
)  # What pandas infers of Python's objects, and the type that holds them.


def _is_polars(X: Any) -> bool:
    return "polars" in sys.modules and isinstance(X, sys.modules["polars"].DataFrame)


def is_frame(X: Any) -> bool:
    return _is_polars(X) or (hasattr(X, "iloc") and hasattr(X, "columns"))


def _spelling(value: Any) -> str:
    if isinstance(value, bytes):
        return value.decode()
    if isinstance(value, list | tuple | set | dict | np.ndarray):
        raise TypeError
    return cells.spelled_number(value) if isinstance(value, float) else str(value)


def _from_objects(series: Any) -> Cells:
    import pandas as pd

    try:
        if numeric := NUMBERS.get(pd.api.types.infer_dtype(series, skipna=True)):
            return _from_pandas(series.mask(series.isna(), np.nan).astype(numeric))
        places, distinct = series.factorize()
        spellings = [*map(_spelling, distinct), ""]  # A null has the place -1.
    except (TypeError, OverflowError, UnicodeDecodeError):
        return cells.unreadable("objects that are neither numbers nor text", len(series))
    return cells.from_text(Text.of(spellings).take(places))


def _from_pandas(series: Any) -> Cells:
    import pandas as pd

    dtype = series.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        order = [*map(_spelling, dtype.categories)]
        text = Text.of([*order, ""]).take(series.cat.codes.to_numpy())
        found = cells.from_text(text, "levels", declared_order(order, bool(dtype.ordered)))
        return replace(found, is_nominal=not dtype.ordered)
    if isinstance(dtype, pd.PeriodDtype):
        return cells.from_numbers(series.array.asi8, series.isna().to_numpy())
    if dtype.kind == "M":
        return cells.from_times(pd.to_datetime(series, utc=True).dt.tz_localize(None).to_numpy())
    if dtype.kind == "m":
        return cells.from_times(series.astype("timedelta64[us]").to_numpy())
    if dtype.kind not in "biuf":
        return _from_objects(series)
    if isinstance(dtype, np.dtype):
        return cells.from_numbers(series.to_numpy())
    plain = np.dtype(getattr(dtype, "numpy_dtype", float))
    values = series.to_numpy(plain, na_value=plain.type(0))
    return cells.from_numbers(values, series.isna().to_numpy())


def declared_order(levels: list[str], is_ordered: bool) -> list[str]:
    """pandas sorts levels as text unless it is told their order, and that declares nothing."""
    return levels if is_ordered or levels != sorted(levels) else []


def from_frame(frame: Any) -> Table:
    """Of pandas or of polars. Its rows count from 0."""
    if _is_polars(frame):
        from separatrix.readers.series import table_of

        return table_of(frame, 0)
    places = {str(name): place for place, name in enumerate(frame.columns)}
    repeated = {str(name) for name in frame.columns[frame.columns.duplicated()]}

    @cache
    def read(name: str) -> Cells:
        if name in repeated:
            return cells.unreadable("two columns under one name", len(frame))
        return _from_pandas(frame.iloc[:, places[name]])

    return Table(list(places), read, np.arange(len(frame)), unit="row", is_typed=True)
