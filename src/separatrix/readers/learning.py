"""Learning a schema from a training table: which column plays which part."""

import re
import shlex
from dataclasses import replace

import numpy as np

from separatrix.certificate import Array
from separatrix.models.schema import Column, Schema
from separatrix.readers import identifiers
from separatrix.readers.columns import ColumnReader
from separatrix.readers.direct import direct_schema
from separatrix.readers.encoding import with_fill
from separatrix.readers.headers import looks_typed
from separatrix.readers.labels import learn_label, read_labels
from separatrix.readers.plans import Learned, learn_column, learn_levels
from separatrix.readers.schema import listed

# These options name columns that are no features.
DESIGN = ("group", "cluster", "strata", "matched", "time")


def _named(reader: ColumnReader, *options: str) -> set[str]:
    """The columns that these options name."""
    found = set()
    for option in options:
        given = getattr(reader.options, option) or ()
        names = [given] if isinstance(given, str) else given
        found |= {reader.table.named(name, f"--{option}") for name in names}
    return found


def _identifiers(reader: ColumnReader, names: list[str]) -> list[str]:
    """Those of the would-be features to leave out. A table with nothing else keeps them."""
    wanted = _named(reader, "categorical", "feature")
    found = [n for n in names if n not in wanted and identifiers.is_identifier(reader, n)]
    if len(found) == len(names):
        return []
    for name in found:
        reader.note(
            f"Column {name!r} looks like an identifier, and was left out. "
            f"--feature {shlex.quote(name)} uses it."
        )
    return found


def _refuse_headings(reader: ColumnReader, label: str, y: Array, found: list[Learned]) -> None:
    """A row of names among the data would become a class of its own."""
    table, suspects = reader.table, np.zeros(len(y), dtype=bool)
    if y.dtype.kind not in "UO" or len(y) < 8:
        return
    strays = [each.stray for each in found if each.stray is not None]
    if strays:
        suspects = 2 * np.bincount(np.concatenate(strays), minlength=len(y)) > len(strays)
    if table.unit == "line" and reader.options.header is None:
        texts = (reader.text(each.column.name) for each in found if each.column)
        is_odd = not strays and all(text.counts()[text.places[0]] == 1 for text in texts)
        others = np.unique(y[y != y[0]], return_counts=True)[1]
        is_alone = others.sum() == len(y) - 1 and others.min() > 2
        suspects[0] |= is_alone and (is_odd or not (table.has_header or looks_typed(y[0])))
    for row in np.flatnonzero(suspects & ~np.isin(y, y[~suspects]) & (y != ""))[:1]:
        flags = "" if table.has_header else " Pass --header if it is one, and --no-header if not."
        raise ValueError(
            f"The label {reader.cell(label, row)} would be a class of its own, and that row looks "
            f"like a header.{flags or ' Remove it, or empty its label.'}"
        )


def _variable(reader: ColumnReader, name: str, is_discrete: bool = False) -> Column:
    """The plan of a column that a formula names. Digits that a source stores as text stay text."""
    cells, weights = reader.column(name), np.ones(len(reader.table.lines))
    is_text = reader.table.is_typed and cells.kind == "text"
    if name in _named(reader, "categorical") or (
        is_text and all(re.fullmatch(r"[0-9]*", cell) for cell in cells.text.spellings)
    ):
        return learn_levels(reader, name, weights)
    if (column := learn_column(reader, name, weights, is_discrete).column) is None:
        raise ValueError(f"Column {name!r} has no values.")
    return column


def _formula_schema(reader: ColumnReader, text: str) -> Schema:
    """Of the columns that the formula names, and no others."""
    from separatrix.readers.formulas import syntax

    options, table = reader.options, reader.table
    left = syntax.left_side(text, table)
    outcome = [table.named(name, "The formula") for name in left.variables]
    unused = {*outcome, *table.index, *_named(reader, "weight", "drop", *DESIGN)}
    others = [name for name in table.names if name not in unused]
    if syntax.has_dot(text):
        typed = syntax.named(text, table)
        left_out = _identifiers(reader, [name for name in others if name not in typed])
        others = [name for name in others if name not in left_out]
    formula = syntax.begin(text, left, others, table)
    names, discrete = (
        [table.named(n, "The formula") for n in formula.variables],
        syntax.discrete(formula),
    )
    columns = [
        _variable(reader, n, own in discrete)
        for n, own in zip(names, formula.variables, strict=True)
    ]
    if formula.counts:
        outcomes = tuple(Column(name, reads_bounds=False) for name in outcome)
    elif left.expressions:
        outcomes = tuple(_variable(reader, name) for name in outcome)
    else:
        outcomes = (learn_label(reader, outcome[0]),)
    if (options.missing or "drop") == "drop":  # A blank is later filled from the rows of the fit.
        parts = [reader.values(column.name, column) for column in columns]
        is_complete = ~np.isnan([np.zeros(len(table.lines)), *parts]).any(axis=0)
        if not left.expressions:
            is_complete &= read_labels(reader, outcome[0], outcomes[0])[1]
        weight = next(iter(_named(reader, "weight")), None)
        weights = reader.weights(weight, np.zeros_like(is_complete)) if weight else 1.0
        columns = [
            with_fill(*pair, np.where(is_complete & np.isfinite(weights), weights, 0.0))
            for pair in zip(columns, parts, strict=True)
        ]
    return Schema(
        tuple(columns),
        label=" + ".join(left.names) if left.expressions else outcome[0],
        weight=next(iter(_named(reader, "weight")), None),
        header=tuple(n for n in table.names if n not in table.index or n in (*names, *outcome)),
        has_header=table.has_header,
        missing=options.missing or "drop",
        formula=formula,
        outcomes=outcomes,
    )


