"""Writing predictions in the format that the file's name asks for. Labels stay text."""

import bz2
import csv
import gzip
import io
import lzma
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any

import polars as pl

from separatrix.certificate import Array
from separatrix.errors import MissingExtraError

NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
FORMULA = re.compile(r"\s*[-=+@]|[\t\r]")
SHEET_ROWS, SHEET_COLUMNS = 1_048_576, 16_384
SHEET_DIGITS = 15
PACKERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
NOT_WRITTEN = (".xls", ".xlsm", ".xlsb", ".ods", ".zip", ".zst", ".arff", ".pkl", ".npy", ".html")


@dataclass(frozen=True)
class Scored:
    names: list[str]
    classes: Array
    batches: Iterator[tuple[Array, Array]]  # Class numbers, and the other columns.
    raw: bool

    def frame(self) -> pl.DataFrame:
        labels = pl.Series(self.classes.tolist(), strict=False)
        return pl.concat(
            pl.DataFrame(dict(zip(self.names, [labels.gather(numbers), *table.T], strict=True)))
            for numbers, table in self.batches
        )


Writer = Callable[[Scored, IO[bytes]], object]


def _inert(label: Any) -> str:
    """A cell that no spreadsheet runs as a formula."""
    text = str(label)
    return f"'{text}" if FORMULA.match(text) and not NUMBER.fullmatch(text) else text


def _delimited(scored: Scored, file: IO[bytes], delimiter: str = ",") -> None:
    labels = [str(c) if scored.raw else _inert(c) for c in scored.classes.tolist()]
    heading = [scored.names]
    for numbers, table in scored.batches:
        rows, text = (
            zip([labels[n] for n in numbers.tolist()], *table.T.tolist(), strict=True),
            io.StringIO(),
        )
        csv.writer(text, delimiter=delimiter, lineterminator="\n").writerows([*heading, *rows])
        file.write(text.getvalue().encode())
        heading = []


def _workbook(scored: Scored, file: IO[bytes]) -> None:
    try:
        import xlsxwriter
    except ImportError:
        raise MissingExtraError("Writing a workbook", "excel") from None
    frame = scored.frame()
    if len(frame) >= SHEET_ROWS or frame.width > SHEET_COLUMNS:
        raise ValueError(
            f"The predictions are past a worksheet's limit of {SHEET_ROWS:,} rows and "
            f"{SHEET_COLUMNS:,} columns. Write CSV or Parquet."
        )
    if any(len(str(label)) > SHEET_DIGITS for label in scored.classes.tolist()):
        frame = frame.cast({"prediction": pl.String})
    with xlsxwriter.Workbook(file, {"in_memory": True}) as book:
        sheet = book.add_worksheet("predictions")
        sheet.add_write_handler(str, lambda sheet, *cell: sheet.write_string(*cell))
        for number, row in enumerate([frame.columns, *frame.iter_rows()]):
            sheet.write_row(number, 0, row)


WRITERS: dict[tuple[str, ...], Writer] = {
    (".tsv", ".tab"): partial(_delimited, delimiter="\t"),
    (".xlsx",): _workbook,
    (".parquet", ".pq"): lambda scored, file: scored.frame().write_parquet(file),
    (".feather", ".arrow"): lambda scored, file: scored.frame().write_ipc(file),
    (".jsonl", ".ndjson"): lambda scored, file: file.write(scored.frame().write_ndjson().encode()),
    (".json",): lambda scored, file: file.write(scored.frame().write_json().encode()),
}


def writer_for(path: Path | None) -> Writer:
    """CSV, unless the name says otherwise."""
    suffix = path.suffix.lower() if path else ""
    if suffix in NOT_WRITTEN:
        raise ValueError(f"Predictions cannot be written as {suffix}. Use .csv, .xlsx or .parquet.")
    if path and suffix in PACKERS:
        inner = writer_for(path.with_suffix(""))

        def packed(scored: Scored, file: IO[bytes]) -> None:
            with PACKERS[suffix](file, "wb") as stream:
                inner(scored, stream)

        return packed
    return next((write for names, write in WRITERS.items() if suffix in names), _delimited)
