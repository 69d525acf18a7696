"""The table for a paper: plain labels, reference rows, counts and events."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from separatrix.certificate import Array
from separatrix.data.arrays import dense
from separatrix.readers.schema import counted, listed
from separatrix.report.inference import Findings
from separatrix.report.terms import PlainTerm, plain_terms
from separatrix.report.typesetting import PaperTable, Row

LEAST_P, LARGEST_PLAIN = 0.001, 1e5


def _p(value: float) -> str:
    return "" if np.isnan(value) else f"<{LEAST_P}" if value < LEAST_P else f"{value:.3f}"


def _ratio(value: float, digits: int) -> str:
    if np.isnan(value) or value in (0, np.inf):
        return {0: "0", np.inf: "∞"}.get(value, "?")
    is_plain = min(10.0 ** (1 - digits), 1) <= value < LARGEST_PLAIN
    return f"{value:.{digits}f}" if is_plain else f"{value:.{min(max(digits, 1), 3)}g}"


def with_interval(values: Array, digits: int) -> str:
    if np.isnan(values[0]):
        return "undetermined"
    # An odds ratio for one dollar or one day needs more digits to show anything.
    while (
        digits < 8
        and np.isfinite(values).all()
        and 0 < np.ptp(values) < 2 * 10.0**-digits < values[0]
    ):
        digits += 1
    # A limit that excludes 1 must not be rounded to it.
    nearest = max(values[1] - 1, 1 - values[2])
    while 0 < digits < 8 and 0 < nearest <= 0.5 * 10.0**-digits:
        digits += 1
    ratio, lower, upper = (_ratio(value, digits) for value in values)
    return ratio if np.isnan(values[1:]).all() else f"{ratio} ({lower} to {upper})"


@dataclass(frozen=True)
class _Writer:
    findings: Findings
    digits: int

    @property
    def _blocks(self) -> list[int | None]:
        """The classes that have odds ratios of their own."""
        return list(dict.fromkeys(entry.label for entry in self.findings.entries))

    @property
    def _counted(self) -> list[int]:
        """The classes whose rows are counted."""
        k = len(self.findings.model.classes)
        return [1 - self.findings.analysis.request.reference] if k == 2 else list(range(k))

    def headings(self) -> list[str]:
        findings, names = self.findings, self.findings.class_names
        level = f"({100 * findings.analysis.request.level:g}% CI)"
        events = "Cases" if findings.model.rule.is_relative else "Events"
        counts = [events] if len(names) == 2 else [str(name) for name in names]
        ratios = [
            f"{names[c]}: odds ratio {level}"
            if c is not None and len(names) > 2
            else f"Odds ratio {level}"
            for c in self._blocks
        ]
        return ["", "N", *counts, *(cell for ratio in ratios for cell in (ratio, "p"))]

    def counts(self, is_in: Array | None = None) -> list[str]:
        findings = self.findings
        weights = findings.frequencies * (True if is_in is None else is_in)
        y, classes = findings.table.y, findings.model.classes
        sums = [weights.sum(), *(weights @ (y == classes[c]) for c in self._counted)]
        return [f"{value:,.10g}" for value in sums]

    def _row(self, label: str, counts: list[str], cells: list[str], is_inner: bool = False) -> Row:
        """`cells` may be those of the first class alone."""
        counts = counts or [""] * (1 + len(self._counted))
        return Row([label, *counts, *cells, *[""] * (2 * len(self._blocks) - len(cells))], is_inner)

    def total(self) -> Row:
        return self._row("All", self.counts(), [])

    def _feature(self, term: PlainTerm, label: str, feature: int, is_inner: bool) -> Row:
        findings, values = self.findings, dense(self.findings.table.X[:, [feature]])[:, 0]
        is_indicator = np.isin(values[findings.frequencies > 0], (0, 1)).all()
        if feature in term.overlapping:
            values = values * (abs(findings.table.X[:, list(term.features)]).sum(axis=1) == 1)
        counts = (
            self.counts(values == 1)
            if is_indicator
            else []
            if is_inner or " × " in term.label
            else self.counts()
        )
        columns, cells = findings.columns, []
        for applies, word in (
            (not findings.analysis.kept[feature], "aliased"),
            (feature in findings.confounded, "not estimable"),
            (term.varies_with, f"varies with {term.varies_with}"),
            (feature in findings.baselines, "baseline"),
        ):
            if applies:
                return self._row(label, counts, [word], is_inner)
        for place in (i for i, entry in enumerate(findings.entries) if entry.feature == feature):
            ratios = np.array(
                [columns[f"odds_{key}"][place] for key in ("ratio", "lower", "upper")]
            )
            cells += [with_interval(ratios, self.digits), _p(columns["p"][place])]
        return self._row(label, counts, cells, is_inner)

    def rows(self, term: PlainTerm) -> Iterator[Row]:
        if len(term.features) == 1 and not (term.levels or term.basis):
            yield self._feature(term, term.label_of(term.features[0]), term.features[0], False)
            return
        p = ""
        if len(term.features) > 1 or term.basis:
            tests = self.findings.tests
            p = _p(tests["p"][tests["term"].index(term.name)])
        if term.basis:
            label = f"{term.label} ({term.basis}, {len(term.features)} df)"
            yield self._row(label, self.counts(), ["", p])
            return
        yield self._row(term.label, [], ["", p])
        if term.reference is not None:
            is_in = abs(self.findings.table.X[:, list(term.features)]).sum(axis=1) == 0
            cells = ["1 (reference)", ""] * len(self._blocks)
            yield self._row(term.reference, self.counts(is_in), cells, True)
        for part, feature in zip(term.parts, term.features, strict=True):
            yield self._feature(term, part, feature, True)


def _notes(findings: Findings, terms: list[PlainTerm]) -> list[str]:
    analysis, names, outcome = findings.analysis, findings.class_names, findings.table.schema.label
    if findings.model.rule.is_cumulative:
        odds = f"a higher class ({' < '.join(map(str, names))})"
    else:
        odds = f"{listed(findings.classes[1:], 30)} against {findings.classes[0]}"
    of = f" for {outcome}" * bool(outcome and not findings.counts)
    notes = [f"{findings.title}{of}: the odds of {odds}. {findings.method()}."]
    if (sets := analysis.design.sets) is not None:
        notes.append(f"{counted(int(sets[-1]) + 1, 'matched set')} hold both a case and a control.")
    if analysis.request.is_survey:
        notes.append("Counts are unweighted.")
    if any(len(term.features) > 1 for term in terms):
        notes.append("The p beside a heading or a curve tests that whole term.")
    crossed = [term for term in terms if len(term.columns) > 1 and not term.basis]
    if any(term.is_nested and max(term.orders) for term in crossed):
        notes.append(
            "A row that says “where” holds within that level. The rows of an interaction's parts "
            "hold where the other part is zero or at its reference."
        )
    if any(max(term.orders, default=0) > 1 for term in crossed):
        notes.append(
            "A row with × is a ratio of odds ratios, and the rows of its parts hold "
            "where the other part is zero or at its reference."
        )
    notes += findings.without_ratios(terms)
    thresholds = [
        f"{term} {coef:.3f}".replace("inf", "∞").replace("nan", "undetermined")
        for entry, term, coef in zip(
            findings.entries, findings.columns["term"], findings.columns["coef"], strict=True
        )
        if entry.threshold is not None
    ]
    notes += [f"Thresholds, in log odds: {'; '.join(thresholds)}."] * bool(thresholds)
    if analysis.n_separated:
        notes.append("The data is separated, so the odds ratios of 0 and ∞ are limits.")
    return notes + findings.cautions()


def paper_table(
    findings: Findings, labels: Mapping[str, str] | None = None, digits: int = 2
) -> PaperTable:
    if not (isinstance(digits, int) and 0 <= digits <= 8):
        raise ValueError(f"digits must be a whole number from 0 to 8, not {digits!r}.")
    schema, names = findings.table.schema, findings.feature_names
    known = [part for term in findings.terms for part in (term.label, *term.label.split(" × "))]
    if strangers := [name for name in labels or () if name not in known]:
        raise ValueError(
            f"labels names {strangers[0]!r}, but the table has "
            f"{listed(list(dict.fromkeys(known)), 30)}."
        )
    terms = plain_terms(schema, names, {key: str(value) for key, value in (labels or {}).items()})
    writer = _Writer(findings, digits)
    rows = [writer.total(), *(row for term in terms for row in writer.rows(term))]
    return PaperTable(writer.headings(), rows, _notes(findings, terms))
