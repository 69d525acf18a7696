"""A verdict is about the model that the user holds, and all the rows that they gave."""

import json
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array
from sklearn.datasets import load_iris
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from support import blobs, write_csv

import separatrix as sx
from separatrix.data.dataset import dataset
from separatrix.families.logistic.spec import LogisticSpec
from separatrix.fit import finish
from separatrix.solvers.monitor import Monitor

X, y = blobs(60, 3, 2, spread=1.5)
IRIS = load_iris(return_X_y=True)


def refusal(*arguments, **options):
    verdict = sx.verify(*arguments, exact=True, **options)
    assert not verdict.ok
    return verdict.reason


def test_a_proof_about_two_classes_says_nothing_of_three():
    result = sx.separability(IRIS[0][50:], IRIS[1][50:])
    assert result.kind == "overlap"
    assert "unknown label 0" in refusal(result, *IRIS)


def test_the_proof_for_a_pair_names_the_classes_left_out(tmp_path):
    with pytest.raises(sx.NotSeparableError) as caught:
        sx.SVC(np.inf, "linear").fit(*IRIS)
    sx.save(caught.value.separability, tmp_path / "p")
    verdict = sx.verify(sx.load(tmp_path / "p"), *IRIS)
    assert verdict.ok
    assert "100 rows, leaving out those of 0: the classes 1, 2 are overlapping" in verdict.reason


@pytest.mark.parametrize("class_weight", [None, "balanced", {0: 2}])
@pytest.mark.parametrize("make", [sx.LogisticRegression, sx.SVC])
def test_every_row_counts_and_every_class_has_rows(make, class_weight):
    model = make(C=np.inf, class_weight=class_weight).fit(X, y)
    assert sx.verify(model, X, y, exact=True).ok
    assert "unknown label" in refusal(model, X, np.where(y, "cat", "dog"))
    assert "unknown label 7" in refusal(model, np.r_[X, X[:1]], np.r_[y, 7])
    for rows in ((X[:0], y[:0]), (X, y, 0 * y), (X, y, y)):
        assert "no rows" in refusal(model, *rows)


def test_a_class_of_weight_zero_is_absent():
    model = sx.LogisticRegression(class_weight={0: 0}).fit(*IRIS)
    assert "class weights, on 100 rows" in sx.verify(model, *IRIS, exact=True).reason


def test_a_model_cannot_set_a_loose_tolerance():
    model = sx.LogisticRegression(tol=1).fit(X, y)
    assert "within 0.01" in sx.verify(model, X, y).reason
    model.coef_ = -model.coef_
    assert "above 0.01" in refusal(model, X, y)
    assert sx.verify(model, X, y, tol=0.99).ok
    with pytest.raises(ValueError, match="tol"):
        sx.verify(model, X, y, tol=np.nan)


def test_the_command_takes_a_tolerance(cli):
    cli("fit", write_csv("d.csv", X, y), "-o", "m")
    write_csv("near.csv", X * 1.01, y)
    assert "above 1e-06" in cli("verify", "m", "near.csv", status=1).out
    assert "within 0.01" in cli("verify", "m", "near.csv", "--tol", "0.01").out


@pytest.mark.parametrize(
    ("make", "change"),
    [
        (sx.LogisticRegression, {"C": 100}),
        (sx.LogisticRegression, {"l1_ratio": 1}),
        (sx.LogisticRegression, {"fit_intercept": False}),
        (sx.LogisticRegression, {"class_weight": {0: 3}}),
        (sx.SoftmaxRegression, {"lam": 2}),
        (sx.SoftmaxRegression, {"norm": "max"}),
        (sx.SoftmaxRegression, {"penalize_intercept": False}),
        (lambda: sx.SoftmaxRegression(growth=1), {"growth": 3}),
        (sx.SVC, {"C": 100}),
        (sx.SVC, {"gamma": 5.0}),
        (sx.SVC, {"kernel": "linear"}),
        (sx.LinearSVC, {"loss": "hinge"}),
        (sx.LinearDiscriminantAnalysis, {"shrinkage": 0.5}),
        (sx.LinearDiscriminantAnalysis, {"priors": [0.1, 0.9]}),
        (sx.LinearDiscriminantAnalysis, {"tol": 0.5}),
    ],
)
def test_the_certificate_is_for_what_the_model_shows(make, change):
    assert "model shows" in refusal(make().fit(X, y).set_params(**change), X, y)


def test_a_search_is_checked_at_the_c_that_it_shows():
    model = sx.LogisticRegressionCV([0.5]).fit(X, y)
    assert "C = 0.5," in sx.verify(model, X, y).reason
    model.C_ = 100
    assert "model shows" in refusal(model, X, y)


def test_a_pipeline_is_checked_on_its_own_rows():
    pipeline = make_pipeline(StandardScaler(), make_pipeline(sx.SVC())).fit(X, y)
    assert sx.verify(pipeline, X, y, exact=True).ok
    assert refusal(pipeline, X + 1, y)


def test_a_frame_has_the_columns_of_the_fit():
    frame = pd.DataFrame(X, columns=list("abc"))
    model = sx.LogisticRegression().fit(frame, y)
    assert "names" in refusal(model, frame.set_axis(list("cba"), axis=1), y)


