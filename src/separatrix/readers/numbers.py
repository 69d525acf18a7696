"""Numbers as people write them. Nothing ambiguous is guessed.

A cell's shape is its text with every digit alike. A column has few shapes however long it is, so
the grammar runs once a shape.
"""

import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np

from separatrix.certificate import Array
from separatrix.readers.cells import Text

CODES = "USD|EUR|GBP|JPY|CNY|RMB|CHF|CAD|AUD|NZD|INR|BRL|MXN|SEK|NOK|DKK|PLN|CZK|HUF|ZAR|KRW|RUB"
SYMBOLS = "$¢£¤¥֏؋৳฿₠-⃀"
CURRENCY = rf"(?:[A-Z]{{0,3}}[{SYMBOLS}]|{CODES}|Rs\.?|Rp|[kK]r\.?|Fr\.|zł|Kč|Ft|元|円)"
BELOW = r"<=?|≤|(?i:under|below|less than|(?:or|and) (?:less|fewer|under|below|younger))"
ABOVE = r">=?|≥|\+|(?i:over|above|more than|(?:or|and) (?:more|over|above|older))"
NUMBER = re.compile(
    rf"""\s*+(?:(?P<below>{BELOW})|(?!\+)(?P<above>{ABOVE}))?\s*+
    (?P<opening>[-+(])?\s*+(?P<before>{CURRENCY})?\s*+(?P<inner>[-(])?\s*+
    (?P<digits>[.,]?[01](?:[01.,'’ ]*[01])?(?:[.,](?!-))?(?:[eE][-+]?[01]+)?)
    (?P<dash>[.,]-+)?\s*+(?P<closing>[-)])?\s*+(?P<after>%|{CURRENCY})?\s*+(?P<last>[-)])?\s*+
    (?:(?P<or_less>{BELOW})|(?P<or_more>{ABOVE}))?\s*+""".replace("\n    ", "")
)
ZERO = re.compile(rf"{CURRENCY} *-|- *{CURRENCY}")  # As accountants write it.
# Groups of three digits; or of two before the last three, as in India.
GROUPED = r"1{{1,3}}(?:(?:[{0} '’][01]{{3}})+|(?:[{0}][01]{{2}})+[{0}][01]{{3}})(?:[{1}][01]*)?"
UNGROUPED = re.compile(r"[01]*([.,]?)[01]*(?:[eE][-+]?[01]+)?")
DOT_GROUPED = r"^[-+]?[1-9]\d{0,2}\.\d{3}$"  # Such a cell reads either way.
TRUTHS = {"true": 1.0, "false": 0.0}
INFINITIES = {s + w: float(s + w) for s in ("", "+", "-") for w in ("inf", "infinity")}
GROUP_MARKS = " '’"
MINUSES, SPACES = "−–", "\xa0\u202f"  # Those beyond ASCII.
LONGEST = 400  # Characters.

_SHAPE = str.maketrans("0123456789", "1" * 10)
_LEADING_ZERO = re.compile(r"0(?<![0-9.,'’]0)(?<![0-9] 0)")
_DECIMAL = str.maketrans(",", ".")
_UNGROUP = {
    ".": str.maketrans("", "", "," + GROUP_MARKS),
    ",": str.maketrans(",", ".", "." + GROUP_MARKS),
}


@dataclass(frozen=True)
class Form:
    """How the cells of one shape are read."""

    digits: slice = field(default_factory=lambda: slice(0))
    sign: float = 1.0
    # For each decimal mark under which it is a number, what turns its digits into Python's.
    readings: dict[str, dict[int, int | None]] = field(default_factory=dict)
    has_dot: bool = False
    bound: int = 0  # -1 for "at most", and 1 for "at least".
    unit: str = ""
    signs: tuple[str, ...] = ()  # All that Python would not take in a number, bar commas.
    constant: float | None = None  # For a word.
    is_truth: bool = False

    @property
    def is_number(self) -> bool:
        return bool(self.readings) or self.constant is not None

    @property
    def is_ambiguous(self) -> bool:
        """As 1,234 and 1.234 are."""
        return len(self.readings) == 2 and self.readings["."] != self.readings[","]

    @property
    def evident_mark(self) -> str | None:
        if len(self.readings) == 1:
            return next(iter(self.readings))
        return "." if self.readings and self.has_dot and not self.is_ambiguous else None


