import numpy as np
import sklearn
from sklearn.utils.estimator_checks import parametrize_with_checks

import separatrix as sx


def as_table(y):
    if y is not None and np.size(y := np.asarray(y)) and set(y.flat) <= set(range(100)):
        return y.reshape(len(y), -1) % 2 == 1
    return y


class ZeroAndOne(sx.MultiLabelLogisticRegression):
    """The checks give it labels such as 1 and 2, and at times as a vector."""

    def fit(self, X, y, sample_weight=None):
        return super().fit(X, as_table(y), sample_weight)

    def score(self, X, y, sample_weight=None):
        return super().score(X, as_table(y), sample_weight)


WEIGHT_CHECKS = [f"check_sample_weight_equivalence_on_{x}_data" for x in ("dense", "sparse")]
ONE_LABEL_CHECKS = [
    "check_classifier_not_supporting_multiclass",
    "check_classifiers_classes",
    "check_classifiers_one_label",
    "check_classifiers_regression_target",
    "check_classifiers_train",
    "check_decision_proba_consistency",
    "check_estimator_sparse_array",
    "check_estimator_sparse_matrix",
]


def expected_failures(estimator):
    if isinstance(estimator, ZeroAndOne):
        reasons = dict.fromkeys(
            ONE_LABEL_CHECKS, "It assumes one label a row, and a column a class."
        )
        if sklearn.__version__.startswith("1.6"):
            reasons |= dict.fromkeys(WEIGHT_CHECKS, "It recodes the two fits' labels differently.")
        return reasons
    if isinstance(estimator, sx.NuSVC):  # scikit-learn's own fails these too.
        names = [*WEIGHT_CHECKS, "check_class_weight_classifiers"]
        return dict.fromkeys(names, "ν is infeasible there.")
    if not isinstance(estimator, sx.AdditiveClassifier):
        return {}
    reason = "Its own folds keep a weighted row whole, and may part repeated rows."
    return dict.fromkeys(WEIGHT_CHECKS, reason)


@parametrize_with_checks(
    [
        sx.AdditiveClassifier(),
        sx.LogisticRegression(),
        sx.LogisticRegression(l1_ratio=0.5),
        sx.LogisticRegressionCV(Cs=3, cv=3),
        ZeroAndOne(),
        sx.FirthLogisticRegression(),
        sx.SoftmaxRegression(),
        sx.SVC(),
        sx.SVC(kernel="linear"),
        sx.SVCCV([0.5, 8], [0.1, 1], cv=3),
        sx.NuSVC(),
        sx.OneClassSVM(),
        sx.LinearSVC(),
        sx.LinearSVC(loss="hinge"),
        sx.LinearDiscriminantAnalysis(),
    ],
    expected_failed_checks=expected_failures,
)
def test_scikit_learn_conventions(estimator, check):
    check(estimator)
