"""The query: its steps read the cells, add up the scores, and give a label and probabilities."""

import csv
from collections.abc import Sequence
from itertools import pairwise

from separatrix.formats.sql.columns import Step, steps_of
from separatrix.formats.sql.dialects import translated
from separatrix.formats.sql.syntax import case, label, name, nested, number, total
from separatrix.formats.sql.terms import term_of
from separatrix.models.effects import effects_of
from separatrix.models.model import Model
from separatrix.models.rules import pairs
from separatrix.models.schema import Schema
from separatrix.readers.files import layout_of
from separatrix.readers.schema import find_column

MOST_COLUMNS = 1_600  # In one SELECT of PostgreSQL.
MOST_CLASSES = 200  # The query grows with the square of this.
PREFIX = "separatrix_"  # Of the steps' names, which must differ from the user's table's.


def _targets(model: Model) -> Step:
    """A prediction of 1 or 0 for each target, and then each one's probability."""
    labels, chances = {}, {}
    for c, target in enumerate(model.classes.tolist()):
        labels[name(f"prediction_{target}")] = case(
            "", [(f"s{c} > 0", 1), (f"s{c} <= 0", 0)], "NULL"
        )
        chance = f"1 / (1 + EXP(LEAST(GREATEST(-s{c}, -700), 700)))"
        chances[name(f"p_{target}")] = case("", [(f"s{c} IS NOT NULL", chance)], "NULL")
    return labels | chances


def _outputs(model: Model) -> Step:
    if model.rule.is_multilabel:
        return _targets(model)

    def largest(terms: Sequence[str]) -> str:
        return nested(terms, lambda some: f"GREATEST({', '.join(some)})")

    def exp(term: str) -> str:
        """PostgreSQL calls an overflow or an underflow an error."""
        return f"EXP(LEAST({largest([term, '-700'])}, 700))"

    k, labels = len(model.classes), [label(each) for each in model.classes.tolist()]
    scores = [f"s{c}" for c in range(len(model.intercept))]
    table, ranks = ["0", *scores] if len(scores) == 1 else scores, []
    if model.takes_votes:
        wins: list[list[str]] = [[] for _ in range(k)]
        for score, (i, j) in zip(scores, pairs(k), strict=True):
            won = f"{score} {'>=' if model.order[i] > model.order[j] else '>'} 0"
            wins[i].append(case("", [(won, 1)], 0))
            wins[j].append(case("", [(won, 0)], 1))
        ranks = [total(own) for own in wins]
    chances = []
    if model.rule.is_cumulative:
        ends = ["1", *(f"1 / (1 + {exp(f'-{score}')})" for score in scores), "0"]
        chances = [f"({below} - {above})" for below, above in pairwise(ends)]
        ranks = chances if k > 2 else []
    ranks = ranks or (table if k > 2 else [f"{table[0]} + {number(model.cut)}", table[1]])
    *first, last = model.tie_order.tolist()
    best = case(largest(ranks), [(ranks[c], labels[c]) for c in first], labels[last])
    outputs = {"prediction": best}
    if model.prior_shift is not None:
        table = [
            f"({s} + {number(shift)})" for s, shift in zip(table, model.prior_shift, strict=True)
        ]
    if model.rule.has_log_odds:
        for score, each in zip(table, model.classes.tolist(), strict=True):
            others = total([exp(f"{other} - {score}") for other in table])
            outputs[name(f"p_{each}")] = f"1 / {others}"
    for chance, each in zip(chances, model.classes.tolist(), strict=False):
        outputs[name(f"p_{each}")] = chance
    if model.rule.is_relative:
        outputs["log_odds_ratio"] = scores[0] if model.positive else f"-{scores[0]}"
    is_known = f"{total(scores)} IS NOT NULL"  # GREATEST would pass over a NULL.
    return {key: case("", [(is_known, value)], "NULL") for key, value in outputs.items()}


