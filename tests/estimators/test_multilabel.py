"""Each target must get the optimum that it would get alone, and a proof of its own."""

import tracemalloc
from dataclasses import replace

import numpy as np
import onnxruntime
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import coo_matrix, csr_array
from scipy.special import expit
from skl2onnx import to_onnx
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import accuracy_score, roc_auc_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from support import assert_close, blobs, queried
from threadpoolctl import threadpool_limits

import separatrix as sx
from separatrix.check import targets as checker
from separatrix.check.arithmetic import Balls, Floats
from separatrix.families.logistic import routes
from separatrix.native.secants import two_loops
from separatrix.native.targets import evaluate_targets
from separatrix.precision import high_precision
from separatrix.solvers.targets import batches

Multi = sx.MultiLabelLogisticRegression


def tagged(n=200, d=6, m=20, seed=0):
    """Correlated columns away from zero, and targets from common to rare."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, d)) @ (np.eye(d) + rng.normal(size=(d, d)) / np.sqrt(d))
    scores = X @ rng.normal(size=(d, m)) / np.sqrt(d) - np.linspace(0, 3, m)
    Y = (rng.random((n, m)) < expit(scores)).astype(int)
    Y[1], Y[2] = 0, 1
    return X + 2, Y


def assert_each_is_optimal(model, X, Y, weights=None):
    assert model.certificate_.status == "optimal"
    assert model.certificate_.relative_gap == model.relative_gaps_.max() <= model.tol
    w = np.ones(len(Y)) if weights is None else weights
    for j, C in enumerate(np.broadcast_to(model.C, Y.shape[1])):
        alone = sx.LogisticRegression(C, fit_intercept=model.fit_intercept, tol=1e-11)
        least = alone.fit(X, np.column_stack([1 - Y[:, j], Y[:, j]]), w).certificate_.primal
        z = X @ model.coef_[j] + model.intercept_[j]
        losses = Y[:, j] * np.logaddexp(0, -z) + (1 - Y[:, j]) * np.logaddexp(0, z)
        value = w @ losses + model.coef_[j] @ model.coef_[j] / (2 * C)
        assert 1 - least / value <= model.relative_gaps_[j] + 1e-12


@pytest.mark.parametrize("m", [1, 2, 20])
@pytest.mark.parametrize("form", [np.asarray, csr_array])
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("is_soft", [False, True])
def test_each_target_has_its_own_optimum(m, form, fit_intercept, is_soft, rng):
    (X, Y), weights = tagged(m=m), np.arange(200) % 4 / 2
    Y = abs(Y - rng.random(Y.shape) * (np.arange(m) % 2 == 0) / 3) if is_soft else Y
    model = Multi(np.geomspace(0.01, 100, m), fit_intercept=fit_intercept).fit(form(X), Y, weights)
    assert_each_is_optimal(model, X, Y, weights)
    assert model.coef_.shape == (m, 6)
    assert model.intercept_.any() == fit_intercept
    P = model.predict_proba(form(X))
    assert_allclose(P, expit(X @ model.coef_.T + model.intercept_), 1e-12)
    assert_allclose(model.predict_log_proba(X), np.log(P), 1e-9)
    assert_allclose(expit(model.decision_function(X)), P, 1e-12)
    assert_array_equal(model.predict(X), (P > 0.5).astype(int), strict=True)
    assert sx.verify(model, form(X), Y, weights).ok


@pytest.mark.parametrize(("n", "d", "density"), [(2000, 120, 1), (60, 400, 1), (1500, 900, 0.02)])
def test_the_batches_need_no_help_on_ordinary_rows(n, d, density, rng, capsys, monkeypatch):
    monkeypatch.setattr(routes, "MOST_IN_A_BATCH", 16)
    X, Y = tagged(n, d, 40)
    X = X if density == 1 else csr_array(X * (rng.random(X.shape) < density))
    model = Multi(0.1, verbose=1).fit(X, Y)
    (route,) = [line for line in capsys.readouterr().err.splitlines() if "route" in line]
    assert "L-BFGS" in route
    verdict = sx.verify(model, X, Y)
    assert verdict.ok
    assert verdict.relative_gap == pytest.approx(model.relative_gaps_.max(), 1e-4)


@pytest.mark.parametrize("change", ["timestamp", "scales", "huge C", "tight", "no passes"])
def test_hard_problems_are_finished_one_target_at_a_time(change, monkeypatch):
    X, Y = tagged(60, 4)
    X[:, 0] += 1.7e9 * (change == "timestamp")
    X = X * (10.0 ** np.array([-8, -3, 4, 9]) if change == "scales" else 1)
    Y = (X[:, :1] > np.linspace(1, 3, 20)).astype(int) if change == "huge C" else Y
    if change == "no passes":
        monkeypatch.setattr(batches, "MOST_PASSES", 1)
    model = Multi(1e9 if change == "huge C" else 1, tol=1e-12 if change == "tight" else 1e-6)
    assert model.fit(X, Y).certificate_.status == "optimal"
    assert sx.verify(model, X, Y).ok
    assert sx.verify(model, X, Y, exact=True).ok


@pytest.mark.parametrize("form", [csr_array, coo_matrix, np.bool_, np.float32, np.ndarray.tolist])
def test_other_forms_of_the_table(form):
    X, Y = tagged()
    model = Multi().fit(X, form(Y))
    assert_array_equal(model.coef_, Multi().fit(X, Y).coef_)
    assert sx.verify(model, X, form(Y)).ok
    assert model.score(X, form(Y)) == accuracy_score(Y, model.predict(X))


@pytest.mark.parametrize("kind", [pd.DataFrame, pl.from_pandas, pa.Table.from_pandas])
def test_a_frame_names_the_targets(kind):
    X, Y = tagged(m=3)
    frame = pd.DataFrame(Y, columns=["red", "big", "old"])
    model = Multi().fit(X, kind(frame))
    assert model.classes_.tolist() == ["red", "big", "old"]
    assert sx.verify(model, X, kind(frame)).ok
    assert "names" in sx.verify(model, X, frame[["big", "red", "old"]]).reason
    with pytest.raises(ValueError, match="columns of y"):
        model.score(X, frame.rename(columns={"old": "new"}))


@pytest.mark.parametrize("m", [3, 24])
def test_a_constant_target_is_always_predicted(m):
    (X, Y), weights = tagged(m=m), np.arange(200) > 0
    Y = Y.astype(float)
    Y[1:, :3] = 0, 1, 0.25
    with pytest.warns(UserWarning, match="constant.*0, 1.* 2"):
        model = Multi().fit(X, Y, weights)
    assert_allclose(model.predict_proba(1e3 * X)[:, :3], [[0, 1, 0.25]] * 200, 1e-9)
    assert (model.predict(X)[:, :3] == [0, 1, 0]).all()
    assert sx.verify(model, X, Y, weights, exact=True).ok
    Y[5, 0] = 1
    assert "not constant" in sx.verify(model, X, Y, weights).reason


@pytest.mark.parametrize("exact", [False, True])
@pytest.mark.parametrize(
    "fault", ["coef", "intercept", "C", "fit_intercept", "label", "weights", "targets", "certain"]
)
def test_one_false_target_is_refused(fault, exact):
    (X, Y), weights = tagged(50, 3), np.ones(50)
    model = Multi().fit(X, Y)
    match fault:
        case "coef":
            model.coef_[17, 1] += 0.01
        case "intercept":
            model.intercept_[17] += 0.02
        case "C":
            model.C = np.where(np.arange(20) == 17, 2.0, 1.0)
        case "fit_intercept":
            claim = replace(model.certificate_.claim, intercept="none")
            model.fit_intercept, model.certificate_ = (
                False,
                replace(model.certificate_, claim=claim),
            )
        case "label":
            Y[9, 17] = 1 - Y[9, 17]
        case "weights":
            weights[2] = 2
        case "targets":
            Y = Y[:, :-1]
        case "certain":
            model.coef_[17], model.intercept_[17] = 0, -1e30
    assert not sx.verify(model, X, Y, weights, exact=exact).ok


@pytest.mark.parametrize("is_free", [True, False])
@pytest.mark.parametrize("size", [1e-4, 1e-2, 0.1, 3])
def test_the_checkers_bounds_hold_at_any_point(is_free, size, rng):
    X, Y = tagged(40, 3, 4)
    Y, weights, ridges = abs(Y - rng.random(Y.shape) / 4), rng.random(40), np.geomspace(0.1, 1e3, 4)
    model = Multi(1 / ridges, fit_intercept=is_free, tol=1e-12).fit(X, Y, weights)._model()
    chunks = [(X[:9], Y[:9], weights[:9]), (X[9:], Y[9:], weights[9:])].copy

    def bounds(ar, theta):
        return checker._batch_bounds(ar, chunks, np.arange(4), theta, ridges, is_free)

    optimum = bounds(Floats(), model.theta)[0]
    theta = model.theta + size * rng.normal(size=(4, 4)) * [0.01, 0.01, 0.01, is_free]
    primal, dual = bounds(Floats(), theta)
    assert (dual <= optimum).all()
    assert (optimum < primal).all()
    with high_precision():
        assert_allclose(bounds(Balls(True), theta), (primal, dual), 1e-9)


@pytest.mark.parametrize(("dtype", "rtol"), [(np.float32, 2e-6), (np.float64, 1e-14)])
def test_the_compiled_loss_keeps_its_digits(dtype, rtol, rng):
    Z, weights = rng.normal(size=(2, 700)).astype(dtype) * 12, rng.random(700).astype(dtype)
    Y, z = (rng.random((3, 705)) < 0.5).astype(np.uint8), Z.astype(float)
    curvatures, sums, signs = np.empty_like(Z), np.zeros((2, 2)), 1 - 2.0 * Y[[2, 0], 5:]
    evaluate_targets(Z, Y, np.array([2, 0]), 5, weights, curvatures, sums)
    assert_allclose(Z, weights * signs * expit(signs * z), rtol)
    assert_allclose(curvatures, weights * expit(z) * expit(-z), rtol)
    assert_allclose(sums, [np.logaddexp(0, signs * z) @ weights, curvatures.sum(axis=1)], rtol)
    with pytest.raises(ValueError):
        evaluate_targets(Z, Y, np.array([2, 0]), 6, weights, None, sums)


def test_empty_columns_stay_at_zero():
    X, Y = tagged()
    narrow = csr_array(X)
    wide = csr_array((narrow.data, narrow.indices * 1000 + 7, narrow.indptr), (200, 6000))
    model = Multi().fit(wide, Y)
    assert_close(model.coef_[:, 7::1000], Multi().fit(X, Y).coef_, 1e-2)
    assert np.count_nonzero(model.coef_) == 20 * 6
    assert sx.verify(model, wide, Y).ok


def test_the_compiled_memory_is_that_of_bfgs(rng):
    steps, A = rng.normal(size=(3, 4, 5)), np.diag(np.arange(1.0, 6))
    changes, diagonal, vector = steps @ A, rng.random(5) + 1, rng.normal(size=5)
    inverses, slots = 1 / (steps * changes).sum(axis=2), np.array([3, 0, 1])
    s, y = steps[2, 1], changes[2, 1]
    H = np.diag(1 / diagonal) * (s @ y) / (y @ (y / diagonal))
    for s, y in zip(steps[2, slots], changes[2, slots], strict=True):
        V = np.eye(5) - np.outer(y, s) / (s @ y)
        H = V.T @ H @ V + np.outer(s, s) / (s @ y)
    found = vector[None].copy()
    two_loops(steps, changes, inverses, np.array([2]), slots, diagonal[None], found)
    assert_allclose(found[0], H @ vector, 1e-12)


def test_a_limit_on_steps_is_reported_with_true_gaps():
    X, Y = tagged()
    with pytest.warns(ConvergenceWarning, match="iteration limit"):
        model = Multi(max_iter=2).fit(X, Y)
    assert model.n_iter_.max() == 2
    assert 1e-6 < model.certificate_.relative_gap <= 1
    assert not sx.verify(model, X, Y).ok


def test_memory_does_not_grow_with_the_targets(rng):
    X, peaks = rng.normal(size=(2000, 4)), []
    for m in (1024, 2048):
        Y = csr_array(rng.random((2000, m)) < 0.02)
        tracemalloc.start()
        with threadpool_limits(1):
            Multi().fit(X, Y)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] - peaks[0] < 2000 * 1024  # Less than a byte for each further label.


@pytest.mark.parametrize("m", [2, 3])
def test_a_grid_search_and_a_pipeline(m):
    X, Y = tagged(m=m)
    steps = make_pipeline(StandardScaler(), Multi())
    grid = {"multilabellogisticregression__C": [1e-6, 1]}
    search = GridSearchCV(steps, grid, scoring="roc_auc", cv=2).fit(X, Y)
    expected = roc_auc_score(Y, search.predict_proba(X))
    assert search.score(X, Y) == pytest.approx(expected)
    assert sx.verify(search.best_estimator_, X, Y).ok


@pytest.mark.parametrize(
    "estimator",
    [
        sx.LogisticRegression(),
        sx.LogisticRegressionCV(),
        sx.SVC(),
        sx.LinearSVC(),
        sx.SoftmaxRegression(),
        sx.FirthLogisticRegression(),
        sx.LinearDiscriminantAnalysis(),
        sx.AdditiveClassifier(),
    ],
    ids=repr,
)
@pytest.mark.parametrize("form", [np.asarray, csr_array, pd.DataFrame])
def test_other_estimators_name_this_one(estimator, form):
    X, Y = tagged(m=3)
    with pytest.raises(ValueError, match="MultiLabelLogisticRegression"):
        estimator.fit(X, form(Y))


@pytest.mark.parametrize(
    ("params", "change", "message"),
    [
        ({}, lambda Y: Y[:, 0], "a column for each target"),
        ({}, lambda Y: Y[1:], "X has 200 rows"),
        ({}, lambda Y: 2 * Y - 1, "-1 in row 0"),
        ({}, lambda Y: csr_array(2 * Y), "contains 2 in row"),
        ({}, lambda Y: np.where(Y, np.nan, 0), "contains NaN"),
        ({}, lambda Y: Y.astype(str), "only numbers"),
        ({"C": [1, 2]}, np.asarray, "C has 2 values, but y has 3 targets"),
        ({"C": np.inf}, np.asarray, "C must be"),
        ({"C": [1, 0, 1]}, np.asarray, "C must be"),
    ],
)
def test_bad_input_is_named(params, change, message):
    X, Y = tagged(m=3)
    with pytest.raises(ValueError, match=message):
        Multi(**params).fit(X, change(Y))


@pytest.fixture(params=[2, 4])
def saved(request, cli):
    X, Y = tagged(m=request.param)
    Y[:, 0] = 0
    rows = pd.DataFrame(X).add_prefix("x")
    names = ["never", 'it\'s "so"', "b", "a"][: request.param]
    with pytest.warns(UserWarning, match="constant"):
        model = Multi().fit(rows, pd.DataFrame(Y, columns=names))
    sx.save(model, "model")
    return model, rows


def test_onnx_gives_the_same_answers(saved, cli):
    model, rows = saved
    cli("export", "model", "--to", "onnx", "--double", "-o", "model.onnx")
    labels, scores, P = onnxruntime.InferenceSession("model.onnx").run(None, {"X": rows.to_numpy()})
    assert_array_equal(labels, model.predict(rows))
    assert_allclose(scores, model.decision_function(rows), 1e-9)
    assert_close(P, model.predict_proba(rows), 1e-12)
    converted = to_onnx(model, rows.to_numpy()[:1]).SerializeToString()
    labels, P = onnxruntime.InferenceSession(converted).run(None, {"X": rows.to_numpy()})
    assert_array_equal(labels, model.predict(rows))
    assert_close(P, model.predict_proba(rows), 1e-12)


@pytest.mark.parametrize("dialect", ["sqlite", "duckdb", "postgres"])
def test_sql_gives_the_same_answers(saved, dialect, cli, request, tmp_path):
    model, rows = saved
    cli("export", "model", "--to", "sql", "--dialect", dialect, "-o", "query.sql")
    found = queried(dialect, (tmp_path / "query.sql").read_text("utf-8"), rows, request)
    assert_array_equal(found["prediction_" + model.classes_], model.predict(rows))
    assert_close(found["p_" + model.classes_].to_numpy(), model.predict_proba(rows), 1e-12)


def test_what_takes_one_label_refuses(saved, cli):
    model, rows = saved
    rows.assign(y=0).to_csv("rows.csv", index=False)
    for kind in ("libsvm", "liblinear", "scorecard"):
        refusal = cli("export", "model", "--to", kind, "-o", "out.csv", status=1)
        assert "cannot hold many targets" in refusal.err
    for command in ("predict", "evaluate", "verify"):
        assert "has many targets" in cli(command, "model", "rows.csv", status=1).err
    for call in (sx.enclose, sx.plot.regions):
        for y in (model.predict(rows), model.predict(rows)[:, 1]):
            with pytest.raises(ValueError, match="one label for each row"):
                call(model, rows, y)


def test_names_are_never_matched_by_position():
    X, y = blobs(60, 3, 3)
    Y = pd.DataFrame({"z": y == 0, "a": y > 0, "m": y == 2})
    model = sx.MultiLabelLogisticRegression(pd.Series([1, 2, 3], Y.columns)).fit(X, Y)
    assert model.score(X, Y[["m", "z", "a"]]) == model.score(X, Y)
    with pytest.raises(ValueError, match="by position"):
        model.fit(X, Y[["m", "z", "a"]])
    with pytest.raises(ValueError, match="MultiLabelBinarizer"):
        model.fit(X[:2], [["a"], ["a", "z"]])
