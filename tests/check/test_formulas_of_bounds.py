"""Each step of the checker, against its definition or a case that can be worked by hand."""

from dataclasses import replace

import numpy as np
import pytest
from catalogue import Case, N, case
from flint import ctx
from scipy.sparse import csr_array
from scipy.special import expit, xlogy
from scipy.special import softmax as normalised

import separatrix as sx
from separatrix.certificate import (
    ColumnTerms,
    Floor,
    JointMarginClaim,
    Kernel,
    LogisticClaim,
    MarginClaim,
    NuClaim,
    TargetsClaim,
    relative_gap,
)
from separatrix.check import (
    arithmetic,
    likelihood,
    logistic,
    margin,
    matched,
    norms,
    nu,
    penalty,
    softmax,
    targets,
)
from separatrix.check.arithmetic import Balls, Floats, Refuted
from separatrix.check.parameters import Parameters, Plane
from separatrix.precision import high_precision

each_count = pytest.mark.parametrize("k", [2, 3])
every_system = pytest.mark.parametrize(
    "ar", [Floats(), Balls(False), Balls(True)], ids=["floats", "loose", "tight"]
)


@pytest.fixture(autouse=True)
def _precision():
    with high_precision(), np.errstate(all="ignore"):
        yield


def with_ones(X):
    return np.c_[X, np.ones(len(X))]


def all_scores(X, theta):
    scores = with_ones(X) @ theta.T
    return scores if len(theta) > 1 else np.c_[0 * scores, scores]


def information(given, theta):
    """Against class 0."""
    P = normalised(all_scores(given.X, theta), axis=1)[:, 1:]
    rows = zip(given.weights, P, with_ones(given.X), strict=True)
    return sum(w * np.kron(np.diag(p) - np.outer(p, p), np.outer(x, x)) for w, p, x in rows)


def assert_describes(found, given, Q):
    """The sums may understate the entropy and overstate the χ², by a little."""
    Y, w = given.y if given.y.ndim == 2 else np.eye(Q.shape[1])[given.y], given.weights
    entropy, chi_square = -w @ xlogy(Q, Q).sum(axis=1), w @ ((Q - Y) ** 2 / Q).sum(axis=1)
    gradient = ((Q - Y).T * w @ with_ones(given.X))[-len(found.gradient) :]
    np.testing.assert_allclose(found.gradient, gradient, atol=1e-11)
    assert 0.5 * entropy < found.entropy <= entropy + 1e-11
    assert chi_square - 1e-11 <= found.odds


@each_count
@pytest.mark.parametrize("name", ["ridge", "soft"])
def test_the_sums_are_those_of_the_probabilities(name, k, rng):
    given = case(name, k)
    theta = given.theta + 0.2 * rng.normal(size=given.theta.shape)
    Q, point = (
        normalised(all_scores(given.X, theta), axis=1),
        softmax.sums(Floats(), given.chunks(), theta),
    )
    Y = given.y if name == "soft" else np.eye(k)[given.y]
    assert_describes(point, given, Q)
    assert point.odds == pytest.approx(given.weights @ ((Q - Y) ** 2 / Q).sum(axis=1))
    assert softmax.label_entropy(Floats(), given.chunks()) == pytest.approx(
        -given.weights @ xlogy(Y, Y).sum(axis=1)
    )


@each_count
@pytest.mark.parametrize("shift", [-0.5, 0.5])
@pytest.mark.parametrize("name", ["ridge", "soft"])
def test_balancing_mixes_in_the_least_of_a_constant_row(name, shift, k):
    given = case(name, k)
    theta = given.theta
    theta[-1, -1] += shift
    Q, point = (
        normalised(all_scores(given.X, theta), axis=1),
        softmax.sums(Floats(), given.chunks(), theta),
    )
    Y = given.y if name == "soft" else np.eye(k)[given.y]
    totals, excess = given.weights @ Y, given.weights @ (Q - Y)
    share = (excess / totals).max()
    mixed = (1 - share) * Q + (totals - (1 - share) * (totals + excess)) / totals.sum()
    found = softmax.balanced(Floats(), given.chunks(), point)
    assert_describes(found, given, mixed)
    assert found.odds == pytest.approx(point.odds / (1 - share))


