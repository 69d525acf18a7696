"""The checker alone: its bounds hold for any evidence, and malformed evidence is refused."""

from dataclasses import replace
from fractions import Fraction
from functools import cache
from importlib import import_module
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.sparse import csr_array
from scipy.special import log_softmax
from support import blobs, chunks_of, with_dual_point

import separatrix as sx
from separatrix.certificate import (
    Floor,
    Kernel,
    LogisticClaim,
    MarginClaim,
    relative_gap,
)
from separatrix.check import logistic, margin, norms, softmax
from separatrix.check.arithmetic import Balls, Floats, Refuted
from separatrix.check.claims import CHECKERS, check
from separatrix.check.parameters import Parameters, Plane
from separatrix.fit.evidence import parameters_of
from separatrix.precision import high_precision

rational = np.frompyfunc(Fraction, 1, 1)
SYSTEMS = {"floats": Floats(), "loose": Balls(False), "tight": Balls(True)}
every_system = pytest.mark.parametrize("ar", SYSTEMS.values(), ids=SYSTEMS)
both_balls = pytest.mark.parametrize("tight", [False, True])
MODELS = {
    "ridge": lambda: sx.LogisticRegression(0.7),
    "no intercept": lambda: sx.LogisticRegression(0.7, fit_intercept=False),
    "lasso": lambda: sx.LogisticRegression(0.7, 1.0),
    "net": lambda: sx.LogisticRegression(0.7, 0.4),
    "plain": lambda: sx.LogisticRegression(np.inf),
    "whole": lambda: sx.SoftmaxRegression(0.6),
    "group": lambda: sx.SoftmaxRegression(0.6, "group", 1.5, False),
    "root": lambda: sx.SoftmaxRegression(0.6, "max", 0.7),
    "svm": lambda: sx.SVC(0.7, "linear"),
    "rbf": lambda: sx.SVC(0.7, gamma=0.3),
    "poly": lambda: sx.SVC(0.7, "poly", degree=2, gamma=0.3, coef0=0.5),
    "squared": lambda: sx.LinearSVC(C=0.7),
    "origin": lambda: sx.LinearSVC(C=0.7, loss="hinge", fit_intercept=False),
    "lda": lambda: sx.LinearDiscriminantAnalysis(),
    "priors": lambda: sx.LinearDiscriminantAnalysis(shrinkage=0.3),
}
SOFTMAX, MARGINS = list(MODELS)[:8], list(MODELS)[8:13]


@pytest.fixture(autouse=True)
def _precision():
    with high_precision(), np.errstate(all="ignore"):
        yield


@cache
def fitted(name, k=2):
    """The claim, the parameters, the rows and the optimum."""
    X, y = blobs(25, 2, k, spread=1.6)
    X, weights = X + 1, np.resize([1, 0.5, 2, 0, 3], 25)
    model = MODELS[name]()
    if name == "priors":
        model.set_params(priors=np.arange(1, k + 1) / (k * (k + 1) / 2))
    proof = model.fit(X, y, weights).certificate_
    whole = with_dual_point(model, X, y, weights)
    return whole.claim, parameters_of(whole), chunks_of(X, y, weights), proof.primal


def bounds(ar, claim, parameters, chunks):
    module = import_module(f"separatrix.check.{CHECKERS[type(claim)]}")
    return module.bounds(ar, chunks, claim, parameters, 1e-6)


def encloses(ar, balls, exact):
    return all(
        Fraction(low) <= value <= Fraction(high)
        for low, value, high in zip(
            ar.lower(balls).flat, exact.flat, ar.upper(balls).flat, strict=True
        )
    )


@both_balls
@pytest.mark.parametrize("store", [np.asarray, csr_array])
@pytest.mark.parametrize("blur", [0, 2.0**-30])
def test_products_enclose_the_true_value(tight, store, blur, rng):
    ar, X, V = Balls(tight, blur), rng.normal(size=(6, 40)), rng.normal(size=(40, 2))
    V[-1] -= X[0] @ V / X[0, -1]  # The first row cancels.
    for radius in (0, 2.0**-20):
        found = ar.product(store(X), ar.lift(V, radius))
        worst = rational(X) * (1 + Fraction(blur) * np.sign(X[1] * V[:, 0]).astype(int))
        moved = rational(V) + Fraction(radius) * np.sign(X[1, :, None]).astype(int)
        assert encloses(ar, found, worst @ moved)
        assert (ar.upper(found) - ar.lower(found)).max() < 100 * (radius + blur) + 1e-12


