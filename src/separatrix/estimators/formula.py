"""`logit`: a logistic regression from a formula, with the table that a paper needs."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from separatrix.data.threads import own_threads
from separatrix.errors import MAX_INFERENCE_COEFFICIENTS
from separatrix.estimators import estimator_class
from separatrix.estimators.base import Classifier
from separatrix.estimators.parameters import check_choice, check_number
from separatrix.families.logistic.firth import FirthSpec
from separatrix.families.logistic.limit import LimitSpec
from separatrix.families.matched import MatchedSpec
from separatrix.families.ordered import OrderedSpec
from separatrix.families.table import spec_of
from separatrix.fit.spec import Spec
from separatrix.forking import cached_property
from separatrix.formats.records import Pickled
from separatrix.readers.files import as_texts, check_labels, open_source
from separatrix.readers.labels import declared_ends
from separatrix.readers.learning import learn_schema, question_independence
from separatrix.readers.notes import apart_from
from separatrix.readers.ordering import case_class, class_order
from separatrix.readers.rows import Reader
from separatrix.readers.schema import Options, counted
from separatrix.readers.table import Table
from separatrix.report import estimates
from separatrix.report.advice import other_models
from separatrix.report.coefficients import reference_class
from separatrix.report.document import Grid, Section, as_html, as_text
from separatrix.report.inference import Findings, doubt_about_weights, request_for
from separatrix.report.paper import paper_table
from separatrix.solvers.monitor import Monitor
from separatrix.workflow.recipe import Recipe

MOST_STEPS = 300
WORKED_OUT = (
    "_findings",
    "table",
    "tests",
    "covariance",
    "proportional_odds",
    "influence",
    "vif",
    "auc",
)


def _table(data: Any, options: Options) -> Table:
    if isinstance(table := open_source(data, options), str):
        raise ValueError("A formula needs a table with named columns.")
    return table


def _frame(values: Any, **options: Any) -> Any:
    import pandas as pd  # It comes with formulaic.

    return pd.DataFrame(values, **options)


class LogitResult(Pickled):
    """The result of `logit`. It prints as a regression table.

    Intervals and tests are computed on first use.

    Attributes
    ----------
    model : estimator
        The fitted model. It takes frames of the raw columns, and can be saved and verified.
    rows : int
        The number of rows that were fitted.
    dropped : int
        The number of rows dropped for missing cells.
    deviance : float
        The residual deviance.
    aic : float
        Akaike's information criterion; NaN for a survey.
    aliased : list of str
        The terms left out because other terms span them.
    """

    _records = ("_fit",)

    def __init__(self, findings: Findings, model: Classifier, n_given: int) -> None:
        self._fit = findings.model, findings.table, findings.analysis.request
        self._findings, self.model, self.rows = findings, model, findings.n_rows
        self.deviance, self.aic, self.aliased = findings.deviance, findings.aic, findings.aliased
        self.dropped = n_given - findings.table.count_rows()

    @cached_property
    def _findings(self) -> Findings:
        model, table, request = self._fit
        return Findings.of(model, Recipe(spec_of(model)).prepared(table), table, request)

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
        """The coefficients, as a frame with a row for each term and each class but the reference.

        Its columns are `class`, `term`, `coef`, `std_error`, `p`, `lower`, `upper`, `odds_ratio`,
        `odds_lower` and `odds_upper`.
        """
        return _frame(self._findings.columns)

    @cached_property
    def tests(self) -> Any:
        """A type II test of each term, as a frame with `term`, `statistic`, `df` and `p`.

        It is a likelihood-ratio test, or a Wald test with robust, clustered or survey errors.
        """
        return _frame(self._findings.tests)

    @cached_property
    def covariance(self) -> Any:
        """The covariance of the coefficients, as a frame in the order of `table`."""
        findings, order = self._findings, self._findings.order
        return _frame(
            findings.analysis.covariance[np.ix_(order, order)],
            index=findings.names,
            columns=findings.names,
        )

    @property
    def bic(self) -> float:
        """Schwarz's criterion. Like `aic`, it is NaN for a survey."""
        return self._findings.bic

    @cached_property
    def proportional_odds(self) -> Any:
        """Brant's test of an ordered fit: a frame like `tests`, whose first row is of all terms."""
        if (tests := self._findings.proportional_odds) is None:
            raise ValueError(
                "A test of proportional odds needs an ordered fit of three classes or more."
            )
        return _frame(tests)

    @cached_property
    def influence(self) -> Any:
        """A frame with `row`, `leverage` and `cooks_distance`, from the most influential row.

        `row` is the position in the data, from 0. A matched set is one row, under its first.
        A row with a weight or counts leaves with all of them.
        """
        return _frame(estimates.influence(self._findings))

    @cached_property
    def vif(self) -> Any:
        """The generalised variance inflation factors, as a frame.

        Its columns are `term`, `vif`, `df` and `error_factor`, which is vif^(1/(2·df)).
        """
        return _frame(estimates.variance_inflation(self._findings))

    @cached_property
    def auc(self) -> estimates.Area:
        """For two classes: `auc` on the fitted rows, with `std_error`, `lower` and `upper`."""
        return estimates.auc(self._findings)

    def predict(self, data: Any) -> Any:
        """Predict probabilities.

        Parameters
        ----------
        data : DataFrame or path
            Rows with the formula's columns.

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_classes)
            With two classes, the probability of the one that is not the reference; with more,
            that of each of ``model.classes_``. A row with a missing cell or an undefined term
            gets NaN. A conditional fit gives the probability that the row is its set's one case.
        """
        P, notes = estimates.probabilities(self._findings, _table(data, Options()))
        for note in notes:
            warnings.warn(note, stacklevel=2)
        return P[:, 1 - self._fit[2].reference] if P.shape[1] == 2 else P

    def predictions(self, data: Any) -> Any:
        """Predict probabilities with confidence intervals.

        Parameters
        ----------
        data : DataFrame or path
            Rows with the formula's columns.

        Returns
        -------
        DataFrame
            Has `row` (counted from 0), `class`, `probability`, `lower` and `upper`. The limits are
            Wald limits on the logit scale.
        """
        columns, notes = estimates.predictions(self._findings, _table(data, Options()), Options())
        for note in notes:
            warnings.warn(note, stacklevel=2)
        return _frame(columns)

    def marginal_effects(self) -> Any:
        """Compute the average marginal effect of each column of the data.

        That is the slope of the probability for a number, or the difference from the reference for
        a level, averaged over the fitted rows under their weights. An effect that the data does not
        determine is NaN, and a warning says why.

        Returns
        -------
        DataFrame
            Has `class`, `term`, `effect`, `std_error`, `p`, `lower` and `upper`. Of two classes,
            only the one that is not the reference appears.
        """
        columns, notes = estimates.marginal_effects(self._findings)
        for note in notes:
            warnings.warn(note, stacklevel=2)
        return _frame(columns)

    def contrast(self, weights: Mapping[Any, float]) -> estimates.Contrast:
        """Estimate a linear combination of coefficients, with a Wald test and interval.

        Parameters
        ----------
        weights : dict
            Maps terms to weights, such as ``{"age": 10}``. Terms are named as in `covariance`, or
            with several classes by a pair (class, term).

        Returns
        -------
        Contrast
            Has `coef`, `std_error`, `p`, `lower`, `upper`, `odds_ratio`, `odds_lower` and
            `odds_upper`.

        Raises
        ------
        ValueError
            If a term is unknown, or the combination is not estimable.
        """
        return estimates.contrast(self._findings, weights)

    def compare(self, smaller: "LogitResult") -> estimates.Comparison:
        """Test this fit against a smaller one that is nested in it.

        Parameters
        ----------
        smaller : LogitResult
            A fit to the same rows.

        Returns
        -------
        Comparison
            Has `statistic`, `df`, `p` and `method`. It is a likelihood-ratio test, or a Wald test
            if this fit has robust, clustered or survey errors.

        Raises
        ------
        ValueError
            If the rows differ, or the terms are not nested.
        """
        if not isinstance(smaller, LogitResult):
            raise TypeError(f"Expected a result of logit(), not a {type(smaller).__name__}.")
        return estimates.comparison(self._findings, smaller._findings)

    def to_latex(self, *, labels: Mapping[str, str] | None = None, digits: int = 2) -> str:
        """Write the odds ratios as a table for a paper, in LaTeX.

        Parameters
        ----------
        labels : dict, optional
            Maps column names to the names to print.
        digits : int, default=2
            The number of decimals.

        Returns
        -------
        str
            The table. It needs no LaTeX package.
        """
        return paper_table(self._findings, labels, digits).latex()

    def to_html(self, *, labels: Mapping[str, str] | None = None, digits: int = 2) -> str:
        """Write the odds ratios as a table for a paper, in HTML.

        Parameters
        ----------
        labels : dict, optional
            Maps column names to the names to print.
        digits : int, default=2
            The number of decimals.

        Returns
        -------
        str
            The table, as one element.
        """
        return paper_table(self._findings, labels, digits).html()

    def to_markdown(self, *, labels: Mapping[str, str] | None = None, digits: int = 2) -> str:
        """Write the odds ratios as a table for a paper, in Markdown.

        Parameters
        ----------
        labels : dict, optional
            Maps column names to the names to print.
        digits : int, default=2
            The number of decimals.

        Returns
        -------
        str
            The table, in GitHub's dialect.
        """
        return paper_table(self._findings, labels, digits).markdown()

    def _sections(self) -> list[Section]:
        findings, formula = self._findings, self._findings.table.schema.formula
        lines = [f"{findings.title}: {formula and formula.text}"]
        lines += [f"Dropped {counted(self.dropped, 'row')} with missing cells."] * bool(
            self.dropped
        )
        lines += other_models(
            findings.table, findings.model.classes, findings.model.rule.is_cumulative
        )
        return [Section("", lines), *findings.sections()]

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
    strata: str | None = None,
    ordered: Any = False,
    matched: str | None = None,
    level: float = 0.95,
    reference: Any = None,
    na: Any = (),
    not_na: Any = (),
) -> LogitResult:
    """Fit a logistic regression from a formula, with intervals and tests.

    Rows with missing cells are dropped. Under quasi-complete separation, maximum likelihood gives
    ±inf for the terms that diverge, NaN for those that the data leaves undetermined, and the
    limits of the others. It needs the extra "formula".

    Parameters
    ----------
    formula : str
        "outcome ~ terms", or "successes + failures ~ terms", written as in R or formulaic.
    data : DataFrame or path
        A pandas or polars frame, or a file.
    method : {"ml", "firth"}, default="ml"
        Maximum likelihood, or Firth's bias reduction.
    intervals : {"profile", "wald"}, default="profile"
        The kind of intervals and p values. Robust, clustered and survey errors imply Wald's.
    weights : str, optional
        A column of weights. Whole numbers count rows; fractional ones are sampling weights.
    sampling_weights : str, optional
        A column of a survey's weights. The errors are then those of R's svyglm.
    robust : bool, default=False
        Whether to use HC0 sandwich errors.
    clusters : str, optional
        A column of clusters, for clustered errors. In a survey, they are the sampling units.
    strata : str, optional
        A column of a survey's strata.
    ordered : bool or list, default=False
        Fit proportional odds. List the classes from the lowest, or pass True for numbers or an
        ordered categorical.
    matched : str, optional
        A column of matched sets, for conditional logistic regression.
    level : float, default=0.95
        The confidence level of the intervals.
    reference : label, optional
        The class that the others are compared with: by default the first, or the controls of
        matched sets.
    na : str or list of str, optional
        Further cell values that mean missing.
    not_na : str or list of str, optional
        Cell values, such as "NA", that do not mean missing.

    Returns
    -------
    LogitResult
        The fit, with its table, tests, effects and diagnostics.

    Raises
    ------
    SeparationError
        Under complete separation, unless the method is Firth's.
    ValueError
        If the formula or the data is invalid, or options conflict.
    TypeError
        If an option that names a column is not a string.
    ImportError
        If the extra "formula" is not installed.

    Examples
    --------
    >>> import pandas as pd
    >>> from separatrix import logit
    >>> trial = pd.DataFrame({"treated": [0, 1], "cured": [10, 20], "ill": [20, 10]})
    >>> fit = logit("cured + ill ~ treated", trial)
    >>> fit.table[["term", "odds_ratio", "p"]].round(3)
            term  odds_ratio      p
    0  Intercept         0.5  0.065
    1    treated         4.0  0.009
    """
    check_choice("method", method, ("ml", "firth"))
    check_choice("intervals", intervals, ("profile", "wald"))
    check_number("level", level, 0, 1, "()")
    if weights is not None and sampling_weights is not None:
        raise ValueError("Pass either weights or sampling_weights, not both.")
    is_survey, weights = sampling_weights is not None, sampling_weights or weights
    columns = {"weights": weights, "clusters": clusters, "strata": strata, "matched": matched}
    for name, value in {"formula": formula, **columns}.items():
        if not isinstance(value, str) and (value is not None or name == "formula"):
            raise TypeError(
                f"{name} must be text{'' if name == 'formula' else ' that names a column'}."
            )
    if isinstance(ordered, bool | np.bool_ | None):
        ordered = bool(ordered)
    elif isinstance(ordered, str | set) or np.ndim(ordered) != 1:
        raise TypeError(
            f"ordered must be True, or list the classes from the lowest, not {ordered!r}."
        )
    is_ordered, is_survey = ordered is not False, is_survey or strata is not None
    for name, is_given, conflicts in (
        ("ordered", is_ordered, {"matched": matched, "reference": reference is not None}),
        ("method='firth'", method == "firth", {"ordered": is_ordered, "matched": matched}),
        ("matched", matched, {"a survey's sampling_weights or strata": is_survey}),
    ):
        for other in filter(conflicts.get, conflicts) if is_given else ():
            raise ValueError(f"{name} cannot go with {other}.")
    options = Options(
        weight=weights,
        sampling_weight=weights if is_survey else None,
        strata=strata,
        matched=matched,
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
    for note in apart_from(table.notes, "rows left out"):
        warnings.warn(note, stacklevel=3)
    has_intercept = table.schema.formula.has_intercept
    spec: Spec = (FirthSpec if method == "firth" else LimitSpec)(fit_intercept=has_intercept)
    if is_ordered or matched is not None:
        spec = OrderedSpec(class_order(table, ordered)) if is_ordered else MatchedSpec()
    rows = (recipe := Recipe(spec)).prepared(table)
    doubts = [] if is_survey or clusters else doubt_about_weights(table, rows)
    for doubt in doubts + other_models(table, rows.classes, is_ordered):
        warnings.warn(doubt, stacklevel=3)
    first = 0 if is_ordered else declared_ends(rows.classes, table.schema.outcomes)[0]
    if matched is not None and len(rows.classes) == 2:
        first = 1 - case_class(table, rows.classes, 1 - first)
    base = first if reference is None else reference_class(rows.classes, reference)
    model = recipe.fit(rows, table.schema, Monitor(max_iter=MOST_STEPS))
    model = replace(model, positive=1 - base) if model.rule.is_relative else model
    estimator = estimator_class(model.estimator)(**model.params)
    estimator._adopt(model)
    estimator._warn_if_short(model.certificate)
    findings = Findings.of(
        model, rows, table, request_for(table, base, intervals, bool(robust), is_survey, level)
    )
    return LogitResult(findings, estimator, len(source.lines))
