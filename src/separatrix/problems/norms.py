"""The built-in norms on θ, which has one row a class."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from separatrix.certificate import Array, Norm


def _shrink(sizes: Array, radius: float) -> Array:
    """Project non-negative numbers onto the l1 ball."""
    if sizes.sum() <= radius:
        return sizes
    ordered = np.sort(sizes, axis=None)[::-1]
    level = ((np.cumsum(ordered) - radius) / np.arange(1, ordered.size + 1)).max()
    return np.maximum(sizes - level, 0)


def _entries(theta: Array) -> tuple[Array, Callable[[Array], Array]]:
    return abs(theta), lambda sizes: np.sign(theta) * sizes


def _columns(theta: Array) -> tuple[Array, Callable[[Array], Array]]:
    lengths = np.linalg.norm(theta, axis=0)
    return lengths, lambda sizes: theta * (sizes / np.where(lengths > 0, lengths, 1))


def _whole(theta: Array) -> tuple[Array, Callable[[Array], Array]]:
    length = np.linalg.norm(theta)
    return np.array([length]), lambda sizes: theta * (sizes[0] / (length or 1))


def _singular_values(theta: Array) -> tuple[Array, Callable[[Array], Array]]:
    U, values, Vt = np.linalg.svd(theta, full_matrices=False)
    return values, lambda sizes: (U * sizes) @ Vt


@dataclass(frozen=True)
class PartsNorm:
    """The sum, or the largest, of the sizes of θ's parts. The dual norm takes the other."""

    parts: Callable[[Array], tuple[Array, Callable[[Array], Array]]]
    adds: bool

    def value(self, theta: Array) -> float:
        sizes = self.parts(theta)[0]
        return float(sizes.sum() if self.adds else sizes.max())

    def dual(self, gradient: Array) -> float:
        return PartsNorm(self.parts, not self.adds).value(gradient)

    def project(self, theta: Array, radius: float) -> Array:
        sizes, rebuild = self.parts(theta)
        return rebuild(_shrink(sizes, radius) if self.adds else np.minimum(sizes, radius))


NORMS: dict[str, Norm] = {
    "frobenius": PartsNorm(_whole, adds=False),
    "l1": PartsNorm(_entries, adds=True),
    "max": PartsNorm(_entries, adds=False),
    "group": PartsNorm(_columns, adds=True),
    "nuclear": PartsNorm(_singular_values, adds=True),
    "spectral": PartsNorm(_singular_values, adds=False),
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
