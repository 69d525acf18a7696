import numpy as np
import pytest
from scipy import sparse
from sklearn import discriminant_analysis
from support import assert_close, blobs

import separatrix as sx


@pytest.mark.parametrize("k", [2, 4])
@pytest.mark.parametrize(
    ("d", "shrinkage"), [(5, None), (5, 0.3), (5, "auto"), (200, 0.3), (200, "auto")]
)
def test_agrees_with_scikit_learn(k, d, shrinkage):
    X, y = blobs(101, d, k, spread=3)
    X *= np.arange(1, d + 1)
    ours = sx.LinearDiscriminantAnalysis(shrinkage=shrinkage).fit(X, y)
    theirs = discriminant_analysis.LinearDiscriminantAnalysis("lsqr", shrinkage).fit(X, y)
    assert_close(ours.predict_proba(X), theirs.predict_proba(X), 1e-8)
    assert sx.verify(ours, X, y).ok


def test_transform_whitens_the_classes():
    X, y = blobs(200, 6, 4)
    Z = sx.LinearDiscriminantAnalysis(n_components=2).fit(X, y).transform(X)
    within = Z - np.array([Z[y == c].mean(axis=0) for c in range(4)])[y]
    assert_close(within.T @ within / len(Z), np.eye(2), 1e-10)


def test_priors_move_only_the_intercept():
    X, y = blobs(k=2)
    even, uneven = (sx.LinearDiscriminantAnalysis(priors=p).fit(X, y) for p in (None, [0.2, 0.8]))
    assert_close(uneven.decision_function(X) - np.log(4), even.decision_function(X), 1e-10)


def test_offsets_and_near_collinear_columns_lose_no_accuracy():
    X, y = blobs(400)
    X = np.round(X * 64) / 64  # So that the changes below are exact.
    expected = sx.LinearDiscriminantAnalysis().fit(X, y).predict_proba(X)
    collinear = np.column_stack([X[:, :3], X[:, 0] + X[:, 3] / 2**24])
    for changed in (X + 2**24, collinear, sparse.csr_array(X)):
        model = sx.LinearDiscriminantAnalysis().fit(changed, y)
        assert_close(model.predict_proba(changed), expected, 1e-7)
        assert sx.verify(model, changed, y).ok


def test_a_refit_leaves_nothing_stale():
    X, y = blobs()
    model = sx.LinearDiscriminantAnalysis(store_covariance=True).fit(X, y)
    assert not hasattr(model.set_params(store_covariance=False).fit(X[:, :2], y), "covariance_")
