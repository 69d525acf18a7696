"""The commands that learn from a file: fit, separate and compare."""

import shlex
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np

from separatrix.cli import terminal
from separatrix.cli.inputs import Training, for_test_file, parts_for, training_rows
from separatrix.cli.questions import Answers, Questions
from separatrix.data.dataset import dataset
from separatrix.data.threads import own_threads
from separatrix.errors import SeparationError
from separatrix.families.additive.spec import AdditiveSpec
from separatrix.families.logistic.spec import LogisticSpec
from separatrix.families.logistic.unpenalized import plainly
from separatrix.families.ordered import OrderedSpec
from separatrix.fit import finish
from separatrix.fit.separability import Separability, decide
from separatrix.formats import native
from separatrix.formats.atomic import replacing
from separatrix.models.model import Model
from separatrix.models.results import Inference
from separatrix.models.rules import Softmax
from separatrix.readers.labels import declared_ends
from separatrix.readers.notes import of_kind
from separatrix.readers.ordering import AFFIRMATIVE, case_class
from separatrix.readers.schema import Options
from separatrix.report import records, scores, sections
from separatrix.report.advice import other_models
from separatrix.report.coefficients import Summary, reference_class, summarize
from separatrix.report.document import Section
from separatrix.report.inference import IMPUTED, Findings, doubt_about_weights, request_for
from separatrix.report.paper import paper_table
from separatrix.report.typesetting import FORMATS
from separatrix.selection.cross_validation import held_out
from separatrix.solvers.monitor import Monitor
from separatrix.workflow import comparison
from separatrix.workflow.assessment import (
    Assessment,
    assess,
    assess_each_row,
    counted_as,
    doubt_about_copies,
    doubt_about_rare_classes,
)
from separatrix.workflow.drift import profile_of
from separatrix.workflow.evaluation import evaluated
from separatrix.workflow.importance import describe, leaks
from separatrix.workflow.recipe import Recipe

MAX_STEPS = 300  # Of Newton's method.


def _write(path: Path, text: str) -> None:
    with terminal.writing(), replacing(path) as file:
        file.write(text.encode())


@dataclass(frozen=True)
class Outputs:
    saved: Path | None
    report: Path | None
    as_json: bool
    table: Path | None = None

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
        findings: Findings | None = None,
    ) -> None:
        """Files come first, so that a closed pipe loses none; a full disk still prints."""
        try:
            if self.saved and subject is not None:
                with terminal.writing():
                    native.write(subject, self.saved)
            if self.table and findings is not None:
                _write(self.table, FORMATS[self.table.suffix.lower()](paper_table(findings)))
            if self.report:
                _write(self.report, page())
        finally:
            terminal.answer(record(), notes) if self.as_json else terminal.show(summary)


@dataclass(frozen=True)
class Job:
    """What `fit` is asked for, beyond its recipe."""

    test: str | None
    positive: str | None
    reference: str | None
    cv: Literal["folds", "loo"] | None
    inference: Literal["summary", "profile", "wald"] | None  # The first is the brief Wald table.
    is_robust: bool
    max_time: float | None
    scheduler: str | None
    questions: Questions


def _has_rare_first_class(rows: Training) -> bool:
    """Of two names such as default and paid, the rare one is the event, whatever their order."""
    data, outcomes = rows.data, rows.schema.outcomes
    if data.classes.dtype.kind not in "UO":
        return False
    totals = data.own_totals
    is_declared = (
        any(c.is_ordered for c in outcomes) or str(data.classes[-1]).casefold() in AFFIRMATIVE
    )
    return bool(not is_declared and totals[0] < scores.MINORITY * totals.sum())


def _keeps_the_last(recipe: Recipe, job: Job) -> bool:
    """A probability or an odds ratio must not change its meaning with the classes' shares.

    But a constraint and a scorecard's points must not change theirs with the threshold.
    """
    spec = recipe.spec
    is_directed = isinstance(spec, AdditiveSpec) and bool(spec.monotone or spec.steps)
    return bool(job.inference) or (isinstance(recipe.threshold, float) and not is_directed)


def _doubt_about_threshold(rows: Training, recipe: Recipe, job: Job) -> list[str]:
    is_implied = job.positive is None and isinstance(recipe.threshold, float)
    if not (is_implied and recipe.positive == 1 and _has_rare_first_class(rows)):
        return []
    rare, common = rows.data.classes.tolist()
    return [
        f"--threshold {recipe.threshold:g} is about the last class, {common!r}, which is the "
        f"common one. For the rare one, pass --positive {shlex.quote(str(rare))}."
    ]


