"""From a path to a table. A file is known by its content, not its name."""

import re
from pathlib import Path

from separatrix.readers import columnar, delimited, statistical, svmlight, workbook
from separatrix.readers.examples import example
from separatrix.readers.schema import Options
from separatrix.readers.source import Location, decode, is_workbook, read_bytes
from separatrix.readers.table import Table

ARFF = re.compile(r"(?:\s*+%[^\r\n]*+)*+\s*+@relation\s", re.IGNORECASE)


def open_file(path: Location, options: Options) -> Table | str:
    """A table, or the text of an svmlight file."""
    if str(path).startswith("example:"):
        return example(str(path).removeprefix("example:"))
    if Path(path).is_dir():
        return columnar.from_parquet(path)
    return from_bytes(read_bytes(path), path, options)


def from_bytes(raw: bytes, path: Location, options: Options) -> Table | str:
    if typed := columnar.from_bytes(raw, path) or statistical.read(raw, path, options):
        return typed
    if is_workbook(raw):
        return workbook.read(raw, options)
    text = decode(raw, options.encoding)
    if ARFF.match(text):
        raise ValueError(f"{path} is an ARFF file, which separatrix does not read. Save it as CSV.")
    if typed := columnar.from_json(text, path):
        return typed
    return text if svmlight.looks_like_svmlight(text) else delimited.from_text(text, options)
