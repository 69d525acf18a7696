"""Symmetric positive definite systems: Cholesky factors and conjugate gradients."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from separatrix.certificate import Array

Operator = Callable[[Array], Array]
LEAF = 48  # A matrix this small is quicker to invert directly than to halve or hand to SciPy.
NUDGE_GROWTH = 30  # After each failure to factor. Every try costs a factorisation.


def _inverse_factor(A: Array, out: Array) -> None:
    """out = L⁻¹, where A = LLᵀ. Halving turns the work into matrix products, free of the GIL."""
    if len(A) <= LEAF:
        out[:] = np.tril(np.linalg.inv(np.linalg.cholesky(A)))
        return
    h = len(A) // 2
    _inverse_factor(A[:h, :h], out[:h, :h])
    below = A[h:, :h] @ out[:h, :h].T
    _inverse_factor(A[h:, h:] - below @ below.T, out[h:, h:])
    np.matmul(out[h:, h:], -below @ out[:h, :h], out=out[h:, :h])


@dataclass(frozen=True)
class Inverse:
    """A⁻¹ = FᵀF, for a matrix scaled to a unit diagonal and nudged until it factors."""

    factor: Array
    condition: float  # Of the scaled matrix, roughly; infinite if it had to be nudged.

    @classmethod
    def of(cls, A: Array, nudge: float = 0.0) -> "Inverse":
        """Overwrites A."""
        diagonal = A.diagonal().copy()
        usable = diagonal > np.finfo(A.dtype).tiny
        scale = np.where(usable, 1 / np.sqrt(diagonal), 0).astype(A.dtype)
        A *= scale
        A *= scale[:, None]
        factor = np.zeros_like(A)
        while True:
            np.fill_diagonal(A, 1 + nudge)
            try:
                _inverse_factor(A, factor)
                largest = float(np.einsum("ij,ij->j", factor, factor).max())
            except np.linalg.LinAlgError:
                largest = np.inf
            if np.isfinite(largest):
                factor *= scale
                return cls(factor, largest if nudge == 0 and usable.all() else np.inf)
            if nudge > 1:
                A[:] = 0  # Only overflow gets here.
            nudge = max(NUDGE_GROWTH * nudge, 16 * float(np.finfo(A.dtype).eps))

    def __call__(self, b: Array) -> Array:
        return self.factor.T @ (self.factor @ b.astype(self.factor.dtype, copy=False))


@dataclass(frozen=True)
class PartialInverse:
    """The inverse of a Hessian among some entries of θ. It leaves the others at zero."""

    inverse: Inverse
    is_free: Array  # In the order of `theta.T.ravel()`, as the Hessian is.

    @classmethod
    def of(cls, A: Array, is_free: Array, nudge: float = 0.0) -> Self:
        """A is the Hessian among the free entries, and is overwritten."""
        return cls(Inverse.of(A, nudge), is_free)

    @property
    def condition(self) -> float:
        return self.inverse.condition

    def __call__(self, b: Array) -> Array:
        x, is_free = np.zeros_like(b), self.is_free.reshape(b.T.shape)
        x.T[is_free] = self.inverse(b.T[is_free])
        return x


def solve_once(A: Array, b: Array, diagonal: Array) -> Array:
    """Solve with A's upper triangle and this diagonal, where an inverse would not repay."""
    if len(A) > LEAF:
        from scipy.linalg import get_lapack_funcs

        work = A.copy()
        np.fill_diagonal(work, diagonal)
        _, x, failure = get_lapack_funcs("posv", [A])(work.T, b, lower=True, overwrite_a=True)
        if not failure:
            return x
    upper = np.triu(A, 1)
    return Inverse.of(upper + upper.T + np.diag(diagonal))(b)


class IterativeSolve(NamedTuple):
    x: Array
    n_products: int


def conjugate_gradients(
    product: Operator,
    precondition: Operator,
    b: Array,
    forcing: float,
    max_steps: int,
    stop: Callable[[], bool],
) -> IterativeSolve:
    """Solve Ax = b until the preconditioned residual has shrunk by `forcing`."""
    x, residual = np.zeros_like(b), b.copy()
    direction = precondition(residual)
    first = size = float(np.vdot(residual, direction))
    for step in range(1, max_steps + 1):
        image = product(direction)
        curvature = float(np.vdot(direction, image))
        if not (curvature > 0 and size > 0):
            return IterativeSolve(direction if step == 1 else x, step)
        length = size / curvature
        image *= length
        residual -= image
        x += np.multiply(direction, length, out=image)
        preconditioned = precondition(residual)
        previous, size = size, float(np.vdot(residual, preconditioned))
        if size <= forcing**2 * first or stop():
            break
        direction *= size / previous
        direction += preconditioned
    return IterativeSolve(x, step)


def independent_columns(gram: Array, tolerance: float) -> Array:
    """Mark each column that is no combination of earlier ones, from their Gram matrix.

    `tolerance` bounds the squared sine of the angle to the span of the earlier columns.
    """
    diagonal = gram.diagonal()
    scale = np.where(diagonal > 0, 1 / np.sqrt(np.where(diagonal > 0, diagonal, 1)), 0)
    A = gram * scale * scale[:, None]
    L, kept = np.zeros_like(A), np.zeros(len(A), dtype=bool)
    for j in range(len(A)):
        column = A[j:, j] - L[j:, :j] @ L[j, :j]
        if column[0] > tolerance:
            L[j:, j], kept[j] = column / np.sqrt(column[0]), True
    return kept
