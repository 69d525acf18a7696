"""Wald inference for an unpenalised logistic fit."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from separatrix.certificate import Array
from separatrix.inference.student import two_sided_p, two_sided_quantile
from separatrix.models.model import Model
from separatrix.models.results import Inference
from separatrix.printing import for_stdout
from separatrix.readers.levels import as_known_labels
from separatrix.readers.schema import listed

INTERCEPT = "(intercept)"
UNRESOLVED = (
    "The columns are too nearly collinear for float64, so these errors and tests may be wrong. "
    "Centre the columns, or replace near copies by their differences."
)
WEIGHTED = (
    "The intercept and the deviances are those of the weighted classes, and the errors are robust. "
    "Predicted probabilities have the weighting taken out again."
)


@dataclass(frozen=True)
class Summary:
    """Log-odds against a reference class.

    Each table has a row for each of `classes` and a column for each of `terms`, with the
    intercept last. An aliased column has the coefficient 0 and NaN elsewhere.
    """

    reference: Any
    classes: list[Any]
    terms: list[str]
    coef: Array
    standard_errors: Array
    aliased: list[str]
    deviance: float
    null_deviance: float
    level: float
    caution: str = ""
    df: float = np.inf  # Of the t distribution, for a survey.

    @property
    def z(self) -> Array:
        return self.coef / self.standard_errors

    @property
    def p(self) -> Array:
        return two_sided_p(self.z, self.df)

    @property
    def confidence_intervals(self) -> Array:
        """The lower and the upper end, along the last axis."""
        half = two_sided_quantile(self.level, self.df) * self.standard_errors
        return np.stack([self.coef - half, self.coef + half], axis=-1)

    @property
    def headings(self) -> list[str]:
        tail = 50 * (1 - self.level)
        return [
            "term",
            "coef",
            "std. error",
            "z" if np.isinf(self.df) else "t",
            "p",
            f"{tail:g}%",
            f"{100 - tail:g}%",
        ]

    def rows(self, index: int) -> list[list[str]]:
        """The table for one class, as text."""
        columns = (
            self.coef,
            self.standard_errors,
            self.z,
            self.p,
            *np.moveaxis(self.confidence_intervals, -1, 0),
        )
        formats = (".6g", ".4g", ".2f", ".3g", ".4g", ".4g")
        return [
            [term, "aliased", *[""] * 5]
            if term in self.aliased
            else [term, *(format(c[index, j], f) for c, f in zip(columns, formats, strict=True))]
            for j, term in enumerate(self.terms)
        ]

    @property
    def footer(self) -> str:
        text = f"Deviance {self.deviance:.7g}; null deviance {self.null_deviance:.7g}."
        if np.isfinite(self.df):
            text += f" The weights are no counts, so these are a survey's errors, on {self.df} df."
        if self.aliased:
            text += f" Aliased, as combinations of earlier columns: {', '.join(self.aliased)}."
        return f"{text} {self.caution}".strip()

    def __str__(self) -> str:
        lines = []
        for index, label in enumerate(self.classes):
            table = [self.headings, *self.rows(index)]
            widths = [max(map(len, column)) for column in zip(*table, strict=True)]
            lines.append(f"{label} against {self.reference}")
            for term, *cells in table:
                lines.append("  ".join([term.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]))
            lines.append("")
        return for_stdout("\n".join([*lines, self.footer]))

    __repr__ = __str__


def reference_class(classes: Array, reference: Any, role: str = "reference") -> int:
    """The number of the class that a user names, or of the first."""
    if reference is None:
        return 0
    number = int(as_known_labels(np.array([str(reference)]), classes)[0][0])
    if number < 0:
        known = listed(classes.tolist())
        raise ValueError(f"The {role} {reference!r} is not among the classes {known}.")
    return number


def summarize(
    model: Model, reference: Any = None, level: float = 0.95, caution: str = ""
) -> Summary:
    found, names = model.result(Inference), model.feature_names()
    if found is None and model.certificate and model.certificate.status == "time limit":
        raise ValueError("The fit ran out of time, and has no standard errors.")
    if found is None:
        raise ValueError(
            "Standard errors hold only for an unpenalised fit to hard labels. Refit with C=inf, "
            "and one label for each row."
        )
    if not 0 < level < 1:
        raise ValueError(f"level must lie between 0 and 1, not {level!r}.")
    given, caution = caution, "" if found.is_reliable else UNRESOLVED
    if model.certificate and not model.certificate.succeeded:
        caution = "The fit stopped short of its optimum, so these errors and tests may be wrong."
    if caution:
        warnings.warn(caution, stacklevel=3)
    if model.prior_shift is not None:
        given = f"{given} {WEIGHTED}".strip()
    classes = model.classes.tolist()
    base = reference_class(model.classes, reference)
    others = np.delete(np.arange(len(classes)), base)
    theta, V = model.theta, found.covariance
    theta = theta if len(theta) > 1 else np.vstack([0 * theta, theta])
    errors = np.sqrt(V[:, others, others] + V[:, [base], base] - 2 * V[:, others, base]).T
    count = len(names) + int(not np.isnan(errors[0, -1]))
    return Summary(
        classes[base],
        [classes[c] for c in others],
        [*names, INTERCEPT][:count],
        (theta[others] - theta[base])[:, :count],
        errors[:, :count],
        [name for name, error in zip(names, errors[0], strict=False) if np.isnan(error)],
        found.deviance,
        found.null_deviance,
        level,
        f"{caution} {given}".strip(),
        np.inf if found.survey_df is None else found.survey_df,
    )
