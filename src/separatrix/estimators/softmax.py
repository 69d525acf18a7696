"""Softmax regression with any norm and any growth."""

from typing import Literal

from separatrix.certificate import Growth, Norm
from separatrix.data.checks import ClassWeight
from separatrix.data.dataset import Dataset
from separatrix.estimators.base import Probabilistic, check_choice, check_number
from separatrix.fit.any_norm import fit_any_norm
from separatrix.models.model import Model


class SoftmaxRegression(Probabilistic):
    """The certified global minimiser of L(θ) + lam·R(‖θ‖), with one row of θ for each class.

    `norm` is "frobenius", "l1", "max", "group", "nuclear", "spectral" or a `Norm`. `growth`
    is a power p > 0, or any increasing callable R with R(0) = 0. `lam="auto"` lowers λ until
    the classes are separated, and raises `NotSeparableError` if they cannot be.

    After fitting: `lam_`, `loss_`, `separates_`, and `lam_bound_`, below which every
    minimiser separates the classes (None if this θ does not).
    """

    def __init__(
        self,
        lam: float | Literal["auto"] = 1.0,
        norm: str | Norm = "frobenius",
        growth: Growth = 2,
        penalize_intercept: bool = True,
        *,
        class_weight: ClassWeight = None,
        tol: float = 1e-6,
        max_iter: int = 300,
        max_time: float | None = None,
        verbose: int = 0,
    ) -> None:
        self.lam = lam
        self.norm = norm
        self.growth = growth
        self.penalize_intercept = penalize_intercept
        self.class_weight = class_weight
        self.tol = tol
        self.max_iter = max_iter
        self.max_time = max_time
        self.verbose = verbose

    def _check_parameters(self) -> None:
        if self.lam != "auto":
            check_number("lam, unless it is 'auto',", self.lam, 0, ends="()")
        check_choice("penalize_intercept", self.penalize_intercept, (True, False))

    def _fit(self, data: Dataset) -> Model:
        return fit_any_norm(
            data, self.lam, self.norm, self.growth, self.penalize_intercept, self._monitor()
        )
