from sklearn.utils.estimator_checks import parametrize_with_checks

import separatrix as sx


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
    ]
)
def test_scikit_learn_conventions(estimator, check):
    check(estimator)
