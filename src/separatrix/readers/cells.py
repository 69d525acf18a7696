"""From the cells of one column to numbers, dates or levels. Nothing ambiguous is guessed."""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from datetime import UTC, datetime

import numpy as np
import polars as pl

from separatrix.certificate import Array
from separatrix.readers.labels import level_key
from separatrix.readers.schema import clipped

MISSING = frozenset({"", "na", "n/a", "#n/a", "<na>", "nan", "null", "?"})
NO_NUMBER = MISSING | {"none", "-", "--", "–", "—", "."}  # These could be levels of a text column.
CODES = "USD|EUR|GBP|JPY|CNY|RMB|CHF|CAD|AUD|NZD|INR|BRL|MXN|SEK|NOK|DKK|PLN|CZK|HUF|ZAR|KRW|RUB"
SIGNS = "$¢£¤¥֏؋৳฿₠-⃀"
CURRENCY = rf"(?:[A-Z]{{0,3}}[{SIGNS}]|{CODES}|Rs\.?|Rp|[kK]r\.?|Fr\.|zł|Kč|Ft|元|円)"
TYPED = re.compile(
    rf"[-+−–(]?(?:{CURRENCY} ?)?[-−(]?"
    rf"[.,]?\d[\d.,:/\s'’TZ+-]*(?:[eE][-+]?\d+)?\)?\s?(?:%|{CURRENCY})?[-)]?"
)
# Groups of three digits; or of two before the last three, as in India.
GROUPED = r"^[-+]?[1-9]\d{{0,2}}(?:(?:[{0} '’]\d{{3}})+|(?:[{0}]\d\d)+[{0}]\d{{3}})(?:[{1}]\d*)?$"
DOT_GROUPED = r"^[-+]?[1-9]\d{0,2}\.\d{3}$"  # Such a cell reads either way.
MONTHS = ["january", "february", "march", "april", "may", "june", "july"]
MONTHS += ["august", "september", "october", "november", "december"]
DATE = re.compile(
    r"(?:[a-z]{3,9},? )??"  # A weekday.
    r"(\d{1,4}|[a-z]{3,9})(?:st|nd|rd|th)?([-/. ])\s?"
    r"(\d{1,2}|[a-z]{3,9})(?:st|nd|rd|th)?[-/., ]\s?(\d{1,4})"
    r"(?:[t ,]+(\d{1,2}):(\d\d)(?::(\d\d(?:\.\d+)?))? ?([ap]m)? ?(z|utc|[-+]\d\d:?\d\d)?)?"
)
Place = Callable[[int], str]


def looks_typed(cell: str) -> bool:
    return bool(TYPED.fullmatch(cell.strip())) or _days(cell, "dmy") is not None


def tidy(cells: pl.Series) -> pl.Series:
    """Text without its padding, in one Unicode form; never null."""
    text = cells.cast(pl.String).fill_null("")
    if (text.str.len_bytes() != text.str.len_chars()).any():
        text = text.str.normalize("NFKC")
    return text.str.strip_chars()


def is_among(text: pl.Series, words: Iterable[str]) -> Array:
    return text.str.to_lowercase().is_in(list(words)).to_numpy()


def plain_numbers(cells: pl.Series) -> Array | None:
    """The quick case: a typed column, or text that is all plain numbers or empty."""
    if cells.dtype.is_numeric() or cells.dtype in (pl.Boolean, pl.Null):
        return cells.cast(pl.Float64).to_numpy()
    if cells.dtype != pl.String:
        return None
    values = cells.cast(pl.Float64, strict=False)
    return values.to_numpy() if values.null_count() == cells.null_count() else None


def bare(text: pl.Series) -> pl.Series:
    """Without a currency or a percent sign, and with any kind of minus sign in front."""
    if not text.str.contains(r"[^\d.,eE-]|-$").any():
        return text
    text = text.str.replace(r"^[−–](.)", "-${1}").str.replace("−", "-", literal=True)
    text = text.str.replace(rf"^{CURRENCY} *-$", "0").str.replace(rf"^- *{CURRENCY}$", "0")
    text = text.str.replace(rf"^([-+(]?) ?{CURRENCY} *", "${1}")
    text = text.str.replace(rf" ?(?:%|{CURRENCY})([-)]?)$", "${1}").str.replace(
        r"(\d)[.,]-+$", "${1}"
    )
    return text.str.replace(r"^\( ?(.*\d) ?\)$", "-${1}").str.replace(
        r"^([\d.,].*\d|\d) ?-$", "-${1}"
    )


def _with_mark(text: pl.Series, mark: str) -> Array:
    group = "," if mark == "." else "."
    ungrouped = text.str.replace_all(f"[{group} '’]", "")
    text = ungrouped.zip_with(text.str.contains(GROUPED.format(group, mark)), text)
    return text.str.replace(mark, ".", literal=True).cast(pl.Float64, strict=False).to_numpy()


