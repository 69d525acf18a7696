"""Coordinate descent on the softmax's dual, against Newton's method."""

import numpy as np
import pytest
from scipy import sparse
from support import blobs

import separatrix as sx
from separatrix.families.logistic import routes
from separatrix.native.rows import Rows
from separatrix.native.softmax_dual import DenseSweeps

SWEEPS = "coordinate descent on the dual"


def counts(k, n=900, d=3000):
    """Words in documents, of which a few are hundreds of times as long as the rest."""
    rng, y = np.random.default_rng(k), np.arange(n) % k
    rates = rng.gamma(0.5, size=(k, d)) / np.arange(1, d + 1) ** 0.7
    lengths = np.where(np.arange(n) % 200 == 7, 300, 1)[:, None]
    return sparse.csr_array(rng.poisson(rates[y]) * lengths, dtype=float), y


def routes_taken(capsys):
    return [line for line in capsys.readouterr().err.splitlines() if "route" in line]


@pytest.mark.parametrize("k", [2, 3, 21])
@pytest.mark.parametrize("kind", ["counts", np.float64, np.float32])
@pytest.mark.parametrize("has_intercept", [True, False])
def test_sweeps_alone_reach_newtons_optimum(k, kind, has_intercept, rng, capsys, monkeypatch):
    X, y = counts(k) if kind == "counts" else blobs(703, 803, k, spread=6)
    X, C = (X, 0.01) if kind == "counts" else ((X + 1).astype(kind), 2e-5)
    weights = rng.choice([0, 1, 1, 2.5], len(y))
    model = sx.LogisticRegression(C, fit_intercept=has_intercept, verbose=1).fit(X, y, weights)
    (taken,) = routes_taken(capsys)
    assert SWEEPS in taken
    assert sx.verify(model, X, y, weights).ok
    monkeypatch.setattr(routes, "sweeps_rows", lambda *_: False)
    other = sx.LogisticRegression(C, fit_intercept=has_intercept).fit(X, y, weights)
    assert model.certificate_.primal == pytest.approx(other.certificate_.primal, rel=1e-6)


@pytest.mark.parametrize(
    "model",
    [
        sx.LogisticRegression(0.01, tol=1e-12),
        sx.LogisticRegression(1e4, max_iter=1000),
        sx.LogisticRegression(1e-8),
        sx.SoftmaxRegression(100),
        sx.SoftmaxRegression(100, penalize_intercept=True),
    ],
    ids=repr,
)
def test_what_the_sweeps_leave_is_finished(model, capsys):
    X, y = counts(4)
    model.set_params(verbose=1).fit(X, y)
    assert SWEEPS in routes_taken(capsys)[0]
    assert model.certificate_.status == "optimal"
    assert sx.verify(model, X, y).ok


def test_a_near_start_is_kept(capsys):
    X, y = counts(3)
    model = sx.LogisticRegression(0.01, warm_start=True).fit(X, y)
    model.set_params(verbose=1).fit(X, y)
    assert SWEEPS not in routes_taken(capsys)[0]


@pytest.mark.parametrize("limit", [{"max_iter": 1}, {"max_time": 1e-9}])
def test_a_limit_ends_the_sweeps_and_is_reported(limit):
    X, y = counts(2)
    with pytest.warns(UserWarning, match="limit"):
        model = sx.LogisticRegression(**limit).fit(X, y)
    assert not sx.verify(model, X, y).ok


def test_labels_outside_the_classes_are_refused():
    with pytest.raises(ValueError, match="do not agree"):
        DenseSweeps(Rows(np.eye(3)), np.array([0, 1, 3]), np.ones(3), 1.0, np.zeros(3), 3)
