"""What a column does to the probabilities: on average over the rows, and along its range."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from separatrix.certificate import Array
from separatrix.inference.response import Response
from separatrix.inference.variables import Variable, Variables, spelled

SCORE_STEP = 1e-5  # For a central difference of the probabilities.
CURVE_POINTS, MOST_CURVES = 200, 6
CURVE_QUANTILES = (0.1, 0.5, 0.9)  # Of a number that has a curve for each of a few values.
NO_PROBABILITIES = (
    "A conditional fit has no marginal effects, since it does not estimate each set's baseline "
    "risk. Report odds ratios, from the table or from a contrast."
)


def shown_classes(response: Response) -> list[int]:
    """Of two, only the one that is not the reference."""
    k = len(response.model.classes)
    return [1 - response.analysis.request.reference] if k == 2 else list(range(k))


def _average_slope(response: Response, variables: Variables, place: int) -> tuple[Array, Array]:
    slopes, spread = variables.slopes(place), variables.values[place].std() or 1
    steps = SCORE_STEP / np.maximum(abs(response.moves(slopes)).max(axis=1), 1 / spread)
    change, weights = slopes * steps[:, None], variables.weights / (2 * steps)
    ahead, behind = (response.average(variables.X + side * change, weights) for side in (1, -1))
    return ahead[0] - behind[0], ahead[1] - behind[1]


def _effects_of(
    response: Response, variables: Variables, variable: Variable
) -> Iterator[tuple[str, Array, Array]]:
    if not variable.labels:
        yield variable.name, *_average_slope(response, variables, variable.place)
        return
    first, *others = (
        response.average(variables.features({variable.place: value}).X, variables.weights)
        for value in variable.values
    )
    form = "{}[T.{}]" if variables.schema.formula else "{}={}"
    for label, (P, gradients) in zip(variable.labels[1:], others, strict=True):
        name = variable.name if variable.column.is_truth else form.format(variable.name, label)
        yield name, P - first[0], gradients - first[1]


def marginal_effects(response: Response, variables: Variables) -> list[tuple[Any, ...]]:
    """Rows of a class's number, a term, and the `estimate` of its average effect."""
    if response.model.rule.is_relative:
        raise ValueError(NO_PROBABILITIES)
    analysis, rows = response.analysis, []
    diverging = {
        e.feature for e, ok in zip(analysis.entries, analysis.is_finite, strict=True) if not ok
    }
    for place, own in enumerate(variables.schema.owned()):
        # At a limit some probabilities are 0 or 1, and the delta method would take them as known.
        has_error = diverging.isdisjoint(own)
        for term, effects, gradients in _effects_of(response, variables, variables[place]):
            for c in shown_classes(response):
                found = analysis.estimate(float(effects[c]), gradients[c])
                rows.append((c, term, *(found if has_error else (found[0], *[np.nan] * 4))))
    return sorted(rows, key=lambda row: row[0])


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
