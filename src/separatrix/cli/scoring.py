"""From a file to batches of predictions, with the columns to keep and the reasons."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
import polars as pl

from separatrix.certificate import Array, Matrix
from separatrix.cli import terminal
from separatrix.cli.predictions import Batch
from separatrix.data.checks import reject_bad_values
from separatrix.data.threads import slices
from separatrix.models.model import Model
from separatrix.models.schema import Schema
from separatrix.readers import streams
from separatrix.readers.encoding import features, filled
from separatrix.readers.files import layout_of, svmlight_like
from separatrix.readers.rows import Located, Reader
from separatrix.readers.schema import Options
from separatrix.readers.table import Table, explained
from separatrix.report import columns
from separatrix.workflow.ranges import Far, far_cells, far_note

CELLS_AT_ONCE = 1 << 22


def _linear_scores(model: Model, schema: Schema, parts: Sequence[Array], n: int) -> Array:
    """Without encoding the levels, which would cost more than reading the file does."""
    assert model.coef is not None
    scores = np.tile(model.intercept[:, None], n)
    for column, own, part in zip(schema.columns, schema.owned(), parts, strict=True):
        values, W = filled(column, part), model.coef[:, own]
        if column.kind == "category":  # An unseen level is -1, and so takes the last zero.
            scores += np.pad(W, [(0, 0), (int(column.has_reference), 1)]).take(
                values.astype(int), axis=1
            )
        else:
            scores += W * values
    if not np.isfinite(scores).all():
        reject_bad_values(features(schema, parts, n).X)
    return scores.T


@dataclass(frozen=True)
class Scorer:
    model: Model
    proba: bool
    keep: Sequence[str]
    n_reasons: int

    def _batch(self, scores: Array, extra: Sequence[pl.Series] = ()) -> Batch:
        model = self.model
        if model.rule.is_relative:
            extra = [*extra, pl.Series("log_odds_ratio", scores[:, 0] * (2 * model.positive - 1))]
        if not self.proba:
            return Batch(model.decide(scores), list(extra))
        table = model.probabilities(scores)
        numbers = model.decide(scores) if model.platt is None else table.argmax(axis=1)
        return Batch(
            numbers,
            [
                *extra,
                *(
                    pl.Series(f"p_{c}", p)
                    for c, p in zip(model.classes.tolist(), table.T, strict=True)
                ),
            ],
        )

    def _with_reasons(self, batch: Batch, X: Matrix, shown: Sequence[pl.Series] | None) -> Batch:
        """`shown` says what each column holds in each row; without it, X does."""
        if not self.n_reasons:
            return batch
        found = columns.reasons(self.model, X, batch.numbers, self.n_reasons)
        places, moves = map(np.vstack, zip(*found, strict=True))
        rows, names, texts = np.arange(len(places)), columns.column_names(self.model), []
        every = None if shown is None else pl.concat(shown)
        for rank in range(self.n_reasons):
            if rank >= places.shape[1]:
                texts.append(pl.Series(f"reason_{rank + 1}", [None] * len(rows), pl.String))
                continue
            place = places[:, rank]
            if every is None:
                values = np.ravel(X[rows, place]).tolist()
                held = pl.Series(
                    [
                        f"{names[j]} = {value:.6g}"
                        for j, value in zip(place.tolist(), values, strict=True)
                    ]
                )
            else:
                held = every.gather(place * len(rows) + rows)
            sizes = pl.Series([f" ({move:+.3g})" for move in moves[:, rank].tolist()])
            texts.append((held + sizes).alias(f"reason_{rank + 1}"))
        n_kept = len(batch.columns) - self.proba * len(self.model.classes)
        return Batch(batch.numbers, [*batch.columns[:n_kept], *texts, *batch.columns[n_kept:]])

    def _shown(
        self,
        reader: Reader,
        schema: Schema,
        found: Located,
        far: dict[int, Far],
        rows: slice,
    ) -> list[pl.Series]:
        shown = []
        for place, (column, name, part) in enumerate(
            zip(schema.columns, found.names, found.parts, strict=True)
        ):
            cells, remark = reader.column(name).spell(rows), np.zeros(len(part), int)
            text = (
                pl.Series(values=cells.spellings, dtype=pl.String)
                .str.strip_chars()
                .gather(cells.places)
            )
            is_odd, oddity = (part == -1) & (column.kind == "category"), ", an unseen level"
            if place in far:
                is_odd, oddity = far[place].is_far, f", far outside {far[place].limits}"
            remark[is_odd], remark[np.isnan(part)] = 1, 2
            remarks = pl.Series(["", oddity, " missing"])
            shown.append(
                f"{column.name} = "
                + (text + remarks.gather(remark[rows])).str.strip_chars().alias("")
            )
        return shown

    def _of_table(self, reader: Reader, schema: Schema) -> Iterator[Batch]:
        model, table, found = self.model, reader.table, reader.locate(schema, labelled=False)
        assert table.stored is not None
        names = dict.fromkeys(table.named(name, "--keep") for name in self.keep)
        kept = [table.stored(name).alias(name) for name in names]
        far, is_direct = far_cells(model, found.parts), model.is_linear and not schema.formula
        for place, own in far.items():
            name = found.names[place]
            example = reader.cell(name, own.is_far.argmax())
            reader.note(far_note(model, name, own.limits, int(own.is_far.sum()), example))
        size = (
            len(model.intercept)
            if is_direct and not self.n_reasons
            else max(min(model.n_features, 2000), len(model.intercept))
        )
        for rows in slices(len(table.lines), CELLS_AT_ONCE // size):
            parts, n = [part[rows] for part in found.parts], rows.stop - rows.start
            X = None
            if self.n_reasons or not is_direct:
                X = reader.features(schema, parts, np.arange(rows.start, rows.stop)).X
            scores = _linear_scores(model, schema, parts, n) if is_direct else model.scores(X)
            batch = self._batch(scores, [column[rows] for column in kept])
            yield self._with_reasons(
                batch, X, self._shown(reader, schema, found, far, rows) if self.n_reasons else None
            )

    def _of_svmlight(self, X: Matrix) -> Iterator[Batch]:
        if self.keep:
            raise ValueError("--keep names a column, and an svmlight file has no named columns.")
        model, X = self.model.matched(X)
        for rows in slices(X.shape[0], CELLS_AT_ONCE // len(model.intercept)):
            yield self._with_reasons(
                self._batch(model.scores(X[rows])), X[rows][:, : self.model.n_features], None
            )

    def batches(self, path: str, options: Options) -> Iterator[Batch]:
        """Each kind of note is told once, for the first part of the file that has it."""
        model, told = self.model, set()
        layout = cache(lambda: layout_of(model.schema, model.n_features, model.column_names))
        is_table = model.schema is not None and model.schema.is_table
        for source in streams.tables(
            path,
            layout() if is_table or model.n_features < 10_000 else Schema(),
            options,
            self.keep,
        ):
            if isinstance(source, Table):
                reader = Reader(source, options)
                notes, batches = reader.notes, self._of_table(reader, layout())
            else:
                data = svmlight_like(source, model.schema, model.n_features, options)
                notes, batches = data.notes, self._of_svmlight(data.X)
            with explained(getattr(source, "hint", "")):
                yield from batches
            kinds = {
                re.sub(r"[\d,]+( cells?| rows?)?|, such as.*|: .*", "", note): note
                for note in notes
            }
            for kind, note in kinds.items():
                if kind not in told:
                    terminal.warn(note)
                elif "more" not in told:
                    terminal.warn(
                        "Those counts are for the first part of the file. Later parts have more."
                    )
                    told.add("more")
            told |= kinds.keys()
