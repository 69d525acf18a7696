"""What a column does to the probabilities: on average over the rows, and along its range."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from separatrix.certificate import Array
from separatrix.data.threads import own_threads
from separatrix.forking import cached_property
from separatrix.inference.response import Response
from separatrix.inference.variables import Variable, Variables, spelled

SCORE_STEP = 1e-5  # For a central difference of the probabilities.
CURVE_POINTS, MOST_CURVES = 200, 6
CURVE_QUANTILES = (0.1, 0.5, 0.9)  # Of a number that has a curve for each of a few values.
SETTLED = 1e-12  # The slope of a probability in a score, where it has reached its limit.
ALIASED = "it needs a combination of values that no fitted row has, such as an empty cell"
CUSP = "a term's slope is infinite at some rows, as that of a square root is at 0"
INFINITE = "the separation makes its slope infinite. As a factor(), it has a finite difference"
UNDETERMINED = "it sets infinite terms against each other, and the data does not say which wins"
NO_PROBABILITIES = (
    "A conditional fit has no marginal effects, since it does not estimate each set's baseline "
    "risk. Report odds ratios, from the table or from a contrast."
)


def shown_classes(response: Response) -> list[int]:
    """Of two, only the one that is not the reference."""
    k = len(response.model.classes)
    return [1 - response.analysis.request.reference] if k == 2 else list(range(k))


class _Effect(NamedTuple):
    term: str
    values: Array | None = None  # For each class.
    gradients: Array | None = None  # None if it has no error.
    reason: str = ""  # Why it has no values.


class _Averages:
    """Over the fitted rows."""

    def __init__(self, response: Response, variables: Variables) -> None:
        self.response, self.variables = response, variables

    @cached_property
    def _scores(self) -> Array:
        return self.response.moves(self.variables.X) + self.response.model.intercept

    @cached_property
    def _slopes(self) -> Array:
        return self.response.score_slopes(self._scores)

    @cached_property
    def _curvatures(self) -> Array:
        """How those slopes change as all the scores rise together."""
        ahead, behind = (self.response.score_slopes(self._scores + s * SCORE_STEP) for s in (1, -1))
        return (ahead - behind) / (2 * SCORE_STEP)

    def _slope(self, slopes: Array, spread: float) -> tuple[Array, Array]:
        response, X, weights = self.response, self.variables.X, self.variables.weights
        moves = response.moves(slopes)
        if response.model.rule.is_cumulative or moves.shape[1] == 1:
            # The scores move as one, so every column shares the same derivatives.
            rates = weights * moves[:, 0]
            through_scores = response.in_gamma(self._curvatures * rates[:, None, None], X)
            direct = response.in_gamma(self._slopes, slopes * weights[:, None], has_intercept=False)
            return np.tensordot(rates, self._slopes, 1).sum(axis=1), through_scores + direct
        steps = SCORE_STEP / np.maximum(abs(moves).max(axis=1), 1 / spread)
        change, weights = slopes * steps[:, None], weights / (2 * steps)
        ahead, behind = (response.average(X + side * change, weights) for side in (1, -1))
        return ahead[0] - behind[0], ahead[1] - behind[1]

    def of_number(self, variable: Variable) -> _Effect:
        slopes, estimable = self.variables.slopes(variable.place), self.response.estimable
        spread = self.variables.values[variable.place].std() or 1
        if np.isnan(slopes).any():
            return _Effect(variable.name, reason=CUSP)
        if estimable.is_aliased(slopes * spread, is_change=True).any():
            return _Effect(variable.name, reason=ALIASED)
        drifts = estimable.drifts(slopes * spread, is_change=True)
        # A row whose probabilities have reached 0 and 1 has no slope, however its score moves.
        if drifts.any() and abs(self._slopes @ drifts).max() > SETTLED * abs(drifts).max():
            return _Effect(variable.name, reason=INFINITE)
        return _Effect(variable.name, *self._slope(slopes, spread))

    def of_levels(self, variable: Variable) -> Iterator[_Effect]:
        response, variables, estimable = self.response, self.variables, self.response.estimable
        tables = (variables.features({variable.place: value}).X for value in variable.values)
        base = response.average(first := next(tables), variables.weights)
        form = "{}[T.{}]" if variables.schema.formula else "{}={}"
        for label, X in zip(variable.labels[1:], tables, strict=True):
            name = variable.name if variable.column.is_truth else form.format(variable.name, label)
            drifting = estimable.drifts(X - first, is_change=True).any(axis=(1, 2))
            if any(estimable.is_aliased(each).any() for each in (first, X)):
                yield _Effect(name, reason=ALIASED)
            elif (
                drifting.any()
                and estimable.is_open(np.vstack([first[drifting], X[drifting]])).any()
            ):
                yield _Effect(name, reason=UNDETERMINED)
            else:
                P, gradients = response.average(X, variables.weights)
                # The delta method would take the limits of 0 and 1 as known.
                yield _Effect(name, P - base[0], None if drifting.any() else gradients - base[1])


@own_threads()
def marginal_effects(
    response: Response, variables: Variables
) -> tuple[list[tuple[Any, ...]], dict[str, list[str]]]:
    """Rows of a class's number, a term, and the `estimate` of its average effect; and for each
    reason to give none, the terms.
    """
    if response.model.rule.is_relative:
        raise ValueError(NO_PROBABILITIES)
    averages, rows = _Averages(response, variables), []
    withheld: dict[str, list[str]] = {}
    for variable in map(variables.__getitem__, range(len(variables.values))):
        effects = (
            averages.of_levels(variable) if variable.labels else [averages.of_number(variable)]
        )
        for term, values, gradients, reason in effects:
            if reason:
                withheld.setdefault(reason, []).append(term)
            for c in shown_classes(response):
                value = np.nan if values is None else float(values[c])
                if gradients is None:
                    rows.append((c, term, value, *[np.nan] * 4))
                else:
                    rows.append((c, term, *response.analysis.estimate(value, gradients[c])))
    return sorted(rows, key=lambda row: row[0]), withheld


@dataclass(frozen=True)
class Curves:
    """The probabilities along a column, with the others at their typical values.

    For a conditional fit they are odds ratios, against the column's own typical value.
    """

    variable: Variable
    points: Array
    by: Variable | None
    groups: list[str]  # The values of `by`.
    classes: list[int]
    bands: Array  # (groups, value and two limits, points, classes)
    held: dict[str, str]
    against: str | None


def _groups(variables: Variables, by: Variable) -> dict[str, float]:
    x = variables.values[by.place]
    if not by.labels:
        values = np.unique(x)
        if len(values) > len(CURVE_QUANTILES):
            values = np.unique(np.quantile(x, CURVE_QUANTILES, method="nearest"))
        return {_brief(by, value): value for value in values.tolist()}
    counts = np.array([variables.weights @ (x == value) for value in by.values])
    commonest = np.sort(np.argsort(-counts, kind="stable")[:MOST_CURVES])
    return {by.labels[j]: by.values[j] for j in commonest}


def _brief(variable: Variable, value: float) -> str:
    is_plain = variable.column.kind == "number" and not variable.labels and abs(value) < 1e6
    return spelled(variable.column, float(f"{value:.4g}") if is_plain else value)


def curves(
    response: Response, variables: Variables, variable: Variable, by: Variable | None = None
) -> Curves:
    """One for each of a few values of `by`: by default, the first column that it interacts with."""
    place, x = variable.place, variables.values[variable.place]
    if by is None and (partners := variables.partners(place)):
        by = variables[partners[0]]
    if by is not None and by.place == place:
        raise ValueError(f"The curves along {variable.name!r} must be by another column.")
    points = (
        np.array(variable.values)
        if variable.labels
        else np.linspace(x.min(), x.max(), CURVE_POINTS)
    )
    typical: dict[int, Any] = {j: variables.typical(j) for j in range(len(variables.values))}
    origin = variable.values[0] if variable.labels else typical[place]
    is_relative, classes, bands = response.model.rule.is_relative, shown_classes(response), []
    groups = {"": np.nan} if by is None else _groups(variables, by)
    for value in groups.values():
        chosen = typical | {place: np.append(points, origin)} | ({by.place: value} if by else {})
        found = variables.features(chosen, np.zeros(len(points) + 1, int))
        if is_relative:
            with np.errstate(over="ignore"):
                band = np.exp(response.log_odds_ratios(found.X - found.X[-1]))[..., None]
        else:
            band = response.probabilities(found.X)[..., classes]
        band[:, np.any([np.zeros(len(found.X)), *found.undefined.values()], axis=0)] = np.nan
        bands.append(band[:, :-1])
    others = variables.partners(place) if is_relative else list(typical)
    held = {
        variables[j].name: _brief(variables[j], typical[j])
        for j in others
        if j not in (place, by and by.place)
    }
    against = variable.labels[0] if variable.labels else _brief(variable, origin)
    return Curves(
        variable,
        points,
        by,
        list(groups),
        classes,
        np.array(bands),
        held,
        against if is_relative else None,
    )
