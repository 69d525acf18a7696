"""One call that checks any claim, in the cheapest arithmetic that can decide it."""

from contextlib import nullcontext
from importlib import import_module

import numpy as np

from separatrix import certificate
from separatrix.certificate import Chunks, Claim, relative_gap
from separatrix.check.arithmetic import UNIT_ROUNDOFF, Balls, Floats, require
from separatrix.check.parameters import Parameters
from separatrix.precision import high_precision

BALL_WORK = 3_000_000  # Multiplications that ball arithmetic does in about a second.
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


def affordable(claim: Claim, chunks: Chunks, parameters: Parameters) -> tuple[bool, float]:
    """Whether products can run in balls, and the relative error of the rows."""
    work = (parameters.n_features + 30) * parameters.products * claim.passes()
    is_cheap = count_rows(claim, chunks, parameters) * work <= BALL_WORK
    is_cheap &= claim.user_code() is None and parameters.kernel.function is None
    # A kernel model rounds its scaled rows whenever it predicts, so those rows are its own.
    return (
        is_cheap,
        0.0 if parameters.scale is None or parameters.coef is None else 4 * UNIT_ROUNDOFF,
    )


def check(
    claim: Claim,
    parameters: Parameters,
    chunks: Chunks,
    tol: float,
    exact: bool | None,
    deadline: float = np.inf,
) -> tuple[float, float]:
    """Bounds on the model's objective from above and on the optimum from below, or `Refuted`.

    With `exact` they count every rounding error. None asks for that only where it is cheap.
    Past `deadline`, doing so raises `TimeoutError`.
    """
    for values in (parameters.coef, parameters.intercept):
        require(values is None or np.isfinite(values), "a coefficient is not finite")
    is_cheap, blur = affordable(claim, chunks, parameters)

    checker = import_module(f"separatrix.check.{CHECKERS[type(claim)]}")

    def bounds(ar: Floats) -> tuple[float, float]:
        with high_precision() if isinstance(ar, Balls) else nullcontext():
            return checker.bounds(ar, chunks, claim, parameters, tol)

    with np.errstate(all="ignore"):
        if is_cheap and exact is not False:
            return bounds(Balls(True, blur, deadline))
        found = bounds(Floats())
        if not relative_gap(*found) <= tol:
            return bounds(Balls(True, blur, deadline)) if is_cheap else found
        if exact:
            found = bounds(Balls(False, blur, deadline))
        return found if relative_gap(*found) <= tol else bounds(Balls(True, blur, deadline))
