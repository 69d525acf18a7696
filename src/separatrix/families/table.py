"""The table of model families."""

from separatrix.families.lda import DiscriminantSpec
from separatrix.families.logistic.any_norm import NormSpec
from separatrix.families.logistic.firth import FirthSpec
from separatrix.families.logistic.spec import LogisticSpec
from separatrix.families.svm.machines import LinearSvcSpec, SvcSpec
from separatrix.fit.spec import Spec
from separatrix.models.model import Model

SPECS: dict[str, type[Spec]] = {
    "LogisticRegression": LogisticSpec,
    "LogisticRegressionCV": LogisticSpec,
    "FirthLogisticRegression": FirthSpec,
    "SoftmaxRegression": NormSpec,
    "SVC": SvcSpec,
    "LinearSVC": LinearSvcSpec,
    "LinearDiscriminantAnalysis": DiscriminantSpec,
}


def spec_of(model: Model) -> Spec:
    """The problem that a model shows: its parameters, and what a search chose for the others."""
    chosen = {name.removesuffix("_"): value for name, value in model.attributes().items()}
    searched: dict[str, object] = {
        name: chosen[name] for name in ("C", "l1_ratio") if name in chosen
    }
    return SPECS[model.estimator].of({**searched, **model.params})
