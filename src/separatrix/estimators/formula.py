"""`logit`: a logistic regression from a formula, with the table that a paper needs."""

import warnings
from functools import cached_property
from typing import Any

import numpy as np

from separatrix.data.threads import own_threads
from separatrix.errors import MAX_INFERENCE_COEFFICIENTS
from separatrix.estimators.base import Classifier
from separatrix.estimators.firth import FirthLogisticRegression
from separatrix.estimators.logistic import LogisticRegression
from separatrix.estimators.parameters import check_choice, check_number
from separatrix.families.logistic.firth import FirthSpec
from separatrix.families.logistic.limit import LimitSpec
from separatrix.formats.records import Pickled
from separatrix.readers.files import as_texts, check_labels, open_source
from separatrix.readers.labels import declared_ends
from separatrix.readers.learning import learn_schema, question_independence
from separatrix.readers.rows import Reader
from separatrix.readers.schema import Options, counted
from separatrix.readers.table import Table
from separatrix.report.coefficients import reference_class
from separatrix.report.document import Grid, Section, as_html, as_text
from separatrix.report.inference import Findings, doubt_about_weights, request_for
from separatrix.solvers.monitor import Monitor
from separatrix.workflow.recipe import Recipe

MOST_STEPS = 300
WORKED_OUT = ("_findings", "table", "tests", "covariance")


def _table(data: Any, options: Options) -> Table:
    if isinstance(table := open_source(data, options), str):
        raise ValueError("A formula needs a table with named columns.")
    return table


def _frame(values: Any, **options: Any) -> Any:
    import pandas as pd  # It comes with formulaic.

    return pd.DataFrame(values, **options)


class LogitResult(Pickled):
    """It prints as a table. Intervals and tests are worked out on first use.

    `rows` were fitted and `dropped` were incomplete. `model` is a fitted estimator, which takes
    frames of the raw columns, and can be saved and verified.
    """

    _records = ("_fit",)

    def __init__(self, findings: Findings, model: Classifier, n_given: int) -> None:
        self._fit = findings.model, findings.table, findings.analysis.request
        self._findings, self.model, self.rows = findings, model, findings.n_rows
        self.deviance, self.aic, self.aliased = findings.deviance, findings.aic, findings.aliased
        self.dropped = n_given - len(np.unique(findings.table.positions))

    @cached_property
    def _findings(self) -> Findings:
        model, table, request = self._fit
        return Findings.of(model, Recipe(LimitSpec()).prepared(table), table, request)

    def __getstate__(self) -> dict[str, Any]:
        """Without pandas' objects, which another version of it may not read."""
        state = super().__getstate__()
        return {key: value for key, value in state.items() if key not in WORKED_OUT}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if held := state.pop("_findings", None):  # As format 2 pickled it.
            request = held.analysis.request
            vars(request)["counts_units"] = False
            state["_fit"] = held.model, held.table, request
        super().__setstate__(state)

    @cached_property
    def table(self) -> Any:
        """A pandas frame with a row for each class but the reference, and each term."""
        return _frame(self._findings.columns)

    @cached_property
    def tests(self) -> Any:
        """A type II test of each term: by likelihood ratio, or by Wald's with sandwich errors."""
        return _frame(self._findings.tests)

    @cached_property
    def covariance(self) -> Any:
        """In the order of `table`."""
        findings, order = self._findings, self._findings.order
        return _frame(
            findings.analysis.covariance[np.ix_(order, order)],
            index=findings.names,
            columns=findings.names,
        )

    def predict(self, data: Any) -> Any:
        """The probability of the class that is not the reference; with more classes, of each of
        `model.classes_`. A row with a missing cell, or for which a term has no value, gets NaN.
        """
        model, table, request = self._fit
        reader = Reader(_table(data, Options()), Options())
        parts, n = reader.locate(table.schema, labelled=False).parts, len(reader.table.lines)
        found, P = (
            reader.features(table.schema, parts, np.arange(n)),
            np.full((n, len(model.classes)), np.nan),
        )
        is_known = ~np.any([np.zeros(n), *np.isnan(parts), *found.undefined.values()], axis=0)
        if is_known.any():
            P[is_known] = model.probabilities(model.scores(found.X[is_known]))
        for note in reader.notes:
            if not note.startswith("Imputed"):
                warnings.warn(note.partition("; it takes")[0], stacklevel=2)
        return P[:, 1 - request.reference] if P.shape[1] == 2 else P

    def _sections(self) -> list[Section]:
        findings, formula = self._findings, self._findings.table.schema.formula
        method = (
            "Firth's logistic regression" if findings.analysis.is_firth else "Logistic regression"
        )
        dropped = [f"Dropped {counted(self.dropped, 'row')} with missing cells."] * bool(
            self.dropped
        )
        return [
            Section("", [f"{method}: {formula and formula.text}", *dropped]),
            *findings.sections(),
        ]

    def __repr__(self) -> str:
        return as_text(self._sections())

    def _repr_html_(self) -> str:
        items = [item for section in self._sections() for item in (section.title, *section.items)]
        shown = "\n".join(as_html(item) for item in items if item and isinstance(item, str | Grid))
        return f'<div class="tex2jax_ignore mathjax_ignore">{shown}</div>'


