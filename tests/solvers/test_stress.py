from dataclasses import replace

import numpy as np
import pytest
from sklearn.datasets import load_breast_cancer
from support import with_dual_point

import separatrix as sx
from benchmarks import stress
from separatrix.check.claims import check
from separatrix.fit.evidence import parameters_of
from separatrix.solvers.smo import refinement


@pytest.mark.parametrize("solver", stress.SOLVERS)
def test_no_claim_fails_its_exact_check(solver):
    endings = [stress.attempt(solver, seed) for seed in range(30)]
    assert sum(ending in stress.SUCCESSES for ending in endings) >= 28


def fitted(solver, seed):
    rng = np.random.default_rng(seed)
    data = stress.generate(rng)
    return stress.SOLVERS[solver](10 ** rng.uniform(-8, 10), rng).fit(*data), data


def test_a_nu_svm_far_from_the_origin_verifies():
    assert stress.attempt("NuSVC", 416) == "optimal"


@pytest.mark.parametrize("seed", [133, 909, 1311])
def test_an_overlap_that_float64_misses_is_refused(seed):
    with pytest.raises(sx.NotSeparableError, match="no margin"):
        fitted("NuSVC", seed)


@pytest.mark.parametrize(
    ("solver", "seed"),
    [
        *(("any norm", seed) for seed in (58, 66, 98, 216, 229, 393)),
        *(("L1 LinearSVC", seed) for seed in (64, 72, 142, 229)),
        *(("Crammer-Singer", seed) for seed in (62, 137, 194)),
        *(("lasso", seed) for seed in (481, 602, 1000, 619, 724, 1294, 2500)),
        *(("SMO", seed) for seed in (167, 301, 401, 921, 947, 1111, 1399)),
        *(("NuSVC", seed) for seed in (1, 7, 21, 108, 146, 150, 192, 285)),
        *(("one class", seed) for seed in (108, 355, 481)),
    ],
)
def test_last_resorts_finish_what_float64_cannot(solver, seed):
    assert stress.attempt(solver, seed) == "optimal"


def test_a_nu_svm_on_unscaled_columns_is_finished_unless_its_steps_are_limited():
    data, model = load_breast_cancer(return_X_y=True), sx.NuSVC(nu=0.02, kernel="linear")
    assert sx.verify(model.fit(*data), *data, exact=True).ok
    with pytest.warns(UserWarning, match="iteration limit"):
        assert model.set_params(max_iter=5).fit(*data).n_iter_ == 5


def test_a_last_resort_that_does_worse_leaves_the_first_answer_whole(monkeypatch):
    refine = refinement.refine_nu

    def backwards(*given):
        theta, alpha = refine(*given)
        return -theta, alpha

    monkeypatch.setattr(refinement, "refine_nu", backwards)
    with pytest.warns(UserWarning, match="rounding limit"):
        model, data = fitted("NuSVC", 192)
    assert lower_bound(model, data) == pytest.approx(model.certificate_.dual, rel=1e-5)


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
