"""All that is learned from a table beyond its columns: scaling, C, the fit and the threshold."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from separatrix.certificate import Array
from separatrix.data.arrangement import with_sets
from separatrix.data.arrays import dense
from separatrix.data.blocks import add
from separatrix.data.dataset import Dataset, dataset
from separatrix.data.scaling import Scaling
from separatrix.families.additive.spec import refitted
from separatrix.families.logistic.design import is_within_size
from separatrix.families.logistic.limit import LimitSpec
from separatrix.families.logistic.spec import LogisticSpec
from separatrix.families.svm.machines import SvcSpec
from separatrix.families.table import spec_of
from separatrix.fit import finish
from separatrix.fit.spec import Spec
from separatrix.models.effects import with_blanks_recorded
from separatrix.models.metrics import Tally
from separatrix.models.model import Model
from separatrix.models.predictor import Predictor
from separatrix.models.schema import Schema
from separatrix.readers.direct import kinds_of
from separatrix.readers.schema import Data
from separatrix.selection.cross_validation import FOLDS, fit_best, held_out, stratified_folds
from separatrix.selection.svm_grid import Grid, fit_best_svm, sweep
from separatrix.solvers.monitor import Monitor
from separatrix.workflow.thresholds import Budget, Costs, Criterion, best_cut


def standardizer(data: Dataset, schema: Schema, centres: bool = True) -> Scaling:
    """Of the numbers alone. At unit variance, a rare level would escape the penalty."""
    means, variances = data.moments()
    levels = schema.level_features()
    means[levels], variances[levels] = 0, 1
    centre = means if centres and not data.is_sparse else 0 * means  # It would fill the zeros.
    return Scaling(centre, np.sqrt(np.where(variances > 0, variances, 1.0)))


@dataclass(frozen=True)
class Recipe:
    spec: Spec
    searches: bool = False  # For C, or λ.
    standardize: bool = False
    class_weight: str | None = None
    positive: int = 1
    threshold: float | Criterion | None = None
    n_folds: int = FOLDS
    # It takes the place of a default `spec` where the data is no table, or a vast one.
    linear_spec: Spec | None = None
    searches_gamma: bool = False

    @property
    def has_kernel(self) -> bool:
        return bool(vars(self.spec).get("kernel", "linear") != "linear")

    @property
    def uses_folds(self) -> bool:
        """Whether it chooses C or maximises a score on `n_folds` folds."""
        return self.searches or isinstance(self.threshold, str)

    def prepared(self, table: Data) -> Dataset:
        """A formula's offset leaves the features here, and `fit` puts it back."""
        X, offset = table.X, None
        if table.schema.has_offset:
            X, offset = X[:, :-1], dense(X[:, -1:])
        rest: Any = (
            table.y,
            table.sample_weight,
            self.class_weight,
            table.schema.feature_names(X.shape[1]),
        )
        data = self.spec.arranged(dataset(X, *rest))
        if offset is not None and not (len(data.classes) == 2 and self.spec.takes_offset):
            raise ValueError(
                "A formula's offset needs a logistic model and two classes, not ordered ones."
            )
        if self.standardize:
            scaling = standardizer(data, table.schema, vars(self.spec).get("fit_intercept", True))
            data = replace(dataset(scaling.apply(X), *rest), scaling=scaling)
        return with_sets(replace(data, offset=offset), table.sets)

    def _held_out_tally(
        self, model: Model, data: Dataset, groups: Array | None, monitor: Monitor
    ) -> Tally:
        tallies, spec = [], for_folds(spec_of(model), data)
        for number, fold in enumerate(stratified_folds(data, self.n_folds, groups)):
            train, test = fold()
            own = monitor.part(f"threshold, fold {number + 1}")
            if model.basis is None:
                part: Predictor = finish.fit(spec, train, own).calibrated()
            else:  # As a chosen C is kept, so are the chosen terms.
                part = refitted(model.calibrated(), train, own)
            tallies.append(held_out(part, data, test))
        return add(tallies)

    def _chosen_threshold(
        self, wanted: Criterion, model: Model, data: Dataset, groups: Array | None, monitor: Monitor
    ) -> float:
        if isinstance(wanted, Costs) and model.has_probabilities:
            return wanted.break_even
        if isinstance(wanted, Budget):  # It needs this model's own scores, and no labels.
            found = held_out(model.calibrated(), data)
        else:
            found = self._held_out_tally(model, data, groups, monitor)
        cut = best_cut(found.ranking(self.positive), wanted)
        return float(1 / (1 + np.exp(-np.clip(cut, -700, 36)))) if model.has_probabilities else cut

    def _best_svm(
        self, spec: SvcSpec, data: Dataset, groups: Array | None, monitor: Monitor
    ) -> Model:
        Cs = None if self.searches else spec.C
        grid = Grid.of(spec, data, Cs, None if self.searches_gamma else spec.kernel_for(data).gamma)
        found = sweep(spec, data, stratified_folds(data, self.n_folds, groups), grid, monitor)
        return fit_best_svm(spec, data, grid, found, monitor)

    def fit(
        self, data: Dataset, schema: Schema, monitor: Monitor, groups: Array | None = None
    ) -> Model:
        if self.spec.takes_cells:
            data = replace(data, groups=groups, kinds=kinds_of(schema))
        if isinstance(self.spec, SvcSpec) and (self.searches or self.searches_gamma):
            model = self._best_svm(self.spec, data, groups, monitor)
        elif self.searches:
            model = fit_best(self.spec, data, stratified_folds(data, self.n_folds, groups), monitor)
        else:
            model = finish.fit(self.spec, data, monitor)
        threshold = self.threshold
        if not isinstance(threshold, float | None):
            threshold = self._chosen_threshold(threshold, model, data, groups, monitor)
        params = {
            **model.params,
            **({"class_weight": self.class_weight} if self.class_weight else {}),
        }
        model = replace(
            model.calibrated(),
            params=params,
            schema=schema,
            threshold=threshold,
            positive=self.positive,
        )
        model = with_blanks_recorded(model)
        return model.with_offsets() if schema.has_offset else model


def for_folds(spec: Spec, data: Dataset) -> Spec:
    """Leaving rows out may separate a rare level, and the limit still predicts."""
    is_plain = type(spec) is LogisticSpec and np.inf == spec.C
    has_limit = is_plain and data.in_memory and is_within_size(data)
    return LimitSpec.of(vars(spec)) if has_limit else spec
