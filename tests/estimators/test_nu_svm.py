"""NuSVC and OneClassSVM: against scikit-learn and CVXPY, and their claims from the other side."""

import pickle
import re
from dataclasses import replace

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from sklearn import svm
from sklearn.metrics.pairwise import rbf_kernel
from support import assert_close, blobs, rows

import separatrix as sx
from separatrix.certificate import NuClaim
from separatrix.families.svm import routes

KERNELS = [{"kernel": "rbf"}, {"kernel": "linear"}, {"kernel": "poly", "coef0": 1, "degree": 2}]


@pytest.fixture(params=["compiled", "working sets"])
def route(request, monkeypatch):
    if request.param == "working sets":
        monkeypatch.setattr(routes, "MOST_ROWS_COMPILED", 0)


@pytest.mark.parametrize("options", KERNELS, ids=str)
@pytest.mark.parametrize("k", [2, 4])
@pytest.mark.parametrize("form", [np.asarray, csr_array])
def test_nu_svc_is_scikit_learns(options, k, form, route):
    X, y = blobs(160, 4, k, 0.9)
    weights = 1.0 + np.arange(160) % 3
    options = options | {"nu": 0.75, "gamma": 0.3, "decision_function_shape": "ovo"}
    ours = sx.NuSVC(**options).fit(form(X), y, weights)
    peer = svm.NuSVC(**options, tol=1e-9).fit(X, y, weights)
    assert_close(ours.decision_function(form(X)), peer.decision_function(X), 1e-4)
    assert_array_equal(ours.support_, peer.support_)
    assert_close(ours.dual_coef_, peer.dual_coef_, 1e-3)
    assert sx.verify(ours, form(X), y, weights, exact=True).ok


@pytest.mark.parametrize("options", KERNELS, ids=str)
@pytest.mark.parametrize("form", [np.asarray, csr_array])
def test_one_class_is_scikit_learns(options, form, route):
    X, weights = blobs(150, 4, 2)[0] + 4, 1.0 + np.arange(150) % 3
    options = options | {"nu": 0.21, "gamma": 0.3}
    ours = sx.OneClassSVM(**options).fit(form(X), sample_weight=weights)
    peer = svm.OneClassSVM(**options, tol=1e-9).fit(X, sample_weight=weights)
    assert_close(ours.score_samples(form(X)), peer.score_samples(X), 1e-6)
    assert_allclose(ours.offset_, peer.offset_, 1e-6)
    assert_array_equal(ours.support_, peer.support_)
    assert_array_equal(ours.n_support_, peer.n_support_)
    assert_close(ours.dual_coef_, peer.dual_coef_, 1e-3)
    assert sx.verify(ours, form(X), sample_weight=weights, exact=True).ok


@pytest.mark.parametrize("seed", range(4))
def test_the_bounds_hold_the_optimum_that_cvxpy_finds(seed):
    X, y, weights = rows(seed, 2)
    K, alpha = rbf_kernel(X, gamma=0.2), cp.Variable(len(y))
    for model, signs in ((sx.NuSVC(nu=0.4), 2.0 * y - 1), (sx.OneClassSVM(nu=0.4), 1.0 + 0 * y)):
        sums = [cp.sum(alpha) == 0.4 * weights.sum()] + [signs @ alpha == 0] * int(signs.min() < 0)
        square = cp.quad_form(cp.multiply(signs, alpha), cp.psd_wrap(K))
        optimum = cp.Problem(cp.Minimize(square / 2), [alpha >= 0, alpha <= weights, *sums]).solve()
        proof = model.set_params(gamma=0.2).fit(X, y, weights).certificate_
        assert_allclose([proof.primal, proof.dual], optimum, 1e-5)


@pytest.mark.parametrize("n", [200, 2_500])
@pytest.mark.parametrize("nu", [0.05, 0.5])
def test_nu_lies_between_the_shares_of_outliers_and_of_support_vectors(n, nu, route):
    X = blobs(n, 3, 2)[0]
    model = sx.OneClassSVM(nu=nu)
    assert (model.fit_predict(X) == -1).mean() <= nu <= len(model.support_) / n + 1e-12
    one_by_one = [model.predict(X[[row]])[0] for row in model.support_[:50]]
    assert one_by_one == model.predict(X)[model.support_[:50]].tolist()


@pytest.mark.parametrize("kernel", ["precomputed", rbf_kernel])
@pytest.mark.parametrize("kind", [sx.NuSVC, sx.OneClassSVM])
def test_a_users_kernel_gives_the_same_model(kind, kernel, route):
    X, y, weights = rows(1, 3)
    given = rbf_kernel(X) if kernel == "precomputed" else X
    model = kind(nu=0.3, kernel=kernel).fit(given, y, weights)
    built_in = kind(nu=0.3, gamma="auto").fit(X, y, weights)
    assert_close(model.decision_function(given), built_in.decision_function(X), 1e-6)
    assert sx.verify(model, given, y, weights).ok


