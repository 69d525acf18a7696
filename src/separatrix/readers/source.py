"""From a path to bytes and text."""

import bz2
import gzip
import io
import lzma
import sys
import zipfile
import zlib
from os import PathLike
from pathlib import Path

Location = str | PathLike[str]
UNPACKERS = {b"\x1f\x8b": gzip.decompress, b"BZh": bz2.decompress, b"\xfd7zXZ": lzma.decompress}


def is_workbook(raw: bytes) -> bool:
    if not raw.startswith(b"PK\x03\x04"):
        return raw.startswith(b"\xd0\xcf\x11\xe0")
    return bool(
        {"[Content_Types].xml", "mimetype"} & set(zipfile.ZipFile(io.BytesIO(raw)).namelist())
    )


def _unzipped(raw: bytes) -> bytes:
    archive = zipfile.ZipFile(io.BytesIO(raw))
    names = [n for n in archive.namelist() if not n.endswith("/") and not n.startswith("__MACOSX")]
    if len(names) != 1:
        raise ValueError(f"The archive holds {len(names)} files; unpack the one that you want.")
    return archive.read(names[0])


def read_bytes(path: Location) -> bytes:
    """A file's content, or standard input's for "-". Compression is known by its signature."""
    raw = sys.stdin.buffer.read() if str(path) == "-" else Path(path).read_bytes()
    try:
        for signature, unpack in UNPACKERS.items():
            if raw.startswith(signature):
                return unpack(raw)
        return _unzipped(raw) if raw.startswith(b"PK\x03\x04") and not is_workbook(raw) else raw
    except (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
        raise ValueError(f"{path} is a damaged or truncated archive: {error}") from None


def decode(raw: bytes, encoding: str | None) -> str:
    try:
        return raw.decode(encoding or "utf-8").removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise ValueError(
            f"Line {line} is not valid {encoding or 'UTF-8'} text. Name the file's encoding with "
            "--encoding, such as cp1252 or utf-16."
        ) from None
    except LookupError:
        raise ValueError(f"--encoding {encoding} is not a known encoding.") from None
