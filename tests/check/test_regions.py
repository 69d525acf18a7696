"""A region has the size that its theorem gives: no smaller, and no larger."""

from dataclasses import replace

import numpy as np
import pytest
from catalogue import Case, case
from scipy.sparse import csr_array
from scipy.special import softmax

from separatrix.certificate import Kernel, MarginClaim
from separatrix.check.parameters import Parameters, Plane
from separatrix.check.regions import Region, logistic, margin
from separatrix.check.regions.labels import has_region, is_certain, region_of

each_count = pytest.mark.parametrize("k", [2, 3])


def around(given, gap, monkeypatch):
    """The region that this gap would prove."""
    monkeypatch.setattr("separatrix.check.logistic.bounds", lambda *_: (gap, 0.0))
    monkeypatch.setattr(margin, "plane_bounds", lambda *_: (2.0, 2.0 - gap))
    return region_of(given.claim, given.parameters, given.chunks((given.y.size // 2,)))


def probabilities(given):
    scores = given.X @ given.theta[:, :-1].T + given.theta[:, -1]
    return softmax(scores if len(given.theta) > 1 else np.c_[0 * scores, scores], axis=1)


def hessian(given, X):
    scores = len(given.theta)
    rows = zip(given.weights, probabilities(given)[:, -scores:], X, strict=True)
    return sum(w * np.kron(np.diag(p) - np.outer(p, p), np.outer(x, x)) for w, p, x in rows)


@each_count
@pytest.mark.parametrize("name", ["plain", "ridge"])
def test_the_box_is_that_of_the_hessians_ellipsoid(name, k, monkeypatch):
    given, gap = case(name, k), 1e-6
    found, scores = around(given, gap, monkeypatch), len(given.theta)
    np.testing.assert_allclose(found.centre, np.average(given.X[:15], 0, given.weights[:15] > 0))
    H = hessian(given, np.c_[given.X - found.centre, np.ones(len(given.X))])
    H += np.diag(np.tile([*[given.claim.ridge] * 3, 0], scores))
    least = np.sqrt(2 * gap * np.exp(0.5) * np.linalg.pinv(H, 1e-12).diagonal()).reshape(scores, 4)
    box = np.c_[found.box, found.at_centre]
    assert (least <= box).all() and (box <= least * (1.001 if k == 2 else 1.5)).all()
    ball = np.sqrt(2 * gap / given.claim.ridge) if name == "ridge" else np.inf
    np.testing.assert_allclose(found.length, ball)
    np.testing.assert_allclose(found.radius[:, :-1], np.minimum(found.box, ball))
    intercepts = found.at_centre + found.radius[:, :-1] @ abs(found.centre)
    np.testing.assert_allclose(found.radius[:, -1], intercepts + (k > 2) * intercepts.mean())


def test_an_ellipsoid_that_moves_a_score_too_far_proves_nothing(monkeypatch):
    given = case("plain")
    small = around(given, 1e-6, monkeypatch)
    rows = abs(given.X - small.centre)[given.weights > 0]
    limit = 1e-6 * (0.25 / (rows @ small.box[0] + small.at_centre).max()) ** 2
    assert np.isfinite(around(given, 0.98 * limit, monkeypatch).radius).all()
    assert np.isinf(around(given, 1.02 * limit, monkeypatch).radius).all()


@each_count
def test_without_an_ellipsoid_the_ridge_bounds_the_intercepts(k, monkeypatch):
    monkeypatch.setattr(logistic, "MOST_IN_ELLIPSOID", 0)
    given, gap = case("ridge", k), 1e-6
    found, length = around(given, gap, monkeypatch), np.sqrt(2 * gap / given.claim.ridge)
    least = np.linalg.eigvalsh(hessian(given, np.ones((len(given.X), 1))))[int(k > 2)]
    squares = (given.X**2).sum(axis=1)
    coupling = given.weights * squares @ (1 - (probabilities(given) ** 2).sum(axis=1))
    radius = (np.sqrt(2 * gap * np.exp(0.5)) + np.sqrt(coupling) * length) / np.sqrt(least)
    np.testing.assert_allclose(found.box, length)
    np.testing.assert_allclose(found.at_centre, radius)
    assert not found.centre.any()
    limit = gap * (0.25 / (np.sqrt(squares[given.weights > 0].max()) * length + radius)) ** 2
    assert np.isfinite(around(given, 0.98 * limit, monkeypatch).at_centre).all()
    assert np.isinf(around(given, 1.02 * limit, monkeypatch).at_centre).all()


@pytest.mark.parametrize("name", ["lasso", "standardised"])
def test_a_zero_is_proved_while_the_gap_cannot_lift_its_gradient_to_the_lasso(name, monkeypatch):
    given = case(name, 3)
    scale = np.ones(3) if given.claim.terms.scale is None else given.claim.terms.scale
    G = (probabilities(given) - np.eye(3)[given.y]).T * given.weights @ given.X
    room = np.maximum(given.claim.lasso * scale - abs(G), 0)
    limits = 2 * room**2 / (given.weights @ given.X**2)
    assert limits.max() > 1e-4
    for gap in np.outer(limits[limits > 1e-9], [0.98, 1.02]).flat:
        np.testing.assert_array_equal(around(given, gap, monkeypatch).zero, limits > gap)


def test_what_the_objective_does_not_see_is_unbounded(monkeypatch):
    """With four classes a lasso may leave a column's common shift open, and an alias always is."""
    given = case("lasso", 4)
    found = around(given.at(given.theta + 1e-9), 1e-12, monkeypatch)
    assert np.isinf(found.radius[:, :-1]).all() and np.isfinite(found.at_centre).all()
    plain = case("plain")
    aliased = replace(plain, X=np.c_[plain.X, 2 * plain.X[:, 0]]).has(n_features=4)
    aliased = aliased.at(np.insert(plain.theta, 3, 0, axis=1)).claims(
        aliases=np.c_[[2.0, 0, 0, -1, 0]]
    )
    assert np.isinf(around(aliased, 1e-12, monkeypatch).radius[0]).tolist() == [0, 0, 0, 1, 0]


def on_a_line(C, squared, weights, intercept="free"):
    """w = 1 and b = −10 put rows 0 and 1 on the margin, and the others 1 beyond it."""
    plane = Plane(1, 0, np.arange(2), np.array([-0.5, 0.5]))
    b = np.array([-10.0 * (intercept == "free")])
    parameters = Parameters(2, 1, np.ones((1, 1)), b, planes=lambda: [plane])
    X = np.c_[[-1.0, 1, -2, 2]] - b
    return Case(
        MarginClaim(C, squared, intercept), parameters, X, np.arange(4) % 2, np.array(weights)
    )


@pytest.mark.parametrize(
    ("C", "squared", "weights"),
    [(np.inf, False, [1, 1, 1, 1.0]), (1, False, [1, 1, 1, 1.0]), (1, True, [0.5, 2, 1, 1])],
)
def test_an_svms_intercept_can_move_as_far_as_its_scores(C, squared, weights, monkeypatch):
    gap = 2e-4
    found = around(on_a_line(C, squared, weights), gap, monkeypatch)
    length = np.sqrt(2 * gap) + gap * (np.inf == C)
    np.testing.assert_allclose(
        [*found.length, *found.box.flat, *found.centre], [length, length, 10]
    )
    assert (0.6 if squared else 1) * length <= found.at_centre[0] <= 1.5 * length
    np.testing.assert_allclose(found.radius, [[length, found.at_centre[0] + 10 * length]])
    fixed = around(on_a_line(C, squared, weights, "none"), gap, monkeypatch)
    assert fixed.at_centre == fixed.centre == fixed.radius[0, 1] == 0


@pytest.mark.parametrize("side", [-1, 1])
def test_an_svms_intercept_is_bounded_on_each_side(side, monkeypatch):
    given = on_a_line(np.inf, False, [1, 1, 1, 1.0])
    found = around(given.has(intercept=np.array([-10 + 0.1 * side])), 2e-4, monkeypatch)
    assert found.at_centre == pytest.approx(0.1 + found.length)


def test_a_hessian_that_rounding_could_make_singular_bounds_nothing():
    for corner, is_finite in ((1 + 1e-9, True), (1 + 1e-13, False), (1, False)):
        widths = logistic._half_widths(np.array([[1, 1], [1, corner]]), 100)
        assert np.isfinite(widths).tolist() == [is_finite] * 2


def test_a_groups_common_shift_is_zero_at_the_optimum(monkeypatch):
    given = case("groups", 3)
    near, far = (around(given.at(given.theta + s), 1e-9, monkeypatch) for s in (1e-12, 0.25))
    assert (given.theta[:, 0] != 0).all()
    np.testing.assert_allclose(far.radius[:, 0], near.radius[:, 0] + 0.25, atol=1e-4)


@pytest.mark.parametrize(
    ("squared", "weights", "rise"),
    [
        (False, [1, 1, 1], 2),  # The slope is level from 1, until the positive row leaves at 2.
        (False, [2, 1, 1], 1),
        (False, [0.5, 0.25, 1], 1),
        (False, [1, 3, 1], 2),
        (False, [0.1, 0.3, 0.2], 2),
        (True, [1, 1, 1], 1.5),
        (True, [1, 3, 1], 1.75),
    ],
)
def test_the_most_that_an_intercept_can_rise(squared, weights, rise):
    scores, y = np.array([-2.0, -1, -6]), np.array([-1, 1, -1])
    found = margin._most_rise(MarginClaim(1, squared, "free"), scores, y, np.array(weights))
    assert rise <= found <= 1.5 * rise


@pytest.mark.parametrize("store", [np.asarray, csr_array])
def test_lengths_and_scores_in_each_kernels_space(store):
    X, centre = store(np.array([[3.0, 4]])), np.array([0.0, 4])
    kernels = {Kernel("rbf", 2.0): 1, Kernel("poly", 2.0, 4, 1.0): 51**2}
    for kernel, length in (kernels | {Kernel(): 3 if store is np.asarray else 9}).items():
        assert length <= margin.lengths(kernel, X, centre)[0] <= length * (1 + 1e-8)
    plane = Plane(1, 0, np.arange(1), np.array([0.5]), store(np.array([[1.0, 0]])))
    for theta, score in (([7.0], 0.5 * 7**4 + 7), ([2.0, -1, 7], 9)):
        low, high = margin.scores_between(Kernel("poly", 2.0, 4, 1.0), X, plane, np.array(theta))
        assert score * (1 - 1e-12) < low[0] < score < high[0] < score * (1 + 1e-12)


def region(scores, box, length=np.inf, at_centre=0.0, centre=0.0):
    parts = np.full((scores, 1), box), np.full(scores, length), np.full(scores, at_centre)
    return Region(None, None, *parts, np.array([centre]))


@pytest.mark.parametrize("store", [np.asarray, csr_array])
@pytest.mark.parametrize("sizes", [{"box": 0.5}, {"box": np.inf, "length": 0.5}])
def test_a_label_is_certain_once_its_score_clears_the_regions_reach(sizes, store):
    """The score is x, and the reach is 0.5·|x − 1| + 0.25; or for sparse rows, 0.5·|x| + 0.75."""
    parameters = Parameters(2, 1, np.ones((1, 1)), np.zeros(1))
    ends = (-1.5, 0.5) if store is np.asarray else (-1.5, 1.5)
    X = np.c_[np.add.outer(ends, [-0.01, 0.01]).ravel()]
    given = region(1, **sizes, at_centre=0.25, centre=1.0), parameters, store(X)
    assert is_certain(*given, np.array([0, 0, 1, 1]), None).tolist() == [1, 0, 0, 1]
    assert not is_certain(*given, np.array([1, 1, 0, 0]), None).any()


@pytest.mark.parametrize(
    ("scores", "votes", "certain"),
    [
        ([0, 1.1, 0], None, [1]),
        ([0, 1.1, 0.2], None, []),
        ([0.6, 0.6, 0], "first", [0]),  # The planes are 0 against 1, 0 against 2, and 1 against 2.
        ([-0.6, 0, 0.6], "scored", [1]),
        ([0, -0.6, -0.6], "first", [2]),
        ([0.6, 0.4, 0.6], "first", [0]),  # Class 0 wins, or all three tie.
        ([0.6, 0.4, 0.6], "scored", []),
        ([0.6, -0.6, 0.6], "first", [0]),
        ([-0.6, 0.6, -0.4], "first", []),
        ([0.6, -0.6, 0], "first", []),
    ],
)
def test_a_label_among_several_is_certain_if_no_rival_can_reach_it(scores, votes, certain):
    parameters = Parameters(3, 1, np.zeros((3, 1)), np.array(scores, float))
    found = is_certain(
        region(3, 0.0, at_centre=0.5), parameters, np.zeros((3, 1)), np.arange(3), votes
    )
    assert np.flatnonzero(found).tolist() == certain


def test_only_some_claims_have_regions():
    having = {
        n
        for n in ("ridge", "rbf", "svm", "l1", "firth", "nu")
        if has_region(case(n).claim, case(n).parameters)
    }
    assert having == {"ridge", "rbf", "svm"}
    for kernel in (Kernel("precomputed"), Kernel("sigmoid", 1.0)):
        assert not has_region(case("rbf").claim, replace(case("rbf").parameters, kernel=kernel))
