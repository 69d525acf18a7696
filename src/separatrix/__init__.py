"""Linear classifiers that prove their answers.

`LogisticRegression`, `SVC`, `LinearSVC` and `LinearDiscriminantAnalysis` replace scikit-learn's.
`AdditiveClassifier` fits a table as it is, and `logit` fits a formula, with intervals and tests.
A fitted model has a `certificate_`, which `verify` checks against the data.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

# These must be listening before the first fork, and before a pickle names an old module.
from separatrix import forking, moved  # noqa: F401

if TYPE_CHECKING:
    from separatrix import plot as plot
    from separatrix.certificate import Norm
    from separatrix.enclosure import enclose
    from separatrix.errors import NotSeparableError, SeparationError
    from separatrix.estimators.additive import AdditiveClassifier
    from separatrix.estimators.discriminant import LinearDiscriminantAnalysis
    from separatrix.estimators.firth import FirthLogisticRegression
    from separatrix.estimators.formula import logit
    from separatrix.estimators.held_out import leave_one_out
    from separatrix.estimators.logistic import LogisticRegression
    from separatrix.estimators.multilabel import MultiLabelLogisticRegression
    from separatrix.estimators.nu_svm import NuSVC, OneClassSVM
    from separatrix.estimators.path import logistic_path
    from separatrix.estimators.search import LogisticRegressionCV
    from separatrix.estimators.softmax import SoftmaxRegression
    from separatrix.estimators.svm import SVC, LinearSVC
    from separatrix.estimators.svm_search import SVCCV
    from separatrix.fit.separability import separability
    from separatrix.readers.files import read_data
    from separatrix.storage import load, save
    from separatrix.verdicts import verify

__version__ = "0.1.0"
# Names load on first use: scikit-learn alone takes longer to import than a small fit takes.
_HOMES = {
    "AdditiveClassifier": "estimators.additive",
    "SVC": "estimators.svm",
    "LinearDiscriminantAnalysis": "estimators.discriminant",
    "LinearSVC": "estimators.svm",
    "LogisticRegression": "estimators.logistic",
    "LogisticRegressionCV": "estimators.search",
    "MultiLabelLogisticRegression": "estimators.multilabel",
    "NuSVC": "estimators.nu_svm",
    "OneClassSVM": "estimators.nu_svm",
    "SVCCV": "estimators.svm_search",
    "Norm": "certificate",
    "NotSeparableError": "errors",
    "SeparationError": "errors",
    "SoftmaxRegression": "estimators.softmax",
    "FirthLogisticRegression": "estimators.firth",
    "enclose": "enclosure",
    "leave_one_out": "estimators.held_out",
    "load": "storage",
    "logit": "estimators.formula",
    "logistic_path": "estimators.path",
    "read_data": "readers.files",
    "save": "storage",
    "separability": "fit.separability",
    "verify": "verdicts",
}
__all__ = [
    "SVC",
    "SVCCV",
    "AdditiveClassifier",
    "FirthLogisticRegression",
    "LinearDiscriminantAnalysis",
    "LinearSVC",
    "LogisticRegression",
    "LogisticRegressionCV",
    "MultiLabelLogisticRegression",
    "Norm",
    "NotSeparableError",
    "NuSVC",
    "OneClassSVM",
    "SeparationError",
    "SoftmaxRegression",
    "enclose",
    "leave_one_out",
    "load",
    "logistic_path",
    "logit",
    "read_data",
    "save",
    "separability",
    "verify",
]  # fmt: skip


def _load(name: str) -> Any:
    if name == "plot":
        return import_module("separatrix.plot")
    if name not in __all__:
        raise AttributeError(f"module 'separatrix' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"separatrix.{_HOMES[name]}"), name)
    return globals()[name]


if not TYPE_CHECKING:  # A type checker would take any misspelled name for one of these.
    __getattr__ = _load


def __dir__() -> list[str]:
    return [*__all__, "plot"]
