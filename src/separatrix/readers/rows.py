"""Reading a whole table through a schema."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from separatrix.certificate import Array
from separatrix.forking import cached_property
from separatrix.models.schema import Column, Schema
from separatrix.readers import marks
from separatrix.readers.columns import ColumnReader
from separatrix.readers.encoding import Features, features, filled
from separatrix.readers.identifiers import memberships
from separatrix.readers.labels import read_labels
from separatrix.readers.sampling import sampling_units
from separatrix.readers.schema import Data, counted, find_column, listed


@dataclass(frozen=True)
class Located:
    """A table's columns as a schema has them: numbers or level numbers, and NaN if missing."""

    names: list[str]  # In this table.
    parts: list[Array]
    y: Array | None
    kept: Array
    found: dict[str, str]  # This table's name for each that the schema knows.


def _tallied(counts: Mapping[str, int]) -> str:
    return listed([f"{name} ({count:,})" for name, count in counts.items()])


class Reader(ColumnReader):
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
            names = [
                name for name in names if name not in self.table.index or name in schema.header
            ]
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
        if labelled and schema.formula and schema.formula.left:
            wanted += [column.name for column in schema.outcomes]
        elif labelled and schema.label is not None:
            wanted.append(schema.label)
            spare = [name for name in names if name not in (*found.values(), *self.table.index)]
            if self.options.label:
                found[schema.label] = self.table.named(self.options.label, "--label")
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

    def _parts(self, columns: Sequence[Column], names: Sequence[str]) -> Iterator[Array]:
        return map(self.values, names, columns)

    def _note_blanks(self, counts: Mapping[str, int], unlearned: Collection[str]) -> None:
        if known := {name: count for name, count in counts.items() if name not in unlearned}:
            self.note(
                f"Missing cells have their own effect, as learned in training: {_tallied(known)}.",
                "blanks kept",
            )
        if new := {name: count for name, count in counts.items() if name in unlearned}:
            self.note(
                "Columns that had no missing cells in training have some here, which add nothing "
                f"to the score: {_tallied(new)}."
            )

    def _handle_missing(
        self,
        parts: Iterable[Array],
        names: list[str],
        kept: Array,
        policy: str,
        unlearned: Collection[str] = (),
    ) -> Array:
        """The rows that are left. `unlearned` names the columns that had no blanks in training."""
        counts, incomplete = {}, np.zeros_like(kept)
        for name, part in zip(names, parts, strict=True):
            gap = np.isnan(part) & kept
            if gap.any() and policy == "error":
                place = self.table.place(int(gap.argmax()))
                raise ValueError(f"Column {name!r} has a missing value (NaN) on {place}.")
            if gap.any():
                counts[name], incomplete = int(gap.sum()), incomplete | gap
        if counts and policy == "drop":
            self.note(
                f"Dropped {counted(int(incomplete.sum()), 'row')} with missing cells.",
                "rows left out",
            )
            return kept & ~incomplete
        if policy == "keep":
            self._note_blanks(counts, unlearned)
        elif counts:
            total = counted(sum(counts.values()), "missing cell")
            self.note(
                f"Imputed {total} by the mean or the commonest level: {_tallied(counts)}.",
                "imputed",
            )
        return kept

    def _labels(self, schema: Schema, name: str) -> tuple[Array, Array]:
        plan = schema.outcomes[0] if schema.outcomes else Column(name, reads_bounds=False)
        y, kept = read_labels(self, name, plan)
        if not kept.all():
            rows, first = counted(int((~kept).sum()), "row"), self.table.place(int(kept.argmin()))
            self.note(f"Skipped {rows} with no label, the first on {first}.", "rows left out")
        return y, kept

    def _outcomes(self, schema: Schema, found: dict[str, str]) -> tuple[Array, Array]:
        """The labels, or two columns of counts; and which rows have them."""
        if not (schema.formula and schema.formula.left):
            return self._labels(schema, found[str(schema.label)])
        from separatrix.readers.formulas import matrix

        names = [found[column.name] for column in schema.outcomes]
        parts = list(self._parts(schema.outcomes, names))
        kept = self._handle_missing(parts, names, np.ones(len(self.table.lines), bool), "drop")
        return matrix.outcome(schema.formula, schema.outcomes, parts, kept, self.table.place), kept

    def count_rows(self, schema: Schema) -> int:
        """How many rows `read` would keep, with its notes, holding one column at a time."""
        names = [column.name for column in schema.columns]
        parts, kept = self._parts(schema.columns, names), self._labels(schema, str(schema.label))[1]
        return int(self._handle_missing(parts, names, kept, schema.missing).sum())

    def locate(self, schema: Schema, labelled: bool) -> Located:
        """Without `labelled`, every row is kept, so that each gets a prediction."""
        self.is_learning = False
        self.na = (*schema.na, *self.options.na)
        self.not_na = (*schema.not_na, *self.options.not_na)
        if self.table.skipped and not labelled:
            where = f"{self.table.unit} {listed(self.table.skipped, 30)}"
            self.note(
                f"No prediction is written for {where}: no data is there, so later ones move up."
            )
        found, y = self._locate(schema, labelled), None
        kept = np.ones(len(self.table.lines), dtype=bool)
        if labelled and schema.label is not None:
            y, kept = self._outcomes(schema, found)
        names = [found[column.name] for column in schema.columns]
        parts = list(self._parts(schema.columns, names))
        policy = "impute" if schema.missing == "drop" and not labelled else schema.missing
        unlearned = {n for n, c in zip(names, schema.columns, strict=True) if c.lacked_blanks}
        kept = self._handle_missing(parts, names, kept, policy, unlearned)
        for name, column, part in zip(names, schema.columns, parts, strict=True):
            is_plain = column.kind == "category" and not schema.formula
            if is_plain and (unseen := np.flatnonzero((part == -1) & kept)).size:
                self.note(
                    f"Column {name!r} has unseen levels in {counted(len(unseen), 'row')}, such as "
                    f"{self.cell(name, unseen[0])}; they add nothing to the score."
                )
        return Located(names, parts, y, kept, found)

    def features(
        self,
        schema: Schema,
        parts: Sequence[Array],
        rows: Array,
        dense: bool = False,
        copies: Array | None = None,
    ) -> Features:
        """Of these rows. In training, a formula's terms must have values in all that count."""
        found = features(schema, parts, len(rows), dense, self.options.most_features, copies)

        def counting(odd: Mapping[str, Array]) -> list[tuple[str, Array]]:
            pairs = ((k, v if copies is None else v & (copies > 0)) for k, v in odd.items())
            return [pair for pair in pairs if pair[1].any()]

        for factor, is_odd in counting(found.undefined):
            place, count = self.table.place(rows[is_odd.argmax()]), int(is_odd.sum())
            if schema.formula and not schema.formula.features:
                raise ValueError(
                    f"The term {factor} is not a finite number on {place}, nor a level."
                )
            self.note(
                f"The term {factor} has an unseen level or no finite value in "
                f"{counted(count, 'row')}, such as {place}; it takes its training average there."
            )
        for factor, is_odd in (
            counting(found.outside) if schema.formula and schema.formula.features else ()
        ):
            self.note(
                f"The term {factor} is outside its training range in "
                f"{counted(int(is_odd.sum()), 'row')}, such as "
                f"{self.table.place(rows[is_odd.argmax()])}. The model can only extrapolate there."
            )
        return found

    def _memberships(
        self, name: str | None, option: str, kept: Array
    ) -> tuple[Array | None, Array]:
        """A number for each distinct value of a column, and which rows are left."""
        if name is None:
            return None, kept
        numbers = memberships(self, name := self.table.named(name, option))
        return numbers, self._handle_missing([numbers], [name], kept, "drop")

    def _with_weights(self, name: str, kept: Array) -> Array:
        """The rows whose weight is not missing. A stray text stays, to be refused."""
        found = self.numbers(name, Column(name, reads_bounds=False))
        values = found.values.copy()
        values[found.stray] = 0
        return self._handle_missing([values], [name], kept, "drop")

    def _copies(self, weights: Array | None, y: Array | None, rows: Array) -> Array | None:
        """How many times each of these rows counts, or None if once. As in R, a sampled row or a
        row of `cbind` counts is one, unless it weighs nothing.
        """
        copies = np.ones(len(rows)) if weights is None else weights[rows]
        if self.options.sampling_weight or (copies % 1).any():
            copies = np.sign(copies)
        if y is not None and y.ndim == 2:
            copies = copies * y[rows].any(axis=1)
        return copies if copies.any() and (copies != 1).any() else None

    def read(
        self, schema: Schema, labelled: bool, dense: bool = False, groups: Array | None = None
    ) -> Data:
        """`groups` applies unless an option names a column of them."""
        found, options = self.locate(schema, labelled), self.options
        named, kept = self._memberships(options.group, "--group", found.kept)
        clusters, kept = self._memberships(options.cluster, "--cluster", kept)
        strata, kept = self._memberships(options.strata, "--strata", kept)
        matched = found.found.get(schema.matched) if labelled and schema.matched else None
        sets, kept = self._memberships(matched, "--matched", kept)
        has_weights = labelled and schema.weight in found.found
        if has_weights and schema.missing == "drop":
            kept = self._with_weights(found.found[str(schema.weight)], kept)
        if options.positions is not None:
            kept = kept & np.isin(np.arange(len(kept)), options.positions)
        stratum_sizes = None
        if options.has_errors:
            clusters, stratum_sizes = sampling_units(self, strata, clusters, kept)
        groups = next((each for each in (named, groups, clusters) if each is not None), None)
        weights = None
        if has_weights:
            weights = self.weights(found.found[str(schema.weight)], kept) / schema.weight_unit
        rows = np.flatnonzero(kept)
        if schema.formula and not len(rows):
            raise ValueError("No row is complete in the formula's columns.")
        parts = found.parts if kept.all() else [part[rows] for part in found.parts]
        encoded = self.features(schema, parts, rows, dense, self._copies(weights, found.y, rows))
        schema, X = encoded.schema, encoded.X
        y, weights, groups, clusters, sets, strata = (
            v if v is None else v[rows] for v in (found.y, weights, groups, clusters, sets, strata)
        )
        values = (
            [*map(filled, schema.columns, parts)] if options.has_errors or schema.formula else []
        )
        is_imputed = schema.missing != "keep" and any(np.isnan(part).any() for part in parts)
        parts = parts if is_imputed else []
        times, segments = (
            None if name is None else read(self, self.table.named(name, option))[rows]
            for name, option, read in (
                (options.time, "--time", marks.times),
                (options.by, "--by", marks.segments),
            )
        )
        copies = None
        if y is not None and y.ndim == 2:  # Each row of counts becomes a success and a failure.
            copies = None if weights is None else np.repeat(weights, 2)
            weights = (y * (1 if weights is None else weights[:, None])).ravel()
            y, twice = np.tile([1, 0], len(rows)), np.arange(2 * len(rows)) // 2
            X, rows, parts = X[twice], rows[twice], [part[twice] for part in parts]
            groups, clusters, sets, strata, times, segments = (
                v if v is None else v[twice]
                for v in (groups, clusters, sets, strata, times, segments)
            )
            values = [column[twice] for column in values]
        facts = self.table.lines[rows], rows, self.table.unit, list(self.notes)
        design: Any = sets, strata, stratum_sizes, values, times, segments
        return Data(X, y, schema, weights, *facts, groups, clusters, parts, copies, *design)
