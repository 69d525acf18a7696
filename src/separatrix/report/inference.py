"""A statistician's table: odds ratios with their intervals, and a test of each whole term."""

from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from math import lgamma
from typing import Any

import numpy as np

from separatrix.certificate import Array
from separatrix.data.dataset import Dataset
from separatrix.fit.inference.analysis import Analysis, Request
from separatrix.models.model import Model
from separatrix.readers.schema import Data, counted, listed
from separatrix.report.document import Grid, Section

IMPUTED = (
    "Missing cells were imputed, and these errors, tests and intervals treat them as observed, "
    "so they are not valid. --missing drop uses the complete rows."
)


def _number(value: float, form: str) -> str:
    return "" if np.isnan(value) else format(value, form).replace("inf", "∞")


def request_for(
    table: Data, reference: int, intervals: str, is_robust: bool, level: float = 0.95
) -> Request:
    is_clustered, formula = table.clusters is not None, table.schema.formula
    is_robust |= is_clustered
    units = table.positions if formula and formula.counts and not is_clustered else table.clusters
    return Request(
        reference, intervals == "profile" and not is_robust, level, is_robust, units, is_clustered
    )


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

    @cached_property
    def tests(self) -> dict[str, Any]:
        schema = self.table.schema
        terms = list(zip((column.name for column in schema.columns), schema.owned(), strict=True))
        terms = (
            [(name, list(own)) for name, own, _ in schema.formula.terms]
            if schema.formula
            else terms
        )
        terms = (
            terms if schema.is_table else [(name, [j]) for j, name in enumerate(self._names[:-1])]
        )
        statistic, df, p = self.analysis.tests([own for _, own in terms])
        return {
            "term": [name for name, _ in terms],
            "statistic": statistic,
            "df": df.astype(int),
            "p": p,
        }

    @property
    def n_rows(self) -> int:
        weights = self.table.sample_weight
        return len(np.unique(self.table.positions[slice(None) if weights is None else weights > 0]))

    @cached_property
    def _binomial(self) -> tuple[float, float]:
        """For a table of counts: the least possible loss, and the log of the ways to order them."""
        if not self.counts or self.table.sample_weight is None:
            return 0.0, 0.0
        pairs = self.table.sample_weight.reshape(-1, 2)
        totals, ways = pairs.sum(axis=1, keepdims=True), np.vectorize(lgamma)
        shares = np.divide(pairs, totals, out=np.ones_like(pairs), where=pairs > 0)
        return -float((pairs * np.log(shares)).sum()), float(
            ways(totals + 1).sum() - ways(pairs + 1).sum()
        )

    @property
    def deviance(self) -> float:
        return 2 * (self.analysis.best.loss - self._binomial[0])

    @property
    def aic(self) -> float:
        return 2 * (self.analysis.best.loss - self._binomial[1] + self.analysis.rank)

    @property
    def names(self) -> list[str]:
        """Of the entries, with their classes if there are several."""
        return [
            f"{term} ({name})" if len(self.classes) > 2 else term for name, term in self._entries
        ]

    def labels(self, chosen: Array) -> list[str]:
        return list(compress(self.names, chosen))

    def remarks(self) -> list[str]:
        analysis, request, coef = self.analysis, self.analysis.request, self.columns["coef"]
        method = "Wald intervals and tests"
        if request.is_profile:
            method = (
                f"{'Penalised p' if analysis.is_firth else 'P'}rofile-likelihood intervals and "
                f"likelihood-ratio tests"
            )
        elif request.is_robust:
            method += f", from {'clustered' if request.is_clustered else 'robust (HC0)'} errors"
        lines = [
            f"{method}. Deviance {self.deviance:.7g}, AIC {self.aic:.7g}, on "
            f"{counted(self.n_rows, 'row')}."
        ]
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
        caution = ["These tests take the rows to be independent."] * self.analysis.request.is_robust
        return [
            Section("Coefficients", [*grids, *self.remarks()]),
            Section(
                "Likelihood-ratio test of each term",
                [Grid(["term", "χ²", "df", "p"], tests), *caution],
            ),
        ][: 1 + bool(tests)]
