"""Which spellings are one label, or one level of a text column."""

import re
from collections.abc import Callable, Iterable

import numpy as np

from separatrix.certificate import Array
from separatrix.readers.schema import counted, folded, listed

SHORT_CODE = 2  # Up to this length, case may be the whole meaning, as in the genotypes Aa and AA.
WHOLE = re.compile(r"([-+]?(?:0|[1-9]\d{0,40}))(?:[.,]0*)?")


def level_key(level: str) -> str:
    """Spellings with one key are one level: 7 and 7.0, but not 007 and 7, nor 1.1 and 1.10."""
    if whole := WHOLE.fullmatch(level):
        return str(int(whole[1]))
    key = folded(level).removesuffix(".")
    return key if len(key) > SHORT_CODE or key == "no" else level


def _value_key(level: str) -> str:
    try:
        return repr(float(level) + 0.0) if len(level) < 16 else level_key(level)
    except ValueError:
        return level_key(level)


def matcher(levels: Iterable[str]) -> Callable[[str], int]:
    """Gives a cell's place among the levels, or -1. A number may be respelled if that is clear."""
    numbered = list(enumerate(levels))
    keys: list[Callable[[str], str]] = [str, level_key, _value_key]
    tables: list[dict[str, int]] = [{} for _ in keys]
    for key, table in zip(keys, tables, strict=True):
        for number, level in numbered:
            table[key(level)] = -1 if key(level) in table else number
    return lambda cell: next(
        (t[k(cell)] for k, t in zip(keys, tables, strict=True) if k(cell) in t), -1
    )


def as_known_labels(y: Array, classes: Array) -> tuple[Array, list[str]]:
    """Each row's class number, or -1; and notes on labels that training did not have."""
    names, (distinct, inverse) = [*map(str, classes.tolist())], np.unique(y, return_inverse=True)
    texts = [str(label) for label in distinct.tolist()]
    numbers = np.array([*map(matcher(names), texts)], dtype=int)
    notes = []
    pairs = list(zip(texts, numbers.tolist(), strict=True))
    respelled = [f"{text!r} as {names[n]!r}" for text, n in pairs if n >= 0 and text != names[n]]
    if respelled and y.dtype.kind in "UO":
        notes.append(f"Some labels are unseen in training as written. Read {listed(respelled, 4)}.")
    if unseen := [repr(text) for text, number in pairs if number < 0]:
        rows = counted(int((numbers[inverse] < 0).sum()), "row")
        notes.append(f"Labels unseen in training make {rows} count as errors: {listed(unseen, 6)}.")
    return numbers[inverse], notes
