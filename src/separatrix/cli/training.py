"""The commands that learn from a file: fit, separate and compare."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from separatrix.certificate import Array
from separatrix.cli import terminal
from separatrix.cli.inputs import Parts, for_test_file, parts_for, training_rows
from separatrix.data.blocks import add
from separatrix.data.checks import as_weights
from separatrix.data.dataset import dataset
from separatrix.data.threads import own_threads
from separatrix.fit import comparison, finish
from separatrix.fit.selection import fit_best, held_out
from separatrix.fit.separability import Separability, decide
from separatrix.fit.spec import Spec
from separatrix.formats import native
from separatrix.formats.atomic import replacing
from separatrix.models.metrics import Tally, tally
from separatrix.models.model import Model
from separatrix.readers.labels import as_known_labels
from separatrix.readers.schema import Data, Options
from separatrix.report import records, sections
from separatrix.report.coefficients import reference_class, summarize
from separatrix.report.document import Section
from separatrix.solvers.monitor import Monitor

MAX_STEPS = 300  # Of Newton's method.


@dataclass(frozen=True)
class Outputs:
    saved: Path | None
    report: Path | None
    as_json: bool

    def __post_init__(self) -> None:
        if self.report:  # A missing extra should show before the fit.
            import separatrix.report.page  # noqa: F401

    def deliver(
        self,
        subject: Model | Separability | None,
        summary: Sequence[Section],
        record: Callable[[], dict[str, Any]],
        page: Callable[[], str],
        notes: list[str],
    ) -> None:
        """Files come first, so that a closed pipe loses none; a full disk still prints."""
        try:
            if self.saved and subject is not None:
                with terminal.writing():
                    native.write(subject, self.saved)
            if self.report:
                text = page()
                with terminal.writing(), replacing(self.report) as file:
                    file.write(text.encode())
        finally:
            terminal.answer(record(), notes) if self.as_json else terminal.show(summary)


def _test_tally(model: Model, parts: Parts, notes: list[str]) -> Tally:
    def of(part: Data) -> Tally:
        assert part.y is not None
        labels, unseen = as_known_labels(part.y, model.classes)
        found = (f"In the test data: {note}" for note in part.notes + unseen)
        notes.extend(note for note in found if note not in notes)
        return tally(*model.matched(part.X), labels, as_weights(part.sample_weight, len(labels)))

    total = add(map(of, parts()))
    if not total.weight:
        raise ValueError("The test data has no rows with a label and a positive weight.")
    return total


def fit(
    path: str,
    options: Options,
    spec: Spec,
    outputs: Outputs,
    *,
    grid: Array | None,
    standardize: bool,
    test: str | None,
    reference: str | None,
    max_time: float | None,
    scheduler: str | None,
) -> None:
    with own_threads():
        # Without a penalty, the units of the columns change nothing.
        standardize &= not options.reference_levels
        is_linear = vars(spec).get("kernel", "linear") == "linear"
        rows = training_rows(path, options, standardize, is_linear, scheduler)
        data, notes = rows.data, list(rows.notes)
        reference_class(data.classes, reference)
        blank = Model(
            data.classes, data.n_features, "softmax", None, np.zeros(0), schema=rows.schema
        )
        # Read before the fit, so that a fault in this file wastes no time.
        test_parts = test and parts_for(blank, test, for_test_file(options), labelled=True)
        with terminal.progress(Monitor.tol) as listener:
            steps = np.inf if spec.estimator == "SVC" else MAX_STEPS
            monitor = Monitor(Monitor.tol, steps, max_time, listener)
            model = (
                finish.fit(spec, data, monitor)
                if grid is None
                else fit_best(spec, grid, data, monitor)
            )
        tallies = {"training": held_out(model, data.classes, data.blocks)}
        model = replace(model, schema=rows.schema)
        if test_parts:
            tallies["test"] = _test_tally(model, test_parts, notes)
    if message := finish.shortfall(model.certificate):
        terminal.warn(message, "Warning")
    inference = summarize(model, reference) if options.reference_levels else None
    facts = sections.FitFacts(model, rows.n_rows, tallies, inference, notes)

    def page() -> str:
        from separatrix.report.page import fit_page

        return fit_page(Path(path).name, facts, *rows.sample(), rows.whole)

    summary = sections.fit(facts) + sections.multipliers(model, rows.whole)
    outputs.deliver(model, summary, lambda: records.fit(facts, rows.whole), page, notes)


def separate(path: str, options: Options, max_time: float | None, outputs: Outputs) -> None:
    with own_threads():
        rows = training_rows(path, options)
        started = time.perf_counter()
        result = decide(rows.data, max_time=max_time)
        result.max_time = max_time and max_time - (time.perf_counter() - started)
        result.schema = rows.schema
        assert rows.whole is not None
        whole, summary = rows.whole, sections.separation(result, rows.whole)

    def page() -> str:
        from separatrix.report.page import separation_page

        return separation_page(Path(path).name, summary, result, *rows.sample())

    outputs.deliver(result, summary, lambda: records.separation(result, whole), page, rows.notes)


def compare(path: str, options: Options, standardize: bool, outputs: Outputs) -> None:
    with own_threads(), terminal.progress(Monitor.tol) as listener:
        rows = training_rows(path, options, standardize)
        assert rows.whole is not None
        whole = rows.whole
        found = comparison.compare(rows.data, Monitor(listener=listener))
        # Scaling rounds the numbers, and the verdict is about the stored ones.
        raw = dataset(whole.X, whole.y, whole.sample_weight) if standardize else rows.data
        verdict = comparison.verdict(raw)
    notes = rows.notes + found.notes
    summary = sections.comparison(found, verdict, rows.n_rows, notes)

    def page() -> str:
        from separatrix.report.page import comparison_page

        models = {entry.name: replace(entry.model, schema=rows.schema) for entry in found.entries}
        return comparison_page(Path(path).name, summary, models, *rows.sample())

    outputs.deliver(
        None, summary, lambda: records.comparison(found, verdict, rows.n_rows), page, notes
    )
