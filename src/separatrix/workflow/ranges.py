"""Cells of a later file that lie far outside their column's range in training."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from separatrix.basis import BLANK
from separatrix.certificate import Array
from separatrix.models.effects import spelled
from separatrix.models.model import Model
from separatrix.models.results import Typical
from separatrix.models.schema import Column
from separatrix.readers.schema import counted

FAR = 0.5  # Of a column's range in training: a value this far beyond it is noted.


@dataclass(frozen=True)
class Far:
    is_far: Array  # For each row.
    limits: str  # The training range.


def shown(column: Column, value: float) -> str:
    return spelled(column, value, 6) if column.kind == "date" else f"{value:.6g}"


def _codes(model: Model, place: int) -> Array:
    """A code has an effect of its own, wherever it lies."""
    terms = () if model.basis is None else model.basis.terms
    return next((t.axes[0].values for t in terms if t.columns == (place,)), np.array([BLANK]))


def far_cells(model: Model, parts: Sequence[Array]) -> dict[int, Far]:
    """By the place of each column that has any. `parts` are the columns, as numbers."""
    typical, schema, found = model.result(Typical), model.schema, {}
    if typical is None or schema is None or schema.formula:
        return {}
    for place, (column, own) in enumerate(zip(schema.columns, schema.owned(), strict=True)):
        if column.kind == "category":
            continue
        low, high, cells = typical.low[own[0]], typical.high[own[0]], parts[place]
        room = FAR * (high - low) + 1e-9 * abs(high)
        is_far = (cells < low - room) | (cells > high + room)
        is_far[is_far] = ~np.isin(cells[is_far], _codes(model, place))
        if is_far.any():
            found[place] = Far(is_far, f"{shown(column, low)} to {shown(column, high)}")
    return found


def far_note(model: Model, name: str, limits: str, count: int, example: str) -> str:
    beyond = "Its curve is flat there."
    if model.basis is None:
        beyond = "The model can only extrapolate there."
    return (
        f"Column {name!r} is far outside its training range of {limits} in "
        f"{counted(count, 'row')}, such as {example}. {beyond}"
    )