def _with_classes(rows: Training, job: Job) -> tuple[Recipe, Job]:
    """With the positive class and the reference settled. Odds are those of the positive class."""
    recipe, classes = rows.recipe, rows.data.classes
    if len(classes) > 2 and (job.positive is not None or recipe.threshold is not None):
        raise ValueError(
            f"--positive and --threshold need two classes, and there are {len(classes):,}."
        )
    is_ordered = isinstance(recipe.spec, OrderedSpec)
    reference, positive = declared_ends(classes, () if is_ordered else rows.schema.outcomes)
    if (
        rows.whole
        and job.reference is None
        and case_class(rows.whole, classes, positive) != positive
    ):
        reference, positive = positive, reference
    if job.positive is None and _has_rare_first_class(rows) and not _keeps_the_last(recipe, job):
        positive = 0
    if job.positive is not None:
        positive = reference_class(classes, job.positive, "positive class")
        reference = 1 - positive
    if job.reference is not None:
        reference = reference_class(classes, job.reference)
        if job.positive is not None and reference == positive:
            raise ValueError("--positive and --reference name the same class.")
    if isinstance(spec := recipe.spec, AdditiveSpec) and spec.monotone and not positive:
        # The flags speak of the positive class, and the spec of the second.
        flipped = {column: -sign for column, sign in spec.monotone.items()}
        recipe = replace(recipe, spec=replace(spec, monotone=flipped))
    job = replace(job, reference=str(classes.tolist()[reference]))
    return replace(recipe, positive=positive if len(classes) == 2 else 1), job


def _assessment(
    model: Model, rows: Training, recipe: Recipe, job: Job, monitor: Monitor, notes: list[str]
) -> Assessment | None:
    if job.cv == "loo":
        return assess_each_row(model, rows.data, monitor)
    try:
        return assess(recipe, rows.whole, rows.data, rows.schema, monitor) if job.cv else None
    except ValueError as refusal:
        notes.append(f"There are no held-out scores. {refusal}")
        return None


def _inference(
    model: Model, rows: Training, job: Job, is_survey: bool
) -> Summary | Findings | None:
    if job.inference == "summary" and model.result(Inference) is None:  # The time ran out.
        return None
    if job.inference == "summary":
        is_imputed = bool(of_kind(rows.notes, "imputed"))
        return summarize(model, job.reference, caution=IMPUTED * is_imputed)
    if job.inference is None or rows.whole is None:
        return None
    reference = reference_class(model.classes, job.reference)
    return Findings.of(
        model,
        rows.data,
        rows.whole,
        request_for(rows.whole, reference, job.inference, job.is_robust, is_survey),
    )


def _refit(path: str, options: Options, recipe: Recipe, job: Job, formula: str) -> Findings:
    """Another formula's fit to the same rows."""
    rows = training_rows(path, replace(options, formula=formula), recipe)
    monitor = Monitor(Monitor.tol, MAX_STEPS, job.max_time)
    model = rows.recipe.fit(rows.data, rows.schema, monitor)
    if message := finish.shortfall(model.certificate):
        terminal.warn(f"{message} That was the fit of {formula}.", "Warning")
    found = _inference(model, rows, job, bool(options.sampling_weight))
    assert isinstance(found, Findings)
    return found


