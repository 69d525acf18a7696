"""L(θ) + λ·R(‖θ‖): against a conic solver, and the five results."""

import cvxpy as cp
import numpy as np
import pytest
from scipy.special import log_softmax
from sklearn.datasets import load_breast_cancer, load_digits, load_iris
from support import assert_close, blobs, public_xy

import separatrix as sx

CONIC = {
    "frobenius": lambda T: cp.norm(T, "fro"),
    "l1": lambda T: cp.sum(cp.abs(T)),
    "max": lambda T: cp.max(cp.abs(T)),
    "group": lambda T: cp.sum(cp.norm(T, axis=0)),
    "nuclear": cp.normNuc,
    "spectral": cp.sigma_max,
}
X, y = blobs(45, 2, 3, spread=0.1)  # Separable.


def conic_optimum(X, y, penalty):
    theta = cp.Variable((y.max() + 1, X.shape[1] + 1))
    scores = np.column_stack([X, np.ones(len(X))]) @ theta.T
    loss = cp.sum(cp.log_sum_exp(scores, axis=1)) - cp.sum(scores[np.arange(len(y)), y])
    return cp.Problem(cp.Minimize(loss + penalty(theta))).solve(cp.CLARABEL)


def own_log_probabilities(model, scale=1.0, labels=y):
    scores = scale * (X @ model.coef_.T + model.intercept_)
    return log_softmax(scores, axis=1)[np.arange(len(y)), labels]


@pytest.mark.parametrize("norm", CONIC)
@pytest.mark.parametrize(("growth", "with_intercept"), [(1, True), (2, False), (3, True)])
def test_agrees_with_cvxpy(norm, growth, with_intercept):
    X, y = blobs(40, 3, 3, seed=growth)
    model = sx.SoftmaxRegression(0.7, norm, growth, with_intercept).fit(X, y)
    best = conic_optimum(
        X, y, lambda T: 0.7 * CONIC[norm](T if with_intercept else T[:, :-1]) ** growth
    )
    assert model.certificate_.primal == pytest.approx(best, rel=2e-6)
    assert sx.verify(model, X, y, exact=True).ok


@pytest.mark.parametrize("ratio", [0.4, 1.0])
def test_elastic_net_agrees_with_cvxpy(ratio):
    X, y = blobs(60, 12, 3, spread=3)
    model = sx.LogisticRegression(0.2, ratio).fit(X, y)
    best = conic_optimum(
        X,
        y,
        lambda T: (
            ((1 - ratio) * cp.sum_squares(T[:, :-1]) / 2 + ratio * CONIC["l1"](T[:, :-1])) / 0.2
        ),
    )
    assert model.certificate_.primal == pytest.approx(best, rel=2e-6)
    assert 0 < np.count_nonzero(model.coef_) < model.coef_.size


@pytest.mark.parametrize("norm", ["frobenius", "max"])
@pytest.mark.parametrize(("lam", "growth"), [(0.1, np.log1p), (1e-6, 0.5), (1, 0.05)])
@pytest.mark.parametrize(
    "data", [blobs(spread=1.5), load_iris(return_X_y=True)], ids=["overlap", "iris"]
)
def test_slow_growth_on_inseparable_classes(norm, lam, growth, data):
    X, y = data
    model = sx.SoftmaxRegression(lam, norm, growth).fit(X, y)
    assert model.certificate_.status == "optimal"
    assert sx.verify(model, X, y, exact=not callable(growth)).ok


@pytest.mark.parametrize("norm", CONIC)
@pytest.mark.parametrize("with_intercept", [True, False])
def test_a_huge_column_beside_small_ones(norm, with_intercept):
    X, y = blobs(40, 3, 3, spread=1.5)
    kept = (y > 0) | (np.arange(40) % 2 == 1)  # Unequal classes need their intercepts.
    X, y = X[kept] * [1e7, 1, 0.01], y[kept]
    model = sx.SoftmaxRegression(0.5, norm, 2, with_intercept).fit(X, y)
    assert sx.verify(model, X, y, exact=True).ok


def test_the_search_returns_from_a_ball_far_too_large():
    X, y = load_iris(return_X_y=True)
    model = sx.SoftmaxRegression(1e-3, "spectral", 0.5, penalize_intercept=False).fit(X, y)
    assert sx.verify(model, X, y, exact=True).ok


def test_the_lasso_crosses_the_narrow_valley_that_outlying_rows_make():
    X, y = blobs(300, 10, 3, spread=1)
    X += 1000
    X[:3] *= 1000
    model = sx.LogisticRegression(1, 1.0, fit_intercept=False).fit(X, y)
    assert sx.verify(model, X, y).ok


class Doubled:
    def value(self, theta):
        return 2 * np.linalg.norm(theta)

    def dual(self, gradient):
        return np.linalg.norm(gradient) / 2

    def project(self, theta, radius):
        return theta * min(1, radius / max(self.value(theta), 1e-300))


