"""A statistician's table: odds ratios with their intervals, and a test of each whole term."""

from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from math import lgamma
from typing import Any

import numpy as np

from separatrix.certificate import Array
from separatrix.data.dataset import Dataset
from separatrix.families.logistic.sandwich import are_sampling_weights
from separatrix.inference.analysis import Analysis, Request, Term
from separatrix.models.model import Model
from separatrix.readers.schema import Data, counted, listed
from separatrix.report.document import Grid, Section

IMPUTED = (
    "Missing cells were imputed, and these errors, tests and intervals treat them as observed, "
    "so they are not valid. --missing drop uses the complete rows."
)
LARGE_WEIGHT = 5  # On average.


def _number(value: float, form: str) -> str:
    return "" if np.isnan(value) else format(value, form).replace("inf", "∞")


def _own_weights(table: Data) -> Array | None:
    """Those of the column of weights, without a formula's counts."""
    has_counts = table.schema.formula and table.schema.formula.counts
    return table.copies if has_counts else table.sample_weight


def request_for(
    table: Data,
    reference: int,
    intervals: str,
    is_robust: bool,
    is_survey: bool,
    level: float = 0.95,
) -> Request:
    is_clustered, formula = table.clusters is not None, table.schema.formula
    is_survey |= are_sampling_weights(_own_weights(table))
    is_robust |= is_clustered or is_survey
    units = table.positions if formula and formula.counts and not is_clustered else table.clusters
    is_profile = intervals == "profile" and not is_robust
    return Request(
        reference, is_profile, level, is_robust, units, is_clustered, is_survey, table.copies
    )


def doubt_about_weights(table: Data, data: Dataset) -> list[str]:
    """A survey's weights may be whole numbers too, and as counts they would make all p tiny."""
    weights = _own_weights(table)
    if weights is None or are_sampling_weights(weights) or weights.mean() < LARGE_WEIGHT:
        return []
    if weights is table.sample_weight and data.counts is not None:
        return []
    return [
        f"The weights were read as counts, of {weights.sum():,.0f} independent rows, though this "
        "does not look like a table of counts. If they are a survey's sampling weights, these "
        "errors are far too small: pass them as --sampling-weight, or sampling_weights."
    ]


