"""The order of an outcome's classes."""

from typing import Any

import numpy as np

from separatrix.readers.levels import as_known_labels
from separatrix.readers.schema import Data, listed


def class_order(table: Data, typed: Any = True) -> tuple[Any, ...]:
    """The classes from the lowest: as typed, or with True as declared, or by their numbers."""
    assert table.y is not None
    classes, outcomes, label = np.unique(table.y), table.schema.outcomes, table.schema.label
    if table.schema.formula and table.schema.formula.counts:
        raise ValueError("An ordered fit needs one outcome, and not counts. Weights count rows.")
    if typed is True:
        is_declared = len(outcomes) == 1 and outcomes[0].is_ranked
        if is_declared and not (table.schema.formula and table.schema.formula.left):
            typed = outcomes[0].levels
        elif classes.dtype.kind in "biuf":
            return tuple(classes.tolist())
        else:
            raise ValueError(
                f"The classes of {label!r} are text with no declared order: "
                f"{listed(classes.tolist())}. List them from the lowest, as --ordered A,B,C or "
                "ordered=[...], or make the column an ordered categorical."
            )
    numbers = as_known_labels(np.array([str(each) for each in typed], str), classes)[0]
    numbers = numbers[numbers >= 0]
    if lacking := np.delete(classes, numbers).tolist():
        raise ValueError(f"The order of the classes of {label!r} lacks {listed(lacking)}.")
    if len(numbers) > len(classes):
        repeated = classes[np.bincount(numbers) > 1].tolist()
        raise ValueError(f"The order of the classes of {label!r} repeats {listed(repeated)}.")
    return tuple(classes[numbers].tolist())