def test_an_infeasible_nu_is_refused_with_the_largest_that_works():
    X, y = blobs(70, 3, 2)
    y = np.where(np.arange(70) < 9, "rare", np.where(y, "b", "c"))
    with pytest.raises(ValueError, match=r"infeasible.*'rare'") as refusal:
        sx.NuSVC(nu=0.6).fit(X, y)
    named = float(re.search(r"largest feasible nu is ([\d.]+)", str(refusal.value))[1])
    largest = 2 * 9 / (9 + (y == "b").sum())
    assert largest - 1e-4 < named <= largest
    for model in (
        sx.NuSVC(nu=named),
        sx.NuSVC(nu=largest),
        sx.NuSVC(nu=1, class_weight="balanced"),
    ):
        assert sx.verify(model.fit(X, y), X, y, exact=True).ok


def test_a_nu_below_the_overlap_is_refused(route):
    X, y = blobs(200, 2, 2, 3.0)
    with pytest.raises(sx.NotSeparableError, match="Raise nu"):
        sx.NuSVC(nu=0.2, kernel="linear").fit(X, y)
    with pytest.raises(sx.NotSeparableError, match="origin"):
        sx.OneClassSVM(kernel="linear").fit(X - X.mean(axis=0))


def test_probabilities_follow_the_scores():
    X, y = blobs(200, 3, 2)
    model = sx.NuSVC(probability=True).fit(X, y)
    P = model.predict_proba(X)[np.argsort(model.decision_function(X)), 1]
    assert (np.diff(P) >= -1e-12).all() and P[0] < 0.2 and P[-1] > 0.8


def _shift(model):
    model.intercept_ = model.intercept_ + 0.05 * (1 + abs(model.intercept_))


def _lower(model):
    model.intercept_ = model.intercept_ - 0.05 * (1 + abs(model.intercept_))


def _lengthen(model):
    model.intercept_ = 1.05 * model.intercept_
    model.dual_coef_ = 1.05 * model.dual_coef_
    if model.kernel == "linear":
        model.coef_ = 1.05 * model.coef_


def _thin(model):
    model.dual_coef_ = model.dual_coef_ * np.linspace(0.9, 1, model.dual_coef_.shape[1])


def _show_another_nu(model):
    model.nu = 0.7


def _claim_another_nu(model):
    model.nu = 0.7
    claim = replace(model.certificate_.claim, nu=0.7)
    model.certificate_ = replace(model.certificate_, claim=claim)


@pytest.mark.parametrize("exact", [False, True])
@pytest.mark.parametrize("kernel", ["rbf", "linear"])
@pytest.mark.parametrize("kind", [sx.NuSVC, sx.OneClassSVM])
@pytest.mark.parametrize(
    "alter", [_shift, _lower, _lengthen, _thin, _show_another_nu, _claim_another_nu]
)
def test_a_false_claim_is_refused(kind, kernel, alter, exact):
    X, y = blobs(61, 3, 2, 0.4)
    model = kind(nu=0.62, kernel=kernel).fit(X + 3, y)
    assert sx.verify(model, X + 3, y, exact=exact).ok
    assert not sx.verify(model, X + 3, y, np.arange(61) % 2 + 1, exact=exact).ok
    alter(model)
    assert not sx.verify(model, X + 3, y, exact=exact).ok


def test_a_claim_with_an_infeasible_nu_is_refused():
    X, y = blobs(40, 3, 2)
    y[:20] = 0
    model = sx.NuSVC(nu=0.5).fit(X, y).set_params(nu=0.8)
    model.certificate_ = replace(model.certificate_, claim=NuClaim(0.8))
    assert "no model has this ν" in sx.verify(model, X, y).reason


def test_one_class_is_saved_pickled_and_verified_without_labels(cli, tmp_path):
    frame = pd.DataFrame(blobs(80, 3, 2)[0]).add_prefix("x")
    model = sx.OneClassSVM(nu=0.2).fit(frame)
    sx.save(model, "model")
    for copy in (sx.load("model"), pickle.loads(pickle.dumps(model))):
        assert (type(copy), copy.get_params()) == (sx.OneClassSVM, model.get_params())
        assert_array_equal(copy.score_samples(frame), model.score_samples(frame))
        assert sx.verify(copy, frame, exact=True).ok
        assert not sx.verify(copy, frame[1:]).ok
    frame.to_csv("rows.csv", index=False)
    assert cli("verify", "model", "rows.csv").out.startswith("Verified")
    assert cli("predict", "model", "rows.csv").out.split()[1:] == list(
        map(str, model.predict(frame))
    )
    with pytest.raises(ValueError, match="labels"):
        sx.verify(sx.SVC().fit(frame, np.arange(80) % 2), frame)


@pytest.mark.parametrize("draw", ["margin", "regions"])
def test_a_figure_of_one_class_shows_every_row(draw, cli):
    X, y = blobs(80, 2, 3)
    model = sx.OneClassSVM(nu=0.2).fit(pd.DataFrame(X, columns=["a", "b"]))
    for labels in (y, None):
        ax = getattr(sx.plot, draw)(model, X, labels, Figure().add_subplot())
        outliers, inliers = (len(dots.get_offsets()) for dots in ax.collections[1:3])
        assert 0 < outliers <= 16 and outliers + inliers == 80
    sx.save(model, "model")
    pd.DataFrame(X, columns=["a", "b"]).to_csv("rows.csv", index=False)
    cli("plot", "model", "rows.csv", "-o", "figure.png")