@dataclass(frozen=True)
class Findings:
    model: Model
    table: Data
    analysis: Analysis

    @classmethod
    def of(cls, model: Model, data: Dataset, table: Data, request: Request) -> "Findings":
        fitted = model.without_offset() if table.schema.has_offset else model
        return cls(model, table, Analysis(fitted, data, request))

    @property
    def counts(self) -> tuple[str, ...]:
        return self.table.schema.formula.counts if self.table.schema.formula else ()

    @property
    def classes(self) -> list[Any]:
        """The reference first."""
        names, reference = (
            list(self.counts[::-1]) or self.model.classes.tolist(),
            self.analysis.request.reference,
        )
        return [names[reference], *names[:reference], *names[reference + 1 :]]

    @cached_property
    def _names(self) -> list[str]:
        return [*self.table.feature_names[: len(self.analysis.kept) - 1], "Intercept"]

    @property
    def aliased(self) -> list[str]:
        return [
            name
            for name, is_kept in zip(self._names[:-1], self.analysis.kept, strict=False)
            if name and not is_kept
        ]

    @cached_property
    def order(self) -> Array:
        """The analysis's entries, with the intercept first in each class."""
        places = np.arange(self.analysis.rank).reshape(len(self.classes) - 1, -1)
        return np.roll(places, int(self.analysis.kept[-1]), axis=1).ravel()

    @property
    def _entries(self) -> list[tuple[Any, str]]:
        terms = list(compress(self._names, self.analysis.kept))
        return [(self.classes[1 + i // len(terms)], terms[i % len(terms)]) for i in self.order]

    @cached_property
    def columns(self) -> dict[str, Any]:
        analysis, order = self.analysis, self.order
        coef, (lower, upper, p) = analysis.coef[order], analysis.intervals[:, order]
        with np.errstate(over="ignore"):
            odds = dict(
                zip(
                    ("odds_ratio", "odds_lower", "odds_upper"),
                    np.exp([coef, lower, upper]),
                    strict=True,
                )
            )
        return {
            "class": [name for name, _ in self._entries],
            "term": [term for _, term in self._entries],
            "coef": coef,
            "std_error": analysis.errors[order],
            "p": p,
            "lower": lower,
            "upper": upper,
            **odds,
        }

    def _terms(self) -> dict[str, Term]:
        schema = self.table.schema
        if not schema.is_table:
            return {name: Term([j]) for j, name in enumerate(self._names[:-1])}
        if schema.formula is None:
            return {
                c.name: Term(own) for c, own in zip(schema.columns, schema.owned(), strict=True)
            }
        from separatrix.readers.formulas.syntax import factor_names

        factors, terms = factor_names(schema.formula), schema.formula.terms
        return {
            name: Term(
                own, [j for other, its, _ in terms if factors[other] > factors[name] for j in its]
            )
            for name, own, _ in terms
        }

    @cached_property
    def tests(self) -> dict[str, Any]:
        terms = self._terms()
        statistic, df, p = self.analysis.tests(list(terms.values()))
        return {"term": list(terms), "statistic": statistic, "df": df.astype(int), "p": p}

    @property
    def n_rows(self) -> int:
        weights = self.table.sample_weight
        return len(np.unique(self.table.positions[slice(None) if weights is None else weights > 0]))

    @cached_property
    def _binomial(self) -> tuple[float, float]:
        """For a table of counts: the least possible loss, and the log of the ways to order them."""
        if not self.counts or self.table.sample_weight is None:
            return 0.0, 0.0
        weights = self.table.sample_weight.reshape(-1, 2)
        copies = np.ones(len(weights)) if self.table.copies is None else self.table.copies[::2]
        pairs, ways = weights / np.where(copies > 0, copies, 1)[:, None], np.vectorize(lgamma)
        totals = pairs.sum(axis=1)
        shares = np.divide(pairs, totals[:, None], out=np.ones_like(pairs), where=pairs > 0)
        orders = ways(totals + 1) - ways(pairs + 1).sum(axis=1)
        return -float((weights * np.log(shares)).sum()), float(copies @ orders)

    @property
    def deviance(self) -> float:
        return 2 * (self.analysis.best.loss - self._binomial[0])

    @property
    def aic(self) -> float:
        if self.analysis.request.is_survey:  # A weighted sum over a sample is no likelihood.
            return np.nan
        return 2 * (self.analysis.best.loss - self._binomial[1] + self.analysis.rank)

    @property
    def names(self) -> list[str]:
        """Of the entries, with their classes if there are several."""
        return [
            f"{term} ({name})" if len(self.classes) > 2 else term for name, term in self._entries
        ]

    def labels(self, chosen: Array) -> list[str]:
        return list(compress(self.names, chosen))

    def _method(self) -> str:
        analysis, request = self.analysis, self.analysis.request
        if request.is_profile:
            kind = "Penalised profile" if analysis.is_firth else "Profile"
            return f"{kind}-likelihood intervals and likelihood-ratio tests"
        if not request.is_robust:
            return "Wald intervals and tests"
        if np.isinf(analysis.df):
            return "Wald intervals and tests, from robust (HC0) errors"
        errors = "a survey's" if request.is_survey else "clustered"
        unit = "sampled row" if request.is_survey else "row"
        units = counted(analysis.n_units, "cluster" if request.is_clustered else unit)
        df = max(analysis.df, 0)
        return f"Wald intervals and t tests on {df:,} df, from {errors} errors over {units}"

    def remarks(self) -> list[str]:
        analysis, coef = self.analysis, self.columns["coef"]
        aic = f", AIC {self.aic:.7g}" * bool(np.isfinite(self.aic))
        rows = counted(self.n_rows, "row")
        lines = [f"{self._method()}. Deviance {self.deviance:.7g}{aic}, on {rows}."]
        if not analysis.is_testable.all():
            lines.append(
                "Too few clusters bear on these, so their errors are too small and give no p or "
                f"interval: {listed(self.labels(~analysis.is_testable[self.order]), 30)}."
            )
        if analysis.n_separated:
            lines.append(
                f"Quasi-complete separation: the likelihood rises without end as it rules out "
                f"a class for {counted(analysis.n_separated, 'row')}. "
                f"Infinite: {listed(self.labels(np.isinf(coef)), 30) or 'no term by itself'}. "
                f"The finite values are limits. "
                "Firth's fit (--firth, or method='firth') gives a finite value for every term."
            )
        if np.isnan(coef).any():
            lines.append(
                f"Undetermined, since the limit is reached with either sign: "
                f"{listed(self.labels(np.isnan(coef)), 30)}."
            )
        if self.aliased:
            lines.append(f"Left out as combinations of earlier terms: {listed(self.aliased, 30)}.")
        if self.model.certificate and not self.model.certificate.succeeded:
            lines.append("The fit stopped short, so these errors and tests may be wrong.")
        return lines + [IMPUTED] * bool(self.table.parts)

    def sections(self) -> list[Section]:
        tail, grids = 50 * (1 - self.analysis.request.level), []
        headings = [
            "term",
            "coef",
            "std. error",
            "p",
            "odds ratio",
            f"{tail:g}%",
            f"{100 - tail:g}%",
        ]
        forms = {"coef": ".6g", "std_error": ".4g", "p": ".3g"} | dict.fromkeys(
            ("odds_ratio", "odds_lower", "odds_upper"), ".4g"
        )
        for name in self.classes[1:]:
            rows = [
                [term, *(_number(self.columns[key][i], form) for key, form in forms.items())]
                for i, term in enumerate(self.columns["term"])
                if self.columns["class"][i] == name
            ]
            rows = [[term, coef or "undetermined", *rest] for term, coef, *rest in rows]
            grids.append(Grid(headings, rows, f"{name} against {self.classes[0]}"))
        tests = [
            [term, _number(statistic, ".4f"), str(df), _number(p, ".3g")]
            for term, statistic, df, p in zip(*self.tests.values(), strict=True)
        ]
        kind = "Wald" if self.analysis.request.is_robust else "Likelihood-ratio"
        remarks = []
        if any(term.above for term in self._terms().values()):
            remarks.append(
                "Each term is tested without the interactions that contain it (type II)."
            )
        if np.isfinite(self.analysis.df):
            remarks.append("p allows for the number of independent units, by an F test.")
            if (np.isnan(self.tests["p"]) & (self.tests["df"] > 0)).any():
                remarks.append("A term has no p if too few units bear on it, or it is infinite.")
        return [
            Section("Coefficients", [*grids, *self.remarks()]),
            Section(
                f"{kind} test of each term", [Grid(["term", "χ²", "df", "p"], tests), *remarks]
            ),
        ][: 1 + bool(tests)]
