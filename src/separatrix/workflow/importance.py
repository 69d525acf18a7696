"""Which of a file's columns matter: how far each moves the scores, and which predict alone."""

import shlex
from dataclasses import dataclass

import numpy as np

from separatrix.certificate import Array, Matrix
from separatrix.data.arrays import canonical_csr, dense
from separatrix.data.dataset import Dataset
from separatrix.models.effects import column_sizes
from separatrix.models.model import Model
from separatrix.models.results import Typical
from separatrix.models.schema import Schema
from separatrix.readers.notes import Note

MOST_TYPICAL_FEATURES = 1_000_000
SEEN_ROWS, SEEN_FEATURES = 5_000, 300
KERNEL_WORK, LEAST_KERNEL_ROWS, MOST_KERNEL_ROWS = 2e9, 10, 2_000
LEAK, LEAK_ROWS, LEAST_LEAK_ROWS, MOST_LEAK_COLUMNS = 0.975, 4_000, 30, 2_000


@dataclass(frozen=True)
class Importance:
    """`values` is the standard deviation of each column's part in the scores."""

    values: Array
    # These are of each feature. The last two say what a step in it can be, where it has been seen.
    spreads: Array
    is_whole: Array
    has_two_values: Array

    @property
    def order(self) -> Array:
        """Of the columns that count at all, from the most."""
        used = np.flatnonzero(self.values)
        return used[np.argsort(-self.values[used], kind="stable")]


def _by_shuffling(model: Model, X: Matrix, used: Array, owned: list[list[int]]) -> Array:
    """Under a kernel: a column from another row moves a sum of parts by √2 times its spread."""
    work = len(owned) * len(used) * len(model.support.rows)
    count = int(np.clip(KERNEL_WORK / max(work, 1), LEAST_KERNEL_ROWS, MOST_KERNEL_ROWS))
    if count * work > 20 * KERNEL_WORK:
        return np.full(len(owned), np.nan)

    def score(table: Array) -> Array:
        if len(used) == X.shape[1]:
            return model.scores(table)
        part = canonical_csr(table)
        entries = part.data, used[part.indices], part.indptr
        return model.scores(type(part)(entries, (count, X.shape[1])))

    rng = np.random.default_rng(0)
    rows, others = (dense(X[rng.integers(X.shape[0], size=count)][:, used]) for _ in range(2))
    scores, values = score(rows), []
    for own in owned:
        mixed, places = rows.copy(), np.flatnonzero(np.isin(used, own))
        mixed[:, places] = others[:, places]
        values.append(np.sqrt(np.mean((score(mixed) - scores) ** 2) / 2))
    return np.array(values)


