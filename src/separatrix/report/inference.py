"""A statistician's table: odds ratios with their intervals, and a test of each whole term."""

from dataclasses import dataclass
from itertools import compress
from math import lgamma
from typing import Any

import numpy as np

from separatrix.certificate import Array
from separatrix.data.dataset import Dataset
from separatrix.data.threads import own_threads
from separatrix.families.design import INTERCEPT, Entry
from separatrix.families.logistic.sandwich import are_sampling_weights
from separatrix.forking import cached_property
from separatrix.inference.analysis import Analysis, Request, Term
from separatrix.inference.estimable import NEGLIGIBLE
from separatrix.inference.parallel_lines import parallel_lines
from separatrix.inference.response import Response
from separatrix.inference.variables import Variables
from separatrix.models.model import Model
from separatrix.readers.schema import Data, counted, listed
from separatrix.report.document import Grid, Section
from separatrix.report.terms import PlainTerm, plain_terms

IMPUTED = (
    "Missing cells were imputed, and these errors, tests and intervals treat them as observed, "
    "so they are not valid. --missing drop uses the complete rows."
)
LARGE_WEIGHT = 5  # On average.
FORMS = {"coef": ".6g", "std_error": ".4g", "p": ".3g"}
ODDS = ("ratio", "lower", "upper")


def number(value: float, form: str) -> str:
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
    is_survey |= are_sampling_weights(_own_weights(table)) or table.strata is not None
    is_robust |= is_clustered or is_survey
    units = table.positions if formula and formula.counts and not is_clustered else table.clusters
    is_profile = intervals == "profile" and not is_robust
    return Request(
        reference, is_profile, level, is_robust, units, is_clustered, is_survey, table.copies,
        strata=table.strata, stratum_sizes=table.stratum_sizes if is_survey else None,
    )  # fmt: skip


