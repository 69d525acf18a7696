"""The checks of ordered and matched fits: their bounds hold, and false claims are refused."""

from dataclasses import replace

import numpy as np
import pytest
from support import chunks_of

import separatrix as sx
from separatrix.certificate import SeparationProof
from separatrix.check import separation
from separatrix.check.arithmetic import Balls, Floats
from separatrix.check.claims import check
from separatrix.check.matched import Rows, _lower_bound, _sums
from separatrix.estimators.likelihood import (
    ConditionalLogisticRegression,
    OrderedLogisticRegression,
)
from separatrix.fit.evidence import extended, parameters_of
from separatrix.precision import high_precision
from separatrix.problems.matched import MatchedLoss
from separatrix.problems.ordered import OrderedLoss
from separatrix.solvers.separation import exact as exact_steps

N = 120
either_arithmetic = pytest.mark.parametrize("exact", [False, True])


class Case:
    """A fit whose third column separates some rows, if it is asked to."""

    def __init__(self, set_size, is_separated):
        rng = np.random.default_rng(1)
        self.X = rng.normal(size=(N, 3))
        latent = self.X @ [1, -1, 0] + rng.logistic(size=N)
        self.y = np.digitize(latent, [0] if set_size else [-1, 0, 1])
        if is_separated:
            self.X[:, 2] = (self.y == self.y.max()) & (rng.random(N) < 0.2)
        self.design = {"sets": np.arange(N) // set_size} if set_size else {}
        kind = ConditionalLogisticRegression if set_size else OrderedLogisticRegression
        self.model = kind().fit(self.X, self.y, **self.design)

    def verdict(self, exact, y=None, **design):
        labels = self.y if y is None else y
        return sx.verify(self.model, self.X, labels, exact=exact, **self.design | design)

    def claims(self, **changes):
        proof = self.model.certificate_
        self.model.certificate_ = replace(proof, claim=replace(proof.claim, **changes))

    def moves(self, column, by):
        self.model.coef_ = self.model.coef_ + by * np.eye(3)[column]
        self.model.intercept_ = self.model.intercept_ - by * self.X[:, column].mean()

    @property
    def theta(self):
        return np.column_stack([self.model.coef_, self.model.intercept_])


@pytest.fixture(params=[0, 3, 20], ids=["ordered", "small sets", "large sets"])
def set_size(request):
    return request.param


@pytest.fixture(params=[False, True], ids=["finite", "limit"])
def case(request, set_size):
    return Case(set_size, request.param)


@either_arithmetic
def test_a_moved_model_is_refused_even_as_its_own_dual_point(case, exact):
    assert case.verdict(exact).ok
    case.moves(0, 1e-5)
    assert case.verdict(exact).ok
    case.moves(0, 0.02)
    assert 1e-6 < case.verdict(exact).relative_gap < 1e-2
    case.claims(dual_point=case.theta)
    assert not case.verdict(exact).ok


@either_arithmetic
@pytest.mark.parametrize("scale", [1e-4, 1e-2, 0.1, 1, 30])
def test_no_dual_point_bounds_the_optimum_from_above(set_size, scale, exact, rng):
    case = Case(set_size, False)
    model, rows = case.model._model(), chunks_of(case.X, case.y)
    rows, optimum = extended(rows, None, case.design.get("sets")), model.certificate.primal
    for _ in range(3):
        point = model.theta + scale * rng.normal(size=4)
        dual = check(replace(model.claim, dual_point=point), parameters_of(model), rows, 0, exact)[
            1
        ]
        assert dual < optimum
        assert scale > 1e-4 or dual > optimum * (1 - 1e-5)


def test_other_labels_are_refused(case):
    assert not case.verdict(False, np.roll(case.y, 1)).ok


def test_other_sets_and_another_order_are_refused():
    matched, ordered = Case(3, False), Case(0, False)
    assert not matched.verdict(False, sets=np.arange(N) // 4).ok
    assert "matched set" in matched.verdict(False, sets=None).reason
    assert "without matched sets" in ordered.verdict(False, sets=np.arange(N)).reason
    matched.model.intercept_ = matched.model.intercept_ + 1
    assert "average row" in matched.verdict(False).reason
    ordered.model.set_params(order=[0, 2, 1, 3])
    assert "not what the model shows" in ordered.verdict(False).reason


def test_planes_must_be_parallel_and_in_order():
    case = Case(0, False)
    case.model.intercept_ = case.model.intercept_[::-1]
    assert "do not rise" in case.verdict(False).reason
    case.model.coef_ = case.model.coef_ * [[1], [1], [1 + 1e-12]]
    assert "not parallel" in case.verdict(False).reason


def test_a_column_cannot_be_left_out_as_a_false_alias(set_size):
    case = Case(set_size, False)
    narrow = type(case.model)().fit(case.X * [1, 1, 0], case.y, **case.design)
    case.model = narrow
    assert "no combination" in case.verdict(False).reason


def test_a_limit_is_no_optimum(set_size):
    case = Case(set_size, True)
    assert case.model.certificate_.status == "at infinity"
    case.claims(proof=None, dual_point=case.theta)
    assert not case.verdict(False).ok


def test_a_limit_needs_a_point_far_along_a_true_direction(set_size):
    case = Case(set_size, True)
    proof = case.model.certificate_.claim.proof
    case.claims(proof=replace(proof, direction=tuple(-value for value in proof.direction)))
    assert "wrong side" in case.verdict(False).reason
    case.claims(proof=proof)
    case.moves(2, 3 - case.model.coef_[0, 2])
    assert case.verdict(False).relative_gap > 1e-4


def test_overlapping_data_has_no_limit(set_size):
    case = Case(set_size, False)
    case.claims(proof=SeparationProof(False, (0, 0, 1) * 2, ()))
    assert not case.verdict(False).ok


@pytest.mark.parametrize("ar", [Floats(), Balls(True)], ids=["floats", "balls"])
@pytest.mark.parametrize("cases", [1, 2, 4, 7, 8])
def test_the_checkers_scatter_is_at_most_the_hessian(ar, cases, rng):
    X, is_case, sets = rng.normal(size=(9, 8)), np.arange(9) < cases, np.zeros(9, int)
    loss = MatchedLoss(X.T, is_case, sets, np.zeros(9), np.ones(9, bool))
    for scale in (0, 0.3, 2):
        beta = scale * rng.normal(size=8)
        with high_precision():
            value, slopes, weights = _sums(
                ar, Rows(X, np.zeros(9), is_case, sets), ar.lift(beta), True
            )
        point, weights = loss.at(beta), weights.astype(float)
        np.testing.assert_allclose(
            [float(value), *slopes.astype(float) @ X], [point.loss, *point.gradient], atol=1e-12
        )
        centred = X - np.average(X, 0, weights)
        assert (
            np.linalg.eigvalsh(loss.information(point) - centred.T * weights @ centred)[0] > -1e-12
        )


@pytest.mark.parametrize("kind", ["ordered", "matched"])
def test_the_derivatives_of_each_loss_agree(kind, rng):
    columns, labels = rng.normal(size=(3, N)) / 10, rng.integers(4, size=N)
    if kind == "ordered":
        is_finite = np.array([labels < 3, labels > 0])
        loss = OrderedLoss(columns, labels, rng.random(N), np.array([-1.0, 0, 2]), is_finite)
    else:
        sets = np.repeat(np.arange(6), [2, 4, 5, 29, 30, 50])
        is_case = (labels == 0) ^ (sets == 4)
        is_case[:11] = [1, 0, 1, 1, 1, 0, 1, 1, 0, 0, 0]
        loss = MatchedLoss(columns, is_case, sets, rng.normal(size=N), np.ones(N, bool))
    gamma, step = rng.normal(size=(2, loss.size))
    point, ahead, behind = (loss.at(gamma + t * step) for t in (0, 1e-5, -1e-5))
    change = loss.weights * loss.curvature(point, loss.moves(step))
    assert (ahead.loss - behind.loss) / 2e-5 == pytest.approx(point.gradient @ step, 1e-6)
    for image in (loss.information(point) @ step, loss.scores(change, slice(None)).sum(axis=1)):
        np.testing.assert_allclose(image, (ahead.gradient - behind.gradient) / 2e-5, 1e-6)


@pytest.mark.parametrize("size", [3, 20])
def test_the_matched_bound_is_a_newton_step_under_the_scatter(size):
    case = Case(size, False)
    rows = Rows(case.X, np.zeros(N), case.y == 1, case.design["sets"])
    rows = rows.take(np.repeat(rows.fewer > 0, rows.sizes))
    beta = case.model.coef_[0] + 1e-3
    loss, slopes, weights = _sums(Floats(), rows, beta, True)
    centred = rows.X.copy()
    for own in (rows.sets == number for number in np.unique(rows.sets)):
        centred[own] -= np.average(rows.X[own], 0, weights[own])
    gradient = slopes @ rows.X
    gap = gradient @ np.linalg.solve(centred.T * weights @ centred, gradient)
    assert loss - _lower_bound(Floats(), rows, beta, np.arange(3)) == pytest.approx(gap)
    assert _lower_bound(Floats(), rows, beta, np.arange(0)) == loss


def test_a_column_in_tiny_units_is_no_alias_within_sets():
    case = Case(3, False)
    case.model = type(case.model)().fit(case.X * [1, 1, 0], case.y, **case.design)
    case.X[:, 2] *= 1e-12
    assert "no combination" in case.verdict(False).reason


def test_an_alias_within_sets_cannot_use_an_intercept():
    case = Case(3, False)
    case.X[:, 2] = case.X[:, 0]
    case.model.fit(case.X, case.y, **case.design)
    aliases = case.model.certificate_.claim.aliases.copy()
    assert case.verdict(False).ok
    aliases[-1] = 1e-13
    case.claims(aliases=aliases)
    assert "uses an intercept" in case.verdict(False).reason


def test_a_large_separated_matched_fit_forms_no_exact_table_of_its_pairs(monkeypatch, rng):
    X, sets = rng.normal(size=(1500, 6)), np.arange(1500) // 3
    y = np.arange(1500) % 3 == 0
    X[:, -1] = y & (rng.random(1500) < 0.1)
    sizes = []
    for module, name in ((exact_steps, "as_integers"), (separation, "_rational")):
        convert = getattr(module, name)
        monkeypatch.setattr(module, name, lambda A, f=convert: sizes.append(A.size) or f(A))
    model = ConditionalLogisticRegression().fit(X, y, sets=sets)
    assert model.certificate_.status == "at infinity"
    assert max(sizes) < 2100  # Two of the twelve columns.
