"""What a gap proves: enclosures hold the optimum, and leave-one-out equals brute force."""

from copy import deepcopy
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse import csr_array
from sklearn.base import clone
from support import blobs, public_xy, with_dual_point, write_csv

import separatrix as sx
from separatrix import enclosure
from separatrix.check.regions import logistic as regions
from separatrix.fit.left_out import logistic as left_out

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
MODELS = {
    "ridge": sx.LogisticRegression(3.0),
    "no intercept": sx.LogisticRegression(fit_intercept=False, class_weight="balanced"),
    "elastic net": sx.LogisticRegression(0.3, 0.5, standardize=True, bounds=(-0.2, 5)),
    "lasso": sx.LogisticRegression(0.15, 1),
    "groups": sx.LogisticRegression(
        0.1, 1, feature_groups=[0, 1, 1, 2], penalty_factors=[0, 1, 1, 2]
    ),
    "unpenalised": sx.LogisticRegression(np.inf),
    "softmax": sx.SoftmaxRegression(),
    "linear": sx.SVC(kernel="linear"),
    "rbf": sx.SVC(),
    "poly": sx.SVC(kernel="poly", coef0=1, degree=2),
    "squared hinge": sx.LinearSVC(),
}


def rows(seed, k, n=48, d=4):
    X, y = blobs(n, d, k, 2.5, seed)
    rng = np.random.default_rng(seed)
    weights = np.append(np.ones(2 * k), rng.choice([0, 0.5, 1, 1, 3], n - 2 * k))
    return X + rng.choice([0, 3]), y, weights if seed % 2 else np.ones(n)


def assert_holds(found, model, best, X):
    slack = 1e-9  # The optimum found at 1e-13 is itself a little off.
    if found.coef_radius is not None:
        assert (abs(model.coef_ - best.coef_) <= found.coef_radius + slack).all()
        assert not best.coef_[found.zero].any()
    assert (abs(model.intercept_ - best.intercept_) <= found.intercept_radius + slack).all()
    assert (model.predict(X) == best.predict(X))[found.certain(X)].all()


@pytest.mark.parametrize("name", MODELS)
@settings(max_examples=4)
@given(seed=st.integers(0, 999), k=st.sampled_from([2, 3]))
def test_an_enclosure_holds_the_optimum_and_is_tight(name, seed, k):
    X, y, weights = rows(seed, k)
    best = clone(MODELS[name]).set_params(tol=1e-13).fit(X, y, weights)
    rough = clone(MODELS[name]).set_params(max_iter=1).fit(X, y, weights)
    altered = deepcopy(best)
    altered.intercept_ = altered.intercept_ + 0.3 * (name != "no intercept")
    for model in (rough, altered):
        assert_holds(sx.enclose(model, X, y, weights), model, best, X)
    found = sx.enclose(best, X, y, weights)
    assert found.certain(X).mean() > 0.9
    assert found.coef_radius is None or found.coef_radius.max() < 1e-4


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize(("k", "most"), [(2, 3000), (3, 3000), (3, 0)])
def test_the_bounds_hold_around_a_poor_witness(name, k, most, monkeypatch):
    """Then it is they, and not the distance to the witness, that must reach the optimum."""
    X, y, weights = rows(1, k, 600)
    best = clone(MODELS[name]).set_params(tol=1e-13).fit(X, y, weights)
    model = (
        clone(best).set_params(C=1.001 * best.C)
        if hasattr(best, "C")
        else clone(best).set_params(lam=1.001)
    )
    model.fit(X + 1e-4 * (name == "unpenalised") * np.sin(X), y, weights)
    support = with_dual_point(model, X, y, weights).held_support
    model.set_params(**best.get_params())
    own = {"dual_point": model.certificate_.claim.dual_point} if name in list(MODELS)[:7] else {}
    model.lam_ = 1.0
    model.certificate_ = replace(best.certificate_, claim=replace(best.certificate_.claim, **own))
    monkeypatch.setattr(enclosure, "_witness", lambda own, _: replace(own, held_support=support))
    monkeypatch.setattr(regions, "MOST_IN_ELLIPSOID", most)
    found = sx.enclose(model, X, y, weights)
    assert_holds(found, model, best, X)
    assert not most or name not in ("ridge", "unpenalised") or found.certain(X).any()


def test_what_cannot_be_proved_is_infinite_and_other_data_is_refused():
    X, y = blobs(40, 3, 2, 2.0)
    twins = np.c_[X, X]
    assert np.isinf(
        sx.enclose(sx.LogisticRegression(1, 1).fit(twins, y), twins, y).coef_radius
    ).any()
    found = sx.enclose(sx.LinearDiscriminantAnalysis().fit(X, y), X, y)
    assert np.isinf(found.coef_radius).all()
    assert not found.certain(X).any()
    with pytest.raises(ValueError, match="Nothing can be enclosed"):
        sx.enclose(sx.SVC().fit(X, y), X, y + 1)