def _value_kinds(X: Matrix, used: Array, fills: Array) -> tuple[Array, Array]:
    """For some columns: whether their values are whole, and whether there are two, fills aside."""
    rows = dense(X[:: max(X.shape[0] // SEEN_ROWS, 1)][:, used])
    is_fill = (rows == fills) & (fills % 1 != 0)
    low, high = rows.min(axis=0), rows.max(axis=0)
    is_end = (rows == low) | (rows == high)
    return (is_fill | (rows % 1 == 0)).all(axis=0), (is_fill | is_end).all(axis=0)


def _of_additive(model: Model) -> Importance:
    unknown = np.zeros(model.n_features, bool)
    return Importance(column_sizes(model), np.zeros(model.n_features), unknown, unknown)


def describe(model: Model, data: Dataset, X: Matrix, weights: Array) -> tuple[Model, Importance]:
    """The model with what a typical row is, and the importances. X is some rows as read."""
    if model.basis is not None:
        return model, _of_additive(model)
    schema, (narrow, columns) = model.schema, data.without_empty_columns()
    assert schema is not None
    (means, variances), (low, high) = narrow.moments(), narrow.ranges()
    if scaling := narrow.scaling:
        means, low, high = (each * scaling.scale + scaling.centre for each in (means, low, high))
        variances = variances * scaling.scale**2
    used = np.arange(len(means)) if columns is None else columns

    def widened(table: Array) -> Array:
        wide = np.zeros((*table.shape[:-1], model.n_features))  # Untouched pages cost nothing.
        wide[..., used] = table
        return wide

    if model.n_features <= MOST_TYPICAL_FEATURES:
        model = model.with_results(Typical(*map(widened, (means, low, high))))
    owned, spreads = schema.owned() if schema.is_table else None, widened(np.sqrt(variances))
    kinds = np.zeros((2, model.n_features), dtype=bool)
    if model.coef is None:
        rows = X[np.flatnonzero(weights)]
        values = _by_shuffling(model, rows, used, owned or [[j] for j in used.tolist()])
        return model, Importance(values if owned else widened(values), spreads, *kinds)
    W = model.rule.contrasts(model.coef[:, used])
    W = W * (2 if len(W) == len(model.classes) == 2 else 1)  # Two rows of θ share the log-odds.
    values = widened(np.sqrt(variances * (W * W).mean(axis=0)))
    if not schema.formula:
        fills = np.zeros(model.n_features)
        for column, own in zip(schema.columns, owned or (), strict=True):
            fills[own] = 0 if column.kind == "category" else column.fill
        top = used[np.argsort(-values[used], kind="stable")[:SEEN_FEATURES]]
        kinds[:, top] = _value_kinds(X, top, fills[top])
    if owned is None:
        return model, Importance(values, spreads, *kinds)
    W, means, found = widened(W), widened(means), []
    for column, own in zip(schema.columns, owned, strict=True):
        part, shares = W[:, own], means[own]
        if schema.formula:
            moves = (X[:, own] - shares) @ part.T
            found.append(np.sqrt(np.average((moves**2).mean(axis=1), weights=weights)))
        elif column.kind == "category":  # A row has at most one of the levels.
            found.append(np.sqrt(abs(np.mean(part**2 @ shares - (part @ shares) ** 2))))
        else:
            found.append(values[own[0]])
    return model, Importance(np.array(found), spreads, *kinds)


def _alone(values: Array, labels: Array, is_ordered: bool) -> float:
    """The balanced accuracy of guessing each row from others of its value, or the next one.

    It may be zero for any accuracy under `LEAK`.
    """
    _, groups, sizes = np.unique(values, return_inverse=True, return_counts=True)
    k, rows = labels.max() + 1, np.arange(len(labels))
    shares = 1 / np.maximum(np.bincount(labels), 1)
    counts = np.bincount(groups * k + labels, minlength=len(sizes) * k).reshape(-1, k)
    # Only the leading class of a value can be guessed right.
    if (
        4 * len(sizes) < len(rows)
        and (counts * shares).max(axis=1).sum() < LEAK * shares[labels].sum()
    ):
        return 0.0
    order = np.argsort(values, kind="stable")
    labels, groups = labels[order], groups[order]
    votes = counts[groups]
    votes[rows, labels] -= 1
    guesses = (votes * shares).argmax(axis=1)
    gaps = np.diff(values[order], prepend=-np.inf, append=np.inf)
    nearest = np.clip(rows + np.where(gaps[1:] < gaps[:-1], 1, -1), 0, len(rows) - 1)
    guesses = np.where(sizes[groups] > 1, guesses, labels[nearest] if is_ordered else -1)
    return float(shares[labels] @ (guesses == labels) / shares[labels].sum())


def leaks(schema: Schema, X: Matrix, labels: Array, gaps: list[Array]) -> list[str]:
    """Notes on columns that predict the label almost alone. `gaps` marks their missing cells."""
    rows = np.flatnonzero(labels >= 0)
    notes: list[str] = []
    counts = np.bincount(labels[rows])
    if (
        schema.formula
        or len(rows) < LEAST_LEAK_ROWS
        or not 0 < len(schema.columns) <= MOST_LEAK_COLUMNS
        or len(counts) > 100
    ):
        return []
    chances = LEAK_ROWS / len(counts) / counts[labels[rows]]
    rows = rows[np.random.default_rng(0).random(len(rows)) < chances]
    X, labels = X[rows], labels[rows]
    X = np.asfortranarray(X) if isinstance(X, np.ndarray) else X.tocsc()
    for place, (column, own) in enumerate(zip(schema.columns, schema.owned(), strict=True)):
        values = X[:, own] @ np.arange(1.0, len(own) + 1)
        if gaps:  # That a cell is missing may itself give the label away.
            values = np.where(gaps[place][rows], values.min() - 1 - np.ptp(values), values)
        if (share := _alone(values, labels, column.kind != "category")) >= LEAK:
            text = (
                f"Column {column.name!r} alone predicts the label, with a balanced accuracy of "
                f"{share:.1%}. That is probably a leak: if it is not known before the outcome is, "
                f"pass --drop {shlex.quote(column.name)}."
                + " If it says whose row it is, pass it as --group."
                * (len(column.levels) >= 4)
            )
            notes.append(Note(text, "leak"))
    return notes