def test_bounds_round_outwards():
    ar = Balls(True)
    for third in (ar.lift([1.0]) / 3, ar.lift([1.0]) / 10):
        assert ar.lower(third) < ar.upper(third) == np.nextafter(ar.lower(third), 1)


@every_system
@pytest.mark.parametrize("k", [2, 3])
@pytest.mark.parametrize("name", MODELS)
def test_an_optimum_has_no_gap(ar, k, name):
    claim, parameters, chunks, optimum = fitted(name, k)
    primal, dual = bounds(ar, claim, parameters, chunks)
    assert abs(1 - dual / primal) < (1e-6 if name in ("group", "root") else 1e-9)
    if claim.has_objective and (k == 2 or name in SOFTMAX):
        assert primal == pytest.approx(optimum, rel=1e-9)


@pytest.mark.parametrize("size", [1e-3, 0.03, 0.3, 3])
@pytest.mark.parametrize("k", [2, 3])
@pytest.mark.parametrize("name", SOFTMAX)
def test_no_softmax_dual_point_passes_the_optimum(name, k, size, rng):
    claim, parameters, chunks, optimum = fitted(name, k)
    field = "dual_point" if hasattr(claim, "dual_point") else "dual_points"
    for columns in [slice(-1), slice(-1, None), slice(None)] * 3:
        point = getattr(claim, field).copy()
        point[..., columns] += size * rng.normal(size=point[..., columns].shape)
        point[..., -1] *= claim.intercept != "none"
        rough = replace(claim, **{field: point})
        if field == "dual_point":
            parameters = replace(parameters, coef=point[:, :-1], intercept=point[:, -1])
        primal, dual = bounds(Floats(), rough, parameters, chunks)
        assert 0 <= dual <= optimum * (1 + 1e-12) <= primal * (1 + 1e-6)
        assert size > 1e-3 or name == "root" or dual > 0.9 * optimum  # A slow R needs exact slopes.


@pytest.mark.parametrize("k", [2, 3])
def test_balancing_leaves_probabilities_that_match_the_classes(k, rng):
    (X, y), theta = blobs(25, 2, k), rng.normal(size=(k if k > 2 else 1, 3))
    chunks, A, Y = chunks_of(X, y), np.c_[X, np.ones(25)], np.eye(k)[y]
    point = softmax.sums(Floats(), chunks, theta)
    found = softmax.balanced(Floats(), chunks, point)
    share = 1 - found.entropy / point.entropy
    Q = (1 - share) * np.exp(
        log_softmax(np.c_[np.zeros((25, k - len(theta))), A @ theta.T], axis=1)
    )
    filler = (Y - Q).mean(axis=0)
    assert 0 <= filler.min() <= share**2  # Little more is mixed in than must be.
    np.testing.assert_allclose(found.gradient, ((Q + filler - Y).T @ A)[-len(theta) :], atol=1e-12)


@pytest.mark.parametrize("k", [2, 3])
@pytest.mark.parametrize("name", ["ridge", "whole", "plain", "no intercept"])
def test_the_newton_repair_is_of_second_order(name, k, rng):
    """Its gap is the decrement, which is twice the distance to the optimum."""
    claim, _, chunks, optimum = fitted(name, k)
    point = claim.dual_point + 1e-3 * rng.normal(size=claim.dual_point.shape)
    point[:, -1] *= claim.intercept != "none"
    point -= point.mean(axis=0) * (len(point) > 1)
    rough, sums = replace(claim, dual_point=point), softmax.sums(Floats(), chunks, point)
    own = Parameters(k, point.shape[1] - 1, point[:, :-1], point[:, -1])
    problem = logistic.Problem(Floats(), chunks, rough, own)
    excess = sums.loss + problem.terms.value(Floats(), point) - optimum
    dual = problem.newton_bound(point, sums)
    assert optimum - dual == pytest.approx(excess, rel=0.02)


def test_a_dual_point_far_along_a_separator_bounds_nothing():
    X, y = np.array([[-1.0], [-2], [1], [2]]), np.array([0, 0, 1, 1])
    theta = np.array([[20.0, 0]])
    claim = replace(fitted("plain")[0], dual_point=theta)
    parameters = Parameters(2, 1, theta[:, :1], theta[:, 1])
    assert bounds(Floats(), claim, parameters, chunks_of(X, y))[1] == 0


