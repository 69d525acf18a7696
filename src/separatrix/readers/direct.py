"""Tables read cell for cell, as an additive model takes them: one feature for each column."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from separatrix.basis import BLANK
from separatrix.certificate import Array
from separatrix.data.arrays import dense
from separatrix.data.dataset import ColumnKind
from separatrix.models.schema import Column, Schema
from separatrix.readers import cells
from separatrix.readers.encoding import features
from separatrix.readers.missing import plain_number
from separatrix.readers.schema import Data
from separatrix.readers.table import Table

LARGEST_CODE = 2**24  # Whole numbers up to here are the same in float32.


def direct_plan(column: Column, keeps_blanks: bool) -> Column:
    """Where blanks are kept, each code such as 98 or 99 stays apart from the others."""
    own = {}
    if keeps_blanks and column.kind == "number":
        numbers = ((code, plain_number(code)) for code in column.codes)
        own = {c: v for c, v in numbers if v is not None and v % 1 == 0 and abs(v) <= LARGEST_CODE}
    codes = tuple(code for code in column.codes if code not in own)
    return replace(
        column,
        is_direct=True,
        keeps_blanks=keeps_blanks,
        codes=codes,
        own_codes=tuple(own.values()),
    )


def direct_schema(schema: Schema) -> Schema:
    return replace(
        schema, columns=tuple(direct_plan(c, schema.missing == "keep") for c in schema.columns)
    )


def kinds_of(schema: Schema) -> list[ColumnKind]:
    return [ColumnKind(c.kind == "category", c.own_codes) for c in schema.columns]


def column_cells(data: Data) -> list[Array]:
    """A table's columns as numbers or level numbers, with `BLANK` where a cell is missing."""
    if data.parts:
        return [np.where(np.isnan(part), BLANK, part) for part in data.parts]
    if data.schema.formula:
        return list(data.values)
    found = []
    for column, own in zip(data.schema.columns, data.schema.owned(), strict=True):
        if column.kind != "category" or column.is_direct:
            found.append(dense(data.X[:, own])[:, 0])
        else:  # A row without any of the features has the reference, or an unseen level.
            found.append(data.X[:, own] @ np.arange(1.0, len(own) + 1) - (not column.has_reference))
    return found


def as_direct(data: Data) -> Data:
    """The same rows, which were read for a linear model."""
    missing = "keep" if data.schema.missing == "impute" else data.schema.missing
    columns = tuple(
        replace(column, is_direct=True, keeps_blanks=True) for column in data.schema.columns
    )
    schema = replace(data.schema, columns=columns, missing=missing)
    X = features(schema, column_cells(data), data.X.shape[0]).X
    return replace(data, X=X, schema=schema, parts=())


def table_of_array(X: Array, names: Sequence[str]) -> Table:
    places = {name: place for place, name in enumerate(names)}
    read = cache(lambda name: cells.from_numbers(X[:, places[name]]))
    return Table(names, read, np.arange(len(X)), has_header=False, unit="row", is_typed=True)
