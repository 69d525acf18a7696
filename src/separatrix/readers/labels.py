"""The label column: its plan, and each row's class."""

import re
from collections import Counter
from dataclasses import replace

import numpy as np

from separatrix.certificate import Array
from separatrix.models.schema import Column
from separatrix.readers.columns import ColumnReader
from separatrix.readers.levels import in_order, level_key, matcher, numbered, tidy
from separatrix.readers.missing import MISSING, WORDS, Codes
from separatrix.readers.plans import learn_codes, merged
from separatrix.readers.svmlight import whole_if_possible

LONGEST_FIXED = 64  # Characters. A fixed width would cost each row as much as the longest label.


def learn_label(reader: ColumnReader, name: str) -> Column:
    """Its levels are only those that need remembering: words such as NA, or a declared order."""
    source, column = reader.column(name), Column(name, "category", reads_bounds=False)
    if source.kind == "number" or (source.kind == "text" and not source.rest[1].spellings):
        literal = set()
    else:
        text = reader.text(name)
        cells = zip(map(tidy, text.spellings), text.is_quoted, strict=True)
        literal = {
            c for c, quoted in cells if c.casefold() in MISSING and not reader.is_missing(c, quoted)
        }
    declared = [level for level in map(tidy, source.order) if level.casefold() not in MISSING]
    levels = in_order({*literal, *declared}, source.order)
    find = matcher(numbered(levels))
    codes = [(code, float(find(tidy(label)))) for code, label in source.value_labels.items()]
    column = replace(
        column,
        levels=levels,
        spellings=tuple((code, number) for code, number in codes if number >= 0),
        codes=source.codes,
        is_ordered=bool(source.order),
        is_nominal=source.is_nominal,
    )
    y, present = read_labels(reader, name, column)
    if y.dtype.kind in "if" and present.any() and source.kind != "levels":
        found = learn_codes(reader, name, y[present], has_short_codes=False)
        return replace(column, kind="number").with_codes(found)
    return column


def _as_numbers(reader: ColumnReader, name: str, column: Column) -> tuple[Array, Array] | None:
    """None unless numbers tell the labels apart as their text does."""
    source, found = reader.column(name), reader.numbers(name, column)
    present = np.isfinite(found.values)
    values = np.where(present, found.values, 0)
    is_long = (abs(values) >= 2**53).any()
    if (
        source.kind == "number"
        and is_long
        and all(c.lstrip("-").isdigit() for c in source.text.spellings if c)
    ):
        exact = np.array([int(cell or 0) for cell in source.text.spellings])
        return exact[source.text.places], present
    if source.kind == "number":
        return whole_if_possible(values), present
    if 0 < len(found.stray) < present.sum():
        reader.note(
            f"The labels are mostly numbers, but include {reader.cell(name, found.stray[0])}."
        )
    if len(found.stray) or is_long:
        return None
    text = reader.text(name)
    used = [tidy(text.spellings[j]) for j in np.unique(text.places[present]).tolist()]
    are_codes = any(re.match(r"0\d|[TtFf]", cell) for cell in used)
    if are_codes or len({*map(level_key, used)}) > len(np.unique(values[present])):
        return None
    return whole_if_possible(values), present


def read_labels(reader: ColumnReader, name: str, column: Column) -> tuple[Array, Array]:
    """The labels, and which rows have one."""
    source = reader.column(name)
    if source.kind == "truth":
        return source.numbers == 1, ~np.isnan(source.numbers)
    if source.is_labelled and column.kind == "number":  # Training had only the codes.
        values = reader.numbers(name, column).values
        return whole_if_possible(np.nan_to_num(values)), ~np.isnan(values)
    has_words = any(level.casefold() in MISSING for level in (*column.levels, *reader.not_na))
    may_be_numbers = not (column.spellings or source.is_labelled or source.kind == "date")
    if may_be_numbers and (numeric := _as_numbers(reader, name, column)):
        blanks = source.spell(np.flatnonzero(~numeric[1])).spellings if has_words else ()
        if not any(tidy(cell) in column.levels or reader.is_kept(tidy(cell)) for cell in blanks):
            return numeric
    text, codes = reader.text(name), Codes((*reader.na, *column.codes))
    labelled = {level_key(code): column.levels[int(n or 0)] for code, n in column.spellings}
    if not reader.holds_codes(name, column):
        labelled = {k: v for k, v in labelled.items() if k not in map(level_key, column.levels)}
    cells = [labelled.get(level_key(cell), cell) for cell in map(tidy, text.spellings)]
    counts: Counter[str] = Counter()
    for place, (cell, size) in enumerate(zip(cells, text.counts().tolist(), strict=True)):
        is_bare = reader.table.quotes_text and not text.is_quoted[place]
        is_class = reader.is_kept(cell) or (cell in column.levels and not is_bare)
        if cell in codes or (cell.casefold() in MISSING and not is_class):
            cells[place] = ""
            if cell.casefold() in WORDS and cell not in codes and not is_bare:
                reader.note(
                    f"The label {cell!r} is read as missing. --not-na {cell} makes it a class.",
                    "label missing",
                )
        else:
            counts[cell] += size
    if len({typed for typed, cell in zip(text.spellings, cells, strict=True) if cell}) > len(
        counts
    ):
        reader.note("Some labels differ only in padding, which was ignored.")
    label_of = merged(reader, counts, "labels")
    labels, present = (
        [label_of.get(cell, "") for cell in cells],
        np.array([*map(bool, cells)], bool),
    )
    if {*label_of.values()} <= {"True", "False"}:
        return np.array([label == "True" for label in labels], bool)[text.places], present[
            text.places
        ]
    kind = object if max(map(len, labels)) > LONGEST_FIXED else str
    return np.array(labels, kind)[text.places], present[text.places]


def cut_order(classes: Array, plans: tuple[Column, ...]) -> tuple[str, ...]:
    """The classes from the lowest, if a formula's cut() made them of numbers."""
    names = classes.tolist() if classes.dtype.kind == "U" else []
    ends = [re.fullmatch(r"[(\[](-Inf|[-+.e\d]+),[-+.\w]+[)\]]", name) for name in names]
    if any(plan.kind == "category" for plan in plans) or not (plans and all(ends)):
        return ()
    return tuple(name for _, name in sorted((float(end[1]), end[0]) for end in ends if end))


def declared_ends(classes: Array, plans: tuple[Column, ...]) -> tuple[int, int]:
    """The numbers of the first and the last class, in the source's own order if it has one."""
    order = plans[0].levels if len(plans) == 1 and plans[0].is_ordered else ()
    order = order or cut_order(classes, plans)
    ranks = np.array([*map(matcher(numbered(order)), map(str, classes.tolist()))])
    if (ranks < 0).any():
        return 0, len(classes) - 1
    return int(ranks.argmin()), int(ranks.argmax())
