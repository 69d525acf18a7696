"""Writing predictions in the format that the file's name asks for. Labels stay text."""

import bz2
import csv
import gzip
import io
import lzma
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Any

import polars as pl

from separatrix.certificate import Array
from separatrix.errors import MissingExtraError
from separatrix.report.document import printable

NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
FORMULA = r"^(\s*[-=+@]|[\t\r])"
SHEET_ROWS, SHEET_COLUMNS = 1_048_576, 16_384
SHEET_DIGITS = 15
PACKERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
NOT_WRITTEN = (".xls", ".xlsm", ".xlsb", ".ods", ".zip", ".zst", ".arff", ".pkl", ".npy", ".html")


@dataclass(frozen=True)
class Batch:
    numbers: Array  # Of the predicted classes.
    columns: list[pl.Series]


@dataclass(frozen=True)
class Scored:
    classes: Array
    batches: Iterator[Batch]
    raw: bool
    is_shown: bool = False  # On a terminal, which control codes would steer.

    def safe(self, column: pl.Series) -> pl.Series:
        column = column if self.raw else inert(column)
        if self.is_shown and column.dtype in (pl.String, pl.Categorical, pl.Enum):
            cells = [cell and printable(cell) for cell in column.to_list()]
            return pl.Series(column.name, cells, pl.String)
        return column

    def frames(self, as_text: bool = False) -> Iterator[pl.DataFrame]:
        values = self.classes.tolist()
        labels = pl.Series(
            "prediction", [str(c) for c in values] if as_text else values, strict=False
        )
        if as_text:
            labels = self.safe(labels)
        for batch in self.batches:
            columns, names = (
                batch.columns,
                ["prediction", *(column.name for column in batch.columns)],
            )
            if len(set(names)) < len(names):
                twice = next(name for name in names if names.count(name) > 1)
                raise ValueError(
                    f"--keep names {twice!r}, which is also a column of the predictions."
                )
            if as_text:
                columns = [self.safe(column) for column in columns]
            yield pl.DataFrame([labels.gather(batch.numbers), *columns])


Writer = Callable[[Scored, IO[bytes]], object]


def inert(column: pl.Series) -> pl.Series:
    """Cells that no spreadsheet runs as formulas."""
    if column.dtype.is_nested() or column.dtype in (pl.Binary, pl.Object):
        raise ValueError(f"Column {column.name!r} holds lists or bytes, so write it to Parquet.")
    if column.dtype not in (pl.String, pl.Categorical, pl.Enum):
        return column
    text = column.cast(pl.String)
    if not (is_formula := text.str.contains(FORMULA)).any():
        return text
    is_formula = (is_formula & ~text.str.contains(NUMBER)).fill_null(False)
    return ("'" + text).zip_with(is_formula, text).alias(column.name)


def _delimited(scored: Scored, file: IO[bytes], delimiter: str = ",") -> None:
    for number, frame in enumerate(scored.frames(as_text=True)):
        if not number:
            names, heading = pl.Series(frame.columns), io.StringIO()
            csv.writer(heading, delimiter=delimiter, lineterminator="\n").writerow(
                scored.safe(names)
            )
            file.write(heading.getvalue().encode())
        frame.write_csv(text := io.BytesIO(), include_header=False, separator=delimiter)
        file.write(text.getvalue())


class _Sink(io.RawIOBase):
    """A file for polars, which would report a failed write without its cause."""

    def __init__(self, file: IO[bytes]) -> None:
        self.file = file
        self.failure: OSError | None = None

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        try:
            return self.file.write(data)
        except OSError as error:
            self.failure = error
            raise


def _columnar(scored: Scored, file: IO[bytes], method: str) -> None:
    """The batches wait on disk, so that they are never all in memory."""
    with TemporaryDirectory() as folder:
        parts = []
        for number, frame in enumerate(scored.frames()):
            frame.write_ipc(packed := io.BytesIO())
            (path := Path(folder, f"{number}.arrow")).write_bytes(packed.getvalue())
            parts.append(pl.scan_ipc(path))
        sink = _Sink(file)
        try:
            getattr(pl.concat(parts, how="vertical_relaxed"), method)(sink)
        finally:
            if sink.failure:
                raise sink.failure from None


def _json(scored: Scored, file: IO[bytes]) -> None:
    file.write(b"[")
    for number, frame in enumerate(scored.frames()):
        file.write(b"," * bool(number) + frame.write_json()[1:-1].encode())
    file.write(b"]")


def _json_lines(scored: Scored, file: IO[bytes]) -> None:
    for frame in scored.frames():
        file.write(frame.write_ndjson().encode())


def _for_a_sheet(column: pl.Series) -> pl.Series:
    """A worksheet keeps only 15 digits of a number, and cannot hold NaN."""
    if column.dtype.is_float():
        return column.fill_nan(None) if not column.is_infinite().any() else column.cast(pl.String)
    is_short = (
        column.dtype.is_integer()
        and not (column.cast(pl.String).str.len_chars() > SHEET_DIGITS).any()
    )
    return column if is_short or column.dtype == pl.Boolean else column.cast(pl.String)


def workbook_of(frame: pl.DataFrame, title: str) -> bytes:
    """In memory, since XlsxWriter would hide a failed write in an error of its own."""
    try:
        import xlsxwriter
    except ImportError:
        raise MissingExtraError("Writing a workbook", "excel") from None
    frame = pl.DataFrame([_for_a_sheet(column) for column in frame])
    with xlsxwriter.Workbook(packed := io.BytesIO(), {"in_memory": True}) as book:
        sheet = book.add_worksheet(title)
        sheet.add_write_handler(str, lambda sheet, *cell: sheet.write_string(*cell))
        for number, row in enumerate([frame.columns, *frame.iter_rows()]):
            sheet.write_row(number, 0, row)
    return packed.getvalue()


def _workbook(scored: Scored, file: IO[bytes]) -> None:
    frames: list[pl.DataFrame] = []
    for frame in scored.frames():
        frames.append(frame)
        if sum(map(len, frames)) >= SHEET_ROWS:
            break
    frame = pl.concat(frames, how="vertical_relaxed")
    if len(frame) >= SHEET_ROWS or frame.width > SHEET_COLUMNS:
        raise ValueError(
            f"The predictions are past a worksheet's limit of {SHEET_ROWS:,} rows and "
            f"{SHEET_COLUMNS:,} columns. Write CSV or Parquet."
        )
    file.write(workbook_of(frame, "predictions"))


WRITERS: dict[tuple[str, ...], Writer] = {
    (".tsv", ".tab"): partial(_delimited, delimiter="\t"),
    (".xlsx",): _workbook,
    (".parquet", ".pq"): partial(_columnar, method="sink_parquet"),
    (".feather", ".arrow"): partial(_columnar, method="sink_ipc"),
    (".jsonl", ".ndjson"): _json_lines,
    (".json",): _json,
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