@pytest.mark.parametrize(
    ("slope", "shift", "is_optimal"),
    [(30, 0, True), (30, 0.1, False), (30, -25, False), (5, 0, False), (-30, 0, False)],
)
def test_a_faint_lasso_is_judged_by_the_rows_that_overlap(slope, shift, is_optimal):
    """Three rows share a point, and the rest are separated. The second column is left at zero."""
    X = np.array([[0.0, 0], [0, 0], [0, 0], [-1, 1e6], [1, 3e6], [2, -1e6]])
    y, theta = np.array([0, 1, 1, 0, 1, 1]), np.array([[slope, 0, np.log(2) + shift]])
    claim = replace(fitted("lasso")[0], lasso=1e-12, dual_point=theta)
    parameters = Parameters(2, 2, theta[:, :2], theta[:, 2])
    primal, dual = bounds(Balls(True), claim, parameters, chunks_of(X, y))
    assert dual <= np.log(27 / 4) + 1e-10  # The three rows' least loss, and the penalty.
    assert (relative_gap(primal, dual) <= 1e-6) == is_optimal


def with_plane(parameters, **changes):
    plane = replace(next(iter(parameters.planes())), **changes)
    return replace(parameters, planes=lambda: [plane])


@every_system
@pytest.mark.parametrize("factors", [(1.5, 1.5), (1, 0.6), (0.6, 1), (3, 1)])
@pytest.mark.parametrize("name", MARGINS)
def test_no_multipliers_pass_the_optimum(ar, name, factors):
    claim, parameters, chunks, optimum = fitted(name)
    plane = next(iter(parameters.planes()))
    rough = plane.dual_coef * np.where(plane.dual_coef > 0, *factors)
    primal, dual = bounds(ar, claim, with_plane(parameters, dual_coef=rough), chunks)
    assert 0 <= dual <= optimum * (1 + 1e-12) <= primal * (1 + 1e-9)


@pytest.mark.parametrize(("alpha", "repaired"), [((9, 9), 1), ((1, 0.25), 0.25), ((0.25, 1), 0.25)])
def test_multipliers_are_clipped_and_balanced(alpha, repaired):
    """Two rows at ±0.1, where more of either multiplier would raise the dual."""
    plane = Plane(1, 0, np.array([0, 1]), np.array(alpha) * [-1.0, 1.0])
    parameters = Parameters(2, 1, np.array([[0.2]]), np.zeros(1), planes=lambda: [plane])
    chunks = chunks_of(np.array([[-0.1], [0.1]]), np.array([0, 1]))
    found = bounds(Floats(), MarginClaim(1.0, False, "free"), parameters, chunks)
    assert found == pytest.approx((1.98, 2 * repaired - (0.2 * repaired) ** 2 / 2))


@pytest.mark.parametrize(("w", "gap"), [(1, 0), (0.99, 0.01), (1.25, 0.36), (0.4, None)])
def test_a_hard_margin_counts_its_violation(w, gap):
    plane = Plane(1, 0, np.array([0, 1]), np.array([-0.5, 0.5]))
    parameters = Parameters(2, 1, np.array([[w]]), np.zeros(1), planes=lambda: [plane])
    task = MarginClaim(np.inf, False, "free"), parameters, chunks_of(np.c_[[-1.0, 1]], np.arange(2))
    if gap is None:
        with pytest.raises(Refuted, match="inside the hard margin"):
            bounds(Floats(), *task)
    else:
        assert relative_gap(*bounds(Floats(), *task)) == pytest.approx(gap, abs=1e-12)


@pytest.mark.parametrize("store", [np.asarray, csr_array])
@pytest.mark.parametrize("offset", [0, 20, 1e8])
@pytest.mark.parametrize(
    "kernel", [Kernel("rbf", 0.3), Kernel("poly", 0.3, 3, 0.5)], ids=["rbf", "poly"]
)
def test_kernel_values_are_within_their_error(kernel, offset, store, rng):
    X = rng.normal(size=(9, 80)) * (rng.random((9, 80)) < 0.2)
    X[:, 5] += offset
    plane, V = Plane(1, 0, np.arange(4), np.ones(4), store(X[:4])), Balls(True).lift(np.eye(4))
    exact = margin.kernel_product(Balls(True), kernel, store(X), plane, V)
    found = margin.kernel_product(Balls(False), kernel, store(X), plane, V)
    assert all(ball.contains(value) for ball, value in zip(found.flat, exact.flat, strict=True))
    assert all(ball.rad() < 1e-9 * abs(exact).max() for ball in found.flat)


