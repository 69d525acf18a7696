"""The estimators by the names that model files use."""

from separatrix.estimators.base import Classifier
from separatrix.estimators.discriminant import LinearDiscriminantAnalysis
from separatrix.estimators.logistic import LogisticRegression, LogisticRegressionCV
from separatrix.estimators.softmax import SoftmaxRegression
from separatrix.estimators.svm import SVC, LinearSVC

ESTIMATORS: dict[str, type[Classifier]] = {
    estimator.__name__: estimator
    for estimator in (
        LogisticRegression,
        LogisticRegressionCV,
        SoftmaxRegression,
        SVC,
        LinearSVC,
        LinearDiscriminantAnalysis,
    )
}
