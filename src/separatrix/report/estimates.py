"""What a statistician asks of a fit beyond its table, as columns and records with names."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from separatrix.certificate import Array
from separatrix.data.arrays import dense
from separatrix.inference import diagnostics, effects, nesting
from separatrix.readers.identifiers import memberships
from separatrix.readers.notes import apart_from
from separatrix.readers.rows import Reader
from separatrix.readers.schema import Options, counted, find_column, listed
from separatrix.readers.table import Table
from separatrix.report.inference import Findings

Columns = dict[str, Any]


@dataclass(frozen=True)
class Contrast:
    """A combination of coefficients, with Wald's test and interval."""

    coef: float
    std_error: float
    p: float
    lower: float
    upper: float
    odds_ratio: float
    odds_lower: float
    odds_upper: float


@dataclass(frozen=True)
class Comparison:
    """A test of nested fits. `method` is "likelihood ratio" or "Wald"."""

    statistic: float
    df: int
    p: float
    method: str


@dataclass(frozen=True)
class Area:
    """The area under the ROC curve, on the fitted rows."""

    auc: float
    std_error: float
    lower: float
    upper: float


def _place_of(findings: Findings, term: Any) -> int:
    columns = findings.columns_of_names
    if isinstance(term, tuple) and len(term) == 2:
        pairs = [(str(label), name) for label, name in zip(*columns.values(), strict=True)]
        places = [i for i, pair in enumerate(pairs) if pair == (str(term[0]), term[1])]
    else:
        places = [i for i, name in enumerate(findings.names) if name == term]
    if len(places) == 1:
        return places[0]
    if term in findings.aliased:
        raise ValueError(f"The term {term!r} was left out, as a combination of earlier terms.")
    raise ValueError(f"The fit has no term {term!r}. Its terms are {listed(findings.names, 30)}.")


def contrast(findings: Findings, weights: Mapping[Any, float]) -> Contrast:
    if not hasattr(weights, "items"):
        raise TypeError("A contrast is a mapping from terms to weights, such as {'age': 10}.")
    vector = np.zeros(findings.analysis.rank)
    for term, weight in weights.items():
        if not (isinstance(weight, int | float | np.number) and np.isfinite(weight)):
            raise ValueError(f"The weight of {term!r} must be a finite number, not {weight!r}.")
        vector[findings.order[_place_of(findings, term)]] += weight
    if not vector.any():
        raise ValueError("A contrast needs a term whose weight is not zero.")
    if not findings.is_estimable(vector[findings.order]):
        raise ValueError(
            "The data does not determine this contrast: it depends on the terms that were left "
            f"out, {listed(findings.aliased)}."
        )
    coef, error, p, lower, upper = map(float, findings.analysis.contrast(vector))
    with np.errstate(over="ignore"):
        return Contrast(coef, error, p, lower, upper, *np.exp([coef, lower, upper]).tolist())


def comparison(larger: Findings, smaller: Findings) -> Comparison:
    nesting.require_same_rows(larger.table, smaller.table)
    is_ordered = larger.model.rule.is_cumulative and smaller.model.rule.is_cumulative
    if is_ordered and larger.class_names != smaller.class_names:
        raise ValueError("The fits put the classes in different orders.")
    method = "Wald" if larger.analysis.request.is_robust else "likelihood ratio"
    return Comparison(*nesting.compare(larger.analysis, smaller.analysis), method)


def marginal_effects(findings: Findings) -> tuple[Columns, list[str]]:
    """With the reasons for those that are NaN."""
    rows, withheld = effects.marginal_effects(findings.response, findings.variables)
    keys = "class", "term", "effect", "std_error", "p", "lower", "upper"
    columns = {key: [row[j] for row in rows] for j, key in enumerate(keys)}
    notes = [f"No marginal effect for {listed(terms)}: {why}." for why, terms in withheld.items()]
    return columns | {"class": [findings.class_names[c] for c in columns["class"]]}, notes