@own_threads()
def fit(path: str, options: Options, recipe: Recipe, job: Job, outputs: Outputs) -> None:
    needs_table = (
        options.formula
        or options.group
        or options.time
        or job.cv == "loo"
        or job.inference in ("profile", "wald")
    )
    can_stream = not (recipe.has_kernel or needs_table)
    rows = training_rows(path, options, recipe, can_stream, job.scheduler)
    data, whole, notes = rows.data, rows.whole, list(rows.notes)
    recipe, job = _with_classes(rows, job)
    notes += _doubt_about_threshold(rows, recipe, job)
    if job.cv == "loo" and whole is not None and whole.groups is not None:
        raise ValueError(
            "--cv loo would score each row beside the others of its identifier. "
            "Pass a number of folds, which keeps them together."
        )
    blank = Model(data.classes, data.n_features, Softmax(), None, np.zeros(0), schema=rows.schema)
    # Read before the fit, so that a fault in this file wastes no time.
    test_parts = job.test and parts_for(blank, job.test, for_test_file(options), labelled=True)
    advice = []
    if whole is not None:
        advice = other_models(whole, data.classes, isinstance(recipe.spec, OrderedSpec))
    with terminal.progress(Monitor.tol) as listener:
        steps = np.inf if recipe.spec.estimator == "SVC" else MAX_STEPS
        monitor = Monitor(Monitor.tol, steps, job.max_time, listener)
        try:
            model = recipe.fit(data, rows.schema, monitor, whole.groups if whole else None)
        except SeparationError as error:
            raise SeparationError(" ".join([str(error), *advice]), error.separability) from None
        assessment = _assessment(model, rows, recipe, job, monitor, notes)
    if (outputs.saved or job.test) and (profile := profile_of(rows.parts())):
        model = model.with_results(profile)
    tallies, notes = {}, notes + advice
    if not model.rule.is_relative:  # A conditional fit predicts nothing outside a set.
        fitted = model.without_offset() if rows.schema.has_offset else model
        tallies["training"] = counted_as(held_out(fitted, data), data)
    X, labels, weights, gaps = rows.sample()
    model, importance = describe(model, data, X, weights)
    if test_parts:
        tested = evaluated(model, test_parts())
        tallies["test"] = tested.tally
        notes += [f"In the test data: {note}" for note in tested.notes]
    if assessment and whole:
        notes += doubt_about_copies(data, whole.groups)
    if (assessment and job.cv == "folds") or recipe.uses_folds:
        notes += doubt_about_rare_classes(data, recipe.n_folds)
    notes += leaks(rows.schema, X, labels, gaps)
    if message := finish.shortfall(model.certificate):
        terminal.warn(message, "Warning")
    inference = _inference(model, rows, job, bool(options.sampling_weight))
    if inference and whole and not (options.sampling_weight or options.cluster):
        notes += doubt_about_weights(whole, data)
    findings, answers = inference if isinstance(inference, Findings) else None, Answers([], {}, [])
    if findings is not None:
        same_rows = replace(options, positions=findings.table.positions)
        refit = partial(_refit, path, same_rows, recipe, job)
        answers = job.questions.answers(findings, refit, for_test_file(options))
        notes += answers.notes
    facts = sections.FitFacts(
        model, rows.n_rows, tallies, inference, notes, importance, assessment, answers.sections
    )

    def page() -> str:
        from separatrix.report.page import fit_page

        return fit_page(Path(path).name, facts, X, labels, whole)

    is_invalid = inference and of_kind(rows.notes, "imputed")
    told = notes + [IMPUTED] * bool(is_invalid)
    outputs.deliver(
        model,
        [] if outputs.as_json else sections.fit(facts, whole),
        lambda: records.fit(facts, whole) | answers.record,
        page,
        told,
        findings,
    )


def separate(path: str, options: Options, max_time: float | None, outputs: Outputs) -> None:
    with own_threads():
        rows = training_rows(path, options, Recipe(LogisticSpec()))
        started = time.perf_counter()
        result = decide(rows.data, max_time=max_time)
        result.max_time = max_time and max_time - (time.perf_counter() - started)
        plainly(result, rows.data).schema = rows.schema
        assert rows.whole is not None
        whole, summary = rows.whole, sections.separation(result, rows.whole)

    def page() -> str:
        from separatrix.report.page import separation_page

        return separation_page(Path(path).name, summary, result, *rows.sample()[:2])

    outputs.deliver(result, summary, lambda: records.separation(result, whole), page, rows.notes)


def compare(path: str, options: Options, recipe: Recipe, outputs: Outputs) -> None:
    with own_threads(), terminal.progress(Monitor.tol) as listener:
        rows = training_rows(path, options, recipe)
        assert rows.whole is not None
        whole = rows.whole
        found = comparison.compare(recipe, whole, rows.data, Monitor(listener=listener))
        # Scaling rounds the numbers, and the verdict is about the stored ones.
        raw = dataset(whole.X, whole.y, whole.sample_weight) if recipe.standardize else rows.data
        verdict = comparison.verdict(raw)
    notes = rows.notes + found.notes + doubt_about_copies(rows.data, whole.groups)
    notes += doubt_about_rare_classes(rows.data, recipe.n_folds) if found.entries else []
    summary = sections.comparison(found, verdict, rows.n_rows, notes)

    def page() -> str:
        from separatrix.report.page import comparison_page

        linear = (entry for entry in found.entries if entry.model.is_linear)
        models = {entry.name: replace(entry.model, schema=rows.schema) for entry in linear}
        return comparison_page(Path(path).name, summary, models, *rows.sample()[:2])

    outputs.deliver(
        None, summary, lambda: records.comparison(found, verdict, rows.n_rows), page, notes
    )
