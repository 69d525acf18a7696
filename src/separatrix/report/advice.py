"""Signs that the data calls for another model than the one that was asked for."""

import numpy as np

from separatrix.certificate import Array
from separatrix.readers.schema import Data

LEAST_SETS, MOST_ROWS_A_SET = 10, 12


def _level_counts(table: Data) -> dict[str, int]:
    schema = table.schema
    return {
        column.name: len(np.unique(values))
        for column, values in zip(schema.columns, table.values, strict=False)
        if column.is_discrete or (column.kind == "category" and len(column.levels) >= LEAST_SETS)
    }


def other_models(table: Data, classes: Array, is_ordered: bool) -> list[str]:
    notes, outcomes = [], table.schema.outcomes
    if len(classes) > 2 and not is_ordered and any(column.is_ranked for column in outcomes):
        notes.append(
            f"The classes of {table.schema.label!r} come in a declared order, but this fit treats "
            "them as nominal. If they are ranked, --ordered or ordered=True fits proportional odds."
        )
    weights = table.sample_weight
    n_rows = len(table.lines) if weights is None else weights.sum()
    for name, count in _level_counts(table).items() if len(classes) == 2 else ():
        if count >= LEAST_SETS and n_rows <= MOST_ROWS_A_SET * count and not table.schema.matched:
            notes.append(
                f"{name!r} has a level for every {n_rows / count:.3g} rows, and so many "
                "coefficients bias the other odds ratios away from 1. If its levels are matched "
                f"sets, leave it out of the terms, and pass it as --matched, or matched={name!r}."
            )
    return notes
