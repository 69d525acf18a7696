"""The other programs. Each function takes the problem and returns an unfitted estimator."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from sklearn import linear_model, svm


@dataclass(frozen=True)
class Peer:
    name: str
    make: Any  # (problem, number of rows, tolerance)
    tolerances: tuple = (None,)  # From the loosest. The first that comes near is the one timed.
    dtype: Any = np.float64
    dense: bool = False
    threads: int | None = None
    patience: float = 200  # Seconds.


def newton_cg(problem, _, tol):
    return linear_model.LogisticRegression(C=problem.C, solver="newton-cg", tol=tol, max_iter=1000)


def newton_cholesky(problem, _, tol):
    return linear_model.LogisticRegression(C=problem.C, solver="newton-cholesky", tol=tol)


def saga(problem, _, tol):
    options = {"solver": "saga", "l1_ratio": 1, "max_iter": 100_000}
    return linear_model.LogisticRegression(C=problem.C, tol=tol, **options)


def newton_cd(problem, _, tol):
    return linear_model.LogisticRegression(C=problem.C, l1_ratio=1, solver="newton-cd", tol=tol)


def newton_cd_gram(problem, n, tol):
    return newton_cd(problem, n, tol).set_params(solver="newton-cd-gram")


def liblinear(problem, _, tol):
    """A long constant feature makes its penalty on the intercept negligible."""
    options = {"solver": "liblinear", "l1_ratio": 1, "intercept_scaling": 10}
    return linear_model.LogisticRegression(C=problem.C, tol=tol, **options)


def skglm(problem, n, tol):
    from skglm import SparseLogisticRegression

    return SparseLogisticRegression(1 / (problem.C * n), tol=tol)


def cyanure(problem, n, tol):
    from cyanure.estimators import Classifier

    options = {"loss": "multiclass-logistic", "penalty": "l2", "verbose": False, "max_iter": 2000}
    return Classifier(lambda_1=1 / (problem.C * n), tol=tol, **options)


def glum(problem, n, tol):
    from glum import GeneralizedLinearRegressor

    options = {"family": "binomial", "l1_ratio": 0, "gradient_tol": tol}
    return GeneralizedLinearRegressor(alpha=1 / (problem.C * n), **options)


def snap(problem, *_):
    from snapml import SupportVectorMachine

    return SupportVectorMachine(regularizer=1 / problem.C, fit_intercept=True, n_jobs=2)


def linear_svc(problem, *_):
    return svm.LinearSVC(C=problem.C, loss="hinge")


def libsvm(problem, *_):
    return svm.SVC(**problem.svc_parameters)


def intel(problem, *_):
    from sklearnex.svm import SVC

    return SVC(**problem.svc_parameters)


class Feasibility:
    """Any plane with every margin at least 1, by HiGHS."""

    def __init__(self, *_):
        pass

    def fit(self, X, y):
        from scipy.optimize import linprog

        A = sparse.csr_array(np.where(y == y.max(), -1.0, 1.0)[:, None] * np.c_[X, np.ones(len(X))])
        theta = linprog(np.zeros(A.shape[1]), A, -np.ones(len(X)), bounds=(None, None)).x
        self.coef_, self.intercept_ = theta[None, :-1], theta[-1:]
        return self
