"""Intervals in float64 enclose the true value, and spare the checker its slowest arithmetic."""

from fractions import Fraction

import numpy as np
import pytest
from flint import fmpq, fmpq_mat
from support import blobs

import separatrix as sx
from separatrix.check import intervals
from separatrix.check.arithmetic import Balls
from separatrix.check.intervals import Intervals

rational = np.frompyfunc(Fraction, 1, 1)
each_width = pytest.mark.parametrize("width", [0, 2.0**-20])


def drawn(rng, middle, width):
    """Intervals, and exact numbers at their ends."""
    radius = width * abs(middle)
    signs = rng.choice([-1, 1], middle.shape).astype(object)
    return Intervals(middle, radius), rational(middle) + signs * rational(radius)


def assert_encloses(found, exact, width):
    assert (abs(rational(found.middle) - exact) <= rational(found.radius)).all()
    assert found.radius.max() < (1e3 * width + 1e-11) * abs(found.middle).max()


@each_width
def test_sums_and_products_enclose(width, rng):
    (a, exact_a), (b, exact_b) = (drawn(rng, rng.normal(size=200), width) for _ in "ab")
    assert_encloses(a * b, exact_a * exact_b, width)
    assert_encloses(a + -b, exact_a - exact_b, width)


@each_width
@pytest.mark.parametrize("blur", [0, 2.0**-20])
@pytest.mark.parametrize(("n", "d"), [(1, 1), (300, 2)])
def test_gram_matrices_and_quadratic_forms_enclose(n, d, width, blur, rng):
    for _ in range(8 if n == 1 else 1):
        X, exact_X = drawn(rng, rng.normal(size=(n, d)), blur)
        (w, exact_w), (A, exact_A) = (drawn(rng, rng.random(s), width) for s in (n, (d, d)))
        found = intervals.gram(X.middle, w, blur)
        assert_encloses(found, exact_X.T * exact_w @ exact_X, width + blur)
        found = intervals.quadratic_forms(X.middle, A, blur)
        assert_encloses(found, (exact_X @ exact_A * exact_X).sum(axis=1), width + blur)


@pytest.mark.parametrize("width", [0, 2.0**-20, 0.2])
@pytest.mark.parametrize("size", [1, 4])
def test_a_solution_is_enclosed_whatever_the_scales(size, width, rng):
    for _ in range(10):
        scales = 10.0 ** rng.integers(-8, 8, (size, 1))
        middle = (np.eye(size) + rng.normal(size=(size, size)) / 30) * scales * scales.T
        (A, exact_A), (B, exact_B) = (drawn(rng, M, width) for M in (middle, scales * [1, -3]))
        left, right = (
            fmpq_mat([[fmpq(*v.as_integer_ratio()) for v in row] for row in M])
            for M in (exact_A, exact_B)
        )
        exact = [[Fraction(str(v)) for v in row] for row in left.solve(right).tolist()]
        assert_encloses(intervals.solve(A, B), np.array(exact), width)


@pytest.mark.parametrize(("corner", "radius"), [(1.0, 0.0), (1.01, 0.02), (1.01, 0.011)])
def test_a_matrix_that_may_be_singular_solves_nothing(corner, radius):
    A = Intervals(np.array([[1, 1], [1, corner]]), np.diag([0, radius]))
    assert np.isnan(intervals.solve(A, Intervals(np.ones((2, 1)), np.zeros((2, 1)))).middle).all()


@pytest.fixture
def tight_products(monkeypatch):
    """The number of columns in each."""
    widths, product = [], Balls._tight_product

    def noted(self, X, V):
        widths.append(V.shape[1])
        return product(self, X, V)

    monkeypatch.setattr(Balls, "_tight_product", noted)
    return widths


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("options", [{"C": np.inf}, {"C": 1e6}, {"l1_ratio": 1}], ids=str)
def test_a_fit_stopped_by_max_iter_gets_no_long_check(options, tight_products, rng):
    X = rng.normal(size=(1000, 100))
    y = X[:, 0] + rng.logistic(size=1000) > 0
    model = sx.LogisticRegression(max_iter=1, **options).fit(X, y)
    optimum = sx.LogisticRegression(**options).fit(X, y).certificate_.primal
    assert model.certificate_.status == "iteration limit"
    assert model.certificate_.dual <= optimum < model.certificate_.primal
    assert not sx.verify(model, X, y).ok and not sx.verify(model, X, y, exact=True).ok
    assert not tight_products


def test_only_an_ill_conditioned_hessian_is_formed_in_high_precision(tight_products, rng):
    X = rng.normal(size=(400, 40))
    y = X[:, 0] + rng.logistic(size=400) > 0
    assert not sx.verify(sx.LogisticRegression(np.inf).fit(X, y), X, np.roll(y, 1)).ok
    assert max(tight_products) == 1
    X[:, 1] = X[:, 2] + 1e-7 * X[:, 1]
    assert sx.verify(sx.LogisticRegression(np.inf).fit(X, y), X, y, exact=True).ok
    assert max(tight_products) == 41


def test_firths_fit_of_many_classes_is_proved_with_intervals(tight_products):
    X, y = blobs(600, 4, 12, 3.0)
    model = sx.FirthLogisticRegression().fit(X, y)
    assert sx.verify(model, X, y, exact=True).ok and not tight_products
    model.coef_[3, 0] += 1e-4
    assert not sx.verify(model, X, y).ok
