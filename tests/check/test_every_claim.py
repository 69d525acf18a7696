"""What holds of every claim's bounds: they round outwards, and ignore how the rows come."""

from dataclasses import replace

import numpy as np
import pytest
from catalogue import LOGISTIC, MODELS, PLANES, RESIDUALS, N, case
from flint import ctx
from scipy.sparse import csr_array

from separatrix.certificate import relative_gap
from separatrix.check import claims
from separatrix.check.arithmetic import Balls, Floats, Refuted
from separatrix.precision import high_precision

each_count = pytest.mark.parametrize("k", [2, 3])


@pytest.fixture(autouse=True)
def _precision():
    with high_precision(), np.errstate(all="ignore"):
        yield


@each_count
@pytest.mark.parametrize("name", MODELS)
def test_fewer_digits_only_widen_the_bounds(name, k):
    primal, dual = case(name, k).bounds(Balls(True))
    assert relative_gap(primal, dual) <= 1e-6
    for bits in (32, 36):
        with ctx.workprec(bits):
            rough_primal, rough_dual = case(name, k).bounds(Balls(True), tol=1e-3)
        assert relative_gap(primal, dual) - 1e-14 <= relative_gap(rough_primal, rough_dual) < 1e-2
        if name == "targets" or (name in PLANES and k > 2):  # Another may now be the worst.
            continue
        assert rough_primal >= primal * (1 - 1e-14)
        assert rough_dual <= (dual if name in RESIDUALS else primal) * (1 + 1e-14)


@each_count
@pytest.mark.parametrize("name", MODELS)
def test_chunks_and_rows_without_weight_change_nothing(name, k):
    given = case(name, k)
    expected = given.bounds(Floats(), cuts=())
    X = given.X.copy()
    X[given.weights == 0, :3] = 1e4
    for store in (np.asarray, csr_array):
        for ar in (Floats(), Balls(False)):
            found = replace(given, X=store(X)).bounds(ar, cuts=(3, 4, 11, 29))
            assert relative_gap(*found) == pytest.approx(relative_gap(*expected), abs=1e-9)


@each_count
@pytest.mark.parametrize("size", [1e-3, 0.03, 0.3, 3])
@pytest.mark.parametrize("name", LOGISTIC)
def test_no_point_of_a_penalised_likelihood_passes_the_optimum(name, k, size, rng):
    given = case(name, k)
    optimum, terms = given.bounds(Floats())[0], given.claim.terms
    for keeps_face in (True, False) * 2:
        theta = given.theta.copy()
        is_held = (theta == 0) | np.isin(theta, [-0.1, 0.15])
        theta += size * rng.normal(size=theta.shape) * ~(is_held & keeps_face)
        if terms.lower is not None:
            theta[:, :-1] = np.clip(theta[:, :-1], terms.lower, terms.upper)
        primal, dual = given.at(theta).bounds(Floats(), tol=1e-12)
        assert 0 <= dual <= optimum * (1 + 1e-12) <= primal * (1 + 1e-9)
        if size == 1e-3 and keeps_face and name != "only bounds":
            assert primal - dual < 200 * (primal - optimum) + 1e-9 * primal


@each_count
@pytest.mark.parametrize("name", PLANES)
def test_no_multipliers_of_any_machine_pass_the_optimum(name, k, rng):
    given = case(name, k)
    planes = list(given.parameters.planes())
    for size in (1e-6, 1e-3, 0.5):
        moved = [
            replace(p, dual_coef=p.dual_coef * np.exp(size * rng.normal(size=len(p.rows))))
            for p in planes
        ]
        primal, dual = given.has(planes=lambda moved=moved: moved).bounds(Floats())
        assert -1e-12 <= relative_gap(primal, dual) <= 1000 * size
        assert size < 1e-3 or relative_gap(primal, dual) > 1e-9


@pytest.mark.parametrize("name", ["svm", "squared", "l1", "linear nu"])
@pytest.mark.parametrize("plane", range(3))
def test_the_worst_plane_sets_the_gap(name, plane):
    theta = case(name, 3).theta
    theta[plane, 0] += 0.05
    assert relative_gap(*case(name, 3).at(theta).bounds(Floats())) > 1e-4


