"""Hands a model's claim and the raw rows to the checker, and words the verdict."""

from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import numpy as np

from separatrix.certificate import (
    Array,
    Certificate,
    Chunks,
    DiscriminantClaim,
    LogisticClaim,
    MarginClaim,
    NormClaim,
    Verdict,
    relative_gap,
)
from separatrix.check import discriminant, margin, norms, softmax
from separatrix.check.arithmetic import Balls, Floats, Refuted
from separatrix.data.arrays import host_rows, is_dask
from separatrix.data.checks import (
    as_labels,
    as_matrix,
    as_weights,
    encode,
    reject_bad_values,
    row_chunks,
)
from separatrix.data.dataset import Dataset
from separatrix.models.model import Model, pairs
from separatrix.precision import high_precision
from separatrix.solvers.monitor import Monitor

BALL_WORK = 3_000_000  # Multiplications that ball arithmetic does in about a second.


def user_chunks(
    X: Any, y: Any, sample_weight: Any, classes: Array, factors: Array | None
) -> Chunks:
    """The rows as the checker wants them. A row of an unknown class refutes the claim."""

    def pieces() -> Iterator[tuple[Any, Any, Any]]:
        if is_dask(X):
            from separatrix.data.cluster import delayed_pieces

            yield from (piece.compute() for piece in delayed_pieces(X, y, sample_weight))
        else:
            yield X, y, sample_weight

    return labelled_chunks(pieces, classes, factors)


def labelled_chunks(pieces: Any, classes: Array, factors: Array | None) -> Chunks:
    def chunks() -> Iterator[tuple[Any, Array, Array]]:
        start = 0
        for X, y, sample_weight in pieces():
            X = as_matrix(X)
            labels, weights = as_labels(y, X.shape[0]), as_weights(sample_weight, X.shape[0])
            codes, final = encode(labels, weights, classes, factors)
            strangers = np.flatnonzero((codes < 0) & (weights > 0))
            if len(strangers) and factors is None:
                label = labels[strangers[:1]].tolist()[0]
                raise Refuted(f"row {start + strangers[0]} has the unknown label {label!r}")
            for part, rows in row_chunks(X) if X.shape[0] else ():
                reject_bad_values(rows, start + part.start)
                yield rows, np.maximum(codes[part], 0), final[part]
            start += X.shape[0]

    return chunks


def _parameters(model: Model) -> Array:
    """θ with the intercept last, in the units that the fit saw."""
    assert model.coef is not None
    if model.scaling is None:
        return model.theta
    return np.column_stack(
        [model.coef * model.scaling.scale, model.intercept + model.coef @ model.scaling.centre]
    )


def _planes(model: Model) -> Iterator[margin.Plane]:
    k, support = len(model.classes), model.support
    sides: Any = pairs(k) if model.rule == "pairs" or k == 2 else [(c, None) for c in range(k)]
    for index, (places, values) in enumerate(model.multipliers()):
        first, second = sides[index]
        plane = margin.Plane(first, second, model.intercept[index], support.rows[places], values)
        if model.coef is not None:
            theta = _parameters(model)[index]
            yield replace(plane, coef=theta[:-1], intercept=theta[-1])
        elif model.kernel.name == "precomputed":
            yield plane
        else:
            yield replace(plane, vectors=host_rows(support.vectors[places]))


def _bounds(model: Model, chunks: Chunks, ar: Floats) -> tuple[float, float]:
    """The primal and dual values; of the worst plane, if there are several."""
    assert model.certificate is not None
    claim, scaling = model.certificate.claim, model.scaling

    def seen() -> Iterator[tuple[Any, Array, Array]]:
        for X, labels, weights in chunks():
            if X.shape[1] != model.n_features:
                raise Refuted(
                    f"the data has {X.shape[1]} features and the model {model.n_features}"
                )
            yield X if scaling is None else scaling.apply(X), labels, weights

    with high_precision() if isinstance(ar, Balls) else nullcontext(), np.errstate(all="ignore"):
        if isinstance(claim, LogisticClaim):
            return softmax.bounds(ar, seen, claim, _parameters(model), model.certificate.tol)
        if isinstance(claim, NormClaim):
            return norms.bounds(ar, seen, claim, _parameters(model))
        if isinstance(claim, MarginClaim):
            results = [margin.bounds(ar, seen, claim, model.kernel, p) for p in _planes(model)]
            return max(results, key=lambda result: relative_gap(*result))
        return 1.0, 1.0 - discriminant.residual(ar, seen, claim, _parameters(model))


