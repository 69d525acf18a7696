"""What inference needs to know of a family: its likelihood, and what its parameters mean.

A design has three sets of coordinates. The likelihood's γ are well conditioned. The natural
parameters are in the units of the kept columns. A table's entries are whole-number combinations
of those, such as each class against the reference.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from separatrix.certificate import Array, Matrix, SeparationProof
from separatrix.errors import MAX_SEPARATION_ENTRIES
from separatrix.problems.dense import DenseLoss

MOST_CONDITION_UNCHECKED = 1e3  # The checker works in the user's columns, and squares this.
INTERCEPT = -1


class Entry(NamedTuple):
    """A line of the table: a feature's coefficient, the intercept, or a threshold."""

    label: int | None  # The number of its class, if it belongs to one.
    feature: int | None
    threshold: int | None = None  # It lies above the class of this number.

    @property
    def is_slope(self) -> bool:
        return self.feature not in (None, INTERCEPT)


@dataclass(frozen=True)
class Vectors:
    """The likelihood never falls along a direction d with z·d ≥ 0 for every row z of Z."""

    Z: Matrix
    columns: Array  # Those of Z that are in use.
    parameters: Array  # The natural parameter that each of those stands for. They start in order.
    intercept_every: int | None = None  # Where columns repeat in blocks that end in an intercept.
    known: SeparationProof | None = None  # Of rows that hold two columns equal.

    @property
    def n_own(self) -> int:
        """The rows of Z that come from the data. They come first."""
        return self.Z.shape[0] - (len(self.known.witnesses[0].vectors) if self.known else 0)


def require_vectors(count: int, width: int) -> None:
    if count * width > MAX_SEPARATION_ENTRIES:
        raise ValueError(
            f"The likelihood seems to rise without end. Deciding that takes a matrix of "
            f"{count * width:,} entries, past the limit of {MAX_SEPARATION_ENTRIES:,}."
        )


@dataclass(frozen=True)
class LikelihoodDesign(ABC):
    X: Array  # The rows with weight, in the kept columns.
    kept: Array  # Among the features, and then the intercept.
    basis: Array  # From the coefficients of the orthonormal columns to those of the kept ones.
    is_delicate: bool
    likelihood: DenseLoss
    rows: Array  # For each row of the likelihood, its number in the data.
    title: ClassVar[str]

    @abstractmethod
    def step(self, change: Array) -> Array:
        """The change in γ for this change in the natural parameters."""

    @abstractmethod
    def natural(self, gamma: Array) -> Array: ...

    @abstractmethod
    def theta(self, gamma: Array) -> Array:
        """The model's [W b]."""

    @abstractmethod
    def gamma_of(self, theta: Array) -> Array: ...

    @abstractmethod
    def entries(self, reference: int) -> list[Entry]: ...

    def combinations(self, reference: int) -> Array:
        """One row an entry, and one column a natural parameter."""
        return np.eye(self.likelihood.size, dtype=int)

    @abstractmethod
    def functionals(self, reference: int) -> Array:
        """How the entries change with γ, one a column."""

    @abstractmethod
    def among_entries(self, constraints: Array) -> Array:
        """From combinations of the kept columns' coefficients, one a column, to the entries'."""

    @abstractmethod
    def vectors(self) -> Vectors: ...

    @abstractmethod
    def boundary(self, is_strict: Array) -> DenseLoss:
        """The limit along a direction that is positive on these of the data's vectors."""

    @abstractmethod
    def n_separated(self, is_strict: Array) -> int:
        """The rows for which that limit rules out a class."""

    @property
    def largest_offset(self) -> float:
        return 0.0

    @property
    def sets(self) -> Array | None:
        """Numbers for the likelihood's rows, if only their sets are independent."""
        return None
