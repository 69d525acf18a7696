"""What to fit, as the estimators and the commands both say it, and what a solver hands back."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, ClassVar, Self

import numpy as np

from separatrix.certificate import Array, Claim, Status, relative_gap
from separatrix.data.dataset import Dataset
from separatrix.models.model import Model
from separatrix.solvers.monitor import Monitor


@dataclass(frozen=True)
class Draft:
    """A model with the solver's own bounds, and no status yet."""

    model: Model
    claim: Claim
    primal: float
    dual: float
    doubtful: bool = False  # Rounding may matter, so the checker should have the last word.
    limit: Status | None = None  # The one that the solver had reached when it ended.
    claims_optimum: bool = True
    retry: Callable[[], "Draft"] | None = None  # A last resort, if the gap turns out too wide.

    def mapped(self, change: Callable[["Draft"], "Draft"]) -> "Draft":
        """Changed, as any last resort will be too."""
        again = self.retry
        return replace(change(self), retry=again and (lambda: again().mapped(change)))

    @property
    def relative_gap(self) -> float:
        return relative_gap(self.primal, self.dual)


@dataclass(frozen=True)
class Spec(ABC):
    """One family of models. Its fields have the names of its estimator's parameters."""

    estimator: ClassVar[str]
    takes_offset: ClassVar[bool] = False
    takes_soft_labels: ClassVar[bool] = False
    takes_cells: ClassVar[bool] = False  # Whether it reads a table with one feature a column.

    @classmethod
    def of(cls, params: Mapping[str, Any]) -> Self:
        return cls(**{f.name: params[f.name] for f in fields(cls) if f.name in params})

    @property
    def ignores_empty_columns(self) -> bool:
        """Whether a column of zeros gets zero coefficients, and changes nothing else."""
        return False

    def arranged(self, data: Dataset) -> Dataset:
        """The data with its classes numbered as the model will have them."""
        return data

    @abstractmethod
    def solve(self, data: Dataset, monitor: Monitor, start: Array | None = None) -> Draft:
        """`start` is a guess at [W b], which a family may ignore."""

    @abstractmethod
    def states(self, model: Model, claim: Claim) -> bool:
        """Whether the claim is about this very problem, and the model predicts as it should."""

    @classmethod
    def path(cls, specs: Sequence[Self], data: Dataset, monitor: Monitor) -> Iterator[Draft]:
        """Each spec's solution, in turn. A family may share work between neighbours."""
        return (spec.solve(data, monitor.part()) for spec in specs)

    def choices(self, data: Dataset, monitor: Monitor) -> Array:
        """Rising values of C for cross-validation to choose among."""
        return np.logspace(-4, 4, 17)

    def without_rows(self, model: Model) -> Model:
        """The model without whatever it holds for each training row and does not show.

        Multipliers give their rows' labels away, and `verify` has the rows to find them again.
        """
        return model

    def with_rows(self, model: Model, solved: Callable[[], Draft]) -> Model | None:
        """The opposite, from a fresh solution of the same problem. None if nothing is lacking."""
        return None

    def fixed(self, model: Model) -> Self:
        """The spec with whatever the data decided for this model held at that value."""
        return self

    def at(self, C: float) -> Self:
        """The spec for one of those choices."""
        return self.of({**vars(self), "C": C})

    def around(self, model: Model, factors: Array) -> tuple[float, Array, list[Self]]:
        """The model's λ; and that times each factor, with the specs that have those."""
        raise ValueError("The path figures need a logistic or softmax model.")