@each_count
@pytest.mark.parametrize("size", [0.02, 0.5])
def test_a_linearised_step_keeps_probabilities_or_gives_up(size, k):
    given = case("ridge", k)
    theta, step = given.theta, np.zeros(given.theta.shape)
    step[-1, :2] = size, -size
    Q, moves = normalised(all_scores(given.X, theta), axis=1), all_scores(given.X, step)
    moves -= (Q * moves).sum(axis=1, keepdims=True)
    point = softmax.sums(Floats(), given.chunks(), theta)
    task = Floats(), given.chunks(), theta, point
    least = moves[given.weights > 0].min()
    assert softmax.linearised(*task, step * -0.99 / least) is not None
    assert softmax.linearised(*task, step * -1.01 / least) is None
    moves *= abs(moves) < 0.9
    moves -= (Q * moves).sum(axis=1, keepdims=True)
    assert_describes(softmax.linearised(*task, step, may_skip=True), given, Q * (1 + moves))


@pytest.mark.parametrize("k", [2, 3])
@pytest.mark.parametrize("spread", [0.98, 1.02])
def test_a_newton_step_that_parts_two_scores_by_one_proves_nothing(spread, k, monkeypatch):
    given, step = case("plain", k), np.zeros((k - 1, 4))
    step[:, -1] = [spread] if k == 2 else [spread / 2, -spread / 2]
    found = step.ravel(), 0 * step.ravel(), given.theta
    monkeypatch.setattr(logistic.Problem, "newton_step", lambda *_: found)
    assert (given.bounds(Floats())[1] > 0) == (spread < 1)


@each_count
def test_a_ridges_newton_bound_is_in_the_columns_units_and_sheds_a_common_shift(k, rng):
    given = case("standardised ridge", k)
    optimum, theta = given.bounds(Floats())[0], given.theta + 1e-3 * rng.normal(size=4)
    theta[-1] += 1e-3
    centred = theta - theta.mean(axis=0) * (k > 2)
    excess = given.at(centred).bounds(Floats())[0] - optimum
    problem = logistic.Problem(Floats(), given.chunks(), given.claim, given.parameters)
    assert optimum - problem.newton_bound(theta, problem.sums(theta)) == pytest.approx(excess, 0.02)


def test_a_repair_that_fails_or_costs_too_much_proves_nothing(monkeypatch):
    given = case("free column")
    problem = logistic.Problem(Floats(), given.chunks(), given.claim, given.parameters)
    point = problem.sums(given.theta)
    assert problem.conjugate_bound(given.theta, None) == 0 < problem.face_bound(given.theta, point)
    monkeypatch.setattr(logistic, "MAX_FACE", 1)
    assert problem.face_bound(given.theta, point) == 0


@pytest.mark.parametrize("name", ["plain", "firth", "ordered"])
def test_each_of_several_aliases_must_hold(name):
    given = case(name, 3)
    X = np.c_[given.X, 1e6 * given.X[:, 1], 1e-6 * (given.X[:, 0] + 5)]
    aliases = np.array([[0, 1e6, 0, -1, 0, 0], [1e-6, 0, 0, 0, -1, 5e-6]]).T
    theta = np.insert(given.theta, [3, 3], 0, axis=1)
    wide = replace(given, X=X).has(n_features=5).at(theta).claims(aliases=aliases)
    assert relative_gap(*wide.bounds(Floats())) < 1e-6
    for column in (3, 4):
        moved, used = X.copy(), theta.copy()
        moved[0, column] *= 1 + 1e-6
        with pytest.raises(Refuted, match="no combination"):
            replace(wide, X=moved).bounds(Floats())
        used[:, column] = 1
        with pytest.raises(Refuted, match="uses a column left out"):
            wide.at(used).claims(dual_point=used if name == "plain" else theta).bounds(Floats())
    with pytest.raises(Refuted, match="no combination"):
        wide.claims(aliases=aliases * [1, 0]).bounds(Floats())