def test_a_users_own_norm(tmp_path):
    model = sx.SoftmaxRegression(0.25, Doubled()).fit(X, y)
    expected = sx.SoftmaxRegression(1.0).fit(X, y).certificate_.primal
    assert model.certificate_.primal == pytest.approx(expected, rel=2e-6)
    assert sx.verify(model, X, y).ok
    for refused in (
        lambda: sx.verify(model, X, y, exact=True),
        lambda: sx.save(model, tmp_path / "m"),
    ):
        with pytest.raises(ValueError, match="norm is a Python object"):
            refused()


@pytest.mark.parametrize(
    ("growth", "message"), [(lambda t: t + 1, "zero at zero"), (np.sin, "falls"), (0, "positive")]
)
def test_bad_growth(growth, message):
    with pytest.raises(ValueError, match=message):
        sx.SoftmaxRegression(growth=growth).fit(X, y)


def test_result_1_a_loss_below_log_2_separates():
    fits = [sx.SoftmaxRegression(lam).fit(X, y) for lam in np.logspace(3, -4, 15)]
    low = [model for model in fits if model.loss_ < np.log(2)]
    assert 0 < len(low) < len(fits)
    assert all(model.separates_ and model.score(X, y) == 1 for model in low)


def test_result_2_scaling_a_separator_makes_each_row_certain_of_its_own_class():
    model = sx.SoftmaxRegression("auto").fit(X, y)
    assert np.exp(own_log_probabilities(model, 100)).min() > 1 - 1e-12
    assert np.exp(own_log_probabilities(model, 100, (y + 1) % 3)).max() < 1e-12


def test_result_3_the_likelihood_tends_to_1_only_along_separators():
    model = sx.SoftmaxRegression("auto").fit(X, y)
    assert own_log_probabilities(model, 100).sum() > -1e-12
    model.intercept_ = model.intercept_ + np.array([100, 0, 0])
    assert model.score(X, y) < 1
    assert own_log_probabilities(model, 100).sum() < own_log_probabilities(model).sum() < -1


@pytest.mark.parametrize("growth", [0.5, 2])
def test_result_4_minimisers_exist_and_are_bounded_only_with_a_penalty(growth):
    with pytest.raises(sx.SeparationError):
        sx.LogisticRegression(C=np.inf).fit(X, y)
    for lam in (1e-6, 1.0, 100.0):
        model = sx.SoftmaxRegression(lam, growth=growth).fit(X, y)
        size = np.linalg.norm(np.column_stack([model.coef_, model.intercept_]))
        assert model.certificate_.status == "optimal"
        assert lam * size**growth <= len(y) * np.log(3)


@pytest.mark.parametrize("norm", ["frobenius", "l1", "spectral"])
def test_result_5_every_lam_below_the_bound_separates(norm):
    bound = sx.SoftmaxRegression("auto", norm).fit(X, y).lam_bound_
    for share in (0.999, 0.01):
        model = sx.SoftmaxRegression(share * bound, norm).fit(X, y)
        assert model.separates_
        assert model.loss_ < np.log(2)


def test_the_logistic_direction_tends_to_the_maximum_margin():
    rows, labels = X[y < 2], y[y < 2]
    w = sx.SVC(np.inf, "linear").fit(rows, labels).coef_[0]
    fits = [sx.LogisticRegression(C).fit(rows, labels).coef_[0] for C in (1, 1e4, 1e8, 1e16)]
    distances = [np.linalg.norm(v / np.linalg.norm(v) - w / np.linalg.norm(w)) for v in fits]
    assert distances == sorted(distances, reverse=True)
    assert distances[-1] < distances[0] / 4


@pytest.mark.parametrize(
    "load",
    [
        lambda: load_digits(return_X_y=True),
        lambda: load_breast_cancer(return_X_y=True),
        lambda: public_xy("tables/sonar.csv"),
    ],
    ids=["digits", "breast-cancer", "sonar"],
)
def test_auto_separates_real_data(load):
    X, y = load()
    model = sx.SoftmaxRegression("auto").fit(X, y)
    assert (model.score(X, y), model.separates_) == (1, True)
    assert model.loss_ < np.log(2)
    assert sx.verify(model, X, y).ok


def test_auto_proves_that_no_lam_separates():
    X, y = blobs(spread=3)
    with pytest.raises(sx.NotSeparableError) as caught:
        sx.SoftmaxRegression("auto").fit(X, y)
    assert sx.verify(caught.value.separability, X, y).ok
    assert sx.SoftmaxRegression().fit(X, y).lam_bound_ is None


def test_two_classes_keep_two_rows():
    X, y = blobs(k=2)
    model = sx.SoftmaxRegression(0.5, penalize_intercept=False).fit(X, y)
    assert_close(np.diff(model.coef_, axis=0), sx.LogisticRegression(2).fit(X, y).coef_, 1e-8)
