"""Bounds for an additive model: those of softmax regression, on features formed from its record."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from separatrix.basis import Axis, Basis
from separatrix.certificate import AdditiveClaim, Array, Chunks
from separatrix.check import logistic
from separatrix.check.arithmetic import Floats, dense, require
from separatrix.check.parameters import Parameters

FEATURES_AT_ONCE = 1 << 22  # Rows times features.


def _memberships(axis: Axis, cells: Array) -> Array:
    """How much of each cell belongs to each entry."""
    is_value = cells[:, None] == axis.values
    if axis.is_stepped:
        passed = cells[:, None] >= axis.knots[1:]
    else:
        inside = np.clip(cells[:, None], axis.knots[:-1], axis.knots[1:])
        passed = (inside - axis.knots[:-1]) / np.diff(axis.knots)
    at_knots = -np.diff(passed.astype(float), prepend=1.0, append=0.0)
    return np.hstack([at_knots * ~is_value.any(axis=1, keepdims=True), is_value])


def features(basis: Basis, X: Array) -> Array:
    """In float64. These numbers are the problem's data."""
    found = []
    for term in basis.terms:
        products = np.ones((len(X), 1))
        for axis, design in zip(term.axes, term.designs, strict=True):
            shares = _memberships(axis, X[:, axis.column])
            own = shares * design if design.ndim == 1 else shares @ design
            products = (products[:, :, None] * own[:, None, :]).reshape(len(X), -1)
        found.append(products)
    return np.hstack(found)


def bounds(
    ar: Floats, chunks: Chunks, claim: AdditiveClaim, parameters: Parameters, tol: float
) -> tuple[float, float]:
    basis, coef = parameters.basis, parameters.coef
    require(basis is not None and coef is not None, "the model records no features")
    assert basis is not None and coef is not None
    require(basis.is_well_formed(parameters.n_features), "the recorded features are malformed")
    step = max(FEATURES_AT_ONCE // basis.width, 1)

    def expanded() -> Iterator[tuple[Array, Array, Array]]:
        for X, labels, weights in chunks():
            for start in range(0, len(labels), step):
                rows = slice(start, start + step)
                yield features(basis, dense(X[rows])), labels[rows], weights[rows]

    plain = replace(parameters, n_features=basis.width, basis=None)
    return logistic.bounds(ar, expanded, claim, plain, tol)