@every_system
@pytest.mark.parametrize("shape", [(3, 5), (5, 2)])
def test_norms_are_bounded_closely_from_above(ar, shape, rng):
    A = rng.normal(size=shape)
    values, lengths = np.linalg.svd(A)[1], np.linalg.norm(A, axis=0)
    for name, value in {
        "frobenius": np.linalg.norm(A), "l1": abs(A).sum(), "max": abs(A).max(),
        "group": lengths.sum(), "longest column": lengths.max(),
        "nuclear": values.sum(), "spectral": values.max(),
    }.items():  # fmt: skip
        assert value * (1 - 1e-15) <= norms.norm_above(ar, name, ar.lift(A)) <= value * (1 + 1e-12)


@pytest.mark.parametrize("growth", [0.5, 1, 2, lambda t: t**2])
def test_coarse_knots_only_weaken_the_bound(growth):
    X, y = blobs(25, 2, 2, spread=1.6)
    model = sx.SoftmaxRegression(0.6, "max", growth).fit(X, y)
    claim, parameters = model.certificate_.claim, parameters_of(model._model())
    for end in (0.1, 1.0, 30.0):
        for line in range(-1, len(claim.dual_points)):
            coarse = replace(claim, knots=np.array([0, end]), lines=np.array([line]))
            assert (
                bounds(Floats(), coarse, parameters, chunks_of(X, y))[1]
                <= model.certificate_.primal
            )


def test_a_floor_is_the_least_loss_on_its_own_rows():
    X, y = blobs(40, 2, 3, spread=2)
    rows = np.flatnonzero(y > 0)[3:]
    proof = sx.LogisticRegression(np.inf).fit(X[rows], y[rows]).certificate_
    floor = Floor(proof.claim, np.array([1, 2]), np.arange(5, 40))
    assert norms._least_loss(Floats(), chunks_of(X, y), floor, 2) == pytest.approx(proof.primal)


ALIAS = np.array([[1.0], [-1], [0]])


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("ridge", {"ridge": -1.0}, "not a penalty"),
        ("ridge", {"ridge": np.inf}, "not a penalty"),
        ("ridge", {"lasso": -1.0}, "not a penalty"),
        ("ridge", {"lasso": np.nan}, "not a penalty"),
        ("ridge", {"intercept": "other"}, "not a penalty"),
        ("ridge", {"intercept": "none"}, "intercept appears"),
        ("ridge", {"aliases": ALIAS}, "leaves out no column"),
        ("ridge", {"dual_point": np.zeros((2, 3))}, "another shape"),
        ("no intercept", {"dual_point": np.ones((1, 3))}, "intercept appears"),
        ("plain", {"aliases": ALIAS}, "no combination"),
        ("plain", {"aliases": 0 * ALIAS}, "no combination"),
        ("group", {"lam": -1.0}, "no penalty"),
        ("group", {"growth": -1.0}, "no penalty"),
        ("group", {"intercept": "none"}, "no penalty"),
        ("group", {"knots": np.array([1.0, 2]), "lines": np.array([0])}, "radii"),
        ("group", {"knots": np.array([0.0, 2, 1]), "lines": np.array([0, 0])}, "radii"),
        ("group", {"lines": np.array([0])}, "radii"),
        ("group", {"dual_points": np.zeros((1, 1, 3))}, "wrong shape"),
        ("group", {"floor": lambda: Floor(fitted("ridge")[0], np.arange(2), None)}, "unpenalised"),
        ("group", {"floor": lambda: Floor(fitted("lasso")[0], np.arange(2), None)}, "unpenalised"),
        ("group", {"floor": lambda: Floor(fitted("plain")[0], np.array([1, 0]), None)}, "order"),
        ("svm", {"C": -1.0}, "no SVM"),
        ("svm", {"intercept": "penalized"}, "no SVM"),
        ("svm", {"intercept": "none"}, "intercept appears"),
        ("lda", {"kept": np.array([1, -0.1])}, "shrinkage"),
        ("lda", {"target": np.array([0, -1.0])}, "shrinkage"),
        ("lda", {"scale": np.array([1e9, 1.6])}, "units"),
        ("lda", {"scale": np.array([1e-9, 1.6])}, "units"),
        ("lda", {"scale": np.array([0, 1.6])}, "constant varies"),
        ("lda", {"span": np.eye(2, 1)}, "redundant varies"),
        (
            "lda",
            {"span": np.ones((2, 3)) / 6**0.5 * [[1, 1, 1], [1, -1, 0]], "rank_tol": 9},
            "orthonormal",
        ),
    ],
)
def test_a_malformed_claim_is_refuted(name, change, message):
    claim, parameters, chunks, _ = fitted(name)
    change = {key: value() if callable(value) else value for key, value in change.items()}
    with pytest.raises(Refuted, match=message):
        check(replace(claim, **change), parameters, chunks, 1e-6, False)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("ridge", {"intercept": np.array([np.nan])}, "not finite"),
        ("ridge", {"coef": np.array([[np.inf, 0]])}, "not finite"),
        ("ridge", {"n_features": 3}, "features"),
        ("ridge", {"n_classes": 3}, "no rows"),
        ("ridge", {"coef": np.ones((3, 2)), "intercept": np.ones(3)}, "one row a class"),
        ("lda", {"coef": np.ones((2, 2)), "intercept": np.ones(2)}, "one row a class"),
        ("svm", {"planes": tuple}, "one row a plane"),
        ("rbf", {"kernel": Kernel("rbf", -1.0)}, "semidefinite"),
        ("rbf", {"kernel": Kernel("other")}, "no such kernel"),
    ],
)
def test_malformed_parameters_are_refuted(name, change, message):
    claim, parameters, chunks, _ = fitted(name)
    with pytest.raises(Refuted, match=message):
        check(claim, replace(parameters, **change), chunks, 1e-6, False)