def doubt_about_weights(table: Data, data: Dataset) -> list[str]:
    """A survey's weights may be whole numbers too, and as counts they would make all p tiny."""
    weights = _own_weights(table)
    if table.strata is not None or table.sets is not None:
        return []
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
    def title(self) -> str:
        return (
            "Firth's logistic regression" if self.analysis.is_firth else self.analysis.design.title
        )

    @property
    def class_names(self) -> list[Any]:
        """In the model's order."""
        return list(self.counts[::-1]) or self.model.classes.tolist()

    @property
    def classes(self) -> list[Any]:
        """The reference first."""
        names, reference = self.class_names, self.analysis.request.reference
        return [names[reference], *names[:reference], *names[reference + 1 :]]

    @cached_property
    def feature_names(self) -> list[str]:
        """Without an offset."""
        return self.table.feature_names[: len(self.analysis.kept) - 1]

    @cached_property
    def terms(self) -> list[PlainTerm]:
        return plain_terms(self.table.schema, self.feature_names)

    @cached_property
    def response(self) -> Response:
        return Response(self.model, self.analysis)

    @cached_property
    def variables(self) -> Variables:
        return Variables(self.table)

    @property
    def aliased(self) -> list[str]:
        return [name for name in compress(self.feature_names, ~self.analysis.kept) if name]

    @cached_property
    def order(self) -> Array:
        """The analysis's entries, with the intercept first in each class."""
        ranks = [(entry.label or 0, entry.feature != INTERCEPT) for entry in self.analysis.entries]
        return np.array(sorted(range(len(ranks)), key=ranks.__getitem__), dtype=int)

    @cached_property
    def entries(self) -> list[Entry]:
        return [self.analysis.entries[place] for place in self.order]

    @cached_property
    def has_odds_ratio(self) -> Array:
        """For each entry: whether it is a slope that can change while the others are held."""
        curved = {j for t in self.terms if t.is_curved or t.varies_with for j in t.features}
        without = curved | self.baselines | self.confounded
        return np.array([e.is_slope and e.feature not in without for e in self.entries], dtype=bool)

    @cached_property
    def baselines(self) -> set[int]:
        return {j for term in self.terms for j in term.baselines}

    @cached_property
    def _confounding(self) -> Array:
        """The aliases that change what other coefficients mean, one a column.

        Leaving out a whole main effect only gives the model without it. Leaving out a level or a
        cell merges it with the reference.
        """
        aliases, kept = self.analysis.aliases, self.analysis.kept
        if aliases is None:
            return np.zeros((len(kept), 0))
        parts = [
            j
            for term in self.terms
            if max(term.orders, default=1) > 1 or term.is_nested or kept[list(term.features)].any()
            for j in term.features
            if not kept[j]
        ]
        return aliases[:, aliases[parts].any(axis=0)]

    @cached_property
    def confounded(self) -> set[int]:
        """The features whose coefficients depend on which of those was left out."""
        is_involved = self._confounding.any(axis=1) & self.analysis.kept
        return set(np.flatnonzero(is_involved[:-1]).tolist())

    def is_estimable(self, weights: Array) -> bool:
        """Whether this combination of the entries does not depend on that."""
        for label in {entry.label for entry in self.entries}:
            total = np.zeros(len(self.analysis.kept))
            for entry, weight in zip(self.entries, weights, strict=True):
                if entry.label == label:  # A threshold is an intercept with the other sign.
                    is_threshold = entry.feature is None
                    total[-1 if is_threshold else entry.feature] += (
                        -weight if is_threshold else weight
                    )
            V = self._confounding
            if (abs(total @ V) > NEGLIGIBLE * (abs(total) @ abs(V))).any():
                return False
        return True

    @cached_property
    def columns_of_names(self) -> dict[str, list[Any]]:
        """The class and the term of each entry. An ordered fit's belong to no one class."""
        names, features = self.class_names, [*self.feature_names, "Intercept"]

        def term(entry: Entry) -> str:
            if entry.threshold is not None:
                return f"{names[entry.threshold]}|{names[entry.threshold + 1]}"
            return features[entry.feature or 0]

        labels = [None if entry.label is None else names[entry.label] for entry in self.entries]
        return {"class": labels, "term": [*map(term, self.entries)]}

    @cached_property
    def columns(self) -> dict[str, Any]:
        analysis, order = self.analysis, self.order
        coef, (lower, upper, p) = analysis.coef[order], analysis.intervals[:, order]
        is_void = [e.feature is None or e.feature in self.confounded for e in self.entries]
        with np.errstate(over="ignore"):
            odds = dict(
                zip(
                    ("odds_ratio", "odds_lower", "odds_upper"),
                    np.where(is_void, np.nan, np.exp([coef, lower, upper])),
                    strict=True,
                )
            )
        return {
            **self.columns_of_names,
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
            return {name: Term([j]) for j, name in enumerate(self.feature_names)}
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

    @cached_property
    @own_threads()
    def proportional_odds(self) -> dict[str, Any] | None:
        """Brant's test: of all the terms together, and then of each."""
        if not self.model.rule.is_cumulative or len(self.class_names) == 2:
            return None
        statistic, df, p = parallel_lines(self.analysis, [term.features for term in self.terms])
        names = ["(all terms)", *(term.name for term in self.terms)]
        return {"term": names, "statistic": statistic, "df": df.astype(int), "p": p}

    @cached_property
    def frequencies(self) -> Array:
        """How many observations each row is. A survey's weights do not count."""
        table, own = self.table, _own_weights(self.table)
        weights = np.ones(len(table.lines)) if table.sample_weight is None else table.sample_weight
        if own is None or not self.analysis.request.is_survey:
            return weights
        return weights / np.where(own > 0, own, 1)

    @property
    def n_rows(self) -> int:
        weights = self.table.sample_weight
        return self.table.count_rows(slice(None) if weights is None else weights > 0)

    @cached_property
    def _binomial(self) -> tuple[float, float]:
        """For a table of counts: the least possible loss, and the log of the ways to order them."""
        if not self.counts or self.table.sample_weight is None or self.table.sets is not None:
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
    def bic(self) -> float:
        """As in R, a row of counts is one observation, and a conditional fit counts its cases."""
        table, n = self.table, float(self.frequencies.sum())
        if table.sets is not None:
            case = self.model.classes[1 - self.analysis.request.reference]
            n = float(self.frequencies @ (table.y == case))
        elif self.counts:
            has_trials = self.frequencies.reshape(-1, 2).any(axis=1)
            n = float((has_trials * (1 if table.copies is None else table.copies[::2])).sum())
        return float(self.aic + (np.log(n) - 2) * self.analysis.rank)

    @cached_property
    def names(self) -> list[str]:
        """Of the entries, with their classes if there are several."""
        labels, terms = self.columns_of_names.values()
        if len(set(labels)) < 2:
            return terms
        return [f"{term} ({label})" for label, term in zip(labels, terms, strict=True)]

    def labels(self, chosen: Array) -> list[str]:
        return list(compress(self.names, chosen))

    @property
    def limit_headings(self) -> tuple[str, str]:
        tail = 50 * (1 - self.analysis.request.level)
        return f"{tail:g}%", f"{100 - tail:g}%"

    def method(self) -> str:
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
        unit = unit if analysis.design.sets is None else "matched set"
        units = counted(analysis.n_units, "cluster" if request.is_clustered else unit)
        if analysis.units.n_strata > 1:
            units += f" in {analysis.units.n_strata:,} strata"
        df = max(analysis.df, 0)
        return f"Wald intervals and t tests on {df:,} df, from {errors} errors over {units}"

    @property
    def headline(self) -> str:
        return f"{self.title} on {counted(self.n_rows, 'row')}. {self.method()}."

    def without_ratios(self, terms: list[PlainTerm]) -> list[str]:
        """Why some of these terms show no odds ratio."""
        lines = [
            f"The odds ratio of {t.label} varies with {t.varies_with}, so no one value is shown."
            for t in terms
            if t.varies_with and not t.is_curved
        ]
        lines += [
            f"With no intercept, the levels of {t.label} have baseline odds, and no odds ratios."
            for t in terms
            if t.baselines
        ]
        if names := [t.label for t in terms if self.confounded.intersection(t.features)]:
            lines.append(
                f"Some odds ratios of {listed(names, 30)} are not estimable: a cell is empty, or "
                "other terms determine a level."
            )
        return lines

    def _about_sets(self) -> list[str]:
        if self.table.sets is None or (sets := self.analysis.design.sets) is None:
            return []
        used, given = int(sets[-1]) + 1, len(np.unique(self.table.sets[self.frequencies > 0]))
        idle = f" Another {given - used:,} lack a case or a control, and add nothing."
        return [
            f"The likelihood is conditional on {counted(used, 'matched set')}."
            + idle * (used < given)
        ]

    def cautions(self) -> list[str]:
        """Reasons to distrust the whole table."""
        is_short = self.model.certificate and not self.model.certificate.succeeded
        short = "The fit stopped short, so these errors and tests may be wrong."
        return [short] * bool(is_short) + [IMPUTED] * bool(self.table.parts)

    def remarks(self) -> list[str]:
        analysis, coef = self.analysis, self.columns["coef"]
        criteria = f", AIC {self.aic:.7g}, BIC {self.bic:.7g}" * bool(np.isfinite(self.aic))
        rows = counted(self.n_rows, "row")
        lines = [f"{self.method()}. Deviance {self.deviance:.7g}{criteria}, on {rows}."]
        lines += self._about_sets()
        if self.model.rule.is_cumulative and analysis.request.is_profile:
            lines.append("The thresholds have Wald's tests.")
        if any(term.is_curved for term in self.terms):
            lines.append(
                "A curve's coefficients are no odds ratios. plot.effect and --report draw it."
            )
        lines += self.without_ratios(self.terms)
        if analysis.df <= 0:
            lines.append("The design has no degrees of freedom left, so there is no p or interval.")
        elif not analysis.is_testable.all():
            lines.append(
                "Too few clusters bear on these, so their errors are too small and give no p or "
                f"interval: {listed(self.labels(~analysis.is_testable[self.order]), 30)}."
            )
        if analysis.n_separated:
            lines.append(
                f"Quasi-complete separation: the likelihood rises without end as it rules out "
                f"a class for {counted(analysis.n_separated, 'row')}. "
                f"Infinite: {listed(self.labels(np.isinf(coef)), 30) or 'no term by itself'}. "
                f"The finite values are limits."
                + " Firth's fit (--firth, or method='firth') gives a finite value for every term."
                * self.model.rule.has_log_odds
            )
        if np.isnan(coef).any():
            lines.append(
                f"Undetermined, since the limit is reached with either sign: "
                f"{listed(self.labels(np.isnan(coef)), 30)}."
            )
        if self.aliased:
            cause = "combinations of earlier terms"
            cause = (
                cause if self.table.sets is None else f"constant within each set, or {cause} there"
            )
            lines.append(f"Left out as {cause}: {listed(self.aliased, 30)}.")
        return lines + self.cautions()

    def _coefficients(self, label: int | None) -> Grid:
        columns, rows = self.columns, []
        for i in (i for i, entry in enumerate(self.entries) if entry.label == label):
            coef, *others = (number(columns[key][i], form) for key, form in FORMS.items())
            has_odds = self.has_odds_ratio[i] or self.entries[i].feature == INTERCEPT
            odds = [number(columns[f"odds_{key}"][i], ".4g") * bool(has_odds) for key in ODDS]
            rows.append([columns["term"][i], coef or "undetermined", *others, *odds])
        headings = ["term", "coef", "std. error", "p", "odds ratio", *self.limit_headings]
        if label is None:
            return Grid(
                headings, rows, f"Towards the higher of {' < '.join(map(str, self.class_names))}"
            )
        return Grid(headings, rows, f"{self.class_names[label]} against {self.classes[0]}")

    def _of_terms(self) -> list[Section]:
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
        section = Section(f"{kind} test of each term", [_tests_grid(self.tests), *remarks])
        return [section] * bool(self.tests["term"])

    def _of_parallel_lines(self) -> list[Section]:
        if not ((tests := self.proportional_odds) and tests["df"][0]):
            return []
        title = "Brant's test of proportional odds"
        if np.isnan(tests["statistic"]).all():
            cause = "There is none: the classes are separated at a threshold, or the units too few."
            return [Section(title, [cause])]
        meaning = "A small p says that a term's odds ratio differs from one threshold to the next."
        if (np.isnan(tests["p"]) & (tests["df"] > 0)).any():
            meaning += " There is no p where too few units bear on the test."
        return [Section(title, [_tests_grid(tests), meaning])]

    def sections(self) -> list[Section]:
        grids = [
            self._coefficients(label) for label in dict.fromkeys(e.label for e in self.entries)
        ]
        coefficients = Section("Coefficients", [*grids, *self.remarks()])
        return [coefficients, *self._of_terms(), *self._of_parallel_lines()]


def _tests_grid(tests: dict[str, Any]) -> Grid:
    rows = [
        [term, number(statistic, ".4f"), str(df), number(p, ".3g")]
        for term, statistic, df, p in zip(*tests.values(), strict=True)
    ]
    return Grid(["term", "χ²", "df", "p"], rows)
