"""Tables whose columns have types: Parquet, Feather and JSON Lines."""

import io
import json
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import polars as pl

from separatrix.readers.cells import Cells, spelled_number
from separatrix.readers.frames import declared_order
from separatrix.readers.series import from_series, table_of
from separatrix.readers.source import Location
from separatrix.readers.table import Table

# Without it, polars panics at a time zone that is only an offset, such as +05:30.
os.environ.setdefault("POLARS_IGNORE_TIMEZONE_PARSE_ERROR", "1")
BATCH_CELLS = 2_000_000
UNNAMED_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__")
NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


@contextmanager
def readable(path: Location, kind: str = "Parquet") -> Iterator[None]:
    try:
        yield
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        cause = str(error).partition("\n")[0].rstrip(".")
        raise ValueError(f"{path} cannot be read as {kind}: {cause}.") from None


def looks_like_parquet(head: bytes) -> bool:
    return head.startswith(b"PAR1") and b"\0" in head[:4096]  # Text may start with PAR1 too.


def is_parquet(path: Location) -> bool:
    if not Path(path).is_file():
        return Path(path).is_dir()
    with open(path, "rb") as file:
        return looks_like_parquet(file.read(4096))


def _plain(name: str, dtype: Any) -> pl.Expr:
    """A column without its time zone or its extension type. A duration is in days, as dates are."""
    column = pl.col(f"^{pl.escape_regex(name)}$")
    if hasattr(dtype, "ext_storage"):
        column, dtype = column.ext.storage(), dtype.ext_storage()
    if dtype == pl.Datetime:
        return column.to_physical().cast(pl.Datetime(dtype.time_unit))
    return column.dt.total_microseconds() / 86400e6 if dtype == pl.Duration else column


def _with_plain_types(frame: pl.LazyFrame) -> pl.LazyFrame:
    types = frame.collect_schema().items()
    odd = [(n, t) for n, t in types if t in (pl.Datetime, pl.Duration) or hasattr(t, "ext_storage")]
    return frame.with_columns(_plain(*column) for column in odd) if odd else frame


@dataclass(frozen=True)
class Part:
    """One Parquet file, with the values that the names of its folders give."""

    file: str
    partition: tuple[tuple[str, str | None], ...] = ()

    def scan(self) -> pl.LazyFrame:
        frame = _with_plain_types(pl.scan_parquet(self.file, glob=False, hive_partitioning=False))
        names = frame.collect_schema().names()
        given = {k: pl.lit(v, pl.String) for k, v in self.partition if k not in names}
        return frame.with_columns(**given).select(pl.selectors.by_name(*given, *names))


def parts(path: Location) -> list[Part]:
    """As pandas and Spark do, this passes over names that start with _ or a dot."""
    root = Path(path).resolve()
    if not root.is_dir():
        return [Part(str(root))]
    found = []
    for file in sorted(root.rglob("*")):
        steps = file.relative_to(root).parts
        is_hidden = any(s.startswith(".") or (s.startswith("_") and "=" not in s) for s in steps)
        if (
            file.is_file()
            and not is_hidden
            and (file.suffix.lower() in (".parquet", ".pq") or is_parquet(file))
        ):
            pairs = (map(unquote, step.split("=", 1)) for step in steps[:-1] if "=" in step)
            found.append(
                Part(str(file), tuple((k, None if v == NULL_PARTITION else v) for k, v in pairs))
            )
    if not found:
        raise ValueError(f"{path} is a folder with no Parquet files in it.")
    return found


def joined(frames: Sequence[pl.LazyFrame]) -> pl.LazyFrame:
    """Parts may differ in their columns' types and order, and may lack some."""
    return frames[0] if len(frames) == 1 else pl.concat(frames, how="diagonal_relaxed")


def _in_batches(frame: pl.LazyFrame, names: list[str], size: int) -> Callable[[str], pl.Series]:
    """A reader of columns that holds `size` neighbours, since each scan has a fixed cost."""
    starts = {name: place - place % size for place, name in enumerate(names)}

    @lru_cache(1)
    def batch(start: int) -> pl.DataFrame:
        return frame.select(pl.selectors.by_name(names[start : start + size])).collect()

    return lambda name: batch(starts[name]).get_column(name)