@pytest.mark.parametrize("store", [np.asarray, csr_array])
def test_support_vectors_are_the_rows_that_they_name(store):
    claim, parameters, chunks, _ = fitted("rbf")
    plane = next(iter(parameters.planes()))

    def rows():
        return [(store(X), *rest) for X, *rest in chunks()]

    for change, message in (
        ({"vectors": store(plane.vectors + 1e-9)}, "differs"),
        ({"dual_coef": -plane.dual_coef}, "another class"),
        ({"rows": plane.rows + 100}, "missing"),
    ):
        with pytest.raises(Refuted, match=message):
            check(claim, with_plane(parameters, **change), rows, 1e-6, False)


def test_an_aliased_column_is_left_out_of_the_dual_point():
    X, y = blobs(25, 1, 2, spread=2)
    model = sx.LogisticRegression(np.inf).fit(np.c_[X, 2 * X + 1], y)
    claim, rest = (
        model.certificate_.claim,
        (parameters_of(model._model()), chunks_of(np.c_[X, 2 * X + 1], y)),
    )
    assert relative_gap(*check(claim, *rest, 1e-6, True)) < 1e-12
    with pytest.raises(Refuted, match="uses a column"):
        check(replace(claim, dual_point=claim.dual_point + claim.aliases.T), *rest, 1e-6, False)


@pytest.mark.parametrize("k", [2, 3])
@pytest.mark.parametrize("field", ["coef", "intercept"])
def test_the_lda_residual_grows_with_the_error(k, field):
    claim, parameters, chunks, _ = fitted("priors", k)
    off = replace(parameters, **{field: getattr(parameters, field) * (1 + 1e-4)})
    assert 1e-6 < relative_gap(*bounds(Floats(), claim, off, chunks)) < 1e-3


@pytest.mark.parametrize("copies", [1, 60_000], ids=["small", "large"])
def test_exact_counts_the_rounding_that_floats_miss(copies):
    """w·x rounds up to 1 in float64. Its true shortfall costs C·2⁻⁵⁴ a row."""
    X, y = np.c_[np.tile([-3.0, 3.0], copies)], np.tile([0, 1], copies)
    plane = Plane(1, 0, np.arange(2), np.array([-1, 1]) / 18)
    parameters = Parameters(2, 1, np.array([[1 / 3]]), np.zeros(1), planes=lambda: [plane])
    task = MarginClaim(1e14, False, "free"), parameters, chunks_of(X, y), 1e-6
    assert relative_gap(*check(*task, exact=False)) < 1e-12
    assert relative_gap(*check(*task, exact=True)) > 0.1
    assert (relative_gap(*check(*task, exact=None)) > 0.1) == (copies == 1)


