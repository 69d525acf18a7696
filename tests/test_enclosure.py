"""What a gap proves: an enclosure holds the optimum."""

from copy import deepcopy
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.base import clone
from support import blobs, public_xy, rows, with_dual_point, write_csv

import separatrix as sx
from separatrix import enclosure
from separatrix.check.regions import logistic as regions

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


def assert_holds(found, model, best, X):
    slack = 1e-9  # The optimum found at 1e-13 is itself a little off.
    if found.coef_radius is not None:
        assert (abs(model.coef_ - best.coef_) <= found.coef_radius + slack).all()
        assert not best.coef_[found.zero].any()
    assert (abs(model.intercept_ - best.intercept_) <= found.intercept_radius + slack).all()
    assert (model.predict(X) == best.predict(X))[found.certain(X)].all()


def has_tie(model, X):
    scores = model.decision_function(X)
    if scores.ndim == 1:
        return abs(scores) < 1e-9
    return np.diff(np.sort(scores)[:, -2:]).ravel() < 1e-9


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
    # The lasso can leave two classes with equal scores, and neither is then certain.
    assert (~found.certain(X) & ~has_tie(best, X)).mean() < 0.1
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
