"""Leave-one-out equals brute force."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse import csr_array
from sklearn.base import clone
from support import blobs, rows, write_csv

import separatrix as sx
from separatrix.selection.leave_one_out import logistic as left_out

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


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


def test_bounds_settle_most_rows_among_many_classes(monkeypatch, rng):
    X = rng.normal(size=(500, 4))
    y = (X @ rng.normal(size=(4, 20)) / 2 + rng.gumbel(size=(500, 20))).argmax(axis=1)
    found = sx.leave_one_out(sx.LogisticRegression(), X, y)
    monkeypatch.setattr(left_out, "REACHES", ())
    refitted = sx.leave_one_out(sx.LogisticRegression(), X, y)
    assert list(found.predictions) == list(refitted.predictions)
    assert found.refits < 250 and refitted.refits == 500
