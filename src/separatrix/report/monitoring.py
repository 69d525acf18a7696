"""What `evaluate` says beyond the scores: drift, and each segment's scores."""

import numpy as np

from separatrix.models.model import Model
from separatrix.report.document import Grid, Section, short
from separatrix.report.scores import MEASURES, count, figure, outcome
from separatrix.workflow.drift import LARGE
from separatrix.workflow.evaluation import Evaluation

MOST_COLUMNS, MOST_SEGMENTS = 10, 40
SEGMENT_MEASURES = ("auc", "ks", "log_loss", "accuracy")


def drift(found: Evaluation) -> list[Section]:
    if not found.drift:
        return []
    rows = [
        [each.column, f"{each.value:.3f}", "large" * each.is_large]
        for each in found.drift[:MOST_COLUMNS]
    ]
    text = (
        "The population stability index sets each column against its training rows. "
        f"Under 0.1 is little change; over {LARGE} is much, unless the rows are few."
    )
    text += f" These are the top {len(rows)} of {len(found.drift):,}." * (
        len(rows) < len(found.drift)
    )
    return [Section("Drift", [Grid(["column", "index", ""], rows, text_from=2), text])]


def segments(model: Model, found: Evaluation, by: str | None) -> list[Section]:
    if by is None:
        return []
    largest = sorted(found.segments, key=lambda name: -found.segments[name].n_rows)[:MOST_SEGMENTS]
    keys = [key for key in SEGMENT_MEASURES if np.isfinite(getattr(found.tally, key))]
    is_weighted = found.tally.is_weighted
    headings = [short(by), "rows", *["weight"] * is_weighted, *(MEASURES[key] for key in keys)]
    rows = []
    is_binary, c = len(model.classes) == 2, model.positive
    for name, own in found.segments.items():
        if name in largest:
            tally = own.tally
            shares = [tally.confusion[c].sum(), tally.confusion[:, c].sum()] * is_binary
            measures = [figure(getattr(tally, key)) for key in keys]
            rates = [f"{share / tally.weight:.1%}" for share in shares]
            sizes = [count(tally.sizes.sum()), *[count(tally.weight)] * is_weighted]
            rows.append([short(name), *sizes, *measures, *rates])
    grid = Grid(headings + [outcome(model, c), "flagged"] * is_binary, rows)
    rest = [f"These are the {len(rows)} largest; --json gives all."]
    notes = ["The scores and shares count each row by its weight."] * is_weighted
    return [Section(f"Scores by {by}", [grid, *notes, *rest * (len(rows) < len(found.segments))])]
