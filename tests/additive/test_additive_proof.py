"""The solver against the expanded features, and the checker against false claims."""

from copy import deepcopy
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from loans import loans
from numpy.testing import assert_allclose

import separatrix as sx
from separatrix.check.additive import features
from separatrix.data.binned import BinnedRows
from separatrix.data.blocks import LocalBlocks
from separatrix.native.lookup import Lookup
from separatrix.problems.additive import AdditiveLoss

pytestmark = pytest.mark.filterwarnings("ignore:Column")


@cache
def _fitted(k, direction):
    X, y = loans(700)
    X["branch"] = [f"b{n}" for n in np.arange(700) % 70]  # So many levels have a diagonal design.
    y = y + (X.age.to_numpy() > 70) * (k - 2)
    monotone = direction and {"age": direction}
    return sx.AdditiveClassifier(pairs=[("age", "home")], monotone=monotone).fit(X, y), X, y


def fitted(k=2, direction=None):
    return deepcopy(_fitted(k, direction))


@pytest.mark.parametrize("k", [2, 3])
def test_binned_passes_are_those_of_the_expanded_features(k, rng):
    model, X, y = fitted(k)
    basis, cells, weights = model._model().basis, model._as_rows(X), rng.uniform(0, 2, len(y))
    F = np.column_stack([features(basis, cells), np.ones(len(y))])
    assert_allclose(F[:, :-1] @ model.coef_.T, basis.scores(model.coef_, cells), atol=1e-12)

    rows = BinnedRows.of(basis.terms, cells, y, weights)
    loss = AdditiveLoss(LocalBlocks([rows]), basis.terms)
    theta, direction = 0.2 * rng.normal(size=(2, len(model.coef_), F.shape[1]))
    point, S = loss.at(theta), np.pad(F @ theta.T, [(0, 0), (k - len(theta), 0)])
    log_P = S - np.logaddexp.reduce(S, axis=1, keepdims=True)
    assert point.loss == pytest.approx(-weights @ log_P[np.arange(len(y)), y], 1e-10)
    residuals = (np.exp(log_P) - np.eye(k)[y])[:, -len(theta) :]
    assert_allclose(point.gradient, (residuals.T * weights) @ F, atol=1e-7)
    ahead, behind = (loss.at(theta + step * direction).gradient for step in (1e-5, -1e-5))
    assert_allclose(loss.hessian_product(point, direction), (ahead - behind) / 2e-5, atol=1e-5)


@pytest.mark.parametrize(("k", "monotone"), [(2, None), (3, None), (2, -1)])
def test_the_optimum_is_that_of_logistic_regression_on_the_features(k, monotone):
    model, X, y = fitted(k, monotone)
    F, terms = features(model._model().basis, model._as_rows(X)), model.certificate_.claim.terms
    bounds = monotone and (terms.lower, terms.upper)
    plain = sx.LogisticRegression(model.C_, penalty_factors=terms.factors, bounds=bounds, tol=1e-9)
    optimum = plain.fit(F, y).certificate_.primal
    assert (
        model.certificate_.dual * (1 - 1e-11) <= optimum <= model.certificate_.primal * (1 + 1e-9)
    )
    assert model.certificate_.relative_gap <= 1e-6


def test_the_verdict_says_what_is_not_proved():
    model, X, y = fitted()
    verdict = sx.verify(model, X, y, exact=True)
    assert verdict.ok
    assert "ball arithmetic" in verdict.reason
    assert "knots, pairs and penalties is not part" in verdict.reason


def with_first_axis(model, **changes):
    held = model._fitted
    first, *others = held.basis.terms
    first = replace(first, axes=(replace(first.axes[0], **changes),))
    model._fitted = replace(held, basis=replace(held.basis, terms=(first, *others)))


def knots_of(model):
    return model._fitted.basis.terms[0].axes[0].knots


FALSEHOODS = {
    "coefficient": lambda model: np.add.at(model.coef_, (0, 0), 0.05),
    "intercept": lambda model: np.add.at(model.intercept_, 0, 0.05),
    "moved knots": lambda model: with_first_axis(model, knots=knots_of(model) + 3),
    "unsorted knots": lambda model: with_first_axis(model, knots=knots_of(model)[::-1]),
    "another column": lambda model: with_first_axis(model, column=3),
    "no such column": lambda model: with_first_axis(model, column=-1),
    "another C": lambda model: model.set_params(C=2 * model.C_),
    "another C_": lambda model: setattr(model, "C_", 2 * model.C_),
    "not monotone": lambda model: model.set_params(monotone={"age": 1}),
    "not steps": lambda model: model.set_params(steps=True),
    "class weights": lambda model: model.set_params(class_weight="balanced"),
}


@pytest.mark.parametrize("exact", [False, True])
@pytest.mark.parametrize("name", FALSEHOODS)
def test_a_false_claim_is_refused(name, exact):
    model, X, y = fitted()
    FALSEHOODS[name](model)
    assert not sx.verify(model, X, y, exact=exact).ok


def test_other_rows_are_refused():
    model, X, y = fitted()
    assert not sx.verify(model, X.assign(income=X.income.fillna(3e4)), y).ok


def test_a_file_with_malformed_terms_is_refused(tmp_path):
    model = fitted()[0]
    with_first_axis(model, knots=knots_of(model)[1:])
    sx.save(model, tmp_path / "model")
    with pytest.raises(ValueError, match="damaged"):
        sx.load(tmp_path / "model")


def test_an_entry_outside_its_table_is_refused():
    entries, fractions = np.array([[0], [3]], np.uint16), np.zeros((2, 0), np.int32)
    with pytest.raises(ValueError, match=r"\w"):
        Lookup(entries, fractions, np.array([0, 3]), np.array([0, 1]), np.ones(2))
