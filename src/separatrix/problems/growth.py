"""The growth function R in the penalty λ·R(‖θ‖)."""

from dataclasses import dataclass
from numbers import Real

import numpy as np

from separatrix.certificate import Array, Growth


@dataclass(frozen=True)
class GrowthFunction:
    growth: Growth

    def __post_init__(self) -> None:
        growth = self.growth
        if not callable(growth):
            if not (isinstance(growth, Real) and 0 < growth < np.inf):
                raise ValueError(f"growth must be a positive power or a callable, not {growth!r}.")
        elif self.at(0.0) != 0:
            raise ValueError(f"growth must be zero at zero, but R(0) = {self.at(0.0):g}.")
        elif not self(np.append(0, np.geomspace(1e-4, 1e4, 200)))[-1] > 0:
            raise ValueError("growth must increase, but R stays at zero.")

    def at(self, radius: float) -> float:
        if not callable(self.growth):
            return float(np.float64(radius) ** self.growth)
        try:
            return float(self.growth(np.float64(radius)))
        except OverflowError:
            return np.inf

    def __call__(self, radii: Array) -> Array:
        """R at increasing radii."""
        if not callable(self.growth):
            return radii**self.growth
        values = np.array([self.at(radius) for radius in radii])
        falls = np.flatnonzero(~(values[1:] >= values[:-1] * (1 - 1e-12)))
        if len(falls):
            s, t = falls[0], falls[0] + 1
            raise ValueError(
                f"growth must be increasing, but R({radii[s]:.6g}) = {values[s]:.6g} "
                f"falls to R({radii[t]:.6g}) = {values[t]:.6g}."
            )
        return values

    def below(self, knots: Array, values: Array) -> tuple[Array, Array]:
        """At the two ends of each piece, the height of a line that stays below R there."""
        if callable(self.growth):
            return values[:-1], values[:-1]
        if self.growth <= 1:
            return values[:-1], values[1:]
        middle, half = (knots[:-1] + knots[1:]) / 2, np.diff(knots) / 2
        height, rise = middle**self.growth, self.growth * half / middle
        return height * (1 - rise), height * (1 + rise)
