"""The commands that use a saved file: predict, verify, plot and export."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from separatrix import verdicts
from separatrix.certificate import Array, Matrix
from separatrix.check.arithmetic import Refuted
from separatrix.cli import predictions, terminal
from separatrix.cli.inputs import Parts, parts_for
from separatrix.data.threads import slices
from separatrix.fit.separability import Separability
from separatrix.formats import liblinear, libsvm
from separatrix.formats.atomic import replacing
from separatrix.formats.files import read_model
from separatrix.models.model import Model
from separatrix.readers.labels import as_known_labels
from separatrix.readers.schema import Options

CELLS_AT_ONCE = 1 << 20


def _predictor(path: Path) -> Model:
    subject = read_model(path)
    if isinstance(subject, Separability):
        raise ValueError(f"{path} is a proof, not a model; `separatrix fit -o` writes a model.")
    return subject


def _predictions(trained: Model, parts: Parts, proba: bool) -> Iterator[tuple[Array, Array]]:
    """The class numbers of some rows, and their probabilities if those are wanted."""
    told: set[str] = set()
    for part in parts():
        for note in part.notes:
            if note not in told:
                terminal.warn(note)
        told.update(part.notes)
        model, X = trained.matched(part.X)
        for rows in slices(X.shape[0], CELLS_AT_ONCE // len(model.intercept)):
            scores = model.scores(X[rows])
            table = model.probabilities(scores) if proba else scores[:, :0]
            yield table.argmax(axis=1) if proba else model.decide(scores), table


def predict(
    model_path: Path, path: str, options: Options, proba: bool, raw: bool, output: Path | None
) -> None:
    model = _predictor(model_path)
    if proba and not model.has_probabilities:
        raise ValueError("This SVM gives no probabilities; fit --model logistic or lda for those.")
    write = predictions.writer_for(output)
    parts = parts_for(model, path, options, labelled=False)
    names = ["prediction", *(f"p_{label}" for label in model.classes.tolist() if proba)]
    with ExitStack() as stack:
        file = sys.stdout.buffer
        if output is not None:
            stack.enter_context(terminal.writing())
            file = stack.enter_context(replacing(output))
        write(
            predictions.Scored(names, model.classes, _predictions(model, parts, proba), raw), file
        )


def verify(
    subject_path: Path, path: str, options: Options, exact: bool, tol: float | None, as_json: bool
) -> bool:
    subject = read_model(subject_path)
    parts = parts_for(subject, path, options, labelled=True)

    def pieces() -> Iterator[tuple[Matrix, Array, Array | None]]:
        for part in parts():
            assert part.y is not None
            labels, weights = as_known_labels(part.y, subject.classes)[0], part.sample_weight
            strangers = (labels < 0) & (True if weights is None else weights > 0)
            if strangers.any():
                label, line = str(part.y[strangers.argmax()]), part.lines[strangers.argmax()]
                raise Refuted(f"{part.unit} {line} has the unknown label {label!r}")
            yield part.X, subject.classes[labels], weights

    verdict = verdicts.verdict(subject, pieces, exact, tol)
    if as_json:
        terminal.answer(vars(verdict), [])
    else:
        print(terminal.printable(f"Verified. {verdict.reason}" if verdict.ok else verdict.reason))
    return verdict.ok


def plot(subject_path: Path, path: str, options: Options, kind: str, output: Path) -> None:
    from separatrix.report.figures import gallery

    subject = read_model(subject_path)
    part = next(parts_for(subject, path, options, labelled=True)())
    assert part.y is not None
    labels = as_known_labels(part.y, subject.classes)[0]
    X = part.X
    if isinstance(subject, Model):
        subject, X = subject.matched(X)
    figure = gallery.draw(kind, subject, X, labels, part.sample_weight)
    with terminal.writing(), replacing(output) as file:
        figure.savefig(file, format=output.suffix[1:].lower(), dpi=150)


def export(model_path: Path, to: str, double: bool, zero_based: bool | None, output: Path) -> None:
    model = _predictor(model_path)
    if to == "onnx":
        from separatrix.formats import onnx

        content, notes = onnx.write(model, double)
    else:
        known = model.schema.index_base if model.schema else None
        base = int(known != 0 if zero_based is None else not zero_based)
        text, notes = (libsvm if to == "libsvm" else liblinear).write(model, base)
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
