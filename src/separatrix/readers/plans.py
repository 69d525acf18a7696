"""Learning one column's plan from the training rows, and pointing out what may be misread."""

import re
import shlex
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np

from separatrix.certificate import Array
from separatrix.errors import MAX_LEVELS
from separatrix.models.schema import Column
from separatrix.readers import dates, missing
from separatrix.readers.cells import Text, spelled_number
from separatrix.readers.columns import NO_ROWS, ColumnReader, Reading, most_stray
from separatrix.readers.encoding import with_fill
from separatrix.readers.levels import BLANK, commonest_spellings, in_order, level_key, tidy
from separatrix.readers.missing import WORDS, Codes
from separatrix.readers.numbers import MINUSES, SPACES, TRUTHS, Numerals
from separatrix.readers.schema import counted, folded, listed

AMOUNT = re.compile(r"\D{0,4} [-+]?\d[\d.,]*|[-+<>~]?\d[\d.,]* ?\D{1,9}|[<>~]?\d+[.,]\d+")
MOST_SPELLINGS = 1_000  # Of stray cells. A model file should not fill up with the user's text.


@dataclass(frozen=True)
class Learned:
    column: Column | None  # None if it has no values.
    stray: Array | None = None  # For numbers and dates: the rows that hold other text.


def merged(reader: ColumnReader, counts: Counter[str], what: str) -> dict[str, str]:
    """The level for each tidy spelling."""
    levels = commonest_spellings(counts)
    if changed := [f"{cell!r} as {level!r}" for cell, level in levels.items() if cell != level]:
        reader.note(
            f"Some {what} differ only in case, padding or spelling. Read {listed(changed, 4)}."
        )
    if len({folded(level) for level in levels.values()}) < len({*levels.values()}):
        reader.note(
            f"Some {what} differ only in case. They are short codes, so they were kept apart."
        )
    return levels


