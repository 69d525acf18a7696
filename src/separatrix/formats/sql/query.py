"""The query: its steps read the cells, add up the scores, and give a label and probabilities."""

from collections.abc import Sequence
from itertools import pairwise

from separatrix.formats.sql.columns import Step, steps_of
from separatrix.formats.sql.syntax import case, label, name, nested, number, total
from separatrix.models.model import Model
from separatrix.models.rules import pairs
from separatrix.models.schema import Schema
from separatrix.readers.files import layout_of

MOST_COLUMNS = 1_600  # In one SELECT of PostgreSQL.
MOST_CLASSES = 200  # The query grows with the square of this.
# These keep a planner from pasting each step into every use of it.
FENCES = {"sqlite": " LIMIT -1 OFFSET 0", "postgres": " OFFSET 0", "duckdb": ""}


def _outputs(model: Model, dialect: str) -> Step:
    def largest(terms: Sequence[str]) -> str:
        return nested(
            terms, lambda some: f"{'MAX' if dialect == 'sqlite' else 'GREATEST'}({', '.join(some)})"
        )

    def exp(term: str) -> str:
        """PostgreSQL calls an overflow or an underflow an error."""
        return f"EXP({'MIN' if dialect == 'sqlite' else 'LEAST'}({largest([term, '-700'])}, 700))"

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
    for c, (w, b) in enumerate(zip(model.coef, model.intercept, strict=True)):
        terms = [f"CAST({number(b)} AS DOUBLE PRECISION)"]
        for j, (column, own) in enumerate(zip(schema.columns, schema.owned(), strict=True)):
            used = [(str(n), number(v)) for n, v in enumerate(w[own], column.has_reference) if v]
            if used and column.kind == "category":
                terms.append(case(f"x{j}", used, 0))
            elif used:
                terms.append(f"{used[0][1]} * x{j}")
        scores[f"s{c}"] = total(terms)
    return scores


def _reading(schema: Schema, dialect: str) -> list[Step]:
    """All columns' steps side by side. One that has ended is carried along."""
    columns = {f"x{j}": steps_of(plan, f"x{j}", dialect) for j, plan in enumerate(schema.plans)}
    merged: list[Step] = [{} for _ in range(max(map(len, columns.values())))]
    for x, own in columns.items():
        for place, step in enumerate(merged):
            step |= own[place] if place < len(own) else {x: x}
    return merged


def _select(step: Step, source: str) -> str:
    carried = [key for key, value in step.items() if key == value]
    lines = [f"{value} AS {key}" for key, value in step.items() if key != value]
    return (
        "SELECT\n  "
        + ",\n  ".join([", ".join(carried)] * bool(carried) + lines)
        + f"\nFROM {source}"
    )


def _require_size(n_columns: int, model: Model) -> None:
    if max(n_columns, len(model.intercept) + 1) > MOST_COLUMNS or len(model.classes) > MOST_CLASSES:
        raise ValueError(
            f"SQL is past its limits of {MOST_COLUMNS:,} columns and {MOST_CLASSES} classes."
        )


def write(model: Model, dialect: str) -> tuple[str, list[str]]:
    """The query, and notes on what it cannot say."""
    if model.coef is None or (model.break_ties and len(model.classes) > 2):
        raise ValueError("SQL takes linear models without break_ties. Export this one --to onnx.")
    known = model.schema
    _require_size(len(known.columns) if known and known.is_table else model.n_features, model)
    schema = layout_of(known, model.n_features, model.column_names)
    steps = [*_reading(schema, dialect), _scores(model, schema)]
    _require_size(max(map(len, steps)), model)
    names = [*(f"step{place}" for place in range(1, len(steps))), "scores"]
    tables = [
        f"{own} AS (\n{_select(step, source)}{FENCES[dialect]}\n)"
        for own, step, source in zip(names, steps, ["data", *names], strict=False)
    ]
    query = "WITH " + ",\n".join(tables) + f"\n{_select(_outputs(model, dialect), 'scores')};\n"
    is_lost = model.has_probabilities and not model.rule.is_softmax_of_class_scores
    return query, ["The query gives labels, but no probabilities."] * is_lost
