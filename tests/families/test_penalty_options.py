"""Factors, groups, bounds, standardising and offsets, against CVXPY; and paths of them."""

import pickle
import warnings
from dataclasses import replace
from itertools import product

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import log_loss, make_scorer
from sklearn.model_selection import KFold, LeaveOneOut
from sklearn.preprocessing import StandardScaler
from support import assert_close, blobs

import separatrix as sx
from separatrix.families.logistic import routes
from separatrix.solvers.lasso import path as solver

FACTORS = np.array([0, 0, 1, 1, 2.5, 0.5])
OPTIONS = {
    "factors": {"penalty_factors": FACTORS},
    "positive factors": {"penalty_factors": FACTORS + 1},
    "groups": {"feature_groups": list("abbcac")},
    "bounds": {"bounds": (-0.1, [0, 0.2, np.inf, 1, 0.05, np.inf])},
    "signs": {"bounds": (0, np.inf), "penalty_factors": FACTORS},
    "standardize": {"standardize": True},
    "all": {
        "penalty_factors": FACTORS,
        "feature_groups": [7, 7, 1, 1, 2, 3],
        "bounds": ([-np.inf, -0.05, -0.1, 0, -np.inf, -1], [np.inf, 0.05, 0.1, 1, np.inf, 0]),
        "standardize": True,
    },
}


def problem(k, seed=0):
    X, y = blobs(90, 6, k, 2.0, seed)
    rng = np.random.default_rng(seed)
    X *= [1, 3, 0.3, 1, 5, 1] * (rng.random(X.shape) < 0.8)
    return X, y, rng.integers(0, 3, 90), rng.normal(size=(90, k) if k > 2 else 90)


def least(X, y, weights, offset, C, ratio, **options):
    d, k = X.shape[1], y.max() + 1
    W, b = cp.Variable((k if k > 2 else 1, d)), cp.Variable((1, k if k > 2 else 1))
    Z = X @ W.T + np.ones((len(y), 1)) @ b + np.reshape(offset, (len(y), -1))
    Z = Z if k > 2 else cp.hstack([np.zeros((len(y), 1)), Z])
    loss = weights @ (cp.log_sum_exp(Z, axis=1) - cp.sum(cp.multiply(np.eye(k)[y], Z), axis=1))
    scale = StandardScaler().fit(X, sample_weight=weights).scale_ ** options.get("standardize", 0)
    U, f = W @ np.diag(scale), options.get("penalty_factors", np.ones(d))
    lasso = cp.sum(cp.abs(U) @ f)
    if "feature_groups" in options:
        labels = np.array(options["feature_groups"])
        groups = [np.flatnonzero(labels == label) for label in set(labels)]
        lasso = sum(f[g[0]] * np.sqrt(len(g)) * cp.norm(U[:, g], "fro") for g in groups)
    lower, upper = (
        np.clip(np.broadcast_to(s, W.shape), -50, 50) for s in options.get("bounds", (-50, 50))
    )
    penalty = ((1 - ratio) * cp.sum(cp.square(U) @ f) / 2 + ratio * lasso) / C
    return cp.Problem(cp.Minimize(loss + penalty), [lower <= W, upper >= W]).solve("CLARABEL")


@pytest.mark.parametrize(("name", "k", "ratio"), list(product(OPTIONS, (2, 3), (0, 0.5, 1))))
def test_options_reach_the_optimum_that_cvxpy_finds(name, k, ratio):
    X, y, weights, offset = problem(k)
    rows = csr_array(X) if ratio == 0.5 else X
    model = sx.LogisticRegression(0.3, ratio, **OPTIONS[name]).fit(rows, y, weights, offset=offset)
    optimum = least(X, y, weights, offset, 0.3, ratio, **OPTIONS[name])
    assert model.certificate_.primal == pytest.approx(optimum, rel=2e-7)
    assert sx.verify(model, rows, y, weights, exact=True, offset=offset)
    assert not sx.verify(model, rows, y, weights, offset=0.9 * offset)
    assert "offset" in sx.verify(model, rows, y, weights).reason