def _readings(digits: str) -> dict[str, dict[int, int | None]]:
    found: dict[str, dict[int, int | None]] = {}
    ungrouped = UNGROUPED.fullmatch(digits)
    for mark, group in (".,", ",."):
        if re.fullmatch(GROUPED.format(group, mark), digits):
            has_marks = "." in digits or "," in digits
            found[mark] = dict(_UNGROUP[mark if has_marks else "."])
        elif ungrouped and ungrouped[1] in ("", ".", mark):  # A dot that cannot group is decimal.
            found[mark] = dict(_DECIMAL)
    return found


@lru_cache(10_000)
def _form(shape: str) -> Form:
    word = shape.strip()
    if word.lower() in TRUTHS:
        return Form(constant=TRUTHS[word.lower()], is_truth=True)
    if word.lower() in INFINITIES or ZERO.fullmatch(word):
        return Form(constant=INFINITIES.get(word.lower(), 0.0))
    match = NUMBER.fullmatch(shape) if len(shape) <= LONGEST else None
    if match is None:
        return Form()
    sign = "".join(filter(None, match.group("opening", "inner", "closing", "last")))
    bounds = match.group("below", "or_less", "above", "or_more")
    if sign not in ("", "+", "-", "()") or sum(map(bool, bounds)) > 1:
        return Form()
    signs = [*match.group("before", "after", "dash"), *bounds]
    signs += [mark for mark in f"({GROUP_MARKS}" if mark in word]
    signs += ["-"] * ("-" in match.group("closing", "last"))
    return Form(
        digits=slice(*match.span("digits")),
        sign=-1.0 if sign in ("-", "()") else 1.0,
        readings=_readings(match["digits"]),
        has_dot="." in match["digits"],
        bound=any(bounds[2:]) - any(bounds[:2]),
        unit=match["before"] or match["after"] or "",
        signs=tuple(filter(None, signs)),
    )


def plainly(cell: str) -> str:
    """In one Unicode form, and with one kind of minus sign."""
    return unicodedata.normalize("NFKC", cell).replace(MINUSES[0], "-").replace(MINUSES[1], "-")


class Numerals:
    """Some distinct cells, read as numbers."""

    def __init__(self, cells: Sequence[str]) -> None:
        self.cells = [cell if cell.isascii() else plainly(cell) for cell in cells]
        joined = "\0".join(self.cells)
        if joined.count("\0") >= max(len(cells), 1) or "\1" in joined:  # These are ours, below.
            joined = "\0".join(re.sub("[\0\1]", "?", cell) for cell in self.cells)
        # A leading zero stays, since 0,123 cannot be grouped.
        shapes = _LEADING_ZERO.sub("\1", joined).translate(_SHAPE).replace("\1", "0")
        found = Text.of(shapes.split("\0")[: len(cells)])
        self.forms, self._places = [*map(_form, found.spellings)], found.places

    def each(self, fact: Callable[[Form], object]) -> Array:
        """That fact about each cell's form."""
        return np.array([fact(form) for form in self.forms] or [False])[self._places]

    def values(self, mark: str) -> Array:
        """NaN for a cell that is no number under this decimal mark."""
        values = np.full(len(self.cells), np.nan)
        order = np.argsort(self._places, kind="stable")
        ends = np.cumsum(np.bincount(self._places, minlength=len(self.forms)))
        for form, members in zip(self.forms, np.split(order, ends[:-1]), strict=False):
            if form.constant is not None:
                values[members] = form.constant
            elif (table := form.readings.get(mark)) is not None:
                digits = "\0".join([self.cells[j][form.digits] for j in members.tolist()])
                values[members] = form.sign * np.array(digits.translate(table).split("\0"), float)
        return values

    def evidence(self, counts: Array) -> dict[str, float]:
        """For each decimal mark, how many rows can be read only with it."""
        marks = self.each(lambda form: form.evident_mark or "")
        return {mark: counts[marks == mark].sum() for mark in ".,"}
