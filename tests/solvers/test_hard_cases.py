"""Small hard inputs with exact answers."""

import json
import warnings

import numpy as np
import pytest
from scipy.sparse import csr_array
from sklearn.datasets import load_iris
from sklearn.exceptions import ConvergenceWarning
from support import CASES, assert_close, case_names, load_case

import separatrix as sx

storages = pytest.mark.parametrize("store", [np.asarray, csr_array], ids=["dense", "sparse"])
FINITE = [name for name in case_names("softmax") if name != "softmax-no-finite-optimum"]
LINEAR = [
    n for n in case_names("svm", "hard-margin") if n not in ("svm-poly-unscaled", "hard-margin-xor")
]


@storages
@pytest.mark.parametrize("name", FINITE)
def test_softmax(name, store):
    frame, y, weights, params, expect, rtol = load_case(name)
    X = store(frame.to_numpy())
    model = sx.LogisticRegression(**params).fit(X, y, weights)
    assert model.classes_.tolist() == expect["classes"]
    assert model.certificate_.status == "optimal"
    assert_close(model.certificate_.primal, expect["objective"], rtol)
    assert_close(model.coef_, expect["coef"], rtol)
    assert_close(model.intercept_, expect["intercept"], rtol)
    assert_close(model.predict_proba(X), expect["proba"], rtol)
    assert sx.verify(model, X, y, weights).ok
    assert sx.verify(model, X, y, weights, exact=True).ok


def test_no_finite_optimum():
    frame, y, _, params, expect, _ = load_case("softmax-no-finite-optimum")
    with pytest.raises(sx.SeparationError, match=f"{expect['error']}.*flag.*finite C") as caught:
        sx.LogisticRegression(**params).fit(frame, y)
    proof = caught.value.separability
    assert proof.infinite_names == expect["columns"]
    assert proof.boundary_rows.tolist() == expect["boundary_rows"]
    assert sx.verify(proof, frame, y).ok


def assert_svm_matches(model, X, expect, rtol):
    order = np.argsort(model.support_)
    dual_coef = csr_array(model.dual_coef_).toarray()[0, order]
    assert_close(model.certificate_.primal, expect["objective"], rtol)
    found = {
        "coef": getattr(model, "coef_", None),
        "intercept": model.intercept_,
        "intercept_interval": model.intercept_interval_,
        "margin": model.margin_,
        "support": model.support_[order],
        "dual_coef": dual_coef,
        "decision": model.decision_function(X),
    }
    for key in found.keys() & expect.keys():
        assert_close(found[key], expect[key], rtol)


@storages
@pytest.mark.parametrize("name", LINEAR)
def test_linear_svm(name, store):
    frame, y, weights, params, expect, rtol = load_case(name)
    X = store(frame.to_numpy())
    model = sx.SVC(kernel="linear", **{"C": np.inf, **params}).fit(X, y, weights)
    assert model.certificate_.status == "optimal"
    assert_svm_matches(model, X, expect, rtol)
    assert sx.verify(model, X, y, weights).ok
    assert sx.verify(model, X, y, weights, exact=True).ok


@pytest.mark.parametrize("name", LINEAR)
def test_smo_agrees_on_the_linear_cases(name):
    frame, y, weights, params, expect, rtol = load_case(name)
    model = sx.SVC(kernel="linear", solver="smo", **{"C": np.inf, **params}).fit(frame, y, weights)
    assert_svm_matches(model, frame, expect, rtol)
    assert sx.verify(model, frame, y, weights, exact=True).ok


def test_unscaled_polynomial_kernel():
    frame, y, _, params, expect, rtol = load_case("svm-poly-unscaled")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        model = sx.SVC(**params).fit(frame, y)
    assert_svm_matches(model, frame, expect, rtol)
    assert model.certificate_.dual <= expect["objective"] <= model.certificate_.primal
    assert sx.verify(model, frame, y, exact=True).ok == (model.certificate_.status == "optimal")


@pytest.mark.parametrize("solver", ["auto", "smo"])
def test_xor_has_no_hard_margin(solver):
    frame, y, _, _, expect, rtol = load_case("hard-margin-xor")
    with pytest.raises(sx.NotSeparableError, match=expect["error"]) as caught:
        sx.SVC(C=np.inf, kernel="linear", solver=solver).fit(frame, y)
    proof = caught.value.separability
    assert proof.kind == expect["separation"]
    assert_close(proof.common_point, expect["common_point"], rtol)
    assert sx.verify(proof, frame, y).ok


@storages
@pytest.mark.parametrize("name", case_names("separability"))
def test_separability(name, store):
    frame, y, _, _, expect, rtol = load_case(name)
    X = store(frame.to_numpy())
    result = sx.separability(X, y)
    assert (result.separable, result.kind) == (expect["separable"], expect["separation"])
    assert result.boundary_rows.tolist() == expect.get("boundary_rows", [])
    assert ("last digits" in str(result)) == ("decimal" in name)
    if "common_point" in expect:
        assert_close(result.common_point, expect["common_point"], rtol)
    for label, alone in zip(result.classes, expect.get("one_vs_rest_separable", []), strict=False):
        assert sx.separability(X, y == label).separable == alone
    assert sx.verify(result, X, y).ok


def test_lda_with_redundant_columns():
    frame, y, _, _, expect, rtol = load_case("lda-redundant-columns")
    model = sx.LinearDiscriminantAnalysis().fit(frame, y)
    assert model.rank_ == expect["rank"]
    assert_close(model.decision_function(frame), expect["decision"], rtol)
    assert sx.verify(model, frame, y, exact=True).ok


def test_lda_names_a_column_that_is_constant_within_classes():
    frame, y, _, _, expect, _ = load_case("lda-constant-within-class")
    with pytest.warns(UserWarning, match=f"{expect['error']} in batch.*shrinkage"):
        sx.LinearDiscriminantAnalysis().fit(frame, y)


def test_messy_svmlight():
    expect = json.loads((CASES / "read-messy-but-valid/expected.json").read_text())["expect"]
    data = sx.read_data(CASES / "read-messy-but-valid/data.svm")
    assert data.X.toarray().tolist() == expect["X"]
    assert data.y.tolist() == expect["labels"]


def test_repeated_index():
    with pytest.raises(ValueError, match="line 3, the index 2"):
        sx.read_data(CASES / "read-repeated-index/data.svm")


@pytest.mark.parametrize("row", json.loads((CASES / "penalties.json").read_text()), ids=str)
def test_penalties(row):
    X, y = load_iris(return_X_y=True)
    is_callable = isinstance(row["growth"], str)
    growth = getattr(np, row["growth"]) if is_callable else row["growth"]
    model = sx.SoftmaxRegression(row["lam"], row["norm"], growth).fit(X, y)
    assert model.certificate_.status == "optimal"
    assert model.certificate_.primal == pytest.approx(row["objective"], rel=2e-6)
    assert sx.verify(model, X, y, exact=not is_callable).ok
