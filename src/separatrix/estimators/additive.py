"""The additive model, on frames and arrays."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from importlib.util import find_spec
from numbers import Integral
from typing import Any, Self, cast

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags
from sklearn.utils.validation import check_array

from separatrix.basis import BLANK
from separatrix.certificate import Array, Matrix
from separatrix.data.arrays import dense, is_dask, is_device_array, is_sparse, to_host, unwrapped
from separatrix.data.checks import as_weights
from separatrix.data.dataset import Dataset
from separatrix.data.threads import own_threads
from separatrix.errors import MAX_MAGNITUDE
from separatrix.estimators.base import Probabilistic
from separatrix.estimators.parameters import check_choice, check_number
from separatrix.estimators.state import with_absent
from separatrix.families.additive.spec import MOST_CELLS_FROM_SPARSE, AdditiveSpec
from separatrix.models.effects import (
    Effect,
    effects_of,
    entry_names,
    plans_of,
    with_blanks_recorded,
)
from separatrix.models.model import Model
from separatrix.models.results import Shapes
from separatrix.models.schema import Column, Schema
from separatrix.readers import frames
from separatrix.readers.direct import direct_schema, kinds_of, table_of_array
from separatrix.readers.notes import apart_from
from separatrix.readers.plans import learn_column
from separatrix.readers.rows import Reader
from separatrix.readers.schema import Data, Options
from separatrix.readers.table import Table
from separatrix.report.shapes import CUT_SHORT
from separatrix.workflow.drift import profile_of


def _frame(columns: Mapping[str, Any], index: Any = None) -> Any:
    if find_spec("pandas") is None:
        import polars as pl

        return pl.DataFrame(dict(columns))
    import pandas as pd

    return pd.DataFrame(columns, index)


def _with_blanks(X: Array) -> Array:
    return np.where(np.isnan(X), BLANK, X.astype(float))


def _warn(notes: list[str]) -> None:
    for note in apart_from(notes, "dates", "blanks kept"):
        warnings.warn(note, stacklevel=4)


def _schema(columns: list[Column], has_header: bool) -> Schema:
    """The label has no name."""
    header = (*(column.name for column in columns), "")
    return direct_schema(Schema(tuple(columns), "", None, header, has_header, "keep"))


def _effect_frame(effect: Effect, classes: list[Any]) -> Any:
    axes, counts = effect.term.axes, effect.counts
    names = [
        np.array(entry_names(*pair), object) for pair in zip(axes, effect.columns, strict=True)
    ]
    if effect.is_pair:
        first, second = np.meshgrid(*names, indexing="ij")
        grid = counts.reshape(effect.term.shape)
        columns = {"first": first.ravel(), "second": second.ravel()}
        is_shown = np.outer(grid.any(axis=1), grid.any(axis=0)).ravel()
    elif effect.columns[0].kind == "category":
        columns, is_shown = {"level": names[0]}, counts > 0
    else:
        values = np.append(axes[0].knots, axes[0].values)
        columns = {"knot": np.where(values == BLANK, np.nan, values), "bin": names[0]}
        is_shown = (counts > 0) | (np.arange(len(counts)) < len(axes[0].knots))
    headings = ["score"] if effect.table.shape[1] == 1 else [f"score_{c}" for c in classes]
    columns |= dict(zip(headings, effect.table.T, strict=True)) | {"rows": counts}
    return _frame({name: values[is_shown].tolist() for name, values in columns.items()})


@dataclass(repr=False, eq=False, kw_only=True)
class AdditiveClassifier(Probabilistic):
    """An additive model: a curve for each numeric column, and an effect for each category.

    It is logistic or softmax regression on those terms, and on a few pairwise interactions. X is a
    pandas or polars frame with numbers, text, dates and missing values, or an array with NaN.
    Units do not matter, and a missing value has its own effect. Curves and interactions are kept
    only if they lower the held-out loss. The certificate is for the fit to the chosen features.

    Parameters
    ----------
    C : float or "auto", default="auto"
        The inverse strength of the L2 penalty. "auto" chooses it on held-out rows.
    pairs : "auto", int or list of pairs, default="auto"
        The interactions: "auto" keeps those that help, a number takes that many of the
        strongest, and a list names pairs of columns.
    monotone : dict, optional
        For two classes, such as ``{"age": 1, "income": -1}``. The probability of
        ``classes_[1]`` then never falls (1), or never rises (-1), with that column. A column is
        a name or an index.
    steps : bool, default=False
        Whether to fit a scorecard: at most eight flat steps for each curve, and no
        interactions.
    class_weight : dict or "balanced", optional
        Multiplies the weights of each class's rows. "balanced" gives the classes equal totals.
    tol : float, default=1e-6
        The relative duality gap at which the fit stops.
    max_iter : int, default=300
        The limit on Newton steps in the final fit. -1 means no limit.
    max_time : float, optional
        The time limit in seconds. A fit that reaches it warns, and keeps its best model.
    verbose : int, default=0
        If not 0, print each step with its time and gap to standard error.

    Attributes
    ----------
    effects_ : dict of DataFrame
        For each column, and each pair "a × b": its knots or levels, their scores, and the
        number of training rows at each.
    C_ : float
        The C that was used.
    coef_ : ndarray
        The coefficients of the internal features. `effects_` is the same model in readable
        form.
    intercept_ : ndarray of shape (1,) or (n_classes,)
        The intercepts.
    n_iter_ : ndarray of shape (1,)
        The number of steps taken.
    certificate_ : Certificate
        The status of the fit, and its bounds on the optimum.
    classes_ : ndarray of shape (n_classes,)
        The labels, sorted.
    n_features_in_ : int
        The number of columns in the fit.
    feature_names_in_ : ndarray of shape (n_features,)
        The columns' names, if X was a frame with string names.

    Raises
    ------
    ValueError
        From `fit`, if a parameter or the data is invalid, or past a size limit.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from separatrix import AdditiveClassifier
    >>> X, y = load_iris(return_X_y=True, as_frame=True)
    >>> model = AdditiveClassifier().fit(X, y)
    >>> list(model.effects_)[0], model.certificate_.status
    ('sepal length (cm)', 'optimal')
    """

    _spec = AdditiveSpec

    C: Any = "auto"
    pairs: Any = "auto"
    monotone: Any = None
    steps: bool = False
    class_weight: Any = None
    tol: float = 1e-6
    max_iter: int = 300
    max_time: float | None = None
    verbose: int = 0

    def _check_pairs(self) -> None:
        pairs = self.pairs
        if isinstance(pairs, str):
            check_choice("pairs", pairs, ("auto",))
            return
        if isinstance(pairs, Integral):
            check_number("pairs", pairs, 0, ends="[)", whole=True)
        elif not isinstance(pairs, list | tuple | np.ndarray) or any(
            np.shape(np.array(pair, object)) != (2,) for pair in pairs
        ):
            raise ValueError(f"pairs must be 'auto', a count or a list of pairs, not {pairs!r}.")
        if self.steps and (pairs if isinstance(pairs, Integral) else len(pairs)):
            raise ValueError("steps=True gives a scorecard, which has no pairs.")

    def _check_parameters(self) -> None:
        if not (isinstance(self.C, str) and self.C == "auto"):
            check_number("C, unless it is 'auto',", self.C, 1 / MAX_MAGNITUDE, MAX_MAGNITUDE, "[]")
        check_choice("steps", self.steps, (True, False))
        self._check_pairs()
        signs = {} if self.monotone is None else self.monotone
        if not isinstance(signs, Mapping) or any(sign not in (1, 0, -1) for sign in signs.values()):
            raise ValueError(f"monotone must map columns to 1 or -1, not {self.monotone!r}.")

    def _table(self, X: Any, names: list[str] | None = None) -> Table:
        """An array's columns get these names, or x0, x1 and so on."""
        if frames.is_frame(X):
            return frames.from_frame(X)
        X = to_host(X) if is_device_array(X) else unwrapped(X)
        X = check_array(X, "csr", ensure_all_finite=False, estimator=self, input_name="X")
        if is_sparse(X) and X.shape[0] * X.shape[1] > MOST_CELLS_FROM_SPARSE:
            raise ValueError(
                "X is too large to make dense, and an additive model reads every cell."
            )
        if names is None:
            return table_of_array(dense(X), [f"x{j}" for j in range(X.shape[1])])
        self._require_width(X.shape[1], len(names))
        return table_of_array(dense(X), names)

    def _require_width(self, found: int, wanted: int) -> None:
        if found != wanted:
            raise ValueError(
                f"X has {found} features, but {type(self).__name__} is expecting {wanted} features "
                "as input."
            )

    def _learn(self, X: Any, sample_weight: Any) -> Data:
        table = self._table(X)
        if not len(table.lines) or not table.names:
            raise ValueError(
                f"The data has no {'feature columns' if table.lines.size else 'rows'}."
            )
        reader, weights = Reader(table, Options()), as_weights(sample_weight, len(table.lines))
        columns = [learn_column(reader, n, weights).column or Column(n) for n in table.names]
        found = reader.read(_schema(columns, table.has_header), labelled=False)
        _warn(found.notes)
        return replace(found, sample_weight=weights)

    def _as_rows(self, X: Any) -> Any:
        model = self._predictor()
        if is_dask(X):
            from separatrix.data.cluster import as_rows

            if any(column.kind != "number" for column in plans_of(model)):
                raise ValueError(
                    "The model has text or dates, so it needs a pandas or polars frame."
                )
            return as_rows(X).map_blocks(_with_blanks, dtype=float)
        schema = model.schema
        if schema is None or not schema.is_table:
            schema = _schema(list(plans_of(model)), has_header=False)
        table = self._table(X, [column.name for column in schema.columns])
        found = Reader(table, Options()).read(schema, labelled=False)
        _warn(found.notes)
        return found.X

    def _validated(self, X: Any, reset: bool) -> Matrix:
        """`_as_rows` has read the cells."""
        self._require_width(X.shape[1], self.n_features_in_)
        return X

    def _rows_to_fit(self, X: Any, sample_weight: Any) -> tuple[Matrix, Schema, Data | None]:
        if not is_dask(X):
            table = self._learn(X, sample_weight)
            return table.X, table.schema, table
        from separatrix.data.cluster import as_rows

        rows, has_names = as_rows(X).map_blocks(_with_blanks, dtype=float), hasattr(X, "columns")
        names = map(str, X.columns) if has_names else (f"x{j}" for j in range(rows.shape[1]))
        return rows, _schema([*map(Column, names)], has_names), None

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Choose the terms, fit them, and certify the fit.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
            The rows. They may have missing values, and a frame may have text and dates.
        y : array-like of shape (n_samples,)
            Their labels.
        sample_weight : array-like of shape (n_samples,), optional
            Non-negative weights. Their scale does not matter, except in a table of counts.
        groups : array-like of shape (n_samples,), optional
            Rows with the same value stay in one fold while the terms are chosen.

        Returns
        -------
        self
            The fitted estimator.
        """
        self._check_parameters()
        self.__dict__.pop("feature_names_in_", None)
        with own_threads():
            rows, schema, table = self._rows_to_fit(X, sample_weight)
            data = self._dataset(rows, y, sample_weight)
            names = schema.feature_names(0)
            data = replace(data, names=names, kinds=kinds_of(schema), groups=_groups(groups, data))
            model = with_blanks_recorded(replace(self._fit(data), schema=schema))
            if table is not None and (profile := profile_of([table])):
                model = model.with_results(profile)
        if schema.has_header and all(isinstance(name, str) for name in X.columns):
            model = replace(model, column_names=cast(Any, np.array(names, object)))
        self._adopt(with_absent(model, data.all_classes))
        if (shapes := model.result(Shapes)) and shapes.is_cut_short:
            warnings.warn(CUT_SHORT, ConvergenceWarning, stacklevel=2)
        self._warn_if_short(self.certificate_)
        return self

    def _shown(self, model: Model) -> dict[str, Any]:
        return super()._shown(model) | {"n_features": model.n_features}

    @property
    def effects_(self) -> dict[str, Any]:
        model = self._predictor()
        return {e.name: _effect_frame(e, model.classes.tolist()) for e in effects_of(model)}

    def contributions(self, X: Any, label: Any = None) -> Any:
        """Split each row's score into the parts from each column and pair.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
            The rows. They may have missing values, and a frame may have text and dates.
        label : label, optional
            The class whose score to split. The default is ``classes_[1]`` for two classes, and
            otherwise each row's predicted class.

        Returns
        -------
        DataFrame of shape (n_samples, n_terms)
            By default, each row's sum plus the intercept is its `decision_function` for that class.

        Raises
        ------
        ValueError
            If `label` is not one of `classes_`.
        """
        model, rows = self._predictor(), np.asarray(self._as_rows(X))
        classes = model.classes.tolist()
        if label is not None and label not in classes:
            raise ValueError(f"label must be one of the fitted classes, not {label!r}.")
        sign, scores = 1, np.zeros(len(rows), int)
        if len(classes) == 2:
            sign = -1 if label == classes[0] and label is not None else 1
        else:
            scores += model.decide(model.scores(rows)) if label is None else classes.index(label)
        parts = {
            effect.name: sign
            * effect.term.look_up(effect.table, rows)[np.arange(len(rows)), scores]
            for effect in effects_of(model)
        }
        return _frame(parts, X.index if hasattr(X, "iloc") else None)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


def _groups(groups: Any, data: Dataset) -> Array | None:
    """A number for each distinct value."""
    if groups is None:
        return None
    data.require_memory("groups")
    values = to_host(groups)
    if values.shape != data.labels.shape:
        raise ValueError(f"X has {len(data.labels)} rows, but groups has the shape {values.shape}.")
    return np.unique(values.astype(str) if values.dtype == object else values, return_inverse=True)[
        1
    ]
