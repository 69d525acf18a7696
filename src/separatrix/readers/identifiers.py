"""Columns that name a row or its owner. As features they would only memorise the labels."""

import re
from collections.abc import Iterable

import numpy as np

from separatrix.certificate import Array
from separatrix.readers import dates
from separatrix.readers.cells import Cells
from separatrix.readers.columns import ColumnReader
from separatrix.readers.levels import tidy
from separatrix.readers.missing import NO_NUMBER
from separatrix.readers.numbers import Numerals
from separatrix.readers.plans import are_amounts

OWNERS = "account|client|customer|participant|patient|person|respondent|subject|user"
THINGS = f"{OWNERS}|acct|application|case|cust|employee|invoice|loan|member|order|passenger|policy"
THINGS += "|record|row|sample|serial|student|transaction"
# These match a name's words, in lower case and joined by spaces.
PLAIN_NAME = re.compile(
    rf"(u|uu|gu|p|hh)?id|id ?code|mrn|ssn|seqn|{OWNERS}|({THINGS}) ?(id|key|code|no|nr|num|number)"
)
PANEL_NAME = re.compile(rf"id|participant|patient|respondent|({OWNERS}) ?(id|no|nr|num|number)")
ROW_NAME = re.compile(r"index|row ?names?|unnamed 0")  # An index that repeats is a measurement.
PERIOD = re.compile(r"\d+:\d\d(:\d\d)?.{0,3}|\d{4}[- ]?[QqMmWw-] ?\d\d?")  # A time, or a quarter.
LIKELY_NAME = re.compile(r".* (id|uuid|guid)|id .*")  # But a region_id may have a few levels.
TIME_NAME = re.compile(r"t|.*\b(age|date|day|month|period|time|week|year)s?\b.*")
FEW = 15  # So many values are levels, unless the name leaves no doubt.
LEAST_PANEL = 5
# For each kind of evidence: the least number of values, and the most rows that share a typical one.
NAMED, CODED, ANY_TEXT = (50, 1_000), (50, 100), (100, 10)


def _words(name: str) -> str:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    return " ".join(re.findall(r"[^\W_]+", spaced.casefold()))


def _is_spread(sizes: Array, limits: tuple[int, int]) -> bool:
    ranked = np.sort(sizes)
    typical = ranked[np.searchsorted(np.cumsum(ranked), ranked.sum() / 2)]
    return bool(len(sizes) >= limits[0] and typical <= limits[1])


def _is_named(name: str, sizes: Array) -> bool:
    words = _words(name)
    if len(sizes) >= LEAST_PANEL and PANEL_NAME.fullmatch(words):
        return True
    if len(sizes) <= FEW:
        return len(sizes) > 2 and sizes.max() == 1 and bool(re.search(r"\bid$", words))
    if PLAIN_NAME.fullmatch(words) or (ROW_NAME.fullmatch(words) and sizes.max() == 1):
        return True
    is_likely = bool(LIKELY_NAME.fullmatch(words))
    return is_likely and (_is_spread(sizes, NAMED) or _is_spread(sizes, (FEW, 20)))


def is_counter(values: Array) -> bool:
    return len(values) > FEW and values[1] - values[0] == 1 and bool((np.diff(values) == 1).all())


def _has_suspect_name(name: str) -> bool:
    return any(pattern.fullmatch(_words(name)) for pattern in (PLAIN_NAME, ROW_NAME, LIKELY_NAME))


def _numbers_identify(reader: ColumnReader, name: str, values: Array) -> bool:
    words, is_first = _words(name), name == reader.table.names[0]
    is_unnamed = is_first and name == "column1" and reader.table.has_header  # As pandas writes it.
    if is_first and is_counter(values) and values[0] in (0, 1):
        is_long = len(values) >= ANY_TEXT[0] and not TIME_NAME.fullmatch(words)
        if is_long or is_unnamed:
            return True
    if not (is_unnamed or _has_suspect_name(name)):
        return False
    values = values[np.isfinite(values)]
    if not len(values) or (values % 1).any():
        return False
    sizes = np.unique(values, return_counts=True)[1]
    return len(sizes) == len(values) > FEW if is_unnamed else _is_named(name, sizes)


def _text_identifies(name: str, cells: Cells) -> bool:
    text = cells.text
    is_given = np.array([cell.strip().casefold() not in NO_NUMBER for cell in text.spellings], bool)
    sizes = text.counts()[is_given]
    if not len(sizes):
        return False
    places = np.flatnonzero(is_given)[:: max(len(sizes) // 200, 1)]
    sample = [tidy(text.spellings[j]) for j in places.tolist()]
    if _is_named(name, sizes):
        return not any(re.fullmatch(r"\d*[.,]\d+", cell) for cell in sample)
    if len(sizes) <= FEW:
        return False
    is_typed = Numerals(sample).each(lambda form: form.is_number) | dates.are_dates(sample)
    is_typed |= [bool(PERIOD.fullmatch(cell)) for cell in sample]
    if 2 * is_typed.sum() >= len(sample) or are_amounts(sample):
        return False
    shapes = {re.sub(r"[^\W\d]+", "a", re.sub(r"\d+", "1", cell)) for cell in sample}
    is_coded = len(shapes) == 1 and all(re.search(r"\d{3}", cell) for cell in sample)
    is_coded &= "a" in shapes.pop()
    return 2 * len(sizes) > sizes.sum() or _is_spread(sizes, CODED if is_coded else ANY_TEXT)


def is_identifier(reader: ColumnReader, name: str) -> bool:
    table = reader.table
    if name in table.numeric and name != table.names[0] and not _has_suspect_name(name):
        return False  # A streamed file would have to decode it.
    cells = table.column(name)
    if cells.kind not in ("number", "text", "levels") or cells.value_labels:
        return False
    if cells.kind == "number" or 2 * np.isnan(cells.numbers).sum() < len(cells.numbers):
        return _numbers_identify(reader, name, cells.numbers)
    return _text_identifies(name, cells)


def memberships(reader: ColumnReader, name: str) -> Array:
    """A number for each distinct value of a column, and NaN for a missing one."""
    source = reader.column(name)
    values = source.numbers
    is_plain = source.kind == "number" and not reader.options.na
    if is_plain and (abs(values) < 2**53).all() and (values == np.rint(values)).all():
        distinct, places = np.unique(values, return_inverse=True)  # Spelling them would be slow.
        return np.argsort(np.argsort(distinct.astype(int).astype(str))).astype(float)[places]
    text = reader.text(name)
    found: dict[str, float] = {}
    cells = [*map(tidy, text.spellings)]
    for cell, is_quoted in sorted(zip(cells, text.is_quoted.tolist(), strict=True)):
        if not reader.is_missing(cell, is_quoted):
            found.setdefault(cell, float(len(found)))
    return np.array([found.get(cell, np.nan) for cell in cells])[text.places]


def grouping(reader: ColumnReader, names: Iterable[str]) -> tuple[str, Array] | None:
    """Of these columns, the identifier with the largest groups, if any repeats; and the groups."""
    best: tuple[int, str, Array] | None = None
    for name in names:
        if is_identifier(reader, name):
            groups = memberships(reader, name)
            alone = np.flatnonzero(np.isnan(groups))
            groups[alone] = -1.0 - alone
            count = len(np.unique(groups))
            if count < (len(groups) if best is None else best[0]):
                best = count, name, groups
    return best and best[1:]