@pytest.mark.parametrize(("name", "k", "ratio"), list(product(OPTIONS, (2, 3), (0, 0.5, 1))))
def test_no_dual_point_proves_more_than_the_optimum(name, k, ratio, rng):
    X, y, *_ = problem(k)
    model = sx.LogisticRegression(0.3, ratio, **OPTIONS[name]).fit(X, y)
    proof, best = model.certificate_, model.coef_.copy()
    lower, upper = OPTIONS[name].get("bounds", (-np.inf, np.inf))
    for size in (1e-3, 1e-2, 0.1, 1):
        model.coef_ = np.clip(best + size * rng.normal(size=best.shape), lower, upper)
        claim = replace(proof.claim, dual_point=np.c_[model.coef_, model.intercept_])
        model.certificate_ = replace(proof, claim=claim)
        gap = sx.verify(model, X, y, tol=1.0).relative_gap
        model.certificate_ = proof
        assert gap >= sx.verify(model, X, y, tol=1.0).relative_gap - 1e-9  # The true excess.
    assert not sx.verify(model, X, y)


@pytest.mark.parametrize(
    "change",
    [
        {"penalty_factors": FACTORS + 1},
        {"feature_groups": None},
        {"bounds": None},
        {"standardize": False},
    ],
)
def test_a_model_that_shows_other_options_is_refused(change):
    X, y, *_ = problem(3)
    model = sx.LogisticRegression(0.3, 1, **OPTIONS["all"]).fit(X, y)
    assert "not what the model shows" in sx.verify(model.set_params(**change), X, y).reason


def test_false_bounds_and_scales_are_refused():
    X, y, *_ = problem(2)
    model = sx.LogisticRegression(0.3, 1, bounds=(-0.1, 0.1), standardize=True).fit(X, y)
    assert "other variances" in sx.verify(model, 1.001 * X, y).reason
    model.coef_ = model.coef_ * (1 + 1e-15)
    assert "out of bounds" in sx.verify(model, X, y).reason


@pytest.mark.parametrize("ratio", [0, 1])
def test_standardize_equals_a_scaler_even_with_class_weights(ratio):
    X, y, *_ = problem(3)
    X[:, 0], options = X[:, 0] + 1e4, {"l1_ratio": ratio, "class_weight": {0: 3}, "tol": 1e-9}
    scaled = StandardScaler().fit_transform(X)
    model = sx.LogisticRegression(standardize=True, **options).fit(csr_array(X), y)
    plain = sx.LogisticRegression(**options).fit(scaled, y)
    assert_close(model.predict_proba(X), plain.predict_proba(scaled), 1e-5)
    assert sx.verify(model, csr_array(X), y, exact=True)


