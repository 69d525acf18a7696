"""svmlight files: a label, then index:value pairs, one row a line."""

import io
import re
from contextlib import suppress

import numpy as np

from separatrix.certificate import Array, Matrix
from separatrix.errors import MAX_FEATURES
from separatrix.models.schema import Schema
from separatrix.native.svmlight import tokenize
from separatrix.readers.levels import PLAIN
from separatrix.readers.schema import Data, Options

PAIR = r"[ \t]+(?:qid|-?\d+):[^\s,;:]+"
ROW = re.compile(rf"\s*(?:[^\s,;]+|[\d,]+)({PAIR})(?:\s|$)")
SAMPLE_CHARACTERS = 1 << 16


TOO_LARGE = 2  # The tokeniser's number for an index past the limit.


def looks_like_svmlight(text: str) -> bool:
    lines = [line.partition("#")[0] for line in text[:SAMPLE_CHARACTERS].splitlines()[:200]]
    lines = [line for line in lines if len(line.split()) > 1 or re.search("[,;]", line)]
    return 2 * sum(bool(ROW.match(line)) for line in lines) >= len(lines) > 0 and (
        bool(ROW.match(lines[0])) or not re.search("[,;\t]", lines[0])
    )


def _hard_numbers(spelled: Array) -> tuple[Array, list[str]]:
    """Those that the tokeniser left, and the first that is no finite number."""
    with suppress(ValueError):
        values = np.loadtxt(io.BytesIO(spelled.tobytes()), comments=None, ndmin=1)
        if np.isfinite(values).all():
            return values, []
    tokens = spelled[:-1].tobytes().decode().split("\n")
    values = np.array([float(token) if PLAIN.fullmatch(token) else np.nan for token in tokens])
    return values, [tokens[j] for j in np.flatnonzero(~np.isfinite(values))[:1]]


def parse(text: str, first_line: int = 1) -> tuple[Array, Matrix, Array]:
    """The labels, the rows with their indices as written, and the line of each row."""
    from scipy.sparse import csr_array

    raw = text.encode(errors="replace") + b"\n"
    buffer = np.frombuffer(raw, np.uint8)
    # Upper bounds. Pages that stay untouched cost no memory.
    most_rows = int(np.count_nonzero(buffer <= 13))
    most = most_rows + int(np.count_nonzero(buffer == 58))
    lines, indptr = np.empty((2, most_rows + 1), np.int64)
    indices, values, hard = np.empty(most, np.int32), np.empty(most), np.empty(len(raw), np.uint8)
    n, entries, spelled, fault, line, at = tokenize(
        buffer, MAX_FEATURES, lines, indptr, indices, values, hard
    )
    if fault:
        token = raw[at : at + 40].split(b" ")[0].splitlines()[0].decode(errors="replace")
        problem = (
            f"is past the limit of {MAX_FEATURES:,} on a feature index"
            if fault == TOO_LARGE
            else "is not an index:value pair"
        )
        raise ValueError(f"On line {line + first_line - 1}, {token!r} {problem}.")
    lines, indptr = lines[:n] + (first_line - 1), indptr[: n + 1]
    indices, values = indices[:entries], values[:entries]
    if spelled:
        places = np.flatnonzero(np.isnan(values))
        values[places], bad = _hard_numbers(hard[:spelled])
        if bad:
            place = places[np.argmin(np.isfinite(values[places]))]
            what = "the label" if indices[place] < 0 else f"the value at index {indices[place]}"
            hint = " A row has one label, and it is a number." if indices[place] < 0 else ""
            where = lines[np.searchsorted(indptr, place, "right") - 1]
            raise ValueError(
                f"On line {where}, {what}, {bad[0][:40]!r}, is not a finite number.{hint}"
            )
    is_entry = indices >= 0
    shape = (n, int(indices.max(initial=-1)) + 1)
    starts = (indptr - np.arange(n + 1)).astype(np.int32 if entries < 2**31 else np.int64)
    X = csr_array((values[is_entry], indices[is_entry], starts), shape)
    if not X.has_canonical_format:
        X.sort_indices()
        owner = np.repeat(np.arange(n), np.diff(X.indptr))
        repeats = np.flatnonzero((np.diff(X.indices) == 0) & (np.diff(owner) == 0))
        if len(repeats):
            raise ValueError(
                f"On line {lines[owner[repeats[0]]]}, the index "
                f"{X.indices[repeats[0]]} appears twice."
            )
    return values[indptr[:-1]], X, lines


def rebased(X: Matrix, base: int, width: int = 0) -> Matrix:
    """Rows whose first column is the index `base`, at least this wide."""
    return type(X)(
        (X.data, X.indices - base, X.indptr), (X.shape[0], max(X.shape[1] - base, width))
    )


def whole_if_possible(labels: Array) -> Array:
    is_whole = (labels == np.rint(labels)).all() and abs(labels).max(initial=0) < 2**53
    return labels.astype(np.int64) if is_whole else labels


def read(text: str, options: Options, base: int | None = None, width: int = 0) -> Data:
    if options.label or options.weight or options.drop or options.categorical:
        raise ValueError(
            "This is an svmlight file, which has no named columns: leave out --label, "
            "--weight, --drop and --categorical."
        )
    labels, X, lines = parse(text)
    if (long := abs(labels) >= 2**53).any():
        raise ValueError(
            f"The label on line {lines[long.argmax()]} has too many digits to be kept exactly."
        )
    zeros = np.flatnonzero(X.indices == 0)
    if base == 1 and len(zeros):
        line = lines[np.searchsorted(X.indptr, zeros[0], "right") - 1]
        raise ValueError(f"Line {line} has the index 0, but the model's indices start at 1.")
    base = int(not len(zeros)) if base is None else base
    X, y = rebased(X, base, width), whole_if_possible(labels)
    return Data(X, y, Schema(index_base=base), None, lines, np.arange(len(y)))