def evident_mark(text: pl.Series) -> str | None:
    """The decimal mark, if some cells can be read only one way."""
    text = bare(text)
    point, comma = _with_mark(text, "."), _with_mark(text, ",")
    commas = int((np.isnan(point) & ~np.isnan(comma)).sum())
    dotted = text.str.contains(".", literal=True).to_numpy()
    points = int((~np.isnan(point) & (np.isnan(comma) | (dotted & (point == comma)))).sum())
    is_numeric = (
        2 * (~np.isnan(point) | ~np.isnan(comma)).sum() > (~is_among(text, NO_NUMBER)).sum()
    )
    return None if not (commas or points) or not is_numeric else "," if commas > points else "."


def numbers(text: pl.Series, mark: str | None, name: str, place: Place) -> Array:
    """NaN marks a cell that is no number. `mark` settles cells such as 1,234."""
    text = bare(text)
    values = _with_mark(text, mark or ".")
    if mark is None and 2 * np.isnan(values).sum() < len(values) + is_among(text, NO_NUMBER).sum():
        unclear = np.flatnonzero(
            text.str.contains(",", literal=True).to_numpy() & ~np.isnan(values)
        )
        if len(unclear):
            raise ValueError(
                f"In column {name!r} on {place(unclear[0])}, "
                f"{clipped(text[int(unclear[0])])!r} is ambiguous: the comma "
                "may mark decimals or thousands. Pass --decimal , or --decimal . to say which."
            )
    return values


def _days(cell: str, order: str) -> float | None:
    """Days since 1970. `order` applies only where day and month could be either way round."""
    match = DATE.fullmatch(cell.strip().casefold())
    if match is None:
        return None
    first, separator, second, third, hour, minute, second_of_minute, half, zone = match.groups()
    if len(first) == 4 and first.isdigit():
        year, month, day = first, second, third
    elif first.isalpha() or (order == "mdy" and second.isdigit() and separator != "."):
        month, day, year = first, second, third
    else:
        day, month, year = first, second, third
    if len(year) not in (2, 4) or (separator in ". " and len(year) == 2 and month.isdigit()):
        return None
    try:
        number = (
            int(month) if month.isdigit() else [m.startswith(month) for m in MONTHS].index(True) + 1
        )
        hours = int(hour or 0) % 12 + 12 * (half == "pm") if half else int(hour or 0)
        full_year = int(year) if len(year) == 4 else 1969 + (int(year) - 69) % 100
        moment = datetime(full_year, number, int(day), hours, int(minute or 0), tzinfo=UTC)
    except ValueError:
        return None
    offset = (
        int(zone[0] + "1") * (60 * int(zone[1:3]) + int(zone[-2:]))
        if zone and zone[0] in "+-"
        else 0
    )
    return (moment.timestamp() + float(second_of_minute or 0) - 60 * offset) / 86400


def dates(text: pl.Series, order: str | None, name: str, place: Place) -> tuple[Array, str | None]:
    """Days since 1970, or NaN; and the order of day and month, if it mattered."""
    distinct = text.unique(maintain_order=True).to_list()
    read = {o: np.array([_days(cell, o) for cell in distinct], dtype=float) for o in ("dmy", "mdy")}
    found = {o: int((~np.isnan(values)).sum()) for o, values in read.items()}
    differs = np.flatnonzero(abs(read["dmy"] - read["mdy"]) > 0)
    if found["dmy"] != found["mdy"]:
        order = max(found, key=found.__getitem__)
    elif len(differs) and order is None:
        cell = distinct[differs[0]]
        raise ValueError(
            f"In column {name!r} on {place(text.to_list().index(cell))}, the date {cell!r} is "
            "ambiguous. Pass --dates dmy or --dates mdy to say "
            "whether the day or the month is first."
        )
    values = text.replace_strict(distinct, read[order or "dmy"], return_dtype=pl.Float64)
    return values.to_numpy(), order


def short_years(text: pl.Series) -> set[int]:
    """The years that are written with two digits."""
    matches = (DATE.fullmatch(cell.casefold()) for cell in text.unique().to_list())
    return {int(m[4]) for m in matches if m and len(m[4]) == 2 and not re.fullmatch(r"\d{4}", m[1])}


def mostly_dates(text: pl.Series) -> bool:
    sample = text.gather_every(max(len(text) // 50, 1)).to_list()
    return 2 * sum(
        (_days(cell, "dmy"), _days(cell, "mdy")) != (None, None) for cell in sample
    ) > len(sample)


def typed_dates(cells: pl.Series) -> Array:
    return cells.cast(pl.Datetime("us")).dt.epoch("us").cast(pl.Float64).to_numpy() / 86400e6


def spellings(text: pl.Series) -> dict[str, str]:
    """For each spelling in a column, the commonest one of the same level."""
    counts = Counter(dict(text.rename("cell").value_counts().sort("cell").iter_rows()))
    commonest: dict[str, str] = {}
    return {cell: commonest.setdefault(level_key(cell), cell) for cell, _ in counts.most_common()}