def test_an_alias_may_use_no_intercept_that_the_model_lacks():
    given = replace(case("plain"), X=np.c_[case("plain").X[:, :2], np.ones(N)])
    task = given.at(np.zeros((1, 4))).claims(intercept="none", aliases=np.c_[[0, 0, 1, -1.0]])
    with pytest.raises(Refuted, match="intercept appears"):
        task.bounds(Floats())


def test_shrinking_towards_the_labels_regains_all_but_the_chi_square():
    """At θ = 0 on two rows, G = −1 against a lasso of 0.8, so Q shrinks by a fifth."""
    claim, zero = LogisticClaim(0, 0.8, "none", np.zeros((1, 2))), np.zeros((1, 1))
    given = Case(claim, Parameters(2, 1, zero, zero[0]), np.c_[[-1.0, 1]], np.arange(2), np.ones(2))
    assert given.bounds(Floats(), 0.5, cuts=()) == pytest.approx((np.log(4), np.log(4) - 0.08))


@pytest.mark.parametrize(("gradient", "price"), [(-3.0, 6.0), (3.0, 1.5), (np.nan, None)])
def test_an_unpenalised_column_pays_for_its_gradient_at_the_bound(gradient, price):
    box = ColumnTerms(lower=np.array([-0.5]), upper=np.array([2.0]))
    theta, G = np.zeros((1, 2)), np.array([[gradient, 0]])
    terms = penalty.Terms(LogisticClaim(0, 0, "none", theta, terms=box), 1)
    assert terms.conjugate(Floats(), theta, G) == ((0, 0) if price is None else (1, price))
    terms = penalty.Terms(
        LogisticClaim(0, 0, "none", theta, terms=ColumnTerms(lower=np.zeros(1))), 1
    )
    assert terms.conjugate(Floats(), theta, G)[0] == (gradient > 0)


@pytest.mark.parametrize("store", [np.asarray, csr_array])
def test_a_scale_must_be_its_columns_own(store):
    given = case("ridge")
    X = np.c_[given.X * (given.X > 1) * 1e-6, 1e9 + given.X[:, 0], np.zeros(N)]
    scale = np.sqrt(np.cov(X[:, :-1].T, aweights=given.weights, bias=True).diagonal())
    chunks, scale = replace(given, X=store(X)).chunks((3, 4, 11)), np.append(scale, 1)
    penalty.require_variances(chunks, scale)
    for column in range(5):
        with pytest.raises(Refuted, match="other variances"):
            penalty.require_variances(chunks, scale * (1 + 3e-6 * np.eye(5)[column]))


@each_count
@every_system
def test_firths_residual_is_the_gradient_in_the_informations_metric(ar, k, rng):
    given = case("firth", k)
    theta = given.theta + 0.05 * rng.normal(size=given.theta.shape)
    free = max(len(theta) - 1, 1)

    def objective(change):
        moved = theta.copy()
        moved[-free:] += change.reshape(free, -1)
        P = normalised(all_scores(given.X, moved), axis=1)
        loss = -given.weights @ np.log(P[np.arange(N), given.y])
        return loss - np.linalg.slogdet(information(given, moved))[1] / 2

    U = np.array([objective(h) - objective(-h) for h in 1e-5 * np.eye(4 * free)]) / 2e-5
    residual = np.sqrt(U @ np.linalg.solve(information(given, theta), U))
    assert given.at(theta).bounds(ar) == pytest.approx((1, 1 - residual), abs=1e-7)


@each_count
@every_system
def test_a_limits_residual_is_the_projection_of_its_errors(ar, k, rng):
    given = case("limit", k)
    theta = given.theta + 0.05 * rng.normal(size=given.theta.shape)
    errors = (normalised(all_scores(given.X, theta), axis=1) - np.eye(k)[given.y])[:, -len(theta) :]
    roots = np.sqrt(given.weights)[:, None]
    length = np.linalg.norm(np.linalg.qr(roots * with_ones(given.X))[0].T @ (roots * errors))
    assert given.at(theta).bounds(ar) == pytest.approx((1, 1 - length), abs=1e-10)
    with pytest.raises(Refuted):
        replace(given, y=np.roll(given.y, 1)).bounds(ar)