def test_nearly_every_zero_of_the_lasso_on_leu_is_proved():
    X, y = public_xy("libsvm/leu.gz")
    model = sx.LogisticRegression(1, 1).fit(X, y)
    assert sx.enclose(model, X, y).zero.sum() >= (model.coef_ == 0).sum() - 1


def test_verify_says_how_far_the_coefficients_can_be(cli):
    X, y = blobs(60, 3, 2, 2.0)
    write_csv("data.csv", X * [1, 100, 0.01] + 5, y)
    for flags in (
        ["--standardize"],
        ["--l1-ratio", "1", "--standardize"],
        ["-C", "inf"],
        ["--model", "svm"],
    ):
        cli("fit", "data.csv", "-o", "model", *flags)
        assert 0 < cli("verify", "model", "data.csv", "--json").json["distance"] < 0.01
    best, rough = (sx.LogisticRegression(max_iter=steps).fit(X, y) for steps in (99, 1))
    assert abs(rough.coef_ - best.coef_).max() <= sx.verify(rough, X, y, tol=1).distance < 10


def brute_force(estimator, X, y, weights):
    full, labels = clone(estimator).fit(X, y, weights), []
    estimator = clone(estimator).set_params(tol=1e-12)
    if isinstance(estimator, sx.SVC):
        estimator.set_params(gamma=full._model().kernel.gamma)
    for row in range(len(y)):
        left = weights * (np.arange(len(y)) != row)
        kept = np.flatnonzero(left)
        labels.append(estimator.fit(X[kept], y[kept], left[kept]).predict(X[[row]])[0])
    return np.array(labels)


LEFT_OUT = [
    sx.LogisticRegression(),
    sx.LogisticRegression(100.0, fit_intercept=False),
    sx.LogisticRegression(0.01, class_weight={0: 2}, penalty_factors=[1, 2, 3, 4]),
    sx.SVC(),
    sx.SVC(0.05),
    sx.SVC(30.0, cache_size=0.003, break_ties=True),
    sx.SVC(kernel="linear", class_weight={0: 2}),
    sx.SVC(np.inf, gamma=2.0),
]


@pytest.mark.parametrize("estimator", LEFT_OUT, ids=repr)
@settings(max_examples=6)
@given(seed=st.integers(0, 999), k=st.sampled_from([2, 3, 4]), is_sparse=st.booleans())
def test_leave_one_out_equals_brute_force(estimator, seed, k, is_sparse):
    X, y, weights = rows(seed, k)
    X = csr_array(X * (X > -1)) if is_sparse else X
    found, expected = (
        sx.leave_one_out(estimator, X, y, weights),
        brute_force(estimator, X, y, weights),
    )
    assert list(found.predictions) == list(expected)
    assert found.errors == ((expected != y) & (weights > 0)).sum()


@pytest.mark.parametrize(
    ("n", "d", "k", "most"),
    [(500, 5, 2, 4000), (300, 3, 3, 4000), (30, 90, 3, 4000), (40, 9, 2, 0)],
)
def test_bounds_spare_most_refits_and_wide_data_is_exact_too(n, d, k, most, monkeypatch):
    monkeypatch.setattr(left_out, "MOST_IN_HESSIAN", most)
    X, y = blobs(n, d, k, 3.0)
    found = sx.leave_one_out(sx.LogisticRegression(), X, y)
    assert list(found.predictions) == list(brute_force(sx.LogisticRegression(), X, y, np.ones(n)))
    assert n < 100 or found.refits < n / 5


@pytest.mark.parametrize("estimator", [sx.LogisticRegression(), sx.SVC(kernel="linear")])
def test_a_tie_goes_to_the_first_class_and_the_last_of_a_class_is_wrong(estimator):
    X = np.array([[-2.0], [-1], [0], [1], [2]])
    for middle in "ab":
        assert sx.leave_one_out(estimator, X, ["a", "a", middle, "b", "b"]).predictions[2] == "a"
    assert sx.leave_one_out(estimator, X, list("aabbc")).predictions[4] == "b"
    assert sx.leave_one_out(estimator, X, list("aaaab")).predictions[4] == "a"


def test_other_models_are_refused_and_a_wrong_label_is_listed(cli):
    X, y = blobs(80, 3, 2, 0.3)
    X[:, 0] += 3 * y
    with pytest.raises(ValueError, match="with a ridge"):
        sx.leave_one_out(sx.LogisticRegression(l1_ratio=1), X, y)
    y[10] = 1 - y[10]
    write_csv("data.csv", X, y)
    for model in ("logistic", "svm"):
        found = cli(
            "fit", "data.csv", "--model", model, "--cv", "loo", "--json", "--report", "page.html"
        ).json
        assert found["held_out"]["errors"] == 1
        assert (
            cli("fit", "data.csv", "--model", model, "--cv", "loo")
            .out.partition("missed by most")[2]
            .splitlines()[3]
            .split()[0]
            == "12"
        )
