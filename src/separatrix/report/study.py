"""The printed form of marginal effects, contrasts, comparisons, predictions and diagnostics."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from separatrix.readers.schema import counted
from separatrix.report import estimates
from separatrix.report.document import Grid, Section
from separatrix.report.estimates import Columns
from separatrix.report.inference import Findings, number

EFFECTS, DIAGNOSTICS = "Average marginal effects", "Diagnostics"
MOST_INFLUENTIAL = 5
FORMS = {"p": ".3g", "statistic": ".4f", "leverage": ".3g", "cooks_distance": ".3g"}


def _grid(findings: Findings, columns: Mapping[str, Any], caption: str = "") -> Grid:
    lower, upper = findings.limit_headings
    words = {
        "std_error": "std. error",
        "lower": lower,
        "upper": upper,
        "odds_ratio": "odds ratio",
        "odds_lower": lower,
        "odds_upper": upper,
        "statistic": "χ²",
        "cooks_distance": "Cook's distance",
        "vif": "VIF",
        "error_factor": "factor on its errors",
    }

    def cell(key: str, value: Any) -> str:
        is_figure = isinstance(value, float) and key != "class"
        return number(value, FORMS.get(key, ".4g")) if is_figure else str(value)

    cells = [[cell(key, value) for value in values] for key, values in columns.items()]
    return Grid([words.get(key, key) for key in columns], list(zip(*cells, strict=True)), caption)


def marginal_effects(findings: Findings, found: Columns, notes: list[str]) -> Section:
    grids = []
    for label in dict.fromkeys(found["class"]):
        own = [i for i, each in enumerate(found["class"]) if each == label]
        columns = {key: [found[key][i] for i in own] for key in found if key != "class"}
        grids.append(_grid(findings, columns, f"On the probability of {label}"))
    text = (
        "For a number, the slope; for a level, the difference from the reference. "
        "Each is averaged over the fitted rows."
    )
    return Section(EFFECTS, [*grids, text, *notes])


def contrast(
    findings: Findings, weights: Mapping[str, float], found: estimates.Contrast
) -> Section:
    text = " ".join(f"{weight:+g} × {term}" for term, weight in weights.items())
    columns = {key: [value] for key, value in vars(found).items() if key not in ("lower", "upper")}
    return Section("Contrast", [text, _grid(findings, columns)])


def comparison(findings: Findings, formula: str, found: estimates.Comparison) -> Section:
    columns = {"against": [formula]} | {key: [vars(found)[key]] for key in ("statistic", "df", "p")}
    return Section(f"Comparison, by the {found.method} test", [_grid(findings, columns)])


def predictions(findings: Findings, found: Columns) -> Section:
    return Section("Predictions", [_grid(findings, found), "The rows count from 0."])


def diagnostics_record(findings: Findings) -> dict[str, Any]:
    influence = estimates.influence(findings)
    return {
        "influence": {key: values[:MOST_INFLUENTIAL] for key, values in influence.items()},
        "vif": estimates.variance_inflation(findings),
        "auc": estimates.auc(findings) if estimates.has_auc(findings) else None,
    }


def diagnostics(findings: Findings, found: Mapping[str, Any]) -> Section:
    table, influence, area = findings.table, dict(found["influence"]), found["auc"]
    lines = table.lines[np.searchsorted(table.positions, influence.pop("row"))]
    title = "The most influential rows"
    if findings.analysis.design.sets is not None:
        title = "The most influential sets, by their first rows"
        del influence["leverage"]
    items: list[str | Grid] = [_grid(findings, {table.unit: lines.tolist(), **influence}, title)]
    if np.isnan(influence["cooks_distance"]).any():
        items.append("A row with no distance determines a coefficient by itself.")
    if (findings.frequencies > 1).any():
        items.append("A row's distance is that of leaving out all that it counts.")
    if len(found["vif"]["term"]) > 1:
        items += [
            _grid(findings, found["vif"], "Variance inflation"),
            "The last column says how much wider a term's intervals are, for its overlap with the "
            "other terms. A term overlaps with its own interactions by construction.",
        ]
    if area:
        level = f"{100 * findings.analysis.request.level:g}%"
        items.append(
            f"AUC {area.auc:.3f} ({level} interval {area.lower:.3f} to {area.upper:.3f}), on the "
            f"{counted(findings.n_rows, 'row')} of the fit. New rows tend to give less."
        )
    return Section(DIAGNOSTICS, items)