def test_free_columns_may_be_aliased_but_must_not_separate():
    X, y, *_ = problem(2)
    dummies = np.eye(3)[np.arange(90) // 30]
    options = {"l1_ratio": 1, "penalty_factors": [0] * 3 + [1] * 6}
    model = sx.LogisticRegression(**options).fit(np.c_[dummies, X], y)
    assert sx.verify(model, np.c_[dummies, X], y, exact=True)
    dummies[:, 0] = y * (np.arange(90) < 9)
    for bounds in (None, (0, np.inf)):
        with pytest.raises(sx.SeparationError, match="Give those columns a penalty"):
            sx.LogisticRegression(bounds=bounds, **options).fit(np.c_[dummies, X], y)
    assert (
        sx.LogisticRegression(bounds=(-1, 1), **options).fit(np.c_[dummies, X], y).coef_[0, 0] == 1
    )


def test_an_unpenalised_fit_takes_an_offset_and_bounds():
    import statsmodels.api as sm

    X, y, _, offset = problem(2)
    model = sx.LogisticRegression(np.inf).fit(X, y, offset=offset)
    theirs = sm.GLM(y, np.c_[X, np.ones(90)], sm.families.Binomial(), offset=offset).fit()
    assert_close(np.r_[model.coef_[0], model.intercept_], theirs.params, 1e-7)
    assert_close(model.predict_proba(X, offset=offset)[:, 1], theirs.fittedvalues, 1e-7)
    assert sx.verify(model, X, y, exact=True, offset=offset)
    held = sx.LogisticRegression(np.inf, bounds=(0, np.inf)).fit(X, y, offset=offset)
    assert held.certificate_.primal == pytest.approx(
        least(X, y, np.ones(90), offset, 1e99, 0, bounds=(0, 50)), rel=1e-6
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"penalty_factors": [1, 2]}, "6 columns"),
        ({"penalty_factors": -FACTORS}, "not negative"),
        ({"penalty_factors": FACTORS, "feature_groups": [0] * 6}, "agree within a group"),
        ({"bounds": (1, 2)}, "lower <= 0"),
        ({"bounds": 3}, "a pair"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        sx.LogisticRegression(**options).fit(*problem(2)[:2])


def test_options_survive_a_file(tmp_path):
    X, y, _, offset = problem(3)
    options = OPTIONS["all"] | {"penalty_factors": pd.Series(FACTORS)}
    sx.save(sx.LogisticRegression(1, 1, **options).fit(X, y, offset=offset), tmp_path / "model")
    assert sx.verify(sx.load(tmp_path / "model"), X, y, exact=True, offset=offset)


@pytest.fixture(params=["all columns", "likely columns", "unformed"])
def route(request, monkeypatch):
    if request.param != "all columns":
        monkeypatch.setattr(routes, "takes_all_columns", lambda *_: False)
        monkeypatch.setattr(routes, "LEAST_WORK_TO_SPLIT", 0)
        monkeypatch.setattr(solver, "FIRST_CANDIDATES", 2)
    if request.param == "unformed":
        monkeypatch.setattr(solver, "MOST_FORMED", 5)


@pytest.mark.parametrize("is_sparse", [False, True])
@pytest.mark.parametrize("k", [2, 4])
@pytest.mark.parametrize("kind", ["lasso", "net", "groups", "free"])
def test_every_point_of_a_path_verifies(route, is_sparse, k, kind, rng):
    X, y = blobs(60, 150, k, 4.0)
    X = csr_array(X * (rng.random(X.shape) < 0.1)) if is_sparse else X + 3
    options = {
        "net": {"l1_ratio": 0.5, "standardize": True, "bounds": (0, 1)},
        "groups": {"feature_groups": np.arange(150) % 40},
        "free": {
            "penalty_factors": np.arange(150) > 0,
            "bounds": (-5, 5),
            "offset": rng.normal(size=(60, k)),
        },
    }.get(kind, {})
    path = sx.logistic_path(X, y, 50, **options)
    assert path.relative_gaps.max() <= 1e-6
    assert path.Cs[-1] / path.Cs[0] == pytest.approx(100)
    assert path.n_nonzero[0] == (kind == "free") * len(path.coef(0)) < path.n_nonzero[1]
    assert list(path.n_nonzero) == [np.count_nonzero(path.coef(i)) for i in range(50)]
    for i in range(0, 50, 7):
        assert sx.verify(path.model(i), X, y, offset=options.get("offset"))


@pytest.mark.parametrize("is_sparse", [False, True])
@pytest.mark.parametrize("options", [{}, {"l1_ratio": 0.9}, {"bounds": (-0.02, np.inf)}])
def test_groups_that_outnumber_the_rows_verify_in_few_steps(is_sparse, options, rng):
    X = rng.normal(size=(120, 1200)) * (rng.random((120, 1200)) < 0.5)
    X, y = (csr_array(X) if is_sparse else X), X[:, ::100].sum(axis=1) > 0
    path = sx.logistic_path(X, y, 30, feature_groups=np.arange(1200) // 8, **options)
    assert path.n_nonzero[-1] > 2 * len(y)
    for i in range(5, 30, 6):
        assert sx.verify(path.model(i), X, y)
        assert path.model(i).n_iter_ <= 12


def word_counts(n, d, k, rng):
    """Documents of very uneven length, whose words follow Zipf's law and lean to their class."""
    y, lengths = np.arange(n) % k, np.exp(rng.normal(3, 1.3, n))
    rates = np.exp(rng.normal(0, 0.7, (k, d))) / np.arange(1, d + 1)
    return csr_array(rng.poisson(lengths[:, None] * rates[y] / 8).astype(float)), y


@pytest.mark.parametrize("max_iter", [2, 9, 100])
def test_a_faint_lasso_on_many_counts_reports_the_bounds_of_its_own_strength(max_iter, rng):
    X, y = word_counts(300, 1500, 4, rng)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        model = sx.LogisticRegression(100, 1, max_iter=max_iter).fit(X, y)
    objective = 100 * log_loss(y, model.predict_proba(X), normalize=False) + abs(model.coef_).sum()
    assert model.certificate_.primal == pytest.approx(objective / 100, rel=1e-3)
    assert model.n_iter_ <= max_iter
    assert bool(sx.verify(model, X, y)) == (max_iter == 100)


def test_tall_sparse_rows_with_rare_columns_verify(rng):
    """Their first Hessians come from a sample of the rows."""
    X = (rng.random((12_000, 80)) < np.geomspace(0.5, 2e-4, 80)).astype(float)
    y = X @ rng.normal(size=80) + rng.logistic(size=len(X)) > 2
    model = sx.LogisticRegression(10, 1).fit(csr_array(X), y)
    assert sx.verify(model, X, y)
    assert model.n_iter_ <= 20


def test_a_path_keeps_the_given_order_and_equals_single_fits():
    X, y, weights, _ = problem(3)
    frame = pd.DataFrame(X, columns=list("abcdef"))
    for ratio in (0, 1):
        path = sx.logistic_path(frame, y, [1, 0.05, 10], ratio, sample_weight=weights, tol=1e-10)
        path = pickle.loads(pickle.dumps(path))
        for i, C in enumerate([1, 0.05, 10]):
            single = sx.LogisticRegression(C, ratio).fit(frame, y, weights)
            assert_close(path.coef(i), single.coef_, 1e-4)
            assert sx.verify(path.model(i), frame, y, weights, exact=True)


def test_a_path_out_of_time_says_so(route):
    X, y = blobs(60, 150, 2, 4.0)
    with pytest.warns(ConvergenceWarning, match="time limit"):
        path = sx.logistic_path(X, y, max_time=0)
    assert path.model(-1).certificate_.status == "time limit"
    assert path.relative_gaps[-1] >= sx.verify(path.model(-1), X, y).relative_gap - 1e-9 > 0.1


def test_an_automatic_grid_is_that_of_the_path(tmp_path):
    X, y, _, offset = problem(3)
    search = sx.LogisticRegressionCV("auto", 3, l1_ratios=[1], **OPTIONS["all"]).fit(
        X, y, offset=offset
    )
    assert_close(search.Cs_, sx.logistic_path(X, y, offset=offset, **OPTIONS["all"]).Cs, 1e-9)
    sx.save(search, tmp_path / "model")
    assert sx.verify(sx.load(tmp_path / "model"), X, y, offset=offset)


def test_counts_are_repetition_in_folds():
    X, y, counts, _ = problem(3)
    X, y = X[np.arange(len(y)) // 3], np.arange(len(y)) % 3  # Each cell under each label.
    weighted = sx.LogisticRegressionCV(4).fit(X, y, counts)
    repeated = sx.LogisticRegressionCV(4).fit(X.repeat(counts, axis=0), y.repeat(counts))
    assert_close(weighted.scores_, repeated.scores_, 1e-5)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("k", [2, 3])
@pytest.mark.parametrize("cv", [KFold(4), LeaveOneOut()])
@pytest.mark.parametrize(
    "scoring",
    [
        "neg_log_loss",
        "accuracy",
        make_scorer(log_loss, greater_is_better=False, response_method="predict_proba"),
    ],
)
def test_folds_may_lack_a_class(k, cv, scoring):
    X, y = blobs(16, 2, 2)
    y = np.sort(y) * (k - 2)
    y[-1] = k - 1
    search = sx.LogisticRegressionCV(3, cv, scoring=scoring).fit(X, y)
    assert np.isfinite(search.scores_[:-1]).all()
    assert sx.verify(search, X, y)