def _is_small(model: Model, n_rows: int) -> bool:
    per_row = (model.n_features + 30) * (len(model.intercept) if model.rule != "pairs" else 1)
    if model.coef is None:
        per_row *= len(model.support.rows)
    assert model.certificate is not None
    if isinstance(model.certificate.claim, NormClaim):
        per_row *= len(model.certificate.claim.dual_points) // 4 + 1
    return n_rows * per_row * (len(model.classes) - 1 if model.rule == "pairs" else 1) <= BALL_WORK


def user_code(model: Model) -> str | None:
    """The part of a model, if any, that is the user's own code."""
    claim = model.certificate.claim if model.certificate else None
    if isinstance(claim, NormClaim) and callable(claim.growth):
        return "growth is a Python callable"
    if isinstance(claim, NormClaim) and not isinstance(claim.norm, str):
        return "norm is a Python object"
    return "kernel is a Python callable" if model.kernel.function is not None else None


def settle(model: Model, data: Dataset, monitor: Monitor) -> Model:
    """Replace the solver's bounds by the checker's, where rounding may have misled the solver."""
    assert model.certificate is not None
    precise = _is_small(model, data.n_used) and not user_code(model)
    try:
        primal, dual = _bounds(model, data.chunks, Balls(tight=True) if precise else Floats())
    except Refuted:
        primal, dual = np.inf, 0.0
    status = monitor.ending(relative_gap(primal, dual))
    return replace(
        model, certificate=replace(model.certificate, primal=primal, dual=dual, status=status)
    )


def shortfall(certificate: Certificate | None) -> str | None:
    """A warning for a fit that stopped at a limit."""
    if certificate is None or not certificate.status.endswith("limit"):
        return None
    advice = {
        "time limit": "Allow more time to go further.",
        "iteration limit": "Raise max_iter to go further.",
        "rounding limit": "That is all float64 can prove; try scaled columns or a smaller C.",
    }
    return (
        f"The fit stopped at the {certificate.status} with a relative gap of "
        f"{certificate.relative_gap:.2g}, above {certificate.tol:g}. {advice[certificate.status]}"
    )


def verify_model(model: Model, chunks: Chunks, exact: bool) -> Verdict:
    certificate = model.certificate
    if certificate is None:
        return Verdict(False, None, "The model came from another program, and has no certificate.")
    if not model.kernel.is_semidefinite:
        return Verdict(
            False, None, "No certificate applies: the kernel is not positive semidefinite."
        )
    if exact and (part := user_code(model)):
        raise ValueError(f"exact=True cannot bound the rounding of this model, whose {part}.")
    if not all(np.isfinite(a).all() for a in (model.intercept, model.coef) if a is not None):
        return Verdict(False, None, "A coefficient is not finite.")

    def gap(ar: Floats) -> float:
        return relative_gap(*_bounds(model, chunks, ar))

    tol = certificate.tol
    try:
        result = gap(Floats())
        if exact or not result <= tol:
            is_small = _is_small(model, sum(len(labels) for _, labels, _ in chunks()))
            if is_small and not user_code(model):
                result = gap(Balls(tight=True))
            elif exact and result <= tol:
                result = gap(Balls(tight=False))
                result = result if result <= tol else gap(Balls(tight=True))
    except Refuted as refusal:
        return Verdict(False, None, f"Not verified: {refusal}.")
    what = (
        "relative residual" if isinstance(certificate.claim, DiscriminantClaim) else "relative gap"
    )
    if not result <= tol:
        return Verdict(False, result, f"Not verified: the {what} is {result:.2g}, above {tol:g}.")
    how = "proved in ball arithmetic" if exact else "recomputed from the data"
    reason = f"The {what} is at most {result:.2g}, within {tol:g}, {how}."
    claim = certificate.claim
    claim = claim.floor.fit if isinstance(claim, NormClaim) and claim.floor else claim
    if isinstance(claim, LogisticClaim) and claim.aliases is not None:
        reason += " This is the optimum without the aliased columns."
    return Verdict(True, result, reason)