def _level_order(source: Any, name: str, is_feather: bool) -> list[str]:
    """polars numbers a stored categorical's levels anew, so pyarrow reads their order."""
    import pyarrow as pa
    from pyarrow import parquet

    if is_feather:
        opened = pa.ipc.open_file if source.startswith(b"ARROW1") else pa.ipc.open_stream
        table = opened(source).read_all()
    else:
        file = parquet.ParquetFile(pa.BufferReader(source) if isinstance(source, bytes) else source)
        table = file.read_row_groups(range(min(file.num_row_groups, 1)), [name], use_threads=False)
    if name not in table.column_names or not pa.types.is_dictionary(table[name].type):
        return []
    levels = [level for chunk in table[name].chunks for level in chunk.dictionary.to_pylist()]
    spelled = [level if isinstance(level, str) else spelled_number(level) for level in levels]
    return declared_order(list(dict.fromkeys(spelled)), table[name].type.ordered)


def _table(
    frame: pl.LazyFrame,
    pandas: dict[str, Any],
    order_of: Callable[[str], list[str]],
    is_streamed: bool = False,
) -> Table:
    """`pandas` is what pandas or Dask stored about the frame."""
    types = frame.collect_schema()
    stored = {c.get("field_name"): c.get("pandas_type") for c in pandas.get("columns", [])}
    names = [name for name in stored if name in types] if stored.keys() >= {*types} else [*types]
    facts = {c.get("field_name"): c.get("metadata") or {} for c in pandas.get("columns", [])}
    if is_streamed:
        rows = np.arange(1, frame.select(pl.len()).collect().item() + 1)
        read = _in_batches(frame, names, max(BATCH_CELLS // max(len(rows), 1), 1))
        table = Table(names, lambda name: from_series(read(name)), rows, unit="row", is_typed=True)
    else:
        table = table_of(frame.collect())

    @lru_cache(1 if is_streamed else None)
    def column(name: str) -> Cells:
        cells = table.column(name)
        if types[name] == pl.Categorical or stored.get(name) == "categorical":
            is_nominal = facts.get(name, {}).get("ordered") is False
            if cells.kind != "other":
                return replace(cells, kind="levels", order=order_of(name), is_nominal=is_nominal)
        return cells

    index = [n for n in names if n in pandas.get("index_columns", []) or UNNAMED_INDEX.fullmatch(n)]
    numeric = {n for n in names if types[n].is_numeric() and stored.get(n) != "categorical"}
    return replace(table, names=names, column=column, index=index, numeric=numeric)


def _pandas_facts(source: Any) -> dict[str, Any]:
    return dict(json.loads(pl.read_parquet_metadata(source).get("pandas", "{}")))


def from_parquet(path: Location, is_streamed: bool = False) -> Table:
    """A streamed table reads one column at a time."""
    with readable(path):
        found = parts(path)
        with open(found[0].file, "rb") as first:
            pandas = _pandas_facts(first)
        order_of = partial(_level_order, found[0].file, is_feather=False)
        return _table(joined([part.scan() for part in found]), pandas, order_of, is_streamed)


def from_bytes(raw: bytes, path: Location) -> Table | None:
    """None unless the bytes are Parquet or Feather."""
    if looks_like_parquet(raw):
        with readable(path):
            frame = _with_plain_types(pl.read_parquet(io.BytesIO(raw)).lazy())
            return _table(
                frame, _pandas_facts(io.BytesIO(raw)), partial(_level_order, raw, is_feather=False)
            )
    if raw.startswith(b"FEA1\0"):
        raise ValueError(f"{path} is in version 1 of Feather. Save it again in version 2.")
    if not raw.startswith((b"ARROW1\0", b"\xff\xff\xff\xff")):
        return None
    with readable(path, "Feather"):
        read = pl.read_ipc if raw.startswith(b"ARROW1") else pl.read_ipc_stream
        stored = re.search(rb'\{"index_columns": [^\0]*', raw)  # polars does not show it.
        pandas = json.loads(stored[0]) if stored else {}
        frame = _with_plain_types(read(io.BytesIO(raw)).lazy())
        return _table(frame, pandas, partial(_level_order, raw, is_feather=True))


def from_json(text: str, path: Location) -> Table | None:
    """None unless the text is JSON Lines, or a JSON list of records."""
    if not (opening := re.match(r'\s*(\[\s*)?\{\s*"(\\.|[^"\\])*"\s*:', text)):
        return None
    with readable(path, "JSON Lines"):
        read = pl.read_json if opening[1] else pl.read_ndjson
        return table_of(read(io.BytesIO(text.encode()), infer_schema_length=None))
