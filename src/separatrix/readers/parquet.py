"""Parquet files that are read a piece at a time and never held whole."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from separatrix.readers.columns import Reader
from separatrix.readers.schema import Data, Options, Schema
from separatrix.readers.source import Location
from separatrix.readers.table import Table

PIECE_ENTRIES = 4_000_000
STREAM_ABOVE = 256 << 20  # Bytes on disk. Anything smaller is faster in memory.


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


def is_large(path: Location) -> bool:
    return (
        is_parquet(path) and sum(Path(name).stat().st_size for name in files(path)) > STREAM_ABOVE
    )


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
        frame = pl.scan_parquet(self.file, glob=False).slice(self.offset, self.length).collect()
        return Reader(Table.of(frame, self.first_row), self.options).read(
            self.schema, labelled, dense=True
        )


def learn(path: Location, options: Options) -> tuple[Schema, list[str]]:
    """The schema, from one column at a time."""
    scan = pl.scan_parquet(files(path), glob=False)
    types = scan.collect_schema()
    rows = np.arange(1, scan.select(pl.len()).collect().item() + 1)
    table = Table(
        types.names(),
        lambda name: scan.select(pl.col(name)).collect().to_series(),
        rows,
        unit="row",
    )
    reader = Reader(table, options)
    return reader.learn(), [note for note in reader.notes if note]


def pieces(path: Location, schema: Schema, options: Options) -> Iterator[Piece]:
    step = max(PIECE_ENTRIES // max(sum(len(column.features) for column in schema.columns), 16), 1)
    first = 1
    for file in files(path):
        rows = pl.scan_parquet(file, glob=False).select(pl.len()).collect().item()
        for offset in range(0, rows, step):
            yield Piece(file, offset, step, first + offset, schema, options)
        first += rows
