"""How well a model predicts, in a sentence and in tables."""

from collections.abc import Mapping

import numpy as np

from separatrix.certificate import Array
from separatrix.models.metrics import TOP, Tally
from separatrix.models.model import Model
from separatrix.readers.schema import Data
from separatrix.report.document import Grid, Section, short
from separatrix.workflow.assessment import Assessment

MEASURES = {
    "auc": "AUC",
    "ks": "KS",
    "log_loss": "log-loss",
    "brier": "Brier score",
    "balanced_accuracy": "balanced accuracy",
    "top_accuracy": f"top-{TOP} accuracy",
    "accuracy": "accuracy",
}
MAX_CLASSES_SHOWN, MAX_SUSPECTS = 12, 15
MINORITY = 0.4  # A class of two with a smaller share is the rare one.


def figure(value: float | None, form: str = ".4f") -> str:
    return "-" if value is None or np.isnan(value) else format(value, form)


def outcome(model: Model, c: int, most: int = 28) -> str:
    """Such as Exited = 1. A class alone may be a bare number."""
    label, name = model.schema and model.schema.label, short(model.classes.tolist()[c], most)
    return f"{short(label, most)} = {name}" if label else repr(name)


def count(value: float, comma: str = ",") -> str:
    """Of rows. Weights may make it a fraction, whose further digits say nothing."""
    return format(value, f"{comma}.0f" if value >= 100 else ".3g")


def _with_spread(value: float, spread: float) -> str:
    return figure(value) + f" ± {spread:.4f}" * bool(np.isfinite(value + spread))


def _chance_error(found: Assessment) -> float:
    """The standard error of an AUC on pure noise.

    Two rows that agree by chance help each other across folds, once each way, and that doubles
    the variance.
    """
    sizes = found.total.effective_sizes
    variance = (1 / sizes[sizes > 0]).sum() / 12
    return float(np.sqrt(variance * (2 if found.is_crossed else 1)))


def unit_of(tally: Tally) -> str:
    return "weight" if tally.is_weighted else "rows"


def sentence(found: Assessment, model: Model, where: str = "On rows that it had not seen") -> str:
    """Never the plain accuracy, which flatters a rare class."""
    total, k, auc = found.total, found.total.n_classes, found.value("auc")
    sizes = total.confusion[:-1].sum(axis=1)
    where += ", counted by weight" * total.is_weighted
    if k == 2 and auc < 0.5 + 2 * _chance_error(found) and auc < 0.7:
        return f"{where}, the model predicts no better than guessing (AUC {auc:.2f}, against 0.50)."
    if k > 2 or np.isnan(total.recall).any():
        return (
            f"{where}, the model gets {total.balanced_accuracy:.0%} of each class right "
            f"on average, where guessing gets {total.guessing().balanced_accuracy:.0%}."
        )

    def finding(c: int) -> str:
        name, recall, precision = outcome(model, c), total.recall[c], total.precision[c]
        if np.isnan(precision):
            return f"calls no row {name} at its threshold"
        return (
            f"finds {recall:.0%} of the rows with {name}, "
            f"and is right {precision:.0%} of the time that it says so"
        )

    # Finding the common class is no feat, so a rare one comes first.
    rare = [1 - model.positive] * bool(sizes[1 - model.positive] < MINORITY * sizes.sum())
    area = f" (AUC {auc:.2f}, where guessing gives 0.50)" * bool(np.isfinite(auc))
    return f"{where}, the model {'; it '.join(map(finding, [*rare, model.positive]))}{area}."


def measures(columns: Mapping[str, Assessment], guesses: bool) -> Grid:
    guess, rows = next(iter(columns.values())).total.guessing(), []
    for key, name in MEASURES.items():
        values = [(found.value(key), float(found.spread(key))) for found in columns.values()]
        if any(np.isfinite(value) for value, _ in values):
            rows.append(
                [
                    name,
                    *(_with_spread(*pair) for pair in values),
                    *[figure(getattr(guess, key))] * guesses,
                ]
            )
    return Grid(["", *columns, *["guessing"] * guesses], rows)


