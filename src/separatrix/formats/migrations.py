"""The records of earlier format versions as today's. A model goes on reading cells as it did."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from separatrix.families.table import SPECS, spec_of
from separatrix.models.model import Model
from separatrix.models.schema import Column

Fields = Mapping[str, Any]


def _model_of_version_1(model: Fields, results: Fields) -> Fields:
    """Version 1 kept every result in one mapping."""
    facts, params = (
        {"is_reliable": True, "is_matrix": False, "survey_df": None, **model["facts"]},
        model["params"],
    )
    found = [
        kind(*(facts[key] for key in keys.split()))
        for kind, keys in results.values()
        if facts.keys() >= {*keys.split()}
    ]
    return {key: value for key, value in model.items() if key != "facts"} | {
        "results": tuple(found),
        "file_order": facts.get("file_order"),
        "platt": facts.get("platt"),
        "column_names": facts.get("feature_names_in_"),
        "break_ties": params.get("break_ties", False),
        "shows_pairs": params.get("decision_function_shape") == "ovo",
    }


def _formula_of_version_2(formula: Fields) -> Fields:
    """It was parsed anew from its whole text, and only plain columns could be counts."""
    return {
        **formula,
        "available": tuple(name for name in formula["available"] if name in formula["variables"]),
        "right": formula["text"].partition("~")[2],
        "left": tuple(f"`{name}`" for name in formula["counts"]),
        "left_variables": formula["counts"],
        "counts_truths": False,
    }


def _schema_of_version_2(schema: Fields) -> Fields:
    counts = schema["formula"].counts if schema.get("formula") else ()
    return {
        **schema,
        "columns": tuple(replace(column, reads_bounds=False) for column in schema["columns"]),
        "outcomes": tuple(Column(name, reads_bounds=False) for name in counts),
    }


def upgraded(name: str, fields: Fields, results: Fields) -> Fields:
    """A record's fields show its version. `results` is the table of a model's results."""
    if name == "Model" and "facts" in fields:
        return _model_of_version_1(fields, results)
    if name == "Formula" and "right" not in fields:
        return _formula_of_version_2(fields)
    if name == "Schema" and "outcomes" not in fields:
        return _schema_of_version_2(fields)
    return fields


def trimmed(record: Any, fields: Fields) -> Any:
    """Before version 3, a model kept values for each training row that it does not show."""
    if isinstance(record, Model) and "prior_shift" not in fields and record.estimator in SPECS:
        return spec_of(record).without_rows(record)
    return record
