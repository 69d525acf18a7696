"""The L1 SVM, Crammer and Singer's, probabilities, and what students see of each pair."""

import pickle
from dataclasses import replace
from itertools import combinations

import cvxpy as cp
import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy.sparse import csr_array, random_array
from sklearn import datasets, metrics, svm
from support import with_dual_point

import separatrix as sx
from separatrix import plot
from separatrix.check import joint
from separatrix.check.arithmetic import Balls, Floats, Refuted
from separatrix.check.claims import check
from separatrix.fit.evidence import parameters_of
from separatrix.solvers.margin import joint as joint_solver

IRIS = datasets.load_iris(return_X_y=True)
WINE = datasets.load_wine(return_X_y=True)


def noisy(k, n=70, d=4):
    rng, y = np.random.default_rng(k), np.arange(n) % k
    return rng.normal(size=(n, d)) + rng.normal(size=(k, d))[y] + 2, y, rng.choice([0, 1, 2.5], n)


def crammer_singer(**options):
    return sx.LinearSVC(multi_class="crammer_singer", **options)


def least_joint(X, y, w, C, fit_intercept=True):
    own = np.eye(y.max() + 1)[y]
    W, b = cp.Variable((X.shape[1], own.shape[1])), cp.Variable((1, own.shape[1]))
    scores = X @ W + np.ones((len(y), 1)) @ b * float(fit_intercept)
    slack = cp.max(scores + 1 - own, axis=1) - cp.sum(cp.multiply(scores, own), axis=1)
    goal, limits = cp.sum_squares(W) / 2, [slack <= 0] * (np.inf == C)
    return cp.Problem(cp.Minimize(goal if limits else goal + C * w @ slack), limits).solve(
        "CLARABEL"
    )


@pytest.mark.parametrize("form", [np.asarray, csr_array])
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("k", [2, 3, 9])
def test_crammer_singer_reaches_the_optimum(k, fit_intercept, form):
    X, y, w = noisy(k)
    model = crammer_singer(C=0.7, fit_intercept=fit_intercept).fit(form(X), y, w)
    assert model.certificate_.status == "optimal"
    assert model.certificate_.primal == pytest.approx(least_joint(X, y, w, 0.7, fit_intercept))
    assert model.margin_ == pytest.approx(2 / np.linalg.norm(model.coef_))
    assert sx.verify(model, form(X), y, w, exact=True).ok
    table = model.kkt(X, y)
    assert set(np.flatnonzero(table.multiplier)) == set(model.support_)
    assert abs(table.slackness).max() < 1e-6 and (table.multiplier <= 0.7 * w + 1e-12).all()


def test_coordinate_descent_alone_solves_wide_rows(monkeypatch):
    X, y = random_array((200, 3000), density=0.01, format="csr", rng=0), np.arange(200) % 5
    monkeypatch.setattr(joint_solver.Joint, "by_multipliers", None)
    assert sx.verify(crammer_singer().fit(X, y), X, y).ok


def test_the_hard_margin_exists_exactly_for_separable_classes():
    X, y = WINE[0] / WINE[0].std(axis=0), WINE[1]
    model = crammer_singer(C=np.inf).fit(X, y)
    assert model.certificate_.primal == pytest.approx(least_joint(X, y, None, np.inf))
    assert model.kkt(X, y).functional_margin.min() == pytest.approx(1)
    assert sx.verify(model, X, y, exact=True).ok
    with pytest.raises(sx.NotSeparableError) as caught:
        crammer_singer(C=np.inf).fit(*IRIS)
    assert sx.verify(caught.value.separability, *IRIS).ok


def test_a_middle_class_needs_no_plane_of_its_own():
    X, y = np.arange(6.0)[:, None], np.repeat([0, 1, 2], 2)
    assert crammer_singer(C=np.inf).fit(X, y).coef_[:, 0] == pytest.approx([-2, 0, 2], abs=1e-6)


@pytest.mark.parametrize("form", [np.asarray, csr_array])
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("formed", [0, 1200])
def test_l1_reaches_the_optimum(formed, fit_intercept, form, monkeypatch):
    monkeypatch.setattr("separatrix.solvers.lasso.path.MOST_FORMED", formed)
    X, y, weights = noisy(2, d=30)
    w, b = cp.Variable(30), cp.Variable()
    slack = cp.pos(1 - cp.multiply(2 * y - 1, X @ w + b * float(fit_intercept)))
    least = cp.Problem(cp.Minimize(cp.norm1(w) + 0.2 * weights @ slack**2)).solve("CLARABEL")
    model = sx.LinearSVC("l1", C=0.2, fit_intercept=fit_intercept).fit(form(X), y, weights)
    assert model.certificate_.primal == pytest.approx(least)
    assert ((model.coef_[0] == 0) == (abs(w.value) < 1e-6)).all()
    assert sx.verify(model, form(X), y, weights, exact=True).ok


MODELS = {
    "l1": lambda: sx.LinearSVC("l1", C=0.5),
    "joint": lambda: crammer_singer(C=0.5),
    "hard": lambda: crammer_singer(C=np.inf),
}