@pytest.mark.parametrize("name", ["ridge", "soft", "targets", "one class"])
def test_rows_are_counted_by_their_weight(name):
    given = case(name, 3)
    assert claims.count_rows(given.claim, given.chunks(), given.parameters) == N - 4
    classes = given.y if given.y.ndim == 1 else given.y[:, 1] > 0
    lacking = replace(given, weights=given.weights * (classes != 1) * (name != "targets"))
    with pytest.raises(Refuted, match="no rows"):
        claims.count_rows(given.claim, lacking.chunks(), given.parameters)


@pytest.mark.parametrize(
    ("n", "exact", "is_unfinished", "gaps", "expected"),
    [
        (30, None, False, {}, ["tight"]),
        (30, False, False, {}, ["floats"]),
        (30, False, True, {"floats": 1}, ["floats", "tight"]),
        (20_000, None, False, {}, ["floats", "loose"]),
        (20_000, None, False, {"loose": 1}, ["floats", "loose", "tight"]),
        (20_000, None, False, {"floats": 1}, ["floats", "tight"]),
        (20_000, None, True, {"floats": 1}, ["floats"]),
        (20_000, True, False, {"floats": Refuted}, ["floats", "tight"]),
        (200_000, None, False, {}, ["floats"]),
        (200_000, True, False, {}, ["floats", "loose"]),
        (200_000, True, False, {"floats": 1}, ["floats"]),
    ],
)
def test_the_cheapest_arithmetic_that_can_decide_does(
    n, exact, is_unfinished, gaps, expected, monkeypatch
):
    used, given = [], case("ridge").has(scale=np.ones(3), centre=np.zeros(3))

    def bounds(ar, *_):
        used.append("floats" if type(ar) is Floats else "tight" if ar.tight else "loose")
        assert used[-1] == "floats" or (ctx.prec >= 384 and 2**-53 <= ar.blur < 1e-15)
        if gaps.get(used[-1]) is Refuted:
            raise Refuted("by rounding")
        return float(len(used)), len(used) * (1.0 - gaps.get(used[-1], 0))

    monkeypatch.setattr("separatrix.check.logistic.bounds", bounds)
    rows = [(np.zeros((n, 3)), np.arange(n) % 2, np.ones(n))]
    with ctx.workprec(53):
        task = given.claim, given.parameters, lambda: rows, 1e-6, exact, np.inf, is_unfinished
        assert claims.check(*task)[0] == len(expected)
    assert used == expected


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("firth", {"ridge": 1.0}, "has a penalty"),
        ("firth", {"lasso": 1.0}, "has a penalty"),
        ("limit", {"intercept": "penalized"}, "has a penalty"),
        ("limit", {"proof": None}, "lacks a proof"),
        ("joint", {"C": 0.0}, "no SVM"),
        ("svm", {"C": 0.0}, "no SVM"),
        ("l1", {"C": np.inf}, "no such L1"),
        ("rbf", {"is_l1": True}, "no such L1"),
        ("nu", {"nu": 0.0}, "outside"),
        ("nu", {"nu": 1.5}, "outside"),
        ("max", {"lam": 0.0}, "no penalty"),
        ("max", {"lam": np.inf}, "no penalty"),
        ("max", {"growth": 0.0}, "no penalty"),
        ("max", {"pulls": np.zeros(1)}, "malformed"),
        ("max", {"knots": np.array([0.0, 1, 1]), "lines": np.zeros(2, int)}, "radii"),
        ("targets", {"ridges": np.array([1, 0.0, 1])}, "not a ridge"),
        ("targets", {"ridges": np.array([1, np.inf, 1])}, "not a ridge"),
        ("targets", {"ridges": np.ones(2)}, "one row a target"),
        ("targets", {"intercept": "penalized"}, "not a ridge"),
        ("targets", {"intercept": "none"}, "intercept appears"),
    ],
)
def test_a_claim_outside_its_kind_is_refuted(name, change, message):
    with pytest.raises(Refuted, match=message):
        case(name).claims(**change).bounds(Floats())


@pytest.mark.parametrize(
    ("side", "value", "message"),
    [
        ("lower", 0.01, "leave out zero"),
        ("upper", -0.01, "leave out zero"),
        ("lower", 0.0, "out of bounds"),
        ("upper", 0.0, "out of bounds"),
    ],
)
def test_one_sided_bounds_hold_zero_and_the_model(side, value, message):
    given = case("ridge", 3)
    terms = replace(given.claim.terms, **{side: np.full(3, value)})
    with pytest.raises(Refuted, match=message):
        given.claims(terms=terms).bounds(Floats())