def are_amounts(levels: Sequence[str]) -> bool:
    """Such as 12 kg."""
    sample = levels[:: max(len(levels) // 200, 1)]
    return len(levels) > 15 and 2 * sum(bool(AMOUNT.fullmatch(c)) for c in sample) > len(sample)


def _note_words(reader: ColumnReader, name: str, cells: list[str], is_level: Array) -> None:
    """NA is also a region, so whichever way it was read, say how to get the other."""
    for cell, is_text in zip(cells, is_level, strict=True):
        if cell.casefold() not in WORDS or reader.is_kept(cell) or cell in Codes(reader.na):
            continue
        if is_text:
            reader.note(
                f"Column {name!r} has {cell!r} as text, so it is a level. "
                f"If it means missing, pass --na {cell}."
            )
        elif cell == "NA" and not (reader.table.quotes_text or reader.table.is_typed):
            others = [other for other, kept in zip(cells, is_level, strict=True) if kept]
            if all(other.isupper() and len(other) <= 5 for other in others):
                reader.note(
                    f"Column {name!r} has NA among other short codes, and it was read as missing. "
                    "If it is a code too, pass --not-na NA."
                )


def _has_ticks(reader: ColumnReader, cells: list[str], sizes: Array) -> bool:
    """A survey's tick box holds its text or nothing. Imputing would make it constant."""
    n_blank = sum(size for cell, size in zip(cells, sizes, strict=True) if not cell)
    return "" not in reader.na and bool(n_blank > most_stray(sizes.sum()))


def learn_levels(reader: ColumnReader, name: str, weights: Array) -> Column:
    source, text = reader.column(name), reader.text(name)
    cells, sizes = [*map(tidy, text.spellings)], text.counts(weights > 0)
    is_level = ~np.array([*map(reader.is_missing, cells, text.is_quoted)], dtype=bool)
    is_ticked = len({*map(level_key, compress(cells, is_level))}) == 1 and _has_ticks(
        reader, cells, sizes
    )
    if is_ticked:
        reader.note(f"Column {name!r} has one value or none, so a blank is a level of its own.")
        cells = [cell or BLANK for cell in cells]
        is_level |= [cell == BLANK for cell in cells]
    counts: Counter[str] = Counter()
    for place in np.flatnonzero(is_level & (sizes > 0)).tolist():
        counts[cells[place]] += sizes[place]
    if len(counts) > MAX_LEVELS:
        raise ValueError(
            f"Column {name!r} has {len(counts):,} distinct values, past the limit of "
            f"{MAX_LEVELS:,} levels. If it is an identifier or free "
            f"text, pass --drop {shlex.quote(name)}."
        )
    _note_words(reader, name, cells, is_level)
    level_of = merged(reader, counts, f"values in {name!r}")
    levels = in_order({*level_of.values()}, source.order)
    if are_amounts(levels):
        reader.note(
            f"Column {name!r} was read as {len(levels):,} levels of text, such as {levels[0]!r}. "
            "If these are amounts, remove the units or signs around the numbers."
        )
    numbers = {level_key(level): float(number) for number, level in enumerate(levels)}
    spellings: dict[str, float | None] = {}
    for typed, cell, is_text in zip(text.spellings, cells, is_level, strict=True):
        if not is_text and typed and cell not in level_of:
            spellings[typed] = None
        elif cell in level_of and typed != level_of[cell]:
            spellings[typed] = numbers[level_key(cell)]
    for code, label in source.value_labels.items():  # A later file may hold the codes.
        if level_key(tidy(label)) in numbers and code != tidy(label):
            spellings[code] = numbers[level_key(tidy(label))]
    column = Column(
        name,
        "category",
        fill=levels[0] if levels else "",
        levels=levels,
        has_reference=reader.options.reference_levels,
        spellings=tuple(spellings.items()),
        codes=source.codes,
        is_ordered=bool(source.order),
    )
    places = [
        numbers.get(level_key(cell), np.nan) if cell in level_of else np.nan for cell in cells
    ]
    return with_fill(column, np.where(is_level, places, np.nan)[text.places], weights)


def _question_dots(reader: ColumnReader, name: str, values: Array) -> None:
    """Cells such as 1.666 are thousands in much of the world, if no cell shows otherwise."""
    sample = reader.column(name).sample
    if Numerals(sample.spellings).evidence(sample.counts())["."]:
        return
    if "." not in "".join(sample.spellings) and not (np.floor(values) < values).any():
        return
    text = reader.text(name)
    numerals = Numerals(text.spellings)
    is_dotted = numerals.each(lambda form: form.has_dot)
    if not is_dotted.any() or numerals.evidence(text.counts())["."]:
        return
    has_hundreds = (~is_dotted[text.places] & (abs(values) >= 100) & (abs(values) < 1000)).any()
    is_point = reader.file_mark == "."
    doubt = (
        f"In column {name!r}, the dot in {reader.cell(name, is_dotted[text.places].argmax())} "
        "may mark decimals or thousands."
    )
    if has_hundreds and not is_point:
        raise ValueError(f"{doubt} Pass --decimal . or --decimal , to say which.")
    if has_hundreds or (reader.table.separator in (";", "\t") and not is_point):
        reader.note(f"{doubt} It was read as decimals; --decimal , reads it as thousands.")


def _question_century(reader: ColumnReader, name: str, text: Text) -> None:
    years = np.array(sorted(dates.short_years(text.spellings)))
    if not len(years):
        return
    full = np.sort(years + np.where(years < dates.FIRST_OF_1900S, 2000, 1900))
    reading = f"Column {name!r} has two-digit years, which read as {full[0]} to {full[-1]}."
    if np.diff(full, append=full[0] + 100).argmax() < len(full) - 1:  # Another century is closer.
        raise ValueError(f"{reading} The century of some is unclear: write the years in full.")
    reader.note(f"{reading} Write them in full if that is the wrong century.")


def learn_codes(
    reader: ColumnReader, name: str, values: Array, has_short_codes: bool = True
) -> tuple[str, ...]:
    """The values that clearly stand for missing answers, among these finite ones."""
    found = missing.suspects(values, has_short_codes)
    kind = np.float32 if reader.column(name).is_single else float

    def described(codes: list[float]) -> tuple[list[str], str]:
        kept = [code for code in codes if not reader.is_kept(spelled_number(kind(code)))]
        names = [spelled_number(kind(code)) for code in kept]
        count = np.isin(values, kept).sum() if kept else 0
        return names, (
            f"Column {name!r} has {' and '.join(names)} in {counted(int(count), 'cell')}, "
            "far from its other values"
        )

    (clear, fact), (doubtful, doubt) = described(found.clear), described(found.doubtful)
    if clear:
        reader.note(
            f"{fact}. Read as missing, as with {' '.join(f'--na={code}' for code in clear)}; "
            f"--not-na={clear[0]} keeps it as a number."
        )
    if doubtful:
        flags = " ".join(f"--na={code}" for code in doubtful)
        reader.note(f"{doubt}. If that means missing, pass {flags}.")
    return tuple(clear)


def _is_text(found: Reading) -> bool:
    """Whether a column that was tried as numbers is better read in another way."""
    if found.text is None or found.numerals is None:
        return False
    counts, numerals = found.text.counts(), found.numerals
    n_read, n_stray = int((~np.isnan(found.values)).sum()), len(found.stray)
    if numerals.each(lambda form: form.is_truth).any():
        return bool(n_stray) or not np.isin(found.values[~np.isnan(found.values)], (0, 1)).all()
    if any("-" in form.signs for form in numerals.forms):  # Grades such as 2- are no debits.
        digits = abs(found.values[~np.isnan(found.values)])
        if np.isin(digits, range(1, 10)).all():
            return True
    bounds = numerals.each(lambda form: form.bound)
    if not (n_bounds := counts[bounds != 0].sum()):
        return n_stray >= max(n_read, 1)
    ends = numerals.values(found.style or ".")
    # Bounds alone are brackets, and so are "<5" and ">5", which would become one number.
    if n_bounds >= n_read or np.isin(ends[bounds < 0], ends[bounds > 0]).any():
        return True
    return n_stray > most_stray(len(found.values)) and n_stray + 2 * n_bounds >= n_read


def _mostly_dates(text: Text, rows: Array) -> bool:
    places = text.places[rows[:: max(len(rows) // 50, 1)]]
    return 2 * dates.are_dates([tidy(text.spellings[j]) for j in places]).sum() > len(places)


def _holds_months(text: Text, rows: Array) -> bool:
    """Whether these rows are months, but for so few that they can be read as missing."""
    sample = text.places[rows[:: max(len(rows) // 50, 1)]]
    if 2 * dates.are_months([tidy(text.spellings[j]) for j in sample]).sum() <= len(sample):
        return False
    cells = [*map(tidy, text.spellings)]
    is_read = dates.are_months(cells) | dates.are_dates(cells)
    return bool((~is_read[text.places[rows]]).sum() <= most_stray(len(text.places)))


def _stray_spellings(reader: ColumnReader, name: str, stray: Array) -> dict[str, float | None]:
    """An export takes a cell without digits for missing, and must be told of the others."""
    cells = reader.column(name).spell(stray).spellings if len(stray) else []
    return dict.fromkeys([cell for cell in cells if re.search(r"\d", cell)][:MOST_SPELLINGS])


def _with_style(reader: ColumnReader, column: Column, found: Reading) -> Column:
    """The plan of a column of numbers, with the way that they were written."""
    name, spellings = column.name, _stray_spellings(reader, column.name, found.stray)
    is_truth, signs = reader.column(name).kind == "truth", set()
    if found.text is not None and (numerals := found.numerals) is not None:
        forms = [form for form in numerals.forms if form.is_number]
        signs = {sign for form in forms for sign in form.signs}
        joined = "".join(found.text.spellings) if forms else ""
        signs |= {sign for sign in MINUSES + SPACES if sign in joined}
        is_truth = any(form.is_truth for form in forms)
        spaced = str.maketrans(SPACES + MINUSES, "  --")
        is_word = numerals.each(lambda form: form.constant is not None)
        odd = [
            (typed, plain)
            for typed, plain, word in zip(
                found.text.spellings, numerals.cells, is_word, strict=False
            )
            if word or (typed is not plain and typed.translate(spaced) != plain)
        ][:MOST_SPELLINGS]
        values = Numerals([plain for _, plain in odd]).values(found.style or ".").tolist()
        spellings |= {typed: v for (typed, _), v in zip(odd, values, strict=True) if np.isfinite(v)}
        units = sorted({form.unit or "no sign" for form in forms if form.readings})
        if len(units) > 1 + ("no sign" in units and "%" not in units):
            reader.note(f"Column {name!r} mixes {listed(units)}. Nothing was converted.")
        if (is_bound := numerals.each(lambda form: form.bound != 0)[found.text.places]).any():
            reader.note(
                f"Column {name!r} has bounds in {counted(int(is_bound.sum()), 'cell')}, such as "
                f"{reader.cell(name, is_bound.argmax())}. Each was read as its number."
            )
    spellings |= TRUTHS if is_truth else {}
    spellings |= {label: float(code) for code, label in reader.column(name).value_labels.items()}
    return replace(
        column, style=found.style, spellings=tuple(spellings.items()), signs=tuple(sorted(signs))
    )


def learn_column(
    reader: ColumnReader, name: str, weights: Array, is_discrete: bool = False
) -> Learned:
    """As numbers, dates or levels, whichever its cells are."""
    kind = reader.column(name).kind
    if kind == "levels" or (kind == "text" and reader.column(name).value_labels):
        return Learned(learn_levels(reader, name, weights))
    column = Column(name, "date" if kind == "date" else "number", is_discrete=is_discrete)
    found = (reader.dates if kind == "date" else reader.numbers)(name, column)
    if column.kind == "number" and _is_text(found):
        text, rows = reader.text(name), found.stray
        has_months = bool(len(rows)) and not is_discrete and _holds_months(text, rows)
        if not (has_months or (len(rows) and _mostly_dates(text, rows))):
            return Learned(learn_levels(reader, name, weights))
        column = replace(column, kind="date", reads_months=has_months)
        found = reader.dates(name, column)
        _question_century(reader, name, reader.text(name))
    elif kind == "text" and found.style != "," and not reader.options.decimal:
        _question_dots(reader, name, found.values)
    values = reader.checked(name, column, found, is_training=True)
    is_known = ~np.isnan(values) & (weights > 0)
    known = values if is_known.all() else values[is_known]
    if not len(known):
        return Learned(None, NO_ROWS)
    is_box = kind != "truth" and (known == 1).all() and not len(found.stray)
    if is_box and _has_ticks(
        reader, [*map(tidy, reader.text(name).spellings)], reader.text(name).counts()
    ):
        return Learned(learn_levels(reader, name, weights))
    if column.kind == "date":
        what = "months" if column.reads_months else "dates"
        reader.note(f"Column {name!r} holds {what}, read as days since 1970.", "dates")
        strays = _stray_spellings(reader, name, found.stray)
        column = replace(column, style=found.style, spellings=tuple(strays.items()))
    else:
        column = _with_style(reader, column, found).with_codes(learn_codes(reader, name, known))
        column = column.with_codes(reader.column(name).codes)
        values = reader.numbers(name, column).values if column.codes else values
    return Learned(with_fill(column, values, weights), found.stray)
