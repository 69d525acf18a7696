"""Learning a schema from a table, and reading a table through a schema."""

import shlex
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np
import polars as pl

from separatrix.certificate import Array
from separatrix.errors import MAX_LEVELS
from separatrix.models.schema import Column, Schema
from separatrix.readers import cells
from separatrix.readers.encoding import encoded
from separatrix.readers.labels import level_key
from separatrix.readers.schema import Data, Options, counted, find_column, folded, listed
from separatrix.readers.svmlight import whole_if_possible
from separatrix.readers.table import Table

IDENTIFIER_NAMES = {"id", "row.names", "rownames", "index", "unnamed: 0"}
SAMPLE = 2_000


class Reader:
    """Reads one table's columns, and keeps a note of each thing that it assumes."""

    def __init__(self, table: Table, options: Options) -> None:
        self.table, self.options, self.notes = table, options, list(table.notes)

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def named(self, name: str, option: str) -> str:
        names = self.table.names
        found = find_column(name, names)
        if found is None and name.isdigit() and 1 <= int(name) <= len(names):
            found = names[int(name) - 1]
        if found is None:
            raise ValueError(f"{option} names {name!r}, but the columns are {listed(names, 30)}.")
        return found

    @cached_property
    def _samples(self) -> list[pl.Series]:
        columns = (self.table.column(name).head(SAMPLE) for name in self.table.names)
        return [cells.tidy(column) for column in columns if column.dtype == pl.String]

    @cached_property
    def _file_mark(self) -> str | None:
        has_commas = any(text.str.contains(r"\d,\d").any() for text in self._samples)
        marks = {cells.evident_mark(text) for text in self._samples if has_commas} - {None}
        return marks.pop() if len(marks) == 1 else None

    def numbers(self, name: str, style: str | None = None) -> tuple[Array, Array, str | None]:
        """The values, the rows that hold stray text instead, and the decimal mark."""
        raw, none = self.table.column(name), np.zeros(0, dtype=int)
        values = cells.plain_numbers(raw)
        if values is not None and (
            raw.dtype != pl.String or "," not in (self.options.decimal, style or self._file_mark)
        ):
            return values, none, None
        text = cells.tidy(raw)
        mark = self.options.decimal or cells.evident_mark(text) or self._file_mark
        mark = mark or (style if text.str.contains(",", literal=True).any() else None)
        values = cells.numbers(text, mark, name, self.table.place)
        return (
            values,
            np.flatnonzero(np.isnan(values) & ~cells.is_among(text, cells.NO_NUMBER)),
            mark,
        )

    def dates(self, name: str, style: str | None = None) -> tuple[Array, Array, str | None]:
        raw = self.table.column(name)
        if raw.dtype in (pl.Date, pl.Datetime):
            return cells.typed_dates(raw), np.zeros(0, dtype=int), None
        text = cells.tidy(raw)
        values, order = cells.dates(text, self.options.dates or style, name, self.table.place)
        return (
            values,
            np.flatnonzero(np.isnan(values) & ~cells.is_among(text, cells.NO_NUMBER)),
            order,
        )

    def cell(self, name: str, row: int | np.integer) -> str:
        return f"{str(self.table.column(name)[int(row)]).strip()!r} on {self.table.place(int(row))}"

    def values(self, name: str, column: Column) -> Array:
        """A numeric or date column, with NaN for a cell that is missing or unreadable."""
        values, stray, _ = (self.dates if column.kind == "date" else self.numbers)(
            name, column.style
        )
        if np.isinf(values).any():
            raise ValueError(
                f"Column {name!r} has an infinite value: "
                f"{self.cell(name, np.isinf(values).argmax())}."
            )
        if len(stray) > max(len(values) - len(stray), 2):
            raise ValueError(
                f"Column {name!r} should hold {column.kind}s, but has {self.cell(name, stray[0])}."
            )
        if len(stray):
            self.note(
                f"Column {name!r} is mostly "
                f"{'numeric' if column.kind == 'number' else 'dates'}, but has "
                f"stray text in {counted(len(stray), 'cell')}, such as "
                f"{self.cell(name, stray[0])}; read as missing."
            )
        return values

    def _merged(self, text: pl.Series, what: str) -> pl.Series:
        spelling = cells.spellings(text)
        if changed := [
            f"{cell!r} as {level!r}" for cell, level in spelling.items() if cell != level
        ]:
            self.note(
                f"Some {what} differ only in case, padding or spelling. Read {listed(changed, 4)}."
            )
        levels = set(spelling.values())
        if len({folded(level) for level in levels}) < len(levels):
            self.note(
                f"Some {what} differ only in case. They are short codes, so they were kept apart."
            )
        return text.replace(spelling) if changed else text

    def labels(self, name: str) -> tuple[Array, Array]:
        """The labels, and which rows have one."""
        raw = self.table.column(name)
        values, stray, _ = self.numbers(name)
        if not len(stray) and raw.dtype != pl.Boolean:
            present = np.isfinite(values)
            return whole_if_possible(np.where(present, values, 0)), present
        text = cells.tidy(raw)
        present = (text != "").to_numpy(writable=True)
        if (
            raw.dtype == pl.String
            and raw.filter(present).n_unique() > text.filter(present).n_unique()
        ):
            self.note("Some labels differ only in padding, which was ignored.")
        for word in text.filter(present & cells.is_among(text, cells.MISSING)).unique().sort():
            uses = sum((sample == word).any() for sample in self._samples)
            if uses > (text.head(SAMPLE) == word).any():
                present &= (text != word).to_numpy()
            else:
                self.note(
                    f"The label {word!r} is read as a class. Empty those cells if it means missing."
                )
        if 0 < len(stray) < present.sum() / 2:
            self.note(f"The labels are mostly numbers, but include {self.cell(name, stray[0])}.")
        text = self._merged(text, "labels")
        if raw.dtype == pl.Boolean or set(text.filter(present).unique()) <= {"True", "False"}:
            return (text.str.to_lowercase() == "true").to_numpy(), present
        return text.to_numpy().astype(str), present

    def weights(self, name: str, present: Array) -> Array:
        values = self.numbers(name)[0]
        bad = np.flatnonzero(~(np.isfinite(values) & (values >= 0)) & present)
        if len(bad):
            raise ValueError(
                "A weight must be a number and not negative, but "
                f"{name!r} has {self.cell(name, bad[0])}."
            )
        return values

    def _note_identifier(self, name: str, is_identifier: bool) -> None:
        if is_identifier:
            self.note(
                f"Column {name!r} looks like an identifier. If it is, "
                f"pass --drop {shlex.quote(name)}."
            )

    def _category(self, name: str, weights: Array) -> Column:
        text = cells.tidy(self.table.column(name))
        counts = (weights > 0) & ~cells.is_among(text, cells.MISSING)
        text = text.filter(counts)
        if text.n_unique() > MAX_LEVELS:
            raise ValueError(
                f"Column {name!r} has {text.n_unique():,} distinct values, past the limit of "
                f"{MAX_LEVELS:,} levels. If it is an identifier or free "
                f"text, pass --drop {shlex.quote(name)}."
            )
        totals = pl.DataFrame(
            {"level": self._merged(text, f"values in {name!r}"), "weight": weights[counts]}
        )
        totals = (
            totals.group_by("level")
            .sum()
            .sort(pl.col("level").cast(pl.Float64, strict=False), "level")
        )
        self._note_identifier(name, len(totals) > max(len(text) / 2, 15))
        levels = tuple(totals["level"])
        fill = levels[int(totals["weight"].to_numpy().argmax())] if levels else ""
        return Column(name, "category", fill, levels, self.options.reference_levels)

    def _column(self, name: str, weights: Array) -> Column | None:
        raw = self.table.column(name)
        if raw.dtype.is_nested():
            raise ValueError(
                f"Column {name!r} holds lists or records; give each number its own column."
            )
        column = Column(name, "date")
        if raw.dtype not in (pl.Date, pl.Datetime):
            values, stray, mark = self.numbers(name)
            column = Column(name, "number", style=mark)
            if len(stray) >= max((~np.isnan(values)).sum(), 1):
                if not cells.mostly_dates(cells.tidy(raw).gather(stray)):
                    return self._category(name, weights)
                column = Column(name, "date", style=self.dates(name)[2])
        values = self.values(name, column)
        known = ~np.isnan(values) & (weights > 0)
        if not known.any():
            self.note(f"Column {name!r} has no values, and was left out.")
            return None
        values = values[known]
        is_counter = len(values) > 15 and bool((np.diff(values) == 1).all())
        is_named = folded(name) in IDENTIFIER_NAMES or folded(name).endswith((" id", "_id"))
        self._note_identifier(
            name,
            column.kind == "number"
            and (is_counter or (is_named and len(np.unique(values)) == len(values))),
        )
        if column.kind == "date":
            self.note(f"Column {name!r} holds dates, read as days since 1970.")
        return replace(
            column, fill=float(values[0] + np.average(values - values[0], weights=weights[known]))
        )

    def learn(self) -> Schema:
        options, names = self.options, self.table.names
        weight = options.weight and self.named(options.weight, "--weight")
        dropped = {self.named(name, "--drop") for name in options.drop}
        categorical = {self.named(name, "--categorical") for name in options.categorical}
        usable = [name for name in names if name not in dropped and name != weight]
        if len(usable) < 2:
            raise ValueError(
                "A label and a feature need two columns, but there is "
                f"only {listed(usable) or 'none'}."
            )
        label = self.named(options.label, "--label") if options.label else usable[-1]
        if not options.label:
            self.note(f"The label is the last column, {label!r}; --label chooses another.")
        present = self.labels(label)[1]
        if not present.any():
            raise ValueError(f"The label column {label!r} is empty; --label chooses another.")
        weights = np.where(present, self.weights(weight, present) if weight else 1.0, 0.0)
        columns = [
            self._category(name, weights) if name in categorical else self._column(name, weights)
            for name in usable
            if name != label
        ]
        kept = tuple(column for column in columns if column is not None)
        return Schema(
            kept, label, weight or None, tuple(names), self.table.has_header, options.missing
        )

    def _locate(self, schema: Schema, labelled: bool) -> dict[str, str]:
        """This table's name for each column of the schema."""
        names = self.table.names
        wanted = [column.name for column in schema.columns]
        found = {
            name: match
            for name in schema.header
            if (match := name if name in self._name_set else find_column(name, names))
        }
        if not (self.table.has_header and (schema.has_header or set(wanted) <= set(found))):
            unlabelled = [name for name in schema.header if name != schema.label]
            order = next(
                (o for o in (schema.header, unlabelled, wanted) if len(o) == len(names)), None
            )
            if order is None:
                raise ValueError(
                    f"The file has {counted(len(names), 'column')}, but the model "
                    f"expects {len(unlabelled)} and perhaps the label."
                )
            found = dict(zip(order, names, strict=True))
        if labelled and schema.label is not None:
            wanted.append(schema.label)
            spare = [name for name in names if name not in found.values()]
            if self.options.label:
                found[schema.label] = self.named(self.options.label, "--label")
            elif schema.label == "" and spare:  # A model fitted in Python knows no label's name.
                found[""] = spare[-1]
        if absent := [repr(name or "label") for name in wanted if name not in found]:
            raise ValueError(
                f"The file lacks {'a column' if len(absent) == 1 else 'columns'} "
                f"that the model needs: {listed(absent)}."
            )
        return found

    @cached_property
    def _name_set(self) -> set[str]:
        return set(self.table.names)

    def _level_numbers(self, name: str, column: Column) -> Array:
        """Each row's level; -1 if it is unseen, and NaN if it is missing."""
        text = cells.tidy(self.table.column(name))
        known = {level_key(level): float(i) for i, level in enumerate(column.levels)}
        distinct = text.unique().sort().to_list()
        numbers = [
            np.nan if c.lower() in cells.MISSING else known.get(level_key(c), -1.0)
            for c in distinct
        ]
        return text.replace_strict(distinct, numbers, return_dtype=pl.Float64).to_numpy()

    def _parts(self, schema: Schema, names: list[str]) -> Iterator[Array]:
        for name, column in zip(names, schema.columns, strict=True):
            yield (self._level_numbers if column.kind == "category" else self.values)(name, column)

    def _handle_missing(
        self, parts: Iterable[Array], names: list[str], kept: Array, policy: str
    ) -> Array:
        counts, incomplete = {}, np.zeros_like(kept)
        for name, part in zip(names, parts, strict=True):
            gap = np.isnan(part) & kept
            if gap.any() and policy == "error":
                place = self.table.place(int(gap.argmax()))
                raise ValueError(f"Column {name!r} has a missing value (NaN) on {place}.")
            if gap.any():
                counts[name], incomplete = int(gap.sum()), incomplete | gap
        if counts and policy == "drop":
            self.note(f"Dropped {counted(int(incomplete.sum()), 'row')} with missing cells.")
            return kept & ~incomplete
        if counts:
            where = listed([f"{name} ({count:,})" for name, count in counts.items()])
            total = counted(sum(counts.values()), "missing cell")
            self.note(f"Imputed {total} by the mean or the commonest level: {where}.")
        return kept

    def _labelled(self, name: str) -> tuple[Array, Array]:
        y, kept = self.labels(name)
        if not kept.all():
            rows, first = counted(int((~kept).sum()), "row"), self.table.place(int(kept.argmin()))
            self.note(f"Skipped {rows} with no label, the first on {first}.")
        return y, kept

    def count_rows(self, schema: Schema) -> int:
        """How many rows `read` would keep, with its notes, holding one column at a time."""
        names, kept = (
            [column.name for column in schema.columns],
            self._labelled(str(schema.label))[1],
        )
        return int(
            self._handle_missing(self._parts(schema, names), names, kept, schema.missing).sum()
        )

    def read(self, schema: Schema, labelled: bool, dense: bool = False) -> Data:
        """Without `labelled`, every row is kept, so that each gets a prediction."""
        found, kept = self._locate(schema, labelled), np.ones(len(self.table.lines), dtype=bool)
        y = weights = None
        if labelled and schema.label is not None:
            y, kept = self._labelled(found[schema.label])
            weights = self.weights(found[schema.weight], kept) if schema.weight in found else None
        names = [found[column.name] for column in schema.columns]
        parts = list(self._parts(schema, names))
        policy = "impute" if schema.missing == "drop" and not labelled else schema.missing
        kept = self._handle_missing(parts, names, kept, policy)
        for name, column, part in zip(names, schema.columns, parts, strict=True):
            if column.kind == "category" and (unseen := np.flatnonzero((part == -1) & kept)).size:
                self.note(
                    f"Column {name!r} has unseen levels in {counted(len(unseen), 'row')}, such as "
                    f"{self.cell(name, unseen[0])}; they add nothing to the score."
                )
        X = encoded(
            schema.columns,
            parts if kept.all() else [part[kept] for part in parts],
            int(kept.sum()),
            dense,
        )
        y, weights = (None if values is None else values[kept] for values in (y, weights))
        lines, notes = self.table.lines[kept], list(self.notes)
        return Data(X, y, schema, weights, lines, np.flatnonzero(kept), self.table.unit, notes)