def _table_schema(reader: ColumnReader) -> Schema:
    options, table = reader.options, reader.table
    weight, label = (next(iter(_named(reader, role)), None) for role in ("weight", "label"))
    dropped, categorical = _named(reader, "drop", *DESIGN), _named(reader, "categorical")
    named = {label, weight, *categorical, *dropped, *_named(reader, "feature")}
    if index := [name for name in table.index if name not in named]:
        reader.note(f"Left out the stored index, {listed([*map(repr, index)])}.")
    usable = [name for name in table.names if name not in (weight, *index) and name not in dropped]
    if len(usable) < 2:
        only = listed(usable) or "none"
        raise ValueError(f"A label and a feature need two columns, but there is only {only}.")
    if not label:
        label = usable[-1]
        reader.note(f"The label is the last column, {label!r}; --label chooses another.")
    outcome = learn_label(reader, label)
    y, present = read_labels(reader, label, outcome)
    if not present.any():
        raise ValueError(f"The label column {label!r} is empty; --label chooses another.")
    weights = np.where(present, reader.weights(weight, present) if weight else 1.0, 0.0)
    names, found = [name for name in usable if name != label], []
    left_out = _identifiers(reader, names)
    for name in (name for name in names if name not in left_out):
        if name in categorical:
            found.append(Learned(learn_levels(reader, name, weights)))
            continue
        found.append(learn_column(reader, name, weights))
        if found[-1].column is None:
            reader.note(f"Column {name!r} has no values, and was left out.")
        elif name not in named and identifiers.is_counter(reader.column(name).numbers):
            reader.note(
                f"Column {name!r} counts the rows. If it is an identifier, "
                f"pass --drop {shlex.quote(name)}."
            )
    _refuse_headings(reader, label, y, found)
    return Schema(
        tuple(each.column for each in found if each.column is not None),
        label=label,
        weight=weight,
        header=tuple(name for name in table.names if name not in index),
        has_header=table.has_header,
        missing=options.missing or ("keep" if options.is_direct else "impute"),
        outcomes=(outcome,),
    )


def _weight_unit(reader: ColumnReader, name: str | None) -> float:
    """The scale of sampling weights is arbitrary, and must not set the penalty or count rows."""
    if name is None or not reader.options.sampling_weight:
        return 1.0
    weights = reader.weights(name, np.zeros(len(reader.table.lines), dtype=bool))
    weights = weights[np.isfinite(weights) & (weights > 0)]
    return float(weights.mean()) if len(weights) else 1.0


def learn_schema(reader: ColumnReader) -> Schema:
    text = reader.options.formula
    schema = _table_schema(reader) if text is None else _formula_schema(reader, text)
    schema = direct_schema(schema) if reader.options.is_direct else schema
    unit = _weight_unit(reader, schema.weight)
    matched = next(iter(_named(reader, "matched")), None)
    return replace(schema, na=reader.na, not_na=reader.not_na, weight_unit=unit, matched=matched)


def _repeating_identifier(reader: ColumnReader, schema: Schema) -> tuple[str, Array] | None:
    used = {
        schema.weight,
        *_named(reader, "strata", "time"),
        *(column.name for column in (*schema.columns, *schema.outcomes)),
    }
    return identifiers.grouping(reader, (n for n in reader.table.names if n not in used))


def implied_groups(reader: ColumnReader, schema: Schema) -> Array | None:
    """For the folds: the values of an identifier that repeats, and that the model does not use."""
    if reader.options.group or not reader.options.has_folds:
        return None
    if (found := _repeating_identifier(reader, schema)) is None:
        return None
    reader.note(
        f"Rows that share a value of {found[0]!r} stay in one fold; --group chooses another."
    )
    return found[1]


def question_independence(reader: ColumnReader, schema: Schema) -> None:
    options = reader.options
    if not options.has_errors or options.cluster or options.matched:
        return
    if found := _repeating_identifier(reader, schema):
        reader.note(
            f"The identifier {found[0]!r} repeats, but these errors take the rows as independent. "
            f"If rows that share it are alike, pass --cluster {shlex.quote(found[0])}, or clusters."
        )