def by_class(found: Assessment, classes: Array) -> list[str | Grid]:
    total, guess = found.total, found.total.guessing()
    sizes = total.confusion[:-1].sum(axis=1)
    shown = np.sort(np.argsort(-sizes, kind="stable")[: 2 * MAX_CLASSES_SHOWN])
    columns = [
        [short(label) for label in classes[shown].tolist()],
        [count(size) for size in total.sizes[shown]],
        *[[count(size) for size in sizes[shown]]] * total.is_weighted,
    ]
    for key in ("precision", "recall"):
        pairs = zip(getattr(total, key)[shown], found.spread(key)[shown], strict=True)
        columns += [
            [_with_spread(*pair) for pair in pairs],
            [figure(v, ".2f") for v in getattr(guess, key)[shown]],
        ]
    grid = Grid(
        [
            "class",
            "rows",
            *["weight"] * total.is_weighted,
            "precision",
            "guessing",
            "recall",
            "guessing",
        ],
        list(zip(*columns, strict=True)),
    )
    return [
        grid,
        *[f"These are the {len(shown)} largest classes; --json gives all."]
        * (len(shown) < len(classes)),
    ]


def gains(tally: Tally, model: Model) -> list[str | Grid]:
    if not np.isfinite(tally.ks):
        return []
    bands, name = tally.ranking(model.positive).gains(), outcome(model, model.positive)
    unit, amount = unit_of(tally), count if tally.is_weighted else "{:,.0f}".format
    rows = [
        [
            f"{band['tenth']}",
            amount(band["rows"]),
            amount(band["positives"]),
            f"{band['rate']:.1%}",
            f"{band['lift']:.2f}",
            f"{band['captured']:.0%}",
        ]
        for band in bands
    ]
    text = (
        f"The tenth of the {unit} that scores highest holds {bands[0]['captured']:.0%} of "
        f"{'that' if tally.is_weighted else 'those'} with {name}, "
        f"and the highest three tenths hold {bands[2]['captured']:.0%}."
    )
    return [text, Grid(["tenth", unit, name, "rate", "lift", "found so far"], rows)]


def auc_interval(tally: Tally) -> list[str]:
    lower, upper = tally.auc_interval
    text = f"For independent rows, the test AUC has a 95% interval of {lower:.4f} to {upper:.4f}."
    return [text] * bool(np.isfinite(lower))


def explained(found: Assessment) -> str:
    spread = " ± is the standard deviation between its parts." * (len(found.parts) > 1)
    weights = " The scores count each row by its weight." * found.total.is_weighted
    return f"By {found.method}.{spread}{weights} Guessing always names the commonest class."


def threshold_text(model: Model) -> str | None:
    if model.threshold is None:
        return None
    what = "its probability" if model.has_probabilities else "the score in its favour"
    return (
        f"A row is called {outcome(model, model.positive)} once {what} passes "
        f"{model.threshold:.4g}."
    )


def confusion(name: str, tally: Tally, classes: Array) -> Section:
    labels, table = [*map(str, classes.tolist()), "(unseen)"], tally.confusion
    if len(classes) <= MAX_CLASSES_SHOWN:
        rows = [
            [label, *(count(cell, "") for cell in row)]
            for label, row in zip(labels, table if table[-1].any() else table[:-1], strict=False)
        ]
        grid = Grid(["true \\ predicted", *map(short, labels[:-1])], rows)
        by_weight = ["The cells are sums of weights."] * tally.is_weighted
        return Section(f"Confusion matrix, {name} data", [grid, *by_weight])
    wrong = np.where(np.eye(len(table), len(classes)), 0, table)
    worst = np.argsort(-wrong, axis=None, kind="stable")[:MAX_CLASSES_SHOWN]
    rows = [
        [labels[i], labels[j], count(wrong[i, j], "")]
        for i, j in zip(*np.unravel_index(worst, wrong.shape), strict=True)
        if wrong[i, j]
    ]
    items: list[str | Grid] = (
        [Grid(["true", "predicted", unit_of(tally)], rows)] if rows else ["None."]
    )
    return Section(f"Commonest cells of the confusion matrix, {name} data", items)


def suspects(found: Assessment, classes: Array, table: Data) -> list[Section]:
    if found.rows is None or found.leads is None or found.predicted is None or table.y is None:
        return []
    order = np.argsort(found.leads, kind="stable")[: np.count_nonzero(found.leads < 0)]
    worst = order[np.sort(np.unique(found.rows[order], return_index=True)[1])][:MAX_SUSPECTS]
    rows = [
        [str(table.lines[row]), short(table.y[row]), short(classes[other])]
        for row, other in zip(found.rows[worst], found.predicted[worst], strict=True)
    ]
    text = (
        "A model fitted without these rows was surest of another class for them. "
        "Their labels may well be right: the columns need not explain every outcome."
    )
    grid = Grid([table.unit, "its label", "the model's"], rows)
    return [Section("Rows that the model missed by most", [text, grid])] if rows else []
