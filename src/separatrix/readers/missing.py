"""What means a missing cell: words, marks, and codes such as -999."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from string import ascii_lowercase

import numpy as np

from separatrix.certificate import Array

WORDS = frozenset({"na", "n/a", "nan", "null"})  # In quotation marks, these are text.
# As spreadsheets, pandas, SPSS, Stata and SAS write it.
MARKS = frozenset({"", "?", "#n/a", "#null!", "<na>", ".", "._"}) | {
    f".{letter}" for letter in ascii_lowercase
}
MISSING = WORDS | MARKS
# Among numbers these are missing too. In a text column they could be levels.
NO_NUMBER = MISSING | {"none", "nat", "#div/0!", "-", "--", "–", "—"}

LONG_CODE = re.compile(r"-?(9+[5-9]|6{2,}|7{2,}|8{2,})(\.9+)?|-[789]")
FAR = 3  # How many times the range of the other values lies between them and a clear code.
LEAST_ROWS = 5  # Fewer rows show nothing about a column.
LEAST_MEASURED = 8  # Distinct values. Fewer may be a list of prices, such as 9, 19 and 99.


def plain_number(cell: str) -> float | None:
    try:
        return float(re.sub(r",(\d{0,2})$", r".\1", cell.replace("−", "-")))
    except ValueError:
        return None


class Codes:
    """Cells that are declared missing, whatever their case or way of writing the number."""

    def __init__(self, codes: Iterable[str]) -> None:
        self.words = {code.strip().casefold() for code in codes}
        self.numbers = sorted({n for n in map(plain_number, self.words) if n is not None})

    def __contains__(self, cell: str) -> bool:
        return cell.casefold() in self.words or bool(
            self.numbers and plain_number(cell) in self.numbers
        )


@dataclass(frozen=True)
class Suspects:
    """Values that look like a survey's codes for a missing answer."""

    clear: list[float]
    doubtful: list[float]


def _is_long_code(value: float) -> bool:
    return bool(LONG_CODE.fullmatch(f"{value:.7g}" if value % 1 else f"{value:.0f}"))


def _is_scale(distinct: Array) -> bool:
    return len(distinct) > 1 and distinct[0] % 1 == 0 and bool((np.diff(distinct) == 1).all())


def _short_codes(distinct: Array, counts: Array) -> list[float]:
    """A 9, perhaps with 7 and 8, above a scale that ends at 5 or lower. No count skips so."""
    is_code = distinct >= 7
    scale, sizes = distinct[~is_code], counts[~is_code]
    if not (_is_scale(scale) and scale[0] in (0, 1) and scale[-1] <= 5):
        return []
    is_clear = min(counts[is_code].sum(), sizes[-1]) >= LEAST_ROWS
    is_minor = counts[is_code].sum() < sizes.sum() / 3
    return distinct[is_code].tolist() if is_clear and is_minor and not (distinct % 1).any() else []


def suspects(values: Array, has_short_codes: bool = True) -> Suspects:
    """Among finite values. A code has a code's digits, and stands apart from all other values."""
    top, found = values.max(), Suspects([], [])
    if not (_is_long_code(values.min()) or _is_long_code(top) or top == 9):
        return found
    distinct, counts = np.unique(values, return_counts=True)
    low, high = 0, len(distinct)
    while low < high and distinct[low] < 0 and _is_long_code(distinct[low]):
        low += 1
    while low < high and distinct[high - 1] > 0 and _is_long_code(distinct[high - 1]):
        high -= 1
    rest, n_rest = distinct[low:high], counts[low:high].sum()
    if len(rest) < 2 or n_rest <= LEAST_ROWS:
        return found
    is_regular = (_is_scale(rest) or len(rest) >= LEAST_MEASURED) and 2 * n_rest > len(values)
    for place in (*range(low), *range(high, len(distinct))):
        code, is_repeated = float(distinct[place]), counts[place] > 2
        distance = max(rest[0] - code, code - rest[-1]) / (rest[-1] - rest[0])
        is_impossible = code < 0 <= rest[0] and (code <= -66 or is_repeated)
        is_usual = is_repeated or abs(code) >= 98 or top in (98, 99)
        if is_regular and is_usual and (distance >= FAR or is_impossible):
            found.clear.append(code)
        elif distance > 1:
            found.doubtful.append(code)
    if has_short_codes and rest[-1] == 9:
        found.clear.extend(_short_codes(rest, counts[low:high]))
    return found
