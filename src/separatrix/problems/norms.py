"""The built-in norms on θ, which has one row a class."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from separatrix.certificate import Array, Norm

TIED = 1e-12  # Singular values this close have a divided difference that is mostly rounding.
DIFFERENCE_STEP = 3e-9  # Of θ's size: near the root of float64's precision.


def _shrink(sizes: Array, radius: float) -> Array:
    """Project non-negative numbers onto the l1 ball."""
    if sizes.sum() <= radius:
        return sizes
    ordered = np.sort(sizes, axis=None)[::-1]
    level = ((np.cumsum(ordered) - radius) / np.arange(1, ordered.size + 1)).max()
    return np.maximum(sizes - level, 0)


class Resizing(NamedTuple):
    """A projection's effect on the sizes of θ's parts, and on small changes in them."""

    sizes: Array
    ratios: Array  # Of the new sizes to the old.
    follows: Array  # Which new sizes move with the old.
    respond: Callable[[Array], Array]


class ColumnParts:
    """θ's parts are its columns, once it is in the shape that `lay_out` gives it."""

    def __init__(self, lay_out: Callable[[Array], Array], theta: Array) -> None:
        self._shape, columns = theta.shape, lay_out(theta)
        self.sizes = abs(columns[0]) if len(columns) == 1 else np.linalg.norm(columns, axis=0)
        self._units = columns / np.where(self.sizes > 0, self.sizes, 1)

    def resized(self, sizes: Array) -> Array:
        return (self._units * sizes).reshape(self._shape)

    def derivative(self, new: Resizing, V: Array) -> Array:
        V = V.reshape(-1, *self._units.shape)
        along = (self._units * V).sum(axis=1, keepdims=True)
        image = new.ratios * V + self._units * (new.respond(along) - new.ratios * along)
        return image.reshape(-1, *self._shape)


class SingularValues:
    def __init__(self, theta: Array) -> None:
        self._U, self.sizes, self._Vt = np.linalg.svd(theta, full_matrices=False)

    def resized(self, sizes: Array) -> Array:
        return (self._U * sizes) @ self._Vt

    def derivative(self, new: Resizing, V: Array) -> Array:
        U, Vt, s, f = self._U, self._Vt, self.sizes, new.sizes
        M, apart, together = U.T @ V @ Vt.T, s[:, None] - s, s[:, None] + s
        is_tied = abs(apart) <= TIED * together
        turns = np.where(is_tied, new.follows, (f[:, None] - f) / np.where(is_tied, 1, apart))
        skews = np.where(together > 0, (f[:, None] + f) / (together + 1e-300), new.ratios)
        inside = (np.clip(turns + turns.T, 0, 2) / 2 * (M + M.mT) + skews * (M - M.mT)) / 2
        inside[:, *np.diag_indices(len(s))] = new.respond(M.diagonal(axis1=1, axis2=2))
        inside -= new.ratios[:, None] * M + M * new.ratios
        return U @ inside @ Vt + (U * new.ratios) @ (U.T @ V) + (V @ Vt.T * new.ratios) @ Vt


@dataclass(frozen=True)
class PartsNorm:
    """The sum, or the largest, of the sizes of θ's parts. The dual norm takes the other."""

    parts: Callable[[Array], ColumnParts | SingularValues]
    adds: bool

    def value(self, theta: Array) -> float:
        sizes = self.parts(theta).sizes
        return float(sizes.sum() if self.adds else sizes.max())

    def dual(self, gradient: Array) -> float:
        return PartsNorm(self.parts, not self.adds).value(gradient)

    def _resize(self, sizes: Array, radius: float) -> Array:
        return _shrink(sizes, radius) if self.adds else np.minimum(sizes, radius)

    def project(self, theta: Array, radius: float) -> Array:
        parts = self.parts(theta)
        return parts.resized(self._resize(parts.sizes, radius))

    def projection_derivative(self, theta: Array, radius: float) -> Callable[[Array], Array]:
        parts = self.parts(theta)
        old, sizes = parts.sizes, self._resize(parts.sizes, radius)
        is_shared = self.adds and old.sum() > radius  # Then the sizes keep their sum.
        follows = sizes > 0 if is_shared else sizes == old

        def respond(change: Array) -> Array:
            if is_shared:
                change = change - (change @ follows)[..., None] / max(follows.sum(), 1)
            return follows * change

        ratios = np.where(old > 0, sizes / (old + 1e-300), follows)
        return partial(parts.derivative, Resizing(sizes, ratios, follows, respond))


_one_part = partial(ColumnParts, lambda theta: theta.reshape(-1, 1))
_entries = partial(ColumnParts, lambda theta: theta.reshape(1, -1))
_columns = partial(ColumnParts, lambda theta: theta)
NORMS: dict[str, Norm] = {
    "frobenius": PartsNorm(_one_part, adds=False),
    "l1": PartsNorm(_entries, adds=True),
    "max": PartsNorm(_entries, adds=False),
    "group": PartsNorm(_columns, adds=True),
    "nuclear": PartsNorm(SingularValues, adds=True),
    "spectral": PartsNorm(SingularValues, adds=False),
}


def resolve(norm: str | Norm) -> Norm:
    if isinstance(norm, Norm):
        return norm
    if not isinstance(norm, str) or norm not in NORMS:
        raise ValueError(
            f"norm must be one of {', '.join(NORMS)}, or an object with the methods "
            f"value, dual and project; got {norm!r}."
        )
    return NORMS[norm]


def projection_derivative(norm: Norm, theta: Array, radius: float) -> Callable[[Array], Array]:
    """For stacks of changes. A user's norm gives only a projection, which is differenced."""
    if isinstance(norm, PartsNorm):
        return norm.projection_derivative(theta, radius)
    h = DIFFERENCE_STEP * float(abs(theta).max()) or 1e-9 * radius
    here = norm.project(theta.copy(), radius)

    def difference(V: Array) -> Array:
        t = h / max(float(abs(V).max()), 1e-300)
        return (np.asarray(norm.project(theta + t * V, radius)) - here) / t

    return lambda stack: np.array([difference(V) for V in stack])
