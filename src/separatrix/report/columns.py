"""The columns that matter and what they do; and for one row, those that moved its score."""

from collections.abc import Iterator, Sequence

import numpy as np

from separatrix.certificate import Array, Matrix
from separatrix.data.arrays import dense
from separatrix.data.threads import slices
from separatrix.models.effects import column_moves, effects_of
from separatrix.models.model import Model
from separatrix.models.results import Typical
from separatrix.report import shapes
from separatrix.report.document import Grid, Section, short
from separatrix.report.scores import outcome
from separatrix.workflow.importance import Importance

MOST_COLUMNS = 15
CELLS_AT_ONCE = 1 << 20
RARE = 0.01  # A level with a smaller share of the rows is not named as an extreme.


def column_names(model: Model) -> Sequence[str]:
    schema = model.schema
    return [c.name for c in schema.columns] if schema and schema.is_table else model.feature_names()


def unit_of(model: Model) -> str:
    return "log-odds" if model.rule.has_log_odds else "score"


def favour(model: Model) -> Array:
    """How each score counts for each class, against the average class or against the other one."""
    k, count = len(model.classes), len(model.intercept)
    if k == 2:
        return np.outer([-1, 1], [-1, 1][-count:])
    return model.rule.favour(k)


def _effect(model: Model, place: int, found: Importance) -> str:
    schema, typical = model.schema, model.result(Typical)
    if model.coef is None or schema is None or schema.formula:
        return ""
    own = schema.owned()[place] if schema.is_table else [place]
    W, names = (
        favour(model) @ model.coef[:, own],
        [outcome(model, c, 16) for c in range(len(model.classes))],
    )
    if schema.is_table and (column := schema.columns[place]).kind == "category" and typical:
        shares = np.append(
            [1 - typical.means[own].sum()] * column.has_reference, typical.means[own]
        )
        W = np.pad(W, [(0, 0), (int(column.has_reference), 0)])
        common = np.flatnonzero(shares >= min(RARE, np.sort(shares)[-2:][0]))
        c = model.positive if len(W) == 2 else int(np.ptp(W[:, common], axis=1).argmax())
        most, least = (
            short(column.levels[common[pick(W[c, common])]], 24) for pick in (np.argmax, np.argmin)
        )
        return f"{names[c]} is likeliest with {most}, and least likely with {least}"
    if len(W) > 2:
        return f"higher favours {names[W[:, 0].argmax()]}, lower favours {names[W[:, 0].argmin()]}"
    spread, slope = found.spreads[own[0]], W[model.positive, 0]
    step = max(float(f"{spread:.1g}"), float(found.is_whole[own[0]]))
    change = f"each {step:,.10g} more"
    if schema.is_table and schema.columns[place].kind == "date":
        change = f"each {step:,.10g} days later"
    elif found.has_two_values[own[0]] and typical:
        low, high = (round(float(end[own[0]]), 9) + 0.0 for end in (typical.low, typical.high))
        is_truth = schema.is_table and schema.columns[place].is_truth
        step, change = high - low, "true against false" if is_truth else f"{high:g} against {low:g}"
    if not model.rule.has_log_odds or abs(step * slope) > 30:
        return f"higher favours {names[W[:, 0].argmax()]}"
    return f"{change} multiplies the odds of {names[model.positive]} by {np.exp(step * slope):.3g}"


def mattering(model: Model, found: Importance) -> list[Section]:
    order, names = found.order[np.isfinite(found.values[found.order])], column_names(model)
    shown = order[:MOST_COLUMNS].tolist()
    if model.basis is None:
        words = [_effect(model, j, found) for j in shown]
    else:
        effects = effects_of(model)
        words = [shapes.in_words(model, effects[j]) for j in shown]
    rows = [[names[j], f"{found.values[j]:.3g}", own] for j, own in zip(shown, words, strict=True)]
    width = 2 + any(row[2] for row in rows)
    grid = Grid(
        ["column", "importance", "effect, with the others held"][:width],
        [row[:width] for row in rows],
        text_from=2,
    )
    text = (
        f"Importance is how far a column typically moves the {unit_of(model)}, whatever its units."
    )
    text += f" These are the top {len(rows)} of {len(names):,}." * (len(rows) < len(order))
    return [Section("The columns that matter", [grid, text])] if rows else []


def _moves(model: Model, X: Array, towards: Array, means: Array) -> Array:
    """For each row and column, the change in its score from having that column at its mean."""
    if model.basis is not None:
        shares = np.zeros(X.shape)
        for column, part in column_moves(model, X):
            shares[:, column] += (part * towards).sum(axis=1)
        return shares
    schema = model.schema
    owned = schema.owned() if schema and schema.is_table else None
    if model.coef is not None:
        parts = (X - means) * (towards @ model.coef)
        return (
            parts
            if owned is None
            else np.column_stack([parts[:, own].sum(axis=1) for own in owned])
        )
    scores, moves = model.scores(X), []
    for own in owned or [[j] for j in range(X.shape[1])]:
        average = X.copy()
        average[:, own] = means[own]
        moves.append(((scores - model.scores(average)) * towards).sum(axis=1))
    return np.column_stack(moves)


def reasons(model: Model, X: Matrix, predicted: Array, count: int) -> Iterator[tuple[Array, Array]]:
    """For a few rows at a time, the columns that moved them most, and by how much.

    A positive move is towards the predicted class.
    """
    if (typical := model.result(Typical)) is None and model.basis is None:
        raise ValueError(
            "--reasons needs the training rows' averages, which only a model from "
            "`separatrix fit` holds."
        )
    means = np.zeros(0) if typical is None else typical.means
    for rows in slices(X.shape[0], CELLS_AT_ONCE // X.shape[1]):
        moves = _moves(model, dense(X[rows]), favour(model)[predicted[rows]], means)
        last = min(count, moves.shape[1])
        most = np.sort(np.argpartition(-abs(moves), last - 1, axis=1)[:, :last], axis=1)
        most = np.take_along_axis(
            most, np.argsort(-abs(np.take_along_axis(moves, most, 1)), axis=1, kind="stable"), 1
        )
        yield most, np.take_along_axis(moves, most, 1)
