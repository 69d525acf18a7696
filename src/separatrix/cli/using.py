"""The commands that use a saved file: predict, verify, plot and export."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from separatrix import enclosure, verdicts
from separatrix.certificate import Array, Matrix
from separatrix.check.arithmetic import Refuted
from separatrix.cli import predictions, terminal
from separatrix.cli.inputs import parts_for
from separatrix.cli.scoring import Scorer
from separatrix.cli.training import Outputs
from separatrix.fit.separability import Separability
from separatrix.formats import liblinear, libsvm, scorecard
from separatrix.formats.atomic import replacing
from separatrix.formats.files import read_model
from separatrix.models.model import Model
from separatrix.models.rules import MULTILABEL_EXPORTS
from separatrix.readers.levels import as_known_labels
from separatrix.readers.schema import Options
from separatrix.report import records, sections
from separatrix.workflow.evaluation import evaluated

MOST_ENTRIES_TO_ENCLOSE = 50_000  # It takes a second fit, and ball arithmetic.
NO_BASELINE = "A conditional fit does not estimate the baseline risk, and has no probabilities."


def _with_one_label(path: Path) -> Model | Separability:
    subject = read_model(path)
    if isinstance(subject, Model) and subject.rule.is_multilabel:
        raise ValueError(
            f"{path} has many targets, and this command takes one label. Open it in Python with "
            "separatrix.load, or export it --to onnx or sql."
        )
    return subject


def predictor(path: Path, read: Callable[[Path], Model | Separability] = _with_one_label) -> Model:
    subject = read(path)
    if isinstance(subject, Separability):
        raise ValueError(f"{path} is a proof, not a model; `separatrix fit -o` writes a model.")
    return subject


def predict(scorer: Scorer, path: str, options: Options, raw: bool, output: Path | None) -> None:
    if scorer.proba and scorer.model.rule.is_relative:
        raise ValueError(f"{NO_BASELINE} Without --proba, each row gets its log odds ratio.")
    if scorer.proba and not scorer.model.has_probabilities:
        raise ValueError("This SVM gives no probabilities; fit --model logistic or lda for those.")
    write, batches = predictions.writer_for(output), scorer.batches(path, options)
    with ExitStack() as stack:
        file = sys.stdout.buffer
        is_shown = sys.stdout.isatty() if output is None else terminal.is_terminal(output)
        if output is not None:
            stack.enter_context(terminal.writing())
            file = stack.enter_context(replacing(output))
        write(predictions.Scored(scorer.model.classes, batches, raw, is_shown), file)


def evaluate(model_path: Path, path: str, options: Options, outputs: Outputs) -> None:
    model = predictor(model_path)
    if model.rule.is_relative:
        raise ValueError(f"{NO_BASELINE} So there is nothing to score.")
    found = evaluated(model, parts_for(model, path, options, labelled=True)())
    summary = sections.evaluation(model, found, options.by)

    def page() -> str:
        from separatrix.report.page import evaluation_page

        return evaluation_page(Path(path).name, summary, model, found)

    record = partial(records.evaluation, model, found, options.by)
    outputs.deliver(None, summary, record, page, found.notes)


def verify(
    subject_path: Path, path: str, options: Options, exact: bool, tol: float | None, as_json: bool
) -> bool:
    subject = _with_one_label(subject_path)
    has_labels = not isinstance(subject, Model) or subject.has_labels
    parts = parts_for(subject, path, options, labelled=has_labels)

    def pieces() -> Iterator[tuple[Matrix, Any, Array | None]]:
        for part in parts():
            if not has_labels:
                yield part.X, None, part.sample_weight
                continue
            assert part.y is not None
            labels, weights = as_known_labels(part.y, subject.classes)[0], part.sample_weight
            strangers = (labels < 0) & (True if weights is None else weights > 0)
            if strangers.any():
                label, line = str(part.y[strangers.argmax()]), part.lines[strangers.argmax()]
                raise Refuted(f"{part.unit} {line} has the unknown label {label!r}")
            yield part.X, subject.classes[labels], weights

    is_matched = subject.schema is not None and subject.schema.matched is not None
    verdict = verdicts.verdict(
        subject, pieces, exact, tol, sets=next(parts()).sets if is_matched else None
    )
    if (
        verdict.ok
        and verdict.distance is None
        and isinstance(subject, Model)
        and subject.coef is not None
        and subject.is_linear
    ):
        X, y, weights = next(found := pieces())
        if (
            X.shape[0] * X.shape[1] * len(subject.coef) <= MOST_ENTRIES_TO_ENCLOSE
            and next(found, None) is None
        ):
            verdict = enclosure.with_distance(verdict, subject, X, y, weights)
    if as_json:
        terminal.answer(vars(verdict), [])
    else:
        print(terminal.printable(f"Verified. {verdict.reason}" if verdict.ok else verdict.reason))
    return verdict.ok


def plot(subject_path: Path, path: str, options: Options, kind: str, output: Path) -> None:
    from separatrix.report.figures import gallery

    subject = _with_one_label(subject_path)
    has_labels = not isinstance(subject, Model) or subject.has_labels
    part = next(parts_for(subject, path, options, labelled=has_labels)())
    X = part.X
    if isinstance(subject, Model):
        subject, X = subject.matched(X)
    if isinstance(subject, Model) and not has_labels:
        labels = subject.decide(subject.scores(X))
    else:
        assert part.y is not None
        labels = as_known_labels(part.y, subject.classes)[0]
    figure = gallery.draw(kind, subject, X, labels, part.sample_weight)
    with terminal.writing(), replacing(output) as file:
        figure.savefig(file, format=output.suffix[1:].lower(), dpi=150)


@dataclass(frozen=True)
class SqlOptions:
    dialect: str
    keep: Sequence[str]
    table: str | None


def _scorecard(model: Model, output: Path) -> bytes:
    if output.suffix.lower() not in (".csv", ".xlsx"):
        raise ValueError("The name of a scorecard must end in .csv or .xlsx.")
    frame = pl.DataFrame(scorecard.rows_of(model), scorecard.HEADINGS, orient="row")
    if output.suffix.lower() == ".xlsx":
        return predictions.workbook_of(frame, "scorecard")
    return pl.DataFrame([predictions.inert(column) for column in frame]).write_csv().encode()


def export(
    model_path: Path, to: str, double: bool, zero_based: bool | None, sql: SqlOptions, output: Path
) -> None:
    model = predictor(model_path, read_model)
    if model.rule.is_multilabel and to not in ("onnx", "sql"):
        raise ValueError(MULTILABEL_EXPORTS)
    if model.schema and model.schema.formula:
        raise ValueError("A formula's terms cannot be exported. Score with `separatrix predict`.")
    if to == "sql":
        from separatrix.formats.sql import query

        text, notes = query.write(model, sql.dialect, sql.keep, sql.table)
        content = text.encode()
    elif to == "scorecard":
        content, notes = _scorecard(model, output), [scorecard.meaning(model)]
    elif to == "onnx":
        from separatrix.formats import onnx

        content, notes = onnx.write(model, double)
    elif model.basis is not None:
        raise ValueError(
            f"The {to} format cannot hold an additive model's curves. Export it --to onnx or sql, "
            "or fit --model logistic."
        )
    else:
        known = model.schema.index_base if model.schema else None
        base = int(known != 0 if zero_based is None else not zero_based)
        text, notes = (libsvm if to == "libsvm" else liblinear).write(model.deciding(), base)
        moved = "The threshold is in the intercept, so the labels obey it but probabilities shift."
        notes += [moved] * (model.threshold is not None)
        if model.prior_shift is not None and model.threshold is None:
            notes.append("Its probabilities are those of the weighted classes, and not calibrated.")
        notes.append(f"The first feature has the index {base if to == 'libsvm' else 1}.")
        if to == "libsvm" and known is None and zero_based is None:
            notes[-1] += (
                " For data that starts at 0, as dump_svmlight_file writes, pass --zero-based."
            )
        content = text.encode()
    with terminal.writing(), replacing(output) as file:
        file.write(content)
    for note in notes:
        terminal.warn(note)
