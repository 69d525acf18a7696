"""The order of an outcome's classes."""

from typing import Any

import numpy as np

from separatrix.certificate import Array
from separatrix.readers.labels import cut_order
from separatrix.readers.levels import as_known_labels
from separatrix.readers.schema import Data, listed

AFFIRMATIVE = ("yes", "y", "true", "t", "positive", "pos")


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
        elif ranges := cut_order(classes, outcomes):
            return ranges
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


def case_class(table: Data, classes: Array, last: int) -> int:
    """Which of two classes holds the cases of matched sets: `last`, unless their names say
    otherwise, or they are text in no order and only the other has one row in each set.
    """
    if table.sets is None or len(classes) != 2 or classes.dtype.kind not in "UO":
        return last
    names = [str(name).casefold() for name in classes]
    for c in (last, 1 - last):
        if names[c] in ("case", "cases") or names[1 - c] in ("control", "controls"):
            return c
    if names[last] in AFFIRMATIVE or any(plan.is_ordered for plan in table.schema.outcomes):
        return last
    sets = np.unique(table.sets, return_inverse=True)[1]
    weights = 1.0 if table.sample_weight is None else table.sample_weight
    counts = np.array([np.bincount(sets, weights * (table.y == name)) for name in classes])
    is_single = (counts[:, counts.all(axis=0)] == 1).all(axis=1)
    return 1 - last if is_single[1 - last] and not is_single[last] else last
