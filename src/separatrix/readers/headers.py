"""Which of a file's first rows names the columns, and where the data starts."""

import re
from collections.abc import Sequence

from separatrix.readers.dates import are_dates
from separatrix.readers.missing import MISSING
from separatrix.readers.numbers import CURRENCY
from separatrix.readers.schema import Options, find_column

TYPED = re.compile(
    rf"[-+−–(]?(?:{CURRENCY} ?)?[-−(]?"
    rf"[.,]?\d[\d.,:/\s'’TZ+-]*(?:[eE][-+]?\d+)?\)?\s?(?:%|{CURRENCY})?[-)]?"
)
QUALTRICS = '{"ImportId":'  # Its third row, under the names and the questions.
SURVEYMONKEY = {"Response", "Open-Ended Response"}  # Its second row.


def looks_typed(cell: str) -> bool:
    """Whether it looks like a number or a date."""
    if TYPED.fullmatch(cell.strip()):
        return True
    return bool(re.search(r"\d\d", cell) and are_dates([cell])[0])


def header_place(rows: list[list[str]], options: Options) -> tuple[int | None, int]:
    """Which of the first rows names the columns, and which is the first row of data."""
    body = rows[min(len(rows) - 1, max(len(rows) // 4, 1)) :]
    typed = [
        j
        for j, cells in enumerate(zip(*body, strict=True))
        if 2 * sum(map(looks_typed, cells)) > sum(c.casefold() not in MISSING for c in cells)
    ]

    def words(row: list[str]) -> int:
        return sum(not looks_typed(row[j]) and row[j].casefold() not in MISSING for j in typed)

    def is_heading(row: list[str]) -> bool:
        is_title = (
            sum(map(bool, row)) <= min(2, len(row) // 3)
            and not looks_typed(row[0])
            and row[0] != ""
        )
        return (words(row) > 0 and not any(looks_typed(row[j]) for j in typed)) or is_title

    if options.header is False:
        return None, 0
    if len(rows) > 2 and any(cell.startswith(QUALTRICS) for cell in rows[2]):
        return 0, 3
    if len(rows) > 2 and SURVEYMONKEY.intersection(rows[1]) - {
        cell for row in rows[2:] for cell in row
    }:
        return 0, 2
    leading = next(
        (i for i, row in enumerate(rows[:20]) if not is_heading(row)), min(len(rows), 20)
    )
    if leading and (typed or leading < len(rows)):
        place = max(range(leading), key=lambda i: len({*rows[i]} - {""}))
        if 2 * sum(map(bool, rows[place])) > len(rows[0]):
            return place, leading
    start = leading if leading < len(rows) else 0
    first, rest = rows[start], rows[start + 1 :]
    texts = [j for j in range(len(first)) if j not in typed and first[j]]
    is_new = all(first[j] != row[j] for j in texts for row in rest)
    repeats = any(len({row[j] for row in rest}) < len(rest) / 2 for j in texts)
    numbers = [first[j] for j in typed if first[j]]
    are_names = all(n.isdigit() for n in numbers) and len(set(numbers)) == len(numbers)
    is_count = len(numbers) > 2 and numbers == [str(j) for j in range(len(numbers))]
    is_named = options.label and not options.label.isdigit() and find_column(options.label, first)
    if (
        options.header
        or is_named
        or words(first) > len(typed) / 2
        or is_count
        or (is_new and are_names and (repeats or not typed))
    ):
        return start, start + 1
    return None, start


def column_names(cells: Sequence[str]) -> list[str]:
    names: dict[str, None] = {}
    for j, cell in enumerate(cells):
        name = " ".join(cell.split()) or f"column{j + 1}"
        names[f"{name}_{j + 1}" if name in names else name] = None
    return list(names)