@pytest.mark.parametrize("name", MODELS)
def test_false_claims_are_refused_and_true_ones_are_saved(name, tmp_path):
    X, y = WINE[0] / WINE[0].std(axis=0), WINE[1]
    model = MODELS[name]().fit(X, y)
    sx.save(model, tmp_path / "model.sx")
    for copy in (sx.load(tmp_path / "model.sx"), pickle.loads(pickle.dumps(model))):
        assert sx.verify(copy, X, y, exact=True).ok
        copy.coef_ = copy.coef_ * 1.01
        assert not sx.verify(copy, X, y).ok
    assert not sx.verify(model, X, np.roll(y, 20)).ok
    assert not sx.verify(model, X[:-60], y[:-60]).ok
    assert not sx.verify(model.set_params(penalty="l2", multi_class="ovr"), X, y).ok


@pytest.mark.parametrize("ar", [Floats(), Balls(False), Balls(True)])
@pytest.mark.parametrize("name", ["l1", "joint"])
def test_no_multipliers_lift_the_lower_bound_past_the_optimum(name, ar):
    from separatrix.check import margin

    X, y, _ = noisy(3 if name == "joint" else 2, n=30)
    X[:, 0] *= 1e-3
    y[:20], rng = 0, np.random.default_rng(0)
    fitted = with_dual_point(MODELS[name]().fit(X, y), X, y)
    proof, support = fitted.certificate, fitted.support
    for factors in (1, 1.2, *rng.uniform(0.8, 1.5, (20, 3))):
        coef = support.dual_coef * (np.ones(3) * factors)[y[support.rows]]
        given = parameters_of(replace(fitted, held_support=replace(support, dual_coef=coef)))
        checker = joint if name == "joint" else margin
        primal, dual = checker.bounds(ar, lambda: [(X, y, np.ones(30))], proof.claim, given, 0)
        assert primal == pytest.approx(proof.primal) and 0 < dual <= primal * (1 + 1e-12)


@pytest.mark.parametrize(
    ("change", "reason"),
    [({"C": -1.0}, "no SVM"), ({"intercept": "none"}, "an intercept"), ({"C": np.inf}, "inside")],
)
def test_a_malformed_joint_claim_is_refused(change, reason):
    model = crammer_singer().fit(*IRIS)._model()
    claim = replace(model.certificate.claim, **change)
    with pytest.raises(Refuted, match=reason):
        check(claim, parameters_of(model), lambda: [(*IRIS, np.ones(150))], 1e-6, False)


@pytest.mark.parametrize("seed", range(20))
def test_a_circulation_balances_and_only_lowers(seed):
    rng = np.random.default_rng(seed)
    flows = rng.integers(0, 50, (6, 6)) * (rng.random((6, 6)) < 0.4) * (1 - np.eye(6, dtype=int))
    kept = joint.circulation(flows)
    assert (kept.sum(axis=0) == kept.sum(axis=1)).all() and ((kept >= 0) & (kept <= flows)).all()
    assert (joint.circulation(flows + flows.T) == flows + flows.T).all()


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("kernel", ["linear", "rbf"])
@pytest.mark.parametrize("k", [2, 4])
def test_probabilities_are_close_to_libsvms(k, kernel):
    X, y, _ = noisy(k, n=1200)
    ours, theirs = (
        lib.SVC(kernel=kernel, probability=True, random_state=0).fit(X, y) for lib in (sx, svm)
    )
    assert ours.probA_ == pytest.approx(theirs.probA_, rel=0.25)
    assert ours.probB_ == pytest.approx(theirs.probB_, abs=0.25)
    losses = [metrics.log_loss(y, model.predict_proba(X)) for model in (ours, theirs)]
    assert losses[0] == pytest.approx(losses[1], rel=0.03)
    assert sx.verify(ours, X, y).ok and not hasattr(sx.SVC().fit(X, y), "predict_proba")


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_each_pair_is_the_two_class_fit(kernel):
    X, y = IRIS
    model = sx.SVC(kernel=kernel, gamma=0.5).fit(X, y)
    table = model.kkt(X, y)
    for width, pair in zip(model.margins_, combinations(range(3), 2), strict=True):
        rows, part = np.isin(y, pair), table[(table.first == pair[0]) & (table.second == pair[1])]
        alone = sx.SVC(kernel=kernel, gamma=0.5).fit(X[rows], y[rows])
        assert width == pytest.approx(alone.margin_) and (part.row == np.flatnonzero(rows)).all()
        assert part.functional_margin == pytest.approx(
            alone.kkt(X[rows], y[rows]).functional_margin
        )
        ax = plot.margin(model, X, y, Figure().add_subplot(), pair=pair)
        assert f"{width:.4g}" in ax.get_title("left") + ax.get_title()
    with pytest.raises(ValueError, match="pair must name"):
        plot.margin(model, X, y, Figure().add_subplot(), pair=(0, 7))


@pytest.mark.parametrize("kernel", ["linear", "rbf", "poly"])
@pytest.mark.parametrize("k", [2, 4])
def test_brief_folds_give_the_same_sigmoids(k, kernel, monkeypatch):
    data, model = noisy(k, n=150), sx.SVC(kernel=kernel, probability=True)
    brief = model.fit(*data).probA_
    monkeypatch.setattr("separatrix.families.svm.routes.MOST_ROWS_IN_BRIEF_FOLDS", 0)
    assert model.fit(*data).probA_ == pytest.approx(brief, rel=0.02)