@pytest.mark.parametrize("offset", [0, 1e6, 3e13, 1e14])
@pytest.mark.parametrize("family", ["logistic", "svm"])
def test_a_standardised_status_is_about_the_saved_coefficients(cli, offset, family):
    rows = np.round(X * 8) / 8 + offset
    fitted = cli(
        "fit", write_csv("d.csv", rows, y), "--model", family, "--standardize", "-o", "m", "--json"
    )
    checked = cli("verify", "m", "d.csv", "--exact", "--json", status=None).json
    assert checked["ok"] == (fitted.json["status"] == "optimal")
    assert checked["ok"] or offset > 1e6
    rational = np.frompyfunc(Fraction, 1, 1)
    w, b = np.array(fitted.json["coef"][0]), Fraction(fitted.json["intercept"][0])
    margins = (2 * y - 1) * (rational(rows) @ rational(w) + b).astype(float)
    loss = np.logaddexp(0, -margins) if family == "logistic" else np.maximum(1 - margins, 0)
    value = loss.sum() + ((w * (rows - offset).std(axis=0)) ** 2).sum() / 2
    best = sx.LogisticRegression() if family == "logistic" else sx.SVC(kernel="linear")
    least = best.fit(StandardScaler().fit_transform(rows - offset), y).certificate_.primal
    assert 1 - least / value <= checked["relative_gap"] + 1e-9, json.dumps(checked)


@pytest.mark.parametrize("extra", [X[:, 0], np.full(60, 2.0)], ids=["copy", "constant"])
def test_lda_has_nothing_along_a_dropped_direction(extra):
    rows = np.c_[X, extra]
    model = sx.LinearDiscriminantAnalysis().fit(rows, y)
    assert sx.verify(model, rows, y, exact=True).ok
    model.coef_[0, 3] += 5
    if extra[0] == 2:
        model.intercept_ -= 10
    else:
        model.coef_[0, 0] -= 5
    assert refusal(model, rows, y)


def test_a_users_kernel_is_tested_and_named_as_assumed():
    K = X @ X.T
    verdict = sx.verify(sx.SVC(kernel="precomputed").fit(K, y), K, y, exact=True)
    assert "assumes that the kernel is positive semidefinite" in verdict.reason
    for kernel, rows in (("precomputed", np.tanh(K)), (lambda A, B: np.tanh(A @ B.T), X)):
        model = sx.SVC(kernel=kernel).fit(rows, y)
        assert model.certificate_.status == "uncertified"
        assert "not positive semidefinite" in sx.verify(model, rows, y).reason


@pytest.mark.parametrize(
    ("kernel", "n", "d"), [("linear", 60, 3), ("linear", 6000, 100), ("rbf", 1500, 3)]
)
def test_a_hard_margin_meets_its_constraints(kernel, n, d):
    rows, labels = blobs(n, d, 2)
    rows[:, 0] = (abs(rows[:, 0]) + 0.05) * (2 * labels - 1)
    model = sx.SVC(np.inf, kernel).fit(rows, labels)
    assert ((2 * labels - 1) * model.decision_function(rows)).min() == pytest.approx(1, abs=1e-11)
    assert sx.verify(model, rows, labels, exact=True).ok
    name = "coef_" if kernel == "linear" else "dual_coef_"
    setattr(model, name, getattr(model, name) * 0.9995)
    model.intercept_ = model.intercept_ * 0.9995
    assert not sx.verify(model, rows, labels).ok


def test_sparse_kernel_models_stay_sparse_and_keep_their_digits(rng):
    n, d = 200, 20_000_000
    columns = np.c_[np.zeros(n, int), np.sort(rng.integers(1, d, (n, 3)))]
    values = np.c_[1.7e9 + rng.integers(30, size=n), np.ones((n, 3))]
    rows = csr_array((values.ravel(), columns.ravel(), 4 * np.arange(n + 1)), (n, d))
    near = rows.copy()
    near.data[::4] -= 1.7e9
    labels = np.arange(n) % 2
    model = sx.SVC(gamma=0.1).fit(near, labels)
    support = replace(model._fitted.support, vectors=rows[model.support_])
    model._fitted = replace(model._fitted, held_support=support)
    assert sx.verify(model, rows, labels, exact=True).ok


def test_a_subnormal_column_beside_a_huge_offset():
    rows = np.array([[2, 0, -1, -2], [-1, 1, 2, -1], [2, -1, 2, 0], [-2, 1, 0, 2]], float)
    rows = (rows + np.array([1, 1, 1, 0]) * 2.0**45) * 2.0 ** np.array([0, -1060, -500, 0])
    result = sx.separability(rows, [1, 1, 0, 0])
    assert result.kind == "complete"
    assert sx.verify(result, rows, [1, 1, 0, 0]).ok


def test_a_bug_in_the_checker_does_not_reach_the_search(monkeypatch):
    from separatrix.check import separation

    right = separation.vectors
    monkeypatch.setattr(separation, "vectors", lambda X, y, *rest: right(X, 0 * y, *rest))
    result = sx.separability(X, y)
    assert result.kind == "overlap"
    assert not sx.verify(result, X, y).ok


def test_a_check_that_runs_out_of_time_proves_nothing(monkeypatch):
    X, y = blobs(60, k=2, spread=3)
    data, spec = dataset(X, y), LogisticSpec()
    doubtful = replace(spec.solve(data, Monitor()), doubtful=True)
    assert finish.finish(spec, doubtful, data, Monitor(max_time=0)).certificate.succeeded
    monkeypatch.setattr(finish, "LEAST_TIME_TO_CHECK", 0.0)
    late = finish.finish(spec, doubtful, data, Monitor(max_time=0)).certificate
    assert (late.status, late.relative_gap) == ("time limit", 1)
