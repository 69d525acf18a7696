"""The table of model families."""

from separatrix.certificate import FirthClaim, LikelihoodClaim, LogisticClaim, kept_columns
from separatrix.data.dataset import Dataset
from separatrix.families.additive.spec import AdditiveSpec
from separatrix.families.design import LikelihoodDesign
from separatrix.families.lda import DiscriminantSpec
from separatrix.families.likelihood import LikelihoodSpec
from separatrix.families.logistic.any_norm import NormSpec
from separatrix.families.logistic.design import Design, require_size
from separatrix.families.logistic.firth import FirthSpec
from separatrix.families.logistic.spec import LogisticSpec
from separatrix.families.logistic.targets import TargetsSpec
from separatrix.families.matched import MatchedSpec
from separatrix.families.ordered import OrderedSpec
from separatrix.families.svm.machines import LinearSvcSpec, SvcSpec
from separatrix.families.svm.nu import NuSvcSpec, OneClassSpec
from separatrix.fit.spec import Spec
from separatrix.models.model import Model

SPECS: dict[str, type[Spec]] = {
    "LogisticRegression": LogisticSpec,
    "LogisticRegressionCV": LogisticSpec,
    "MultiLabelLogisticRegression": TargetsSpec,
    "FirthLogisticRegression": FirthSpec,
    "OrderedLogisticRegression": OrderedSpec,
    "ConditionalLogisticRegression": MatchedSpec,
    "AdditiveClassifier": AdditiveSpec,
    "SoftmaxRegression": NormSpec,
    "SVC": SvcSpec,
    "SVCCV": SvcSpec,
    "NuSVC": NuSvcSpec,
    "OneClassSVM": OneClassSpec,
    "LinearSVC": LinearSvcSpec,
    "LinearDiscriminantAnalysis": DiscriminantSpec,
}


def spec_of(model: Model) -> Spec:
    """The problem that a model shows: its parameters, and what a search chose for the others."""
    chosen = {name.removesuffix("_"): value for name, value in model.attributes().items()}
    searched: dict[str, object] = {
        name: chosen[name] for name in ("C", "l1_ratio", "gamma") if name in chosen
    }
    return SPECS[model.estimator].of({**searched, **model.params})


def design_of(model: Model, data: Dataset) -> LikelihoodDesign:
    """The likelihood that an unpenalised model was fitted to."""
    spec, claim = spec_of(model), model.claim
    if isinstance(spec, LikelihoodSpec) and isinstance(claim, LikelihoodClaim):
        return spec.design(data, claim.aliases)
    assert isinstance(claim, LogisticClaim)
    require_size(data)
    kept = kept_columns(data.n_features, claim.aliases, claim.intercept != "none")
    return Design.of(data, kept, isinstance(claim, FirthClaim))
