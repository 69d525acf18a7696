"""The data's own columns, before a formula has made features of them."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from separatrix.certificate import Array
from separatrix.forking import cached_property
from separatrix.models.schema import Column
from separatrix.readers.encoding import Features, features
from separatrix.readers.schema import Data, find_column, listed

SAMPLE_ROWS, MOST_VALUES = 8, 2_000  # For telling a column of steps from one with slopes.
NUDGE = 1e-5  # Of a column's spread.
NUDGE_SHARE = 1e-4  # Of a positive value, whose logarithm may be in use.
JUMP = 1e-2  # Of a feature's range. A nudge that moves it further has crossed a step.
FINER = 16  # Under a nudge this much smaller, a finite slope stays as it was.


@dataclass(frozen=True)
class Variable:
    """A column. If it acts through levels, `values` has one for each, from the reference."""

    place: int
    column: Column
    labels: tuple[str, ...] = ()
    values: tuple[float, ...] = ()

    @property
    def name(self) -> str:
        return self.column.name


def spelled(column: Column, value: float) -> str:
    if column.kind == "category":
        return column.levels[int(value)]
    if column.kind == "date":
        return str(np.datetime64(int(np.floor(value)), "D"))
    return str(bool(value)) if column.is_truth else f"{value:.10g}"


class Variables:
    """Of the fitted rows that have weight."""

    def __init__(self, table: Data) -> None:
        if len(table.values) != len(table.schema.columns) or not table.schema.is_table:
            raise ValueError(
                "Effects need the columns of the table that was fitted. An svmlight file has "
                "none, and nor has a result that an earlier release pickled: fit that again."
            )
        weights = np.ones(len(table.lines)) if table.sample_weight is None else table.sample_weight
        self.schema, used = table.schema, np.flatnonzero(weights)
        self.weights = weights[used] / weights.sum()
        self.values = [column[used] for column in table.values]
        self._known: dict[int, Variable] = {}

    def features(self, changes: Mapping[int, Array | float], rows: Array | None = None) -> Features:
        """Of these rows, or of all, with other values in some columns."""
        n = len(self.weights) if rows is None else len(rows)
        parts = [
            np.zeros(n) + changes[j] if j in changes else column if rows is None else column[rows]
            for j, column in enumerate(self.values)
        ]
        return features(self.schema, parts, n, dense=True)

    @cached_property
    def X(self) -> Array:
        return self.features({}).X

    @cached_property
    def _ranges(self) -> Array:
        return np.ptp(self.X, axis=0)

    def slopes(self, place: int, rows: Array | None = None) -> Array:
        """Of the features in a column. A step, or the end of a term's domain, is not crossed.

        An infinite slope is NaN.
        """
        whole = self.values[place]
        x, X = (whole, self.X) if rows is None else (whole[rows], self.X[rows])
        own, formula = self.schema.owned()[place], self.schema.formula
        if not formula or [formula.features[j] for j in own] == [formula.variables[place]]:
            return np.broadcast_to(np.eye(1, X.shape[1], own[0]), X.shape)
        nudges = np.full(len(x), NUDGE * (whole.std() or 1))
        if whole.min() >= 0:
            nudges = np.where(x > 0, np.minimum(nudges, NUDGE_SHARE * x), nudges)
        nudges = np.maximum(nudges, 4 * np.spacing(abs(x)))
        rise, run = np.zeros(X.shape), np.zeros(len(x))
        changes, is_edge = {}, x == 0
        for side in (1, -1):
            found = self.features({place: (moved := x + side * nudges)}, rows)
            change = found.X - X
            is_defined = ~np.any([np.zeros(len(x)), *found.undefined.values()], axis=0)
            changes[side] = abs(change[:, own]) * is_defined[:, None]
            is_smooth = is_defined & (
                abs(change) <= np.where(self._ranges, JUMP * self._ranges, np.inf)
            ).all(1)
            rise += change * (side * is_smooth[:, None])
            run += abs(moved - x) * is_smooth
            is_edge |= ~is_smooth
        edges = np.flatnonzero(is_edge)
        for side, sizes in changes.items() if len(edges) else ():
            near = {place: (x + side * nudges / FINER)[edges]}
            found = self.features(near, edges if rows is None else rows[edges])
            coarse, fine = sizes[edges], abs(found.X - X[edges])[:, own]
            # The change shrinks, unlike a step's, but more slowly than the nudge.
            is_cusp = (1.05 * coarse / FINER < fine) & (fine < 0.99 * coarse)
            rise[edges[(is_cusp & (coarse > NUDGE**2 * self._ranges[own])).any(axis=1)]] = np.nan
        return rise / np.where(run > 0, run, 1)[:, None]

    def _steps(self, place: int) -> tuple[list[str], list[float]]:
        """The ranges within which a column changes no feature. None if it has a slope."""
        x, column = self.values[place], self.schema.columns[place]
        own = self.schema.owned()[place]
        # The rows where its features are largest show them, whatever they are multiplied by.
        rows = np.unique([*abs(self.X[:, own]).argmax(axis=0), *range(min(SAMPLE_ROWS, len(x)))])
        if not own or self.slopes(place, rows).any() or self.slopes(place).any():
            return [], []
        distinct = np.unique(x)
        if len(distinct) > MOST_VALUES:
            distinct = np.quantile(x, np.linspace(0, 1, MOST_VALUES), method="nearest")
        grid = self.features({place: np.repeat(distinct, len(rows))}, np.tile(rows, len(distinct)))
        patterns = grid.X[:, own].reshape(len(distinct), -1)
        runs = np.split(distinct, np.flatnonzero(np.diff(patterns, axis=0).any(axis=1)) + 1)
        ends = [dict.fromkeys(spelled(column, value) for value in run[[0, -1]]) for run in runs]
        return [" to ".join(each) for each in ends], [run[len(run) // 2] for run in runs]

    def _reference(self, place: int, values: list[float]) -> int:
        """The level that adds nothing by itself, or else the first."""
        own, formula = self.schema.owned()[place], self.schema.formula
        if formula:
            alone = (formula.variables[place],)
            own = [j for _, its, used in formula.terms if used == alone for j in its]
        X = self.features({place: np.array(values)}, np.zeros(len(values), int)).X
        return int(X[:, own].any(axis=1).argmin())

    def _variable(self, place: int) -> Variable:
        column = self.schema.columns[place]
        if column.kind == "category" or column.is_discrete or column.is_truth:
            values = np.unique(self.values[place]).tolist()
            labels = [spelled(column, value) for value in values]
        else:
            labels, values = self._steps(place)
        if len(values) > 1:
            first = self._reference(place, values)
            labels.insert(0, labels.pop(first))
            values.insert(0, values.pop(first))
        return Variable(place, column, tuple(labels), tuple(values))

    def __getitem__(self, place: int) -> Variable:
        if place not in self._known:
            self._known[place] = self._variable(place)
        return self._known[place]

    def named(self, name: str) -> Variable:
        names = [column.name for column in self.schema.columns]
        if (found := find_column(str(name), names)) is None:
            raise ValueError(
                f"The fit has no column {name!r}. Its columns are {listed(names, 30)}."
            )
        return self[names.index(found)]

    def typical(self, place: int) -> float:
        """The mean of a number, and the commonest of levels."""
        x, column = self.values[place], self.schema.columns[place]
        if column.kind == "category" or column.is_discrete or column.is_truth:
            distinct, places = np.unique(x, return_inverse=True)
            return float(distinct[np.bincount(places, self.weights).argmax()])
        mean = float(x[0] + self.weights @ (x - x[0]))
        if self.features({place: mean}, np.zeros(1, int)).undefined or self[place].labels:
            return float(x[abs(x - mean).argmin()])
        return mean

    def partners(self, place: int) -> list[int]:
        """The columns that share a term with this one."""
        if (formula := self.schema.formula) is None:
            return []
        own = formula.variables[place]
        names = [name for _, _, used in formula.terms if own in used for name in used]
        return [formula.variables.index(name) for name in dict.fromkeys(names) if name != own]
