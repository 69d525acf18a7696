"""The checker, from the other side: whatever is altered must fail."""

import copy
from dataclasses import replace

import numpy as np
import pytest
from support import blobs

import separatrix as sx

X, y = blobs(60, 3, 2, spread=1.5)
LINEAR = [
    sx.LogisticRegression(),
    sx.LogisticRegression(C=np.inf),
    sx.LogisticRegression(l1_ratio=1),
    sx.SoftmaxRegression(norm="spectral", growth=1.5),
    sx.SVC(kernel="linear"),
    sx.LinearSVC(),
    sx.LinearDiscriminantAnalysis(),
]
both_modes = pytest.mark.parametrize("exact", [False, True])


@pytest.fixture(scope="module", params=[*LINEAR, sx.SVC(), sx.SVC(kernel="poly")], ids=repr)
def fitted(request):
    return request.param.fit(X, y)


@both_modes
def test_the_fit_itself_passes(fitted, exact):
    verdict = sx.verify(fitted, X, y, exact=exact)
    assert verdict.ok
    assert verdict.relative_gap <= 1e-6


@both_modes
@pytest.mark.parametrize("part", ["weights", "intercept"])
def test_a_changed_coefficient_fails(fitted, exact, part):
    model = copy.deepcopy(fitted)
    if part == "intercept":
        model.intercept_[0] += 0.05
    elif hasattr(model, "coef_"):
        model.coef_[0, 0] += 0.05
    else:
        model.dual_coef_ = model.dual_coef_ * 0.95
    assert not sx.verify(model, X, y, exact=exact).ok


@both_modes
def test_changed_data_fails(fitted, exact):
    flipped = np.where(np.arange(len(y)) == 7, 1 - y, y)
    for changed in (
        (X, flipped),
        (X * 1.2, y),
        (X[:30], y[:30]),
        (X[:, :2], y),
        (X, y + 1),
        (X, y, 1.0 + y),
    ):
        assert not sx.verify(fitted, *changed, exact=exact).ok


@both_modes
def test_a_changed_dual_point_fails(exact):
    model = sx.LogisticRegression().fit(X, y)
    claim = model.certificate_.claim
    claim = replace(claim, dual_point=claim.dual_point * 1.05)
    model.certificate_ = replace(model.certificate_, claim=claim)
    assert not sx.verify(model, X, y, exact=exact).ok
    model = sx.SVC(kernel="linear").fit(X, y)
    model.dual_coef_ = model.dual_coef_ * 0.9
    assert not sx.verify(model, X, y, exact=exact).ok


def test_claimed_bounds_are_not_trusted():
    model = sx.LogisticRegression().fit(X, y)
    model.coef_ = 2 * model.coef_
    model.certificate_ = replace(model.certificate_, primal=1.0, dual=1.0)
    assert not sx.verify(model, X, y).ok


@pytest.mark.parametrize("spread", [0.1, 1.5])
def test_a_proof_fails_on_other_data(spread):
    rows, labels = blobs(60, 3, 2, spread)
    other = blobs(60, 3, 2, 1.6 - spread)[0]
    result = sx.separability(rows, labels)
    assert sx.verify(result, rows, labels).ok
    assert not sx.verify(result, other, labels).ok
