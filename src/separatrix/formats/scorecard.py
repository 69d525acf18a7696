"""A model of flat steps as whole points. A row's score is the sum of one bin from each column."""

import numpy as np

from separatrix.models.effects import effects_of, entry_names
from separatrix.models.model import Model

BASE_POINTS, BASE_ODDS, POINTS_TO_DOUBLE = 600, 50, 20  # The odds are against the positive class.
HEADINGS = ("column", "bin", "points")


def rows_of(model: Model) -> list[tuple[str, str, int]]:
    """The intercept is shared out among the columns."""
    if len(model.classes) != 2:
        raise ValueError(f"A scorecard needs two classes, and there are {len(model.classes):,}.")
    if model.basis is None or not model.params["steps"]:
        raise ValueError("A scorecard needs flat steps and no pairs. Fit the model with --steps.")
    effects, scale = effects_of(model), POINTS_TO_DOUBLE / np.log(2)
    against = -scale if model.positive else scale
    log_odds = float(np.diff(model.log_odds(model.intercept[None]))[0, 0])
    left = BASE_POINTS - scale * np.log(BASE_ODDS) + against * log_odds
    rows = []
    for place, effect in enumerate(effects):
        share = left / (len(effects) - place)
        exact = against * effect.table[:, 0]
        points = np.rint(exact + share).astype(int)
        # The next columns make up for this one's rounding, so that the mean score is right.
        left -= np.average(points - exact, weights=effect.counts)
        names = entry_names(effect.term.axes[0], effect.columns[0])
        lines = [(effect.name, *line) for line in zip(names, points.tolist(), strict=True)]
        if effect.columns[0].kind == "category":  # The blank and the other levels go last.
            lines = [*lines[2:], lines[1], lines[0]]
        rows += lines
    return rows


def meaning(model: Model) -> str:
    return (
        f"Add up one bin of each column. {BASE_POINTS} points are odds of {BASE_ODDS} to 1 against "
        f"{model.classes.tolist()[model.positive]!r}, and each {POINTS_TO_DOUBLE} more double them."
    )
