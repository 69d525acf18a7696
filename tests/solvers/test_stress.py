from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics.pairwise import pairwise_kernels
from support import with_dual_point

from benchmarks import stress
from separatrix.check.claims import check
from separatrix.fit.evidence import parameters_of


@pytest.mark.parametrize("solver", [name for name in stress.SOLVERS if name != "NuSVC"])
def test_no_claim_fails_its_exact_check(solver):
    endings = [stress.attempt(solver, seed) for seed in range(30)]
    assert sum(ending in stress.SUCCESSES for ending in endings) >= 28


def fitted(solver, seed):
    rng = np.random.default_rng(seed)
    data = stress.generate(rng)
    return stress.SOLVERS[solver](10 ** rng.uniform(-8, 10), rng).fit(*data), data


@pytest.mark.filterwarnings("ignore:The fit stopped at the rounding limit")
def test_a_nu_svm_falls_short_only_where_float64_cannot_hold_its_margin():
    """Its objective is ‖w‖² alone, which the last bits of the multipliers move by ε·(Σα)²·K."""
    for seed in range(30):
        if (ending := stress.attempt("NuSVC", seed)) in stress.SUCCESSES:
            continue
        model, (X, y, weights) = fitted("NuSVC", seed)
        kernel = model._model().kernel
        options = {"gamma": kernel.gamma, "degree": kernel.degree, "coef0": kernel.coef0}
        largest = pairwise_kernels(X, metric=kernel.name, filter_params=True, **options).max()
        mass = model.nu * np.bincount(y, weights).sum()
        assert ending == "rounding limit"
        assert np.finfo(float).eps * mass**2 * largest > model.tol * model.certificate_.primal


@pytest.mark.parametrize(
    ("solver", "seed"),
    [
        *(("any norm", seed) for seed in (58, 66, 98, 216, 229, 393)),
        *(("L1 LinearSVC", seed) for seed in (64, 72, 142, 229)),
        *(("Crammer-Singer", seed) for seed in (62, 137, 194)),
        *(("lasso", seed) for seed in (481, 602, 1000, 619, 724, 1294, 2500)),
        *(("SMO", seed) for seed in (167, 301, 401, 921, 947, 1111, 1399)),
    ],
)
def test_last_resorts_finish_what_float64_cannot(solver, seed):
    assert stress.attempt(solver, seed) == "optimal"


def lower_bound(model, data, claim=None, **changes):
    """What the checker proves of the optimum, from an altered model or claim."""
    X, y, weights = data
    rows = [(X, y, np.ones(len(y)) if weights is None else weights)]
    whole = with_dual_point(model, *data)
    parameters = parameters_of(replace(whole, **changes))
    return check(claim or whole.claim, parameters, lambda: rows, 1e-6, True)[1]


@pytest.mark.parametrize("factor", [0.0, 1e-3, -1.0, 2.0])
def test_false_steering_proves_nothing(factor):
    model, data = fitted("any norm", 229)
    proof = model.certificate_
    assert proof.primal * (1 - 1e-6) <= lower_bound(model, data) <= proof.primal
    false = replace(with_dual_point(model, *data).claim, pulls=factor * proof.claim.pulls)
    assert lower_bound(model, data, false) < proof.primal * (1 - 1e-6)


def test_a_repaired_l1_dual_stays_below_the_optimum():
    model, data = fitted("L1 LinearSVC", 64)
    optimum = model.certificate_.primal
    assert lower_bound(model, data) >= optimum * (1 - 1e-6)
    for coef in (-model.coef_, 0 * model.coef_ + 1, model.coef_ * [1, 0, 1, 0]):
        assert lower_bound(model, data, coef=coef) <= optimum


@pytest.mark.parametrize("seed", [301, 401, 921, 1111])
def test_the_kernels_last_resort_does_not_depend_on_the_last_bit(seed):
    """Another C rounds every multiplier anew, as another processor would."""
    model, data = fitted("SMO", seed)
    for _ in range(4):
        model.set_params(C=model.C * (1 + 1e-9), tol=3e-7).fit(*data)
        assert model.certificate_.status == "optimal"
