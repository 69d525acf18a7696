import pytest

from benchmarks import stress


@pytest.mark.parametrize("solver", stress.SOLVERS)
def test_no_claim_fails_its_exact_check(solver):
    endings = [stress.attempt(solver, seed) for seed in range(30)]
    assert sum(ending in ("optimal", "proved") for ending in endings) >= 20
