"""Parquet files that are read a piece at a time and never held whole."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
import polars as pl

from separatrix.models.schema import Schema
from separatrix.readers.columns import Reader
from separatrix.readers.schema import Data, Options
from separatrix.readers.source import Location
from separatrix.readers.table import Table

PIECE_ENTRIES = 4_000_000
STREAM_ABOVE = 16_000_000  # Cells. Anything smaller is faster in memory.


@contextmanager
def readable(path: Location) -> Iterator[None]:
    try:
        yield
    except pl.exceptions.PolarsError as error:
        cause = str(error).partition("\n")[0].rstrip(".")
        raise ValueError(f"{path} cannot be read as Parquet: {cause}.") from None


def files(path: Location) -> list[str]:
    root = Path(path).resolve()
    if not root.is_dir():
        return [str(root)]
    found = sorted(
        str(p) for p in root.rglob("*") if p.suffix.lower() in (".parquet", ".pq") and p.is_file()
    )
    if not found:
        raise ValueError(f"{path} is a folder with no Parquet files in it.")
    return found


def is_parquet(path: Location) -> bool:
    if not Path(path).is_file():
        return Path(path).is_dir()
    with open(path, "rb") as file:
        return file.read(4) == b"PAR1"


def whole(path: Location) -> str:
    """A path that means the same in another process."""
    return str(Path(path).resolve())


def _size(scan: pl.LazyFrame) -> tuple[int, int]:
    return scan.select(pl.len()).collect().item(), len(scan.collect_schema())


def is_large(path: Location) -> bool:
    if not is_parquet(path):
        return False
    with readable(path):
        return math.prod(_size(pl.scan_parquet(files(path), glob=False))) > STREAM_ABOVE


@dataclass(frozen=True)
class Piece:
    """Some rows of one file. It is small, so a worker can be sent it and read the rows itself."""

    file: str
    offset: int
    length: int
    first_row: int
    schema: Schema
    options: Options

    def read(self, labelled: bool = True) -> Data:
        with readable(self.file):
            frame = pl.scan_parquet(self.file, glob=False).slice(self.offset, self.length).collect()
        reader = Reader(Table.of(frame, self.first_row), self.options)
        return reader.read(self.schema, labelled, dense=True)


def learn(path: Location, options: Options) -> tuple[Schema, list[str], int]:
    """The schema, its notes and the number of rows to fit, from one column at a time."""
    scan = pl.scan_parquet(files(path), glob=False)

    @lru_cache(1)
    def column(name: str) -> pl.Series:
        return scan.select(pl.nth(names.index(name))).collect().to_series()

    with readable(path):
        names, rows = scan.collect_schema().names(), np.arange(1, _size(scan)[0] + 1)
        reader = Reader(Table(names, column, rows, unit="row"), options)
        schema = reader.learn()
        return schema, reader.notes, reader.count_rows(schema)


def pieces(path: Location, schema: Schema, options: Options) -> Iterator[Piece]:
    step = max(PIECE_ENTRIES // max(sum(len(column.features) for column in schema.columns), 16), 1)
    first = 1
    for file in files(path):
        rows = _size(pl.scan_parquet(file, glob=False))[0]
        for offset in range(0, rows, step):
            yield Piece(file, offset, step, first + offset, schema, options)
        first += rows