@each_count
@pytest.mark.parametrize("name", ["lda", "lsqr", "covariance"])
def test_each_equation_of_lda_is_checked_on_its_own(name, k):
    given = case(name, k)
    means = np.array([np.average(given.X, 0, given.weights * (given.y == c)) for c in range(k)])
    for column in range(4):
        theta = given.theta
        theta[-1, column] += 1e-4
        if column < 3:  # The intercept's equation still holds.
            centre = np.average(given.X, 0, given.weights) * (name == "lda")
            theta[-1, -1] -= 1e-4 * (means[-1] + (centre if k > 2 else means[0]))[column] / 2
        assert 1e-5 < relative_gap(*given.at(theta).bounds(Floats())) < 1e-3


@pytest.mark.parametrize(("shift", "is_proved"), [(0.3, True), (2.5, False), (-2.5, False)])
def test_a_batch_of_targets_balances_by_a_short_step_only(shift, is_proved):
    given = case("targets")
    task = Floats(), given.chunks(), np.arange(3)
    optima = targets._batch_bounds(*task, given.theta, given.claim.ridges, True)[0]
    theta = given.theta + shift * np.eye(4)[-1]
    primal, dual = targets._batch_bounds(*task, theta, given.claim.ridges, True)
    assert (primal > optima).all() and (dual <= optima).all()
    assert (dual > 0.9 * optima).all() if is_proved else not dual.any()


@every_system
@pytest.mark.parametrize("target", range(3))
def test_a_target_that_its_batch_leaves_short_is_checked_alone(ar, target, monkeypatch):
    given = case("targets")
    expected = targets._batch_bounds(
        Floats(), given.chunks(), np.arange(3), given.theta, given.claim.ridges, True
    )[0][target]
    monkeypatch.setattr(targets, "BATCH", 2)
    monkeypatch.setattr(targets, "BATCH_IN_BALLS", 2)
    theta = given.theta
    theta[target, 0] += 0.1
    primal, dual = given.at(theta).bounds(ar)
    assert 0.9 * expected < dual <= expected < primal * (1 - 1e-5)
    monkeypatch.setattr(targets, "_batch_bounds", lambda *task: np.outer([1, 0], task[2] + 1.0))
    assert relative_gap(*given.bounds(ar)) < 1e-6


@pytest.mark.parametrize("column", range(3))
def test_a_constant_target_has_no_coefficient(column):
    claim, coef = TargetsClaim(np.ones(1), "free"), np.eye(3)[[column]]
    given = Case(
        claim, Parameters(1, 3, coef, np.array([1e30])), np.eye(3), np.ones((3, 1)), np.ones(3)
    )
    with pytest.raises(Refuted, match="has coefficients"):
        given.bounds(Floats(), cuts=())


@pytest.mark.parametrize("tile", [7, 1 << 20])
@pytest.mark.parametrize(
    "kernel", [Kernel("rbf", 3.0), Kernel("poly", 3.0, 7, 0.5)], ids=["rbf", "poly"]
)
def test_kernel_products_count_the_error_of_the_multipliers(kernel, tile, rng, monkeypatch):
    monkeypatch.setattr(margin, "KERNEL_TILE", tile)
    X, V, ar = 5 + rng.normal(size=(9, 2)) / 3, rng.normal(size=(4, 1)), Balls(True)
    plane = Plane(1, 0, np.arange(4), np.ones(4), X[:4])
    for radius in (0, 1e-9):
        found = margin.kernel_product(Balls(False), kernel, X, plane, ar.lift(V, radius))
        for sign in (1, -1):
            exact = margin.kernel_product(ar, kernel, X, plane, ar.lift(V) + sign * radius)
            assert all(a.contains(b) for a, b in zip(found.flat, exact.flat, strict=True))


