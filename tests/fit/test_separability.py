from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import blobs

import separatrix as sx
from separatrix.solvers.separation import exact


def has_solution(constraints):
    """Fourier-Motzkin elimination in rationals, for constraints a·θ ≥ 0, some of them strict."""
    constraints = {(tuple(map(Fraction, a)), strict) for a, strict in constraints}
    while constraints and len(next(iter(constraints))[0]):
        scaled = {}
        for (first, *rest), strict in constraints:
            size = abs(first) or max(map(abs, rest), default=0) or 1
            key = (np.sign(first), tuple(value / size for value in rest))
            scaled[key] = scaled.get(key, False) or strict
        sides = {
            s: [(a, strict) for (t, a), strict in scaled.items() if t == s] for s in (-1, 0, 1)
        }
        constraints = set(sides[0]) | {
            (tuple(p + q for p, q in zip(a, b, strict=True)), s or t)
            for a, s in sides[1]
            for b, t in sides[-1]
        }
    return not any(strict for _, strict in constraints)


def kind_by_elimination(X, y):
    classes = np.unique(y)
    Z = [
        np.kron((classes == own).astype(int) - (classes == other), [*x, 1])[len(x) + 1 :].tolist()
        for x, own in zip(X, y, strict=True)
        for other in classes[classes != own]
    ]
    if has_solution([(z, True) for z in Z]):
        return "complete"
    weak = [(z, False) for z in Z] + [(np.sum(Z, axis=0).tolist(), True)]
    return "quasi-complete" if has_solution(weak) else "overlap"


@settings(max_examples=200)
@given(st.integers(0, 10**6), st.sampled_from([(1, 2), (2, 2), (3, 2), (1, 3)]))
def test_verdict_agrees_with_exact_elimination(seed, shape):
    rng, (d, k) = np.random.default_rng(seed), shape
    n = rng.integers(k + 1, 9)
    X, y = rng.integers(-2, 3, (n, d)), np.arange(n) % k
    result = sx.separability(X, y)
    assert result.kind == kind_by_elimination(X.tolist(), y)
    assert sx.verify(result, X, y).ok


def test_conflicts_are_few_and_really_conflict():
    X, y = blobs(400, 5, 2, spread=3)
    result = sx.separability(X, y)
    rows = result.conflict_rows
    assert len(rows) <= 5 + 2
    assert not sx.separability(X[rows], y[rows]).separable
    assert str(rows[0]) in str(result)


def test_a_separator_separates():
    X, y = blobs(90, 4, 3, spread=0.2)
    result = sx.separability(X, y)
    assert (X @ result.coef.T + result.intercept).argmax(axis=1).tolist() == y.tolist()


def test_intercept_and_weights_change_the_question():
    X, y = [[1.0], [2.0], [3.0]], [0, 1, 0]
    assert not sx.separability(X, y).separable
    assert sx.separability(X, y, [1, 1, 0]).separable
    assert not sx.separability(X, y, [1, 1, 0], fit_intercept=False).separable


def test_complete_separation_stops_an_unpenalised_fit():
    X, y = blobs(90, 4, 3, spread=0.2)
    with pytest.raises(sx.SeparationError, match=r"complete separation.*finite C") as caught:
        sx.LogisticRegression(C=np.inf).fit(X, y)
    assert caught.value.separability.separable


@pytest.mark.parametrize(
    "model",
    [
        sx.LogisticRegression(np.inf),
        sx.SVC(C=np.inf, kernel="linear"),
        sx.SVC(C=np.inf, kernel="linear", solver="smo"),
        sx.LinearSVC(C=np.inf, multi_class="crammer_singer"),
    ],
    ids=repr,
)
def test_a_fit_out_of_time_does_not_wait_for_the_verdict(model, rng):
    X, y = rng.normal(size=(300, 150)), rng.integers(3, size=300)
    with pytest.warns(UserWarning, match="time limit"):
        assert model.set_params(max_time=1e-9).fit(X, y).certificate_.status == "time limit"


@pytest.mark.parametrize("is_separated", [False, True])
def test_many_classes_need_no_dense_matrix_of_all_vectors(is_separated, monkeypatch, rng):
    X, y = rng.normal(size=(500, 2)), np.arange(500) % 60
    X[y == 7] += 10 * is_separated
    monkeypatch.setattr(exact, "MAX_WITNESS_CELLS", 500_000)  # All would take 5,000,000.
    found = sx.separability(X, y)
    assert found.kind == ("quasi-complete" if is_separated else "overlap")
    assert sx.verify(found, X, y).ok
    rows = found.conflict_rows
    assert len(rows) < 20 and not sx.separability(X[rows], y[rows])
    monkeypatch.setattr(exact, "MAX_WITNESS_CELLS", 10_000)
    with pytest.raises(ValueError, match="past the limit of 10,000"):
        sx.separability(X, y)


def test_a_rounded_product_is_zero_only_where_the_exact_one_is():
    Z = np.array([[0.1, 0.1, 0], [0.1 + 0.2, 0.1, 0.2], [1e99, 0, 0], [0, 5e-324, 0]])
    N = np.array([[1, -1, 0], [1, -1, -1], [0, 0, 2**70]], object).T
    product, powers = exact.rounded_product(Z, N)
    expected = np.frompyfunc(Fraction, 1, 1)(Z) @ N
    assert np.array_equal(product != 0, expected != 0)
    assert np.allclose(np.ldexp(product, powers), expected.astype(float), 1e-15, 1e-150)


@pytest.mark.parametrize(("n", "kind"), [(400, "complete"), (1000, "overlap")])
def test_random_labels_in_many_columns_follow_covers_count(n, kind, rng):
    """They are separable up to about twice as many rows as columns (Cover, 1965)."""
    X, y = rng.normal(size=(n, 310)), rng.integers(2, size=n)
    result = sx.separability(X, y)
    assert result.kind == kind
    assert sx.verify(result, X, y).ok
