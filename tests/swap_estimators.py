"""A pytest plugin for `make compatible`: our estimators in the place of scikit-learn's."""

import sklearn.discriminant_analysis
import sklearn.linear_model
import sklearn.svm

import separatrix

for module, names in {
    sklearn.linear_model: ("LogisticRegression", "LogisticRegressionCV"),
    sklearn.linear_model._logistic: ("LogisticRegression", "LogisticRegressionCV"),
    sklearn.svm: ("SVC", "LinearSVC"),
    sklearn.discriminant_analysis: ("LinearDiscriminantAnalysis",),
}.items():
    for name in names:
        setattr(module, name, getattr(separatrix, name))