@each_count
@pytest.mark.parametrize("factor", [0.9, 1.1])
def test_the_l1_dual_is_repaired_on_the_face(factor, k):
    given = case("l1", k)
    plane, theta = next(iter(given.parameters.planes())), given.theta[0]
    task = Balls(True), given.chunks(), given.claim
    optimum = margin.plane_bounds(*task, Kernel(), plane, Balls(True).lift(theta))[0]
    noise = np.resize([1, factor**0.01, factor**-0.02], len(plane.rows))
    rough = replace(plane, dual_coef=plane.dual_coef * noise)
    dual = margin.plane_bounds(*task, Kernel(), rough, Balls(True).lift(theta))[1]
    assert optimum * (1 - 1e-5) < dual <= optimum
    for w in (-theta[:-1], np.ones(3), np.eye(3)[0]):
        assert 0 <= margin._face_dual(*task, rough, w) <= optimum


def on_a_line(claim, w, multipliers, X=(-1.0, 1, 3)):
    """The first row is the only one of its class, and the third is no support vector."""
    plane = Plane(1, 0, np.arange(2), np.array(multipliers))
    parameters = Parameters(2, 1, np.array([[w]]), np.zeros(1), planes=lambda: [plane])
    return Case(claim, parameters, np.c_[list(X)], np.array([0, 1, 1]), np.ones(3))


@pytest.mark.parametrize(
    ("claim", "scale"),
    [(MarginClaim(np.inf, False, "free"), 1), (JointMarginClaim(np.inf, "free"), 0.5)],
)
@pytest.mark.parametrize(
    ("w", "bounds"), [(1, (0.5, 0.5)), (0.8, (0.5, 0.4)), (2, (2, 0.5)), (0.45, None)]
)
def test_a_hard_margin_is_rescaled_by_its_worst_row_in_any_chunk(claim, scale, w, bounds):
    given = on_a_line(claim, w, [-0.5 * scale, 0.5 * scale])
    if bounds is None:
        with pytest.raises(Refuted, match="inside the hard margin"):
            given.bounds(Floats(), cuts=(1, 2))
    else:
        assert given.bounds(Floats(), cuts=(1, 2)) == pytest.approx(scale * np.array(bounds))


@pytest.mark.parametrize("rows", [[-1, 1], [0, 3], [1, 0], [2, 1]])
def test_the_joint_svms_support_vectors_are_rows_of_their_class(rows):
    given = on_a_line(JointMarginClaim(1.0, "free"), 1, [-0.25, 0.25])
    plane = replace(next(iter(given.parameters.planes())), rows=np.array(rows))
    with pytest.raises(Refuted, match="missing from this data"):
        given.has(planes=lambda: [plane]).bounds(Floats(), cuts=(1, 2))


@pytest.mark.parametrize(("w", "lower"), [(1, 2 / 9), (0.9, 7 / 15 / 0.9), (0.5, 0), (-1, 0)])
def test_a_nu_svm_pays_for_multipliers_that_miss_their_sums(w, lower):
    """Each class should carry 4/12. The 5/12 is scaled down, and the 3/12 may add 3/12 to ‖w‖."""
    found = on_a_line(NuClaim(2 / 9), w, [-3.0, 5.0]).bounds(Floats(), cuts=(1, 2))
    assert found[0] == pytest.approx((7 / 12 + 3 / 12) ** 2 / 2, rel=1e-3)
    assert found[1] == pytest.approx(lower**2 / 2 if w == 0.9 else lower)


@pytest.mark.parametrize(
    ("kernel", "expected"),
    [
        (Kernel("rbf", 2.0), 1),
        (Kernel("poly", 2.0, 3, 1.0), 27**3),
        (Kernel("linear", 2.0, 3, 1.0), 13),
        (Kernel("callable", function=lambda A, B: 2 * A @ B.T), 26),
        (Kernel("precomputed"), 3),
    ],
)
def test_the_longest_row_in_each_kernels_space(kernel, expected):
    X = np.array([[2.0, 3], [1, 0], [0, 1]])
    found = nu._largest_diagonal(kernel, X, np.array([1, 0, 0]))
    assert expected <= found <= expected * (1 + 1e-12)


@pytest.mark.parametrize(
    ("M", "reach", "expected"), [(4, 0.9, 9), (4, 1.0, 0), (0, 0.1, 0), (0.1, 0, 0)]
)
def test_a_likelihoods_bound_needs_a_short_step(M, reach, expected):
    found = likelihood.lower_bound(
        Floats(), 10.0, np.array([2.0]), np.array([[M]], float), lambda _: reach
    )
    assert found == expected