def _scores(model: Model, schema: Schema) -> Step:
    assert model.coef is not None
    scores = {}
    if model.basis is not None:
        effects = effects_of(model)
        for c, b in enumerate(model.intercept):
            parts = [term_of(effect, c) for effect in effects]
            scores[f"s{c}"] = total([f"CAST({number(b)} AS DOUBLE)", *parts])
        return scores
    for c, (w, b) in enumerate(zip(model.coef, model.intercept, strict=True)):
        terms = [f"CAST({number(b)} AS DOUBLE)"]
        for j, (column, own) in enumerate(zip(schema.columns, schema.owned(), strict=True)):
            used = [(str(n), number(v)) for n, v in enumerate(w[own], column.has_reference) if v]
            if used and column.kind == "category":
                terms.append(case(f"x{j}", used, 0))
            elif used:
                terms.append(f"{used[0][1]} * x{j}")
        scores[f"s{c}"] = total(terms)
    return scores


def _reading(schema: Schema) -> list[Step]:
    """All columns' steps side by side. One that has ended is carried along."""
    columns = {f"x{j}": steps_of(plan, f"x{j}") for j, plan in enumerate(schema.plans)}
    merged: list[Step] = [{} for _ in range(max(map(len, columns.values())))]
    for x, own in columns.items():
        for place, step in enumerate(merged):
            step |= own[place] if place < len(own) else {x: x}
    return merged


def _select(step: Step, source: str) -> str:
    lines = [value if key == value else f"{value} AS {key}" for key, value in step.items()]
    return f"SELECT {', '.join(lines)} FROM {source}"


def _source(table: str | None) -> str:
    """Dots part a name such as bank.loans, unless they are within double quotes."""
    if table is None:
        return "data"
    parts = next(csv.reader([table.replace("\n", "\0")], delimiter="."), [])
    if not (0 < len(parts) <= 3 and all(parts)):
        raise ValueError(f"--table needs a name such as loans or bank.loans, not {table!r}.")
    return ".".join(map(name, parts)) + " AS data"


def _kept(keep: Sequence[str], schema: Schema, outputs: Step) -> dict[str, str]:
    """The quoted name of each column to copy through, by its name within the query."""
    known = [column for column in schema.header if column]
    names = dict.fromkeys(find_column(column, known) or column for column in keep)
    taken = {key.strip('"').casefold() for key in outputs}
    for column in names:
        if not column or column.casefold() in taken:
            raise ValueError(f"--keep names {column!r}, which is also a column of the predictions.")
    return {f"kept{place}": name(column) for place, column in enumerate(names)}


def _require_size(n_columns: int, model: Model) -> None:
    if max(n_columns, len(model.intercept) + 1) > MOST_COLUMNS or len(model.classes) > MOST_CLASSES:
        raise ValueError(
            f"SQL is past its limits of {MOST_COLUMNS:,} columns and {MOST_CLASSES} classes."
        )


def write(
    model: Model, dialect: str, keep: Sequence[str] = (), table: str | None = None
) -> tuple[str, list[str]]:
    """The query, and notes on what it cannot say."""
    if model.coef is None or (model.break_ties and len(model.classes) > 2):
        raise ValueError("SQL takes linear models without break_ties. Export this one --to onnx.")
    known = model.schema
    _require_size(len(known.columns) if known and known.is_table else model.n_features, model)
    schema = layout_of(known, model.n_features, model.column_names)
    outputs, (first, *later) = _outputs(model), [*_reading(schema), _scores(model, schema)]
    kept = _kept(keep, schema, outputs)
    steps = [first | {key: f"data.{column}" for key, column in kept.items()}]
    steps += [step | {key: key for key in kept} for step in later]
    _require_size(max(map(len, steps)), model)
    names = [f"{PREFIX}{place + 1}" for place in range(len(steps))]
    tables = [
        f"{own} AS ({_select(step, source)})"
        for own, step, source in zip(names, steps, [_source(table), *names], strict=False)
    ]
    last = dict(list(outputs.items())[:1]) | {c: key for key, c in kept.items()} | outputs
    query = translated(f"WITH {', '.join(tables)} {_select(last, names[-1])}", dialect)
    is_lost = model.has_probabilities and not model.rule.exports_probabilities
    return query, ["The query gives labels, but no probabilities."] * is_lost
