"""SVCCV gives the fold scores of separate exact fits."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import svm
from sklearn.metrics import f1_score, get_scorer
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, ShuffleSplit, StratifiedKFold
from support import blobs, write_csv

import separatrix as sx
from separatrix.families.svm import routes

CS, GAMMAS = [8.0, 0.125, 512.0, 1.0], [0.01, 2.0, 0.2]


def separately(X, y, splits, weights=None, scoring="accuracy", gammas=GAMMAS, **options):
    table = np.zeros((len(splits), len(gammas), len(CS)))
    for fold, g, c in np.ndindex(table.shape):
        train, test = splits[fold]
        own = {} if weights is None else {"sample_weight": weights[test]}
        model = sx.SVC(CS[c], gamma=gammas[g], tol=1e-9, **options)
        model.fit(X[train], y[train], None if weights is None else weights[train])
        table[fold, g, c] = get_scorer(scoring)(model, X[test], y[test], **own)
    return table


@pytest.mark.parametrize("k", [2, 4])
def test_it_chooses_as_a_grid_search_over_scikit_learn_does(k):
    X, y = blobs(160, 4, k, 1.5)
    Cs, gammas = sorted(CS), sorted(GAMMAS)
    ours = sx.SVCCV(Cs, gammas).fit(X, y)
    peer = GridSearchCV(svm.SVC(tol=1e-9), {"C": Cs, "gamma": gammas}).fit(X, y)
    folds = [peer.cv_results_[f"split{fold}_test_score"].reshape(4, 3).T for fold in range(5)]
    assert_allclose(ours.scores_, folds)
    assert {"C": ours.C_, "gamma": ours.gamma_} == peer.best_params_
    assert_array_equal(ours.predict(X), peer.predict(X))
    assert ours.path_gap_ <= 1e-6 and sx.verify(ours, X, y, exact=True).ok
    ours.C_ *= 2
    assert not sx.verify(ours, X, y).ok


@pytest.mark.parametrize(
    ("k", "scoring", "options"),
    [
        (2, "roc_auc", {}),
        (3, "f1_macro", {"class_weight": "balanced"}),
        (3, "accuracy", {"class_weight": {0: 3.0}, "break_ties": True}),
        (2, "accuracy", {"kernel": "poly", "degree": 2, "coef0": 1.0}),
        (2, "neg_log_loss", {"probability": True}),
        (3, lambda model, X, y, **_: model.n_support_.sum() + model.C, {}),
    ],
)
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_weights_and_any_scorer(k, scoring, options, form):
    X, y = blobs(120, 4, k, 1.5)
    X, weights = form(X), np.random.default_rng(0).uniform(0.2, 3, 120)
    splits = list(ShuffleSplit(2, test_size=0.3, random_state=0).split(y))
    model = sx.SVCCV(CS, GAMMAS, cv=splits, scoring=scoring, **options).fit(X, y, weights)
    assert_allclose(model.scores_, separately(X, y, splits, weights, scoring, **options), 1e-6)


def test_large_folds_shrink_to_the_same_scores():
    X, y = blobs(1_300, 3, 2, 0.9)
    splits = list(KFold(2).split(y))
    assert_allclose(sx.SVCCV(CS, GAMMAS, cv=splits).fit(X, y).scores_, separately(X, y, splits))


@pytest.mark.parametrize("scoring", ["accuracy", "f1_macro"])
def test_every_route_gives_the_same_scores(scoring, monkeypatch):
    rng, y = np.random.default_rng(0), np.arange(90) % 3
    X = sparse.random_array((90, 3_000), density=0.01, rng=rng, format="csr")
    X = sparse.hstack([X, blobs(90, 3, 3)[0]], format="csr")
    search = sx.SVCCV(CS, [0.2], cv=3, scoring=scoring)
    expected = separately(X, y, list(StratifiedKFold(3).split(y, y)), None, scoring, [0.2])
    assert_allclose(search.fit(X, y).scores_, expected)
    table = sx.SVCCV(CS, cv=3, scoring=scoring, kernel="precomputed")
    assert_allclose(table.fit(rbf_kernel(X, gamma=0.2), y).scores_, expected)
    monkeypatch.setattr(routes, "patience", lambda *_: 2_000)  # SMO gives most fits up.
    assert_allclose(search.fit(X, y).scores_, expected)
    assert_allclose(table.fit(rbf_kernel(X, gamma=0.2), y).scores_, expected)
    monkeypatch.setattr(routes, "MOST_ROWS_COMPILED", 0)
    assert_allclose(search.fit(X, y).scores_, expected)
    assert_allclose(table.fit(rbf_kernel(X, gamma=0.2), y).scores_, expected)


def test_groups_stay_together():
    rng, groups = np.random.default_rng(0), np.arange(600) // 4
    X = rng.normal(size=(150, 6))[groups] + 0.01 * rng.normal(size=(600, 6))
    y = rng.permutation(150)[groups] % 2
    order = rng.permutation(600)
    X, y, groups = X[order], y[order], groups[order]
    assert sx.SVCCV([10], [1]).fit(X, y).scores_.mean() > 0.95
    assert sx.SVCCV([10], [1]).fit(X, y, groups=groups).scores_.mean() < 0.7
    splits = list(GroupKFold(3).split(X, y, groups))
    model = sx.SVCCV(CS, GAMMAS, cv=GroupKFold(3)).fit(X, y, groups=groups)
    assert_allclose(model.scores_, separately(X, y, splits))


def test_a_fold_may_lack_a_class():
    X, y = blobs(60, 3, 3)
    X, y = X[np.argsort(y)], np.sort(y)
    splits = [(np.arange(40), np.arange(30, 60)), (np.arange(15, 60), np.arange(15))]
    model = sx.SVCCV(CS, GAMMAS, cv=[*splits, (np.arange(20), np.arange(20, 60))]).fit(X, y)
    assert_allclose(model.scores_[:2], separately(X, y, splits))
    assert np.isnan(model.scores_[2]).all()


@pytest.mark.parametrize("kernel", ["rbf", "linear", "poly"])
def test_the_default_grid_follows_the_units_of_the_data(kernel):
    X, y = blobs(90, 3, 2, 1.5)
    plain = sx.SVCCV(kernel=kernel).fit(X, y)
    scaled = sx.SVCCV(kernel=kernel).fit(1024 * X, y, np.full(90, 1 / 64))
    assert_allclose(plain.scores_, scaled.scores_)
    assert plain.scores_.shape == (5, len(plain.gammas_), len(plain.Cs_))


def test_memory_stays_within_the_cache():
    X, y = blobs(2_500, 5, 2)  # The kernel takes 50 MB.
    whole = sx.SVCCV([1, 8], [0.1, 1], cv=2).fit(X, y)
    tracemalloc.start()
    small = sx.SVCCV([1, 8], [0.1, 1], cv=2, cache_size=10).fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 12 * 2**20
    assert_array_equal(small.scores_, whole.scores_)


@pytest.mark.parametrize(
    "options", [{"Cs": 5}, {"Cs": []}, {"Cs": [np.inf]}, {"gammas": ["scale"]}, {"scoring": ["f1"]}]
)
def test_a_bad_grid_is_refused(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        sx.SVCCV(**options).fit(*blobs())


def test_the_command_line_searches_in_the_same_way(cli):
    X, y = blobs(100, 3, 2, 1.5)
    write_csv("rows.csv", X, y)
    flags = "fit", "rows.csv", "--model", "svm", "--kernel", "rbf", "--cv", 0, "-o", "model"
    assert "both by 5-fold" in " ".join(cli(*flags, "-C", "cv", "--gamma", "cv").out.split())
    both = sx.load("model")
    assert both.scores_.shape == (5, 8, 11) and (both.C, both.gamma) == (both.C_, both.gamma_)
    cli("verify", "model", "rows.csv")
    cli(*flags, "-C", both.C_, "--gamma", "cv")
    assert_allclose(
        sx.load("model").scores_[..., 0], both.scores_[..., both.Cs_ == both.C_][..., 0]
    )


@pytest.mark.parametrize(
    ("scoring", "extra", "advice"),
    [
        ("neg_log_loss", {}, "probability=True"),
        (f1_score, {}, "make_scorer"),
        (
            lambda model, X, y: 0.0,
            {"sample_weight": np.arange(120) + 0.5},
            "must take sample_weight",
        ),
        (None, {"groups": np.array(["a", np.nan] * 60, object)}, "missing value in row 1"),
    ],
)
def test_a_mistake_is_named(scoring, extra, advice):
    with pytest.raises(ValueError, match=advice):
        sx.SVCCV([1], [1], scoring=scoring).fit(*blobs(), **extra)


def test_a_search_without_time_does_not_claim_a_choice(cli):
    write_csv("rows.csv", *blobs())
    with pytest.warns(UserWarning) as caught:
        sx.SVCCV(max_time=0).fit(*blobs())
    assert "after 0 of its 88 points" in str(caught[0].message)
    flags = "--model", "svm", "-C", "cv", "--cv", 0, "--max-time", 1e-9
    out = " ".join(cli("fit", "rows.csv", *flags).out.split())
    assert "middle of the grid" in out and "by 5-fold" not in out


def test_a_choice_that_means_little_is_pointed_out(cli, rng):
    write_csv("rows.csv", rng.normal(size=(200, 2)), np.arange(200) % 10 == 0)
    out = cli("fit", "rows.csv", "--model", "svm", "-C", "cv", "--cv", 0).out
    assert "commonest class" in " ".join(out.split())