@pytest.mark.parametrize("name", ["ordered", "matched"])
def test_a_likelihoods_check_keeps_its_digits_far_from_zero(name):
    given = case(name, 3)
    near = np.round(given.X * 64) / 64
    near[:, 3:] = given.X[:, 3:]
    shift = np.append([2.0**22, -(2.0**22), 0], 0 * given.X[0, 3:])
    theta = given.theta
    theta[:, -1] -= np.average(near - given.X, 0, given.weights)[:3] @ theta[0, :-1]
    expected = replace(given, X=near).at(theta).bounds(Floats())
    theta[:, -1] -= theta[:, :-1] @ shift[:3]
    assert replace(given, X=near + shift).at(theta).bounds(Floats()) == pytest.approx(
        expected, 1e-8
    )


def test_a_matched_set_takes_its_offsets_and_huge_scores():
    given = case("matched")
    primal, dual = given.bounds(Floats())
    along = given.X[:, :3] @ [0.3, 0, 0]
    offset = along + 1e4 * given.X[:, 3]
    moved = replace(given, X=np.c_[given.X[:, :3], offset, given.X[:, 3]]).claims(has_offset=True)
    theta = given.theta - [0.3, 0, 0, -np.average(along, weights=given.weights)]
    assert moved.at(theta).bounds(Floats()) == pytest.approx((primal, dual), 1e-9)


@pytest.mark.parametrize("factor", [1.0, 0.0, -1.0, 30.0])
def test_steering_a_norms_dual_points_keeps_them_valid(factor):
    given = case("max")
    optimum, points = given.bounds(Floats())[0], given.claim.dual_points
    pulls = np.array([softmax.sums(Floats(), given.chunks(), point).gradient for point in points])
    rough = given.claims(dual_points=points * 1.002, pulls=factor * pulls)
    plain, steered = (rough.bounds(ar)[1] for ar in (Floats(), Balls(True)))
    assert max(plain, steered) <= optimum
    assert factor != 1 or optimum - steered < (optimum - plain) / 20


@pytest.mark.parametrize("growth", [0.5, 1, 1.5, 3])
@pytest.mark.parametrize("knots", [(0, 0.05), (0, 0.05, 9), (0, 9)], ids=str)
def test_one_line_bounds_a_norms_problem_on_any_pieces(knots, growth):
    given = case("max")
    model = sx.SoftmaxRegression(0.6, "max", growth).fit(given.X, given.y, given.weights)
    theta = np.column_stack([model.coef_, model.intercept_])
    lines = {"knots": np.array(knots, float), "lines": np.zeros(len(knots) - 1, int)}
    rough = given.at(theta).claims(growth=growth, dual_points=theta[None], floor=None, **lines)
    primal, dual = rough.bounds(Floats())
    assert dual <= primal * (1 + 1e-12)
    assert knots[-1] > 1 or dual == pytest.approx(0.6 * 0.05**growth)


def test_a_floor_finds_its_rows_in_every_chunk():
    given, rows = case("plain"), np.arange(2, N - 3)
    fit = sx.LogisticRegression(np.inf).fit(given.X[rows], given.y[rows], given.weights[rows])
    floor = Floor(fit.certificate_.claim, np.arange(2), rows)
    found = norms._least_loss(Floats(), given.chunks(), floor, 3)
    assert found == pytest.approx(fit.certificate_.primal)