def test_scaled_parameters_are_summed_exactly():
    parameters = Parameters(
        2, 1, np.c_[[0.1]], np.array([-1e14]), centre=np.r_[1e15], scale=np.r_[3.0]
    )
    exact = np.array([[Fraction(0.1) * 3, Fraction(0.1) * 10**15 - 10**14]])
    assert encloses(Balls(True), parameters.theta(Balls(True)), exact)
    assert parameters.theta(Floats())[0] == pytest.approx(exact[0].astype(float), rel=1e-15)


def test_lda_leaves_out_only_what_is_flat_in_every_chunk():
    X, y = blobs(40, 2, 2)
    X = np.c_[X, X[:, 0], np.full(40, 7.0)] * 1e-6
    model = sx.LinearDiscriminantAnalysis().fit(X, y)
    claim, parameters = model.certificate_.claim, parameters_of(model._model())
    assert relative_gap(*bounds(Floats(), claim, parameters, chunks_of(X, y))) < 1e-9
    for column, change, message in ((2, 3e-9, "redundant varies"), (3, 1e-13, "constant varies")):
        moved = X.copy()
        moved[0, column] += change
        with pytest.raises(Refuted, match=message):
            bounds(Floats(), claim, parameters, chunks_of(moved, y))
    with pytest.raises(Refuted, match="constant has a coefficient"):
        bounds(Floats(), claim, replace(parameters, coef=parameters.coef + 1), chunks_of(X, y))
    outside = replace(parameters, coef=parameters.coef + np.array([1e3, 0, -1e3, 0]))
    assert 1e-5 < relative_gap(*bounds(Floats(), claim, outside, chunks_of(X, y))) < 1e-2


@pytest.mark.parametrize("unit", [1e-8, 1, 1e8])
def test_the_lda_residual_has_no_units(unit):
    X, y = blobs(40, 2, 3)
    model = sx.LinearDiscriminantAnalysis().fit(X := X * [unit, 3 * unit], y)
    model.coef_ = model.coef_ * [1, 1 + 1e-4]
    task = model.certificate_.claim, parameters_of(model._model()), chunks_of(X, y)
    assert 1e-6 < relative_gap(*bounds(Floats(), *task)) < 1e-3


@pytest.mark.parametrize("K", [np.diag([1e3, 1e3, -1]), np.eye(3) + 2 * np.eye(3, k=2)])
def test_one_negative_direction_or_a_large_asymmetry_refutes_a_kernel(K):
    plane = Plane(1, 0, np.arange(3), np.ones(3), np.eye(3))
    with pytest.raises(Refuted, match="semidefinite"):
        margin._test_users_kernel(None, Kernel("callable", function=lambda A, B: K), plane)


def test_every_row_with_weight_must_obey_an_alias():
    X, weights = np.c_[np.arange(6.0), np.arange(6.0)], np.array([0, 0.5, 1, 1, 1, 1])
    X[0, 1] = 9
    claim = LogisticClaim(0, 0, "free", np.zeros((1, 3)), ALIAS)
    given = (
        Floats(),
        chunks_of(X, np.arange(6) % 2, weights),
        claim,
        Parameters(2, 2, np.zeros((1, 2)), np.zeros(1)),
    )
    assert logistic.Problem(*given).kept.tolist() == [True, False, True]
    X[1, 1] += 1e-6
    with pytest.raises(Refuted, match="no combination"):
        logistic.Problem(*given)


def test_a_users_norm_is_asked_for_its_value_and_its_dual():
    norm = SimpleNamespace(value=lambda A: abs(A).sum(), dual=lambda A: abs(A).max())
    A = np.array([[1.0, -2]])
    assert [norms._size(Floats(), norm, A, dual) for dual in (False, True)] == [3, 2]


def test_a_line_under_a_free_intercept_is_balanced_first():
    X, y = blobs(25, 2, 2, spread=1.6)
    y[:18] = 0
    model = sx.SoftmaxRegression(1e3, "max", 1, False).fit(X, y)
    claim = model.certificate_.claim
    rough = replace(claim, dual_points=0 * claim.dual_points)
    dual = bounds(Floats(), rough, parameters_of(model._model()), chunks_of(X, y))[1]
    assert dual <= model.certificate_.primal < 25 * np.log(2)  # The unbalanced entropy.
