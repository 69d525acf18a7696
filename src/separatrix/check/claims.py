"""One call that checks any claim, in the cheapest arithmetic that can decide it."""

from contextlib import nullcontext, suppress
from functools import partial
from importlib import import_module
from typing import NamedTuple

import numpy as np

from separatrix import certificate
from separatrix.certificate import Chunks, Claim, relative_gap
from separatrix.check.arithmetic import Balls, Floats, Refuted, require
from separatrix.check.intervals import UNIT_ROUNDOFF
from separatrix.check.parameters import Parameters
from separatrix.precision import high_precision

BALL_WORK = 3_000_000  # Multiplications that ball arithmetic does in about a second.
BRIEF_WORK = 300_000  # Up to here, even with a Hessian, nothing cheaper is worth a try.
MATRIX_SPEED = 30  # How much faster a product of large matrices does each.
# Each of these modules has a function `bounds`. They load on use, since some need SciPy and FLINT.
CHECKERS: dict[type[Claim], str] = {
    certificate.LogisticClaim: "logistic",
    certificate.AdditiveClaim: "additive",
    certificate.TargetsClaim: "targets",
    certificate.FirthClaim: "firth",
    certificate.LimitClaim: "limit",
    certificate.OrderedClaim: "ordered",
    certificate.MatchedClaim: "matched",
    certificate.NormClaim: "norms",
    certificate.MarginClaim: "margin",
    certificate.NuClaim: "nu",
    certificate.OneClassClaim: "nu",
    certificate.JointMarginClaim: "joint",
    certificate.DiscriminantClaim: "discriminant",
    certificate.SeparationProof: "separation",
}


def count_rows(claim: Claim, chunks: Chunks, parameters: Parameters) -> int:
    counts, d = np.zeros(parameters.n_classes, dtype=int), parameters.n_features
    d += len(parameters.intercept) * claim.has_offset + claim.has_sets
    n_rows = 0
    for X, labels, weights in chunks():
        require(X.shape[1] == d, f"the data has {X.shape[1]} features, not {d}")
        n_rows += int(np.count_nonzero(weights))
        if claim.has_targets:
            require(labels.shape[1:] == counts.shape, "the data has other targets than the model")
            counts += np.count_nonzero(weights)
        elif labels.ndim == 1:
            counts += np.bincount(labels[weights > 0], minlength=len(counts))
        else:
            require(claim.takes_soft_labels, "the claim is not about soft labels")
            counts += np.count_nonzero(labels[weights > 0], axis=0)
    counts = counts if claim.has_labels else counts[1:]
    require(counts, "one of the classes has no rows with any weight in this data")
    return n_rows


class Cost(NamedTuple):
    """Of a check whose products run in balls."""

    is_cheap: bool  # In its passes over the rows.
    is_brief: bool  # With a Hessian too.
    blur: float  # The relative error of the rows.


def cost_of(claim: Claim, chunks: Chunks, parameters: Parameters) -> Cost:
    n, d = count_rows(claim, chunks, parameters), parameters.n_features
    work = n * (d + 30) * parameters.products * claim.passes()
    is_cheap = work <= BALL_WORK and claim.user_code() is None
    is_cheap &= parameters.kernel.function is None
    size = (d + 1) * (parameters.n_classes - 1)
    is_brief = work + (n + 3 * size) * size**2 / MATRIX_SPEED <= BRIEF_WORK
    # A kernel model rounds its scaled rows whenever it predicts, so those rows are its own.
    blur = 0.0 if parameters.scale is None or parameters.coef is None else 4 * UNIT_ROUNDOFF
    return Cost(is_cheap, is_cheap and is_brief, blur)


def check(
    claim: Claim,
    parameters: Parameters,
    chunks: Chunks,
    tol: float,
    exact: bool | None,
    deadline: float = np.inf,
    is_unfinished: bool = False,
) -> tuple[float, float]:
    """Bounds on the model's objective from above and on the optimum from below, or `Refuted`.

    With `exact` they count every rounding error. None asks for that only where it is cheap.
    Past `deadline`, doing so raises `TimeoutError`. A fit that `is_unfinished` misses `tol` for
    want of steps, not of digits, so it gets no long check.
    """
    for values in (parameters.coef, parameters.intercept):
        require(values is None or np.isfinite(values), "a coefficient is not finite")
    is_cheap, is_brief, blur = cost_of(claim, chunks, parameters)

    checker = import_module(f"separatrix.check.{CHECKERS[type(claim)]}")

    def bounds(ar: Floats) -> tuple[float, float]:
        with high_precision() if isinstance(ar, Balls) else nullcontext():
            return checker.bounds(ar, chunks, claim, parameters, tol)

    loose, tight = partial(Balls, False, blur, deadline), partial(Balls, True, blur, deadline)
    is_exact = is_cheap if exact is None else exact
    deserves_more_digits = is_brief or (is_cheap and not is_unfinished)

    def without_tight_balls() -> tuple[float, float] | None:
        found = bounds(Floats(is_unfinished))
        if not relative_gap(*found) <= tol:
            return None if deserves_more_digits else found
        if not is_exact:
            return found
        found = bounds(loose())
        return found if relative_gap(*found) <= tol else None

    with np.errstate(all="ignore"):
        if is_exact and is_brief:
            return bounds(tight())
        with suppress(Refuted) if is_exact and is_cheap else nullcontext():  # By rounding, maybe.
            if found := without_tight_balls():
                return found
        return bounds(tight())