def test_the_ordered_bound_is_a_newton_step_under_the_logistic_factors():
    given = case("ordered", 3)
    given = replace(given, weights=given.weights / (given.weights @ (given.y == 1)))
    theta = given.theta + 1e-3 * np.eye(4)[0]
    gamma = np.append(theta[0, :-1], -theta[:, -1])

    def below(gamma):
        return expit(np.array([-np.inf, *gamma[3:], np.inf]) - given.X @ gamma[:3, None])

    def loss(gamma):
        return -given.weights @ np.log(np.diff(below(gamma))[np.arange(N), given.y])

    gradient = np.array([loss(gamma + h) - loss(gamma - h) for h in 1e-5 * np.eye(5)]) / 2e-5
    M = 0
    for j, p in enumerate(below(gamma).T[1:-1]):
        Z = np.c_[-given.X, np.tile(np.eye(2)[j], (N, 1))]
        M += Z.T * (given.weights * p * (1 - p) * np.isin(given.y, [j, j + 1])) @ Z
    primal, dual = given.at(theta).bounds(Floats())
    assert primal == pytest.approx(loss(gamma))
    assert primal - dual == pytest.approx(gradient @ np.linalg.solve(M, gradient), 1e-4)


def test_matched_sets_of_one_shape_keep_their_sums_apart(rng):
    X, is_case = rng.normal(size=(12, 2)) + np.c_[np.repeat([0, 900], 6)], np.arange(12) % 3 == 0
    rows, beta = matched.Rows(X, np.zeros(12), is_case, np.arange(12) // 6), np.array([1, 0.5])
    together = matched._sums(Floats(), rows, beta, True)
    apart = [matched._sums(Floats(), rows.take(rows.sets == s), beta, True) for s in (0, 1)]
    assert together[0] == pytest.approx(apart[0][0] + apart[1][0])
    np.testing.assert_allclose(together[2], np.append(apart[0][2], apart[1][2]))


def test_a_batch_of_targets_rounds_outwards():
    given = case("targets")
    task = Balls(True), given.chunks(), np.arange(3), given.theta, given.claim.ridges, True
    primal, dual = targets._batch_bounds(*task)
    with ctx.workprec(32):
        rough_primal, rough_dual = targets._batch_bounds(*task)
    assert (rough_primal > primal).all() and (rough_dual < dual).all()


@pytest.mark.parametrize(
    "kernel", [Kernel("rbf", 30.0), Kernel("poly", 3.0, 7, 9.0)], ids=["rbf", "poly"]
)
def test_each_kernel_value_is_within_its_own_error(kernel, rng):
    X, ar = 2 + rng.normal(size=(9, 2)) / 9, Balls(True)
    plane = Plane(1, 0, np.arange(9), np.ones(9), X)
    exact = margin.kernel_product(ar, kernel, X, plane, ar.lift(np.eye(9)))
    values, errors = margin._kernel_values(kernel, X, X)
    assert (ar.upper(abs(exact - values)) <= errors).all() and (errors < 1e-10 * values).all()


@every_system
def test_a_plane_without_support_vectors_has_only_its_intercept(ar):
    empty = Plane(1, 0, np.zeros(0, int), np.zeros(0), np.zeros((0, 3)))
    given = case("rbf").has(planes=lambda: [empty], intercept=np.zeros(1))
    assert given.bounds(ar) == pytest.approx((0.7 * given.weights.sum(), 0))


@pytest.mark.parametrize("tight", [False, True])
def test_balls_carry_the_blur_of_scaled_rows(tight, rng, monkeypatch):
    monkeypatch.setattr(arithmetic, "STRIP_WORK", 1)
    monkeypatch.setattr(arithmetic, "LEAST_STRIP", 2)
    X, blur, exact = 1 + rng.random((5, 2)), 2.0**-20, Balls(True)
    ar, moved = Balls(tight, blur), exact.lift(X) * (1 + blur)
    factors, A = ar.lift(rng.random(5)), ar.lift(rng.random((2, 2)))
    for found, expected in (
        (ar.gram(X, ar.coarse(factors)), moved.T * factors @ moved),
        (ar.fine(ar.quadratic_forms(X, A)), (moved @ A * moved).sum(axis=1)),
    ):
        assert all(a.contains(b) for a, b in zip(found.flat, expected.flat, strict=True))


def test_a_scaled_intercept_encloses_what_its_rounding_lost():
    scaled = {"centre": np.array([3.0]), "scale": np.ones(1)}
    found = Parameters(2, 1, np.array([[0.1]]), np.array([1e3]), **scaled).theta(Balls(True))
    assert found[0, 1].contains(Balls(True).lift(0.1) * 3 + 1000)
