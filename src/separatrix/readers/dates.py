"""Dates as people and programs write them, as days since 1970."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime
from itertools import compress

import numpy as np

from separatrix.certificate import Array
from separatrix.readers.cells import MICROSECONDS_A_DAY

ORDERS = ("dmy", "mdy")
FIRST_OF_1900S = 69  # As in POSIX: of two-digit years, this and later are in the 1900s.
MONTHS = ["january", "february", "march", "april", "may", "june", "july"]
MONTHS += ["august", "september", "october", "november", "december"]
DATE = re.compile(
    r"(?:[a-z]{3,9},? )??"  # A weekday.
    r"(?P<first>[0-9]{1,4}|[a-z]{3,9})(?:st|nd|rd|th)?"
    r"(?P<separator>[-/. ]|(?<=[0-9])(?=[a-z]{3}[0-9]))\s?"  # SAS and Stata write 13jan2021.
    r"(?P<second>[0-9]{1,2}|[a-z]{3,9})(?:st|nd|rd|th)?(?:[-/., ]|(?<=[a-z]))\s?"
    r"(?P<third>[0-9]{1,4})"
    r"(?:[t ,:]+(?P<hour>[0-9]{1,2}):(?P<minute>[0-9]{2})(?::(?P<seconds>[0-9]{2}(?:\.[0-9]+)?))?"
    r" ?(?P<half>[ap]m)? ?(?:z|utc|gmt)?"
    r"(?:(?P<sign>[-+])(?P<ahead>[0-9]{1,2}?):?(?P<and_minutes>[0-9]{2})?)?)?"
)
YEAR = r"(?:19|20)[0-9]{2}"
MONTH_FORMS = (
    re.compile(rf"(?P<year>{YEAR})[-/ ](?P<month>[0-9]{{2}}|[a-z]{{3,9}})"),
    re.compile(rf"(?P<month>[0-9]{{1,2}})[-/](?P<year>{YEAR})"),
    re.compile(rf"(?P<month>[a-z]{{3,9}})[-/., ]{{0,2}}(?P<year>{YEAR})"),
)


def _month(cell: str) -> re.Match[str] | None:
    cell = " ".join(cell.casefold().split())
    return next(filter(None, (form.fullmatch(cell) for form in MONTH_FORMS)), None)


def _first_day(cell: str) -> float:
    """Of a month such as Apr-2021 or 2021-04, or NaN."""
    month = _month(cell)
    match = month and _match(f"{month['year']}-{month['month']}-1")
    return _days(match, "dmy") if match else np.nan


def _match(cell: str) -> re.Match[str] | None:
    return DATE.fullmatch(" ".join(cell.casefold().split()))


def _days(match: re.Match[str], order: str) -> float:
    """NaN if there is no such date. `order` applies where day and month could be either way."""
    first, separator, second, third = match.group("first", "separator", "second", "third")
    if len(first) == 4 and first.isdigit():
        year, month, day = first, second, third
    elif first.isalpha() or (order == "mdy" and second.isdigit() and separator != "."):
        month, day, year = first, second, third
    else:
        day, month, year = first, second, third
    is_version = separator in (".", " ") and len(year) == 2 and month.isdigit()  # Such as 1.2.10.
    if len(year) not in (2, 4) or is_version:
        return np.nan
    hour, minute = int(match["hour"] or 0), int(match["minute"] or 0)
    if match["half"]:
        hour = hour % 12 + 12 * (match["half"] == "pm")
    full_year = int(year)
    if len(year) == 2:
        full_year += 2000 if full_year < FIRST_OF_1900S else 1900
    try:
        if not month.isdigit():
            month = str([name.startswith(month) for name in MONTHS].index(True) + 1)
        moment = datetime(full_year, int(month), int(day), hour, minute, tzinfo=UTC)
    except ValueError:
        return np.nan
    ahead = 60 * int(match["ahead"] or 0) + int(match["and_minutes"] or 0)
    ahead *= -1 if match["sign"] == "-" else 1
    # In whole microseconds, so that the bits are those of a stored time.
    ticks = 10**6 * (int(moment.timestamp()) - 60 * ahead) + round(
        1e6 * float(match["seconds"] or 0)
    )
    return ticks / MICROSECONDS_A_DAY


def readings(cells: Sequence[str], reads_months: bool = False) -> dict[str, Array]:
    """For each order of day and month, the days since 1970, or NaN."""
    days = np.full((len(cells), 2), np.nan)
    for place, cell in enumerate(cells):
        if match := _match(cell):
            days[place] = _days(match, "dmy")
            if len(match["first"]) <= 2:
                days[place, 1] = _days(match, "mdy")
        elif reads_months:
            days[place] = _first_day(cell)
    return dict(zip(ORDERS, days.T, strict=True))


def are_dates(cells: Sequence[str]) -> Array:
    return ~np.isnan(np.fmax(*readings(cells).values()))


def are_months(cells: Sequence[str]) -> Array:
    """None is, if all are seasons such as 2011-12."""
    is_month = ~np.isnan([*map(_first_day, cells)])
    months = filter(None, map(_month, compress(cells, is_month)))
    is_season = (
        m.string == f"{m['year']}{m.string[4]}{(int(m['year']) + 1) % 100:02}" for m in months
    )
    return is_month & (not all(is_season))


def short_years(cells: Sequence[str]) -> set[int]:
    """The years that are written with two digits."""
    matches = filter(None, map(_match, cells))
    return {
        int(match["third"])
        for match in matches
        if len(match["third"]) == 2 and not re.fullmatch(r"\d{4}", match["first"])
    }
