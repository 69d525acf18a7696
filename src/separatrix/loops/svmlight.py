"""The tokeniser for svmlight text."""

import numpy as np

from separatrix.certificate import Array
from separatrix.loops.jit import jit

POWERS = 10.0 ** np.arange(23)
MALFORMED, TOO_LARGE = 1, 2


@jit
def _is_end(byte: int) -> bool:
    return byte <= 32 or byte == 35  # A space, a line end or "#".


@jit
def _number(text: Array, at: int) -> tuple[float, int]:
    """A value and the end of its token. NaN unless one exact operation rounds it (Clinger)."""
    negative = text[at] == 45
    at += negative or text[at] == 43
    mantissa, digits, decimals = 0, 0, -1
    while 48 <= text[at] <= 57 or (text[at] == 46 and decimals < 0):
        if text[at] != 46:
            mantissa, digits = mantissa * 10 + (text[at] - 48), digits + 1
        decimals += decimals >= 0 or text[at] == 46
        at += 1
    if _is_end(text[at]) and 0 < digits <= 15:
        value = mantissa / POWERS[max(decimals, 0)]
        return -value if negative else value, at
    while not _is_end(text[at]):
        at += 1
    return np.nan, at


@jit
def tokenize(
    text: Array, limit: int, lines: Array, indptr: Array, indices: Array, values: Array, hard: Array
) -> tuple[int, int, int, int, int, int]:
    """Parse text that ends in a line feed. A row's label is its first entry, with index -1.

    A number that needs more care becomes NaN, and its text goes to `hard`, one a line.
    Returns the counts of rows, entries and hard bytes; then a fault, its line and its place.
    """
    at = rows = entries = spelled = 0
    line, has_label = 1, False
    while at < text.size:
        byte = text[at]
        if byte == 10 or byte == 13:
            line += byte == 10 or text[at + 1] != 10
            has_label = False
            at += 1
        elif byte == 32 or byte == 9:
            at += 1
        elif byte == 35:
            while text[at] != 10 and text[at] != 13:
                at += 1
        elif (
            has_label
            and byte == 113
            and text[at + 1] == 105
            and text[at + 2] == 100
            and text[at + 3] == 58
        ):
            while not _is_end(text[at]):  # "qid:"
                at += 1
        else:
            token, index = at, -1
            if has_label:
                index = 0
                while 48 <= text[at] <= 57:
                    index = min(index * 10 + (text[at] - 48), limit + 1)
                    at += 1
                if at == token or text[at] != 58:
                    return rows, entries, spelled, MALFORMED, line, token
                if index > limit:
                    return rows, entries, spelled, TOO_LARGE, line, token
                at += 1
            else:
                lines[rows], indptr[rows], has_label = line, entries, True
                rows += 1
            value, end = _number(text, at)
            if end == at:
                return rows, entries, spelled, MALFORMED, line, token
            if np.isnan(value):
                for place in range(at, end):
                    hard[spelled] = min(text[place], 126)
                    spelled += 1
                hard[spelled] = 10
                spelled += 1
            indices[entries], values[entries] = index, value
            entries, at = entries + 1, end
    indptr[rows] = entries
    return rows, entries, spelled, 0, line, at