@own_threads()
def logit(
    formula: str,
    data: Any,
    *,
    method: str = "ml",
    intervals: str = "profile",
    weights: str | None = None,
    sampling_weights: str | None = None,
    robust: bool = False,
    clusters: str | None = None,
    level: float = 0.95,
    reference: Any = None,
    na: Any = (),
    not_na: Any = (),
) -> LogitResult:
    """Fit "outcome ~ terms", or "successes + failures ~ terms", to a frame or a file.

    `method` is "ml" or "firth", and `intervals` "profile" or "wald". `weights`,
    `sampling_weights` and `clusters` name columns. Whole `weights` count rows; fractional ones are
    sampling weights, and give a survey's errors. Those, robust and clustered errors imply Wald
    intervals and tests. Rows with missing cells are dropped.
    `reference` is the class that the others are set against: by default the first.
    `na` lists further cells that mean missing, and `not_na` those that do not, such as "NA".

    Under quasi-complete separation, "ml" gives ±inf for the terms that diverge, NaN for those
    that the data leaves undetermined, and the limits of the others.
    """
    check_choice("method", method, ("ml", "firth"))
    check_choice("intervals", intervals, ("profile", "wald"))
    check_number("level", level, 0, 1, "()")
    if weights is not None and sampling_weights is not None:
        raise ValueError("Pass either weights or sampling_weights, not both.")
    is_survey, weights = sampling_weights is not None, sampling_weights or weights
    for name, value in (("formula", formula), ("weights", weights), ("clusters", clusters)):
        if not isinstance(value, str) and (value is not None or name == "formula"):
            raise TypeError(
                f"{name} must be text{'' if name == 'formula' else ' that names a column'}."
            )
    options = Options(
        weight=weights,
        sampling_weight=sampling_weights,
        has_errors=True,
        formula=formula,
        cluster=clusters,
        na=as_texts(na),
        not_na=as_texts(not_na),
        most_features=MAX_INFERENCE_COEFFICIENTS,
    )
    reader = Reader(source := _table(data, options), options)
    question_independence(reader, schema := learn_schema(reader))
    table = reader.read(schema, labelled=True)
    assert table.y is not None and table.schema.formula is not None
    check_labels(np.unique(table.y), len(table.y), None)
    for note in table.notes:
        if not note.startswith(("Dropped", "Skipped")):
            warnings.warn(note, stacklevel=3)
    has_intercept, is_firth = table.schema.formula.has_intercept, method == "firth"
    recipe = Recipe((FirthSpec if is_firth else LimitSpec)(fit_intercept=has_intercept))
    rows = recipe.prepared(table)
    for doubt in [] if is_survey or clusters else doubt_about_weights(table, rows):
        warnings.warn(doubt, stacklevel=3)
    first = declared_ends(rows.classes, table.schema.outcomes)[0]
    base = first if reference is None else reference_class(rows.classes, reference)
    model = recipe.fit(rows, table.schema, Monitor(max_iter=MOST_STEPS))
    estimator = (FirthLogisticRegression if is_firth else LogisticRegression)(**model.params)
    estimator._adopt(model)
    estimator._warn_if_short(model.certificate)
    findings = Findings.of(
        model, rows, table, request_for(table, base, intervals, bool(robust), is_survey, level)
    )
    return LogitResult(findings, estimator, len(source.lines))