def _new_rows(
    findings: Findings, table: Table, options: Options
) -> tuple[Array, Array | None, Array, list[str]]:
    """The features and sets of the rows that have a prediction; which those are; and notes."""
    schema, reader, n = findings.table.schema, Reader(table, options), len(table.lines)
    parts, sets = reader.locate(schema, labelled=False).parts, None
    found = reader.features(schema, parts, np.arange(n), dense=True)
    is_known = ~np.any([np.zeros(n), *np.isnan(parts), *found.undefined.values()], axis=0)
    if schema.matched is not None:
        if (name := find_column(schema.matched, table.names)) is None:
            raise ValueError(
                "A conditional fit gives each row's chance to be the case of its set, so the data "
                f"needs the column {schema.matched!r}. model.decision_function gives odds ratios."
            )
        is_known &= ~np.isnan(sets := memberships(reader, name))
    notes = [note.partition("; it takes")[0] for note in apart_from(reader.notes, "imputed")]
    return found.X[is_known], None if sets is None else sets[is_known], is_known, notes


def _bands(findings: Findings, X: Array, sets: Array | None) -> Array:
    if sets is None:
        return findings.response.probabilities(X)
    case = findings.response.within_sets(X, sets)
    both = [1 - case[[0, 2, 1]], case]
    return np.stack(both[::-1] if findings.analysis.request.reference else both, axis=-1)


def _about_gaps(P: Array) -> list[str]:
    count = int(np.isnan(P).any(axis=1).sum())
    return [
        f"No prediction for {counted(count, 'row')}: the fitted rows do not determine one for that "
        "combination of values, as in an empty cell of an interaction."
    ] * bool(count)


def probabilities(findings: Findings, table: Table) -> tuple[Array, list[str]]:
    """With notes. A row with a missing cell, or for which a term has no value, gets NaN."""
    X, sets, is_known, notes = _new_rows(findings, table, Options())
    P, model = np.full((len(is_known), len(findings.class_names)), np.nan), findings.model
    if len(X):
        P[is_known] = (
            model.probabilities(model.scores(X)) if sets is None else _bands(findings, X, sets)[0]
        )
        if sets is None:
            P[np.flatnonzero(is_known)[findings.response.estimable.is_open(X)]] = np.nan
    return P, notes + _about_gaps(P[is_known])


def predictions(findings: Findings, table: Table, options: Options) -> tuple[Columns, list[str]]:
    """The same with their limits, in a line for each row and class."""
    X, sets, is_known, notes = _new_rows(findings, table, options)
    n, k = len(is_known), len(findings.class_names)
    bands = np.full((3, n, k), np.nan)
    if len(X):
        bands[:, is_known] = _bands(findings, X, sets)
    columns = {"row": np.repeat(np.arange(n), k), "class": findings.class_names * n}
    values = zip(("probability", "lower", "upper"), bands.reshape(3, -1), strict=True)
    return columns | dict(values), notes + _about_gaps(bands[0, is_known])


def influence(findings: Findings) -> Columns:
    """From the most influential."""
    rows, leverages, distances = diagnostics.influence(findings.analysis, findings.table.positions)
    order = np.argsort(-np.nan_to_num(distances, nan=np.inf), kind="stable")
    return {"row": rows[order], "leverage": leverages[order], "cooks_distance": distances[order]}


def variance_inflation(findings: Findings) -> Columns:
    terms = findings.terms
    factors, df = diagnostics.variance_inflation(findings.analysis, [t.features for t in terms])
    return {
        "term": [term.name for term in terms],
        "vif": factors,
        "df": df.astype(int),
        "error_factor": factors ** (0.5 / np.maximum(df, 1)),
    }


def has_auc(findings: Findings) -> bool:
    return len(findings.class_names) == 2 and findings.model.has_probabilities


def auc(findings: Findings) -> Area:
    if not has_auc(findings):
        raise ValueError("The AUC needs two classes, and a fit that is not conditional.")
    # Equal rows must tie, and a matrix product may round them apart.
    model, X = findings.model, dense(findings.table.X)
    scores = np.zeros(len(X))
    for column, coef in zip(X.T, model.theta[0, :-1], strict=True):
        scores += coef * column
    is_case = findings.table.y == model.classes[1]
    return Area(*diagnostics.auc(findings.analysis, scores, is_case))
