"""Parquet files that are read a piece at a time and never held whole."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from separatrix.models.schema import Schema
from separatrix.readers.columnar import Part, from_parquet, is_parquet, joined, parts, readable
from separatrix.readers.learning import implied_groups, learn_schema
from separatrix.readers.rows import Reader
from separatrix.readers.schema import Data, Options
from separatrix.readers.series import table_of
from separatrix.readers.source import Location
from separatrix.readers.table import Table

PIECE_ENTRIES = 4_000_000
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
            frame = joined([pl.LazyFrame(schema=self.types), rows]).collect()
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
        reader = Reader(from_parquet(path, is_streamed=True), options)
        schema = learn_schema(reader)
        has_groups = implied_groups(reader, schema) is not None
        return Survey(schema, reader.notes, reader.count_rows(schema), has_groups)


def pieces(path: Location, schema: Schema, options: Options) -> Iterator[Piece]:
    step = max(PIECE_ENTRIES // max(sum(len(column.features) for column in schema.columns), 16), 1)
    first, scans = 1, {part: part.scan() for part in parts(path)}
    types = joined([*scans.values()]).collect_schema()
    for part, scan in scans.items():
        rows = _size(scan)[0]
        for offset in range(0, rows, step):
            yield Piece(part, types, offset, step, first + offset, schema, options)
        first += rows
