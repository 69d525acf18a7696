"""Parquet files that are read a piece at a time and never held whole."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl

from separatrix.models.schema import Schema
from separatrix.readers.cells import Cells
from separatrix.readers.columnar import Part, from_parquet, is_parquet, joined, parts, readable
from separatrix.readers.learning import implied_groups, learn_schema
from separatrix.readers.rows import Reader
from separatrix.readers.schema import Data, Options
from separatrix.readers.series import table_of
from separatrix.readers.source import Location
from separatrix.readers.table import Table

PIECE_ENTRIES = 4_000_000
# Each column of a piece has a fixed cost. So past this width pieces grow, by at most this factor.
WIDE, MOST_GROWTH = 250, 3
STREAM_ABOVE = 16_000_000  # Cells. Anything smaller is faster in memory.


def whole(path: Location) -> str:
    """A path that means the same in another process."""
    return str(Path(path).resolve())


def _size(scan: pl.LazyFrame) -> tuple[int, int]:
    return scan.select(pl.len()).collect().item(), len(scan.collect_schema())


def is_large(path: Location) -> bool:
    if not is_parquet(path):
        return False
    with readable(path):
        return math.prod(_size(joined([part.scan() for part in parts(path)]))) > STREAM_ABOVE


@dataclass(frozen=True)
class Piece:
    """Some rows of one file. It is small, so a worker can be sent it and read the rows itself."""

    part: Part
    types: pl.Schema  # Of all parts together.
    offset: int
    length: int
    first_row: int
    schema: Schema
    options: Options

    def table(self) -> Table:
        with readable(self.part.file):
            rows = self.part.scan().slice(self.offset, self.length)
            frame = joined([pl.LazyFrame(schema=self.types), rows]).collect().rechunk()
        return table_of(frame, self.first_row)

    def read(self, labelled: bool = True) -> Data:
        return Reader(self.table(), self.options).read(self.schema, labelled, dense=True)


@dataclass(frozen=True)
class Survey:
    schema: Schema
    notes: list[str]
    n_rows: int  # To fit.
    has_groups: bool  # Whether an identifier repeats, which the folds must then respect.


def learn(path: Location, options: Options) -> Survey:
    """From a few columns at a time."""
    with readable(path):
        table, complete = from_parquet(path, is_streamed=True), set()

        def column(name: str) -> Cells:
            cells = table.column(name)
            if cells.kind == "number" and name not in complete and np.isfinite(cells.numbers).all():
                complete.add(name)
            return cells

        reader = Reader(replace(table, column=column), options)
        schema = learn_schema(reader)
        has_groups = implied_groups(reader, schema) is not None
        # Only the columns that can have missing cells are decoded again, to count those.
        with_gaps = tuple(
            c
            for c in schema.columns
            if c.name not in complete or c.kind != "number" or c.codes or reader.na
        )
        n_rows = reader.count_rows(replace(schema, columns=with_gaps))
        return Survey(schema, reader.notes, n_rows, has_groups)


def pieces(path: Location, schema: Schema, options: Options) -> Iterator[Piece]:
    width = max(sum(len(column.features) for column in schema.columns), 16)
    step = max(PIECE_ENTRIES // width, 1)
    later = int(step * min(max(width / WIDE, 1), MOST_GROWTH))  # Reports read the first again.
    first, scans = 1, {part: part.scan() for part in parts(path)}
    types = joined([*scans.values()]).collect_schema()
    for part, scan in scans.items():
        rows, offset = _size(scan)[0], 0
        while offset < rows:
            yield Piece(part, types, offset, step, first + offset, schema, options)
            offset, step = offset + step, later
        first += rows
