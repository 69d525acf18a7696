from sklearn.utils.estimator_checks import parametrize_with_checks

import separatrix as sx


def expected_failures(estimator):
    if not isinstance(estimator, sx.AdditiveClassifier):
        return {}
    reason = "Its own folds keep a weighted row whole, and may part repeated rows."
    return {f"check_sample_weight_equivalence_on_{x}_data": reason for x in ("dense", "sparse")}


@parametrize_with_checks(
    [
        sx.AdditiveClassifier(),
        sx.LogisticRegression(),
        sx.LogisticRegression(l1_ratio=0.5),
        sx.LogisticRegressionCV(Cs=3, cv=3),
        sx.FirthLogisticRegression(),
        sx.SoftmaxRegression(),
        sx.SVC(),
        sx.SVC(kernel="linear"),
        sx.LinearSVC(),
        sx.LinearSVC(loss="hinge"),
        sx.LinearDiscriminantAnalysis(),
    ],
    expected_failed_checks=expected_failures,
)
def test_scikit_learn_conventions(estimator, check):
    check(estimator)
