"""A large file as a series of tables, so that memory stays flat while it is scored.

The start of a text file is read as any small file is, which settles its layout. Later parts go
straight to polars wherever they are regular, and through the careful reader where they are not.
"""

from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO

import numpy as np
import polars as pl

from separatrix.models.schema import Schema
from separatrix.readers import parquet
from separatrix.readers.columns import ColumnReader
from separatrix.readers.delimited import QUOTED_WORD, continued, with_cells
from separatrix.readers.missing import NO_NUMBER, WORDS
from separatrix.readers.opening import from_bytes, open_file
from separatrix.readers.schema import Options, find_column
from separatrix.readers.source import decode
from separatrix.readers.table import Table

STREAM_ABOVE, HEAD, PART, TAIL = 1 << 22, 1 << 17, 1 << 24, 1 << 14  # Bytes.


def _some_records(file: IO[bytes], size: int) -> bytes:
    """About so many bytes, up to the end of a line that is outside quotation marks."""
    raw = file.read(size) + file.readline(PART)
    is_quoted = b'"' in raw and raw.count(b'"') % 2
    more: list[bytes] = []
    while is_quoted and len(more) < 1000 and (line := file.readline(PART)):
        more.append(line)
        is_quoted ^= line.count(b'"') % 2
    return raw + b"".join(more)


def _as_numbers(text: pl.Series) -> pl.Series:
    """Unless something other than a missing cell needs a closer look."""
    values = text.cast(pl.Float64, strict=False)
    others = text.filter(values.is_null()).drop_nulls().unique().to_list()
    return values if all(cell.strip().casefold() in NO_NUMBER for cell in others) else text


def _regular(
    first: Table, raw: bytes, numeric: Collection[str], n_lines: int
) -> pl.DataFrame | None:
    """None unless each line is one full row."""
    names, mark = list(first.names), first.separator.encode()
    if b'"' in raw and mark + b' "' in raw:  # polars would keep those quotation marks.
        return None
    for typed in (numeric, ()):
        with suppress(pl.exceptions.PolarsError):
            types = {name: pl.Float64 if name in typed else pl.String for name in names}
            frame = pl.read_csv(raw, has_header=False, separator=first.separator, schema=types)
            break
    else:
        return None
    is_full = not frame[names[-1]].null_count() or raw.count(mark) == n_lines * (len(names) - 1)
    is_blank = (
        all(frame.null_count().row(0))
        and frame.select(pl.all_horizontal(pl.all().is_null()).any()).item()
    )
    texts = [name for name in names[-1:] + names[:1] if frame[name].dtype == pl.String]
    is_repeated = not typed and any(
        (frame[name].str.to_lowercase().str.strip_chars() == name.lower()).any() for name in texts
    )
    if len(frame) != n_lines or not is_full or is_blank or is_repeated:
        return None
    return frame if typed else frame.with_columns(_as_numbers(frame[name]) for name in numeric)


def _plain_columns(
    first: Table, schema: Schema, options: Options, kept: Collection[str]
) -> set[str]:
    """Those that polars may read as numbers by itself."""
    if "," in (options.decimal, ColumnReader(first, options).file_mark):
        return set()
    plain = [c.name for c in schema.columns if c.kind == "number" and c.style != ","]
    found = filter(None, (find_column(name, first.names) for name in plain))
    return set(found) - {first.named(name, "--keep") for name in kept}


def _continued(
    file: IO[bytes],
    first: Table,
    n_lines: int,
    schema: Schema,
    options: Options,
    kept: Collection[str],
) -> Iterator[Table]:
    end, numeric = Path(file.name).stat().st_size, _plain_columns(first, schema, options, kept)
    minds_quotes = any(level.casefold() in WORDS for c in schema.columns for level in c.levels)
    while raw := _some_records(file, max(min(PART, end - TAIL - file.tell()), TAIL)):
        before, count, is_last = n_lines, raw.count(b"\n"), file.tell() >= end
        plain = decode(raw, options.encoding, before).encode() if options.encoding else raw
        needs_care = is_last or first.separator == " "
        if minds_quotes and QUOTED_WORD.search(plain.decode(errors="replace")):
            needs_care = True
        frame = None if needs_care else _regular(first, plain, numeric, count)
        n_lines += count
        if frame is not None:
            lines = np.arange(before + 1, n_lines + 1)
            yield with_cells(first, frame, lines=lines, notes=[], skipped=())
        elif table := continued(first, decode(raw, options.encoding, before), before, is_last):
            yield table


def tables(
    path: str, schema: Schema, options: Options, kept: Collection[str]
) -> Iterator[Table | str]:
    """Or the whole text of an svmlight file. The columns `kept` stay as they were typed."""
    if parquet.is_large(path):
        yield from (piece.table() for piece in parquet.pieces(path, schema, options))
        return
    is_large = Path(path).is_file() and Path(path).stat().st_size > STREAM_ABOVE
    if is_large:
        with open(path, "rb") as file:
            head, first = _some_records(file, HEAD), None
            with suppress(ValueError):  # Reading it whole will say what is wrong.
                is_text = (
                    b"\0" not in head
                    and head.endswith(b"\n")
                    and head.count(b"\r") <= head.count(b"\n")
                )
                first = from_bytes(head, path, options) if is_text else None
            if isinstance(first, Table) and first.separator:
                yield first
                yield from _continued(file, first, head.count(b"\n"), schema, options, kept)
                return
    yield open_file(path, options)
