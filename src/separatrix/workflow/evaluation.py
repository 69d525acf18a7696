"""A model on a labelled file: its scores, those of each segment, and its columns' drift."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from separatrix.data.blocks import add
from separatrix.data.checks import as_weights
from separatrix.data.copies import Repeats, row_keys
from separatrix.models.metrics import Tally, tally
from separatrix.models.model import Model
from separatrix.models.results import Profile
from separatrix.readers.direct import column_cells
from separatrix.readers.levels import as_known_labels, in_order
from separatrix.readers.schema import Data
from separatrix.workflow.drift import Drift, counts_in, drift_notes, drifts
from separatrix.workflow.ranges import far_cells, far_note, shown

MOST_SEGMENTS = 1_000


@dataclass(frozen=True)
class Segment:
    n_rows: int
    tally: Tally

    def __add__(self, other: "Segment") -> "Segment":
        return Segment(self.n_rows + other.n_rows, self.tally + other.tally)


@dataclass(frozen=True)
class Evaluation:
    tally: Tally
    n_rows: int
    notes: list[str]
    drift: list[Drift] | None  # None if the model keeps no profile of its training rows.
    segments: dict[str, Segment]


class _FarCells:
    """Counted over all the parts of a file."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.counts: Counter[int] = Counter()
        self.firsts: dict[int, tuple[str, str, str]] = {}  # The name, the range and an example.

    def add(self, part: Data) -> None:
        if not part.schema.is_table or part.schema.formula:
            return
        cells = column_cells(part)
        for place, found in far_cells(self.model, cells).items():
            column, row = part.schema.columns[place], found.is_far.argmax()
            example = f"{shown(column, cells[place][row])} on {part.unit} {part.lines[row]}"
            self.firsts.setdefault(place, (column.name, found.limits, example))
            self.counts[place] += int(found.is_far.sum())

    def notes(self) -> list[str]:
        return [
            far_note(self.model, name, limits, self.counts[place], example)
            for place, (name, limits, example) in self.firsts.items()
        ]


def evaluated(model: Model, parts: Iterable[Data]) -> Evaluation:
    profile, tallies, counts, n_rows = model.result(Profile), [], [], 0
    notes: list[str] = []
    segments: dict[str, Segment] = {}
    far, repeats = _FarCells(model), Repeats()
    for part in parts:
        assert part.y is not None
        far.add(part)
        labels, unseen = as_known_labels(part.y, model.classes)
        weights, (matched, X) = as_weights(part.sample_weight, len(labels)), model.matched(part.X)
        notes, n_rows = list(dict.fromkeys(notes + part.notes + unseen)), n_rows + part.count_rows()
        if weights.max(initial=0) > 1:
            used = weights > 0
            repeats += Repeats.of(row_keys(X)[used], labels[used], weights[used])
        tallies.append(tally(matched, X, labels, weights))
        if profile is not None and part.schema.is_table:
            counts.append(counts_in(profile, part))
        names = set() if part.segments is None else set(part.segments[weights > 0])
        if len(names | segments.keys()) > MOST_SEGMENTS:
            raise ValueError(f"--by names a column with more than {MOST_SEGMENTS:,} values.")
        for name in names:
            rows = np.flatnonzero(part.segments == name)
            own = Segment(
                part.count_rows(rows), tally(matched, X[rows], labels[rows], weights[rows])
            )
            segments[name] = segments[name] + own if name in segments else own
    if not (total := add(tallies)).weight:
        raise ValueError("The test data has no rows with a label and a positive weight.")
    formula = model.schema and model.schema.formula
    if repeats.is_table_of_counts or (formula and formula.counts and not repeats.n_fractions):
        total = total.as_counts()
        segments = {k: replace(own, tally=own.tally.as_counts()) for k, own in segments.items()}
    drift = drifts(model, add(counts), n_rows) if counts else None
    ordered = {name: segments[name] for name in in_order(set(segments), ())}
    return Evaluation(total, n_rows, drift_notes(drift or ()) + notes + far.notes(), drift, ordered)
