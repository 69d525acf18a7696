"""Which spellings are one label, or one level of a text column."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping

import numpy as np

from separatrix.certificate import Array
from separatrix.models.schema import Column
from separatrix.readers.missing import MISSING, Codes
from separatrix.readers.numbers import TRUTHS
from separatrix.readers.schema import counted, folded, listed

SHORT_CODE = 2  # Up to this length, case may be the whole meaning, as in the genotypes Aa and AA.
WHOLE = re.compile(r"([-+]?(?:0|[1-9]\d{0,40}))(?:[.,]0*)?")
CLOCK = re.compile(r"\d\d?:\d\d(:\d\d)?")
ANSWERS = (("yes", "no"), ("y", "n"), ("t", "f"))
BLANK = "(blank)"  # The level of a box that was not ticked.
PLAIN = re.compile(r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")


def level_key(level: str) -> str:
    """Spellings with one key are one level: 7 and 7.0, but not 007 and 7, nor 1.1 and 1.10."""
    if whole := WHOLE.fullmatch(level):
        return str(int(whole[1]))
    key = folded(level).removesuffix(".")
    return key if len(key) > SHORT_CODE or key == "no" else level


def tidy(cell: str) -> str:
    """Without its padding, and in one Unicode form."""
    return (cell if cell.isascii() else unicodedata.normalize("NFKC", cell)).strip()


def _value_key(level: str) -> str:
    if CLOCK.fullmatch(level):
        return level.zfill(5) + ":00" if level.count(":") == 1 else level.zfill(8)
    try:
        value = TRUTHS.get(level.lower(), level)
        return repr(float(value) + 0.0) if len(level) < 16 else level_key(level)
    except ValueError:
        return level_key(level)


def matcher(numbered: Iterable[tuple[str, int]]) -> Callable[[str], int]:
    """Gives a cell's level's number, or -1. A number may be respelled if that is clear."""
    keys: list[Callable[[str], str]] = [str, level_key, _value_key]
    tables: list[dict[str, int]] = [{} for _ in keys]
    numbered = list(numbered)
    answers = {level.casefold(): number for level, number in numbered}
    for yes, no in ANSWERS:  # A database may type them as truth values.
        if answers.keys() - {yes, no} <= MISSING | {BLANK}:
            pairs = (("true", yes), ("false", no))
            tables[1] |= {truth: answers[word] for truth, word in pairs if word in answers}
    for level, number in numbered:
        for key, table in zip(keys, tables, strict=True):
            table[key(level)] = number if table.get(key(level), number) == number else -1

    def find(cell: str) -> int:
        for key, table in zip(keys, tables, strict=True):
            if (number := table.get(key(cell))) is not None:
                return number
        return -1

    return find


def numbered(levels: Iterable[str]) -> list[tuple[str, int]]:
    return [(level, number) for number, level in enumerate(levels)]


def other_spellings(column: Column) -> dict[str, int]:
    """Of its levels. Those of a column with value labels are its codes."""
    return {tidy(cell): int(number) for cell, number in column.spellings if number is not None}


def level_reader(column: Column, has_codes: bool = True) -> Callable[[str], float]:
    """Gives a cell's level's number under this plan; -1 if it is unseen, and NaN if missing.

    `has_codes` decides a cell that is one level's code and another's label.
    """
    labels, others = dict(numbered(column.levels)), other_spellings(column)
    exact = labels | others if has_codes else others | labels
    find, codes = matcher(exact.items()), Codes(column.codes)

    def read(typed: str) -> float:
        cell = tidy(typed)
        if cell in codes or (cell not in exact and cell.casefold() in MISSING):
            return np.nan
        return find(cell)

    return read


def likely_spellings(column: Column) -> list[str]:
    """The cells that an export should know: those of training, and as a database retypes them."""
    typed = [*column.levels, *(cell for cell, _ in column.spellings), *column.codes]
    found = [*typed, *map(str.strip, typed), *sorted(MISSING), *TRUTHS]
    found += [_value_key(cell) for cell in typed if CLOCK.fullmatch(cell)]
    for cell in typed:
        value = TRUTHS.get(cell.lower(), float(cell) if PLAIN.fullmatch(cell) else None)
        if value is not None:
            found += [repr(value), repr(value).removesuffix(".0")]
            found += [word for word, truth in TRUTHS.items() if truth == value]
    return list(dict.fromkeys(found))


def commonest_spellings(counts: Mapping[str, float]) -> dict[str, str]:
    """For each spelling in a column, the commonest one of the same level."""
    commonest: dict[str, str] = {}
    ranked = sorted(counts, key=lambda cell: (-counts[cell], cell))
    return {cell: commonest.setdefault(level_key(cell), cell) for cell in ranked}


def in_order(levels: Iterable[str], declared: Iterable[str]) -> tuple[str, ...]:
    """As the source declares; otherwise text first, then numbers by their size."""
    ranks: dict[str, int] = {}
    for level in declared:
        ranks.setdefault(level_key(tidy(level)), len(ranks))

    def key(level: str) -> tuple[int, float, str]:
        size = float(level) if PLAIN.fullmatch(level) else -np.inf
        return ranks.get(level_key(level), len(ranks)), size, level

    return tuple(sorted(levels, key=key))


def as_known_labels(y: Array, classes: Array) -> tuple[Array, list[str]]:
    """Each row's class number, or -1; and notes on labels that training did not have."""
    names, (distinct, inverse) = [*map(str, classes.tolist())], np.unique(y, return_inverse=True)
    texts = [str(label) for label in distinct.tolist()]
    numbers = np.array([*map(matcher(numbered(names)), texts)], dtype=int)
    notes = []
    pairs = list(zip(texts, numbers.tolist(), strict=True))
    respelled = [f"{text!r} as {names[n]!r}" for text, n in pairs if n >= 0 and text != names[n]]
    if respelled and y.dtype.kind in "UO":
        notes.append(f"Some labels are unseen in training as written. Read {listed(respelled, 4)}.")
    if unseen := [repr(text) for text, number in pairs if number < 0]:
        rows = counted(int((numbers[inverse] < 0).sum()), "row")
        notes.append(f"Labels unseen in training make {rows} count as errors: {listed(unseen, 6)}.")
    return numbers[inverse], notes
